//! The formats of text files: CSV, fixed-width and JSON Lines.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use rowcall_store::chunk::{Kind, Row, Value};

use super::file::Format;
use crate::chunk::layout::{Align, Layout, Slot, Unit};
use crate::chunk::{Fault, Result, json};
use rowcall_record::field_and_value;
use rowcall_record::refuse;

/// The encoding of an output.
#[derive(Clone, Copy)]
pub(super) struct Charset {
    pub encoding: &'static Encoding,
    /// Browsers, and so `encoding_rs`, take ASCII and Latin-1 for windows-1252, which holds more.
    highest: char,
}

impl Charset {
    pub fn new(encoding: &'static Encoding, label: &str) -> Self {
        let label = label.to_ascii_lowercase();
        let highest = match encoding == WINDOWS_1252 && !label.contains("1252") {
            true if label.contains("ascii") || label.starts_with("ansi") => '\x7f',
            true => '\u{ff}',
            false => char::MAX,
        };
        Self { encoding, highest }
    }

    /// Some encodings put a look-alike for what they lack, as Shift_JIS does `\` for `¥`.
    fn encode(self, text: &str) -> Result<Cow<'_, [u8]>> {
        if self.encoding == UTF_8 || text.is_ascii() {
            return Ok(text.as_bytes().into());
        }
        let bytes = self.encoding.encode(text).0;
        let reads_back = self.encoding.decode_without_bom_handling(&bytes).0 == text;
        if !reads_back || text.chars().any(|it| it > self.highest) {
            refuse!("it has a character that the writer's encoding does not hold");
        }
        Ok(bytes)
    }
}

#[derive(Clone)]
pub(super) struct Csv {
    pub columns: Option<Vec<String>>,
    pub delimiter: u8,
    pub header: bool,
    pub bom: bool,
    /// What stands for NULL.
    pub null: String,
    pub encoding: Charset,
    pub line_end: &'static str,
}

impl Csv {
    /// Quotes whatever a reader could take for something else: NULL, padding or another delimiter.
    fn field(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        let text = value.text;
        let is_mark = |it: u8| it == self.delimiter || b"\"\r\n,;\t|".contains(&it);
        if value.is_null() {
            out.extend(self.null.as_bytes());
        } else if text.is_empty()
            || text == self.null
            || text.trim() != text
            || text.bytes().any(is_mark)
        {
            out.extend(&*self.encoding.encode(&format!("\"{}\"", text.replace('"', "\"\"")))?);
        } else {
            out.extend(&*self.encoding.encode(text)?);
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
            out.extend((index > 0).then_some(self.delimiter));
            self.field(value, out)
                .map_err(|fault| fault.at(field_and_value(&names[index], value.text)))?;
        }
        out.extend(self.line_end.as_bytes());
        Ok(())
    }
}

impl Format for Csv {
    fn columns(&self) -> Option<Vec<String>> {
        self.columns.clone()
    }

    fn header(&mut self, columns: &[String], out: &mut Vec<u8>) -> Result<()> {
        if self.bom {
            out.extend("\u{feff}".as_bytes());
        }
        if self.header && !columns.is_empty() {
            let line = self.line(columns, columns.iter().map(Value::from), out);
            line.map_err(|fault| Fault::fatal(fault).at("the header"))?;
        }
        Ok(())
    }

    fn record(&mut self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        if row.len() == 1 && row.get(0).is_null() && self.null.is_empty() {
            refuse!(
                "a lone NULL would be an empty line, which readers pass over; give the writer a null, such as '\\N'"
            );
        }
        self.line(columns, row.iter(), out)
    }
}

#[derive(Clone)]
pub(super) struct JsonLines;

impl Format for JsonLines {
    fn has_columns(&self) -> bool {
        false
    }

    fn record(&mut self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        json::write(columns, row, out);
        out.push(b'\n');
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Fixed {
    pub layout: Layout,
    pub encoding: Charset,
    pub line_end: &'static str,
}

impl Fixed {
    fn field(&self, slot: &Slot, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        let bytes = self.encoding.encode(value.text)?;
        let width = match self.layout.unit {
            Unit::Characters => value.text.chars().count(),
            Unit::Bytes => bytes.len(),
        };
        let Some(spare) = slot.width.checked_sub(width) else {
            refuse!("it is {width} wide, and the field is {}", slot.width);
        };
        if self.layout.record_bytes.is_none() && value.text.contains(['\r', '\n']) {
            refuse!("it has a line break");
        }
        let right = slot.align.map_or(value.kind == Kind::Number, |it| it == Align::Right);
        let (filler, before) = match slot.zeros && !value.is_null() {
            true => (b'0', usize::from(bytes.starts_with(b"-"))),
            false => (b' ', if right { 0 } else { bytes.len() }),
        };
        out.extend(&bytes[..before]);
        out.resize(out.len() + spare, filler);
        out.extend(&bytes[before..]);
        Ok(())
    }
}

impl Format for Fixed {
    fn columns(&self) -> Option<Vec<String>> {
        Some(self.layout.names())
    }

    fn record(&mut self, _: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        let (start, mut values) = (out.len(), row.iter());
        for slot in &self.layout.slots {
            let value = slot.name.as_ref().and_then(|_| values.next()).unwrap_or(Value::NULL);
            let name = slot.name.as_deref().unwrap_or_default();
            self.field(slot, value, out)
                .map_err(|fault| fault.at(field_and_value(name, value.text)))?;
        }
        match self.layout.record_bytes {
            Some(length) => out.resize(start + length, b' '),
            None => out.extend(self.line_end.as_bytes()),
        }
        Ok(())
    }
}
