//! Fails a statement whose value the server has misread or cut with a mere warning. Even in strict
//! mode, MariaDB's DELETE takes `abc` for 0, and an `INSERT IGNORE` stores the nearest value that fits.

use futures_util::TryStreamExt;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Column, Either, Executor, Row};

use super::MySql;
use crate::backend::Backend;
use crate::error::{Error, Result};

/// The longest message that SIGNAL takes.
const MESSAGE_CHARACTERS: usize = 128;

/// The warnings of a NULL, and of a value that is out of range, cut or incorrect.
const CODES: [&str; 6] = ["1048", "1264", "1265", "1292", "1366", "1406"];

impl MySql {
    /// Gives the count of each statement. Those that show warnings count 0.
    pub(super) async fn count_unless_misread(&mut self, sql: &str) -> Result<Vec<u64>> {
        let (mut counts, mut misread) = (Vec::new(), None);
        let mut results = self.0.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql)));
        while let Some(result) = results.try_next().await? {
            match result {
                Either::Left(done) => counts.push(done.rows_affected()),
                Either::Right(row) => misread = misread.or_else(|| misreading(&row)),
            }
        }
        drop(results);
        if let Some(message) = misread {
            // The server's error makes this a refusal of the row, like any other.
            let message = Self::SYNTAX.string(&message);
            self.execute(&format!("SIGNAL SQLSTATE '22007' SET MESSAGE_TEXT = {message}")).await?;
        }
        Ok(counts)
    }
}

/// The warning of a `GROUP_CONCAT` that is cut.
const CUT_LIST: &str = "1260";

/// Fails a reader's query for the warnings that would fail an `INSERT … SELECT` of it.
pub(super) fn check_query(warnings: &[rowcall_record::Row]) -> Result<()> {
    for row in warnings {
        let [level, code, message] = [0, 1, 2].map(|at| row.get(at).text);
        if level == "Warning" && (code == CUT_LIST || CODES.contains(&code)) {
            return Err(Error::Unfit(format!(
                "the server has misread or cut a value of the reader's query: {message}; mend the \
                 query or the value"
            )));
        }
    }
    Ok(())
}

/// The message, if the row is a warning about an incorrect value.
fn misreading(row: &MySqlRow) -> Option<String> {
    let text = |at: usize| row.try_get_unchecked::<&str, _>(at).ok();
    if row.columns().first()?.name() != "Level"
        || text(0)? != "Warning"
        || !CODES.contains(&text(1)?)
    {
        return None;
    }
    Some(text(2)?.chars().take(MESSAGE_CHARACTERS).collect())
}
