//! Rowcall's records: values, column types and exact conversions between them. This crate does no
//! I/O and knows no database dialect.

mod column;
pub mod convert;
mod fault;
pub mod json;
pub mod names;
pub mod profile;
mod record;
mod row;
mod shape;

pub use column::{ColumnType, DeclaredType};
pub use fault::{BAD_RECORD, Category, Cause, Fault, Result};
pub use record::{Record, field_and_value, line_label};
pub use row::{Kind, Row, Value, is_number};
pub use shape::{FileForm, Origin, Provenance, Shape, ShapeCache};
