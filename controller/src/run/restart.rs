//! Restarts an event that has ended, and refreshes its definitions.

use std::sync::Arc;

use rowcall_common::operator::Verb;
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, Params};

use super::attempt_log::AttemptLog;
use super::node::Node;
use super::sequencer::Restart;
use super::target::Target;
use super::{NodeId, ROOT, Request, Result, Run};
use crate::plan::{Body, Plan};

pub(super) fn once_refusal(path: &str, verb: Verb) -> String {
    format!(
        "{path} is `once`, may have taken effect, and would run again; if it should, give {verb} \
         the target {}; if it is unfinished or a finally node and should not, SKIP it first",
        quoted(path)
    )
}

/// What a restart does about a `once` node that may have taken effect.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnceGuard {
    Refuse,
    /// The target is another `once` node. Refusing would make it impossible to restart either.
    Hold,
    /// The node is the restart's target, so it runs again.
    Lift,
}

impl Run {
    /// The next execution of a rejected event whose rows have been mended.
    pub fn mended(&self, plan: Arc<Plan>, request: Request, params: &Params) -> Result<Self> {
        let mut run = Self::new(self.identity.clone(), plan, request);
        run.execution = self.execution + 1;
        run.lost_history = self.lost_history;
        // An event that was rejected after its start has stored parts, which this one replaces.
        run.last_part = self.last_part;
        run.unsaved.dropped_scopes.extend((self.last_part > 0).then(String::new));
        run.attempt_log = AttemptLog::read(self.attempt_log.pages, self.attempt_log.latest());
        run.scope_mut(ROOT).progress.first_attempt = self.scope(ROOT).progress.first_attempt;
        run.scope_mut(ROOT).pages[0].part = Some(ROOT);
        run.sequencer.begin_mended(&mut run, params).map(|()| run)
    }

    pub(super) fn restart(&mut self, restart: Restart<'_>) -> Result {
        if self.has_run_a_task() {
            self.check_key_stays(restart.amendments)?;
        }
        self.forget_past_deadlines(restart.now);
        self.execution += 1;
        if self.status == EventStatus::Completed {
            // All the work that the amendments were given for is done.
            self.amendments.clear();
        }
        self.sequencer.restart(self, restart)
    }

    pub(super) fn guard_for(&self, target: Option<Target>) -> OnceGuard {
        if target.is_some_and(|it| self.is_once(it.node)) {
            OnceGuard::Hold
        } else {
            OnceGuard::Refuse
        }
    }

    /// Lets an ended event run again. Finally nodes start anew, and all others go to `reopen_node`.
    pub(super) fn reopen(
        &mut self,
        guard: OnceGuard,
        reopen_node: impl Fn(&mut Self, NodeId) -> Result,
    ) -> Result {
        for id in self.node_ids() {
            if id.position < self.map(id.scope).first_finally {
                reopen_node(self, id)?;
            } else if self.node(id).and_then(Node::skipped_in) != Some(self.execution) {
                self.redo(id, guard)?;
            }
        }
        for id in self.scopes.ids() {
            let progress = self.edit_progress(id);
            *progress = progress.lasting();
        }
        (self.status, self.admitted) = (EventStatus::Running, false);
        (self.halt, self.end, self.message) = (None, None, None);
        self.uniqueness.is_refused = false;
        self.rebuild();
        Ok(())
    }

    /// Forgets all that a node has done. If it keeps its `once_effect`, it starts as held.
    pub(super) fn redo(&mut self, id: NodeId, guard: OnceGuard) -> Result {
        let Some(node) = self.node(id) else { return Ok(()) };
        let once_effect = node.state.once_effect.clone().filter(|_| guard != OnceGuard::Lift);
        if let Some(path) = &once_effect
            && (guard == OnceGuard::Refuse || self.spec(id).is_none())
        {
            return Err(once_refusal(path, Verb::Restart));
        }
        self.drop_branches(Target::whole(id));
        self.keep_output_names(id);
        self.unstart(id).state.once_effect = once_effect;
        Ok(())
    }

    /// Forgets the scopes inside the target, those in memory and those that have completed.
    pub(super) fn drop_branches(&mut self, target: Target) {
        if self.spec(target.node).is_some() {
            return;
        }
        let path = self.target_path(target);
        for prefix in [format!("{path}/"), format!("{path}[")] {
            self.scopes.retain(|scope| !scope.path.starts_with(&prefix));
            self.unsaved.dropped_scopes.push(prefix);
        }
    }

    /// Gives the event another plan. Nodes are matched by path, and what has ended well stays so.
    pub fn refresh(&mut self, plan: Arc<Plan>) -> Result {
        if plan.root().job.is_some() != self.plan.root().job.is_some() {
            return Err("only one of its old and its new map is job XML; submit a new event".into());
        }
        if plan.id != self.plan.id && !self.has_same_locks(&plan) {
            self.check_no_locks_are_held()?;
        }
        // For each scope that stays: its map in the new plan, and where its nodes go.
        let mut moves = std::collections::BTreeMap::<u32, (u32, Vec<Option<u32>>)>::new();
        for id in self.scopes.ids() {
            let Some(scope) = self.scopes.get(&id) else { continue };
            let body = scope.parent.map_or(Some(Body::Map(0)), |parent| {
                let (map, positions) = moves.get(&parent.node.scope)?;
                let position = positions[parent.node.position as usize]?;
                Some(plan.maps[*map as usize].relations[position as usize].body)
            });
            if let Some(Body::Map(map)) = body {
                moves.insert(id, (map, self.match_nodes(id, &plan, map)?));
            }
        }
        for (id, (map, positions)) in &moves {
            let scope = self.scope_mut(*id);
            let relations = &plan.maps[*map as usize].relations;
            let old = std::mem::replace(&mut scope.nodes, relations.iter().map(|_| None).collect());
            for (node, position) in old.into_iter().zip(positions) {
                if let Some(position) = position {
                    scope.nodes[*position as usize] = node;
                }
            }
            scope.map = *map;
            if let Some(parent) = &mut scope.parent {
                let position = moves[&parent.node.scope].1[parent.node.position as usize];
                parent.node.position = position.unwrap_or_default();
            }
        }
        self.plan = plan;
        self.forget_queues();
        for id in moves.keys() {
            self.rewrite_scope(*id);
        }
        self.params_fit().then_some(()).ok_or("today's parameters are too large for a task".into())
    }

    /// The new position of each of the scope's relations. An unfinished node starts over if it now
    /// runs another sub-map, or is split by something else.
    fn match_nodes(&mut self, scope: u32, plan: &Plan, map: u32) -> Result<Vec<Option<u32>>> {
        let map = &plan.maps[map as usize];
        let old = self.plan.clone();
        let mut positions = Vec::new();
        for (position, was) in (0..).zip(&old.maps[self.scope(scope).map as usize].relations) {
            let id = NodeId { scope, position };
            let new = map.position(&was.key).filter(|_| was.body != Body::Barrier);
            let alike = new.map(|new| &map.relations[new as usize]).is_some_and(|is| {
                is.splitby == was.splitby
                    && match (was.body, is.body) {
                        (Body::Map(_), Body::Map(_)) => old.name_of(was) == plan.name_of(is),
                        (was, is) => matches!((was, is), (Body::Task(_), Body::Task(_))),
                    }
            });
            if !alike && new.is_some() && !self.node(id).is_some_and(Node::ended_well) {
                self.redo(id, OnceGuard::Refuse)?;
            } else if !alike && self.node(id).is_some() {
                self.drop_branches(Target::whole(id));
                let node = self.edit(id);
                (node.state.split, node.cache.values) = (None, None);
            }
            positions.push(new);
        }
        Ok(positions)
    }
}
