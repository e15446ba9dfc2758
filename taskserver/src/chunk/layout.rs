//! The layout of a fixed-width record, which its reader and its writer share.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Align {
    Left,
    Right,
}

/// What widths count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unit {
    Characters,
    Bytes,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Slot {
    /// Filler has none.
    pub name: Option<String>,
    pub width: usize,
    pub align: Option<Align>,
    /// Whether a writer fills it up with zeros in place of blanks.
    #[serde(default)]
    pub zeros: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub slots: Vec<Slot>,
    pub unit: Unit,
    /// The length of records that have no line break between them.
    pub record_bytes: Option<usize>,
}

impl Layout {
    pub fn new(
        slots: &[Slot],
        unit: Option<Unit>,
        record_bytes: Option<usize>,
    ) -> Result<Self, String> {
        let limit = rowcall_common::limits::RECORD_BYTES;
        let width = slots.iter().fold(0, |sum: usize, slot| sum.saturating_add(slot.width));
        let most = record_bytes.unwrap_or(limit).min(limit);
        if slots.is_empty() || slots.iter().any(|slot| slot.width == 0) {
            Err("fields must list at least one field, each with a width above 0".to_owned())
        } else if width > most || record_bytes > Some(limit) {
            Err(format!("the fields are {width} wide, and a record holds {most} bytes"))
        } else if record_bytes.is_some() && unit == Some(Unit::Characters) {
            Err("with record_bytes, widths are in bytes".to_owned())
        } else {
            let unit = unit.or(record_bytes.map(|_| Unit::Bytes)).unwrap_or(Unit::Characters);
            Ok(Self { slots: slots.to_vec(), unit, record_bytes })
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.slots.iter().filter_map(|slot| slot.name.clone()).collect()
    }
}
