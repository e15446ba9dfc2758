//! Tells names from values by their look, since a header has names above columns of values.

use rowcall_record::convert::{DecimalSeparator, Notation, convert};
use rowcall_record::{ColumnType, Fault, Value};

use super::sample::SampleRecord;
use crate::files::is_blank;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellType {
    Text,
    Number,
    Time,
    Bool,
}

/// Whether the text has what few names have.
fn is_code(text: &str) -> bool {
    text.contains(|it: char| it.is_ascii_digit()) || text.contains('@') && text.contains('.')
}

/// The text with each run of capitals, small letters or digits as one sign. All mail addresses
/// have the same pattern.
fn pattern(text: &str) -> Vec<char> {
    if text.contains('@') {
        return vec!['@'];
    }
    let sort = |it: char| match it {
        _ if it.is_ascii_digit() => '9',
        _ if it.is_uppercase() => 'A',
        _ if it.is_alphabetic() => 'a',
        _ => it,
    };
    let mut signs: Vec<_> = text.chars().map(sort).collect();
    signs.dedup();
    signs
}

/// Finds the types of a sample's cells and columns.
pub(crate) struct Typing<'a> {
    nulls: &'a [String],
    times: Notation,
}

impl<'a> Typing<'a> {
    pub fn new(nulls: &'a [String], notation: &Notation) -> Self {
        // The reader's own notation may scan the input, which would sample this file again.
        let times = Notation { date_formats: notation.date_formats.clone(), ..Notation::default() };
        Self { nulls, times }
    }

    /// Returns `None` for an empty cell or a NULL.
    pub fn of_cell(&self, text: &str) -> Option<CellType> {
        // A value that could mean two things is still of the type.
        let fits = |to, notation: &Notation| {
            !matches!(convert(text.into(), to, notation, &mut String::new()), Err(Fault::Bad(_)))
        };
        let is_number = |decimal| {
            fits(ColumnType::NUMBER, &Notation { decimal: Some(decimal), ..Notation::default() })
        };
        Some(if is_blank(text) || self.nulls.iter().any(|null| null == text) {
            return None;
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            CellType::Bool
        } else if !text.contains(|it: char| it.is_ascii_digit()) {
            CellType::Text
        } else if is_number(DecimalSeparator::Point) || is_number(DecimalSeparator::Comma) {
            CellType::Number
        } else if fits(ColumnType::Timestamp(9), &self.times)
            || fits(ColumnType::Time(9), &self.times)
        {
            CellType::Time
        } else {
            CellType::Text
        })
    }

    /// The type of most of a column's values, so that a bad record does not change it.
    pub fn of_column(&self, records: &[SampleRecord], column: usize) -> Option<CellType> {
        let types: Vec<_> =
            records.iter().filter_map(|it| self.of_cell(it.row.get(column).text)).collect();
        let is_usual =
            |one: &CellType| types.iter().filter(|it| *it == one).count() * 2 > types.len();
        let usual = [CellType::Number, CellType::Time, CellType::Bool].into_iter().find(is_usual);
        (!types.is_empty()).then_some(usual.unwrap_or(CellType::Text))
    }

    /// Whether the row's cells have their columns' types, and some are not text. One cell may differ,
    /// unless the values are whole numbers behind a name, as in the header `shop,2025,2026,total`.
    pub fn is_record(&self, row: &SampleRecord, below: &[SampleRecord]) -> bool {
        let cells = row.row.iter().enumerate();
        let cells: Vec<_> =
            cells.filter_map(|(at, it)| Some((at, self.of_cell(it.text)?))).collect();
        if cells.iter().all(|(_, cell)| *cell == CellType::Text) {
            return false;
        }
        let (mut has_value, mut has_unlikely_name, mut misfits) = (false, false, 0);
        for (at, cell) in cells {
            let stands_below = || below.iter().any(|it| it.row.get(at) == row.row.get(at));
            match self.of_column(below, at).unwrap_or(cell) {
                CellType::Text => {}
                column if column == cell => {
                    has_value = true;
                    has_unlikely_name |=
                        at == 0 || !row.row.get(at).text.bytes().all(|it| it.is_ascii_digit());
                }
                // It is a word for "no value", such as `n/a`.
                _ if stands_below() => {}
                _ => misfits += 1,
            }
        }
        has_value && misfits <= usize::from(has_unlikely_name)
    }

    /// Whether a row of texts is like those below it: a cell recurs in its column or has the pattern
    /// of that column's codes, and no column sets it apart.
    pub fn is_like_records(&self, row: &SampleRecord, below: &[SampleRecord]) -> bool {
        let is_alike = |(at, cell): (usize, Value<'_>)| {
            let others = below.iter().filter(|it| !it.raw.trim().ends_with(row.raw.trim()));
            let texts: Vec<_> = self.texts(others, at).collect();
            let own = pattern(cell.text);
            let alike = texts.iter().filter(|it| pattern(it) == own).count();
            texts.contains(&cell.text) || is_code(cell.text) && alike * 3 > texts.len() * 2
        };
        row.row.iter().enumerate().any(is_alike) && !self.stands_apart(row, below)
    }

    /// Whether a cell is a word above a column of values or codes, as only a name is.
    pub fn stands_apart(&self, row: &SampleRecord, below: &[SampleRecord]) -> bool {
        row.row.iter().enumerate().any(|(at, cell)| {
            let codes = self.texts(below.iter(), at).filter(|it| is_code(it)).count();
            self.of_cell(cell.text) == Some(CellType::Text)
                && (self.of_column(below, at).is_some_and(|it| it != CellType::Text)
                    || !is_code(cell.text) && codes * 2 > self.texts(below.iter(), at).count())
        })
    }

    /// A column's cells, but for the empty ones and NULLs.
    fn texts<'r>(
        &self,
        records: impl Iterator<Item = &'r SampleRecord>,
        column: usize,
    ) -> impl Iterator<Item = &'r str> {
        let is_value = |text: &&str| !is_blank(text) && !self.nulls.iter().any(|it| it == text);
        records.map(move |it| it.row.get(column).text).filter(is_value)
    }

    /// The row's texts that stand on top of a column of values which begins only there.
    pub fn labels<'r>(
        &self,
        above: &[SampleRecord],
        row: &'r SampleRecord,
        below: &[SampleRecord],
    ) -> Vec<&'r str> {
        let is_label = |(at, text): &(usize, &str)| {
            self.of_cell(text) == Some(CellType::Text)
                && self.of_column(below, *at).is_some_and(|column| {
                    column != CellType::Text && self.of_column(above, *at) != Some(column)
                })
        };
        row.row.iter().map(|it| it.text).enumerate().filter(is_label).map(|it| it.1).collect()
    }
}
