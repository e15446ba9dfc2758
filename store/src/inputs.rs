//! Where the leader goes on reading its inputs: events, commands and reports.
//!
//! Reading from an offset skips the rows of a tick that is still committing, and the dead rows that
//! a database keeps while someone holds a snapshot. But ids commit out of order, so an offset is
//! only a shortcut, and the tables are soon read from their start again.

use std::time::{Duration, Instant};

use crate::events::EventOffset;
use crate::rescan::Rescan;
use crate::sql::args;
use crate::{Result, Store};

/// The offsets of the first inputs that are not known to be consumed.
#[derive(Debug, Default)]
pub struct InputOffsets {
    pub event: EventOffset,
    pub report: i64,
    rescan: Rescan,
}

/// Which kinds of input are waiting.
#[derive(Clone, Copy, Debug, Default)]
pub struct PendingInputs {
    pub events: bool,
    pub commands: bool,
    pub reports: bool,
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
        Ok(PendingInputs {
            events: sortkey.is_some(),
            commands: command.is_some(),
            reports: report.is_some(),
        })
    }

    /// Reads from the offsets on. Returns `None` if the next event has another priority.
    pub async fn pending_after(&mut self, offsets: &InputOffsets) -> Result<Option<PendingInputs>> {
        let sql = format!(
            "{}, {}, {}, {}, (SELECT id FROM bt_taskinfos WHERE id >= ? ORDER BY id LIMIT 1)",
            self.first_event("id", "AND sortkey < ?"),
            self.first_event("id", "AND sortkey = ? AND id >= ?"),
            self.first_event("id", "AND sortkey > ?"),
            self.first_command()
        );
        let EventOffset { sortkey, id } = offsets.event;
        let found =
            self.numbers(&sql, &args![sortkey, sortkey, id, sortkey, offsets.report]).await?;
        let [higher, events, lower, commands, reports] = found.map(|id| id.is_some());
        Ok((!higher && (events || !lower)).then_some(PendingInputs { events, commands, reports }))
    }
}
