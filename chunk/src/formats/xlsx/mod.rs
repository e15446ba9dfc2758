//! Excel workbooks.
//!
//! The `calamine` crate would not do for reading them. It gives neither a cell's number format,
//! which holds an account number's leading zeros, nor tells a formula without a result from an
//! empty cell.

mod archive;
mod cells;
mod merges;
mod number;
mod read;
mod sheet;
mod style;
mod workbook;
mod write;

pub(super) use read::reader;
pub(super) use write::writer;

/// Excel's limits.
const SHEET_ROWS: u32 = 1_048_576;
const SHEET_COLUMNS: usize = 16_384;

/// The last year in which a cell's double still tells each microsecond from the next.
const LAST_YEAR_OF_MICROSECONDS: i32 = 2078;
