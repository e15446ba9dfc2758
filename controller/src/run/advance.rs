//! The rules of a map: when its nodes start and end.

use rowcall_common::{NodeStatus, Timestamp, limits, params, text};

use super::AlertKind;
use super::conditions::Decision;
use super::kept::Kept;
use super::node::{Bypass, Derived, Item, Node, Phase};
use super::scoping::SCOPE_OVERHEAD;
use super::split::Values;
use super::{Chore, Halt, NodeId, ROOT, Run};
use crate::plan::{Body, Rerun};

/// In a scope's `blockers`: the node's parents have all ended well, and it has not.
const REACHED: u32 = u32::MAX;

pub(super) const ONCE_HAS_RUN: &str =
    "it is `once` and may have run before; RETRY it by name, or SKIP it";

impl Run {
    /// Draws all consequences of the inputs so far, and of the time.
    pub fn advance(&mut self, now: Timestamp) {
        while self.next_timer().is_some_and(|due| due <= now) {
            self.agenda.extend(self.timers.pop_first().map(|(_, chore)| chore));
        }
        loop {
            // First, so that a review sees all that has ended well.
            while let Some(id) = self.reached.pop_front() {
                self.reach(id, now);
            }
            match self.agenda.pop_front() {
                Some(Chore::ReviewNode(id)) => self.review_node(id, now),
                Some(Chore::ReviewScope(id)) if self.scopes.contains_key(&id) => {
                    self.review_scope(id, now)
                }
                Some(Chore::ReviewScope(_)) => {}
                None => return,
            }
        }
    }

    /// Lets the event run, and starts the clocks of its timeouts.
    pub fn admit(&mut self, now: Timestamp) {
        (self.admitted, self.request.turn) = (true, None);
        self.note_change(ROOT, 0);
        for id in self.scopes.keys().copied().collect::<Vec<_>>() {
            if let Some(timeout) = self.map(id).timeout {
                self.scope_mut(id).progress.expiry = Some(now + timeout);
                self.note_change(id, 0);
            }
        }
        self.derive();
    }

    /// Rebuilds all that is not stored, and puts everything that could move on the agenda.
    pub(super) fn derive(&mut self) {
        self.reached.clear();
        self.agenda.clear();
        self.timers.clear();
        self.open_relations = 0;
        for queue in &mut self.queues {
            queue.clear();
        }
        let mut ids: Vec<_> = self.scopes.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            self.derive_scope(id);
        }
    }

    pub(super) fn derive_scope(&mut self, id: u32) {
        let scope = self.scopes.get_mut(&id).expect("only scopes in memory are named");
        let map = &self.plan.maps[scope.map as usize];
        self.open_relations += map.relations.len() + SCOPE_OVERHEAD;
        scope.blockers.clear();
        scope.blockers.extend(map.relations.iter().map(|relation| relation.parents.len() as u32));
        scope.remaining = map.first_finally;
        let count =
            |status| scope.all_nodes().filter(|node| node.status == Some(status)).count() as u32;
        (scope.running, scope.held) = (count(NodeStatus::Running), count(NodeStatus::Held));
        let has_outputs = scope.all_nodes().any(Node::has_outputs);
        scope.has_outputs = has_outputs;
        for node in scope.nodes.iter_mut().flatten() {
            node.derived = Derived { values: node.derived.values.take(), ..Derived::default() };
        }
        let roots =
            (0..map.first_finally).filter(|position| scope.blockers[*position as usize] == 0);
        if self.job.is_none() {
            self.reached.extend(roots.map(|position| scope.node_id(position)));
        }
        self.agenda.push_back(Chore::ReviewScope(id));
        self.timers.extend(scope.progress.expiry.map(|expiry| (expiry, Chore::ReviewScope(id))));
        let parent = scope.parent.filter(|_| !scope.progress.ended);
        for node in scope.node_ids().collect::<Vec<_>>() {
            self.count_issued(node);
            self.list_for_review(node);
        }
        if let Some(parent) = parent {
            self.derived(parent.node).branches += 1;
        }
        self.set_alarm(id);
    }

    /// The node's caches. Changing them stores nothing.
    pub(super) fn derived(&mut self, id: NodeId) -> &mut Derived {
        &mut self.scope_mut(id.scope).node_mut(id.position).derived
    }

    pub(super) fn list_for_review(&mut self, id: NodeId) {
        self.note_job_change(id);
        if !std::mem::replace(&mut self.derived(id).listed, true) {
            self.agenda.push_back(Chore::ReviewNode(id));
        }
    }

    fn reach(&mut self, id: NodeId, now: Timestamp) {
        let status = self.node(id).and_then(|node| node.status);
        if self.relation(id).body == Body::Barrier || status.is_some_and(NodeStatus::ended_well) {
            return self.pass(id);
        }
        self.scope_mut(id.scope).blockers[id.position as usize] = REACHED;
        if self.node(id).is_some_and(|node| node.derived.overtaken) {
            // All that it has cached, and all that is inside it, predates its new parents.
            self.derive();
        } else if let Some(outer) = self.first_unreached(id) {
            self.derived(outer).overtaken = true;
        } else if status.is_none() && self.is_active() && self.halt.is_none() {
            self.start(id, now);
        }
    }

    /// Whether all that comes before the node, and before the sub-maps around it, has ended well.
    /// For a node that has started, only a refresh that gave it new parents can make this false.
    pub(super) fn is_clear(&self, id: NodeId) -> bool {
        self.first_unreached(id).is_none()
    }

    /// The node, or else the nearest sub-map around it, that still waits for a parent.
    fn first_unreached(&self, id: NodeId) -> Option<NodeId> {
        let scope = self.scope(id.scope);
        match self.is_finally(id) {
            _ if self.job.is_some() => None,
            true if self.halt.is_some() => None,
            false if scope.blockers[id.position as usize] != REACHED => Some(id),
            _ => self.first_unreached(scope.parent?.node),
        }
    }

    /// The node and all its ancestors have ended well.
    fn pass(&mut self, id: NodeId) {
        let scope = self.scopes.get_mut(&id.scope).expect("only scopes in memory are named");
        let children = &self.plan.maps[scope.map as usize].relations[id.position as usize].children;
        for &child in children.iter().rev() {
            scope.blockers[child as usize] -= 1;
            if scope.blockers[child as usize] == 0 {
                // Ahead of the roots of inner scopes, which start only once their sub-map is reached.
                self.reached.push_front(scope.node_id(child));
            }
        }
        scope.remaining -= 1;
        if scope.remaining == 0 {
            self.agenda.push_back(Chore::ReviewScope(id.scope));
        }
    }

    /// Gives the node a clean state, keeping only the numbers of its attempts and its known outputs.
    pub(super) fn unstart(&mut self, id: NodeId) -> &mut Node {
        self.set_status(id, None, Timestamp::default());
        let first = self.scope(id.scope).progress.first_attempt;
        let node = self.edit(id);
        let derived = Derived {
            listed: node.derived.listed,
            queued: node.derived.queued,
            ..Derived::default()
        };
        let known_outputs = node.inner.known_outputs.take();
        *node = Node { derived, ..Node::unstarted(node.inner.next_attempt.max(first)) };
        node.inner.known_outputs = known_outputs;
        node
    }

    /// The same, for a node that has not run: what earlier executions did still counts.
    pub(super) fn start_over(&mut self, id: NodeId) -> &mut Node {
        let once_effect = self.edit(id).inner.once_effect.take();
        let node = self.unstart(id);
        node.inner.once_effect = once_effect;
        node
    }

    pub(super) fn start(&mut self, id: NodeId, now: Timestamp) {
        let generation = self.execution;
        if self.lost_history {
            self.note_effect(id);
        }
        let node = self.start_over(id);
        node.start = now;
        node.inner.first_attempt = node.inner.next_attempt;
        let effect = node.inner.once_effect.is_some();
        node.message = effect.then(|| ONCE_HAS_RUN.into());
        let phase = if effect { Phase::Held } else { Phase::Ready };
        if let Some(why) = node.message.clone() {
            self.tell(AlertKind::Held, format!("{} is held: {why}", self.path(id)).into());
        }
        match self.prepare(id) {
            Ok(true) => {
                let node = self.edit(id);
                node.total = node.derived.values.as_deref().map_or(1, Values::count);
                if node.total > 0 {
                    let item = Item {
                        phase,
                        attempt: node.inner.first_attempt,
                        generation,
                        effect,
                        ..Item::default()
                    };
                    node.inner.items.insert(0..node.total, item);
                }
                self.set_status(id, Some(NodeStatus::Running), now);
                self.list_for_review(id);
            }
            Ok(false) => {
                self.edit(id).inner.bypass = Some(Bypass::Condition);
                self.set_status(id, Some(NodeStatus::Skipped), now);
            }
            Err(cause) => self.fail_to_start(id, &cause, now),
        }
    }

    /// Decides whether the node runs, and with which split values.
    fn prepare(&mut self, id: NodeId) -> Result<bool, String> {
        let relation = self.relation(id);
        let skipped = |position: &u32| {
            let parent = self.node(NodeId { position: *position, ..id });
            parent.is_some_and(|parent| parent.inner.bypass == Some(Bypass::Condition))
        };
        if !relation.parents.is_empty() && relation.parents.iter().all(skipped) {
            self.edit(id).inner.known_outputs = None;
            return Ok(false);
        }
        let mut params = self.params(id);
        match self.decide(id, &params)? {
            Decision::Skip => {
                // A step that is not meant to run replaces nothing.
                self.edit(id).inner.known_outputs = None;
                return Ok(false);
            }
            Decision::LeaveAllOut => return Ok(false),
            Decision::RunOnce => {}
            Decision::Split(text, values) => {
                relation.splitby.as_ref().map(|name| params.remove(name));
                let node = self.edit(id);
                (node.inner.split, node.derived.values) =
                    (Some(Kept::new(text)), Some(Box::new(values)));
            }
        }
        self.forget_amendments_of_other_split(id);
        if self.spec(id).is_some() {
            if params.bytes() > limits::PARAMS_BYTES {
                return Err(format!(
                    "its parameters are too large: {}",
                    params::too_large(params.bytes())
                ));
            }
            self.derived(id).work = Some(self.work(id, params));
        }
        Ok(true)
    }

    fn fail_to_start(&mut self, id: NodeId, cause: &str, now: Timestamp) {
        let message = text::message(&format!("{} failed: {cause}", self.path(id)));
        let node = self.edit(id);
        node.inner.bypass = Some(Bypass::Fault);
        node.message = Some(message.clone());
        let status = match self.spec(id).map(|spec| spec.rerun) {
            Some(Rerun::Ignore) => NodeStatus::Ignored,
            Some(Rerun::Hold) => NodeStatus::Held,
            _ => NodeStatus::Failed,
        };
        self.set_status(id, Some(status), now);
        self.list_for_review(id);
        match status {
            NodeStatus::Failed => self.fail(&message),
            NodeStatus::Held => self.tell(AlertKind::Held, message),
            _ => {}
        }
    }

    /// Halts the event, unless it is halted already.
    pub(super) fn fail(&mut self, cause: &str) {
        if self.halt.is_none() {
            self.message = Some(text::message(cause));
            self.halt_all(Halt::Failure);
        }
    }

    pub(super) fn halt_all(&mut self, halt: Halt) {
        self.halt = Some(halt);
        self.note_change(ROOT, 0);
        for id in self.node_ids() {
            if self.node(id).is_some_and(Node::is_open) {
                if !self.is_finally(id) {
                    self.recall(id, None, None);
                }
                self.list_for_review(id);
            }
        }
        let mut scopes: Vec<_> = self.scopes.keys().map(|id| Chore::ReviewScope(*id)).collect();
        scopes.sort_unstable();
        self.agenda.extend(scopes);
    }

    pub(super) fn set_status(&mut self, id: NodeId, status: Option<NodeStatus>, now: Timestamp) {
        let scope = self.scope_mut(id.scope);
        let node = scope.node_mut(id.position);
        let old = std::mem::replace(&mut node.status, status);
        if old == status {
            return;
        }
        let ended = !node.is_open();
        node.end = ended.then_some(now);
        if ended {
            node.derived.work = None;
            node.derived.inherited = None;
        }
        let has_outputs = node.has_outputs();
        scope.has_outputs |= has_outputs;
        let change = |of| i32::from(status == Some(of)) - i32::from(old == Some(of));
        scope.running = scope.running.saturating_add_signed(change(NodeStatus::Running));
        scope.held = scope.held.saturating_add_signed(change(NodeStatus::Held));
        let blockers = &mut scope.blockers[id.position as usize];
        if status.is_some_and(NodeStatus::ended_well) && *blockers == REACHED {
            *blockers = 0;
            self.pass(id);
        }
        self.note_change(id.scope, id.position);
        self.agenda.push_back(Chore::ReviewScope(id.scope));
    }

    /// Starts what the node can start, and brings its status up to date.
    fn review_node(&mut self, id: NodeId, now: Timestamp) {
        if self.node(id).is_none() {
            return;
        }
        self.derived(id).listed = false;
        if !self.node(id).is_some_and(Node::is_open) {
            return;
        }
        self.derived(id).overtaken = !self.is_clear(id);
        let is_task = self.spec(id).is_some();
        if is_task {
            self.release_delayed(id, now);
        } else {
            self.open_branches(id, now);
        }
        let Some(node) = self.node(id) else { return };
        let tally = node.tally();
        let halted = self.is_halted(id);
        let waits = !halted && (tally.delayed > 0 || node.ready().next().is_some());
        let busy = tally.issued + tally.in_doubt > 0 || (halted && node.derived.branches > 0);
        let held = tally.held > 0 || node.is_faulty();
        let mut status = match node.inner.bypass {
            Some(Bypass::Operator(_)) if node.inner.items.is_empty() => NodeStatus::Skipped,
            None if node.inner.items.is_empty() && node.inner.ignored > 0 => NodeStatus::Ignored,
            None if node.inner.items.is_empty() => NodeStatus::Completed,
            _ if busy || waits => NodeStatus::Running,
            _ if held && self.halt == Some(Halt::Stop) => NodeStatus::Stopped,
            _ if held && !halted => NodeStatus::Held,
            _ if held || tally.failed > 0 => NodeStatus::Failed,
            _ if self.job.is_none() && node.is_untouched() => {
                self.unstart(id);
                return;
            }
            _ => NodeStatus::Stopped,
        };
        let failed = node.inner.ignored + tally.failed + tally.held;
        // A job starts a step's partitions one by one, and perhaps not all.
        let total = if status == NodeStatus::Completed && self.job.is_some() {
            node.done
        } else {
            node.total
        };
        if (node.failed, node.total) != (failed, total) {
            let node = self.edit(id);
            (node.failed, node.total) = (failed, total);
        }
        self.timers.extend(tally.first_due.map(|due| (due, Chore::ReviewNode(id))));
        if is_task && tally.ready > 0 {
            self.enqueue(id);
        }
        if let Err(cause) = self.check_split_outputs(id) {
            // Its tasks have not failed, so `rerun` has no say.
            let message = text::message(&format!("{} failed: {cause}", self.path(id)));
            self.fail(&message);
            self.edit(id).message = Some(message);
            status = NodeStatus::Failed;
        }
        self.set_status(id, Some(status), now);
    }

    fn release_delayed(&mut self, id: NodeId, now: Timestamp) {
        let Some(node) = self.node(id) else { return };
        let items = node.inner.items.iter().map(|(range, item)| (range.clone(), *item));
        let due: Vec<_> = items
            .filter(|(_, item)| matches!(item.phase, Phase::Delayed(due) if due <= now))
            .collect();
        for (range, item) in due {
            self.edit(id).inner.items.insert(range, Item { phase: Phase::Ready, ..item });
        }
    }
}
