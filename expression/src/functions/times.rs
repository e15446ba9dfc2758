//! The functions on dates and times. They see an instant as clocks in the step's zone show it.

use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Timelike};
use rowcall_common::text::quoted;
use rowcall_record::convert::Notation;
use rowcall_record::{ColumnType, Fault, Kind, Result, fail};

use super::text::computed;
use super::{Arguments, DATE, Function, Gives, NUMBER, TEXT, function};
use crate::arithmetic::Unit;
use crate::datum::{Datum, Outcome, in_range};
use crate::decimal::Decimal;

const TIMESTAMP: Gives = Gives::Kind(Kind::Timestamp);

pub(super) static FUNCTIONS: &[Function] = &[
    function("date_part", 2..=2, NUMBER, date_part).checking(0, |it| look_up(PARTS, it).map(drop)),
    function("date_trunc", 2..=2, Gives::AsGiven, date_trunc)
        .checking(0, |it| look_up(PERIODS, it).map(drop)),
    function("add_months", 2..=2, Gives::AsGiven, |it| {
        let (moment, count) = (it.value(0)?, it.integer(1)?);
        it.context.shift(&moment, Unit::Months(1), count)
    }),
    function("last_day", 1..=1, DATE, |it| {
        let day = local_time(it, 0)?.date();
        Ok(Datum::Date(in_range(day.with_day(day.num_days_in_month().into()))?))
    }),
    function("make_date", 3..=3, DATE, |it| {
        let (year, month, day) = (it.integer(0)?, it.integer(1)? as u32, it.integer(2)? as u32);
        Ok(Datum::Date(in_range(NaiveDate::from_ymd_opt(year, month, day))?))
    }),
    function("to_char", 2..=2, TEXT, |it| {
        let (time, format) = (local_time(it, 0)?, strftime(&it.text(1)?)?);
        computed(time.format(&format).to_string())
    })
    .checking(1, check_format),
    function("to_date", 2..=2, DATE, |it| parse(it, ColumnType::Date)).checking(1, check_format),
    function("to_timestamp", 2..=2, TIMESTAMP, |it| parse(it, ColumnType::Timestamp(9)))
        .checking(1, check_format),
];

type Part = fn(NaiveDateTime) -> Decimal;

const PARTS: &[(&str, Part)] = &[
    ("year", |it| it.year().into()),
    ("quarter", |it| whole(it.quarter())),
    ("month", |it| whole(it.month())),
    ("week", |it| whole(it.iso_week().week())),
    ("isoyear", |it| it.iso_week().year().into()),
    ("day", |it| whole(it.day())),
    ("doy", |it| whole(it.ordinal())),
    ("dow", |it| whole(it.weekday().num_days_from_sunday())),
    ("isodow", |it| whole(it.weekday().number_from_monday())),
    ("hour", |it| whole(it.hour())),
    ("minute", |it| whole(it.minute())),
    ("second", |it| whole(it.second())),
    ("epoch", |it| Decimal::scaled(it.and_utc().timestamp(), 0)),
];

type Start = fn(NaiveDateTime) -> Option<NaiveDateTime>;

const PERIODS: &[(&str, Start)] = &[
    ("year", |it| Some(it.date().with_ordinal(1)?.into())),
    ("quarter", |it| Some(it.date().with_day(1)?.with_month(it.quarter() * 3 - 2)?.into())),
    ("month", |it| Some(it.date().with_day(1)?.into())),
    ("week", |it| {
        let days = Days::new(it.weekday().num_days_from_monday().into());
        it.date().checked_sub_days(days).map(Into::into)
    }),
    ("day", |it| Some(it.date().into())),
    ("hour", |it| it.date().and_hms_opt(it.hour(), 0, 0)),
    ("minute", |it| it.date().and_hms_opt(it.hour(), it.minute(), 0)),
    ("second", |it| it.with_nanosecond(0)),
];

/// SQL's patterns, with those of `strftime`. Of two that begin alike, the longer comes first.
const PATTERNS: &[(&str, &str)] = &[
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("MM", "%m"),
    ("Mon", "%b"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("Dy", "%a"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
];

fn whole(number: u32) -> Decimal {
    Decimal::scaled(number.into(), 0)
}

fn none_of<T>(table: &[(&str, T)], name: &str) -> Fault {
    let names: Vec<_> = table.iter().map(|(name, _)| *name).collect();
    Fault::fatal(format!("{} is none of {}", quoted(name), names.join(", ")))
}

fn look_up<T: Copy>(table: &[(&'static str, T)], name: &str) -> Result<(&'static str, T)> {
    let found = table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.copied().ok_or_else(|| none_of(table, name))
}

fn local_time(it: &mut Arguments<'_, '_>, index: usize) -> Outcome<NaiveDateTime> {
    it.value(index).and_then(|value| it.context.local_time(&value))
}

fn date_part<'a>(it: &mut Arguments<'a, '_>) -> Outcome<Datum<'a>> {
    let ((name, part), value) = (look_up(PARTS, &it.text(0)?)?, it.value(1)?);
    let is_of_clock = matches!(name, "hour" | "minute" | "second" | "epoch");
    let moment = match it.context.read_moment(&value) {
        Err(no_date) if no_date.is_bad() && is_of_clock => {
            it.context.read(&value, Kind::Time).map_err(|_| no_date)?
        }
        moment => moment?,
    };
    let time = match moment {
        Datum::Time(time) => NaiveDate::default().and_time(time),
        Datum::Instant(utc) if name == "epoch" => utc,
        moment => it.context.local_time(&moment)?,
    };
    let (mut fraction, mut scale) = (time.nanosecond(), 9);
    if fraction == 0 || !matches!(name, "second" | "epoch") {
        return Ok(Datum::Number(part(time)));
    }
    while fraction % 10 == 0 {
        (fraction, scale) = (fraction / 10, scale - 1);
    }
    Ok(Datum::Number(part(time).plus(&Decimal::scaled(fraction.into(), scale))?))
}

fn date_trunc<'a>(it: &mut Arguments<'a, '_>) -> Outcome<Datum<'a>> {
    let ((_, start), value) = (look_up(PERIODS, &it.text(0)?)?, it.value(1)?);
    let moment = it.context.read_moment(&value)?;
    let start = in_range(start(it.context.local_time(&moment)?))?;
    match moment.kind() {
        Kind::Date => Ok(Datum::Date(start.date())),
        kind => it.context.read(&Datum::Timestamp(start), kind),
    }
}

fn parse<'a>(it: &mut Arguments<'a, '_>, to: ColumnType) -> Outcome<Datum<'a>> {
    let (text, date_formats) = (it.value(0)?, vec![strftime(&it.text(1)?)?]);
    let Notation { years_from, zone, default_zone, .. } = it.context.input_notation();
    let (years_from, zone, default_zone) = (*years_from, zone.clone(), default_zone.clone());
    let notation = Notation { date_formats, years_from, zone, default_zone, ..Notation::default() };
    it.context.parse(text, to, &notation)
}

fn check_format(format: &str) -> Result<()> {
    strftime(format).map(drop)
}

/// Translates a format such as `DD.MM.YYYY`. Letters that stand for themselves are in double quotes.
fn strftime(mut format: &str) -> Result<String> {
    let (mut translated, mut is_quoted) = (String::new(), false);
    while let Some(letter) = format.chars().next() {
        let mut taken = letter.len_utf8();
        match letter {
            '"' => is_quoted = !is_quoted,
            '%' => translated.push_str("%%"),
            _ if is_quoted || !letter.is_ascii_alphanumeric() => translated.push(letter),
            _ if format.starts_with("SSSS") => fail!("a format has no SSSS, the seconds of a day"),
            _ if let Some((name, code)) = PATTERNS.iter().find(|it| format.starts_with(it.0)) => {
                translated.push_str(code);
                taken = name.len();
            }
            _ => fail!("in the format of a date, {}", none_of(PATTERNS, format)),
        }
        format = &format[taken..];
    }
    Ok(translated)
}
