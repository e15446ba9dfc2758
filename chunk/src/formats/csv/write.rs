//! Writes CSV.

use std::sync::Arc;

use rowcall_record::{Fault, Kind, Record, Result, Row, Value, fail, field_and_value, refuse};
use serde::Deserialize;

use super::formulas::{Formulas, is_formula};
use super::split::punctuation;
use crate::config::{PartTable, PlanContext};
use crate::files::{Encoder, Encoding};
use crate::formats::FileWriterPlan;
use crate::formats::decimal::Decimal;
use crate::formats::text::{Charset, LineEnd};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CsvWriterConfig {
    path: String,
    fields: Option<Vec<String>>,
    delimiter: Option<String>,
    header: Option<bool>,
    /// The text that stands for NULL.
    #[serde(default)]
    null: String,
    #[serde(default)]
    bom: bool,
    encoding: Option<String>,
    #[serde(default)]
    line_end: LineEnd,
    #[serde(default)]
    decimal: Decimal,
    formulas: Option<Formulas>,
}

pub(crate) fn writer(context: &PlanContext<'_>, table: PartTable) -> Result<FileWriterPlan> {
    let default = if table.kind == "tsv" { "\t" } else { "," };
    let config: CsvWriterConfig = context.parse(table)?;
    let delimiter = punctuation("delimiter", config.delimiter.as_deref().unwrap_or(default))?;
    let charset = Charset::new(config.encoding.as_deref())?;
    if config.bom && charset.encoding != Encoding::UTF_8 {
        fail!("only UTF-8 has a bom");
    }
    let is_special =
        std::array::from_fn(|it| it as u8 == delimiter || b"\"\r\n,;\t|".contains(&(it as u8)));
    let has_bare_numbers = !b"+-.".contains(&delimiter) && !config.decimal.is_comma();
    let path = context.path(&config.path);
    Ok((path, Arc::new(CsvEncoder { config, delimiter, charset, is_special, has_bare_numbers })))
}

struct CsvEncoder {
    config: CsvWriterConfig,
    delimiter: u8,
    charset: Charset,
    /// The bytes that a text needs quotes for.
    is_special: [bool; 256],
    /// Whether numbers and dates can be written as they are.
    has_bare_numbers: bool,
}

impl CsvEncoder {
    fn field(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        let CsvWriterConfig { decimal, formulas, .. } = self.config;
        if decimal.changes(value) {
            let quote = (self.delimiter == b',' || value.text.as_bytes().contains(&self.delimiter))
                .then_some(b'"');
            let start = out.len();
            out.extend(quote.into_iter().chain(value.text.bytes()).chain(quote));
            decimal.apply(value, &mut out[start..]);
            return Ok(());
        }
        match formulas {
            Some(Formulas::Keep) => self.text(value, out),
            _ if !is_formula(value.text) => self.text(value, out),
            Some(Formulas::Escape) => self.text(Value::from(&format!("'{}", value.text)), out),
            None => fail!(
                "a spreadsheet would run it as a formula; give the writer formulas = \"escape\" \
                 to put a ' before it, or formulas = \"keep\" if only programs read the file"
            ),
        }
    }

    /// Quotes whatever a reader could take for something else: NULL, padding or another delimiter.
    fn text(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        let text = value.text;
        if value.is_null() {
            out.extend(self.config.null.as_bytes());
        } else if text.is_empty()
            || text == self.config.null
            || text.trim().len() < text.len()
            || text.bytes().any(|it| self.is_special[usize::from(it)])
        {
            for part in text.split('"') {
                out.push(b'"');
                out.extend(&*self.charset.encode(part)?);
                out.push(b'"');
            }
        } else {
            out.extend(&*self.charset.encode(text)?);
        }
        Ok(())
    }

    fn line<'a>(
        &self,
        names: &[String],
        values: impl Iterator<Item = Value<'a>>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        for (index, value) in values.enumerate() {
            if index > 0 {
                out.push(self.delimiter);
            }
            if matches!(value.kind, Kind::Number | Kind::Date)
                && self.has_bare_numbers
                && value.text != self.config.null
            {
                out.extend_from_slice(value.text.as_bytes());
                continue;
            }
            self.field(value, out)
                .map_err(|fault| fault.at(field_and_value(&names[index], value.text)))?;
        }
        out.extend(self.config.line_end.bytes());
        Ok(())
    }
}

impl Encoder for CsvEncoder {
    fn columns(&self) -> Option<Vec<String>> {
        self.config.fields.clone()
    }

    fn header(&self, columns: &[String], out: &mut Vec<u8>) -> Result<()> {
        if self.config.bom || self.charset.bom {
            out.extend("\u{feff}".as_bytes());
        }
        if self.config.header.unwrap_or(true) && !columns.is_empty() {
            let line = self.line(columns, columns.iter().map(Value::from), out);
            line.map_err(|fault| Fault::fatal(fault).at("the header"))?;
        }
        Ok(())
    }

    fn check(&self, record: &Record) -> Result<()> {
        self.config.decimal.check(record)
    }

    fn record(&self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        if row.len() == 1 && row.get(0).is_null() && self.config.null.is_empty() {
            refuse!(
                "a lone NULL would be an empty line, which readers pass over; give the writer a null, such as '\\N'"
            );
        }
        self.line(columns, row.iter(), out)
    }
}
