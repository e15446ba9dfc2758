//! xJCL steps with more than one input or output, which the loop sees as one reader and one writer.

use std::sync::Arc;

use rowcall_chunk::{
    Batch, BlockingSession, Item, ItemStatus, Position, Processor, Reader, Writer,
};
use rowcall_record::{Record, Result};
use serde::{Deserialize, Serialize};

use super::hooks::JobHooks;
use super::parts::Locked;
use crate::job::artifacts::{Buffer, JobStep, Next, Streams};

#[derive(Default, Serialize, Deserialize)]
struct StreamPositions {
    readers: Vec<Position>,
    is_complete: bool,
}

/// Presents each iteration of a [`JobStep`] to the loop as one item.
pub(super) struct Iterations {
    pub step: Locked<dyn JobStep>,
    pub streams: Streams,
    pub hooks: Arc<JobHooks>,
    pub is_complete: bool,
}

impl Reader for Iterations {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let at = at.map(StreamPositions::deserialize).transpose()?.unwrap_or_default();
        for (index, (_, reader)) in self.streams.readers.iter_mut().enumerate() {
            reader.open(at.readers.get(index))?;
        }
        self.is_complete = at.is_complete;
        self.step.create()
    }

    fn read(&mut self, _: &mut Record) -> Result<bool> {
        if self.is_complete {
            return Ok(false);
        }
        match self.step.process(&mut self.streams)? {
            Next::Continue => {}
            Next::Checkpoint => self.hooks.state().must_commit = true,
            Next::Complete => self.is_complete = true,
        }
        Ok(true)
    }

    fn position(&mut self) -> Result<Position> {
        let readers =
            self.streams.readers.iter_mut().map(|(_, it)| it.position()).collect::<Result<_>>()?;
        Ok(serde_json::to_value(StreamPositions { readers, is_complete: self.is_complete })?)
    }

    fn close(&mut self) -> Result<()> {
        let code = self.step.destroy()?;
        if self.is_complete {
            self.hooks.contexts().state().answer.step.exit_status = Some(code.to_string().into());
        }
        self.streams.readers.iter_mut().try_for_each(|(_, it)| it.close())
    }
}

/// Which records an output stream takes.
pub(super) enum Feed {
    Kept,
    Filtered,
    Buffer(Buffer),
}

pub(super) struct OutputStream {
    pub feed: Feed,
    /// The processor that maps records to the writer's columns, unless the loop runs it.
    pub mapping: Option<Box<dyn Processor>>,
    pub writer: Box<dyn Writer>,
    /// Set if the writer works in the checkpoint's transaction.
    pub session: Option<BlockingSession>,
}

/// Several writers under one checkpoint.
pub(super) struct Fanout(pub Vec<OutputStream>);

impl Writer for Fanout {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let mut outputs = self.0.iter_mut().enumerate();
        outputs.try_for_each(|(index, it)| it.writer.open(at.and_then(|at| at.get(index))))
    }

    fn names(&self) -> Vec<String> {
        let main = self.0.iter().find(|it| matches!(it.feed, Feed::Kept));
        main.map(|it| it.writer.names()).unwrap_or_default()
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        for output in &mut self.0 {
            let mut own = match &output.feed {
                Feed::Kept => None,
                Feed::Buffer(buffer) => Some(std::mem::take(&mut *crate::lock(buffer))),
                Feed::Filtered => {
                    let filtered =
                        batch.items.iter().filter(|it| it.status == ItemStatus::Filtered);
                    Some(filtered.map(|it| Item::kept(it.record.clone())).collect())
                }
            };
            let mut batch = Batch::new(own.as_deref_mut().unwrap_or(batch.items));
            output.mapping.iter_mut().try_for_each(|it| it.process_all(&mut batch))?;
            output.writer.write(&mut batch)?;
            // Otherwise the next writer would undo these rows too, if one of its own is rejected.
            if let Some(session) = &output.session {
                session.call(async |it| it.keep_written().await)?;
            }
        }
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        self.0.iter_mut().map(|it| it.writer.position()).collect()
    }

    fn take_discarded(&mut self) -> u64 {
        let main = self.0.iter_mut().find(|it| matches!(it.feed, Feed::Kept));
        main.map_or(0, |it| it.writer.take_discarded())
    }

    fn finish(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.writer.finish())
    }

    fn close(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.writer.close())
    }

    fn expect(&mut self, fields: Vec<String>) {
        if let Some(main) = self.0.iter_mut().find(|it| matches!(it.feed, Feed::Kept)) {
            main.writer.expect(fields);
        }
    }
}
