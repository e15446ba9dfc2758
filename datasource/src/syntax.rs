//! How one kind of database spells its SQL, and writing names and values in that spelling.
//!
//! Values go into a statement's text, because many rows are quicker to send that way than bound.

use rowcall_record::convert::Special;
use rowcall_record::profile::ColumnProfile;
use rowcall_record::{ColumnType, DeclaredType, Kind, Value, is_number};

use crate::tokens::{Scanner, Token};

/// Leaves a column to its default, in a row among others that have a value for it.
pub const DEFAULT: Value<'static> = Value { kind: Kind::Null, text: "DEFAULT" };

/// Everything about a kind of database that is known without connecting. No field has a default.
#[derive(Debug)]
pub(crate) struct Syntax {
    pub scan: Scanner,
    /// The symbols that begin a native placeholder, in a statement that starts with this token.
    pub placeholders: fn(&Token<'_>) -> &'static str,
    /// The symbols that begin a variable which outlasts the transaction.
    pub session_variables: &'static str,
    /// Whether `IF` and loops are statements, which a routine may hold without `BEGIN … END`.
    pub has_compound_statements: bool,
    pub name_quote: &'static str,
    /// Spells a string that is empty, or holds a quote, a backslash or NUL. It must mean the same under every
    /// setting of the session.
    pub escaped_string: fn(&str) -> String,
    /// Appends a value other than NULL, for a column of this type.
    pub literal: fn(&Syntax, Value<'_>, ColumnType, &mut String),
    pub column_type: fn(&DeclaredType) -> ColumnType,
    /// Names a type that holds these values exactly, the nearest to the one given.
    pub declaration: fn(ColumnType, &ColumnProfile) -> String,
    pub special: Special,
    /// Whether a text column takes the literal of bytes or bits for encoded text.
    pub decodes_binary: bool,
    /// Whether a number that is compared with a text column converts the column: 7 finds '007'.
    pub converts_text_to_numbers: bool,
    /// Whether a string takes the type of what stands beside it, as the `'9.50'` in `a < '9.50'`.
    pub infers_types: bool,
    /// The statement that shows whether the one before it has misread a value with a mere warning.
    pub check_of_delete: Option<&'static str>,
    /// Whether an index serves a condition such as `(a, b) >= (1, 2)`.
    pub indexes_row_comparisons: bool,
    /// Whether the planner may take a closed range of keys for a few rows, and so sort all of it
    /// for each page. A page is then taken from the open range, and trimmed afterwards.
    pub misjudges_closed_ranges: bool,
    /// Whether `DELETE` takes a `LIMIT`, in place of a subquery with one.
    pub has_delete_limit: bool,
    /// Ends an INSERT into `bt_marks`, so that a row with the same key stays as it is.
    pub keep_existing_record: &'static str,
    /// The SQL that creates `bt_marks` and `bt_skips`, unless they exist.
    pub create_tables: fn() -> String,
    /// Whether the database is a server. Only a server can fail to answer, and only a server holds
    /// a fence's lock and runs a statement on after its connection has closed.
    pub is_server: bool,
    /// Whether only one connection can write at a time, and the others do not queue.
    pub has_one_writer: bool,
    /// Whether a function that a query calls can write.
    pub queries_can_write: bool,
}

impl Syntax {
    pub fn name(&self, name: &str) -> String {
        let quote = self.name_quote;
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub fn push_string(&self, text: &str, sql: &mut String) {
        if text.is_empty() || text.bytes().any(|it| matches!(it, b'\'' | b'\\' | 0)) {
            sql.push_str(&(self.escaped_string)(text));
        } else {
            sql.extend(["'", text, "'"]);
        }
    }

    pub fn string(&self, text: &str) -> String {
        let mut sql = String::new();
        self.push_string(text, &mut sql);
        sql
    }

    pub fn push_value(&self, value: Value<'_>, holds: ColumnType, sql: &mut String) {
        match value.kind {
            Kind::Null => sql.push_str(if value == DEFAULT { "DEFAULT" } else { "NULL" }),
            _ => (self.literal)(self, value, holds, sql),
        }
    }

    /// Appends a value for a database that takes a literal's type from its spelling.
    pub fn push_typed(&self, Value { kind, text }: Value<'_>, sql: &mut String) {
        let hex =
            || text.strip_prefix("\\x").filter(|it| it.bytes().all(|b| b.is_ascii_hexdigit()));
        match kind {
            Kind::Bool => sql.push(if text == "true" { '1' } else { '0' }),
            Kind::Number if is_number(text) => {
                // With its point, a large whole number would pass through a double.
                let whole = text.split_once('.').filter(|(_, it)| it.bytes().all(|b| b == b'0'));
                sql.push_str(whole.map_or(text, |(whole, _)| whole));
            }
            Kind::Bytes if let Some(digits) = hex() => sql.extend(["X'", digits, "'"]),
            _ => self.push_string(text, sql),
        }
    }
}
