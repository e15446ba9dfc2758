//! CSV and TSV.

mod dates;
mod fields;
mod formulas;
mod read;
mod read_types;
mod sniff;
mod split;
mod write;

pub use dates::DateTable;
pub(super) use read::reader;
pub(super) use write::writer;
