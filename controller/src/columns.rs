//! Parses the values in users' columns. An empty value is `None`, and an error names the column.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use rowcall_common::definitions::entries;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Params, Text, Timestamp, limits};

type Parsed<T> = Result<Option<T>, String>;

fn parse<T>(
    column: &str,
    value: &str,
    advice: impl Display,
    parser: impl Fn(&str) -> Option<T>,
) -> Parsed<T> {
    let text = value.trim();
    let error = || format!("{column} is {}; {advice}", quoted(text));
    (!text.is_empty()).then(|| parser(text).ok_or_else(error)).transpose()
}

pub(crate) fn integer(column: &str, value: &str, range: RangeInclusive<i64>) -> Parsed<i64> {
    let (least, most) = (range.start(), range.end());
    let advice = format_args!("use a whole number from {least} to {most}");
    parse(column, value, advice, |text| text.parse().ok().filter(|number| range.contains(number)))
}

/// A weight or a limit, which is at least 1.
pub(crate) fn count(column: &str, value: &str) -> Parsed<u32> {
    Ok(integer(column, value, 1..=limits::COUNT.into())?.map(|number| number as u32))
}

pub(crate) fn delay(column: &str, value: &str) -> Parsed<Duration> {
    parse(column, value, "use seconds, from 0 up to ten years", |text| {
        text.parse()
            .ok()
            .filter(|it| (0.0..=limits::SECONDS).contains(it))
            .map(Duration::from_secs_f64)
    })
}

/// Some systems read a timeout of 0 as none and others as at once, so it is refused.
pub(crate) fn time_limit(column: &str, value: &str) -> Parsed<Duration> {
    let limit = delay(column, value)?;
    if limit == Some(Duration::ZERO) {
        return Err(format!("{column} is 0; use more seconds, or NULL for no limit"));
    }
    Ok(limit)
}

pub(crate) fn params(value: &str) -> Result<Params, String> {
    value.parse().map_err(|error| format!("params: {error}"))
}

pub(crate) fn id(column: &str, value: &str) -> Result<(), String> {
    if value.trim().is_empty() || value.chars().count() > limits::ID_CHARS || value.contains('\0') {
        let (most, value) = (limits::ID_CHARS, quoted(value));
        return Err(format!("{column} is {value}; use 1 to {most} characters, without NUL"));
    }
    Ok(())
}

/// Parses one of a list of keywords. An empty column means the first.
pub(crate) fn keyword<W: Copy + Display>(
    column: &str,
    value: &str,
    all: &[W],
) -> Result<W, String> {
    let (keywords, text): (Vec<_>, _) =
        (all.iter().map(W::to_string).collect(), value.trim().replace(['-', ' '], "_"));
    let index =
        keywords.iter().position(|keyword| text.is_empty() || keyword.eq_ignore_ascii_case(&text));
    index.map(|index| all[index]).ok_or_else(|| {
        format!(
            "{column} is {}, and not one of {}{}",
            quoted(value),
            keywords.join(", "),
            did_you_mean(&text, &keywords)
        )
    })
}

pub(crate) fn time_of_day(column: &str, value: &str) -> Parsed<NaiveTime> {
    parse(column, value, "write a time of day such as 06:00", |text| {
        ["%H:%M", "%H:%M:%S"].iter().find_map(|format| NaiveTime::parse_from_str(text, format).ok())
    })
}

/// Parses a date with the year first, in any of the forms that databases print.
pub(crate) fn date(column: &str, value: &str) -> Parsed<NaiveDate> {
    parse(column, value, "write a date such as 2030-01-31", |text| {
        let text = text.replace(['/', '.'], "-");
        let (day, time) = text.split_once([' ', 'T']).unwrap_or((&text, ""));
        let format = if day.len() == 8 && !day.contains('-') { "%Y%m%d" } else { "%Y-%m-%d" };
        let is_plain =
            day.find('-').is_none_or(|at| at == 4) && time.chars().all(|it| "0:-".contains(it));
        NaiveDate::parse_from_str(day, format).ok().filter(|_| is_plain)
    })
}

/// The entries of a list, sorted, each of which must pass the check.
pub(crate) fn list(
    column: &str,
    value: &str,
    check: impl Fn(&str) -> Result<(), String>,
) -> Result<Vec<Text>, String> {
    let all: BTreeSet<_> = entries(value).map(Text::from).collect();
    all.iter().try_for_each(|it| check(it)).map_err(|cause| format!("{column}: {cause}"))?;
    Ok(all.into_iter().collect())
}

/// The id of a schedule or a trigger, with which the ids of its events begin.
pub(crate) fn id_prefix(id: &str) -> Result<(), String> {
    let most = limits::SCHEDULE_ID_CHARS;
    let is_valid = (1..=most).contains(&id.chars().count())
        && id.trim() == id
        && !id.contains(['\0', char::REPLACEMENT_CHARACTER]);
    is_valid.then_some(()).ok_or_else(|| {
        format!("its id must have 1 to {most} characters of UTF-8, with no blank at either end")
    })
}

/// Parses a time as seconds since 1970, or in any form in which SQLite's clients store one.
pub(crate) fn timestamp(column: &str, value: &str) -> Parsed<Timestamp> {
    parse(column, value, "write a time such as 2027-01-31 22:00:00+08:00", |text| {
        text.parse().map_or_else(|_| textual_time(text), numeric_time)
    })
}

fn numeric_time(number: f64) -> Option<Timestamp> {
    const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;
    let seconds = match number {
        2_400_000.0..2_600_000.0 => (number - JULIAN_DAY_OF_1970) * 86_400.0,
        // 20270131 is meant as a date, but as seconds it is August 1970, and would run at once.
        19_000_000.0..30_000_000.0 => return None,
        ..1e11 => number,
        // JDBC stores milliseconds.
        1e11..1e13 => number / 1000.0,
        f64::INFINITY => number,
        _ => return None,
    };
    Some(Timestamp((seconds * 1e6).round() as i64))
}

fn textual_time(text: &str) -> Option<Timestamp> {
    let text = text.replacen('T', " ", 1).replace('/', "-");
    let with_time = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"].into_iter().find_map(|format| {
        let zoned = DateTime::parse_from_str(&text, &format!("{format} %#z")).ok();
        zoned.map(|time| time.naive_utc()).or(NaiveDateTime::parse_from_str(&text, format).ok())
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
