//! Running a controller, a relay or a task server in the background of this process.

use std::time::Duration;

use rowcall_common::load::Undos;
use rowcall_common::text::quoted;
use rowcall_common::{Text, limits};
use rowcall_controller::Options;
use rowcall_datasource::Sources;
use rowcall_store::{RelayState, default_name};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{Client, Error, Result};

/// How long a role that must end at once may still take for its last writes.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// Controls a role that runs as a tokio task. The default handle runs nothing.
#[derive(Default)]
pub struct RoleHandle {
    /// Asks the role to shut down gracefully.
    pub wind_down: CancellationToken,
    /// Makes a task server end its running tasks.
    pub end_tasks: CancellationToken,
    task: Option<JoinHandle<rowcall_store::Result<()>>>,
}

impl RoleHandle {
    /// `run` is given `wind_down` and `end_tasks`.
    pub fn start<F>(run: impl FnOnce(CancellationToken, CancellationToken) -> F) -> Self
    where
        F: Future<Output = rowcall_store::Result<()>> + Send + 'static,
    {
        let role = Self::default();
        let task = tokio::spawn(run(role.wind_down.clone(), role.end_tasks.clone()));
        Self { task: Some(task), ..role }
    }

    pub fn is_running(&self) -> bool {
        self.task.is_some()
    }

    /// Returns when the role ends, and never if it is not running. It is safe to cancel.
    pub async fn ended(&mut self) -> Result<()> {
        let Some(task) = &mut self.task else { return std::future::pending().await };
        let result = task.await;
        self.task = None;
        Ok(result
            .map_err(|error| Error::other("a server in this process has crashed", error))??)
    }

    /// Shuts the role down gracefully, and waits for it.
    pub async fn finish(&mut self) -> Result<()> {
        self.wind_down.cancel();
        if self.is_running() { self.ended().await } else { Ok(()) }
    }

    /// Ends the role and its tasks at once, and waits for at most [`SHUTDOWN_TIMEOUT`].
    pub async fn dismiss(&mut self) {
        self.end_tasks.cancel();
        if let Ok(Err(error)) = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.finish()).await {
            tracing::warn!("{error}");
        }
    }
}

impl Client {
    /// Starts a controller that leads only while no other wants to.
    pub fn start_temporary_leader(&self) -> RoleHandle {
        self.serve(Options {
            retention: None,
            is_temporary: true,
            local_undos: self.declared_undos(),
            ..self.controller_options(default_name())
        })
    }

    pub fn start_controller(&self, name: Text, relay: Option<RelayState>) -> RoleHandle {
        self.serve(Options { relaying: relay, ..self.controller_options(name) })
    }

    /// What this host's task files tell a restart.
    pub fn declared_undos(&self) -> Undos {
        Sources::new(&self.settings).declared_undos(&self.settings)
    }

    fn controller_options(&self, name: Text) -> Options {
        let settings = &self.settings;
        Options {
            name,
            capacity: settings.controller.capacity.get(),
            log_tasks: settings.log.tasks,
            alerts_map: settings.alerts.map_id().map(Into::into),
            retention: settings.controller.retention.map(|it| it.0),
            is_temporary: false,
            system_properties: settings.controller.system_properties.clone(),
            relaying: None,
            publishes: settings.broker.outcomes.is_some(),
            // A controller runs for long, and would go by files that have changed since.
            local_undos: Undos::new(),
        }
    }

    fn serve(&self, options: Options) -> RoleHandle {
        RoleHandle::start(|stop, _| rowcall_controller::serve(self.database.clone(), options, stop))
    }
}

/// Checks the name that was given to this process. Without one, it is `HOST-PID`.
pub fn process_name(given: Option<&str>) -> Result<Text> {
    let Some(name) = given.map(str::trim) else { return Ok(default_name()) };
    if !(1..=limits::ID_CHARS).contains(&name.chars().count()) {
        return Err(Error::Usage(format!("{} is no name: use 1 to 200 characters", quoted(name))));
    }
    Ok(name.into())
}
