//! `rowcall run`: one event, with a temporary leader and a task server of its own.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rowcall_client::{
    Client, RoleHandle, RunRequest, RunStep, add_command, choose_map, insert_event, new_command,
};
use rowcall_common::operator::Verb;
use rowcall_common::text::quoted;
use rowcall_store::Store;
use rowcall_taskserver::Registry;

use super::operate::note_unanswered;
use super::submit::repeat_advice;
use super::watch::Watch;
use crate::arguments::RunArgs;
use crate::signals::{Signal, Signals};
use crate::terminal::{note, note_inline, print_line};

pub async fn run(client: &Client, options: &RunArgs, registry: Registry) -> Result<ExitCode> {
    let (map, files) = choose_map(&options.choice.map_or_file, options.choice.map.as_deref())?;
    let server =
        options.serving.task_server(client, Arc::new(client.database.clone()), registry)?;
    let event = &options.event.event(&map);
    let request = RunRequest {
        event,
        files: files.as_ref(),
        replace: options.replace,
        refresh: options.refresh,
        tasks: server.names().map(String::from).collect(),
        artifacts: server.artifact_names().map(String::from).collect(),
    };
    let store = &mut client.open_or_create(note_inline).await?;
    let mut step = client.prepare_run(store, &request).await?;
    let (mut watch, mut signals) = (Watch::new(client, &event.eventid), Signals::catch()?);
    let id = quoted(&event.eventid);
    if !matches!(step, RunStep::Ended(_)) {
        if request.files.is_some_and(|it| !it.definitions().schedules.is_empty()) {
            note("The file's schedules are left out; `rowcall apply` stores them.");
        }
        if request.files.is_some_and(|it| !it.definitions().triggers.is_empty()) {
            note("The file's triggers are left out; `rowcall apply` stores them.");
        }
        if step == RunStep::Submit {
            let inserted = insert_event(store, event).await;
            let inserted = inserted.map_err(|error| error.with_advice(&repeat_advice(event)))?;
            ensure!(inserted, "another process has just submitted {id}");
        }
        note_inline(format!("Event {} of map {map}", event.eventid));
        let server = server.only_event(&event.eventid);
        let mut server = RoleHandle::start(|drain, end| server.run(drain, end));
        let mut leader = client.start_temporary_leader();
        let run = async {
            while !matches!(step, RunStep::Ended(_)) {
                let commands =
                    if let RunStep::Follow(commands) = &step { &commands[..] } else { &[] };
                for command in commands {
                    let give = async {
                        let id = add_command(store, command).await?;
                        client.await_result(store, id, command, &mut leader, note_unanswered).await
                    };
                    tokio::select! {
                        given = give => given.map_err(|error| error.with_advice(&repeat_advice(event)))?,
                        _ = signals.next() => return Ok(()),
                    }
                }
                let roles = (&mut server, &mut leader);
                let signalled = follow(store, &event.eventid, &mut watch, roles, &mut signals);
                if signalled.await? || step != RunStep::AwaitStop {
                    break;
                }
                step = client.next_run_step(store, &request, None).await?;
            }
            anyhow::Ok(())
        };
        let followed = run.await;
        server.dismiss().await;
        leader.dismiss().await;
        followed?;
    }
    if let RunStep::Ended(status) = step {
        note_inline(format!("Event {id} is {status} already, and does not run again."));
    }
    let (report, code) = watch.conclude(options.format.json).await?;
    print_line(report)?;
    Ok(code)
}

/// Watches the event until it ends, or until signals say to leave it. Returns whether any came.
async fn follow(
    store: &mut Store,
    eventid: &str,
    watch: &mut Watch<'_>,
    (server, leader): (&mut RoleHandle, &mut RoleHandle),
    signals: &mut Signals,
) -> Result<bool> {
    let mut signalled = false;
    loop {
        let signal = tokio::select! {
            ended = watch.until_ended() => return ended.map(|()| signalled),
            drained = server.ended() => return Ok(drained.map(|()| signalled)?),
            ended = leader.ended() => return Ok(ended.map(|()| signalled)?),
            signal = signals.next() => signal,
        };
        if std::mem::replace(&mut signalled, true) {
            return Ok(true);
        }
        if signal == Signal::Terminate {
            note(
                "Draining: running tasks may finish, and no more start. A second signal ends them.",
            );
            server.wind_down.cancel();
            continue;
        }
        note("Stopping the event. Its finally nodes still run; press Ctrl-C again to end at once.");
        let stop = new_command(Verb::Stop, eventid, "Ctrl-C");
        tokio::select! {
            added = add_command(store, &stop) => added?,
            _ = signals.next() => return Ok(true),
        };
    }
}
