//! Leaves out the last rows of a file, for `skip_last`.

use std::collections::VecDeque;

use rowcall_common::limits;
use rowcall_record::{fail, line_label};

use super::input::Input;
use super::reader::Decoder;
use crate::{Record, Result};

/// A point between two rows of a file.
#[derive(Clone, Copy, Default)]
pub(super) struct Point {
    pub offset: u64,
    pub line: u64,
    pub checksum: u32,
}

impl Point {
    fn of(input: &mut Input) -> Self {
        Self { offset: input.offset, line: input.line, checksum: input.checksum() }
    }
}

struct HeldRow {
    record: Record,
    /// Why it is no good record, which matters only if it is not in the footer.
    verdict: Result<()>,
    end: Point,
}

/// Holds the last rows back. Those that are left at the file's end are its footer, so a position
/// needs to say nothing of that.
#[derive(Default)]
pub(super) struct Lookahead {
    count: usize,
    rows: VecDeque<HeldRow>,
    /// The end of the last row that was handed out.
    point: Point,
    spare: Record,
}

impl Lookahead {
    /// Reads `count` rows ahead. `is_at_start` if the input stands before all records.
    pub fn new(
        decoder: &mut impl Decoder,
        input: &mut Input,
        count: u64,
        is_at_start: bool,
    ) -> Result<Self> {
        let place = line_label(&input.file.name, input.line + 1);
        let mut this = Self { count: count as usize, point: Point::of(input), ..Self::default() };
        while this.rows.len() < this.count && this.hold_next(decoder, input)? {
            let bytes = input.offset - this.point.offset;
            if bytes as usize + this.rows.len() * size_of::<HeldRow>() > limits::CHUNK_BYTES / 2 {
                fail!("{place}: skip_last = {count} covers more rows than fit in memory");
            }
        }
        let found = this.rows.len();
        if found < this.count && !is_at_start {
            fail!(
                "{place}: skip_last = {count} covers rows above this line, which were already read"
            );
        } else if found < this.count && found > 0 {
            fail!(
                "{place}: the file ends after {found} of the {count} rows of skip_last; is it whole?"
            );
        }
        Ok(this)
    }

    /// Where the reading stands, unless that is where the input does.
    #[inline]
    pub fn point(&self) -> Option<Point> {
        (self.count > 0).then_some(self.point)
    }

    /// Reads the next record, or returns `false` at the footer or the end.
    #[inline]
    pub fn read(
        &mut self,
        decoder: &mut impl Decoder,
        input: &mut Input,
        record: &mut Record,
    ) -> Result<bool> {
        if self.count == 0 {
            return decoder.read(input, record);
        }
        if !self.hold_next(decoder, input)? {
            return Ok(false);
        }
        let Some(row) = self.rows.pop_front() else { return Ok(false) };
        (self.spare, self.point) = (std::mem::replace(record, row.record), row.end);
        row.verdict.map(|()| true)
    }

    fn hold_next(&mut self, decoder: &mut impl Decoder, input: &mut Input) -> Result<bool> {
        let mut record = std::mem::take(&mut self.spare);
        record.row.clear();
        record.raw.clear();
        let Some(verdict) = decoder.read_any_row(input, &mut record)? else { return Ok(false) };
        self.rows.push_back(HeldRow { record, verdict, end: Point::of(input) });
        Ok(true)
    }
}
