//! `rowcall controller`, `taskserver` and `serve`, and the roles that other commands borrow.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rowcall_common::Text;
use rowcall_common::text::quoted;
use rowcall_controller::Options;
use rowcall_store::{Relaying, Transport};
use rowcall_taskserver::{Registry, TaskServer};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::broker;
use super::console::{start_console, start_metrics};
use crate::arguments::{Listening, Serving};
use crate::project::{Faults, Project, Usage};
use crate::signals::Signals;

/// How long a process that is to end at once still waits for the database to take its last word.
pub const LAST_WORD: Duration = Duration::from_secs(2);

/// A controller or task server that runs beside the command.
pub struct Role {
    /// Asks it to end in good order.
    pub wind_down: CancellationToken,
    /// Has a task server end its running tasks.
    pub end_tasks: CancellationToken,
    task: Option<JoinHandle<Result<(), rowcall_store::Error>>>,
}

impl Role {
    pub fn none() -> Self {
        Self {
            wind_down: CancellationToken::new(),
            end_tasks: CancellationToken::new(),
            task: None,
        }
    }

    /// `run` is given `wind_down` and `end_tasks`.
    pub fn start<F>(run: impl FnOnce(CancellationToken, CancellationToken) -> F) -> Self
    where
        F: Future<Output = Result<(), rowcall_store::Error>> + Send + 'static,
    {
        let role = Self::none();
        let task = tokio::spawn(run(role.wind_down.clone(), role.end_tasks.clone()));
        Self { task: Some(task), ..role }
    }

    /// A controller that leads only while no other wants to.
    pub fn guest(project: &Project, name: Text) -> Self {
        Self::controller(project, name, true, None)
    }

    fn controller(project: &Project, name: Text, guest: bool, relaying: Option<Relaying>) -> Self {
        let settings = &project.settings;
        let options = Options {
            name,
            capacity: settings.controller.capacity.get(),
            log_tasks: settings.log.tasks,
            alerts_map: settings.alerts.map_id().map(Into::into),
            retention: settings.controller.retention.filter(|_| !guest).map(|it| it.0),
            guest,
            system_properties: settings.controller.system_properties.clone(),
            relaying,
            publishes: settings.broker.outcomes.is_some(),
        };
        Self::start(|shutdown, _| {
            rowcall_controller::serve(project.database.clone(), options, shutdown)
        })
    }

    pub fn task_server(server: TaskServer) -> Self {
        Self::start(|drain, end| server.run(drain, end))
    }

    pub fn is_running(&self) -> bool {
        self.task.is_some()
    }

    /// Returns when the role ends, and never if it is not running. It is safe to cancel.
    pub async fn ended(&mut self) -> Result<()> {
        let Some(task) = &mut self.task else { return std::future::pending().await };
        let result = task.await;
        self.task = None;
        Ok(result??)
    }

    /// Winds the role down, and waits for it.
    pub async fn finish(&mut self) -> Result<()> {
        self.wind_down.cancel();
        if self.is_running() { self.ended().await } else { Ok(()) }
    }

    /// The same, but with little patience, for when its work is done or given up.
    pub async fn dismiss(&mut self) {
        self.end_tasks.cancel();
        if let Ok(Err(error)) = tokio::time::timeout(LAST_WORD, self.finish()).await {
            tracing::warn!("{error}");
        }
    }
}

pub fn process_name(given: Option<&str>) -> Result<Text, Usage> {
    match given.map(str::trim) {
        None => Ok(format!("{}-{}", rowcall_store::hostname(), std::process::id()).into()),
        Some(name) if (1..=rowcall_common::limits::ID_CHARS).contains(&name.chars().count()) => {
            Ok(name.into())
        }
        Some(name) => Err(Usage(format!("{} is no name: use 1 to 200 characters", quoted(name)))),
    }
}

/// A task server by the settings and flags. It connects to nothing yet.
pub fn task_server(project: &Project, flags: &Serving, registry: Registry) -> Result<TaskServer> {
    task_server_on(Arc::new(project.database.clone()), project, flags, registry)
}

fn task_server_on(
    transport: Arc<dyn Transport>,
    project: &Project,
    flags: &Serving,
    registry: Registry,
) -> Result<TaskServer> {
    let mut settings = project.settings.clone();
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
    Ok(TaskServer::new(transport, &settings, registry).map_err(Faults::of)?)
}

pub async fn controller(
    project: &Project,
    name: Option<&str>,
    listening: &Listening,
) -> Result<()> {
    let name = process_name(name)?;
    project.open().await?;
    let signals = Signals::catch()?;
    if let Some(address) = listening.listen.as_ref().or(project.settings.controller.listen.as_ref())
    {
        start_metrics(project, address, None)?;
    }
    supervise(project, signals, lead(project, name).await?, Role::none()).await
}

/// A controller, and its relay.
async fn lead(project: &Project, name: Text) -> Result<[Role; 2]> {
    let (relay, relaying) = broker::relay(project).await?.unzip();
    Ok([Role::controller(project, name, false, relaying), relay.unwrap_or_else(Role::none)])
}

pub async fn taskserver(
    project: &Project,
    flags: &Serving,
    listening: &Listening,
    registry: Registry,
) -> Result<()> {
    let relayed = match project.settings.taskserver.transport {
        rowcall_config::Transport::Broker => broker::transport(&project.settings)?,
        rowcall_config::Transport::Database => None,
    };
    let transport = relayed.unwrap_or_else(|| Arc::new(project.database.clone()));
    let server = task_server_on(transport.clone(), project, flags, registry)?;
    transport.verify().await?;
    let signals = Signals::catch()?;
    if let Some(address) = listening.listen.as_ref().or(project.settings.taskserver.listen.as_ref())
    {
        start_metrics(project, address, Some(transport))?;
    }
    supervise(project, signals, [Role::none(), Role::none()], Role::task_server(server)).await
}

pub async fn serve(
    project: &Project,
    flags: &Serving,
    console: Option<&Listening>,
    registry: Registry,
) -> Result<()> {
    let server = task_server(project, flags, registry)?;
    let name = process_name(flags.name.as_deref())?;
    project.open_or_create().await?;
    let signals = Signals::catch()?;
    console.map(|listening| start_console(project, listening)).transpose()?;
    let controller = lead(project, name).await?;
    supervise(project, signals, controller, Role::task_server(server)).await
}

/// The first signal drains the task server, and the controller outlives it to take in its last
/// reports. The second ends the running tasks.
async fn supervise(
    project: &Project,
    mut signals: Signals,
    [mut controller, mut relay]: [Role; 2],
    mut server: Role,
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
        drained = drain => return failure.and(drained),
        _ = signals.next() => {}
    }
    server.end_tasks.cancel();
    let patience = project.settings.taskserver.grace.0 + LAST_WORD;
    tokio::select! {
        _ = tokio::time::timeout(patience, server.finish()) => {}
        _ = signals.next() => {}
    }
    controller.dismiss().await;
    failure
}
