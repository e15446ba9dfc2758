//! Applies the report of an attempt: logs it, and finishes, retries, moves or fails its task.

use std::num::NonZeroU32;
use std::time::Duration;

use rowcall_common::task::{AttemptRef, Effect, Outcome, Report};
use rowcall_common::{AttemptStatus, Text, Timestamp, limits, path, text};

use super::attempt_log::AttemptRecord;
use super::node::{Doubt, Ending, Item, Phase};
use super::{AlertKind, NodeId, Run};
use crate::plan::Rerun;

/// The retry delay doubles up to this, or stays at `retrydelay` if that is longer.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

/// The delay before another try at a commit record that could not be read.
const SETTLE_DELAY: Duration = Duration::from_secs(1);

/// How many ranges of ignored tasks a node remembers, so that a restart can correct its counts.
const IGNORED_RANGES: usize = 1000;

impl Run {
    /// Whether the attempt has been issued and not reported, so that its report would count.
    pub fn awaits(&self, attempt: &AttemptRef) -> bool {
        self.awaited_item(attempt).is_some()
    }

    pub(super) fn awaited_item(&self, attempt: &AttemptRef) -> Option<Item> {
        let item = self.item(attempt.into(), attempt.item)?;
        let is_current =
            attempt.node.execution == self.execution && item.attempt == attempt.attempt;
        (is_current && item.phase == Phase::Issued).then_some(item)
    }

    /// Applies a report. One that is stale or repeated changes nothing.
    pub fn report(&mut self, server: &str, mut report: Report, log_success: bool, now: Timestamp) {
        let (id, at) = (NodeId::from(&report.id), report.id.item);
        let Some(before) = self.awaited_item(&report.id) else { return };
        let Some(queue) = self.queue_of(id) else { return };
        queue.issued -= 1;
        self.unsaved.signals |= before.ending.is_some();
        // A completed task with a commit record has committed, even if its outputs are refused.
        let is_done = report.outcome == Outcome::Completed && report.source.is_some();
        let commits = before.commits.max(report.take_commits()).max(is_done.into());
        let is_final = report.take_final();
        self.sources.extend(report.source.take());
        self.note_rows(id, &mut report, before.generation);
        self.list_for_review(id);
        self.sequencer.on_report(self, id, &mut report, &before);

        let is_skipped =
            before.ending == Some(Ending::Skip) || before.doubt == Some(Doubt::Skipped);
        let mut item =
            Item { phase: Phase::Ready, settling: false, ending: None, commits, ..before };
        if report.outcome != Outcome::Withdrawn {
            item.attempt += 1;
            if is_final {
                item.failures = limits::COUNT;
            }
            item.lost = report.outcome == Outcome::Lost
                && matches!(report.effect, Effect::Harmless | Effect::Possible)
                && self.is_under_lock(id);
            let state = &mut self.edit(id).state;
            state.next_attempt = state.next_attempt.max(item.attempt);
            self.take_outputs(id, &mut report, &mut item);
            let completed = report.outcome == Outcome::Completed;
            if log_success || !completed {
                self.log_attempt(id, server, &mut report, &before);
            }
            item.effect |=
                completed || matches!(report.effect, Effect::Harmless | Effect::Possible);
            if item.effect {
                self.note_effect(id);
            }
        }
        let is_in_doubt = match report.outcome {
            Outcome::Withdrawn => before.doubt.is_some(),
            _ => report.effect == Effect::Unsettled,
        };
        match report.outcome {
            Outcome::Completed => self.edit(id).finish(at..at + 1),
            _ if is_skipped && !before.settling && is_in_doubt => {
                self.edit(id).set(at, Item { doubt: Some(Doubt::Skipped), ..item });
            }
            _ if is_skipped => {
                if is_in_doubt {
                    self.note_effect(id);
                }
                self.edit(id).finish_as_skipped(at..at + 1);
            }
            Outcome::Withdrawn => self.edit(id).set(at, item),
            _ => self.go_on_after(&report, &before, item, now),
        }
    }

    /// Outputs that do not fit turn success into a failure that is not retried.
    fn take_outputs(&mut self, id: NodeId, report: &mut Report, item: &mut Item) {
        if report.outcome == Outcome::Completed {
            let outputs = std::mem::take(&mut report.outputs);
            if let Err(cause) = self.add_outputs(id, report.id.item, outputs) {
                (report.outcome, report.effect) = (Outcome::Failed, Effect::Possible);
                report.message = Some(text::message(&cause));
                item.failures = limits::COUNT;
            }
        }
    }

    fn log_attempt(&mut self, id: NodeId, server: &str, report: &mut Report, item: &Item) {
        let mut explain = |status, why: &str| {
            report.message = Some(why.into());
            status
        };
        let status = match (report.outcome, item.ending) {
            (Outcome::Completed, _) => AttemptStatus::Completed,
            // Reading a commit record counts as an attempt only if it finds a possible effect.
            _ if item.settling && report.effect != Effect::Possible => return,
            (Outcome::Failed, _) => AttemptStatus::Failed,
            (Outcome::TimedOut, _) => AttemptStatus::TimedOut,
            (Outcome::Lost, _) => AttemptStatus::Lost,
            (Outcome::Stopped, Some(Ending::Kill)) => {
                explain(AttemptStatus::Failed, "killed by an operator")
            }
            (Outcome::Stopped, Some(Ending::Timeout)) => {
                explain(AttemptStatus::TimedOut, "its map timed out")
            }
            _ => AttemptStatus::Stopped,
        };
        let work = self.current_work(id);
        let splitkey = self.node(id).and_then(|node| node.splitkey(report.id.item));
        let origin = self.identity.start.0;
        let name = self.sequencer.prepared_name(self, id, report.id.item);
        self.attempt_log.add(&AttemptRecord(
            self.execution,
            &work.path,
            name.as_ref().unwrap_or(&work.name),
            splitkey.as_deref(),
            report.id.attempt,
            status,
            server,
            report.start.0 - origin,
            report.end.0 - origin,
            report.message.as_deref(),
        ));
    }

    /// Remembers, up to the root, that a `once` node may have taken effect.
    pub(super) fn note_effect(&mut self, id: NodeId) {
        if self.is_once(id) {
            let path = self.path(id);
            let mut next = Some(id);
            while let Some(id) = next {
                self.edit(id).state.once_effect.get_or_insert_with(|| path.clone());
                next = self.scope(id.scope).parent.map(|parent| parent.node);
            }
        }
    }

    /// Decides whether the task goes on, has its commit record read, or counts a failure.
    fn go_on_after(&mut self, report: &Report, before: &Item, mut item: Item, now: Timestamp) {
        let (id, at) = (NodeId::from(&report.id), report.id.item);
        let once = self.is_once(id);
        let unsafe_to_repeat =
            report.effect == Effect::Possible || (once && report.effect == Effect::Harmless);
        let failed = match (report.outcome, before.ending) {
            _ if before.settling => before.doubt == Some(Doubt::Failing) || unsafe_to_repeat,
            (Outcome::Failed | Outcome::TimedOut, _)
            | (_, Some(Ending::Kill | Ending::Timeout)) => true,
            (Outcome::Paused, _) | (_, Some(Ending::Stop)) => false,
            _ => {
                item.moves = item.moves.saturating_add(1);
                unsafe_to_repeat || item.hold || item.lost || item.moves > limits::MOVES
            }
        };
        if failed && (!before.settling || unsafe_to_repeat) {
            self.sequencer.on_failure(self, id, report, before);
            let failure = self.failure(id, report);
            let node = self.edit(id);
            // The node keeps the message of the first task that uses up its attempts.
            if node.failed == 0 {
                node.message = Some(failure);
            }
        }
        if report.effect == Effect::Unsettled {
            item.doubt = Some(if failed { Doubt::Failing } else { Doubt::Interrupted });
            item.phase =
                if before.settling { Phase::Delayed(now + SETTLE_DELAY) } else { Phase::Ready };
            return self.edit(id).set(at, item);
        }
        item.doubt = None;
        if failed {
            self.count_failure(id, report, Item { began: None, ..item }, now);
        } else {
            if self.spec(id).is_some_and(|spec| spec.timeout.is_some()) {
                let second = u32::try_from(report.start.second() + 1).ok();
                item.began = item.began.or(second.and_then(NonZeroU32::new));
            }
            self.edit(id).set(at, item);
        }
    }

    fn failure(&self, id: NodeId, report: &Report) -> Text {
        let key = self.node(id).and_then(|node| node.splitkey(report.id.item));
        let task = path::of_task(&self.path(id), key.as_deref());
        let cause = report.message.as_deref().unwrap_or("it was interrupted");
        text::message(&format!("{task} failed: {cause}"))
    }

    fn count_failure(&mut self, id: NodeId, report: &Report, mut item: Item, now: Timestamp) {
        let at = report.id.item;
        let Some(spec) = self.spec(id) else { return };
        item.failures += 1;
        // Another attempt would run beside a lost one, and hand its locks on when it ends.
        let needs_operator = (spec.once && item.effect) || item.hold || item.lost;
        if item.failures < spec.maxattempts && !needs_operator {
            // A replay by a later release must give the same delay, so this uses no library's hash.
            let mix = |seed: u64, it: u32| {
                (seed ^ u64::from(it)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
            };
            let seed =
                [id.scope, id.position, at, item.attempt].into_iter().fold(self.identity.salt, mix);
            item.phase = Phase::Delayed(now + back_off(spec.retrydelay, item.failures, seed));
            return self.edit(id).set(at, item);
        }
        // A job's step cannot be held. It is lost, which ends the job and so waits for an operator.
        let holds = std::mem::take(&mut item.hold) && spec.rerun != Rerun::Transition;
        // To ignore a lost task would hand its locks on while it may be running.
        let holds = holds || (item.lost && spec.rerun == Rerun::Ignore);
        let rerun = if holds { Rerun::Hold } else { spec.rerun };
        let node = self.edit(id);
        node.failed += 1;
        match rerun {
            Rerun::Hold => {
                node.set(at, Item { phase: Phase::Held, ..item });
                self.alert(AlertKind::Held, self.failure(id, report));
            }
            Rerun::Transition => node.set(at, Item { phase: Phase::Failed, ..item }),
            Rerun::Ignore => {
                node.state.items.remove(at..at + 1);
                node.state.ignored += 1;
                if node.state.ignored_items.len() < IGNORED_RANGES {
                    node.state.ignored_items.insert(at..at + 1);
                }
            }
            Rerun::Exit => {
                node.set(at, Item { phase: Phase::Failed, ..item });
                let message = node.message.clone().unwrap_or_default();
                self.fail(&message);
            }
        }
    }
}

/// The jitter only adds, by up to a tenth, so that no retry comes before its `retrydelay`.
fn back_off(retrydelay: Duration, failures: u32, seed: u64) -> Duration {
    let doubled = retrydelay.saturating_mul(1 << (failures - 1).min(31));
    doubled.min(LONGEST_BACK_OFF.max(retrydelay)).mul_f64(1.0 + (seed % 1000) as f64 / 10_000.0)
}
