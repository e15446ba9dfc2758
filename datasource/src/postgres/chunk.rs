//! A chunk's transaction. With a pipeline, its steps are sent without waiting for their answers.

use std::collections::VecDeque;

use rowcall_connection::{Classify, Pending, Request};

use super::{DURABLE_COMMIT, Postgres, transaction_lock};
use crate::backend::ChunkStep;
use crate::error::{Error, Result};
use crate::fence::Fence;

const DIVISION_BY_ZERO: &str = "22012";

/// What has been sent ahead.
#[derive(Default)]
pub(super) struct Unconfirmed {
    steps: VecDeque<(Step, Pending)>,
    /// Whether the open chunk's rows may be sent ahead too.
    pub takes_rows: bool,
    /// Such rows have been refused. Nothing may then go back to a savepoint and commit.
    is_refused: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Begin,
    Rows,
    Commit,
}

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

/// Makes a statement fail unless it changes this many rows.
pub(super) fn changing_exactly(rows: usize, statement: &str) -> String {
    format!(
        "WITH changed AS ({statement} RETURNING 1) SELECT 1 / (count(*) = {rows})::int FROM changed"
    )
}

impl Postgres {
    pub(super) async fn send_step(&mut self, step: ChunkStep<'_>) -> Result<bool> {
        let (step, sql, takes_rows) = match step {
            // Without the record this fails the transaction, so that all that follows is refused.
            ChunkStep::Begin { fence, select, takes_rows } => {
                let lock = format!("SELECT 1 / count(*) FROM ({select} FOR UPDATE) AS record");
                (Step::Begin, begin(fence, &lock), takes_rows)
            }
            ChunkStep::Commit(sql) => (Step::Commit, format!("{sql}; {DURABLE_COMMIT}"), false),
        };
        let Some(pipeline) = &self.pipeline else { return Ok(false) };
        let pending = pipeline.send(&mut self.connection, Request::query(&sql)).await?;
        self.unconfirmed.steps.push_back((step, pending));
        self.unconfirmed.takes_rows = takes_rows;
        Ok(true)
    }

    /// Returns how many rows the request changes. If `certain` has that number, since the request
    /// can only change so many or fail, its answer is left to [`Postgres::confirm_steps`].
    pub(super) async fn send_rows(
        &mut self,
        request: Request,
        certain: Option<usize>,
    ) -> Result<u64> {
        let pipeline = self.pipeline.as_ref().ok_or(Error::Aborted)?;
        let pending = pipeline.send(&mut self.connection, request).await?;
        let Some(count) = certain else {
            return Ok(pipeline.answer(&mut self.connection, pending).await?);
        };
        self.unconfirmed.steps.push_back((Step::Rows, pending));
        Ok(count as u64)
    }

    /// Fails unless the server has taken all rows that were sent ahead.
    pub(super) async fn confirm_rows(&mut self) -> Result<()> {
        let is_rows = |(step, _): &(Step, Pending)| *step == Step::Rows;
        while let Some(at) = self.unconfirmed.steps.iter().position(is_rows) {
            self.confirm_step(at).await?;
        }
        if self.unconfirmed.is_refused { Err(Error::RefusedAhead) } else { Ok(()) }
    }

    /// See [`Backend::confirm`](crate::backend::Backend::confirm).
    pub(super) async fn confirm_steps(&mut self, with_open_chunk: bool) -> Result<bool> {
        let is_due = |(step, _): &(Step, Pending)| with_open_chunk || *step == Step::Commit;
        while !self.unconfirmed.is_refused && self.unconfirmed.steps.iter().any(is_due) {
            if !self.confirm_step(0).await? {
                return Ok(false);
            }
        }
        if self.unconfirmed.is_refused { Err(Error::RefusedAhead) } else { Ok(true) }
    }

    /// Returns `false` for a beginning that has not found its commit record.
    async fn confirm_step(&mut self, at: usize) -> Result<bool> {
        let sent = self.pipeline.as_ref().zip(self.unconfirmed.steps.remove(at));
        let Some((pipeline, (step, pending))) = sent else { return Ok(true) };
        let answer = pipeline.answer(&mut self.connection, pending).await;
        let code = answer.as_ref().err().and_then(|it| it.as_database_error()?.code());
        match (step, code.as_deref()) {
            (Step::Begin, Some(DIVISION_BY_ZERO)) => Ok(false),
            (Step::Rows, Some(_)) => {
                self.unconfirmed.is_refused = true;
                // No row is to blame for a deadlock, so the try need not look for one.
                Ok(answer.err().filter(Classify::is_transient_for_writes).map_or(Ok(true), Err)?)
            }
            _ => Ok(answer.map(|_| true)?),
        }
    }
}
