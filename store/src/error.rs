//! What can go wrong with a database. No message holds a password.

use std::time::Duration;

use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

use crate::database::binlog;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database URL is not usable: {0}")]
    Url(String),
    #[error("cannot connect to {address}: {}", describe(.cause))]
    Connect { address: String, cause: sqlx::Error },
    #[error(
        "there is no database file {0}; create it with `rowcall migrate`, or name another with --database"
    )]
    NoFile(String),
    #[error(transparent)]
    Schema(#[from] rowcall_schema::Mismatch),
    #[error("{}", describe(.0))]
    Sql(sqlx::Error),
    #[error("the database gave no answer within {0:?}")]
    Silent(Duration),
    /// The answer to a commit was lost, so the database may or may not have carried it out.
    #[error("the database did not confirm it ({0})")]
    InDoubt(Box<Error>),
    /// Rows changed between reading and writing. Nothing was committed.
    #[error("{0}")]
    Conflict(&'static str),
    /// What went wrong with the broker, or behind it.
    #[error("{0}")]
    Broker(String),
    #[error("another controller has taken over")]
    Deposed,
    #[error("a row of {table} cannot be read: {cause}")]
    Damaged { table: &'static str, cause: String },
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Sql(error)
    }
}

impl Error {
    /// Whether the statement would have repeated a unique key.
    pub fn is_duplicate(&self) -> bool {
        matches!(self, Self::Sql(sqlx::Error::Database(error)) if error.is_unique_violation())
    }

    /// Whether the database refuses a value, and so would again: SQLSTATE's data exceptions,
    /// broken constraints and exceeded limits.
    pub fn is_about_values(&self) -> bool {
        let Self::Sql(sqlx::Error::Database(error)) = self else { return false };
        error.is_check_violation()
            || error
                .code()
                .is_some_and(|code| code.len() == 5 && ["22", "23", "54"].contains(&&code[..2]))
    }

    /// The message with PostgreSQL's DETAIL and HINT. Those quote rows, so they suit a task's
    /// message and not a process's log.
    pub fn with_details(&self) -> String {
        let mut message = self.to_string();
        if let Self::Sql(sqlx::Error::Database(error)) = self
            && let Some(error) = error.try_downcast_ref::<PgDatabaseError>()
        {
            for (label, text) in [("DETAIL", error.detail()), ("HINT", error.hint())] {
                message.extend(text.map(|text| format!("; {label}: {text}")));
            }
        }
        message
    }

    /// Turns the error of a commit into [`Error::InDoubt`], unless it is a definite refusal.
    pub(crate) fn of_commit(self) -> Self {
        if self.is_about_values() || self.is_denied() { self } else { Self::InDoubt(self.into()) }
    }

    pub(crate) fn damaged(table: &'static str, cause: impl ToString) -> Self {
        Self::Damaged { table, cause: cause.to_string() }
    }
}

/// The server's own words, without the driver's wrapping.
pub(crate) fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => match error.try_downcast_ref::<MySqlDatabaseError>() {
            Some(error) if error.number() == 1665 => binlog::STATEMENT_FORMAT.to_owned(),
            _ => error.message().to_owned(),
        },
        sqlx::Error::Tls(cause) => cause.to_string(),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::Other => error.to_string(),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            "the connection to the database was cut".to_owned()
        }
        other => other.to_string(),
    }
}
