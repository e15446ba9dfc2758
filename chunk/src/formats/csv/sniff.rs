//! Detects a CSV file's delimiter and header from its first lines. If those leave a doubt, the task
//! fails, because a wrong guess would drop records or split them in the wrong place.

use std::cmp::Reverse;

use rowcall_common::text::quoted;
use rowcall_record::convert::{DecimalSeparator, Notation};
use rowcall_record::names::find;
use rowcall_record::{Fault, Result, Row, Value, fail};

use super::cell_type::{CellType, Typing};
use super::split::Syntax;
use crate::files::is_blank;

#[derive(Clone)]
pub(super) struct CsvOptions {
    pub syntax: Syntax,
    /// The delimiters to choose from, the likeliest first.
    pub delimiters: Vec<u8>,
    /// The fields' names, in place of a header's.
    pub names: Option<Vec<String>>,
    pub header: bool,
    /// Whether the definition vouches for a header that looks like a record.
    pub is_header_stated: bool,
    /// Whether there may be a title above the header.
    pub seek_header: bool,
    /// Whether the definition vouches for quotes that join lines which look like records.
    pub is_quote_stated: bool,
    /// The columns that a file may lack.
    pub optional: Vec<String>,
    pub keep_empty_rows: bool,
}

pub(super) struct SampleLine {
    pub text: String,
    /// The offset after the line, and the line's number.
    pub end: (u64, u64),
}

pub(super) struct SampleRecord {
    pub row: Row,
    pub raw: String,
    pub end: (u64, u64),
    follows_empty_row: bool,
}

impl SampleRecord {
    /// The number of fields up to the last one that is not empty.
    fn used_width(&self) -> usize {
        (0..self.row.len()).rfind(|index| !is_empty(self.row.get(*index))).map_or(0, |it| it + 1)
    }

    fn filled_fields(&self) -> usize {
        self.row.iter().filter(|it| !is_empty(*it)).count()
    }

    /// Whether it is a row of so many fields, apart from empty ones behind them.
    fn fits(&self, width: usize) -> bool {
        let padded = self.used_width()..self.row.len();
        self.row.len() == width || width > 1 && padded.contains(&width)
    }

    /// How many of its fields are among the names.
    fn matches(&self, names: &[String]) -> usize {
        self.row.iter().filter(|it| !is_empty(*it) && find(names, it.text).is_some()).count()
    }

    /// Like [`matches`](Self::matches), but 0 if so few might match by chance.
    fn significant_matches(&self, names: &[String]) -> usize {
        let (found, filled) = (self.matches(names), self.filled_fields());
        if found > 1 || self.could_be_header() && found * 2 >= filled { found } else { 0 }
    }

    fn could_be_header(&self) -> bool {
        let is_name = |text: &str| text.is_empty() || text.contains(char::is_alphabetic);
        self.row.iter().all(|value| is_name(value.text))
    }
}

pub(super) fn is_empty(value: Value<'_>) -> bool {
    is_blank(value.text)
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

/// The first row of names that is wider than those above it, and as wide as those below.
fn likely_header(records: &[SampleRecord]) -> usize {
    let is_header = |index: &usize| {
        let (titles, header, below) = (&records[..*index], &records[*index], &records[index + 1..]);
        let width = header.used_width();
        let is_title = |title: &SampleRecord| {
            let agreeing =
                |with: &SampleRecord| below.iter().filter(|it| it.fits(with.row.len())).count();
            let used = title.used_width();
            used < width && (used <= 1 || agreeing(header) >= agreeing(title).max(1))
        };
        header.could_be_header()
            && titles.iter().all(is_title)
            && below.iter().filter(|it| it.used_width() > width).count() * 2 < below.len().max(1)
            && below.iter().filter(|it| it.row.len() >= width).count() * 2 >= below.len()
    };
    (0..records.len()).find(is_header).unwrap_or(0)
}

/// Whether a named column holds only numbers, which shows that the row above is not a record.
fn has_numeric_column(header: &SampleRecord, below: &[SampleRecord]) -> bool {
    (0..header.row.len()).filter(|column| !is_empty(header.row.get(*column))).any(|column| {
        let values = below.iter().map(|it| it.row.get(column)).filter(|it| !is_empty(*it));
        let mut values = values.peekable();
        values.peek().is_some() && values.all(|it| !it.text.contains(char::is_alphabetic))
    })
}

/// The header's index, and whether it is certain that no record stands above it.
fn seek_header(records: &[SampleRecord], known: &[String]) -> (usize, bool) {
    let matches = records.iter().map(|it| it.significant_matches(known)).enumerate();
    let confirmed = matches.filter(|it| it.1 > 0).min_by_key(|it| Reverse(it.1));
    let index = confirmed.map_or_else(|| likely_header(records), |(index, _)| index);
    let (titles @ [first, ..], [header, below @ ..]) = records.split_at(index) else {
        return (0, true);
    };
    let is_certain = match titles {
        [_] if first.raw.trim().len() == 5 && first.raw.starts_with("sep=") => true,
        // Sorting a file moves its header in among the records.
        _ if confirmed.is_some() => {
            header.follows_empty_row
                || titles.iter().all(|it| it.used_width() < header.used_width())
        }
        [_] if first.used_width() == 1 => header.follows_empty_row,
        _ => header.follows_empty_row && has_numeric_column(header, below),
    };
    (index, is_certain)
}

/// The rows of names below the header, each of which makes a title of what stands above it.
fn other_headers<'a>(
    header: &SampleRecord,
    below: &'a [SampleRecord],
    typing: &Typing<'_>,
) -> Vec<&'a SampleRecord> {
    let is_header = |index: &usize| {
        let (above, row, rest) = (&below[..*index], &below[*index], &below[index + 1..]);
        let is_double_spaced = rest.get(1).is_some_and(|it| it.follows_empty_row);
        let is_set_apart = row.follows_empty_row && !is_double_spaced
            || !header.could_be_header()
            || above.is_empty() && header.filled_fields() < row.filled_fields();
        if !(is_set_apart || above.is_empty())
            || !row.could_be_header()
            || row.raw.trim() == header.raw.trim()
        {
            return false;
        }
        // A record may have a word such as `n/a` for its missing values, but hardly two such words.
        let labels = typing.labels(above, row, rest);
        labels.iter().any(|label| is_set_apart || *label != labels[0])
    };
    (0..below.len()).filter(is_header).map(|index| &below[index]).collect()
}

fn two_headers(first: &SampleRecord, second: &SampleRecord) -> Fault {
    let (first, second) = (first.end.1, second.end.1);
    Fault::fatal(format!(
        "its header may be line {first}, or line {second} below a title; \
         give the reader skip_lines = {} for the first or {} for the second",
        first - 1,
        second - 1
    ))
}

fn several_headers(first: &SampleRecord, others: &[&SampleRecord]) -> Fault {
    let choice = |it: &SampleRecord| format!("{} for {}", it.end.1 - 1, quoted(it.raw.trim()));
    let others: Vec<_> = others.iter().map(|it| choice(it)).collect();
    Fault::fatal(format!(
        "several lines may be its header; give the reader skip_lines = {}, or {}",
        choice(first),
        others.join(", or ")
    ))
}

/// The first lines of a file, as they read with one of the possible delimiters.
pub(super) struct Candidate {
    pub delimiter: u8,
    /// The header and the records below it.
    pub records: Vec<SampleRecord>,
    /// The first row, if it was taken for a title but could also be the header.
    doubtful_title: Option<SampleRecord>,
    /// How many known names the header has, and whether rows split into the right number of fields.
    evidence: (usize, bool),
    agreeing_rows: usize,
}

impl Candidate {
    fn new(lines: &[SampleLine], delimiter: u8, options: &CsvOptions, known: &[String]) -> Self {
        let plain = Syntax { delimiter, trim: true, nulls: Vec::new(), ..options.syntax };
        let mut records = sample(lines, &plain);
        let seeks = options.header && options.seek_header;
        let (index, is_certain) = if seeks { seek_header(&records, known) } else { (0, true) };
        let doubtful_title = records.drain(..index).next().filter(|_| !is_certain);
        let header = records.first().filter(|_| options.header);
        let header_width = header.map(|it| it.row.len());
        let width = options.names.as_ref().map(Vec::len).or(header_width).unwrap_or(0);
        let agreeing_rows = records.iter().filter(|it| it.fits(width)).count();
        let splits = width > 1 && agreeing_rows > 0 && header_width.is_none_or(|it| it > 1);
        let evidence = (header.map_or(0, |it| it.significant_matches(known)), splits);
        Self { delimiter, records, doubtful_title, evidence, agreeing_rows }
    }

    /// Picks the delimiter that fits the known names, or else most rows. `expected` are the names
    /// that the writer takes.
    pub fn best(
        lines: &[SampleLine],
        options: &CsvOptions,
        expected: &[String],
        notation: &Notation,
    ) -> Result<Self> {
        let known = options.names.as_deref().unwrap_or(expected);
        let read = |delimiter: &u8| Self::new(lines, *delimiter, options, known);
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
        best.check_header(options)?;
        if options.header && best.evidence.0 == 0 {
            best.check_unknown_header(options, &typing, splitting)?;
        }
        Ok(best)
    }

    /// Whether most rows below the first have several fields, and are not one value such as `12,50`.
    fn splits_most_rows(&self, typing: &Typing<'_>) -> bool {
        let below = self.records.get(1..).unwrap_or_default();
        let splits = |it: &&SampleRecord| {
            it.used_width() > 1 && typing.of_cell(it.raw.trim()) == Some(CellType::Text)
        };
        below.iter().filter(splits).count() * 2 > below.len()
    }

    /// Checks a header that no known name confirms: it may be a record, or a title. `splitting` is
    /// another delimiter, which splits most rows but not the first.
    fn check_unknown_header(
        &self,
        options: &CsvOptions,
        typing: &Typing<'_>,
        splitting: Option<char>,
    ) -> Result<()> {
        let Some((header, below)) = self.records.split_first() else { return Ok(()) };
        let line = header.end.1;
        // Nothing else confirms a header that `fields` replace, since it is skipped unread.
        let is_unconfirmed = |names: &Vec<String>| {
            header.matches(names) == 0 && !below.is_empty() && !typing.stands_apart(header, below)
        };
        if !options.is_header_stated
            && (typing.is_record(header, below)
                || typing.is_like_records(header, below)
                || options.names.as_ref().is_some_and(is_unconfirmed))
        {
            let otherwise = match options.names {
                Some(_) => format!("skip_lines = {}", line - 1),
                None => "header = true".to_owned(),
            };
            fail!(
                "line {line} looks like a record, not a header; give the reader header = false and \
                 the names as fields, or {otherwise} if it is the header, or skip_lines if it begins a title"
            );
        } else if !options.seek_header {
            return Ok(());
        }
        match other_headers(header, below, typing).as_slice() {
            [] => {}
            [second] => return Err(two_headers(header, second)),
            others => return Err(several_headers(header, others)),
        }
        if let Some((first, rest)) = below.split_first()
            && header.row.len() > 1
            && (1..=typing.labels(&[], first, rest).len()).contains(&first.filled_fields())
        {
            fail!(
                "line {0} has only texts above columns of values, like a row of units; give the reader \
                 skip_lines = {0}, header = false and the names as fields, or skip_lines = {1} if it is a record",
                first.end.1,
                line - 1
            );
        }
        if let Some(delimiter) = splitting.filter(|_| header.row.len() == 1) {
            fail!(
                "line {line} has one field, and {delimiter:?} splits most lines below it; give the \
                 reader skip_lines for the lines of a title, or skip_lines = {} if the file has one column",
                line - 1
            );
        }
        Ok(())
    }

    fn check_header(&self, options: &CsvOptions) -> Result<()> {
        let Some(header) = self.records.first() else { return Ok(()) };
        let line = header.end.1;
        if let Some(title) = &self.doubtful_title {
            return Err(two_headers(title, header));
        }
        if let Some(names) =
            options.names.as_ref().filter(|_| !options.header && options.seek_header)
            && header.matches(names) == names.len()
        {
            fail!(
                "line {line} has the names of the fields; give the reader header = true, or \
                 skip_lines = 0 if it is a record"
            );
        }
        // With `fields` the header is skipped unread, so nothing else would notice if it were a record.
        if let Some(names) =
            options.names.as_ref().filter(|_| options.header && options.seek_header)
            && header.matches(names) == 0
            && (!header.could_be_header() || header.row.len() < names.len())
        {
            fail!(
                "line {line} does not look like the header of these fields; give the reader \
                 header = false, or skip_lines for the lines above the header, even if that is 0"
            );
        }
        Ok(())
    }
}
