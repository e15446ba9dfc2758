//! Writes fixed-width records.

use std::sync::Arc;

use rowcall_record::{ColumnType, Kind, Record, Result, Row, Value, refuse};
use serde::Deserialize;

use super::{Align, FixedField, Framing, WidthUnit};
use crate::config::{PartTable, PlanContext};
use crate::files::Encoder;
use crate::formats::FileWriterPlan;
use crate::formats::decimal::Decimal;
use crate::formats::layouts::WriteLayout;
use crate::formats::text::{Charset, LineEnd};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FixedWriterConfig {
    path: String,
    fields: Vec<FixedField>,
    widths_in: Option<WidthUnit>,
    record_bytes: Option<usize>,
    encoding: Option<String>,
    #[serde(default)]
    line_end: LineEnd,
    #[serde(default)]
    decimal: Decimal,
}

pub(crate) fn writer(context: &PlanContext<'_>, table: PartTable) -> Result<FileWriterPlan> {
    let config: FixedWriterConfig = context.parse(table)?;
    let framing = Framing::new(config.widths_in, config.record_bytes)?;
    framing.check(&config.fields)?;
    let layout = WriteLayout::new(config.fields)?;
    let (charset, line_end) = (Charset::new(config.encoding.as_deref())?, config.line_end);
    let encoder = FixedEncoder { framing, layout, charset, line_end, decimal: config.decimal };
    Ok((context.path(&config.path), Arc::new(encoder)))
}

struct FixedEncoder {
    framing: Framing,
    layout: WriteLayout<FixedField>,
    charset: Charset,
    line_end: LineEnd,
    decimal: Decimal,
}

impl FixedEncoder {
    fn field(&self, spec: &FixedField, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        let bytes = self.charset.encode(value.text)?;
        let width = match self.framing.unit {
            WidthUnit::Characters => value.text.chars().count(),
            WidthUnit::Bytes => bytes.len(),
        };
        let Some(spare) = spec.width.checked_sub(width) else {
            refuse!("it is {width} wide, and the field is {}", spec.width);
        };
        if self.framing.record_bytes.is_none() && value.text.contains(['\r', '\n']) {
            refuse!("it has a line break");
        }
        let right = spec.align.map_or(value.kind == Kind::Number, |it| it == Align::Right);
        let (filler, before) = match spec.has_zeros() && !value.is_null() {
            true if spec.scale.is_some() && bytes.starts_with(b"+") => (b'0', 1),
            true => (b'0', usize::from(bytes.starts_with(b"-"))),
            false => (b' ', if right { 0 } else { bytes.len() }),
        };
        let start = out.len();
        out.extend(&bytes[..before]);
        out.resize(out.len() + spare, filler);
        out.extend(&bytes[before..]);
        self.decimal.apply(value, &mut out[start..]);
        Ok(())
    }
}

impl Encoder for FixedEncoder {
    fn columns(&self) -> Option<Vec<String>> {
        Some(self.layout.columns())
    }

    fn column_types(&self) -> Vec<(String, ColumnType)> {
        self.layout.column_types()
    }

    fn header(&self, _: &[String], out: &mut Vec<u8>) -> Result<()> {
        if self.charset.bom {
            out.extend("\u{feff}".as_bytes());
        }
        Ok(())
    }

    fn check(&self, record: &Record) -> Result<()> {
        self.decimal.check(record)
    }

    fn record(&self, _: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.layout
            .for_each(row, |spec, value| self.field(spec, value.unwrap_or(Value::NULL), out))?;
        match self.framing.record_bytes {
            Some(length) => out.resize(start + length, b' '),
            None => out.extend(self.line_end.bytes()),
        }
        Ok(())
    }
}
