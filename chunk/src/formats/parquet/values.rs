//! Spells Parquet's values as those of a record.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};
use rowcall_common::limits::RECORD_BYTES;
use rowcall_record::{Kind, Result, refuse};

const SECONDS_A_DAY: i64 = 86_400;

/// The Julian day of 1970-01-01.
const JULIAN_EPOCH: i64 = 2_440_588;

/// The bytes of the longest decimal that is read, which has about 1,000 digits.
const DECIMAL_BYTES: usize = 420;

const PAIRS: &str = "00010203040506070809101112131415161718192021222324252627282930313233343536373839\
                     40414243444546474849505152535455565758596061626364656667686970717273747576777879\
                     8081828384858687888990919293949596979899";

#[inline]
fn pair(number: u32, out: &mut String) {
    out.push_str(&PAIRS[number as usize * 2..][..2]);
}

#[inline]
pub(super) fn integer(number: impl itoa::Integer, out: &mut String) -> Kind {
    out.push_str(itoa::Buffer::new().format(number));
    Kind::Number
}

#[inline]
pub(super) fn decimal(unscaled: i128, scale: usize, out: &mut String) -> Kind {
    let (mut buffer, size) = (itoa::Buffer::new(), unscaled.unsigned_abs());
    let digits = match u64::try_from(size) {
        Ok(short) => buffer.format(short),
        Err(_) => buffer.format(size),
    };
    with_point(unscaled < 0, digits, scale, out)
}

#[inline]
fn with_point(is_negative: bool, digits: &str, scale: usize, out: &mut String) -> Kind {
    if is_negative {
        out.push('-');
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        (fraction.len()..scale).for_each(|_| out.push('0'));
        out.push_str(fraction);
    }
    Kind::Number
}

/// A decimal whose bytes are a two's complement, the highest first.
pub(super) fn decimal_of_bytes(bytes: &[u8], scale: usize, out: &mut String) -> Result<Kind> {
    let is_negative = bytes.first().is_some_and(|it| *it >= 0x80);
    match bytes.len() {
        1..=16 => {
            let append = |sum: i128, byte: &u8| sum << 8 | i128::from(*byte);
            return Ok(decimal(bytes.iter().fold(-i128::from(is_negative), append), scale, out));
        }
        17..=DECIMAL_BYTES => {}
        length => refuse!("it is a decimal of {length} bytes"),
    }
    // The decimal digits, the lowest first. A negative number is its complement plus one.
    let mut digits = vec![0];
    let mut multiply_and_add = |factor: u32, mut carry: u32| {
        for digit in &mut digits {
            carry += *digit * factor;
            (*digit, carry) = (carry % 10, carry / 10);
        }
        while carry > 0 {
            digits.push(carry % 10);
            carry /= 10;
        }
    };
    bytes.iter().for_each(|it| multiply_and_add(256, if is_negative { !it } else { *it }.into()));
    multiply_and_add(1, is_negative.into());
    let digits: String = digits.iter().rev().filter_map(|it| char::from_digit(*it, 10)).collect();
    Ok(with_point(is_negative, &digits, scale, out))
}

/// The fewest digits that give the same float. The special values are spelt as in PostgreSQL.
#[inline]
pub(super) fn float(number: impl zmij::Float + Into<f64>, out: &mut String) -> Kind {
    let wide: f64 = number.into();
    if wide.is_finite() {
        let mut buffer = zmij::Buffer::new();
        let text = buffer.format_finite(number);
        out.push_str(text.strip_suffix(".0").unwrap_or(text));
        return Kind::Number;
    }
    out.push_str(match wide {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    });
    Kind::Text
}

/// DuckDB stores an infinite date or timestamp as the highest number, or as its negative.
fn infinity(is_negative: bool, out: &mut String) -> Result<Kind> {
    out.push_str(if is_negative { "-infinity" } else { "infinity" });
    Ok(Kind::Text)
}

#[inline]
pub(super) fn date(days: i32, out: &mut String) -> Result<Kind> {
    if days.unsigned_abs() == i32::MAX.unsigned_abs() {
        return infinity(days < 0, out);
    }
    with_date(days.into(), Kind::Date, out, |_| {})
}

/// Writes a date, and then calls `rest`. A year outside 1 to 9999 gives text, as in PostgreSQL.
#[inline]
fn with_date(days: i64, kind: Kind, out: &mut String, rest: impl Fn(&mut String)) -> Result<Kind> {
    let Some(date) = i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days) else {
        refuse!("it is {days} days from 1970, which is no date");
    };
    let (is_common_era, year) = date.year_ce();
    if year > 9999 {
        integer(year / 100, out);
    } else {
        pair(year / 100, out);
    }
    pair(year % 100, out);
    for part in [date.month(), date.day()] {
        out.push('-');
        pair(part, out);
    }
    rest(out);
    if !is_common_era {
        out.push_str(" BC");
    }
    Ok(if is_common_era && year <= 9999 { kind } else { Kind::Text })
}

#[inline]
fn clock(seconds: u32, nanoseconds: u32, out: &mut String) {
    pair(seconds / 3600, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(':');
        pair(part, out);
    }
    if nanoseconds > 0 {
        out.push('.');
        // The leading 1 keeps the fraction's leading zeros.
        let mut buffer = itoa::Buffer::new();
        out.push_str(buffer.format(1_000_000_000 + nanoseconds)[1..].trim_end_matches('0'));
    }
}

/// Splits a number of units with so many decimals of a second into seconds and nanoseconds.
#[inline]
fn split(units: i64, decimals: usize) -> (i64, u32) {
    let by = |size: i64| (units.div_euclid(size), units.rem_euclid(size) * (1_000_000_000 / size));
    let (seconds, nanoseconds) = match decimals {
        3 => by(1000),
        6 => by(1_000_000),
        _ => by(1_000_000_000),
    };
    (seconds, nanoseconds as u32)
}

pub(super) fn time(units: i64, decimals: usize, out: &mut String) -> Result<Kind> {
    let (seconds, nanoseconds) = split(units, decimals);
    let kind = match (seconds, nanoseconds) {
        (0..SECONDS_A_DAY, _) => Kind::Time,
        (SECONDS_A_DAY, 0) => Kind::Text,
        _ => refuse!("it is {seconds} seconds from midnight, which is no time of day"),
    };
    clock(seconds as u32, nanoseconds, out);
    Ok(kind)
}

/// `kind` is `Timestamp` or `Instant`.
#[inline]
pub(super) fn timestamp(units: i64, decimals: usize, kind: Kind, out: &mut String) -> Result<Kind> {
    if units.unsigned_abs() == i64::MAX.unsigned_abs() {
        return infinity(units < 0, out);
    }
    since_1970(split(units, decimals), kind, out)
}

/// The legacy type `INT96` has the nanoseconds of the day, and then the Julian day.
pub(super) fn legacy_timestamp(words: &[u32], kind: Kind, out: &mut String) -> Result<Kind> {
    let &[low, high, day] = words else { refuse!("it is no timestamp") };
    let (seconds, nanoseconds) = split(i64::from(high) << 32 | i64::from(low), 9);
    let days = i64::from(day as i32) - JULIAN_EPOCH;
    since_1970((days * SECONDS_A_DAY + seconds, nanoseconds), kind, out)
}

#[inline]
fn since_1970((seconds, nanoseconds): (i64, u32), kind: Kind, out: &mut String) -> Result<Kind> {
    with_date(seconds.div_euclid(SECONDS_A_DAY), kind, out, |out| {
        out.push(if kind == Kind::Instant { 'T' } else { ' ' });
        clock(seconds.rem_euclid(SECONDS_A_DAY) as u32, nanoseconds, out);
        if kind == Kind::Instant {
            out.push('Z');
        }
    })
}

#[inline]
fn check_length(bytes: &[u8]) -> Result<()> {
    if bytes.len() > RECORD_BYTES {
        refuse!("it has {} bytes, and the limit is {} MiB", bytes.len(), RECORD_BYTES >> 20);
    }
    Ok(())
}

#[inline]
pub(super) fn text(bytes: &[u8], out: &mut String) -> Result<Kind> {
    check_length(bytes)?;
    let Ok(text) = str::from_utf8(bytes) else {
        binary(bytes, out)?;
        refuse!("its bytes are not UTF-8, although the column is one of text");
    };
    out.push_str(text);
    Ok(Kind::Text)
}

pub(super) fn json(bytes: &[u8], out: &mut String) -> Result<Kind> {
    text(bytes, out)?;
    match serde_json::from_slice::<serde::de::IgnoredAny>(bytes) {
        Ok(_) => Ok(Kind::Json),
        Err(error) => refuse!("it is not JSON: {error}"),
    }
}

pub(super) fn binary(bytes: &[u8], out: &mut String) -> Result<Kind> {
    check_length(bytes)?;
    out.extend(["\\x", &hex::encode(bytes)]);
    Ok(Kind::Bytes)
}

pub(super) fn uuid(bytes: &[u8], out: &mut String) -> Result<Kind> {
    let uuid = uuid::Uuid::from_slice(bytes)?;
    out.push_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
    Ok(Kind::Text)
}

/// Months, days and milliseconds, which are spelt as in ISO 8601.
pub(super) fn interval(bytes: &[u8], out: &mut String) -> Result<Kind> {
    let (&[months, days, milliseconds], []) = bytes.as_chunks() else {
        refuse!("it is no interval");
    };
    let [months, days, milliseconds] = [months, days, milliseconds].map(i32::from_le_bytes);
    write!(out, "P{months}M{days}DT")?;
    decimal((milliseconds as u32).into(), 3, out);
    out.push('S');
    Ok(Kind::Text)
}
