//! What can go wrong in a chunk step, and what follows from it.

use std::fmt;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Any error becomes a fatal fault through `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// One record is at fault. It is skipped, if `skip_limit` allows.
    Bad(String),
    /// It may pass by itself. The step goes back to its checkpoint and tries again.
    Transient(String),
    /// The task fails.
    Fatal(String),
}

impl Fault {
    pub fn bad(cause: impl fmt::Display) -> Self {
        Self::Bad(cause.to_string())
    }

    pub fn transient(cause: impl fmt::Display) -> Self {
        Self::Transient(cause.to_string())
    }

    pub fn fatal(cause: impl fmt::Display) -> Self {
        Self::Fatal(cause.to_string())
    }

    /// The same fault, with `place` before its cause.
    pub fn at(self, place: impl fmt::Display) -> Self {
        match self {
            Self::Bad(cause) => Self::Bad(format!("{place}: {cause}")),
            Self::Transient(cause) => Self::Transient(format!("{place}: {cause}")),
            Self::Fatal(cause) => Self::Fatal(format!("{place}: {cause}")),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Bad(cause) | Self::Transient(cause) | Self::Fatal(cause)) = self;
        f.write_str(cause)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        let error = error.into();
        match error.downcast_ref::<rowcall_store::Error>() {
            Some(error) if rowcall_store::chunk::is_transient(error) => Self::transient(error),
            Some(error) => Self::fatal(error),
            None => Self::Fatal(format!("{error:#}")),
        }
    }
}

/// Returns a fatal fault with a formatted cause.
macro_rules! fail {
    ($($cause:tt)*) => { return Err($crate::chunk::Fault::Fatal(format!($($cause)*))) };
}

/// Returns a bad record's fault with a formatted cause.
macro_rules! refuse {
    ($($cause:tt)*) => { return Err($crate::chunk::Fault::Bad(format!($($cause)*))) };
}

pub(crate) use {fail, refuse};
