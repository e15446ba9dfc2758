//! Runs a load's `undo` exactly once, inside a chunk's transaction.

use rowcall_record::Row;

use super::Session;
use crate::backend::Backend;
use crate::dispatch::dispatch;
use crate::error::Result;
use crate::fence::{CommitKey, FORMAT, Fence};
use crate::script::Script;

impl Session {
    /// Makes the commit record `key` and runs the script for each row, unless that record exists.
    /// Tasks that come at the same time wait for the end of the first one's transaction.
    ///
    /// Returns how many rows each statement has changed, if this call ran them.
    pub async fn undo_once(
        &mut self,
        fence: &Fence,
        key: &CommitKey,
        script: &Script,
        rows: &[Row],
    ) -> Result<Option<Vec<u64>>> {
        let (syntax, CommitKey { run, task }) = (self.source.syntax, key);
        let (owner, keep_existing) =
            (syntax.string(&fence.lock_name()), syntax.keep_existing_record);
        let connection = self.connection()?;
        let table = connection.commit_table().await?;
        let insert = format!(
            "INSERT INTO {table} (runkey, taskkey, format, fence, state, payload) \
             VALUES ('{run}', '{task}', {FORMAT}, 0, 'done', {owner}) {keep_existing}"
        );
        connection.execute(&insert).await?;
        let own = format!("SELECT 1 FROM {table} WHERE {} AND payload = {owner}", key.condition());
        if connection.select(&own).await?.is_empty() {
            return Ok(None);
        }
        let mut totals = vec![0; script.statements.len()];
        let types = dispatch!(connection, |it| it.parameter_types(script, None))?;
        for row in rows {
            script.check_values(|at| row.get(at))?;
            let sql = script.with_values(&types.inferred, |at| row.get(at));
            let mut changes = dispatch!(connection, |it| it.count_changes(&sql))?.into_iter();
            for (total, statement) in totals.iter_mut().zip(&script.statements) {
                *total += changes.next().unwrap_or(0);
                if script.check_after(statement).is_some() {
                    changes.next();
                }
            }
        }
        Ok(Some(totals))
    }

    /// Commits a transaction that has only undone.
    pub async fn commit_undo(&mut self) -> Result<()> {
        let release = "RELEASE SAVEPOINT rowcall".to_owned();
        dispatch!(self.connection()?, |it| it.commit_chunk(release))?;
        self.finish(())
    }
}
