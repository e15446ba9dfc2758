//! What artifacts know of their job and step, and what they leave for later ones.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use rowcall_common::job::{Action, Answer, BatchStatus, Call, ContextData, Data, Metrics};
use rowcall_common::{Params, Text, limits, text};
use rowcall_record::{Fault, fail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::artifacts::{Collector, Instance};
use super::classes::classify;
use crate::Context;
use crate::attempt::Attempt;

/// The job's and the step's context of one attempt.
pub(crate) struct Contexts {
    pub call: Call,
    state: Mutex<ContextState>,
}

pub(crate) struct ContextState {
    pub answer: Answer,
    pub status: BatchStatus,
    pub error: Option<Fault>,
}

impl Contexts {
    /// The attempt's contexts, which are made from `call` if it has none yet.
    pub fn attach(attempt: &Attempt, call: impl FnOnce() -> Call) -> &Self {
        let contexts = attempt.job.get_or_init(|| {
            let call = call();
            let Call { job, step, persistent, .. } = call.clone();
            let answer = Answer { job, step, persistent, ..Answer::default() };
            let state = ContextState { answer, status: BatchStatus::Started, error: None };
            Arc::new(Self { call, state: state.into() })
        });
        contexts.downcast_ref().expect("only contexts are stored there")
    }

    /// A task that is part of no job gets blank contexts.
    pub fn of(attempt: &Attempt) -> &Self {
        Self::attach(attempt, || Call::new(Text::default(), Action::BeforeJob))
    }

    pub fn state(&self) -> MutexGuard<'_, ContextState> {
        crate::lock(&self.state)
    }

    /// Keeps the fault as the step's last error, and returns it with its classes.
    pub fn note_error(&self, fault: &Fault) -> Fault {
        self.state().error.insert(classify(fault.clone(), &[])).clone()
    }

    pub fn note_failure(&self, fault: &Fault) {
        self.note_error(fault);
        self.state().status = BatchStatus::Failed;
    }

    /// Keeps the collector's data for the analyzer.
    pub fn collect(&self, collector: &Instance<dyn Collector>) -> Result<(), Fault> {
        let data = crate::lock(collector).collect().map_err(Fault::unskippable)?;
        self.state().answer.collected.extend((!data.is_null()).then_some(data));
        Ok(())
    }

    /// Sets the step's exit status, unless it has one already.
    pub fn suggest_exit_status(&self, exit_status: &str) {
        self.state().answer.step.exit_status.get_or_insert_with(|| text::message(exit_status));
    }

    /// The answer so far as JSON, unless it is too large for a report.
    pub fn answer_json(&self) -> Result<String, Fault> {
        let answer = &self.state().answer;
        let json = serde_json::to_string(answer)?;
        if json.len() > limits::JOB_DATA_BYTES {
            let last = if answer.plan.is_some() { "partitions' properties" } else { "outputs" };
            fail!(
                "its transient, persistent and collected data and its {last} take {} bytes, over \
                 the limit of {}; keep large data in a file or table",
                json.len(),
                limits::JOB_DATA_BYTES
            );
        }
        Ok(json)
    }
}

fn read<T: DeserializeOwned>(data: &Data) -> Result<Option<T>> {
    Ok(Option::deserialize(data)?)
}

/// The job that an artifact runs in. Each flow of a split and each partition has a copy of its
/// own, whose changes stay there.
#[derive(Clone)]
pub struct JobContext(Arc<Attempt>);

/// The step, or the partition, that an artifact runs in.
#[derive(Clone)]
pub struct StepContext(Arc<Attempt>);

impl Context {
    /// In job XML, the job's context. Anywhere else, it is blank.
    pub fn job(&self) -> JobContext {
        JobContext(self.0.clone())
    }

    /// In job XML, the step's context. Anywhere else, it is blank.
    pub fn step(&self) -> StepContext {
        StepContext(self.0.clone())
    }
}

/// The methods that both contexts have, each for its own [`ContextData`].
macro_rules! common_methods {
    ($context:ident, $field:ident) => {
        impl $context {
            fn contexts(&self) -> &Contexts {
                Contexts::of(&self.0)
            }

            fn with_data<T>(&self, work: impl FnOnce(&mut ContextData) -> T) -> T {
                work(&mut self.contexts().state().answer.$field)
            }

            /// The exit status, or `None` until something sets it.
            pub fn exit_status(&self) -> Option<String> {
                self.with_data(|it| it.exit_status.clone().map(String::from))
            }

            /// Sets the exit status, which otherwise follows from how the work ends.
            pub fn set_exit_status(&self, exit_status: impl AsRef<str>) {
                self.with_data(|it| it.exit_status = Some(text::message(exit_status.as_ref())));
            }

            /// The transient data that was last set in this execution, on whichever host.
            pub fn transient<T: DeserializeOwned>(&self) -> Result<Option<T>> {
                self.with_data(|it| read(&it.transient))
            }

            /// Keeps a copy of the data, which travels through the database as JSON.
            pub fn set_transient(&self, data: impl Serialize) -> Result<()> {
                let data = serde_json::to_value(data)?;
                self.with_data(|it| it.transient = data);
                Ok(())
            }
        }
    };
}

common_methods!(JobContext, job);
common_methods!(StepContext, step);

impl JobContext {
    /// The job's id, which is its map's.
    pub fn name(&self) -> &str {
        &self.contexts().call.job_name
    }

    /// The event's `eventid`.
    pub fn instance_id(&self) -> &str {
        &self.0.task.work.eventid
    }

    /// The execution's number, from 1.
    pub fn execution(&self) -> u32 {
        self.0.task.work.node.execution
    }

    /// The job's own properties, with their values filled in.
    pub fn properties(&self) -> &Params {
        &self.contexts().call.job_properties
    }

    /// In `after_job`, how the job has ended.
    pub fn batch_status(&self) -> BatchStatus {
        if self.0.end.is_cancelled() {
            BatchStatus::Stopping
        } else {
            self.contexts().call.job_status
        }
    }
}

impl StepContext {
    /// The step's id in the job XML.
    pub fn name(&self) -> &str {
        &self.contexts().call.step_name
    }

    /// The step execution's id, which its partitions share.
    pub fn id(&self) -> u32 {
        self.contexts().call.step_id
    }

    /// The step's own properties, with their values filled in.
    pub fn properties(&self) -> &Params {
        &self.contexts().call.step_properties
    }

    /// In `after_step`, how the step has ended.
    pub fn batch_status(&self) -> BatchStatus {
        match self.contexts().state().status {
            BatchStatus::Started if self.0.end.is_cancelled() => BatchStatus::Stopping,
            status => status,
        }
    }

    /// The data that was last set in this step or partition, even in an earlier execution.
    pub fn persistent<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        read(&self.contexts().state().answer.persistent)
    }

    /// Keeps a copy of the data, which is stored with each checkpoint and at the step's end.
    pub fn set_persistent(&self, data: impl Serialize) -> Result<()> {
        let data = serde_json::to_value(data)?;
        self.contexts().state().answer.persistent = data;
        Ok(())
    }

    /// The last error that ended a chunk or the step.
    pub fn error(&self) -> Option<Fault> {
        self.contexts().state().error.clone()
    }

    /// The step's counts, as of the last commit or rollback.
    pub fn metrics(&self) -> Metrics {
        self.contexts().state().answer.metrics
    }
}
