//! Gives events their values of `unique_by`, in the order in which the events were taken.

use std::collections::HashMap;

use rowcall_common::{RunId, Text, Timestamp};
use rowcall_store::UniqueRow;

use super::Engine;

/// The runs that wait for their values, each with the row that it wants, or why it can have none.
pub(crate) type WantedKeys = Vec<(RunId, Result<UniqueRow, String>)>;

impl Engine {
    pub fn wanted_keys(&mut self) -> WantedKeys {
        let ids = std::mem::take(&mut self.awaiting_keys).into_iter();
        let runs = ids.filter_map(|id| self.run(id)).filter(|run| run.awaits_key());
        runs.map(|run| (run.identity.id, run.unique_row())).collect()
    }

    /// `owners` has the rows that `bt_uniques` holds for those keys, with all earlier ticks committed.
    pub fn settle_keys(
        &mut self,
        wanted: WantedKeys,
        mut owners: HashMap<Text, UniqueRow>,
        now: Timestamp,
    ) {
        for (id, row) in wanted {
            let row = match row {
                Ok(row) => row,
                Err(cause) => {
                    self.touch(id).into_iter().for_each(|run| run.refuse(&cause, now));
                    continue;
                }
            };
            let owner = owners.entry(row.key.clone()).or_insert_with(|| {
                self.tick.uniques.claimed.push(row.clone());
                row.clone()
            });
            self.touch(id).into_iter().for_each(|run| run.settle_key(&row, owner, now));
        }
    }
}
