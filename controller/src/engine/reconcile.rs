//! Bringing the engine and the queue's tables back into agreement after rows were deleted, damaged
//! or restored.

use rowcall_common::task::{AttemptRange, AttemptRef, Signal, SignalKind};
use rowcall_common::{RunId, Text, Timestamp};
use rowcall_store::{Damage, Inventory, TableContents};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Engine, IncomingEvent, WalReplay};
use crate::run::{AlertKind, Run, SalvagedState};
use Mismatch::{ExtraRuns, MissingRuns, UnknownAttempts};

pub(crate) const NO_STATE: &str = "it was taken, but its rows in bt_runs have been deleted";
const MISMATCH: &str =
    "rows of Rowcall's tables have been deleted or restored since it was last saved";
const MISSING: &str =
    "the task is in none of bt_tasks, bt_claims and bt_taskinfos, so its row was deleted";

/// No run has this id. Its row in `bt_signals` ends the attempts that no run waits for.
const NO_RUN: RunId = 0;

/// Says that some events were taken and have no state left.
pub(crate) struct LostEvents {
    /// None of them was taken before this time, if such a time is known.
    pub since: Option<Timestamp>,
    pub cause: String,
}

/// How the runs that a new leader finds differ from those that the last leader left.
#[derive(PartialEq)]
enum Mismatch {
    MissingRuns,
    /// Rows of runs that had ended have been restored.
    ExtraRuns,
    /// The queue has attempts that no run waits for, so runs may be out of date or missing.
    UnknownAttempts,
}

impl Mismatch {
    fn find(
        runs: &[Run],
        expected: Option<&Inventory>,
        has_gap: bool,
        contents: &TableContents,
    ) -> Option<Self> {
        if let Some(Inventory { unfinished, .. }) = expected {
            let mismatch = if runs.len() < *unfinished { MissingRuns } else { ExtraRuns };
            return (runs.len() != *unfinished).then_some(mismatch);
        }
        let by_id: FxHashMap<_, _> = runs.iter().map(|run| (run.identity.id, run)).collect();
        let is_known = |it: &AttemptRef| by_id.get(&it.node.run).is_some_and(|run| run.awaits(it));
        let has_unknown = !contents.attempts.iter().all(is_known);
        has_unknown.then_some(UnknownAttempts).or(has_gap.then_some(MissingRuns))
    }
}

impl Engine {
    /// Adopts the unfinished runs that a new leader has found. Those that may have gone further
    /// than their state says are suspended. `expected` is what the last leader left in the tables.
    pub fn take_over(
        &mut self,
        runs: Vec<Run>,
        replay: WalReplay,
        expected: Option<&Inventory>,
        contents: &TableContents,
    ) -> Option<LostEvents> {
        let gap =
            replay.gap.as_ref().map(|gap| format!("its latest history is lost, because {gap}"));
        let mismatch = Mismatch::find(&runs, expected, gap.is_some(), contents);
        for mut run in runs {
            let cause = match &gap {
                Some(gap) if run.is_flat() && !replay.is_whole(run.identity.id) => Some(&**gap),
                _ => matches!(mismatch, Some(ExtraRuns | UnknownAttempts)).then_some(MISMATCH),
            };
            // If runs were restored, their tasks may have been too, so the queue proves nothing.
            let is_restored = mismatch == Some(ExtraRuns) && run.is_going_on();
            if let Some(cause) = cause.filter(|_| is_restored || run.may_have_moved(contents)) {
                run.suspend_after_loss(cause, contents);
            }
            self.adopt(run);
        }
        replay.damage.into_iter().for_each(|damage| self.set_aside(damage));
        self.wal.rows = replay.rows;
        let since = expected.and_then(|it| it.oldest_start);
        let cause = gap.unwrap_or_else(|| NO_STATE.to_owned());
        matches!(mismatch, Some(MissingRuns | UnknownAttempts))
            .then_some(LostEvents { since, cause })
    }

    /// Makes the next tick move the row to `bt_damage`, and raises an alert.
    pub fn set_aside(&mut self, damage: Damage) {
        let message = format!("{damage}; it is set aside in bt_damage");
        tracing::error!("{message}");
        self.alerts.raise(AlertKind::Damaged, "", &message);
        self.tick.damage.push(damage);
    }

    pub fn awaits(&self, attempt: &AttemptRef) -> bool {
        self.run(attempt.node.run).is_some_and(|run| run.awaits(attempt))
    }

    pub fn eventids(&self) -> impl Iterator<Item = &Text> {
        self.runs.values().map(|active| &active.run.identity.eventid)
    }

    /// The number of unfinished runs that must have a row in `bt_runs`.
    pub fn saved_runs(&self) -> usize {
        self.runs.values().filter(|active| active.run.is_stored()).count()
    }

    /// Counts attempts that are missing from the queue as lost, and ends those that no run awaits.
    /// `contents` must have been read after the last commit, and no input taken since.
    pub fn reconcile(&mut self, mut contents: TableContents, now: Timestamp) {
        // Nobody can tell which tasks a damaged row had, so any that are missing are held.
        let damaged = contents.damage.iter().find(|it| it.is_in_queue());
        let damaged = damaged.map(|it| format!("{it}, and may have had this task or its report"));
        let cause = damaged.as_deref().map_or((MISSING, false), |cause| (cause, true));
        for damage in std::mem::take(&mut contents.damage) {
            self.set_aside(damage);
        }
        // A task that no run waits for must not start.
        let strays = contents.ready.iter().filter(|it| !self.awaits(it));
        let span = |it: &AttemptRef| AttemptRange {
            node: it.node,
            items: it.item..it.item + 1,
            attempt: it.attempt,
        };
        let strays: Vec<_> = strays.map(span).collect();
        self.tick.withdrawals.extend(strays);
        // A running task that no run waits for is ended, unless its event awaits an operator.
        let mut strays: Vec<_> =
            contents.claimed.iter().filter(|(it, _)| !self.awaits(it)).collect();
        if !strays.is_empty() {
            let undecided =
                self.runs.values().map(|active| &active.run).filter(|it| it.awaits_decision());
            let undecided: FxHashSet<_> = undecided.map(|run| &run.identity.eventid).collect();
            strays.retain(|(_, eventid)| !undecided.contains(eventid));
        }
        let was_signalled = contents.signalled.remove(&NO_RUN);
        if was_signalled || !strays.is_empty() {
            let end =
                |(it, _): &(AttemptRef, Text)| Signal { span: span(it), request: SignalKind::End };
            self.tick.signals.push((NO_RUN, strays.into_iter().map(end).collect()));
        }

        let busy = self.runs.iter().filter(|(_, active)| active.run.has_tasks_out());
        let mut busy: Vec<RunId> = busy.map(|(id, _)| *id).collect();
        busy.sort_unstable();
        for id in busy {
            let Some(active) = self.runs.get_mut(&id) else { continue };
            let missing = active.run.missing_attempts(&contents);
            let lacks_signals = !contents.signalled.contains(&id) && active.run.repeat_signals();
            if (lacks_signals || !missing.is_empty())
                && let Some(run) = self.touch(id)
            {
                if !missing.is_empty() {
                    let (event, tasks) = (&run.identity.eventid, missing.len());
                    tracing::warn!(
                        ?event,
                        tasks,
                        "tasks are missing from the queue, and count as lost"
                    );
                }
                missing.into_iter().for_each(|attempt| run.lose(attempt, &contents, cause, now));
            }
        }
        let is_over = |run: &&RunId| !self.runs.contains_key(run);
        let stale_signals = contents.signalled.iter().filter(is_over);
        self.tick.signals.extend(stale_signals.map(|run| (*run, Vec::new())));
        self.tick.unused_values.extend(contents.with_values.iter().filter(is_over));
        self.oldest_start = self.runs.values().map(|active| active.run.identity.start).min();
    }

    /// Creates a suspended run for an event that was taken and has no state left.
    pub fn begin_after_loss(&mut self, event: IncomingEvent, cause: &str, now: Timestamp) -> Run {
        let mut run = self.begin(event, now);
        run.suspend_after_loss(cause, &TableContents::default());
        run
    }

    /// Creates a suspended run in place of an unreadable one. It keeps the id, and so the history.
    pub fn replace_unreadable(
        &mut self,
        event: IncomingEvent,
        (id, salt, start): (RunId, Option<u64>, Timestamp),
        remains: SalvagedState,
        cause: &str,
    ) -> Run {
        let mut run = event.begin(id, salt.unwrap_or_else(|| self.random.u64(..)), start);
        run.replace_unreadable(remains);
        run.suspend_after_loss(cause, &TableContents::default());
        run
    }

    /// What the tables must hold once this tick has committed.
    pub(super) fn inventory(&mut self) -> Inventory {
        self.oldest_start.take_if(|_| self.runs.is_empty());
        Inventory {
            last_run: self.last_run,
            unfinished: self.runs.len(),
            oldest_start: self.oldest_start,
            wal: self.wal.rows.clone(),
        }
    }
}
