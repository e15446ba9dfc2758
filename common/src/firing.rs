//! The options of a schedule, and the ids of the events that it fires.

use chrono::DateTime;

use crate::status::words;
use crate::{Text, Timestamp};

words! {
    /// The state of a range of firings in `bt_firings`.
    FiringState {
        /// Its event waits for an earlier one of the schedule.
        Queued = "QUEUED",
        /// They never ran.
        Dropped = "DROPPED",
        /// The first and the last of those whose events have been purged.
        Purged = "PURGED",
    }
}

words! {
    /// What a schedule does with a firing on a day that is no working day.
    DayRule {
        Working = "working",
        Next = "next",
        Previous = "previous",
        FirstWorking = "first_working",
        LastWorking = "last_working",
    }
}

words! {
    /// Which firings still run after they were missed because no controller was running.
    Misfire {
        All = "all",
        Latest = "latest",
        Skip = "skip",
    }
}

words! {
    /// Whether a firing waits for the schedule's previous event.
    Overlap {
        AfterSuccess = "after_success",
        Queue = "queue",
        Skip = "skip",
        Allow = "allow",
    }
}

pub fn eventid(scheduleid: &str, instant: Timestamp) -> Text {
    format!("{scheduleid}@{instant}").into()
}

/// The schedule and the instant, if the id has the form that a firing's has.
pub fn of_event(eventid: &str) -> Option<(&str, Timestamp)> {
    let (scheduleid, time) = eventid.rsplit_once('@')?;
    Some((scheduleid, instant(time)?))
}

/// Reads an instant as an event's id spells it.
pub fn instant(text: &str) -> Option<Timestamp> {
    let time = DateTime::parse_from_rfc3339(text).ok().filter(|_| text.ends_with('Z'))?;
    Some(Timestamp(time.timestamp_micros()))
}
