//! Refuses a file that has a row of totals as its first row, or among its last.

use rowcall_record::{fail, line_label};

use super::sums::{Sums, Total, has_number};
use super::total_labels::{Label, label};
use crate::{Fault, Record, Result};

/// A row of totals may have a few more rows below it, such as the time of printing.
pub(super) const FOOTER_ROWS: u64 = 5;

/// Adds to the fault of a bad record near a file's end, if it looks like a footer. The row before it
/// ended in `line_above`.
pub(super) fn with_footer_hint(fault: Fault, record: &Record, line_above: u64) -> Fault {
    if label(record, line_above) < Label::SetApart {
        return fault;
    }
    fault.map_message(|it| format!("{it}; if it is a footer, give the reader skip_last"))
}

/// Takes all rows of one file. Rows count from 1.
#[derive(Default)]
pub(super) struct TotalFinder {
    sums: Sums,
    rows: u64,
    /// The first row, and the sums of those below it.
    top: Option<(Record, Label, Sums)>,
    /// The first total, with its row and its line.
    first_total: Option<(u64, u64, Total)>,
    last_total: u64,
    last_record: u64,
    /// Several labelled rows may turn out to be one total, which then begins at the first of them.
    run_line: u64,
    last_record_above_run: u64,
}

impl TotalFinder {
    /// Takes the next row. The row before it ended in `line_above`.
    pub fn add(&mut self, record: &Record, is_good: bool, line_above: u64) {
        self.rows += 1;
        if !is_good {
            self.last_record = if has_number(record) { self.rows } else { self.last_record };
            return self.sums.end_run();
        }
        let label = label(record, line_above);
        if let Some((.., below)) = &mut self.top {
            below.add(record, label);
        } else {
            self.top = Some((record.clone(), label, Sums::default()));
        }
        if self.sums.run_rows() == 0 {
            (self.run_line, self.last_record_above_run) = (record.line, self.last_record);
        }
        if let Some(total) = self.sums.add(record, label) {
            let mut line = record.line;
            if total.rows > 1 {
                (line, self.last_record) = (self.run_line, self.last_record_above_run);
            }
            // What may have been chance, and was long ago, was a record.
            let (rows, last_total) = (self.rows, self.last_total);
            self.first_total.take_if(|(row, _, first)| {
                first.may_be_chance
                    && !total.may_be_chance
                    && *row == last_total
                    && rows - *row > FOOTER_ROWS
            });
            self.first_total.get_or_insert((rows + 1 - total.rows, line, total));
            self.last_total = rows;
        } else if has_number(record) {
            self.last_record = self.rows;
        }
    }

    /// `skip_last` rows of the file were left out.
    pub fn finish(self, file: &str, skip_last: u64) -> Result<()> {
        self.check_end(file, skip_last)?;
        if let Some((record, label, below)) = &self.top
            && let Some(Total { field, .. }) = below.total_above(record, *label)
        {
            fail!(
                "{}: it looks like a row of totals, with the sum of the rows below in {field}; give \
                 the reader skip_lines = {} and the names as fields, with header = false, or give it \
                 skip_last = 0 to read every row",
                line_label(file, record.line),
                record.line
            );
        }
        Ok(())
    }

    fn check_end(&self, file: &str, skip_last: u64) -> Result<()> {
        let Self { rows, last_total, last_record, .. } = *self;
        let Some((row, line, total)) = &self.first_total else { return Ok(()) };
        // A total that records follow may be a record itself, so it takes more to refuse it.
        let is_doubtful = skip_last > 0 || total.may_be_chance && last_total == *row;
        if rows - last_total >= FOOTER_ROWS || last_record > last_total && is_doubtful {
            return Ok(());
        }
        let (place, field) = (line_label(file, *line), &total.field);
        if last_record > *row {
            fail!(
                "{place}: it looks like a subtotal, with the sum of the rows above in {field}, and \
                 records follow it; drop all such rows with a filter, and give the reader skip_last = 0"
            );
        }
        fail!(
            "{place}: it looks like a row of totals, with the sum of the rows above in {field}; give the \
             reader skip_last = {} if the footer begins here and holds no record, or 0 to read every row",
            rows - row + 1 + skip_last
        )
    }
}
