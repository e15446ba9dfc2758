//! What an application needs in order to run Rowcall inside its own process.

use std::path::{Path, PathBuf};

use rowcall_client::{Client, DefinitionFiles, process_name};

use crate::servers::task_server;
use crate::{Controller, Registry, TaskServer};

/// Why a call on a [`Project`], a [`Controller`] or a [`TaskServer`] has failed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ProjectError(#[from] pub(crate) rowcall_client::Error);

type Result<T> = std::result::Result<T, ProjectError>;

/// Rowcall's settings and database, from which an application starts its own servers.
///
/// They catch no signals, listen on no port and log through the application's `tracing` subscriber.
/// The tokio runtime may be of either flavor, and needs its I/O and time drivers.
#[derive(Clone)]
pub struct Project(Client);

impl Project {
    /// Reads a settings file, and then the `ROWCALL_*` variables. It connects to nothing.
    pub fn load(settings: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(Client::load(Some(settings.as_ref()), None)?))
    }

    /// Uses the database at this URL, as `rowcall --database URL` does. Other settings come from
    /// `rowcall.toml`, if the current folder has one, and from the `ROWCALL_*` variables.
    pub fn with_database(url: &str) -> Result<Self> {
        Ok(Self(Client::load(None, Some(url))?))
    }

    /// Creates or upgrades Rowcall's tables, as `rowcall migrate` does.
    pub async fn migrate(&self) -> Result<()> {
        let found = self.0.migrate(warn).await?;
        self.0.changed_maps(found).await?.into_iter().for_each(warn);
        Ok(())
    }

    /// Stores the maps, schedules and calendars of these files, as `rowcall apply` does.
    pub async fn apply(&self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Result<()> {
        let files: Vec<PathBuf> = files.into_iter().map(Into::into).collect();
        self.0.apply(&DefinitionFiles::read(&files)?, warn).await?;
        Ok(())
    }

    /// Starts a controller. Any number may run: one leads, and the others stand by.
    pub async fn start_controller(&self) -> Result<Controller> {
        self.0.open().await?;
        Ok(Controller::start(&self.0, process_name(None)?).await?)
    }

    /// Starts a task server for the registry's tasks and those of the task definition files.
    ///
    /// The registry's async tasks run on the caller's runtime, so they can use the application's
    /// connection pools. Heartbeats and all other tasks run on threads of Rowcall's own.
    pub async fn start_task_server(&self, registry: Registry) -> Result<TaskServer> {
        let transport = task_server::transport(&self.0)?;
        let server = task_server::prepare(&self.0, transport.clone(), registry)?;
        transport.verify().await.map_err(rowcall_client::Error::from)?;
        Ok(TaskServer::start(&self.0, server.async_tasks_on(tokio::runtime::Handle::current())))
    }
}

fn warn(note: String) {
    tracing::warn!("{note}");
}
