//! Where the leader goes on reading its inputs: events, commands and reports.
//!
//! Reading from an offset skips the rows of a tick that is still committing, and the dead rows that
//! a database keeps while someone holds a snapshot. But ids commit out of order, so an offset is
//! only a shortcut, and the tables are soon read from their start again.

use std::time::{Duration, Instant};

use crate::events::EventOffset;
use crate::rescan::Rescan;
use crate::sql::args;
use crate::{Reports, Result, Store};

/// The offsets of the first inputs that are not known to be consumed.
#[derive(Debug, Default)]
pub struct InputOffsets {
    pub event: EventOffset,
    pub report: i64,
    rescan: Rescan,
}

/// Whether events and commands are waiting, and the oldest reports. Those stay in their table until
/// a tick consumes them.
#[derive(Debug, Default)]
pub struct PendingInputs {
    pub events: bool,
    pub commands: bool,
    pub reports: Reports,
}

impl InputOffsets {
    /// Whether the next read may use the offsets, given at least this long between full scans.
    pub fn are_fresh(&self, at_least: Duration) -> bool {
        !self.rescan.is_due(at_least)
    }

    /// Makes the next read a full scan.
    pub fn expire(&mut self) {
        self.rescan.expire();
    }
}

impl Store {
    fn first_event(&self, column: &str, filter: &str) -> String {
        let by_index = self.phrases.by_index("bt_events_waiting");
        format!(
            "(SELECT {column} FROM bt_events {by_index} WHERE lane = '' AND due = 0 {filter} ORDER BY sortkey, id LIMIT 1)"
        )
    }

    fn first_command(&self) -> String {
        let rectime = self.phrases.rectime;
        format!("(SELECT id FROM bt_commands WHERE {rectime} IS NULL ORDER BY id LIMIT 1)")
    }

    /// Scans the three tables from their start, and moves the offsets to their first rows.
    pub async fn pending(&mut self, offsets: &mut InputOffsets) -> Result<PendingInputs> {
        let sql = format!(
            "{}, {}, (SELECT id FROM bt_taskinfos ORDER BY id LIMIT 1)",
            self.first_event("sortkey", ""),
            self.first_command()
        );
        let start = Instant::now();
        let [sortkey, command, report] = self.numbers(&sql, &[]).await?;
        offsets.rescan.note(start);
        if let Some(sortkey) = sortkey {
            offsets.event = EventOffset { sortkey, id: i64::MIN };
        }
        offsets.report = report.unwrap_or(offsets.report);
        let rows = match report {
            Some(first) => self.fetch(&Reports::query(""), &args![first]).await?,
            None => Vec::new(),
        };
        let reports = Reports::read(&rows)?;
        Ok(PendingInputs { events: sortkey.is_some(), commands: command.is_some(), reports })
    }

    /// Reads from the offsets on, in one round trip. Returns `None` if the next event has another
    /// priority.
    pub async fn pending_after(&mut self, offsets: &InputOffsets) -> Result<Option<PendingInputs>> {
        let sql = format!(
            "SELECT NULL, NULL, NULL, {}, {}, {}, {} UNION ALL {}({})",
            self.first_event("id", "AND sortkey < ?"),
            self.first_event("id", "AND sortkey = ? AND id >= ?"),
            self.first_event("id", "AND sortkey > ?"),
            self.first_command(),
            self.phrases.union_member,
            Reports::query(", NULL, NULL, NULL, NULL")
        );
        let EventOffset { sortkey, id } = offsets.event;
        let rows = self.fetch(&sql, &args![sortkey, sortkey, id, sortkey, offsets.report]).await?;
        let (mut found, mut reports) = ([false; 4], Vec::new());
        for row in &rows {
            match row.optional_int(0)? {
                Some(id) => reports.push((id, row)),
                None => {
                    for (column, is_found) in (3..).zip(&mut found) {
                        *is_found = row.optional_int(column)?.is_some();
                    }
                }
            }
        }
        let [higher, events, lower, commands] = found;
        if higher || (lower && !events) {
            return Ok(None);
        }
        reports.sort_unstable_by_key(|(id, _)| *id);
        let reports = Reports::read(reports.into_iter().map(|(_, row)| row))?;
        Ok(Some(PendingInputs { events, commands, reports }))
    }
}
