//! Rowcall's expressions: SQL's syntax over the fields of a record, with exact numbers. This crate
//! does no I/O.
//!
//! `tokens` and `compile` turn a text into the `tree` of an [`Expression`]. An [`Evaluator`] gives
//! it parameters, and `context` walks the tree for each record. Most fields arrive as text, so
//! `reading` turns text into the type that an operator needs, by the rules that columns have too.

mod aggregate;
mod arithmetic;
mod comparison;
mod compile;
mod context;
mod datum;
mod decimal;
mod evaluator;
mod functions;
mod limits;
mod reading;
mod scope;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;

pub use evaluator::Evaluator;
pub use scope::{FieldName, Scope};
pub use tree::{Expression, TextOrigin};
