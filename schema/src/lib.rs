//! Rowcall's tables for each database, and the code that creates them.

mod migrate;
mod scripts;

pub use migrate::{MYSQL_LOCK, Mismatch, POSTGRES_BEGIN, Session, migrate, verify};
pub use scripts::{SOURCE_TABLES, VERSION, script};

/// The kinds of SQL that Rowcall speaks. MariaDB speaks MySQL's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}
