//! Listings for people. None reads more of the history than it shows.

use rowcall_common::operator::{ACCEPTED, Command};
use rowcall_common::{AttemptStatus, EventStatus, RunId, Text, Timestamp};
use serde::Deserialize;

use crate::sql::{Phrases, Row, args};
use crate::{Error, Keep, Part, Result, Store};

/// One attempt's row in `bt_tasklogs`, without its text.
#[derive(Clone, Debug)]
pub struct LogEntry {
    pub key: LogKey,
    pub path: Text,
    pub splitkey: Option<Text>,
    /// When it last grew.
    pub time: Timestamp,
    pub size: u64,
}

/// Names one log among those of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LogKey {
    pathhash: i64,
    keyhash: i64,
    pub execution: u32,
    pub attempt: u32,
}

/// What is kept of an attempt's output. Between the two parts, the rest of `size` is left out.
#[derive(Clone, Debug, Default)]
pub struct LogText {
    pub head: String,
    pub tail: String,
    pub size: u64,
}

/// An attempt that did not complete, with the fields in the order that `bt_tasksrunlog` reads.
#[derive(Clone, Debug, Deserialize)]
pub struct BadAttempt {
    pub execution: u32,
    pub path: Text,
    pub name: Text,
    pub splitkey: Option<Text>,
    pub attempt: u32,
    pub status: AttemptStatus,
    pub server: Text,
    /// Microseconds after the event's start, and so is `end`.
    pub start: i64,
    pub end: i64,
    #[serde(default)]
    pub message: Option<Text>,
}

/// A row of `bt_commands`.
#[derive(Clone, Debug)]
pub struct PastCommand {
    pub command: Command,
    pub result: Option<Text>,
}

impl PastCommand {
    pub fn was_accepted(&self) -> bool {
        self.result.as_deref() == Some(ACCEPTED)
    }
}

const LOG_KEY: &str = "pathhash, keyhash, execution, attempt";

fn read_log_key(row: &Row) -> Result<LogKey> {
    Ok(LogKey {
        pathhash: row.int(0)?,
        keyhash: row.int(1)?,
        execution: row.int(2)? as u32,
        attempt: row.int(3)? as u32,
    })
}

impl Store {
    /// The heads of the newest events that are under way, or that wait for an operator.
    pub async fn kept_heads(&mut self, keep: Keep, limit: u32) -> Result<Vec<Part>> {
        self.parts("live = ? ORDER BY runid DESC LIMIT ?", &args![keep as i64, limit]).await
    }

    pub async fn count_kept(&mut self, keep: Keep) -> Result<i64> {
        let sql = "SELECT COUNT(*) FROM bt_runs WHERE live = ?";
        Ok(self.number(sql, &args![keep as i64]).await?.unwrap_or(0))
    }

    /// The ids of events under way that may have a node which is held for an operator.
    pub async fn held_events(&mut self, limit: u32) -> Result<Vec<Text>> {
        let sql = "SELECT h.eventid FROM bt_runs h WHERE h.live = ? AND (LOWER(h.nodes) LIKE ? OR EXISTS \
                   (SELECT 1 FROM bt_runs p WHERE p.live = ? AND p.runid = h.runid AND LOWER(p.nodes) LIKE ?)) \
                   ORDER BY h.runid DESC LIMIT ?";
        let held = "%\"held\"%";
        let values = args![Keep::Unfinished as i64, held, Keep::Needed as i64, held, limit];
        self.read(sql, &values, |row| row.text(0)).await
    }

    /// The event's status, once a controller has taken it.
    pub async fn event_status(&mut self, eventid: &str) -> Result<Option<EventStatus>> {
        let sql = "SELECT status FROM bt_runs WHERE eventid = ? AND part + 0 = 0";
        let status = self.read(sql, &args![eventid], |row| row.text(0)).await?.pop();
        Ok(status.and_then(|word| EventStatus::parse(&word)))
    }

    /// The heads of the newest events that are completed or abandoned.
    pub async fn latest_closed_heads(&mut self, limit: u32) -> Result<Vec<Part>> {
        // The plus keeps MySQL from an index on `live`, whose NULLs are the whole history.
        self.parts("part = 0 AND live + 0 IS NULL ORDER BY runid DESC LIMIT ?", &args![limit]).await
    }

    /// The heads of the events that were taken last.
    pub async fn latest_heads(&mut self, limit: u32) -> Result<Vec<Part>> {
        self.parts("part = 0 ORDER BY runid DESC LIMIT ?", &args![limit]).await
    }

    /// The first events that no controller has taken, and how many there are, up to `most`.
    pub async fn untaken_events(&mut self, limit: u32, most: u32) -> Result<(Vec<Text>, i64)> {
        let by_lane = self.dialect.by_index("bt_events_waiting");
        let first = format!(
            "FROM bt_events {by_lane} WHERE lane IS NOT NULL ORDER BY lane, due, sortkey, id LIMIT ?"
        );
        let ids = format!("SELECT eventid {first}");
        let count = format!("SELECT COUNT(*) FROM (SELECT lane {first}) waiting");
        let ids = self.read(&ids, &args![limit], |row| row.text(0)).await?;
        Ok((ids, self.number(&count, &args![most]).await?.unwrap_or(0)))
    }

    /// An event's logs that have grown since a time, of the nodes whose paths begin with `prefix`.
    pub async fn log_entries(
        &mut self,
        run: RunId,
        prefix: &str,
        since: Timestamp,
    ) -> Result<Vec<LogEntry>> {
        let sql = format!(
            "SELECT {LOG_KEY}, path, splitkey, logtime, size FROM bt_tasklogs \
             WHERE runid = ? AND logtime >= ? AND SUBSTR(path, 1, {}) = ?",
            prefix.chars().count()
        );
        self.read(&sql, &args![run, since.0, prefix], |row| {
            Ok(LogEntry {
                key: read_log_key(row)?,
                path: row.text(4)?,
                splitkey: row.optional_text(5)?,
                time: row.time(6)?,
                size: row.int(7)? as u64,
            })
        })
        .await
    }

    /// The text of these logs, in no order.
    pub async fn log_texts(
        &mut self,
        run: RunId,
        keys: &[LogKey],
    ) -> Result<Vec<(LogKey, LogText)>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let one = format!(
            "SELECT {LOG_KEY}, head, tail, size FROM bt_tasklogs \
             WHERE runid = ? AND pathhash = ? AND keyhash = ? AND execution = ? AND attempt = ?"
        );
        let values = |it: &LogKey| args![run, it.pathhash, it.keyhash, it.execution, it.attempt];
        let values: Vec<_> = keys.iter().flat_map(values).collect();
        self.read(&vec![one; keys.len()].join(" UNION ALL "), &values, |row| {
            let (head, tail, size) = (row.string(4)?, row.string(5)?, row.int(6)? as u64);
            Ok((read_log_key(row)?, LogText { head, tail, size }))
        })
        .await
    }

    /// What the latest attempt at one task printed, if it is of this number.
    pub async fn attempt_log(
        &mut self,
        run: RunId,
        path: &str,
        splitkey: Option<&str>,
        attempt: u32,
    ) -> Result<Option<LogText>> {
        let sql = "SELECT head, tail, size FROM bt_tasklogs WHERE runid = ? AND pathhash = ? \
                   AND keyhash = ? AND attempt = ? ORDER BY execution DESC LIMIT 1";
        let hash = crate::exchange::log_key;
        let values = args![run, hash(path), splitkey.map_or(0, hash), attempt];
        let read = |row: &Row| {
            Ok(LogText { head: row.string(0)?, tail: row.string(1)?, size: row.int(2)? as u64 })
        };
        Ok(self.read(sql, &values, read).await?.pop())
    }

    /// All commands for an event, oldest first.
    pub async fn commands_of(&mut self, eventid: &str) -> Result<Vec<PastCommand>> {
        let sql = "SELECT command, target, params, issuer, reason, result FROM bt_commands \
                   WHERE eventid = ? ORDER BY id";
        self.read(sql, &args![eventid], |row| {
            let [command, target, params, issuer, reason] =
                [0, 1, 2, 3, 4].map(|it| row.string(it));
            let command = Command {
                eventid: eventid.to_owned(),
                command: command?,
                target: target?,
                params: params?,
                issuer: issuer?,
                reason: reason?,
            };
            Ok(PastCommand { command, result: row.optional_text(5)? })
        })
        .await
    }

    /// The attempts of an event that did not complete, in the order of their ends.
    pub async fn bad_attempts(&mut self, run: RunId) -> Result<Vec<BadAttempt>> {
        // The view would take every page apart, and a large split's pages are nearly all successes.
        let is_bad = |status: &&AttemptStatus| **status != AttemptStatus::Completed;
        let holds = |status| format!("attempts LIKE '%\"{status}\"%'");
        let holds: Vec<_> = AttemptStatus::ALL.iter().filter(is_bad).map(holds).collect();
        let sql = format!(
            "SELECT attempts FROM bt_runs WHERE runid = ? AND part <= 0 AND ({})",
            holds.join(" OR ")
        );
        let read = |row: &Row| {
            let page = serde_json::from_slice::<Vec<BadAttempt>>(row.bytes(0)?);
            let mut page = page.map_err(|cause| Error::damaged("bt_runs", cause))?;
            page.retain(|attempt| is_bad(&&attempt.status));
            Ok(page)
        };
        let mut attempts = self.read(&sql, &args![run], read).await?.concat();
        attempts.sort_by_key(|attempt| attempt.end);
        Ok(attempts)
    }
}
