//! `bt_outcomes`: how events ended, kept from the tick that ends them until the broker has it.

use rowcall_common::{Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::packing::{self, pack, unpack};
use crate::sql::{Existing, Table, args, table};
use crate::{Result, RunPart, RunSummary, Store};

const TABLE: Table<1> = table! { bt_outcomes () payload };

const ROW_OUTCOMES: usize = 256;

/// Few rows are read at once, because one may be as large as an event's outputs.
pub(crate) const ROWS_AT_ONCE: u32 = 4;

/// How one execution of an event ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct EventOutcome {
    pub eventid: Text,
    pub start: Timestamp,
    pub summary: RunSummary,
}

/// Serializes the outcomes of the events that these parts show as ended.
pub(crate) fn rows_of(parts: &[RunPart]) -> Vec<Vec<u8>> {
    let of = |part: &RunPart| {
        let summary = part.summary.as_ref().filter(|it| it.status.has_ended())?.clone();
        Some(EventOutcome { eventid: part.eventid.clone(), start: part.start, summary })
    };
    let outcomes: Vec<_> = parts.iter().filter_map(of).collect();
    let bytes =
        |_: Option<&_>, it: &EventOutcome| it.summary.outputs.as_ref().map_or(0, String::len);
    packing::rows(&outcomes, ROW_OUTCOMES, bytes).map(pack).collect()
}

impl Store {
    pub(crate) async fn add_outcomes(&mut self, rows: &[Vec<u8>]) -> Result<()> {
        let rows: Vec<_> = rows.iter().map(|payload| args![payload]).collect();
        self.write_rows(&TABLE, Existing::Never, &rows).await
    }

    /// The ids of the oldest rows, and their outcomes in order.
    pub async fn outcomes(&mut self) -> Result<(Vec<i64>, Vec<EventOutcome>)> {
        let sql = "SELECT id, payload FROM bt_outcomes ORDER BY id LIMIT ?";
        let (mut ids, mut outcomes) = (Vec::new(), Vec::new());
        for row in self.fetch(sql, &args![ROWS_AT_ONCE]).await? {
            // The leader sets a damaged row aside.
            if let Ok(ended) = unpack::<Vec<EventOutcome>>(TABLE.name, row.bytes(1)?) {
                ids.push(row.int(0)?);
                outcomes.extend(ended);
            }
        }
        Ok((ids, outcomes))
    }

    pub async fn forget_outcomes(&mut self, ids: &[i64]) -> Result<()> {
        self.delete_rows(TABLE.name, "id", ids).await
    }
}
