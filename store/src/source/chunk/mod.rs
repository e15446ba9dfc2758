//! The SQL of chunk steps: a chunk's transaction, many rows into a table, a query page by page, and
//! the records that were skipped.

mod column;
mod copy;
mod faults;
pub(super) mod literal;
mod paging;
mod reading;
mod rounding;
mod skips;
mod table;
mod transaction;
mod violation;

pub use column::{Choices, Column};
pub use faults::{breaks_foreign_key, is_transient, refusal};
pub use literal::DEFAULT;
pub use paging::{Key, KeyRange, Page, Query};
pub use rowcall_record::{ColumnType, FileForm, Kind, Row, Value, is_number};
pub(super) use skips::skips_table;
pub use skips::{Owner, Skipped, SkippedRow};
pub use table::{Insert, Table};
pub use violation::Violation;
