//! The statements that update rows by a unique key.

use rowcall_record::{Row, Value};

use crate::backend::{Backend, select};
use crate::error::Result;
use crate::table::{Column, Insert, MESSAGE_BYTES};

/// What to do with the table's rows that have the keys of the given ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UpdateStep {
    /// Update them in as few statements as possible, and give the count of each statement.
    Together,
    /// Update them in order, and give a count for each given row.
    OneByOne,
    /// Lock them, and give a count for each given row.
    Lock,
}

/// Runs a statement for each row. `lock` is the clause by which a query locks its rows.
pub(crate) async fn row_by_row(
    backend: &mut impl Backend,
    update: Insert<'_>,
    rows: &[&Row],
    step: UpdateStep,
    lock: &str,
) -> Result<Vec<u64>> {
    let (table, mut counts, mut sql) = (&update.table.sql_name, Vec::new(), String::new());
    for (index, row) in rows.iter().enumerate() {
        let key = equations(update, row, true).join(" AND ");
        sql += &match step {
            UpdateStep::Lock => {
                format!("SELECT COUNT(*) FROM (SELECT 1 FROM {table} WHERE {key} {lock}) AS t;")
            }
            _ => {
                let set = equations(update, row, false).join(", ");
                format!("UPDATE {table} SET {set} WHERE {key};")
            }
        };
        if sql.len() > MESSAGE_BYTES || index + 1 == rows.len() {
            sql.pop();
            if step == UpdateStep::Lock {
                let found = select(backend, &sql).await?;
                counts.extend(found.iter().map(|row| u64::from(row.get(0).text != "0")));
            } else {
                counts.extend(backend.count_changes(&sql).await?);
            }
            sql.clear();
        }
    }
    Ok(counts)
}

/// `name = value` for the row's columns that are in the key, or for the others.
fn equations(update: Insert<'_>, row: &Row, of_key: bool) -> Vec<String> {
    let values = row.iter().zip(update.columns).filter(|it| update.key.contains(it.1) == of_key);
    let equation = |(value, index): (Value<'_>, &usize)| {
        let column: &Column = &update.table.columns[*index];
        let mut sql = update.table.syntax.name(&column.name) + " = ";
        update.table.push_literal(value, column, &mut sql);
        sql
    };
    values.map(equation).collect()
}

/// One statement for the rows of the query `given`, whose columns are `column1`, `column2` and so on.
pub(crate) fn joined(update: Insert<'_>, given: &str) -> String {
    let (mut set, mut same_key) = (Vec::new(), Vec::new());
    for ((number, index), column) in (1..).zip(update.columns).zip(update.given()) {
        let equation = format!("{} = given.column{number}", update.table.syntax.name(&column.name));
        if update.key.contains(index) {
            same_key.push(format!("target.{equation}"));
        } else {
            set.push(equation);
        }
    }
    let (table, set, same_key) = (&update.table.sql_name, set.join(", "), same_key.join(" AND "));
    format!("UPDATE {table} AS target SET {set} FROM ({given}) AS given WHERE {same_key}")
}

/// Takes as many rows off the front as fit one message, and gives their list for `VALUES`.
pub(crate) fn take_values(update: Insert<'_>, rows: &mut &[&Row]) -> String {
    let mut sql = String::new();
    // Without a key, the list has nothing but the rows' own values.
    Insert { key: &[], ..update }.push_rows(rows, &mut sql);
    sql
}
