//! What is wrong with a row that a database has refused, in the same terms for every database.

use sqlx::error::ErrorKind;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::sqlite::SqliteError;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A key, a check or `NOT NULL`: SQLSTATE's class 23.
    Constraint,
    /// A value that does not fit its type: SQLSTATE's class 22.
    Data,
}

impl Violation {
    /// `None` for any other error, such as a trigger's complaint.
    pub fn of(error: &Error) -> Option<Self> {
        let Error::Sql(sqlx::Error::Database(error)) = error else { return None };
        let code = error.code().unwrap_or_default();
        if error.kind() != ErrorKind::Other {
            return Some(Self::Constraint);
        }
        if error.try_downcast_ref::<SqliteError>().is_some() {
            // These are TOOBIG, MISMATCH, and CONSTRAINT_DATATYPE from a strict table.
            return ["18", "20", "3091"].contains(&&*code).then_some(Self::Data);
        }
        // MySQL gives a truncated and an incorrect value no SQLSTATE of class 22.
        let number = error.try_downcast_ref::<MySqlDatabaseError>().map(MySqlDatabaseError::number);
        if code.starts_with("22") || matches!(number, Some(1265 | 1366)) {
            return Some(Self::Data);
        }
        code.starts_with("23").then_some(Self::Constraint)
    }
}
