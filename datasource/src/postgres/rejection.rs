//! Tells the errors that concern a row's values from those of the statement.

use rowcall_record::Category;
use sqlx::error::DatabaseError;
use sqlx::postgres::PgDatabaseError;

use crate::error::Rejection;

pub(super) fn of(error: &dyn DatabaseError) -> Option<Rejection> {
    let details = error.try_downcast_ref::<PgDatabaseError>()?;
    let mut rejection = match details.code() {
        // Row-level security shares its code with a missing right, and its message is translated.
        "42501" if details.routine() == Some("ExecWithCheckOptions") => {
            Rejection::new(error, Category::RejectedRow)
        }
        // A sequence has run out.
        "2200H" => return None,
        _ => Rejection::by_sqlstate(error)?,
    };
    rejection.cause.extend(details.detail().map(|detail| format!(". {detail}")));
    let column = details.column().or_else(|| key_column(details.detail()?));
    Some(Rejection { column: column.map(str::to_owned), ..rejection })
}

/// The column of a key that is taken or refers to nothing.
fn key_column(detail: &str) -> Option<&str> {
    let (column, rest) = detail.strip_prefix("Key (")?.split_once(")=(")?;
    (!rest.contains("is still referenced")).then_some(column.trim_matches('"'))
}
