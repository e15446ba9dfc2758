//! Sends several statements of a transaction in one round trip, from `BEGIN` to `COMMIT` if nothing
//! is read in between. The driver cannot pipeline, so they travel as one text.

use std::collections::HashMap;
use std::fmt::Write;

use super::Arg;
use super::literal::{postgres_type, write_parameter};
use super::statement::Statement;
use crate::{Dialect, Error};

/// Larger arguments take longer to parse as text than a round trip of their own takes.
const MAX_ARGUMENT_BYTES: usize = 16 * 1024;

/// A flight that has reached this size is sent before it takes another statement.
const MAX_BYTES: usize = 256 * 1024;

/// A connection prepares no more statements than this. Further ones are planned each time.
const MAX_PREPARED: usize = 200;

/// A failed check makes the server raise an error that quotes this, which ends the flight.
const TOO_FEW_ROWS: &str = "Rowcall found fewer rows than it expected";

/// How many rows a write must match, and the error if it matches fewer.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub rows: usize,
    pub otherwise: fn() -> Error,
}

/// The statements that a PostgreSQL session has been told to `PREPARE`, each with its number.
#[derive(Default)]
pub(crate) struct Prepared(HashMap<String, usize>);

/// Statements that have not been sent.
#[derive(Default)]
pub(super) struct Flight {
    pub sql: String,
    statements: usize,
    /// The statements that fail if a check does, each by its index.
    checks: Vec<(usize, Check)>,
    /// The index of the last write.
    pub last_write: Option<usize>,
    /// The index of the statement whose rows are wanted.
    pub query: Option<usize>,
}

impl Flight {
    /// Whether a statement with these arguments may join a flight. No literal can hold a NUL.
    pub fn takes(args: &[Arg<'_>]) -> bool {
        args.iter().map(Arg::bytes).sum::<usize>() <= MAX_ARGUMENT_BYTES
            && !args.iter().any(Arg::has_nul)
    }

    pub fn is_empty(&self) -> bool {
        self.statements == 0
    }

    pub fn is_full(&self) -> bool {
        self.sql.len() >= MAX_BYTES
    }

    /// Adds statements that have no semicolons but those between them.
    pub fn add_plain(&mut self, sql: &str) {
        sql.split(';').for_each(|statement| self.next_statement().push_str(statement));
    }

    pub fn add_write(
        &mut self,
        (dialect, prepared): (Dialect, Option<&mut Prepared>),
        sql: &str,
        args: &[Arg<'_>],
        check: Option<Check>,
    ) {
        let Some(check) = check else {
            self.last_write = Some(self.add(dialect, prepared, sql, args));
            return;
        };
        // Neither database has a plain statement that raises an error on a condition.
        let index = match dialect {
            Dialect::Postgres => {
                let sql = format!(
                    "WITH written AS ({sql} RETURNING 1) \
                     SELECT CAST(CASE WHEN count(*) < ? THEN '{TOO_FEW_ROWS}' END AS integer) FROM written"
                );
                self.add(dialect, prepared, &sql, &[args, &[Arg::from(check.rows as i64)]].concat())
            }
            Dialect::MySql | Dialect::Sqlite => {
                let rows = check.rows;
                let index = self.add(dialect, prepared, sql, args);
                self.add_plain(&format!(
                    "SET unique_checks = IF(ROW_COUNT() < {rows}, '{TOO_FEW_ROWS}', 'ON')"
                ));
                index + 1
            }
        };
        self.checks.push((index, check));
    }

    pub fn add_query(
        &mut self,
        (dialect, prepared): (Dialect, Option<&mut Prepared>),
        sql: &str,
        args: &[Arg<'_>],
    ) {
        self.query = Some(self.add(dialect, prepared, sql, args));
    }

    /// The error to return if the statement at `index` has failed with `error`.
    pub fn explain(&self, index: usize, error: Error) -> Error {
        let check = self.checks.iter().find(|(at, _)| *at == index);
        match (check, &error) {
            (Some((_, check)), Error::Sql(sqlx::Error::Database(cause)))
                if cause.message().contains(TOO_FEW_ROWS) =>
            {
                (check.otherwise)()
            }
            _ => error,
        }
    }

    /// Returns the index of the statement.
    fn add(
        &mut self,
        dialect: Dialect,
        prepared: Option<&mut Prepared>,
        sql: &str,
        args: &[Arg<'_>],
    ) -> usize {
        match prepared.and_then(|prepared| self.prepare(prepared, sql, args)) {
            Some(number) => {
                let text = self.next_statement();
                let _ = write!(text, "EXECUTE rowcall_{number}(");
                for arg in args {
                    write_parameter(text, *arg);
                    text.push(',');
                }
                text.pop();
                text.push(')');
            }
            None => self.next_statement().push_str(&Statement::with_literals(dialect, sql, args)),
        }
        self.statements - 1
    }

    /// Returns the statement's number in the session. If the flight fails or is dropped, so is the
    /// connection, so `prepared` never names a statement that the session lacks.
    fn prepare(&mut self, prepared: &mut Prepared, sql: &str, args: &[Arg<'_>]) -> Option<usize> {
        let types: Vec<_> = args.iter().map(postgres_type).collect();
        let definition = format!("({}) AS {sql}", types.join(","));
        let number = prepared.0.len();
        match prepared.0.get(&definition) {
            Some(known) => Some(*known),
            None if args.is_empty() || number == MAX_PREPARED => None,
            None => {
                let numbered = Statement::new(Dialect::Postgres, &definition, args).sql;
                let _ = write!(self.next_statement(), "PREPARE rowcall_{number} {numbered}");
                prepared.0.insert(definition, number);
                Some(number)
            }
        }
    }

    fn next_statement(&mut self) -> &mut String {
        if self.statements > 0 {
            self.sql.push(';');
        }
        self.statements += 1;
        &mut self.sql
    }
}
