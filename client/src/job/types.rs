//! What a [`JobOperator`](super::JobOperator) takes and gives.

use rowcall_common::job::ExecutionId;

use crate::{Cause, Error};

/// One event of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobInstance {
    /// The event's `eventid`.
    pub id: String,
    /// The job's id, which is the event's `nodemapid`.
    pub job_name: String,
}

/// The specification's exceptions.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperatorError {
    /// The job is unknown or faulty, or the parameters are.
    #[error("the job cannot start: {0}")]
    JobStart(#[source] Cause),
    /// The instance is abandoned, still running or not restartable, or the parameters do not fit.
    #[error("the job cannot be restarted: {0}")]
    JobRestart(#[source] Cause),
    /// A completed execution cannot be restarted.
    #[error("{0} has completed")]
    JobExecutionAlreadyComplete(ExecutionId),
    /// Only an instance's latest execution can be restarted or abandoned.
    #[error("{0} is not the most recent")]
    JobExecutionNotMostRecent(ExecutionId),
    /// There is nothing to stop.
    #[error("{0} is not running")]
    JobExecutionNotRunning(ExecutionId),
    /// An execution must end before it is abandoned.
    #[error("{0} is running")]
    JobExecutionIsRunning(ExecutionId),
    /// No map of this id is job XML.
    #[error("there is no job {0:?}")]
    NoSuchJob(String),
    /// No event of this id runs a job.
    #[error("there is no job instance {0:?}")]
    NoSuchJobInstance(String),
    /// The instance is unknown, or has fewer executions.
    #[error("there is no {0}")]
    NoSuchJobExecution(ExecutionId),
    /// The database's login lacks a right.
    #[error("access is refused: {0}")]
    JobSecurity(#[source] Cause),
    /// The database did not confirm the operation, which may take effect all the same. It is
    /// harmless to repeat a restart, stop or abandon. After a start, first look for the instance
    /// that the text names.
    #[error("{0}")]
    MayBeStored(#[source] Cause),
    /// The settings or the database are not usable.
    #[error("{0}")]
    Unavailable(#[source] Cause),
}

impl OperatorError {
    /// Converts an error of the database, and leaves any other error to `otherwise`.
    pub(super) fn classify(error: Error, otherwise: impl FnOnce(Cause) -> Self) -> Self {
        match error {
            Error::Database(error) => error.into(),
            Error::MayBeStored { .. } => Self::MayBeStored(error.into()),
            error => otherwise(error.into()),
        }
    }
}

impl From<rowcall_store::Error> for OperatorError {
    fn from(error: rowcall_store::Error) -> Self {
        let variant = if error.is_denied() { Self::JobSecurity } else { Self::Unavailable };
        variant(error.into())
    }
}
