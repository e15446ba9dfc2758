//! Combines several writes of a PostgreSQL transaction into one statement. A round trip costs more
//! than a small write, and the driver cannot pipeline statements.

use std::fmt::Write;

use sqlx::Arguments;
use sqlx::postgres::PgArguments;

use super::Arg;
use super::driver::bind_postgres;
use super::statement::Statement;
use crate::{Dialect, Error, Result};

/// A bundle that reaches one of these limits is sent before it takes another write. They also bound
/// how many different statements must be prepared.
const MAX_WRITES: usize = 6;
const MAX_BYTES: usize = 256 * 1024;

/// Writes that have not been sent. They do not see each other, so no two may touch one row.
#[derive(Default)]
pub(super) struct Bundle {
    sql: String,
    arguments: PgArguments,
    writes: usize,
    bytes: usize,
    /// The writes whose rows are counted, each by its number.
    checks: Vec<(usize, Check)>,
}

/// How many rows a write must match, and the error if it matches fewer.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub rows: usize,
    pub otherwise: fn() -> Error,
}

impl Bundle {
    pub fn is_empty(&self) -> bool {
        self.writes == 0
    }

    pub fn is_full(&self) -> bool {
        self.writes >= MAX_WRITES || self.bytes >= MAX_BYTES
    }

    fn bind(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<String> {
        let statement = Statement::after(self.arguments.len(), Dialect::Postgres, sql, args);
        bind_postgres(&mut self.arguments, &statement.args)?;
        Ok(statement.sql)
    }

    pub fn add(&mut self, sql: &str, args: &[Arg<'_>], check: Option<Check>) -> Result<()> {
        let sql = self.bind(sql, args)?;
        let lead = if self.writes == 0 { "WITH" } else { "," };
        let counted = if check.is_some() { "RETURNING 1" } else { "" };
        self.checks.extend(check.map(|check| (self.writes, check)));
        let _ = write!(self.sql, "{lead} write{} AS ({sql} {counted})", self.writes);
        self.writes += 1;
        self.bytes += args.iter().map(Arg::bytes).sum::<usize>();
        Ok(())
    }

    pub fn checks(&self) -> Vec<Check> {
        self.checks.iter().map(|(_, check)| *check).collect()
    }

    /// Returns the statement. Its one row has `columns`, which see none of the writes, and then the
    /// row count of each checked write. The checked writes run in order and before the others, so
    /// every write runs under the lock that the first one takes.
    pub fn finish(mut self, columns: &str, args: &[Arg<'_>]) -> Result<(String, PgArguments)> {
        let columns = self.bind(columns, args)?;
        let comma = if columns.is_empty() { "" } else { "," };
        let count = |(write, _): &(usize, Check)| format!("(SELECT count(*) FROM write{write}), ");
        let matched: String = self.checks.iter().map(count).collect();
        Ok((format!("{} SELECT {columns}{comma} {matched} 1", self.sql), self.arguments))
    }
}
