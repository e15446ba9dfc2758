//! `chunk`: runs the loop of `rowcall_chunk` as a task.

mod archive;
mod atomic;
mod context;
mod definition;
mod inputs;
mod once;
mod part_keys;
mod partition;
mod peek;
mod task;
mod undo;

pub(super) use definition::build;
pub(crate) use task::{ChunkTask, run_blocking};
pub(crate) use undo::{LoadPlan, UndoConfig};
