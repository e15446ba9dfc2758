//! The settings and the database that a command works with.

use anyhow::{Result, anyhow, bail};
use rowcall_config::{FileError, Settings, Variables};
use rowcall_controller::inspect;
use rowcall_store::{Database, Store};

use crate::arguments::Global;
use crate::cron_upgrade;
use crate::terminal::{self, inline, shell_word};

/// A mistake on the command line that only shows later. It exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// The database has not confirmed a request, which may take effect all the same. The text says
/// how to repeat it without harm.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct MayBeStored(pub String);

impl MayBeStored {
    /// Explains an error that leaves `what` in doubt, and passes any other on.
    pub fn or_failed(error: rowcall_store::Error, what: &str, advice: &str) -> anyhow::Error {
        match error {
            rowcall_store::Error::InDoubt(_) => {
                Self(format!("{what} may be stored: {error}; {advice}")).into()
            }
            error => error.into(),
        }
    }
}

/// Several faults, one a line.
#[derive(Debug, Default, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Faults(pub Vec<String>);

impl Faults {
    pub fn add(&mut self, more: impl IntoIterator<Item = impl std::fmt::Display>) {
        self.0.extend(Self::of(more).0);
    }

    pub fn of(faults: impl IntoIterator<Item = impl ToString>) -> Self {
        Self(faults.into_iter().map(|fault| inline(&fault.to_string()).into_owned()).collect())
    }

    /// Fails if there are any.
    pub fn check(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

#[derive(Clone)]
pub struct Project {
    pub settings: Settings,
    pub database: Database,
    global: Global,
}

pub fn settings(global: &Global) -> Result<Settings, FileError> {
    let variables = Variables::from_environment();
    Settings::load(global.config.as_deref(), variables, global.database.as_deref())
}

impl Project {
    pub fn load(global: &Global) -> Result<Self> {
        let settings = settings(global)?;
        let database = Database::new(&settings.database, settings.lease.0)?;
        Ok(Self { settings, database, global: global.clone() })
    }

    /// Whether these are the settings of a task server that is behind a broker.
    pub fn has_only_broker(&self) -> bool {
        let lacks_file = self.database.file().is_some_and(|file| !file.exists());
        self.settings.broker.url().is_some() && self.settings.database_is_assumed && lacks_file
    }

    /// A connection to a database that has this build's schema.
    pub async fn open(&self) -> Result<Store> {
        if self.has_only_broker() {
            bail!(
                "these settings have a broker and name no database; use a host that has one, or --database"
            );
        }
        self.database.verify_schema().await?;
        let mut store = self.database.store();
        store.read_clock().await?;
        Ok(store)
    }

    /// The same, but a SQLite file is created and migrated first.
    pub async fn open_or_create(&self) -> Result<Store> {
        if self.database.file().is_none() {
            return self.open().await;
        }
        cron_upgrade::report(&self.database.rewrite_cron_lines().await?)
            .into_iter()
            .for_each(terminal::note);
        let found = self.database.migrate().await?;
        let changed = crate::changed_maps::report(&self.database, found).await?;
        changed.into_iter().for_each(terminal::note);
        Ok(self.database.store())
    }

    /// A command for a person to type next, which reaches the same database as this one.
    pub fn command(&self, words: &[&str]) -> String {
        let (verb, operands) = words.split_first().unwrap_or((&"", &[]));
        let mut line = vec![program(), (*verb).to_owned()];
        line.extend(operands.iter().map(|word| shell_word(word)));
        if let Some(file) = &self.global.config {
            line.extend(["--config".to_owned(), shell_word(&file.to_string_lossy())]);
        }
        if let Some(url) = &self.global.database {
            line.extend(["--database".to_owned(), shell_word(&terminal::without_passwords(url))]);
        }
        line.join(" ")
    }
}

/// This program as it was called, which is not `rowcall` when it has tasks of its own.
fn program() -> String {
    let called = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let on_path = |name| {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&folders).any(|folder| folder.join(name) == called)
    };
    let name = called.file_name().filter(|name| on_path(*name)).unwrap_or(called.as_os_str());
    shell_word(&name.to_string_lossy())
}

pub async fn no_such_event(store: &mut Store, eventid: &str) -> anyhow::Error {
    anyhow!(inspect::no_such_event(store, eventid).await)
}

pub async fn no_such_map(store: &mut Store, map: &str) -> anyhow::Error {
    anyhow!(inspect::no_such_map(store, map).await)
}
