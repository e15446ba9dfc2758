//! Reading the values in users' columns. An empty cell is `None`, and an error names the column.

use std::ops::RangeInclusive;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Timestamp, limits};

pub(crate) fn integer(
    column: &str,
    cell: &str,
    range: RangeInclusive<i64>,
) -> Result<Option<i64>, String> {
    match cell.trim() {
        "" => Ok(None),
        text => {
            text.parse().ok().filter(|number| range.contains(number)).map(Some).ok_or_else(|| {
                let (least, most) = range.into_inner();
                format!("{column} is {}; use a whole number from {least} to {most}", quoted(text))
            })
        }
    }
}

/// A weight or a limit, which is at least 1.
pub(crate) fn count(column: &str, cell: &str) -> Result<Option<u32>, String> {
    Ok(integer(column, cell, 1..=limits::COUNT.into())?.map(|number| number as u32))
}

pub(crate) fn delay(column: &str, cell: &str) -> Result<Option<Duration>, String> {
    match cell.trim() {
        "" => Ok(None),
        text => match text.parse() {
            Ok(seconds @ 0.0..=limits::SECONDS) => Ok(Some(Duration::from_secs_f64(seconds))),
            _ => Err(format!("{column} is {}; use seconds, from 0 up to ten years", quoted(text))),
        },
    }
}

/// Some systems read a timeout of 0 as none and others as at once, so it is refused.
pub(crate) fn time_limit(column: &str, cell: &str) -> Result<Option<Duration>, String> {
    match delay(column, cell)? {
        Some(Duration::ZERO) => {
            Err(format!("{column} is 0; use more seconds, or NULL for no limit"))
        }
        limit => Ok(limit),
    }
}

pub(crate) fn params(cell: &str) -> Result<Params, String> {
    cell.parse().map_err(|error| format!("params: {error}"))
}

pub(crate) fn id(column: &str, cell: &str) -> Result<(), String> {
    if cell.trim().is_empty() || cell.chars().count() > limits::ID_CHARS || cell.contains('\0') {
        let most = limits::ID_CHARS;
        return Err(format!(
            "{column} is {}; use 1 to {most} characters, without NUL",
            quoted(cell)
        ));
    }
    Ok(())
}

/// A time as seconds since 1970 or, from SQLite, as its clients store one.
pub(crate) fn timestamp(column: &str, cell: &str) -> Result<Option<Timestamp>, String> {
    match cell.trim() {
        "" => Ok(None),
        text => {
            text.parse().map_or_else(|_| written_time(text), numeric_time).map(Some).ok_or_else(
                || {
                    format!(
                        "{column} is {}; write a time such as 2027-01-31 22:00:00+08:00",
                        quoted(text)
                    )
                },
            )
        }
    }
}

fn numeric_time(number: f64) -> Option<Timestamp> {
    const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;
    let seconds = match number {
        2_400_000.0..2_600_000.0 => (number - JULIAN_DAY_OF_1970) * 86_400.0,
        // 20270131 is a date to its writer, but August 1970 as seconds: it would run at once.
        19_000_000.0..30_000_000.0 => return None,
        ..1e11 => number,
        // JDBC stores milliseconds.
        1e11..1e13 => number / 1000.0,
        f64::INFINITY => number,
        _ => return None,
    };
    Some(Timestamp((seconds * 1e6).round() as i64))
}

fn written_time(text: &str) -> Option<Timestamp> {
    let text = text.replacen('T', " ", 1).replace('/', "-");
    let with_time = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"].into_iter().find_map(|format| {
        let zoned = DateTime::parse_from_str(&text, &format!("{format} %#z"));
        zoned
            .map(|time| time.naive_utc())
            .or_else(|_| NaiveDateTime::parse_from_str(&text, format))
            .ok()
    });
    let midnight =
        || Some(NaiveDate::parse_from_str(&text, "%Y-%m-%d").ok()?.and_time(NaiveTime::MIN));
    // 01-02-03 would otherwise pass for the year 1.
    let time = with_time.or_else(midnight).filter(|_| text.find('-') == Some(4))?;
    Some(Timestamp(time.and_utc().timestamp_micros()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_means_the_same() {
        for text in [
            "1801440000",
            "1801440000.000000",
            "1801440000000",
            "2461437.5",
            "2027-02-01",
            "2027/2/1 00:00",
            "2027-02-01 00:00:00.000",
            "2027-02-01T00:00:00Z",
            "2027-02-01T08:00:00+08:00",
            "2027-01-31 19:00:00 -05",
        ] {
            assert_eq!(
                timestamp("runat", text),
                Ok(Some(Timestamp(1_801_440_000_000_000))),
                "{text}"
            );
        }
    }

    #[test]
    fn what_could_be_misread_as_the_past_is_refused() {
        for text in ["20270201", "01/02/03", "01/02/2027", "tomorrow", "NaN", "20270201080000"] {
            assert!(timestamp("runat", text).is_err(), "{text}");
        }
    }
}
