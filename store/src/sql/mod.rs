//! One way to run SQL on all three kinds of database.

mod bulk;
mod bundle;
mod driver;
mod phrases;
mod statement;
mod store;

pub(crate) use bulk::{BINARY_COPY_HEADER, Existing, Table, copy_statement};
pub(crate) use driver::{Driver, Row};
pub(crate) use phrases::Phrases;
pub(crate) use rowcall_connection::sqlite::is_busy; // TEMP source
pub(crate) use statement::{Arg, args};
pub use store::Store;
