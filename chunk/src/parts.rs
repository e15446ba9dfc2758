//! The parts of a chunk step: a reader, any number of processors, a writer and a policy.
//!
//! All run on threads of their own, and may block.

use std::sync::Arc;
use std::time::Duration;

use crate::files::RecordTypes;
use crate::{Fault, Record, Result};

/// How far a part has come, as any JSON value. It commits with each chunk, so keep it small.
pub type Position = serde_json::Value;

/// Yields the records.
pub trait Reader: Send {
    /// Goes to the start, or to a position that this reader gave earlier, perhaps on another host.
    fn open(&mut self, at: Option<&Position>) -> Result<()>;

    /// Sets the fields of the next record, or returns `false` at the end. After [`Fault::Bad`], the
    /// reader must be past that record.
    fn read(&mut self, record: &mut Record) -> Result<bool>;

    /// The position after the last record read.
    fn position(&mut self) -> Result<Position>;

    /// Called when a try is over, however it went.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// The share of the input that has been read, from 0 to 1, for the progress bar.
    fn share_done(&self) -> Option<f64> {
        None
    }

    /// Called before `open` with the writer's field names, which tell a header from a title.
    fn expect(&mut self, _names: Vec<String>) {}

    /// The input's name in messages.
    fn name(&self) -> String {
        "the input".to_owned()
    }

    /// The names of the fields, if they are known before the first record. They give an empty
    /// report its header.
    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    /// The names of the files that it reads, in order.
    #[doc(hidden)]
    fn files(&self) -> Vec<String> {
        Vec::new()
    }

    #[doc(hidden)]
    fn record_types(&self) -> Option<Arc<RecordTypes>> {
        None
    }

    /// Like [`read`](Self::read), but also stops at the records that are not emitted. It adds the
    /// index of the record's type, if that is one of [`record_types`](Self::record_types).
    #[doc(hidden)]
    fn read_any_type(&mut self, record: &mut Record) -> (Option<usize>, Result<bool>) {
        (None, self.read(record))
    }
}

/// A reader that can divide its input. Only the reader understands a partition, which may be a
/// range of bytes, of keys or of anything else.
pub trait PartitionedReader: Reader {
    /// Describes up to `count` partitions, so that each record lies in exactly one.
    fn partition(&mut self, count: u64) -> Result<Vec<Position>>;

    /// Limits the reader to one of those partitions, before it is opened.
    fn restrict(&mut self, partition: &Position) -> Result<()>;
}

/// Changes or filters records. After a fault it is given the same records again, so whatever it
/// remembers belongs in its position.
pub trait Processor: Send {
    /// Changes the record, or returns `false` to filter it out.
    fn process(&mut self, record: &mut Record) -> Result<bool>;

    /// Processes several records, for a processor that gains by seeing them together.
    fn process_all(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        batch.retain(|record| self.process(record))
    }

    /// Called after the input's last record, before the last chunk commits.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Starts afresh, or from a position that this processor gave earlier.
    fn open(&mut self, _at: Option<&Position>) -> Result<()> {
        Ok(())
    }

    /// Everything that the processor remembers of the records so far.
    fn position(&mut self) -> Result<Position> {
        Ok(Position::Null)
    }

    /// Called when a try is over, however it went.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// The fields that it makes of those given, if known. A fault here comes before any record.
    fn fields(&mut self, _given: Vec<String>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether it only renames, picks, sets or converts fields, and drops no record.
    #[doc(hidden)]
    fn is_projection(&self) -> bool {
        false
    }

    /// Whether its results so far are known to belong to their records. No chunk ends until they are.
    #[doc(hidden)]
    fn is_confirmed(&self) -> bool {
        true
    }
}

/// Takes the records, a chunk at a time.
pub trait Writer: Send {
    /// Whether [`open`](Self::open) undoes, or makes harmless, all that was written after the
    /// position. Only then does the step retry a chunk, or move to another server, by itself.
    fn rewinds() -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Goes to the start, or to a position that this writer gave earlier, perhaps on another host.
    fn open(&mut self, at: Option<&Position>) -> Result<()>;

    /// The names of the fields that it takes, if they are known before the first record.
    fn names(&self) -> Vec<String> {
        Vec::new()
    }

    /// Writes a chunk's records, of which there may be none.
    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()>;

    /// Makes all that was written durable, and returns the position after it.
    fn position(&mut self) -> Result<Position>;

    /// Called after the last chunk has committed, and again if the task is lost meanwhile.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called when a try is over, however it went.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called before the first chunk with the fields that the records will have, if known.
    fn expect(&mut self, _fields: Vec<String>) {}

    /// How many of the records written since the last call have changed nothing in a database.
    #[doc(hidden)]
    fn take_discarded(&mut self) -> u64 {
        0
    }

    /// While a database has refused every record of this try: a refusal that may be no record's fault.
    #[doc(hidden)]
    fn doubt(&self) -> Option<&str> {
        None
    }
}

/// Decides where a chunk ends, in place of `commit_every` and `commit_interval`.
pub trait Policy: Send {
    /// Called after each record, with the chunk's number of records and the time since its start.
    fn ends_chunk(&mut self, record: &Record, count: usize, elapsed: Duration) -> bool;
}

#[derive(Debug, Default, PartialEq)]
pub enum ItemStatus {
    #[default]
    Kept,
    Filtered,
    Bad(Fault),
}

#[derive(Debug, Default)]
pub struct Item {
    pub record: Record,
    pub status: ItemStatus,
}

impl Item {
    pub fn kept(record: Record) -> Self {
        Self { record, status: ItemStatus::Kept }
    }

    /// Applies a part's result for the record. Any fault but a bad record's is passed on.
    pub fn judge(&mut self, keep: Result<bool>) -> Result<()> {
        match keep {
            Ok(true) => {}
            Ok(false) => self.status = ItemStatus::Filtered,
            Err(fault) if fault.is_bad() => self.status = ItemStatus::Bad(fault),
            Err(fault) => return Err(fault.at(self.record.label())),
        }
        Ok(())
    }
}

/// The records of a chunk that have been neither filtered nor found bad.
pub struct Batch<'a> {
    #[doc(hidden)]
    pub items: &'a mut [Item],
    /// How many more bad records may be skipped.
    #[doc(hidden)]
    pub skips_left: u64,
}

impl<'a> Batch<'a> {
    #[doc(hidden)]
    pub fn new(items: &'a mut [Item]) -> Self {
        Self { items, skips_left: u64::MAX }
    }

    /// The records that are neither filtered out nor bad.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.items.iter().filter(|item| item.status == ItemStatus::Kept).map(|item| &item.record)
    }

    /// Visits each record. One for which `each` returns [`Fault::Bad`] is a bad record.
    pub fn for_each(&mut self, mut each: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        self.retain(|record| each(record).map(|()| true))
    }

    /// Like [`for_each`](Self::for_each), but filters out those for which `keep` returns `false`.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut Record) -> Result<bool>) -> Result<()> {
        self.kept().try_for_each(|item| {
            let verdict = keep(&mut item.record);
            item.judge(verdict)
        })
    }

    #[doc(hidden)]
    pub fn kept(&mut self) -> impl Iterator<Item = &mut Item> {
        self.items.iter_mut().filter(|item| item.status == ItemStatus::Kept)
    }
}
