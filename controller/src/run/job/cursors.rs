//! Remembers where earlier evaluations stopped, so that the next need not cover the whole job.
//!
//! Cursors are only a cache. They are never stored, and without them a job takes the same course.

use std::collections::BTreeSet;
use std::ops::Range;

use rowcall_common::Text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{FlowState, Verdict};
use super::steps::Series;
use crate::plan::job::Partitioning;
use crate::run::{Halt, NodeId, ROOT, Run};

/// The cursors of one execution, keyed by `pass` and the id of an element.
#[derive(Debug, Default)]
pub(super) struct Cursors {
    /// The run's execution, its halt and whether it was active, when these cursors were made.
    circumstances: Option<(u32, Option<Halt>, bool)>,
    /// The last evaluation ended waiting for a task.
    is_waiting: bool,
    /// The positions of the nodes that have changed since the last evaluation began.
    pub changed: BTreeSet<u32>,
    /// How often this evaluation has begun anew after a `<stop>`, on its way to a restart's target.
    pub pass: u32,
    pub sequences: FxHashMap<(u32, Text), SequenceCursor>,
    pub splits: FxHashMap<(u32, Text), SplitCursor>,
    pub partitions: FxHashMap<(u32, Text), PartitionsCursor>,
    /// This key also has the partition, if the series runs in one.
    pub series: FxHashMap<(u32, Text, Option<u32>), SeriesCursor>,
}

/// The element of a JSL job or flow that an evaluation has reached.
#[derive(Debug, Default)]
pub(super) struct SequenceCursor {
    /// This is `None` after the last element.
    pub next: Option<Text>,
    /// The element whose transition led to `next`.
    pub source: Option<Text>,
    pub passed: FxHashSet<Text>,
    pub state: FlowState,
}

/// The step of an xJCL job or of a partition that an evaluation has reached.
#[derive(Debug, Default)]
pub(super) struct SeriesCursor {
    pub next: usize,
    /// In a partition: the node whose task was last waited for.
    pub awaited: Option<NodeId>,
    pub series: Series,
    /// The return codes of the steps that ran.
    pub codes: FxHashMap<Text, i64>,
    pub state: FlowState,
}

#[derive(Debug)]
pub(super) struct PartitionsCursor {
    pub partitioning: Partitioning,
    /// The result of each partition that has ended. This is `None` until the partitions are known.
    pub ended: Option<Vec<Option<Series>>>,
}

#[derive(Debug)]
pub(super) struct FlowEnd {
    pub state: FlowState,
    /// Set if the flow ends the job.
    pub verdict: Option<Verdict>,
}

#[derive(Debug)]
pub(super) struct SplitCursor {
    /// Each flow's id and the positions of its relations, in rising order.
    flows: Vec<(Text, Range<u32>)>,
    ends: Vec<Option<FlowEnd>>,
    unfinished: usize,
}

impl SplitCursor {
    pub fn new(flows: Vec<(Text, Range<u32>)>) -> Self {
        Self { ends: flows.iter().map(|_| None).collect(), unfinished: flows.len(), flows }
    }

    pub fn flow_id(&self, index: usize) -> &str {
        &self.flows[index].0
    }

    /// The unfinished flows that have one of these nodes.
    pub fn flows_with(&self, positions: &BTreeSet<u32>) -> Vec<usize> {
        let (Some(first), Some(last)) = (self.flows.first(), self.flows.last()) else {
            return Vec::new();
        };
        let flow_of = |position: &u32| self.flows.partition_point(|it| it.1.end <= *position);
        let flows = positions.range(first.1.start..last.1.end).map(flow_of);
        let mut flows: Vec<_> = flows.filter(|index| self.ends[*index].is_none()).collect();
        flows.dedup();
        flows
    }

    pub fn end_flow(&mut self, index: usize, end: FlowEnd) {
        self.ends[index] = Some(end);
        self.unfinished -= 1;
    }

    /// How the flows have ended, once all have.
    pub fn ends(&self) -> Option<impl Iterator<Item = &FlowEnd>> {
        (self.unfinished == 0).then(|| self.ends.iter().flatten())
    }
}

impl Run {
    /// Takes the cursors for an evaluation, or `None` if it would only wait for the same tasks
    /// again.
    pub(super) fn take_cursors(&mut self) -> Option<Cursors> {
        let circumstances = Some((self.execution, self.halt, self.is_active()));
        let cursors = &self.log().cursors;
        let node = |position| self.node(NodeId { scope: ROOT, position });
        let is_skipped = |it: &u32| node(*it).is_some_and(|node| node.skipped_in().is_some());
        // An operator's command can unblock a flow that has already ended.
        let is_stale =
            cursors.circumstances != circumstances || cursors.changed.iter().any(is_skipped);
        if !is_stale && cursors.is_waiting && cursors.changed.is_empty() {
            return None;
        }
        let cursors = std::mem::take(&mut self.log_mut().cursors);
        let cursors = if is_stale { Cursors::default() } else { cursors };
        Some(Cursors { circumstances, pass: 0, ..cursors })
    }

    /// Puts the cursors back. The next evaluation looks at the nodes that this one has changed.
    pub(super) fn keep_cursors(&mut self, cursors: Cursors, is_waiting: bool) {
        let changed = std::mem::take(&mut self.log_mut().cursors.changed);
        self.log_mut().cursors = Cursors { changed, is_waiting, ..cursors };
    }

    #[cfg(test)]
    pub(crate) fn drop_job_cursors(&mut self) {
        self.log_mut().cursors = Cursors::default();
    }
}

#[cfg(test)]
thread_local! {
    /// How many tasks the evaluations on this thread have looked at.
    pub(crate) static VISITS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}
