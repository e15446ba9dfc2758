//! CSV and TSV.

mod dates;
mod read;
mod sniff;
mod split;
mod write;

pub use dates::DateTable;
pub(super) use read::reader;
pub(super) use write::writer;
