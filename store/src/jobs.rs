//! Listings by map, for the library's `JobOperator`.

use rowcall_common::Text;
use rowcall_common::definitions::MapType;

use crate::sql::args;
use crate::{LiveStatus, Result, Store};

impl Store {
    /// The ids of the maps that are job XML.
    pub async fn job_names(&mut self) -> Result<Vec<Text>> {
        let sql = "SELECT nodemapid FROM bt_nodemap WHERE type IN (?, ?) ORDER BY 1";
        self.read(sql, &args![MapType::Jsl as i64, MapType::Xjcl as i64], |row| row.text(0)).await
    }

    pub async fn count_events_of(&mut self, map: &str) -> Result<i64> {
        let sql = "SELECT COUNT(*) FROM bt_events WHERE TRIM(nodemapid) = ?";
        Ok(self.number(sql, &args![map]).await?.unwrap_or(0))
    }

    /// A page of a map's events, newest first.
    pub async fn events_of(&mut self, map: &str, skip: u32, limit: u32) -> Result<Vec<Text>> {
        let sql = "SELECT eventid FROM bt_events WHERE TRIM(nodemapid) = ? ORDER BY id DESC LIMIT ? OFFSET ?";
        self.read(sql, &args![map, limit, skip], |row| row.text(0)).await
    }

    /// A map's events that wait or run, each with its execution.
    pub async fn unfinished_events_of(&mut self, map: &str) -> Result<Vec<(Text, u32)>> {
        // Under load, an event that has been taken may have no head in bt_runs for a second.
        let sql = "SELECT e.eventid, COALESCE(r.execution, 1) FROM bt_events e \
                   LEFT JOIN bt_runs r ON r.eventid = e.eventid AND r.part = 0 \
                   WHERE TRIM(e.nodemapid) = ? AND (r.runid IS NULL OR r.live = ?) ORDER BY e.id";
        let read = |row: &crate::sql::Row| Ok((row.text(0)?, row.int(1)? as u32));
        self.read(sql, &args![map, LiveStatus::Unfinished as i64], read).await
    }
}
