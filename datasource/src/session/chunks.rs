//! A chunk's transaction: it locks the commit record, writes rows, and stores the checkpoint.
//!
//! Beginning and committing are one message each, since round trips are much of a chunk's cost.

use rowcall_common::task::Task;
use rowcall_record::Row;

use super::skips::Skipped;
use super::{Connection, Session};
use crate::backend::Backend;
use crate::dispatch::dispatch;
use crate::error::Result;
use crate::fence::{CommitRecord, Fence};
use crate::script::Script;
use crate::table::{Insert, Table, TableName};

impl Session {
    /// Looks up `name` or `schema.name`.
    pub async fn find_table(&mut self, name: &str) -> Result<Option<Table>> {
        let table = dispatch!(self.start().await?, |it| it.describe_table(TableName::parse(name)))?;
        self.finish(table)
    }

    /// Whether a rollback would undo all that the script writes.
    pub async fn can_roll_back(&mut self, script: &Script) -> Result<bool> {
        let answer = dispatch!(self.start().await?, |it| it.can_roll_back(script))?;
        self.finish(answer)
    }

    /// Begins a transaction, with a savepoint. Returns `false` if the fence has been raised.
    pub async fn begin_chunk(&mut self, fence: &Fence) -> Result<bool> {
        let connection = self.start_under(fence).await?;
        let select = connection.select_open_record(fence).await?;
        dispatch!(connection, |it| it.begin_chunk(fence, &select))
    }

    /// Moves the savepoint behind what has been written.
    pub async fn keep_written(&mut self) -> Result<()> {
        self.connection()?.execute("RELEASE SAVEPOINT rowcall; SAVEPOINT rowcall").await
    }

    /// Goes back to the savepoint.
    pub async fn undo_written(&mut self) -> Result<()> {
        self.connection()?.execute("ROLLBACK TO SAVEPOINT rowcall").await
    }

    /// Sets an outer savepoint, which [`Session::keep_written`] does not move.
    pub async fn begin_trial(&mut self) -> Result<()> {
        self.connection()?.execute("SAVEPOINT rowcall_trial; SAVEPOINT rowcall").await
    }

    /// Goes back to the outer savepoint.
    pub async fn undo_trial(&mut self) -> Result<()> {
        self.connection()?.execute("ROLLBACK TO SAVEPOINT rowcall_trial; SAVEPOINT rowcall").await
    }

    /// Returns how many of the rows the database has discarded without an error, as a trigger may.
    pub async fn insert(&mut self, insert: Insert<'_>, rows: &[&Row]) -> Result<u64> {
        let changed = dispatch!(self.connection()?, |it| it.insert(insert, rows))?;
        Ok(if insert.counts_changes() { (rows.len() as u64).saturating_sub(changed) } else { 0 })
    }

    /// Commits what has been written, together with the commit record and the skipped records.
    pub async fn commit_chunk(
        &mut self,
        fence: &Fence,
        record: &CommitRecord,
        task: &Task,
        skipped: &[Skipped],
    ) -> Result<()> {
        let sql = self.prepare_commit(fence, record, task, skipped).await?;
        dispatch!(self.connection()?, |it| it.commit_chunk(sql))?;
        self.finish(())
    }

    /// Inserts the skipped records, and returns the chunk's last statements.
    pub(super) async fn prepare_commit(
        &mut self,
        fence: &Fence,
        CommitRecord { state, payload }: &CommitRecord,
        task: &Task,
        skipped: &[Skipped],
    ) -> Result<String> {
        let table = self.connection()?.commit_table().await?;
        self.insert_skipped(&table, task, skipped).await?;
        let payload = self.source.syntax.string(payload.as_deref().unwrap_or_default());
        let (state, mine) = (state.as_str(), fence.condition());
        Ok(format!(
            "RELEASE SAVEPOINT rowcall; \
             UPDATE {table} SET state = '{state}', payload = {payload} WHERE {mine}"
        ))
    }
}

impl Connection {
    /// A query that finds the commit record, unless the fence has been raised.
    pub(super) async fn select_open_record(&mut self, fence: &Fence) -> Result<String> {
        let (table, mine) = (self.commit_table().await?, fence.condition());
        Ok(format!("SELECT 1 FROM {table} WHERE {mine} AND state = 'open'"))
    }
}
