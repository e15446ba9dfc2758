//! The checkpoint, and its place in the task's commit record.

use std::time::{Duration, Instant};

use rowcall_common::progress::Counts;
use rowcall_datasource::{CommitRecord, CommitState, Skipped};
use rowcall_record::{Fault, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;

use crate::{BlockingSession, Position};

/// SQLite has no queue of writers. After this long, a chunk task steps aside for a moment, in which
/// heartbeats and other processes can write.
const SQLITE_TURN: Duration = Duration::from_millis(100);
const SQLITE_BREAK: Duration = Duration::from_millis(4);

/// All that a later attempt needs in order to go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub reader: Position,
    pub processors: Vec<Position>,
    pub writer: Position,
    pub counts: Counts,
    /// Whether the last chunk has committed, so that only the writer's `finish` is left.
    pub ended: bool,
    #[serde(rename = "job", default, skip_serializing_if = "Position::is_null")]
    pub hook_data: Position,
}

/// Keeps the checkpoint. A writer that shares its transaction commits with it.
pub trait CheckpointStore {
    /// Whether only the last chunk really commits, and takes all the others with it.
    fn is_atomic(&self) -> bool {
        false
    }

    /// Called before the writer is given a chunk.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()>;

    /// Ends a chunk that has written nothing, and leaves the checkpoint where it is.
    fn pass(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Keeps the checkpoint in the task's commit record.
pub struct CommitRecordStore<'a> {
    target: &'a BlockingSession,
    /// Whether the writer works inside the commit record's transaction.
    is_shared: bool,
    is_atomic: bool,
    /// The record as it last committed, or is about to.
    record: CommitRecord,
    is_open: bool,
    turn: Option<MutexGuard<'a, ()>>,
    last_break: Instant,
}

impl<'a> CommitRecordStore<'a> {
    pub fn new(target: &'a BlockingSession, is_shared: bool, record: CommitRecord) -> Self {
        Self {
            target,
            is_shared,
            is_atomic: false,
            record,
            is_open: false,
            turn: None,
            last_break: Instant::now(),
        }
    }

    /// With `is_atomic`, one transaction stays open from the first chunk to the last.
    pub fn atomic(self, is_atomic: bool) -> Self {
        Self { is_atomic, ..self }
    }

    fn open(&mut self) -> Result<()> {
        let target = self.target;
        if !std::mem::replace(&mut self.is_open, true) {
            self.turn = target.wait(target.source.write_turn())?;
            if !target.call(async |session| session.begin_chunk(&target.fence).await)? {
                return Err(Fault::transient(
                    "the task's commit record was changed by somebody else",
                ));
            }
            if self.is_atomic {
                target.call(async |session| session.expect_more_chunks().await)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, skipped: &[Skipped]) -> Result<()> {
        self.open()?;
        let (target, task) = (self.target, self.target.context.task());
        target
            .call(async |it| it.commit_chunk(&target.fence, &self.record, task, skipped).await)?;
        self.is_open = false;
        if let Some(_turn) = self.turn.take().filter(|_| self.last_break.elapsed() > SQLITE_TURN) {
            std::thread::sleep(SQLITE_BREAK);
            self.last_break = Instant::now();
        }
        Ok(())
    }

    /// Ends a chunk, and leaves the transaction open.
    fn keep(&mut self, skipped: &[Skipped]) -> Result<()> {
        if !self.is_open && skipped.is_empty() {
            return Ok(());
        }
        self.open()?;
        let task = self.target.context.task();
        self.target.call(async |session| session.keep_chunk(task, skipped).await)
    }

    /// Records that the task is done.
    pub fn finish(&mut self) -> Result<()> {
        self.record.state = CommitState::Done;
        self.close(&[])
    }
}

impl CheckpointStore for CommitRecordStore<'_> {
    fn is_atomic(&self) -> bool {
        self.is_atomic
    }

    fn begin(&mut self) -> Result<()> {
        if self.is_shared { self.open() } else { Ok(()) }
    }

    fn pass(&mut self) -> Result<()> {
        if self.is_atomic || !self.is_open {
            return self.keep(&[]);
        }
        self.target.call(async |session| session.pass_chunk().await)?;
        (self.is_open, self.turn) = (false, None);
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()> {
        if self.is_atomic && !checkpoint.ended {
            return self.keep(skipped);
        }
        self.record.payload = Some(serde_json::to_string(checkpoint)?);
        self.close(skipped)
    }
}
