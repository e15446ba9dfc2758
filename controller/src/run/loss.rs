//! What becomes of a run when rows of Rowcall's own tables are deleted or damaged.

use rowcall_common::task::{AttemptRef, Effect, Outcome, Report};
use rowcall_common::{EventStatus, NodeStatus, Params, Timestamp, text};
use rowcall_store::Contents;

use super::AlertKind;
use super::history::History;
use super::node::{Doubt, Item, Node, Phase};
use super::{NodeId, ROOT, Run};

/// Attempts that the lost history had are not known, so later ones are numbered this much higher.
/// Their fences then shut the unknown ones out, and no report of those is taken for theirs.
const ATTEMPT_GAP: u32 = 1000;

/// What is still known of a run whose state cannot be read.
#[derive(Clone, Debug, Default)]
pub(crate) struct SalvagedState {
    pub execution: u32,
    /// Its pages of finished attempts, and the attempts in its head.
    pub pages: u32,
    pub attempts: Option<String>,
}

impl Run {
    /// Whether the attempt is out, so that its report would count.
    pub fn awaits(&self, attempt: &AttemptRef) -> bool {
        let id = NodeId { scope: attempt.node.scope, position: attempt.node.node };
        let item = self.node(id).and_then(|node| node.inner.items.get(&attempt.item));
        attempt.node.execution == self.execution
            && item.is_some_and(|it| it.phase == Phase::Issued && it.attempt == attempt.attempt)
    }

    fn open_items(&self) -> impl Iterator<Item = (NodeId, std::ops::Range<u32>, Item)> {
        self.node_ids().into_iter().flat_map(|id| {
            let items = self.node(id).map(|node| node.select(None)).unwrap_or_default();
            items.into_iter().map(move |(range, item)| (id, range, item))
        })
    }

    /// Whether `bt_runs` has its head.
    pub fn is_stored(&self) -> bool {
        self.scope(ROOT).pages.first().is_some_and(|page| page.part.is_some())
    }

    pub fn has_tasks_out(&self) -> bool {
        self.queues.iter().any(|queue| queue.issued > 0)
    }

    /// The attempts that are out, and that are in none of the queue's tables.
    pub fn missing_attempts(&self, contents: &Contents) -> Vec<AttemptRef> {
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
    /// its `rerun` says, unless its mark shows that it has completed.
    pub fn lose(
        &mut self,
        attempt: AttemptRef,
        contents: &Contents,
        (cause, hold): (&str, bool),
        now: Timestamp,
    ) {
        let id = NodeId { scope: attempt.node.scope, position: attempt.node.node };
        let Some(spec) = self.spec(id) else { return };
        let name = self.job_task(id, attempt.item).unwrap_or_else(|| spec.name.clone());
        // A lost step of a job ends the job, which makes it wait for an operator anyway.
        if hold && self.job.is_none() {
            let node = self.edit(id);
            if let Some(&item) = node.inner.items.get(&attempt.item) {
                node.set(attempt.item, Item { hold, ..item });
            }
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

    /// Has the next save write the run's signals again, if it has any. Returns whether it has.
    pub fn repeat_signals(&mut self) -> bool {
        let has_signals = !self.signals().is_empty();
        if has_signals {
            self.unsaved.signals = true;
            self.note_change(ROOT, 0);
        }
        has_signals
    }

    /// Whether it starts further steps by itself.
    pub fn is_going_on(&self) -> bool {
        self.is_active() && self.halt.is_none()
    }

    /// Whether the run may have gone further than this state of it says. If all that it waits for
    /// is still in the queue, nothing can have happened to it.
    pub fn may_have_moved(&self, contents: &Contents) -> bool {
        let may_start =
            |(.., item): (_, _, Item)| matches!(item.phase, Phase::Ready | Phase::Delayed(_));
        self.is_going_on()
            && (self.open_items().any(may_start) || !self.missing_attempts(contents).is_empty())
    }

    /// Makes a run that has just begun stand in for one whose state cannot be read.
    pub fn replace_unreadable(&mut self, remains: SalvagedState) {
        self.execution = remains.execution.max(1);
        self.history = History::read(remains.pages, remains.attempts);
        self.scope_mut(ROOT).pages[0].part = Some(ROOT);
        self.unsaved.dropped_scopes.push(String::new());
        if self.job.take().is_some() {
            self.begin_execution(self.request.params.value.clone(), self.identity.start, None);
        }
    }

    /// Suspends a run that may have done more than its state says, until an operator decides. It
    /// gives up its capacity meanwhile, so the engine must not have adopted it yet.
    pub fn suspend_after_loss(&mut self, cause: &str, contents: &Contents) {
        self.lost_history = true;
        for id in self.scopes.keys().copied().collect::<Vec<_>>() {
            let scope = self.scope_mut(id);
            scope.progress.first_attempt += ATTEMPT_GAP;
            // Its map's timeout starts anew when it goes on.
            scope.progress.expiry = None;
            self.note_change(id, 0);
        }
        if self.status.has_ended() {
            // It is rejected, so there is no map that it could go on with.
            let why = self.message.take().unwrap_or_default();
            let message = format!("{cause}, so its steps may have run. It cannot go on: {why}");
            self.message = Some(text::message(&message));
            return;
        }
        for (id, range, item) in
            self.open_items().filter(|_| self.job.is_none()).collect::<Vec<_>>()
        {
            match item.phase {
                Phase::Ready | Phase::Delayed(_) => self.renumber(id, range, item),
                Phase::Issued if self.spec(id).is_some() => {
                    let (node, attempt) = (self.node_ref(id), item.attempt);
                    for at in
                        range.filter(|&item| !contents.has(&AttemptRef { node, item, attempt }))
                    {
                        self.renumber(id, at..at + 1, item);
                    }
                }
                _ => {}
            }
        }
        self.admitted = false;
        self.derive();
        self.suspend();
        let message =
            text::message(&format!("{cause}, so steps that it shows as unfinished may have run"));
        self.tell(AlertKind::Held, message.clone());
        self.message = Some(message);
    }

    /// Takes over what a rejected run has kept of a lost history.
    pub(super) fn inherit_loss(&mut self, rejected: &Self) {
        self.lost_history = rejected.lost_history;
        self.history = History::read(rejected.history.pages, rejected.history.latest());
        self.scope_mut(ROOT).progress.first_attempt = rejected.scope(ROOT).progress.first_attempt;
    }

    /// Makes tasks ready that may have had attempts which are not known. Those of a `once` node are held.
    fn renumber(&mut self, id: NodeId, range: std::ops::Range<u32>, item: Item) {
        let attempt = item.attempt + ATTEMPT_GAP;
        let mut item = Item { phase: Phase::Ready, attempt, settling: false, ending: None, ..item };
        if self.spec(id).is_some_and(|spec| spec.once) {
            self.note_effect(id);
            item.effect = true;
            match item.doubt {
                Some(_) => (item.doubt, item.hold) = (Some(Doubt::Failing), true),
                None => item.phase = Phase::Held,
            }
            self.edit(id).message = Some(super::advance::ONCE_HAS_RUN.into());
        }
        let inner = &mut self.edit(id).inner;
        inner.next_attempt = inner.next_attempt.max(attempt + 1);
        inner.items.insert(range, item);
    }

    /// Whether [`Run::suspend_after_loss`] has suspended it, and nobody has decided yet.
    pub fn awaits_decision(&self) -> bool {
        self.lost_history && self.status == EventStatus::Suspended && !self.admitted
    }

    /// Whether it has begun anew after a loss, and so with none of the amendments that it had.
    pub fn has_lost_amendments(&self) -> bool {
        let has_run = |id: &NodeId| {
            !self.is_finally(*id)
                && self.node(*id).is_some_and(|it| it.status.is_some() && it.inner.bypass.is_none())
        };
        self.lost_history && self.amendments.is_empty() && !self.node_ids().iter().any(has_run)
    }

    /// `RESUME` or `RESTART` for a run that awaits a decision. The parameters amend all that it runs.
    pub(super) fn go_on_after_loss(&mut self, params: &Params) -> Result<(), String> {
        self.amend_unfinished(params)?;
        self.message.take_if(|_| self.halt.is_none());
        self.resume();
        self.note_change(ROOT, 0);
        Ok(())
    }

    /// Closes a run that cannot end by itself, as when no server is left for its finally nodes.
    pub(super) fn abandon_unfinished(
        &mut self,
        running: &[AttemptRef],
        now: Timestamp,
    ) -> Result<(), String> {
        if let Some(attempt) =
            running.iter().find(|it| it.node.run == self.identity.id && self.awaits(it))
        {
            let path = self.path(NodeId { scope: attempt.node.scope, position: attempt.node.node });
            return Err(format!("{path} is still running; KILL it first, or wait"));
        }
        for (id, range, item) in self.open_items().collect::<Vec<_>>() {
            if item.phase == Phase::Issued && self.spec(id).is_some() {
                self.recall_items(id, range.clone(), item, None);
            }
            if item.phase != Phase::Failed {
                let item = Item { phase: Phase::Stopped, doubt: None, ending: None, ..item };
                self.edit(id).inner.items.insert(range, item);
            }
        }
        for id in self.node_ids() {
            if self.node(id).is_some_and(Node::is_open) {
                self.set_status(id, Some(NodeStatus::Stopped), now);
            }
        }
        for id in self.scopes.keys().copied().collect::<Vec<_>>() {
            self.scope_mut(id).progress.ended = true;
            self.note_change(id, 0);
        }
        self.queues.iter_mut().for_each(super::Queue::clear);
        self.unsaved.signals = true;
        self.unsaved.troubles.clear();
        self.finish(EventStatus::Abandoned, now);
        Ok(())
    }
}
