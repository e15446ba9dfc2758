//! Rows in the formats of PostgreSQL's COPY. The binary one spares the server a third of its work.

use std::ops::Range;

use chrono::{Datelike, NaiveDate};
use rowcall_connection::{BINARY_COPY_HEADER, copy_statement};
use rowcall_record::{Kind, Row};
use sqlx::PgConnection;

use crate::table::Insert;

/// The days from the first of January of the year 1 to PostgreSQL's epoch, in 2000.
const EPOCH_DAY: i32 = 730_120;

/// The server works on this many rows while the next are being encoded.
const ROWS_PER_MESSAGE: usize = 128;

/// Appends a converted value in binary.
type Encoder = fn(&str, &mut Vec<u8>) -> Option<()>;

/// Copies in binary as far as the types and values allow, and sends the remaining rows as text.
/// Returns how many rows the server has kept.
pub(super) async fn send(
    connection: &mut PgConnection,
    insert: Insert<'_>,
    mut rows: &[&Row],
) -> sqlx::Result<u64> {
    let (target, count, mut kept) = (insert.target(), rows.len(), 0);
    let sql = |format| copy_statement(&target, format, count);
    let encoders: Option<Vec<_>> = insert.given().map(|it| encoder(&it.declared)).collect();
    if let Some(encoders) = encoders {
        let mut copy = connection.copy_in_raw(&sql("binary")).await?;
        let mut data = BINARY_COPY_HEADER.to_vec();
        for some in rows.chunks(ROWS_PER_MESSAGE) {
            let before = data.len();
            if binary(some, &encoders, &mut data).is_none() {
                data.truncate(before);
                break;
            }
            rows = &rows[some.len()..];
            if !rows.is_empty() {
                copy.send(data.as_slice()).await?;
                data.clear();
            }
        }
        data.extend((-1_i16).to_be_bytes());
        copy.send(data).await?;
        kept += copy.finish().await?;
    }
    if !rows.is_empty() {
        let mut copy = connection.copy_in_raw(&sql("text")).await?;
        copy.send(text(rows)).await?;
        kept += copy.finish().await?;
    }
    Ok(kept)
}

fn encoder(declared: &str) -> Option<Encoder> {
    fn put<const N: usize>(bytes: [u8; N], out: &mut Vec<u8>) -> Option<()> {
        out.extend(bytes);
        Some(())
    }
    Some(match declared.split('(').next()? {
        _ if declared.ends_with("[]") => return None,
        "smallint" => |text, out| put(text.parse::<i16>().ok()?.to_be_bytes(), out),
        "integer" => |text, out| put(text.parse::<i32>().ok()?.to_be_bytes(), out),
        "bigint" => |text, out| put(text.parse::<i64>().ok()?.to_be_bytes(), out),
        "real" => |text, out| put(text.parse::<f32>().ok()?.to_be_bytes(), out),
        "double precision" => |text, out| put(text.parse::<f64>().ok()?.to_be_bytes(), out),
        "boolean" => |text, out| put([u8::from(text == "true")], out),
        "numeric" => numeric,
        "date" => |text, out| put(days(text)?.to_be_bytes(), out),
        name if name.starts_with("timestamp") => |text, out| put(micros(text)?.to_be_bytes(), out),
        "text" | "character varying" | "character" | "json" => |text, out| {
            out.extend(text.as_bytes());
            Some(())
        },
        _ => return None,
    })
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

/// Gives `None` if a value does not fit the binary form, so that the server must parse its text.
fn binary(rows: &[&Row], encoders: &[Encoder], out: &mut Vec<u8>) -> Option<()> {
    for row in rows {
        out.extend((encoders.len() as i16).to_be_bytes());
        for (value, encode) in row.iter().zip(encoders) {
            out.extend((-1_i32).to_be_bytes());
            if value.kind != Kind::Null {
                let start = out.len();
                encode(value.text, out)?;
                let length = i32::try_from(out.len() - start).ok()?;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
    }
    Some(())
}

fn text(rows: &[&Row]) -> Vec<u8> {
    let mut out = Vec::new();
    for row in rows {
        for value in row.iter() {
            if value.kind == Kind::Null {
                out.extend(b"\\N");
            }
            for byte in value.text.bytes() {
                match byte {
                    b'\\' => out.extend(b"\\\\"),
                    b'\t' => out.extend(b"\\t"),
                    b'\n' => out.extend(b"\\n"),
                    b'\r' => out.extend(b"\\r"),
                    _ => out.push(byte),
                }
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    out
}
