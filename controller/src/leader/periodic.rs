//! The leader's periodic work: firing schedules and triggers, checking deadlines, and starting alerts.
//!
//! This work gets a tick of its own. No other tick commits meanwhile, so what it reads stays true.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowcall_common::exchange::Role;
use rowcall_common::{Text, Timestamp, firing};
use rowcall_store::Result;

use super::Leader;
use crate::engine::deadline_start;
use crate::plan::{Deadline, Due};
use crate::run::{AlertKind, missed_deadline};
use crate::schedule::{FiringStates, Scheduler, first_restart};
use crate::{columns, lookup};

const EVENTS_PER_QUERY: u32 = 1000;
const MAPS_PER_QUERY: usize = 256;

/// How long a missing or invalid alerts map waits before it is read again.
const ALERTS_RETRY: Duration = Duration::from_secs(5);

/// Repeats a query as often as its cost allows.
struct PollTimer {
    due: Instant,
    /// The pause is this many times as long as the query: 200 limits it to 0.5% of the time.
    pause_factor: u32,
    /// The lower of the last two costs counts, so that a single stall does not slow the polling.
    last_cost: Duration,
}

impl PollTimer {
    const SHORTEST: Duration = Duration::from_millis(500);
    const LONGEST: Duration = Duration::from_secs(10);

    fn new(pause_factor: u32) -> Self {
        Self { due: Instant::now(), pause_factor, last_cost: Duration::ZERO }
    }

    fn start(&self) -> Option<Instant> {
        Some(Instant::now()).filter(|now| *now >= self.due)
    }

    fn finish(&mut self, start: Instant) {
        let cost = std::mem::replace(&mut self.last_cost, start.elapsed()).min(self.last_cost);
        self.due = Instant::now() + (cost * self.pause_factor).clamp(Self::SHORTEST, Self::LONGEST);
    }
}

pub(super) struct PeriodicWork {
    pub scheduler: Scheduler,
    schedules: PollTimer,
    arrivals: PollTimer,
    deadlines: PollTimer,
    servers: PollTimer,
    /// When the alerts map may next be read. A new leader reads it at once, so that errors show.
    alerts_after: Option<Instant>,
}

impl PeriodicWork {
    pub fn new(cursors: Vec<(Text, String)>, lease: Duration) -> Self {
        // A firing that only a takeover has delayed does not count as missed.
        let scheduler = Scheduler::new(cursors, lease * 2);
        let [schedules, arrivals, deadlines, servers] = [200, 20, 20, 100].map(PollTimer::new);
        Self { scheduler, schedules, arrivals, deadlines, servers, alerts_after: None }
    }
}

impl Leader<'_> {
    /// Does the work that is due, and returns whether the engine now has a tick to commit.
    pub(super) async fn run_periodic_work(&mut self) -> Result<bool> {
        if let Some(start) = self.periodic.schedules.start() {
            self.read_schedules().await?;
            self.periodic.schedules.finish(start);
        }
        if self.periodic.scheduler.has_work(self.now()) {
            self.committer.wait().await?;
            self.fire_schedules().await?;
        }
        if let Some(start) = self.periodic.arrivals.start()
            && !self.store.start_arrivals().await?
        {
            self.periodic.arrivals.finish(start);
        }
        if let Some(start) = self.periodic.deadlines.start() {
            self.check_deadlines().await?;
            self.periodic.deadlines.finish(start);
        }
        if let Some(map) = &self.options.alerts_map {
            if let Some(start) = self.periodic.servers.start() {
                self.check_servers().await?;
                self.periodic.servers.finish(start);
            }
            self.start_alerts(map).await?;
        }
        Ok(!self.engine.tick.periodic.is_empty() || self.engine.alerts.has_changed)
    }

    /// While the map is missing or invalid, the causes of the alerts are kept.
    async fn start_alerts(&mut self, map: &Text) -> Result<()> {
        let now = self.now();
        let is_due = |after| Instant::now() >= after && self.engine.alerts.due(now).is_some();
        if !self.periodic.alerts_after.is_none_or(is_due) {
            return Ok(());
        }
        self.periodic.alerts_after = Some(Instant::now());
        match self.plans.current(self.store, map).await? {
            Ok(plan) => self.engine.start_alerts(&plan, now),
            Err(cause) => {
                let message = "alerts cannot be sent until the map of [alerts] is mended";
                tracing::error!(?cause, "{message}");
                self.periodic.alerts_after = Some(Instant::now() + ALERTS_RETRY);
            }
        }
        Ok(())
    }

    async fn read_schedules(&mut self) -> Result<()> {
        let switches = self.store.schedule_toggles().await?;
        let rows = self.store.all_schedules().await?;
        let queued = self.store.queue_lengths().await?.into_iter().map(|(id, _)| id).collect();
        let now = self.now();
        self.periodic.scheduler.note_toggles(switches, &mut self.engine, now);
        self.periodic.scheduler.define(rows, queued, &mut self.engine, now);
        Ok(())
    }

    async fn fire_schedules(&mut self) -> Result<()> {
        let (now, scheduler) = (self.now(), &self.periodic.scheduler);
        let mut ids = scheduler.due_schedules(now);
        // Read the rows again: an edit that committed just before an instant applies to it.
        let mut names: Vec<_> = ids.iter().map(Text::as_str).collect();
        names.resize(names.len().next_power_of_two(), "");
        let calendars: Vec<_> = scheduler.calendars_of(&ids).into_iter().chain([""]).collect();
        let mut rows = self.store.some_schedules(&names, &calendars).await?;
        rows.schedules.retain(|row| ids.binary_search(&row.scheduleid).is_ok());
        rows.days.retain(|row| !row.calendar.trim().is_empty());
        if !scheduler.is_current(&ids, &rows) {
            self.read_schedules().await?;
            ids = self.periodic.scheduler.due_schedules(now);
        }
        let Self { store, engine, periodic, poller, .. } = self;
        let (events, queues) = periodic.scheduler.needed_rows(&ids);
        let mut firings = FiringStates {
            statuses: store.blocking_statuses(&events).await?,
            ..Default::default()
        };
        firings.first_queued = store.first_queued(&queues).await?;
        for id in &ids {
            let restart = first_restart(store, engine, id).await?;
            firings.first_restart.extend(restart.map(|at| (id.clone(), at)));
        }
        let skips_locked = poller.skips_locked();
        for (id, first) in firings.first_queued.iter().filter(|_| skips_locked) {
            if let Some(row) = store.event(&firing::eventid(id, *first)).await?
                && store.is_event_locked(row.id).await?
            {
                firings.locked.insert(id.clone());
            }
        }
        periodic.scheduler.work(&ids, &firings, engine, now);
        Ok(())
    }

    /// Checks the deadlines of events that have not been taken. The engine checks the others.
    async fn check_deadlines(&mut self) -> Result<()> {
        let Self { store, engine, committer, poller, .. } = self;
        let mut by_deadline = BTreeMap::<Deadline, Vec<Text>>::new();
        for [map, after, due] in store.deadlines().await? {
            let after = columns::time_limit("deadline", &after).ok().flatten();
            let deadline = Deadline { after, due: Due::parse(&due).ok().flatten() };
            by_deadline.entry(deadline).or_default().push(map);
        }
        let (now, skips_locked) = (store.database().clock().now(), poller.skips_locked());
        for (deadline, maps) in by_deadline {
            let Some(before) = deadline.last_missed_start(now) else { continue };
            committer.wait().await?;
            let before = before.max(Timestamp(0));
            for maps in maps.chunks(MAPS_PER_QUERY) {
                let maps: Vec<_> = maps.iter().map(Text::as_str).collect();
                let rows = store
                    .deadline_candidates(&maps, before, EVENTS_PER_QUERY, skips_locked)
                    .await?;
                for row in rows {
                    let since = deadline_start(&row).unwrap_or(now).max(Timestamp(1));
                    let due = deadline.from(since).unwrap_or(Timestamp::NEVER);
                    let is_late = due <= now;
                    engine.tick.periodic.deadlines.push((row.id, since, is_late));
                    if is_late && !row.has_rectime {
                        let message = missed_deadline("it has not started, and", due);
                        let (kind, map) = (AlertKind::Deadline, lookup::map_of(&row));
                        engine.alerts.raise_for_event(kind, &map, &row.eventid, &message);
                    }
                }
            }
        }
        Ok(())
    }

    /// Raises alerts for lost processes, and for task names that no server has.
    async fn check_servers(&mut self) -> Result<()> {
        for [id, name, host] in self.store.unalerted_losses().await? {
            let message = format!("the process {name} on {host} has stopped answering");
            self.engine.alerts.raise(AlertKind::ServerLost, "", &message);
            self.engine.tick.periodic.alerted_servers.push(id);
        }
        let mut servers = self.store.live_servers().await?;
        servers.retain(|row| row.server.role == Role::TaskServer);
        let served = servers.into_iter().flat_map(|row| row.server.catalog.into_keys()).collect();
        self.engine.note_unserved(&served, self.store.database().lease(), self.now());
        Ok(())
    }
}
