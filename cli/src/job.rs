//! Job XML from Rust: the artifacts that a program can supply, their contexts, and the
//! [`JobOperator`].
//!
//! Readers, processors and writers are those of [`chunk`](crate::chunk), as are the errors.

pub use rowcall_client::job::{ExecutionId, JobExecution, JobInstance, JobOperator, OperatorError};
pub use rowcall_common::Timestamp;
pub use rowcall_common::job::{BatchStatus, Data, Metrics, PartitionPlan, StepExecution};
pub use rowcall_taskserver::job::{
    Analyzer, Batchlet, CheckpointAlgorithm, Collector, JobContext, JobStep, Listener, Mapper,
    Next, Reducer, StepContext, Streams,
};
