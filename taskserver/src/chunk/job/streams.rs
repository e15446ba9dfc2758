//! xJCL steps with more than one input or output, as one reader and one writer.

use std::sync::{Arc, Mutex};

use rowcall_common::Text;
use rowcall_common::text::{did_you_mean, quoted};
use serde::{Deserialize, Serialize};

use super::ruled::Lent;
use super::rules::Rules;
use crate::chunk::link::Link;
use crate::chunk::parts::{Fate, Item};
use crate::chunk::{Batch, Fault, Position, Processor, Reader, Record, Result, Writer};
use crate::job::{JobStep, Next};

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
        return Err(Fault::Fatal(format!("the step has no {sort} stream {}{hint}", quoted(name))));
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
        crate::lock(find(&mut self.buffers, stream, "output")?)
            .push(Item { record, fate: Fate::Kept });
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Bookmark {
    readers: Vec<Position>,
    is_complete: bool,
}

/// Each iteration of the step is one item to the loop.
pub(super) struct Iterations {
    pub step: Lent<Box<dyn JobStep>>,
    pub streams: Streams,
    pub rules: Arc<Rules>,
    pub is_complete: bool,
}

impl Reader for Iterations {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let at = at.map(Bookmark::deserialize).transpose()?.unwrap_or_default();
        for (index, (_, reader)) in self.streams.readers.iter_mut().enumerate() {
            reader.open(at.readers.get(index))?;
        }
        self.is_complete = at.is_complete;
        self.step.get_mut().create()
    }

    fn read(&mut self, _: &mut Record) -> Result<bool> {
        if self.is_complete {
            return Ok(false);
        }
        match self.step.get_mut().process(&mut self.streams)? {
            Next::Continue => {}
            Next::Checkpoint => self.rules.force_checkpoint(),
            Next::Complete => self.is_complete = true,
        }
        Ok(true)
    }

    fn position(&mut self) -> Result<Position> {
        let readers =
            self.streams.readers.iter_mut().map(|(_, it)| it.position()).collect::<Result<_>>()?;
        Ok(serde_json::to_value(Bookmark { readers, is_complete: self.is_complete })?)
    }

    fn close(&mut self) -> Result<()> {
        let code = self.step.get_mut().destroy()?;
        if self.is_complete {
            self.rules.contexts().state().answer.step.exit_status = Some(code.to_string().into());
        }
        self.streams.readers.iter_mut().try_for_each(|(_, it)| it.close())
    }
}

/// Where a writer's records come from.
pub(super) enum Feed {
    /// The loop's own, which its intake has fitted.
    Kept,
    Filtered,
    Buffer(Buffer),
}

pub(super) struct Outlet {
    pub feed: Feed,
    pub fitting: Option<Box<dyn Processor>>,
    pub writer: Box<dyn Writer>,
    /// For one that writes in the checkpoint's transaction.
    pub link: Option<Link>,
}

/// Several writers under one checkpoint.
pub(super) struct Fanout(pub Vec<Outlet>);

impl Writer for Fanout {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let mut outlets = self.0.iter_mut().enumerate();
        outlets.try_for_each(|(index, it)| it.writer.open(at.and_then(|at| at.get(index))))
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        for outlet in &mut self.0 {
            let mut own = match &outlet.feed {
                Feed::Kept => None,
                Feed::Buffer(buffer) => Some(std::mem::take(&mut *crate::lock(buffer))),
                Feed::Filtered => {
                    let filtered = batch.items.iter().filter(|item| item.fate == Fate::Filtered);
                    Some(
                        filtered
                            .map(|it| Item { record: it.record.clone(), fate: Fate::Kept })
                            .collect(),
                    )
                }
            };
            let mut batch =
                Batch { items: own.as_deref_mut().unwrap_or(batch.items), allowance: u64::MAX };
            outlet.fitting.iter_mut().try_for_each(|it| it.process_all(&mut batch))?;
            outlet.writer.write(&mut batch)?;
            // The next writer undoes what is behind the savepoint, if one of its rows is refused.
            outlet
                .link
                .iter()
                .try_for_each(|link| link.call(async |it| it.keep_written().await))?;
        }
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        self.0.iter_mut().map(|it| it.writer.position()).collect()
    }

    fn finish(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.writer.finish())
    }

    fn close(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.writer.close())
    }

    fn expect(&mut self, fields: Vec<String>) {
        let mut own = self.0.iter_mut().filter(|it| matches!(it.feed, Feed::Kept));
        own.next().into_iter().for_each(|it| it.writer.expect(fields.clone()));
    }
}
