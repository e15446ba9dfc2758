//! The artifacts of job XML that a Rust program can supply.
//!
//! All run on threads of their own, and may block. An error that no class list covers fails the
//! step or the job.

use rowcall_common::job::{BatchStatus, Data, PartitionPlan};

use crate::chunk::{Fault, Record, Result, Streams};

/// A step that does its work in one call.
pub trait Batchlet: Send + Sync {
    /// Returns the step's exit status, unless one has been set through its context.
    fn process(&self) -> Result<Option<String>>;

    /// Called from another thread when the job is stopped. `process` should then return.
    fn stop(&self) -> Result<()> {
        Ok(())
    }
}

/// Every listener of the specification, as one trait. A job's listener hears the first two calls,
/// and a step's the rest.
#[allow(unused_variables, reason = "the names tell an implementer what is given")]
pub trait Listener: Send {
    /// Before an execution's first step.
    fn before_job(&mut self) -> Result<()> {
        Ok(())
    }

    /// Also after a failure or a stop. It is called on a new instance, perhaps on another host.
    fn after_job(&mut self) -> Result<()> {
        Ok(())
    }

    /// Before the step opens or runs anything.
    fn before_step(&mut self) -> Result<()> {
        Ok(())
    }

    /// Also after a failure or a stop. For a partitioned step, it is called on a new instance.
    fn after_step(&mut self) -> Result<()> {
        Ok(())
    }

    /// Before a chunk's first item is read.
    fn before_chunk(&mut self) -> Result<()> {
        Ok(())
    }

    /// Before the chunk is rolled back.
    fn on_chunk_error(&mut self, error: &Fault) -> Result<()> {
        Ok(())
    }

    /// Before the chunk commits.
    fn after_chunk(&mut self) -> Result<()> {
        Ok(())
    }

    /// Before each call of the reader.
    fn before_read(&mut self) -> Result<()> {
        Ok(())
    }

    /// `None` is the end of the input.
    fn after_read(&mut self, item: Option<&Record>) -> Result<()> {
        Ok(())
    }

    /// The reader has failed. A skip or a retry is told after this.
    fn on_read_error(&mut self, error: &Fault) -> Result<()> {
        Ok(())
    }

    /// Before the processor is given the item.
    fn before_process(&mut self, item: &Record) -> Result<()> {
        Ok(())
    }

    /// `None` is an item that was filtered out.
    fn after_process(&mut self, item: &Record, result: Option<&Record>) -> Result<()> {
        Ok(())
    }

    /// The processor has failed. A skip or a retry is told after this.
    fn on_process_error(&mut self, item: &Record, error: &Fault) -> Result<()> {
        Ok(())
    }

    /// Before the writer is given the chunk's items.
    fn before_write(&mut self, items: &[&Record]) -> Result<()> {
        Ok(())
    }

    /// The items are written, and not yet committed.
    fn after_write(&mut self, items: &[&Record]) -> Result<()> {
        Ok(())
    }

    /// The writer has failed. A skip or a retry is told after this.
    fn on_write_error(&mut self, items: &[&Record], error: &Fault) -> Result<()> {
        Ok(())
    }

    /// The reader's error is skipped.
    fn on_skip_read(&mut self, error: &Fault) -> Result<()> {
        Ok(())
    }

    /// The processor's error is skipped, and the item with it.
    fn on_skip_process(&mut self, item: &Record, error: &Fault) -> Result<()> {
        Ok(())
    }

    /// The writer's error is skipped.
    fn on_skip_write(&mut self, items: &[&Record], error: &Fault) -> Result<()> {
        Ok(())
    }

    /// The reader's error is about to be retried.
    fn on_retry_read(&mut self, error: &Fault) -> Result<()> {
        Ok(())
    }

    /// The processor's error is about to be retried.
    fn on_retry_process(&mut self, item: &Record, error: &Fault) -> Result<()> {
        Ok(())
    }

    /// The writer's error is about to be retried.
    fn on_retry_write(&mut self, items: &[&Record], error: &Fault) -> Result<()> {
        Ok(())
    }
}

/// Decides where a chunk ends, under `checkpoint-policy="custom"`.
pub trait CheckpointAlgorithm: Send {
    /// The seconds that the next chunk may take. 0 leaves that to the step.
    fn timeout(&mut self) -> Result<u64> {
        Ok(0)
    }

    /// Called when a chunk starts.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// Asked after each item, and at the end of the input.
    fn is_ready(&mut self) -> Result<bool>;

    /// Called when the chunk has committed.
    fn end(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Divides a step. In xJCL, it is the parameterizer.
pub trait Mapper: Send {
    /// Gives the partitions, before any of them runs.
    fn map(&mut self) -> Result<PartitionPlan>;
}

/// Runs inside each partition, after each checkpoint and at the end.
pub trait Collector: Send {
    /// What the analyzer is to get. `Null` is nothing.
    fn collect(&mut self) -> Result<Data>;
}

/// Hears from each partition in turn, when all have ended: first its data, then its statuses.
#[allow(unused_variables, reason = "the names tell an implementer what is given")]
pub trait Analyzer: Send {
    /// Takes one value that the partition's collector gave.
    fn analyze_data(&mut self, data: &Data) -> Result<()> {
        Ok(())
    }

    /// Takes how the partition ended.
    fn analyze_status(&mut self, batch_status: BatchStatus, exit_status: &str) -> Result<()> {
        Ok(())
    }
}

/// Stands around a step's partitions. In xJCL, it is the synchronization.
#[allow(unused_variables, reason = "the names tell an implementer what is given")]
pub trait Reducer: Send {
    /// Before any partition runs.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// All partitions have completed.
    fn before_completion(&mut self) -> Result<()> {
        Ok(())
    }

    /// Some have not, or a mapper overrides earlier ones. Chunks that have committed stay.
    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }

    /// The last call, which is told whether the partitions have completed.
    fn after_completion(&mut self, committed: bool) -> Result<()> {
        Ok(())
    }
}

/// What follows one iteration of a [`JobStep`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Go on.
    Continue,
    /// Go on, after a checkpoint.
    Checkpoint,
    /// The step has done its work.
    Complete,
}

/// An xJCL step of your own class. Its maker gets its props.
pub trait JobStep: Send {
    /// Called when its streams are open: at the start, and on each return to a checkpoint.
    fn create(&mut self) -> Result<()> {
        Ok(())
    }

    /// Does one iteration. What it writes commits with the next checkpoint.
    fn process(&mut self, streams: &mut Streams) -> Result<Next>;

    /// Ends what `create` began. After [`Next::Complete`], its result is the return code.
    fn destroy(&mut self) -> Result<i32> {
        Ok(0)
    }
}
