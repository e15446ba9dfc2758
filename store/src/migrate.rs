//! Creating and checking the schema.

use std::time::Duration;

use rowcall_connection::Isolation;
use rowcall_schema::Session;

use crate::sql::Driver;
use crate::{Database, Dialect, Error, Result};

/// A dedicated connection. Closing it releases the migration's lock.
struct MigrationSession(Driver);

impl Session for MigrationSession {
    type Error = Error;

    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    async fn run(&mut self, sql: &str) -> Result<()> {
        Ok(self.0.run(sql).await?)
    }

    async fn column(&mut self, sql: &str) -> Result<Vec<String>> {
        self.0.fetch(sql, &[]).await?.iter().map(|row| row.string(0)).collect()
    }
}

impl Database {
    /// Creates or upgrades Rowcall's tables, and a SQLite file with them. Returns the version of
    /// the schema that was there, or 0.
    pub async fn migrate(&self) -> Result<usize> {
        let is_new = self.endpoint.prepare_migration(Isolation::ReadCommitted).await?;
        if !is_new && self.verify_schema().await.is_ok() {
            // Return without taking the lock, which on SQLite would wait for every running task.
            return Ok(rowcall_schema::VERSION);
        }
        let mut session = MigrationSession(self.connect().await?);
        let found = rowcall_schema::migrate(&mut session).await?;
        match self.dialect() {
            Dialect::Sqlite => session.run("PRAGMA journal_mode = WAL").await?,
            Dialect::Postgres | Dialect::MySql => {}
        }
        Ok(found)
    }

    /// Fails, saying what to do, unless the database can be reached and has this build's schema.
    pub async fn verify_schema(&self) -> Result<()> {
        const TIMEOUT: Duration = Duration::from_secs(30);
        let mut session = MigrationSession(self.connect().await?);
        let verify = async {
            // A transaction gives one snapshot, and one server connection behind a pooler.
            session.run("BEGIN").await?;
            rowcall_schema::verify(&mut session).await?;
            session.run("ROLLBACK").await
        };
        tokio::time::timeout(TIMEOUT, verify).await.unwrap_or(Err(Error::Timeout(TIMEOUT)))
    }
}
