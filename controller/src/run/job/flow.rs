//! A walk from a job's start: listeners, transitions, flows, splits and decisions.

use rowcall_common::job::{Action, BatchStatus, Call, Slate};
use rowcall_common::text::{self, quoted};
use rowcall_common::{Text, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::calls::{Break, Ran, Trail, Verdict, Walk, Walked};
use super::journal::{Entry, Role};
use super::steps::{rank, return_code};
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
        let walked = Values::new(job, &eventid, &params)
            .map_err(Break::from)
            .and_then(|values| Walk { run: self, job, values, now }.job(&mut trail));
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
            return verdict_of(self.body(trail));
        }
        let before = self.listen(BEGIN, Action::BeforeJob, BatchStatus::Started, trail)?;
        let verdict = verdict_of(before.require().and_then(|()| self.body(trail)))?;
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
            let listeners = walk.values.clone().listeners(&walk.job.root)?;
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
        let code = if Job::is_divided(root) {
            let ran = self.step(root, trail)?;
            ran.require().map(|()| return_code(&ran.exit_status()))?
        } else {
            let steps: Vec<_> = self.job.steps().collect();
            let series = self.series(&steps, &self.values.clone(), trail, None)?;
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
                }
                walked => return walked,
            }
        }
    }

    /// Follows the transitions of a job or a flow until one leads nowhere.
    fn sequence(&mut self, scope: &'a Tag, from: Option<Text>, trail: &mut Trail) -> Walked<()> {
        let mut next = from.or(scope.elements().next().map(|first| first.id().into()));
        let (mut source, mut reached) = (scope, FxHashSet::default());
        let elements: FxHashMap<_, _> = scope.elements().map(|it| (it.id(), it)).collect();
        while let Some(id) = next {
            let element = *elements.get(&*id).ok_or_else(|| source.flaw(scope.lacks(&id)))?;
            if !reached.insert(element.id()) {
                let cause =
                    format!("{} is reached a second time, and a job may not loop", quoted(&id));
                return Err(source.flaw(cause).into());
            }
            let mut error = Ok(());
            match &*element.name {
                "step" => {
                    let ran = self.step(element, trail)?;
                    error = ran.require();
                    if ran.status == BatchStatus::Stopped {
                        return error;
                    }
                }
                "decision" => self.decide(element, trail)?,
                "flow" => self.sequence(element, None, trail)?,
                _ => self.split(element, trail)?,
            }
            (source, next) = (element, self.transition(element, error, trail)?);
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
            return Err(Break::Over(Verdict { status, message: Some(message.into()), restart_at }));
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

    /// Walks all flows, and goes on only when each has ended.
    fn split(&mut self, split: &'a Tag, trail: &mut Trail) -> Walked<()> {
        let start =
            Trail { job: Slate { exit_status: None, ..trail.job.clone() }, ..trail.clone() };
        let (mut is_waiting, mut winner) = (false, None::<(Verdict, Option<Text>)>);
        trail.steps.clear();
        for flow in split.elements() {
            let mut own = start.clone();
            let walked = self
                .sequence(flow, None, &mut own)
                .and_then(|()| self.transition(flow, Ok(()), &mut own));
            match walked {
                Ok(_) => {}
                Err(Break::Waiting) => is_waiting = true,
                Err(Break::Over(verdict)) => {
                    if winner.as_ref().is_none_or(|(it, _)| rank(verdict.status) > rank(it.status))
                    {
                        winner = Some((verdict, own.job.exit_status));
                    }
                }
            }
            trail.steps.append(&mut own.steps);
            trail.floor = trail.floor.max(own.floor);
        }
        trail.exit_status = BatchStatus::Completed.as_str().into();
        match winner {
            _ if is_waiting => Err(Break::Waiting),
            None => Ok(()),
            Some((verdict, exit_status)) => {
                trail.job.exit_status = exit_status.or(trail.job.exit_status.take());
                Err(Break::Over(verdict))
            }
        }
    }
}
