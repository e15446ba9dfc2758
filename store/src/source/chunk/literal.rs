//! Values and names written into SQL. Many rows go quicker as one statement's text than bound.

use super::{ColumnType, Kind, Value, is_number};
use crate::Dialect;
use crate::source::script::Statement;
use crate::source::usage::Usage;

/// Leaves a column to its default, in a row among others that have a value for it.
pub const DEFAULT: Value<'static> = Value { kind: Kind::Null, text: "DEFAULT" };

pub(super) fn identifier(dialect: Dialect, name: &str) -> String {
    let mark = if dialect == Dialect::MySql { "`" } else { "\"" };
    format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
}

/// Appends a string, in a form that means the same whether or not the session takes a backslash
/// for an escape.
pub(in crate::source) fn string(dialect: Dialect, text: &str, sql: &mut String) {
    if !text.bytes().any(|it| matches!(it, b'\'' | b'\\' | 0)) {
        return sql.extend(["'", text, "'"]);
    }
    match dialect {
        Dialect::Postgres => {
            let escaped = text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\000");
            sql.extend(["E'", &escaped, "'"]);
        }
        Dialect::MySql => sql.extend(["_utf8mb4 X'", &hex::encode(text), "'"]),
        Dialect::Sqlite => sql.extend(["CAST(X'", &hex::encode(text), "' AS TEXT)"]),
    }
}

/// Appends a value for a column that holds `holds`.
pub(super) fn value(dialect: Dialect, value: Value<'_>, holds: ColumnType, sql: &mut String) {
    let text = value.text;
    let hex = || text.strip_prefix("\\x").filter(|it| it.bytes().all(|it| it.is_ascii_hexdigit()));
    match (dialect, value.kind, holds) {
        (_, Kind::Null, _) => sql.push_str(if value == DEFAULT { "DEFAULT" } else { "NULL" }),
        // PostgreSQL reads a quoted value as the type that is wanted.
        (Dialect::Postgres, ..) => string(dialect, text, sql),
        // To an ENUM a number means a place in its list, and SQLite would round it on its way.
        (Dialect::MySql, Kind::Number | Kind::Bool, ColumnType::Other)
        | (Dialect::Sqlite, Kind::Number, ColumnType::Decimal { as_double: false, .. }) => {
            string(dialect, text, sql);
        }
        (_, Kind::Bool, _) => sql.push(if text == "true" { '1' } else { '0' }),
        (_, Kind::Number, _) if is_number(text) => {
            // With its point, a large whole number would pass through a double.
            let whole = text.split_once('.').filter(|(_, it)| it.bytes().all(|it| it == b'0'));
            sql.push_str(whole.map_or(text, |(whole, _)| whole));
        }
        (_, Kind::Bytes, _) if let Some(digits) = hex() => sql.extend(["X'", digits, "'"]),
        (Dialect::MySql, Kind::Instant, _) => string(dialect, text.trim_end_matches('Z'), sql),
        _ => string(dialect, text, sql),
    }
}

/// One of the user's statements, with a value for each parameter's index.
pub(super) fn statement<'a>(
    dialect: Dialect,
    statement: &Statement,
    values: impl Fn(usize) -> Value<'a>,
) -> String {
    statement.render(|index, parameter| {
        let mut given = values(index);
        // Elsewhere, text is no number to count with, or one in floating point.
        if parameter.usage != Usage::Other && given.kind == Kind::Text && is_number(given.text) {
            given.kind = Kind::Number;
        } else if parameter.is_matched
            && parameter.usage == Usage::Other
            && given.kind == Kind::Number
            && dialect == Dialect::MySql
        {
            // MySQL fits a string to any column, but a text column to a number: 7 would find '007'.
            given.kind = Kind::Text;
        }
        // Set apart, so that it joins no word before it, and two minus signs begin no comment.
        let mut sql = " ".to_owned();
        value(dialect, given, ColumnType::NumberOrText, &mut sql);
        sql + " "
    })
}
