//! Opening a SQLite file.

use std::path::Path;
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection};

use crate::error::{ConnectError, Result, bad_url, failed};
use crate::options::STATEMENT_CACHE;

#[derive(Clone)]
pub struct Sqlite(Box<SqliteConnectOptions>);

impl Sqlite {
    pub(crate) fn parse(path: &str) -> Result<Self> {
        let path = path.strip_prefix("//").unwrap_or(path);
        if path.is_empty() || path == ":memory:" || path.contains('?') {
            return Err(bad_url("SQLite takes just a file, as in sqlite://rowcall.db"));
        }
        let options = SqliteConnectOptions::new()
            .filename(path)
            // With a rollback journal, FULL can still lose the last commit to a power cut.
            .synchronous(SqliteSynchronous::Extra)
            // SQLite's own waits grow to 100 ms, which starves a process beside a busy one.
            .busy_timeout(Duration::from_millis(1))
            .statement_cache_capacity(STATEMENT_CACHE)
            .row_buffer_size(2048)
            .disable_statement_logging();
        Ok(Self(Box::new(options)))
    }

    pub fn file(&self) -> &Path {
        self.0.get_filename()
    }

    pub(crate) fn create_if_missing(&self) -> Result<bool> {
        if self.file().exists() {
            return Ok(false);
        }
        let created = std::fs::File::options().append(true).create(true).open(self.file());
        created.map(|_| true).map_err(|cause| failed(self, cause))
    }

    pub async fn connect(&self) -> Result<SqliteConnection> {
        if !self.file().exists() {
            return Err(ConnectError::NoFile(self.file().display().to_string()));
        }
        loop {
            match self.0.connect().await {
                Err(error) if is_busy(&error) => {}
                connected => return connected.map_err(|cause| failed(self, cause)),
            }
        }
    }
}

impl std::fmt::Display for Sqlite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sqlite://{}", self.file().display())
    }
}

/// Whether SQLite gave up waiting for another connection's lock. The statement can be repeated.
pub fn is_busy(error: &sqlx::Error) -> bool {
    // SQLITE_BUSY, SQLITE_BUSY_RECOVERY and SQLITE_BUSY_TIMEOUT.
    let code = error.as_database_error().and_then(|error| error.code());
    matches!(code.as_deref(), Some("5" | "261" | "773"))
}
