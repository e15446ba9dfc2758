//! `bt_switches`: a log of when schedules were disabled and enabled.
//!
//! On PostgreSQL and SQLite, triggers log every UPDATE, every DELETE, and an INSERT that undoes a
//! DELETE. MySQL has no triggers, because creating one needs SUPER where binary logging is on.
//! There Rowcall logs its own changes, and others show only in `updatetime` and `inserttime`.

use std::collections::HashMap;

use rowcall_common::definitions::ScheduleRow;
use rowcall_common::{Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::sql::{Row, args};
use crate::{Dialect, Error, Result, Store};

/// A row of `bt_switches`.
#[derive(Clone, Debug)]
pub struct ScheduleToggle {
    pub id: i64,
    pub scheduleid: Text,
    pub enabled: bool,
    pub time: Timestamp,
}

/// What MySQL records of the changes to a schedule's row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowUpdate {
    /// When an UPDATE last changed it.
    pub updated: Option<Timestamp>,
    /// A checksum of the row's values.
    pub checksum: i64,
    /// When it was inserted, unless Rowcall did that.
    pub inserted: Option<Timestamp>,
}

/// The toggles that no controller has consumed yet.
#[derive(Clone, Debug, Default)]
pub struct ScheduleToggles {
    /// Oldest first.
    pub log: Vec<ScheduleToggle>,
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
        let has_changed = tx.execute(&sql, &args![i64::from(enabled), scheduleid]).await? > 0;
        if has_changed && !tx.phrases.has_triggers {
            tx.log_toggle(scheduleid, enabled).await?;
        }
        // This also mends a value that is neither 0 nor 1.
        let sql = "UPDATE bt_schedules SET enabled = ? WHERE scheduleid = ?";
        let exists = tx.execute(sql, &args![i64::from(enabled), scheduleid]).await? > 0;
        tx.commit(&[]).await.map_err(Error::of_commit)?;
        Ok(exists)
    }

    /// Replaces the rows `old` by `new`, and logs the schedules that this enables or disables. An
    /// edited row is deleted and inserted, which must not count as a pause.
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
            Dialect::Postgres | Dialect::MySql => None,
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
                self.log_toggle(&row.scheduleid, is_enabled(row)).await?;
            }
        }
        Ok(())
    }

    async fn log_toggle(&mut self, scheduleid: &str, enabled: bool) -> Result<()> {
        let sql = format!(
            "INSERT INTO bt_switches (scheduleid, enabled, switchtime) VALUES (?, ?, {})",
            self.phrases.now_micros
        );
        self.execute(&sql, &args![scheduleid, i64::from(enabled)]).await.map(drop)
    }

    /// Call this before reading the schedules' rows, so that the rows are no older than the log.
    pub async fn schedule_toggles(&mut self) -> Result<ScheduleToggles> {
        let mut updates = Vec::new();
        // Read these before the log, so that an update by Rowcall never appears without its entry.
        if !self.phrases.has_triggers {
            let sql = format!(
                "SELECT scheduleid, {}, CAST(CRC32(JSON_ARRAY(nodemapid, cron, timezone, params, \
                 calendar, dayrule, misfire, overlap, enabled)) AS SIGNED), {} FROM bt_schedules",
                self.phrases.micros_of("updatetime"),
                self.phrases.micros_of("inserttime")
            );
            let read = |row: &Row| {
                let (updated, inserted) = (row.optional_time(1)?, row.optional_time(3)?);
                Ok((row.text(0)?, RowUpdate { updated, checksum: row.int(2)?, inserted }))
            };
            updates = self.read(&sql, &[], read).await?;
        }
        let sql = "SELECT id, scheduleid, enabled, switchtime FROM bt_switches ORDER BY id";
        let read = |row: &Row| {
            let (id, scheduleid) = (row.int(0)?, row.text(1)?);
            Ok(ScheduleToggle { id, scheduleid, enabled: row.int(2)? != 0, time: row.time(3)? })
        };
        Ok(ScheduleToggles { log: self.read(sql, &[], read).await?, updates })
    }
}
