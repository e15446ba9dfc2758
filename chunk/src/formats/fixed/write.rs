//! Writes fixed-width records.

use std::sync::Arc;

use rowcall_record::{ColumnType, Kind, Record, Result, Row, Value, fail, refuse};
use serde::Deserialize;

use super::{Align, FixedField, Framing, WidthUnit};
use crate::config::{PartTable, PlanContext};
use crate::files::{ControlRecords, Encoder};
use crate::formats::FileWriterPlan;
use crate::formats::decimal::Decimal;
use crate::formats::layouts::WriteLayout;
use crate::formats::text::{Charset, LineEnd};
use crate::formats::written_types::WrittenTypesConfig;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FixedWriterConfig {
    path: String,
    fields: Option<Vec<FixedField>>,
    records: Option<WrittenTypesConfig<FixedField>>,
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
    let charset = Charset::new(config.encoding.as_deref())?;
    let (line_end, decimal) = (config.line_end, config.decimal);
    let encoder = |layout: WriteLayout<FixedField>| {
        framing.check(&layout.fields().cloned().collect::<Vec<_>>())?;
        let controls = ControlRecords::default();
        Ok(FixedEncoder { framing, layout, controls, charset, line_end, decimal })
    };
    let (Some(layout), controls) =
        config.records.unwrap_or_default().plan(config.fields, encoder)?
    else {
        fail!("give the writer either fields or records.detail");
    };
    Ok((context.path(&config.path), Arc::new(FixedEncoder { controls, ..encoder(layout)? })))
}

struct FixedEncoder {
    framing: Framing,
    layout: WriteLayout<FixedField>,
    controls: ControlRecords,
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

    fn control_records(&self) -> ControlRecords {
        self.controls.clone()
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
        let starts = self.layout.starts.as_bytes();
        out[start..][..starts.len()].copy_from_slice(starts);
        match self.framing.record_bytes {
            Some(length) => out.resize(start + length, b' '),
            None => out.extend(self.line_end.bytes()),
        }
        Ok(())
    }
}
