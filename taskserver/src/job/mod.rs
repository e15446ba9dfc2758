//! Job XML on a task server: batchlets, listeners, chunk steps, partitions and contexts.
//!
//! A job's task carries a call. `call` makes its artifacts and runs the listeners around
//! the work, which is an ordinary task or the ordinary chunk loop.

#![deny(missing_docs)]

mod artifacts;
mod call;
mod catalog;
mod chunk;
mod classes;
mod context;
mod definitions;
mod driver;
mod listeners;
mod partitions;
mod registration;

pub use artifacts::{
    Analyzer, Batchlet, CheckpointAlgorithm, Collector, JobStep, Listener, Mapper, Next, Reducer,
    Streams,
};
pub(crate) use call::run;
pub(crate) use catalog::Artifacts;
pub use context::{JobContext, StepContext};
pub(crate) use definitions::PartDefinitions;
