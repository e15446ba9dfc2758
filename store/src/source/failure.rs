//! What an error in a source means for the task that met it.

use sqlx::mysql::MySqlDatabaseError;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// The connection is gone, or none is to be had just now.
    Connection,
    /// The server, or the login, has as many connections as it may.
    ConnectionLimit,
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

impl Failure {
    fn is_transient(self) -> bool {
        matches!(self, Self::Connection | Self::ConnectionLimit | Self::Conflict)
    }
}

pub(crate) fn is_transient(error: &sqlx::Error) -> bool {
    classify(error).is_transient()
}

pub(crate) fn is_connection_limit(error: &sqlx::Error) -> bool {
    classify(error) == Failure::ConnectionLimit
}

impl Error {
    /// Whether the same work may well succeed on a new connection.
    pub fn is_transient(&self) -> bool {
        self.failure().is_transient()
    }

    /// Whether a write may well succeed on a new connection. That includes one that was refused
    /// as read-only, since every failover has a moment in which the old server is.
    pub fn is_transient_for_writes(&self) -> bool {
        self.is_transient() || self.is_read_only()
    }

    pub(crate) fn is_connection_limit(&self) -> bool {
        self.failure() == Failure::ConnectionLimit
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
            1040 | 1203 | 1226 => Failure::ConnectionLimit,
            // The server is shutting down, offline, out of threads, or has ended the session.
            1053 | 1135 | 1152 | 1154..=1161 | 1927 | 3032 | 3169 | 4031 => Failure::Connection,
            // A node of Galera or of Group Replication is not in step with its cluster.
            1047 | 3100 | 3796..=3798 => Failure::Connection,
            // MySQL Router or ProxySQL has no server to pass the connection on to.
            2002 | 2003 | 2006 | 2013 | 9001 | 9002 => Failure::Connection,
            // 1180 and 3101 are how clusters refuse a commit that conflicts with another node's.
            1020 | 1180 | 1213 | 1614 | 1637 | 3101 => Failure::Conflict,
            1205 => Failure::LockTimeout,
            1146 => Failure::NoTable,
            1095 | 1142 | 1143 => Failure::Denied,
            // It names the option that forbids the statement, which may also be --secure-file-priv.
            1290 if error.message().contains("read-only") => Failure::ReadOnly,
            1792 | 1836 | 1874 => Failure::ReadOnly,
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
        "08P01" if error.message().contains("no more connections") => Failure::ConnectionLimit,
        "53300" => Failure::ConnectionLimit,
        "57P01" | "57P02" | "57P03" | "57P05" | "25P03" => Failure::Connection,
        code if code.starts_with("08") => Failure::Connection,
        "40001" | "40003" | "40P01" => Failure::Conflict,
        "55P03" => Failure::LockTimeout,
        "42P01" => Failure::NoTable,
        "42501" => Failure::Denied,
        "25006" | "8" | "1544" => Failure::ReadOnly,
        _ => Failure::Other,
    }
}
