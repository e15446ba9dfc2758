//! Reading SQLite's values, each of which may have another type than its column.

use std::borrow::Cow;
use std::fmt::Write;

use futures_util::TryStreamExt;
use rowcall_common::text::quoted;
use rowcall_record::{ColumnType, Kind};
use sqlx::sqlite::{SqliteConnection, SqliteRow};
use sqlx::{AssertSqlSafe, Executor, Row, SqlSafeStr, Statement, TypeInfo, ValueRef};

use super::syntax::SYNTAX;
use crate::backend::Call;
use crate::error::Result;
use crate::outputs::Outputs;
use crate::query::{QueryColumn, push_bytes, push_text};

/// Runs one of the user's statements with text for its parameters and its results.
pub(super) async fn run(connection: &mut SqliteConnection, call: &Call<'_>) -> Result<Outputs> {
    let (sql, texts) = call.with_numbers(&SYNTAX, "CAST(? AS TEXT)");
    let sql = AssertSqlSafe(sql).into_sql_str();
    let query = sqlx::query(sql.clone()).persistent(false);
    let query = texts.into_iter().fold(query, |query, text| query.bind(text));
    let (mut rows, mut outputs) = (connection.fetch(query), None);
    while let Some(row) = rows.try_next().await? {
        if call.keeps_row(outputs.is_some()) {
            let outputs = outputs.get_or_insert_with(|| Outputs::of(row.columns()));
            (0..row.len()).try_for_each(|at| outputs.push(&output_cell(&row, at)?))?;
        }
    }
    drop(rows);
    match outputs {
        None if call.is_last && call.statement.is_dml => {
            Ok(Outputs::of(connection.prepare(sql).await?.columns()))
        }
        outputs => Ok(outputs.unwrap_or_default()),
    }
}

fn output_cell(row: &SqliteRow, at: usize) -> sqlx::Result<Cow<'_, [u8]>> {
    let value = row.try_get_raw(at)?;
    Ok(match value.type_info().name() {
        _ if value.is_null() => Cow::default(),
        "REAL" => row.try_get_unchecked::<f64, _>(at)?.to_string().into_bytes().into(),
        _ => Cow::Borrowed(row.try_get_unchecked(at)?),
    })
}

/// Appends the text of a record's value, and returns its kind.
pub(super) fn cell(
    row: &SqliteRow,
    at: usize,
    column: Option<&QueryColumn>,
    out: &mut String,
) -> sqlx::Result<Kind> {
    use ColumnType::{Bool, Decimal, Instant, Other, Time, Timestamp};
    let (value, holds) = (row.try_get_raw(at)?, column.map_or(Other, |it| it.holds));
    let start = out.len();
    let _ = match value.type_info().name() {
        _ if value.is_null() => return Ok(Kind::Null),
        "INTEGER" => match (row.try_get_unchecked::<i64, _>(at)?, holds) {
            (flag @ (0 | 1), Bool) => return Ok(push_text(Bool, ["0", "1"][flag as usize], out)),
            (number, Bool) => {
                let name = quoted(column.map_or("", |it| &it.name));
                let cause = format!(
                    "the boolean column {name} holds {number}; to read it as numbers, select it with + 0"
                );
                return Err(sqlx::Error::Decode(cause.into()));
            }
            (number, _) => write!(out, "{number}"),
        },
        "REAL" => match row.try_get_unchecked::<f64, _>(at)? {
            number if number.is_finite() => write!(out, "{number}"),
            infinite => {
                return Ok(push_text(
                    Other,
                    if infinite < 0.0 { "-Infinity" } else { "Infinity" },
                    out,
                ));
            }
        },
        storage => {
            let bytes: &[u8] = row.try_get_unchecked(at)?;
            return Ok(match (str::from_utf8(bytes), holds) {
                _ if column.is_none() => push_text(Other, &String::from_utf8_lossy(bytes), out),
                (Err(_), _) => push_bytes(bytes, out),
                _ if storage == "BLOB" => push_bytes(bytes, out),
                (Ok(text), Timestamp(_)) if text.len() == 19 => push_text(holds, text, out),
                // Other times are not respelt, since as keys they must find their rows again.
                (Ok(text), Time(_) | Timestamp(_) | Instant(_)) => push_text(Other, text, out),
                (Ok(text), _) => push_text(holds, text, out),
            });
        }
    };
    // A decimal gets its declared digits back.
    if let Decimal { size: Some((_, scale @ 1..)), .. } = holds {
        let digits = out[start..].split_once('.').map(|(_, fraction)| fraction.len());
        out.extend(digits.is_none().then_some('.'));
        out.extend((digits.unwrap_or(0)..scale).map(|_| '0'));
    }
    Ok(Kind::Number)
}
