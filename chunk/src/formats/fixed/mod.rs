//! Fixed-width records: lines, or blocks of one length.

mod read;
mod write;

use rowcall_record::{Result, fail};
use serde::Deserialize;

pub(super) use self::read::reader;
pub(super) use self::write::writer;
use super::field_type::field_config;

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

field_config!(FixedField {
    width: usize,
    align: Option<Align>,
    zeros: Option<bool>,
}
fn width(&self) -> Option<usize> {
    Some(self.width)
});

impl FixedField {
    /// Whether it is padded with zeros in place of blanks.
    fn has_zeros(&self) -> bool {
        self.zeros.unwrap_or(self.scale.is_some())
    }
}

/// What all records of a file have in common.
#[derive(Clone, Copy, Debug)]
struct Framing {
    unit: WidthUnit,
    /// The length of records that have no line break between them.
    record_bytes: Option<usize>,
}

impl Framing {
    fn new(unit: Option<WidthUnit>, record_bytes: Option<usize>) -> Result<Self> {
        if record_bytes.is_some() && unit == Some(WidthUnit::Characters) {
            fail!("with record_bytes, widths are in bytes");
        }
        let unit = unit.or(record_bytes.map(|_| WidthUnit::Bytes)).unwrap_or(WidthUnit::Characters);
        Ok(Self { unit, record_bytes })
    }

    fn check(self, fields: &[FixedField]) -> Result<()> {
        let limit = rowcall_common::limits::RECORD_BYTES;
        let width = fields.iter().fold(0, |sum: usize, spec| sum.saturating_add(spec.width));
        let most = self.record_bytes.unwrap_or(limit).min(limit);
        if fields.is_empty() || fields.iter().any(|spec| spec.width == 0) {
            fail!("fields must list at least one field, each with a width above 0");
        } else if width > most || self.record_bytes > Some(limit) {
            fail!("the fields are {width} wide, and a record holds {most} bytes");
        }
        Ok(())
    }
}
