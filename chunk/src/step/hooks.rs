//! The points at which the loop calls out.

use std::time::Duration;

use rowcall_common::progress::{Counts, Progress};
use rowcall_record::{Fault, Result};

use super::checkpoint::Checkpoint;
use crate::{Batch, Position};

/// The task that runs the loop.
pub trait Supervisor: Sync {
    /// Whether to stop at the next checkpoint.
    fn should_stop(&self) -> bool;

    /// Called when the parts are open, and after each commit.
    fn report(&self, progress: &Progress);
}

/// Callbacks around each chunk, listed in the order of their calls. If the step reads ahead,
/// another thread calls `before_chunk`, `ends_chunk` and `before_positions` for the next chunk,
/// and `after_commit` may come only after that chunk's `after_write`.
#[allow(unused_variables, reason = "the names tell an implementer what is given")]
pub trait Hooks: Send + Sync {
    /// Called before each try, with the last checkpoint that has committed.
    fn resume(&self, from: Option<&Checkpoint>) {}

    /// `read` is the number of records before this chunk.
    fn before_chunk(&self, read: u64) -> Result<()> {
        Ok(())
    }

    /// Whether the chunk ends here. `None` leaves that to the step's boundary.
    fn ends_chunk(&self) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Whether a writer takes the records that are filtered out.
    fn writes_filtered(&self) -> bool {
        false
    }

    /// `took` is the time spent on filling and writing the chunk.
    fn after_write(&self, took: Duration) -> Result<()> {
        Ok(())
    }

    /// Called before the reader and the processors give their positions for the checkpoint.
    fn before_positions(&self) {}

    /// The data to store with a checkpoint that takes the counts from `before` to `after`.
    fn checkpoint_data(&self, before: Counts, after: Counts) -> Result<Position> {
        Ok(Position::Null)
    }

    /// Returns the fault with which the try ends.
    fn commit_failed(&self, fault: Fault, batch: &Batch<'_>) -> Fault {
        fault
    }

    fn after_commit(&self, is_empty: bool) -> Result<()> {
        Ok(())
    }

    /// Called when the try has ended in a fault and its parts are closed.
    fn try_failed(&self, fault: &Fault) -> Result<()> {
        Ok(())
    }

    /// Whether the try that failed is to be made again. It is asked once for each.
    fn take_retry(&self) -> bool {
        false
    }
}

pub struct NoHooks;

impl Hooks for NoHooks {}
