//! The readers and writers that work in a source.

mod meaning;
mod numbers;
mod pages;
pub(crate) mod reader;
mod rounding;
mod sequences;
mod snapshot;
pub(crate) mod statement;
pub(crate) mod table;
mod times;
mod unlogged;
mod writer;
