//! Finds the statements whose values PostgreSQL would take otherwise as literals than when bound.

use sqlx::postgres::{PgDatabaseError, PgErrorPosition};

use crate::script::{Inferred, Statement};

/// Refuses literals if the server would read one in another way than [`Statement::type_of`] asks.
pub(super) fn check_types(statement: &Statement, types: &[Inferred]) {
    let mut pairs = statement.parameters.iter().zip(types);
    let differs = pairs.any(|(parameter, inferred)| {
        matches!(inferred.name.as_str(), "smallint" | "real") && parameter.place.wants_number
    });
    if differs {
        statement.refuse_literals();
    }
}

/// Whether the error points into the text that was sent, so that its statement has not run.
pub(super) fn arose_in_parsing(error: &sqlx::Error) -> bool {
    let error = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    matches!(error.and_then(PgDatabaseError::position), Some(PgErrorPosition::Original(_)))
}
