//! Chunk steps: read, process and write records, and commit them with a checkpoint.
//!
//! `intake` and `step` are the loop, which knows only the traits in `parts`. `task` runs it as a
//! task, under a fence. `read/`, `process/` and `write/` hold the built-in parts, each folder with
//! the way that a definition spells them.

#![deny(missing_docs)]

mod classes;
mod convert;
mod cut;
mod definition;
mod fault;
mod intake;
pub(crate) mod job;
mod json;
mod layout;
mod link;
mod parts;
mod process;
mod read;
mod record;
mod settings;
mod step;
mod task;
pub mod testing;
mod write;

pub(crate) use convert::prints_back;
pub(crate) use definition::build;
pub use fault::{Fault, Result};
pub use job::Streams;
pub use parts::{Batch, Policy, Position, Processor, Reader, Writer};
pub use read::Sheet;
pub use record::Record;
pub use rowcall_store::chunk::{Kind, Value};

/// Ends a message about a checkpoint that no longer fits.
pub(crate) const START_OVER: &str = "start over: undo what the task has written so far, \
                          then run `rowcall restart EVENTID PATH` with its node's path";
