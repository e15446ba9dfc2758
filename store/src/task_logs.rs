//! `bt_tasklogs`: what each attempt has printed.

use rowcall_common::exchange::{TaskLog, WholeLog};
use rowcall_common::{RunId, Text, Timestamp};

use crate::sql::{Arg, Existing, Row, Table, args, table};
use crate::{Result, Store};

const LOGS: Table<12> = table! {
    bt_tasklogs (runid, pathhash, keyhash, execution, attempt) path, splitkey, logtime, head, tail,
    whole, size
};

/// One attempt's row in `bt_tasklogs`, without its text.
#[derive(Clone, Debug)]
pub struct LogRow {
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

/// What is kept of an attempt's output: the start and the end of its `size` bytes.
#[derive(Clone, Debug, Default)]
pub struct LogText {
    pub head: String,
    pub tail: String,
    pub size: u64,
    pub whole: Option<WholeLog>,
}

impl LogText {
    /// What is kept from this byte on, with a line in place of what was left out.
    pub fn text_from(&self, from: u64) -> String {
        let rest = |text: &str, skip: u64| {
            text[text.ceil_char_boundary(text.len().min(skip as usize))..].to_owned()
        };
        let tail_start = self.size.saturating_sub(self.tail.len() as u64);
        let gap = match (tail_start.saturating_sub(from.max(self.head.len() as u64)), &self.whole) {
            (0, _) => String::new(),
            (bytes, None) => format!("\n[{bytes} bytes left out]\n"),
            (bytes, Some(whole)) => {
                format!(
                    "\n[{bytes} bytes left out; `rowcall logs --full` reads them from {whole}]\n"
                )
            }
        };
        rest(&self.head, from) + &gap + &rest(&self.tail, from.saturating_sub(tail_start))
    }
}

/// The hash that indexes a path or split value in `bt_tasklogs`, since the text may be too long.
fn log_key(text: &str) -> i64 {
    let hash = blake3::hash(text.as_bytes());
    hash.as_bytes()[..7].iter().fold(0, |key, byte| key << 8 | i64::from(*byte))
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

pub(crate) fn read_whole(row: &Row, column: usize) -> Result<Option<WholeLog>> {
    Ok(row.optional_text(column)?.and_then(|it| serde_json::from_str(&it).ok()))
}

fn read_text(row: &Row, first: usize) -> Result<LogText> {
    let (head, tail, size) =
        (row.string(first)?, row.string(first + 1)?, row.int(first + 2)? as u64);
    Ok(LogText { head, tail, size, whole: read_whole(row, first + 3)? })
}

impl Store {
    pub(crate) async fn write_logs(&mut self, logs: &[TaskLog]) -> Result<()> {
        let now = self.database.clock().now().0;
        let json = |log: &TaskLog| serde_json::to_string(log.whole.as_ref()?).ok();
        let wholes: Vec<_> = logs.iter().map(json).collect();
        let rows: Vec<_> = (logs.iter().zip(&wholes))
            .map(|(TaskLog { id, path, splitkey, size, head, tail, .. }, whole)| {
                let (run, execution, attempt) = (id.node.run, id.node.execution, id.attempt);
                let (key, size) = (splitkey.as_deref(), *size as i64);
                let (pathhash, keyhash) = (log_key(path), key.map_or(0, log_key));
                args![
                    run,
                    pathhash,
                    keyhash,
                    execution,
                    attempt,
                    path,
                    key,
                    now,
                    head,
                    tail,
                    whole.as_deref(),
                    size
                ]
            })
            .collect();
        self.write_rows(&LOGS, Existing::ReplaceSmaller, &rows).await
    }

    /// An event's logs that have grown since a time, of the nodes whose paths begin with `prefix`.
    pub async fn log_entries(
        &mut self,
        run: RunId,
        prefix: &str,
        since: Timestamp,
    ) -> Result<Vec<LogRow>> {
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
    ) -> Result<Vec<LogRow>> {
        let hashes = node.into_iter().chain(splitkey).map(|text| Arg::from(log_key(text)));
        let values: Vec<_> = args![run].into_iter().chain(hashes).collect();
        let filter = format!(
            "{} ORDER BY logtime DESC, execution DESC, attempt DESC LIMIT {limit}",
            ["", "AND pathhash = ?", "AND pathhash = ? AND keyhash = ?"][values.len() - 1]
        );
        self.logs_where(&filter, &values).await
    }

    async fn logs_where(&mut self, filter: &str, values: &[Arg<'_>]) -> Result<Vec<LogRow>> {
        let sql = format!(
            "SELECT {LOG_KEY}, path, splitkey, logtime, size FROM bt_tasklogs WHERE runid = ? {filter}"
        );
        self.read(&sql, values, |row| {
            Ok(LogRow {
                key: read_log_key(row)?,
                path: row.text(4)?,
                splitkey: row.optional_text(5)?,
                time: row.time(6)?,
                size: row.int(7)? as u64,
            })
        })
        .await
    }

    /// The text of these logs, in any order.
    pub async fn log_texts(
        &mut self,
        run: RunId,
        keys: &[LogKey],
    ) -> Result<Vec<(LogKey, LogText)>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let one = format!(
            "SELECT {LOG_KEY}, head, tail, size, whole FROM bt_tasklogs \
             WHERE runid = ? AND pathhash = ? AND keyhash = ? AND execution = ? AND attempt = ?"
        );
        let values = |it: &LogKey| args![run, it.pathhash, it.keyhash, it.execution, it.attempt];
        let values: Vec<_> = keys.iter().flat_map(values).collect();
        self.read(&vec![one; keys.len()].join(" UNION ALL "), &values, |row| {
            Ok((read_log_key(row)?, read_text(row, 4)?))
        })
        .await
    }

    /// The output of the attempt with this number, in the latest execution of the task that has
    /// one.
    pub async fn attempt_log(
        &mut self,
        run: RunId,
        path: &str,
        splitkey: Option<&str>,
        attempt: u32,
    ) -> Result<Option<LogText>> {
        let sql = "SELECT head, tail, size, whole FROM bt_tasklogs WHERE runid = ? AND pathhash = ? \
                   AND keyhash = ? AND attempt = ? ORDER BY execution DESC LIMIT 1";
        let values = args![run, log_key(path), splitkey.map_or(0, log_key), attempt];
        Ok(self.read(sql, &values, |row| read_text(row, 0)).await?.pop())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_sees_each_kept_byte_once() {
        let log = LogText { head: "abc".to_owned(), tail: "xyz".to_owned(), size: 10, whole: None };
        assert_eq!(log.text_from(0), "abc\n[4 bytes left out]\nxyz");
        assert_eq!(log.text_from(5), "\n[2 bytes left out]\nxyz");
        assert_eq!(log.text_from(8), "yz");
        assert_eq!(LogText { size: 6, ..log }.text_from(2), "cxyz");
    }
}
