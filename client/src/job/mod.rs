//! Job XML for people and programs: reading it, listing its artifacts, and the [`JobOperator`].

mod artifacts;
mod file;
mod operator;
mod types;

pub(crate) use artifacts::undefined_artifacts;
pub use artifacts::{artifact_kind, skeleton};
pub(crate) use file::{JobFile, has_xml_name, is_xml};
pub use operator::JobOperator;
pub use rowcall_common::job::{ExecutionId, JobExecution};
pub use types::{JobInstance, OperatorError};
