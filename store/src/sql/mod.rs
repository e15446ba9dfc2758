//! The layer that the operations are written on: connections, transactions and statements that work
//! on every kind of database.

mod bulk;
mod database;
mod driver;
mod flight;
mod literal;
mod phrases;
mod statement;
mod store;

pub(crate) use bulk::{Existing, Table, table};
pub use database::Database;
pub(crate) use driver::{Driver, Row};
pub(crate) use flight::Check;
pub(crate) use phrases::Phrases;
pub(crate) use statement::{Arg, args};
pub use store::{Store, default_timeout};
