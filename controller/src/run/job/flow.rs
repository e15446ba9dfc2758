//! Evaluates a job from its start: listeners, transitions, flows, splits and decisions.

use std::ops::Range;

use rowcall_common::job::{Action, BatchStatus, Call};
use rowcall_common::text::{self, quoted};
use rowcall_common::{Text, Timestamp};
use rustc_hash::FxHashSet;
use wildmatch::WildMatch;

use super::calls::{Break, Eval, Evaluator, FlowState, TaskResult, Verdict};
use super::cursors::{FlowEnd, SequenceCursor, SplitCursor};
use super::execution_log::{ExecutionEnd, LogEntry, Role};
use super::steps::return_code;
use crate::plan::job::{BEGIN, END, Job, Language, Resolver, Tag};
use crate::run::{Halt, ROOT, Run};

/// xJCL's return codes for a job that has not run its course.
pub(super) const SUSPENDED: &str = "-4";
const CANCELLED: &str = "-8";
const FORCIBLY_CANCELLED: &str = "-10";
const RESTARTABLE: &str = "-12";
const EXECUTION_FAILED: &str = "-14";

impl Run {
    /// Starts what the job can start. Returns whether only finally nodes are left.
    pub(super) fn evaluate_job(&mut self, now: Timestamp) -> bool {
        let (plan, eventid) = (self.plan.clone(), self.identity.eventid.clone());
        let Some(job) = &plan.root().job else { return true };
        let (params, rules, mut state) =
            (self.log().params(), self.log().rules(), FlowState::default());
        let Some(mut cursors) = self.take_cursors() else { return false };
        let result =
            Resolver::new(job, rules, &eventid, &params).map_err(Break::from).and_then(|values| {
                Evaluator { run: self, job, values, cursors: &mut cursors, now }.job(&mut state)
            });
        self.keep_cursors(cursors, matches!(result, Err(Break::Waiting)));
        let (Ok(verdict) | Err(Break::Over(verdict))) = result else { return false };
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
            (Language::Xjcl, Some(halt)) => Some(self.xjcl_return_code(halt).into()),
            _ => state.job.exit_status,
        };
        let (restart_at, floor) = (verdict.restart_at, state.floor);
        self.append(LogEntry::Verdict(ExecutionEnd { exit_status, restart_at, floor }));
        true
    }

    fn xjcl_return_code(&self, halt: Halt) -> &'static str {
        let mut failed = self.log().calls.iter().filter(|it| {
            it.execution == self.execution && matches!(it.end, Some((BatchStatus::Failed, _)))
        });
        match failed.next() {
            _ if halt == Halt::Stop => CANCELLED,
            Some(call) if call.killed => FORCIBLY_CANCELLED,
            Some(call) if call.is_uninitialised() => EXECUTION_FAILED,
            _ => RESTARTABLE,
        }
    }
}

/// The verdict of an evaluation that has nothing left to wait for.
fn verdict_of(result: Eval<()>) -> Eval<Verdict> {
    match result {
        Ok(()) => Ok(Verdict::new(BatchStatus::Completed, None)),
        Err(Break::Over(verdict)) => Ok(verdict),
        Err(Break::Waiting) => Err(Break::Waiting),
    }
}

impl<'a> Evaluator<'a> {
    fn job(&mut self, state: &mut FlowState) -> Eval<Verdict> {
        self.raise_floor("", state);
        if !self.job.has_listeners() {
            return verdict_of(self.body(state)).map(|it| self.run.require_lost_steps(it));
        }
        let before = self.call_listeners(BEGIN, Action::BeforeJob, BatchStatus::Started, state)?;
        let verdict = verdict_of(before.require().and_then(|()| self.body(state)))?;
        let verdict = self.run.require_lost_steps(verdict);
        // No server has claimed the opening listeners, so perhaps none would claim the closing
        // ones.
        if before.status == BatchStatus::Stopped && before.answer.is_none() {
            return Ok(verdict);
        }
        let status = match self.run.halt {
            Some(Halt::Failure) => BatchStatus::Failed,
            Some(Halt::Stop) => BatchStatus::Stopped,
            None => verdict.status,
        };
        let after = self.call_listeners(END, Action::AfterJob, status, state)?;
        if verdict.status != BatchStatus::Failed {
            after.require()?;
        }
        Ok(verdict)
    }

    fn call_listeners(
        &mut self,
        key: &str,
        action: Action,
        job_status: BatchStatus,
        state: &mut FlowState,
    ) -> Eval<TaskResult> {
        self.call(&self.slot("", key, Role::Other), state, |this, state| {
            let listeners = this.values.clone().listeners(this.job.header())?;
            let task = listeners.first().map(|it| it.name.clone()).unwrap_or_default();
            Ok((task, Call { listeners, job_status, ..this.new_call(state, action)? }))
        })
    }

    fn body(&mut self, state: &mut FlowState) -> Eval<()> {
        let root = &self.job.root;
        if self.job.language == Language::Jsl {
            let [.., last, this] = &self.log().executions[..] else {
                return self.sequence(root, None, state);
            };
            if self.log().redone.values().any(|it| *it == this.number) {
                return self.seek_target(state);
            }
            let from = last.ending.restart_at.clone();
            if from.is_some() {
                state.floor = state.floor.max(last.ending.floor);
            }
            return self.sequence(root, from, state);
        }
        let header = self.job.header();
        let code = if Job::is_partitioned(header) {
            let ran = self.step(header, state)?;
            ran.require().map(|()| return_code(&ran.exit_status()))?
        } else {
            let series = self.series(header, &self.values.clone(), state, None)?;
            series.ran.iter().try_for_each(TaskResult::require)?;
            series.jobsum.unwrap_or(0)
        };
        state.job.exit_status = Some(code.to_string().into());
        Ok(())
    }

    /// Evaluates from the top to the step that a restart has named, and on from there. On the way,
    /// a `<stop>` at which an earlier execution ended leads straight to its `restart`.
    fn seek_target(&mut self, state: &mut FlowState) -> Eval<()> {
        let earlier = self.log().executions.iter().filter(|it| it.number < self.run.execution);
        let mut behind_stops: FxHashSet<_> =
            earlier.filter_map(|it| it.ending.restart_at.clone()).collect();
        let mut from = None;
        loop {
            match self.sequence(&self.job.root, from, state) {
                Err(Break::Over(Verdict { restart_at: Some(step), .. }))
                    if state.floor < self.run.execution && behind_stops.remove(&step) =>
                {
                    (from, state.job.exit_status) = (Some(step), None);
                    self.cursors.pass += 1;
                }
                result => return result,
            }
        }
    }

    /// Follows the transitions of a job or a flow until one leads nowhere.
    fn sequence(&mut self, scope: &'a Tag, from: Option<Text>, state: &mut FlowState) -> Eval<()> {
        let key = (self.cursors.pass, Text::from(scope.id()));
        let mut cursor = self.cursors.sequences.remove(&key).unwrap_or_else(|| SequenceCursor {
            next: from.or_else(|| scope.elements().next().map(|first| first.id().into())),
            state: state.clone(),
            ..SequenceCursor::default()
        });
        state.clone_from(&cursor.state);
        let result = self.follow(scope, &mut cursor, state);
        self.cursors.sequences.insert(key, cursor);
        result
    }

    /// Advances the cursor past each element from which a transition leads on.
    fn follow(
        &mut self,
        scope: &'a Tag,
        cursor: &mut SequenceCursor,
        state: &mut FlowState,
    ) -> Eval<()> {
        while let Some(id) = cursor.next.clone() {
            let source = cursor.source.as_ref().and_then(|id| self.job.element(scope, id));
            let source = source.unwrap_or(scope);
            let element = self.job.element(scope, &id);
            let element = element.ok_or_else(|| source.error(scope.lacks(&id)))?;
            if cursor.passed.contains(&id) {
                let cause =
                    format!("{} is reached a second time, and a job may not loop", quoted(&id));
                return Err(source.error(cause).into());
            }
            let mut error = Ok(());
            match &*element.name {
                "step" => {
                    let ran = self.step(element, state)?;
                    error = ran.require();
                    if ran.status == BatchStatus::Stopped || ran.is_fatal {
                        return error;
                    }
                }
                "decision" => self.decide(element, state)?,
                "flow" => self.sequence(element, None, state)?,
                _ => self.split(element, state)?,
            }
            cursor.next = self.next_id(element, error, state)?;
            cursor.state.clone_from(state);
            cursor.passed.insert(id.clone());
            cursor.source = Some(id);
        }
        Ok(())
    }

    /// Returns the id of the next element. `error` is the result if no transition matches.
    fn next_id(&self, element: &Tag, error: Eval<()>, state: &mut FlowState) -> Eval<Option<Text>> {
        let values = self.values.inside(element)?;
        for tag in element.transitions() {
            if !WildMatch::new(&values.text(tag, "on")?).matches(&state.exit_status) {
                continue;
            }
            let status = match &*tag.name {
                "next" => return Ok(Some(values.word(tag, "to")?.unwrap_or_default())),
                "end" => BatchStatus::Completed,
                "fail" => BatchStatus::Failed,
                _ => BatchStatus::Stopped,
            };
            let failure = verdict_of(error).ok().and_then(|verdict| verdict.message);
            let cause = failure.map(|cause| format!(", after {cause}")).unwrap_or_default();
            let (name, id, exit_status) = (&tag.name, element.id(), quoted(&state.exit_status));
            let message =
                format!("the <{name}> of {id} matches the exit status {exit_status}{cause}");
            let given = Some(values.text(tag, "exit-status")?).filter(|it| !it.is_empty());
            state.job.exit_status = given.or(state.job.exit_status.take());
            let restart_at = values.word(tag, "restart")?;
            let verdict = Verdict::new(status, Some(message.into()));
            return Err(Break::Over(Verdict { restart_at, ..verdict }));
        }
        error?;
        Ok(values.word(element, "next")?)
    }

    fn decide(&mut self, tag: &Tag, state: &mut FlowState) -> Eval<()> {
        self.raise_floor(tag.id(), state);
        let slot = self.slot(tag.id(), "", Role::Other);
        // A decider runs in each execution, so an earlier commit record must not answer for it.
        if self.current(&slot).is_none() && self.log().latest(&slot.place).is_some() {
            self.may_start(&slot)?;
            self.forget(&slot);
        }
        let ran = self.call(&slot, state, |this, state| {
            let mut parts = this.values.step_spec(tag)?;
            if let Action::Decide(_, steps) = &mut parts.action {
                let log = this.log();
                steps.extend(state.steps.iter().map(|call| log.step_execution(*call, true)));
            }
            let call = Call { step_name: tag.id().into(), ..this.new_call(state, parts.action)? };
            Ok((parts.task, call))
        })?;
        ran.require()?;
        state.exit_status = ran.exit_status();
        state.job.exit_status = Some(ran.exit_status());
        Ok(())
    }

    /// Evaluates the flows whose nodes have changed, and goes on only when all have ended.
    fn split(&mut self, split: &'a Tag, state: &mut FlowState) -> Eval<()> {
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
            let mut own = FlowState { job: state.branch_context(), ..state.clone() };
            let result = self.sequence(flow, None, &mut own);
            let verdict = match result.and_then(|()| self.next_id(flow, Ok(()), &mut own)) {
                Ok(_) => None,
                Err(Break::Over(verdict)) => Some(verdict),
                Err(Break::Waiting) => continue,
            };
            cursor.end_flow(index, FlowEnd { state: own, verdict });
        }
        let result = cursor.ends().map_or(Err(Break::Waiting), |ends| join(ends, state));
        self.cursors.splits.insert(key, cursor);
        result
    }

    /// A flow's id, and the positions of its relations, which stand in the document's order.
    fn extent(&self, flow: &Tag) -> (Text, Range<u32>) {
        let mut steps = flow.descendants().filter(|it| matches!(&*it.name, "step" | "decision"));
        let position = |step: &Tag, suffix| {
            let suffix = if Job::is_partitioned(step) { suffix } else { "" };
            self.slot(step.id(), suffix, Role::Other).id.position
        };
        let positions = steps
            .next()
            .map(|first| position(first, BEGIN)..position(steps.last().unwrap_or(first), END) + 1);
        (flow.id().into(), positions.unwrap_or_default())
    }
}

/// Combines the ends of a split's flows.
fn join<'c>(ends: impl Iterator<Item = &'c FlowEnd>, state: &mut FlowState) -> Eval<()> {
    let mut winner = None::<(&Verdict, &FlowState)>;
    state.steps.clear();
    for FlowEnd { state: own, verdict } in ends {
        if let Some(verdict) = verdict
            && winner.is_none_or(|(it, _)| verdict.rank() > it.rank())
        {
            winner = Some((verdict, own));
        }
        state.steps.extend(&own.steps);
        state.floor = state.floor.max(own.floor);
    }
    state.exit_status = BatchStatus::Completed.as_str().into();
    let Some((verdict, own)) = winner else { return Ok(()) };
    state.job.exit_status = own.job.exit_status.clone().or(state.job.exit_status.take());
    Err(Break::Over(verdict.clone()))
}
