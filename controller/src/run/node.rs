//! The state of one relation in one scope.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;
use rowcall_common::task::Work;
use rowcall_common::{NodeStatus, Params, Text, Timestamp};
use serde::{Deserialize, Serialize};

use super::blobs::Spilled;
use super::items::Items;
use super::left_rows::Omissions;
use super::loads::Written;
use super::outputs::Outputs;
use super::split::SplitValues;
use super::{is_default, is_one};

/// A split starts no new tasks while it has this many separate ranges of unfinished ones, which
/// bounds its state when thousands are held or wait for a retry.
const MOST_RANGES: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Node {
    /// `None` until it starts.
    pub status: Option<NodeStatus>,
    pub total: u32,
    pub done: u32,
    /// Tasks that have used up their attempts: failed, held or ignored.
    pub failed: u32,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub message: Option<Text>,
    pub state: NodeState,
    pub cache: NodeCache,
}

/// What is stored beside the columns of `bt_nodesrunlog`. Most finished nodes have the default.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NodeState {
    /// The unfinished and failed tasks or, for a sub-map, branches.
    #[serde(skip_serializing_if = "Items::is_empty")]
    pub items: Items,
    /// The attempt number with which new work starts. It is above all that were reported.
    #[serde(skip_serializing_if = "is_two")]
    pub next_attempt: u32,
    /// `next_attempt` as it was when the node started.
    #[serde(skip_serializing_if = "is_one")]
    pub first_attempt: u32,
    /// The `splitby` parameter as it was when the node started.
    #[serde(skip_serializing_if = "is_default")]
    pub split: Option<Spilled<Text>>,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Option<Box<Outputs>>,
    /// The names that the split had output before a restart ran it again, with empty values.
    #[serde(skip_serializing_if = "is_default")]
    pub known_outputs: Option<Box<Params>>,
    #[serde(skip_serializing_if = "is_default")]
    pub ignored: u32,
    /// Which tasks were ignored, up to a limited number of ranges.
    #[serde(skip_serializing_if = "RangeSet::is_empty")]
    pub ignored_items: RangeSet<u32>,
    /// The items of a split that count as done although they have not run their course.
    #[serde(skip_serializing_if = "RangeSet::is_empty")]
    pub skipped_items: RangeSet<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub bypass: Option<Bypass>,
    /// The path of a `once` node, this one or one inside it, that may have taken effect.
    #[serde(skip_serializing_if = "is_default")]
    pub once_effect: Option<Text>,
    /// The node started under the rules of 0.1.0, and keeps them although its event was restarted.
    #[serde(skip_serializing_if = "is_default")]
    pub first_rules: bool,
    /// The rows that the node's tasks have committed, if they are loads.
    #[serde(skip_serializing_if = "is_default")]
    pub written: Option<Box<Written>>,
    /// For a sub-map: what its completed branches have left undone.
    #[serde(skip_serializing_if = "is_default")]
    pub omissions: Option<Box<Omissions>>,
    /// The locks that its tasks or branches hold, by their numbers.
    #[serde(skip_serializing_if = "is_default")]
    pub locks: BTreeMap<u32, Vec<Text>>,
    /// For a failure step: the parameters that say what has failed, and why.
    #[serde(skip_serializing_if = "is_default")]
    pub failures_before: Option<Box<Params>>,
    /// The outputs that an operator gave with a `SKIP` of the whole node.
    #[serde(skip_serializing_if = "is_default")]
    pub given_outputs: Option<Box<Params>>,
}

fn is_two(number: &u32) -> bool {
    *number == 2
}

impl Default for NodeState {
    /// The state after one successful attempt.
    fn default() -> Self {
        Self {
            items: Items::default(),
            next_attempt: 2,
            first_attempt: 1,
            split: None,
            outputs: None,
            known_outputs: None,
            ignored: 0,
            ignored_items: RangeSet::new(),
            skipped_items: RangeSet::new(),
            bypass: None,
            once_effect: None,
            first_rules: false,
            written: None,
            omissions: None,
            locks: BTreeMap::new(),
            failures_before: None,
            given_outputs: None,
        }
    }
}

/// Why a node did not run its course.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Bypass {
    /// The node's `runif` did not hold, or all its parents were skipped for that reason.
    Condition,
    /// An operator skipped the node for the execution with this number.
    Operator(u32),
    /// The node could not start, for the reason in its message.
    Fault,
}

#[derive(Debug, Default)]
pub(super) struct NodeCache {
    pub values: Option<Box<SplitValues>>,
    pub work: Option<Arc<Work>>,
    /// For a sub-map: the outputs of its ancestors in this scope.
    pub inherited: Option<Box<Params>>,
    /// For a sub-map: its branches that have started and not ended.
    pub branches: u32,
    /// The node has started, and waits for parents that a refresh has given it.
    pub overtaken: bool,
    /// The node is in the run's queue for its limiter.
    pub queued: bool,
    /// The node's review is on the agenda.
    pub listed: bool,
}

/// The state of some neighbouring tasks or branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Item {
    pub phase: Phase,
    /// The attempt under way, or else the next.
    #[serde(skip_serializing_if = "is_one")]
    pub attempt: u32,
    /// The execution in which this became new work.
    #[serde(skip_serializing_if = "is_one")]
    pub generation: u32,
    /// Attempts that count against `maxattempts`.
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub moves: u8,
    /// An attempt may have taken effect.
    #[serde(skip_serializing_if = "is_default")]
    pub effect: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub doubt: Option<Doubt>,
    /// The attempt under way only reads the commit record.
    #[serde(skip_serializing_if = "is_default")]
    pub settling: bool,
    /// Why the attempt under way is to end.
    #[serde(skip_serializing_if = "is_default")]
    pub ending: Option<Ending>,
    /// The start of the first interrupted attempt since the last failure. The timeout counts from
    /// it.
    #[serde(skip_serializing_if = "is_default")]
    pub began: Option<NonZeroU32>,
    /// A damaged row may have had the attempt, so the next failure waits for an operator.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: bool,
    /// How many commits the attempts have reported. The commit record must still show as many.
    #[serde(skip_serializing_if = "is_default")]
    pub commits: u64,
    /// The latest attempt was lost under a lock, and may be running still.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: bool,
}

impl Default for Item {
    fn default() -> Self {
        Self {
            phase: Phase::Ready,
            attempt: 1,
            generation: 1,
            failures: 0,
            moves: 0,
            effect: false,
            doubt: None,
            settling: false,
            ending: None,
            began: None,
            hold: false,
            commits: 0,
            lost: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Phase {
    Ready,
    /// A task is in `bt_tasks` or on a server; a branch is under way.
    Issued,
    Delayed(Timestamp),
    Held,
    Failed,
    /// A branch has ended unfinished, through no fault of its own.
    Stopped,
}

/// An attempt has ended, and only its commit record can tell whether it took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Doubt {
    /// If the attempt took no effect, the task goes on.
    Interrupted,
    /// If the attempt took no effect, it has failed.
    Failing,
    /// An operator has skipped the task. It counts as done after one try at the commit record,
    /// whose fence ends what is left of the attempt.
    Skipped,
}

/// Why an attempt is asked to end. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Ending {
    Pause,
    Stop,
    Timeout,
    Kill,
    Skip,
}

impl Item {
    /// The item, reset for an attempt that an operator has asked for.
    pub fn afresh(self) -> Self {
        let Self { attempt, generation, doubt, commits, .. } = self;
        Self { attempt, generation, doubt, commits, ..Self::default() }
    }
}

#[derive(Default)]
pub(super) struct ItemCounts {
    pub ready: u32,
    pub issued: u32,
    pub delayed: u32,
    pub held: u32,
    pub failed: u32,
    pub in_doubt: u32,
    pub first_due: Option<Timestamp>,
}

impl Node {
    pub fn unstarted(next_attempt: u32) -> Self {
        Self { state: NodeState { next_attempt, ..NodeState::default() }, ..Self::default() }
    }

    pub fn ended_well(&self) -> bool {
        self.status.is_some_and(NodeStatus::ended_well)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.status, Some(NodeStatus::Running | NodeStatus::Held))
    }

    /// The execution for which an operator has skipped the whole node.
    pub fn skipped_in(&self) -> Option<u32> {
        let Some(Bypass::Operator(execution)) = self.state.bypass else { return None };
        Some(execution)
    }

    pub fn is_faulty(&self) -> bool {
        self.state.bypass == Some(Bypass::Fault)
    }

    /// Whether none of the node's tasks has run.
    pub fn is_untouched(&self) -> bool {
        let whole = |(range, item): (&Range<u32>, &Item)| {
            *range == (0..self.total)
                && item.phase == Phase::Ready
                && item.attempt == self.state.first_attempt
        };
        self.state.items.iter().next().is_some_and(whole)
    }

    pub fn splitkey(&self, item: u32) -> Option<Text> {
        self.cache.values.as_ref().map(|values| values.get(item))
    }

    /// The items that may start now, if there is room.
    pub fn ready(&self) -> impl Iterator<Item = (Range<u32>, Item)> {
        let crowded = self.state.items.len() > MOST_RANGES;
        let is_new = |item: &Item| item.attempt == self.state.first_attempt;
        let items = self.state.items.iter().map(|(range, item)| (range.clone(), *item));
        items.filter(move |(_, item)| item.phase == Phase::Ready && !(crowded && is_new(item)))
    }

    /// The item with the number `only`, or else all items.
    pub fn select(&self, only: Option<u32>) -> Vec<(Range<u32>, Item)> {
        match only {
            None => self.state.items.iter().map(|(range, item)| (range.clone(), *item)).collect(),
            Some(at) => {
                self.state.items.get(&at).map(|item| (at..at + 1, *item)).into_iter().collect()
            }
        }
    }

    pub fn set(&mut self, at: u32, item: Item) {
        self.state.items.insert(at..at + 1, item);
    }

    pub fn finish(&mut self, items: Range<u32>) {
        self.done += items.end - items.start;
        self.state.items.remove(items);
    }

    /// Counts items as done, and notes that no outputs are to be expected of them.
    pub fn finish_as_skipped(&mut self, items: Range<u32>) {
        if self.state.split.is_some() {
            self.state.skipped_items.insert(items.clone());
        }
        self.finish(items);
    }

    /// How many of a split's items have run their course.
    pub fn completed(&self) -> u32 {
        let skipped = self.state.skipped_items.iter().map(|it| it.end - it.start).sum();
        self.done.saturating_sub(skipped)
    }

    /// Whether some of the node's work was ignored, or skipped by an operator.
    pub fn is_cut_short(&self) -> bool {
        self.status == Some(NodeStatus::Ignored)
            || self.skipped_in().is_some()
            || !self.state.skipped_items.is_empty()
    }

    pub fn counts(&self) -> ItemCounts {
        let mut counts = ItemCounts::default();
        for (range, item) in self.state.items.iter() {
            let count = range.end - range.start;
            match item.phase {
                Phase::Ready => counts.ready += count,
                Phase::Issued => counts.issued += count,
                Phase::Held => counts.held += count,
                Phase::Failed => counts.failed += count,
                Phase::Stopped => {}
                Phase::Delayed(due) => {
                    counts.delayed += count;
                    counts.first_due = Some(counts.first_due.map_or(due, |first| first.min(due)));
                }
            }
            if item.doubt.is_some() {
                counts.in_doubt += count;
            }
        }
        counts
    }
}
