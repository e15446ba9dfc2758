//! Going on with an event that has ended, and giving it new definitions.

use std::sync::Arc;

use rowcall_common::operator::Verb;
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, NodeStatus, Params, Timestamp};

use super::node::{Bypass, Item, Node, Phase};

use super::target::Target;
use super::{NodeId, ROOT, Request, Run};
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
enum Guard {
    Refuse,
    /// The target is another `once` node. Were this one refused, neither could ever be named.
    Hold,
    /// It is the target.
    Lift,
}

impl Run {
    /// The next execution of a rejected event whose rows have been mended.
    pub fn mended(
        &self,
        plan: Arc<Plan>,
        request: Request,
        params: &Params,
    ) -> Result<Self, String> {
        let mut run = Self::new(self.identity.clone(), plan, request);
        run.execution = self.execution + 1;
        run.inherit_loss(self);
        run.scope_mut(ROOT).pages[0].part = Some(ROOT);
        if run.job.take().is_none() {
            return run.amend_unfinished(params).map(|()| run);
        }
        let mut given = run.request.params.value.clone();
        run.amend_job(&mut given, params)?;
        run.begin_execution(given, run.identity.start, None);
        run.job_refusal().map_or(Ok(run), |cause| Err(format!("it is still rejected: {cause}")))
    }

    pub(super) fn restart(
        &mut self,
        target: Option<Target>,
        params: &Params,
        now: Timestamp,
    ) -> Result<(), String> {
        self.execution += 1;
        if self.status == EventStatus::Completed {
            // All the work that they were given for is done.
            self.amendments.clear();
        }
        self.restart_job(target, params, now)?;
        let is_job = self.job.is_some();
        let names_once = target.is_some_and(|it| self.spec(it.node).is_some_and(|spec| spec.once));
        let guard = if names_once { Guard::Hold } else { Guard::Refuse };
        if let Some(target) = target.filter(|_| !is_job) {
            self.redo_from(target, guard)?;
        }
        for id in self.node_ids() {
            let skipped = self
                .node(id)
                .is_some_and(|node| node.inner.bypass == Some(Bypass::Operator(self.execution)));
            match self.is_finally(id) {
                _ if is_job && id.position < self.map(ROOT).first_finally => self.park(id),
                true if skipped => {}
                true => self.redo(id, guard)?,
                false => self.revive(id, guard)?,
            }
        }
        for id in self.scopes.keys().copied().collect::<Vec<_>>() {
            let progress = &mut self.scope_mut(id).progress;
            *progress = progress.lasting();
            self.note_change(id, 0);
        }
        (self.status, self.admitted) = (EventStatus::Running, false);
        (self.halt, self.end, self.message) = (None, None, None);
        self.derive();
        if is_job {
            return Ok(());
        }
        self.upgrade_rules();
        self.amend_unfinished(params)?;
        if target.is_none() {
            for id in self.node_ids() {
                self.check_premises(id, &Params::new())?;
                self.check_split_outputs(id).map_err(|it| format!("{}: {it}", self.path(id)))?;
            }
        }
        Ok(())
    }

    /// Lets the nodes that start from now on follow today's rules. That is safe because a restart
    /// is saved at once, so no journal from before it is ever replayed.
    fn upgrade_rules(&mut self) {
        if !self.plan.has_first_rules() || std::mem::replace(&mut self.upgraded, true) {
            return;
        }
        for id in self.node_ids() {
            let relation = self.relation(id);
            let has_rules = relation.splitby.is_some() || relation.runif.is_some();
            if has_rules && self.node(id).is_some_and(|node| node.status.is_some()) {
                self.edit(id).inner.first_rules = true;
            }
        }
    }

    /// Lets an unfinished node go on.
    fn revive(&mut self, id: NodeId, guard: Guard) -> Result<(), String> {
        let Some(node) = self.node(id).filter(|node| node.status.is_some() && !node.ended_well())
        else {
            return Ok(());
        };
        if node.is_faulty() {
            self.start_over(id);
            return Ok(());
        }
        let once = self.spec(id).map(|spec| spec.once);
        for (range, item) in node.select(None) {
            let item = match once {
                Some(true) if item.effect && guard == Guard::Hold => {
                    Item { phase: Phase::Held, ..item }
                }
                Some(true) if item.effect => {
                    // The task, since naming a split node would run its finished tasks again too.
                    let task = self.target_path(Target { node: id, item: Some(range.start) });
                    return Err(once_refusal(&task, Verb::Restart));
                }
                Some(_) => Item { effect: item.effect, ..item.afresh() },
                None if item.phase == Phase::Ready => item,
                None => Item { phase: Phase::Issued, ..item },
            };
            self.edit(id).inner.items.insert(range, item);
        }
        let node = self.edit(id);
        node.failed = node.inner.ignored;
        node.message.take_if(|_| node.failed == 0 && guard != Guard::Hold);
        self.set_status(id, Some(NodeStatus::Running), Timestamp::default());
        Ok(())
    }

    /// Makes the target, and all that comes after it, new work.
    fn redo_from(&mut self, target: Target, guard: Guard) -> Result<(), String> {
        let named = if self.spec(target.node).is_some() { Guard::Lift } else { guard };
        match target.item {
            Some(item) => self.redo_item(target.node, item)?,
            None => self.redo(target.node, named)?,
        }
        let mut id = target.node;
        loop {
            let after = self.map(id.scope).reach(&[id.position], |relation| &relation.children);
            for (position, _) in (0..).zip(after).filter(|(_, is_after)| *is_after) {
                self.redo(NodeId { position, ..id }, guard)?;
            }
            let Some(parent) = self.scope(id.scope).parent else { return Ok(()) };
            self.reopen_scope(id.scope);
            self.reopen_item(parent.node, parent.item, Phase::Issued);
            id = parent.node;
        }
    }

    /// Forgets all that a node has done. If it keeps its `once_effect`, it starts as held.
    fn redo(&mut self, id: NodeId, guard: Guard) -> Result<(), String> {
        let Some(node) = self.node(id) else { return Ok(()) };
        let once_effect = node.inner.once_effect.clone().filter(|_| guard != Guard::Lift);
        if let Some(path) = &once_effect
            && (guard == Guard::Refuse || self.spec(id).is_none())
        {
            return Err(once_refusal(path, Verb::Restart));
        }
        self.drop_branches(Target { node: id, item: None });
        self.keep_output_names(id);
        self.unstart(id).inner.once_effect = once_effect;
        Ok(())
    }

    fn redo_item(&mut self, id: NodeId, item: u32) -> Result<(), String> {
        let target = Target { node: id, item: Some(item) };
        let inside =
            self.within(Some(target)).into_iter().skip(1).filter_map(|it| self.node(it.node));
        if let Some(path) = inside.filter_map(|node| node.inner.once_effect.as_ref()).next() {
            return Err(once_refusal(path, Verb::Restart));
        }
        self.drop_branches(target);
        self.reopen_item(id, item, Phase::Ready);
        Ok(())
    }

    fn reopen_item(&mut self, id: NodeId, at: u32, phase: Phase) {
        self.keep_output_names(id);
        let generation = self.execution;
        let node = self.edit(id);
        if node.inner.ignored_items.contains(&at)
            || (node.done == 0 && !node.inner.items.contains_key(&at))
        {
            node.inner.ignored_items.remove(at..at + 1);
            node.inner.ignored = node.inner.ignored.saturating_sub(1);
        } else if !node.inner.items.contains_key(&at) {
            node.done -= 1;
        }
        node.inner.skipped_items.remove(at..at + 1);
        node.forget_outputs(at);
        node.inner.bypass = None;
        node.set(
            at,
            Item { phase, attempt: node.inner.next_attempt, generation, ..Item::default() },
        );
        self.set_status(id, Some(NodeStatus::Running), Timestamp::default());
    }

    /// Forgets the scopes inside the target, those in memory and those that have completed.
    fn drop_branches(&mut self, target: Target) {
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
    pub fn refresh(&mut self, plan: Arc<Plan>) -> Result<(), String> {
        if plan.root().job.is_some() != self.job.is_some() {
            return Err(
                "only one of its old and its new map is job XML; submit a new event".to_owned()
            );
        }
        let mut ids: Vec<_> = self.scopes.keys().copied().collect();
        ids.sort_unstable();
        // For each scope that stays: its map in the new plan, and where its nodes go.
        let mut moves = std::collections::BTreeMap::<u32, (u32, Vec<Option<u32>>)>::new();
        for id in ids {
            let Some(scope) = self.scopes.get(&id) else { continue };
            let body = scope.parent.map_or(Some(Body::Map(0)), |parent| {
                let (map, positions) = moves.get(&parent.node.scope)?;
                Some(
                    plan.maps[*map as usize].relations
                        [positions[parent.node.position as usize]? as usize]
                        .body,
                )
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
        self.queues.clear();
        self.derive();
        for id in moves.keys() {
            self.rewrite_scope(*id);
        }
        if self.params_fit() {
            Ok(())
        } else {
            Err("today's parameters are too large for a task".to_owned())
        }
    }

    /// The new position of each of the scope's relations. An unfinished node starts over if it now
    /// runs another sub-map, or is split by something else.
    fn match_nodes(
        &mut self,
        scope: u32,
        plan: &Plan,
        map: u32,
    ) -> Result<Vec<Option<u32>>, String> {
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
                self.redo(id, Guard::Refuse)?;
            } else if !alike && self.node(id).is_some() {
                self.drop_branches(Target { node: id, item: None });
                let node = self.edit(id);
                (node.inner.split, node.derived.values) = (None, None);
            }
            positions.push(new);
        }
        Ok(positions)
    }
}
