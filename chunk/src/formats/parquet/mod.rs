//! Parquet files with flat columns.
//!
//! The `parquet` crate decodes and encodes them. It trusts the sizes that a file states, and a
//! failed allocation or a stack overflow ends the whole process. So `footer` and `pages` check those
//! sizes before the crate sees them.

mod columns;
mod compose;
mod footer;
mod pages;
mod read;
#[cfg(test)]
mod tests;
mod thrift;
mod values;
mod write;

pub(super) use read::reader;
pub(super) use write::writer;
