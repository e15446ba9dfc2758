//! Fixed-width records: lines, or blocks of one length.

mod read;
mod write;

use rowcall_record::{Result, fail};
use serde::Deserialize;

pub(super) use self::read::reader;
pub(super) use self::write::writer;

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
