//! `bt_tallies`: running totals of ended events and tasks, with a row for each recent minute in
//! which any ended.
//!
//! The counters are written outside the ticks, so a controller that is killed loses the last half
//! second. Only charts and metrics use them.

use rowcall_common::Timestamp;
use rowcall_common::counters::Counters;

use crate::sql::{Existing, Row, Table, args, table};
use crate::{Result, Store};

const TABLE: Table<3> = table! { bt_tallies (minute) counts, total };

const KEPT_ROWS: u32 = 100;
const MINUTE: i64 = 60_000_000;

impl Store {
    /// The latest totals, newest first, each with its minute. Damaged rows are skipped.
    pub async fn counters(&mut self, limit: u32) -> Result<Vec<(Timestamp, Counters)>> {
        let sql = "SELECT minute, counts FROM bt_tallies ORDER BY minute DESC LIMIT ?";
        let read =
            |row: &Row| Ok(Some(row.time(0)?).zip(serde_json::from_slice(row.bytes(1)?).ok()));
        Ok(self.read(sql, &args![limit], read).await?.into_iter().flatten().collect())
    }

    /// Adds what this process has counted. A failure is only logged, so that it holds nothing up.
    pub async fn write_counters(&mut self) {
        let has_counts = self.database.unwritten_counts().total() > 0;
        if has_counts && let Err(error) = self.add_unwritten().await {
            tracing::debug!("cannot write the counts for the metrics: {error}");
        }
    }

    async fn add_unwritten(&mut self) -> Result<()> {
        let (latest, mut counters) = self.counters(2).await?.into_iter().next().unwrap_or_default();
        counters.add(&std::mem::take(&mut *self.database.unwritten_counts()));
        let minute = (self.database.clock().now().0 / MINUTE * MINUTE).max(latest.0);
        let counts = serde_json::to_string(&counters).expect("numbers are always JSON");
        let row = args![minute, &counts, counters.total() as i64];
        self.write_rows(&TABLE, Existing::ReplaceSmaller, &[row]).await?;
        if minute > latest.0 {
            let sql = "SELECT minute FROM bt_tallies ORDER BY minute DESC LIMIT 1 OFFSET ?";
            if let Some(old) = self.number(sql, &args![KEPT_ROWS]).await? {
                self.execute("DELETE FROM bt_tallies WHERE minute <= ?", &args![old]).await?;
            }
        }
        Ok(())
    }
}
