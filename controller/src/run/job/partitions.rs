//! Evaluates a partitioned step, or an xJCL job's subjobs: the start, the partitions and the end.

use rowcall_common::job::{self, Action, Artifact, BatchStatus, Call, End, PartitionPlan};
use rowcall_common::{NodeStatus, limits};

use super::calls::{Break, Eval, Evaluator, FlowState, Slot, TaskResult, Verdict};
use super::cursors::PartitionsCursor;
use super::execution_log::Role;
use super::steps::{PartitionInfo, Series, rank, return_code};
use crate::plan::job::{Job, Language, Rules, Tag};
use crate::run::node::Phase;

impl Evaluator<'_> {
    /// The relations whose tasks are the partitions of `tag`.
    pub fn partition_slots(&self, tag: &Tag) -> Vec<Slot> {
        let steps = (0..).map_while(|number| self.job.nth_step(tag, number));
        steps.map(|step| self.slot(step.id(), "", Role::Partition)).collect()
    }

    pub fn partitioned(
        &mut self,
        tag: &Tag,
        begin: &Slot,
        end: &Slot,
        state: &mut FlowState,
    ) -> Eval<TaskResult> {
        let key = (self.cursors.pass, begin.step.clone());
        let mut cursor = match self.cursors.partitions.remove(&key) {
            Some(cursor) => cursor,
            None => PartitionsCursor {
                partitioning: self.values.clone().partitioning(tag)?,
                ended: None,
            },
        };
        let result = self.continue_partitioned(tag, (begin, end), &mut cursor, state);
        self.cursors.partitions.insert(key, cursor);
        result
    }

    fn continue_partitioned(
        &mut self,
        tag: &Tag,
        (begin, end): (&Slot, &Slot),
        PartitionsCursor { partitioning, ended }: &mut PartitionsCursor,
        state: &mut FlowState,
    ) -> Eval<TaskResult> {
        let around = |this: &Self, state: &FlowState, action| {
            let call = Call {
                step_properties: this.values.shared_properties(tag)?,
                listeners: this.values.inside(tag)?.listeners(tag)?,
                ..this.step_call(&[begin, end], state.floor, state, action)?
            };
            Ok((this.values.task(this.job.nth_step(tag, 0).unwrap_or(tag))?, call))
        };
        let begun = self.call(begin, state, |this, state| {
            let log = this.log();
            let since = log.latest(&begin.place).map_or(this.run.execution, |it| it.1.generation);
            let earlier = log.partitions(&begin.place, since).map(<[_]>::to_vec);
            around(this, state, Action::Begin(job::Begin { earlier, ..partitioning.begin.clone() }))
        })?;
        let Some(answer) = begun.answer.clone() else {
            let status = if rank(begun.status) == 0 { BatchStatus::Failed } else { begun.status };
            let message = Some(format!("{} gave no partitions", begin.place.0).into());
            return Ok(TaskResult { status, message: begun.message.clone().or(message), ..begun });
        };
        let step_id = begun.call.map_or(0, |index| index as u32 + 1);
        let (mut worst, mut step, mut partitions) = (begun.verdict(), answer.step.clone(), vec![]);
        if let Some(plan) = answer.plan.as_ref().filter(|_| worst.status == BatchStatus::Completed)
        {
            if ended.is_none() && plan.overrides {
                self.forget_earlier_partitions(tag);
            }
            if plan.partitions.is_empty() {
                let reason = answer.why_no_partitions.as_ref().map(|it| format!(": {it}"));
                let message = format!("it has no partitions{}", reason.unwrap_or_default());
                for slot in self.partition_slots(tag) {
                    self.show_ended(&slot, NodeStatus::Completed, &message);
                }
            }
            let ended = ended.get_or_insert_with(|| vec![None; plan.partitions.len()]);
            self.run_partitions(tag, plan, (step_id, &partitioning.collector), ended, state)?;
            let jobsum = self.sum_up(ended.iter().flatten(), &mut worst, &mut partitions);
            if self.job.language == Language::Xjcl {
                step.exit_status.get_or_insert(jobsum.to_string().into());
            }
        }
        let closed = self.call(end, state, |this, state| {
            let (analyzer, reducer) =
                (partitioning.analyzer.clone(), partitioning.begin.reducer.clone());
            let (status, error) = (worst.status, worst.message.clone());
            let outcome = End { analyzer, reducer, status, error, partitions };
            let (task, call) = around(this, state, Action::End(outcome))?;
            Ok((task, Call { step, step_id, ..call }))
        })?;
        if closed.is_fatal && !worst.is_fatal {
            return Ok(closed);
        }
        let status = if closed.call.is_none() { worst.status } else { closed.status };
        let message = worst.message.or(closed.message.clone());
        // An operator may have skipped an end that was under way, which undoes no partition's failure.
        let is_skipped = closed.answer.is_none() && self.values.rules != Rules::V1;
        let stands = (worst.is_fatal || is_skipped) && rank(status) == 0;
        let status = if stands { worst.status } else { status };
        Ok(closed.with_verdict(Verdict { status, message, ..worst }))
    }

    fn forget_earlier_partitions(&mut self, tag: &Tag) {
        let execution = self.run.execution;
        for slot in self.partition_slots(tag) {
            if self.log().latest_of(&slot.place.0).any(|call| call.execution < execution) {
                self.forget(&slot);
            }
        }
    }

    /// Runs the unfinished partitions, at most `threads` at a time, and waits for all of them.
    fn run_partitions(
        &mut self,
        tag: &Tag,
        plan: &PartitionPlan,
        (step_id, collector): (u32, &Option<Artifact>),
        ended: &mut [Option<Series>],
        state: &FlowState,
    ) -> Eval<()> {
        let first = usize::from(self.job.language == Language::Xjcl);
        let numbers = &format!("{first}..{}", (first + plan.partitions.len()) as i64 - 1).into();
        let threads = if plan.threads == 0 { usize::MAX } else { plan.threads };
        let mut busy = 0;
        for ((index, properties), ended) in (0..).zip(&plan.partitions).zip(ended) {
            if busy == threads.min(limits::JOB_THREADS) {
                break;
            }
            if ended.is_some() {
                continue;
            }
            if self.is_partition_running(tag, index) {
                busy += 1;
                continue;
            }
            let values = self.values.of_partition(properties);
            let mut own = FlowState { job: state.branch_context(), ..FlowState::default() };
            let partition = PartitionInfo { index, numbers, step_id, collector };
            match self.series(tag, &values, &mut own, Some(&partition)) {
                Ok(series) => *ended = Some(series),
                Err(Break::Waiting) => busy += 1,
                Err(Break::Over(verdict)) => {
                    let is_fatal = verdict.is_fatal && self.values.rules != Rules::V1;
                    let ran = TaskResult::of(verdict.status, None);
                    let ran = ran.with_verdict(Verdict { is_fatal, ..verdict });
                    *ended = Some(Series { ran: vec![ran], jobsum: None });
                }
            }
        }
        if busy > 0 { Err(Break::Waiting) } else { Ok(()) }
    }

    /// Whether the partition's task is still issued, so that evaluating it would only wait.
    fn is_partition_running(&self, tag: &Tag, index: u32) -> bool {
        let key = (self.cursors.pass, tag.id().into(), Some(index));
        let awaited = self.cursors.series.get(&key).and_then(|cursor| cursor.awaited);
        let item = awaited.and_then(|id| self.run.item(id, index));
        item.is_some_and(|item| item.phase == Phase::Issued)
    }

    /// Lists the partitions for the analyzer, and raises `worst` to the worst of their ends. Returns
    /// the highest return code.
    fn sum_up<'s>(
        &self,
        ended: impl Iterator<Item = &'s Series>,
        worst: &mut Verdict,
        partitions: &mut Vec<job::Partition>,
    ) -> i64 {
        let mut highest = None;
        for series in ended {
            let Some(last) = series.ran.last() else { continue };
            let exit_status = match Job::is_partitioned(self.job.header()) && rank(last.status) == 0
            {
                true => series.jobsum.unwrap_or(0).to_string().into(),
                false => last.exit_status(),
            };
            highest = highest.max(Some(return_code(&exit_status)));
            if last.verdict().rank() > worst.rank() {
                *worst = last.verdict();
            }
            // A partition that finished in an earlier execution was analyzed in that execution.
            let is_new = |index: usize| self.log().calls[index].execution == self.run.execution;
            let new = || series.ran.iter().filter(|it| it.call.map_or(rank(it.status) > 0, is_new));
            let answers = || new().filter_map(|ran| ran.answer.as_ref());
            partitions.extend(new().next().map(|_| job::Partition {
                batch_status: last.status,
                exit_status,
                metrics: answers().fold(job::Metrics::default(), |sum, it| sum + it.metrics),
                collected: answers().flat_map(|it| it.collected.iter().cloned()).collect(),
            }));
        }
        highest.unwrap_or(0)
    }
}
