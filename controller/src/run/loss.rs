//! What becomes of a run when rows of Rowcall's own tables are deleted or damaged.

use rowcall_common::task::{AttemptRef, Effect, Outcome, Report};
use rowcall_common::{EventStatus, NodeStatus, Params, Timestamp, text};
use rowcall_store::TableContents;

use super::advance::ONCE_HAS_RUN;
use super::attempt_log::AttemptLog;
use super::node::{Doubt, Item, Node, Phase};
use super::{AlertKind, NodeId, ROOT, Result, Run};

/// After a loss of history, attempts are numbered this much higher. Their fences then shut out the
/// attempts that were forgotten, and no report of those is taken for a new one's.
const ATTEMPT_GAP: u32 = 1000;

/// What is still known of a run whose state cannot be read.
#[derive(Clone, Debug, Default)]
pub(crate) struct SalvagedState {
    pub execution: u32,
    /// The number of pages of finished attempts. `attempts` has those that are in the head.
    pub pages: u32,
    pub attempts: Option<String>,
}

impl Run {
    /// Whether `bt_runs` has the run's head.
    pub fn is_stored(&self) -> bool {
        self.scope(ROOT).pages.first().is_some_and(|page| page.part.is_some())
    }

    pub fn has_tasks_out(&self) -> bool {
        self.queues.iter().any(|queue| queue.issued > 0)
    }

    /// The issued attempts that are in none of the queue's tables.
    pub fn missing_attempts(&self, contents: &TableContents) -> Vec<AttemptRef> {
        let mut missing = Vec::new();
        for (id, range, Item { phase, attempt, .. }) in self.open_items() {
            if phase == Phase::Issued && self.spec(id).is_some() {
                let attempts =
                    range.map(|item| AttemptRef { node: self.node_ref(id), item, attempt });
                missing.extend(attempts.filter(|it| !contents.has(it)));
            }
        }
        missing
    }

    /// Ends a missing attempt as lost. With `hold`, its task then waits for an operator, whatever
    /// its `rerun` says, unless its commit record shows that it has completed.
    pub fn lose(
        &mut self,
        attempt: AttemptRef,
        contents: &TableContents,
        (cause, hold): (&str, bool),
        now: Timestamp,
    ) {
        let id = NodeId::from(&attempt);
        let Some(spec) = self.spec(id) else { return };
        let name = self.sequencer.prepared_name(self, id, attempt.item);
        let name = name.unwrap_or_else(|| spec.name.clone());
        if hold && let Some(item) = self.awaited_item(&attempt) {
            self.edit(id).set(attempt.item, Item { hold, ..item });
        }
        let report = Report {
            id: attempt,
            outcome: Outcome::Lost,
            effect: contents.effects.get(&name).copied().unwrap_or(Effect::Possible),
            fatal: false,
            start: now,
            end: now,
            message: Some(text::message(cause)),
            outputs: Params::new(),
            source: None,
        };
        self.report("", report, true, now);
    }

    /// Makes the next save write the run's signals again. Returns whether there are any.
    pub fn repeat_signals(&mut self) -> bool {
        let has_signals = !self.signals().is_empty();
        if has_signals {
            self.unsaved.signals = true;
            self.note_change(ROOT, 0);
        }
        has_signals
    }

    /// Whether the run starts further steps by itself.
    pub fn is_going_on(&self) -> bool {
        self.is_active() && self.halt.is_none()
    }

    /// Whether the run may have gone further than this state says. If every task that it waits for
    /// is still in the queue, nothing can have happened to it.
    pub fn may_have_moved(&self, contents: &TableContents) -> bool {
        let may_start =
            |(.., item): (_, _, Item)| matches!(item.phase, Phase::Ready | Phase::Delayed(_));
        self.is_going_on()
            && (self.open_items().into_iter().any(may_start)
                || !self.missing_attempts(contents).is_empty())
    }

    /// Makes a run that has just begun stand in for one whose state cannot be read.
    pub fn replace_unreadable(&mut self, remains: SalvagedState) {
        self.execution = remains.execution.max(1);
        self.attempt_log = AttemptLog::read(remains.pages, remains.attempts);
        self.scope_mut(ROOT).pages[0].part = Some(ROOT);
        self.unsaved.dropped_scopes.push(String::new());
        self.sequencer.begin(self);
    }

    /// Suspends a run that may have done more than its state says, until an operator decides. It
    /// gives up its capacity meanwhile, so the engine must not have adopted it yet.
    pub fn suspend_after_loss(&mut self, cause: &str, contents: &TableContents) {
        self.lost_history = true;
        for id in self.scopes.ids() {
            let progress = self.edit_progress(id);
            progress.first_attempt += ATTEMPT_GAP;
            // The map's timeout starts anew when the run goes on.
            progress.expiry = None;
        }
        if self.status.has_ended() {
            // The event is rejected, so it has no map to go on with.
            let why = self.message.take().unwrap_or_default();
            let message = format!("{cause}, so its steps may have run. It cannot go on: {why}");
            self.message = Some(text::message(&message));
            return;
        }
        self.renumber_unfinished(contents);
        self.admitted = false;
        self.rebuild();
        self.suspend();
        let message =
            text::message(&format!("{cause}, so steps that it shows as unfinished may have run"));
        self.alert(AlertKind::Held, message.clone());
        self.message = Some(message);
    }

    fn renumber_unfinished(&mut self, contents: &TableContents) {
        for (id, range, item) in self.open_items() {
            if self.sequencer.numbers_attempts(self, id) {
                continue;
            }
            if matches!(item.phase, Phase::Ready | Phase::Delayed(_)) {
                self.renumber(id, range, item);
            } else if item.phase == Phase::Issued && self.spec(id).is_some() {
                let (node, attempt) = (self.node_ref(id), item.attempt);
                for at in range.filter(|&item| !contents.has(&AttemptRef { node, item, attempt })) {
                    self.renumber(id, at..at + 1, item);
                }
            }
        }
    }

    /// Renumbers tasks that may have had unknown attempts. They become ready or, if `once`, held.
    fn renumber(&mut self, id: NodeId, range: std::ops::Range<u32>, item: Item) {
        let attempt = item.attempt + ATTEMPT_GAP;
        let mut item = Item { phase: Phase::Ready, attempt, settling: false, ending: None, ..item };
        if self.is_once(id) {
            self.note_effect(id);
            item.effect = true;
            match item.doubt {
                Some(_) => (item.doubt, item.hold) = (Some(Doubt::Failing), true),
                None => item.phase = Phase::Held,
            }
            self.edit(id).message = Some(ONCE_HAS_RUN.into());
        }
        let state = &mut self.edit(id).state;
        state.next_attempt = state.next_attempt.max(attempt + 1);
        state.items.insert(range, item);
    }

    /// Whether [`Run::suspend_after_loss`] has suspended the run, and no operator has decided yet.
    pub fn awaits_decision(&self) -> bool {
        self.lost_history && self.status == EventStatus::Suspended && !self.admitted
    }

    /// Whether the run has begun anew after a loss, and so without the amendments that it had.
    pub fn has_lost_amendments(&self) -> bool {
        let has_run = |id: &NodeId| {
            !self.is_finally(*id)
                && self.node(*id).is_some_and(|it| it.status.is_some() && it.state.bypass.is_none())
        };
        self.lost_history && self.amendments.is_empty() && !self.node_ids().iter().any(has_run)
    }

    /// Applies `RESUME` or `RESTART` to a run that awaits a decision.
    pub(super) fn go_on_after_loss(&mut self, params: &Params) -> Result {
        self.amend_unfinished(params)?;
        self.message.take_if(|_| self.halt.is_none());
        self.resume();
        self.note_change(ROOT, 0);
        Ok(())
    }

    /// Closes a run that cannot end by itself, as when no server is left for its finally nodes.
    pub(super) fn abandon_unfinished(&mut self, running: &[AttemptRef], now: Timestamp) -> Result {
        if let Some(attempt) =
            running.iter().find(|it| it.node.run == self.identity.id && self.awaits(it))
        {
            let path = self.path(attempt.into());
            return Err(format!("{path} is still running; KILL it first, or wait"));
        }
        // A server may be claiming one of its tasks just now.
        self.uniqueness.is_used |= self.has_tasks_out() && !self.plan.root().unique_by.is_empty();
        for (id, range, item) in self.open_items() {
            if item.phase == Phase::Issued && self.spec(id).is_some() {
                self.withdraw((id, range.clone(), item), None);
            }
            if item.phase != Phase::Failed {
                let item = Item { phase: Phase::Stopped, doubt: None, ending: None, ..item };
                self.edit(id).state.items.insert(range, item);
            }
        }
        for id in self.node_ids() {
            if self.node(id).is_some_and(Node::is_open) {
                self.set_status(id, Some(NodeStatus::Stopped), now);
            }
        }
        for id in self.scopes.ids() {
            self.edit_progress(id).ended = true;
        }
        self.queues.iter_mut().for_each(super::Queue::clear);
        self.unsaved.signals = true;
        self.unsaved.alerts.clear();
        self.finish(EventStatus::Abandoned, now);
        Ok(())
    }
}
