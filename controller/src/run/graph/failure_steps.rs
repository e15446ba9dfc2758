//! Failure steps: those whose `when` is `failure`, and the steps that follow only such steps.
//!
//! After an ignored failure they start like any step. In a halted event they start one at a time,
//! once the running tasks have ended, and before the finally nodes.

use rowcall_common::{NodeStatus, Params, Timestamp};

use crate::plan::When;
use crate::run::node::{Bypass, Node};
use crate::run::restart::OnceGuard;
use crate::run::target::Target;
use crate::run::{NodeId, Result, Run};

const STEP_PARAM: &str = "failed_step";
const CAUSE_PARAM: &str = "failed_cause";

/// A step is told of this many failed parents at most.
const TOLD_FAILURES: usize = 20;

impl Run {
    fn parents_of(&self, id: NodeId) -> impl Iterator<Item = (NodeId, Option<&Node>)> {
        let parents = self.map(id.scope).parent_steps(id.position).iter();
        parents.map(move |it| NodeId { position: *it, ..id }).map(|it| (it, self.node(it)))
    }

    /// The parents that have used up their attempts, whether or not that has halted the event.
    pub(super) fn failed_parents(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let has_failed =
            |node: &Node| matches!(node.status, Some(NodeStatus::Failed | NodeStatus::Ignored));
        self.parents_of(id).filter(move |it| it.1.is_some_and(has_failed)).map(|it| it.0)
    }

    /// The parameters that tell a failure step which steps have failed, and why.
    pub(in crate::run) fn failures_before(&self, id: NodeId) -> Option<Params> {
        if self.relation(id).when != When::Failure {
            return self
                .parents_of(id)
                .find_map(|it| it.1?.state.failures_before.as_deref().cloned());
        }
        let cause = |parent: NodeId| {
            let inside = self.within(Some(Target::whole(parent))).into_iter();
            let failed = inside
                .filter_map(|it| self.node(it.node))
                .filter(|it| it.failed > 0 || it.is_faulty());
            let own = failed.chain(self.node(parent)).find_map(|it| it.message.clone());
            own.or(self.message.clone()).unwrap_or_default()
        };
        let failed: Vec<_> = self.failed_parents(id).take(TOLD_FAILURES).collect();
        let steps: Vec<_> = failed.iter().map(|it| self.path(*it)).collect();
        let causes: Vec<_> = failed.iter().map(|it| cause(*it)).collect();
        let params = [(STEP_PARAM, steps.join(";")), (CAUSE_PARAM, causes.join("\n"))];
        (!failed.is_empty()).then(|| params.into_iter().collect())
    }

    /// Whether a failure step that has not started is to run in its halted event.
    fn is_due_after_halt(&self, id: NodeId) -> bool {
        let statuses = || self.parents_of(id).map(|it| it.1.and_then(|node| node.status));
        if self.relation(id).when == When::Failure {
            // After an ignored failure, it waits for its other parents, which a restart runs.
            let is_reached = statuses().all(|it| it.is_some_and(NodeStatus::ended_well));
            return statuses().any(|it| {
                it == Some(NodeStatus::Failed) || (is_reached && it == Some(NodeStatus::Ignored))
            });
        }
        let has_run =
            |node: &Node| node.ended_well() && node.state.bypass != Some(Bypass::Condition);
        statuses().all(|it| it.is_none_or(NodeStatus::ended_well))
            && self.parents_of(id).any(|it| it.1.is_some_and(has_run))
    }

    /// Starts the scope's next failure step. Returns whether all that are due have ended.
    pub(in crate::run) fn run_failure_steps(&mut self, scope: u32, now: Timestamp) -> bool {
        if self.halt.is_none() {
            return true;
        }
        for position in self.map(scope).failure_steps.clone() {
            let id = NodeId { scope, position };
            match self.node(id).and_then(|node| node.status) {
                Some(NodeStatus::Running | NodeStatus::Held) => return false,
                None if self.is_due_after_halt(id) => {
                    if self.is_active() {
                        self.start(id, now);
                    }
                    return false;
                }
                _ => {}
            }
        }
        true
    }

    /// For a restart: forgets the failure steps that ran for a failure which is now to be mended.
    pub(super) fn redo_failure_steps(&mut self, guard: OnceGuard) -> Result {
        for scope in self.scopes.ids() {
            let map = self.map(scope);
            if map.failure_steps.is_empty() {
                continue;
            }
            let has_failed = |position: &u32| {
                let node = self.node(NodeId { scope, position: *position });
                node.is_some_and(|it| it.status == Some(NodeStatus::Failed))
            };
            let failed: Vec<_> = (0..map.first_finally).filter(has_failed).collect();
            let after = map.reach(&failed, |relation| &relation.children);
            for position in map.failure_steps.clone().into_iter().filter(|it| after[*it as usize]) {
                let id = NodeId { scope, position };
                if self.node(id).and_then(Node::skipped_in) != Some(self.execution) {
                    self.redo(id, guard)?;
                }
            }
        }
        Ok(())
    }
}
