//! Splits delimited text into fields.
//!
//! The `csv` crate would not do: it cannot tell `""` from nothing, which is how empty text differs
//! from NULL, and it reads an unclosed quote as one long field.

use std::ops::Range;

use rowcall_common::limits;
use rowcall_common::text::length_before;
use rowcall_record::{Kind, Result, Row, Value, fail, refuse};

/// Parses the value of the key `delimiter` or `quote`.
pub(super) fn punctuation(key: &str, text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !byte.is_ascii_alphanumeric() && !b"\r\n".contains(byte) => Ok(*byte),
        _ => fail!("{key} must be one ASCII character, such as \";\" or \"\\t\""),
    }
}

/// How fields are written. The delimiter and the quote are ASCII.
#[derive(Clone)]
pub(super) struct Syntax {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Whether blanks around a field without quotes are padding.
    pub trim: bool,
    /// The fields without quotes that mean NULL.
    pub nulls: Vec<String>,
}

impl Syntax {
    /// Splits the record that begins with the line in `raw`. While a quote is open, `more` is asked
    /// to append the next line.
    pub fn split(
        &self,
        raw: &mut String,
        row: &mut Row,
        mut more: impl FnMut(&mut String) -> Result<bool>,
    ) -> Result<()> {
        let first_line = raw.len();
        // Most fields are parts of the first line, which is therefore copied only once.
        let line = raw.trim_end_matches(['\r', '\n']);
        let (line_end, copy) = (line.len(), row.store(line));
        let mut at = 0;
        loop {
            let start = self.skip_padding(raw, at);
            at = match self.quote.filter(|quote| raw.as_bytes().get(start) == Some(quote)) {
                Some(quote) => {
                    let end = quoted_field(quote, raw, start + 1, row, &mut more)?;
                    self.skip_padding(raw, end)
                }
                None if raw.len() == first_line => {
                    let (text, end) = self.bare_field(&raw[..line_end], at);
                    match text {
                        Some(text) => {
                            row.push_stored(Kind::Text, copy + text.start..copy + text.end)
                        }
                        None => row.push(Value::NULL),
                    }
                    end
                }
                None => {
                    let (text, end) = self.bare_field(raw.trim_end_matches(['\r', '\n']), at);
                    row.push(text.map_or(Value::NULL, |text| raw[text].into()));
                    end
                }
            };
            match raw.as_bytes().get(at) {
                None | Some(b'\r' | b'\n') => return Ok(()),
                Some(byte) if *byte == self.delimiter => at += 1,
                // The lines between may be good records, so this one cannot just be skipped.
                _ if raw.len() > first_line => fail!("{UNCLOSED}; {CLOSE_IT}"),
                _ => refuse!("text follows the closing quote of field {}; {DOUBLE_IT}", row.len()),
            }
        }
    }

    /// Whether a record of several lines also reads as one record a line, each of `width` fields. Its
    /// quotes may then be plain characters, as in `"Heroes` and `12"`.
    pub fn may_be_several(&self, raw: &str, width: usize, header: &str) -> bool {
        let Some(quote) = self.quote.filter(|_| width > 1) else { return false };
        let delimiter = char::from(self.delimiter);
        let has = |text: &str, pair: [u8; 2]| text.as_bytes().windows(2).any(|it| it == pair);
        // In prose a blank follows each comma, and in a file only if its header has that too.
        let spaced = [self.delimiter, b' '];
        let shows_prose = matches!(delimiter, ',' | ';') && !has(header, spaced);
        let is_record = |line: &&str| {
            let fields = |line: &str| line.split(delimiter).count();
            (fields(line.trim_end_matches(delimiter))..=fields(line)).contains(&width)
        };
        let mut lines = raw.split(['\r', '\n']).filter(|line| !line.is_empty());
        let Some(first) = lines.next().filter(is_record) else { return false };
        let is_plain_record = |line: &&str| is_record(line) && !(shows_prose && has(line, spaced));
        // Only a program that quotes its fields doubles a quote.
        !has(raw, [quote; 2]) && {
            let last = lines.clone().next_back();
            let ends_are_records =
                is_plain_record(&first) && last.as_ref().is_some_and(is_plain_record);
            // The two lines with the quotes decide a tie.
            lines.clone().filter(is_plain_record).count() * 2 + usize::from(ends_are_records)
                > lines.count()
        }
    }

    #[inline]
    fn skip_padding(&self, raw: &str, at: usize) -> usize {
        let is_padding = |it: &&u8| matches!(it, b' ' | b'\t') && **it != self.delimiter;
        at + raw.as_bytes()[at..].iter().take_while(is_padding).count()
    }

    /// Returns where the field's text lies, unless it is NULL, and where the field ends.
    #[inline]
    fn bare_field(&self, line: &str, at: usize) -> (Option<Range<usize>>, usize) {
        let end = at + length_before(self.delimiter, &line.as_bytes()[at..]);
        let mut text = at..end;
        if self.trim && !matches!(line.as_bytes()[at..end], [b'!'..=b'~', .., b'!'..=b'~']) {
            let rest = line[at..end].trim_ascii_end().trim_end();
            text = at + rest.len() - rest.trim_start().len()..at + rest.len();
        }
        let is_null =
            self.nulls.iter().any(|null| *null.as_bytes() == line.as_bytes()[text.clone()]);
        ((!is_null).then_some(text), end)
    }
}

const DOUBLE_IT: &str = "write a quote inside quotes twice, or give the reader quote = \"\"";
const CLOSE_IT: &str = "close it, or give the reader quote = \"\" if the file has no quoting";
const UNCLOSED: &str = "a quote that opens on this line is not closed at the end of its field";

/// Reads from after an opening quote, and returns the offset after the closing one.
fn quoted_field(
    quote: u8,
    raw: &mut String,
    mut at: usize,
    row: &mut Row,
    more: &mut impl FnMut(&mut String) -> Result<bool>,
) -> Result<usize> {
    row.push_with(|text| {
        loop {
            let Some(found) = memchr::memchr(quote, &raw.as_bytes()[at..]) else {
                text.push_str(&raw[at..]);
                at = raw.len();
                if at > limits::RECORD_BYTES {
                    fail!(
                        "{UNCLOSED}, within the limit of {} MiB; {CLOSE_IT}",
                        limits::RECORD_BYTES >> 20
                    );
                } else if !more(raw)? {
                    fail!("{UNCLOSED}; {CLOSE_IT}");
                }
                continue;
            };
            text.push_str(&raw[at..at + found]);
            at += found + 1;
            if raw.as_bytes().get(at) != Some(&quote) {
                return Ok(Kind::Text);
            }
            text.push(quote.into());
            at += 1;
        }
    })?;
    Ok(at)
}
