//! `bt_uniques`: which event has each set of values of a map's `unique_by`. Only the leader writes it.

use std::collections::HashMap;

use rowcall_common::Text;

use crate::schedules::padded_lists;
use crate::sql::{Existing, Row, Table, args, table};
use crate::{Result, Store};

const TABLE: Table<5> = table! { bt_uniques (uniquekey) nodemapid, params, eventid, runkey };

/// A row of `bt_uniques`.
#[derive(Clone, Debug, PartialEq)]
pub struct UniqueRow {
    /// A hash of the map and the values.
    pub key: Text,
    pub nodemapid: Text,
    /// The values, for people.
    pub params: Text,
    pub eventid: Text,
    /// Tells the event from a later one that has its id.
    pub run_key: Text,
}

#[derive(Debug, Default)]
pub struct UniqueWrites {
    pub claimed: Vec<UniqueRow>,
    /// The events whose rows are deleted, after the claims. With a run key, only that run's are.
    pub freed: Vec<(Text, Option<Text>)>,
}

impl Store {
    /// The rows that there are for these keys.
    pub async fn unique_rows(&mut self, keys: &[&Text]) -> Result<HashMap<Text, UniqueRow>> {
        let sql =
            format!("SELECT {} FROM bt_uniques WHERE uniquekey IN (?)", TABLE.columns.join(", "));
        let read = |row: &Row| {
            let (key, nodemapid, params) = (row.text(0)?, row.text(1)?, row.text(2)?);
            let (eventid, run_key) = (row.text(3)?, row.text(4)?);
            Ok((key.clone(), UniqueRow { key, nodemapid, params, eventid, run_key }))
        };
        let mut rows = HashMap::new();
        for list in padded_lists(keys) {
            rows.extend(self.read(&sql, &args![&list[..]], read).await?);
        }
        Ok(rows)
    }

    pub async fn has_unique_rows(&mut self, eventid: &str) -> Result<bool> {
        let sql = "SELECT COUNT(*) FROM bt_uniques WHERE eventid = ?";
        Ok(self.number(sql, &args![eventid]).await? > Some(0))
    }

    pub(crate) async fn write_uniques(&mut self, writes: &UniqueWrites) -> Result<()> {
        let rows: Vec<_> = (writes.claimed.iter())
            .map(|it| args![&it.key, &it.nodemapid, &it.params, &it.eventid, &it.run_key])
            .collect();
        self.write_rows(&TABLE, Existing::Never, &rows).await?;
        for (eventid, run_key) in &writes.freed {
            let sql = "DELETE FROM bt_uniques WHERE eventid = ? AND runkey = COALESCE(?, runkey)";
            self.write(sql, &args![eventid, run_key.as_deref()]).await?;
        }
        Ok(())
    }
}
