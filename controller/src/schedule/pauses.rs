//! The periods in which a schedule was disabled or deleted without a controller seeing it.

use std::collections::BTreeSet;

use rowcall_common::Timestamp;
use rowcall_store::{RowUpdate, ScheduleToggle};
use serde::{Deserialize, Serialize};

use super::timetable::Timetable;

/// The start of a pause that plain SQL began on MySQL, which does not record the time.
const UNKNOWN: Timestamp = Timestamp(0);

/// How one schedule has been toggled since a controller last read it.
#[derive(Default)]
pub(super) struct ToggleHistory<'a> {
    /// Oldest first.
    pub switches: Vec<&'a ScheduleToggle>,
    /// What MySQL says of its row.
    pub row: Option<RowUpdate>,
}

/// Part of a schedule's cursor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pauses {
    /// The start (exclusive) and end (inclusive) of each pause.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    spans: BTreeSet<(Timestamp, Timestamp)>,
    /// On MySQL, how the row was when it was last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<RowUpdate>,
}

impl Pauses {
    /// When an UPDATE has changed the row, if one has since it was last read.
    pub fn new_update(&self, history: &ToggleHistory<'_>) -> Option<Timestamp> {
        history.row?.updated.filter(|time| self.row.is_none_or(|old| old.updated != Some(*time)))
    }

    /// Derives pauses from the toggles. `was_unwatched` says whether this leader is reading the
    /// schedule for the first time.
    pub fn note(&mut self, history: &ToggleHistory<'_>, was_unwatched: bool, now: Timestamp) {
        let (switches, updated) = (&history.switches, history.row.and_then(|row| row.updated));
        if let (Some(old), Some(row)) = (self.row, history.row) {
            // The row was changed and changed back, which is all that a pause by UPDATE leaves.
            if switches.is_empty() && row.checksum == old.checksum {
                self.spans.extend(self.new_update(history).map(|time| (UNKNOWN, time)));
            }
            // A leader that was watching would have seen the row missing, so then it is an edit.
            if was_unwatched && row.inserted != old.inserted {
                self.spans.extend(row.inserted.map(|time| (UNKNOWN, time)));
            }
        }
        self.row = history.row;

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

    /// Forgets the pauses that end before this instant, or with `None` all of them.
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
