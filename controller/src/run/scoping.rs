//! The rules of a scope: when a sub-map's branches open, and how a scope times out, runs its finally
//! nodes and ends.

use rowcall_common::{EventStatus, NodeStatus, Timestamp, path, text};

use super::AlertKind;
use super::node::{Ending, Item, Node, Phase};
use super::scope::{Parent, Scope};
use super::{Chore, Halt, NodeId, ROOT, Run};
use crate::plan::Body;

/// Further branches of split sub-maps wait while an event has this many relations in memory.
const OPEN_RELATIONS: usize = 50_000;

/// What a scope costs beside its relations, in relations.
pub(super) const SCOPE_OVERHEAD: usize = 4;

impl Run {
    pub(super) fn open_branches(&mut self, id: NodeId, now: Timestamp) {
        let Body::Map(map) = self.relation(id).body else { return };
        if !self.is_active() || self.halt.is_some() || !self.is_clear(id) {
            return;
        }
        if self.derived(id).inherited.is_none() {
            self.derived(id).inherited = Some(Box::new(self.outputs_before(id)));
        }
        let plan = self.plan.clone();
        let path = self.path(id);
        while let Some(node) = self.node(id)
            && (node.derived.branches == 0 || self.open_relations < OPEN_RELATIONS)
            && let Some((items, item)) = { node.ready().next() }
        {
            let path = path::of_task(&path, node.splitkey(items.start).as_deref()) + "/";
            self.edit(id).set(items.start, Item { phase: Phase::Issued, ..item });
            self.last_part += 1;
            let parent = Parent { node: id, item: items.start };
            let sub_map = &plan.maps[map as usize];
            let mut scope = Scope::new(self.last_part, path.into(), (map, sub_map), Some(parent));
            scope.key = self.relation(id).key.clone();
            scope.progress.first_attempt = item.attempt;
            scope.progress.expiry = sub_map.timeout.map(|timeout| now + timeout);
            scope.progress.deadline = sub_map.deadline.map(|deadline| now + deadline);
            self.open_scope(scope);
        }
    }

    pub(super) fn open_scope(&mut self, scope: Scope) {
        let id = scope.id;
        self.scopes.insert(scope);
        self.note_change(id, 0);
        self.derive_scope(id);
    }

    pub(super) fn review_scope(&mut self, id: u32, now: Timestamp) {
        if self.scope(id).progress.ended {
            return;
        }
        self.check_deadline(id, now);
        if self.scope(id).progress.outcome.is_none() {
            if self.job.is_some() && self.walk_job(now) {
                self.scope_mut(id).remaining = 0;
            }
            let scope = self.scope(id);
            let outcome = match self.halt {
                Some(halt) if scope.remaining == 0 && id == ROOT => halt.status(),
                _ if scope.remaining == 0 => EventStatus::Completed,
                Some(halt) if scope.running + scope.held == 0 && self.job.is_none() => {
                    halt.status()
                }
                _ => {
                    if scope.progress.expiry.is_some_and(|expiry| expiry <= now) {
                        self.time_out(id);
                    }
                    return self.show_branch(id);
                }
            };
            let progress = &mut self.scope_mut(id).progress;
            progress.outcome = Some(outcome);
            if let Some(expiry) = progress.expiry.take() {
                self.timers.remove(&(expiry, Chore::ReviewScope(id)));
            }
            self.note_change(id, 0);
        }
        if self.run_finally(id, now) {
            self.end_scope(id, now);
        } else {
            self.show_branch(id);
        }
    }

    fn time_out(&mut self, scope: u32) {
        self.scope_mut(scope).progress.expiry = None;
        self.note_change(scope, 0);
        let prefix = self.scope(scope).path.clone();
        let what = prefix.strip_suffix('/').unwrap_or("the event");
        self.fail(&format!(
            "{what} timed out after {:?}",
            self.map(scope).timeout.unwrap_or_default()
        ));
        for id in self.node_ids() {
            if self.scope(id.scope).path.starts_with(&*prefix) && !self.is_finally(id) {
                self.recall(id, None, Some(Ending::Timeout));
            }
        }
    }

    /// Starts the next finally node. Returns whether all have ended.
    fn run_finally(&mut self, id: u32, now: Timestamp) -> bool {
        // An event that is stopped before it is let in has begun nothing to clean up after.
        if !self.admitted {
            return self.halt.is_some() && !self.lost_history;
        }
        let map = self.map(id);
        for position in map.first_finally..map.relations.len() as u32 {
            let node = NodeId { scope: id, position };
            match self.node(node).and_then(|node| node.status) {
                None if self.is_active() && self.is_clear(node) => self.start(node, now),
                None | Some(NodeStatus::Running) => {}
                Some(_) => continue,
            }
            return false;
        }
        self.scope(id).held == 0
    }

    /// A branch counts as held while a node of it is and none runs.
    fn show_branch(&mut self, id: u32) {
        let Scope { parent: Some(parent), running, held, .. } = *self.scope(id) else { return };
        self.set_branch(parent, if running == 0 && held > 0 { Phase::Held } else { Phase::Issued });
    }

    fn set_branch(&mut self, parent: Parent, phase: Phase) {
        let item =
            self.node(parent.node).and_then(|node| node.inner.items.get(&parent.item)).copied();
        if let Some(item) = item.filter(|item| item.phase != phase) {
            self.edit(parent.node).set(parent.item, Item { phase, ..item });
            self.list_for_review(parent.node);
        }
    }

    fn end_scope(&mut self, id: u32, now: Timestamp) {
        self.scope_mut(id).progress.ended = true;
        self.note_change(id, 0);
        let scope = self.scope(id);
        let Some(parent) = scope.parent else {
            return self.finish(self.halt.map_or(EventStatus::Completed, Halt::status), now);
        };
        let completed = scope.progress.outcome == Some(EventStatus::Completed)
            && scope.all_nodes().all(Node::ended_well);
        let mut failed = scope.all_nodes().any(|node| node.status == Some(NodeStatus::Failed));
        let next_attempt = scope.all_nodes().map(|node| node.inner.next_attempt).max().unwrap_or(1);
        let outputs = self.scope_outputs(id);
        // Like an ignored or skipped task, such a branch need not output the split's parameter.
        let splitby = self.relation(parent.node).splitby.as_ref();
        let is_excused = splitby.is_some_and(|name| outputs.get(name).is_none())
            && scope.all_nodes().any(Node::is_cut_short);
        let node = self.edit(parent.node);
        node.derived.branches -= 1;
        node.inner.next_attempt = node.inner.next_attempt.max(next_attempt);
        self.list_for_review(parent.node);
        if completed {
            match self.add_outputs(parent.node, parent.item, outputs) {
                Ok(()) => {
                    let (node, item) = (self.edit(parent.node), parent.item..parent.item + 1);
                    if is_excused {
                        node.finish_as_skipped(item);
                    } else {
                        node.finish(item);
                    }
                    self.open_relations -= self.map(id).relations.len() + SCOPE_OVERHEAD;
                    return self.close_scope(id);
                }
                Err(cause) => {
                    let message =
                        text::message(&format!("{} failed: {cause}", self.path(parent.node)));
                    self.fail(&message);
                    self.edit(parent.node).message = Some(message);
                    failed = true;
                }
            }
        }
        self.set_branch(parent, if failed { Phase::Failed } else { Phase::Stopped });
    }

    pub(super) fn finish(&mut self, status: EventStatus, now: Timestamp) {
        self.status = status;
        self.end = Some(now);
        self.scope_mut(ROOT).progress.ended = true;
        self.timers.clear();
        self.note_change(ROOT, 0);
        match status {
            EventStatus::Failed => {
                self.tell(AlertKind::Failed, self.message.clone().unwrap_or_default())
            }
            EventStatus::Rejected => {
                self.tell(AlertKind::Rejected, self.message.clone().unwrap_or_default())
            }
            _ => {}
        }
    }
}
