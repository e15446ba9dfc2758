//! Chunk steps read, process and write records, and commit them with a checkpoint.
//!
//! `step` is the loop, and `parts` has the traits that it calls. `formats`, `processors` and
//! `database` implement them, and `reader` and `writer` choose among those by a definition's `kind`.
//! This crate knows its task only through [`TaskContext`], and its definition only through
//! [`config::Definition`].

pub mod config;
mod context;
mod database;
mod expect;
pub mod files;
mod formats;
mod own_reader;
pub mod parts;
pub mod peek;
pub mod processors;
mod reader;
mod rejects;
mod scan;
mod session;
pub mod step;
#[cfg(test)]
mod tests;
mod writer;

pub use context::{Maker, Parts, TaskContext};
pub use expect::Expect;
pub use formats::DateTable;
pub use parts::{Batch, Item, ItemStatus, Policy, Position, Processor, Reader, Writer};
pub use processors::{ProcessorConfig, ProcessorPlan};
pub use reader::ReaderPlan;
pub use rejects::{Rejects, RejectsPlan};
pub use rowcall_record::{Cause, Fault, Kind, Record, Result, Value};
pub use session::BlockingSession;
pub use step::testing;
pub use writer::WriterPlan;

/// Ends a message about a checkpoint that no longer fits.
pub const START_OVER: &str = "start over with `rowcall restart EVENTID PATH` and its node's path. \
                              A chunk task's `undo` or `undone_by` then removes the rows that it \
                              has written; or undo its work yourself, and add --write-again";
