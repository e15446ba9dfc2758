//! A chunk's transaction. With a pipeline, only its rows wait for an answer.

use rowcall_connection::Request;

use super::{DURABLE_COMMIT, Postgres, transaction_lock};
use crate::backend::ChunkStep;
use crate::error::Result;
use crate::fence::Fence;

const DIVISION_BY_ZERO: &str = "22012";

/// Begins the transaction. `lock_record` comes last before the savepoint.
pub(super) fn begin(fence: &Fence, lock_record: &str) -> String {
    // A constraint that waited for the commit would not tell which row broke it. Without
    // `array_nulls`, an array's NULL would be stored as a word.
    format!(
        "BEGIN; SET CONSTRAINTS ALL IMMEDIATE; {}; SET LOCAL array_nulls = on; {lock_record}; \
         SAVEPOINT rowcall",
        transaction_lock(fence)
    )
}

impl Postgres {
    pub(super) async fn send_step(&mut self, step: ChunkStep<'_>) -> Result<bool> {
        let Some(pipeline) = &self.pipeline else { return Ok(false) };
        let sql = match step {
            // Without the record this fails the transaction, so that all that follows is refused.
            ChunkStep::Begin { fence, select } => {
                begin(fence, &format!("SELECT 1 / count(*) FROM ({select} FOR UPDATE) AS record"))
            }
            ChunkStep::Commit(sql) => format!("{sql}; {DURABLE_COMMIT}"),
        };
        let pending = pipeline.send(&mut self.connection, Request::query(&sql)).await?;
        self.unconfirmed.push((pending, matches!(step, ChunkStep::Begin { .. })));
        Ok(true)
    }

    pub(super) async fn confirm_steps(&mut self) -> Result<bool> {
        let Some(pipeline) = &self.pipeline else { return Ok(true) };
        for (pending, is_begin) in self.unconfirmed.drain(..) {
            match pipeline.answer(&mut self.connection, pending).await {
                Err(sqlx::Error::Database(error))
                    if is_begin && error.code().is_some_and(|it| it == DIVISION_BY_ZERO) =>
                {
                    return Ok(false);
                }
                answer => answer?,
            };
        }
        Ok(true)
    }
}
