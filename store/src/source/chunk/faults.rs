//! Which of a database's errors pass by themselves, and which concern one row.

use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;
use sqlx::sqlite::SqliteError;

use crate::Error;
use crate::source::failure::Failure;

fn mysql_number(error: &dyn DatabaseError) -> Option<u16> {
    error.try_downcast_ref::<MySqlDatabaseError>().map(MySqlDatabaseError::number)
}

/// Whether a chunk may well succeed if it is tried again.
pub fn is_transient(error: &Error) -> bool {
    error.is_transient_for_writes() || error.failure() == Failure::LockTimeout
}

pub fn breaks_foreign_key(error: &Error) -> bool {
    matches!(error, Error::Sql(sqlx::Error::Database(error)) if error.is_foreign_key_violation())
}

/// The database's reason, if it refuses a row's values and not the statement.
pub fn refusal(error: &Error) -> Option<String> {
    let Error::Sql(sqlx::Error::Database(error)) = error else { return None };
    let code = error.code().unwrap_or_default();
    let refused = if error.try_downcast_ref::<SqliteError>().is_some() {
        // Too big, a constraint, a mismatch.
        code.parse().is_ok_and(|code: u32| matches!(code & 0xff, 18..=20))
    } else {
        // Data, constraints, a view's check, a trigger's complaint, a value too large for an index.
        let states = ["21000", "22", "23", "44", "45", "P0001", "54000"];
        states.iter().any(|it| code.starts_with(it))
            || matches!(mysql_number(&**error), Some(1265 | 1364 | 1366 | 1369 | 1526 | 3819))
    };
    let detail = error.try_downcast_ref::<PgDatabaseError>().and_then(PgDatabaseError::detail);
    refused.then(|| match detail {
        Some(detail) => format!("{}. {detail}", error.message()),
        None if mysql_number(&**error) == Some(1242) => {
            format!("{}, or an upsert's row repeats another unique key", error.message())
        }
        None => error.message().to_owned(),
    })
}
