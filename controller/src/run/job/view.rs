//! A job instance in the specification's terms: its executions and their step executions.

use rowcall_common::job::{
    self, BatchStatus, ChunkSpec, EXIT_STATUS, ExecutionId, JobExecution, StepExecution,
};
use rowcall_common::{EventStatus, Params, Text, path};

use super::calls::TaskResult;
use super::execution_log::{ExecutionLog, Role};
use super::steps::rank;
use crate::plan::job::{Language, Resolver, SUBJOBS};
use crate::run::split::SparseList;
use crate::run::view::WorkAhead;
use crate::run::{Halt, Run};

/// A job instance's executions, oldest first.
pub type JobView = Vec<ExecutionView>;

#[derive(Clone, Debug)]
pub struct ExecutionView {
    pub execution: JobExecution,
    pub steps: Vec<StepExecution>,
}

impl ExecutionView {
    /// An execution that has not run.
    pub(crate) fn blank(id: ExecutionId, job: &str, params: Params, status: BatchStatus) -> Self {
        let execution = JobExecution {
            id,
            job_name: job.to_owned(),
            batch_status: status,
            exit_status: (status == BatchStatus::Failed).then(|| status.as_str().into()),
            parameters: params,
            start: None,
            end: None,
        };
        Self { execution, steps: Vec::new() }
    }
}

impl ExecutionLog {
    /// The step execution that a call began. `is_past` says that it makes no more calls.
    pub(super) fn step_execution(&self, index: usize, is_past: bool) -> StepExecution {
        let first = &self.calls[index];
        let mut same = self.step_calls_from(index);
        let last = match first.role {
            // A partitioned step ends with its `:end` call, unless no server answered its `:begin`.
            Role::Begin if first.answer.is_some() => {
                // If an operator has skipped the end, the worst of the other calls counts.
                let worst = same.clone().max_by_key(|it| it.end.map(|end| (rank(end.0), end.1)));
                same.next_back().filter(|it| it.role == Role::End).or(worst.filter(|_| is_past))
            }
            _ => Some(first),
        };
        let end = last.and_then(|call| call.end);
        let status = end.map_or(BatchStatus::Started, |it| it.0);
        let ran = TaskResult::of(status, Some((index, last.unwrap_or(first))));
        let answer = ran.answer.clone().unwrap_or_default();
        StepExecution {
            id: index as u32 + 1,
            step_name: first.step.clone(),
            execution: first.execution,
            batch_status: ran.status,
            exit_status: end.map(|_| ran.exit_status()),
            start: first.start,
            end: end.map(|it| it.1),
            metrics: answer.metrics,
            persistent_data: answer.persistent.clone(),
            outputs: answer.outputs.clone(),
        }
    }

    fn step_executions(&self, has_ended: bool) -> impl Iterator<Item = StepExecution> {
        let is_step = |index: &usize| matches!(self.calls[*index].role, Role::Step | Role::Begin);
        let current = self.executions.last().filter(|_| !has_ended).map(|it| it.number);
        let steps = (0..self.calls.len()).filter(is_step);
        steps.map(move |it| self.step_execution(it, Some(self.calls[it].execution) != current))
    }
}

impl Run {
    pub(super) fn batch_status(&self) -> BatchStatus {
        match self.status {
            EventStatus::Completed => BatchStatus::Completed,
            EventStatus::Failed | EventStatus::Rejected => BatchStatus::Failed,
            EventStatus::Stopped => BatchStatus::Stopped,
            EventStatus::Abandoned => BatchStatus::Abandoned,
            _ if self.halt == Some(Halt::Stop) => BatchStatus::Stopping,
            _ if self.admitted => BatchStatus::Started,
            _ => BatchStatus::Starting,
        }
    }

    /// Returns `None` unless the event runs a job, or was rejected before its map's type was known.
    pub(crate) fn job_view(&self) -> Option<JobView> {
        let rejected = |number| {
            let id = ExecutionId { instance: self.identity.eventid.to_string(), number };
            let status =
                if number < self.execution { BatchStatus::Failed } else { self.batch_status() };
            ExecutionView::blank(id, &self.plan.root().id, Params::new(), status)
        };
        let mut executions: Vec<_> = (1..=self.execution).map(rejected).collect();
        let Some(log) = &self.execution_log else {
            return self.plan.id.is_empty().then_some(executions);
        };
        for logged in &log.executions {
            let view = &mut executions.get_mut(logged.number as usize - 1)?.execution;
            (view.batch_status, view.end) =
                logged.closed.unwrap_or((self.batch_status(), self.end));
            let exit_status =
                logged.ending.exit_status.as_deref().unwrap_or(view.batch_status.as_str());
            view.exit_status = view.end.map(|_| exit_status.to_owned());
            (view.start, view.parameters) = (Some(logged.start), Params::clone(&logged.params));
        }
        for step in log.step_executions(self.status.has_ended()) {
            executions.get_mut(step.execution as usize - 1)?.steps.push(step);
        }
        Some(executions)
    }

    /// The steps that a restarted job may run: its transitions decide which of them it does.
    pub(super) fn steps_ahead(&self) -> Option<Vec<WorkAhead>> {
        let (job, log) = (self.job(), self.log());
        let params = log.params();
        let values = Resolver::new(job, log.rules(), &self.identity.eventid, &params).ok()?;
        let is_named = |key: &str| log.redone.get(key) == Some(&self.execution);
        let (mut ahead, mut is_after_target) = (Vec::new(), is_named("") || is_named(SUBJOBS));
        for step in job.steps() {
            let path = Text::from(path::escape(step.id()));
            let node = self.node(self.job_node(&path)?);
            let is_complete = node.is_some_and(|it| it.ended_well() && it.done >= it.total);
            let allowed =
                values.inside(step).and_then(|it| it.flag(step, "allow-start-if-complete"));
            is_after_target |= is_named(&path);
            let anew = is_after_target
                || step.name == "decision"
                || (is_complete && allowed == Ok(Some(true)));
            if anew || !is_complete {
                let node = node.filter(|it| !anew && it.status.is_some());
                let (left, done) =
                    (node.map(|it| it.total - it.done), node.map_or(0, |it| it.done));
                let name = values.task(step).unwrap_or_default();
                ahead.push(WorkAhead {
                    name,
                    path,
                    left,
                    done,
                    amended: Vec::new(),
                    earlier_rows: Vec::new(),
                });
            }
        }
        Some(ahead)
    }

    /// The outputs of a job's completed steps, of which later ones win, and its exit status.
    pub(super) fn job_outputs(&self) -> Params {
        let (job, log) = (self.job(), self.log());
        let mut outputs = Params::new();
        let steps = log.step_executions(self.status.has_ended());
        for step in steps.filter(|it| it.batch_status == BatchStatus::Completed) {
            outputs.overlay(&step.outputs);
        }
        let set = log.executions.last().and_then(|it| it.ending.exit_status.clone());
        match (self.status, job.language) {
            (EventStatus::Suspended, Language::Xjcl) => {
                outputs.set(EXIT_STATUS, super::flow::SUSPENDED)
            }
            (EventStatus::Running | EventStatus::Suspended, _) => {}
            (status, _) => outputs.set(EXIT_STATUS, set.unwrap_or(status.as_str().into())),
        }
        outputs
    }
}

/// What a decider from a definition file learns of the steps before it. After a split, each value
/// is a list with an entry for every step, which is empty if the step has no such output.
pub(super) fn decider_parameters(properties: &Params, steps: &[StepExecution]) -> Params {
    let mut lists = std::collections::BTreeMap::<Text, SparseList>::new();
    for (slot, step) in (0..).zip(steps) {
        let mut own = step.outputs.clone();
        own.set("step", step.step_name.clone());
        own.set("batch_status", step.batch_status.as_str());
        own.set(EXIT_STATUS, step.exit_status.clone().unwrap_or_default());
        own.iter()
            .for_each(|(name, value)| lists.entry(name.clone()).or_default().set(slot, value));
    }
    let mut params: Params =
        lists.into_iter().map(|(name, list)| (name, list.finish(steps.len() as u32))).collect();
    params.overlay(&job::as_parameters(properties));
    params
}

/// The parameters of an xJCL step from a definition file: its props, and `stream.prop` for streams.
pub(super) fn step_parameters(properties: &Params, chunk: &ChunkSpec) -> Params {
    let mut all = properties.clone();
    for stream in &chunk.streams {
        for (name, value) in stream.properties.iter() {
            all.set(format!("{}.{name}", stream.logical_name), value.clone());
        }
    }
    job::as_parameters(&all)
}
