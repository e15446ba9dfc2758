//! Why a request fails.

use rowcall_common::text::quoted;
use rowcall_config::{FileError, map_file};

use crate::text::inline;

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Each message is complete: it includes the text of its source.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Database(#[from] rowcall_store::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Source(#[from] rowcall_datasource::SourceError),
    /// The faults of some definitions, each on one line.
    #[error("{}", .0.join("\n"))]
    Faults(Vec<String>),
    /// The request is malformed.
    #[error("{0}")]
    Usage(String),
    /// The request names an event, map or schedule that does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The request does not fit the present state of the database.
    #[error("{0}")]
    Refused(String),
    #[error("event {} has not ended", quoted(.0))]
    NotEnded(String),
    #[error("the stored version has changed since this edit of it was begun")]
    Outdated,
    #[error(
        "someone else has just changed the {0}, so nothing was stored; look at that change, and try again"
    )]
    EditConflict(map_file::Item),
    /// The database has not confirmed the request, which may take effect all the same.
    #[error("{message}")]
    MayBeStored { message: String, source: Option<rowcall_store::Error> },
    #[error("{context}: {source}")]
    Other { context: String, source: Cause },
}

impl Error {
    pub fn faults(faults: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Faults(faults.into_iter().map(|fault| inline(&fault.to_string()).into()).collect())
    }

    /// Lists the faults. Any other error counts as one fault.
    pub fn into_faults(self) -> Vec<String> {
        if let Self::Faults(faults) = self { faults } else { vec![self.to_string()] }
    }

    pub(crate) fn other(context: impl Into<String>, source: impl Into<Cause>) -> Self {
        Self::Other { context: context.into(), source: source.into() }
    }

    /// Wraps the error of storing `what`, as [`Error::MayBeStored`] if its commit is in doubt.
    pub(crate) fn of_write(error: rowcall_store::Error, what: &str) -> Self {
        if !matches!(error, rowcall_store::Error::InDoubt(_)) {
            return error.into();
        }
        Self::MayBeStored { message: format!("{what} may be stored: {error}"), source: Some(error) }
    }

    /// Adds to [`Error::MayBeStored`] how to repeat the request safely. Other errors are unchanged.
    #[must_use]
    pub fn with_advice(mut self, advice: &str) -> Self {
        if let Self::MayBeStored { message, .. } = &mut self {
            *message += &format!("; {advice}");
        }
        self
    }
}

/// Fails if there is any fault.
pub(crate) fn ensure_no_faults(faults: impl IntoIterator<Item = impl ToString>) -> Result<()> {
    let mut faults = faults.into_iter().peekable();
    if faults.peek().is_none() { Ok(()) } else { Err(Error::faults(faults)) }
}
