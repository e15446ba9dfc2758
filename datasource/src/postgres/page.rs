//! Reads a page of a query by COPY, whose rows cost the driver much less than those of a SELECT.
//!
//! They come as text, which is exact for every type and no more work for the server than binary.

use std::convert::Infallible;

use futures_util::TryStreamExt;
use rowcall_common::text::length_before;
use rowcall_record::{ColumnType, Kind, Row, Value};
use sqlx::PgConnection;

use crate::backend::RowSink;
use crate::query::{QueryColumn, push_text};

pub(super) async fn copy_out(
    connection: &mut PgConnection,
    sql: &str,
    sink: RowSink<'_>,
) -> sqlx::Result<()> {
    let mut lines = connection.copy_out_raw(&format!("COPY ({sql}) TO STDOUT")).await?;
    let mut row = Row::default();
    // The protocol promises one message for each row.
    while let Some(line) = lines.try_next().await? {
        let line = str::from_utf8(&line).map_err(|error| sqlx::Error::Decode(error.into()))?;
        split(line.strip_suffix('\n').unwrap_or(line), sink.columns, &mut row);
        (sink.each)(&row);
    }
    Ok(())
}

fn split(line: &str, columns: &[QueryColumn], row: &mut Row) {
    use ColumnType::{Decimal, Float, Integer};
    row.clear();
    row.store(line);
    let mut start = 0;
    while start <= line.len() {
        let end = start + length_before(b'\t', &line.as_bytes()[start..]);
        let (text, column) = (&line[start..end], columns.get(row.len()));
        match (column.map(|it| &it.holds), text.as_bytes()) {
            // `NaN` and `Infinity` end in no digit.
            (Some(Integer { .. } | Decimal { .. } | Float { .. }), [.., b'0'..=b'9']) => {
                row.push_stored(Kind::Number, start..end);
            }
            (_, b"\\N") => row.push(Value::NULL),
            (_, bytes) => {
                let plain = bytes.contains(&b'\\').then(|| unescape(text));
                let text = plain.as_deref().unwrap_or(text);
                let Ok(()) =
                    row.push_with(|out| Ok::<_, Infallible>(push_value(text, column, out)));
            }
        }
        start = end + 1;
    }
}

fn unescape(text: &str) -> String {
    let (mut plain, mut letters) = (String::with_capacity(text.len()), text.chars());
    while let Some(letter) = letters.next() {
        plain.push(match (letter, if letter == '\\' { letters.next() } else { None }) {
            (_, Some('b')) => '\x08',
            (_, Some('f')) => '\x0c',
            (_, Some('n')) => '\n',
            (_, Some('r')) => '\r',
            (_, Some('t')) => '\t',
            (_, Some('v')) => '\x0b',
            (_, Some(letter)) | (letter, None) => letter,
        });
    }
    plain
}

/// Appends a value that the server has printed, and returns its kind.
pub(super) fn push_value(text: &str, column: Option<&QueryColumn>, out: &mut String) -> Kind {
    match column {
        Some(QueryColumn { holds: ColumnType::Bytes { .. }, .. }) => {
            out.push_str(text);
            Kind::Bytes
        }
        // The other databases do not pad `char(n)`.
        Some(it) if it.declared == "char" => push_text(it.holds, text.trim_end_matches(' '), out),
        _ => push_text(column.map_or(ColumnType::Other, |it| it.holds), text, out),
    }
}
