//! Reads CSV.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::text::clean;
use rowcall_record::{Fault, Origin, Record, Result, Shape, Value, fail, refuse};

use super::fields::CsvField;
use super::read_types::CsvTypesDecoder;
use super::sniff::{Candidate, CsvOptions, SampleLine};
use super::split::{Syntax, punctuation};
use crate::config::{Names, PartTable, PlanContext};
use crate::files::{Decoder, Input, is_blank};
use crate::formats::header::{Columns, Headers, SAMPLE_LINES, has_decimal_comma, is_empty};
use crate::formats::layouts::{ReadTypeConfig, read_types};
use crate::formats::text::text_reader_config;
use crate::formats::{FileReaderPlan, decoding};

/// The delimiters that a CSV file may have, the likeliest first.
pub(super) const DELIMITERS: &[u8] = b",;\t|";

/// How much of a file is sampled to detect its delimiter and header.
pub(super) const SAMPLE_BYTES: usize = 1 << 20;

text_reader_config!(CsvReaderConfig {
    delimiter: Option<String>,
    quote: Option<String>,
    header: Option<bool>,
    fields: Option<Vec<String>>,
    optional: Option<Names>,
    null: Option<Names>,
    trim: Option<bool>,
    keep_empty_rows: Option<bool>,
    records: Option<BTreeMap<String, ReadTypeConfig<CsvField>>>,
    emit: Option<Names>,
});

pub(crate) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let usual: &[u8] = if table.kind == "tsv" { b"\t" } else { DELIMITERS };
    let config: CsvReaderConfig = context.parse(table)?;
    let delimiter = config.delimiter.as_ref().map(|it| punctuation("delimiter", it)).transpose()?;
    let quote = Some(config.quote.as_deref().unwrap_or("\"")).filter(|it| !it.is_empty());
    let quote = quote.map(|it| punctuation("quote", it)).transpose()?;
    let has_columns =
        config.fields.is_some() || config.optional.is_some() || config.header == Some(true);
    if config.records.is_some() && has_columns {
        fail!(
            "with records, each type has its own fields, so take out fields, optional and header; \
             skip_lines passes over a line of column names"
        );
    } else if config.records.is_none() && config.emit.is_some() {
        fail!("emit names one of the types under records");
    }
    let header = config.header.filter(|_| config.records.is_none());
    let options = config.options()?;
    let nulls = config.null.map_or_else(|| vec![String::new()], Into::into);
    let decoder = CsvDecoder::new(CsvOptions {
        syntax: Syntax { delimiter: usual[0], quote, trim: config.trim.unwrap_or(true), nulls },
        delimiters: delimiter.map_or_else(|| usual.to_vec(), |it| vec![it]),
        headers: Headers::new(header, config.fields, config.optional, config.skip_lines.is_some())?,
        is_quote_stated: config.quote.is_some(),
        keep_empty_rows: config.keep_empty_rows.unwrap_or(false),
    });
    let path = context.path(&config.path);
    let Some(records) = config.records else { return Ok(decoding(path, decoder, options)) };
    let (types, layouts) = read_types(records, config.emit, |_| Ok(()))?;
    Ok(decoding(path, CsvTypesDecoder::new(decoder, types, layouts), options.for_record_types()?))
}

#[derive(Clone)]
pub(super) struct CsvDecoder {
    pub options: CsvOptions,
    pub shape: Arc<Shape>,
    header: String,
    /// The line in which the header ends.
    header_line: Option<u64>,
    pub columns: Columns,
}

/// Whether a row is a line of dashes, such as `sqlcmd` prints.
fn is_rule(record: &Record) -> bool {
    let is_dashes = |it: Value<'_>| !it.text.is_empty() && it.text.bytes().all(|it| it == b'-');
    record.raw.contains("---") && record.row.iter().all(is_dashes)
}

impl CsvDecoder {
    pub fn new(options: CsvOptions) -> Self {
        let (shape, header, columns) = Default::default();
        Self { options, shape, header, header_line: None, columns }
    }

    /// Splits the next row that is not empty, or returns `false` at the end.
    #[inline]
    pub fn next_row(&self, input: &mut Input, record: &mut Record) -> Result<bool> {
        record.reshape(&self.shape);
        loop {
            record.raw.clear();
            record.row.clear();
            record.line = input.line + 1;
            if !input.next_line(&mut record.raw)? {
                return Ok(false);
            }
            // Files that were joined may each have had a BOM.
            if record.raw.starts_with('\u{feff}') {
                record.raw.remove(0);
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
        if input.line > record.line
            && !self.options.is_quote_stated
            && self.options.syntax.may_be_several(&record.raw, self.columns.width(), &self.header)
        {
            fail!(
                "{}: a quote joins it with the lines down to {}, which look like records of their own; \
                 take that quote out, or give the reader quote = \"\" if the file has no quoting, \
                 or quote = '\"' if they are one record",
                record.label(),
                input.line
            );
        }
        Ok(true)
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
        let best = Candidate::best(&lines, &self.options, &origin.notation);
        let Candidate { delimiter, table, .. } = best.map_err(|fault| fault.at(&head.file.name))?;
        self.options.syntax.delimiter = delimiter;
        let (records, headers) = (table.records, &mut self.options.headers);
        origin.notation.point_in_doubt = self.options.syntax.delimiter == b';'
            || records.iter().any(|record| record.row.iter().any(has_decimal_comma));

        self.header.clear();
        self.header_line = headers.has_header.then_some(records.first().map_or(0, |it| it.end.1));
        if let Some(header) = records.first().filter(|_| headers.has_header) {
            (start, self.header) = (header.end, header.raw.trim_end().to_owned());
            let above = lines.iter().take_while(|it| it.end <= start);
            origin.form.head.extend(above.map(|it| clean(&it.text)));
        }
        self.columns = headers.columns(&head.file.name, &records)?;
        self.shape = headers.shape(&self.columns, origin);
        Ok(start)
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        if !self.next_row(input, record)? {
            return Ok(false);
        }
        self.columns.check_is_no_header(record)?;
        if self.header_line == Some(record.line - 1) && is_rule(record) {
            refuse!("it only underlines the header");
        }
        self.columns.arrange(&mut record.row, self.options.syntax.delimiter).map(|()| true)
    }

    fn splits_at_commas(&self) -> bool {
        self.options.syntax.delimiter == b','
    }

    fn expect(&mut self, names: Vec<String>) {
        self.options.headers.expected = names;
    }

    fn fields(&self) -> Vec<String> {
        self.shape.names.clone()
    }
}
