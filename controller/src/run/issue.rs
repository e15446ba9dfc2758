//! Handing tasks out, and calling them back.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rowcall_common::task::{Mode, Request, Signal, Task, Turn, Work};
use rowcall_common::{Params, limits};

use super::node::{Doubt, Ending, Item, Phase};
use super::target::Target;
use super::{NodeId, Run};
use crate::plan::Rerun;

/// A run's nodes that have tasks ready for one gate.
#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// The position in the plan of the first node with this gate.
    pub limiter: u32,
    /// Tasks that are issued and not yet reported.
    pub issued: u32,
    /// How many of them the gate has counted.
    pub counted: u32,
    /// The run stands in the gate's line.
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
        let gate = self.spec(id)?.gate;
        let position = self
            .queues
            .binary_search_by_key(&gate, |queue| queue.limiter)
            .unwrap_or_else(|position| {
                self.queues.insert(position, Queue { limiter: gate, ..Queue::default() });
                position
            });
        Some(&mut self.queues[position])
    }

    pub(super) fn count_issued(&mut self, id: NodeId) {
        let issued = self.node(id).map_or(0, |node| node.tally().issued);
        if issued > 0
            && let Some(queue) = self.queue_of(id)
        {
            queue.issued += issued;
        }
    }

    pub(super) fn enqueue(&mut self, id: NodeId) {
        if self.next_to_issue(id).is_some()
            && !std::mem::replace(&mut self.derived(id).queued, true)
            && let Some(queue) = self.queue_of(id)
        {
            queue.nodes.push_back(id);
        }
    }

    /// A halted node still settles its attempts in doubt.
    fn next_to_issue(&self, id: NodeId) -> Option<(Range<u32>, Item)> {
        let node = self.node(id).filter(|_| self.is_active() && self.is_clear(id))?;
        let halted = self.is_halted(id);
        node.ready().find(|(_, item)| !halted || item.doubt.is_some())
    }

    /// Issues up to `room` tasks from one of `queues`. Its nodes take turns.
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
                self.derived(id).queued = false;
            }
        }
    }

    /// For a replay: notes that so many of this node of the root scope were issued.
    pub fn issue_again(&mut self, position: u32, mut tasks: u32) -> Result<(), String> {
        let id = NodeId { scope: super::ROOT, position };
        while tasks > 0 {
            let issued = self.issue_from(id, tasks, &mut Vec::new());
            if issued == 0 {
                return Err("the journal has issued a task that was not ready".to_owned());
            }
            self.queue_of(id).into_iter().for_each(|queue| queue.issued += issued);
            tasks -= issued;
        }
        Ok(())
    }

    /// Makes it as a run that has just been loaded.
    pub fn forget_queues(&mut self) {
        self.queues.clear();
        self.derive();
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
        // Each task of a job has a call of its own.
        let (work, room) = match self.job_work(id, range.start) {
            Some(work) => (work, 1),
            None => {
                let (alike, is_listed) = self.amended_alike(id, range.clone());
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
        tasks.extend(range.clone().map(|at| {
            let Item { attempt, generation, began, commits, .. } = item;
            let turn = Turn {
                item: at,
                attempt,
                generation,
                splitkey: node.splitkey(at),
                mode,
                fatal,
                began,
                commits,
            };
            Task { work: work.clone(), turn }
        }));
        node.inner.items.insert(range.clone(), Item { phase: Phase::Issued, settling, ..item });
        range.end - range.start
    }

    pub(super) fn current_work(&mut self, id: NodeId) -> Arc<Work> {
        if let Some(work) = &self.derived(id).work {
            return work.clone();
        }
        let work = self.work(id, self.task_params(id, None));
        self.derived(id).work.insert(work).clone()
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

    pub(super) fn work(&self, id: NodeId, params: Params) -> Arc<Work> {
        let spec = self.spec(id).expect("only task nodes have work");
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
    /// claimed get a signal. The settling of a mark goes on.
    pub(super) fn recall(&mut self, id: NodeId, only: Option<u32>, ending: Option<Ending>) {
        let Some(node) = self.node(id).filter(|_| self.spec(id).is_some()) else { return };
        for (range, item) in node.select(only) {
            if item.phase == Phase::Issued && !item.settling {
                self.recall_items(id, range, item, ending);
            }
        }
    }

    pub(super) fn recall_items(
        &mut self,
        id: NodeId,
        range: Range<u32>,
        item: Item,
        ending: Option<Ending>,
    ) {
        let span = self.span(id, range.clone(), item.attempt);
        self.unsaved.withdrawals.push(span);
        if ending > item.ending {
            self.edit(id).inner.items.insert(range, Item { ending, ..item });
            self.unsaved.signals = true;
        }
    }

    /// The signals in force.
    pub(super) fn signals(&self) -> Vec<Signal> {
        let mut signals = Vec::new();
        for id in self.node_ids() {
            for (range, item) in self.node(id).map(|node| node.select(None)).unwrap_or_default() {
                let Some(ending) = item.ending else { continue };
                let request = if ending == Ending::Pause { Request::Pause } else { Request::End };
                signals.push(Signal { span: self.span(id, range, item.attempt), request });
            }
        }
        signals
    }
}
