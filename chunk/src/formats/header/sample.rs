//! The first rows of a file.

use rowcall_record::names::find;
use rowcall_record::{Row, Value};

use crate::files::is_blank;

/// How many of them are looked at.
pub(crate) const SAMPLE_LINES: usize = 200;

pub(crate) struct SampleRecord {
    pub row: Row,
    pub raw: String,
    /// The offset after the row, and the number of its last line.
    pub end: (u64, u64),
    pub follows_empty_row: bool,
}

impl SampleRecord {
    /// The number of fields up to the last one that is not empty.
    pub fn used_width(&self) -> usize {
        (0..self.row.len()).rfind(|index| !is_empty(self.row.get(*index))).map_or(0, |it| it + 1)
    }

    pub fn filled_fields(&self) -> usize {
        self.row.iter().filter(|it| !is_empty(*it)).count()
    }

    /// Whether it is a row of so many fields, apart from empty ones behind them.
    pub fn fits(&self, width: usize) -> bool {
        let padded = self.used_width()..self.row.len();
        self.row.len() == width || width > 1 && padded.contains(&width)
    }

    /// How many of its fields are among the names.
    pub fn matches(&self, names: &[String]) -> usize {
        self.row.iter().filter(|it| !is_empty(*it) && find(names, it.text).is_some()).count()
    }

    /// Like [`matches`](Self::matches), but 0 if so few might match by chance.
    pub fn significant_matches(&self, names: &[String]) -> usize {
        let (found, filled) = (self.matches(names), self.filled_fields());
        if found > 1 || self.could_be_header() && found * 2 >= filled { found } else { 0 }
    }

    pub fn could_be_header(&self) -> bool {
        let is_name = |text: &str| text.is_empty() || text.contains(char::is_alphabetic);
        self.row.iter().all(|value| is_name(value.text))
    }
}

pub(crate) fn is_empty(value: Value<'_>) -> bool {
    is_blank(value.text)
}

/// Whether a field can only be a number with a decimal comma.
pub(crate) fn has_decimal_comma(value: Value<'_>) -> bool {
    let digits = |part: &str, allowed: &str| {
        part.chars().all(|it| it.is_ascii_digit() || allowed.contains(it))
    };
    value.text.split_once(',').is_some_and(|(whole, fraction)| {
        digits(whole, "-.") && digits(fraction, "") && !matches!(fraction.len(), 0 | 3)
    })
}
