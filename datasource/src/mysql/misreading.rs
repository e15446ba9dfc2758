//! Fails a DELETE whose value the server has misread. MariaDB takes `abc` for 0 there with a mere
//! warning, even in strict mode, where it refuses an UPDATE.

use futures_util::TryStreamExt;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Column, Either, Executor, Row};

use super::MySql;
use crate::backend::Backend;
use crate::error::Result;

/// The longest message that SIGNAL takes.
const MESSAGE_CHARACTERS: usize = 128;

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

/// The message, if the row is a warning about an incorrect value.
fn misreading(row: &MySqlRow) -> Option<String> {
    let text = |at: usize| row.try_get_unchecked::<&str, _>(at).ok();
    if row.columns().first()?.name() != "Level" || text(0)? != "Warning" || text(1)? != "1292" {
        return None;
    }
    Some(text(2)?.chars().take(MESSAGE_CHARACTERS).collect())
}
