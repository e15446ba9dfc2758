//! A connection to any kind of database, and its rows.

use std::borrow::Cow;

use futures_util::TryStreamExt;
use rowcall_common::{Text, Timestamp};
use rowcall_connection::Endpoint;
use rowcall_connection::sqlite::is_busy;
use sqlx::database::HasStatementCache;
use sqlx::mysql::MySqlRow;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::sqlite::SqliteRow;
use sqlx::{Arguments, AssertSqlSafe, Column, Either, Encode, Executor, Row as _, Type, TypeInfo};
use sqlx::{MySqlConnection, PgConnection, Postgres, SqliteConnection};

use super::flight::{Flight, Prepared};
use super::statement::{Arg, Statement};
use crate::{Dialect, Result};

pub(crate) enum Driver {
    /// Behind a pooler, statements have no names, and must run inside a transaction.
    Postgres {
        connection: PgConnection,
        pooled: bool,
        prepared: Prepared,
    },
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Driver {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        Ok(match endpoint {
            Endpoint::Postgres(it) => {
                let (connection, prepared) = (it.connect().await?, Prepared::default());
                Self::Postgres { connection, pooled: it.is_pooled, prepared }
            }
            Endpoint::MySql(it) => Self::MySql(it.connect().await?),
            Endpoint::Sqlite(it) => Self::Sqlite(it.connect().await?),
        })
    }

    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres { .. } => Dialect::Postgres,
            Self::MySql(_) => Dialect::MySql,
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }

    /// Runs statements that have no arguments, in one round trip. On SQLite, only the first may
    /// be one that waits for the write lock.
    pub async fn run(&mut self, sql: &str) -> sqlx::Result<()> {
        let raw = || sqlx::raw_sql(AssertSqlSafe(sql));
        match self {
            Self::Postgres { connection, .. } => connection.execute(raw()).await.map(drop),
            Self::MySql(connection) => connection.execute(raw()).await.map(drop),
            Self::Sqlite(connection) => loop {
                match connection.execute(raw()).await {
                    Err(error) if is_busy(&error) => {}
                    result => return result.map(drop),
                }
            },
        }
    }

    /// Runs one statement, and returns how many rows it matched.
    pub async fn execute(&mut self, sql: &str, args: &[Arg<'_>]) -> sqlx::Result<u64> {
        let statement = Statement::new(self.dialect(), sql, args);
        Ok(match self {
            Self::Postgres { connection, pooled, .. } => {
                connection.execute(postgres_query(&statement, *pooled)?).await?.rows_affected()
            }
            Self::MySql(connection) if !statement.recurs && statement.args.is_empty() => {
                connection.execute(AssertSqlSafe(statement.sql)).await?.rows_affected()
            }
            Self::MySql(connection) => connection.execute(query(&statement)).await?.rows_affected(),
            Self::Sqlite(connection) => loop {
                match connection.execute(query(&statement)).await {
                    Err(error) if is_busy(&error) => {}
                    result => break result?.rows_affected(),
                }
            },
        })
    }

    /// What a flight needs to know of the session that it is written for.
    pub(super) fn session(&mut self) -> (Dialect, Option<&mut Prepared>) {
        match self {
            Self::Postgres { pooled, prepared, .. } => {
                (Dialect::Postgres, (!*pooled).then_some(prepared))
            }
            other => (other.dialect(), None),
        }
    }

    /// Sends the flight, and returns the rows of its query. `matched` gets the row count of each
    /// statement that succeeds.
    pub(super) async fn send(
        &mut self,
        flight: &Flight,
        matched: &mut Vec<u64>,
    ) -> sqlx::Result<Vec<Row>> {
        let sql = sqlx::raw_sql(AssertSqlSafe(flight.sql.as_str()));
        let mut rows = Vec::new();
        macro_rules! receive {
            ($connection:ident, |$row:ident| $convert:expr) => {{
                let mut answers = $connection.fetch_many(sql);
                while let Some(answer) = answers.try_next().await? {
                    match answer {
                        Either::Left(done) => matched.push(done.rows_affected()),
                        Either::Right($row) if flight.query == Some(matched.len()) => {
                            rows.push($convert)
                        }
                        Either::Right(_) => {}
                    }
                }
            }};
        }
        match self {
            Self::Postgres { connection, .. } => receive!(connection, |row| Row::from_text(&row)?),
            Self::MySql(connection) => receive!(connection, |row| Row::MySql(row)),
            Self::Sqlite(_) => unreachable!("SQLite has no round trips to save"),
        }
        Ok(rows)
    }

    /// Runs PostgreSQL's COPY with this data.
    pub(super) async fn copy(&mut self, sql: &str, data: &[u8]) -> sqlx::Result<()> {
        let Self::Postgres { connection, .. } = self else {
            unreachable!("only PostgreSQL copies")
        };
        let mut copy = connection.copy_in_raw(sql).await?;
        copy.send(data).await?;
        copy.finish().await.map(drop)
    }

    pub async fn fetch(&mut self, sql: &str, args: &[Arg<'_>]) -> sqlx::Result<Vec<Row>> {
        let statement = Statement::new(self.dialect(), sql, args);
        match self {
            Self::Postgres { connection, pooled, .. } => {
                let query = postgres_query(&statement, *pooled)?;
                connection.fetch(query).map_ok(Row::Postgres).try_collect().await
            }
            Self::MySql(connection) => {
                connection.fetch(query(&statement)).map_ok(Row::MySql).try_collect().await
            }
            Self::Sqlite(connection) => loop {
                match connection.fetch(query(&statement)).map_ok(Row::Sqlite).try_collect().await {
                    Err(error) if is_busy(&error) => {}
                    result => return result,
                }
            },
        }
    }
}

fn query<'q, DB: sqlx::Database + HasStatementCache>(
    statement: &Statement<'q>,
) -> Query<'q, DB, DB::Arguments>
where
    Option<i64>: Encode<'q, DB> + Type<DB>,
    Option<&'q str>: Encode<'q, DB> + Type<DB>,
    Option<&'q [u8]>: Encode<'q, DB> + Type<DB>,
{
    let query = sqlx::query(AssertSqlSafe(statement.sql.as_str())).persistent(statement.recurs);
    statement.args.iter().fold(query, |query, arg| match *arg {
        Arg::Int(value) => query.bind(value),
        Arg::Text(value) => query.bind(value),
        Arg::Bytes(value) => query.bind(value),
        _ => unreachable!("lists are written into the statement on this database"),
    })
}

fn postgres_query<'q>(
    statement: &Statement<'q>,
    pooled: bool,
) -> sqlx::Result<Query<'q, Postgres, PgArguments>> {
    let mut arguments = PgArguments::default();
    bind_postgres(&mut arguments, &statement.args)?;
    Ok(sqlx::query_with(AssertSqlSafe(statement.sql.as_str()), arguments).persistent(!pooled))
}

fn bind_postgres(arguments: &mut PgArguments, args: &[Arg<'_>]) -> sqlx::Result<()> {
    let bind = |arg: &Arg<'_>| match *arg {
        Arg::Int(value) => arguments.add(value),
        Arg::Text(value) => arguments.add(value),
        Arg::Bytes(value) => arguments.add(value),
        Arg::Ints(numbers) => arguments.add(numbers),
        Arg::Texts(texts) => arguments.add(texts),
        Arg::Column { cells, stride } => {
            macro_rules! array_of {
                ($kind:ident) => {{
                    let cells = cells.iter().step_by(stride);
                    let values =
                        cells.map(|cell| if let Arg::$kind(it) = *cell { it } else { None });
                    arguments.add(values.collect::<Vec<_>>())
                }};
            }
            match cells.first() {
                Some(Arg::Text(_)) => array_of!(Text),
                Some(Arg::Bytes(_)) => array_of!(Bytes),
                _ => array_of!(Int),
            }
        }
    };
    args.iter().try_for_each(bind).map_err(sqlx::Error::Encode)
}

/// A row whose columns are integers, text or bytes. Methods that return no `Option` read NULL as 0
/// or as empty.
pub(crate) enum Row {
    Postgres(PgRow),
    /// A row that PostgreSQL has sent as text, with its `bytea` decoded.
    Text(Vec<Option<Vec<u8>>>),
    MySql(MySqlRow),
    Sqlite(SqliteRow),
}

macro_rules! cell {
    ($row:expr, $index:expr, $from_text:expr) => {
        Ok(match $row {
            Row::Postgres(row) => row.try_get_unchecked($index)?,
            Row::Text(cells) => cells[$index].as_deref().and_then($from_text),
            Row::MySql(row) => row.try_get_unchecked($index)?,
            Row::Sqlite(row) => row.try_get_unchecked($index)?,
        })
    };
}

impl Row {
    fn from_text(row: &PgRow) -> sqlx::Result<Self> {
        let cells = row.columns().iter().map(|column| match column.type_info().name() {
            "BYTEA" => row.try_get_unchecked(column.ordinal()),
            _ => {
                let text: Option<String> = row.try_get_unchecked(column.ordinal())?;
                Ok(text.map(String::into_bytes))
            }
        });
        cells.collect::<sqlx::Result<_>>().map(Self::Text)
    }

    pub fn optional_int(&self, index: usize) -> Result<Option<i64>> {
        cell!(self, index, |digits| str::from_utf8(digits).ok()?.parse().ok())
    }

    pub fn int(&self, index: usize) -> Result<i64> {
        Ok(self.optional_int(index)?.unwrap_or(0))
    }

    pub fn time(&self, index: usize) -> Result<Timestamp> {
        self.int(index).map(Timestamp)
    }

    pub fn optional_time(&self, index: usize) -> Result<Option<Timestamp>> {
        Ok(self.optional_int(index)?.map(Timestamp))
    }

    pub fn optional_bytes(&self, index: usize) -> Result<Option<&[u8]>> {
        cell!(self, index, Some)
    }

    pub fn bytes(&self, index: usize) -> Result<&[u8]> {
        Ok(self.optional_bytes(index)?.unwrap_or_default())
    }

    /// SQLite can store any bytes as text. Invalid UTF-8 becomes U+FFFD.
    pub fn optional_str(&self, index: usize) -> Result<Option<Cow<'_, str>>> {
        Ok(self.optional_bytes(index)?.map(String::from_utf8_lossy))
    }

    pub fn optional_text(&self, index: usize) -> Result<Option<Text>> {
        Ok(self.optional_str(index)?.map(Text::from))
    }

    pub fn text(&self, index: usize) -> Result<Text> {
        Ok(self.optional_text(index)?.unwrap_or_default())
    }

    pub fn string(&self, index: usize) -> Result<String> {
        Ok(self.optional_str(index)?.unwrap_or_default().into_owned())
    }
}
