//! The rows of `bt_purges` that tell task servers which commit records to delete from a source,
//! and which whole logs from a host or a location.

use rowcall_common::{RunId, Text};

use crate::sql::{Row, args};
use crate::{Result, Store};

/// How many rows one statement reads.
const BATCH: u32 = 1000;

/// A purged event whose commit records are still in a source.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Purge {
    run: RunId,
    pub runkey: Text,
}

impl Store {
    /// Some of the purges that wait for this source.
    pub async fn purges(&mut self, source: &str) -> Result<Vec<Purge>> {
        let sql = "SELECT runid, runkey FROM bt_purges WHERE source = ? ORDER BY runid LIMIT ?";
        let read = |row: &Row| Ok(Purge { run: row.int(0)?, runkey: row.text(1)? });
        self.read(sql, &args![source, BATCH], read).await
    }

    /// Forgets purges whose commit records are gone.
    pub async fn finish_purges(&mut self, source: &str, purges: &[Purge]) -> Result<()> {
        let runs: Vec<_> = purges.iter().map(|purge| purge.run).collect();
        let sql = "DELETE FROM bt_purges WHERE source = ? AND runid IN (?)";
        self.execute(sql, &args![source, &runs[..]]).await.map(drop)
    }
}
