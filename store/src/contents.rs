//! What the internal tables really hold, for the leader to compare with what it expects.
//!
//! Every other reader skips a row that it cannot decode, so that one row never stops the work.
//! These operations find such rows, and the leader sets them aside.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::counters::Counters;
use rowcall_common::exchange::Server;
use rowcall_common::firing::{self, FiringState};
use rowcall_common::task::{AttemptRef, Effect, Report, Signal, Task};
use rowcall_common::{RunId, Text, Timestamp};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::damage::KeyValue;
use crate::events::SCHEDULE_LANE;
use crate::outcomes::ROWS_AT_ONCE;
use crate::packing::{unpack, unpack_tasks};
use crate::sql::{Existing, Row, args};
use crate::{Damage, Error, EventOutcome, FiringRow, LiveStatus, Result, Store};

const ROWS_PER_PAGE: u32 = 64;
const EVENTS_PER_PAGE: u32 = 5000;
const LATEST_EVENTS: u32 = 500;

#[derive(Debug, Default)]
pub struct TableContents {
    /// Every attempt that is ready, claimed or reported, sorted.
    pub attempts: Vec<AttemptRef>,
    /// The attempts that are ready.
    pub ready: Vec<AttemptRef>,
    /// The attempts that are claimed, each with its event.
    pub claimed: Vec<(AttemptRef, Text)>,
    /// The runs that have a row in `bt_signals`.
    pub signalled: BTreeSet<RunId>,
    /// The runs that have rows in `bt_values`.
    pub with_values: Vec<RunId>,
    /// How many events `bt_runs` has as unfinished.
    pub unfinished: usize,
    /// What an attempt at a task of each name may leave behind, as the task servers announce it.
    pub effects: BTreeMap<Text, Effect>,
    pub damage: Vec<Damage>,
}

/// The stored state of schedules and alerts, as JSON, and which of its rows are damaged.
pub struct PeriodicState {
    pub cursors: Vec<(Text, String)>,
    pub alerts: Option<String>,
    pub damage: Vec<Damage>,
}

impl TableContents {
    pub fn has(&self, attempt: &AttemptRef) -> bool {
        self.attempts.binary_search(attempt).is_ok()
    }

    /// Decodes a row's value, or else adds the row to `damage`.
    fn decode<T>(
        &mut self,
        (table, key): (&'static str, &[(&'static str, KeyValue)]),
        content: &[u8],
        read: impl Fn(&'static str, &[u8]) -> Result<T>,
    ) -> Option<T> {
        let note = |error: Error| self.damage.push(Damage::new(table, key, error.cause(), content));
        read(table, content).map_err(note).ok()
    }
}

fn from_json<T: DeserializeOwned>(table: &'static str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| Error::damaged(table, cause))
}

fn number(column: &'static str, row: &Row, index: usize) -> Result<(&'static str, KeyValue)> {
    Ok((column, KeyValue::Number(row.int(index)?)))
}

fn text(column: &'static str, row: &Row, index: usize) -> Result<(&'static str, KeyValue)> {
    Ok((column, KeyValue::Text(row.text(index)?)))
}

impl Store {
    /// No tick may commit during this call. An attempt can then only move from `bt_tasks` to
    /// `bt_claims` to `bt_taskinfos`, so reading them in this order finds it even if it moves.
    pub async fn contents(&mut self) -> Result<TableContents> {
        let mut all = TableContents::default();
        self.read_pages(("bt_tasks", "place"), &mut all, unpack_tasks, |all, tasks| {
            all.ready.extend(tasks.iter().map(Task::id));
        })
        .await?;
        all.attempts = all.ready.clone();
        for row in self.fetch("SELECT serverid, exchange, payload FROM bt_claims", &[]).await? {
            let key = [text("serverid", &row, 0)?, number("exchange", &row, 1)?];
            let tasks = all.decode(("bt_claims", &key), row.bytes(2)?, unpack_tasks);
            all.claimed.extend(tasks.iter().flatten().map(|it| (it.id(), it.work.eventid.clone())));
        }
        all.attempts.extend(all.claimed.iter().map(|(attempt, _)| *attempt));
        self.read_pages(("bt_taskinfos", "id"), &mut all, unpack::<Vec<Report>>, |all, reports| {
            all.attempts.extend(reports.iter().map(|report| report.id));
        })
        .await?;
        all.attempts.sort_unstable();

        for row in self.fetch("SELECT runid, payload FROM bt_signals", &[]).await? {
            let key = [number("runid", &row, 0)?];
            if all.decode(("bt_signals", &key), row.bytes(1)?, unpack::<Vec<Signal>>).is_some() {
                all.signalled.insert(row.int(0)?);
            }
        }
        // If several servers define a name, the one that started last counts.
        let sql = "SELECT serverid, profile FROM bt_servers ORDER BY starttime";
        for row in self.fetch(sql, &[]).await? {
            let key = [text("serverid", &row, 0)?];
            let server = all.decode(("bt_servers", &key), row.bytes(1)?, from_json::<Server>);
            all.effects.extend(server.into_iter().flat_map(|server| server.catalog));
        }
        // Only the rows that are published next can hold the others up.
        let sql = "SELECT id, payload FROM bt_outcomes ORDER BY id LIMIT ?";
        for row in self.fetch(sql, &args![ROWS_AT_ONCE]).await? {
            let key = [number("id", &row, 0)?];
            all.decode(("bt_outcomes", &key), row.bytes(1)?, unpack::<Vec<EventOutcome>>);
        }
        for row in self.fetch("SELECT minute, counts FROM bt_tallies", &[]).await? {
            let key = [number("minute", &row, 0)?];
            all.decode(("bt_tallies", &key), row.bytes(1)?, from_json::<Counters>);
        }
        let sql = "SELECT DISTINCT runid FROM bt_values";
        all.with_values = self.read(sql, &[], |row| row.int(0)).await?;
        all.unfinished = self.count_live(LiveStatus::Unfinished, u32::MAX).await? as usize;
        Ok(all)
    }

    /// Reads every `payload` of a table whose key is one number.
    async fn read_pages<T>(
        &mut self,
        (table, column): (&'static str, &'static str),
        all: &mut TableContents,
        read: impl Fn(&'static str, &[u8]) -> Result<T> + Copy,
        take: impl Fn(&mut TableContents, T),
    ) -> Result<()> {
        let sql =
            format!("SELECT {column}, payload FROM {table} WHERE {column} > ? ORDER BY 1 LIMIT ?");
        let mut after = i64::MIN;
        loop {
            let rows = self.fetch(&sql, &args![after, ROWS_PER_PAGE]).await?;
            for row in &rows {
                after = row.int(0)?;
                let key = [number(column, row, 0)?];
                if let Some(entries) = all.decode((table, &key), row.bytes(1)?, read) {
                    take(all, entries);
                }
            }
            if rows.len() < ROWS_PER_PAGE as usize {
                return Ok(());
            }
        }
    }

    /// Reads the tables that a leader reads only when it takes over.
    pub async fn periodic_state(&mut self) -> Result<PeriodicState> {
        let (mut all, mut cursors, mut alerts) = (TableContents::default(), Vec::new(), None);
        for row in self.fetch("SELECT scheduleid, state FROM bt_cursors", &[]).await? {
            let key = [text("scheduleid", &row, 0)?];
            all.decode(("bt_cursors", &key), row.bytes(1)?, from_json::<IgnoredAny>);
            cursors.push((row.text(0)?, row.string(1)?));
        }
        for row in self.fetch("SELECT id, state FROM bt_alerts", &[]).await? {
            let key = [number("id", &row, 0)?];
            all.decode(("bt_alerts", &key), row.bytes(1)?, from_json::<IgnoredAny>);
            if row.int(0)? == 1 {
                alerts = Some(row.string(1)?);
            }
        }
        let sql = "SELECT outcome, scheduleid, firsttime FROM bt_firings WHERE outcome = 'QUEUED'";
        for row in self.fetch(sql, &[]).await? {
            if firing::instant(&row.text(2)?).is_none() {
                let key = [
                    text("outcome", &row, 0)?,
                    text("scheduleid", &row, 1)?,
                    text("firsttime", &row, 2)?,
                ];
                all.damage.push(Damage::new("bt_firings", key, "its time is malformed", &[]));
            }
        }
        Ok(PeriodicState { cursors, alerts, damage: all.damage })
    }

    /// Restores the rows of `bt_firings` that were deleted while their events were still queued. No
    /// tick may commit during this call.
    pub async fn requeue_firings(&mut self) -> Result<()> {
        let by_index = self.phrases.by_index("bt_events_waiting");
        let waiting = format!("FROM bt_events {by_index} WHERE lane = '{SCHEDULE_LANE}'");
        let counts = format!(
            "(SELECT COUNT(*) {waiting}), (SELECT COUNT(*) FROM bt_firings WHERE outcome = 'QUEUED')"
        );
        let [events, firings] = self.numbers(&counts, &[]).await?;
        if events <= firings {
            return Ok(());
        }
        tracing::warn!(
            "rows of bt_firings have been deleted; the firings that wait are queued again"
        );
        let eventids =
            self.read(&format!("SELECT eventid {waiting}"), &[], |row| row.text(0)).await?;
        let firings = eventids.iter().filter_map(|id| firing::of_event(id));
        let firings: Vec<_> =
            firings.map(|(id, at)| FiringRow::one(FiringState::Queued, id, at)).collect();
        self.write_firings(&firings, Existing::Keep).await
    }

    /// When a controller last took an event. This reads all of `bt_events`.
    pub async fn last_taken(&mut self) -> Result<Option<Timestamp>> {
        let sql = format!(
            "SELECT {} FROM bt_events WHERE due IS NULL",
            self.phrases.micros_of("MAX(rectime)")
        );
        Ok(self.number(&sql, &[]).await?.map(Timestamp))
    }

    /// Searches the next page of `bt_events` after the id `after` for events that were taken since
    /// a time and that `bt_runs` lacks. Returns the last id of the page, and those events.
    pub async fn events_without_runs(
        &mut self,
        after: i64,
        since: Timestamp,
    ) -> Result<Option<(i64, Vec<Text>)>> {
        let sql =
            "SELECT MAX(id) FROM (SELECT id FROM bt_events WHERE id > ? ORDER BY id LIMIT ?) page";
        let Some(last) = self.number(sql, &args![after, EVENTS_PER_PAGE]).await? else {
            return Ok(None);
        };
        let taken = self.phrases.micros_of("rectime");
        let sql = format!(
            "SELECT eventid FROM bt_events e WHERE id > ? AND id <= ? AND {taken} >= ? AND {} ORDER BY id",
            self.lacks_run()
        );
        let eventids = self.read(&sql, &args![after, last, since.0], |row| row.text(0)).await?;
        Ok(Some((last, eventids)))
    }

    /// Among the latest rows of `bt_events`, the events that were taken before a time and that
    /// `bt_runs` lacks, latest first.
    pub async fn latest_events_without_runs(&mut self, before: Timestamp) -> Result<Vec<Text>> {
        let sql = format!(
            "SELECT eventid FROM (SELECT id, eventid, rectime, lane, due FROM bt_events \
             ORDER BY id DESC LIMIT {LATEST_EVENTS}) e WHERE {} < ? AND {} ORDER BY id DESC",
            self.phrases.micros_of("rectime"),
            self.lacks_run()
        );
        self.read(&sql, &args![before.0], |row| row.text(0)).await
    }

    /// A SQL condition that the row `e` of `bt_events` has been taken and has no head in `bt_runs`.
    fn lacks_run(&self) -> String {
        format!(
            "lane IS NULL AND due IS NULL AND (SELECT COUNT(*) FROM bt_runs r \
             WHERE r.eventid = e.eventid AND r.part + 0 = 0 AND NOT ({})) = 0",
            self.is_successor("r.endtime")
        )
    }
}
