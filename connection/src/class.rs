//! Sorts the databases' error codes into the few classes that callers act on.

use std::io::ErrorKind;

use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The connection was lost, or the server cannot be reached at the moment.
    Connection,
    /// The server or the login has reached its limit of connections.
    ConnectionLimit,
    /// The server rolled the transaction back in favour of another.
    Conflict,
    LockTimeout,
    NoTable,
    Denied,
    ReadOnly,
    /// MySQL was asked to kill a session that does not exist.
    NoSuchSession,
    Other,
}

pub trait Classify {
    fn class(&self) -> ErrorClass;

    /// Whether the same work may succeed on a new connection.
    fn is_transient(&self) -> bool {
        use ErrorClass::{Conflict, Connection, ConnectionLimit};
        matches!(self.class(), Connection | ConnectionLimit | Conflict)
    }

    /// Whether a write may succeed on a new connection. That includes a write that was refused as
    /// read-only, because the old primary is read-only for a moment in every failover.
    fn is_transient_for_writes(&self) -> bool {
        self.is_transient() || self.class() == ErrorClass::ReadOnly
    }
}

impl Classify for sqlx::Error {
    fn class(&self) -> ErrorClass {
        match self {
            // A certificate that is refused arrives as invalid data.
            Self::Io(error) if error.kind() != ErrorKind::InvalidData => ErrorClass::Connection,
            Self::Database(error) => {
                error.try_downcast_ref().map_or_else(|| class_of_code(&**error), class_of_mysql)
            }
            _ => ErrorClass::Other,
        }
    }
}

fn class_of_mysql(error: &MySqlDatabaseError) -> ErrorClass {
    match error.number() {
        1040 | 1203 | 1226 => ErrorClass::ConnectionLimit,
        // The server is shutting down, offline, out of threads, or has ended the session.
        1053 | 1135 | 1152 | 1154..=1161 | 1927 | 3032 | 3169 | 4031 => ErrorClass::Connection,
        // A node of Galera or of Group Replication is not in step with its cluster.
        1047 | 3100 | 3796..=3798 => ErrorClass::Connection,
        // MySQL Router or ProxySQL has no server to pass the connection on to.
        2002 | 2003 | 2006 | 2013 | 9001 | 9002 => ErrorClass::Connection,
        // 1180 and 3101 are how clusters refuse a commit that conflicts with another node's.
        1020 | 1180 | 1213 | 1614 | 1637 | 3101 => ErrorClass::Conflict,
        1205 => ErrorClass::LockTimeout,
        1146 => ErrorClass::NoTable,
        1095 | 1142 | 1143 => ErrorClass::Denied,
        // 1290 names the option that forbids the statement, which may be --secure-file-priv.
        1290 if error.message().contains("read-only") => ErrorClass::ReadOnly,
        1792 | 1836 | 1874 => ErrorClass::ReadOnly,
        1094 => ErrorClass::NoSuchSession,
        _ => ErrorClass::Other,
    }
}

/// PostgreSQL's codes have five characters and SQLite's fewer, so they cannot be confused.
fn class_of_code(error: &dyn DatabaseError) -> ErrorClass {
    match error.code().as_deref().unwrap_or_default() {
        // PgBouncer has one code for all its errors.
        "08P01" if ["authentication", "no such"].iter().any(|it| error.message().contains(it)) => {
            ErrorClass::Other
        }
        "08P01" if error.message().contains("no more connections") => ErrorClass::ConnectionLimit,
        "53300" => ErrorClass::ConnectionLimit,
        "57P01" | "57P02" | "57P03" | "57P05" | "25P03" => ErrorClass::Connection,
        code if code.starts_with("08") => ErrorClass::Connection,
        "40001" | "40003" | "40P01" => ErrorClass::Conflict,
        "55P03" => ErrorClass::LockTimeout,
        "42P01" => ErrorClass::NoTable,
        "42501" => ErrorClass::Denied,
        "25006" | "8" | "1544" => ErrorClass::ReadOnly,
        _ => ErrorClass::Other,
    }
}
