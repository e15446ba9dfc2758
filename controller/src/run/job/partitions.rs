//! A step in partitions, or an xJCL job in subjobs: its start, the partitions and its end.

use rowcall_common::job::{self, Action, Artifact, BatchStatus, Call, End, PartitionPlan, Slate};

use super::calls::{Break, Ran, Slot, Trail, Verdict, Walk, Walked};
use super::cursors::PartitionsCursor;
use super::journal::Role;
use super::steps::{Series, Share, rank, return_code};
use crate::plan::job::{Job, Language, Rules, Tag};
use crate::run::node::Phase;

impl Walk<'_> {
    /// The relations whose tasks are the partitions of `tag`.
    pub fn partition_slots(&self, tag: &Tag) -> Vec<Slot> {
        let steps = (0..).map_while(|number| self.job.nth_step(tag, number));
        steps.map(|step| self.slot(step.id(), "", Role::Partition)).collect()
    }

    pub fn divided(
        &mut self,
        tag: &Tag,
        begin: &Slot,
        end: &Slot,
        trail: &mut Trail,
    ) -> Walked<Ran> {
        let key = (self.cursors.pass, begin.step.clone());
        let mut cursor = match self.cursors.partitions.remove(&key) {
            Some(cursor) => cursor,
            None => PartitionsCursor::new(self.values.clone().division(tag)?),
        };
        let walked = self.continue_divided(tag, (begin, end), &mut cursor, trail);
        self.cursors.partitions.insert(key, cursor);
        walked
    }

    fn continue_divided(
        &mut self,
        tag: &Tag,
        (begin, end): (&Slot, &Slot),
        PartitionsCursor { division, ended }: &mut PartitionsCursor,
        trail: &mut Trail,
    ) -> Walked<Ran> {
        let around = |walk: &Self, trail: &Trail, action| {
            let call = Call {
                step_properties: walk.values.shared_properties(tag)?,
                listeners: walk.values.inside(tag)?.listeners(tag)?,
                ..walk.step_call(&[begin, end], trail.floor, trail, action)?
            };
            Ok((walk.values.task(walk.job.nth_step(tag, 0).unwrap_or(tag))?, call))
        };
        let begun = self.call(begin, trail, |walk, trail| {
            let journal = walk.journal();
            let places = [&begin.place];
            let since =
                journal.latest(&begin.place).map_or(walk.run.execution, |it| it.1.generation);
            let earlier = journal.answers(&places, since).find_map(|it| it.1.plan.as_ref());
            let earlier = earlier.map(|plan| plan.partitions.clone());
            around(walk, trail, Action::Begin(job::Begin { earlier, ..division.begin.clone() }))
        })?;
        let Some(answer) = begun.answer.clone() else {
            let status = if rank(begun.status) == 0 { BatchStatus::Failed } else { begun.status };
            let message = Some(format!("{} gave no partitions", begin.place.0).into());
            return Ok(Ran { status, message: begun.message.clone().or(message), ..begun });
        };
        let step_id = begun.call.map_or(0, |index| index as u32 + 1);
        let (mut worst, mut step, mut partitions) = (begun.verdict(), answer.step.clone(), vec![]);
        if let Some(plan) = answer.plan.as_ref().filter(|_| worst.status == BatchStatus::Completed)
        {
            if ended.is_none() && plan.overrides {
                self.forget_earlier_partitions(tag);
            }
            if plan.partitions.is_empty() {
                for slot in self.partition_slots(tag) {
                    self.show_without_partitions(&slot, answer.why_no_partitions.as_deref());
                }
            }
            let ended = ended.get_or_insert_with(|| vec![None; plan.partitions.len()]);
            self.run_partitions(tag, plan, (step_id, &division.collector), ended, trail)?;
            let jobsum = self.sum_up(ended.iter().flatten(), &mut worst, &mut partitions);
            if self.job.language == Language::Xjcl {
                step.exit_status.get_or_insert(jobsum.to_string().into());
            }
        }
        let closed = self.call(end, trail, |walk, trail| {
            let (analyzer, reducer) = (division.analyzer.clone(), division.begin.reducer.clone());
            let (status, error) = (worst.status, worst.message.clone());
            let outcome = End { analyzer, reducer, status, error, partitions };
            let (task, call) = around(walk, trail, Action::End(outcome))?;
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
            if self.journal().latest_of(&slot.place.0).any(|call| call.execution < execution) {
                self.forget(&slot);
            }
        }
    }

    /// Runs the partitions that have not ended, so many at a time, and waits for all of them.
    fn run_partitions(
        &mut self,
        tag: &Tag,
        plan: &PartitionPlan,
        (step_id, collector): (u32, &Option<Artifact>),
        ended: &mut [Option<Series>],
        trail: &Trail,
    ) -> Walked<()> {
        let first = usize::from(self.job.language == Language::Xjcl);
        let numbers = &format!("{first}..{}", (first + plan.partitions.len()) as i64 - 1).into();
        let mut busy = 0;
        for ((index, properties), ended) in (0..).zip(&plan.partitions).zip(ended) {
            if busy > 0 && busy == plan.threads {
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
            let mut own =
                Trail { job: Slate { exit_status: None, ..trail.job.clone() }, ..Trail::default() };
            let share = Share { index, numbers, step_id, collector };
            match self.series(tag, &values, &mut own, Some(&share)) {
                Ok(series) => *ended = Some(series),
                Err(Break::Waiting) => busy += 1,
                Err(Break::Over(verdict)) => {
                    let is_fatal = verdict.is_fatal && self.values.rules != Rules::V1;
                    let ran = Ran::of(verdict.status, None);
                    let ran = ran.with_verdict(Verdict { is_fatal, ..verdict });
                    *ended = Some(Series { ran: vec![ran], jobsum: None });
                }
            }
        }
        if busy > 0 { Err(Break::Waiting) } else { Ok(()) }
    }

    /// Whether the partition's task is still out, so that a walk through it would only wait.
    fn is_partition_running(&self, tag: &Tag, index: u32) -> bool {
        let key = (self.cursors.pass, tag.id().into(), Some(index));
        let awaited = self.cursors.series.get(&key).and_then(|cursor| cursor.awaited);
        let item = awaited.and_then(|id| self.run.node(id)?.inner.items.get(&index));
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
            let exit_status = match Job::is_divided(self.job.header()) && rank(last.status) == 0 {
                true => series.jobsum.unwrap_or(0).to_string().into(),
                false => last.exit_status(),
            };
            highest = highest.max(Some(return_code(&exit_status)));
            if last.verdict().rank() > worst.rank() {
                *worst = last.verdict();
            }
            // What finished in an earlier execution was analyzed in that.
            let is_new = |index: usize| self.journal().calls[index].execution == self.run.execution;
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
