//! A step on a walk: whether it runs again, and its partitions.

use rowcall_common::job::{self, Action, Artifact, BatchStatus, Call, End, PartitionPlan, Slate};
use rowcall_common::text::quoted;
use rowcall_common::{Text, path};

use super::calls::{Break, Ran, Slot, Trail, Walk, Walked};
use super::journal::Role;
use crate::plan::job::{BEGIN, END, Flaw, Job, Language, SUBJOBS, Tag, Values};

/// The partition that a walk is in.
pub(super) struct Share<'a> {
    index: u32,
    numbers: &'a Text,
    step_id: u32,
    collector: &'a Option<Artifact>,
}

/// The steps that ran one after another, as far as they came.
#[derive(Default)]
pub(super) struct Series {
    pub ran: Vec<Ran>,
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

impl Walk<'_> {
    /// Runs a step, or an xJCL job's subjobs, unless an earlier execution has completed it.
    pub fn step(&mut self, tag: &Tag, trail: &mut Trail) -> Walked<Ran> {
        let is_job = tag.name == "job";
        let id = if is_job { SUBJOBS } else { tag.id() };
        let steps: Vec<_> = if is_job { self.job.steps().collect() } else { vec![tag] };
        let mut slots = Vec::new();
        if Job::is_divided(tag) {
            slots.push(self.slot(id, BEGIN, Role::Begin));
            slots.extend(steps.iter().map(|step| self.slot(step.id(), "", Role::Partition)));
            slots.push(self.slot(id, END, Role::End));
        } else {
            slots.push(self.slot(id, "", Role::Step));
        }
        self.raise_floor(id, trail);
        let ran = match (self.admit(tag, &slots, trail)?, &slots[..]) {
            (Some(done), _) => done,
            (None, [begin, inner @ .., end]) => {
                self.divided(tag, &steps, (begin, inner, end), trail)?
            }
            (None, _) => self.plain(tag, &slots[0], &self.values.clone(), trail, None)?,
        };
        trail.exit_status = ran.exit_status();
        trail.steps =
            self.journal().latest(&slots[0].place).map(|(index, _)| index).into_iter().collect();
        Ok(ran)
    }

    pub fn raise_floor(&self, id: &str, trail: &mut Trail) {
        let redone = self.journal().redone.get(&*path::escape(id));
        trail.floor = trail.floor.max(redone.copied().unwrap_or(0));
    }

    /// Gives the earlier end of a step that does not run again.
    fn admit(&mut self, tag: &Tag, slots: &[Slot], trail: &Trail) -> Walked<Option<Ran>> {
        let (head, tail) = (&slots[0], &slots[slots.len() - 1]);
        if self.current(head).is_some() {
            return Ok(None);
        }
        let values = self.values.inside(tag)?;
        let is_stale =
            self.journal().latest(&head.place).is_some_and(|it| it.1.generation < trail.floor);
        // Skipping either end of a partitioned step skips it whole. The order of two such commands
        // must not matter, or a later walk would leave the course that an earlier one has taken.
        let skipped = self.skipped_in(head).map(|_| Ran::of(BatchStatus::Completed, None));
        let done = self.done_earlier(tail).or(skipped.clone());
        if done.is_some() && !is_stale && values.flag(tag, "allow-start-if-complete")? != Some(true)
        {
            return Ok(done);
        }
        if self.is_skipped_now(head) {
            return Ok(skipped);
        }
        self.may_start(head)?;
        let starts =
            self.journal().calls.iter().filter(|call| call.place == head.place).count() as u64;
        if let Some(limit) =
            values.number(tag, "start-limit", 0)?.filter(|it| (1..=starts).contains(it))
        {
            let cause =
                format!("the step {} has used up its start-limit of {limit}", quoted(tag.id()));
            return Err(tag.flaw(cause).into());
        }
        if done.is_some() || is_stale {
            slots.iter().for_each(|slot| self.forget(slot));
        }
        Ok(None)
    }

    /// A call for a step, with the persistent data that was last left at these slots.
    fn step_call(
        &self,
        slots: &[&Slot],
        since: u32,
        trail: &Trail,
        action: Action,
    ) -> Result<Call, Flaw> {
        let places: Vec<_> = slots.iter().map(|slot| &slot.place).collect();
        let mut call = Call { step_name: slots[0].step.clone(), ..self.blank(trail, action)? };
        if let Some((attempt, answer)) = self.journal().answers(&places, since).next() {
            (call.persistent, call.persistent_attempt) = (answer.persistent.clone(), *attempt);
        }
        Ok(call)
    }

    /// One task that does a step's work.
    fn plain(
        &mut self,
        tag: &Tag,
        slot: &Slot,
        values: &Values<'_>,
        trail: &mut Trail,
        share: Option<&Share<'_>>,
    ) -> Walked<Ran> {
        self.call(slot, trail, |walk, trail| {
            let parts = values.parts(tag)?;
            let generation = walk.journal().latest(&slot.place).map(|(_, call)| call.generation);
            let since = share.map_or(trail.floor, |_| generation.unwrap_or(walk.run.execution));
            let call = Call {
                step_id: share.map_or(0, |share| share.step_id),
                step_properties: parts.properties,
                listeners: parts.listeners,
                is_partition: share.is_some(),
                collector: share.and_then(|share| share.collector.clone()),
                ..walk.step_call(&[slot], since, trail, parts.action)?
            };
            Ok((parts.task, call))
        })
    }

    /// Runs steps in their order, each if its condition holds, until one does not complete.
    pub fn series(
        &mut self,
        steps: &[&Tag],
        values: &Values<'_>,
        trail: &mut Trail,
        share: Option<&Share<'_>>,
    ) -> Walked<Series> {
        let (mut series, mut codes) = (Series::default(), Vec::new());
        for step in steps {
            let code_of = |id: &str| codes.iter().find(|(it, _)| *it == id).map(|(_, code)| *code);
            let is_inside_step = share.is_some() && Job::is_divided(step);
            let mut slot = self.slot(step.id(), "", Role::Partition);
            if !is_inside_step && !values.clone().is_scheduled(step, &code_of)? {
                if share.is_none() {
                    self.raise_floor(step.id(), trail);
                    self.pass_over(&slot);
                }
                continue;
            }
            let ran = match share {
                None => self.step(step, trail)?,
                Some(share) => {
                    (slot.place.1, slot.numbers) = (share.index, Some(share.numbers.clone()));
                    match self.done_earlier(&slot).filter(|_| self.current(&slot).is_none()) {
                        Some(done) => done,
                        None => self.plain(step, &slot, values, trail, Some(share))?,
                    }
                }
            };
            let (code, status) = (return_code(&ran.exit_status()), ran.status);
            codes.push((step.id(), code));
            series.jobsum =
                series.jobsum.max(values.clone().counts_in_jobsum(step)?.then_some(code));
            series.ran.push(ran);
            if status != BatchStatus::Completed {
                break;
            }
        }
        Ok(series)
    }

    fn divided(
        &mut self,
        tag: &Tag,
        steps: &[&Tag],
        (begin, inner, end): (&Slot, &[Slot], &Slot),
        trail: &mut Trail,
    ) -> Walked<Ran> {
        let mut division = self.values.clone().division(tag)?;
        let around = |walk: &Self, trail: &Trail, action| {
            let call = Call {
                step_properties: walk.values.shared_properties(tag)?,
                listeners: walk.values.inside(tag)?.listeners(tag)?,
                ..walk.step_call(&[begin, end], trail.floor, trail, action)?
            };
            Ok((walk.values.task(steps[0])?, call))
        };
        let reducer = division.begin.reducer.clone();
        let begun = self.call(begin, trail, |walk, trail| {
            let journal = walk.journal();
            let places = [&begin.place];
            let since =
                journal.latest(&begin.place).map_or(walk.run.execution, |it| it.1.generation);
            let earlier = journal.answers(&places, since).find_map(|it| it.1.plan.as_ref());
            division.begin.earlier = earlier.map(|plan| plan.partitions.clone());
            around(walk, trail, Action::Begin(division.begin))
        })?;
        let Some(answer) = begun.answer.clone() else {
            let status = if rank(begun.status) == 0 { BatchStatus::Failed } else { begun.status };
            let message = Some(format!("{} gave no partitions", begin.place.0).into());
            return Ok(Ran { status, message: begun.message.clone().or(message), ..begun });
        };
        let step_id = begun.call.map_or(0, |index| index as u32 + 1);
        let (status, error) = (begun.status, begun.message);
        let mut outcome =
            End { analyzer: division.analyzer, reducer, status, error, partitions: Vec::new() };
        let mut step = answer.step.clone();
        if let Some(plan) = answer.plan.as_ref().filter(|_| status == BatchStatus::Completed) {
            let execution = self.run.execution;
            for slot in inner.iter().filter(|_| plan.overrides) {
                if self.journal().latest_of(&slot.place.0).any(|call| call.execution < execution) {
                    self.forget(slot);
                }
            }
            let jobsum =
                self.partitions(plan, steps, (step_id, &division.collector), trail, &mut outcome)?;
            if self.job.language == Language::Xjcl {
                step.exit_status.get_or_insert(jobsum.to_string().into());
            }
        }
        let (status, error) = (outcome.status, outcome.error.clone());
        let ended = self.call(end, trail, |walk, trail| {
            let (task, call) = around(walk, trail, Action::End(outcome))?;
            Ok((task, Call { step, step_id, ..call }))
        })?;
        let status = if ended.call.is_none() { status } else { ended.status };
        Ok(Ran { status, message: error.or(ended.message.clone()), ..ended })
    }

    /// Runs the unfinished partitions, so many at a time. Returns the highest return code.
    fn partitions(
        &mut self,
        plan: &PartitionPlan,
        steps: &[&Tag],
        (step_id, collector): (u32, &Option<Artifact>),
        trail: &Trail,
        outcome: &mut End,
    ) -> Walked<i64> {
        let first = usize::from(self.job.language == Language::Xjcl);
        let numbers = &format!("{first}..{}", (first + plan.partitions.len()) as i64 - 1).into();
        let (mut busy, mut highest) = (0, None);
        for (index, properties) in (0..).zip(&plan.partitions) {
            if busy > 0 && busy == plan.threads {
                break;
            }
            let values = self.values.of_partition(properties);
            let mut own =
                Trail { job: Slate { exit_status: None, ..trail.job.clone() }, ..Trail::default() };
            let share = Share { index, numbers, step_id, collector };
            let mut series = match self.series(steps, &values, &mut own, Some(&share)) {
                Ok(series) => series,
                Err(Break::Waiting) => {
                    busy += 1;
                    continue;
                }
                Err(Break::Over(verdict)) => {
                    let ran = Ran { message: verdict.message, ..Ran::of(verdict.status, None) };
                    Series { ran: vec![ran], jobsum: None }
                }
            };
            let Some(last) = series.ran.last().cloned() else { continue };
            let exit_status = match Job::is_divided(&self.job.root) && rank(last.status) == 0 {
                true => series.jobsum.unwrap_or(0).to_string().into(),
                false => last.exit_status(),
            };
            highest = highest.max(Some(return_code(&exit_status)));
            if rank(last.status) > rank(outcome.status) {
                (outcome.status, outcome.error) = (last.status, last.message);
            }
            // What finished in an earlier execution was analyzed in that.
            let is_new = |index: usize| self.journal().calls[index].execution == self.run.execution;
            series.ran.retain(|ran| ran.call.map_or(rank(ran.status) > 0, is_new));
            let answers = || series.ran.iter().filter_map(|ran| ran.answer.as_ref());
            outcome.partitions.extend((!series.ran.is_empty()).then(|| job::Partition {
                batch_status: last.status,
                exit_status,
                metrics: answers().fold(job::Metrics::default(), |sum, it| sum + it.metrics),
                collected: answers().flat_map(|it| it.collected.iter().cloned()).collect(),
            }));
        }
        if busy > 0 { Err(Break::Waiting) } else { Ok(highest.unwrap_or(0)) }
    }
}
