//! Arguments as literals, in forms that no setting of the server or the session reads differently.

use std::fmt::Write;

use super::Arg;
use crate::Dialect;

/// The type that the argument has when it is bound.
pub(super) fn postgres_type(arg: &Arg<'_>) -> &'static str {
    match arg {
        Arg::Int(_) => "bigint",
        Arg::Text(_) => "text",
        Arg::Bytes(_) => "bytea",
        Arg::Texts(_) | Arg::Column { cells: [Arg::Text(_), ..], .. } => "text[]",
        Arg::Column { cells: [Arg::Bytes(_), ..], .. } => "bytea[]",
        Arg::Ints(_) | Arg::Column { .. } => "bigint[]",
    }
}

pub(super) fn write_literal(sql: &mut String, dialect: Dialect, arg: Arg<'_>) {
    match dialect {
        Dialect::Postgres => {
            write_postgres(sql, arg);
            sql.extend(["::", postgres_type(&arg)]);
        }
        Dialect::MySql | Dialect::Sqlite => write_mysql(sql, arg),
    }
}

/// Writes an argument of `EXECUTE`, which gives a single value its type more cheaply than a cast.
pub(super) fn write_parameter(sql: &mut String, arg: Arg<'_>) {
    match arg {
        Arg::Int(_) | Arg::Text(_) | Arg::Bytes(_) => write_postgres(sql, arg),
        _ => write_literal(sql, Dialect::Postgres, arg),
    }
}

/// An `E` string reads the same whatever `standard_conforming_strings` and `backslash_quote` say.
fn write_postgres(sql: &mut String, arg: Arg<'_>) {
    match arg {
        Arg::Int(None) | Arg::Text(None) | Arg::Bytes(None) => sql.push_str("NULL"),
        Arg::Int(Some(number)) => drop(write!(sql, "'{number}'")),
        Arg::Text(Some(text)) => {
            sql.extend(["E'", &text.replace('\\', r"\\").replace('\'', "''"), "'"])
        }
        Arg::Bytes(Some(bytes)) => sql.extend([r"E'\\x", &hex::encode(bytes), "'"]),
        Arg::Ints(numbers) => write_array(sql, numbers.iter().map(|it| Arg::from(*it))),
        Arg::Texts(texts) => write_array(sql, texts.iter().map(|it| Arg::from(*it))),
        Arg::Column { cells, stride } => write_array(sql, cells.iter().step_by(stride).copied()),
    }
}

fn write_array<'a>(sql: &mut String, elements: impl Iterator<Item = Arg<'a>>) {
    sql.push_str("ARRAY[");
    for (index, element) in elements.enumerate() {
        if index > 0 {
            sql.push(',');
        }
        write_postgres(sql, element);
    }
    sql.push(']');
}

fn write_mysql(sql: &mut String, arg: Arg<'_>) {
    match arg {
        Arg::Int(None) | Arg::Text(None) | Arg::Bytes(None) => sql.push_str("NULL"),
        Arg::Int(Some(number)) => drop(write!(sql, "{number}")),
        Arg::Text(Some(text)) => sql.extend(["_utf8mb4 X'", &hex::encode(text), "'"]),
        Arg::Bytes(Some(bytes)) => sql.extend(["_binary X'", &hex::encode(bytes), "'"]),
        _ => unreachable!("lists are written out value by value on this database"),
    }
}
