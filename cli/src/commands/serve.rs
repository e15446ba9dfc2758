//! `rowcall controller`, `taskserver` and `serve`.

use std::sync::Arc;

use anyhow::Result;
use rowcall_client::{Client, Error, RoleHandle, SHUTDOWN_TIMEOUT, process_name};
use rowcall_common::Text;
use rowcall_store::Transport;
use rowcall_taskserver::{Registry, TaskServer};

use super::broker;
use super::console::{start_console, start_metrics};
use crate::arguments::{Listening, Serving};
use crate::signals::Signals;

/// A task server by the settings and flags. It connects to nothing yet.
pub fn task_server(client: &Client, flags: &Serving, registry: Registry) -> Result<TaskServer> {
    task_server_on(Arc::new(client.database.clone()), client, flags, registry)
}

fn task_server_on(
    transport: Arc<dyn Transport>,
    client: &Client,
    flags: &Serving,
    registry: Registry,
) -> Result<TaskServer> {
    let mut settings = client.settings.clone();
    // Its tasks would write to a SQLite file that nobody has asked for.
    if transport.is_relayed() && settings.database_is_assumed {
        let lack = "this task server has no database. Name another source, or set sources.default, \
                    where a task that writes a file keeps its checkpoint, to the same database \
                    on all servers";
        settings.sources.entry("default".into()).and_modify(|it| it.url = Err(lack.into()));
    }
    let name = process_name(flags.name.as_deref().or(settings.taskserver.name.as_deref()))?;
    settings.taskserver.name = Some(name.into());
    settings.taskserver.capacity = flags.capacity.unwrap_or(settings.taskserver.capacity);
    Ok(TaskServer::new(transport, &settings, registry).map_err(Error::faults)?)
}

pub async fn controller(client: &Client, name: Option<&str>, listening: &Listening) -> Result<()> {
    let name = process_name(name)?;
    client.open().await?;
    let signals = Signals::catch()?;
    if let Some(address) = listening.listen.as_ref().or(client.settings.controller.listen.as_ref())
    {
        start_metrics(client, address, None)?;
    }
    supervise(client, signals, lead(client, name).await?, RoleHandle::default()).await
}

/// A controller, and its relay.
async fn lead(client: &Client, name: Text) -> Result<[RoleHandle; 2]> {
    let (relay, relaying) = broker::relay(client).await?.unzip();
    Ok([client.start_controller(name, relaying), relay.unwrap_or_default()])
}

pub async fn taskserver(
    client: &Client,
    flags: &Serving,
    listening: &Listening,
    registry: Registry,
) -> Result<()> {
    let relayed = match client.settings.taskserver.transport {
        rowcall_config::Transport::Broker => broker::transport(&client.settings)?,
        rowcall_config::Transport::Database => None,
    };
    let transport = relayed.unwrap_or_else(|| Arc::new(client.database.clone()));
    let server = task_server_on(transport.clone(), client, flags, registry)?;
    transport.verify().await?;
    let signals = Signals::catch()?;
    if let Some(address) = listening.listen.as_ref().or(client.settings.taskserver.listen.as_ref())
    {
        start_metrics(client, address, Some(transport))?;
    }
    supervise(
        client,
        signals,
        Default::default(),
        RoleHandle::start(|drain, end| server.run(drain, end)),
    )
    .await
}

pub async fn serve(
    client: &Client,
    flags: &Serving,
    console: Option<&Listening>,
    registry: Registry,
) -> Result<()> {
    let server = task_server(client, flags, registry)?;
    let name = process_name(flags.name.as_deref())?;
    client.open_or_create(crate::terminal::note_inline).await?;
    let signals = Signals::catch()?;
    console.map(|listening| start_console(client, listening)).transpose()?;
    let controller = lead(client, name).await?;
    supervise(client, signals, controller, RoleHandle::start(|drain, end| server.run(drain, end)))
        .await
}

/// The first signal drains the task server, and the controller outlives it to take in its last
/// reports. The second ends the running tasks.
async fn supervise(
    client: &Client,
    mut signals: Signals,
    [mut controller, mut relay]: [RoleHandle; 2],
    mut server: RoleHandle,
) -> Result<()> {
    let failure = tokio::select! {
        _ = signals.next() => Ok(()),
        ended = controller.ended() => ended,
        ended = relay.ended() => ended,
        ended = server.ended() => ended,
    };
    if server.is_running() {
        tracing::info!("draining: running tasks may finish; a second signal ends them");
    }
    let drain = async { server.finish().await.and(controller.finish().await) };
    tokio::select! {
        drained = drain => return Ok(failure.and(drained)?),
        _ = signals.next() => {}
    }
    server.end_tasks.cancel();
    let timeout = client.settings.taskserver.grace.0 + SHUTDOWN_TIMEOUT;
    tokio::select! {
        _ = tokio::time::timeout(timeout, server.finish()) => {}
        _ = signals.next() => {}
    }
    controller.dismiss().await;
    Ok(failure?)
}
