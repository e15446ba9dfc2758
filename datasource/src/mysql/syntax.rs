//! How MySQL and MariaDB spell their SQL.

use std::fmt::Write;

use rowcall_record::profile::ColumnProfile;
use rowcall_record::{ColumnType, DeclaredType, Kind, Value};

use crate::special::{clock, date};
use crate::syntax::Syntax;
use crate::tokens::{TokenKind, comment_length, length_while, quote_length, scan_standard};

/// The longest DECIMAL has 65 digits, a sign, a point and perhaps a nought before that.
const DECIMAL_CHARACTERS: usize = 68;

const YEAR: ColumnType = ColumnType::Integer { min: 1901, max: 2155 };

pub(super) static SYNTAX: Syntax = Syntax {
    scan,
    placeholders: |_| "?",
    session_variables: "@",
    has_compound_statements: true,
    name_quote: "`",
    escaped_string: |text| format!("_utf8mb4 X'{}'", hex::encode(text)),
    literal,
    column_type,
    declaration,
    special,
    decodes_binary: true,
    converts_text_to_numbers: true,
    infers_types: false,
    check_of_delete: Some("SHOW WARNINGS"),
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
        (Kind::Number | Kind::Bool | Kind::Bits, ColumnType::Other) => {
            syntax.push_string(value.text, sql)
        }
        // The server would round it twice, and take the greatest FLOAT for too great.
        (Kind::Number, ColumnType::Float { single: true, size: None })
            if let Ok(float) = value.text.parse::<f32>() =>
        {
            let _ = write!(sql, "{:e}", f64::from(float));
        }
        // Only a double has a negative zero. In a column of decimals, it is the usual one.
        (Kind::Number, ColumnType::Float { .. } | ColumnType::NumberOrText)
            if value.text.starts_with('-')
                && value.text.trim_matches(['-', '0', '.']).is_empty() =>
        {
            sql.push_str("-0e0")
        }
        // Without an exponent a number is read as a DECIMAL, and cut to fit. A string is not.
        (Kind::Number, _) if value.text.len() > DECIMAL_CHARACTERS => {
            syntax.push_string(value.text, sql)
        }
        (Kind::Bits, _) if value.text.bytes().all(|it| it.is_ascii_digit()) => {
            sql.extend(["b'", value.text, "'"])
        }
        (Kind::Instant, _) => syntax.push_string(value.text.trim_end_matches('Z'), sql),
        _ => syntax.push_typed(value, sql),
    }
}

/// The server refuses a zero date if its `sql_mode` forbids them, and a time beyond 838 hours.
fn special(text: &str, holds: ColumnType) -> Option<String> {
    let (day, time) = text.split_once(' ').unwrap_or((text, "00:00"));
    let has_zero = || date(day).is_some_and(|it| it.contains(&0));
    let is_midnight = || clock(time, 0) == Some([0; 4]);
    let is_held = match holds {
        ColumnType::Time(digits) => clock(text.strip_prefix('-').unwrap_or(text), digits).is_some(),
        ColumnType::Date => has_zero() && is_midnight(),
        ColumnType::Timestamp(digits) => has_zero() && clock(time, digits).is_some(),
        ColumnType::Instant(_) => date(day) == Some([0; 3]) && is_midnight(),
        YEAR => text == "0000",
        _ => false,
    };
    is_held.then(|| text.to_owned())
}

fn declaration(holds: ColumnType, values: &ColumnProfile) -> String {
    use ColumnType::*;
    match holds {
        _ if values.has_special_values() || values.has_nanoseconds() => "longtext".into(),
        // Its `json` rounds long numbers.
        Text { .. } | Json { .. } | Decimal { size: Some((_, 31..)), .. } => "longtext".into(),
        Bytes { .. } => "longblob".into(),
        Float { .. } => "double".into(),
        Time(_) => "time(6)".into(),
        // Its `timestamp` ends in 2038.
        Timestamp(_) | Instant(_) => "datetime(6)".into(),
        _ => holds.declaration(),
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
        ("bit", bits) => BitField(bits.unwrap_or(1).min(64)),
        ("year", _) => YEAR,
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
