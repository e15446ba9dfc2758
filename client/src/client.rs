//! Loading the settings and opening the database. Other modules add the requests.

use std::path::Path;

use rowcall_config::{FileError, Settings, Variables};
use rowcall_store::{Database, Store};

use crate::{Error, Result};

/// A project's settings and its database. It holds no connection.
#[derive(Clone)]
pub struct Client {
    pub settings: Settings,
    pub database: Database,
}

/// Reads `file`, or else `rowcall.toml` if that exists, and then the environment. A `url` overrides
/// the database that they name.
pub fn load_settings(file: Option<&Path>, url: Option<&str>) -> Result<Settings, FileError> {
    Settings::load(file, Variables::from_environment(), url)
}

impl Client {
    /// Takes the settings from [`load_settings`].
    pub fn load(file: Option<&Path>, url: Option<&str>) -> Result<Self> {
        let settings = load_settings(file, url)?;
        Ok(Self {
            database: Database::following(settings.database_url(), settings.lease.0)?,
            settings,
        })
    }

    /// Whether the settings name a broker and no database, as those of a remote task server do.
    pub fn has_only_broker(&self) -> bool {
        let lacks_file = self.database.file().is_some_and(|file| !file.exists());
        self.settings.broker.url().is_some() && self.settings.database_is_assumed && lacks_file
    }

    /// Connects to the database, which must have this build's schema.
    pub async fn open(&self) -> Result<Store> {
        if self.has_only_broker() {
            let cause = "these settings have a broker and name no database; use a host that has \
                         one, or --database";
            return Err(Error::Refused(cause.to_owned()));
        }
        self.database.verify_schema().await?;
        let mut store = self.database.store();
        store.read_clock().await?;
        Ok(store)
    }
}
