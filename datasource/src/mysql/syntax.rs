//! How MySQL and MariaDB spell their SQL.

use rowcall_record::{ColumnType, DeclaredType, Kind, Value};

use crate::syntax::Syntax;
use crate::tokens::{TokenKind, comment_length, length_while, quote_length, scan_standard};

pub(super) static SYNTAX: Syntax = Syntax {
    scan,
    placeholders: |_| "?",
    session_variables: "@",
    has_compound_statements: true,
    name_quote: "`",
    escaped_string: |text| format!("_utf8mb4 X'{}'", hex::encode(text)),
    literal,
    column_type,
    converts_text_to_numbers: true,
    indexes_row_comparisons: false,
    misjudges_closed_ranges: false,
    has_delete_limit: true,
    keep_existing_record: "ON DUPLICATE KEY UPDATE fence = 0",
    create_tables: || rowcall_schema::SOURCE_TABLES.mysql(),
    is_server: true,
    has_one_writer: false,
    queries_can_write: true,
};

fn scan(before: &str, rest: &str) -> Option<(TokenKind, usize)> {
    Some(match rest.as_bytes() {
        [b'#', ..] => (TokenKind::Blank, length_while(rest, |c| c != '\n')),
        // To MySQL, `1--1` is a subtraction.
        [b'-', b'-', b'!'..=u8::MAX, ..] => (TokenKind::Symbol, 1),
        [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => {
            (TokenKind::ExecutableComment, comment_length(rest, false)?)
        }
        [b'\'' | b'"', ..] => (TokenKind::Quoted, quote_length(rest, true)?),
        [b'`', ..] => (TokenKind::Quoted, quote_length(rest, false)?),
        _ => scan_standard(before, rest)?,
    })
}

fn literal(syntax: &Syntax, value: Value<'_>, holds: ColumnType, sql: &mut String) {
    match (value.kind, holds) {
        // An ENUM would take a number for an index into its members.
        (Kind::Number | Kind::Bool, ColumnType::Other) => syntax.push_string(value.text, sql),
        (Kind::Instant, _) => syntax.push_string(value.text.trim_end_matches('Z'), sql),
        _ => syntax.push_typed(value, sql),
    }
}

fn column_type(declared: &DeclaredType) -> ColumnType {
    use ColumnType::*;
    let range = |bits: usize| match declared.has("unsigned") {
        true => (0, (1 << bits) - 1),
        false => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
    };
    let integer = |(min, max)| Integer { min, max };
    let (size, fraction) = (declared.size.zip(declared.scale), declared.size.unwrap_or(0));
    match (declared.name(), declared.size) {
        ("tinyint", Some(1)) => BoolOrInteger { min: range(8).0, max: range(8).1 },
        ("bit", Some(1)) => Bool,
        ("bit", bits) => integer((0, (1 << bits.unwrap_or(1).min(64)) - 1)),
        ("year", _) => integer((1901, 2155)),
        ("tinyint", _) => integer(range(8)),
        ("smallint", _) => integer(range(16)),
        ("mediumint", _) => integer(range(24)),
        ("int", _) => integer(range(32)),
        ("bigint", _) => integer(range(64)),
        ("float", _) => Float { single: true, size },
        ("double", _) => Float { single: false, size },
        ("time", _) => Time(fraction),
        ("datetime", _) => Timestamp(fraction),
        ("timestamp", _) => Instant(fraction),
        ("json", _) => Json { as_doubles: true },
        _ => declared.standard(),
    }
}
