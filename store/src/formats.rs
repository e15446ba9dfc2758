//! The versions of what is stored inside rows. docs/stored-data.md says when to raise one.

use rowcall_schema::Mismatch;
use serde::Deserialize;

use crate::{Error, Result};

/// A kind of stored value, and the version in which this build writes it.
#[derive(Clone, Copy, Debug)]
pub struct StoredFormat {
    table: &'static str,
    pub version: u32,
}

impl StoredFormat {
    /// A plan's version also decides which rules its events run by.
    pub const PLAN: Self = Self { table: "bt_plans", version: 2 };
    /// The version in an event's head also applies to its other parts.
    pub const RUN: Self = Self { table: "bt_runs", version: 2 };
    pub(crate) const WAL: Self = Self { table: "bt_journal", version: 2 };

    pub(crate) fn check(self, found: i64) -> Result<()> {
        let Self { table, version: known } = self;
        if found > known.into() {
            return Err(Mismatch::NewerFormat { table, found, known }.into());
        }
        Ok(())
    }

    /// Fails if the key `format` of the JSON object is newer, whatever shape the rest has. Damaged
    /// JSON passes, and is left for its reader to find.
    pub fn check_json(self, json: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Stamp {
            format: i64,
        }
        serde_json::from_str(json).map_or(Ok(()), |Stamp { format }| self.check(format))
    }
}

impl Error {
    /// Whether a row is damaged or of a newer format, so that trying again is of no use.
    pub fn is_unreadable(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Schema(Mismatch::NewerFormat { .. }))
    }
}
