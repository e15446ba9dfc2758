//! The times for which a schedule was disabled without a controller seeing it so.

use std::collections::BTreeSet;

use rowcall_common::Timestamp;
use rowcall_store::{RowUpdate, Switch};
use serde::{Deserialize, Serialize};

use super::timetable::Timetable;

/// The start of a pause that plain SQL has begun on MySQL, which leaves no record of when.
const UNKNOWN: Timestamp = Timestamp(0);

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
    /// Takes in the new switches of a schedule, oldest first, and what MySQL says of its row.
    pub fn note(&mut self, switches: &[&Switch], row: Option<RowUpdate>, now: Timestamp) {
        let updated = row.and_then(|(time, _)| time);
        if let (Some((before, old_checksum)), Some((Some(time), checksum))) = (self.row, row)
            && switches.is_empty()
            && before != Some(time)
            && checksum == old_checksum
        {
            // The row was changed and changed back, which is all that such a pause leaves.
            self.spans.insert((UNKNOWN, time));
        }
        self.row = row;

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
