//! The SQL of chunk steps: a chunk's transaction, many rows into a table, a query page by page, and
//! the records that were skipped.

mod column;
mod copy;
mod faults;
pub(super) mod literal;
mod paging;
mod reading;
mod rounding;
mod row;
mod skips;
mod table;
mod transaction;
mod violation;

pub use column::{Choices, Column, ColumnType};
pub use faults::{breaks_foreign_key, is_transient, refusal};
pub use literal::{DEFAULT, is_number};
pub use paging::{Key, KeyRange, Page, Query};
pub use row::{Kind, Row, Value};
pub(super) use skips::skips_table;
pub use skips::{FileForm, Owner, Skipped, SkippedRow, place};
pub use table::{Insert, Table};
pub use violation::Violation;
