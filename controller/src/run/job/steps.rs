//! Evaluates a step: whether it runs again, and the order of xJCL's steps.

use rowcall_common::job::{Action, Artifact, BatchStatus, Call};
use rowcall_common::text::quoted;
use rowcall_common::{NodeStatus, Text, path};

use super::calls::{Eval, Evaluator, FlowState, Slot, TaskResult};
use super::cursors::SeriesCursor;
use super::execution_log::Role;
use super::skips::step_id;
use crate::plan::job::{BEGIN, END, Job, Resolver, Rules, Tag, XmlError};

/// The partition that is being evaluated.
pub(super) struct PartitionInfo<'a> {
    pub index: u32,
    pub numbers: &'a Text,
    pub step_id: u32,
    pub collector: &'a Option<Artifact>,
}

/// The results of the steps that have run one after another.
#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    pub ran: Vec<TaskResult>,
    /// The highest return code among those that count for `jobsum`.
    pub jobsum: Option<i64>,
}

/// An exit status that is no number, such as `COMPLETED`, is the return code 0.
pub(super) fn return_code(exit_status: &str) -> i64 {
    exit_status.trim().parse().unwrap_or(0)
}

/// Among several ends, the one with the highest rank counts.
pub(super) fn rank(status: BatchStatus) -> u8 {
    match status {
        BatchStatus::Failed => 2,
        BatchStatus::Stopped => 1,
        _ => 0,
    }
}

impl Evaluator<'_> {
    /// Runs a step, or an xJCL job's subjobs, unless an earlier execution has completed it.
    pub fn step(&mut self, tag: &Tag, state: &mut FlowState) -> Eval<TaskResult> {
        let id = step_id(tag);
        let (head, tail) = match Job::is_partitioned(tag) {
            true => (self.slot(id, BEGIN, Role::Begin), Some(self.slot(id, END, Role::End))),
            false => (self.slot(id, "", Role::Step), None),
        };
        self.raise_floor(id, state);
        let ran = match (self.earlier_result(tag, &head, tail.as_ref(), state)?, &tail) {
            (Some(done), _) => done,
            (None, Some(end)) => self.partitioned(tag, &head, end, state)?,
            (None, None) => self.plain(tag, &head, &self.values.clone(), state, None)?,
        };
        state.exit_status = ran.exit_status();
        state.steps = Vec::from_iter(self.log().latest(&head.place).map(|(index, _)| index));
        Ok(ran)
    }

    pub fn raise_floor(&self, id: &str, state: &mut FlowState) {
        let redone = self.log().redone.get(&*path::escape(id));
        state.floor = state.floor.max(redone.copied().unwrap_or(0));
    }

    /// The earlier result of a step that does not run again. Only a partitioned step has a `tail`.
    fn earlier_result(
        &mut self,
        tag: &Tag,
        head: &Slot,
        tail: Option<&Slot>,
        state: &FlowState,
    ) -> Eval<Option<TaskResult>> {
        if self.current(head).is_some() {
            return Ok(None);
        }
        let values = self.values.inside(tag)?;
        let is_stale =
            self.log().latest(&head.place).is_some_and(|it| it.1.generation < state.floor);
        // Skipping the start of a partitioned step skips it whole. Skipping its end too must change
        // nothing, or a later evaluation would leave the course that an earlier one has taken.
        let skipped = self.skipped_in(head).map(|_| TaskResult::of(BatchStatus::Completed, None));
        let done = self.done_earlier(tail.unwrap_or(head));
        let done = done.filter(|end| tail.is_none() || self.ends_step(tag, head, end));
        let done = done.or(skipped.clone());
        if done.is_some() && !is_stale && values.flag(tag, "allow-start-if-complete")? != Some(true)
        {
            return Ok(done);
        }
        if self.is_skipped_now(head) {
            return Ok(skipped);
        }
        self.may_start(head)?;
        let starts = self.log().calls_at(&head.place).len() as u64;
        if let Some(limit) =
            values.number(tag, "start-limit", 0)?.filter(|it| (1..=starts).contains(it))
        {
            let cause =
                format!("the step {} has used up its start-limit of {limit}", quoted(tag.id()));
            return Err(tag.error(cause).into());
        }
        if done.is_some() || is_stale {
            self.forget(head);
            if let Some(tail) = tail {
                self.partition_slots(tag).iter().chain([tail]).for_each(|slot| self.forget(slot));
            }
        }
        Ok(None)
    }

    /// Whether this result of a partitioned step's end counts for the whole step. A skipped end
    /// does not count while partitions are unfinished, unless the step has never started.
    fn ends_step(&self, tag: &Tag, head: &Slot, end: &TaskResult) -> bool {
        end.answer.as_ref().is_some_and(|it| it.status == Some(BatchStatus::Completed))
            || self.values.rules == Rules::V1
            || self.log().calls_at(&head.place).is_empty()
            || self.run.unfinished_partitions(tag).is_empty()
    }

    /// A call for a step, with the persistent data that was last left at these slots.
    pub fn step_call(
        &self,
        slots: &[&Slot],
        since: u32,
        state: &FlowState,
        action: Action,
    ) -> Result<Call, XmlError> {
        let places: Vec<_> = slots.iter().map(|slot| &slot.place).collect();
        let mut call = Call { step_name: slots[0].step.clone(), ..self.new_call(state, action)? };
        if let Some((attempt, answer)) = self.log().answers(&places, since).next() {
            (call.persistent, call.persistent_attempt) = (answer.persistent.clone(), *attempt);
        }
        Ok(call)
    }

    /// Runs the one task that does the work of a step or of a partition.
    fn plain(
        &mut self,
        tag: &Tag,
        slot: &Slot,
        values: &Resolver<'_>,
        state: &mut FlowState,
        partition: Option<&PartitionInfo<'_>>,
    ) -> Eval<TaskResult> {
        self.call(slot, state, |this, state| {
            let parts = values.step_spec(tag)?;
            let generation = this.log().latest(&slot.place).map(|(_, call)| call.generation);
            let since = partition.map_or(state.floor, |_| generation.unwrap_or(this.run.execution));
            let call = Call {
                step_id: partition.map_or(0, |partition| partition.step_id),
                step_properties: parts.properties,
                listeners: parts.listeners,
                is_partition: partition.is_some(),
                collector: partition.and_then(|partition| partition.collector.clone()),
                ..this.step_call(&[slot], since, state, parts.action)?
            };
            Ok((parts.task, call))
        })
    }

    /// Runs the steps of `tag` in their order, each if its condition holds, until one does not
    /// complete.
    pub fn series(
        &mut self,
        tag: &Tag,
        values: &Resolver<'_>,
        state: &mut FlowState,
        partition: Option<&PartitionInfo<'_>>,
    ) -> Eval<Series> {
        let key =
            (self.cursors.pass, Text::from(tag.id()), partition.map(|partition| partition.index));
        let cursor = self.cursors.series.remove(&key);
        let mut cursor =
            cursor.unwrap_or_else(|| SeriesCursor { state: state.clone(), ..Default::default() });
        state.clone_from(&cursor.state);
        let result = self.continue_series(tag, values, &mut cursor, state, partition);
        let series = result.map(|()| cursor.series.clone());
        self.cursors.series.insert(key, cursor);
        series
    }

    fn continue_series(
        &mut self,
        tag: &Tag,
        values: &Resolver<'_>,
        cursor: &mut SeriesCursor,
        state: &mut FlowState,
        partition: Option<&PartitionInfo<'_>>,
    ) -> Eval<()> {
        let job = self.job;
        while cursor.series.ran.last().is_none_or(|ran| ran.status == BatchStatus::Completed)
            && let Some(step) = job.nth_step(tag, cursor.next)
        {
            let code_of = |id: &str| cursor.codes.get(id).copied();
            let is_inside_step = partition.is_some() && Job::is_partitioned(step);
            let mut slot = self.slot(step.id(), "", Role::Partition);
            if is_inside_step || values.clone().is_scheduled(step, &code_of)? {
                let ran = match partition {
                    None => self.step(step, state)?,
                    Some(partition) => {
                        (slot.place.1, slot.numbers) =
                            (partition.index, Some(partition.numbers.clone()));
                        cursor.awaited = Some(slot.id);
                        match self.done_earlier(&slot).filter(|_| self.current(&slot).is_none()) {
                            Some(done) => done,
                            None => self.plain(step, &slot, values, state, Some(partition))?,
                        }
                    }
                };
                let code = return_code(&ran.exit_status());
                let counted = values.clone().counts_in_jobsum(step)?.then_some(code);
                cursor.codes.insert(step.id().into(), code);
                cursor.series.jobsum = cursor.series.jobsum.max(counted);
                cursor.series.ran.push(ran);
            } else if partition.is_none() {
                self.raise_floor(step.id(), state);
                self.show_ended(&slot, NodeStatus::Skipped, "its step-scheduling does not hold");
            }
            cursor.next += 1;
            cursor.state.clone_from(state);
        }
        Ok(())
    }
}
