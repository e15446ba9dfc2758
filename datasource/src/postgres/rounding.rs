//! Checks for the types that silently round or truncate, and whose values only the server can
//! parse: arrays, intervals and a few more.

use rowcall_record::Row;

use super::syntax::SYNTAX;
use crate::table::Column;

/// Finds the columns of the table `?` whose composite type has a member that may round, at any
/// depth, and gives that member's type. The server cannot check such values for us.
pub(super) const COMPOSITES: &str = "\
    WITH RECURSIVE part (name, id, modifier, is_member) AS ( \
        SELECT attname::text, atttypid, atttypmod, false FROM pg_attribute \
        WHERE attrelid = ? AND attnum > 0 AND NOT attisdropped \
        UNION \
        SELECT name, COALESCE(m.atttypid, NULLIF(t.typbasetype, 0), t.typelem), \
               COALESCE(m.atttypmod, NULLIF(t.typtypmod, -1), modifier), \
               is_member OR m.atttypid IS NOT NULL \
        FROM part JOIN pg_type t ON t.oid = id \
        LEFT JOIN pg_attribute m ON m.attrelid = t.typrelid AND m.attnum > 0 AND NOT m.attisdropped \
        WHERE t.typtype IN ('c', 'd') OR t.typcategory = 'A') \
    SELECT name, format_type(id, modifier) FROM part JOIN pg_type t ON t.oid = id \
    WHERE is_member AND (t.typname IN ('float4', 'float8', 'money', 'date', 'name', 'char') \
                         OR modifier >= 0 AND t.typcategory IN ('N', 'D', 'T'))";

/// The type that holds exactly what `declared` might round or cut.
fn wider_type(declared: &str) -> Option<String> {
    let element = declared.trim_end_matches("[]");
    let brackets = &declared[element.len()..];
    let (name, modifier) = element.split_once('(').unwrap_or((element, ""));
    let (is_array, is_limited) = (!brackets.is_empty(), !modifier.is_empty());
    let wider = match name {
        "name" | "\"char\"" => "text",
        "numeric" if modifier.contains('-') || is_array && is_limited => "numeric",
        "time" if modifier.ends_with("with time zone") => "timetz",
        "interval" if is_limited => "interval",
        _ if name.starts_with("interval ") => "interval",
        _ if !is_array => return None,
        "real" | "double precision" => "numeric",
        "timestamp" if modifier.ends_with("with time zone") => "timestamptz",
        "timestamp" | "date" => "timestamp",
        "time" => "time",
        "character varying" if is_limited => "text",
        _ => return None,
    };
    Some(format!("{wider}{brackets}"))
}

/// A statement that fails if the column would change one of the values at `at`. Most types need none.
pub(super) fn check(column: &Column, at: usize, rows: &[&Row]) -> Option<String> {
    let Column { name, declared, .. } = column;
    let wider = wider_type(declared)?;
    let values = rows.iter().map(|row| row.get(at)).filter(|it| !it.is_null());
    let values: Vec<_> = values.map(|it| SYNTAX.string(it.text)).collect();
    // The values pass through text, which must be exact whatever the session's settings.
    let block = format!(
        "DECLARE digits text := current_setting('extra_float_digits'); \
             style text := current_setting('DateStyle'); \
             plain text := set_config('extra_float_digits', '3', true) \
                 || set_config('DateStyle', 'ISO', true); \
             changed text := (SELECT v FROM unnest(ARRAY[{}]::text[]) AS v \
             WHERE v::{declared}::text::{wider} <> v::{wider} LIMIT 1); \
         BEGIN IF changed IS NOT NULL THEN \
             RAISE 'column %, value %: the type % would round or cut it', \
                 quote_literal({}), quote_literal(left(changed, 80)), {}; \
         END IF; \
         PERFORM set_config('extra_float_digits', digits, true), \
             set_config('DateStyle', style, true); END",
        values.join(","),
        SYNTAX.string(name),
        SYNTAX.string(declared)
    );
    Some(format!("DO {}", SYNTAX.string(&block)))
}
