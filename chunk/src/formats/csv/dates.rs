//! A small CSV file of dates, read whole and as tolerantly as a chunk step reads one.

use std::path::Path;

use rowcall_record::convert::{DateOrder, Notation, convert};
use rowcall_record::{ColumnType, fail};

use super::read::{CsvDecoder, DELIMITERS};
use super::sniff::CsvOptions;
use super::split::Syntax;
use crate::files::{FileReader, LocatedFile, ReadOptions};
use crate::formats::header::Headers;
use crate::formats::text;
use crate::{Fault, Reader, Record, Result};

const MAX_ROWS: usize = 100_000;

/// Common column names, which tell the header from a title.
const USUAL_NAMES: [&str; 7] = ["date", "day", "from", "datum", "name", "description", "日期"];

/// The rows of a small file of delimited text, read at once.
pub struct DateTable {
    /// The names are empty if the file has no header.
    pub names: Vec<String>,
    /// Each row with its line number.
    pub rows: Vec<(u64, Vec<String>)>,
    date_format: Option<String>,
}

/// Whether the text could be a mistyped date.
fn is_all_numbers(text: &str) -> bool {
    text.matches(char::is_numeric).count() > 4
        && !text.contains(|it: char| it.is_ascii_alphabetic())
}

impl DateTable {
    /// Reads the file as a `csv` reader would.
    pub fn read(path: &Path, encoding: Option<&str>, date_format: Option<&str>) -> Result<Self> {
        let encoding = text::encoding(encoding)?;
        let file = LocatedFile::local(path);
        let open = |names: Option<Vec<String>>| {
            let decoder = CsvDecoder::new(CsvOptions {
                syntax: Syntax { delimiter: b',', quote: Some(b'"'), trim: true, nulls: vec![] },
                delimiters: DELIMITERS.to_vec(),
                headers: Headers::new(Some(names.is_none()), names, None, false)?,
                is_quote_stated: false,
                keep_empty_rows: false,
            });
            let options = ReadOptions {
                encoding,
                notation: Notation::default(),
                skip_lines: 0,
                skip_last: Some(0),
            };
            let mut reader = FileReader::new(vec![file.clone()], decoder, options, <_>::default())?;
            reader.expect(USUAL_NAMES.map(String::from).into());
            reader.open(None).map(|()| reader)
        };
        let mut reader = open(None)?;
        let date_format = date_format.map(str::to_owned);
        let mut table = Self { names: reader.fields(), rows: Vec::new(), date_format };
        if table.names.iter().any(|name| table.is_date(name) || is_all_numbers(name)) {
            reader = open(Some((0..table.names.len()).map(|it| it.to_string()).collect()))?;
            table.names.fill(String::new());
        }
        let mut record = Record::new();
        loop {
            match reader.read(&mut record) {
                Ok(true) if table.rows.len() < MAX_ROWS => {}
                Ok(true) => fail!("{} has more than {MAX_ROWS} rows", path.display()),
                Err(fault @ Fault::Bad(_)) => return Err(fault.at(record.label())),
                end => return end.map(|_| table),
            }
            let cells = record.row.iter().map(|value| value.text.to_owned());
            table.rows.push((record.line, cells.collect()));
        }
    }

    fn date(&self, text: &str, date_order: Option<DateOrder>) -> Result<String> {
        // A calendar lists days to come, so a year such as 45 is in no doubt.
        let (date_formats, years_from) = (Vec::from_iter(self.date_format.clone()), Some(1970));
        let notation = Notation { date_order, date_formats, years_from, ..Notation::default() };
        let mut date = String::new();
        convert(text.into(), ColumnType::Date, &notation, &mut date)?;
        Ok(date)
    }

    /// An ambiguous date counts too.
    pub fn is_date(&self, text: &str) -> bool {
        !text.is_empty() && !matches!(self.date(text, None), Err(Fault::Bad(_)))
    }

    /// A column's dates in ISO form. One such as 25/12/2030 decides the order of day and month.
    pub fn dates(&self, column: usize) -> Vec<Result<String>> {
        let all = |order| self.rows.iter().map(move |(_, cells)| self.date(&cells[column], order));
        let misfits = |order| all(Some(order)).filter(Result::is_err).count();
        let order = match misfits(DateOrder::Dmy).cmp(&misfits(DateOrder::Mdy)) {
            std::cmp::Ordering::Less => Some(DateOrder::Dmy),
            std::cmp::Ordering::Greater => Some(DateOrder::Mdy),
            std::cmp::Ordering::Equal => None,
        };
        all(order).collect()
    }
}
