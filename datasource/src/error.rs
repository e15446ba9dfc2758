//! What can go wrong in a source. No message holds a password.

use std::time::Duration;

use rowcall_common::params::ParamsError;
use rowcall_connection::{Classify, ConnectError, ErrorClass, describe};
use rowcall_schema::Mismatch;
use sqlx::error::{DatabaseError, ErrorKind};
use sqlx::postgres::PgDatabaseError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Only the commit record tells what a failed script has left behind.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(
        "there is no file {file}; mend the source's URL, or create an empty database with \
         `rowcall migrate --source {name}`"
    )]
    NoFile { file: String, name: String },
    #[error(transparent)]
    Schema(#[from] Mismatch),
    #[error("{}", with_details(.0))]
    Sql(#[from] sqlx::Error),
    /// One of a script's several statements failed.
    #[error("statement {number}: {}", with_details(.source))]
    Statement { number: usize, source: sqlx::Error },
    #[error("the database gave no answer within {0:?}")]
    Timeout(Duration),
    #[error("a row of bt_marks cannot be read: {0}")]
    Damaged(String),
    #[error("the table bt_marks has been dropped")]
    TableDropped,
    #[error("the transaction has already failed")]
    Aborted,
    #[error("the outputs cannot be kept: {0}")]
    Outputs(String),
    #[error(
        "the task's transaction was ended before its last statement, by a ROLLBACK in a procedure \
         or by a later attempt"
    )]
    RolledBack,
}

impl From<ParamsError> for Error {
    fn from(error: ParamsError) -> Self {
        Self::Outputs(error.to_string())
    }
}

impl Classify for Error {
    fn class(&self) -> ErrorClass {
        match self {
            Self::Connect(error) => error.class(),
            Self::Sql(source) | Self::Statement { source, .. } => source.class(),
            Self::Timeout(_) => ErrorClass::Connection,
            _ => ErrorClass::Other,
        }
    }
}

impl Error {
    /// Whether the same work may well succeed on a new connection.
    pub fn is_transient(&self) -> bool {
        self.class().is_transient()
    }

    /// The same for a write. Every failover has a moment in which the old server is read-only.
    pub fn is_transient_for_writes(&self) -> bool {
        self.class().is_transient_for_writes()
    }

    /// The same for a chunk, which is also tried again if it has waited too long for a lock.
    pub fn is_transient_for_chunks(&self) -> bool {
        self.is_transient_for_writes() || self.class() == ErrorClass::LockTimeout
    }

    /// Whether a write was refused because the transaction or the database is read-only.
    pub fn is_read_only(&self) -> bool {
        self.class() == ErrorClass::ReadOnly
    }

    pub(crate) fn database_error(&self) -> Option<&dyn DatabaseError> {
        if let Self::Sql(error) = self { error.as_database_error() } else { None }
    }
}

/// The server's message, with the DETAIL and HINT that it has sent along.
fn with_details(error: &sqlx::Error) -> String {
    let mut message = describe(error);
    let error = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    for (label, text) in error.iter().flat_map(|it| [("DETAIL", it.detail()), ("HINT", it.hint())])
    {
        message.extend(text.map(|text| format!("; {label}: {text}")));
    }
    message
}

/// Why a database refuses the values of a row, while it has no objection to the statement.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub cause: String,
    /// `None` for anything else, such as an error that a trigger raises.
    pub violation: Option<Violation>,
    /// The row that it refers to may yet come later in the same chunk.
    pub breaks_foreign_key: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A key, a check or `NOT NULL`: SQLSTATE's class 23.
    Constraint,
    /// A value that does not fit its type: SQLSTATE's class 22.
    Data,
}

impl Rejection {
    /// A constraint that the driver recognises takes precedence over `violation`.
    pub(crate) fn new(error: &dyn DatabaseError, violation: Option<Violation>) -> Self {
        let is_constraint = error.kind() != ErrorKind::Other;
        Self {
            cause: error.message().to_owned(),
            violation: if is_constraint { Some(Violation::Constraint) } else { violation },
            breaks_foreign_key: error.is_foreign_key_violation(),
        }
    }

    pub(crate) fn by_sqlstate(error: &dyn DatabaseError) -> Option<Self> {
        let code = error.code()?;
        let violation = match (code.get(..2)?, &*code) {
            ("22", _) => Some(Violation::Data),
            ("23", _) => Some(Violation::Constraint),
            // A view's check, a trigger's error, too many rows, or a value too large for an index.
            ("44" | "45", _) | (_, "P0001" | "21000" | "54000") => None,
            _ => return None,
        };
        Some(Self::new(error, violation))
    }
}
