//! `bt_switches`: when schedules were disabled and enabled, which their rows do not tell.
//!
//! On PostgreSQL and SQLite triggers log every UPDATE, every DELETE, and an INSERT that undoes one.
//! MySQL has none, because creating one needs SUPER where binary logging is on. There Rowcall logs
//! its own switches, and those of anyone else show only in the row's `updatetime` and `inserttime`.

use std::collections::HashMap;

use rowcall_common::definitions::ScheduleRow;
use rowcall_common::{Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::sql::{Phrases, Row, args};
use crate::{Dialect, Error, Result, Store};

const IDS_PER_STATEMENT: usize = 512;

/// A row of `bt_switches`.
#[derive(Clone, Debug)]
pub struct Switch {
    pub id: i64,
    pub scheduleid: Text,
    pub enabled: bool,
    pub time: Timestamp,
}

/// What MySQL tells of the changes to a schedule's row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowUpdate {
    /// When an UPDATE last changed it.
    pub updated: Option<Timestamp>,
    /// Of what it holds.
    pub checksum: i64,
    /// When it was inserted, unless Rowcall did that.
    pub inserted: Option<Timestamp>,
}

/// What is known of switches that no controller has taken note of.
#[derive(Clone, Debug, Default)]
pub struct Switches {
    /// Oldest first.
    pub log: Vec<Switch>,
    /// For every schedule on MySQL, and for none elsewhere.
    pub updates: Vec<(Text, RowUpdate)>,
}

impl Store {
    /// Enables or disables a schedule, and returns whether there is one of this id.
    pub async fn switch_schedule(&mut self, scheduleid: &str, enabled: bool) -> Result<bool> {
        let mut tx = self.begin().await?;
        let comparison = if enabled { "=" } else { "<>" };
        let sql = format!(
            "UPDATE bt_schedules SET enabled = ? \
             WHERE scheduleid = ? AND COALESCE(enabled, 1) {comparison} 0"
        );
        let has_switched = tx.execute(&sql, &args![i64::from(enabled), scheduleid]).await? > 0;
        if has_switched && tx.dialect == Dialect::MySql {
            tx.log_switch(scheduleid, enabled).await?;
        }
        // This also mends a value that is neither 0 nor 1.
        let sql = "UPDATE bt_schedules SET enabled = ? WHERE scheduleid = ?";
        let exists = tx.execute(sql, &args![i64::from(enabled), scheduleid]).await? > 0;
        tx.commit(&[]).await.map_err(Error::of_commit)?;
        Ok(exists)
    }

    /// Replaces these rows by those, and logs the switches that this makes. An edited row is
    /// deleted and inserted, which must not count as a pause.
    pub(crate) async fn swap_schedules(
        &mut self,
        old: &[ScheduleRow],
        new: &[ScheduleRow],
    ) -> Result<()> {
        // SQLite's triggers would take a swap that lasts over a second for a pause.
        let logged = match self.dialect {
            Dialect::Sqlite => {
                self.number("SELECT COALESCE(MAX(id), 0) FROM bt_switches", &[]).await?
            }
            _ => None,
        };
        self.swap_rows("bt_schedules", old, new).await?;
        if let Some(last) = logged {
            self.execute("DELETE FROM bt_switches WHERE id > ?", &args![last]).await?;
        }

        let is_enabled = |row: &ScheduleRow| row.enabled.trim() != "0";
        let before: HashMap<_, _> =
            old.iter().map(|row| (&row.scheduleid, is_enabled(row))).collect();
        for row in new {
            // A row that seems new may have been deleted since a controller last ran.
            if before.get(&row.scheduleid).copied().unwrap_or(false) != is_enabled(row) {
                self.log_switch(&row.scheduleid, is_enabled(row)).await?;
            }
        }
        Ok(())
    }

    async fn log_switch(&mut self, scheduleid: &str, enabled: bool) -> Result<()> {
        let sql = format!(
            "INSERT INTO bt_switches (scheduleid, enabled, switchtime) VALUES (?, ?, {})",
            self.dialect.now_micros()
        );
        self.execute(&sql, &args![scheduleid, i64::from(enabled)]).await.map(drop)
    }

    /// It must be read before the schedules' rows, so that those are no older than it.
    pub async fn switches(&mut self) -> Result<Switches> {
        let mut updates = Vec::new();
        // Before the log, so that an update which Rowcall has made never comes without its entry.
        if self.dialect == Dialect::MySql {
            let sql = format!(
                "SELECT scheduleid, {}, CAST(CRC32(JSON_ARRAY(nodemapid, cron, timezone, params, \
                 calendar, dayrule, misfire, overlap, enabled)) AS SIGNED), {} FROM bt_schedules",
                self.dialect.micros_of("updatetime"),
                self.dialect.micros_of("inserttime")
            );
            let read = |row: &Row| {
                let checksum = row.optional_int(2)?.unwrap_or(0);
                let time = |index| row.optional_int(index).map(|it| it.map(Timestamp));
                Ok((row.text(0)?, RowUpdate { updated: time(1)?, checksum, inserted: time(3)? }))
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
