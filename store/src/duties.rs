//! What a leader does by the clock: firings, deadlines and alerts.

use std::collections::BTreeMap;

use rowcall_common::exchange::ServerState;
use rowcall_common::{Text, Timestamp};

use crate::sql::{Existing, Phrases, Table, args};
use crate::{Firings, OwnEvent, Result, Store};

const ALERTS: Table<2> = Table { name: "bt_alerts", columns: ["id", "state"], keys: 1 };

/// The effects of a tick that no input has caused.
#[derive(Debug, Default)]
pub struct Duties {
    pub events: Vec<OwnEvent>,
    /// Queued firings whose turn has come.
    pub released: Vec<(Text, Timestamp)>,
    pub firings: Vec<Firings>,
    /// A schedule that is gone has no state.
    pub cursors: BTreeMap<Text, Option<String>>,
    /// Ids in `bt_switches`, of the rows that the cursors have taken note of.
    pub switches: Vec<i64>,
    /// Ids in `bt_events`, each with the time from which its deadline counts and whether that has
    /// been told as missed.
    pub deadlines: Vec<(i64, Timestamp, bool)>,
    /// The new state of `bt_alerts`.
    pub alerts: Option<String>,
    /// Processes whose loss has been told.
    pub told_servers: Vec<Text>,
}

impl Duties {
    /// All else comes with one of these.
    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
            && self.switches.is_empty()
            && self.deadlines.is_empty()
            && self.alerts.is_none()
            && self.told_servers.is_empty()
    }
}

impl Store {
    pub async fn alerts(&mut self) -> Result<Option<String>> {
        Ok(self
            .read("SELECT state FROM bt_alerts WHERE id = 1", &[], |row| row.string(0))
            .await?
            .pop())
    }

    /// The maps that have a `deadline`, each with that column.
    pub async fn deadlines(&mut self) -> Result<Vec<(Text, Text)>> {
        let deadline = self.dialect.text_of("deadline");
        let sql =
            format!("SELECT nodemapid, {deadline} FROM bt_nodemap WHERE deadline IS NOT NULL");
        self.read(&sql, &[], |row| Ok((row.text(0)?, row.text(1)?))).await
    }

    /// The id, name and host of each process whose loss has not been told.
    pub async fn untold_losses(&mut self) -> Result<Vec<[Text; 3]>> {
        let sql = "SELECT serverid, name, host FROM bt_servers WHERE state = ? AND told IS NULL";
        self.read(sql, &args![ServerState::Lost.as_str()], |row| {
            Ok([row.text(0)?, row.text(1)?, row.text(2)?])
        })
        .await
    }

    pub(crate) async fn write_duties(&mut self, duties: &Duties) -> Result<()> {
        // Somebody may have submitted a firing's id by hand, which then stands for it.
        self.add_events(duties.events.iter(), Existing::Keep).await?;
        self.release_firings(&duties.released).await?;
        self.write_firings(&duties.firings, Existing::Replace).await?;
        self.write_cursors(&duties.cursors).await?;
        self.delete_switches(&duties.switches).await?;
        for alike in duties.deadlines.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2)) {
            let (_, since, is_late) = alike[0];
            let ids: Vec<_> = alike.iter().map(|(id, ..)| *id).collect();
            self.update_events("since = ?", &args![if is_late { -since.0 } else { since.0 }], &ids)
                .await?;
        }
        if let Some(state) = &duties.alerts {
            self.write_rows(&ALERTS, Existing::Replace, &[args![1_i64, state]]).await?;
        }
        for serverid in &duties.told_servers {
            self.write("UPDATE bt_servers SET told = 1 WHERE serverid = ?", &args![serverid])
                .await?;
        }
        Ok(())
    }
}
