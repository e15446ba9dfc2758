//! `rowcall run`: one event, with a guest controller and a task server of its own.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, bail};
use rowcall_common::operator::{Command, Verb};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{EventStatus, Params};
use rowcall_controller::inspect::{self, is_alive};
use rowcall_controller::plan::{self, Plan};
use rowcall_store::{NewEvent, Store};
use rowcall_taskserver::{Registry, TaskServer};

use super::job_xml;
use super::maps::stored_plan;
use super::operate::{self, issue};
use super::serve::{self, Role, process_name};
use super::storing::{Change, Mode};
use super::submit::{not_submitted, stored_params};
use super::watch::Watch;
use crate::arguments::{Order, Run};
use crate::project::{Faults, Project, Usage};
use crate::signals::{Signal, Signals};
use crate::terminal::{inline, note, print_line};

pub async fn run(project: &Project, options: &Run, registry: Registry) -> Result<ExitCode> {
    let (map, given) = options.choice.resolve()?;
    let server = serve::task_server(project, &options.serving, registry)?;
    let event = options.event.event(&map);
    let mut store = project.open_or_create().await?;
    let mode = Mode::Draft { replace: options.replace };
    let change = match &given {
        Some(given) => Some(Change::new(given, mode, store.catalog().await?)?),
        None => None,
    };

    // Everything that can refuse the run comes before the file is stored.
    let earlier = stored_params(&mut store, &event).await?;
    let is_new = earlier.is_none();
    let changed = changed_params(&mut store, &event, earlier).await?;
    let compile = |change: &Change| plan::compile(change.definitions(), &map).map_err(Faults::of);
    let of_file = change.as_ref().map(compile).transpose()?;
    let mut plan = if is_new {
        event.check(project.database.dialect()).map_err(Usage)?;
        if let Some((given, change)) = given.as_ref().zip(change.as_ref()) {
            given.check_params(change.definitions(), &event.params, &project.settings)?;
        }
        let plan = match of_file {
            Some(plan) => plan,
            None => stored_plan(&mut store, &map).await?,
        };
        check_served(&mut store, &plan, &server).await?;
        Some(Onward::default())
    } else {
        onward(project, &mut store, &event, &changed, options.refresh, of_file).await?
    };
    if let Some(change) = change.filter(|_| plan.is_some()) {
        change.commit(&mut store).await?;
        if given.as_ref().is_some_and(|given| !given.files.definitions.schedules.is_empty()) {
            note("The file's schedules are left out; `rowcall apply` stores them.");
        }
    }

    let mut watch = Watch::new(project, &event.eventid);
    let mut signals = Signals::catch()?;
    if is_new {
        let submitted = store.submit(&event).await.map_err(|error| not_submitted(&event, error))?;
        if !submitted.map_err(Usage)? {
            bail!("another process has just submitted {}", quoted(&event.eventid));
        }
    }
    if plan.is_some() {
        note(inline(&format!("Event {} of map {map}", event.eventid)));
        let mut server = Role::task_server(server.only_event(&event.eventid));
        let mut guest = Role::guest(project, process_name(None)?);
        let ran = async {
            while let Some(Onward { commands, is_stopping }) = plan.take() {
                for command in &commands {
                    tokio::select! {
                        issued = issue(project, &mut store, command, &mut guest) => issued?,
                        _ = signals.next() => return Ok(()),
                    }
                }
                let roles = (&mut server, &mut guest);
                let signalled = attend(&mut store, &event.eventid, &mut watch, roles, &mut signals);
                if !signalled.await? && is_stopping {
                    plan = onward(project, &mut store, &event, &changed, options.refresh, None)
                        .await?;
                }
            }
            anyhow::Ok(())
        };
        let ran = ran.await;
        server.dismiss().await;
        guest.dismiss().await;
        ran?;
    }
    let (report, code) = watch.conclude(options.format.json).await?;
    print_line(report)?;
    Ok(code)
}

/// Refuses a map that would wait for ever, before any of it has run.
async fn check_served(store: &mut Store, plan: &Plan, own: &TaskServer) -> Result<()> {
    let map = &plan.root().id;
    let mut missing: BTreeSet<_> = plan.nodes.iter().map(|node| node.name.as_str()).collect();
    own.names().for_each(|name| _ = missing.remove(name));
    let mut artifacts = Vec::new();
    if let Some(job) = &plan.root().job {
        missing.clear();
        artifacts =
            job_xml::undefined(job, &own.names().chain(own.artifact_names()).collect::<Vec<_>>());
    }
    if missing.is_empty() && artifacts.is_empty() {
        return Ok(());
    }
    let now = store.read_clock().await?;
    let others = store.live_servers().await?;
    let others = others.iter().filter(|row| is_alive(row, now) && row.server.only_event.is_none());
    // Servers announce their tasks, but not every artifact.
    if !artifacts.is_empty() && others.clone().all(|row| row.server.catalog.is_empty()) {
        let help = "`rowcall check --skeleton FILE` prints definitions to fill in";
        let fault =
            |what: &String| format!("nobody has {what}, which {} needs; {help}", quoted(map));
        return Err(Faults::of(artifacts.iter().map(fault)).into());
    }
    others.flat_map(|row| row.server.catalog.keys()).for_each(|name| _ = missing.remove(&**name));
    let fault = |name: &&str| {
        let help = match did_you_mean(name, own.names()) {
            none if none.is_empty() => {
                "; define it in a file of taskserver.task_files (by default taskdefine.toml), or \
                 start a task server that has it"
                    .to_owned()
            }
            suggestion => suggestion,
        };
        format!("nobody serves the task {}, which {} needs{help}", quoted(name), quoted(map))
    };
    Ok(Faults::of(missing.iter().map(fault)).check()?)
}

/// How the given parameters differ from those of an earlier event of this id.
#[derive(Default)]
struct Changed {
    /// Those that differ from what the event was last submitted or restarted with.
    new: Params,
    /// What a restart amends: the new ones, and all that differ from the event's own, because an
    /// earlier amendment may not reach all that is left. An amendment outranks tasks' outputs, so
    /// repeating the first command line must make none.
    amendments: Params,
}

async fn changed_params(
    store: &mut Store,
    event: &NewEvent,
    stored: Option<Params>,
) -> Result<Changed> {
    let Some(own) = stored else { return Ok(Changed::default()) };
    let mut latest = own.clone();
    for past in store.commands_of(&event.eventid).await?.iter().filter(|it| it.was_accepted()) {
        if Verb::parse(&past.command.command) == Some(Verb::Restart) {
            latest.overlay(&past.command.params.parse().unwrap_or_default());
        }
    }
    let differing = |from: &Params| -> Params {
        let changed = event.params.iter().filter(|(name, value)| from.get(name) != Some(value));
        changed.map(|(name, value)| (name.clone(), value.clone())).collect()
    };
    let (new, mut amendments) = (differing(&latest), differing(&own));
    amendments.overlay(&new);
    Ok(Changed { new, amendments })
}

/// How to go on with an event.
#[derive(Default)]
struct Onward {
    commands: Vec<Command>,
    /// It was left in the middle of a stop, which must finish before it can be restarted.
    is_stopping: bool,
}

/// It is `None` for an event that is over for good. `of_file` is the plan of a file that has yet to
/// be stored.
async fn onward(
    project: &Project,
    store: &mut Store,
    event: &NewEvent,
    changed: &Changed,
    refresh: bool,
    of_file: Option<Plan>,
) -> Result<Option<Onward>> {
    let past = store.commands_of(&event.eventid).await?;
    let in_force = past.iter().filter(|it| it.result.is_none() || it.was_accepted());
    let mut verbs = in_force.filter_map(|it| Verb::parse(&it.command.command));
    let is_stopping =
        verbs.rfind(|it| matches!(it, Verb::Stop | Verb::Restart)) == Some(Verb::Stop);
    let status = store.event_status(&event.eventid).await?;
    let (id, word) = (quoted(&event.eventid), status.map_or("WAITING", EventStatus::as_str));
    match status {
        Some(EventStatus::Failed | EventStatus::Stopped | EventStatus::Rejected) => {
            let order = order(&event.eventid, "rowcall run");
            let restart = operate::command(Verb::Restart, &order, None, &changed.amendments);
            let commands = match of_file {
                None => operate::restart_commands(store, restart, refresh).await?,
                Some(plan) => {
                    let properties = project.settings.controller.system_properties.clone();
                    inspect::preview_restart_with(store, &restart, refresh, plan, properties)
                        .await?
                        .map_err(|cause| operate::refusal(&restart, &cause))?;
                    if inspect::needs_refresh(store, &event.eventid, refresh).await? {
                        operate::after_refresh(restart)
                    } else {
                        vec![restart]
                    }
                }
            };
            Ok(Some(Onward { commands, is_stopping: false }))
        }
        _ if is_stopping && !status.is_some_and(EventStatus::has_ended) => {
            Ok(Some(Onward { commands: Vec::new(), is_stopping }))
        }
        _ if !changed.new.is_empty() => bail!(
            "event {id} is {word}, with other values for {}; leave those out, or choose another \
             --event-id",
            changed.new.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
        ),
        Some(EventStatus::Completed | EventStatus::Abandoned) => {
            note(inline(&format!("Event {id} is {word} already, and does not run again.")));
            Ok(None)
        }
        _ if refresh => bail!("event {id} is {word}; stop it first, or leave out --refresh"),
        _ => Ok(Some(Onward::default())),
    }
}

fn order(eventid: &str, reason: &str) -> Order {
    Order { eventid: eventid.to_owned(), reason: Some(reason.to_owned()), key: None }
}

/// Watches the event until it ends, or until signals say to leave it. Returns whether any came.
async fn attend(
    store: &mut Store,
    eventid: &str,
    watch: &mut Watch<'_>,
    (server, guest): (&mut Role, &mut Role),
    signals: &mut Signals,
) -> Result<bool> {
    let mut signalled = false;
    loop {
        let signal = tokio::select! {
            ended = watch.until_ended() => return ended.map(|()| signalled),
            drained = server.ended() => return drained.map(|()| signalled),
            ended = guest.ended() => return ended.map(|()| signalled),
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
        let stop = order(eventid, "Ctrl-C").command(Verb::Stop);
        tokio::select! {
            added = operate::add(store, &stop) => added?,
            _ = signals.next() => return Ok(true),
        };
    }
}
