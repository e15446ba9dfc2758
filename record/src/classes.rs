//! The classes that Java would give the errors of built-in parts, for the lists of job XML.
//!
//! Each list has the nearest class first. `java.lang.Exception` follows by itself.

pub type Ancestry = &'static [&'static str];

/// The class of every record that a built-in part, or `Fault::bad`, refuses.
pub const BAD_RECORD: &str = "rowcall.BadRecord";

pub const SQL_EXCEPTION: &str = "java.sql.SQLException";

/// Writers send their rows in batches, whose errors JDBC wraps in this.
pub const BATCH_UPDATE: &str = "java.sql.BatchUpdateException";
const NON_TRANSIENT: &str = "java.sql.SQLNonTransientException";

pub const SQL_CONSTRAINT: Ancestry = &[
    "java.sql.SQLIntegrityConstraintViolationException",
    NON_TRANSIENT,
    BATCH_UPDATE,
    SQL_EXCEPTION,
];

pub const SQL_DATA: Ancestry =
    &["java.sql.SQLDataException", NON_TRANSIENT, BATCH_UPDATE, SQL_EXCEPTION];

pub const NUMBER_FORMAT: Ancestry = &[
    "java.lang.NumberFormatException",
    "java.lang.IllegalArgumentException",
    "java.lang.RuntimeException",
];

/// A job may have been written for `java.time` or for the older `SimpleDateFormat`.
pub const DATE_FORMAT: Ancestry = &[
    "java.time.format.DateTimeParseException",
    "java.time.DateTimeException",
    "java.text.ParseException",
    "java.lang.RuntimeException",
];

/// A line that does not fit its file's format.
pub const MALFORMED: Ancestry = &["java.text.ParseException"];

pub fn of_io_error(error: &std::io::Error) -> Ancestry {
    use std::io::ErrorKind::{IsADirectory, NotFound, PermissionDenied, UnexpectedEof};
    const IO: &str = "java.io.IOException";
    const UNOPENED: &str = "java.io.FileNotFoundException";
    const FILE_SYSTEM: &str = "java.nio.file.FileSystemException";
    match error.kind() {
        NotFound => &[UNOPENED, "java.nio.file.NoSuchFileException", FILE_SYSTEM, IO],
        PermissionDenied => &[UNOPENED, "java.nio.file.AccessDeniedException", FILE_SYSTEM, IO],
        IsADirectory => &[UNOPENED, IO],
        UnexpectedEof => &["java.io.EOFException", IO],
        _ => &[IO],
    }
}

/// Those of an error that a part has passed on with `?`. Most have none of their own.
pub fn of_error(error: &anyhow::Error) -> Ancestry {
    if error.is::<std::num::ParseIntError>() || error.is::<std::num::ParseFloatError>() {
        return NUMBER_FORMAT;
    }
    error.downcast_ref().map_or(&[], of_io_error)
}
