//! Reads a sheet as a table, under the same rules for titles and headers as a CSV file.

use std::sync::Arc;

use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_record::{Origin, Record, Result, Row, Shape, Value, fail, refuse};

use super::cells::{CellOptions, cell_name};
use super::merges::Merged;
use super::sheet::{Sheet, SheetRows};
use crate::config::{Names, PartTable, PlanContext, fill, reader_config};
use crate::files::{RowDecoder, RowOptions, RowReader, Rows, SeekableFile};
use crate::formats::FileReaderPlan;
use crate::formats::header::{Columns, Headers, SAMPLE_LINES, SampleRecord, Table, Typing};
use crate::formats::header::{has_decimal_comma, is_empty};

/// The memory that the first rows may take, with their empty cells.
const SAMPLE_BYTES: usize = 8 << 20;

reader_config!(XlsxReaderConfig {
    path: String,
    sheet: Option<String>,
    skip_lines: Option<u32>,
    skip_last: Option<u64>,
    header: Option<bool>,
    fields: Option<Vec<String>>,
    optional: Option<Names>,
    null: Option<Names>,
    trim: Option<bool>,
    merged: Option<Merged>,
});

pub(crate) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let config: XlsxReaderConfig = context.parse(table)?;
    let options = RowOptions { notation: config.notation()?, skip_last: config.skip_last };
    let (path, sheet) = (context.path(&config.path), config.sheet.as_deref().map(Template::new));
    let has_skip_lines = config.skip_lines.is_some();
    let decoder = XlsxDecoder {
        sheet: None,
        headers: Headers::new(config.header, config.fields, config.optional, has_skip_lines)?,
        skip_lines: config.skip_lines.unwrap_or(0),
        merged: config.merged,
        cells: CellOptions {
            trim: config.trim.unwrap_or(true),
            nulls: config.null.map_or(Vec::new(), Into::into),
            exact_exponents: options.notation.exact_exponents,
        },
        last: None,
    };
    Ok(FileReaderPlan::new(path, move |files, params, end| {
        let sheet = sheet.as_ref().map(|name| fill(name, params)).transpose()?;
        let decoder = XlsxDecoder { sheet, ..decoder.clone() };
        Ok(Box::new(RowReader::new(&files, decoder, options.clone(), end.clone())?))
    }))
}

#[derive(Clone)]
struct XlsxDecoder {
    sheet: Option<String>,
    headers: Headers,
    skip_lines: u32,
    merged: Option<Merged>,
    cells: CellOptions,
    /// The sheet that was opened last, since a file is read more than once.
    last: Option<Arc<Sheet>>,
}

impl XlsxDecoder {
    /// The first rows below `skip_lines`, all of one width, as a spreadsheet saves them in CSV.
    fn sample(&self, sheet: &Sheet) -> Result<Vec<SampleRecord>> {
        let (mut rows, mut records) = (sheet.rows()?, Vec::<SampleRecord>::new());
        let (mut row, mut widest, mut largest) = (Row::default(), 0, 0);
        while records.len() < SAMPLE_LINES
            && records.len() * largest < SAMPLE_BYTES
            && rows.next(&mut row, Some(Merged::Repeat), 0)?
        {
            let line = u64::from(rows.cells.row);
            if line <= self.skip_lines.into() {
                continue;
            }
            (widest, largest) = (widest.max(row.len()), largest.max(row.bytes()));
            let raw = row.iter().map(|it| it.text).collect::<Vec<_>>().join("\t");
            let follows_empty_row = records.last().is_some_and(|above| above.end.1 + 1 < line);
            records.push(SampleRecord { row: row.clone(), raw, end: (0, line), follows_empty_row });
        }
        records.iter_mut().for_each(|record| pad(&mut record.row, widest));
        Ok(records)
    }
}

#[inline]
fn pad(row: &mut Row, width: usize) {
    (row.len()..width).for_each(|_| row.push(Value::NULL));
}

impl RowDecoder for XlsxDecoder {
    type Rows = XlsxRows;

    fn open(&mut self, file: SeekableFile, mut origin: Origin) -> Result<XlsxRows> {
        let sheet = match self.last.take().filter(|it| it.file == file.name()) {
            Some(sheet) => sheet,
            None => Sheet::open(&file, self.sheet.as_deref(), &self.cells)?.into(),
        };
        let (sheet, file) = (self.last.insert(sheet).clone(), file.name());
        let table = Table::find(self.sample(&sheet)?, &self.headers);
        let typing = Typing::new(&[], &origin.notation);
        table.check(&self.headers, &typing, None).map_err(|fault| fault.at(file))?;
        let columns = self.headers.columns(file, &table.records)?;
        let header = table.records.first().filter(|_| self.headers.has_header);
        if let Some(header) = header.filter(|it| it.row.len() < columns.width()) {
            let (found, listed) = (header.row.len(), columns.width());
            fail!("{file} has {found} columns, and the reader has {listed} fields");
        }
        origin.notation.point_in_doubt =
            table.records.iter().any(|record| record.row.iter().any(has_decimal_comma));
        Ok(XlsxRows {
            rows: sheet.rows()?,
            total_rows: sheet.total_rows.clone(),
            above: header.map_or(self.skip_lines, |it| it.end.1 as u32),
            merged: self.merged,
            shape: self.headers.shape(&columns, origin),
            columns,
        })
    }

    fn expect(&mut self, names: Vec<String>) {
        self.headers.expected = names;
    }
}

struct XlsxRows {
    rows: SheetRows,
    total_rows: Vec<u32>,
    /// The last row that is no record.
    above: u32,
    merged: Option<Merged>,
    columns: Columns,
    shape: Arc<Shape>,
}

impl XlsxRows {
    /// Makes the row hold one value for each field, as far as it can.
    fn arrange(&mut self, row: &mut Row) -> Result<()> {
        let width = self.columns.width();
        if let Some(column) = (width..row.len()).find(|at| !is_empty(row.get(*at))) {
            let (cell, text) = (cell_name(column, self.rows.cells.row), row.get(column).text);
            refuse!("cell {cell} lies beyond the last field, and holds {}", quoted(text));
        }
        (width..row.len()).rev().for_each(|column| row.remove(column));
        pad(row, width);
        self.columns.arrange(row, b'\t')
    }
}

impl Rows for XlsxRows {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            if !self.rows.next(&mut record.row, self.merged, self.above)? {
                return Ok(false);
            } else if self.rows.cells.row > self.above {
                break;
            }
        }
        record.reshape(&self.shape);
        record.line = self.rows.cells.row.into();
        let no_header = self.columns.check_is_no_header(record);
        let arranged = no_header.and_then(|()| self.arrange(&mut record.row));
        if arranged.is_err() {
            // Its values do not fit the names, so a skipped record could not show them all.
            record.raw = record.row.iter().map(|it| it.text).collect::<Vec<_>>().join("\t");
        }
        match self.rows.cells.faults.iter().map(|it| &it.1).min_by_key(|it| it.is_bad()) {
            Some(fault) if !fault.is_bad() => Err(fault.clone().at(record.label())),
            Some(fault) => Err(fault.clone()),
            None => arranged.map(|()| true),
        }
    }

    fn is_total(&self, line: u64) -> bool {
        self.total_rows.iter().any(|row| u64::from(*row) == line)
    }

    fn fields(&self) -> Vec<String> {
        self.shape.names.clone()
    }
}
