//! What an error in a source means for the task that met it.

use sqlx::mysql::MySqlDatabaseError;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// The connection is gone, or none is to be had just now.
    Connection,
    /// The server rolled the transaction back in favour of another.
    Conflict,
    LockTimeout,
    NoTable,
    Denied,
    ReadOnly,
    /// MySQL was asked to end a connection that is not there.
    NoConnection,
    Other,
}

impl Error {
    /// Whether the same work may well succeed on a new connection.
    pub fn is_transient(&self) -> bool {
        matches!(self.failure(), Failure::Connection | Failure::Conflict)
    }

    /// Whether a write was refused because the transaction or the database is read-only.
    pub fn is_read_only(&self) -> bool {
        self.failure() == Failure::ReadOnly
    }

    /// Whether the login lacks a right.
    pub fn is_denied(&self) -> bool {
        self.failure() == Failure::Denied
    }

    pub(super) fn failure(&self) -> Failure {
        match self {
            Self::Silent(_) => Failure::Connection,
            Self::Sql(cause) | Self::Connect { cause, .. } => classify(cause),
            _ => Failure::Other,
        }
    }
}

fn classify(error: &sqlx::Error) -> Failure {
    let error = match error {
        // A certificate that is refused arrives as invalid data.
        sqlx::Error::Io(error) if error.kind() != std::io::ErrorKind::InvalidData => {
            return Failure::Connection;
        }
        sqlx::Error::Database(error) => error,
        _ => return Failure::Other,
    };
    if let Some(error) = error.try_downcast_ref::<MySqlDatabaseError>() {
        return match error.number() {
            1040 | 1053 | 1152 | 1158..=1161 | 1203 | 1226 | 1927 | 3169 | 4031 => {
                Failure::Connection
            }
            1020 | 1213 => Failure::Conflict,
            1205 => Failure::LockTimeout,
            1146 => Failure::NoTable,
            1095 | 1142 | 1143 => Failure::Denied,
            1290 | 1792 | 1836 => Failure::ReadOnly,
            1094 => Failure::NoConnection,
            _ => Failure::Other,
        };
    }
    // PostgreSQL's codes have five characters, and SQLite's fewer.
    match error.code().as_deref().unwrap_or_default() {
        // PgBouncer has one code for all its errors.
        "08P01" if ["authentication", "no such"].iter().any(|it| error.message().contains(it)) => {
            Failure::Other
        }
        "53300" | "57P01" | "57P02" | "57P03" | "57P05" | "25P03" => Failure::Connection,
        code if code.starts_with("08") => Failure::Connection,
        "40001" | "40P01" => Failure::Conflict,
        "55P03" => Failure::LockTimeout,
        "42P01" => Failure::NoTable,
        "42501" => Failure::Denied,
        "25006" | "8" | "1544" => Failure::ReadOnly,
        _ => Failure::Other,
    }
}
