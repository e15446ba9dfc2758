//! Writes CSV.

use std::sync::Arc;

use rowcall_record::{
    ColumnType, Fault, Kind, Record, Result, Row, Value, fail, field_and_value, refuse,
};
use serde::Deserialize;

use super::fields::CsvField;
use super::formulas::{Formulas, is_formula};
use super::split::punctuation;
use crate::config::{PartTable, PlanContext};
use crate::files::{ControlRecords, Encoder, Encoding};
use crate::formats::FileWriterPlan;
use crate::formats::decimal::Decimal;
use crate::formats::layouts::{FieldConfig, WriteLayout};
use crate::formats::text::{Charset, LineEnd};
use crate::formats::written_types::WrittenTypesConfig;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CsvWriterConfig {
    path: String,
    fields: Option<Vec<CsvField>>,
    records: Option<WrittenTypesConfig<CsvField>>,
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
    let mut config: CsvWriterConfig = context.parse(table)?;
    let delimiter = punctuation("delimiter", config.delimiter.as_deref().unwrap_or(default))?;
    let charset = Charset::new(config.encoding.as_deref())?;
    if config.bom && charset.encoding != Encoding::UTF_8 {
        fail!("only UTF-8 has a bom");
    }
    let is_special =
        std::array::from_fn(|it| it as u8 == delimiter || b"\"\r\n,;\t|".contains(&(it as u8)));
    let has_bare_numbers = !b"+-.".contains(&delimiter) && !config.decimal.is_comma();
    let path = context.path(&config.path);
    let (fields, records) = (config.fields.take(), config.records.take().unwrap_or_default());
    config.header.get_or_insert(records.header.is_none() && records.detail.is_none());
    let (config, layout, controls) = (Arc::new(config), None, ControlRecords::default());
    let plain =
        CsvEncoder { config, layout, controls, delimiter, charset, is_special, has_bare_numbers };
    let encoder = |layout| Ok(CsvEncoder { layout: Some(layout), ..plain.clone() });
    let (layout, controls) = records.plan(fields, encoder)?;
    Ok((path, Arc::new(CsvEncoder { layout, controls, ..plain })))
}

#[derive(Clone)]
struct CsvEncoder {
    config: Arc<CsvWriterConfig>,
    /// Without it, the columns are those of the first record.
    layout: Option<WriteLayout<CsvField>>,
    controls: ControlRecords,
    delimiter: u8,
    charset: Charset,
    /// The bytes that a text needs quotes for.
    is_special: [bool; 256],
    /// Whether numbers and dates can be written as they are.
    has_bare_numbers: bool,
}

impl CsvEncoder {
    fn field(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        let CsvWriterConfig { decimal, formulas, .. } = *self.config;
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

    #[inline]
    fn value(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        if matches!(value.kind, Kind::Number | Kind::Date)
            && self.has_bare_numbers
            && value.text != self.config.null
        {
            out.extend_from_slice(value.text.as_bytes());
            return Ok(());
        }
        self.field(value, out)
    }

    /// Writes a record whose filler is empty, apart from `starts`.
    fn laid_out(&self, layout: &WriteLayout<CsvField>, row: &Row, out: &mut Vec<u8>) -> Result<()> {
        let mut is_first = true;
        layout.for_each(row, |_, value| {
            if !std::mem::take(&mut is_first) {
                out.push(self.delimiter);
            } else if !layout.starts.is_empty() {
                return self.text(Value::from(&layout.starts), out);
            }
            value.map_or(Ok(()), |value| self.value(value, out))
        })?;
        out.extend(self.config.line_end.bytes());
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
            self.value(value, out)
                .map_err(|fault| fault.at(field_and_value(&names[index], value.text)))?;
        }
        out.extend(self.config.line_end.bytes());
        Ok(())
    }
}

impl Encoder for CsvEncoder {
    fn columns(&self) -> Option<Vec<String>> {
        self.layout.as_ref().map(WriteLayout::columns)
    }

    fn column_types(&self) -> Vec<(String, ColumnType)> {
        self.layout.as_ref().map_or(Vec::new(), WriteLayout::column_types)
    }

    fn control_records(&self) -> ControlRecords {
        self.controls.clone()
    }

    fn header(&self, columns: &[String], out: &mut Vec<u8>) -> Result<()> {
        if self.config.bom || self.charset.bom {
            out.extend("\u{feff}".as_bytes());
        }
        if self.config.header == Some(true) && !columns.is_empty() {
            let name = |field: &CsvField| field.name().unwrap_or_default().to_owned();
            let names: Option<Vec<_>> =
                self.layout.as_ref().map(|it| it.fields().map(name).collect());
            let names = names.as_deref().unwrap_or(columns);
            let line = self.line(names, names.iter().map(Value::from), out);
            line.map_err(|fault| Fault::fatal(fault).at("the header"))?;
        }
        Ok(())
    }

    fn check(&self, record: &Record) -> Result<()> {
        self.config.decimal.check(record)
    }

    fn record(&self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        let width = self.layout.as_ref().map_or(row.len(), |it| it.fields().len());
        if width == 1 && row.len() == 1 && row.get(0).is_null() && self.config.null.is_empty() {
            refuse!(
                "a lone NULL would be an empty line, which readers pass over; give the writer a null, such as '\\N'"
            );
        }
        match &self.layout {
            Some(layout) => self.laid_out(layout, row, out),
            None => self.line(columns, row.iter(), out),
        }
    }
}
