//! How PostgreSQL spells its SQL.

use rowcall_record::ColumnType;

use crate::special::{clock, date, infinity};
use crate::syntax::Syntax;
use crate::tokens::{
    TokenKind, comment_length, in_word, length_while, quote_length, scan_standard,
};

pub(super) static SYNTAX: Syntax = Syntax {
    scan,
    placeholders: |first| if first.is("PREPARE") { "" } else { "$" },
    session_variables: "",
    has_compound_statements: false,
    name_quote: "\"",
    escaped_string: |text| {
        format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\000"))
    },
    // The server reads a quoted value as the type that it wants.
    literal: |syntax, value, _, sql| syntax.push_string(value.text, sql),
    column_type: |declared| match declared.text.as_str() {
        "citext" | "xml" => ColumnType::Text { chars: None },
        _ => declared.standard(),
    },
    declaration: |holds, values| match values.has_nanoseconds() {
        true => "text".into(),
        false => holds.declaration(),
    },
    special,
    decodes_binary: false,
    converts_text_to_numbers: false,
    infers_types: true,
    check_of_delete: None,
    indexes_row_comparisons: true,
    // It does so on a table without statistics.
    misjudges_closed_ranges: true,
    has_delete_limit: false,
    keep_existing_record: "ON CONFLICT DO NOTHING",
    create_tables: || rowcall_schema::SOURCE_TABLES.postgres(),
    is_server: true,
    has_one_writer: false,
    queries_can_write: true,
};

fn special(text: &str, holds: ColumnType) -> Option<String> {
    use ColumnType::{Date, Decimal, Float, Instant, Time, Timestamp};
    let moment = text.strip_suffix(" BC").unwrap_or(text);
    let is_far = |day: &str| date(day).is_some_and(|[year, ..]| year > 9999 || moment != text);
    let is_far_moment = |moment: &str, digits| {
        moment
            .split_once(' ')
            .is_some_and(|(day, time)| is_far(day) && clock(time, digits).is_some())
    };
    let is_held = match holds {
        Float { .. } | Decimal { .. } => text == "NaN",
        Time(digits) => return (clock(text, digits)? == [24, 0, 0, 0]).then(|| text.to_owned()),
        Date => is_far(moment),
        Timestamp(digits) => is_far_moment(moment, digits),
        Instant(digits) => moment.strip_suffix("+00").is_some_and(|it| is_far_moment(it, digits)),
        _ => return None,
    };
    if is_held { Some(text.to_owned()) } else { infinity(text) }
}

fn scan(before: &str, rest: &str) -> Option<(TokenKind, usize)> {
    match rest.as_bytes() {
        [b'/', b'*', ..] => Some((TokenKind::Blank, comment_length(rest, true)?)),
        [b'e' | b'E', b'\'', ..] => Some((TokenKind::Quoted, 1 + quote_length(&rest[1..], true)?)),
        [b'$', ..] if rest[1..].trim_start_matches(in_word).starts_with('$') => {
            let (tag, body) = rest.split_at(length_while(&rest[1..], in_word) + 2);
            Some((TokenKind::Quoted, body.find(tag)? + 2 * tag.len()))
        }
        _ => scan_standard(before, rest),
    }
}
