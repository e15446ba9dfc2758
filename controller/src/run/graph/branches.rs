//! Opening and ending the branches of a sub-map, each of which is a scope.

use rowcall_common::{EventStatus, NodeStatus, Timestamp, path};

use crate::plan::Body;
use crate::run::node::{Item, Node, Phase};
use crate::run::scope::{Parent, SCOPE_OVERHEAD, Scope};
use crate::run::{NodeId, Run};

/// Further branches of split sub-maps wait while an event has this many relations in memory.
const OPEN_RELATIONS: usize = 50_000;

impl Run {
    pub(in crate::run) fn open_branches(&mut self, id: NodeId, now: Timestamp) {
        let Body::Map(map) = self.relation(id).body else { return };
        if !self.is_going_on() || self.sequencer.is_blocked(self, id) || self.lacks_locks(id.scope)
        {
            return;
        }
        if self.cache(id).inherited.is_none() {
            self.cache(id).inherited = Some(Box::new(self.outputs_before(id)));
        }
        let plan = self.plan.clone();
        let path = self.path(id);
        while let Some(node) = self.node(id)
            && (node.cache.branches == 0 || self.open_relations < OPEN_RELATIONS)
            && let Some((items, item)) = { self.next_unlocked(id, node) }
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
            scope.progress.deadline = sub_map.deadline_from(now);
            self.open_scope(scope);
        }
    }

    /// Shows a branch as held while one of its nodes is held and none runs.
    pub(in crate::run) fn show_branch(&mut self, id: u32) {
        let Scope { parent: Some(parent), running, held, .. } = *self.scope(id) else { return };
        self.set_branch(parent, if running == 0 && held > 0 { Phase::Held } else { Phase::Issued });
    }

    fn set_branch(&mut self, parent: Parent, phase: Phase) {
        if let Some(item) = self.item(parent.node, parent.item).filter(|it| it.phase != phase) {
            self.edit(parent.node).set(parent.item, Item { phase, ..item });
            self.list_for_review(parent.node);
        }
    }

    pub(in crate::run) fn end_branch(&mut self, id: u32, parent: Parent) {
        let scope = self.scope(id);
        let completed = scope.progress.outcome == Some(EventStatus::Completed)
            && scope.all_nodes().all(Node::ended_well);
        let mut failed = scope.all_nodes().any(|node| node.status == Some(NodeStatus::Failed));
        let next_attempt = scope.all_nodes().map(|node| node.state.next_attempt).max().unwrap_or(1);
        let outputs = self.scope_outputs(id);
        // Like an ignored or skipped task, such a branch need not output the split's parameter.
        let splitby = self.relation(parent.node).splitby.as_ref();
        let is_excused = splitby.is_some_and(|name| outputs.get(name).is_none())
            && scope.all_nodes().any(Node::is_cut_short);
        let node = self.edit(parent.node);
        node.cache.branches -= 1;
        node.state.next_attempt = node.state.next_attempt.max(next_attempt);
        self.list_for_review(parent.node);
        if completed {
            match self.add_outputs(parent.node, parent.item, outputs) {
                Ok(()) => {
                    self.note_omissions(id, parent);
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
                    self.fail_node(parent.node, &cause);
                    failed = true;
                }
            }
        }
        self.set_branch(parent, if failed { Phase::Failed } else { Phase::Stopped });
    }
}
