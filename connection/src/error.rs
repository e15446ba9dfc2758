//! Errors of connecting, and the text of sqlx's errors. No message contains a password.

use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

use crate::class::{Classify, ErrorClass};

pub type Result<T> = std::result::Result<T, ConnectError>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("the database URL is not usable: {0}")]
    Url(String),
    #[error("cannot connect to {address}: {}", describe(.cause))]
    Failed {
        address: String,
        #[source]
        cause: sqlx::Error,
    },
    #[error(
        "there is no database file {0}; create it with `rowcall migrate`, or name another with --database"
    )]
    NoFile(String),
    #[error(
        "the server's binlog_format is STATEMENT, under which it refuses Rowcall's writes; set \
         binlog_format to ROW or MIXED"
    )]
    StatementBinlog,
}

impl Classify for ConnectError {
    fn class(&self) -> ErrorClass {
        if let Self::Failed { cause, .. } = self { cause.class() } else { ErrorClass::Other }
    }
}

pub fn bad_url(cause: impl ToString) -> ConnectError {
    ConnectError::Url(cause.to_string())
}

pub fn failed(address: &impl ToString, cause: impl Into<sqlx::Error>) -> ConnectError {
    ConnectError::Failed { address: address.to_string(), cause: cause.into() }
}

/// The server's own words, without the driver's wrapping.
pub fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => match error.try_downcast_ref::<MySqlDatabaseError>() {
            Some(error) if error.number() == 1665 => ConnectError::StatementBinlog.to_string(),
            _ => error.message().to_owned(),
        },
        sqlx::Error::Tls(cause) => cause.to_string(),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::Other => error.to_string(),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            "the connection to the database was cut".to_owned()
        }
        other => other.to_string(),
    }
}

/// The server's message, with the DETAIL and HINT that it has sent along.
pub fn describe_with_details(error: &sqlx::Error) -> String {
    let mut message = describe(error);
    let error = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    for (label, text) in error.iter().flat_map(|it| [("DETAIL", it.detail()), ("HINT", it.hint())])
    {
        message.extend(text.map(|text| format!("; {label}: {text}")));
    }
    message
}
