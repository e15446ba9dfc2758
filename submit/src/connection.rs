//! Runs the INSERT on an application's own connection.

use crate::row::NewEvent;

/// Why an event was not inserted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SubmitError {
    /// A value is past its limit. The database was not asked, so the transaction is unharmed.
    #[error("{0}")]
    Unfit(String),
    /// The INSERT failed.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

/// An application's own sqlx connection or transaction, to PostgreSQL, MySQL, MariaDB or SQLite.
pub trait Connection: Send {
    #[doc(hidden)]
    fn insert_event(
        &mut self,
        event: &NewEvent,
    ) -> impl Future<Output = Result<bool, SubmitError>> + Send;
}

macro_rules! connection {
    ($feature:literal, $connection:ident, $dialect:ident) => {
        #[cfg(feature = $feature)]
        impl Connection for sqlx::$connection {
            async fn insert_event(&mut self, event: &NewEvent) -> Result<bool, SubmitError> {
                use crate::row::{Insert, Value};
                let insert = Insert::new(rowcall_schema::Dialect::$dialect, event)
                    .map_err(SubmitError::Unfit)?;
                let mut query = sqlx::QueryBuilder::new("");
                let mut values = insert.values().into_iter();
                for piece in insert.sql.split('?') {
                    query.push(piece);
                    match values.next() {
                        Some(Value::Text(text)) => query.push_bind(text),
                        Some(Value::Int(number)) => query.push_bind(number),
                        None => break,
                    };
                }
                // An unnamed statement also works behind a connection pooler.
                match query.build().persistent(false).execute(self).await {
                    Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
                    result => Ok(result?.rows_affected() == 1),
                }
            }
        }
    };
}

connection!("postgres", PgConnection, Postgres);
connection!("mysql", MySqlConnection, MySql);
connection!("sqlite", SqliteConnection, Sqlite);

impl<DB: sqlx::Database<Connection: Connection>> Connection for sqlx::Transaction<'_, DB> {
    async fn insert_event(&mut self, event: &NewEvent) -> Result<bool, SubmitError> {
        (**self).insert_event(event).await
    }
}
