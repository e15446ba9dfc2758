//! Looks ahead in a reader's files, so that a total or a value in doubt fails the task before
//! anything commits.
//!
//! A file's first and last rows show whether it may have a total, and a [`Search`] of its bytes
//! whether it may have such a value. Only then are all records scanned, once for both.

use rowcall_record::convert::{Findings, Prescan};

use super::input::Input;
use super::lookahead::Lookahead;
use super::reader::{Cursor, Decoder, FileReader};
use super::search::Search;
use super::sums::Sums;
use super::total_labels::{Label, label};
use super::totals::{FOOTER_ROWS, TotalFinder};
use crate::scan::scan;
use crate::session::check_not_ended;
use crate::{Record, Result};

/// How much of a file's end is sampled. A file that is no longer is checked whole.
const TAIL_BYTES: usize = 32 << 10;
const HEAD_ROWS: usize = 100;

/// Fewer rows do not show what an ordinary one looks like.
const FEWEST_ROWS: usize = 16;

/// What the start and the end of a file have shown.
pub(super) struct Sample {
    may_have_total: bool,
    search: Search,
    /// The result of the search, if the way to the file's end has led through all its bytes.
    may_have_doubt: Option<bool>,
}

struct SampledRow {
    record: Record,
    is_good: bool,
    /// The line in which the row before it ended.
    line_above: u64,
}

impl<D: Decoder> FileReader<D> {
    /// Refuses a total now, and returns the scan for whoever reads text as numbers or times.
    pub(super) fn survey(&mut self) -> Result<Prescan> {
        let (samples, mut second) = (self.sample_files()?, self.second_reader()?);
        if samples.iter().any(|it| it.may_have_total) {
            return second.scan_files(&samples, |_| ()).map(Prescan::done);
        }
        let (files, encoding, end) = (self.files.clone(), self.options.encoding, self.end.clone());
        let is_due = move || {
            samples.iter().zip(&files).any(|(sample, file)| {
                let search = || sample.search.run(&mut Input::open(file, encoding, 0)?, 0, &end);
                sample.may_have_doubt.unwrap_or_else(|| search() != Ok(false))
            })
        };
        Ok(Prescan::new(is_due, move || second.scan_files(&[], |_| ())))
    }

    /// It also finds a file with other columns, before the records of the first have committed.
    pub(super) fn sample_files(&mut self) -> Result<Vec<Sample>> {
        (0..self.files.len()).map(|index| self.sample(index)).collect()
    }

    /// Reads all records, and calls `each` after every one. Fails at a total.
    pub(super) fn scan_files(
        &mut self,
        samples: &[Sample],
        mut each: impl FnMut(&Self),
    ) -> Result<Findings> {
        self.start()?;
        let (end, mut above, skip_last) = (self.end.clone(), self.cursor(), self.skip_last());
        let mut finder = TotalFinder::default();
        let findings = scan(self, &end, |reader, record, is_good| {
            let now = reader.cursor();
            if now.file != above.file {
                std::mem::take(&mut finder).finish(&reader.files[above.file].name, skip_last)?;
                above.line = now.line;
            }
            if samples.get(now.file).is_some_and(|it| it.may_have_total) {
                finder.add(record, is_good, above.line);
            }
            above = now;
            each(reader);
            Ok(())
        })?;
        finder.finish(&self.files[above.file].name, skip_last).map(|()| findings)
    }

    fn sample(&mut self, index: usize) -> Result<Sample> {
        check_not_ended(&self.end)?;
        let start = self.begin(index)?;
        let search = Search::new(&self.options.notation, self.decoder.splits_at_commas());
        let mut sample = Sample { may_have_total: false, search, may_have_doubt: None };
        if self.options.skip_last == Some(0) {
            return Ok(sample);
        }
        let mut input = self.read_between(start, start)?;
        if input.ends_within(TAIL_BYTES)? {
            // After any other fault nothing is certain. The reader reports it when it gets there.
            if let Ok(rows) = self.sample_rows(&mut input, self.skip_last(), usize::MAX) {
                let mut finder = TotalFinder::default();
                rows.iter().for_each(|it| finder.add(&it.record, it.is_good, it.line_above));
                finder.finish(&input.file.name, self.skip_last())?;
            }
            return Ok(sample);
        }
        let head = self.sample_rows(&mut input, 0, HEAD_ROWS).unwrap_or_default();
        if input.can_seek() {
            let length = self.sizes[index + 1] - self.sizes[index];
            input.seek(length.saturating_sub(TAIL_BYTES as u64).max(start.offset))?;
        } else {
            input = self.read_between(start, start)?;
            sample.may_have_doubt = Some(search.run(&mut input, TAIL_BYTES, &self.end)?);
        }
        let tail = self.sample_tail(&mut input, start).unwrap_or_default();
        let (above, last) = tail.split_at(tail.len().saturating_sub(FOOTER_ROWS as usize));
        sample.may_have_total = stands_out(last, above)
            || head.split_at_checked(1).is_some_and(|(first, below)| stands_out(first, below));
        Ok(sample)
    }

    /// The input may stand anywhere behind `start`, be it inside a character.
    fn sample_tail(&self, input: &mut Input, start: Cursor) -> Result<Vec<SampledRow>> {
        let block = self.decoder.block_bytes();
        let unit = block.unwrap_or(input.encoding.ascii_width()) as u64;
        input.read_to(start.offset + (input.offset - start.offset).next_multiple_of(unit))?;
        if block.is_none() {
            input.next_bytes()?;
        }
        self.sample_rows(input, self.skip_last(), usize::MAX)
    }

    fn sample_rows(
        &self,
        input: &mut Input,
        skip_last: u64,
        most: usize,
    ) -> Result<Vec<SampledRow>> {
        let (mut decoder, mut rows, from) = (self.decoder.clone(), Vec::new(), input.offset);
        let mut lookahead = Lookahead::new(&mut decoder, input, skip_last, true)?;
        while rows.len() < most && input.offset - from < 8 * TAIL_BYTES as u64 {
            let line_above = lookahead.point().map_or(input.line, |it| it.line);
            let mut record = Record::new();
            match lookahead.read(&mut decoder, input, &mut record) {
                Ok(false) => break,
                Err(fault) if !fault.is_bad() => return Err(fault),
                read => rows.push(SampledRow { record, is_good: read.is_ok(), line_above }),
            }
        }
        Ok(rows)
    }
}

/// Whether one of the rows may be a total, to judge by some of the other rows of its file.
fn stands_out(rows: &[SampledRow], others: &[SampledRow]) -> bool {
    let (others, mut sums) = (others.iter().filter(|it| it.is_good), Sums::default());
    for row in others.clone() {
        sums.add(&row.record, Label::Other);
    }
    let may_be_total = |it: &SampledRow| {
        it.is_good && sums.may_be_total(&it.record, label(&it.record, it.line_above))
    };
    others.count() < FEWEST_ROWS || rows.iter().any(may_be_total)
}
