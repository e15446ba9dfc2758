//! What can go wrong in a chunk step, and what follows from it.

use std::fmt;

use crate::classes::{self, Ancestry, BAD_RECORD};

/// What the parts of a step return.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Any error becomes a fault that fails the task through `?`. Errors of I/O and of parsing a number
/// keep the class that Java would give them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// One record is at fault. It is skipped, if `skip_limit` allows.
    Bad(String),
    /// It may pass by itself. The step goes back to its checkpoint and tries again.
    Transient(String),
    /// The task fails.
    Fatal(String),
    /// An exception of these classes, the nearest first, for job XML to skip or retry. Anywhere
    /// else, the task fails, unless `rowcall.BadRecord` is among them.
    Classed(Vec<String>, String),
}

impl Fault {
    /// A [`Fault::Bad`] with this cause.
    pub fn bad(cause: impl fmt::Display) -> Self {
        Self::Bad(cause.to_string())
    }

    /// A [`Fault::Transient`] with this cause.
    pub fn transient(cause: impl fmt::Display) -> Self {
        Self::Transient(cause.to_string())
    }

    /// A [`Fault::Fatal`] with this cause.
    pub fn fatal(cause: impl fmt::Display) -> Self {
        Self::Fatal(cause.to_string())
    }

    /// `ancestry` is its class and then that one's superclasses. `java.lang.Exception` and
    /// `java.lang.Throwable` follow by themselves.
    pub fn of_class(ancestry: &[&str], cause: impl fmt::Display) -> Self {
        Self::Classed(ancestry.iter().map(|class| (*class).to_owned()).collect(), cause.to_string())
    }

    /// Whether it was made with this class among its ancestry.
    pub fn is_a(&self, class: &str) -> bool {
        matches!(self, Self::Classed(classes, _) if classes.iter().any(|it| it == class))
    }

    /// Whether one record is at fault, with or without classes.
    pub fn is_bad(&self) -> bool {
        matches!(self, Self::Bad(_)) || self.is_a(BAD_RECORD)
    }

    /// The same fault, with these classes behind its own. One that is of their last class already
    /// stays as it is, and so does a transient one.
    #[doc(hidden)]
    pub fn with_classes(self, more: Ancestry) -> Self {
        if more.last().is_none_or(|base| self.is_a(base)) {
            return self;
        }
        let is_bad = self.is_bad();
        let (mut classes, cause) = match self {
            Self::Transient(_) => return self,
            Self::Bad(cause) | Self::Fatal(cause) => (Vec::new(), cause),
            Self::Classed(classes, cause) => (classes, cause),
        };
        classes.retain(|class| class != BAD_RECORD);
        let more = more.iter().copied().chain(is_bad.then_some(BAD_RECORD));
        classes.extend(more.map(str::to_owned));
        Self::Classed(classes, cause)
    }

    /// The same fault, with `place` before its cause.
    pub fn at(self, place: impl fmt::Display) -> Self {
        self.with_cause(|cause| format!("{place}: {cause}"))
    }

    #[doc(hidden)]
    pub fn with_cause(mut self, change: impl FnOnce(&str) -> String) -> Self {
        let (Self::Bad(cause)
        | Self::Transient(cause)
        | Self::Fatal(cause)
        | Self::Classed(_, cause)) = &mut self;
        *cause = change(cause);
        self
    }

    /// The same fault, as one that the loop does not take for a bad record's.
    #[doc(hidden)]
    pub fn unskippable(self) -> Self {
        match self {
            Self::Bad(cause) => Self::Fatal(cause),
            Self::Classed(mut classes, cause) => {
                classes.retain(|class| class != BAD_RECORD);
                Self::Classed(classes, cause)
            }
            fault => fault,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Bad(cause)
        | Self::Transient(cause)
        | Self::Fatal(cause)
        | Self::Classed(_, cause)) = self;
        f.write_str(cause)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        let error = error.into();
        Self::Fatal(format!("{error:#}")).with_classes(classes::of_error(&error))
    }
}

/// Returns a fatal fault with a formatted cause.
#[macro_export]
macro_rules! fail {
    ($($cause:tt)*) => { return Err($crate::Fault::Fatal(format!($($cause)*))) };
}

/// Returns a bad record's fault with a formatted cause.
#[macro_export]
macro_rules! refuse {
    ($($cause:tt)*) => { return Err($crate::Fault::Bad(format!($($cause)*))) };
}
