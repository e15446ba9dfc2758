//! Deleting the marks of purged events.

use rowcall_common::{RunId, Text};

use super::chunk::skips_table;
use super::failure::Failure;
use super::pool::Session;
use crate::sql::args;
use crate::{Dialect, Error, Result, Store};

/// Rows that one statement reads or deletes.
const BATCH: u32 = 1000;

/// A row of `bt_purges`: a purged event whose marks are still in a source.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Purge {
    run: RunId,
    runkey: Text,
}

impl Store {
    /// Some of the purges that wait for this source.
    pub async fn purges(&mut self, source: &str) -> Result<Vec<Purge>> {
        let sql = "SELECT runid, runkey FROM bt_purges WHERE source = ? ORDER BY runid LIMIT ?";
        self.read(sql, &args![source, BATCH], |row| {
            Ok(Purge { run: row.int(0)?, runkey: row.text(1)? })
        })
        .await
    }

    /// Forgets purges whose marks are gone.
    pub async fn finish_purges(&mut self, source: &str, purges: &[Purge]) -> Result<()> {
        let runs: Vec<_> = purges.iter().map(|purge| purge.run).collect();
        let sql = "DELETE FROM bt_purges WHERE source = ? AND runid IN (?)";
        self.execute(sql, &args![source, &runs[..]]).await.map(drop)
    }
}

impl Session {
    /// Deletes the events' marks and skipped records, a batch to a transaction.
    pub async fn delete_marks(&mut self, purges: &[Purge]) -> Result<()> {
        let is_key = |key: &&str| key.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        let keys: Vec<_> = purges.iter().map(|it| it.runkey.as_str()).filter(is_key).collect();
        let condition = format!("runkey IN ('{}')", keys.join("', '"));
        let source = self.source.clone();
        loop {
            match Self::briefly(&source, self.delete_batch(&condition)).await {
                Ok(true) => self.sound = true,
                Ok(false) => break,
                Err(error) if error.failure() == Failure::NoTable => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.sound = true;
        Ok(())
    }

    /// Returns whether there were any.
    async fn delete_batch(&mut self, condition: &str) -> Result<bool, Error> {
        self.start().await?;
        let Some(table) = self.find_marks().await? else { return Ok(false) };
        let skips = (skips_table(&table), "runkey, taskkey, number");
        for (table, key) in [skips, (table, "runkey, taskkey")] {
            let some = format!("SELECT {key} FROM {table} WHERE {condition} LIMIT");
            let delete = match self.dialect() {
                Dialect::MySql => format!("DELETE FROM {table} WHERE {condition} LIMIT {BATCH}"),
                _ => format!("DELETE FROM {table} WHERE ({key}) IN ({some} {BATCH})"),
            };
            let connection = self.connection()?;
            let found = connection.driver.fetch_unprepared(&format!("{some} 1")).await;
            match found.map_err(Error::from) {
                // A login that runs no chunk task needs no right to its table.
                Err(error) if key.ends_with("number") && error.failure() == Failure::Denied => {}
                Err(error) => return Err(error),
                Ok(rows) if rows.is_empty() => {}
                Ok(_) => return connection.commit_at_once(&delete).await.map(|()| true),
            }
        }
        Ok(false)
    }
}
