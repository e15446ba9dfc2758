//! `bt_tallies`: how much had ever ended, as of each of the latest minutes in which anything did.
//!
//! The counts are written beside the ticks and not in them, so a controller that is killed loses
//! those of its last half second. Nothing but charts and metrics rests on them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowcall_common::Timestamp;
use rowcall_common::tally::Tally;

use crate::sql::{Existing, Row, Table, args};
use crate::{Result, Store};

const TABLE: Table<3> =
    Table { name: "bt_tallies", columns: ["minute", "counts", "total"], keys: 1 };

const KEPT_ROWS: u32 = 100;
const MINUTE: i64 = 60_000_000;

/// What this process's ticks have counted since it last wrote.
#[derive(Clone, Default)]
pub(crate) struct Unwritten(Arc<Mutex<Tally>>);

impl Unwritten {
    pub fn add(&self, tally: &Tally) {
        self.lock().add(tally);
    }

    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// The latest tallies, newest first, each with the start of its minute. A damaged one is left out.
    pub async fn tallies(&mut self, limit: u32) -> Result<Vec<(Timestamp, Tally)>> {
        let sql = "SELECT minute, counts FROM bt_tallies ORDER BY minute DESC LIMIT ?";
        let read =
            |row: &Row| Ok(Some(row.time(0)?).zip(serde_json::from_slice(row.bytes(1)?).ok()));
        Ok(self.read(sql, &args![limit], read).await?.into_iter().flatten().collect())
    }

    /// Adds what this process has counted. A failure here must hold up nothing else.
    pub async fn write_tally(&mut self) {
        let has_counts = self.database.unwritten.lock().total() > 0;
        if has_counts && let Err(error) = self.add_unwritten().await {
            tracing::debug!("cannot write the counts for the metrics: {error}");
        }
    }

    async fn add_unwritten(&mut self) -> Result<()> {
        let (latest, mut tally) = self.tallies(2).await?.into_iter().next().unwrap_or_default();
        tally.add(&std::mem::take(&mut self.database.unwritten.lock()));
        let minute = (self.database.clock().now().0 / MINUTE * MINUTE).max(latest.0);
        let counts = serde_json::to_string(&tally).expect("numbers are always JSON");
        let row = args![minute, &counts, tally.total() as i64];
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
