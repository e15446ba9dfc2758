//! The loop: fill a chunk, write it, and commit it with its checkpoint.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rowcall_common::limits;
use rowcall_common::progress::{Counts, Progress};
use rowcall_common::text::{self, clean, shorten};
use rowcall_datasource::Skipped;
use rowcall_record::{Fault, Record, Result, fail};

use super::checkpoint::{Checkpoint, CheckpointStore};
use super::fill::{Chunk, Pipeline};
use super::hooks::{Hooks, Supervisor};
use super::policy::{FaultPolicy, Incident, Verdict};
use crate::parts::{Item, ItemStatus};
use crate::{Batch, Writer};

/// How many skipped records may wait in memory for the database to take a first one.
const DOUBTFUL_SKIPS: usize = 10_000;

/// How long a commit may stay unconfirmed while the loop waits for the next chunk.
const CONFIRM_AFTER: Duration = Duration::from_millis(5);

/// A step that is assembled for one try.
pub struct Step {
    pub(crate) filler: Pipeline,
    pub(crate) writer: Box<dyn Writer>,
    pub(crate) policy: FaultPolicy,
    pub(crate) hooks: Arc<dyn Hooks>,
    /// Whether the next chunk is read while this one is written.
    pub(crate) reads_ahead: bool,
    /// Whether the next chunk may be written before this one's commit is confirmed.
    pub(crate) sends_ahead: bool,
}

impl Step {
    /// Goes on from a checkpoint. Returns `true` at the input's end, or `false` if told to stop.
    pub fn run(
        self,
        from: Option<Checkpoint>,
        store: &mut dyn CheckpointStore,
        task: &dyn Supervisor,
        progress: &mut Progress,
    ) -> Result<bool> {
        let Self { mut filler, writer, policy, hooks, reads_ahead, sends_ahead } = self;
        let (checkpoint, hooks) = (from.clone().unwrap_or_default(), &*hooks);
        let reads = !checkpoint.ended;
        let mut run = Loop {
            writer,
            store,
            task,
            hooks,
            progress,
            policy,
            checkpoint,
            held: Vec::new(),
            sends_ahead,
            sent: None,
        };
        let worked = run.work(&mut filler, from, reads_ahead);
        let closed = run.writer.close().and(if reads { filler.close() } else { Ok(()) });
        if let Err(fault) = &worked {
            hooks.try_failed(fault)?;
        }
        worked.and(closed).map(|()| run.checkpoint.ended)
    }
}

struct Loop<'a> {
    writer: Box<dyn Writer>,
    store: &'a mut dyn CheckpointStore,
    task: &'a dyn Supervisor,
    hooks: &'a dyn Hooks,
    progress: &'a mut Progress,
    policy: FaultPolicy,
    checkpoint: Checkpoint,
    /// The skipped records that have yet to commit.
    held: Vec<Skipped>,
    sends_ahead: bool,
    /// The chunk of the checkpoint, until its commit is confirmed.
    sent: Option<SentChunk>,
}

struct SentChunk {
    share_done: Option<f64>,
    is_empty: bool,
}

impl Loop<'_> {
    fn work(&mut self, filler: &mut Pipeline, at: Option<Checkpoint>, ahead: bool) -> Result<()> {
        let ended = self.checkpoint.ended;
        let (fields, share_done) = if ended { (vec![], None) } else { filler.open(at.as_ref())? };
        self.writer.open(at.as_ref().map(|at| &at.writer))?;
        self.writer.expect(fields);
        self.progress.resume(self.checkpoint.counts, share_done);
        self.task.report(self.progress);
        if ahead && !ended { self.overlap(filler) } else { self.alternate(filler) }?;
        if self.checkpoint.ended {
            let start = Instant::now();
            self.writer.finish()?;
            self.progress.writing += start.elapsed();
        }
        Ok(())
    }

    fn goes_on(&self) -> bool {
        !self.checkpoint.ended && !self.task.should_stop()
    }

    fn alternate(&mut self, filler: &mut Pipeline) -> Result<()> {
        let mut chunk = Chunk::default();
        while self.goes_on() {
            filler.fill(&mut chunk, self.hooks, self.task)?;
            if chunk.is_abandoned {
                break;
            }
            self.write(&mut chunk)?;
            filler.take_positions(&mut chunk, self.hooks)?;
            self.commit(&mut chunk)?;
        }
        Ok(())
    }

    /// Two chunks take turns: one is filled on another thread while the other is written.
    fn overlap(&mut self, filler: &mut Pipeline) -> Result<()> {
        let (hooks, task) = (self.hooks, self.task);
        let worked = std::thread::scope(|scope| {
            let (to_fill, empty) = mpsc::channel();
            let (to_write, filled) = mpsc::channel();
            let filling = scope.spawn(move || {
                for mut chunk in [Chunk::default(), Chunk::default()].into_iter().chain(empty) {
                    let mut result = filler.fill(&mut chunk, hooks, task);
                    if result.is_ok() && !chunk.is_last {
                        result = filler.take_positions(&mut chunk, hooks);
                    }
                    let more = result.is_ok() && !chunk.is_last;
                    if to_write.send(result.map(|()| chunk)).is_err() || !more {
                        break;
                    }
                }
                filler
            });
            while self.goes_on() {
                let mut chunk = match filled.recv_timeout(CONFIRM_AFTER) {
                    Ok(chunk) => chunk?,
                    Err(_) => self.confirm().and_then(|()| filled.recv()?)?,
                };
                if !chunk.is_last && std::mem::take(&mut self.sends_ahead) {
                    self.store.send_ahead()?;
                }
                let written = self.write(&mut chunk);
                self.confirm_before(written)?;
                if chunk.is_last {
                    // A reader notices a changed input when it gives its position, so that is
                    // left until just before the last commit.
                    let filler = filling.join().unwrap_or_else(|it| std::panic::resume_unwind(it));
                    filler.take_positions(&mut chunk, hooks)?;
                    return self.commit(&mut chunk);
                }
                self.commit(&mut chunk)?;
                let _ = to_fill.send(chunk);
            }
            Ok(())
        });
        self.confirm_before(worked)
    }

    /// Confirms what the store has sent ahead, whose failure may be the cause of this result. After
    /// a transient fault no answer may come, and the next try reads the checkpoint anyway.
    fn confirm_before(&mut self, result: Result<()>) -> Result<()> {
        if !matches!(result, Err(Fault::Transient(_))) {
            self.confirm()?;
            if result.is_err() {
                self.store.confirm_all()?;
            }
        }
        result
    }

    /// Waits for what the store has sent. Only then does a commit count, and is it reported.
    fn confirm(&mut self) -> Result<()> {
        let (start, sent) = (Instant::now(), self.sent.take());
        let confirmed = self.store.confirm();
        self.progress.writing += start.elapsed();
        let Some(SentChunk { share_done, is_empty }) = sent else { return confirmed };
        confirmed.map_err(|fault| self.hooks.commit_failed(fault, &Batch::new(&mut [])))?;
        (self.progress.counts, self.progress.share_done) = (self.checkpoint.counts, share_done);
        self.task.report(self.progress);
        self.hooks.after_commit(is_empty)
    }

    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        let (start, filling) = (Instant::now(), chunk.reading + chunk.processing);
        let items = chunk.items();
        let skips_left = self.skips_left(items)?;
        if !items.is_empty() {
            self.store.begin()?;
            self.writer.write(&mut Batch { items, skips_left })?;
            self.skips_left(items)?;
        }
        self.progress.writing += start.elapsed();
        self.hooks.after_write(filling + start.elapsed())
    }

    fn commit(&mut self, chunk: &mut Chunk) -> Result<()> {
        let start = Instant::now();
        let before = self.checkpoint.counts;
        let commits = before.commits + u64::from(chunk.is_last || !self.store.is_atomic());
        let mut counts = Counts { commits, ..before };
        let mut skipped = std::mem::take(&mut self.held);
        let dropped = std::mem::take(&mut chunk.dropped);
        for (index, item) in chunk.items().iter().enumerate() {
            counts.read += 1;
            match &item.status {
                ItemStatus::Kept => counts.written += 1,
                ItemStatus::Filtered => counts.filtered += 1,
                ItemStatus::Bad(fault) => {
                    counts.skipped += 1;
                    let number = counts.read + dropped.before(index);
                    skipped.push(skipped_record(&item.record, number, fault));
                }
            }
        }
        let discarded = self.writer.take_discarded().min(counts.written);
        counts.written -= discarded;
        counts.filtered += discarded;
        counts.read += dropped.count;
        counts.filtered += dropped.count;
        self.checkpoint = Checkpoint {
            reader: chunk.reader.take(),
            processors: std::mem::take(&mut chunk.processors),
            writer: self.writer.position()?,
            counts,
            ended: chunk.is_last,
            hook_data: self.hooks.checkpoint_data(before, counts)?,
        };
        let committed = self.commit_unless_in_doubt(skipped, before.commits);
        committed.map_err(|fault| self.hooks.commit_failed(fault, &Batch::new(chunk.items())))?;

        self.progress.reading += chunk.reading;
        self.progress.processing += chunk.processing;
        self.progress.writing += start.elapsed();
        let share_done = if chunk.is_last { Some(1.0) } else { chunk.share_done };
        self.sent = Some(SentChunk { share_done, is_empty: chunk.items().is_empty() });
        if self.store.is_confirmed() { self.confirm() } else { Ok(()) }
    }

    /// Until the database has taken a record, its refusals may be the fault of the statement. The
    /// stored checkpoint stays before them, so that a restart reads those records again.
    fn commit_unless_in_doubt(&mut self, skipped: Vec<Skipped>, commits_before: u64) -> Result<()> {
        let Checkpoint { counts, ended, .. } = self.checkpoint;
        let Some(doubt) = self.writer.doubt().filter(|_| counts.written == 0) else {
            return self.store.commit(&self.checkpoint, &skipped);
        };
        if ended || skipped.len() > DOUBTFUL_SKIPS {
            fail!(
                "{doubt}; the database has refused every record so far, so none is skipped: \
                 mend the SQL, its parameters, the table or the input, then restart"
            );
        }
        self.held = skipped;
        self.checkpoint.counts.commits = commits_before;
        self.store.pass()
    }

    /// Puts the bad records to the policy in the order of the input, so that reading ahead cannot
    /// change which one is blamed. Returns how many more may be skipped.
    fn skips_left(&self, items: &[Item]) -> Result<u64> {
        let skips = self.checkpoint.counts.skipped;
        let mut incident = Incident { is_bad_record: true, skips, ..Incident::default() };
        for Item { record, status } in items {
            let ItemStatus::Bad(fault) = status else { continue };
            if self.policy.decide(&incident) != Verdict::Skip {
                let limit = self.policy.skip.limit.unwrap_or_default();
                let mend = "mend it or raise the limit, then restart";
                fail!("{}: {fault} (skip_limit is {limit}: {mend})", record.label());
            }
            incident.skips += 1;
        }
        Ok(self.policy.skip.left(incident.skips))
    }
}

fn skipped_record(record: &Record, number: u64, fault: &Fault) -> Skipped {
    let text = match record.raw.trim_end_matches(['\r', '\n']) {
        "" => record.to_json(),
        raw => raw.to_owned(),
    };
    Skipped {
        number,
        file: record.shape.origin.file.clone(),
        line: record.line,
        cause: text::message(&fault.to_string()).into(),
        form: record.shape.origin.form.clone(),
        record: clean(&shorten(&text, limits::SKIPPED_RECORD_BYTES)).into_owned(),
    }
}
