//! The first half of the loop: reading and processing, until a chunk is full.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::limits;

use super::job::{Rules, Skips};
use super::link::Link;
use super::parts::{Fate, Item};
use super::step::{Checkpoint, Control};
use super::{Batch, Policy, Position, Processor, ProcessorPlan, Reader, Result};
use rowcall_record::Shape;

/// The most records that go through one part before the next has its turn.
const STRIDE: usize = 256;

/// Strides shrink when they take longer, so that slow parts still keep to time and pause promptly.
const STRIDE_TIME: Duration = Duration::from_millis(20);

/// Where a chunk ends.
pub(crate) enum Boundary {
    After { count: usize, time: Duration },
    Custom(Box<dyn Policy>),
}

/// The records of one transaction. Its buffers are used again for a later one.
#[derive(Default)]
pub(crate) struct Chunk {
    items: Vec<Item>,
    len: usize,
    /// Whether the input ended.
    pub last: bool,
    pub reader: Position,
    pub processors: Vec<Position>,
    pub share_done: Option<f64>,
    pub skips: Skips,
    pub reading: Duration,
    pub processing: Duration,
}

impl Chunk {
    pub fn items(&mut self) -> &mut [Item] {
        &mut self.items[..self.len]
    }
}

/// A reader and its processors.
pub(crate) struct Intake {
    pub reader: Box<dyn Reader>,
    pub processors: Vec<Box<dyn Processor>>,
    pub boundary: Boundary,
    /// Whether users' code takes part, which is promised that each record is processed before the
    /// next is read.
    pub one_by_one: bool,
    /// For a step of job XML.
    pub rules: Option<Arc<Rules>>,
    /// What a record looks like before the reader has set any field.
    blank: Arc<Shape>,
    read: u64,
    stride: usize,
}

impl Intake {
    pub fn new(reader: Box<dyn Reader>, boundary: Boundary) -> Self {
        let (processors, blank) = Default::default();
        Self {
            reader,
            processors,
            boundary,
            one_by_one: true,
            rules: None,
            blank,
            read: 0,
            stride: 1,
        }
    }

    /// A program may look at what the last chunk wrote, and one connection does one thing at a time.
    pub(super) fn can_read_ahead(
        &self,
        processors: &[ProcessorPlan],
        link: &Link,
        reading: Option<&Link>,
    ) -> bool {
        !self.one_by_one
            && processors.iter().all(|it| matches!(it, ProcessorPlan::Declared(_)))
            && reading.is_none_or(|reading| !Arc::ptr_eq(&reading.session, &link.session))
    }

    pub fn close(&mut self) -> Result<()> {
        self.processors.iter_mut().fold(self.reader.close(), |closed, it| closed.and(it.close()))
    }

    /// Opens every part, and returns the fields to expect.
    pub fn open(&mut self, at: Option<&Checkpoint>) -> Result<Vec<String>> {
        self.read = at.map_or(0, |at| at.counts.read);
        self.reader.open(at.map(|at| &at.reader))?;
        let mut fields = self.reader.fields();
        for (index, processor) in self.processors.iter_mut().enumerate() {
            processor
                .open(at.and_then(|at| at.processors.get(index)).filter(|it| !it.is_null()))?;
            if !fields.is_empty() {
                fields = processor.fields(fields).map_err(|fault| fault.at(self.reader.name()))?;
            }
        }
        Ok(fields)
    }

    pub fn fill(&mut self, chunk: &mut Chunk, control: &dyn Control) -> Result<()> {
        let start = Instant::now();
        let (mut now, mut bytes) = (start, 0);
        (chunk.len, chunk.last) = (0, false);
        (chunk.reading, chunk.processing) = Default::default();
        self.rules.iter().try_for_each(|rules| rules.begin_chunk(self.read))?;
        loop {
            let first = chunk.len;
            let stride = match self.boundary {
                Boundary::After { count, .. } if !self.one_by_one => self.stride.min(count - first),
                _ => 1,
            };
            while chunk.len < first + stride && !chunk.last && bytes < limits::CHUNK_BYTES {
                bytes += self.read_one(chunk)?;
            }
            let read = Instant::now();
            let mut batch =
                Batch { items: &mut chunk.items[first..chunk.len], allowance: u64::MAX };
            for processor in &mut self.processors {
                processor.process_all(&mut batch)?;
                if chunk.last {
                    processor.finish()?;
                }
            }
            let began = std::mem::replace(&mut now, Instant::now());
            chunk.reading += read - began;
            chunk.processing += now - read;
            let next = if now - began < STRIDE_TIME { self.stride * 2 } else { self.stride / 2 };
            self.stride = next.clamp(1, STRIDE);

            let ruled = self.rules.as_ref().map(|rules| rules.ends_chunk()).transpose()?.flatten();
            let full = chunk.last
                || ruled.unwrap_or_else(|| match &mut self.boundary {
                    Boundary::After { count, time } => chunk.len >= *count || now - start >= *time,
                    Boundary::Custom(policy) => {
                        policy.ends_chunk(&chunk.items[first].record, chunk.len, now - start)
                    }
                });
            if full || bytes >= limits::CHUNK_BYTES || control.must_give_way() {
                return Ok(());
            }
        }
    }

    /// Notes where the parts stand behind the chunk.
    pub fn mark(&mut self, chunk: &mut Chunk) -> Result<()> {
        chunk.skips = self.rules.as_ref().map(|rules| rules.skips()).unwrap_or_default();
        chunk.reader = self.reader.position()?;
        chunk.processors =
            self.processors.iter_mut().map(|it| it.position()).collect::<Result<_>>()?;
        chunk.share_done = self.reader.share_done();
        Ok(())
    }

    /// Returns the memory that the record takes.
    fn read_one(&mut self, chunk: &mut Chunk) -> Result<usize> {
        if chunk.items.len() == chunk.len {
            chunk.items.push(Item::default());
        }
        let Item { record, fate } = &mut chunk.items[chunk.len];
        // Buffers keep their size, so each would in time grow to that of the largest record.
        if record.bytes() > 16 << 10 {
            *record = Default::default();
        }
        record.row.clear();
        record.raw.clear();
        record.reshape(&self.blank);
        record.line = self.read + 1;
        *fate = match self.reader.read(record) {
            Ok(true) => Fate::Kept,
            Ok(false) => {
                chunk.last = true;
                return Ok(0);
            }
            Err(fault) if fault.is_bad() => Fate::Bad(fault),
            Err(fault) => return Err(fault),
        };
        self.read += 1;
        chunk.len += 1;
        Ok(record.bytes())
    }
}
