//! The artifacts of job XML that a Rust program can supply.
//!
//! All run on threads of their own, and may block. An error that no class list covers fails the
//! step or the job.

use std::sync::{Arc, Mutex};

use rowcall_chunk::{Item, Reader};
use rowcall_common::Text;
use rowcall_common::job::{BatchStatus, Data, PartitionPlan};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_record::{Fault, Record, Result, fail};

/// One instance of an artifact, which several threads call in turn.
pub(crate) type Instance<T> = Arc<Mutex<Box<T>>>;

/// Declares methods on `&mut self` that do nothing unless they are overridden.
macro_rules! callbacks {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*);)+) => {$(
        $(#[$doc])*
        #[allow(unused_variables, reason = "the names tell an implementer what is given")]
        fn $name(&mut self $(, $argument: $type)*) -> Result<()> {
            Ok(())
        }
    )+};
}

/// A step that does its work in one call.
pub trait Batchlet: Send + Sync {
    /// Returns the step's exit status, unless one has been set through its context.
    fn process(&self) -> Result<Option<String>>;

    /// Called from another thread when the job is stopped. `process` should then return.
    fn stop(&self) -> Result<()> {
        Ok(())
    }
}

/// Every listener of the specification, as one trait. A job's listener gets the first two
/// callbacks, and a step's listener gets the rest.
pub trait Listener: Send {
    callbacks! {
        /// Before an execution's first step.
        before_job();
        /// After the job, even if it failed or stopped. A new instance gets it, on any host.
        after_job();
        /// Before the step opens or runs anything.
        before_step();
        /// After the step, even if it failed or stopped. With partitions, a new instance gets it.
        after_step();
        /// Before a chunk's first item is read.
        before_chunk();
        /// Before the chunk is rolled back.
        on_chunk_error(error: &Fault);
        /// Before the chunk commits.
        after_chunk();
        /// Before each call of the reader.
        before_read();
        /// After each call of the reader. `None` is the end of the input.
        after_read(item: Option<&Record>);
        /// The reader has failed. The callback for a skip or a retry follows.
        on_read_error(error: &Fault);
        /// Before the processor is given the item.
        before_process(item: &Record);
        /// After the processor. `None` is an item that was filtered out.
        after_process(item: &Record, result: Option<&Record>);
        /// The processor has failed. The callback for a skip or a retry follows.
        on_process_error(item: &Record, error: &Fault);
        /// Before the writer is given the chunk's items.
        before_write(items: &[&Record]);
        /// The items are written, and not yet committed.
        after_write(items: &[&Record]);
        /// The writer has failed. The callback for a skip or a retry follows.
        on_write_error(items: &[&Record], error: &Fault);
        /// The reader's error is skipped.
        on_skip_read(error: &Fault);
        /// The processor's error is skipped, and the item with it.
        on_skip_process(item: &Record, error: &Fault);
        /// The writer's error is skipped.
        on_skip_write(items: &[&Record], error: &Fault);
        /// The reader's error is about to be retried.
        on_retry_read(error: &Fault);
        /// The processor's error is about to be retried.
        on_retry_process(item: &Record, error: &Fault);
        /// The writer's error is about to be retried.
        on_retry_write(items: &[&Record], error: &Fault);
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
    /// Returns data for the analyzer, or `Null` for none.
    fn collect(&mut self) -> Result<Data>;
}

/// When all partitions have ended, it is given each one's data and then its statuses.
pub trait Analyzer: Send {
    callbacks! {
        /// Takes one value that the partition's collector gave.
        analyze_data(data: &Data);
        /// Takes how the partition ended.
        analyze_status(batch_status: BatchStatus, exit_status: &str);
    }
}

/// Is called before and after a step's partitions. In xJCL, it is the synchronization.
pub trait Reducer: Send {
    callbacks! {
        /// Before any partition runs.
        begin();
        /// All partitions have completed.
        before_completion();
        /// Some partitions have not completed, or a mapper overrides them. Committed chunks stay.
        rollback();
        /// The last call, which is told whether the partitions have completed.
        after_completion(committed: bool);
    }
}

/// What follows one iteration of a [`JobStep`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// Go on.
    Continue,
    /// Go on, after a checkpoint.
    Checkpoint,
    /// The step has done its work.
    Complete,
}

/// An xJCL step of your own class. It is made with the step's props.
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

/// What a step has written to one stream since the last checkpoint.
pub(super) type Buffer = Arc<Mutex<Vec<Item>>>;

/// The batch data streams of a [`JobStep`], by their logical names.
#[derive(Default)]
pub struct Streams {
    pub(super) readers: Vec<(Text, Box<dyn Reader>)>,
    pub(super) buffers: Vec<(Text, Buffer)>,
}

fn find<'a, T>(streams: &'a mut [(Text, T)], name: &str, sort: &str) -> Result<&'a mut T> {
    let Some(index) = streams.iter().position(|(own, _)| own == name) else {
        let hint = did_you_mean(name, streams.iter().map(|(name, _)| name));
        fail!("the step has no {sort} stream {}{hint}", quoted(name));
    };
    Ok(&mut streams[index].1)
}

impl Streams {
    /// The next record that is not skipped, or `None` at the end.
    pub fn read(&mut self, stream: &str) -> Result<Option<Record>> {
        let reader = find(&mut self.readers, stream, "input")?;
        loop {
            let mut record = Record::new();
            match reader.read(&mut record) {
                Err(Fault::Bad(_)) => {}
                read => return Ok(read?.then_some(record)),
            }
        }
    }

    /// Writes a record with the next checkpoint.
    pub fn write(&mut self, stream: &str, record: Record) -> Result<()> {
        crate::lock(find(&mut self.buffers, stream, "output")?).push(Item::kept(record));
        Ok(())
    }
}
