//! The first half of the loop: reading and processing records until a chunk is full.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::limits;
use rowcall_record::{Result, Shape};

use super::checkpoint::Checkpoint;
use super::confirm::Dropped;
use super::hooks::{Hooks, Supervisor};
use super::zone::StepZone;
use crate::parts::{Item, ItemStatus};
use crate::{Batch, Policy, Position, Processor, Reader};

/// The most records that go through one part before the next part has its turn.
const STRIDE: usize = 256;

/// The same in a step with a lookup, whose round trip costs as much for a few keys as for many.
const LONG_STRIDE: usize = 1000;

/// Strides shrink when they take longer, so that slow parts still keep to time and pause promptly.
const STRIDE_TIME: Duration = Duration::from_millis(20);

/// Where a chunk ends.
pub enum Boundary {
    After { count: usize, time: Duration },
    Custom(Box<dyn Policy>),
}

/// The records of one transaction. Its buffers are used again for a later one.
#[derive(Default)]
pub(crate) struct Chunk {
    pub(super) items: Vec<Item>,
    pub(super) len: usize,
    pub dropped: Dropped,
    /// Whether the task was told to stop at a point where the chunk cannot commit.
    pub is_abandoned: bool,
    /// Whether the input ended in this chunk.
    pub is_last: bool,
    pub reader: Position,
    pub processors: Vec<Position>,
    pub share_done: Option<f64>,
    pub reading: Duration,
    pub processing: Duration,
}

impl Chunk {
    pub fn items(&mut self) -> &mut [Item] {
        &mut self.items[..self.len]
    }
}

/// Fills chunks from a reader and its processors. The loop never calls those itself.
pub(crate) struct Pipeline {
    reader: Box<dyn Reader>,
    processors: Vec<Box<dyn Processor>>,
    boundary: Boundary,
    /// Whether each record is processed before the next is read, as users' code is promised.
    pub(super) one_by_one: bool,
    /// The shape of a record in which the reader has set no field yet.
    blank: Arc<Shape>,
    zone: StepZone,
    read: u64,
    pub(super) stride: usize,
    pub(super) has_long_strides: bool,
    /// When the last stride ended, or the chunk began.
    now: Instant,
}

impl Pipeline {
    pub fn new(
        reader: Box<dyn Reader>,
        processors: Vec<Box<dyn Processor>>,
        boundary: Boundary,
        one_by_one: bool,
        zone: StepZone,
    ) -> Self {
        let (blank, now) = (Arc::default(), Instant::now());
        let (read, stride, has_long_strides) = (0, 1, false);
        Self {
            reader,
            processors,
            boundary,
            one_by_one,
            blank,
            zone,
            read,
            stride,
            has_long_strides,
            now,
        }
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.processors.iter().all(|it| it.is_confirmed())
    }

    /// Reads and processes up to `stride` records, or fewer if they take `room` bytes of memory.
    /// Returns how many bytes they take.
    pub(super) fn advance(
        &mut self,
        chunk: &mut Chunk,
        stride: usize,
        room: usize,
    ) -> Result<usize> {
        let (began, first, mut bytes) = (self.now, chunk.len, 0);
        while chunk.len < first + stride && !chunk.is_last && bytes < room {
            bytes += self.read_one(chunk)?;
        }
        let read = Instant::now();
        let mut batch = Batch::new(&mut chunk.items[first..chunk.len]);
        for processor in &mut self.processors {
            if !processor.is_projection()
                && let Some(record) = batch.records().next()
            {
                record.shape.origin.notation.prescan.note_edits();
            }
            processor.process_all(&mut batch)?;
            if chunk.is_last {
                processor.finish()?;
            }
        }
        self.now = Instant::now();
        chunk.reading += read - began;
        chunk.processing += self.now - read;
        let next = if self.now - began < STRIDE_TIME { self.stride * 2 } else { self.stride / 2 };
        self.stride = if self.has_long_strides { LONG_STRIDE } else { next.clamp(1, STRIDE) };
        Ok(bytes)
    }

    /// Returns the bytes of memory that the record takes.
    fn read_one(&mut self, chunk: &mut Chunk) -> Result<usize> {
        if chunk.items.len() == chunk.len {
            chunk.items.push(Item::default());
        }
        let Item { record, status } = &mut chunk.items[chunk.len];
        // Buffers keep their size, so each would in time grow to that of the largest record.
        if record.bytes() > 16 << 10 {
            *record = Default::default();
        }
        record.row.clear();
        record.raw.clear();
        record.reshape(&self.blank);
        record.line = self.read + 1;
        *status = match self.reader.read(record) {
            Ok(true) => ItemStatus::Kept,
            Ok(false) => {
                chunk.is_last = true;
                return Ok(0);
            }
            Err(fault) if fault.is_bad() => ItemStatus::Bad(fault),
            Err(fault) => return Err(fault),
        };
        self.zone.apply(record)?;
        self.read += 1;
        chunk.len += 1;
        Ok(record.bytes())
    }

    /// Returns the fields to expect, and the share of the input that lies before the checkpoint.
    pub fn open(&mut self, at: Option<&Checkpoint>) -> Result<(Vec<String>, Option<f64>)> {
        self.read = at.map_or(0, |at| at.counts.read);
        self.reader.open(at.map(|at| &at.reader))?;
        let mut fields = self.reader.fields();
        for (index, processor) in self.processors.iter_mut().enumerate() {
            let position = at.and_then(|at| at.processors.get(index));
            processor.open(position.filter(|it| !it.is_null()))?;
            if !fields.is_empty() {
                fields = processor.fields(fields).map_err(|fault| fault.at(self.reader.name()))?;
            }
        }
        Ok((fields, self.reader.share_done()))
    }

    pub fn fill(
        &mut self,
        chunk: &mut Chunk,
        hooks: &dyn Hooks,
        task: &dyn Supervisor,
    ) -> Result<()> {
        self.now = Instant::now();
        let (start, mut bytes) = (self.now, 0);
        (chunk.len, chunk.is_last, chunk.reading, chunk.processing) = Default::default();
        hooks.before_chunk(self.read)?;
        loop {
            let first = chunk.len;
            let stride = match self.boundary {
                Boundary::After { count, .. } if !self.one_by_one => self.stride.min(count - first),
                _ => 1,
            };
            bytes += self.advance(chunk, stride, limits::CHUNK_BYTES - bytes)?;
            let now = self.now;
            let decided = hooks.ends_chunk()?;
            let is_full = chunk.is_last
                || decided.unwrap_or_else(|| match &mut self.boundary {
                    Boundary::After { count, time } => chunk.len >= *count || now - start >= *time,
                    Boundary::Custom(policy) => {
                        policy.ends_chunk(&chunk.items[first].record, chunk.len, now - start)
                    }
                });
            if is_full || bytes >= limits::CHUNK_BYTES || task.should_stop() {
                return self.confirm(chunk, bytes, hooks, task);
            }
        }
    }

    /// Notes in the chunk the positions that follow its last record.
    pub fn take_positions(&mut self, chunk: &mut Chunk, hooks: &dyn Hooks) -> Result<()> {
        hooks.before_positions();
        chunk.reader = self.reader.position()?;
        chunk.processors =
            self.processors.iter_mut().map(|it| it.position()).collect::<Result<_>>()?;
        chunk.share_done = self.reader.share_done();
        Ok(())
    }

    pub fn close(&mut self) -> Result<()> {
        self.processors.iter_mut().fold(self.reader.close(), |closed, it| closed.and(it.close()))
    }
}
