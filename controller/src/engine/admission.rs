//! Runs that wait to be admitted: those that a command has restarted, resumed or taken early.
//!
//! Like a row of `bt_events`, a run that must wait is filed in a wait queue, so that the engine
//! does not look at it again until it may start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::{RunId, Text, Timestamp};
use rowcall_store::WaitQueue;
use rustc_hash::FxHashMap;

/// The order of admission: by priority, then by row id. A restart has `None`, and goes first.
pub(super) type Rank = Option<(Reverse<i32>, i64)>;

/// Runs in [`WaitQueue::Open`] may be able to start. Suspended runs are in [`WaitQueue::Dismissed`].
#[derive(Default)]
pub(super) struct AdmissionQueue {
    queues: BTreeMap<WaitQueue, BTreeSet<(Rank, RunId)>>,
    positions: FxHashMap<RunId, (WaitQueue, Rank)>,
}

impl AdmissionQueue {
    pub fn file(&mut self, run: RunId, rank: Rank, queue: WaitQueue) {
        self.remove(run);
        self.queues.entry(queue.clone()).or_default().insert((rank, run));
        self.positions.insert(run, (queue, rank));
    }

    pub fn remove(&mut self, run: RunId) {
        let Some((queue, rank)) = self.positions.remove(&run) else { return };
        if self
            .queues
            .get_mut(&queue)
            .is_some_and(|runs| runs.remove(&(rank, run)) && runs.is_empty())
        {
            self.queues.remove(&queue);
        }
    }

    fn first(&self, queue: &WaitQueue) -> Option<(Rank, RunId)> {
        self.queues.get(queue)?.first().copied()
    }

    /// Lets the first run that waits for room under this map's `maxparallel` try again.
    pub fn wake_map(&mut self, map: &Text) {
        if !self.positions.is_empty()
            && let Some((rank, run)) = self.first(&WaitQueue::Map(map.clone()))
        {
            self.file(run, rank, WaitQueue::Open);
        }
    }

    /// The first run that may start, unless its rank is after `last`.
    pub fn next(&mut self, last: Rank, now: Timestamp) -> Option<(Rank, RunId)> {
        let due = WaitQueue::Until(Timestamp(i64::MIN))..=WaitQueue::Until(now);
        while let Some((rank, run)) =
            self.queues.range(due.clone()).find_map(|it| it.1.first().copied())
        {
            self.file(run, rank, WaitQueue::Open);
        }
        self.first(&WaitQueue::Open).filter(|(rank, _)| *rank <= last)
    }
}
