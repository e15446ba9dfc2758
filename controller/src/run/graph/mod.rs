//! The sequencer for a map of steps, in which a node starts when its parents have ended well.

mod branches;
pub(super) mod conditions;
mod failure_steps;
mod restart;

use rowcall_common::{EventStatus, NodeStatus, Params, Timestamp};

use super::node::Node;
use super::sequencer::{Restart, Sequencer};
use super::view::EventView;
use super::{NodeId, ROOT, Result, Review, Run};
use crate::plan::Body;

/// In a scope's `blockers`, this means that the node's parents have all ended well and it has not.
const REACHED: u32 = u32::MAX;

#[derive(Debug)]
pub(super) struct GraphSequencer;

impl Sequencer for GraphSequencer {
    fn begin_mended(&self, run: &mut Run, amendments: &Params) -> Result {
        run.amend_unfinished(amendments)
    }

    fn restart(&self, run: &mut Run, restart: Restart<'_>) -> Result {
        run.restart_graph(restart)
    }

    fn rebuild_scope(&self, run: &mut Run, id: u32) {
        let Some(scope) = run.scopes.get_mut(&id) else { return };
        let map = &run.plan.maps[scope.map as usize];
        scope.blockers.clear();
        scope.blockers.extend(map.relations.iter().map(|relation| relation.parents.len() as u32));
        scope.remaining = map.first_finally;
        let roots = (0..map.first_finally).filter(|it| scope.blockers[*it as usize] == 0);
        run.reached.extend(roots.map(|position| scope.node_id(position)));
    }

    fn review_scope(&self, run: &mut Run, id: u32, _: Timestamp) -> Option<EventStatus> {
        let is_through = id == ROOT && run.scope(id).remaining == 0;
        if is_through && run.halt.is_none() && !run.earlier_loads.is_empty() {
            run.fail_if_rows_are_left();
        }
        let scope = run.scope(id);
        match run.halt {
            Some(halt) if scope.remaining == 0 && id == ROOT => Some(halt.status()),
            _ if scope.remaining == 0 => Some(EventStatus::Completed),
            Some(halt) if scope.running + scope.held == 0 => Some(halt.status()),
            _ => None,
        }
    }

    /// A node that is stopped before any of its tasks has run counts as never started.
    fn accept_status(&self, run: &mut Run, id: NodeId, status: NodeStatus) -> bool {
        let resets = status == NodeStatus::Stopped && run.node(id).is_some_and(Node::is_untouched);
        if resets {
            run.unstart(id);
        }
        !resets
    }

    fn on_node_ended_well(&self, run: &mut Run, id: NodeId) {
        let blockers = &mut run.scope_mut(id.scope).blockers[id.position as usize];
        if *blockers == REACHED {
            *blockers = 0;
            run.pass(id);
        }
    }

    /// A node that has started is blocked only if a refresh has given it new parents.
    fn is_blocked(&self, run: &Run, id: NodeId) -> bool {
        run.first_unreached(id).is_some()
    }

    fn allows_amendments(&self) -> bool {
        true
    }

    fn is_order_independent(&self, run: &Run) -> bool {
        run.plan.maps.len() == 1 && !run.plan.has_locks && run.plan.root().unique_by.is_empty()
    }

    fn outputs(&self, run: &Run) -> Params {
        run.scope_outputs(ROOT)
    }

    fn complete_view(&self, run: &Run, view: &mut EventView) {
        view.params = run.restarted_params();
    }
}

impl Run {
    pub(in crate::run) fn reach(&mut self, id: NodeId, now: Timestamp) {
        let status = self.node(id).and_then(|node| node.status);
        if self.relation(id).body == Body::Barrier || status.is_some_and(NodeStatus::ended_well) {
            return self.pass(id);
        }
        self.scope_mut(id.scope).blockers[id.position as usize] = REACHED;
        if self.node(id).is_some_and(|node| node.cache.overtaken) {
            // The node's caches, and all scopes inside it, predate its new parents.
            self.rebuild();
        } else if let Some(outer) = self.first_unreached(id) {
            self.cache(outer).overtaken = true;
        } else if status.is_none() && self.is_going_on() && !self.lacks_locks(id.scope) {
            self.start(id, now);
        }
    }

    /// The node, or else the nearest sub-map around it, that still waits for a parent.
    fn first_unreached(&self, id: NodeId) -> Option<NodeId> {
        let scope = self.scope(id.scope);
        match self.is_finally(id) {
            true if self.halt.is_some() => None,
            false if scope.blockers[id.position as usize] != REACHED => Some(id),
            _ => self.first_unreached(scope.parent?.node),
        }
    }

    /// Releases the children of a node that has ended well, as have all its ancestors.
    fn pass(&mut self, id: NodeId) {
        let scope = self.scopes.get_mut(&id.scope).expect("only scopes in memory are named");
        let children = &self.plan.maps[scope.map as usize].relations[id.position as usize].children;
        for &child in children.iter().rev() {
            scope.blockers[child as usize] -= 1;
            if scope.blockers[child as usize] == 0 {
                // The child goes before the roots of inner scopes, which need their sub-map
                // reached.
                self.reached.push_front(scope.node_id(child));
            }
        }
        scope.remaining -= 1;
        if scope.remaining == 0 {
            self.agenda.push_back(Review::Scope(id.scope));
        }
    }
}
