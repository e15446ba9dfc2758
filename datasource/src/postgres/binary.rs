//! Values in PostgreSQL's binary form, which spares the server the parsing of their text.

use std::ops::Range;

use chrono::{Datelike, NaiveDate};
use rowcall_record::{Row, Value};

use crate::table::Insert;

/// The days from the first of January of the year 1 to PostgreSQL's epoch, in 2000.
const EPOCH_DAY: i32 = 730_120;

/// A built-in type whose binary form is known here.
pub(super) struct BinaryType {
    oid: u32,
    array_oid: u32,
    encode: Encoder,
}

/// Appends a converted value. Gives `None` for one that the server must read from its text.
type Encoder = fn(&str, &mut Vec<u8>) -> Option<()>;

impl BinaryType {
    fn of(declared: &str) -> Option<Self> {
        let (name, rest) = declared.split_once('(').unwrap_or((declared, ""));
        let (oid, array_oid, encode): (_, _, Encoder) = match name {
            _ if declared.ends_with("[]") => return None,
            "smallint" => (21, 1005, |it, out| put(&it.parse::<i16>().ok()?.to_be_bytes(), out)),
            "integer" => (23, 1007, |it, out| put(&it.parse::<i32>().ok()?.to_be_bytes(), out)),
            "bigint" => (20, 1016, |it, out| put(&it.parse::<i64>().ok()?.to_be_bytes(), out)),
            "real" => (700, 1021, |it, out| put(&it.parse::<f32>().ok()?.to_be_bytes(), out)),
            "double precision" => {
                (701, 1022, |it, out| put(&it.parse::<f64>().ok()?.to_be_bytes(), out))
            }
            "boolean" => (16, 1000, |it, out| put(&[u8::from(it == "true")], out)),
            "numeric" => (1700, 1231, numeric),
            "date" => (1082, 1182, |it, out| put(&days(it)?.to_be_bytes(), out)),
            "timestamp with time zone" => (1184, 1185, timestamp),
            "timestamp" if rest.ends_with("with time zone") => (1184, 1185, timestamp),
            "timestamp" | "timestamp without time zone" => (1114, 1115, timestamp),
            "text" => (25, 1009, text),
            "character varying" => (1043, 1015, text),
            "character" => (1042, 1014, text),
            "json" => (114, 199, text),
            // The first byte is the version of the format.
            "jsonb" => (3802, 3807, |it, out| put(&[1], out).and(text(it, out))),
            "uuid" => (2950, 2951, uuid),
            _ => return None,
        };
        Some(Self { oid, array_oid, encode })
    }

    /// Appends the value's length and the value.
    #[inline]
    pub fn push(&self, value: Value<'_>, out: &mut Vec<u8>) -> Option<()> {
        out.extend_from_slice(&(-1_i32).to_be_bytes());
        if !value.is_null() {
            let start = out.len();
            (self.encode)(value.text, out)?;
            let length = i32::try_from(out.len() - start).ok()?;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        Some(())
    }
}

/// The types of the rows' values, if all have a binary form.
pub(super) fn types_of(insert: Insert<'_>) -> Option<Vec<BinaryType>> {
    insert.given().map(|column| BinaryType::of(&column.declared)).collect()
}

/// For each column, the oid of an array's type and the array of the rows' values.
pub(super) fn arrays(insert: Insert<'_>, rows: &[&Row]) -> Option<Vec<(u32, Vec<u8>)>> {
    let (types, count) = (types_of(insert)?, u32::try_from(rows.len()).ok()?);
    // There is one dimension, which may have NULLs and is counted from 1.
    let header = |it: &BinaryType| [1, 1, it.oid, count, 1].map(u32::to_be_bytes).concat();
    let mut arrays: Vec<_> = types.iter().map(|it| (it.array_oid, header(it))).collect();
    for row in rows {
        for ((value, binary), (_, array)) in row.iter().zip(&types).zip(&mut arrays) {
            binary.push(value, array)?;
        }
    }
    Some(arrays)
}

#[inline]
fn put(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(bytes);
    Some(())
}

fn text(text: &str, out: &mut Vec<u8>) -> Option<()> {
    put(text.as_bytes(), out)
}

fn timestamp(text: &str, out: &mut Vec<u8>) -> Option<()> {
    put(&micros(text)?.to_be_bytes(), out)
}

/// Takes only the usual spelling, and leaves the others to the server.
fn uuid(text: &str, out: &mut Vec<u8>) -> Option<()> {
    if !text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
        return None;
    }
    put(&hex::decode(text.replace('-', "")).ok()?, out)
}

fn days(text: &str) -> Option<i32> {
    if text.ends_with("BC") {
        return None;
    }
    let part = |range: Range<usize>| text.get(range)?.parse::<u32>().ok();
    let date = NaiveDate::from_ymd_opt(part(0..4)? as i32, part(5..7)?, part(8..10)?)?;
    Some(date.num_days_from_ce() - EPOCH_DAY)
}

fn micros(text: &str) -> Option<i64> {
    let part = |range: Range<usize>| text.get(range)?.parse::<i64>().ok();
    let hours = i64::from(days(text)?) * 24 + part(11..13)?;
    let seconds = (hours * 60 + part(14..16)?) * 60 + part(17..19)?;
    let fraction = text.get(20..).unwrap_or_default().trim_end_matches('Z').bytes();
    let digits = fraction.chain(std::iter::repeat(b'0')).take(6);
    Some(digits.fold(seconds, |sum, digit| sum * 10 + i64::from(digit & 0xf)))
}

/// Writes a header, then the digits in groups of four, counted both ways from the decimal point.
fn numeric(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    // `NaN` and `Infinity` go as text.
    digits.first().filter(|it| it.is_ascii_digit())?;
    let point = digits.iter().position(|it| *it == b'.').unwrap_or(digits.len());
    let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
    let (before, after) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    let sign = if digits.len() < text.len() { 0x4000 } else { 0 };
    for field in [before + after, before.checked_sub(1)?, sign, fraction.len()] {
        out.extend(i16::try_from(field).ok()?.to_be_bytes());
    }
    let group =
        |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit & 0xf));
    for digits in whole.rchunks(4).rev() {
        out.extend(group(digits).to_be_bytes());
    }
    for digits in fraction.chunks(4) {
        out.extend((group(digits) * 10_u16.pow(4 - digits.len() as u32)).to_be_bytes());
    }
    Some(())
}
