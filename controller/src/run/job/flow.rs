//! A walk from a job's start: listeners, transitions, flows, splits and decisions.

use std::ops::Range;

use rowcall_common::job::{Action, BatchStatus, Call, Slate};
use rowcall_common::text::{self, quoted};
use rowcall_common::{Text, Timestamp};
use rustc_hash::FxHashSet;
use wildmatch::WildMatch;

use super::calls::{Break, Ran, Trail, Verdict, Walk, Walked};
use super::cursors::{FlowEnd, SequenceCursor, SplitCursor};
use super::journal::{Entry, Role};
use super::steps::return_code;
use crate::plan::job::{BEGIN, END, Job, Language, Tag, Values};
use crate::run::{Halt, ROOT, Run};

/// xJCL's return codes for a job that has not run its course.
pub(super) const SUSPENDED: &str = "-4";
const CANCELLED: &str = "-8";
const FORCIBLY_CANCELLED: &str = "-10";
const RESTARTABLE: &str = "-12";
const EXECUTION_FAILED: &str = "-14";

impl Run {
    /// Starts what the job can start. Returns whether it is over, but for finally nodes.
    pub(in crate::run) fn walk_job(&mut self, now: Timestamp) -> bool {
        let (plan, eventid) = (self.plan.clone(), self.identity.eventid.clone());
        let (Some(job), Some(journal)) = (&plan.root().job, &self.job) else { return true };
        let (params, mut trail) = (journal.params(), Trail::default());
        let rules = journal.rules();
        let Some(mut cursors) = self.take_cursors() else { return false };
        let walked =
            Values::new(job, rules, &eventid, &params).map_err(Break::from).and_then(|values| {
                Walk { run: self, job, values, cursors: &mut cursors, now }.job(&mut trail)
            });
        self.keep_cursors(cursors, matches!(walked, Err(Break::Waiting)));
        let verdict = match walked {
            Ok(verdict) | Err(Break::Over(verdict)) => verdict,
            Err(Break::Waiting) => return false,
        };
        if self.scope(ROOT).running > 0 {
            return false;
        }
        let halt = match verdict.status {
            BatchStatus::Failed => Some(Halt::Failure),
            BatchStatus::Stopped => Some(Halt::Stop),
            _ => None,
        };
        if self.halt.is_none() {
            (self.halt, self.message) =
                (halt, halt.and(verdict.message).map(|it| text::message(&it)));
        }
        let exit_status = match (job.language, self.halt) {
            (Language::Xjcl, Some(halt)) => Some(self.system_code(halt).into()),
            _ => trail.job.exit_status,
        };
        let (restart_at, floor) = (verdict.restart_at, trail.floor);
        self.journal_mut().add(Entry::Verdict { exit_status, restart_at, floor });
        true
    }

    fn system_code(&self, halt: Halt) -> &'static str {
        let calls = self.job.iter().flat_map(|journal| &journal.calls);
        let mut failed = calls.filter(|it| {
            it.execution == self.execution && matches!(it.end, Some((BatchStatus::Failed, _)))
        });
        match failed.next() {
            _ if halt == Halt::Stop => CANCELLED,
            Some(call) if call.killed => FORCIBLY_CANCELLED,
            Some(call) if call.answer.as_ref().is_some_and(|it| it.1.uninitialised) => {
                EXECUTION_FAILED
            }
            _ => RESTARTABLE,
        }
    }
}

/// The verdict of a walk that has nothing left to wait for.
fn verdict_of(walked: Walked<()>) -> Walked<Verdict> {
    match walked {
        Ok(()) => Ok(Verdict::new(BatchStatus::Completed, None)),
        Err(Break::Over(verdict)) => Ok(verdict),
        Err(Break::Waiting) => Err(Break::Waiting),
    }
}

impl<'a> Walk<'a> {
    fn job(&mut self, trail: &mut Trail) -> Walked<Verdict> {
        self.raise_floor("", trail);
        if !self.job.has_listeners() {
            return verdict_of(self.body(trail)).map(|it| self.run.require_lost_steps(it));
        }
        let before = self.listen(BEGIN, Action::BeforeJob, BatchStatus::Started, trail)?;
        let verdict = verdict_of(before.require().and_then(|()| self.body(trail)))?;
        let verdict = self.run.require_lost_steps(verdict);
        // No server has claimed it, so perhaps none would claim its counterpart.
        if before.status == BatchStatus::Stopped && before.answer.is_none() {
            return Ok(verdict);
        }
        let status = match self.run.halt {
            Some(Halt::Failure) => BatchStatus::Failed,
            Some(Halt::Stop) => BatchStatus::Stopped,
            None => verdict.status,
        };
        let after = self.listen(END, Action::AfterJob, status, trail)?;
        if verdict.status != BatchStatus::Failed {
            after.require()?;
        }
        Ok(verdict)
    }

    fn listen(
        &mut self,
        key: &str,
        action: Action,
        job_status: BatchStatus,
        trail: &mut Trail,
    ) -> Walked<Ran> {
        self.call(&self.slot("", key, Role::Other), trail, |walk, trail| {
            let listeners = walk.values.clone().listeners(walk.job.header())?;
            let task = listeners.first().map(|it| it.name.clone()).unwrap_or_default();
            Ok((task, Call { listeners, job_status, ..walk.blank(trail, action)? }))
        })
    }

    fn body(&mut self, trail: &mut Trail) -> Walked<()> {
        let root = &self.job.root;
        if self.job.language == Language::Jsl {
            let [.., last, this] = &self.journal().executions[..] else {
                return self.sequence(root, None, trail);
            };
            if self.journal().redone.values().any(|it| *it == this.number) {
                return self.seek_target(trail);
            }
            let from = last.restart_at.clone();
            if from.is_some() {
                trail.floor = trail.floor.max(last.floor);
            }
            return self.sequence(root, from, trail);
        }
        let header = self.job.header();
        let code = if Job::is_divided(header) {
            let ran = self.step(header, trail)?;
            ran.require().map(|()| return_code(&ran.exit_status()))?
        } else {
            let series = self.series(header, &self.values.clone(), trail, None)?;
            series.ran.iter().try_for_each(Ran::require).map(|()| series.jobsum.unwrap_or(0))?
        };
        trail.job.exit_status = Some(code.to_string().into());
        Ok(())
    }

    /// Walks from the top to the step that a restart has named, and on from there. On the way to it,
    /// a `<stop>` at which an earlier execution ended leads straight to its `restart`.
    fn seek_target(&mut self, trail: &mut Trail) -> Walked<()> {
        let earlier = self.journal().executions.iter().filter(|it| it.number < self.run.execution);
        let mut behind_stops: FxHashSet<_> =
            earlier.filter_map(|it| it.restart_at.clone()).collect();
        let mut from = None;
        loop {
            match self.sequence(&self.job.root, from, trail) {
                Err(Break::Over(Verdict { restart_at: Some(step), .. }))
                    if trail.floor < self.run.execution && behind_stops.remove(&step) =>
                {
                    (from, trail.job.exit_status) = (Some(step), None);
                    self.cursors.pass += 1;
                }
                walked => return walked,
            }
        }
    }

    /// Follows the transitions of a job or a flow until one leads nowhere.
    fn sequence(&mut self, scope: &'a Tag, from: Option<Text>, trail: &mut Trail) -> Walked<()> {
        let key = (self.cursors.pass, Text::from(scope.id()));
        let mut cursor = self.cursors.sequences.remove(&key).unwrap_or_else(|| SequenceCursor {
            next: from.or_else(|| scope.elements().next().map(|first| first.id().into())),
            trail: trail.clone(),
            ..SequenceCursor::default()
        });
        trail.clone_from(&cursor.trail);
        let walked = self.follow(scope, &mut cursor, trail);
        self.cursors.sequences.insert(key, cursor);
        walked
    }

    /// Moves the cursor behind each element from which a transition leads on.
    fn follow(
        &mut self,
        scope: &'a Tag,
        cursor: &mut SequenceCursor,
        trail: &mut Trail,
    ) -> Walked<()> {
        while let Some(id) = cursor.next.clone() {
            let source = cursor.source.as_ref().and_then(|id| self.job.element(scope, id));
            let source = source.unwrap_or(scope);
            let element = self.job.element(scope, &id);
            let element = element.ok_or_else(|| source.flaw(scope.lacks(&id)))?;
            if cursor.passed.contains(&id) {
                let cause =
                    format!("{} is reached a second time, and a job may not loop", quoted(&id));
                return Err(source.flaw(cause).into());
            }
            let mut error = Ok(());
            match &*element.name {
                "step" => {
                    let ran = self.step(element, trail)?;
                    error = ran.require();
                    if ran.status == BatchStatus::Stopped || ran.is_fatal {
                        return error;
                    }
                }
                "decision" => self.decide(element, trail)?,
                "flow" => self.sequence(element, None, trail)?,
                _ => self.split(element, trail)?,
            }
            cursor.next = self.transition(element, error, trail)?;
            cursor.trail.clone_from(trail);
            cursor.passed.insert(id.clone());
            cursor.source = Some(id);
        }
        Ok(())
    }

    /// `error` is what follows if no transition matches.
    fn transition(
        &self,
        element: &Tag,
        error: Walked<()>,
        trail: &mut Trail,
    ) -> Walked<Option<Text>> {
        let values = self.values.inside(element)?;
        for tag in element.transitions() {
            if !WildMatch::new(&values.text(tag, "on")?).matches(&trail.exit_status) {
                continue;
            }
            let status = match &*tag.name {
                "next" => return Ok(Some(values.word(tag, "to")?.unwrap_or_default())),
                "end" => BatchStatus::Completed,
                "fail" => BatchStatus::Failed,
                _ => BatchStatus::Stopped,
            };
            let cause = match error {
                Err(Break::Over(Verdict { message: Some(cause), .. })) => {
                    format!(", after {cause}")
                }
                _ => String::new(),
            };
            let (name, id, exit_status) = (&tag.name, element.id(), quoted(&trail.exit_status));
            let message =
                format!("the <{name}> of {id} matches the exit status {exit_status}{cause}");
            let given = Some(values.text(tag, "exit-status")?).filter(|it| !it.is_empty());
            trail.job.exit_status = given.or(trail.job.exit_status.take());
            let restart_at = values.word(tag, "restart")?;
            return Err(Break::Over(Verdict {
                restart_at,
                ..Verdict::new(status, Some(message.into()))
            }));
        }
        error?;
        Ok(values.word(element, "next")?)
    }

    fn decide(&mut self, tag: &Tag, trail: &mut Trail) -> Walked<()> {
        self.raise_floor(tag.id(), trail);
        let slot = self.slot(tag.id(), "", Role::Other);
        // A decider runs in each execution, so no mark of an earlier one may answer for it.
        if self.current(&slot).is_none() && self.journal().latest(&slot.place).is_some() {
            self.may_start(&slot)?;
            self.forget(&slot);
        }
        let ran = self.call(&slot, trail, |walk, trail| {
            let mut parts = walk.values.parts(tag)?;
            if let Action::Decide(_, steps) = &mut parts.action {
                steps.extend(
                    trail.steps.iter().map(|call| walk.journal().step_execution(*call, true)),
                );
            }
            Ok((
                parts.task,
                Call { step_name: tag.id().into(), ..walk.blank(trail, parts.action)? },
            ))
        })?;
        ran.require()?;
        trail.exit_status = ran.exit_status();
        trail.job.exit_status = Some(ran.exit_status());
        Ok(())
    }

    /// Walks the flows that have news, and goes on only when all have ended.
    fn split(&mut self, split: &'a Tag, trail: &mut Trail) -> Walked<()> {
        let key = (self.cursors.pass, Text::from(split.id()));
        let (mut cursor, due) = match self.cursors.splits.remove(&key) {
            Some(cursor) => {
                let due = cursor.flows_with(&self.cursors.changed);
                (cursor, due)
            }
            None => {
                let flows: Vec<_> = split.elements().map(|flow| self.extent(flow)).collect();
                let due = (0..flows.len()).collect();
                (SplitCursor::new(flows), due)
            }
        };
        for index in due {
            let Some(flow) = self.job.element(split, cursor.flow_id(index)) else { continue };
            let job = Slate { exit_status: None, ..trail.job.clone() };
            let mut own = Trail { job, ..trail.clone() };
            let walked = self
                .sequence(flow, None, &mut own)
                .and_then(|()| self.transition(flow, Ok(()), &mut own));
            match walked {
                Ok(_) => cursor.end_flow(index, FlowEnd { trail: own, verdict: None }),
                Err(Break::Over(it)) => {
                    cursor.end_flow(index, FlowEnd { trail: own, verdict: Some(it) })
                }
                Err(Break::Waiting) => {}
            }
        }
        let walked = cursor.ends().map_or(Err(Break::Waiting), |ends| join(ends, trail));
        self.cursors.splits.insert(key, cursor);
        walked
    }

    /// A flow's id, and the positions of its relations, which stand in the document's order.
    fn extent(&self, flow: &Tag) -> (Text, Range<u32>) {
        let mut steps = flow.descendants().filter(|it| matches!(&*it.name, "step" | "decision"));
        let position = |step: &Tag, suffix| {
            let suffix = if Job::is_divided(step) { suffix } else { "" };
            self.slot(step.id(), suffix, Role::Other).id.position
        };
        let positions = steps
            .next()
            .map(|first| position(first, BEGIN)..position(steps.last().unwrap_or(first), END) + 1);
        (flow.id().into(), positions.unwrap_or_default())
    }
}

/// Takes together how the flows of a split have ended.
fn join<'c>(ends: impl Iterator<Item = &'c FlowEnd>, trail: &mut Trail) -> Walked<()> {
    let mut winner = None::<(&Verdict, &Trail)>;
    trail.steps.clear();
    for FlowEnd { trail: own, verdict } in ends {
        if let Some(verdict) = verdict
            && winner.is_none_or(|(it, _)| verdict.rank() > it.rank())
        {
            winner = Some((verdict, own));
        }
        trail.steps.extend(&own.steps);
        trail.floor = trail.floor.max(own.floor);
    }
    trail.exit_status = BatchStatus::Completed.as_str().into();
    let Some((verdict, own)) = winner else { return Ok(()) };
    trail.job.exit_status = own.job.exit_status.clone().or(trail.job.exit_status.take());
    Err(Break::Over(verdict.clone()))
}
