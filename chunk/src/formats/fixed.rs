//! Fixed-width records: lines, or blocks of one length.

use std::sync::Arc;

use encoding_rs::Encoding;
use rowcall_common::text::quoted;
use rowcall_record::{
    Kind, Origin, Record, Result, Row, Shape, Value, fail, field_and_value, refuse,
};
use serde::Deserialize;

use super::text::{Charset, LineEnd, text_reader_config};
use super::{FileReaderPlan, FileWriterPlan, decoding};
use crate::config::{PartTable, PlanContext};
use crate::files::{Decoder, Encoder, Input, ascii_width, is_blank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Align {
    Left,
    Right,
}

/// What widths count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum WidthUnit {
    Characters,
    Bytes,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct FixedField {
    /// A field without a name is filler.
    name: Option<String>,
    width: usize,
    align: Option<Align>,
    /// Whether a writer pads it with zeros in place of blanks.
    #[serde(default)]
    zeros: bool,
}

#[derive(Clone, Debug)]
struct RecordLayout {
    fields: Vec<FixedField>,
    unit: WidthUnit,
    /// The length of records that have no line break between them.
    record_bytes: Option<usize>,
}

impl RecordLayout {
    fn new(
        fields: Vec<FixedField>,
        unit: Option<WidthUnit>,
        record_bytes: Option<usize>,
    ) -> Result<Self> {
        let limit = rowcall_common::limits::RECORD_BYTES;
        let width = fields.iter().fold(0, |sum: usize, spec| sum.saturating_add(spec.width));
        let most = record_bytes.unwrap_or(limit).min(limit);
        if fields.is_empty() || fields.iter().any(|spec| spec.width == 0) {
            fail!("fields must list at least one field, each with a width above 0");
        } else if width > most || record_bytes > Some(limit) {
            fail!("the fields are {width} wide, and a record holds {most} bytes");
        } else if record_bytes.is_some() && unit == Some(WidthUnit::Characters) {
            fail!("with record_bytes, widths are in bytes");
        }
        let unit = unit.or(record_bytes.map(|_| WidthUnit::Bytes)).unwrap_or(WidthUnit::Characters);
        Ok(Self { fields, unit, record_bytes })
    }

    fn names(&self) -> Vec<String> {
        self.fields.iter().filter_map(|spec| spec.name.clone()).collect()
    }
}

text_reader_config!(FixedReaderConfig {
    fields: Vec<FixedField>,
    widths_in: Option<WidthUnit>,
    record_bytes: Option<usize>,
    short_lines: Option<bool>,
});

pub(super) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let config: FixedReaderConfig = context.parse(table)?;
    let (options, short_lines) = (config.options()?, config.short_lines.unwrap_or(false));
    let layout = RecordLayout::new(config.fields, config.widths_in, config.record_bytes)?;
    let decoder = FixedDecoder { layout, short_lines, shape: Arc::default(), bytes: Vec::new() };
    Ok(decoding(context.path(&config.path), decoder, options))
}

#[derive(Clone)]
struct FixedDecoder {
    layout: RecordLayout,
    /// Whether the blanks at the ends of lines may have been trimmed.
    short_lines: bool,
    shape: Arc<Shape>,
    bytes: Vec<u8>,
}

impl FixedDecoder {
    fn allow_short(&self, name: &str, spec: &FixedField, field: &str) -> Result<()> {
        let fills_its_end = spec.zeros || spec.align == Some(Align::Right);
        if fills_its_end && !is_blank(field) {
            refuse!("the line ends inside the field {}, after {}", quoted(name), quoted(field));
        } else if !self.short_lines {
            refuse!(
                "the line ends before the field {} does; if only blanks are missing, \
                 give the reader short_lines = true",
                quoted(name)
            );
        }
        Ok(())
    }

    fn split(&self, encoding: &'static Encoding, record: &mut Record) -> Result<()> {
        let mut rest = record.raw.trim_end_matches(['\r', '\n']);
        let mut offset = 0;
        let line_bytes = self.bytes.len().saturating_sub(match self.layout.record_bytes {
            Some(_) => 0,
            None => (record.raw.len() - rest.len()) * ascii_width(encoding),
        });
        for spec in &self.layout.fields {
            let length = match self.layout.unit {
                WidthUnit::Characters => {
                    rest.char_indices().nth(spec.width).map_or(rest.len(), |it| it.0)
                }
                WidthUnit::Bytes => {
                    let start = offset.min(self.bytes.len());
                    offset += spec.width;
                    let bytes = &self.bytes[start..offset.min(self.bytes.len())];
                    match encoding.decode_without_bom_handling_and_without_replacement(bytes) {
                        Some(text) => text.len().min(rest.len()),
                        None => {
                            refuse!("the field that ends at byte {offset} cuts a character in two")
                        }
                    }
                }
            };
            let field;
            (field, rest) = rest.split_at(rest.floor_char_boundary(length));
            if let Some(name) = &spec.name {
                let is_short = rest.is_empty()
                    && match self.layout.unit {
                        WidthUnit::Characters => field.chars().count() < spec.width,
                        WidthUnit::Bytes => line_bytes < offset,
                    };
                if is_short {
                    self.allow_short(name, spec, field)?;
                }
                record.row.push(match field.trim() {
                    "" => Value::NULL,
                    text => text.into(),
                });
            }
        }
        if !is_blank(rest) {
            refuse!(
                "{} stands behind the last field; add a field for it, with no name to drop it",
                quoted(rest.trim())
            );
        }
        Ok(())
    }
}

impl Decoder for FixedDecoder {
    fn begin(&mut self, head: &mut Input, origin: Origin) -> Result<(u64, u64)> {
        self.shape = Shape::new(self.layout.names(), origin);
        Ok((head.offset, head.line))
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        record.reshape(&self.shape);
        let encoding = input.encoding;
        while is_blank(&record.raw) {
            self.bytes.clear();
            self.bytes.extend(match self.layout.record_bytes {
                Some(count) => input.next_block(count)?,
                None => input.next_bytes()?,
            });
            if self.bytes.is_empty() {
                return Ok(false);
            }
            let text = encoding.decode_without_bom_handling_and_without_replacement(&self.bytes);
            record.raw.clear();
            record.raw.push_str(&text.ok_or_else(|| input.undecodable())?);
        }
        record.line = input.line;
        if let Some(count) = self.layout.record_bytes.filter(|count| self.bytes.len() < *count) {
            let (label, found) = (record.label(), self.bytes.len());
            fail!(
                "{label}: the file ends after {found} of the record's {count} bytes; is it whole, and is record_bytes right?"
            );
        }
        self.split(encoding, record).map(|()| true)
    }

    fn fields(&self) -> Vec<String> {
        self.layout.names()
    }

    fn has_lines(&self) -> bool {
        self.layout.record_bytes.is_none()
    }
}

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
}

pub(super) fn writer(context: &PlanContext<'_>, table: PartTable) -> Result<FileWriterPlan> {
    let config: FixedWriterConfig = context.parse(table)?;
    let layout = RecordLayout::new(config.fields, config.widths_in, config.record_bytes)?;
    let (charset, line_end) = (Charset::new(config.encoding.as_deref())?, config.line_end);
    Ok((context.path(&config.path), Arc::new(FixedEncoder { layout, charset, line_end })))
}

struct FixedEncoder {
    layout: RecordLayout,
    charset: Charset,
    line_end: LineEnd,
}

impl FixedEncoder {
    fn field(&self, spec: &FixedField, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        let bytes = self.charset.encode(value.text)?;
        let width = match self.layout.unit {
            WidthUnit::Characters => value.text.chars().count(),
            WidthUnit::Bytes => bytes.len(),
        };
        let Some(spare) = spec.width.checked_sub(width) else {
            refuse!("it is {width} wide, and the field is {}", spec.width);
        };
        if self.layout.record_bytes.is_none() && value.text.contains(['\r', '\n']) {
            refuse!("it has a line break");
        }
        let right = spec.align.map_or(value.kind == Kind::Number, |it| it == Align::Right);
        let (filler, before) = match spec.zeros && !value.is_null() {
            true => (b'0', usize::from(bytes.starts_with(b"-"))),
            false => (b' ', if right { 0 } else { bytes.len() }),
        };
        out.extend(&bytes[..before]);
        out.resize(out.len() + spare, filler);
        out.extend(&bytes[before..]);
        Ok(())
    }
}

impl Encoder for FixedEncoder {
    fn columns(&self) -> Option<Vec<String>> {
        Some(self.layout.names())
    }

    fn record(&self, _: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        let (start, mut values) = (out.len(), row.iter());
        for spec in &self.layout.fields {
            let value = spec.name.as_ref().and_then(|_| values.next()).unwrap_or(Value::NULL);
            let name = spec.name.as_deref().unwrap_or_default();
            self.field(spec, value, out)
                .map_err(|fault| fault.at(field_and_value(name, value.text)))?;
        }
        match self.layout.record_bytes {
            Some(length) => out.resize(start + length, b' '),
            None => out.extend(self.line_end.bytes()),
        }
        Ok(())
    }
}
