//! How SQLite spells its SQL.

use rowcall_record::profile::ColumnProfile;
use rowcall_record::{ColumnType, DeclaredType, Kind};

use crate::special::infinity;
use crate::syntax::Syntax;
use crate::tokens::{TokenKind, quote_length, scan_standard};

pub(super) static SYNTAX: Syntax = Syntax {
    scan: |before, rest| match rest.as_bytes() {
        [b'`', ..] => Some((TokenKind::Quoted, quote_length(rest, false)?)),
        [b'[', ..] => Some((TokenKind::Quoted, rest.find(']')? + 1)),
        _ => scan_standard(before, rest),
    },
    placeholders: |_| "? $ @",
    session_variables: "",
    has_compound_statements: false,
    name_quote: "\"",
    escaped_string: |text| format!("CAST(X'{}' AS TEXT)", hex::encode(text)),
    literal: |syntax, value, holds, sql| match (value.kind, holds) {
        // A bare number would be rounded on its way into a decimal that is kept as text.
        (Kind::Number, ColumnType::Decimal { as_double: false, .. }) => {
            syntax.push_string(value.text, sql);
        }
        (Kind::Text, ColumnType::Float { .. }) if value.text == "Infinity" => sql.push_str("9e999"),
        (Kind::Text, ColumnType::Float { .. }) if value.text == "-Infinity" => {
            sql.push_str("-9e999")
        }
        _ => syntax.push_typed(value, sql),
    },
    column_type,
    declaration,
    special: |text, holds| infinity(text).filter(|_| matches!(holds, ColumnType::Float { .. })),
    decodes_binary: false,
    converts_text_to_numbers: false,
    infers_types: false,
    check_of_delete: None,
    indexes_row_comparisons: true,
    misjudges_closed_ranges: false,
    has_delete_limit: false,
    keep_existing_record: "ON CONFLICT DO NOTHING",
    create_tables: || rowcall_schema::SOURCE_TABLES.sqlite(),
    is_server: false,
    has_one_writer: true,
    queries_can_write: false,
};

fn declaration(holds: ColumnType, values: &ColumnProfile) -> String {
    match holds {
        _ if values.has_special_values() => "text".into(),
        ColumnType::Bytes { .. } => "blob".into(),
        ColumnType::Decimal { size: Some((digits, scale)), .. }
            if values.digits() > f64::DIGITS as usize =>
        {
            format!("decimal text({digits},{scale})")
        }
        _ => holds.declaration(),
    }
}

fn column_type(declared: &DeclaredType) -> ColumnType {
    use ColumnType::*;
    let has = |parts: &[&str]| parts.iter().any(|part| declared.text.contains(part));
    let standard = match declared.name() {
        "int" | "integer" | "int4" | "real" | "float4" => Other,
        "money" | "name" | "binary" | "varbinary" | "bit" | "varbit" => Other,
        _ => declared.standard(),
    };
    match standard {
        Decimal { size, .. } => Decimal { size, as_double: !declared.has("text") },
        _ if standard != Other || declared.text.ends_with("[]") => standard,
        // The rest follow SQLite's own rules of type affinity.
        _ if has(&["int"]) => ColumnType::integer(64),
        _ if has(&["char", "clob", "text"]) => Text { chars: None },
        _ if declared.text.is_empty() || has(&["blob"]) => Other,
        _ if has(&["real", "floa", "doub"]) => Float { single: false, size: None },
        _ => NumberOrText,
    }
}
