//! One task of a job, as a walk meets it: start it, wait for it, or read how it ended.

use std::sync::Arc;

use rowcall_common::job::{self, Action, Answer, BatchStatus, Call, Slate};
use rowcall_common::task::Work;
use rowcall_common::{NodeStatus, Params, Text, Timestamp, limits, path, text};

use super::cursors::Cursors;
use super::journal::{Called, Entry, Journal, Place, Role};
use crate::plan::job::{Flaw, Job, Values};
use crate::run::kept::Kept;
use crate::run::node::{Bypass, Item, Phase};
use crate::run::split;
use crate::run::target::Target;
use crate::run::{NodeId, ROOT, Run};

/// How a job, or a flow of a split, ends.
#[derive(Clone, Debug)]
pub(super) struct Verdict {
    pub status: BatchStatus,
    pub message: Option<Text>,
    pub restart_at: Option<Text>,
    /// A failure that no transition may answer: a task was lost, or the job has a faulty value.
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

/// Why a walk goes no further.
pub(super) enum Break {
    Waiting,
    Over(Verdict),
}

impl From<Flaw> for Break {
    fn from(flaw: Flaw) -> Self {
        let verdict = Verdict::new(BatchStatus::Failed, Some(flaw.to_string().into()));
        Self::Over(Verdict { is_fatal: true, ..verdict })
    }
}

pub(super) type Walked<T> = Result<T, Break>;

/// What a walk carries along one line of the flow.
#[derive(Clone, Default)]
pub(super) struct Trail {
    pub job: Slate,
    /// The exit status of the last element.
    pub exit_status: Text,
    /// The calls that stand for the step executions which a decider would get.
    pub steps: Vec<usize>,
    /// Work of an earlier generation is stale, because a restart has named a step before it.
    pub floor: u32,
}

/// How a task has ended.
#[derive(Clone)]
pub(super) struct Ran {
    pub status: BatchStatus,
    pub call: Option<usize>,
    pub answer: Option<Arc<Answer>>,
    pub message: Option<Text>,
    /// See [`Verdict::is_fatal`].
    pub is_fatal: bool,
}

impl Ran {
    pub fn of(status: BatchStatus, call: Option<(usize, &Called)>) -> Self {
        let answer = call.and_then(|(_, call)| Some(call.answer.as_ref()?.1.clone()));
        Self { status, call: call.map(|(index, _)| index), answer, message: None, is_fatal: false }
    }

    pub fn verdict(&self) -> Verdict {
        Verdict { is_fatal: self.is_fatal, ..Verdict::new(self.status, self.message.clone()) }
    }

    /// The same call, standing for a step that has ended with this verdict.
    pub fn with_verdict(self, Verdict { status, message, is_fatal, .. }: Verdict) -> Self {
        Self { status, message, is_fatal, ..self }
    }

    pub fn exit_status(&self) -> Text {
        let set = self.answer.as_ref().and_then(|answer| answer.step.exit_status.clone());
        set.unwrap_or_else(|| self.status.as_str().into())
    }

    /// Ends the walk unless the task has completed.
    pub fn require(&self) -> Walked<()> {
        match self.status {
            BatchStatus::Completed => Ok(()),
            _ => Err(Break::Over(self.verdict())),
        }
    }
}

#[derive(Clone)]
pub(super) struct Slot {
    pub id: NodeId,
    pub place: Place,
    pub role: Role,
    pub step: Text,
    /// For a partition: the numbers of all, as a range.
    pub numbers: Option<Text>,
}

pub(super) struct Walk<'a> {
    pub run: &'a mut Run,
    pub job: &'a Job,
    pub values: Values<'a>,
    pub cursors: &'a mut Cursors,
    pub now: Timestamp,
}

impl Walk<'_> {
    pub fn journal(&self) -> &Journal {
        self.run.job.as_ref().expect("only a job is walked")
    }

    pub fn slot(&self, step: &str, suffix: &str, role: Role) -> Slot {
        #[cfg(test)]
        super::VISITS.set(super::VISITS.get() + 1);
        let key = Text::from(path::escape(step).into_owned() + suffix);
        let position = self.run.plan.root().position(&key).expect("the job gave its relations");
        let id = NodeId { scope: ROOT, position };
        Slot { id, place: (key, 0), role, step: step.into(), numbers: None }
    }

    /// The call in this execution, if there is one.
    pub fn current(&self, slot: &Slot) -> Option<(usize, &Called)> {
        self.journal().latest(&slot.place).filter(|(_, it)| it.execution == self.run.execution)
    }

    fn item(&self, slot: &Slot) -> Option<Item> {
        self.run.node(slot.id)?.inner.items.get(&slot.place.1).copied()
    }

    /// The execution for which an operator has skipped the whole node.
    pub fn skipped_in(&self, slot: &Slot) -> Option<u32> {
        match self.run.node(slot.id)?.inner.bypass {
            Some(Bypass::Operator(execution)) => Some(execution),
            _ => None,
        }
    }

    pub fn is_skipped_now(&self, slot: &Slot) -> bool {
        self.skipped_in(slot) == Some(self.run.execution)
    }

    /// How the task ended, if it completed in an earlier execution or an operator has skipped it.
    pub fn done_earlier(&self, slot: &Slot) -> Option<Ran> {
        let latest = self.journal().latest(&slot.place);
        if latest.is_some_and(|(_, call)| matches!(call.end, Some((BatchStatus::Completed, _)))) {
            return Some(Ran::of(BatchStatus::Completed, latest));
        }
        // The end of a partitioned step leaves no item behind, however the step went.
        let is_gone = latest.is_some()
            && slot.role != Role::End
            && self.run.node(slot.id).is_some_and(|node| node.status.is_some())
            && self.item(slot).is_none();
        (is_gone || self.skipped_in(slot).is_some()).then(|| Ran::of(BatchStatus::Completed, None))
    }

    pub fn may_start(&self, slot: &Slot) -> Walked<()> {
        if self.run.is_halted(slot.id) {
            return Err(Break::Over(Verdict::new(BatchStatus::Stopped, None)));
        }
        if self.run.is_active() { Ok(()) } else { Err(Break::Waiting) }
    }

    /// Makes all tasks of the node new work.
    pub fn forget(&mut self, slot: &Slot) {
        self.run.journal_mut().add(Entry::Forget { key: slot.place.0.clone() });
        if self.run.node(slot.id).is_some() && !self.is_skipped_now(slot) {
            self.run.unstart(slot.id);
        }
    }

    /// Shows a step that its condition passes over.
    pub fn pass_over(&mut self, slot: &Slot) {
        if self.run.node(slot.id).is_none_or(|node| node.status.is_none()) {
            let node = self.run.start_over(slot.id);
            (node.start, node.inner.bypass) = (self.now, Some(Bypass::Condition));
            node.message = Some("its step-scheduling does not hold".into());
            self.run.set_status(slot.id, Some(NodeStatus::Skipped), self.now);
        }
    }

    /// Shows a step that has no partitions as completed, with the reason, since none of its tasks will.
    pub fn show_without_partitions(&mut self, slot: &Slot, reason: Option<&str>) {
        if self.run.node(slot.id).is_none_or(|node| node.status.is_none()) {
            let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            let node = self.run.start_over(slot.id);
            node.start = self.now;
            node.message = Some(text::message(&format!("it has no partitions{reason}")));
            self.run.set_status(slot.id, Some(NodeStatus::Completed), self.now);
        }
    }

    /// A call that has only what all of the job's share.
    pub fn blank(&self, trail: &Trail, action: Action) -> Result<Call, Flaw> {
        let (job_properties, job) = (self.values.job_properties()?, trail.job.clone());
        Ok(Call { job_properties, job, ..Call::new(self.job.id().into(), action) })
    }

    /// Has the task run once in this execution. `make` gives its name and its call.
    pub fn call(
        &mut self,
        slot: &Slot,
        trail: &mut Trail,
        make: impl FnOnce(&Self, &Trail) -> Result<(Text, Call), Flaw>,
    ) -> Walked<Ran> {
        let index = match self.current(slot) {
            Some((index, _)) => index,
            None if self.is_skipped_now(slot) => return Ok(Ran::of(BatchStatus::Completed, None)),
            None => {
                self.may_start(slot)?;
                let (task, call) = make(self, trail)?;
                let index = self.journal().calls.len();
                self.prepare(slot, index, task.clone(), call)?;
                self.start(slot, task);
                return Err(Break::Waiting);
            }
        };
        let Some(status) = self.settle(slot, index) else {
            if !self.journal().works.contains_key(&index) {
                let (task, call) = make(self, trail)?;
                self.prepare(slot, index, task, call)?;
            }
            return Err(Break::Waiting);
        };
        let mut message = self.run.node(slot.id).and_then(|node| node.message.clone());
        let is_fatal = status == BatchStatus::Failed && self.journal().calls[index].lost;
        if is_fatal {
            message =
                Some(self.run.explain_loss(Target { node: slot.id, item: Some(slot.place.1) }));
        }
        let ran = Ran { message, is_fatal, ..Ran::of(status, self.current(slot)) };
        if let Some(answer) = &ran.answer {
            trail.job = answer.job.clone();
        }
        Ok(ran)
    }

    fn prepare(
        &mut self,
        slot: &Slot,
        index: usize,
        name: Text,
        mut call: Call,
    ) -> Result<(), Flaw> {
        if call.step_id == 0 {
            call.step_id = index as u32 + 1;
        }
        let params = match &call.action {
            Action::Batchlet(own) | Action::Native(own) => job::as_parameters(&own.properties),
            Action::Decide(own, steps) => {
                super::history::decider_parameters(&own.properties, steps)
            }
            Action::OwnStep(own, chunk) => super::history::step_parameters(&own.properties, chunk),
            Action::Chunk(chunk) => chunk
                .processor
                .as_ref()
                .map(|it| job::as_parameters(&it.properties))
                .unwrap_or_default(),
            _ => Params::new(),
        };
        let json = serde_json::to_string(&call).expect("a call is always JSON");
        if json.len() + params.bytes() > limits::PARAMS_BYTES {
            let (path, most) = (&slot.place.0, limits::PARAMS_BYTES);
            return Err(self
                .job
                .root
                .flaw(format!("{path} would be given over {most} bytes of data")));
        }
        let work = Work { name, ..self.run.work_with(slot.id, params, json.into()) };
        self.run.job.get_or_insert_default().works.insert(index, work.into());
        Ok(())
    }

    fn start(&mut self, slot: &Slot, task: Text) {
        let (run, now) = (&mut *self.run, self.now);
        let (place, role, step) = (slot.place.clone(), slot.role, slot.step.clone());
        let (execution, journal) = (run.execution, run.journal_mut());
        let is_first = journal.latest_of(&place.0).all(|call| call.execution < execution);
        journal.add(Entry::Start { place, role, step, task, time: now });
        let generation = journal.calls.last().map_or(execution, |call| call.generation);
        let node = run.edit(slot.id);
        if is_first {
            (node.start, node.message, node.failed, node.inner.bypass) = (now, None, 0, None);
            node.inner.split = slot.numbers.clone().map(Kept::new);
            node.derived.values =
                slot.numbers.as_ref().and_then(|it| split::Values::parse(it).ok()).map(Box::new);
        }
        node.total = node.derived.values.as_deref().map_or(1, split::Values::count);
        node.done = node.done.min(node.total - 1);
        // The same generation goes on from the same mark.
        let earlier = node.inner.items.get(&slot.place.1).filter(|it| it.generation == generation);
        let commits = earlier.map_or(0, |item| item.commits);
        node.set(
            slot.place.1,
            Item { attempt: node.inner.next_attempt, generation, commits, ..Item::default() },
        );
        run.set_status(slot.id, Some(NodeStatus::Running), now);
        run.list_for_review(slot.id);
    }

    /// The call's status, once its node has nothing more to do about it.
    fn settle(&mut self, slot: &Slot, index: usize) -> Option<BatchStatus> {
        let call = &self.journal().calls[index];
        if let Some((status, _)) = call.end {
            return Some(status);
        }
        let status = match self.item(slot) {
            None => {
                call.answer.as_ref().and_then(|it| it.1.status).unwrap_or(BatchStatus::Completed)
            }
            Some(Item { phase: Phase::Failed, .. }) => BatchStatus::Failed,
            Some(Item { phase: Phase::Ready, doubt: None, .. }) if self.run.is_halted(slot.id) => {
                BatchStatus::Stopped
            }
            Some(_) => return None,
        };
        self.run.journal_mut().add(Entry::End { call: index, status, time: self.now });
        Some(status)
    }
}
