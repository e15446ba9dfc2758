//! Time zones, by the rules that this host has.

use chrono::{DateTime, NaiveDateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::Timestamp;
use crate::text::{did_you_mean, quoted};

/// A time zone. Times are seconds since 1970: an *instant* is in UTC, and a *reading* is local time.
#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

fn at(second: i64) -> jiff::Timestamp {
    let end = if second < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
    jiff::Timestamp::from_second(second).unwrap_or(end)
}

impl Zone {
    /// An empty name is UTC.
    pub fn named(name: &str) -> Result<Self, String> {
        match name.trim() {
            "" => Ok(Self(TimeZone::UTC)),
            name => {
                TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).map(Self).ok_or_else(
                    || {
                        let help = match did_you_mean(
                            name,
                            jiff::tz::db().available().map(|it| it.to_string()),
                        ) {
                            unfit if unfit.is_empty() || name.contains(['+', '-']) => {
                                "; write it like Asia/Shanghai".to_owned()
                            }
                            suggestion => suggestion,
                        };
                        format!("this host's tzdata has no timezone {}{help}", quoted(name))
                    },
                )
            }
        }
    }

    /// The seconds by which its clocks are ahead of UTC.
    pub fn offset(&self, instant: i64) -> i64 {
        self.0.to_offset(at(instant)).seconds().into()
    }

    /// The first instant after this one at which its clocks may be changed.
    pub fn next_change(&self, instant: i64) -> Option<i64> {
        self.0.following(at(instant)).next().map(|change| change.timestamp().as_second())
    }

    /// When its clocks first show this reading or, if they skip it, a later one.
    pub fn first_instant(&self, reading: i64) -> i64 {
        match self.0.to_ambiguous_timestamp(Offset::UTC.to_datetime(at(reading))).offset() {
            AmbiguousOffset::Unambiguous { offset: first }
            | AmbiguousOffset::Fold { before: first, .. } => reading - i64::from(first.seconds()),
            AmbiguousOffset::Gap { after, .. } => {
                let earlier = reading - i64::from(after.seconds());
                self.next_change(earlier).unwrap_or(earlier)
            }
        }
    }

    /// Whether its clocks show this reading exactly once.
    pub fn is_unambiguous(&self, reading: i64) -> bool {
        !self.0.to_ambiguous_timestamp(Offset::UTC.to_datetime(at(reading))).is_ambiguous()
    }

    pub fn local(&self, time: Timestamp) -> NaiveDateTime {
        let reading = time.second() + self.offset(time.second());
        DateTime::from_timestamp(reading, 0).unwrap_or_default().naive_utc()
    }

    /// [`Self::first_instant`] for a date and time.
    pub fn instant(&self, local: NaiveDateTime) -> Timestamp {
        Timestamp::from_second(self.first_instant(local.and_utc().timestamp()))
    }
}
