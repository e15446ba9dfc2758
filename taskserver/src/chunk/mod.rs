//! Chunk steps: read, process and write records, and commit them with a checkpoint.
//!
//! `intake` and `step` are the loop, which knows only the traits in `parts`. `task` runs it as a
//! task, under a fence. `read/`, `process/` and `write/` hold the built-in parts, each folder with
//! the way that a definition spells them.

#![deny(missing_docs)]

mod cut;
mod definition;
mod intake;
pub(crate) mod job;
mod layout;
mod link;
mod parts;
mod process;
mod read;
mod settings;
mod step;
mod task;
pub mod testing;
mod write;

pub(crate) use definition::build;
pub use job::Streams;
pub use parts::{Batch, Policy, Position, Processor, Reader, Writer};
pub use read::Sheet;
pub(crate) use rowcall_record::convert::prints_back;
pub use rowcall_record::{Fault, Kind, Record, Result, Value};
use rowcall_record::{classes, json};

/// Ends a message about a checkpoint that no longer fits.
pub(crate) const START_OVER: &str = "start over: undo what the task has written so far, \
                          then run `rowcall restart EVENTID PATH` with its node's path";
