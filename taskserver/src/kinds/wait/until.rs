//! Waiting until a time.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_common::{Clock, Params, Timestamp, Zone};

/// The wait wakes this often, in case the database's clock has been changed.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

const TIME_FORMATS: [&str; 2] = ["%H:%M:%S%.f", "%H:%M"];

pub(super) struct TimeWait {
    time: Template,
    zone: Zone,
}

fn time_of_day(text: &str) -> Option<NaiveTime> {
    TIME_FORMATS.iter().find_map(|format| NaiveTime::parse_from_str(text, format).ok())
}

/// Parses a date and time that has a UTC offset.
fn with_offset(text: &str) -> Option<Timestamp> {
    let text = Some(text.replacen('T', " ", 1)).filter(|it| it.find('-') == Some(4))?;
    let read = |time: &&str| DateTime::parse_from_str(&text, &format!("%Y-%m-%d {time} %#z")).ok();
    TIME_FORMATS.iter().find_map(read).map(|it| Timestamp(it.timestamp_micros()))
}

impl TimeWait {
    pub fn new(value: &toml::Value, timezone: Option<&str>) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let until =
            Self { time: Template::new(&text), zone: Zone::named(timezone.unwrap_or_default())? };
        if until.time.first_name().is_none() && time_of_day(text.trim()).is_none() {
            until.instant(&Params::new())?;
        }
        Ok(until)
    }

    pub fn instant(&self, params: &Params) -> Result<Timestamp, String> {
        let text = self.time.fill_with(params, str::to_owned)?;
        let text = text.trim();
        if let Some(time) = time_of_day(text) {
            // If this counted from now, a batch that is ten minutes late would wait until tomorrow.
            let Some(from) = params.get("scheduled_at").and_then(|it| with_offset(it.as_str()))
            else {
                return Err(format!(
                    "until is {}, which counts from the parameter scheduled_at, and the event has \
                     none; give it one, or write a date, as in \"{{bizdate}} {text}\"",
                    quoted(text)
                ));
            };
            let today = self.zone.local(from).date().and_time(time);
            let [today, tomorrow] =
                [today, today + TimeDelta::days(1)].map(|it| self.zone.instant(it));
            return Ok(if today >= from { today } else { tomorrow });
        }
        let local = || {
            let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
            let date = date.parse::<NaiveDate>().ok().filter(|_| date.find('-') == Some(4))?;
            Some(self.zone.instant(date.and_time(time_of_day(time.trim())?)))
        };
        with_offset(text).or_else(local).ok_or_else(|| {
            format!(
                "until is {}; write a time such as 2030-01-31 06:00 or 2030-01-31T06:00:00+08:00",
                quoted(text)
            )
        })
    }

    pub async fn wait(&self, params: &Params, clock: &Clock) -> Result<Params, String> {
        let instant = self.instant(params)?;
        while clock.now() < instant {
            tokio::time::sleep((instant - clock.now()).min(LONGEST_SLEEP)).await;
        }
        Ok(Params::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_counts_from_the_scheduled_time() {
        let instant = |text: &str, params: &str| {
            let until = TimeWait::new(&text.into(), Some("America/New_York"))?;
            until.instant(&params.parse().unwrap()).map(|it| it.to_string())
        };
        let night = "scheduled_at=2027-03-14T03:00:00Z,bizdate=2027-03-13";
        assert_eq!(instant("23:30", night).unwrap(), "2027-03-14T04:30:00Z");
        assert_eq!(instant("06:00", night).unwrap(), "2027-03-14T10:00:00Z");
        assert_eq!(instant("02:30", night).unwrap(), "2027-03-14T07:00:00Z", "after the gap");
        assert_eq!(instant("{bizdate} 06:00", night).unwrap(), "2027-03-13T11:00:00Z");
        assert_eq!(
            instant("{at}", "at=2027-03-13T06:00:00+08:00").unwrap(),
            "2027-03-12T22:00:00Z"
        );
        assert!(instant("06:00", "").unwrap_err().contains("scheduled_at"));
        assert!(instant("01-02-03", "").unwrap_err().contains("write a time"));
    }
}
