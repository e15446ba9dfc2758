//! A small CSV file of dates, read whole and as tolerantly as a chunk step reads one.

use std::path::Path;

use rowcall_common::text::quoted;
use rowcall_store::chunk::{ColumnType, Kind, Value};

use super::DELIMITERS;
use super::csv::{Csv, CsvOptions};
use super::delimited::Syntax;
use super::files::FileReader;
use crate::chunk::{Fault, Reader, Record, Result};
use crate::paths::Found;
use rowcall_record::convert::{DateOrder, Notation, convert};
use rowcall_record::fail;

const MOST_ROWS: usize = 100_000;

/// What the column of dates is mostly called. Such a name tells the header from a title.
const USUAL_NAMES: [&str; 7] = ["date", "day", "from", "datum", "name", "description", "日期"];

/// The rows of a small file of delimited text, read at once.
pub struct Sheet {
    /// They are empty if the file has no header.
    pub names: Vec<String>,
    /// Each with its line.
    pub rows: Vec<(u64, Vec<String>)>,
    date_format: Option<String>,
}

/// As a mistyped date is.
fn is_all_numbers(text: &str) -> bool {
    text.matches(char::is_numeric).count() > 4
        && !text.contains(|it: char| it.is_ascii_alphabetic())
}

impl Sheet {
    /// Reads the file as a `csv` reader would.
    pub fn read(path: &Path, encoding: Option<&str>, date_format: Option<&str>) -> Result<Self> {
        let label = encoding.unwrap_or("utf-8");
        let Some(encoding) = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
        else {
            fail!("there is no encoding {}", quoted(label));
        };
        let open = |names: Option<Vec<String>>| {
            let options = CsvOptions {
                syntax: Syntax {
                    delimiter: b',',
                    quote: Some(b'"'),
                    trim: true,
                    nulls: Vec::new(),
                },
                delimiters: DELIMITERS.to_vec(),
                header: names.is_none(),
                names,
                seek_header: true,
                keep_empty_rows: false,
            };
            let file = Found { path: path.to_owned(), name: path.display().to_string() };
            let mut reader = FileReader::new(
                vec![file],
                Box::new(Csv::new(options)),
                encoding,
                Notation::default(),
                0,
            )?;
            reader.expect(USUAL_NAMES.map(String::from).into());
            reader.open(None).map(|()| reader)
        };
        let mut reader = open(None)?;
        let mut sheet = Self {
            names: reader.fields(),
            rows: Vec::new(),
            date_format: date_format.map(str::to_owned),
        };
        if sheet.names.iter().any(|name| sheet.is_date(name) || is_all_numbers(name)) {
            reader = open(Some((0..sheet.names.len()).map(|it| it.to_string()).collect()))?;
            sheet.names.fill(String::new());
        }
        let mut record = Record::new();
        while reader.read(&mut record).map_err(|fault| match fault {
            Fault::Bad(_) => fault.at(record.label()),
            placed => placed,
        })? {
            if sheet.rows.len() == MOST_ROWS {
                fail!("{} has more than {MOST_ROWS} rows", path.display());
            }
            sheet
                .rows
                .push((record.line, record.fields().map(|(_, it)| it.text.to_owned()).collect()));
        }
        Ok(sheet)
    }

    fn date(&self, text: &str, date_order: Option<DateOrder>) -> Result<String> {
        let notation =
            Notation { date_order, date_format: self.date_format.clone(), ..Notation::default() };
        let mut date = String::new();
        convert(Value::new(Kind::Text, text), ColumnType::Date, &notation, &mut date)?;
        Ok(date)
    }

    /// Also if it could be either of two.
    pub fn is_date(&self, text: &str) -> bool {
        !text.is_empty() && !matches!(self.date(text, None), Err(Fault::Bad(_)))
    }

    /// A column's dates in ISO form. One 25/12/2030 among them shows which way round all are.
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
