//! The loop: fill a chunk, write it, and commit it with its checkpoint.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use rowcall_common::progress::{Counts, Progress};
use rowcall_common::text::{clean, shorten};
use rowcall_common::{limits, text};
use rowcall_store::chunk::Skipped;
use serde::{Deserialize, Serialize};

use super::intake::{Chunk, Intake};
use super::job::Rules;
use super::parts::{Fate, Item};
use super::{Batch, Fault, Position, Result, Writer};

/// All that a later attempt needs to go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub reader: Position,
    pub processors: Vec<Position>,
    pub writer: Position,
    pub counts: Counts,
    /// The last chunk has committed, and only [`Writer::finish`] is left.
    pub ended: bool,
    /// The contexts and metrics of a step of job XML.
    #[serde(default, skip_serializing_if = "Position::is_null")]
    pub job: Position,
}

/// Keeps the checkpoint. A writer that shares its transaction commits with it.
pub(crate) trait Ledger {
    /// Called before the writer is given a chunk.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()>;
}

/// What the loop hears from outside, and tells.
pub(crate) trait Control: Sync {
    /// Whether to stop at the next checkpoint.
    fn must_give_way(&self) -> bool;

    fn report(&self, progress: &Progress);
}

/// A chunk step's parts, put together.
pub(crate) struct Step {
    pub intake: Intake,
    pub writer: Box<dyn Writer>,
    pub skip_limit: u64,
    /// Whether the next chunk may be read while this one is written: no part could tell.
    pub reads_ahead: bool,
}

impl Step {
    /// Goes on from a checkpoint until the input ends, which gives `true`, or it must give way.
    pub fn run(
        self,
        from: Option<Checkpoint>,
        ledger: &mut dyn Ledger,
        control: &dyn Control,
        progress: &mut Progress,
    ) -> Result<bool> {
        let Self { mut intake, writer, skip_limit, reads_ahead } = self;
        let (checkpoint, rules) = (from.clone().unwrap_or_default(), intake.rules.clone());
        let reads = !checkpoint.ended;
        let mut outlet =
            Outlet { writer, ledger, control, progress, skip_limit, checkpoint, rules };
        let worked = work(&mut intake, &mut outlet, from, reads_ahead);
        let closed = outlet.writer.close().and(if reads { intake.close() } else { Ok(()) });
        if let (Err(fault), Some(rules)) = (&worked, &outlet.rules) {
            rules.broke(fault)?;
        }
        worked.and(closed).map(|()| outlet.checkpoint.ended)
    }
}

fn work(
    intake: &mut Intake,
    outlet: &mut Outlet<'_>,
    from: Option<Checkpoint>,
    reads_ahead: bool,
) -> Result<()> {
    let ended = outlet.checkpoint.ended;
    let fields = if ended { Vec::new() } else { intake.open(from.as_ref())? };
    outlet.writer.open(from.as_ref().map(|from| &from.writer))?;
    outlet.writer.expect(fields);
    outlet.progress.resume(outlet.checkpoint.counts, intake.reader.share_done());
    outlet.control.report(outlet.progress);
    match (ended, reads_ahead) {
        (true, _) => {}
        (false, true) => overlap(intake, outlet)?,
        (false, false) => alternate(intake, outlet)?,
    }
    if outlet.checkpoint.ended {
        let start = Instant::now();
        outlet.writer.finish()?;
        outlet.progress.writing += start.elapsed();
    }
    Ok(())
}

fn alternate(intake: &mut Intake, outlet: &mut Outlet<'_>) -> Result<()> {
    let mut chunk = Chunk::default();
    while outlet.goes_on() {
        intake.fill(&mut chunk, outlet.control)?;
        outlet.write(&mut chunk)?;
        intake.mark(&mut chunk)?;
        outlet.commit(&mut chunk)?;
    }
    Ok(())
}

/// Two chunks take turns: one is filled on another thread while the other is written.
fn overlap(intake: &mut Intake, outlet: &mut Outlet<'_>) -> Result<()> {
    let control = outlet.control;
    std::thread::scope(|scope| {
        let (to_fill, empty) = mpsc::channel();
        let (to_write, filled) = mpsc::channel();
        scope.spawn(move || {
            for mut chunk in [Chunk::default(), Chunk::default()].into_iter().chain(empty) {
                let result =
                    intake.fill(&mut chunk, control).and_then(|()| intake.mark(&mut chunk));
                let more = result.is_ok() && !chunk.last;
                if to_write.send(result.map(|()| chunk)).is_err() || !more {
                    break;
                }
            }
        });
        while outlet.goes_on() {
            let mut chunk = filled.recv()??;
            outlet.write(&mut chunk)?;
            outlet.commit(&mut chunk)?;
            let _ = to_fill.send(chunk);
        }
        Ok(())
    })
}

/// The second half of the loop.
struct Outlet<'a> {
    writer: Box<dyn Writer>,
    ledger: &'a mut dyn Ledger,
    control: &'a dyn Control,
    progress: &'a mut Progress,
    skip_limit: u64,
    checkpoint: Checkpoint,
    rules: Option<Arc<Rules>>,
}

impl Outlet<'_> {
    fn goes_on(&self) -> bool {
        !self.checkpoint.ended && !self.control.must_give_way()
    }

    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        let (start, filling) = (Instant::now(), chunk.reading + chunk.processing);
        let items = chunk.items();
        let allowance = self.allowance(items)?;
        if !items.is_empty() {
            self.ledger.begin()?;
            self.writer.write(&mut Batch { items, allowance })?;
            self.allowance(items)?;
        }
        self.progress.writing += start.elapsed();
        self.rules.iter().try_for_each(|rules| rules.written(filling + start.elapsed()))
    }

    fn commit(&mut self, chunk: &mut Chunk) -> Result<()> {
        let start = Instant::now();
        let before = self.checkpoint.counts;
        let mut counts = Counts { commits: before.commits + 1, ..before };
        let mut skipped = Vec::new();
        for item in chunk.items() {
            counts.read += 1;
            match &item.fate {
                Fate::Kept => counts.written += 1,
                Fate::Filtered => counts.filtered += 1,
                Fate::Bad(cause) => {
                    counts.skipped += 1;
                    skipped.push(keep(item, counts.read, &cause.to_string()));
                }
            }
        }
        let writer = self.writer.position()?;
        let memory = self.rules.as_ref().map(|rules| rules.memory(before, counts, chunk.skips));
        let (job, metrics) = memory.transpose()?.unwrap_or_default();
        self.checkpoint = Checkpoint {
            reader: chunk.reader.take(),
            processors: std::mem::take(&mut chunk.processors),
            writer,
            counts,
            ended: chunk.last,
            job,
        };
        self.ledger.commit(&self.checkpoint, &skipped).map_err(|fault| match &self.rules {
            Some(rules) => rules.refused(
                fault,
                &Batch { items: chunk.items(), allowance: 0 }.records().collect::<Vec<_>>(),
            ),
            None => fault,
        })?;

        self.progress.counts = counts;
        self.progress.share_done = if chunk.last { Some(1.0) } else { chunk.share_done };
        self.progress.reading += chunk.reading;
        self.progress.processing += chunk.processing;
        self.progress.writing += start.elapsed();
        self.control.report(self.progress);
        self.rules.iter().try_for_each(|rules| rules.committed(metrics, chunk.items().is_empty()))
    }

    /// How many more bad records are allowed after these, or the fault of the one too many.
    fn allowance(&self, items: &[Item]) -> Result<u64> {
        let limit = self.skip_limit;
        let mut left = limit.saturating_sub(self.checkpoint.counts.skipped);
        for item in items {
            if let Fate::Bad(cause) = &item.fate {
                left = left.checked_sub(1).ok_or_else(|| {
                    let mend = "mend it or raise the limit, then restart";
                    let place = item.record.label();
                    Fault::Fatal(format!("{place}: {cause} (skip_limit is {limit}: {mend})"))
                })?;
            }
        }
        Ok(left)
    }
}

fn keep(item: &Item, number: u64, cause: &str) -> Skipped {
    let record = &item.record;
    let text = match record.raw.trim_end_matches(['\r', '\n']) {
        "" => record.to_json(),
        raw => raw.to_owned(),
    };
    Skipped {
        number,
        file: record.shape.origin.file.clone(),
        line: record.line,
        cause: text::message(cause).into(),
        form: record.shape.origin.form.clone(),
        record: clean(&shorten(&text, limits::SKIPPED_RECORD_BYTES)).into_owned(),
    }
}
