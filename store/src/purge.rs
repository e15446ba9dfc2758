//! Deleting the history of events that have ended, in small batches beside live work.
//!
//! One transaction deletes an event's head, its row and its commands, and records in `bt_purges`
//! what remains. Any later purge deletes the remainder, so a purge can be interrupted.

use std::collections::BTreeMap;

use rowcall_common::exchange::{ServerState, WholeLog};
use rowcall_common::task::run_key;
use rowcall_common::{EventStatus, RunId, Text, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::sql::{Arg, Existing, Row, Table, args, table};
use crate::task_logs::read_whole;
use crate::{Dialect, Result, Store};

const PURGES: Table<3> = table! { bt_purges (source, runid) runkey };

/// The `source` that stands for an event's own history.
const HISTORY: &str = "";

/// A fixed size, so that the statements that list them are prepared once.
const EVENTS_PER_BATCH: usize = 256;
const ROWS_PER_BATCH: u64 = 2000;

/// Which events to purge. An event that has not ended is never purged.
#[derive(Clone, Debug, Default)]
pub struct PurgeFilter {
    pub ended_before: Option<Timestamp>,
    /// Just this event, however it ended.
    pub eventid: Option<Text>,
    /// Also those that are `FAILED`, `STOPPED` or `REJECTED`, which could still be restarted.
    pub failed_too: bool,
    /// Spares the rows of lost processes until their alerts have been raised.
    pub keeps_unalerted_losses: bool,
}

struct Head {
    run: RunId,
    eventid: Text,
    start: Timestamp,
    status: Option<EventStatus>,
    end: Option<Timestamp>,
    state: HeadState,
}

/// The keys of a head's state that a purge needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct HeadState {
    salt: u64,
    sources: Vec<Text>,
    /// Such an event is never purged, since an operator has yet to decide about its lost task.
    held_locks: Vec<IgnoredAny>,
}

/// Where an event's tasks have left commit records and skipped records.
pub struct EventSources {
    pub run_key: String,
    /// The sources of the tasks that have reported.
    pub sources: Vec<Text>,
    pub has_ended: bool,
    pub holds_locks: bool,
}

const HEADS: &str = "SELECT runid, eventid, starttime, status, endtime, state FROM bt_runs";

fn read_head(row: &Row) -> Result<Head> {
    Ok(Head {
        run: row.int(0)?,
        eventid: row.text(1)?,
        start: row.time(2)?,
        status: EventStatus::parse(&row.text(3)?),
        end: row.optional_time(4)?,
        state: serde_json::from_slice(row.bytes(5)?).unwrap_or_default(),
    })
}

impl Head {
    fn is_closed(&self) -> bool {
        matches!(self.status, Some(EventStatus::Completed | EventStatus::Abandoned))
    }
}

impl PurgeFilter {
    fn covers(&self, head: &Head) -> bool {
        let in_time = |end| self.ended_before.is_none_or(|before| end < before);
        head.end.is_some_and(in_time)
            && head.state.held_locks.is_empty()
            && (head.is_closed() || self.failed_too || self.eventid.is_some())
    }
}

impl Store {
    /// `None` unless the event has been taken.
    pub async fn event_sources(&mut self, eventid: &str) -> Result<Option<EventSources>> {
        let sql = format!("{HEADS} WHERE eventid = ? AND part = 0");
        Ok(self.read(&sql, &args![eventid], read_head).await?.pop().map(|head| EventSources {
            run_key: run_key(head.run, head.state.salt),
            holds_locks: !head.state.held_locks.is_empty(),
            sources: head.state.sources,
            has_ended: head.end.is_some(),
        }))
    }

    /// Purges the events, or with `dry_run` only counts them. Their commit records are left to a
    /// process that can reach the sources.
    pub async fn purge(&mut self, filter: &PurgeFilter, dry_run: bool) -> Result<u64> {
        let mut purged = 0;
        let mut after = 0;
        // Purging a failure that holds up a schedule would let the next firing pass it.
        let in_bulk = filter.failed_too && filter.eventid.is_none();
        let awaited = if in_bulk { self.last_firings().await? } else { Default::default() };
        loop {
            let heads = self.next_heads(filter, after).await?;
            let is_purged = |head: &&Head| {
                filter.covers(head) && (head.is_closed() || !awaited.contains(&head.eventid))
            };
            let runs: Vec<_> = heads.iter().filter(is_purged).map(|head| head.run).collect();
            if dry_run {
                purged += runs.len() as u64;
            } else {
                purged += self.remove_heads(filter, &runs).await?;
                self.remove_history().await?;
            }
            // Runs are numbered as they start, and none ends before it starts.
            match heads.last() {
                Some(last) if filter.ended_before.is_none_or(|before| last.start < before) => {
                    after = last.run
                }
                _ => break,
            }
        }
        if !dry_run && filter.eventid.is_none() {
            let sql = "DELETE FROM bt_servers WHERE state = ? AND beattime < ? AND COALESCE(told, 0) >= ?";
            let before = filter.ended_before.map_or(i64::MAX, |before| before.0);
            let needs_alert = i64::from(filter.keeps_unalerted_losses);
            self.execute(sql, &args![ServerState::Lost.as_str(), before, needs_alert]).await?;
            self.purge_dropped_firings(Timestamp(before).min(self.database.clock().now())).await?;
        }
        Ok(purged)
    }

    async fn next_heads(&mut self, filter: &PurgeFilter, after: RunId) -> Result<Vec<Head>> {
        let page = format!("part = 0 AND runid > ? ORDER BY runid LIMIT {EVENTS_PER_BATCH}");
        match &filter.eventid {
            Some(eventid) => {
                let sql = format!("{HEADS} WHERE eventid = ? AND part + 0 = 0");
                let mut heads = self.read(&sql, &args![eventid], read_head).await?;
                heads.retain(|_| after == 0);
                Ok(heads)
            }
            None => self.read(&format!("{HEADS} WHERE {page}"), &args![after], read_head).await,
        }
    }

    async fn remove_heads(&mut self, filter: &PurgeFilter, runs: &[RunId]) -> Result<u64> {
        if runs.is_empty() {
            return Ok(0);
        }
        let mut tx = self.begin().await?;
        // Check again under the lock, because an operator may have restarted an event meanwhile.
        let sql =
            format!("{HEADS} WHERE runid IN (?) AND part = 0 {}", tx.phrases.skip_locked(true));
        let mut heads = tx.read(&sql, &args![runs], read_head).await?;
        heads.retain(|head| filter.covers(head));
        if let Some(first) = heads.first() {
            let runs: Vec<_> = heads.iter().map(|head| head.run).collect();
            tx.execute("DELETE FROM bt_runs WHERE runid IN (?) AND part = 0", &args![&runs[..]])
                .await?;
            let mut eventids: Vec<_> = heads.iter().map(|head| head.eventid.as_str()).collect();
            tx.note_purged_firings(&eventids).await?;
            eventids.resize(EVENTS_PER_BATCH, &first.eventid);
            // A row that was deleted and inserted again belongs to a later run of that id.
            let last_end = heads.iter().filter_map(|head| head.end).max().unwrap_or_default();
            let is_old = format!("NOT ({})", tx.is_successor(&last_end.0.to_string()));
            for (table, done) in [("bt_events", &*is_old), ("bt_commands", "result IS NOT NULL")] {
                let sql = format!(
                    "SELECT id FROM {table} t WHERE eventid IN (?) AND {done} AND \
                     (SELECT COUNT(*) FROM bt_runs r WHERE r.eventid = t.eventid AND r.part + 0 = 0) = 0"
                );
                let ids = tx.read(&sql, &args![&eventids[..]], |row| row.int(0)).await?;
                tx.delete_rows(table, "id", &ids).await?;
            }
            let keys: Vec<_> =
                heads.iter().map(|head| run_key(head.run, head.state.salt)).collect();
            let rows: Vec<[Arg; 3]> = (heads.iter().zip(&keys))
                .flat_map(|(head, key)| {
                    let sources = head.state.sources.iter().map(Text::as_str).chain([HISTORY]);
                    sources.map(move |source| args![source, head.run, key])
                })
                .collect();
            tx.write_rows(&PURGES, Existing::Keep, &rows).await?;
        }
        tx.commit(&[]).await?;
        Ok(heads.len() as u64)
    }

    /// Leaves the files of these runs' long logs to a process that can reach them.
    async fn note_whole_logs(&mut self, runs: &[RunId]) -> Result<()> {
        let sql = "SELECT runid, whole FROM bt_tasklogs WHERE runid IN (?) AND whole IS NOT NULL";
        let logs =
            self.read(sql, &args![runs], |row| Ok((row.int(0)?, read_whole(row, 1)?))).await?;
        let purge = |(run, log): (RunId, Option<WholeLog>)| {
            let WholeLog { name, host, location, .. } = log?;
            let key = name.split_once('.')?.0.to_owned();
            Some(((WholeLog::place(location.as_deref(), &host), run), key))
        };
        let purges: BTreeMap<_, _> = logs.into_iter().filter_map(purge).collect();
        if purges.is_empty() {
            return Ok(());
        }
        let rows: Vec<_> =
            purges.iter().map(|((place, run), key)| args![place, *run, key]).collect();
        let mut tx = self.begin().await?;
        tx.write_rows(&PURGES, Existing::Keep, &rows).await?;
        tx.commit(&[]).await
    }

    /// Deletes the further parts and the task logs of events whose heads are gone.
    async fn remove_history(&mut self) -> Result<()> {
        loop {
            let sql = format!(
                "SELECT runid FROM bt_purges WHERE source = ? ORDER BY runid LIMIT {EVENTS_PER_BATCH}"
            );
            let runs = self.read(&sql, &args![HISTORY], |row| row.int(0)).await?;
            if runs.is_empty() {
                return Ok(());
            }
            self.note_whole_logs(&runs).await?;
            for table in ["bt_runs", "bt_tasklogs"] {
                let some = format!("FROM {table} WHERE runid IN (?) LIMIT {ROWS_PER_BATCH}");
                let sql = match self.dialect {
                    Dialect::MySql => format!("DELETE {some}"),
                    Dialect::Sqlite => {
                        format!("DELETE FROM {table} WHERE rowid IN (SELECT rowid {some})")
                    }
                    Dialect::Postgres => {
                        format!("DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT ctid {some}))")
                    }
                };
                while self.execute(&sql, &args![&runs[..]]).await? > 0 {}
            }
            let sql = "DELETE FROM bt_purges WHERE source = ? AND runid IN (?)";
            self.execute(sql, &args![HISTORY, &runs[..]]).await?;
        }
    }
}
