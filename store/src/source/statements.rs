//! Running one of the user's statements, with text in and text out.

use std::borrow::Cow;

use chrono::{NaiveDate, NaiveDateTime};
use futures_util::TryStreamExt;
use rowcall_common::Params;
use sqlx::mysql::types::MySqlTime;
use sqlx::mysql::{MySqlConnection, MySqlRow};
use sqlx::sqlite::{SqliteConnection, SqliteRow};
use sqlx::{
    AssertSqlSafe, Either, Executor, Row as _, SqlSafeStr, Statement as _, TypeInfo, ValueRef,
};

use super::WorkError;
use super::outputs::Outputs;
use super::script::{Parameter, Statement};
use super::usage::Usage;
use crate::sql::{Driver, Row, is_busy};

/// A statement with its values.
pub(super) struct Call<'a> {
    pub statement: &'a Statement,
    pub params: &'a Params,
    /// Whether its rows are the task's outputs. Otherwise they are dropped as they come.
    pub is_last: bool,
    pub first_row_only: bool,
}

impl Call<'_> {
    pub fn keeps_row(&self, has_one: bool) -> bool {
        self.is_last && !(has_one && self.first_row_only)
    }

    pub fn value(&self, parameter: &Parameter) -> &str {
        self.params.look_up(&parameter.name).map_or("", |value| value)
    }
}

impl Driver {
    /// Runs a query in one message, which is safe behind a pooler and outside a transaction.
    pub(crate) async fn fetch_unprepared(&mut self, sql: &str) -> sqlx::Result<Vec<Row>> {
        let raw = || sqlx::raw_sql(AssertSqlSafe(sql));
        match self {
            Self::Postgres { connection, .. } => {
                connection.fetch(raw()).map_ok(Row::Postgres).try_collect().await
            }
            Self::MySql(connection) => {
                connection.fetch(raw()).map_ok(Row::MySql).try_collect().await
            }
            Self::Sqlite(_) => self.fetch(sql, &[]).await,
        }
    }
}

impl Row {
    /// A text cell of [`Driver::fetch_unprepared`], which PostgreSQL's driver gives not as bytes.
    pub(super) fn unprepared_text(&self, index: usize) -> crate::Result<Option<String>> {
        match self {
            Self::Postgres(row) => Ok(row.try_get_unchecked(index)?),
            _ => Ok(self.optional_str(index)?.map(Cow::into_owned)),
        }
    }
}

/// The number of digits after the point, if the text is a plain decimal number.
fn scale(text: &str) -> Option<usize> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fits = (1..=35).contains(&whole.len()) && fraction.len() <= 30;
    (fits && whole.chars().chain(fraction.chars()).all(|c| c.is_ascii_digit()))
        .then_some(fraction.len())
}

pub(super) async fn run_on_mysql(
    connection: &mut MySqlConnection,
    call: &Call<'_>,
) -> Result<Outputs, WorkError> {
    let statement = call.statement;
    let sql =
        statement.render(|_, parameter| match (parameter.usage, scale(call.value(parameter))) {
            // Arithmetic on a string is done in floating point.
            (Usage::Operand, Some(scale)) => format!("CAST(? AS DECIMAL(65, {scale}))"),
            _ => "?".to_owned(),
        });
    let sql = AssertSqlSafe(sql).into_sql_str();
    let mut results = if statement.parameters.is_empty() && !statement.plain {
        // Not everything can be prepared.
        connection.fetch_many(sqlx::raw_sql(sql.clone()))
    } else {
        // Kept, it would stay bound to the database that was in use.
        let query = sqlx::query(sql.clone()).persistent(false);
        connection.fetch_many(statement.parameters.iter().fold(query, |query, parameter| {
            match (parameter.usage, call.value(parameter).parse::<u64>()) {
                (Usage::Count, Ok(count)) => query.bind(count),
                _ => query.bind(call.value(parameter)),
            }
        }))
    };
    // A procedure may give several results, of which the last with rows counts.
    let (mut finished, mut growing) = (None, None);
    while let Some(result) = results.try_next().await? {
        match result {
            Either::Right(row) if call.keeps_row(growing.is_some()) => {
                let outputs = growing.get_or_insert_with(|| Outputs::of(row.columns()));
                (0..row.len()).try_for_each(|index| outputs.push(&mysql_cell(&row, index)?))?;
            }
            Either::Right(_) => {}
            Either::Left(_) => finished = growing.take().or(finished),
        }
    }
    drop(results);
    match finished {
        None if call.is_last && statement.query => {
            Ok(Outputs::of(connection.prepare(sql).await?.columns()))
        }
        outputs => Ok(outputs.unwrap_or_default()),
    }
}

fn mysql_cell(row: &MySqlRow, index: usize) -> sqlx::Result<Cow<'_, [u8]>> {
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

pub(super) async fn run_on_sqlite(
    connection: &mut SqliteConnection,
    call: &Call<'_>,
) -> Result<Outputs, WorkError> {
    // A bare parameter has no affinity, so its text would equal no number that is not a column's.
    let sql = call.statement.render(|_, parameter| {
        let is_number = parameter.usage != Usage::Other && scale(call.value(parameter)).is_some();
        format!("CAST(? AS {})", if is_number { "NUMERIC" } else { "TEXT" })
    });
    let sql = AssertSqlSafe(sql).into_sql_str();
    loop {
        let outputs = async {
            let query = sqlx::query(sql.clone()).persistent(false);
            let parameters = call.statement.parameters.iter();
            let mut rows = connection.fetch(parameters.fold(query, |q, it| q.bind(call.value(it))));
            let mut outputs = None;
            while let Some(row) = rows.try_next().await? {
                if call.keeps_row(outputs.is_some()) {
                    let outputs = outputs.get_or_insert_with(|| Outputs::of(row.columns()));
                    (0..row.len())
                        .try_for_each(|index| outputs.push(&sqlite_cell(&row, index)?))?;
                }
            }
            drop(rows);
            match outputs {
                None if call.is_last && call.statement.plain => {
                    Ok(Outputs::of(connection.prepare(sql.clone()).await?.columns()))
                }
                outputs => Ok(outputs.unwrap_or_default()),
            }
        };
        match outputs.await {
            Err(WorkError::Database(crate::Error::Sql(error))) if is_busy(&error) => {}
            outputs => return outputs,
        }
    }
}

fn sqlite_cell(row: &SqliteRow, index: usize) -> sqlx::Result<Cow<'_, [u8]>> {
    let value = row.try_get_raw(index)?;
    Ok(match value.type_info().name() {
        _ if value.is_null() => Cow::default(),
        "REAL" => row.try_get_unchecked::<f64, _>(index)?.to_string().into_bytes().into(),
        _ => Cow::Borrowed(row.try_get_unchecked(index)?),
    })
}
