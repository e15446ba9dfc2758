//! The error type of readers, processors, writers and conversions.

use std::any::Any;
use std::error::Error;
use std::num::{ParseFloatError, ParseIntError};
use std::sync::Arc;
use std::{fmt, io};

/// What the parts of a step return.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// The class that makes a [`Fault::Classed`] a bad record.
pub const BAD_RECORD: &str = "rowcall.BadRecord";

/// An error, and what the step is to do about it. `?` turns any error into a fault that fails the
/// task, and keeps that error as its [`source`](Self::source).
///
/// For that reason a fault cannot implement [`Error`] itself, just as `anyhow::Error` cannot. `?`
/// converts it into an `anyhow::Error` or a `Box<dyn Error>`, and `as_ref` gives a `&dyn Error`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// One record is bad. It is skipped if `skip_limit` allows.
    Bad(Cause),
    /// The error may pass by itself, so the step goes back to its checkpoint and tries again.
    Transient(Cause),
    /// The task fails.
    Fatal(Cause),
    /// An exception of these classes, the nearest first, which a job's lists can skip or retry.
    /// Anywhere else the task fails, unless `rowcall.BadRecord` is among the classes.
    Classed(Vec<String>, Cause),
}

/// A fault's message, and the error that it was made from.
#[derive(Clone, Debug)]
pub struct Cause {
    message: Box<str>,
    category: Option<Category>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

/// What sort of thing went wrong, for rules that skip or retry only some faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    /// A text is not a number.
    NumberFormat,
    /// A text is not a date or a time.
    DateFormat,
    /// A row breaks a key, a check or `NOT NULL`.
    Constraint,
    /// The database finds that a value does not fit its column.
    ColumnValue,
    /// The database rejects a row for another reason, such as a trigger.
    RejectedRow,
    /// Any other error of a statement.
    Statement,
    /// A file cannot be read or written.
    Io(io::ErrorKind),
}

impl Cause {
    fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string().into(), category: None, source: None }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Cause {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        (&self.message, self.category) == (&other.message, other.category)
    }
}

impl Eq for Cause {}

impl Fault {
    /// A [`Fault::Bad`] with this message.
    pub fn bad(message: impl fmt::Display) -> Self {
        Self::Bad(Cause::new(message))
    }

    /// A [`Fault::Transient`] with this message.
    pub fn transient(message: impl fmt::Display) -> Self {
        Self::Transient(Cause::new(message))
    }

    /// A [`Fault::Fatal`] with this message.
    pub fn fatal(message: impl fmt::Display) -> Self {
        Self::Fatal(Cause::new(message))
    }

    /// A [`Fault::Classed`]. `ancestry` is its class and then that class's superclasses, to which
    /// `java.lang.Exception` and `java.lang.Throwable` need not be added.
    pub fn of_class(ancestry: &[&str], message: impl fmt::Display) -> Self {
        Self::Classed(ancestry.iter().map(|&class| class.into()).collect(), Cause::new(message))
    }

    /// Whether this class is in its ancestry.
    pub fn is_a(&self, class: &str) -> bool {
        matches!(self, Self::Classed(classes, _) if classes.iter().any(|it| it == class))
    }

    /// Whether one record is bad, with or without classes.
    pub fn is_bad(&self) -> bool {
        matches!(self, Self::Bad(_)) || self.is_a(BAD_RECORD)
    }

    /// The error that it was made from, by `?` or by [`with_source`](Self::with_source).
    pub fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause().source()
    }

    /// The same fault, with `error` as its source.
    pub fn with_source(self, error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        self.edit(|cause| cause.source = Some(error.into().into()))
    }

    /// The same fault, with `place` before its message.
    pub fn at(self, place: impl fmt::Display) -> Self {
        self.map_message(|message| format!("{place}: {message}"))
    }

    fn edit(mut self, change: impl FnOnce(&mut Cause)) -> Self {
        let (Self::Bad(it) | Self::Transient(it) | Self::Fatal(it) | Self::Classed(_, it)) =
            &mut self;
        change(it);
        self
    }
}

/// These methods are for Rowcall's own crates.
#[doc(hidden)]
impl Fault {
    pub fn cause(&self) -> &Cause {
        let (Self::Bad(it) | Self::Transient(it) | Self::Fatal(it) | Self::Classed(_, it)) = self;
        it
    }

    pub fn category(&self) -> Option<Category> {
        self.cause().category
    }

    pub fn with_category(self, category: impl Into<Option<Category>>) -> Self {
        self.edit(|cause| cause.category = category.into())
    }

    pub fn map_message(self, change: impl FnOnce(&str) -> String) -> Self {
        self.edit(|cause| cause.message = change(&cause.message).into())
    }

    /// The same fault, changed so that the loop does not take it for a bad record.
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
        f.write_str(&self.cause().message)
    }
}

/// The error as a `T`, even if `anyhow` has wrapped it.
fn downcast<T: Error + Send + Sync + 'static>(error: &dyn Any) -> Option<&T> {
    error.downcast_ref().or_else(|| error.downcast_ref::<anyhow::Error>()?.downcast_ref())
}

impl<E: Into<Box<dyn Error + Send + Sync>> + 'static> From<E> for Fault {
    fn from(error: E) -> Self {
        let is_number = downcast::<ParseIntError>(&error).is_some()
            || downcast::<ParseFloatError>(&error).is_some();
        let io = downcast::<io::Error>(&error).map(|it| Category::Io(it.kind()));
        let (category, error) = (is_number.then_some(Category::NumberFormat).or(io), error.into());
        let messages: Vec<_> = anyhow::Chain::new(&*error).map(ToString::to_string).collect();
        Self::fatal(messages.join(": ")).with_category(category).with_source(error)
    }
}

impl AsRef<dyn Error + Send + Sync> for Fault {
    fn as_ref(&self) -> &(dyn Error + Send + Sync + 'static) {
        self.cause()
    }
}

impl From<Fault> for anyhow::Error {
    fn from(fault: Fault) -> Self {
        fault.cause().clone().into()
    }
}

impl From<Fault> for Box<dyn Error> {
    fn from(fault: Fault) -> Self {
        fault.cause().clone().into()
    }
}

/// Returns a fatal fault with a formatted message.
#[macro_export]
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::Fault::fatal(format_args!($($message)*))) };
}

/// Returns a bad record's fault with a formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Fault::bad(format_args!($($message)*))) };
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    fn missing() -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::NotFound, "gone"))
    }

    #[test]
    fn a_fault_keeps_the_error_that_it_was_made_from() {
        let fault = Fault::from(missing().unwrap_err()).at("line 3");
        assert_eq!(fault.to_string(), "line 3: gone");
        assert!(fault.source().unwrap().is::<io::Error>());
        assert_eq!(anyhow::Error::from(fault.clone()).root_cause().to_string(), "gone");
        assert_eq!(Box::<dyn Error>::from(fault).to_string(), "line 3: gone");
    }

    #[test]
    fn an_error_keeps_its_category_and_context_through_anyhow() {
        let fault = Fault::from(missing().context("the rates").unwrap_err());
        assert_eq!(fault.to_string(), "the rates: gone");
        assert_eq!(fault.category(), Some(Category::Io(io::ErrorKind::NotFound)));
        let fault = Fault::from("x".parse::<u8>().unwrap_err());
        assert_eq!(fault.category(), Some(Category::NumberFormat));
    }
}
