//! Several writes of a PostgreSQL transaction as one statement. A round trip costs more than a small
//! write does, and the driver cannot send a statement before the last is answered.

use std::fmt::Write;

use sqlx::Arguments;
use sqlx::postgres::PgArguments;

use super::Arg;
use super::driver::bind_postgres;
use super::statement::Statement;
use crate::{Dialect, Error, Result};

/// Beyond these, a bundle is sent before it takes another write. They also bound how many different
/// statements there are to prepare.
const MOST_WRITES: usize = 6;
const MOST_BYTES: usize = 256 * 1024;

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

/// How many rows a write must match, and what it means if it matches fewer.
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
        self.writes >= MOST_WRITES || self.bytes >= MOST_BYTES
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

    /// The statement. Its one row has `columns`, which see none of the writes, and then how many
    /// rows each checked write matched. Those run in their order, and the others after them, so all
    /// run behind the lock of the first.
    pub fn finish(mut self, columns: &str, args: &[Arg<'_>]) -> Result<(String, PgArguments)> {
        let columns = self.bind(columns, args)?;
        let comma = if columns.is_empty() { "" } else { "," };
        let count = |(write, _): &(usize, Check)| format!("(SELECT count(*) FROM write{write}), ");
        let matched: String = self.checks.iter().map(count).collect();
        Ok((format!("{} SELECT {columns}{comma} {matched} 1", self.sql), self.arguments))
    }
}
