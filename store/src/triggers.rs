//! Triggers: task servers store the files that they see, and the leader starts an event for each.
//!
//! The key of `bt_arrivals` makes a file count once, however many servers see it, and its rows
//! outlast a purge. A task server thus needs no right to submit events.

use rowcall_common::definitions::TriggerRow;
use rowcall_common::trigger::{Arrival, FILE_PARAM, Look, VERSION_PARAM, Watch};
use rowcall_common::{Params, Text, Timestamp};

use crate::sql::{Existing, Row, Table, args, table};
use crate::{Error, Result, Store, Topic};

const ARRIVALS: Table<7> =
    table! { bt_arrivals (triggerid, filekey) file, version, eventid, seentime, pending };
const LOOKS: Table<5> = table! { bt_looks (triggerid) looktime, server, waiting, fault };
const EVENTS: Table<4> = table! { bt_events (eventid) nodemapid, params, description };

const EVENTS_PER_TRANSACTION: usize = 256;

/// What has happened for a trigger.
#[derive(Clone, Debug, Default)]
pub struct TriggerActivity {
    /// The latest look, without its arrivals.
    pub look: Option<(Timestamp, Look)>,
    /// The latest file that has had an event, with that event.
    pub last: Option<(Text, Text)>,
    /// The files whose events are yet to start.
    pub pending: i64,
}

impl Store {
    pub(crate) async fn watches(&mut self) -> Result<Vec<Watch>> {
        let watch = |TriggerRow { triggerid, watch, params, .. }| Watch {
            triggerid,
            task: watch.trim().into(),
            params,
        };
        Ok(self.triggers().await?.into_iter().filter(TriggerRow::is_enabled).map(watch).collect())
    }

    /// Enables or disables a trigger, and returns whether there is one of this id.
    pub async fn switch_trigger(&mut self, triggerid: &str, enabled: bool) -> Result<bool> {
        let mut tx = self.begin().await?;
        let sql = "UPDATE bt_triggers SET enabled = ? WHERE triggerid = ?";
        let exists = tx.execute(sql, &args![i64::from(enabled), triggerid]).await? > 0;
        tx.commit(&[]).await.map_err(Error::of_commit)?;
        Ok(exists)
    }

    pub(crate) async fn store_look(&mut self, look: &Look) -> Result<()> {
        let Look { triggerid, server, arrivals, waiting, fault } = look;
        let now = self.database.clock().now().0;
        let eventids: Vec<_> = arrivals.iter().map(|it| it.eventid(triggerid)).collect();
        // The times differ, so that the events start in the order of the files.
        let rows: Vec<_> = (arrivals.iter().zip(&eventids).zip(now..))
            .map(|((it, eventid), time)| {
                args![triggerid, &it.key, &it.file, &it.version, eventid, time, 1_i64]
            })
            .collect();
        let mut tx = self.begin().await?;
        // This row comes first, so that servers which see the same files take turns.
        let row = args![triggerid, now, server, waiting.as_deref(), fault.as_deref()];
        tx.write_rows(&LOOKS, Existing::Replace, &[row]).await?;
        tx.write_rows(&ARRIVALS, Existing::Keep, &rows).await?;
        tx.commit(&[]).await
    }

    /// Inserts events for some of the files that have arrived for enabled triggers. Returns whether
    /// there may be more. It is safe to repeat, also in several processes at once.
    pub async fn start_arrivals(&mut self) -> Result<bool> {
        let sql = format!(
            "SELECT a.triggerid, a.filekey, a.file, a.eventid, t.nodemapid, t.params, a.version \
             FROM bt_arrivals a JOIN bt_triggers t ON t.triggerid = a.triggerid \
             WHERE a.pending = 1 AND COALESCE(TRIM({}), '') <> '0' \
             ORDER BY a.seentime LIMIT {EVENTS_PER_TRANSACTION}",
            self.phrases.text_of("t.enabled")
        );
        let rows = self.fetch(&sql, &[]).await?;
        if rows.is_empty() {
            return Ok(false);
        }
        let mut tx = self.begin().await?;
        for row in &rows {
            let arrival = Arrival { key: row.text(1)?, file: row.text(2)?, version: row.text(6)? };
            let take = "UPDATE bt_arrivals SET pending = 0 \
                        WHERE triggerid = ? AND filekey = ? AND pending = 1";
            if tx.execute(take, &args![&row.text(0)?, &arrival.key]).await? > 0 {
                let (eventid, map) = (row.text(3)?, row.text(4)?);
                let params = with_file(&row.text(5)?, &arrival);
                let event = args![&eventid, map.trim(), &params, &arrival.file];
                tx.write_rows(&EVENTS, Existing::Keep, &[event]).await?;
            }
        }
        tx.commit(&[Topic::Inputs]).await?;
        Ok(rows.len() == EVENTS_PER_TRANSACTION)
    }

    pub async fn trigger_activity(&mut self, triggerid: &str) -> Result<TriggerActivity> {
        let id = &args![triggerid];
        let sql = "SELECT looktime, server, waiting, fault FROM bt_looks WHERE triggerid = ?";
        let read = |row: &Row| {
            let (waiting, fault) = (row.optional_text(2)?, row.optional_text(3)?);
            let (triggerid, server, arrivals) = (triggerid.into(), row.text(1)?, Vec::new());
            Ok((row.time(0)?, Look { triggerid, server, arrivals, waiting, fault }))
        };
        let look = self.read(sql, id, read).await?.pop();
        let sql = "SELECT file, eventid FROM bt_arrivals WHERE pending = 0 AND triggerid = ? \
                   ORDER BY seentime DESC LIMIT 1";
        let last = self.read(sql, id, |row| Ok((row.text(0)?, row.text(1)?))).await?.pop();
        let sql = "SELECT COUNT(*) FROM bt_arrivals WHERE pending = 1 AND triggerid = ?";
        Ok(TriggerActivity { look, last, pending: self.number(sql, id).await?.unwrap_or(0) })
    }
}

/// Faulty parameters stay as they are, so that the event is rejected for them, and raises an alert.
fn with_file(params: &str, arrival: &Arrival) -> String {
    let Ok(mut parsed) = params.parse::<Params>() else { return params.to_owned() };
    parsed.set(FILE_PARAM, arrival.file.clone());
    parsed.set(VERSION_PARAM, arrival.version.clone());
    parsed.to_json()
}
