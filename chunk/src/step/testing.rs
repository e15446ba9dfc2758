//! Checks for your own readers, processors and writers: does a step that is cut off at any point,
//! and goes on from its checkpoint with new instances, end as one that ran through?
//!
//! Each check drives the real loop, and panics with what differs. Give it a few dozen records.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowcall_common::lock;
use rowcall_common::progress::{Counts, Progress};
use rowcall_datasource::Skipped;
use rowcall_record::{Fault, Record, Result};

use super::checkpoint::{Checkpoint, CheckpointStore};
use super::fill::{Boundary, Pipeline};
use super::hooks::{NoHooks, Supervisor};
use super::policy::FaultPolicy;
use super::run::Step;
use crate::{Batch, Position, Processor, Reader, Writer};

type Input = (Box<dyn Reader>, Vec<Box<dyn Processor>>);

const CHUNK_SIZES: [usize; 2] = [1, 3];

/// Checks that a reader goes on exactly where it stood. Returns the records of a whole run.
#[track_caller]
pub fn check_reader<R: Reader + 'static>(mut reader: impl FnMut() -> R) -> Vec<Record> {
    check_input(|| (Box::new(reader()), Vec::new()))
}

/// Checks that a processor gives the same for these records, wherever it is interrupted. Returns
/// what it makes of them.
#[track_caller]
pub fn check_processor<P: Processor + 'static>(
    records: &[Record],
    mut processor: impl FnMut() -> P,
) -> Vec<Record> {
    check_input(|| (listed(records), vec![Box::new(processor())]))
}

/// Checks that a writer undoes what it wrote after its position. `take_output` returns all that has
/// been written, and clears it for the next run. Returns the output of a whole run.
#[track_caller]
pub fn check_writer<W: Writer + 'static, T: PartialEq + std::fmt::Debug>(
    records: &[Record],
    mut writer: impl FnMut() -> W,
    take_output: impl FnMut() -> T,
) -> T {
    check(|| ((listed(records), Vec::new()), Box::new(writer())), take_output)
}

fn listed(records: &[Record]) -> Box<dyn Reader> {
    Box::new(ListReader { records: records.to_vec(), next: 0 })
}

#[track_caller]
fn check_input(mut input: impl FnMut() -> Input) -> Vec<Record> {
    let collected = ListWriter::default();
    let mut last = Vec::new();
    let take_output = || {
        last = std::mem::take(&mut *lock(&collected.0));
        last.iter().map(|record| (record.line(), record.to_json())).collect::<Vec<_>>()
    };
    check(|| (input(), Box::new(collected.clone())), take_output);
    last
}

#[track_caller]
fn check<T: PartialEq + std::fmt::Debug>(
    mut parts: impl FnMut() -> (Input, Box<dyn Writer>),
    mut take_output: impl FnMut() -> T,
) -> T {
    let mut run = |count, crash: Option<Crash>| -> Result<(T, Counts, Vec<Skipped>)> {
        let mut store = MemoryStore { crash, ..Default::default() };
        // The last round stands for an attempt that was lost after it had finished.
        for _ in 0..if crash.is_some() { 3 } else { 1 } {
            let ((reader, processors), writer) = parts();
            let boundary = Boundary::After { count, time: Duration::MAX };
            let filler = Pipeline::new(reader, processors, boundary, true, Default::default());
            let (policy, hooks) = (FaultPolicy::skipping(None), Arc::new(NoHooks));
            let step =
                Step { filler, writer, policy, hooks, reads_ahead: false, sends_ahead: false };
            let from = store.saved.as_deref().map(serde_json::from_str).transpose()?;
            match step.run(from, &mut store, &Unsupervised, &mut Progress::default()) {
                Err(fault) if fault != cut_off() => return Err(fault),
                _ => {}
            }
        }
        Ok((take_output(), store.counts, store.skipped))
    };
    let mut output = None;
    for count in CHUNK_SIZES {
        let whole = run(count, None).unwrap_or_else(|fault| panic!("a whole run failed: {fault}"));
        for commit in 1..=whole.1.commits {
            for (committed, when) in [(false, "before"), (true, "after")] {
                let case = format!("cut off {when} commit {commit}, with chunks of {count}");
                match run(count, Some(Crash { commit, committed })) {
                    Ok(resumed) => assert_eq!(resumed, whole, "{case} (left), against a whole run"),
                    Err(fault) => panic!("{case}, it failed: {fault}"),
                }
            }
        }
        output = Some(whole.0);
    }
    output.expect("there are chunk sizes")
}

/// Where a run is cut off: just before or just after this commit.
#[derive(Clone, Copy)]
struct Crash {
    commit: u64,
    committed: bool,
}

fn cut_off() -> Fault {
    Fault::fatal("cut off by the check")
}

#[derive(Default)]
struct MemoryStore {
    crash: Option<Crash>,
    saved: Option<String>,
    counts: Counts,
    skipped: Vec<Skipped>,
}

impl CheckpointStore for MemoryStore {
    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()> {
        let crash = self.crash.take_if(|crash| crash.commit == checkpoint.counts.commits);
        if crash.is_none_or(|crash| crash.committed) {
            self.saved = Some(serde_json::to_string(checkpoint)?);
            self.counts = checkpoint.counts;
            self.skipped.extend_from_slice(skipped);
        }
        crash.map_or(Ok(()), |_| Err(cut_off()))
    }
}

struct Unsupervised;

impl Supervisor for Unsupervised {
    fn should_stop(&self) -> bool {
        false
    }

    fn report(&self, _: &Progress) {}
}

struct ListReader {
    records: Vec<Record>,
    next: usize,
}

fn number(at: Option<&Position>) -> usize {
    at.and_then(Position::as_u64).unwrap_or(0) as usize
}

impl Reader for ListReader {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.next = number(at);
        Ok(())
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        let Some(next) = self.records.get(self.next) else { return Ok(false) };
        *record = Record { line: record.line, ..next.clone() };
        self.next += 1;
        Ok(true)
    }

    fn position(&mut self) -> Result<Position> {
        Ok(self.next.into())
    }
}

#[derive(Clone, Default)]
struct ListWriter(Arc<Mutex<Vec<Record>>>);

impl Writer for ListWriter {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        lock(&self.0).truncate(number(at));
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        lock(&self.0).extend(batch.records().cloned());
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        Ok(lock(&self.0).len().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Numbers the records, and keeps its count in its position only if it is `careful`.
    struct Numbering {
        count: usize,
        careful: bool,
    }

    impl Processor for Numbering {
        fn process(&mut self, record: &mut Record) -> Result<bool> {
            self.count += 1;
            record.set_number("n", self.count);
            Ok(self.count != 2)
        }

        fn open(&mut self, at: Option<&Position>) -> Result<()> {
            self.count = number(at.filter(|_| self.careful));
            Ok(())
        }

        fn position(&mut self) -> Result<Position> {
            Ok(self.count.into())
        }
    }

    /// Appends, and never goes back.
    struct Appending(ListWriter);

    impl Writer for Appending {
        fn open(&mut self, _: Option<&Position>) -> Result<()> {
            Ok(())
        }

        fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
            self.0.write(batch)
        }

        fn position(&mut self) -> Result<Position> {
            Ok(Position::Null)
        }
    }

    #[test]
    fn a_processor_that_keeps_its_state_in_its_position_passes() {
        let made =
            check_processor(&vec![Record::new(); 3], || Numbering { count: 0, careful: true });
        assert_eq!(
            made.iter().map(Record::to_json).collect::<Vec<_>>(),
            [r#"{"n":1}"#, r#"{"n":3}"#]
        );
    }

    #[test]
    #[should_panic(expected = "cut off after commit 1")]
    fn a_processor_that_forgets_is_caught() {
        check_processor(&vec![Record::new(); 3], || Numbering { count: 0, careful: false });
    }

    #[test]
    #[should_panic(expected = "cut off before commit 1")]
    fn a_writer_that_does_not_rewind_is_caught() {
        let output = ListWriter::default();
        let take = || std::mem::take(&mut *lock(&output.0)).len();
        check_writer(&[Record::new()], || Appending(output.clone()), take);
    }
}
