//! Checks for your own readers, processors and writers: does a step that is cut off at any point,
//! and goes on from its checkpoint with new instances, end as one that ran through?
//!
//! Each check drives the real loop, and panics with what differs. Give it a few dozen records.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rowcall_common::progress::{Counts, Progress};
use rowcall_store::chunk::Skipped;

use super::intake::{Boundary, Intake};
use super::step::{Checkpoint, Control, Ledger, Step};
use super::{Batch, Fault, Position, Processor, Reader, Record, Result, Writer};

const CHUNK_SIZES: [usize; 2] = [1, 3];

/// Checks that a reader goes on exactly where it stood. Returns the records of a whole run.
#[track_caller]
pub fn check_reader<R: Reader + 'static>(mut reader: impl FnMut() -> R) -> Vec<Record> {
    check_intake(|count| intake(reader(), count))
}

/// Checks that a processor gives the same for these records, wherever it is interrupted. Returns
/// what it makes of them.
#[track_caller]
pub fn check_processor<P: Processor + 'static>(
    records: &[Record],
    mut processor: impl FnMut() -> P,
) -> Vec<Record> {
    check_intake(|count| {
        let mut intake = intake(Listed { records: records.to_vec(), next: 0 }, count);
        intake.processors.push(Box::new(processor()));
        intake
    })
}

/// Checks that a writer undoes what it wrote after its position. `take_output` returns all that has
/// been written, and clears it for the next run. Returns the output of a whole run.
#[track_caller]
pub fn check_writer<W: Writer + 'static, T: PartialEq + std::fmt::Debug>(
    records: &[Record],
    mut writer: impl FnMut() -> W,
    take_output: impl FnMut() -> T,
) -> T {
    let listed = || Listed { records: records.to_vec(), next: 0 };
    check(|count| (intake(listed(), count), Box::new(writer())), take_output)
}

fn intake(reader: impl Reader + 'static, count: usize) -> Intake {
    Intake::new(Box::new(reader), Boundary::After { count, time: Duration::MAX })
}

#[track_caller]
fn check_intake(mut intake: impl FnMut(usize) -> Intake) -> Vec<Record> {
    let collected = Collected::default();
    let mut last = Vec::new();
    let take_output = || {
        last = collected.with(std::mem::take);
        last.iter().map(|record| (record.line(), record.to_json())).collect::<Vec<_>>()
    };
    check(|count| (intake(count), Box::new(collected.clone())), take_output);
    last
}

#[track_caller]
fn check<T: PartialEq + std::fmt::Debug>(
    mut parts: impl FnMut(usize) -> (Intake, Box<dyn Writer>),
    mut take_output: impl FnMut() -> T,
) -> T {
    let mut run = |count, cut: Option<Cut>| -> Result<(T, Counts, Vec<Skipped>)> {
        let mut ledger = Memory { cut, ..Default::default() };
        // The last round stands for an attempt that was lost after it had finished.
        for _ in 0..if cut.is_some() { 3 } else { 1 } {
            let (intake, writer) = parts(count);
            let step = Step { intake, writer, skip_limit: u64::MAX, reads_ahead: false };
            let from = ledger.saved.as_deref().map(serde_json::from_str).transpose()?;
            match step.run(from, &mut ledger, &Unwatched, &mut Progress::default()) {
                Err(fault) if fault != cut_off() => return Err(fault),
                _ => {}
            }
        }
        Ok((take_output(), ledger.counts, ledger.skipped))
    };
    let mut output = None;
    for count in CHUNK_SIZES {
        let whole = run(count, None).unwrap_or_else(|fault| panic!("a whole run failed: {fault}"));
        for commit in 1..=whole.1.commits {
            for (committed, when) in [(false, "before"), (true, "after")] {
                let case = format!("cut off {when} commit {commit}, with chunks of {count}");
                match run(count, Some(Cut { commit, committed })) {
                    Ok(resumed) => assert_eq!(resumed, whole, "{case} (left), against a whole run"),
                    Err(fault) => panic!("{case}, it failed: {fault}"),
                }
            }
        }
        output = Some(whole.0);
    }
    output.expect("there are chunk sizes")
}

#[derive(Clone, Copy)]
struct Cut {
    commit: u64,
    committed: bool,
}

fn cut_off() -> Fault {
    Fault::fatal("cut off by the check")
}

#[derive(Default)]
struct Memory {
    cut: Option<Cut>,
    saved: Option<String>,
    counts: Counts,
    skipped: Vec<Skipped>,
}

impl Ledger for Memory {
    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()> {
        let cut = self.cut.take_if(|cut| cut.commit == checkpoint.counts.commits);
        if cut.is_none_or(|cut| cut.committed) {
            self.saved = Some(serde_json::to_string(checkpoint)?);
            self.counts = checkpoint.counts;
            self.skipped.extend_from_slice(skipped);
        }
        cut.map_or(Ok(()), |_| Err(cut_off()))
    }
}

struct Unwatched;

impl Control for Unwatched {
    fn must_give_way(&self) -> bool {
        false
    }

    fn report(&self, _: &Progress) {}
}

struct Listed {
    records: Vec<Record>,
    next: usize,
}

fn number(at: Option<&Position>) -> usize {
    at.and_then(Position::as_u64).unwrap_or(0) as usize
}

impl Reader for Listed {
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
struct Collected(Arc<Mutex<Vec<Record>>>);

impl Collected {
    fn with<T>(&self, work: impl FnOnce(&mut Vec<Record>) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Writer for Collected {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.with(|records| records.truncate(number(at)));
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        self.with(|records| records.extend(batch.records().cloned()));
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        Ok(self.with(|records| records.len()).into())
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
    struct Appending(Collected);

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
        let output = Collected::default();
        let take = || output.with(std::mem::take).len();
        check_writer(&[Record::new()], || Appending(output.clone()), take);
    }
}
