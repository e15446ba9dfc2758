//! The pieces of SQL that each dialect spells its own way.

use crate::Dialect;

pub(crate) trait Phrases: Copy {
    /// The current time, for a column that users read.
    fn now(self) -> &'static str;

    /// The current time in microseconds since 1970.
    fn now_micros(self) -> &'static str;

    /// A time that users read or write, in microseconds since 1970.
    fn micros_of(self, column: &str) -> String;

    /// A column of any type, as text.
    fn text_of(self, column: &str) -> String;

    /// Ends a query that locks its rows. A SQLite transaction holds the whole database already.
    fn for_update(self) -> &'static str;

    /// The same, passing over rows that others have locked.
    fn skip_locked(self) -> &'static str;

    /// Follows a table's name. On a small table MySQL would rather scan, and so wait for the locks
    /// on rows that the statement does not concern.
    fn by_index(self, index: &str) -> String;
}

impl Phrases for Dialect {
    fn now(self) -> &'static str {
        match self {
            Self::Postgres => "statement_timestamp()",
            Self::MySql => "NOW(6)",
            Self::Sqlite => "strftime('%Y-%m-%d %H:%M:%f', 'now')",
        }
    }

    fn now_micros(self) -> &'static str {
        match self {
            Self::Postgres => "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
            Self::MySql => "CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)",
            Self::Sqlite => "CAST(unixepoch('subsec') * 1000000 AS INTEGER)",
        }
    }

    fn micros_of(self, column: &str) -> String {
        match self {
            Self::Postgres => format!(
                "CASE WHEN isfinite({column}) THEN (extract(epoch FROM {column}) * 1000000)::bigint END"
            ),
            Self::MySql => format!("CAST(UNIX_TIMESTAMP({column}) * 1000000 AS SIGNED)"),
            Self::Sqlite => format!("CAST(unixepoch({column}, 'subsec') * 1000000 AS INTEGER)"),
        }
    }

    fn text_of(self, column: &str) -> String {
        match self {
            Self::MySql => format!("CAST({column} AS CHAR)"),
            _ => format!("CAST({column} AS TEXT)"),
        }
    }

    fn for_update(self) -> &'static str {
        if self == Self::Sqlite { "" } else { "FOR UPDATE" }
    }

    fn skip_locked(self) -> &'static str {
        if self == Self::Sqlite { "" } else { "FOR UPDATE SKIP LOCKED" }
    }

    fn by_index(self, index: &str) -> String {
        if self == Self::MySql { format!("FORCE INDEX ({index})") } else { String::new() }
    }
}
