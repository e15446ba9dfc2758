//! A step on a walk: whether it runs again, and xJCL's steps in their order.

use rowcall_common::job::{Action, Artifact, BatchStatus, Call};
use rowcall_common::text::quoted;
use rowcall_common::{Text, path};

use super::calls::{Ran, Slot, Trail, Walk, Walked};
use super::cursors::SeriesCursor;
use super::journal::Role;
use super::skips::step_id;
use crate::plan::job::{BEGIN, END, Flaw, Job, Rules, Tag, Values};

/// The partition that a walk is in.
pub(super) struct Share<'a> {
    pub index: u32,
    pub numbers: &'a Text,
    pub step_id: u32,
    pub collector: &'a Option<Artifact>,
}

/// The steps that ran one after another, as far as they came.
#[derive(Clone, Default)]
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
        let id = step_id(tag);
        let (head, tail) = match Job::is_divided(tag) {
            true => (self.slot(id, BEGIN, Role::Begin), Some(self.slot(id, END, Role::End))),
            false => (self.slot(id, "", Role::Step), None),
        };
        self.raise_floor(id, trail);
        let ran = match (self.admit(tag, &head, tail.as_ref(), trail)?, &tail) {
            (Some(done), _) => done,
            (None, Some(end)) => self.divided(tag, &head, end, trail)?,
            (None, None) => self.plain(tag, &head, &self.values.clone(), trail, None)?,
        };
        trail.exit_status = ran.exit_status();
        trail.steps = Vec::from_iter(self.journal().latest(&head.place).map(|(index, _)| index));
        Ok(ran)
    }

    pub fn raise_floor(&self, id: &str, trail: &mut Trail) {
        let redone = self.journal().redone.get(&*path::escape(id));
        trail.floor = trail.floor.max(redone.copied().unwrap_or(0));
    }

    /// Gives the earlier end of a step that does not run again.
    /// Only a step in partitions has a `tail`.
    fn admit(
        &mut self,
        tag: &Tag,
        head: &Slot,
        tail: Option<&Slot>,
        trail: &Trail,
    ) -> Walked<Option<Ran>> {
        if self.current(head).is_some() {
            return Ok(None);
        }
        let values = self.values.inside(tag)?;
        let is_stale =
            self.journal().latest(&head.place).is_some_and(|it| it.1.generation < trail.floor);
        // Skipping the start of a partitioned step skips it whole. A skip of its end as well must
        // change nothing, or a later walk would leave the course that an earlier one has taken.
        let skipped = self.skipped_in(head).map(|_| Ran::of(BatchStatus::Completed, None));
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
        let starts = self.journal().calls_at(&head.place).len() as u64;
        if let Some(limit) =
            values.number(tag, "start-limit", 0)?.filter(|it| (1..=starts).contains(it))
        {
            let cause =
                format!("the step {} has used up its start-limit of {limit}", quoted(tag.id()));
            return Err(tag.flaw(cause).into());
        }
        if done.is_some() || is_stale {
            self.forget(head);
            if let Some(tail) = tail {
                self.partition_slots(tag).iter().chain([tail]).for_each(|slot| self.forget(slot));
            }
        }
        Ok(None)
    }

    /// Whether this end of a partitioned step stands for all of it. One that an operator has skipped
    /// does not while partitions are unfinished, unless the step has never started.
    fn ends_step(&self, tag: &Tag, head: &Slot, end: &Ran) -> bool {
        end.answer.as_ref().is_some_and(|it| it.status == Some(BatchStatus::Completed))
            || self.values.rules == Rules::V1
            || self.journal().calls_at(&head.place).is_empty()
            || self.run.unfinished_partitions(tag).is_empty()
    }

    /// A call for a step, with the persistent data that was last left at these slots.
    pub fn step_call(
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

    /// Runs the steps of `tag` in their order, each if its condition holds, until one does not
    /// complete.
    pub fn series(
        &mut self,
        tag: &Tag,
        values: &Values<'_>,
        trail: &mut Trail,
        share: Option<&Share<'_>>,
    ) -> Walked<Series> {
        let key = (self.cursors.pass, Text::from(tag.id()), share.map(|share| share.index));
        let cursor = self.cursors.series.remove(&key);
        let mut cursor =
            cursor.unwrap_or_else(|| SeriesCursor { trail: trail.clone(), ..Default::default() });
        trail.clone_from(&cursor.trail);
        let walked = self.continue_series(tag, values, &mut cursor, trail, share);
        let series = walked.map(|()| cursor.series.clone());
        self.cursors.series.insert(key, cursor);
        series
    }

    fn continue_series(
        &mut self,
        tag: &Tag,
        values: &Values<'_>,
        cursor: &mut SeriesCursor,
        trail: &mut Trail,
        share: Option<&Share<'_>>,
    ) -> Walked<()> {
        let job = self.job;
        while cursor.series.ran.last().is_none_or(|ran| ran.status == BatchStatus::Completed)
            && let Some(step) = job.nth_step(tag, cursor.next)
        {
            let code_of = |id: &str| cursor.codes.get(id).copied();
            let is_inside_step = share.is_some() && Job::is_divided(step);
            let mut slot = self.slot(step.id(), "", Role::Partition);
            if is_inside_step || values.clone().is_scheduled(step, &code_of)? {
                let ran = match share {
                    None => self.step(step, trail)?,
                    Some(share) => {
                        (slot.place.1, slot.numbers) = (share.index, Some(share.numbers.clone()));
                        cursor.awaited = Some(slot.id);
                        match self.done_earlier(&slot).filter(|_| self.current(&slot).is_none()) {
                            Some(done) => done,
                            None => self.plain(step, &slot, values, trail, Some(share))?,
                        }
                    }
                };
                let code = return_code(&ran.exit_status());
                let counted = values.clone().counts_in_jobsum(step)?.then_some(code);
                cursor.codes.insert(step.id().into(), code);
                cursor.series.jobsum = cursor.series.jobsum.max(counted);
                cursor.series.ran.push(ran);
            } else if share.is_none() {
                self.raise_floor(step.id(), trail);
                self.pass_over(&slot);
            }
            cursor.next += 1;
            cursor.trail.clone_from(trail);
        }
        Ok(())
    }
}
