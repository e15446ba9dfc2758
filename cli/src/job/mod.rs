//! Job XML from Rust: the artifacts that a program can supply, their contexts, and the
//! [`JobOperator`].
//!
//! Readers, processors and writers are those of [`chunk`](crate::chunk), as are the errors.

mod operator;
mod types;

pub use operator::JobOperator;
pub use rowcall_common::Timestamp;
pub use rowcall_common::job::{BatchStatus, Data, Metrics, PartitionPlan, StepExecution};
pub use rowcall_taskserver::job::{
    Analyzer, Batchlet, CheckpointAlgorithm, Collector, JobContext, JobStep, Listener, Mapper,
    Next, Reducer, StepContext, Streams,
};
pub use types::{ExecutionId, JobExecution, JobInstance, OperatorError};
