//! Preparing a task server from the settings, and the handle of a running one.

use std::sync::Arc;
use std::time::Duration;

use rowcall_client::{Client, Error, Result, RoleHandle, SHUTDOWN_TIMEOUT, process_name};
use rowcall_store::Transport;
use rowcall_taskserver::{Registry, TaskServer as Prepared};

use super::broker;
use crate::ProjectError;

/// The database or the broker, whichever the setting `taskserver.transport` names.
pub(crate) fn transport(client: &Client) -> Result<Arc<dyn Transport>> {
    let relayed = match client.settings.taskserver.transport {
        rowcall_config::Transport::Broker => broker::transport(&client.settings)?,
        rowcall_config::Transport::Database => None,
    };
    Ok(relayed.unwrap_or_else(|| Arc::new(client.database.clone())))
}

/// Loads a task server's definitions. It connects to nothing yet.
pub(crate) fn prepare(
    client: &Client,
    transport: Arc<dyn Transport>,
    registry: Registry,
) -> Result<Prepared> {
    let mut settings = client.settings.clone();
    // Without this, its tasks would write to a SQLite file that nobody has asked for.
    if transport.is_relayed() && settings.database_is_assumed {
        let cause = "this task server has no database. Name another source, or set sources.default, \
                     where a task that writes a file keeps its checkpoint, to the same database \
                     on all servers";
        settings.sources.entry("default".into()).and_modify(|it| it.url = Err(cause.into()).into());
    }
    settings.taskserver.name = Some(process_name(settings.taskserver.name.as_deref())?.into());
    Prepared::new(transport, &settings, registry).map_err(Error::faults)
}

/// A task server that runs in this process. Dropping it ends its running tasks, and shuts it down
/// in the background.
#[must_use = "dropping a task server shuts it down"]
pub struct TaskServer {
    pub(crate) role: RoleHandle,
    grace: Duration,
}

impl TaskServer {
    pub(crate) fn start(client: &Client, server: Prepared) -> Self {
        let role = RoleHandle::start(|drain, end| server.run(drain, end));
        Self { role, grace: client.settings.taskserver.grace.0 }
    }

    /// Waits until the server has stopped by itself, which it does only if its broker refuses it.
    /// It outlasts outages. It is safe to cancel.
    pub async fn failed(&mut self) -> ProjectError {
        match self.role.ended().await {
            Err(error) => error.into(),
            Ok(()) => std::future::pending().await,
        }
    }

    /// Stops claiming tasks, and gives the running ones `timeout` to finish or to pause at a
    /// checkpoint. Then it ends those that are left, as a second signal to `rowcall taskserver`
    /// does. [`Duration::MAX`] waits as long as they take.
    ///
    /// # Errors
    /// Some task's end could not be reported, because the database is away or the task has not
    /// stopped within the `grace` setting. A controller then treats that task as lost.
    pub async fn shutdown(mut self, timeout: Duration) -> Result<(), ProjectError> {
        Ok(match tokio::time::timeout(timeout, self.role.finish()).await {
            Ok(drained) => drained,
            Err(_) => self.end_tasks().await,
        }?)
    }

    pub(crate) async fn end_tasks(&mut self) -> Result<()> {
        self.role.end_tasks.cancel();
        let late = "the task server has given up waiting for its last tasks to end and be reported";
        let finished = tokio::time::timeout(self.grace + SHUTDOWN_TIMEOUT, self.role.finish());
        finished.await.unwrap_or_else(|_| Err(Error::Refused(late.to_owned())))
    }
}

impl Drop for TaskServer {
    fn drop(&mut self) {
        self.role.end_tasks.cancel();
    }
}
