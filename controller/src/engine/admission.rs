//! Runs that a command has reached, and that are yet to be let in.
//!
//! Like the rows of `bt_events`, one that must wait is filed in a lane, so that it is not looked at
//! again until it may start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::{RunId, Text, Timestamp};
use rowcall_store::Lane;
use rustc_hash::FxHashMap;

/// A place in the order in which events are let in. A restart has none, and goes first.
pub(super) type Turn = Option<(Reverse<i32>, i64)>;

/// Those in [`Lane::Open`] may start as far as is known. Suspended ones are in [`Lane::Dismissed`].
#[derive(Default)]
pub(super) struct Admission {
    lanes: BTreeMap<Lane, BTreeSet<(Turn, RunId)>>,
    places: FxHashMap<RunId, (Lane, Turn)>,
}

impl Admission {
    pub fn file(&mut self, run: RunId, turn: Turn, lane: Lane) {
        self.remove(run);
        self.lanes.entry(lane.clone()).or_default().insert((turn, run));
        self.places.insert(run, (lane, turn));
    }

    pub fn remove(&mut self, run: RunId) {
        let Some((lane, turn)) = self.places.remove(&run) else { return };
        if self
            .lanes
            .get_mut(&lane)
            .is_some_and(|runs| runs.remove(&(turn, run)) && runs.is_empty())
        {
            self.lanes.remove(&lane);
        }
    }

    fn first(&self, lane: &Lane) -> Option<(Turn, RunId)> {
        self.lanes.get(lane)?.first().copied()
    }

    /// Lets the first run that waits for room under this map's `maxparallel` try again.
    pub fn wake_map(&mut self, map: &Text) {
        if !self.places.is_empty()
            && let Some((turn, run)) = self.first(&Lane::Map(map.clone()))
        {
            self.file(run, turn, Lane::Open);
        }
    }

    /// The first run that may start, unless its turn comes after `last`.
    pub fn next(&mut self, last: Turn, now: Timestamp) -> Option<(Turn, RunId)> {
        let due = Lane::Until(Timestamp(i64::MIN))..=Lane::Until(now);
        while let Some((turn, run)) =
            self.lanes.range(due.clone()).find_map(|it| it.1.first().copied())
        {
            self.file(run, turn, Lane::Open);
        }
        self.first(&Lane::Open).filter(|(turn, _)| *turn <= last)
    }
}
