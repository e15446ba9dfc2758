//! `rowcall controller`, `taskserver` and `serve`.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::OptionFuture;
use rowcall_client::{Client, process_name};
use rowcall_store::Transport;

use super::console::{start_console, start_metrics};
use crate::arguments::{Listening, Serving};
use crate::servers::task_server;
use crate::signals::Signals;
use crate::{Controller, Registry, TaskServer};

impl Serving {
    /// Loads a task server by the settings and these flags. It connects to nothing yet.
    pub fn task_server(
        &self,
        client: &Client,
        transport: Arc<dyn Transport>,
        registry: Registry,
    ) -> Result<rowcall_taskserver::TaskServer> {
        let mut client = client.clone();
        let settings = &mut client.settings.taskserver;
        settings.name = self.name.clone().or(settings.name.take());
        settings.capacity = self.capacity.unwrap_or(settings.capacity);
        Ok(task_server::prepare(&client, transport, registry)?)
    }
}

pub async fn controller(client: &Client, name: Option<&str>, listening: &Listening) -> Result<()> {
    let name = process_name(name)?;
    client.open().await?;
    let signals = Signals::catch()?;
    if let Some(address) = listening.listen.as_ref().or(client.settings.controller.listen.as_ref())
    {
        start_metrics(client, address, None)?;
    }
    supervise(signals, Some(Controller::start(client, name).await?), None).await
}

pub async fn taskserver(
    client: &Client,
    flags: &Serving,
    listening: &Listening,
    registry: Registry,
) -> Result<()> {
    let transport = task_server::transport(client)?;
    let server = flags.task_server(client, transport.clone(), registry)?;
    transport.verify().await?;
    let signals = Signals::catch()?;
    if let Some(address) = listening.listen.as_ref().or(client.settings.taskserver.listen.as_ref())
    {
        start_metrics(client, address, Some(transport))?;
    }
    supervise(signals, None, Some(TaskServer::start(client, server))).await
}

pub async fn serve(
    client: &Client,
    flags: &Serving,
    console: Option<&Listening>,
    registry: Registry,
) -> Result<()> {
    let server = flags.task_server(client, Arc::new(client.database.clone()), registry)?;
    let name = process_name(flags.name.as_deref())?;
    client.open_or_create(crate::terminal::note_inline).await?;
    let signals = Signals::catch()?;
    console.map(|listening| start_console(client, listening)).transpose()?;
    let controller = Controller::start(client, name).await?;
    supervise(signals, Some(controller), Some(TaskServer::start(client, server))).await
}

/// The first signal drains the task server and then stops the controller, which so takes in the
/// last reports. The second signal ends the running tasks, and the third stops waiting for them.
async fn supervise(
    mut signals: Signals,
    mut controller: Option<Controller>,
    mut server: Option<TaskServer>,
) -> Result<()> {
    let failure = tokio::select! {
        _ = signals.next() => Ok(()),
        Some(error) = OptionFuture::from(controller.as_mut().map(Controller::failed)) => Err(error),
        Some(error) = OptionFuture::from(server.as_mut().map(TaskServer::failed)) => Err(error),
    };
    let failure = failure.map_err(|error| error.0);
    if server.as_ref().is_some_and(|server| server.role.is_running()) {
        tracing::info!("draining: running tasks may finish; a second signal ends them");
    }
    let drain = async {
        let drained = OptionFuture::from(server.as_mut().map(|it| it.role.finish())).await;
        let stopped = OptionFuture::from(controller.as_mut().map(|it| it.role.finish())).await;
        drained.into_iter().chain(stopped).collect()
    };
    tokio::select! {
        drained = drain => return Ok(failure.and(drained)?),
        _ = signals.next() => {}
    }
    tokio::select! {
        _ = OptionFuture::from(server.as_mut().map(TaskServer::end_tasks)) => {}
        _ = signals.next() => {}
    }
    OptionFuture::from(controller.as_mut().map(|it| it.role.dismiss())).await;
    Ok(failure?)
}
