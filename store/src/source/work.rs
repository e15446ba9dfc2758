//! One try at a script: its transaction, its lock and its mark.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use rowcall_common::Params;
use rowcall_common::params::ParamsError;

use super::marks::{Fence, Mark, MarkState};
use super::notices::print_warnings;
use super::outputs::Outputs;
use super::pool::Session;
use super::postgres;
use super::script::Script;
use super::statements::{Call, run_on_mysql, run_on_sqlite};
use super::tokens::{Token, tokenize};
use crate::sql::{Driver, args};
use crate::{Dialect, Error, Result};

/// How long MySQL's word on a script's tables is believed. Asking costs more than a small task.
const ENGINE_CHECK: Duration = Duration::from_secs(1);

/// Undoes what a task did to its PostgreSQL session, from inside its transaction: a pooler hands
/// the session on at the commit. Deferred triggers run first, while the task's settings hold.
const POSTGRES_RESET: &str = "SET CONSTRAINTS ALL IMMEDIATE; CLOSE ALL; \
     SET SESSION AUTHORIZATION DEFAULT; RESET ALL; \
     SET client_encoding = 'UTF8'; SET DateStyle = 'ISO, MDY'; SET TimeZone = 'UTC'";

/// Why a script did not complete. Only its mark tells what it has left behind.
#[derive(Debug, thiserror::Error)]
pub enum WorkError {
    #[error("{}", .0.with_details())]
    Database(Error),
    #[error("statement {number}: {}", .cause.with_details())]
    Statement { number: usize, cause: Error },
    #[error("the outputs cannot be kept: {0}")]
    Outputs(String),
    /// The fence was raised, or a procedure rolled the transaction back.
    #[error(
        "the task's transaction was ended before its last statement, by a ROLLBACK in a procedure or by a later attempt"
    )]
    Undone,
}

impl WorkError {
    /// The database's error, if it is one.
    pub fn cause(&self) -> Option<&Error> {
        match self {
            Self::Database(cause) | Self::Statement { cause, .. } => Some(cause),
            Self::Outputs(_) | Self::Undone => None,
        }
    }
}

impl From<Error> for WorkError {
    fn from(error: Error) -> Self {
        Self::Database(error)
    }
}

impl From<sqlx::Error> for WorkError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<ParamsError> for WorkError {
    fn from(error: ParamsError) -> Self {
        Self::Outputs(error.to_string())
    }
}

impl Mark {
    /// The outputs of a script that is done.
    pub fn outputs(&self) -> Result<Params> {
        serde_json::from_str(self.payload.as_deref().unwrap_or("{}"))
            .map_err(|cause| Error::damaged("bt_marks", cause))
    }
}

impl Script {
    /// Whether it runs a procedure or a block. Those may catch errors, and so end well although
    /// their writes were refused.
    pub fn calls_routine(&self) -> bool {
        self.has_statement(|tokens| tokens.first().is_some_and(|it| it.is("CALL DO BEGIN")))
    }

    /// Whether a statement asks about the one before it, which on MySQL must then be the user's.
    fn looks_back(&self) -> bool {
        let looks_back = |token: &Token<'_>| token.is("ROW_COUNT FOUND_ROWS DIAGNOSTICS");
        self.has_statement(|tokens| tokens.iter().any(looks_back))
    }

    fn has_statement(&self, fits: impl Fn(&[Token<'_>]) -> bool) -> bool {
        self.statements.iter().any(|statement| {
            let sql = statement.render(|_, _| "0".to_owned());
            tokenize(&sql, self.dialect).is_ok_and(|tokens| fits(&tokens))
        })
    }
}

impl Session {
    /// Runs the script between the marks `begun` and `done`, and returns its outputs.
    pub async fn run_script(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
    ) -> Result<Params, WorkError> {
        let begun = Mark { state: MarkState::Begun, payload: None };
        self.start().await?;
        let commits_by_itself =
            !script.transaction || self.names_untransacted_table(script).await?;
        self.begin(fence, !script.transaction).await?;
        if !self.advance_mark(fence, MarkState::Open, &begun).await? {
            return Err(WorkError::Undone);
        }
        if commits_by_itself {
            self.run("COMMIT").await?;
        }
        if !script.transaction && script.dialect == Dialect::MySql {
            self.run("SET autocommit = 1").await?;
        }

        let outputs = self
            .run_statements(script, params, fence, script.transaction, false)
            .await?
            .finish()?;

        if !script.transaction {
            self.run(if script.dialect == Dialect::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" })
                .await?;
        }
        match script.dialect {
            Dialect::Postgres => self.run(POSTGRES_RESET).await?,
            Dialect::MySql if !script.is_plain() => self.run("SET NAMES utf8mb4").await?,
            _ => {}
        }
        let payload = (!outputs.is_empty()).then(|| outputs.to_json());
        let done = Mark { state: MarkState::Done, payload };
        if !self.advance_mark(fence, MarkState::Begun, &done).await? {
            return Err(WorkError::Undone);
        }
        self.finish("COMMIT", script.is_plain()).await?;
        Ok(outputs)
    }

    /// Runs the script in a transaction that refuses writes, with no mark.
    pub async fn run_read_only(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
    ) -> Result<Params, WorkError> {
        self.read_only(script, params, fence, false).await?.finish()
    }

    /// The same, for the first row of a query.
    pub async fn first_row(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
    ) -> Result<Option<Params>, WorkError> {
        self.read_only(script, params, fence, true).await?.into_row()
    }

    async fn read_only(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
        first_row_only: bool,
    ) -> Result<Outputs, WorkError> {
        self.start().await?;
        let lock = self.lock(fence, false);
        self.run(&match script.dialect {
            Dialect::Postgres => format!("BEGIN READ ONLY; {lock}"),
            // For the session, since DDL would end a mere transaction and then run.
            Dialect::MySql => format!("SET SESSION TRANSACTION READ ONLY; {lock}; BEGIN"),
            Dialect::Sqlite => "PRAGMA query_only = 1; BEGIN".to_owned(),
        })
        .await?;
        let outputs = self.run_statements(script, params, fence, true, first_row_only).await?;
        let end = match script.dialect {
            Dialect::Postgres => "ROLLBACK",
            Dialect::MySql => "ROLLBACK; SET SESSION TRANSACTION READ WRITE",
            Dialect::Sqlite => "ROLLBACK; PRAGMA query_only = 0",
        };
        self.finish(end, script.is_plain()).await?;
        Ok(outputs)
    }

    pub(super) async fn run(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection()?.driver.run(sql).await?)
    }

    /// The statement that takes the fence's lock. The fence notes on which server that will be.
    pub(super) fn lock(&self, fence: &Fence, outlasts_transaction: bool) -> String {
        fence.set_server(self.server());
        match self.dialect() {
            Dialect::Postgres if outlasts_transaction && !self.source.is_pooled() => {
                format!("SELECT pg_advisory_lock({})", fence.lock_number())
            }
            Dialect::Postgres => {
                format!("SELECT pg_try_advisory_xact_lock({})", fence.lock_number())
            }
            Dialect::MySql => format!("DO GET_LOCK('{}', 0)", fence.lock_name()),
            Dialect::Sqlite => String::new(),
        }
    }

    /// Opens a transaction that holds the fence's lock.
    pub(super) async fn begin(&mut self, fence: &Fence, lock_outlasts_it: bool) -> Result<()> {
        let lock = self.lock(fence, lock_outlasts_it);
        self.run(&match self.dialect() {
            Dialect::Postgres => format!("BEGIN; {lock}"),
            // Unlike BEGIN, this also holds together what follows a statement that commits.
            Dialect::MySql => format!("{lock}; SET autocommit = 0"),
            Dialect::Sqlite => "BEGIN IMMEDIATE".to_owned(),
        })
        .await
    }

    /// Ends the transaction with `end`, and makes the connection fit for another task if it can.
    pub(super) async fn finish(&mut self, end: &str, was_plain: bool) -> Result<()> {
        let (dialect, pooled) = (self.dialect(), self.source.is_pooled());
        if pooled {
            // Newer poolers keep statements of their own on a session, so this is not done idly.
            let deallocate = if was_plain { "" } else { "DEALLOCATE ALL; " };
            self.run(&format!("{deallocate}DISCARD TEMP; SELECT pg_advisory_unlock_all()")).await?;
        }
        self.run(end).await?;
        let reset = match dialect {
            Dialect::Postgres if !pooled => "DISCARD ALL",
            // The driver cannot reset a MySQL session, so one that may hold state is closed.
            Dialect::MySql if was_plain => {
                "SET autocommit = 1; DO RELEASE_ALL_LOCKS(), LAST_INSERT_ID(0)"
            }
            _ => {
                self.sound = pooled || was_plain;
                return Ok(());
            }
        };
        let source = self.source.clone();
        self.sound = Self::briefly(&source, self.run(reset)).await.is_ok();
        Ok(())
    }

    async fn run_statements(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
        in_transaction: bool,
        first_row_only: bool,
    ) -> Result<Outputs, WorkError> {
        let count = script.statements.len();
        let (mut outputs, mut warnings) = (Outputs::default(), Vec::new());
        let shows_warnings = script.dialect == Dialect::MySql && count > 1 && !script.looks_back();
        for (number, statement) in (1..).zip(&script.statements) {
            let call = Call { statement, params, is_last: number == count, first_row_only };
            outputs = match self.run_statement(&call, fence, in_transaction).await {
                Err(WorkError::Database(cause)) if count > 1 => {
                    return Err(WorkError::Statement { number, cause });
                }
                outputs => outputs?,
            };
            if let Driver::MySql(connection) = &mut self.connection()?.driver
                && (shows_warnings || call.is_last)
            {
                print_warnings(connection, &mut warnings).await?;
            }
        }
        Ok(outputs)
    }

    async fn run_statement(
        &mut self,
        call: &Call<'_>,
        fence: &Fence,
        in_transaction: bool,
    ) -> Result<Outputs, WorkError> {
        match &mut self.connection()?.driver {
            Driver::MySql(connection) => run_on_mysql(connection, call).await,
            Driver::Sqlite(connection) => run_on_sqlite(connection, call).await,
            Driver::Postgres { connection, pooled } if in_transaction || !*pooled => {
                postgres::run(connection, call, "", in_transaction).await
            }
            // What is prepared needs a transaction, or the pooler would switch servers midway.
            Driver::Postgres { connection, .. } => {
                if call.statement.parameters.is_empty() && !call.statement.plain {
                    postgres::run_unprepared(connection, call, &fence.label()).await?;
                    return Ok(Outputs::default());
                }
                sqlx::Executor::execute(&mut *connection, "BEGIN").await?;
                let outputs = postgres::run(connection, call, &fence.label(), true).await?;
                self.run(&format!("{POSTGRES_RESET}; COMMIT")).await?;
                Ok(outputs)
            }
        }
    }

    /// Whether the script may write to a MySQL table, such as a MyISAM one, that no rollback undoes.
    pub(super) async fn names_untransacted_table(&mut self, script: &Script) -> Result<bool> {
        if script.dialect != Dialect::MySql || script.only_queries() {
            return Ok(false);
        }
        let check = || script.engine_check.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, answer)) = check().filter(|(asked, _)| asked.elapsed() < ENGINE_CHECK) {
            return Ok(answer);
        }
        let names = script.names.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        let sql = "SELECT 1 FROM information_schema.tables \
             WHERE (table_schema = DATABASE() OR FIND_IN_SET(LOWER(table_schema), ?)) \
             AND table_schema NOT IN ('information_schema', 'performance_schema') \
             AND FIND_IN_SET(LOWER(table_name), ?) AND engine IN \
             (SELECT engine FROM information_schema.engines WHERE transactions = 'NO') LIMIT 1";
        let found = self.connection()?.driver.fetch(sql, &args![&names, &names]).await?;
        *check() = Some((Instant::now(), !found.is_empty()));
        Ok(!found.is_empty())
    }
}
