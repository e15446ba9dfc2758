//! What can go wrong with a database. No message holds a password.

use std::time::Duration;

use rowcall_connection::{Classify, ConnectError, ErrorClass, describe};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Schema(#[from] rowcall_schema::Mismatch),
    #[error("{}", describe(.0))]
    Sql(#[from] sqlx::Error),
    #[error("the database gave no answer within {0:?}")]
    Timeout(Duration),
    /// The answer to a commit was lost, so the database may or may not have carried it out.
    #[error("the database did not confirm it ({0})")]
    InDoubt(#[source] Box<Error>),
    /// Rows changed between reading and writing. Nothing was committed.
    #[error("{0}")]
    Conflict(&'static str),
    /// An error of the broker, or of the controller behind it.
    #[error("{0}")]
    Broker(String),
    #[error("another controller has taken over")]
    Deposed,
    #[error("a row of {table} cannot be read: {cause}")]
    Damaged { table: &'static str, cause: String },
}

impl Classify for Error {
    fn class(&self) -> ErrorClass {
        match self {
            Self::Timeout(_) => ErrorClass::Connection,
            Self::Sql(cause) => cause.class(),
            Self::Connect(cause) => cause.class(),
            _ => ErrorClass::Other,
        }
    }
}

impl Error {
    /// Whether the same work may succeed on a new connection.
    pub fn is_transient(&self) -> bool {
        Classify::is_transient(self)
    }

    /// Whether the login lacks a privilege.
    pub fn is_denied(&self) -> bool {
        self.class() == ErrorClass::Denied
    }

    /// Whether the statement would have repeated a unique key.
    pub fn is_duplicate(&self) -> bool {
        matches!(self, Self::Sql(sqlx::Error::Database(error)) if error.is_unique_violation())
    }

    /// Whether the database refused a value, and so would refuse it again. These are SQLSTATE's
    /// data exceptions, constraint violations and exceeded limits.
    pub fn is_data_error(&self) -> bool {
        let Self::Sql(sqlx::Error::Database(error)) = self else { return false };
        let is_refusal = |code: &str| code.len() == 5 && ["22", "23", "54"].contains(&&code[..2]);
        error.is_check_violation() || error.code().is_some_and(|code| is_refusal(&code))
    }

    /// Turns the error of a commit into [`Error::InDoubt`], unless it is a definite refusal.
    pub(crate) fn of_commit(self) -> Self {
        if self.is_data_error() || self.is_denied() { self } else { Self::InDoubt(self.into()) }
    }

    pub(crate) fn damaged(table: &'static str, cause: impl ToString) -> Self {
        Self::Damaged { table, cause: cause.to_string() }
    }
}
