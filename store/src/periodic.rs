//! The reads and writes of the leader's periodic work: firings, deadlines and alerts.

use std::collections::BTreeMap;

use rowcall_common::exchange::ServerState;
use rowcall_common::{Text, Timestamp};

use crate::sql::{Existing, Table, args, table};
use crate::{FiringRow, GeneratedEvent, Result, Store};

const ALERTS: Table<2> = table! { bt_alerts (id) state };

/// The effects of a tick that no input has caused.
#[derive(Debug, Default)]
pub struct PeriodicWrites {
    pub events: Vec<GeneratedEvent>,
    /// Queued firings whose turn has come.
    pub released: Vec<(Text, Timestamp)>,
    pub firings: Vec<FiringRow>,
    /// Each schedule's new cursor, or `None` if the schedule is gone.
    pub cursors: BTreeMap<Text, Option<String>>,
    /// The ids of the rows of `bt_switches` that the cursors have consumed.
    pub toggles: Vec<i64>,
    /// Ids in `bt_events`, each with the start of its deadline and whether an alert has been
    /// raised.
    pub deadlines: Vec<(i64, Timestamp, bool)>,
    /// The new state of `bt_alerts`.
    pub alerts: Option<String>,
    /// Lost processes for which an alert has been raised.
    pub alerted_servers: Vec<Text>,
}

impl PeriodicWrites {
    /// The other fields change only together with one of these.
    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
            && self.toggles.is_empty()
            && self.deadlines.is_empty()
            && self.alerts.is_none()
            && self.alerted_servers.is_empty()
    }
}

impl Store {
    /// The maps that have a `deadline` or a `due`, each with those columns.
    pub async fn deadlines(&mut self) -> Result<Vec<[Text; 3]>> {
        let [deadline, due] = ["deadline", "due"].map(|it| self.phrases.text_of(it));
        let sql = format!(
            "SELECT nodemapid, {deadline}, {due} FROM bt_nodemap \
             WHERE deadline IS NOT NULL OR due IS NOT NULL"
        );
        self.read(&sql, &[], |row| Ok([row.text(0)?, row.text(1)?, row.text(2)?])).await
    }

    /// The id, name and host of each lost process for which no alert has been raised.
    pub async fn unalerted_losses(&mut self) -> Result<Vec<[Text; 3]>> {
        let sql = "SELECT serverid, name, host FROM bt_servers WHERE state = ? AND told IS NULL";
        self.read(sql, &args![ServerState::Lost.as_str()], |row| {
            Ok([row.text(0)?, row.text(1)?, row.text(2)?])
        })
        .await
    }

    pub(crate) async fn write_periodic(&mut self, writes: &PeriodicWrites) -> Result<()> {
        // An event that somebody has submitted under a firing's id takes the place of the firing.
        self.add_events(writes.events.iter(), Existing::Keep).await?;
        self.release_firings(&writes.released).await?;
        self.write_firings(&writes.firings, Existing::Replace).await?;
        self.write_cursors(&writes.cursors).await?;
        self.delete_rows("bt_switches", "id", &writes.toggles).await?;
        for alike in writes.deadlines.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2)) {
            let (_, since, is_late) = alike[0];
            let ids: Vec<_> = alike.iter().map(|(id, ..)| *id).collect();
            self.update_events(
                "since = ?",
                &args![if is_late { -since.0 } else { since.0 }],
                &ids,
                None,
            )
            .await?;
        }
        if let Some(state) = &writes.alerts {
            self.write_rows(&ALERTS, Existing::Replace, &[args![1_i64, state]]).await?;
        }
        for serverid in &writes.alerted_servers {
            self.write("UPDATE bt_servers SET told = 1 WHERE serverid = ?", &args![serverid])
                .await?;
        }
        Ok(())
    }
}
