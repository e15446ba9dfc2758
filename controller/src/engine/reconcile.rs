//! Bringing the engine and the queue's tables back into agreement after rows were deleted, damaged
//! or restored.

use rowcall_common::task::{AttemptRef, Request, Signal, Span};
use rowcall_common::{RunId, Text, Timestamp};
use rowcall_store::{Contents, Damage, Inventory};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Alerting, Engine, IncomingEvent, WalReplay};
use crate::run::{AlertKind, Run, SalvagedState};

pub(crate) const NO_STATE: &str = "it was taken, but its rows in bt_runs have been deleted";
const MISMATCH: &str =
    "rows of Rowcall's tables have been deleted or restored since it was last saved";
const MISSING: &str =
    "the task is in none of bt_tasks, bt_claims and bt_taskinfos, so its row was deleted";

/// No run has this id. Its row in `bt_signals` ends the attempts that no run waits for.
const NO_RUN: RunId = 0;

/// Events have been taken of which no state is left.
pub(crate) struct LostEvents {
    /// They were not taken before this, if that is known.
    pub since: Option<Timestamp>,
    pub cause: String,
}

impl Engine {
    /// Adopts the unfinished runs that a new leader has found. Those that may have gone further
    /// than their state says are suspended. `expected` is what the last leader left in the tables.
    pub fn take_over(
        &mut self,
        runs: Vec<Run>,
        mut replay: WalReplay,
        expected: Option<&Inventory>,
        contents: &Contents,
    ) -> Option<LostEvents> {
        let gap =
            replay.gap.as_ref().map(|gap| format!("its latest history is lost, because {gap}"));
        let mismatch = match expected {
            Some(expected) => runs.len() > expected.unfinished,
            None => {
                let by_id: FxHashMap<_, _> =
                    runs.iter().map(|run| (run.identity.id, run)).collect();
                let is_awaited =
                    |it: &AttemptRef| by_id.get(&it.node.run).is_some_and(|run| run.awaits(it));
                !contents.attempts.iter().all(is_awaited)
            }
        };
        let lacks_runs =
            expected.map_or(mismatch || gap.is_some(), |it| runs.len() < it.unfinished);
        for mut run in runs {
            let in_gap =
                gap.as_deref().filter(|_| run.is_flat() && !replay.is_whole(run.identity.id));
            // Where runs have been restored, their tasks may have been too, and prove nothing.
            let is_restored = mismatch && expected.is_some() && run.is_going_on();
            if let Some(cause) = in_gap.or(mismatch.then_some(MISMATCH))
                && (is_restored || run.may_have_moved(contents))
            {
                run.suspend_after_loss(cause, contents);
            }
            self.adopt(run);
        }
        for damage in std::mem::take(&mut replay.damage) {
            self.set_aside(damage);
        }
        self.journal.inherit(replay.rows);
        let since = expected.and_then(|it| it.oldest_start);
        lacks_runs.then(|| LostEvents { since, cause: gap.unwrap_or_else(|| NO_STATE.to_owned()) })
    }

    /// Has the next tick set the row aside, and raises an alert.
    pub fn set_aside(&mut self, damage: Damage) {
        let message = format!("{damage}; it is set aside in bt_damage");
        tracing::error!("{message}");
        Alerting::tell(&mut self.alerting, AlertKind::Damaged, ("", ""), &message);
        self.tick.damage.push(damage);
    }

    pub fn awaits(&self, attempt: &AttemptRef) -> bool {
        self.runs.get(&attempt.node.run).is_some_and(|entry| entry.run.awaits(attempt))
    }

    /// The ids of the events that it has.
    pub fn eventids(&self) -> impl Iterator<Item = &Text> {
        self.runs.values().map(|entry| &entry.run.identity.eventid)
    }

    /// How many of its runs must have a row in `bt_runs`.
    pub fn saved_runs(&self) -> usize {
        self.runs.values().filter(|entry| entry.run.is_stored()).count()
    }

    /// `contents` must have been read after the last tick committed, and no input taken since.
    pub fn reconcile(&mut self, mut contents: Contents, now: Timestamp) {
        // Nobody can tell which tasks a damaged row had, so any that are missing are held.
        let damaged = contents.damage.iter().find(|it| it.is_in_queue());
        let damaged = damaged.map(|it| format!("{it}, and may have had this task or its report"));
        let cause = damaged.as_deref().map_or((MISSING, false), |cause| (cause, true));
        for damage in std::mem::take(&mut contents.damage) {
            self.set_aside(damage);
        }
        // A task that no run waits for must not start.
        let strays = contents.ready.iter().filter(|it| !self.awaits(it));
        let span = |it: &AttemptRef| Span {
            node: it.node,
            items: it.item..it.item + 1,
            attempt: it.attempt,
        };
        let strays: Vec<_> = strays.map(span).collect();
        self.tick.withdrawals.extend(strays);
        // One that is running is ended, unless an operator has yet to decide about its event.
        let mut strays: Vec<_> =
            contents.claimed.iter().filter(|(it, _)| !self.awaits(it)).collect();
        if !strays.is_empty() {
            let undecided =
                self.runs.values().map(|entry| &entry.run).filter(|it| it.awaits_decision());
            let undecided: FxHashSet<_> = undecided.map(|run| &run.identity.eventid).collect();
            strays.retain(|(_, eventid)| !undecided.contains(eventid));
        }
        let was_signalled = contents.signalled.remove(&NO_RUN);
        if was_signalled || !strays.is_empty() {
            let end =
                |(it, _): &(AttemptRef, Text)| Signal { span: span(it), request: Request::End };
            self.tick.signals.push((NO_RUN, strays.into_iter().map(end).collect()));
        }

        let busy = self.runs.iter().filter(|(_, entry)| entry.run.has_tasks_out());
        let mut busy: Vec<RunId> = busy.map(|(id, _)| *id).collect();
        busy.sort_unstable();
        for id in busy {
            let Some(entry) = self.runs.get_mut(&id) else { continue };
            let missing = entry.run.missing_attempts(&contents);
            let lacks_signals = !contents.signalled.contains(&id) && entry.run.repeat_signals();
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
        self.tick
            .signals
            .extend(contents.signalled.iter().filter(is_over).map(|run| (*run, Vec::new())));
        self.tick.unused_values.extend(contents.with_values.iter().filter(is_over));
        self.oldest_start = self.runs.values().map(|entry| entry.run.identity.start).min();
    }

    /// A run for an event that was taken and has no state left. It waits for an operator.
    pub fn begin_after_loss(&mut self, arrival: IncomingEvent, cause: &str, now: Timestamp) -> Run {
        let mut run = self.begin(arrival, now);
        run.suspend_after_loss(cause, &Contents::default());
        run
    }

    /// The same in place of a run whose state cannot be read. It keeps its id, and so its history.
    pub fn replace_unreadable(
        &mut self,
        arrival: IncomingEvent,
        (id, salt, start): (RunId, Option<u64>, Timestamp),
        remains: SalvagedState,
        cause: &str,
    ) -> Run {
        let mut run = arrival.begin(id, salt.unwrap_or_else(|| self.random.u64(..)), start);
        run.replace_unreadable(remains);
        run.suspend_after_loss(cause, &Contents::default());
        run
    }

    /// What the tables must hold once this tick has committed.
    pub(super) fn inventory(&mut self) -> Inventory {
        self.oldest_start.take_if(|_| self.runs.is_empty());
        Inventory {
            last_run: self.last_run,
            unfinished: self.runs.len(),
            oldest_start: self.oldest_start,
            journal: self.journal.rows(),
        }
    }
}
