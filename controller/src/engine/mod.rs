//! The engine holds all unfinished runs, and decides which events start and which tasks are issued.
//! Like `run`, it has no I/O and no clock.
//!
//! In each tick the leader gives the engine commands, then reports, then events, and takes their
//! effects from [`Engine::finish_tick`].

mod admission;
mod alerts;
mod commands;
mod firings;
mod incoming;
mod limiters;
mod locks;
mod reconcile;
mod saving;
mod uniques;
mod wal;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use chrono::TimeDelta;
use rowcall_common::task::Report;
use rowcall_common::{EventStatus, RunId, Text, Timestamp};
use rowcall_store::{Tick, WaitQueue};
use rustc_hash::FxHashMap;

pub(crate) use alerts::Alerts;
pub(crate) use commands::{CommandContext, CommandSubject, apply_command};
pub(crate) use incoming::{IncomingEvent, deadline_start};
pub(crate) use reconcile::{LostEvents, NO_STATE};
pub(crate) use wal::WalReplay;

use crate::plan::Plan;
use crate::run::{Request, Run};
use admission::{AdmissionQueue, Rank};
use limiters::Limiters;
use locks::Locks;
use wal::{WalState, WalWriter};

/// The result of offering an event to the engine.
#[derive(Debug, PartialEq)]
pub(crate) enum Offer {
    Taken,
    Wait(WaitQueue),
    /// The capacity is used up. No later event may be taken either, or this one would starve.
    NoRoom,
}

/// An unfinished run, with the engine's bookkeeping for it.
struct ActiveRun {
    run: Run,
    /// Whether the run's weight is counted in `Engine::load`.
    has_capacity: bool,
    /// The run's key in `Engine::timers`.
    timer: Option<Timestamp>,
    /// Whether the run is listed in `Engine::touched`.
    touched: bool,
    /// Whether the run is listed in `Engine::changed`.
    changed: bool,
    wal_state: WalState,
}

impl ActiveRun {
    fn mark_touched(&mut self, touched: &mut Vec<RunId>) {
        if !std::mem::replace(&mut self.touched, true) {
            touched.push(self.run.identity.id);
        }
    }
}

#[derive(Default)]
pub(crate) struct Engine {
    capacity: u64,
    log_successes: bool,
    runs: FxHashMap<RunId, Box<ActiveRun>>,
    last_run: RunId,
    /// Supplies the runs' salts and the ids of alerts.
    random: fastrand::Rng,
    /// The total weight of the admitted runs.
    load: u64,
    /// The number of admitted runs of each map.
    by_map: FxHashMap<Text, u32>,
    queued: AdmissionQueue,
    /// Whether the first run in `queued` waits for capacity.
    queue_is_blocked: bool,
    timers: BTreeSet<(Timestamp, RunId)>,
    firings: firings::UnfinishedFirings,
    pub limiters: Limiters,
    pub locks: Locks,
    /// The runs that wait for the leader to look up their values of `unique_by`.
    awaiting_keys: BTreeSet<RunId>,
    /// The runs that have had an input since they last advanced.
    touched: Vec<RunId>,
    /// The runs that may have something to save.
    changed: Vec<RunId>,
    /// The number of runs that use each plan. An unused plan is stored again with its next run,
    /// because a purge may have deleted its row.
    plan_users: FxHashMap<Text, usize>,
    /// No unfinished run started before this time.
    oldest_start: Option<Timestamp>,
    pub wal: WalWriter,
    /// A cache of the task names that runs wait for. Any change to a run clears it.
    wanted_names: Option<alerts::WantedNames>,
    pub alerts: Alerts,
    pub tick: Tick,
}

impl Engine {
    pub fn new(capacity: u32, log_successes: bool, last_run: RunId, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { capacity: capacity.into(), log_successes, last_run, random, ..Self::default() }
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).map(|active| &active.run)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The capacity that is left for new events.
    pub fn room(&self) -> u64 {
        if self.queue_is_blocked { 0 } else { self.capacity.saturating_sub(self.load) }
    }

    pub fn running_events_of(&self, nodemapid: &str) -> u32 {
        self.by_map.get(nodemapid).copied().unwrap_or(0)
    }

    /// Takes over a run that was loaded from the database.
    pub fn adopt(&mut self, run: Run) {
        self.last_run = self.last_run.max(run.identity.id);
        self.insert(run);
    }

    fn insert(&mut self, run: Run) {
        self.insert_with(run, WalState::default());
    }

    fn insert_with(&mut self, run: Run, wal_state: WalState) {
        let id = run.identity.id;
        self.firings.insert(&run.identity);
        let has_capacity = run.admitted && !run.status.has_ended();
        if has_capacity {
            self.load += u64::from(run.request.weight);
            *self.by_map.entry(run.plan.root().id.clone()).or_default() += 1;
        }
        let users = self.plan_users.entry(run.plan.id.clone()).or_default();
        *users += 1;
        if *users == 1 && !run.plan.id.is_empty() {
            self.tick.plans.push((run.plan.id.clone(), run.plan.document()));
        }
        let start = run.identity.start;
        self.oldest_start = Some(self.oldest_start.map_or(start, |oldest| oldest.min(start)));
        let active =
            ActiveRun { run, has_capacity, timer: None, touched: true, changed: false, wal_state };
        self.runs.insert(id, Box::new(active));
        self.touched.push(id);
    }

    /// Returns the run for a change that the write-ahead log cannot record, so this tick saves it.
    fn touch(&mut self, id: RunId) -> Option<&mut Run> {
        let active = self.runs.get_mut(&id)?;
        active.mark_touched(&mut self.touched);
        active.wal_state.demand_save();
        Some(&mut active.run)
    }

    fn begin(&mut self, event: IncomingEvent, now: Timestamp) -> Run {
        self.last_run += 1;
        event.begin(self.last_run, self.random.u64(..), now)
    }

    /// Why an event cannot start now, or `None` if it can.
    fn obstacle(&self, plan: &Plan, request: &Request, now: Timestamp) -> Option<Offer> {
        let map = plan.root();
        if request.behind {
            Some(Offer::Wait(WaitQueue::Schedule))
        } else if let Some(runat) = request.runat.filter(|runat| *runat > now) {
            Some(Offer::Wait(WaitQueue::Until(runat)))
        } else if plan.maxparallel().is_some_and(|most| self.running_events_of(&map.id) >= most) {
            Some(Offer::Wait(WaitQueue::Map(map.id.clone())))
        } else if request.is_alert {
            None
        } else if self.queue_is_blocked
            || (self.load > 0 && u64::from(request.weight) > self.room())
        {
            Some(Offer::NoRoom)
        } else {
            None
        }
    }

    /// Starts or rejects an event, unless it has to wait.
    pub fn offer(&mut self, event: IncomingEvent, now: Timestamp) -> Offer {
        if let Ok((plan, request)) = &event.validated {
            self.admit_queued(Some((Reverse(request.priority), event.id)), now);
            if let Some(obstacle) = self.obstacle(plan, request, now) {
                return obstacle;
            }
        }
        self.tick.taken.push(event.id);
        let deadline = (event.since, event.is_late);
        let mut run = self.begin(event, now);
        let mut wal_state = WalState::default();
        if !run.status.has_ended() {
            run.admit(now);
            wal_state = self.wal.note_start(&run, deadline);
        }
        self.insert_with(run, wal_state);
        Offer::Taken
    }

    pub fn report(&mut self, server: &str, report: Report, now: Timestamp) {
        self.tick.counts.count_report(&report);
        if let Some(active) = self.runs.get_mut(&report.id.node.run) {
            active.mark_touched(&mut self.touched);
            self.wal.note_report(&mut active.wal_state, server, &report, self.log_successes, now);
            active.run.report(server, report, self.log_successes, now);
        }
    }

    /// Advances each run that has had an input or whose timer is due. This may free capacity.
    pub fn advance(&mut self, now: Timestamp) {
        while let Some(&(due, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.remove(&(due, id));
            let Some(active) = self.runs.get_mut(&id) else { continue };
            active.mark_touched(&mut self.touched);
        }
        loop {
            for id in std::mem::take(&mut self.touched) {
                self.advance_run(id, now);
            }
            self.admit_queued(None, now);
            if self.touched.is_empty() {
                return;
            }
        }
    }

    fn advance_run(&mut self, id: RunId, now: Timestamp) {
        let Some(active) = self.runs.get_mut(&id) else { return };
        active.touched = false;
        if !std::mem::replace(&mut active.changed, true) {
            self.changed.push(id);
        }
        let run = &mut active.run;
        run.advance(now);
        self.wal.note_advance(id, &mut active.wal_state, now);
        if run.plan.has_locks || self.locks.knows(id) {
            self.locks.update(id, run.held_locks(), &run.lock_requests);
        }
        if run.awaits_key() {
            self.awaiting_keys.insert(id);
        }
        let issued = self.tick.tasks.len();
        self.limiters.visit(run, &mut self.tick.tasks);
        self.wal.note_issue(&mut active.wal_state, &self.tick.tasks[issued..]);
        if let Some(due) = std::mem::replace(&mut active.timer, run.next_timer()) {
            self.timers.remove(&(due, id));
        }
        self.timers.extend(active.timer.map(|due| (due, id)));
        // Any change to a waiting run may allow it, or the run behind it, to start.
        if !run.admitted && !run.status.has_ended() {
            let rank = run.request.turn.map(|row| (Reverse(run.request.priority), row));
            self.queued.file(id, rank, WaitQueue::Open);
        }
        if run.status.has_ended() {
            self.queued.remove(id);
            self.queued.wake_map(&run.plan.root().id);
            self.firings.remove(&run.identity);
            if std::mem::take(&mut active.has_capacity) {
                self.load -= u64::from(run.request.weight);
                self.by_map.entry(run.plan.root().id.clone()).and_modify(|count| *count -= 1);
            }
        }
    }

    /// Keeps the remaining time of every timeout and retry delay when the database's clock jumps.
    /// Call it before giving the engine a time from after the jump.
    pub fn follow_clock_step(&mut self, step: TimeDelta) {
        tracing::warn!(
            seconds = step.num_seconds(),
            "the database's clock has made a step, or this host was suspended; \
             timeouts and retry delays keep the time that they had left"
        );
        for id in self.timers.iter().map(|(_, id)| *id).collect::<Vec<_>>() {
            if let Some(run) = self.touch(id) {
                run.follow_clock_step(step);
            }
        }
    }

    /// Admits the queued runs that may start and whose rank is `last` or earlier.
    fn admit_queued(&mut self, last: Rank, now: Timestamp) {
        self.queue_is_blocked = false;
        while let Some((rank, id)) = self.queued.next(last, now) {
            let run = &self.runs[&id].run;
            let map = run.plan.root().id.clone();
            let obstacle = match run.status {
                EventStatus::Running => self.obstacle(&run.plan, &run.request, now),
                _ => Some(Offer::Wait(WaitQueue::Dismissed)),
            };
            match obstacle {
                Some(Offer::Wait(queue @ WaitQueue::Map(_))) => {
                    self.queued.file(id, rank, queue);
                    continue;
                }
                Some(Offer::Wait(queue)) => self.queued.file(id, rank, queue),
                Some(_) => return self.queue_is_blocked = true,
                None => {
                    self.queued.remove(id);
                    let Some(active) = self.runs.get_mut(&id) else { continue };
                    active.run.admit(now);
                    active.has_capacity = true;
                    self.load += u64::from(active.run.request.weight);
                    *self.by_map.entry(map.clone()).or_default() += 1;
                    self.touch(id);
                }
            }
            self.queued.wake_map(&map);
        }
    }

    /// Grants the locks whose turn it is, and returns whether there were any.
    fn grant_locks(&mut self) -> bool {
        while let Some((id, set)) = self.locks.next_grant() {
            self.touch(id).into_iter().for_each(|run| run.grant_locks(set.clone()));
        }
        !self.touched.is_empty()
    }

    /// The runs that may yet be expected to miss their deadlines, the most urgent first.
    pub fn unalerted_deadlines(&self) -> Vec<(RunId, Text)> {
        let runs = self.runs.values().map(|active| &active.run);
        let due: BTreeSet<_> = runs
            .filter_map(|run| {
                Some((run.unalerted_deadline()?, run.identity.id, &run.identity.eventid))
            })
            .collect();
        due.into_iter().map(|(_, id, eventid)| (id, eventid.clone())).collect()
    }

    pub fn note_at_risk(&mut self, id: RunId, message: Text) {
        self.touch(id).into_iter().for_each(|run| run.note_at_risk(message.clone()));
    }

    /// Returns all effects since the last tick. From here on the engine assumes that they commit.
    pub fn finish_tick(&mut self, now: Timestamp) -> Tick {
        self.advance(now);
        self.admit_queued(Some((Reverse(i32::MIN), i64::MAX)), now);
        self.advance(now);
        while self.grant_locks() {
            self.advance(now);
        }
        while let Some((id, grant)) = self.limiters.next_grant(now) {
            let Some(active) = self.runs.get_mut(&id) else { continue };
            let issued = self.tick.tasks.len();
            self.limiters.issue_granted(&mut active.run, grant, &mut self.tick.tasks);
            self.wal.note_issue(&mut active.wal_state, &self.tick.tasks[issued..]);
            if !std::mem::replace(&mut active.changed, true) {
                self.changed.push(id);
            }
        }
        self.tick.is_urgent = std::mem::take(&mut self.limiters.should_wake_servers);
        self.save_changes(now);
        self.tick.periodic.alerts = self.alerts.save();
        self.tick.inventory = self.inventory();
        std::mem::take(&mut self.tick)
    }
}
