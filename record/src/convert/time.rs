//! Converts dates and times, in the spellings that files commonly have.

use std::fmt::Write;

use chrono::{Datelike, Month, NaiveDate, NaiveTime, TimeDelta, Timelike, Weekday};

use super::date_format::{format_for_short_year, number_by_formats, parse_by_formats};
use super::zone::{to_local, to_utc};
use super::{DateOrder, Notation};
use crate::{ColumnType, Fault, Kind, Result, Value, fail, refuse};

/// The parts of a date and time that a text gives.
#[derive(Default, PartialEq)]
pub(super) struct ParsedTime {
    pub date: Option<NaiveDate>,
    pub time: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

pub(super) fn convert(
    value: Value<'_>,
    to: ColumnType,
    notation: &Notation,
    out: &mut String,
) -> Result<Kind> {
    let has_formats = !notation.date_formats.is_empty() && value.kind == Kind::Text;
    if to == ColumnType::Date && !has_formats && iso_date(value.text).is_some() {
        out.push_str(value.text);
        return Ok(Kind::Date);
    }
    let by_format = match value.kind {
        Kind::Number => number_by_formats(value.text, notation)?,
        _ if has_formats => parse_by_formats(value.text, notation)?,
        _ => None,
    };
    let parsed = match by_format {
        Some(parsed) => parsed,
        None => parse_freely(value.text, notation)?,
    };
    if let ColumnType::Time(digits) = to {
        let ParsedTime { date: None, time: Some(time), offset: None } = parsed else {
            refuse!("the column holds a time of day alone, with no date or zone");
        };
        return write_time(time, digits, out).map(|()| Kind::Time);
    }
    let written = parsed.date.ok_or_else(no_date)?.and_time(parsed.time.unwrap_or_default());
    let utc = parsed.offset.map(|offset| written - TimeDelta::seconds(offset.into()));
    let (kind, at, digits) = match (to, utc) {
        (ColumnType::Instant(digits), Some(utc)) => (Kind::Instant, utc, digits),
        (ColumnType::Instant(digits), None) => (Kind::Instant, to_utc(written, notation)?, digits),
        (ColumnType::Timestamp(digits), Some(utc)) => {
            (Kind::Timestamp, to_local(utc, notation)?, digits)
        }
        (ColumnType::Timestamp(digits), None) => (Kind::Timestamp, written, digits),
        // An instant from a database has lost the offset that it was written with.
        (_, Some(utc)) if value.kind == Kind::Instant => (Kind::Date, to_local(utc, notation)?, 0),
        _ => (Kind::Date, written, 0),
    };
    if kind == Kind::Date && at.time() != NaiveTime::MIN {
        refuse!("it has a time of day, and the column holds only a date");
    }
    if !(1..=9999).contains(&at.year()) {
        refuse!("its year is not between 1 and 9999");
    }
    let _ = write!(out, "{}", at.date());
    if kind != Kind::Date {
        out.push(if kind == Kind::Instant { 'T' } else { ' ' });
        write_time(at.time(), digits, out)?;
        out.extend((kind == Kind::Instant).then_some('Z'));
    }
    Ok(kind)
}

fn no_date() -> Fault {
    Fault::bad("it is not a date or time; for an unusual spelling, give the reader a date_format")
}

fn write_time(time: NaiveTime, digits: usize, out: &mut String) -> Result<()> {
    let _ = write!(out, "{:02}:{:02}:{:02}", time.hour(), time.minute(), time.second());
    if time.nanosecond() > 0 {
        let nanos = format!("{:09}", time.nanosecond());
        let needed = nanos.trim_end_matches('0');
        if nanos.len() > 9 {
            refuse!("no column holds a leap second");
        } else if needed.len() > digits {
            refuse!("it has {} decimals of a second, and the column holds {digits}", needed.len());
        }
        out.extend([".", needed]);
    }
    Ok(())
}

fn number(digits: &str) -> Option<u32> {
    let digit =
        |sum: u32, digit: u8| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0'));
    (1..=9).contains(&digits.len()).then(|| digits.bytes().try_fold(0, digit))?
}

fn calendar(year: u32, month: u32, day: u32) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0)
}

#[inline]
pub(super) fn iso_date(text: &str) -> Option<NaiveDate> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text.as_bytes() else { return None };
    calendar(number(&text[..4])?, number(&text[5..7])?, number(&text[8..])?)
}

/// The first two numbers of `13/04/2026` or `4.13.26`.
pub(super) fn day_and_month(text: &str) -> Option<(u32, u32)> {
    let separator = *text.as_bytes().iter().take(3).find(|it| b"/.-".contains(it))?;
    let mut parts = text.splitn(3, char::from(separator));
    let (first, second) = (number(parts.next()?)?, number(parts.next()?)?);
    // `12-34-56` is more often a code, and `1.2.10` a version.
    match parts.next()?.bytes().take_while(u8::is_ascii_digit).count() {
        4 => Some((first, second)),
        2 if separator == b'/' || separator == b'.' && text.get(5..6) == Some(".") => {
            Some((first, second))
        }
        _ => None,
    }
}

/// The order of day and month, if the date allows only one and no setting gives it.
#[inline]
pub(super) fn order_shown(text: &str, notation: &Notation) -> Option<DateOrder> {
    match day_and_month(text).filter(|_| notation.lacks_date_order())? {
        (13.., _) => Some(DateOrder::Dmy),
        (_, 13..) => Some(DateOrder::Mdy),
        _ => None,
    }
}

/// Whether a database, if given the text unconverted, may take it for another time than is meant.
pub fn time_may_be_misread(text: &str, notation: &Notation) -> bool {
    let Ok(by_format) = parse_by_formats(text, notation) else { return true };
    let is_iso = |parsed: &ParsedTime| text.get(..10).and_then(iso_date) == parsed.date;
    let lacks_zone = |parsed: ParsedTime| {
        parsed.date.is_some() && parsed.time.is_some() && parsed.offset.is_none()
    };
    by_format.is_some_and(|parsed| !is_iso(&parsed))
        || day_and_month(text).is_some()
            && !matches!(parse_freely(text, notation), Err(Fault::Bad(_)))
        || notation.zone.is_some()
            && text.contains(':')
            && parse_freely(text, notation).is_ok_and(lacks_zone)
}

fn parse_freely(text: &str, notation: &Notation) -> Result<ParsedTime> {
    let clock = text
        .find(':')
        .map(|colon| text[..colon].trim_end_matches(|it: char| it.is_ascii_digit()).len());
    let (day, clock) = text.split_at(clock.unwrap_or(text.len()));
    let mut parsed = match clock {
        "" => ParsedTime::default(),
        clock => time_of_day(clock).ok_or_else(no_date)?,
    };
    let day = day.strip_suffix('T').filter(|_| !clock.is_empty()).unwrap_or(day).trim();
    if !day.is_empty() {
        parsed.date = Some(iso_date(day).map_or_else(|| date(day, text, notation), Ok)?);
    }
    Ok(parsed)
}

/// Parses `14:05`, `2:05:30.25 PM`, `14:05:30+02:00` and the like.
fn time_of_day(text: &str) -> Option<ParsedTime> {
    let end = text.find(|it: char| !it.is_ascii_digit() && !":.,".contains(it));
    let (clock, rest) = text.split_at(end.unwrap_or(text.len()));
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let mut parts = clock.splitn(3, ':').map(number);
    let (mut hour, minute, second) = (parts.next()??, parts.next()??, parts.next());
    let nanos = match fraction.trim_end_matches('0') {
        "" => 0,
        digits => second.and(number(digits))? * 10_u32.pow(9 - digits.len() as u32),
    };
    let rest = rest.trim().to_ascii_uppercase();
    let mut zone = rest.as_str();
    for (word, hours) in [("AM", 0), ("PM", 12)] {
        if let Some(after) = zone.strip_prefix(word) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + hours)?;
            zone = after.trim_start();
        }
    }
    let time = NaiveTime::from_hms_nano_opt(hour, minute, second.unwrap_or(Some(0))?, nanos)?;
    let offset = if zone.is_empty() { None } else { Some(offset(zone)?) };
    Some(ParsedTime { date: None, time: Some(time), offset })
}

pub(super) fn offset(zone: &str) -> Option<i32> {
    let rest = ["UTC", "GMT", "Z"].iter().find_map(|it| zone.strip_prefix(it)).unwrap_or(zone);
    if rest.is_empty() {
        return Some(0);
    }
    let digits = rest.strip_prefix(['+', '-'])?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let hours = number(hours).filter(|it| *it < 24)?;
    let seconds = (hours * 3600 + number(minutes).filter(|it| *it < 60)? * 60) as i32;
    Some(if rest.starts_with('-') { -seconds } else { seconds })
}

/// Parses `text`, which is the part of `whole` before any time of day.
fn date(text: &str, whole: &str, notation: &Notation) -> Result<NaiveDate> {
    let mut month = None;
    let mut numbers = Vec::new();
    for word in text.split(|it: char| it.is_whitespace() || "-/.,年月日".contains(it)) {
        let digits = ["st", "nd", "rd", "th"].iter().find_map(|it| word.strip_suffix(it));
        let digits = digits.unwrap_or(word);
        let name = if word.eq_ignore_ascii_case("sept") { "sep" } else { word };
        match (number(digits), name.parse::<Month>()) {
            (Some(number), _) => numbers.push((number, digits.len())),
            (_, Ok(named)) if month.is_none() => month = Some(named.number_from_month()),
            _ if word.is_empty() || word.parse::<Weekday>().is_ok() => {}
            _ => return Err(no_date()),
        }
    }
    let date = match (month, numbers.as_slice()) {
        (Some(month), [(day, 1 | 2), (year, 4)] | [(year, 4), (day, 1 | 2)]) => {
            calendar(*year, month, *day)
        }
        (None, &[(year, 4), (month, 1 | 2), (day, 1 | 2)]) => calendar(year, month, day),
        (None, &[(all @ (19_000_000..22_000_000 | 99_991_231), 8)])
            if !notation.date_formats.iter().any(|it| it.starts_with("%Y%d")) =>
        {
            calendar(all / 10_000, all / 100 % 100, all % 100)
        }
        // A value that the given format does not fit must not be read the other way round.
        _ if !notation.date_formats.is_empty() => {
            refuse!("it does not fit the reader's date_format")
        }
        (None, &[(first, 1 | 2), (second, 1 | 2), (year, 4)]) => {
            match (
                notation.date_order,
                calendar(year, second, first),
                calendar(year, first, second),
            ) {
                (Some(DateOrder::Dmy), date, _) | (Some(DateOrder::Mdy), _, date) => date,
                (None, Some(one), Some(other)) if one != other => {
                    let setting = "date_order = \"dmy\" for the first or \"mdy\" for the second";
                    fail!("it may be {one} or {other}; {}", notation.advice(setting))
                }
                (None, one, other) => one.or(other),
            }
        }
        (None, [(_, 1 | 2), (_, 1 | 2), (_, 2)]) | (Some(_), [(_, 1 | 2), (_, 2)]) => {
            let example = format_for_short_year(whole, notation.date_order)
                .map_or_else(String::new, |it| format!(", such as {it:?}"));
            fail!("its year has two digits; {}", notation.advice(format!("a date_format{example}")))
        }
        _ => return Err(no_date()),
    };
    date.ok_or_else(|| Fault::bad("there is no such day"))
}
