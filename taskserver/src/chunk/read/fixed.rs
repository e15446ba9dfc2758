//! Fixed-width records: lines, or blocks of one length.

use std::sync::Arc;

use encoding_rs::Encoding;
use rowcall_common::text::quoted;
use rowcall_store::chunk::Value;

use super::files::Format;
use super::input::{Input, is_blank, unit_bytes};
use crate::chunk::layout::{Align, Layout, Slot, Unit};
use crate::chunk::{Record, Result};
use rowcall_record::{Origin, Shape};
use rowcall_record::{fail, refuse};

pub(super) struct Fixed {
    layout: Layout,
    /// Whether the blanks at the ends of lines may have been taken off.
    short_lines: bool,
    shape: Arc<Shape>,
    bytes: Vec<u8>,
}

impl Fixed {
    pub fn new(layout: Layout, short_lines: bool) -> Self {
        Self { layout, short_lines, shape: Arc::default(), bytes: Vec::new() }
    }

    fn allow_short(&self, name: &str, slot: &Slot, field: &str) -> Result<()> {
        let fills_its_end = slot.zeros || slot.align == Some(Align::Right);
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
            None => (record.raw.len() - rest.len()) * unit_bytes(encoding),
        });
        for slot in &self.layout.slots {
            let length = match self.layout.unit {
                Unit::Characters => {
                    rest.char_indices().nth(slot.width).map_or(rest.len(), |it| it.0)
                }
                Unit::Bytes => {
                    let start = offset.min(self.bytes.len());
                    offset += slot.width;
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
            if let Some(name) = &slot.name {
                let is_short = rest.is_empty()
                    && match self.layout.unit {
                        Unit::Characters => field.chars().count() < slot.width,
                        Unit::Bytes => line_bytes < offset,
                    };
                if is_short {
                    self.allow_short(name, slot, field)?;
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

impl Format for Fixed {
    fn survey(&mut self, head: &mut Input, origin: Origin) -> Result<(u64, u64)> {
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
            let (place, found) = (record.label(), self.bytes.len());
            fail!(
                "{place}: the file ends after {found} of the record's {count} bytes; is it whole, and is record_bytes right?"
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
