//! What a header says: which column holds which field, and whether all files have the same.

use std::collections::HashSet;

use rowcall_common::text::quoted;
use rowcall_record::names::{find, is_alike};
use rowcall_record::{Record, Result, Row, Value, fail, refuse};

use super::sample::{SampleRecord, is_empty};

/// The fields of a file's records, and where they stand in its rows.
#[derive(Clone, Default)]
pub(crate) struct Columns {
    pub names: Vec<String>,
    /// The empty, unnamed columns that spreadsheets leave behind, from last to first.
    unused: Vec<usize>,
    /// Each field's place among the other columns. It is empty if they are in order.
    order: Vec<usize>,
    /// How many fields most rows have, with the empty ones that some programs put behind them.
    usual_width: usize,
    /// The cells of the file's header, if it has one.
    header: Vec<String>,
    scratch: Row,
}

fn cells(header: &SampleRecord) -> Vec<String> {
    header.row.iter().map(|it| it.text.trim().to_owned()).collect()
}

/// The first of the names that the header has, but at another place, and both places from 1.
fn misplaced<'a>(names: &'a [String], header: &[String]) -> Option<(&'a str, usize, usize)> {
    names.iter().enumerate().filter(|(_, name)| !name.is_empty()).find_map(|(place, name)| {
        let is_in_place = header.get(place).is_some_and(|it| is_alike(it, name));
        let found = find(header, name).filter(|_| !is_in_place)?;
        Some((name.as_str(), place + 1, found + 1))
    })
}

impl Columns {
    pub fn by_place(names: &[String]) -> Self {
        Self { names: names.to_vec(), ..Self::default() }
    }

    /// Takes the names from the header.
    pub fn of_header(header: &SampleRecord, below: &[SampleRecord]) -> Result<Self> {
        if header.raw.contains('\0') {
            fail!(
                "it holds NUL characters; if it is UTF-16, give the reader encoding = \"utf-16le\""
            );
        } else if header.row.is_empty() {
            fail!("its quotes are not in pairs around whole fields");
        }
        let (mut columns, mut seen) = (Self::default(), HashSet::new());
        for (index, value) in header.row.iter().enumerate() {
            match value.text.trim() {
                "" if below.iter().all(|it| is_empty(it.row.get(index))) => {
                    columns.unused.insert(0, index)
                }
                "" => columns.names.push(format!("column_{}", index + 1)),
                name if !seen.insert(name) => {
                    fail!("it names {} twice; give the reader other names as fields", quoted(name))
                }
                name => columns.names.push(name.to_owned()),
            }
        }
        Ok(columns)
    }

    /// Finds the reader's `fields` by name if the header has just those, and otherwise by place.
    pub fn of_fields(fields: &[String], header: &SampleRecord) -> Result<Self> {
        let cells = cells(header);
        let Some((name, place, found)) = misplaced(fields, &cells) else {
            return Ok(Self::by_place(fields));
        };
        let named: Vec<_> = cells.iter().filter(|it| !it.is_empty()).collect();
        let order: Vec<_> = fields.iter().filter_map(|field| find(&named, field)).collect();
        if named.len() != fields.len() || !(0..named.len()).all(|it| order.contains(&it)) {
            fail!(
                "{} is its column {found}, but number {place} of the reader's fields; list the fields \
                 as the file has them, or give the reader header = false and skip_lines = {} to go by place",
                quoted(name),
                header.end.1
            );
        }
        let unused = (0..cells.len()).rev().filter(|it| cells[*it].is_empty()).collect();
        Ok(Self { unused, order, ..Self::by_place(fields) })
    }

    /// Allows as many empty fields behind the last column as most of these records have. In any other
    /// row, they show that a value has a delimiter without quotes.
    pub fn padded_like(self, records: &[SampleRecord]) -> Self {
        let mut widths: Vec<_> = records.iter().map(|it| it.row.len()).collect();
        widths.retain(|it| *it >= self.names.len());
        widths.sort_unstable();
        let median = widths.get(widths.len().saturating_sub(1) / 2);
        Self { usual_width: median.copied().unwrap_or(0), ..self }
    }

    pub(super) fn below(self, header: &SampleRecord) -> Self {
        Self { header: cells(header), ..self }
    }

    /// Refuses a row that has the header's names, as where two files were joined.
    #[inline]
    pub fn check_is_no_header(&self, record: &Record) -> Result<()> {
        let (row, cells) = (&record.row, &self.header);
        let is = |it: Value<'_>, cell: &String| it.text.trim_ascii().eq_ignore_ascii_case(cell);
        let is_cell = |it: Value<'_>| it.text.is_empty() || cells.iter().any(|cell| is(it, cell));
        let has = |cell: &String| cell.is_empty() || row.iter().any(|it| is(it, cell));
        if self.names.len() < 2
            || cells.is_empty()
            || !row.iter().all(is_cell)
            || !cells.iter().all(has)
        {
            return Ok(());
        }
        if row.iter().zip(cells).all(|(it, cell)| is(it, cell)) {
            refuse!("it repeats the header");
        }
        fail!(
            "{}: it has the header's names in another order, so the rows below would go to the \
             wrong columns; make them a file of their own",
            record.label()
        )
    }

    /// The number of fields in a row of the file.
    pub fn width(&self) -> usize {
        self.names.len() + self.unused.len()
    }

    /// Makes the row hold one value for each name.
    #[inline]
    pub fn arrange(&mut self, row: &mut Row, delimiter: u8) -> Result<()> {
        if row.len() != self.names.len() || !self.unused.is_empty() {
            self.drop_unnamed(row, delimiter)?;
        }
        if !self.order.is_empty() {
            self.scratch.clear();
            self.order.iter().for_each(|place| self.scratch.push(row.get(*place)));
            std::mem::swap(row, &mut self.scratch);
        }
        Ok(())
    }

    /// Takes out the columns without a name, which must be empty.
    fn drop_unnamed(&self, row: &mut Row, delimiter: u8) -> Result<()> {
        let (found, named) = (row.len(), self.names.len());
        for index in self.unused.iter().filter(|index| **index < found) {
            match row.get(*index) {
                value if is_empty(value) => row.remove(*index),
                Value { text, .. } => {
                    refuse!("column {} has no name, and holds {}", index + 1, quoted(text))
                }
            }
        }
        let may_be_padded = found <= self.usual_width;
        while may_be_padded && row.len() > named && is_empty(row.get(row.len() - 1)) {
            row.remove(row.len() - 1);
        }
        if row.len() != named {
            let (delimiter, expected) = (char::from(delimiter), found + named - row.len());
            refuse!(
                "the number of its fields is {found}, not {expected}, with delimiter = {delimiter:?}"
            );
        }
        Ok(())
    }
}

/// A file's header, to compare with that of another file of the same input.
#[derive(Clone)]
pub(super) struct FileHeader {
    file: String,
    cells: Vec<String>,
}

impl FileHeader {
    pub fn new(file: &str, header: &SampleRecord) -> Self {
        Self { file: file.to_owned(), cells: cells(header) }
    }

    /// Fails if only one of the two has a column, which a table would silently fill with its default.
    pub fn has_columns_of(&self, first: &Self, optional: &[String]) -> Result<()> {
        for (one, other) in [(self, first), (first, self)] {
            let lacks = |name: &&String| {
                !name.is_empty() && !one.cells.iter().chain(optional).any(|it| is_alike(it, name))
            };
            if let Some(name) = other.cells.iter().find(lacks) {
                fail!(
                    "{} lacks the column {}, which {} has; if a file may lack it, give the reader \
                     optional = [{name:?}]",
                    one.file,
                    quoted(name),
                    other.file
                );
            }
        }
        Ok(())
    }

    /// Fails if fields that go by place would take other columns from this file than from the first.
    pub fn has_order_of(&self, first: &Self, fields: &[String]) -> Result<()> {
        let is_by_name = |it: &Self| fields.iter().all(|field| find(&it.cells, field).is_some());
        match misplaced(&first.cells, &self.cells) {
            Some((name, place, found)) if !(is_by_name(self) && is_by_name(first)) => fail!(
                "{} has {} in column {found}, and {} in column {place}, but the reader's fields go \
                 by place; take them out, and rename the columns with a processor",
                self.file,
                quoted(name),
                first.file
            ),
            _ => Ok(()),
        }
    }
}
