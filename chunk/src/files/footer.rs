//! The rows at a file's end that are no records: `skip_last` leaves them out, and a row of totals
//! that it does not leave out is refused.

use rowcall_record::{fail, line_label};
use tokio_util::sync::CancellationToken;

use super::input::Input;
use super::reader::Decoder;
use super::totals::{Sums, has_number, label};
use crate::{Record, Result};

/// A row of totals may have a few more rows below it, such as the time of printing.
const FOOTER_ROWS: u64 = 5;
const FOOTER_BYTES: usize = 4 << 10;

/// A second reading of a file, which stays `skip_last` rows ahead of the first. The first is at the
/// footer when this one is at the end, so a position needs to say nothing of the footer.
pub(super) struct Lookahead<D> {
    decoder: D,
    input: Input,
    scratch: Record,
}

impl<D: Decoder> Lookahead<D> {
    /// `input` stands where the first reading does, and `is_at_start` if that is before all records.
    pub fn new(decoder: D, input: Input, rows: u64, is_at_start: bool) -> Result<Self> {
        let place = line_label(&input.file.name, input.line + 1);
        let mut lookahead = Self { decoder, input, scratch: Record::new() };
        let mut found = 0;
        while found < rows && lookahead.advance()? {
            found += 1;
        }
        if found < rows && !is_at_start {
            fail!(
                "{place}: skip_last = {rows} covers rows above this line, which were already read"
            );
        } else if found < rows && found > 0 {
            fail!(
                "{place}: the file ends after {found} of the {rows} rows of skip_last; is it whole?"
            );
        }
        Ok(lookahead)
    }

    /// Whether the first reading has another record before the footer.
    pub fn advance(&mut self) -> Result<bool> {
        self.scratch.row.clear();
        self.scratch.raw.clear();
        self.decoder.pass_over(&mut self.input, &mut self.scratch)
    }
}

/// Whether the row that was just read deserves [`refuse_total`]. It is cheap enough for every row.
/// The row before it ended in `line_above`.
#[inline]
pub(super) fn may_be_total(record: &Record, line_above: u64, input: &mut Input) -> Result<bool> {
    Ok((input.ends_within(FOOTER_BYTES)? || input.is_before_empty_row())
        && label(record, line_above).is_some())
}

/// Reads a file from its first record, and fails if one of the last rows is a total. `lookahead`
/// ends the reading above the `skip_last` rows.
pub(super) fn refuse_total<D: Decoder>(
    mut decoder: D,
    mut input: Input,
    mut lookahead: Option<Lookahead<D>>,
    skip_last: u64,
    end: &CancellationToken,
) -> Result<()> {
    let (mut sums, mut record) = (Sums::default(), Record::new());
    // Rows count from 1.
    let (mut rows, mut first_total, mut last_total, mut last_record) = (0, None, 0, 0);
    // Several labelled rows may turn out to be one total, which then begins at the first of them.
    let (mut run_line, mut last_record_above_run) = (0, 0);
    while lookahead.as_mut().map_or(Ok(true), Lookahead::advance)? {
        if end.is_cancelled() {
            fail!("the task was ended");
        }
        let line_above = input.line;
        record.row.clear();
        record.raw.clear();
        let is_good = match decoder.read(&mut input, &mut record) {
            Ok(false) => break,
            Err(fault) if !fault.is_bad() => return Err(fault),
            read => read.is_ok(),
        };
        rows += 1;
        let label = if is_good { label(&record, line_above) } else { None };
        if sums.run_rows() == 0 {
            (run_line, last_record_above_run) = (record.line, last_record);
        }
        if !is_good {
            sums.end_run();
        } else if let Some(total) = sums.add(&record, label) {
            if total.rows > 1 {
                last_record = last_record_above_run;
            }
            let row = rows + 1 - total.rows;
            first_total.get_or_insert((
                row,
                if total.rows > 1 { run_line } else { record.line },
                total,
            ));
            last_total = rows;
            continue;
        }
        if has_number(&record) {
            last_record = rows;
        }
    }
    let Some((row, line, total)) = first_total else { return Ok(()) };
    // A total that records follow may be a record itself, so it takes more to refuse it.
    let is_doubtful = skip_last > 0 || total.may_be_chance && last_total == row;
    if rows - last_total >= FOOTER_ROWS || last_record > last_total && is_doubtful {
        return Ok(());
    }
    let (place, field) = (line_label(&input.file.name, line), total.field);
    if last_record > row {
        fail!(
            "{place}: it looks like a subtotal, with the sum of the rows above in {field}, and records \
             follow it; drop all such rows with a filter, and give the reader skip_last = 0. \
             Chunks that have committed may hold some of them"
        );
    }
    fail!(
        "{place}: it looks like a row of totals, with the sum of the rows above in {field}; give the \
         reader skip_last = {} if the footer begins here and holds no record, or 0 to read every row",
        rows - row + 1 + skip_last
    )
}
