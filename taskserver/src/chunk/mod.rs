//! Chunk steps as tasks. `intake` and `step` are the loop, and `task` runs it under a fence.

#![deny(missing_docs)]

mod context;
mod cut;
mod definition;
mod intake;
pub(crate) mod job;
mod marks;
mod step;
mod task;
pub mod testing;

pub(crate) use definition::build;
pub use job::Streams;
pub use rowcall_chunk::DateTable as Sheet; // TEMP
pub(crate) use rowcall_chunk::START_OVER;
pub use rowcall_chunk::{
    Batch, Fault, Kind, Policy, Position, Processor, Reader, Record, Result, Value, Writer,
};
use rowcall_chunk::{
    ProcessorConfig, ProcessorPlan, ReaderConfig, ReaderPlan, WriterConfig, WriterPlan,
};
use rowcall_chunk::{config, link, parts, processors};
use rowcall_record::classes;
pub(crate) use rowcall_record::convert::prints_back;
