//! How a scope times out, runs its finally nodes and ends.

use rowcall_common::{EventStatus, NodeStatus, Timestamp};

use super::node::Ending;
use super::scope::Scope;
use super::{AlertKind, Halt, NodeId, ROOT, Review, Run};

impl Run {
    pub(super) fn open_scope(&mut self, scope: Scope) {
        let id = scope.id;
        self.scopes.insert(scope);
        self.note_change(id, 0);
        self.rebuild_scope(id);
    }

    pub(super) fn review_scope(&mut self, id: u32, now: Timestamp) {
        if self.scopes.get(&id).is_none_or(|scope| scope.progress.ended) {
            return;
        }
        self.check_deadline(id, now);
        if self.scope(id).progress.outcome.is_none() {
            let Some(outcome) = self.sequencer.review_scope(self, id, now) else {
                if self.scope(id).progress.expiry.is_some_and(|expiry| expiry <= now) {
                    self.time_out(id);
                }
                return self.show_branch(id);
            };
            let progress = self.edit_progress(id);
            progress.outcome = Some(outcome);
            if let Some(expiry) = progress.expiry.take() {
                self.timers.remove(&(expiry, Review::Scope(id)));
            }
        }
        if !self.run_finally(id, now) {
            return self.show_branch(id);
        }
        self.edit_progress(id).ended = true;
        match self.scope(id).parent {
            Some(parent) => self.end_branch(id, parent),
            None => self.finish(self.halt.map_or(EventStatus::Completed, Halt::status), now),
        }
    }

    fn time_out(&mut self, scope: u32) {
        self.edit_progress(scope).expiry = None;
        let prefix = self.scope(scope).path.clone();
        let what = prefix.strip_suffix('/').unwrap_or("the event");
        let timeout = self.map(scope).timeout.unwrap_or_default();
        self.fail(&format!("{what} timed out after {timeout:?}"));
        for id in self.node_ids() {
            if self.scope(id.scope).path.starts_with(&*prefix) && !self.is_finally(id) {
                self.recall(id, None, Some(Ending::Timeout));
            }
        }
    }

    /// Starts the next failure step or finally node. Returns whether all have ended.
    fn run_finally(&mut self, id: u32, now: Timestamp) -> bool {
        // An event or a branch that is halted before it could begin has nothing to clean up.
        if !self.has_begun() || self.lacks_locks(id) {
            return self.halt.is_some() && (!self.lost_history || self.uniqueness.is_refused);
        } else if !self.run_failure_steps(id, now) {
            return false;
        }
        let map = self.map(id);
        for position in map.first_finally..map.relations.len() as u32 {
            let node = NodeId { scope: id, position };
            match self.node(node).and_then(|node| node.status) {
                None if self.is_active() && !self.sequencer.is_blocked(self, node) => {
                    self.start(node, now)
                }
                None | Some(NodeStatus::Running) => {}
                Some(_) => continue,
            }
            return false;
        }
        self.scope(id).held == 0
    }

    pub(super) fn finish(&mut self, status: EventStatus, now: Timestamp) {
        self.status = status;
        self.end = Some(now);
        self.edit_progress(ROOT).ended = true;
        self.timers.clear();
        self.free_key_if_unused();
        let kind = match status {
            EventStatus::Failed => AlertKind::Failed,
            EventStatus::Rejected => AlertKind::Rejected,
            _ => return,
        };
        self.alert(kind, self.message.clone().unwrap_or_default());
    }
}
