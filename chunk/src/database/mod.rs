//! The readers and writers that work in a source.

pub(crate) mod reader;
pub(crate) mod statement;
pub(crate) mod table;
mod writer;
