//! Runs one of the user's statements with text for its parameters and its results.

use std::borrow::Cow;

use chrono::{NaiveDate, NaiveDateTime};
use futures_util::TryStreamExt;
use sqlx::mysql::types::MySqlTime;
use sqlx::mysql::{MySqlConnection, MySqlRow};
use sqlx::{AssertSqlSafe, Either, Executor, Row, SqlSafeStr, Statement, TypeInfo, ValueRef};

use super::syntax::SYNTAX;
use crate::backend::Call;
use crate::error::Result;
use crate::outputs::Outputs;

pub(super) async fn run(connection: &mut MySqlConnection, call: &Call<'_>) -> Result<Outputs> {
    let statement = call.statement;
    let (sql, texts) = call.with_numbers(&SYNTAX, "?");
    let sql = AssertSqlSafe(sql).into_sql_str();
    let mut results = if statement.parameters.is_empty() && !statement.is_dml {
        // Some statements cannot be prepared.
        connection.fetch_many(sqlx::raw_sql(sql.clone()))
    } else {
        // A cached statement would stay bound to the database that was in use.
        let query = sqlx::query(sql.clone()).persistent(false);
        connection.fetch_many(texts.into_iter().fold(query, |query, text| query.bind(text)))
    };
    // A procedure may give several results, of which the last with rows counts.
    let (mut finished, mut growing) = (None, None);
    while let Some(result) = results.try_next().await? {
        match result {
            Either::Right(row) if call.keeps_row(growing.is_some()) => {
                let outputs = growing.get_or_insert_with(|| Outputs::of(row.columns()));
                (0..row.len()).try_for_each(|index| outputs.push(&output_cell(&row, index)?))?;
            }
            Either::Right(_) => {}
            Either::Left(_) => finished = growing.take().or(finished),
        }
    }
    drop(results);
    match finished {
        None if call.is_last && statement.is_query => {
            Ok(Outputs::of(connection.prepare(sql).await?.columns()))
        }
        outputs => Ok(outputs.unwrap_or_default()),
    }
}

fn output_cell(row: &MySqlRow, index: usize) -> sqlx::Result<Cow<'_, [u8]>> {
    let value = row.try_get_raw(index)?;
    macro_rules! shown {
        ($type:ty) => {
            row.try_get_unchecked::<$type, _>(index)?.to_string()
        };
    }
    let text = match value.type_info().name() {
        _ if value.is_null() => String::new(),
        name if name.ends_with("UNSIGNED") || name == "YEAR" || name == "BIT" => shown!(u64),
        name if name.ends_with("INT") || name == "BOOLEAN" => shown!(i64),
        "FLOAT" => shown!(f32),
        "DOUBLE" => shown!(f64),
        "DATE" => shown!(NaiveDate),
        "DATETIME" | "TIMESTAMP" => shown!(NaiveDateTime),
        "TIME" => {
            let time: MySqlTime = row.try_get_unchecked(index)?;
            let sign = if time.sign().is_negative() { "-" } else { "" };
            let (hours, minutes, seconds) = (time.hours(), time.minutes(), time.seconds());
            let whole = format!("{sign}{hours:02}:{minutes:02}:{seconds:02}");
            match time.microseconds() {
                0 => whole,
                micros => format!("{whole}.{micros:06}"),
            }
        }
        _ => return row.try_get_unchecked(index).map(Cow::Borrowed),
    };
    Ok(text.into_bytes().into())
}
