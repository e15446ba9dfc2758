//! Listings for people. None reads more of the history than it shows.

use rowcall_common::operator::{ACCEPTED, Command};
use rowcall_common::{EventStatus, Params, RunId, Text, Timestamp};

use crate::exchange::log_key;
use crate::sql::{Arg, Phrases, Row, args};
use crate::{Keep, Part, Result, Store};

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

impl LogText {
    /// What is kept from this byte on, with a line in place of what was left out.
    pub fn text_from(&self, from: u64) -> String {
        let rest = |text: &str, skip: u64| {
            text[text.ceil_char_boundary(text.len().min(skip as usize))..].to_owned()
        };
        let tail_start = self.size.saturating_sub(self.tail.len() as u64);
        let gap = match tail_start.saturating_sub(from.max(self.head.len() as u64)) {
            0 => String::new(),
            bytes => format!("\n[{bytes} bytes left out]\n"),
        };
        rest(&self.head, from) + &gap + &rest(&self.tail, from.saturating_sub(tail_start))
    }
}

#[derive(Clone, Debug)]
pub struct Stuck {
    pub eventid: Text,
    pub is_held: bool,
    pub is_late: bool,
}

/// What a list shows of a row of `bt_nodemap`.
#[derive(Clone, Debug)]
pub struct MapTitle {
    pub nodemapid: Text,
    pub name: Text,
    /// The column `type`.
    pub kind: Text,
}

/// A row of `bt_commands`.
#[derive(Clone, Debug)]
pub struct PastCommand {
    pub command: Command,
    pub created: Option<Timestamp>,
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

    /// How many there are, up to `most`.
    pub async fn count_kept(&mut self, keep: Keep, most: u32) -> Result<i64> {
        let sql = "SELECT COUNT(*) FROM (SELECT live FROM bt_runs WHERE live = ? LIMIT ?) kept";
        Ok(self.number(sql, &args![keep as i64, most]).await?.unwrap_or(0))
    }

    /// The newest events under way that may have a held node, have lost their history, or have missed their deadlines.
    pub async fn stuck_events(&mut self, limit: u32) -> Result<Vec<Stuck>> {
        // A node's status comes before a number, unlike its key and its task's name.
        let holds = |part| {
            format!(
                r#"(LOWER({part}.nodes) LIKE '%"held"%' AND ({part}.nodes LIKE '%"phase":"held"%'
                   OR REPLACE(LOWER({part}.nodes), '"held","', '') LIKE '%","held",%'))"#
            )
        };
        let held = format!(
            "{} OR (h.status = 'SUSPENDED' AND h.state LIKE '%\"lost_history\":true%') \
             OR EXISTS (SELECT 1 FROM bt_runs p WHERE p.live = {} AND p.runid = h.runid AND {})",
            holds("h"),
            Keep::Needed as i64,
            holds("p")
        );
        let late = "h.state LIKE '%\"late\":true%'";
        let sql = format!(
            "SELECT h.eventid, CASE WHEN {held} THEN 1 ELSE 0 END, CASE WHEN {late} THEN 1 ELSE 0 END \
             FROM bt_runs h WHERE h.live = ? AND ({late} OR {held}) ORDER BY h.runid DESC LIMIT ?"
        );
        self.read(&sql, &args![Keep::Unfinished as i64, limit], |row| {
            Ok(Stuck {
                eventid: row.text(0)?,
                is_held: row.int(1)? == 1,
                is_late: row.int(2)? == 1,
            })
        })
        .await
    }

    /// The event's status, once `bt_runs` has it.
    pub async fn event_status(&mut self, eventid: &str) -> Result<Option<EventStatus>> {
        let sql = format!(
            "SELECT CASE WHEN NOT EXISTS (SELECT 1 FROM bt_events e WHERE e.eventid = r.eventid AND {}) \
             THEN status END FROM bt_runs r WHERE eventid = ? AND part + 0 = 0 ORDER BY runid + 0",
            self.is_successor("r.endtime")
        );
        let status = self.read(&sql, &args![eventid], |row| row.text(0)).await?.pop();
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
        let filter =
            format!("AND logtime >= ? AND SUBSTR(path, 1, {}) = ?", prefix.chars().count());
        self.logs_where(&filter, &args![run, since.0, prefix]).await
    }

    /// The latest logs of an event, of one of its nodes, or of one of that node's tasks.
    pub async fn latest_log_entries(
        &mut self,
        run: RunId,
        node: Option<&str>,
        splitkey: Option<&str>,
        limit: u32,
    ) -> Result<Vec<LogEntry>> {
        let hashes = node.into_iter().chain(splitkey).map(|text| Arg::from(log_key(text)));
        let values: Vec<_> = args![run].into_iter().chain(hashes).collect();
        let filter = format!(
            "{} ORDER BY logtime DESC, execution DESC, attempt DESC LIMIT {limit}",
            ["", "AND pathhash = ?", "AND pathhash = ? AND keyhash = ?"][values.len() - 1]
        );
        self.logs_where(&filter, &values).await
    }

    async fn logs_where(&mut self, filter: &str, values: &[Arg<'_>]) -> Result<Vec<LogEntry>> {
        let sql = format!(
            "SELECT {LOG_KEY}, path, splitkey, logtime, size FROM bt_tasklogs WHERE runid = ? {filter}"
        );
        self.read(&sql, values, |row| {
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
        let values = args![run, log_key(path), splitkey.map_or(0, log_key), attempt];
        let read = |row: &Row| {
            Ok(LogText { head: row.string(0)?, tail: row.string(1)?, size: row.int(2)? as u64 })
        };
        Ok(self.read(sql, &values, read).await?.pop())
    }

    /// All commands for an event, oldest first.
    pub async fn commands_of(&mut self, eventid: &str) -> Result<Vec<PastCommand>> {
        let sql = format!(
            "SELECT command, target, params, issuer, reason, result, {}, commandkey FROM bt_commands \
             WHERE eventid = ? ORDER BY id",
            self.dialect.micros_of("createtime")
        );
        self.read(&sql, &args![eventid], |row| {
            let [command, target, params, issuer, reason] =
                [0, 1, 2, 3, 4].map(|it| row.string(it));
            let command = Command {
                eventid: eventid.to_owned(),
                command: command?,
                target: target?,
                params: params?,
                issuer: issuer?,
                reason: reason?,
                key: row.string(7)?,
            };
            let created = row.optional_int(6)?.map(Timestamp);
            Ok(PastCommand { command, created, result: row.optional_text(5)? })
        })
        .await
    }

    /// The note that came with an event.
    pub async fn description(&mut self, eventid: &str) -> Result<Option<Text>> {
        let sql = "SELECT SUBSTR(description, 1, 2000) FROM bt_events WHERE eventid = ?";
        Ok(self.read(sql, &args![eventid], |row| row.optional_text(0)).await?.pop().flatten())
    }

    /// The map of the event of this id, if there is one, and its parameters if they can be read.
    pub async fn submitted(&mut self, eventid: &str) -> Result<Option<(Text, Params)>> {
        let Some(mut row) = self.event(eventid).await? else { return Ok(None) };
        self.event_params(&mut row).await?;
        let params = String::from_utf8_lossy(&row.params.unwrap_or_default()).parse();
        Ok(Some((row.nodemapid.trim().into(), params.unwrap_or_default())))
    }

    pub async fn map_titles(&mut self) -> Result<Vec<MapTitle>> {
        let kind = self.dialect.text_of("type");
        let sql = format!("SELECT nodemapid, name, {kind} FROM bt_nodemap ORDER BY 1");
        self.read(&sql, &[], |row| {
            Ok(MapTitle { nodemapid: row.text(0)?, name: row.text(1)?, kind: row.text(2)? })
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_sees_each_kept_byte_once() {
        let log = LogText { head: "abc".to_owned(), tail: "xyz".to_owned(), size: 10 };
        assert_eq!(log.text_from(0), "abc\n[4 bytes left out]\nxyz");
        assert_eq!(log.text_from(5), "\n[2 bytes left out]\nxyz");
        assert_eq!(log.text_from(8), "yz");
        assert_eq!(LogText { size: 6, ..log }.text_from(2), "cxyz");
    }
}
