//! `bt_switches`: when schedules were disabled and enabled, which their rows do not tell.
//!
//! On PostgreSQL and SQLite a trigger logs every UPDATE. MySQL has none, because creating one needs
//! SUPER where binary logging is on. There Rowcall logs its own switches, and an UPDATE by anyone
//! else shows only in the row's `updatetime`.

use rowcall_common::{Text, Timestamp};

use crate::sql::{Phrases, Row, args};
use crate::{Dialect, Result, Store};

const IDS_PER_STATEMENT: usize = 512;

/// A row of `bt_switches`.
#[derive(Clone, Debug)]
pub struct Switch {
    pub id: i64,
    pub scheduleid: Text,
    pub enabled: bool,
    pub time: Timestamp,
}

/// When an UPDATE last changed a schedule's row, and a checksum of what the row holds.
pub type RowUpdate = (Option<Timestamp>, i64);

/// What is known of switches that no controller has taken note of.
#[derive(Clone, Debug, Default)]
pub struct Switches {
    /// Oldest first.
    pub log: Vec<Switch>,
    /// For every schedule on MySQL, and for none elsewhere.
    pub updates: Vec<(Text, RowUpdate)>,
}

impl Store {
    /// It must be read before the schedules' rows, so that those are no older than it.
    pub async fn switches(&mut self) -> Result<Switches> {
        let mut updates = Vec::new();
        // Before the log, so that an update which Rowcall has made never comes without its entry.
        if self.dialect == Dialect::MySql {
            let sql = format!(
                "SELECT scheduleid, {}, CAST(CRC32(JSON_ARRAY(nodemapid, cron, timezone, params, \
                 calendar, dayrule, misfire, overlap, enabled)) AS SIGNED) FROM bt_schedules",
                self.dialect.micros_of("updatetime")
            );
            let read = |row: &Row| {
                let checksum = row.optional_int(2)?.unwrap_or(0);
                Ok((row.text(0)?, (row.optional_int(1)?.map(Timestamp), checksum)))
            };
            updates = self.read(&sql, &[], read).await?;
        }
        let sql = "SELECT id, scheduleid, enabled, switchtime FROM bt_switches ORDER BY id";
        let read = |row: &Row| {
            let (id, scheduleid) = (row.int(0)?, row.text(1)?);
            Ok(Switch { id, scheduleid, enabled: row.int(2)? != 0, time: row.time(3)? })
        };
        Ok(Switches { log: self.read(sql, &[], read).await?, updates })
    }

    pub(crate) async fn delete_switches(&mut self, ids: &[i64]) -> Result<()> {
        for ids in ids.chunks(IDS_PER_STATEMENT) {
            self.execute("DELETE FROM bt_switches WHERE id IN (?)", &args![ids]).await?;
        }
        Ok(())
    }
}
