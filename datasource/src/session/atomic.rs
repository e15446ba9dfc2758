//! One transaction for all chunks of a task. It begins and commits as a single chunk's does.

use std::sync::Arc;

use rowcall_common::task::Task;

use super::skips::Skipped;
use super::{DataSource, Session};
use crate::backend::Backend;
use crate::dispatch::dispatch;
use crate::error::Result;

/// Releasing the outer one releases all that the search for bad rows has left inside it. On
/// PostgreSQL each of those holds a lock, and a long load would fill the server's table of locks.
const SET_SAVEPOINTS: &str = "SAVEPOINT rowcall_chunk; SAVEPOINT rowcall";

impl DataSource {
    /// Waits until `max_connections` allows two more at once, since tasks that each held one would
    /// wait for each other. Gives `None` if it never will.
    pub async fn two_sessions(self: &Arc<Self>) -> Option<(Session, Session)> {
        if !self.allows_two_sessions() {
            return None;
        }
        let mut first = self.permits.clone().acquire_many_owned(2).await.ok()?;
        let second = first.split(1)?;
        Some((self.session_with(first), self.session_with(second)))
    }

    pub fn allows_two_sessions(&self) -> bool {
        self.max_sessions > 1
    }
}

impl Session {
    /// Whether other connections may be unable to read until a transaction that writes has ended.
    pub async fn writer_blocks_readers(&mut self) -> Result<bool> {
        let answer = dispatch!(self.start().await?, |it| it.writer_blocks_readers())?;
        self.finish(answer)
    }

    /// Follows [`Session::begin_chunk`], if the transaction is to hold more than one chunk.
    pub async fn expect_more_chunks(&mut self) -> Result<()> {
        self.is_atomic = true;
        self.connection()?.execute(&format!("RELEASE SAVEPOINT rowcall; {SET_SAVEPOINTS}")).await
    }

    /// Lets these constraints wait, as [`Reach::deferred`](crate::Reach::deferred) names them.
    pub async fn defer(&mut self, constraints: &[String]) -> Result<()> {
        let sql = format!("SET CONSTRAINTS {} DEFERRED", constraints.join(", "));
        self.connection()?.execute(&sql).await
    }

    /// Checks the constraints that wait, unless more chunks are to come in this transaction.
    pub async fn check_deferred(&mut self) -> Result<()> {
        if self.is_atomic {
            return Ok(());
        }
        self.connection()?.execute("SET CONSTRAINTS ALL IMMEDIATE").await
    }

    /// Ends a chunk without committing. Its rows and skipped records commit with the last chunk.
    pub async fn keep_chunk(&mut self, task: &Task, skipped: &[Skipped]) -> Result<()> {
        let table = self.connection()?.commit_table().await?;
        self.insert_skipped(&table, task, skipped).await?;
        let sql = format!("RELEASE SAVEPOINT rowcall_chunk; {SET_SAVEPOINTS}");
        self.connection()?.execute(&sql).await
    }
}
