//! Detects a CSV file's delimiter from its first lines. If those leave a doubt, the task fails,
//! because a wrong guess would split records in the wrong place.

use std::cmp::Reverse;

use rowcall_record::convert::{DecimalSeparator, Notation};
use rowcall_record::{Fault, Result, Row, fail};

use super::split::Syntax;
use crate::formats::header::{CellType, Headers, SampleRecord, Table, Typing, is_empty};

#[derive(Clone)]
pub(super) struct CsvOptions {
    pub syntax: Syntax,
    /// The delimiters to choose from, the likeliest first.
    pub delimiters: Vec<u8>,
    pub headers: Headers,
    /// Whether the definition vouches for quotes that join lines which look like records.
    pub is_quote_stated: bool,
    pub keep_empty_rows: bool,
}

pub(super) struct SampleLine {
    pub text: String,
    /// The offset after the line, and the line's number.
    pub end: (u64, u64),
}

/// Splits the lines into records with this syntax, and leaves out the empty ones.
fn sample(lines: &[SampleLine], syntax: &Syntax) -> Vec<SampleRecord> {
    let (mut records, mut after_empty_row) = (Vec::new(), false);
    let mut lines = lines.iter();
    while let Some(line) = lines.next() {
        let (mut raw, mut row, mut end) = (line.text.clone(), Row::default(), line.end);
        let more = |raw: &mut String| {
            let next = lines.next().inspect(|line| raw.push_str(&line.text));
            Ok(next.inspect(|line| end = line.end).is_some())
        };
        match syntax.split(&mut raw, &mut row, more) {
            Ok(()) if row.iter().all(is_empty) => {
                after_empty_row = true;
                continue;
            }
            Ok(()) => {}
            Err(_) => row.clear(),
        }
        records.push(SampleRecord {
            row,
            raw,
            end,
            follows_empty_row: std::mem::take(&mut after_empty_row),
        });
    }
    records
}

/// The first lines of a file, as they read with one of the possible delimiters.
pub(super) struct Candidate {
    pub delimiter: u8,
    pub table: Table,
    /// How many known names the header has, and whether rows split into the right number of fields.
    evidence: (usize, bool),
    agreeing_rows: usize,
}

impl Candidate {
    fn new(lines: &[SampleLine], delimiter: u8, options: &CsvOptions) -> Self {
        let plain = Syntax { delimiter, trim: true, nulls: Vec::new(), ..options.syntax };
        let headers = &options.headers;
        let table = Table::find(sample(lines, &plain), headers);
        let header = table.records.first().filter(|_| headers.has_header);
        let header_width = header.map(|it| it.row.len());
        let width = headers.names.as_ref().map(Vec::len).or(header_width).unwrap_or(0);
        let agreeing_rows = table.records.iter().filter(|it| it.fits(width)).count();
        let splits = width > 1 && agreeing_rows > 0 && header_width.is_none_or(|it| it > 1);
        Self { delimiter, evidence: (table.known_names, splits), table, agreeing_rows }
    }

    /// Picks the delimiter that fits the known names, or else most rows.
    pub fn best(lines: &[SampleLine], options: &CsvOptions, notation: &Notation) -> Result<Self> {
        let read = |delimiter: &u8| Self::new(lines, *delimiter, options);
        let mut candidates: Vec<_> = options.delimiters.iter().map(read).collect();
        candidates.sort_by_key(|it| Reverse((it.evidence, it.agreeing_rows)));
        let typing = Typing::new(&options.syntax.nulls, notation);
        let splitting =
            candidates.iter().skip(1).find(|it| !it.evidence.1 && it.splits_most_rows(&typing));
        let splitting = splitting.map(|it| char::from(it.delimiter));
        let (evidence, most) =
            candidates.first().map(|it| (it.evidence, it.agreeing_rows)).unwrap_or_default();
        candidates.retain(|it| it.evidence == evidence && it.agreeing_rows * 3 >= most * 2);
        if !evidence.1 {
            candidates.truncate(1);
        } else if candidates.len() > 1 && notation.decimal == Some(DecimalSeparator::Comma) {
            candidates.retain(|it| it.delimiter != b',');
        }
        if let [one, other, ..] = candidates.as_slice() {
            let [one, other] = [one, other].map(|it| char::from(it.delimiter));
            fail!("its fields may end at {one:?} or at {other:?}; give the reader a delimiter");
        }
        let best = candidates.pop().ok_or_else(|| Fault::fatal("the reader has no delimiter"))?;
        best.table.check(&options.headers, &typing, splitting)?;
        Ok(best)
    }

    /// Whether most rows below the first have several fields, and are not one value such as `12,50`.
    fn splits_most_rows(&self, typing: &Typing<'_>) -> bool {
        let below = self.table.records.get(1..).unwrap_or_default();
        let splits = |it: &&SampleRecord| {
            it.used_width() > 1 && typing.of_cell(it.raw.trim()) == Some(CellType::Text)
        };
        below.iter().filter(splits).count() * 2 > below.len()
    }
}
