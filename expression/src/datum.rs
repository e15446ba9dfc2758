//! The values that an expression computes with.

use std::borrow::Cow;
use std::fmt::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime};
use rowcall_common::text::quoted;
use rowcall_record::{Fault, Kind, Result, Value, refuse};

use crate::decimal::Decimal;

/// Why a part of an expression has no value. Nearly every operation on NULL gives NULL, so `?`
/// passes that on just as it does a fault.
#[derive(Debug)]
pub(crate) enum NoValue {
    Null,
    Fault(Box<Fault>),
}

pub(crate) type Outcome<T> = Result<T, NoValue>;

impl From<Fault> for NoValue {
    #[cold]
    fn from(fault: Fault) -> Self {
        Self::Fault(Box::new(fault))
    }
}

impl NoValue {
    pub fn is_bad(&self) -> bool {
        matches!(self, Self::Fault(fault) if fault.is_bad())
    }

    /// Adds advice to the message of a bad record.
    pub fn advising(self, advice: &str) -> Self {
        match self {
            Self::Fault(fault) if fault.is_bad() => {
                fault.map_message(|message| format!("{message}; {advice}")).into()
            }
            other => other,
        }
    }
}

/// Turns NULL into `None`, for the operations that have a use for it.
#[inline]
pub(crate) fn nullable<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(NoValue::Null) => Ok(None),
        Err(fault) => Err(fault),
    }
}

/// [`nullable`], for a result that leaves this crate.
#[inline]
pub(crate) fn settled<T>(outcome: Outcome<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(NoValue::Null) => Ok(None),
        Err(NoValue::Fault(fault)) => Err(*fault),
    }
}

/// Where a text comes from, which decides how it is read and compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// A field, by its place among those that the expression names.
    Field(u32),
    /// A parameter outside quotes, with the kind that its spelling shows.
    Parameter(Kind),
    /// A constant in quotes.
    Quoted,
    /// The result of a function.
    Computed,
}

/// A value that has not been parsed. Fields of every kind stay so until an operation needs them.
#[derive(Clone, Debug)]
pub(crate) struct Text<'a> {
    pub text: Cow<'a, str>,
    pub kind: Kind,
    pub source: Source,
}

impl Text<'_> {
    pub fn value(&self) -> Value<'_> {
        Value::new(self.kind, &self.text)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Datum<'a> {
    Text(Text<'a>),
    Number(Decimal),
    Bool(bool),
    Date(NaiveDate),
    Time(NaiveTime),
    Timestamp(NaiveDateTime),
    /// In UTC.
    Instant(NaiveDateTime),
}

pub(crate) fn has_date(kind: Kind) -> bool {
    matches!(kind, Kind::Date | Kind::Timestamp | Kind::Instant)
}

/// Whether values of the kind are ordered by their meaning, and not by their spelling.
pub(crate) fn is_typed(kind: Kind) -> bool {
    matches!(kind, Kind::Number | Kind::Bool | Kind::Time) || has_date(kind)
}

/// Fails for a day that no column holds.
pub(crate) fn in_range<T: Datelike>(day: Option<T>) -> Result<T> {
    let day = day.filter(|it| (1..=9999).contains(&it.year()));
    day.ok_or_else(|| Fault::bad("there is no such day between the years 1 and 9999"))
}

#[inline]
pub(crate) fn iso_date(text: &str) -> Option<NaiveDate> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text.as_bytes() else { return None };
    let append =
        |sum: u32, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0'));
    let all = [y1, y2, y3, y4, m1, m2, d1, d2].iter().try_fold(0, append)?;
    NaiveDate::from_ymd_opt((all / 10_000) as i32, all / 100 % 100, all % 100)
        .filter(|_| all >= 10_000)
}

impl<'a> Datum<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>, source: Source) -> Self {
        Self::Text(Text { text: text.into(), kind: Kind::Text, source })
    }

    /// Parses a value that is spelt as its kind says.
    pub fn parse(Value { kind, text }: Value<'_>) -> Result<Datum<'static>> {
        let timestamp = || {
            let (day, clock) = text.trim_end_matches('Z').split_once([' ', 'T'])?;
            Some(iso_date(day)?.and_time(clock.parse().ok()?))
        };
        let source = Source::Computed;
        let datum = match kind {
            Kind::Number => Some(Datum::Number(Decimal::parse(text)?)),
            Kind::Bool => Some(Datum::Bool(text == "true")),
            Kind::Date => iso_date(text).map(Datum::Date),
            Kind::Time => text.parse().ok().map(Datum::Time),
            Kind::Timestamp => timestamp().map(Datum::Timestamp),
            Kind::Instant => timestamp().map(Datum::Instant),
            _ => Some(Datum::Text(Text { text: text.to_owned().into(), kind, source })),
        };
        match datum {
            Some(datum) => Ok(datum),
            None => refuse!("it is not a date or time"),
        }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Self::Text(text) => text.kind,
            Self::Number(_) => Kind::Number,
            Self::Bool(_) => Kind::Bool,
            Self::Date(_) => Kind::Date,
            Self::Time(_) => Kind::Time,
            Self::Timestamp(_) => Kind::Timestamp,
            Self::Instant(_) => Kind::Instant,
        }
    }

    /// The source of a text that has no type.
    #[inline]
    pub fn untyped(&self) -> Option<Source> {
        match self {
            Self::Text(text) if !is_typed(text.kind) => Some(text.source),
            _ => None,
        }
    }

    /// A copy that shares the text.
    #[inline]
    pub fn borrowed(&self) -> Datum<'_> {
        match self {
            Self::Text(it) => Datum::Text(Text { text: Cow::Borrowed(&it.text), ..*it }),
            other => other.clone(),
        }
    }

    /// A value that outlives its record, and so is no longer a field's.
    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Text(Text { text, kind, .. }) => {
                Datum::Text(Text { text: text.into_owned().into(), kind, source: Source::Computed })
            }
            Self::Number(number) => Datum::Number(number),
            Self::Bool(flag) => Datum::Bool(flag),
            Self::Date(day) => Datum::Date(day),
            Self::Time(time) => Datum::Time(time),
            Self::Timestamp(at) => Datum::Timestamp(at),
            Self::Instant(at) => Datum::Instant(at),
        }
    }

    /// Appends the value, spelt as its kind says.
    #[inline]
    pub fn write(&self, out: &mut String) -> Result<()> {
        let _ = match self {
            Self::Number(number) => return number.write(out),
            Self::Text(text) => out.write_str(&text.text),
            Self::Bool(flag) => out.write_str(Value::from(*flag).text),
            Self::Date(day) => write!(out, "{day}"),
            Self::Time(time) => out.write_str(&clock(*time)),
            Self::Timestamp(at) => write!(out, "{} {}", at.date(), clock(at.time())),
            Self::Instant(at) => write!(out, "{}T{}Z", at.date(), clock(at.time())),
        };
        Ok(())
    }

    #[inline]
    pub fn into_text(self) -> Result<Cow<'a, str>> {
        if let Self::Text(text) = self {
            return Ok(text.text);
        }
        let mut text = String::new();
        self.write(&mut text).map(|()| text.into())
    }

    /// The value in a message.
    pub fn describe(&self) -> String {
        match self {
            Self::Number(number) => number.describe(),
            Self::Text(text) if !is_typed(text.kind) => quoted(&text.text),
            other => other.borrowed().into_text().unwrap_or_default().into(),
        }
    }
}

/// A time of day without trailing zeros in its fraction.
fn clock(time: NaiveTime) -> String {
    let text = time.to_string();
    if text.contains('.') { text.trim_end_matches('0').to_owned() } else { text }
}
