//! Issues a run's ready tasks to the queue, and recalls them.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rowcall_common::task::{
    AttemptSpec, EARLIER_LOADS, Mode, POOL, Signal, SignalKind, Task, Work,
};
use rowcall_common::{Params, limits};

use super::node::{Doubt, Ending, Item, Phase};
use super::target::Target;
use super::{NodeId, Result, Run, Selection};
use crate::plan::Rerun;

/// A run's nodes that have tasks ready for one limiter.
#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// The position of the first node in the plan that has this limiter.
    pub limiter: u32,
    /// How many tasks are issued and not yet reported.
    pub issued: u32,
    /// How many of the issued tasks the limiter has counted.
    pub counted: u32,
    /// The run is waiting for its turn at the limiter.
    pub is_waiting: bool,
    nodes: VecDeque<NodeId>,
}

impl Queue {
    pub fn has_tasks(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.issued = 0;
        self.nodes.clear();
    }
}

impl Run {
    pub(super) fn queue_of(&mut self, id: NodeId) -> Option<&mut Queue> {
        let limiter = self.spec(id)?.limiter;
        let found = self.queues.binary_search_by_key(&limiter, |queue| queue.limiter);
        let (Ok(position) | Err(position)) = found;
        if found.is_err() {
            self.queues.insert(position, Queue { limiter, ..Queue::default() });
        }
        Some(&mut self.queues[position])
    }

    pub(super) fn count_issued(&mut self, id: NodeId) {
        let issued = self.node(id).map_or(0, |node| node.counts().issued);
        if issued > 0
            && let Some(queue) = self.queue_of(id)
        {
            queue.issued += issued;
        }
    }

    pub(super) fn enqueue(&mut self, id: NodeId) {
        if self.next_to_issue(id).is_some()
            && !std::mem::replace(&mut self.cache(id).queued, true)
            && let Some(queue) = self.queue_of(id)
        {
            queue.nodes.push_back(id);
        }
    }

    /// A halted node still settles its attempts in doubt.
    fn next_to_issue(&self, id: NodeId) -> Option<(Range<u32>, Item)> {
        let node =
            self.node(id).filter(|_| self.is_active() && !self.sequencer.is_blocked(self, id))?;
        if self.is_halted(id) {
            return node.ready().find(|(_, item)| item.doubt.is_some());
        }
        // An attempt that only reads a commit record needs no lock.
        let settles = |(_, item): &(_, Item)| item.doubt.is_some_and(|it| it != Doubt::Interrupted);
        let next = if self.lacks_locks(id.scope) { None } else { self.next_unlocked(id, node) };
        next.or_else(|| node.ready().find(settles))
    }

    /// Issues up to `room` tasks from one of `queues`, whose nodes take specs.
    pub fn issue(&mut self, queue: usize, mut room: u32, tasks: &mut Vec<Task>) {
        while room > 0
            && let Some(id) = self.queues[queue].nodes.pop_front()
        {
            let share = room.div_ceil(self.queues[queue].nodes.len() as u32 + 1);
            let issued = self.issue_from(id, share, tasks);
            room -= issued;
            self.queues[queue].issued += issued;
            if self.next_to_issue(id).is_some() {
                self.queues[queue].nodes.push_back(id);
            } else if self.node(id).is_some() {
                self.cache(id).queued = false;
            }
        }
    }

    /// Replays the write-ahead log: counts `tasks` tasks of a node in the root scope as issued.
    pub fn issue_again(&mut self, position: u32, mut tasks: u32) -> Result {
        let id = NodeId { scope: super::ROOT, position };
        while tasks > 0 {
            let issued = self.issue_from(id, tasks, &mut Vec::new());
            if issued == 0 {
                return Err("the write-ahead log has issued a task that was not ready".to_owned());
            }
            self.queue_of(id).into_iter().for_each(|queue| queue.issued += issued);
            tasks -= issued;
        }
        Ok(())
    }

    /// Resets the queues to those of a run that has just been loaded.
    pub fn forget_queues(&mut self) {
        self.queues.clear();
        self.rebuild();
    }

    fn issue_from(&mut self, id: NodeId, room: u32, tasks: &mut Vec<Task>) -> u32 {
        let Some((range, item)) = self.next_to_issue(id) else { return 0 };
        let Some(spec) = self.spec(id) else { return 0 };
        let mode = match item.doubt {
            None => Mode::Run,
            Some(Doubt::Interrupted) if !self.is_halted(id) => Mode::Resume,
            Some(_) => Mode::Settle,
        };
        let settling = mode == Mode::Settle;
        let fatal = !settling && spec.rerun == Rerun::Exit && item.failures + 1 >= spec.maxattempts;
        let (work, room) = match self.sequencer.prepared_work(self, id, range.start) {
            Some(work) => (work, 1),
            None => {
                let (alike, is_listed) = match self.relation(id).with_varies {
                    true => (range.start..range.start + 1, true),
                    false => self.amended_alike(id, range.clone()),
                };
                let work = if is_listed {
                    self.work(id, self.task_params(id, Some(alike.start)))
                } else {
                    self.current_work(id)
                };
                (work, room.min(alike.end - alike.start))
            }
        };
        let range = range.start..range.end.min(range.start.saturating_add(room));
        let node = self.edit(id);
        let Item { attempt, generation, began, commits, .. } = item;
        tasks.extend(range.clone().map(|item| {
            let splitkey = node.splitkey(item);
            let spec =
                AttemptSpec { item, attempt, generation, splitkey, mode, fatal, began, commits };
            Task { work: work.clone(), spec }
        }));
        node.state.items.insert(range.clone(), Item { phase: Phase::Issued, settling, ..item });
        range.end - range.start
    }

    pub(super) fn current_work(&mut self, id: NodeId) -> Arc<Work> {
        if let Some(work) = &self.cache(id).work {
            return work.clone();
        }
        let work = self.work(id, self.task_params(id, None));
        self.cache(id).work.insert(work).clone()
    }

    fn task_params(&self, id: NodeId, item: Option<u32>) -> Params {
        let mut params = self.params_of(Target { node: id, item });
        self.relation(id).splitby.as_ref().map(|name| params.remove(name));
        params
    }

    /// Whether every task that is yet to be issued would fit its row.
    pub(super) fn params_fit(&self) -> bool {
        self.node_ids().into_iter().filter(|id| self.spec(*id).is_some()).all(|id| {
            let ranges = self.unfinished_by_amendments(id).into_iter();
            let items: BTreeSet<_> =
                ranges.map(|(it, listed)| listed.then_some(it.start)).collect();
            items.into_iter().all(|it| self.task_params(id, it).bytes() <= limits::PARAMS_BYTES)
        })
    }

    pub(super) fn work(&self, id: NodeId, mut params: Params) -> Arc<Work> {
        let spec = self.spec(id).expect("only task nodes have work");
        if let Some(loads) = self.earlier_loads_for(id) {
            params.set(EARLIER_LOADS, loads);
        }
        if let Some(pool) = &spec.pool {
            params.set(POOL, pool.clone());
        }
        Arc::new(Work {
            node: self.node_ref(id),
            salt: self.identity.salt,
            eventid: self.identity.eventid.clone(),
            path: self.path(id),
            name: spec.name.clone(),
            priority: self.request.priority,
            weight: if self.request.is_alert { 0 } else { spec.weight },
            timeout: spec.timeout,
            params,
            splitby: self.relation(id).splitby.clone(),
            event_status: self.scope(id.scope).progress.outcome.filter(|_| self.is_finally(id)),
            job: None,
        })
    }

    /// Withdraws the node's issued tasks, or just one. With an `ending`, those that a server has
    /// claimed get a signal. Attempts that only read a commit record are left alone.
    pub(super) fn recall(&mut self, id: NodeId, only: Option<u32>, ending: Option<Ending>) {
        let Some(node) = self.node(id).filter(|_| self.spec(id).is_some()) else { return };
        for (range, item) in node.select(only) {
            if item.phase == Phase::Issued && !item.settling {
                self.withdraw((id, range, item), ending);
            }
        }
    }

    pub(super) fn withdraw(&mut self, (id, range, item): Selection, ending: Option<Ending>) {
        let span = self.span(id, range.clone(), item.attempt);
        self.unsaved.withdrawals.push(span);
        if ending > item.ending {
            self.edit(id).state.items.insert(range, Item { ending, ..item });
            self.unsaved.signals = true;
        }
    }

    pub(super) fn signals(&self) -> Vec<Signal> {
        let signal = |(id, range, item): Selection| {
            let request =
                if item.ending? == Ending::Pause { SignalKind::Pause } else { SignalKind::End };
            Some(Signal { span: self.span(id, range, item.attempt), request })
        };
        self.open_items().into_iter().filter_map(signal).collect()
    }
}
