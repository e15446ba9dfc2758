//! Reads CSV.

use std::sync::Arc;

use rowcall_common::text::{clean, quoted};
use rowcall_record::{Fault, Origin, Record, Result, Row, Shape, Value, fail, refuse};

use super::sniff::{Candidate, CsvOptions, SampleLine, SampleRecord, is_empty};
use super::split::{Syntax, punctuation};
use crate::config::{Names, PartTable, PlanContext};
use crate::files::{Decoder, Input, is_blank};
use crate::formats::text::text_reader_config;
use crate::formats::{FileReaderPlan, decoding};

/// The delimiters that a CSV file may have, the likeliest first.
pub(super) const DELIMITERS: &[u8] = b",;\t|";

/// How much of a file is sampled to detect its delimiter and header.
const SAMPLE_LINES: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;

text_reader_config!(CsvReaderConfig {
    delimiter: Option<String>,
    quote: Option<String>,
    header: Option<bool>,
    fields: Option<Vec<String>>,
    null: Option<Names>,
    trim: Option<bool>,
    keep_empty_rows: Option<bool>,
});

pub(crate) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let usual: &[u8] = if table.kind == "tsv" { b"\t" } else { DELIMITERS };
    let config: CsvReaderConfig = context.parse(table)?;
    let delimiter = config.delimiter.as_ref().map(|it| punctuation("delimiter", it)).transpose()?;
    let quote = Some(config.quote.as_deref().unwrap_or("\"")).filter(|it| !it.is_empty());
    let quote = quote.map(|it| punctuation("quote", it)).transpose()?;
    // A list of fields alone leaves open whether the first line is a record.
    let header = match (config.header, &config.fields) {
        (Some(false), None) => fail!("with no header, fields must list the names"),
        (None, Some(_)) => fail!("with fields, say header = true or false"),
        (header, _) => header.unwrap_or(true),
    };
    let options = config.options()?;
    let nulls = config.null.map_or_else(|| vec![String::new()], Into::into);
    let decoder = CsvDecoder::new(CsvOptions {
        syntax: Syntax { delimiter: usual[0], quote, trim: config.trim.unwrap_or(true), nulls },
        delimiters: delimiter.map_or_else(|| usual.to_vec(), |it| vec![it]),
        names: config.fields,
        header,
        seek_header: config.skip_lines.is_none(),
        keep_empty_rows: config.keep_empty_rows.unwrap_or(false),
    });
    Ok(decoding(context.path(&config.path), decoder, options))
}

#[derive(Clone)]
pub(super) struct CsvDecoder {
    options: CsvOptions,
    shape: Arc<Shape>,
    header: String,
    /// The empty, unnamed columns that spreadsheets leave behind, from last to first.
    unused: Vec<usize>,
    /// The names that the writer takes.
    expected: Vec<String>,
}

/// Whether a field can only be a number with a decimal comma.
fn has_decimal_comma(value: Value<'_>) -> bool {
    let digits = |part: &str, allowed: &str| {
        part.chars().all(|it| it.is_ascii_digit() || allowed.contains(it))
    };
    value.text.split_once(',').is_some_and(|(whole, fraction)| {
        digits(whole, "-.") && digits(fraction, "") && !matches!(fraction.len(), 0 | 3)
    })
}

impl CsvDecoder {
    pub fn new(options: CsvOptions) -> Self {
        let (shape, header, unused, expected) = Default::default();
        Self { options, shape, header, unused, expected }
    }

    fn names_in(&mut self, header: &SampleRecord, below: &[SampleRecord]) -> Result<Vec<String>> {
        if header.raw.contains('\0') {
            fail!(
                "it holds NUL characters; if it is UTF-16, give the reader encoding = \"utf-16le\""
            );
        } else if header.row.is_empty() {
            fail!("its quotes are not in pairs around whole fields");
        }
        let mut names: Vec<String> = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for (index, value) in header.row.iter().enumerate() {
            match value.text.trim() {
                "" if below.iter().all(|it| is_empty(it.row.get(index))) => {
                    self.unused.insert(0, index)
                }
                "" => names.push(format!("column_{}", index + 1)),
                name if !seen.insert(name) => {
                    fail!("it names {} twice; give the reader other names as fields", quoted(name))
                }
                name => names.push(name.to_owned()),
            }
        }
        Ok(names)
    }

    /// Takes out the columns without a name, which must be empty.
    fn fit_to_header(&self, row: &mut Row) -> Result<()> {
        let (found, named) = (row.len(), self.shape.names.len());
        for index in self.unused.iter().filter(|index| **index < found) {
            match row.get(*index) {
                value if is_empty(value) => row.remove(*index),
                value => {
                    refuse!("column {} has no name, and holds {}", index + 1, quoted(value.text))
                }
            }
        }
        while row.len() > named && is_empty(row.get(row.len() - 1)) {
            row.remove(row.len() - 1);
        }
        if row.len() != named {
            let delimiter = char::from(self.options.syntax.delimiter);
            let expected = found + named - row.len();
            refuse!(
                "the number of its fields is {found}, not {expected}, with delimiter = {delimiter:?}"
            );
        }
        Ok(())
    }
}

impl Decoder for CsvDecoder {
    fn begin(&mut self, head: &mut Input, mut origin: Origin) -> Result<(u64, u64)> {
        let mut start = (head.offset, head.line);
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while lines.len() < SAMPLE_LINES && bytes < SAMPLE_BYTES {
            let mut text = String::new();
            match head.next_line(&mut text) {
                Ok(true) if lines.is_empty() && is_blank(&text) => continue,
                Ok(true) => bytes += text.len(),
                Err(fault) if lines.len() < 2 => return Err(fault),
                // A fault further on is reported when the reader gets there.
                Ok(false) | Err(_) => break,
            }
            lines.push(SampleLine { text, end: (head.offset, head.line) });
        }
        let best = Candidate::best(&lines, &self.options, &self.expected, origin.notation.decimal);
        let Candidate { delimiter, records, .. } =
            best.map_err(|fault| fault.at(&head.file.name))?;
        self.options.syntax.delimiter = delimiter;
        origin.notation.point_in_doubt = self.options.syntax.delimiter == b';'
            || records.iter().any(|record| record.row.iter().any(has_decimal_comma));

        let mut names = self.options.names.clone();
        (self.header, self.unused) = Default::default();
        if let Some((header, below)) = records.split_first().filter(|_| self.options.header) {
            (start, self.header) = (header.end, header.raw.trim_end().to_owned());
            let above = lines.iter().take_while(|it| it.end <= start);
            origin.form.head.extend(above.map(|it| clean(&it.text)));
            if names.is_none() {
                let label = format!("{}, line {} (the header)", head.file.name, start.1);
                names = Some(self.names_in(header, below).map_err(|fault| fault.at(label))?);
            }
        }
        // An export that found no rows still has a header, so an empty file means that it failed.
        let Some(names) = names else {
            fail!("{} is empty: it has not even a header", head.file.name)
        };
        self.shape = Shape::new(names, origin);
        Ok(start)
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        record.reshape(&self.shape);
        loop {
            record.raw.clear();
            record.row.clear();
            record.line = input.line + 1;
            if !input.next_line(&mut record.raw)? {
                return Ok(false);
            }
            let mut unreadable = false;
            let more = |raw: &mut String| input.next_line(raw).inspect_err(|_| unreadable = true);
            match self.options.syntax.split(&mut record.raw, &mut record.row, more) {
                Err(fault @ Fault::Fatal(_)) if !unreadable => return Err(fault.at(record.label())),
                result => result?,
            }
            // In a file of one column, `""` is an empty value and not a blank line.
            let on_purpose =
                self.shape.names.len() == 1 && !is_blank(&record.raw) && record.row.len() == 1;
            if self.options.keep_empty_rows || on_purpose || !record.row.iter().all(is_empty) {
                break;
            }
        }
        if record.raw.starts_with(&self.header)
            && record.row.len() > 1
            && record.raw.trim_end() == self.header
        {
            refuse!("it repeats the header");
        }
        if record.row.len() != self.shape.names.len() || !self.unused.is_empty() {
            self.fit_to_header(&mut record.row)?;
        }
        Ok(true)
    }

    fn expect(&mut self, names: Vec<String>) {
        self.expected = names;
    }

    fn fields(&self) -> Vec<String> {
        self.shape.names.clone()
    }
}
