//! Finds the header among a file's first rows. If those leave a doubt, the task fails, because a
//! wrong guess would drop records.

use std::cmp::Reverse;

use rowcall_common::text::quoted;
use rowcall_record::{Fault, Result, fail};

use super::Headers;
use super::cell_type::Typing;
use super::sample::{SampleRecord, is_empty};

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

/// A file's first rows without any title.
pub(crate) struct Table {
    /// The header, if there is one, and the records below it.
    pub records: Vec<SampleRecord>,
    /// The first row, if it was taken for a title but could also be the header.
    doubtful_title: Option<SampleRecord>,
    /// How many of the header's names the reader or the writer knows.
    pub known_names: usize,
}

impl Table {
    pub fn find(mut records: Vec<SampleRecord>, headers: &Headers) -> Self {
        let known = headers.names.as_deref().unwrap_or(&headers.expected);
        let seeks = headers.has_header && headers.may_have_title;
        let (index, is_certain) = if seeks { seek_header(&records, known) } else { (0, true) };
        let doubtful_title = records.drain(..index).next().filter(|_| !is_certain);
        let header = records.first().filter(|_| headers.has_header);
        let known_names = header.map_or(0, |it| it.significant_matches(known));
        Self { records, doubtful_title, known_names }
    }

    /// Fails if the header is in doubt. `splitting` is another delimiter of a CSV file, which splits
    /// most rows but not the first.
    pub fn check(
        &self,
        headers: &Headers,
        typing: &Typing<'_>,
        splitting: Option<char>,
    ) -> Result<()> {
        self.check_header(headers)?;
        if headers.has_header && self.known_names == 0 {
            self.check_unknown_header(headers, typing, splitting)?;
        }
        Ok(())
    }

    /// Checks a header that no known name confirms: it may be a record, or a title.
    fn check_unknown_header(
        &self,
        headers: &Headers,
        typing: &Typing<'_>,
        splitting: Option<char>,
    ) -> Result<()> {
        let Some((header, below)) = self.records.split_first() else { return Ok(()) };
        let line = header.end.1;
        // Nothing else confirms a header that `fields` replace, since it is skipped unread.
        let is_unconfirmed = |names: &Vec<String>| {
            header.matches(names) == 0 && !below.is_empty() && !typing.stands_apart(header, below)
        };
        if !headers.is_stated
            && (typing.is_record(header, below)
                || typing.is_like_records(header, below)
                || headers.names.as_ref().is_some_and(is_unconfirmed))
        {
            let otherwise = match headers.names {
                Some(_) => format!("skip_lines = {}", line - 1),
                None => "header = true".to_owned(),
            };
            fail!(
                "line {line} looks like a record, not a header; give the reader header = false and \
                 the names as fields, or {otherwise} if it is the header, or skip_lines if it begins a title"
            );
        } else if !headers.may_have_title {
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

    fn check_header(&self, headers: &Headers) -> Result<()> {
        let Some(header) = self.records.first() else { return Ok(()) };
        let line = header.end.1;
        if let Some(title) = &self.doubtful_title {
            return Err(two_headers(title, header));
        }
        if let Some(names) =
            headers.names.as_ref().filter(|_| !headers.has_header && headers.may_have_title)
            && header.matches(names) == names.len()
        {
            fail!(
                "line {line} has the names of the fields; give the reader header = true, or \
                 skip_lines = 0 if it is a record"
            );
        }
        // With `fields` the header is skipped unread, so nothing else would notice if it were a record.
        if let Some(names) =
            headers.names.as_ref().filter(|_| headers.has_header && headers.may_have_title)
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
