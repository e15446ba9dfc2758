//! Schedules and alerts through downtime, pauses, lost ticks, edits, an operator and steps of the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use fastrand::Rng;
use rowcall_common::definitions::{Definitions, MapRow, NodeRow, RelationRow, ScheduleRow};
use rowcall_common::firing::{self, FiringState, Misfire, Overlap};
use rowcall_common::operator::Verb;
use rowcall_common::task::{Effect, Outcome, Report};
use rowcall_common::{EventStatus, Params, Text, Timestamp};
use rowcall_store::{
    EventRow, FiringRow, GeneratedEvent, InitialState, ScheduleToggle, ScheduleToggles, Tick,
};

use super::tables::Tables;
use crate::engine::{Alerts, CommandContext, CommandSubject, Engine, IncomingEvent};
use crate::plan::{Plan, compile};
use crate::run::ParsedCommand;
use crate::schedule::{FiringStates, Scheduler};

const STORM_STEPS: u32 = 300;
const GRACE: Duration = Duration::from_secs(4);

/// Both name every `period`th second.
fn cron(period: i64, spelling: bool) -> Text {
    if spelling { format!("*/{period} * * * * *") } else { format!("0-59/{period} * * * * *") }
        .into()
}

pub struct Night {
    random: Rng,
    now: Timestamp,
    period: i64,
    overlap: Overlap,
    misfire: Misfire,
    row: ScheduleRow,
    plans: [Arc<Plan>; 2],
    leader: Option<(Engine, Scheduler)>,
    tables: Tables,
    events: Vec<GeneratedEvent>,
    cursor: Option<String>,
    firings: BTreeMap<(&'static str, Timestamp), FiringRow>,
    alerts: Option<String>,
    /// The toggles that no leader has read yet, and all pauses so far.
    switches: Vec<ScheduleToggle>,
    pauses: Vec<(Timestamp, Timestamp)>,
    /// When a leader first committed the schedule's cursor, and when one last looked at it.
    active: Option<(Timestamp, Timestamp)>,
    /// The events whose task has been issued, in order, and each failure of one.
    started: Vec<Text>,
    failures: Vec<Text>,
    /// The events that have had a task issued and have not ended since, and those ever restarted.
    at_work: BTreeSet<Text>,
    restarted: BTreeSet<Text>,
}

impl Night {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let plan = |id: &str| {
            let definitions = Definitions {
                // The timeout never ends, and gives the steps of the clock something to move.
                maps: vec![MapRow {
                    nodemapid: id.into(),
                    timeout: "9000000".into(),
                    ..MapRow::default()
                }],
                nodes: vec![NodeRow { nodeid: id.into(), ..NodeRow::default() }],
                tree: vec![RelationRow {
                    nodemapid: id.into(),
                    relaid: "a".into(),
                    sourceid: id.into(),
                    ..RelationRow::default()
                }],
                ..Definitions::default()
            };
            Arc::new(compile(&definitions, id).unwrap())
        };
        let period = random.choice([2, 5, 10]).unwrap();
        let (overlap, misfire) =
            (*random.choice(Overlap::ALL).unwrap(), *random.choice(Misfire::ALL).unwrap());
        let row = ScheduleRow {
            scheduleid: "s".into(),
            nodemapid: "work".into(),
            cron: cron(period, true),
            overlap: overlap.as_str().into(),
            misfire: misfire.as_str().into(),
            ..ScheduleRow::default()
        };
        Self {
            // Shortly before a year ends.
            now: Timestamp::from_second(1_830_297_500)
                + Duration::from_millis(random.u64(..60_000)),
            random,
            period,
            overlap,
            misfire,
            row,
            plans: [plan("work"), plan("page")],
            leader: None,
            tables: Tables::default(),
            events: Vec::new(),
            cursor: None,
            firings: BTreeMap::new(),
            alerts: None,
            switches: Vec::new(),
            pauses: Vec::new(),
            active: None,
            started: Vec::new(),
            failures: Vec::new(),
            at_work: BTreeSet::new(),
            restarted: BTreeSet::new(),
        }
    }

    pub fn run(&mut self) {
        for _ in 0..STORM_STEPS {
            match self.random.u32(..41) {
                0..16 => self.tick(true, None),
                16..24 => self.report(true),
                24..34 => self.now = self.now + Duration::from_millis(self.random.u64(..2500)),
                34 => {
                    (self.leader, self.now) =
                        (None, self.now + Duration::from_secs(self.random.u64(..30)))
                }
                35 if self.active.is_some() => self.step_clock(),
                36 => self.row.cron = cron(self.period, self.random.bool()),
                37 if self.active.is_some() => self.pause_unseen(),
                _ => self.apply_command(true),
            }
        }
        // The last leader looks at the latest time that any has seen, and the schedule is disabled.
        self.now = self.now.max(self.active.map_or(self.now, |(_, latest)| latest));
        self.tick(false, None);
        self.row.enabled = "0".into();
        for _ in 0..2000 {
            self.now = self.now + Duration::from_secs(61);
            self.tick(false, None);
            self.report(false);
            self.apply_command(false);
            if self.events.iter().all(|it| self.is_closed(&it.eventid))
                && self.queued().next().is_none()
                && self.told().len() == self.failures.len()
            {
                return self.audit();
            }
        }
        panic!(
            "the night never ends: {:?} of {:?} told; {:?}",
            self.told(),
            self.failures,
            self.firings
        );
    }

    /// Steps the database's clock either way.
    fn step_clock(&mut self) {
        let step = TimeDelta::milliseconds(self.random.i64(-20_000..20_000));
        self.now.0 += step.num_milliseconds() * 1000;
        if let Some((engine, _)) = &mut self.leader {
            engine.follow_clock_step(step);
        }
    }

    /// Disables the schedule and enables it again, while no controller runs.
    fn pause_unseen(&mut self) {
        self.leader = None;
        let [start, end] = [false, true].map(|enabled| {
            self.now = self.now + Duration::from_millis(self.random.u64(..12_000));
            let id = self.switches.len() as i64;
            self.switches.push(ScheduleToggle {
                id,
                scheduleid: "s".into(),
                enabled,
                time: self.now,
            });
            self.now
        });
        self.pauses.push((start, end));
    }

    fn is_paused(&self, instant: Timestamp) -> bool {
        self.pauses.iter().any(|(start, end)| *start < instant && instant <= *end)
    }

    fn status(&self, eventid: &str) -> Option<EventStatus> {
        self.tables.head(eventid).map(|(_, summary)| summary.status)
    }

    fn is_closed(&self, eventid: &str) -> bool {
        matches!(self.status(eventid), Some(EventStatus::Completed | EventStatus::Abandoned))
    }

    fn queued(&self) -> impl Iterator<Item = Timestamp> {
        self.firings.values().filter(|it| it.fate == FiringState::Queued).map(|it| it.first)
    }

    fn incoming_event(&self, index: usize) -> IncomingEvent {
        let event = &self.events[index];
        let row = EventRow {
            id: index as i64,
            eventid: event.eventid.clone(),
            params: Some(event.params.clone().into_bytes()),
            is_behind: event.state == InitialState::Queued,
            ..EventRow::default()
        };
        IncomingEvent::new(row, &Ok(self.plans[0].clone()))
    }

    fn rebuild(&mut self) -> (Engine, Scheduler) {
        let mut engine = self.tables.engine(100, self.random.u64(..));
        engine.alerts = Alerts::new(Some("page".into()), self.alerts.as_deref());
        (
            engine,
            Scheduler::new(self.cursor.iter().map(|it| ("s".into(), it.clone())).collect(), GRACE),
        )
    }

    /// Runs the three ticks of a leader: for the rows, for the firings, and for the inputs.
    fn tick(&mut self, storm: bool, command: Option<(usize, Verb)>) {
        let (mut engine, mut scheduler) = self.leader.take().unwrap_or_else(|| self.rebuild());
        let now = self.now;
        for part in 0..3 {
            match part {
                0 => {
                    let rows =
                        Definitions { schedules: vec![self.row.clone()], ..Definitions::default() };
                    let switches = ScheduleToggles {
                        log: self.switches.clone(),
                        ..ScheduleToggles::default()
                    };
                    scheduler.note_toggles(switches, &mut engine, now);
                    scheduler.define(
                        rows,
                        self.queued().take(1).map(|_| "s".into()).collect(),
                        &mut engine,
                        now,
                    );
                    engine.start_alerts(&self.plans[1], now);
                }
                1 => {
                    let ids = scheduler.due_schedules(now);
                    let (events, queues) = scheduler.needed_rows(&ids);
                    let statuses =
                        events.into_iter().map(|id| (id.clone(), self.status(&id))).collect();
                    let first_queued = queues.into_iter().zip(self.queued()).collect();
                    let is_restart = |at: &Timestamp| self.queued().all(|it| it != *at);
                    let first_restart = engine.waiting_firings("s").find(is_restart);
                    let first_restart =
                        first_restart.map(|at| ("s".into(), at)).into_iter().collect();
                    scheduler.work(
                        &ids,
                        &FiringStates {
                            statuses,
                            first_queued,
                            first_restart,
                            ..FiringStates::default()
                        },
                        &mut engine,
                        now,
                    );
                }
                _ => self.take_inputs(&mut engine, command),
            }
            let tick = engine.finish_tick(now);
            let crash = if storm { self.random.u32(..25) } else { 2 };
            if crash > 0 {
                self.commit(tick);
                let (since, latest) = self.active.unwrap_or((now, now));
                self.active = Some((
                    since,
                    if self.row.enabled.is_empty() { latest.max(now) } else { latest },
                ));
            }
            if crash < 2 {
                return;
            }
        }
        self.leader = Some((engine, scheduler));
    }

    fn take_inputs(&mut self, engine: &mut Engine, command: Option<(usize, Verb)>) {
        if let Some((index, verb)) = command {
            let subject = match self.tables.head(&self.events[index].eventid) {
                Some((head, _)) if engine.run(head.run).is_some() => {
                    CommandSubject::Unfinished(head.run)
                }
                Some((head, _)) => CommandSubject::Ended(Box::new(self.tables.load(head, &[]))),
                None => CommandSubject::Waiting(self.incoming_event(index)),
            };
            let instant = firing::of_event(&self.events[index].eventid).map(|(_, instant)| instant);
            let context = CommandContext {
                is_behind: instant.is_some_and(|at| {
                    self.overlap != Overlap::Allow || self.queued().any(|it| it == at)
                }),
                ..CommandContext::default()
            };
            let _ = engine.command(subject, &ParsedCommand::plain(verb), context, self.now);
        }
        for (id, report) in self.tables.reports.clone() {
            engine.tick.reports.push(id);
            engine.report("server", report, self.now);
        }
        for index in 0..self.events.len() {
            if self.events[index].state == InitialState::Open
                && !engine.tick.taken.contains(&(index as i64))
            {
                engine.offer(self.incoming_event(index), self.now);
            }
        }
    }

    fn commit(&mut self, mut tick: Tick) {
        let writes = std::mem::take(&mut tick.periodic);
        tick.taken.iter().for_each(|id| self.events[*id as usize].state = InitialState::Taken);
        self.switches.retain(|switch| !writes.toggles.contains(&switch.id));
        for event in writes.events {
            assert!(
                self.events.iter().all(|it| it.eventid != event.eventid),
                "{} fires twice",
                event.eventid
            );
            if let Some((_, instant)) = firing::of_event(&event.eventid) {
                let params: Params = event.params.parse().unwrap();
                assert!(instant <= self.now, "{} fires early", event.eventid);
                assert!(!self.is_paused(instant), "{} fires though paused", event.eventid);
                assert_eq!(params.get("bizdate").unwrap(), &instant.to_string()[..10]);
                assert!(
                    self.misfire != Misfire::Skip || self.now - instant <= GRACE,
                    "{} fires late",
                    event.eventid
                );
            }
            self.events.push(event);
        }
        for (id, instant) in writes.released {
            self.firings.remove(&(FiringState::Queued.as_str(), instant)).unwrap();
            let is_it = |it: &&mut GeneratedEvent| {
                it.state == InitialState::Queued && it.eventid == firing::eventid(&id, instant)
            };
            self.events.iter_mut().filter(is_it).for_each(|it| it.state = InitialState::Open);
        }
        self.firings
            .extend(writes.firings.into_iter().map(|it| ((it.fate.as_str(), it.first), it)));
        self.cursor =
            writes.cursors.into_iter().next().map_or(self.cursor.take(), |(_, state)| state);
        self.alerts = writes.alerts.or(self.alerts.take());
        let first_tasks = tick.tasks.iter().filter(|task| task.work.name == "work");
        let starting: BTreeSet<_> = first_tasks.map(|task| task.work.eventid.clone()).collect();
        for part in tick.parts.iter().filter(|part| part.eventid.starts_with("s@")) {
            let has_failed =
                part.summary.as_ref().is_some_and(|it| it.status == EventStatus::Failed);
            self.failures.extend(has_failed.then(|| part.eventid.clone()));
            self.restarted.extend(tick.reopened.contains(&part.run).then(|| part.eventid.clone()));
        }
        self.tables.commit(tick, self.now);
        let mut at_work = std::mem::take(&mut self.at_work);
        at_work.extend(starting.iter().cloned());
        at_work.retain(|id| !self.status(id).is_some_and(EventStatus::has_ended));
        assert!(self.overlap == Overlap::Allow || at_work.len() <= 1, "{at_work:?} overlap");
        self.at_work = at_work;
        for eventid in starting {
            if !self.started.contains(&eventid) {
                self.check_start(&eventid);
                self.started.push(eventid);
            }
        }
    }

    fn check_start(&self, eventid: &Text) {
        let mut earlier = self
            .events
            .iter()
            .map(|it| &it.eventid)
            .filter(|id| id.starts_with("s@") && *id < eventid);
        match self.overlap {
            Overlap::Allow => {}
            Overlap::AfterSuccess => {
                assert!(earlier.all(|id| self.is_closed(id)), "{eventid} starts out of turn")
            }
            _ => assert!(
                // A restart may have come since this one was released, and `at_work` covers that.
                earlier.all(|id| self.restarted.contains(id)
                    || self.status(id).is_some_and(EventStatus::has_ended)),
                "{eventid} overlaps"
            ),
        }
    }

    fn report(&mut self, may_fail: bool) {
        for task in std::mem::take(&mut self.tables.ready) {
            let outcome = if may_fail && self.random.u32(..4) == 0 {
                Outcome::Failed
            } else {
                Outcome::Completed
            };
            self.tables.add_report(Report::new(&task, outcome, Effect::None, self.now..self.now));
        }
    }

    /// Unblocks the first event that needs it or, in a storm, gives a command to any event.
    fn apply_command(&mut self, storm: bool) {
        let open: Vec<_> = (0..self.events.len())
            .filter(|it| !self.is_closed(&self.events[*it].eventid))
            .collect();
        let needs_help = |index: &&usize| {
            self.status(&self.events[**index].eventid).is_some_and(|it| it != EventStatus::Running)
        };
        let first = open.iter().find(needs_help).or(open.first());
        let Some(index) =
            if storm && self.random.bool() { self.random.choice(&open) } else { first }.copied()
        else {
            return;
        };
        let verb = match self.status(&self.events[index].eventid) {
            Some(EventStatus::Suspended) => Verb::Resume,
            Some(EventStatus::Failed | EventStatus::Stopped) if self.random.u32(..4) > 0 => {
                Verb::Restart
            }
            Some(EventStatus::Failed | EventStatus::Stopped) => Verb::Abandon,
            _ if storm && self.events[index].eventid.starts_with("s@") => {
                self.random.choice([Verb::Suspend, Verb::Suspend, Verb::Stop]).unwrap()
            }
            _ => return,
        };
        self.tick(storm, Some((index, verb)));
    }

    /// The events that alerts have named, sorted.
    fn told(&self) -> Vec<Text> {
        let alerts = self
            .events
            .iter()
            .filter(|it| it.nodemapid == "page")
            .map(|it| it.params.parse::<Params>().unwrap());
        let named = |alert: Params| {
            alert
                .get("message")
                .unwrap()
                .lines()
                .map(|it| it.split(": ").next().unwrap().into())
                .collect::<Vec<Text>>()
        };
        let mut told: Vec<_> = alerts.flat_map(named).collect();
        told.sort();
        told
    }

    /// Each instant has fired or is recorded as dropped, and each failure has been told, once.
    fn audit(&mut self) {
        self.failures.sort();
        assert_eq!(self.told(), self.failures);
        let every =
            |from: i64, to: i64| (from..=to).filter(|it| it % self.period == 0).collect::<Vec<_>>();
        let mut handled: Vec<_> = self
            .events
            .iter()
            .filter_map(|it| firing::of_event(&it.eventid))
            .map(|it| it.1.second())
            .collect();
        for dropped in self.firings.values() {
            let instants = every(dropped.first.second(), dropped.last.second());
            assert_eq!(instants.len() as i64, dropped.count);
            let were_paused = instants.iter().all(|it| self.is_paused(Timestamp::from_second(*it)));
            let may_drop = self.misfire != Misfire::All || self.overlap == Overlap::Skip;
            assert!(were_paused || may_drop, "{dropped:?}");
            handled.extend(instants);
        }
        handled.sort_unstable();
        let (since, latest) = self.active.unwrap();

        assert_eq!(handled, every(since.second() + 1, latest.second()));
    }
}
