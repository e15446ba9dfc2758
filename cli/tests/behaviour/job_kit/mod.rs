//! Runs job XML through the library, on artifacts that note each call.
//!
//! The conformance run in `cli/examples` shares it.

pub mod artifacts;

use std::path::Path;

use rowcall::job::{
    BatchStatus, ExecutionId, JobExecution, JobOperator, OperatorError, StepExecution,
};
use rowcall::{Params, Registry};
use rowcall_testkit::{Project, eventually};
use tokio::runtime::Runtime;

use crate::program::{Program, serve};

/// A controller, a task server and an operator.
pub struct Rig {
    pub operator: JobOperator,
    runtime: Runtime,
    _server: Program,
}

pub fn params(text: &str) -> Params {
    text.parse().expect("parameters")
}

impl Rig {
    pub fn new(p: &Project, registry: Registry) -> Self {
        let _server = serve(p, registry);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.expect("a runtime");
        let operator =
            runtime.block_on(JobOperator::open(p.path("rowcall.toml"))).expect("an operator");
        Self { operator, runtime, _server }
    }

    /// Waits for an operation of the operator.
    pub fn ask<T>(
        &self,
        operation: impl Future<Output = Result<T, OperatorError>>,
    ) -> Result<T, OperatorError> {
        self.runtime.block_on(operation)
    }

    #[track_caller]
    pub fn get<T>(&self, operation: impl Future<Output = Result<T, OperatorError>>) -> T {
        self.ask(operation).expect("the operator's answer")
    }

    /// The name of the error that the operation must end in.
    #[track_caller]
    pub fn refusal<T>(&self, operation: impl Future<Output = Result<T, OperatorError>>) -> String {
        let error = format!("{:?}", self.ask(operation).err().expect("an error"));
        error.split('(').next().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn start(&self, file: &Path, parameters: &str) -> Running<'_> {
        Running { rig: self, id: self.get(self.operator.start_file(file, &params(parameters))) }
    }
}

pub struct Running<'a> {
    rig: &'a Rig,
    pub id: ExecutionId,
}

impl<'a> Running<'a> {
    /// Waits until artifacts have noted this so many times.
    #[track_caller]
    pub fn reaches(self, note: &str, times: usize) -> Self {
        eventually(|| match artifacts::trace(&self.id) {
            trace if trace.iter().filter(|it| *it == note).count() >= times => Ok(()),
            trace => Err(format!("{note} {times} times, in {trace:?}")),
        });
        self
    }

    /// Lets the artifacts go on that hold.
    pub fn release(self) -> Self {
        artifacts::release(&self.id);
        self
    }

    pub fn status(&self) -> BatchStatus {
        self.rig.get(self.rig.operator.execution(&self.id)).batch_status
    }

    #[track_caller]
    pub fn stop(self) -> Self {
        self.rig.get(self.rig.operator.stop(&self.id));
        self
    }

    #[track_caller]
    pub fn end(self) -> Ended<'a> {
        let Self { rig, id } = self;
        let waiting = async {
            let patience = std::time::Duration::from_secs(90);
            tokio::time::timeout(patience, rig.operator.wait(&id)).await.expect("the job's end")
        };
        let (execution, steps) = (rig.get(waiting), rig.get(rig.operator.step_executions(&id)));
        Ended { rig, execution, steps, trace: artifacts::trace(&id), id }
    }
}

pub struct Ended<'a> {
    rig: &'a Rig,
    pub id: ExecutionId,
    pub execution: JobExecution,
    pub steps: Vec<StepExecution>,
    pub trace: Vec<String>,
}

impl<'a> Ended<'a> {
    /// Asserts the batch status and the exit status, which may be left out if it is the same word.
    #[track_caller]
    pub fn is(self, expected: &str) -> Self {
        let JobExecution { batch_status, exit_status, .. } = &self.execution;
        assert_eq!(statuses(*batch_status, exit_status.as_deref()), expected, "{:?}", self.trace);
        self
    }

    /// Asserts the names of the steps that it started, in order.
    #[track_caller]
    pub fn ran(self, expected: &str) -> Self {
        let names: Vec<_> = self.steps.iter().map(|step| step.step_name.as_str()).collect();
        assert_eq!(names.join(" "), expected);
        self
    }

    #[track_caller]
    pub fn step(&self, name: &str) -> &StepExecution {
        self.steps.iter().find(|step| step.step_name == name).expect("a step execution")
    }

    /// As [`Self::is`], for a step.
    #[track_caller]
    pub fn has(self, step: &str, expected: &str) -> Self {
        let StepExecution { batch_status, exit_status, .. } = self.step(step);
        assert_eq!(statuses(*batch_status, exit_status.as_deref()), expected, "{step}");
        self
    }

    /// Asserts a step's read, write, filter, commit and rollback counts, and its three of skips.
    #[track_caller]
    pub fn counted(self, step: &str, expected: [u64; 8]) -> Self {
        let it = self.step(step).metrics;
        let counts = [
            it.read,
            it.write,
            it.filter,
            it.commit,
            it.rollback,
            it.read_skip,
            it.process_skip,
            it.write_skip,
        ];
        assert_eq!(counts, expected, "{:?}", self.trace);
        self
    }

    /// The notes that begin with one of the `|`-separated starts.
    pub fn notes(&self, starts: &str) -> Vec<&str> {
        let fits = |note: &&str| starts.split('|').any(|start| note.starts_with(start));
        self.trace.iter().map(String::as_str).filter(fits).collect()
    }

    /// Asserts those notes, with `; ` between them.
    #[track_caller]
    pub fn noted(self, starts: &str, expected: &str) -> Self {
        assert_eq!(self.notes(starts).join("; "), expected);
        self
    }

    /// The same, for notes from several threads.
    #[track_caller]
    pub fn noted_in_any_order(self, starts: &str, sorted: &str) -> Self {
        let mut notes = self.notes(starts);
        notes.sort_unstable();
        assert_eq!(notes.join("; "), sorted);
        self
    }

    #[track_caller]
    pub fn restarting(&self, parameters: &str) -> Running<'a> {
        let rig = self.rig;
        Running { rig, id: rig.get(rig.operator.restart(&self.id, &params(parameters))) }
    }

    #[track_caller]
    pub fn restart(&self, parameters: &str) -> Self {
        self.restarting(parameters).end()
    }
}

fn statuses(batch_status: BatchStatus, exit_status: Option<&str>) -> String {
    match exit_status.expect("an exit status") {
        same if same == batch_status.as_str() => same.to_owned(),
        other => format!("{batch_status} {other}"),
    }
}
