//! Evaluates one task of a job: starts it, waits for it, or reads how it ended.

use std::sync::Arc;

use rowcall_common::job::{self, Action, Answer, BatchStatus, Call, ContextData};
use rowcall_common::task::Work;
use rowcall_common::{NodeStatus, Params, Text, Timestamp, limits, path, text};

use super::cursors::Cursors;
use super::execution_log::{CallRecord, ExecutionLog, LogEntry, Role, TaskKey};
use crate::plan::job::{Job, Resolver, XmlError};
use crate::run::blobs::Spilled;
use crate::run::node::{Bypass, Item, Phase};
use crate::run::split::SplitValues;
use crate::run::target::Target;
use crate::run::{NodeId, Run};

/// How a job, or a flow of a split, ends.
#[derive(Clone, Debug)]
pub(super) struct Verdict {
    pub status: BatchStatus,
    pub message: Option<Text>,
    pub restart_at: Option<Text>,
    /// No transition applies to this failure, because a task was lost or a value is faulty.
    pub is_fatal: bool,
}

impl Verdict {
    pub fn new(status: BatchStatus, message: Option<Text>) -> Self {
        Self { status, message, restart_at: None, is_fatal: false }
    }

    /// Among the ends of several flows or partitions, the first with the highest rank counts.
    pub fn rank(&self) -> (u8, bool) {
        (super::steps::rank(self.status), self.is_fatal)
    }
}

/// Why an evaluation goes no further.
pub(super) enum Break {
    Waiting,
    Over(Verdict),
}

impl From<XmlError> for Break {
    fn from(error: XmlError) -> Self {
        let verdict = Verdict::new(BatchStatus::Failed, Some(error.to_string().into()));
        Self::Over(Verdict { is_fatal: true, ..verdict })
    }
}

pub(super) type Eval<T> = Result<T, Break>;

/// The state that an evaluation carries from one element of a flow to the next.
#[derive(Clone, Debug, Default)]
pub(super) struct FlowState {
    pub job: ContextData,
    /// The exit status of the last element.
    pub exit_status: Text,
    /// The indexes of the calls whose step executions a decider would get.
    pub steps: Vec<usize>,
    /// Work of a generation below this is stale, because a restart has named a step before it.
    pub floor: u32,
}

impl FlowState {
    /// The job context that a flow of a split, or a partition, begins with.
    pub fn branch_context(&self) -> ContextData {
        ContextData { exit_status: None, ..self.job.clone() }
    }
}

#[derive(Clone, Debug)]
pub(super) struct TaskResult {
    pub status: BatchStatus,
    pub call: Option<usize>,
    pub answer: Option<Arc<Answer>>,
    pub message: Option<Text>,
    /// See [`Verdict::is_fatal`].
    pub is_fatal: bool,
}

impl TaskResult {
    pub fn of(status: BatchStatus, call: Option<(usize, &CallRecord)>) -> Self {
        let answer = call.and_then(|(_, call)| Some(call.answer.as_ref()?.1.clone()));
        Self { status, call: call.map(|(index, _)| index), answer, message: None, is_fatal: false }
    }

    pub fn verdict(&self) -> Verdict {
        Verdict { is_fatal: self.is_fatal, ..Verdict::new(self.status, self.message.clone()) }
    }

    /// Replaces the task's own outcome with the verdict of its step.
    pub fn with_verdict(self, Verdict { status, message, is_fatal, .. }: Verdict) -> Self {
        Self { status, message, is_fatal, ..self }
    }

    pub fn exit_status(&self) -> Text {
        let set = self.answer.as_ref().and_then(|answer| answer.step.exit_status.clone());
        set.unwrap_or_else(|| self.status.as_str().into())
    }

    /// Ends the evaluation unless the task has completed.
    pub fn require(&self) -> Eval<()> {
        match self.status {
            BatchStatus::Completed => Ok(()),
            _ => Err(Break::Over(self.verdict())),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub id: NodeId,
    pub place: TaskKey,
    pub role: Role,
    pub step: Text,
    /// For a partition, the numbers of all the step's partitions, as a range.
    pub numbers: Option<Text>,
}

pub(super) struct Evaluator<'a> {
    pub run: &'a mut Run,
    pub job: &'a Job,
    pub values: Resolver<'a>,
    pub cursors: &'a mut Cursors,
    pub now: Timestamp,
}

impl Evaluator<'_> {
    pub fn log(&self) -> &ExecutionLog {
        self.run.log()
    }

    pub fn slot(&self, step: &str, suffix: &str, role: Role) -> Slot {
        #[cfg(test)]
        super::VISITS.set(super::VISITS.get() + 1);
        let key = Text::from(path::escape(step).into_owned() + suffix);
        let id = self.run.job_node(&key).expect("the job gave its relations");
        Slot { id, place: (key, 0), role, step: step.into(), numbers: None }
    }

    /// The slot's call in this execution, with its index.
    pub fn current(&self, slot: &Slot) -> Option<(usize, &CallRecord)> {
        self.log().latest(&slot.place).filter(|(_, it)| it.execution == self.run.execution)
    }

    pub fn skipped_in(&self, slot: &Slot) -> Option<u32> {
        self.run.node(slot.id)?.skipped_in()
    }

    pub fn is_skipped_now(&self, slot: &Slot) -> bool {
        self.skipped_in(slot) == Some(self.run.execution)
    }

    /// How the task ended, if it completed in an earlier execution or an operator has skipped it.
    pub fn done_earlier(&self, slot: &Slot) -> Option<TaskResult> {
        let latest = self.log().latest(&slot.place);
        if latest.is_some_and(|(_, call)| matches!(call.end, Some((BatchStatus::Completed, _)))) {
            return Some(TaskResult::of(BatchStatus::Completed, latest));
        }
        // The end of a partitioned step leaves no item behind, however the step went.
        let is_gone = latest.is_some()
            && slot.role != Role::End
            && self.run.node(slot.id).is_some_and(|node| node.status.is_some())
            && self.run.item(slot.id, slot.place.1).is_none();
        (is_gone || self.skipped_in(slot).is_some())
            .then(|| TaskResult::of(BatchStatus::Completed, None))
    }

    pub fn may_start(&self, slot: &Slot) -> Eval<()> {
        if self.run.is_halted(slot.id) {
            return Err(Break::Over(Verdict::new(BatchStatus::Stopped, None)));
        }
        if self.run.is_active() { Ok(()) } else { Err(Break::Waiting) }
    }

    /// Makes all tasks of the node new work.
    pub fn forget(&mut self, slot: &Slot) {
        if self.run.node(slot.id).is_some() && !self.is_skipped_now(slot) {
            self.run.replace_loads(slot.id);
            self.run.unstart(slot.id);
        }
        self.run.append(LogEntry::Forget { key: slot.place.0.clone() });
    }

    /// Gives an end to a node that will have no tasks, unless it has a status already.
    pub fn show_ended(&mut self, slot: &Slot, status: NodeStatus, message: &str) {
        if self.run.node(slot.id).is_none_or(|node| node.status.is_none()) {
            let node = self.run.start_over(slot.id);
            (node.start, node.message) = (self.now, Some(text::message(message)));
            node.state.bypass = (status == NodeStatus::Skipped).then_some(Bypass::Condition);
            self.run.set_status(slot.id, Some(status), self.now);
        }
    }

    /// A call with only the fields that all calls of the job share.
    pub fn new_call(&self, state: &FlowState, action: Action) -> Result<Call, XmlError> {
        let (job_properties, job) = (self.values.job_properties()?, state.job.clone());
        Ok(Call { job_properties, job, ..Call::new(self.job.id().into(), action) })
    }

    /// Runs the task once in this execution. `make` gives its name and its call.
    pub fn call(
        &mut self,
        slot: &Slot,
        state: &mut FlowState,
        make: impl FnOnce(&Self, &FlowState) -> Result<(Text, Call), XmlError>,
    ) -> Eval<TaskResult> {
        let index = match self.current(slot) {
            Some((index, _)) => index,
            None if self.is_skipped_now(slot) => {
                return Ok(TaskResult::of(BatchStatus::Completed, None));
            }
            None => {
                self.may_start(slot)?;
                let (task, call) = make(self, state)?;
                let index = self.log().calls.len();
                self.prepare(slot, index, task.clone(), call)?;
                self.start(slot, task);
                return Err(Break::Waiting);
            }
        };
        let Some(status) = self.end_call(slot, index) else {
            if !self.log().works.contains_key(&index) {
                let (task, call) = make(self, state)?;
                self.prepare(slot, index, task, call)?;
            }
            return Err(Break::Waiting);
        };
        let mut message = self.run.node(slot.id).and_then(|node| node.message.clone());
        let is_fatal = status == BatchStatus::Failed && self.log().calls[index].lost;
        if is_fatal {
            message =
                Some(self.run.explain_loss(Target { node: slot.id, item: Some(slot.place.1) }));
        }
        let ran = TaskResult { message, is_fatal, ..TaskResult::of(status, self.current(slot)) };
        if let Some(answer) = &ran.answer {
            state.job = answer.job.clone();
        }
        Ok(ran)
    }

    fn prepare(&mut self, slot: &Slot, index: usize, name: Text, mut call: Call) -> Eval<()> {
        if call.step_id == 0 {
            call.step_id = index as u32 + 1;
        }
        let params = match &call.action {
            Action::Batchlet(own) | Action::Native(own) => job::as_parameters(&own.properties),
            Action::Decide(own, steps) => super::view::decider_parameters(&own.properties, steps),
            Action::OwnStep(own, chunk) => super::view::step_parameters(&own.properties, chunk),
            Action::Chunk(chunk) => {
                let processor = chunk.processor.as_ref();
                processor.map(|it| job::as_parameters(&it.properties)).unwrap_or_default()
            }
            _ => Params::new(),
        };
        let json = serde_json::to_string(&call).expect("a call is always JSON");
        if json.len() + params.bytes() > limits::PARAMS_BYTES {
            let (path, most) = (&slot.place.0, limits::PARAMS_BYTES);
            let cause = format!("{path} would be given over {most} bytes of data");
            return Err(self.job.root.error(cause).into());
        }
        let work = Work { name, ..self.run.work_with(slot.id, params, json.into()) };
        self.run.log_mut().works.insert(index, work.into());
        Ok(())
    }

    fn start(&mut self, slot: &Slot, task: Text) {
        let (run, now) = (&mut *self.run, self.now);
        let (place, role, step) = (slot.place.clone(), slot.role, slot.step.clone());
        let execution = run.execution;
        let is_first = run.log().latest_of(&place.0).all(|call| call.execution < execution);
        let is_new = !run.lost_history && run.log().calls_at(&place).is_empty();
        run.append(LogEntry::Start { place, role, step, task, time: now });
        let generation = run.log().calls.last().map_or(execution, |call| call.generation);
        let node = run.edit(slot.id);
        if is_first {
            (node.start, node.message, node.failed, node.state.bypass) = (now, None, 0, None);
            node.state.split = slot.numbers.clone().map(Spilled::new);
            let values = slot.numbers.as_ref().and_then(|it| SplitValues::parse(it).ok());
            node.cache.values = values.map(Box::new);
        }
        node.total = node.cache.values.as_deref().map_or(1, SplitValues::count);
        node.done = node.done.min(node.total - 1);
        // A task of the same generation continues from the same commit record.
        let earlier = node.state.items.get(&slot.place.1).filter(|it| it.generation == generation);
        let commits = earlier.map_or(0, |item| item.commits);
        // The node's count also rises with the attempts of its other partitions.
        let attempt = if is_new { 1 } else { node.state.next_attempt };
        node.set(slot.place.1, Item { attempt, generation, commits, ..Item::default() });
        run.set_status(slot.id, Some(NodeStatus::Running), now);
        run.list_for_review(slot.id);
    }

    /// Logs and returns the call's status, once its node has nothing more to do about it.
    fn end_call(&mut self, slot: &Slot, index: usize) -> Option<BatchStatus> {
        let call = &self.log().calls[index];
        if let Some((status, _)) = call.end {
            return Some(status);
        }
        let status = match self.run.item(slot.id, slot.place.1) {
            None => {
                call.answer.as_ref().and_then(|it| it.1.status).unwrap_or(BatchStatus::Completed)
            }
            Some(Item { phase: Phase::Failed, .. }) => BatchStatus::Failed,
            Some(Item { phase: Phase::Ready, doubt: None, .. }) if self.run.is_halted(slot.id) => {
                BatchStatus::Stopped
            }
            Some(_) => return None,
        };
        self.run.append(LogEntry::End { call: index, status, time: self.now });
        Some(status)
    }
}
