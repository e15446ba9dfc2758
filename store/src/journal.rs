//! `bt_journal`: under load, what happened to running events, one row a tick. Only the controller
//! knows what a row says.

use std::ops::Range;

use crate::packing::{pack_bytes, unpack_bytes};
use crate::sql::{Existing, Table, args};
use crate::{Damage, Error, Format, Result, Store};

const TABLE: Table<3> = Table { name: "bt_journal", columns: ["id", "format", "payload"], keys: 1 };

/// An id, and the entries.
pub type JournalRow = (i64, Vec<u8>);

/// What a tick does to the journal.
#[derive(Debug, Default)]
pub struct JournalChange {
    pub new_row: Option<JournalRow>,
    /// The ids of the rows that `bt_runs` has caught up with.
    pub old_rows: Range<i64>,
}

impl JournalChange {
    pub fn is_empty(&self) -> bool {
        self.new_row.is_none() && self.old_rows.is_empty()
    }

    pub(crate) fn packed(self) -> Self {
        Self { new_row: self.new_row.map(|(id, entries)| (id, pack_bytes(&entries))), ..self }
    }
}

impl Store {
    /// All rows, oldest first: each id, with the row's entries or its damage.
    pub async fn journal(&mut self) -> Result<Vec<(i64, Result<Vec<u8>, Damage>)>> {
        let sql = "SELECT id, payload, format FROM bt_journal ORDER BY id";
        self.read(sql, &[], |row| {
            Format::JOURNAL.check(row.int(2)?)?;
            let (id, payload) = (row.int(0)?, row.bytes(1)?);
            let damage =
                |error: Error| Damage::numbered(TABLE.name, ("id", id), error.cause(), payload);
            Ok((id, unpack_bytes(TABLE.name, payload).map(Vec::from).map_err(damage)))
        })
        .await
    }

    pub(crate) async fn write_journal(&mut self, packed: &JournalChange) -> Result<()> {
        if let Some((id, payload)) = &packed.new_row {
            self.write_rows(
                &TABLE,
                Existing::Never,
                &[args![*id, Format::JOURNAL.version, payload]],
            )
            .await?;
        }
        self.delete_rows(TABLE.name, "id", &packed.old_rows.clone().collect::<Vec<_>>()).await
    }
}
