//! Holds on to an earlier load until its rows have really been removed.
//!
//! A restart only foresees that an `undone_by` step or an `undo` will run. The step may then be
//! skipped, left out, split over nothing or removed. Rows that stay because a load itself is skipped,
//! or its failure ignored, are counted for the operator.

use std::collections::BTreeMap;
use std::ops::Range;

use rowcall_common::load::{EarlierLoad, Undo, describe_rows};
use rowcall_common::{Text, is_default, path};
use serde::{Deserialize, Serialize};

use super::earlier_loads::step_of;
use super::node::{Bypass, Node};
use super::scope::Parent;
use super::target::Target;
use super::{NodeId, Run};

/// What the completed branches of a sub-map have left undone. It outlasts their scopes in memory.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Omissions {
    /// A step did not run whole while loads were waiting to be removed.
    #[serde(skip_serializing_if = "is_default")]
    pub has_gaps: bool,
    /// The rows that skipped or ignored loads have left, by branch. 0 stands for an unknown number.
    #[serde(skip_serializing_if = "is_default")]
    rows: BTreeMap<u32, u64>,
}

impl Omissions {
    pub fn forget(&mut self, branch: u32) {
        self.rows.remove(&branch);
    }
}

/// Whether the node had tasks, and all of them and all steps inside it have run their course.
pub(super) fn has_run_whole(node: &Node) -> bool {
    let has_gaps = node.state.omissions.as_ref().is_some_and(|it| it.has_gaps);
    node.total > 0 && !node.is_cut_short() && !has_gaps
}

/// Adds up counts of rows, of which 0 stands for an unknown number.
fn total(counts: impl Iterator<Item = u64>) -> Option<u64> {
    counts.reduce(|sum, rows| if sum == 0 || rows == 0 { 0 } else { sum + rows })
}

/// The key under which a load is kept while it waits for its `undone_by` step. The scope of that
/// step comes first, so that one branch of a split finds its own loads only.
pub(super) fn awaiting_key(load: &EarlierLoad) -> Option<Text> {
    let (Some(scope), Undo::Step(name)) = (&load.cleared_in, &load.origin.undo) else {
        return None;
    };
    Some(format!("\n{scope}\n{}\n{name}", step_of(&load.path)).into())
}

/// Whether the node had tasks, which then failed or were skipped, or an operator skipped it whole.
pub(super) fn had_its_turn(node: &Node) -> bool {
    node.total > 0 || matches!(node.state.bypass, Some(Bypass::Operator(_)))
}

impl Run {
    pub(super) fn keys_with_prefix(&self, prefix: &str) -> Vec<Text> {
        let keys = self.earlier_loads.range(Text::from(prefix)..).map(|(key, _)| key);
        keys.take_while(|key| key.starts_with(prefix)).cloned().collect()
    }

    /// The keys of the loads that are kept for this node.
    pub(super) fn keys_of_earlier_loads(&self, id: NodeId) -> Vec<Text> {
        if self.earlier_loads.is_empty() {
            return Vec::new();
        }
        let step = step_of(&self.path(id));
        let mut keys = Vec::new();
        for outer in std::iter::successors(Some(id), |id| self.parent_of(*id)) {
            let scope = &self.scope(outer.scope).path;
            keys.extend(self.keys_with_prefix(&format!("\n{scope}\n{step}\n")));
        }
        keys.extend(self.earlier_loads.contains_key(&step).then_some(step));
        keys
    }

    /// The rows that the node's skipped or ignored tasks have committed, or were to remove. For a
    /// sub-map, those of the branches that are not in memory.
    pub(super) fn left_rows(&self, id: NodeId) -> Option<u64> {
        let node = self.node(id)?;
        if let Some(omissions) = &node.state.omissions {
            let is_closed = |at: u32| self.branches(Target { node: id, item: Some(at) }).is_empty();
            return total(omissions.rows.iter().filter(|it| is_closed(*it.0)).map(|it| *it.1));
        }
        if !node.is_cut_short() && node.state.ignored == 0 {
            return None;
        }
        let mut unfinished = node.state.skipped_items.clone();
        unfinished.extend(node.state.ignored_items.iter().cloned());
        unfinished.extend((node.total == 1).then_some(0..1));
        let mut counts = Vec::new();
        for load in self.loads_of(id, self.execution).iter().filter(|it| !it.whole.is_unsettled) {
            for (tasks, rows) in &load.tasks {
                let count = |it: &Range<u32>| it.end.min(tasks.end) - it.start.max(tasks.start);
                counts.extend(unfinished.overlapping(tasks).map(|it| u64::from(count(it)) * rows));
            }
        }
        let earlier = self.earlier_loads_for(id).map(|it| serde_json::from_str(&it));
        let (earlier, path): (Vec<EarlierLoad>, _) =
            (earlier.and_then(Result::ok).unwrap_or_default(), self.path(id));
        counts.extend(
            earlier.iter().filter(|it| it.path == path && !it.is_unsettled).map(|it| it.rows),
        );
        total(counts.into_iter())
    }

    /// Is called when a branch has completed, before its scope leaves memory.
    pub(super) fn note_omissions(&mut self, scope: u32, parent: Parent) {
        if !self.has_loads {
            return;
        }
        let ids = || self.scope(scope).node_ids();
        let is_gap = |id: NodeId| {
            let node = self.node(id).filter(|_| !self.is_finally(id));
            node.is_some_and(|node| node.status.is_some() && !has_run_whole(node))
        };
        let has_gaps = !self.earlier_loads.is_empty() && ids().any(is_gap);
        let rows = total(ids().filter_map(|id| self.left_rows(id)));
        if has_gaps || rows.is_some() {
            let omissions = self.edit(parent.node).state.omissions.get_or_insert_default();
            omissions.has_gaps |= has_gaps;
            omissions.rows.extend(rows.map(|rows| (parent.item, rows)));
        }
    }

    /// Fails the event, whose steps have all ended well, if rows that a restart was to remove are
    /// still there. The event's own finally nodes have yet to run.
    pub(super) fn fail_if_rows_are_left(&mut self) {
        let kept = self.earlier_loads.iter().filter(|(key, _)| !key.is_empty());
        let loads = kept.filter_map(|(_, it)| serde_json::from_str::<Vec<_>>(&it.value).ok());
        let (scopes, finally) = (self.scope_index(), format!("{}/", path::FINALLY));
        let is_left =
            |it: &EarlierLoad| !it.path.starts_with(finally.as_str()) && self.is_left(it, &scopes);
        let left: Vec<EarlierLoad> = loads.flatten().filter(is_left).collect();
        let Some(step) = left.first().map(|it| step_of(&it.path)) else { return };
        let rows = left.iter().filter(|it| step_of(&it.path) == step).map(|it| it.rows).sum();
        self.fail(&format!(
            "an earlier run of {step} has committed {}, and no task has run that would remove them. \
             To go forward: restart so that the step runs; or, if the rows are gone or are to stay, \
             restart with --write-again and no target",
            describe_rows(rows)
        ));
    }
}
