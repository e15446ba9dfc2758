//! The rows of a query, as values that are alike on every database.
//!
//! Queries go unprepared, so that servers answer in text, which is exact for every type.

use std::fmt::Write;

use futures_util::TryStreamExt;
use sqlx::sqlite::SqliteRow;
use sqlx::{
    AssertSqlSafe, Column as _, Executor, Row as _, SqlSafeStr, Statement, TypeInfo, ValueRef,
};

use super::{ColumnType, Kind, Row, is_number};
use crate::sql::{Driver, is_busy};
use crate::{Dialect, Result};

/// A column of a query.
#[derive(Clone, Debug)]
pub(super) struct Field {
    pub name: String,
    /// In lower case.
    pub declared: String,
    pub holds: ColumnType,
}

impl Field {
    /// Whether it is MySQL's `FLOAT`, which prints only six of its digits.
    pub fn is_short_float(&self) -> bool {
        self.declared == "float" && matches!(self.holds, ColumnType::Float { single: true, .. })
    }

    /// What to select for the column, so that its text is exact and plain.
    pub fn selected(&self, dialect: Dialect, column: String) -> String {
        match dialect {
            Dialect::MySql if self.is_short_float() => column + " + 0e0",
            Dialect::Postgres if self.declared == "money" => column + "::numeric",
            _ => column,
        }
    }
}

/// The columns of a query, which is not run.
pub(super) async fn describe(driver: &mut Driver, sql: &str) -> Result<Vec<Field>> {
    fn named(columns: &[impl sqlx::Column]) -> Vec<(String, String)> {
        columns.iter().map(|it| (it.name().to_owned(), it.type_info().name().to_owned())).collect()
    }
    let statement = AssertSqlSafe(sql).into_sql_str();
    let columns = match driver {
        Driver::Postgres { connection, .. } => {
            named(connection.prepare(statement).await?.columns())
        }
        Driver::MySql(connection) => {
            let statement = connection.prepare(statement).await?;
            let mut columns = named(statement.columns());
            // The driver calls text binary if its collation is.
            for (column, (_, declared)) in statement.columns().iter().zip(&mut columns) {
                let is_text = <str as sqlx::Type<sqlx::MySql>>::compatible(column.type_info());
                if is_text && (declared.ends_with("BINARY") || declared.ends_with("BLOB")) {
                    "TEXT".clone_into(declared);
                }
            }
            sqlx::Connection::clear_cached_statements(connection).await?;
            columns
        }
        // Only a view tells the types as they were declared.
        Driver::Sqlite(_) => {
            driver.run(&format!("CREATE TEMP VIEW rowcall_query AS {sql}")).await?;
            let sql = "SELECT name, type FROM pragma_table_info('rowcall_query', 'temp')";
            let rows = driver.fetch(sql, &[]).await?;
            driver.run("DROP VIEW temp.rowcall_query").await?;
            rows.iter().map(|row| Ok((row.string(0)?, row.string(1)?))).collect::<Result<_>>()?
        }
    };
    let field = |(name, declared): (String, String)| {
        let holds = super::column::column_type(driver.dialect(), &declared);
        Field { name, declared: declared.to_lowercase(), holds }
    };
    Ok(columns.into_iter().map(field).collect())
}

/// Hands each row of a query to `each`. Columns after `fields` come as text.
pub(super) async fn read(
    driver: &mut Driver,
    sql: &str,
    fields: &[Field],
    mut each: impl FnMut(Row),
) -> sqlx::Result<()> {
    let dialect = driver.dialect();
    let raw = || sqlx::raw_sql(AssertSqlSafe(sql));
    let mut scratch = Row::default();
    macro_rules! rows {
        ($connection:ident, |$row:ident, $index:ident, $out:ident| $cell:expr) => {{
            let mut rows = $connection.fetch(raw());
            while let Some($row) = rows.try_next().await? {
                scratch.clear();
                for $index in 0..$row.len() {
                    scratch.push_with::<sqlx::Error>(|$out| $cell)?;
                }
                each(scratch.clone());
            }
            sqlx::Result::Ok(())
        }};
    }
    match driver {
        Driver::Postgres { connection, .. } => rows!(connection, |row, index, out| {
            let text: Option<&str> = row.try_get_unchecked(index)?;
            sqlx::Result::Ok(
                text.map_or(Kind::Null, |it| spelt(dialect, fields.get(index), it, out)),
            )
        }),
        Driver::MySql(connection) => rows!(connection, |row, index, out| {
            let bytes: Option<&[u8]> = row.try_get_unchecked(index)?;
            sqlx::Result::Ok(bytes.map_or(Kind::Null, |it| mysql_cell(fields.get(index), it, out)))
        }),
        // It can be busy only before the first row.
        Driver::Sqlite(connection) => loop {
            let rows = async {
                rows!(connection, |row, index, out| sqlite_cell(
                    &row,
                    index,
                    fields.get(index),
                    out
                ))
            };
            match rows.await {
                Err(error) if is_busy(&error) => {}
                result => return result,
            }
        },
    }
}

fn bytes(bytes: &[u8], out: &mut String) -> Kind {
    out.extend(["\\x", &hex::encode(bytes)]);
    Kind::Bytes
}

/// Appends a value as a server spelt it. What its type has no kind for, such as `NaN`, is text.
fn spelt(dialect: Dialect, field: Option<&Field>, text: &str, out: &mut String) -> Kind {
    use ColumnType as Type;
    let is_day = || text.get(4..5) == Some("-") && !text.contains("-00") && !text.ends_with("BC");
    let without_zeros = |time: &'_ str| -> usize {
        if time.contains('.') {
            time.trim_end_matches('0').trim_end_matches('.').len()
        } else {
            time.len()
        }
    };
    let (kind, text) = match field.map_or(Type::Other, |it| it.holds) {
        Type::Bool if matches!(text, "t" | "1") => (Kind::Bool, "true"),
        Type::Bool if matches!(text, "f" | "0") => (Kind::Bool, "false"),
        Type::Bool | Type::Integer { .. } | Type::Decimal { .. } | Type::Float { .. }
            if is_number(text) =>
        {
            (Kind::Number, text)
        }
        Type::Date if text.len() == 10 && is_day() => (Kind::Date, text),
        // SQLite's text is kept as it is, since it may be a key.
        Type::Timestamp(_) if dialect == Dialect::Sqlite && text.len() == 19 && is_day() => {
            (Kind::Timestamp, text)
        }
        Type::Time(_) | Type::Timestamp(_) | Type::Instant(_) if dialect == Dialect::Sqlite => {
            (Kind::Text, text)
        }
        Type::Time(_) => (Kind::Time, &text[..without_zeros(text)]),
        Type::Timestamp(_) if is_day() => (Kind::Timestamp, &text[..without_zeros(text)]),
        // Sessions are in UTC.
        Type::Instant(_) if is_day() => {
            let time = text.trim_end_matches("+00");
            out.extend([&time[..without_zeros(time)].replacen(' ', "T", 1), "Z"]);
            return Kind::Instant;
        }
        Type::Bytes { .. } if dialect == Dialect::Postgres => (Kind::Bytes, text),
        Type::Json { .. } if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            (Kind::Json, text)
        }
        // The other databases do not pad.
        _ if dialect == Dialect::Postgres && field.is_some_and(|it| it.declared == "char") => {
            (Kind::Text, text.trim_end_matches(' '))
        }
        _ => (Kind::Text, text),
    };
    out.push_str(text);
    kind
}

fn mysql_cell(field: Option<&Field>, cell: &[u8], out: &mut String) -> Kind {
    match (field, str::from_utf8(cell)) {
        (Some(field), _) if field.declared == "bit" => {
            let _ = write!(out, "{}", cell.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)));
            Kind::Number
        }
        (Some(Field { holds: ColumnType::Bytes { .. }, .. }), _) | (_, Err(_)) => bytes(cell, out),
        (Some(field), Ok(text))
            if field.is_short_float()
                && let Ok(double) = text.parse::<f64>() =>
        {
            let _ = write!(out, "{}", double as f32);
            Kind::Number
        }
        (_, Ok(text)) => spelt(Dialect::MySql, field, text, out),
    }
}

fn sqlite_cell(
    row: &SqliteRow,
    index: usize,
    field: Option<&Field>,
    out: &mut String,
) -> sqlx::Result<Kind> {
    let value = row.try_get_raw(index)?;
    let start = out.len();
    let _ = match value.type_info().name() {
        _ if value.is_null() => return Ok(Kind::Null),
        "INTEGER" => match (row.try_get_unchecked::<i64, _>(index)?, field.map(|it| it.holds)) {
            (flag @ (0 | 1), Some(ColumnType::Bool)) => {
                out.push_str(if flag == 1 { "true" } else { "false" });
                return Ok(Kind::Bool);
            }
            (number, _) => write!(out, "{number}"),
        },
        "REAL" => match row.try_get_unchecked::<f64, _>(index)? {
            number if number.is_finite() => write!(out, "{number}"),
            infinite => return Ok(spelt(Dialect::Sqlite, None, &infinite.to_string(), out)),
        },
        storage => {
            let cell: &[u8] = row.try_get_unchecked(index)?;
            return Ok(match str::from_utf8(cell) {
                Ok(text) if storage != "BLOB" => spelt(Dialect::Sqlite, field, text, out),
                _ => bytes(cell, out),
            });
        }
    };
    // A decimal gets its declared digits back.
    if let Some(ColumnType::Decimal { size: Some((_, scale @ 1..)), .. }) = field.map(|it| it.holds)
    {
        let digits = out[start..].split_once('.').map(|(_, fraction)| fraction.len());
        out.extend(digits.is_none().then_some('.'));
        out.extend((digits.unwrap_or(0)..scale).map(|_| '0'));
    }
    Ok(Kind::Number)
}
