//! The unfinished runs of each schedule, which the scheduler needs in order to enforce `overlap`.

use std::collections::BTreeSet;

use rowcall_common::{RunId, Text, Timestamp, firing};
use rustc_hash::FxHashMap;

use super::Engine;
use crate::run::Identity;

/// The runs that are firings, by schedule and instant.
#[derive(Default)]
pub(super) struct UnfinishedFirings(FxHashMap<Text, BTreeSet<(Timestamp, RunId)>>);

impl UnfinishedFirings {
    pub fn insert(&mut self, run: &Identity) {
        if let Some((schedule, instant)) = firing::of_event(&run.eventid) {
            self.0.entry(schedule.into()).or_default().insert((instant, run.id));
        }
    }

    pub fn remove(&mut self, run: &Identity) {
        if let Some((schedule, instant)) = firing::of_event(&run.eventid)
            && let Some(runs) = self.0.get_mut(schedule)
            && runs.remove(&(instant, run.id))
            && runs.is_empty()
        {
            self.0.remove(schedule);
        }
    }
}

impl Engine {
    fn firings_of(&self, schedule: &str, behind: bool) -> impl Iterator<Item = (Timestamp, RunId)> {
        let runs = self.firings.0.get(schedule).into_iter().flatten().copied();
        runs.filter(move |(_, id)| {
            self.runs.get(id).is_some_and(|active| active.run.request.behind == behind)
        })
    }

    /// The schedule's runs that wait for it to release them, earliest first. Each was either
    /// restarted, or taken by a command while it was queued.
    pub fn waiting_firings(&self, schedule: &str) -> impl Iterator<Item = Timestamp> {
        self.firings_of(schedule, true).map(|(instant, _)| instant)
    }

    /// The schedules that have [`Self::waiting_firings`].
    pub fn schedules_with_waiting_firings(&self) -> impl Iterator<Item = &Text> {
        self.firings.0.keys().filter(|id| self.waiting_firings(id).next().is_some())
    }

    /// Whether a run of the schedule has been released, and has not ended.
    pub fn has_active_firing(&self, schedule: &str) -> bool {
        self.firings_of(schedule, false).next().is_some()
    }

    /// Releases a waiting run, which then competes for capacity like any other.
    pub fn release(&mut self, schedule: &str, instant: Timestamp) {
        let found = self.firings_of(schedule, true).find(|(at, _)| *at == instant);
        if let Some(run) = found.and_then(|(_, id)| self.touch(id)) {
            run.release();
        }
    }
}
