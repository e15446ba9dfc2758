//! The times for which a schedule was disabled or deleted without a controller seeing it so.

use std::collections::BTreeSet;

use rowcall_common::Timestamp;
use rowcall_store::{RowUpdate, Switch};
use serde::{Deserialize, Serialize};

use super::timetable::Timetable;

/// The start of a pause that plain SQL has begun on MySQL, which leaves no record of when.
const UNKNOWN: Timestamp = Timestamp(0);

/// What has happened to one schedule since a controller last took note.
#[derive(Default)]
pub(super) struct News<'a> {
    /// Oldest first.
    pub switches: Vec<&'a Switch>,
    /// What MySQL says of its row.
    pub row: Option<RowUpdate>,
}

/// Part of a schedule's cursor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pauses {
    /// When each began and ended. An instant at its very start is not paused.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    spans: BTreeSet<(Timestamp, Timestamp)>,
    /// On MySQL, how the row was when it was last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<RowUpdate>,
}

impl Pauses {
    /// When an UPDATE has changed the row, if one has since it was last read.
    pub fn new_update(&self, news: &News<'_>) -> Option<Timestamp> {
        news.row?.updated.filter(|time| self.row.is_none_or(|old| old.updated != Some(*time)))
    }

    /// Takes in what has happened to the schedule. `was_unwatched` is whether this leader reads it
    /// for the first time.
    pub fn note(&mut self, news: &News<'_>, was_unwatched: bool, now: Timestamp) {
        let (switches, updated) = (&news.switches, news.row.and_then(|row| row.updated));
        if let (Some(old), Some(row)) = (self.row, news.row) {
            // The row was changed and changed back, which is all that a pause by UPDATE leaves.
            if switches.is_empty() && row.checksum == old.checksum {
                self.spans.extend(self.new_update(news).map(|time| (UNKNOWN, time)));
            }
            // A leader that was watching would have seen the row missing, so then it is an edit.
            if was_unwatched && row.inserted != old.inserted {
                self.spans.extend(row.inserted.map(|time| (UNKNOWN, time)));
            }
        }
        self.row = news.row;

        let mut start = switches.first().filter(|first| first.enabled).map(|_| UNKNOWN);
        for switch in switches {
            if !switch.enabled {
                start = start.or(Some(switch.time));
            } else if let Some(start) = start.take() {
                self.spans.insert((start, switch.time));
            }
        }
        // This counts only if the row is enabled, by a switch that has not been read or logged.
        if let Some(start) = start {
            self.spans.insert((start, updated.filter(|time| *time > start).unwrap_or(now)));
        }
    }

    /// Keeps only those that can hold an instant from this one on. With `None` it keeps none.
    pub fn forget_before(&mut self, instant: Option<Timestamp>) {
        self.spans.retain(|(_, end)| instant.is_some_and(|instant| instant <= *end));
    }

    /// The end of the pause in which the instant lies.
    pub fn end_of(&self, instant: Timestamp) -> Option<Timestamp> {
        let span = self.spans.iter().find(|(start, end)| *start < instant && instant <= *end);
        span.map(|(_, end)| *end)
    }

    /// The first instant that is not paused, from this instant of the timetable on.
    pub fn first_outside(
        &self,
        timetable: &Timetable,
        mut instant: Timestamp,
    ) -> Option<Timestamp> {
        while let Some(end) = self.end_of(instant) {
            instant = timetable.first_after(end)?.instant;
        }
        Some(instant)
    }
}
