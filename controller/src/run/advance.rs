//! Works off the agenda, and starts, reviews and halts nodes.

use rowcall_common::{NodeStatus, Timestamp, limits, params, text};

use super::blobs::Spilled;
use super::graph::conditions::Decision;
use super::node::{Bypass, Item, Node, NodeCache, Phase};
use super::scope::SCOPE_OVERHEAD;
use super::split::SplitValues;
use super::target::Target;
use super::{AlertKind, Halt, NodeId, ROOT, Result, Review, Run};
use crate::plan::Rerun;

pub(super) const ONCE_HAS_RUN: &str =
    "it is `once` and may have run before; RETRY it by name, or SKIP it";

impl Run {
    /// Applies all consequences of the inputs so far, and of the time.
    pub fn advance(&mut self, now: Timestamp) {
        while self.next_timer().is_some_and(|due| due <= now) {
            self.agenda.extend(self.timers.pop_first().map(|(_, review)| review));
        }
        loop {
            // Reached nodes go first, so that a review sees all that has ended well.
            while let Some(id) = self.reached.pop_front() {
                self.reach(id, now);
            }
            match self.agenda.pop_front() {
                Some(Review::Node(id)) => self.review_node(id, now),
                Some(Review::Scope(id)) => self.review_scope(id, now),
                None if self.plan.has_locks => {
                    self.review_locks(now);
                    if self.agenda.is_empty() {
                        return;
                    }
                }
                None => return,
            }
        }
    }

    /// Lets the event run, and starts the clocks of its timeouts.
    pub fn admit(&mut self, now: Timestamp) {
        (self.admitted, self.request.turn) = (true, None);
        self.uniqueness.is_unclaimed = !self.plan.root().unique_by.is_empty();
        self.note_change(ROOT, 0);
        for id in self.scopes.ids() {
            if let Some(timeout) = self.map(id).timeout {
                self.edit_progress(id).expiry = Some(now + timeout);
            }
        }
        self.rebuild();
    }

    /// Rebuilds all that is not stored, and puts everything that could move on the agenda.
    pub(super) fn rebuild(&mut self) {
        self.reached.clear();
        self.agenda.clear();
        self.timers.clear();
        self.lock_requests.clear();
        self.open_relations = 0;
        self.queues.iter_mut().for_each(super::Queue::clear);
        self.scopes.ids().into_iter().for_each(|id| self.rebuild_scope(id));
    }

    pub(super) fn rebuild_scope(&mut self, id: u32) {
        self.sequencer.rebuild_scope(self, id);
        let scope = self.scopes.get_mut(&id).expect("only scopes in memory are named");
        self.open_relations += scope.nodes.len() + SCOPE_OVERHEAD;
        let count =
            |status| scope.all_nodes().filter(|node| node.status == Some(status)).count() as u32;
        (scope.running, scope.held) = (count(NodeStatus::Running), count(NodeStatus::Held));
        let has_outputs = scope.all_nodes().any(Node::has_outputs);
        scope.has_outputs = has_outputs;
        for node in scope.nodes.iter_mut().flatten() {
            node.cache = NodeCache { values: node.cache.values.take(), ..NodeCache::default() };
        }
        self.agenda.push_back(Review::Scope(id));
        self.timers.extend(scope.progress.expiry.map(|expiry| (expiry, Review::Scope(id))));
        let parent = scope.parent.filter(|_| !scope.progress.ended);
        for node in scope.node_ids().collect::<Vec<_>>() {
            self.count_issued(node);
            self.list_for_review(node);
        }
        if let Some(parent) = parent {
            self.cache(parent.node).branches += 1;
        }
        self.set_deadline_timer(id);
    }

    /// The node's cache. A change to it causes no write.
    pub(super) fn cache(&mut self, id: NodeId) -> &mut NodeCache {
        &mut self.scope_mut(id.scope).node_mut(id.position).cache
    }

    pub(super) fn list_for_review(&mut self, id: NodeId) {
        self.sequencer.on_node_changed(self, id);
        if !std::mem::replace(&mut self.cache(id).listed, true) {
            self.agenda.push_back(Review::Node(id));
        }
    }

    /// Gives the node a clean state, keeping only the numbers of its attempts and its known outputs.
    pub(super) fn unstart(&mut self, id: NodeId) -> &mut Node {
        self.set_status(id, None, Timestamp::default());
        let first = self.scope(id.scope).progress.first_attempt;
        let node = self.edit(id);
        let NodeCache { listed, queued, .. } = node.cache;
        let cache = NodeCache { listed, queued, ..NodeCache::default() };
        let known_outputs = node.state.known_outputs.take();
        *node = Node { cache, ..Node::unstarted(node.state.next_attempt.max(first)) };
        node.state.known_outputs = known_outputs;
        node
    }

    /// Like `unstart`, but remembers that a `once` node may have taken effect in an earlier
    /// execution.
    pub(super) fn start_over(&mut self, id: NodeId) -> &mut Node {
        let once_effect = self.edit(id).state.once_effect.take();
        let node = self.unstart(id);
        node.state.once_effect = once_effect;
        node
    }

    pub(super) fn start(&mut self, id: NodeId, now: Timestamp) {
        let generation = self.execution;
        if self.lost_history {
            self.note_effect(id);
        }
        let node = self.start_over(id);
        node.start = now;
        node.state.first_attempt = node.state.next_attempt;
        let effect = node.state.once_effect.is_some();
        node.message = effect.then(|| ONCE_HAS_RUN.into());
        let phase = if effect { Phase::Held } else { Phase::Ready };
        if let Some(why) = node.message.clone() {
            self.alert(AlertKind::Held, format!("{} is held: {why}", self.path(id)).into());
        }
        match self.prepare(id) {
            Ok(true) => {
                let node = self.edit(id);
                node.total = node.cache.values.as_deref().map_or(1, SplitValues::count);
                if node.total > 0 {
                    let attempt = node.state.first_attempt;
                    let item = Item { phase, attempt, generation, effect, ..Item::default() };
                    node.state.items.insert(0..node.total, item);
                }
                self.set_status(id, Some(NodeStatus::Running), now);
                self.list_for_review(id);
            }
            Ok(false) => {
                self.edit(id).state.bypass = Some(Bypass::Condition);
                self.set_status(id, Some(NodeStatus::Skipped), now);
            }
            Err(cause) => self.fail_to_start(id, &cause, now),
        }
    }

    /// Decides whether the node runs, and with which split values.
    fn prepare(&mut self, id: NodeId) -> Result<bool> {
        if self.relation(id).on_failure {
            self.edit(id).state.failures_before = self.failures_before(id).map(Box::new);
        }
        let (mut params, with_fault) = self.checked_params(Target::whole(id));
        // A value that `with` lacks is no fault of a step that does not run.
        let decision = self.decide(id, &params);
        if !matches!(decision, Ok(Decision::Skip | Decision::LeaveAllOut))
            || self.is_decided_by_with(id)
        {
            with_fault?;
        }
        match decision? {
            Decision::Skip => {
                // A step that is not meant to run must not replace its ancestors' outputs.
                self.edit(id).state.known_outputs = None;
                return Ok(false);
            }
            Decision::LeaveAllOut => return Ok(false),
            Decision::RunOnce => {}
            Decision::Split(text, values) => {
                self.relation(id).splitby.as_ref().map(|name| params.remove(name));
                let node = self.edit(id);
                (node.state.split, node.cache.values) =
                    (Some(Spilled::new(text)), Some(Box::new(values)));
            }
        }
        self.forget_amendments_of_other_split(id);
        self.check_with_of_each_value(id)?;
        self.check_lock_names(id)?;
        if self.spec(id).is_some() {
            if params.bytes() > limits::PARAMS_BYTES {
                let cause = params::too_large(params.bytes());
                return Err(format!("its parameters are too large: {cause}"));
            }
            self.cache(id).work = Some(self.work(id, params));
        }
        Ok(true)
    }

    fn fail_to_start(&mut self, id: NodeId, cause: &str, now: Timestamp) {
        let message = text::message(&format!("{} failed: {cause}", self.path(id)));
        let node = self.edit(id);
        node.state.bypass = Some(Bypass::Fault);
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
            NodeStatus::Held => self.alert(AlertKind::Held, message),
            _ => {}
        }
    }

    /// Halts the event for a cause that is the node's own and no task's.
    pub(super) fn fail_node(&mut self, id: NodeId, cause: &str) {
        let message = text::message(&format!("{} failed: {cause}", self.path(id)));
        self.fail(&message);
        self.edit(id).message = Some(message);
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
        self.agenda.extend(self.scopes.ids().into_iter().map(Review::Scope));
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
            node.cache.work = None;
            node.cache.inherited = None;
        }
        let has_outputs = node.has_outputs();
        scope.has_outputs |= has_outputs;
        let change = |of| i32::from(status == Some(of)) - i32::from(old == Some(of));
        scope.running = scope.running.saturating_add_signed(change(NodeStatus::Running));
        scope.held = scope.held.saturating_add_signed(change(NodeStatus::Held));
        if status == Some(NodeStatus::Completed) {
            self.forget_cleared_loads(id);
        }
        if status.is_some_and(NodeStatus::ended_well) {
            self.sequencer.on_node_ended_well(self, id);
        }
        self.note_change(id.scope, id.position);
        self.agenda.push_back(Review::Scope(id.scope));
    }

    /// Starts what the node can start, and brings its status up to date.
    fn review_node(&mut self, id: NodeId, now: Timestamp) {
        let Some(is_open) = self.node(id).map(Node::is_open) else { return };
        self.cache(id).listed = false;
        if !is_open {
            return;
        }
        self.cache(id).overtaken = self.sequencer.is_blocked(self, id);
        let is_task = self.spec(id).is_some();
        if is_task {
            self.release_delayed(id, now);
        } else {
            self.open_branches(id, now);
        }
        let Some(node) = self.node(id) else { return };
        let counts = node.counts();
        let halted = self.is_halted(id);
        // Tasks that wait for locks do not hide a held one, which may be what they wait for.
        let next = if counts.held > 0 { self.next_unlocked(id, node) } else { node.ready().next() };
        let waits = !halted && (counts.delayed > 0 || next.is_some());
        let busy = counts.issued + counts.in_doubt > 0 || (halted && node.cache.branches > 0);
        let held = counts.held > 0 || node.is_faulty();
        let mut status = match node.state.bypass {
            Some(Bypass::Operator(_)) if node.state.items.is_empty() => NodeStatus::Skipped,
            None if node.state.items.is_empty() && node.state.ignored > 0 => NodeStatus::Ignored,
            None if node.state.items.is_empty() => NodeStatus::Completed,
            _ if busy || waits => NodeStatus::Running,
            _ if held && self.halt == Some(Halt::Stop) => NodeStatus::Stopped,
            _ if held && !halted => NodeStatus::Held,
            _ if held || counts.failed > 0 => NodeStatus::Failed,
            _ => NodeStatus::Stopped,
        };
        let failed = node.state.ignored + counts.failed + counts.held;
        let has_new_count = node.failed != failed;
        if !self.sequencer.accept_status(self, id, status) {
            return;
        }
        if has_new_count {
            self.edit(id).failed = failed;
        }
        self.timers.extend(counts.first_due.map(|due| (due, Review::Node(id))));
        if is_task && counts.ready > 0 {
            self.enqueue(id);
        }
        if let Err(cause) = self.check_split_outputs(id) {
            // The node's tasks have not failed, so `rerun` does not apply.
            self.fail_node(id, &cause);
            status = NodeStatus::Failed;
        }
        self.set_status(id, Some(status), now);
    }

    fn release_delayed(&mut self, id: NodeId, now: Timestamp) {
        let is_due = |item: &Item| matches!(item.phase, Phase::Delayed(due) if due <= now);
        let items = self.node(id).into_iter().flat_map(|node| node.state.items.iter());
        let due: Vec<_> = items.filter(|it| is_due(it.1)).map(|it| (it.0.clone(), *it.1)).collect();
        for (range, item) in due {
            self.edit(id).state.items.insert(range, Item { phase: Phase::Ready, ..item });
        }
    }
}
