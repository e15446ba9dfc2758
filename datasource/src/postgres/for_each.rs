//! Runs a script for many rows, which are sent as one array for each parameter. The server then
//! parses and plans each statement once for all of them, and nothing outlasts the message.

use std::fmt::Write;

use rowcall_record::{Row, Value};

use super::Postgres;
use super::syntax::SYNTAX;
use crate::backend::{Backend, select_value};
use crate::error::Result;
use crate::for_each::ForEach;
use crate::script::{Inferred, Statement};
use crate::table::MESSAGE_BYTES;

/// Without it, an array's NULL would be a word.
const ARRAY_NULLS: &str = "SET LOCAL array_nulls = on";

/// See [`Backend::run_for_each`].
pub(super) async fn run(backend: &mut Postgres, each: ForEach<'_>) -> Result<u64> {
    let ForEach { script, types, mut rows, values_offset, .. } = each;
    let mut unchanged = 0;
    // A loop cannot drop rows unread.
    let may_loop = types.may_loop && script.statements.iter().all(|it| it.gives_no_rows);
    // A column such as `interval minute` reads a literal in its unit, and a cast value in seconds.
    if types.inferred.is_empty() || types.inferred.iter().any(|it| it.name == "interval") {
        return each.send_as_text(backend).await;
    }
    while !rows.is_empty() {
        let mut bytes = 0;
        let fitting = rows.iter().take_while(|row| {
            bytes += row.bytes();
            bytes <= MESSAGE_BYTES
        });
        let (first, rest) = rows.split_at(fitting.count().max(1));
        let each = ForEach { rows: first, ..each };
        unchanged += match values_offset {
            Some(at) if let Some(sql) = one_insert(each, at) => {
                let changed: u64 = backend.count_changes(&sql).await?.iter().sum();
                (first.len() as u64).saturating_sub(changed)
            }
            None if may_loop => {
                let count = select_value(backend, &in_a_loop(each)).await?;
                count.and_then(|it| it.parse().ok()).unwrap_or(0)
            }
            _ => each.send_as_text(backend).await?,
        };
        rows = rest;
    }
    Ok(unchanged)
}

/// The lists of types that the rows give to a statement's parameters, such as `integer` for the 7
/// and `numeric` for the 7.50 in `:a / 2`.
struct Variants<'a> {
    types: Vec<Vec<&'a str>>,
    /// An index into `types` for each row.
    of_rows: Vec<usize>,
}

impl<'a> Variants<'a> {
    /// The statement's values begin at `first` in each row.
    fn new(statement: &Statement, inferred: &'a [Inferred], first: usize, rows: &[&Row]) -> Self {
        let (mut types, mut own) = (Vec::<Vec<&str>>::new(), Vec::new());
        let of_rows = rows.iter().map(|row| {
            own.clear();
            let type_of = |index| statement.type_of(index, inferred, |at| row.get(first + at));
            own.extend((0..inferred.len()).map(type_of));
            types.iter().position(|it| *it == own).unwrap_or_else(|| {
                types.push(own.clone());
                types.len() - 1
            })
        });
        let of_rows = of_rows.collect();
        Self { types, of_rows }
    }
}

/// A select list that gives the rows' values as text, in the columns `value_0`, `value_1` and so on.
fn columns(ForEach { script, rows, .. }: ForEach<'_>) -> String {
    let parameters = script.statements.iter().flat_map(|it| &it.parameters);
    let columns = parameters.enumerate().map(|(at, parameter)| {
        let array = array(rows.iter().map(|row| parameter.given(row.get(at))));
        format!("unnest({}::text[]) AS value_{at}", SYNTAX.string(&array))
    });
    columns.collect::<Vec<_>>().join(", ")
}

fn array<'a>(values: impl Iterator<Item = Value<'a>>) -> String {
    let mut array = "{".to_owned();
    for value in values {
        if value.is_null() {
            array.push_str("NULL,");
        } else if value.text.contains(['"', '\\']) {
            array.extend(["\"", &value.text.replace('\\', "\\\\").replace('"', "\\\""), "\","]);
        } else {
            array.extend(["\"", value.text, "\","]);
        }
    }
    array.pop();
    array + "}"
}

/// Turns a plain `INSERT … VALUES`, whose row begins at `at`, into an `INSERT … SELECT`. That takes
/// the same types in all rows, and no `DEFAULT`.
fn one_insert(each: ForEach<'_>, at: usize) -> Option<String> {
    let statement = each.script.statements.first()?;
    let variants = Variants::new(statement, &each.types.inferred, 0, each.rows);
    let [types] = variants.types.as_slice() else { return None };
    if statement.tokens().iter().any(|it| it.is("DEFAULT")) {
        return None;
    }
    let sql =
        statement.render(|index, _| format!("CAST(rowcall.value_{index} AS {})", types[index]));
    let head = sql[..at].trim_end();
    let (head, word) = head.split_at_checked(head.len().checked_sub("VALUES".len())?)?;
    let list = &sql[at + 1..sql.len() - 1];
    word.eq_ignore_ascii_case("VALUES").then(|| {
        format!("{ARRAY_NULLS}; {head} SELECT {list} FROM (SELECT {}) AS rowcall", columns(each))
    })
}

/// Statements that run the script for one row after the other, so that each sees those before it,
/// and then select for how many rows it has changed nothing.
fn in_a_loop(each: ForEach<'_>) -> String {
    let (mut columns, mut body) = (columns(each), String::new());
    for (number, (statement, own)) in each.script.parts().enumerate() {
        let Variants { types, of_rows } =
            Variants::new(statement, &each.types.inferred[own.clone()], own.start, each.rows);
        if let [only] = types.as_slice() {
            body += &block(statement, only, own.start);
        } else {
            let list: Vec<_> = of_rows.iter().map(usize::to_string).collect();
            let _ =
                write!(columns, ", unnest('{{{}}}'::int[]) AS variant_{number}", list.join(","));
            let _ = write!(body, "CASE rowcall_row.variant_{number} ");
            for (variant, types) in types.iter().enumerate() {
                let _ = write!(body, "WHEN {variant} THEN {}", block(statement, types, own.start));
            }
            body += "END CASE; ";
        }
    }
    let code = format!(
        "#variable_conflict use_column\n\
         DECLARE rowcall_row record; rowcall_changed boolean; rowcall_unchanged bigint := 0; \
         BEGIN FOR rowcall_row IN SELECT {columns} LOOP \
             rowcall_changed := false; {body} \
             IF NOT rowcall_changed THEN rowcall_unchanged := rowcall_unchanged + 1; END IF; \
         END LOOP; \
         PERFORM set_config('rowcall.unchanged', rowcall_unchanged::text, true); END"
    );
    format!(
        "{ARRAY_NULLS}; DO {}; SELECT current_setting('rowcall.unchanged')",
        SYNTAX.string(&code)
    )
}

/// Runs a statement for the loop's row. A cast in the statement itself would be repeated for each
/// row that it scans.
fn block(statement: &Statement, types: &[&str], first: usize) -> String {
    let variables = types.iter().enumerate().map(|(index, name)| {
        format!("rowcall_{index} {name} := CAST(rowcall_row.value_{} AS {name}); ", first + index)
    });
    let sql = statement.render(|index, _| format!("(rowcall_{index})"));
    let variables: String = variables.collect();
    format!("DECLARE {variables}BEGIN {sql}; rowcall_changed := rowcall_changed OR FOUND; END; ")
}
