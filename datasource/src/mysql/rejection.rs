//! Tells the errors that concern a row's values from those of the statement.

use rowcall_record::Category;
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;

use crate::error::Rejection;

pub(super) fn of(error: &dyn DatabaseError) -> Option<Rejection> {
    let (number, message) =
        (error.try_downcast_ref::<MySqlDatabaseError>()?.number(), error.message());
    let rejection = match number {
        // These have the SQLSTATE of a bad value, and are none: a counter that has run out, an
        // ambiguous name, and two ways to give the wrong number of columns.
        167 | 1052 | 1222 | 1241 => return None,
        // These have no fitting SQLSTATE. The first are for truncated and incorrect values.
        1265 | 1366 => Rejection::new(error, Category::ColumnValue),
        1364 | 1369 | 1526 | 3819 => Rejection::new(error, Category::RejectedRow),
        1242 => {
            let cause = message.to_owned() + ", or an upsert's row repeats another unique key";
            Rejection { cause, ..Rejection::new(error, Category::RejectedRow) }
        }
        _ => Rejection::by_sqlstate(error)?,
    };
    Some(Rejection { column: column(number, message).map(str::to_owned), ..rejection })
}

/// The column that a message names.
fn column(number: u16, message: &str) -> Option<&str> {
    match number {
        1048 | 1364 => message.split('\'').nth(1),
        1452 => Some(message.split_once("FOREIGN KEY (`")?.1.split_once("`)")?.0),
        // MariaDB puts the schema and the table first.
        1264 | 1265 | 1292 | 1366 | 1406 => {
            let name = message.rsplit_once(" for column ")?.1.rsplit_once(" at row ")?.0;
            name.trim_matches(['\'', '`']).rsplit("`.`").next()
        }
        _ => None,
    }
}
