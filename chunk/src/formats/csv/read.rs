//! Reads CSV.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::text::clean;
use rowcall_record::names::find;
use rowcall_record::{Fault, Origin, Record, Result, Shape, Value, fail, refuse};

use super::fields::CsvField;
use super::header::{Columns, FileHeader};
use super::read_types::CsvTypesDecoder;
use super::sniff::{Candidate, CsvOptions, SampleLine, is_empty};
use super::split::{Syntax, punctuation};
use crate::config::{Names, PartTable, PlanContext};
use crate::files::{Decoder, Input, is_blank};
use crate::formats::layouts::{ReadTypeConfig, read_types};
use crate::formats::text::text_reader_config;
use crate::formats::{FileReaderPlan, decoding};

/// The delimiters that a CSV file may have, the likeliest first.
pub(super) const DELIMITERS: &[u8] = b",;\t|";

/// How much of a file is sampled to detect its delimiter and header.
pub(super) const SAMPLE_LINES: usize = 200;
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
    // A list of fields alone leaves open whether the first line is a record.
    let header = match (config.header, &config.fields) {
        (Some(false), None) if config.records.is_none() => {
            fail!("with no header, fields must list the names")
        }
        (None, Some(_)) => fail!("with fields, say header = true or false"),
        (header, _) => header.unwrap_or(true),
    };
    if config.optional.is_some() && config.fields.is_some() {
        fail!("optional is for the names of a header, so it cannot stand beside fields");
    }
    let options = config.options()?;
    let nulls = config.null.map_or_else(|| vec![String::new()], Into::into);
    let has_fields = config.fields.is_some();
    let decoder = CsvDecoder::new(CsvOptions {
        syntax: Syntax { delimiter: usual[0], quote, trim: config.trim.unwrap_or(true), nulls },
        delimiters: delimiter.map_or_else(|| usual.to_vec(), |it| vec![it]),
        names: config.fields,
        header,
        // Fields require the key, so beside them only skip_lines vouches for a header.
        is_header_stated: if has_fields {
            config.skip_lines.is_some()
        } else {
            config.header.is_some()
        },
        seek_header: config.skip_lines.is_none(),
        is_quote_stated: config.quote.is_some(),
        optional: config.optional.map_or(Vec::new(), Into::into),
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
    header_cells: Vec<String>,
    /// The line in which the header ends.
    header_line: Option<u64>,
    pub columns: Columns,
    /// The header of the first file that was begun.
    first_header: Option<FileHeader>,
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

/// Whether a row is a line of dashes, such as `sqlcmd` prints.
fn is_rule(record: &Record) -> bool {
    let is_dashes = |it: Value<'_>| !it.text.is_empty() && it.text.bytes().all(|it| it == b'-');
    record.raw.contains("---") && record.row.iter().all(is_dashes)
}

impl CsvDecoder {
    pub fn new(options: CsvOptions) -> Self {
        let (shape, header, header_cells, columns, expected) = Default::default();
        let (header_line, first_header) = (None, None);
        Self { options, shape, header, header_cells, header_line, columns, first_header, expected }
    }

    /// Refuses a row that has the header's names, as where two files were joined.
    #[inline]
    fn check_is_no_header(&self, record: &Record) -> Result<()> {
        let (row, cells) = (&record.row, &self.header_cells);
        let has = |cell: &String| row.iter().any(|it| it.text.eq_ignore_ascii_case(cell));
        let is_cell = |it: Value<'_>| cells.iter().any(|cell| it.text.eq_ignore_ascii_case(cell));
        if row.len() < 2 || !row.iter().all(is_cell) || !cells.iter().all(has) {
            return Ok(());
        }
        if row.iter().zip(cells).all(|(it, cell)| it.text.eq_ignore_ascii_case(cell)) {
            refuse!("it repeats the header");
        }
        fail!(
            "{}: it has the header's names in another order, so the rows below would go to the \
             wrong columns; make them a file of their own",
            record.label()
        )
    }

    fn compare_with_first(&mut self, header: FileHeader) -> Result<()> {
        let first = self.first_header.get_or_insert_with(|| header.clone());
        match &self.options.names {
            Some(fields) => header.has_order_of(first, fields),
            None => header.has_columns_of(first, &self.options.optional),
        }
    }

    /// The records of a file that lacks an optional column are sparse, like JSON objects.
    fn shape_of(&self, origin: Origin) -> Arc<Shape> {
        let (names, optional) = (&self.columns.names, &self.options.optional);
        if optional.iter().all(|name| find(names, name).is_some()) {
            return Shape::new(names.clone(), origin);
        }
        let possible = names.iter().chain(optional).cloned().collect();
        Arc::new(Shape::sparse(possible, Arc::new(origin)).with_names(names.clone()))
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
        let best = Candidate::best(&lines, &self.options, &self.expected, &origin.notation);
        let Candidate { delimiter, records, .. } =
            best.map_err(|fault| fault.at(&head.file.name))?;
        self.options.syntax.delimiter = delimiter;
        origin.notation.point_in_doubt = self.options.syntax.delimiter == b';'
            || records.iter().any(|record| record.row.iter().any(has_decimal_comma));

        let mut columns = self.options.names.as_deref().map(Columns::by_place);
        self.header.clear();
        self.header_cells.clear();
        self.header_line = self.options.header.then_some(records.first().map_or(0, |it| it.end.1));
        if let Some((header, below)) = records.split_first().filter(|_| self.options.header) {
            (start, self.header) = (header.end, header.raw.trim_end().to_owned());
            self.header_cells.extend(header.row.iter().map(|it| it.text.to_owned()));
            let above = lines.iter().take_while(|it| it.end <= start);
            origin.form.head.extend(above.map(|it| clean(&it.text)));
            let found = match &self.options.names {
                Some(fields) => Columns::of_fields(fields, header),
                None => Columns::of_header(header, below),
            };
            let label = format!("{}, line {} (the header)", head.file.name, start.1);
            columns = Some(found.map_err(|fault| fault.at(label))?);
            self.compare_with_first(FileHeader::new(&head.file.name, header))?;
        }
        // An export that found no rows still has a header, so an empty file means that it failed.
        let Some(columns) = columns else {
            fail!("{} is empty: it has not even a header", head.file.name)
        };
        self.columns = columns
            .padded_like(records.get(usize::from(self.options.header)..).unwrap_or_default());
        self.shape = self.shape_of(origin);
        Ok(start)
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        if !self.next_row(input, record)? {
            return Ok(false);
        }
        self.check_is_no_header(record)?;
        if self.header_line == Some(record.line - 1) && is_rule(record) {
            refuse!("it only underlines the header");
        }
        self.columns.arrange(&mut record.row, self.options.syntax.delimiter).map(|()| true)
    }

    fn splits_at_commas(&self) -> bool {
        self.options.syntax.delimiter == b','
    }

    fn expect(&mut self, names: Vec<String>) {
        self.expected = names;
    }

    fn fields(&self) -> Vec<String> {
        self.shape.names.clone()
    }
}
