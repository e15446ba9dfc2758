//! The pieces of SQL that each dialect spells its own way.

use crate::Dialect;

pub(crate) struct Phrases {
    /// The current time, for a column that users read.
    pub now: &'static str,
    /// The current time in microseconds since 1970.
    pub now_micros: &'static str,
    micros_of: fn(&str) -> String,
    /// The column `rectime`, spelt exactly as in the index on waiting commands.
    pub rectime: &'static str,
    /// The column `runat`, in the form that `EventRow` has it.
    pub runat: &'static str,
    text_type: &'static str,
    /// Ends a query that locks its rows.
    pub for_update: &'static str,
    skip_locked: &'static str,
    /// Precedes a member of a `UNION` that stands in parentheses.
    pub union_member: &'static str,
    /// Stands between `SELECT` and `WHERE` in a query that reads no table.
    pub from_nothing: &'static str,
    /// Whether statements cross a network, so that sending several at once pays.
    pub has_round_trips: bool,
    pub needs_index_hints: bool,
    /// Whether a list can be bound as one array, and rows be loaded by COPY, in PostgreSQL's way.
    pub binds_arrays: bool,
    /// Whether triggers log the changes to `bt_schedules`.
    pub has_triggers: bool,
}

const POSTGRES: Phrases = Phrases {
    now: "statement_timestamp()",
    now_micros: "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
    micros_of: |it| {
        format!("CASE WHEN isfinite({it}) THEN (extract(epoch FROM {it}) * 1000000)::bigint END")
    },
    rectime: "rectime",
    runat: "extract(epoch FROM runat)",
    text_type: "TEXT",
    for_update: "FOR UPDATE",
    skip_locked: "FOR UPDATE SKIP LOCKED",
    union_member: "",
    from_nothing: "",
    has_round_trips: true,
    needs_index_hints: false,
    binds_arrays: true,
    has_triggers: true,
};

const MYSQL: Phrases = Phrases {
    now: "NOW(6)",
    now_micros: "CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)",
    micros_of: |it| format!("CAST(UNIX_TIMESTAMP({it}) * 1000000 AS SIGNED)"),
    rectime: "rectime",
    runat: "UNIX_TIMESTAMP(runat)",
    text_type: "CHAR",
    for_update: "FOR UPDATE",
    skip_locked: "FOR UPDATE SKIP LOCKED",
    union_member: "",
    from_nothing: "FROM DUAL",
    has_round_trips: true,
    needs_index_hints: true,
    binds_arrays: false,
    has_triggers: false,
};

const SQLITE: Phrases = Phrases {
    now: "strftime('%Y-%m-%d %H:%M:%f', 'now')",
    now_micros: "CAST(unixepoch('subsec') * 1000000 AS INTEGER)",
    micros_of: |it| format!("CAST(unixepoch({it}, 'subsec') * 1000000 AS INTEGER)"),
    rectime: "NULLIF(rectime, '')",
    runat: "runat",
    text_type: "TEXT",
    // A transaction has locked the whole database already.
    for_update: "",
    skip_locked: "",
    union_member: "SELECT * FROM ",
    from_nothing: "",
    has_round_trips: false,
    needs_index_hints: false,
    binds_arrays: false,
    has_triggers: true,
};

impl Phrases {
    pub fn of(dialect: Dialect) -> &'static Self {
        match dialect {
            Dialect::Postgres => &POSTGRES,
            Dialect::MySql => &MYSQL,
            Dialect::Sqlite => &SQLITE,
        }
    }

    /// A time that users read or write, in microseconds since 1970.
    pub fn micros_of(&self, column: &str) -> String {
        (self.micros_of)(column)
    }

    pub fn text_of(&self, column: &str) -> String {
        format!("CAST({column} AS {})", self.text_type)
    }

    /// If wanted, ends a query that locks its rows and skips those that others have locked.
    pub fn skip_locked(&self, is_wanted: bool) -> &'static str {
        if is_wanted { self.skip_locked } else { "" }
    }

    /// An index hint, to follow a table's name. Without it MySQL scans a small table, and so waits
    /// for locks on rows that the statement does not concern.
    pub fn by_index(&self, index: &str) -> String {
        if self.needs_index_hints { format!("FORCE INDEX ({index})") } else { String::new() }
    }
}
