//! `chunk`: runs the loop of `rowcall_chunk` as a task.

mod context;
mod definition;
mod partition;
mod task;

pub(super) use definition::build;
pub(crate) use task::{ChunkTask, run_blocking};
