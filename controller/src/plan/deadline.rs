//! By when a map should have ended: a length of time, a time of day, or the earlier of the two.

use std::fmt;
use std::time::Duration;

use chrono::{NaiveTime, TimeDelta, Timelike};
use rowcall_common::{Text, Timestamp, Zone};
use serde::{Deserialize, Serialize};

use super::Map;
use crate::columns;

/// A map's `due`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Due {
    second_of_day: u32,
    zone: Text,
}

impl Due {
    pub(crate) fn parse(column: &str) -> Result<Option<Self>, String> {
        let column = column.trim();
        let (time, zone) = column.split_once(char::is_whitespace).unwrap_or((column, "UTC"));
        let time = columns::time_of_day("due", time).map_err(|it| it + " Europe/Berlin")?;
        Zone::named(zone).map_err(|cause| format!("due: {cause}"))?;
        Ok(time.map(|it| Self {
            second_of_day: it.num_seconds_from_midnight(),
            zone: zone.trim().into(),
        }))
    }

    fn time(&self) -> NaiveTime {
        NaiveTime::MIN + TimeDelta::seconds(self.second_of_day.into())
    }

    /// Its instants on the day before this time, on the same day and on the day after.
    fn around(&self, time: Timestamp) -> impl DoubleEndedIterator<Item = Timestamp> {
        let zone = Zone::named(&self.zone).ok().filter(|_| time < Timestamp::NEVER);
        let on = move |days| {
            let today = zone.as_ref()?.local(time).date().and_time(self.time());
            Some(zone.as_ref()?.instant(today.checked_add_signed(TimeDelta::days(days))?))
        };
        (-1..=1).filter_map(on)
    }
}

impl fmt::Display for Due {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.time().format("%H:%M"), self.zone)
    }
}

/// A map's `deadline` and its `due`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    pub after: Option<Duration>,
    pub due: Option<Due>,
}

impl Deadline {
    /// The instant, if it counts from `since`.
    pub fn from(&self, since: Timestamp) -> Option<Timestamp> {
        let due = self.due.as_ref().and_then(|due| due.around(since).find(|it| *it > since));
        self.after.map(|it| since + it).into_iter().chain(due).min()
    }

    /// The latest time from which it would have passed by `now`.
    pub(crate) fn last_missed_start(&self, now: Timestamp) -> Option<Timestamp> {
        let due = self.due.as_ref().and_then(|due| due.around(now).rfind(|it| *it <= now));
        self.after.map(|it| now - it).max(due.map(|it| Timestamp(it.0 - 1)))
    }
}

impl Map {
    /// By when the map should have ended, if its deadline counts from `since`.
    pub fn deadline_from(&self, since: Timestamp) -> Option<Timestamp> {
        Deadline { after: self.deadline, due: self.due.clone() }.from(since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn due_is_the_first_such_time_after_the_start() {
        let at = |text: &str| columns::timestamp("", text).unwrap().unwrap();
        for (due, since, expected) in [
            ("06:00 Europe/Berlin", "2027-01-04 21:00Z", "2027-01-05 05:00Z"),
            ("06:00 Europe/Berlin", "2027-01-05 00:30Z", "2027-01-05 05:00Z"),
            ("06:00 Europe/Berlin", "2027-01-05 05:00Z", "2027-01-06 05:00Z"),
            ("6:00 Europe/Berlin", "2027-03-27 21:00Z", "2027-03-28 04:00Z"),
            ("02:30 Europe/Berlin", "2027-03-27 21:00Z", "2027-03-28 01:00Z"),
            ("23:59:30", "2027-01-04 21:00Z", "2027-01-04 23:59:30Z"),
        ] {
            let deadline = Deadline { after: None, due: Due::parse(due).unwrap() };
            assert_eq!(deadline.from(at(since)), Some(at(expected)), "{due} from {since}");
            assert!(deadline.last_missed_start(at(expected)) >= Some(at(since)));
            assert!(deadline.last_missed_start(Timestamp(at(expected).0 - 1)) < Some(at(since)));
            assert_eq!(deadline.from(Timestamp::NEVER), None);
        }
        for due in ["6", "25:00", "06:00 Europe/Berln", "6:00 pm"] {
            assert!(Due::parse(due).is_err(), "{due}");
        }
    }
}
