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

    /// If wanted, ends a query that locks its rows and skips those that others have locked.
    fn skip_locked(self, is_wanted: bool) -> &'static str;

    /// An index hint, to follow a table's name. Without it MySQL scans a small table, and so waits
    /// for locks on rows that the statement does not concern.
    fn by_index(self, index: &str) -> String;

    /// Whether a list can be bound as one array, and rows be loaded by COPY, in PostgreSQL's way.
    fn binds_arrays(self) -> bool;

    /// Whether triggers log the changes to `bt_schedules`.
    fn has_triggers(self) -> bool;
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
            Self::Postgres | Self::Sqlite => format!("CAST({column} AS TEXT)"),
        }
    }

    fn for_update(self) -> &'static str {
        match self {
            Self::Postgres | Self::MySql => "FOR UPDATE",
            Self::Sqlite => "",
        }
    }

    fn skip_locked(self, is_wanted: bool) -> &'static str {
        match self {
            Self::Postgres | Self::MySql if is_wanted => "FOR UPDATE SKIP LOCKED",
            Self::Postgres | Self::MySql | Self::Sqlite => "",
        }
    }

    fn by_index(self, index: &str) -> String {
        match self {
            Self::MySql => format!("FORCE INDEX ({index})"),
            Self::Postgres | Self::Sqlite => String::new(),
        }
    }

    fn binds_arrays(self) -> bool {
        match self {
            Self::Postgres => true,
            Self::MySql | Self::Sqlite => false,
        }
    }

    fn has_triggers(self) -> bool {
        match self {
            Self::Postgres | Self::Sqlite => true,
            Self::MySql => false,
        }
    }
}
