//! Counts the rows that a view's triggers take. SQLite leaves those out of a statement's own count,
//! and adds them to that of the connection.

use rowcall_record::Row;

use super::Sqlite;
use crate::backend::select;
use crate::error::Result;
use crate::table::Insert;

const TOTAL: &str = "SELECT 'rowcall', total_changes()";

/// Runs the SQL of each row, and returns for how many of them it has changed something.
pub(super) async fn count_changing(
    backend: &mut Sqlite,
    rows: &[&Row],
    sql_of: impl Fn(&Row) -> String,
) -> Result<u64> {
    let mut sql = TOTAL.to_owned();
    rows.iter().for_each(|row| sql.extend([";", &sql_of(row), ";", TOTAL]));
    let mut totals = select(backend, &sql).await?;
    totals.retain(|row| row.len() == 2 && row.get(0).text == "rowcall");
    Ok(totals.windows(2).filter(|it| it[0].get(1) != it[1].get(1)).count() as u64)
}

pub(super) async fn insert(backend: &mut Sqlite, insert: Insert<'_>, rows: &[&Row]) -> Result<u64> {
    let (head, tail) = (format!("INSERT INTO {} VALUES ", insert.target()), insert.on_conflict());
    let sql_of = |row: &Row| {
        let mut sql = head.clone();
        insert.push_rows(&mut &[row][..], &mut sql);
        sql + " " + &tail
    };
    count_changing(backend, rows, sql_of).await
}
