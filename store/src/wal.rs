//! `bt_journal`, the write-ahead log. Under load, a tick writes one row here instead of updating
//! `bt_runs`. Only the controller knows what a row means.

use std::ops::Range;

use crate::packing::{pack_bytes, unpack_bytes};
use crate::sql::{Existing, Table, args, table};
use crate::{Damage, Error, Result, Store, StoredFormat};

const TABLE: Table<3> = table! { bt_journal (id) format, payload };

/// A row's id and its serialized entries.
pub type WalRow = (i64, Vec<u8>);

/// What a tick adds to the write-ahead log and deletes from it.
#[derive(Debug, Default)]
pub struct WalChange {
    pub new_row: Option<WalRow>,
    /// The ids of the rows that `bt_runs` has caught up with.
    pub old_rows: Range<i64>,
}

impl WalChange {
    pub fn is_empty(&self) -> bool {
        self.new_row.is_none() && self.old_rows.is_empty()
    }

    pub(crate) fn packed(self) -> Self {
        Self { new_row: self.new_row.map(|(id, entries)| (id, pack_bytes(&entries))), ..self }
    }
}

impl Store {
    /// All rows, oldest first: each id, with the row's entries or its damage.
    pub async fn wal_rows(&mut self) -> Result<Vec<(i64, Result<Vec<u8>, Damage>)>> {
        let sql = "SELECT id, payload, format FROM bt_journal ORDER BY id";
        self.read(sql, &[], |row| {
            StoredFormat::WAL.check(row.int(2)?)?;
            let (id, payload) = (row.int(0)?, row.bytes(1)?);
            let damage =
                |error: Error| Damage::numbered(TABLE.name, ("id", id), error.cause(), payload);
            Ok((id, unpack_bytes(TABLE.name, payload).map(Vec::from).map_err(damage)))
        })
        .await
    }

    pub(crate) async fn write_wal(&mut self, packed: &WalChange) -> Result<()> {
        if let Some((id, payload)) = &packed.new_row {
            let row = args![*id, StoredFormat::WAL.version, payload];
            self.write_rows(&TABLE, Existing::Never, &[row]).await?;
        }
        self.delete_rows(TABLE.name, "id", &packed.old_rows.clone().collect::<Vec<_>>()).await
    }
}
