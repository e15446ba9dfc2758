//! Which locks a run holds, and which it asks for. The engine decides whose turn it is.
//!
//! A holder is the event, a branch of a sub-map, or a task. Its locks are stored with it, so a new
//! leader finds them. Inside a holder, steps take turns at the locks that it has taken for them.

use std::ops::Range;

use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, Text, Timestamp, limits};
use serde::{Deserialize, Serialize};

use super::node::{Item, Node, Phase};
use super::target::Target;
use super::{NodeId, ROOT, Result, Run};
use crate::plan::Plan;

/// Who holds locks in a run. The default is the event itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Holder(Option<(NodeId, u32)>);

/// The locks that one holder takes together.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LockSet {
    pub holder: Holder,
    /// The holder around it, from which it gets them. Without one, it competes with all events.
    pub within: Option<Holder>,
    pub names: Vec<Text>,
}

/// The locks that one holder keeps from other events, as a run's head lists them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeldLocks {
    /// The path of the task or branch. It is empty for the event itself.
    pub target: Text,
    pub names: Vec<Text>,
    /// One of its tasks was lost, so only an operator's decision frees them.
    pub is_lost: bool,
}

impl HeldLocks {
    /// The sets of an event that has ended, whose holders need only differ from each other.
    pub fn into_sets(all: Vec<Self>) -> Vec<LockSet> {
        let holder = |number| Holder(Some((NodeId { scope: u32::MAX, position: 0 }, number)));
        (0..)
            .zip(all)
            .map(|(at, it)| LockSet { holder: holder(at), within: None, names: it.names })
            .collect()
    }
}

impl Run {
    pub(super) fn takes_locks(&self, id: NodeId) -> bool {
        self.plan.has_locks && self.plan.takes_locks(self.relation(id))
    }

    pub(super) fn lacks_own_locks(&self) -> bool {
        self.own_locks.is_empty() && !self.plan.root().locks.is_empty()
    }

    /// The nearest branch around the scope that takes locks, or else the event if it does, with the
    /// locks that it holds.
    pub(super) fn enclosing_locks(&self, mut scope: u32) -> Option<(Holder, &[Text])> {
        while let Some(parent) = self.scope(scope).parent.filter(|_| self.plan.has_locks) {
            if self.takes_locks(parent.node) {
                let held =
                    self.node(parent.node).and_then(|node| node.state.locks.get(&parent.item));
                return Some((
                    Holder(Some((parent.node, parent.item))),
                    held.map_or(&[], Vec::as_slice),
                ));
            }
            scope = parent.node.scope;
        }
        (!self.plan.root().locks.is_empty()).then_some((Holder::default(), &self.own_locks))
    }

    /// Whether a holder around the scope has yet to get its locks, as after a restart.
    pub(super) fn lacks_locks(&self, scope: u32) -> bool {
        self.enclosing_locks(scope).is_some_and(|(Holder(branch), held)| {
            held.is_empty() || branch.is_some_and(|(id, _)| self.lacks_locks(id.scope))
        })
    }

    pub(super) fn is_under_lock(&self, id: NodeId) -> bool {
        self.takes_locks(id) || self.enclosing_locks(id.scope).is_some()
    }

    /// The node's first ready items that need no locks, or else the first one that has its locks.
    pub(super) fn next_unlocked(&self, id: NodeId, node: &Node) -> Option<(Range<u32>, Item)> {
        if !self.takes_locks(id) {
            return node.ready().next();
        }
        let mut holders = node.state.locks.keys().filter_map(|at| node.select(Some(*at)).pop());
        holders.find(|(_, item)| item.phase == Phase::Ready)
    }

    /// All locks that the run holds.
    pub fn held_locks(&self) -> Vec<LockSet> {
        let own =
            LockSet { holder: Holder::default(), within: None, names: self.own_locks.clone() };
        let mut all = Vec::from_iter((!own.names.is_empty()).then_some(own));
        for id in self.node_ids() {
            for (at, names) in self.node(id).into_iter().flat_map(|node| &node.state.locks) {
                let within = self.enclosing_locks(id.scope).map(|it| it.0);
                all.push(LockSet { holder: Holder(Some((id, *at))), within, names: names.clone() });
            }
        }
        all
    }

    /// Whether another plan has the same holders, which name the same locks.
    pub(super) fn has_same_locks(&self, other: &Plan) -> bool {
        fn holders(plan: &Plan) -> Vec<(&Text, Option<&Text>, &Vec<Text>)> {
            let mut all = Vec::new();
            for map in &plan.maps {
                let steps = map.relations.iter().map(|it| (&map.id, Some(&it.key), &it.locks));
                all.extend(
                    steps.chain([(&map.id, None, &map.locks)]).filter(|it| !it.2.is_empty()),
                );
            }
            all
        }
        holders(&self.plan) == holders(other)
    }

    /// For a refresh that changes the locks, which would release some before an operator has decided.
    pub(super) fn check_no_locks_are_held(&self) -> Result {
        self.listed_locks().first().map_or(Ok(()), |HeldLocks { names, .. }| {
            Err(format!(
                "the event keeps the lock {} for a task that was LOST; SKIP that task first, or \
                 RESTART without changing the locks",
                quoted(&names.join(", "))
            ))
        })
    }

    /// The locks that the run keeps from other events.
    pub(super) fn listed_locks(&self) -> Vec<HeldLocks> {
        let listed = |LockSet { holder: Holder(holder), names, .. }| {
            let target = holder.map(|(node, item)| Target { node, item: Some(item) });
            let is_lost = self.has_lost_task(target);
            HeldLocks {
                target: target.map(|it| self.target_path(it)).unwrap_or_default().into(),
                names,
                is_lost,
            }
        };
        let held = if self.plan.has_locks { self.held_locks() } else { Vec::new() };
        held.into_iter().filter(|it| it.within.is_none()).map(listed).collect()
    }

    /// Whether a task inside the target was lost, and has not been started again.
    fn has_lost_task(&self, target: Option<Target>) -> bool {
        let is_lost = |it: Target| {
            let items = self.node(it.node).map(|node| node.select(it.item)).unwrap_or_default();
            items.iter().any(|(_, item)| item.lost && item.phase != Phase::Issued)
        };
        self.within(target).into_iter().any(is_lost)
    }

    fn keeps_locks(&self, Holder(holder): Holder) -> bool {
        if matches!(self.status, EventStatus::Completed | EventStatus::Abandoned) {
            return false;
        }
        // A run that waits for its turn must not hold up the events that it waits for.
        let has_tasks_out = || {
            let mut items = self.open_items().into_iter();
            items.any(|(id, _, item)| item.phase == Phase::Issued && self.spec(id).is_some())
        };
        let is_under_way =
            self.end.is_none() && (self.admitted || self.awaits_decision() || has_tasks_out());
        let Some((id, at)) = holder else { return is_under_way || self.has_lost_task(None) };
        let (Some(node), Some(item)) = (self.node(id), self.item(id, at)) else { return false };
        let has_begun = item.attempt > node.state.first_attempt;
        let is_at_work = match item.phase {
            _ if item.doubt.is_some() => true,
            Phase::Issued => true,
            Phase::Held => self.spec(id).is_none(),
            Phase::Ready | Phase::Delayed(_) => {
                !self.is_halted(id) && (has_begun || self.is_active())
            }
            Phase::Failed | Phase::Stopped => false,
        };
        (is_under_way && is_at_work)
            || self.has_lost_task(Some(Target { node: id, item: Some(at) }))
    }

    /// Releases the locks that are no longer needed, and lists those that are.
    pub(super) fn review_locks(&mut self, now: Timestamp) {
        for LockSet { holder, .. } in self.held_locks() {
            match holder.0 {
                _ if self.keeps_locks(holder) => {}
                Some((id, at)) => drop(self.edit(id).state.locks.remove(&at)),
                None => {
                    self.own_locks.clear();
                    self.note_change(ROOT, 0);
                }
            }
        }
        let known = std::mem::take(&mut self.lock_requests);
        let is_ready =
            self.admitted && !self.uniqueness.is_unclaimed && !self.uniqueness.is_refused;
        if !is_ready || self.status != EventStatus::Running {
            return;
        } else if self.lacks_own_locks() {
            let names =
                known.into_iter().next().map_or_else(|| self.own_lock_names(), |it| Ok(it.names));
            match names {
                _ if !self.wants_to_begin() => {}
                Ok(names) => self.lock_requests.push(LockSet {
                    holder: Holder::default(),
                    within: None,
                    names,
                }),
                Err(cause) => self.refuse(&cause, now),
            }
            return;
        }
        for id in self.node_ids() {
            if self.takes_locks(id)
                && !self.lacks_locks(id.scope)
                && !self.sequencer.is_blocked(self, id)
            {
                match self.lock_requests_of(id, &known) {
                    Ok(requests) => self.lock_requests.extend(requests),
                    Err(cause) => self.fail_for_lock_name(id, &cause),
                }
            }
        }
    }

    /// Halts the event. The tasks that have not started fail, since even a halt may not stop them.
    fn fail_for_lock_name(&mut self, id: NodeId, cause: &str) {
        self.fail_node(id, cause);
        for (range, item) in self.items(id).into_iter().filter(|it| it.1.phase == Phase::Ready) {
            if item.doubt.is_none() {
                self.edit(id).state.items.insert(range, Item { phase: Phase::Failed, ..item });
                self.list_for_review(id);
            }
        }
    }

    /// The locks that the node's next tasks or branches wait for. Of several that need the same,
    /// only the first asks, so that other events get their turns in between.
    pub(super) fn lock_requests_of(&self, id: NodeId, known: &[LockSet]) -> Result<Vec<LockSet>> {
        let Some(node) = self.node(id).filter(|it| it.is_open()) else { return Ok(Vec::new()) };
        // A branch that a restart has reopened needs its locks again.
        let is_reopened = |item: &Item| matches!(item.phase, Phase::Issued | Phase::Held);
        let reopens = self.spec(id).is_none() && self.wants_to_begin();
        let reopened = node.select(None).into_iter().filter(|it| reopens && is_reopened(&it.1));
        let ready = node.ready().filter(|_| !self.is_halted(id));
        let waiting = reopened
            .chain(ready)
            .flat_map(|it| it.0)
            .filter(|at| !node.state.locks.contains_key(at));
        let maxparallel = self.spec(id).and_then(|spec| spec.maxparallel).map(|it| it as usize);
        let is_at_work = |at: &&u32| self.item(id, **at).is_some_and(|it| !it.lost);
        let room = maxparallel.unwrap_or(usize::MAX).min(limits::LOCK_HOLDERS);
        let within = self.enclosing_locks(id.scope).map(|it| it.0);
        let mut requests = Vec::<LockSet>::new();
        for at in
            waiting.take(room.saturating_sub(node.state.locks.keys().filter(is_at_work).count()))
        {
            let holder = Holder(Some((id, at)));
            let earlier =
                known.iter().find(|it| it.holder == holder).map(|it| Ok(it.names.clone()));
            let names = earlier.unwrap_or_else(|| self.lock_names(id, at))?;
            self.check_may_wait(within)?;
            if requests.last().is_some_and(|last| last.names == names) {
                break;
            }
            requests.push(LockSet { holder, within, names });
        }
        Ok(requests)
    }

    /// A halted event cannot wait for locks while it keeps some for a lost task. It might wait for
    /// itself, and would not end, so that nobody would learn that there is a decision to take.
    fn check_may_wait(&self, within: Option<Holder>) -> Result {
        let held = if self.halt.is_some() { self.held_locks() } else { Vec::new() };
        for set in held.into_iter().filter(|it| it.within == within) {
            let Some((node, at)) = set.holder.0 else { continue };
            let target = Target { node, item: Some(at) };
            let has_failed = self.item(node, at).is_some_and(|it| it.phase == Phase::Failed);
            if (has_failed || self.is_halted(node)) && self.has_lost_task(Some(target)) {
                return Err(format!(
                    "it needs locks, and {} keeps the lock {} because a task was LOST",
                    self.target_path(target),
                    quoted(&set.names.join(", "))
                ));
            }
        }
        Ok(())
    }

    /// Gives a holder the locks that it has asked for.
    pub fn grant_locks(&mut self, LockSet { holder: Holder(holder), names, .. }: LockSet) {
        let Some((id, at)) = holder else {
            self.own_locks = names;
            self.note_change(ROOT, 0);
            return self.rebuild();
        };
        self.edit(id).state.locks.insert(at, names);
        if self.item(id, at).is_some_and(|item| item.phase == Phase::Ready) {
            self.list_for_review(id);
        } else {
            self.rebuild();
        }
    }
}
