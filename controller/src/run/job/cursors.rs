//! Where earlier walks stopped, so that the next one need not go through the whole job again.
//!
//! Cursors are only a cache. They are never stored, and a walk without them takes the same course.

use std::collections::BTreeSet;
use std::ops::Range;

use rowcall_common::Text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{Trail, Verdict};
use super::steps::Series;
use crate::plan::job::Division;
use crate::run::node::Bypass;
use crate::run::{Halt, NodeId, ROOT, Run};

/// The cursors of one execution. Each key has the pass and the id of an element.
#[derive(Default)]
pub(super) struct Cursors {
    /// The execution, its halt, and whether it was active, when these cursors were made.
    circumstances: Option<(u32, Option<Halt>, bool)>,
    /// The last walk ended waiting for a task.
    is_waiting: bool,
    /// The positions of the nodes that have changed since the last walk began.
    pub changed: BTreeSet<u32>,
    /// How often this walk has begun anew behind a `<stop>`, on its way to a restart's target.
    pub pass: u32,
    pub sequences: FxHashMap<(u32, Text), SequenceCursor>,
    pub splits: FxHashMap<(u32, Text), SplitCursor>,
    pub partitions: FxHashMap<(u32, Text), PartitionsCursor>,
    /// Here the key also has the partition, if the series runs in one.
    pub series: FxHashMap<(u32, Text, Option<u32>), SeriesCursor>,
}

impl std::fmt::Debug for Cursors {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cursors").finish_non_exhaustive()
    }
}

/// The element of a JSL job or flow that a walk has come to.
#[derive(Default)]
pub(super) struct SequenceCursor {
    /// `None` behind the last element.
    pub next: Option<Text>,
    /// The element whose transition led there.
    pub source: Option<Text>,
    pub passed: FxHashSet<Text>,
    pub trail: Trail,
}

/// The step of an xJCL job or of a partition that a walk has come to.
#[derive(Default)]
pub(super) struct SeriesCursor {
    pub next: usize,
    /// In a partition: the node whose task was last waited for.
    pub awaited: Option<NodeId>,
    pub series: Series,
    /// The return codes of the steps that ran.
    pub codes: FxHashMap<Text, i64>,
    pub trail: Trail,
}

pub(super) struct PartitionsCursor {
    pub division: Division,
    /// Once the plan is known: how each partition has ended, if it has.
    pub ended: Option<Vec<Option<Series>>>,
}

impl PartitionsCursor {
    pub fn new(division: Division) -> Self {
        Self { division, ended: None }
    }
}

pub(super) struct FlowEnd {
    pub trail: Trail,
    /// Set if the flow ends the job.
    pub verdict: Option<Verdict>,
}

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
    /// Has the next walk look at this node again.
    pub(in crate::run) fn note_job_change(&mut self, id: NodeId) {
        if let Some(journal) = &mut self.job {
            journal.cursors.changed.insert(id.position);
        }
    }

    /// The cursors for a walk, or `None` if it would only wait for the same tasks as the last one.
    pub(super) fn take_cursors(&mut self) -> Option<Cursors> {
        let circumstances = Some((self.execution, self.halt, self.is_active()));
        let cursors = &self.job.as_ref()?.cursors;
        let is_skipped = |position: &u32| {
            let node = self.node(NodeId { scope: ROOT, position: *position });
            node.is_some_and(|node| matches!(node.inner.bypass, Some(Bypass::Operator(_))))
        };
        // An operator's command can change what a flow has already been refused.
        let is_stale =
            cursors.circumstances != circumstances || cursors.changed.iter().any(is_skipped);
        if !is_stale && cursors.is_waiting && cursors.changed.is_empty() {
            return None;
        }
        let cursors = std::mem::take(&mut self.job.as_mut()?.cursors);
        let cursors = if is_stale { Cursors::default() } else { cursors };
        Some(Cursors { circumstances, pass: 0, ..cursors })
    }

    /// What the walk itself has changed is left for the next one to look at.
    pub(super) fn keep_cursors(&mut self, cursors: Cursors, is_waiting: bool) {
        if let Some(journal) = &mut self.job {
            let changed = std::mem::take(&mut journal.cursors.changed);
            journal.cursors = Cursors { changed, is_waiting, ..cursors };
        }
    }

    #[cfg(test)]
    pub(crate) fn drop_job_cursors(&mut self) {
        self.job.iter_mut().for_each(|journal| journal.cursors = Cursors::default());
    }
}

#[cfg(test)]
thread_local! {
    /// How many tasks the walks of this thread have looked at.
    pub(crate) static VISITS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}
