//! What can go wrong in a source. No message holds a password.

use std::time::Duration;

use rowcall_common::params::ParamsError;
use rowcall_connection::{Classify, ConnectError, ErrorClass, describe_with_details};
use rowcall_record::Category;
use rowcall_schema::Mismatch;
use sqlx::error::{DatabaseError, ErrorKind};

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
    #[error("{}", describe_with_details(.0))]
    Sql(#[from] sqlx::Error),
    /// One of a script's several statements failed.
    #[error("statement {number}: {}", describe_with_details(.source))]
    Statement { number: usize, source: sqlx::Error },
    #[error("the database gave no answer within {0:?}")]
    Timeout(Duration),
    #[error("a row of bt_marks cannot be read: {0}")]
    Damaged(String),
    #[error("the table bt_marks has been dropped")]
    TableDropped,
    #[error("the transaction has already failed")]
    Aborted,
    /// Only writing them again, and waiting for the answer, tells which row is at fault and why.
    #[error("the database has refused rows that were sent ahead")]
    RefusedAhead,
    #[error("the outputs cannot be kept: {0}")]
    Outputs(String),
    #[error("the outputs are not as expected: {0}")]
    Unexpected(String),
    /// The database cannot do exactly what is asked. The text says what to change.
    #[error("{0}")]
    Unfit(String),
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
    /// Whether to try a chunk again: as for any write, or if it has waited too long for a lock.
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

/// Why a database refuses the values of a row, while it has no objection to the statement.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub cause: String,
    pub category: Category,
    /// The row that it refers to may yet come later in the same chunk.
    pub breaks_foreign_key: bool,
    pub repeats_key: bool,
    /// The column whose value is refused, if the database names one.
    pub column: Option<String>,
}

impl Rejection {
    /// A constraint that the driver recognises takes precedence over `category`.
    pub(crate) fn new(error: &dyn DatabaseError, category: Category) -> Self {
        let is_constraint = error.kind() != ErrorKind::Other;
        Self {
            cause: error.message().to_owned(),
            category: if is_constraint { Category::Constraint } else { category },
            breaks_foreign_key: error.is_foreign_key_violation(),
            repeats_key: error.is_unique_violation(),
            column: None,
        }
    }

    pub(crate) fn by_sqlstate(error: &dyn DatabaseError) -> Option<Self> {
        let code = error.code()?;
        let category = match (code.get(..2)?, &*code) {
            ("22", _) => Category::ColumnValue,
            ("23", _) => Category::Constraint,
            // A view's check, a trigger's error, too many rows, or a value too large for an index.
            ("44" | "45", _) | (_, "P0001" | "21000" | "54000") => Category::RejectedRow,
            _ => return None,
        };
        Some(Self::new(error, category))
    }
}
