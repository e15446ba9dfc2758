//! The exception classes that Java would give to the faults of built-in parts, for the skip and
//! retry lists of job XML.

use std::io::ErrorKind::{IsADirectory, NotFound, PermissionDenied, UnexpectedEof};

use rowcall_record::{BAD_RECORD, Category, Fault};

/// A class and its superclasses, the nearest first and without `java.lang.Exception`.
pub(super) type Ancestry = &'static [&'static str];

pub(super) const SQL: &str = "java.sql.SQLException";

/// Writers send their rows in batches, whose errors JDBC wraps in this class.
const BATCH: &str = "java.sql.BatchUpdateException";
const NON_TRANSIENT: &str = "java.sql.SQLNonTransientException";
const CONSTRAINT: &str = "java.sql.SQLIntegrityConstraintViolationException";
const RUNTIME: &str = "java.lang.RuntimeException";
const PARSE: &str = "java.text.ParseException";
const IO: &str = "java.io.IOException";
const UNOPENED: &str = "java.io.FileNotFoundException";
const FILE_SYSTEM: &str = "java.nio.file.FileSystemException";

pub(super) const SQL_DATA: Ancestry = &["java.sql.SQLDataException", NON_TRANSIENT, BATCH, SQL];

/// The classes of a line that does not fit its file's format.
pub(super) const MALFORMED: Ancestry = &[PARSE];

fn ancestry(category: Category) -> Ancestry {
    match category {
        Category::NumberFormat => {
            &["java.lang.NumberFormatException", "java.lang.IllegalArgumentException", RUNTIME]
        }
        // A job may have been written for `java.time` or for the older `SimpleDateFormat`.
        Category::DateFormat => &[
            "java.time.format.DateTimeParseException",
            "java.time.DateTimeException",
            PARSE,
            RUNTIME,
        ],
        Category::Constraint => &[CONSTRAINT, NON_TRANSIENT, BATCH, SQL],
        Category::ColumnValue => SQL_DATA,
        Category::RejectedRow => &[BATCH, SQL],
        Category::Statement => &[SQL],
        Category::Io(NotFound) => &[UNOPENED, "java.nio.file.NoSuchFileException", FILE_SYSTEM, IO],
        Category::Io(PermissionDenied) => {
            &[UNOPENED, "java.nio.file.AccessDeniedException", FILE_SYSTEM, IO]
        }
        Category::Io(IsADirectory) => &[UNOPENED, IO],
        Category::Io(UnexpectedEof) => &["java.io.EOFException", IO],
        Category::Io(_) => &[IO],
    }
}

/// Adds the classes of the fault's category, and then `more`. A list whose last class the fault
/// has already is left out, and a transient fault gets no classes.
pub(super) fn classify(fault: Fault, more: Ancestry) -> Fault {
    [fault.category().map_or(&[][..], ancestry), more].into_iter().fold(fault, |fault, list| {
        if matches!(fault, Fault::Transient(_)) || list.last().is_none_or(|it| fault.is_a(it)) {
            return fault;
        }
        let (bad, cause) = (fault.is_bad().then_some(BAD_RECORD), fault.cause().clone());
        let mut classes =
            if let Fault::Classed(own, _) = fault.unskippable() { own } else { vec![] };
        classes.extend(list.iter().copied().chain(bad).map(str::to_owned));
        Fault::Classed(classes, cause)
    })
}
