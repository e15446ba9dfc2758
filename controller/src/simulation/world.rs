//! Steps the controller, the servers, an operator and the clock in a random order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rowcall_common::operator::{Command, Verb};
use rowcall_common::task::{Report, Task};
use rowcall_common::{EventStatus, NodeStatus, Text, Timestamp, pool};
use rowcall_store::{EventRow, TableContents};

use super::audit::Audit;
use super::losses::Losses;
use super::maps::{Maps, NAMES, POOL, SHARED_LOCK};
use super::servers::{Script, Servers};
use super::tables::Tables;
use crate::engine::{CommandContext, CommandSubject, Engine, IncomingEvent, Offer};
use crate::plan::{Plan, compile};
use crate::run::ParsedCommand;

const STORM_STEPS: u32 = 250;
const MOST_STEPS: u32 = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Weather {
    Calm,
    Stormy,
    /// A storm that also deletes and damages rows, and steps the clock.
    Destructive,
}

pub struct World {
    pub maps: Maps,
    pub events: Vec<EventRow>,
    pub tables: Tables,
    pub servers: Servers,
    /// Every task that was claimed, in calm weather.
    pub started: Vec<Task>,
    /// The ticks after which the write-ahead log was replayed.
    pub replays: u64,
    pub losses: Losses,
    random: Rng,
    weather: Weather,
    trace: bool,
    now: Timestamp,
    capacity: u32,
    slots: u32,
    plans: BTreeMap<Text, Arc<Plan>>,
    engine: Option<Engine>,
    /// Every tick leaves what it can to the write-ahead log, as those under load do.
    is_loaded: bool,
    taken: BTreeSet<i64>,
    commands: Vec<Command>,
    past_reports: Vec<Report>,
    ended: BTreeSet<(Text, u32)>,
    audit: Audit,
}

macro_rules! trace {
    ($world:ident, $($words:tt)*) => {
        if $world.trace {
            println!($($words)*);
        }
    };
}

fn assert_same(state: &str, stored: &str, fault: &str) {
    for (line, stored) in state.lines().chain([""]).zip(stored.lines().chain([""])) {
        assert_eq!(line, stored, "{fault}");
    }
}

impl World {
    pub fn new(seed: u64, weather: Weather, trace: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut maps = Maps::random(&mut random, weather != Weather::Calm);
        if seed % 5 < 2 {
            maps.add_rules(&mut random);
        }
        if seed.is_multiple_of(7) && weather == Weather::Stormy {
            maps.0[0].unique_by = "flag";
        }
        let event = |id: i64| {
            let large = if random.u32(..8) == 0 { "p".repeat(1100) } else { String::new() };
            let params = format!("few=a;b,range=1..7,none=,flag=yes,y=event,pad={large}");
            EventRow {
                id,
                eventid: format!("e{id}").into(),
                nodemapid: "0".into(),
                params_bytes: params.len(),
                params: Some(params.into_bytes()),
                weight: random.u32(1..4).to_string().into(),
                priority: random.u32(..2).to_string().into(),
                runat: random.u32(..3).to_string().into(),
                ..EventRow::default()
            }
        };
        let events = (0..=(seed % 3) as i64).map(event).collect();
        let world = Self {
            maps,
            events,
            tables: Tables::default(),
            servers: Servers::new(Script(seed)),
            started: Vec::new(),
            replays: 0,
            losses: Losses::default(),
            weather,
            trace,
            now: Timestamp(0),
            capacity: random.u32(2..8),
            slots: random.u32(1..7),
            random,
            plans: BTreeMap::new(),
            engine: None,
            is_loaded: seed % 4 == 1 || (weather == Weather::Destructive && seed % 4 == 2),
            taken: BTreeSet::new(),
            commands: Vec::new(),
            past_reports: Vec::new(),
            ended: BTreeSet::new(),
            audit: Audit::default(),
        };
        trace!(world, "{:#?}", world.maps);
        world
    }

    pub fn run_to_the_end(&mut self) {
        for step in 0..MOST_STEPS {
            let storm = self.weather != Weather::Calm && step < STORM_STEPS;
            if self.is_over() {
                if !storm {
                    return;
                }
                self.give_any_command();
                self.tick(storm);
                continue;
            }
            match self.random.u32(..20) {
                0..5 => self.tick(storm),
                5..10 => self.claim(),
                10..16 => self.report(storm),
                16 => self.now = self.now + Duration::from_millis(self.random.u64(..1500)),
                17 | 18 if storm && self.weather == Weather::Destructive && self.random.bool() => {
                    let Self { losses, random, tables, servers, engine, now, .. } = self;
                    losses.inflict(random, tables, &servers.running, engine, now);
                    trace!(self, "a row may be lost");
                }
                // An exchange stores a report once, and after a lost write-ahead log that is relied on.
                17 if storm && self.weather == Weather::Stormy => self.repeat_a_report(),
                18 | 19 if storm => self.give_any_command(),
                _ if self.weather != Weather::Calm => self.clear_the_way(),
                _ => {}
            }
        }
        let nodes: Vec<_> =
            self.tables.heads().map(|(head, it)| (it, self.tables.nodes(head.run, None))).collect();
        panic!("an event never ends: {nodes:#?}");
    }

    fn is_over(&self) -> bool {
        let ended = self.tables.heads().filter(|(_, summary)| summary.status.has_ended());
        ended.count() == self.events.len() && self.commands.is_empty()
    }

    fn plan(&mut self, nodemapid: &Text) -> Arc<Plan> {
        let compiled = || Arc::new(compile(&self.maps.definitions(), nodemapid).unwrap());
        self.plans.entry(nodemapid.clone()).or_insert_with(compiled).clone()
    }

    fn incoming_event(&mut self, eventid: &str) -> IncomingEvent {
        let row = self.events.iter().find(|row| row.eventid == eventid).unwrap().clone();
        let plan = self.plan(&row.nodemapid);
        IncomingEvent::new(row, &Ok(plan))
    }

    /// A new leader, or the old one after a doubtful commit.
    fn rebuild(&mut self) -> Engine {
        let (tables, contents, seed) = (self.tables.clone(), self.contents(), self.random.u64(..));
        let (mut engine, has_lost_events) =
            tables.recover(self.capacity, seed, &contents, |eventid| self.incoming_event(eventid));
        assert!(!has_lost_events || self.weather == Weather::Destructive);
        for row in self.events.clone().iter().filter(|_| has_lost_events) {
            let is_known = engine.eventids().any(|it| *it == row.eventid);
            if self.taken.contains(&row.id) && !is_known && tables.head(&row.eventid).is_none() {
                let run = engine.begin_after_loss(
                    self.incoming_event(&row.eventid),
                    "it is lost",
                    self.now,
                );
                engine.adopt(run);
            }
        }
        if self.is_loaded {
            engine.wal.logs_every_tick = true;
        }
        let queues =
            |name: &str| [None, Some(&POOL.into())].map(|it| pool::queue_name(&name.into(), it));
        engine.limiters.slots =
            NAMES.into_iter().flat_map(queues).map(|it| (it, self.slots)).collect();
        engine.locks.set_limits([(SHARED_LOCK.0.into(), SHARED_LOCK.1)].into_iter().collect());
        engine
    }

    fn contents(&self) -> TableContents {
        let running = self.servers.running.iter().map(Task::id);
        self.tables.contents(running.filter(|it| !self.losses.unclaimed.contains(it)))
    }

    fn tick(&mut self, storm: bool) {
        // A leader compares its engine with the tables in a tick that has no inputs.
        let has_inputs = self.engine.is_some() && self.random.u32(..8) > 0;
        let mut engine = self.engine.take().unwrap_or_else(|| self.rebuild());
        if !has_inputs {
            engine.reconcile(self.contents(), self.now);
        }
        let mut command = self.commands.first().filter(|_| has_inputs).cloned();
        // A leader flushes the write-ahead log before it reads a command's event.
        if command.take_if(|_| !engine.wal.rows.is_empty()).is_some() {
            engine.wal.must_flush = true;
        }
        let commands = command.iter().len();
        let accepted = command.filter(|command| self.apply(&mut engine, command));
        // Ids commit out of order, so any reports may be the ones that this tick sees.
        let mut reports: Vec<_> = self
            .tables
            .reports
            .clone()
            .into_iter()
            .filter(|_| has_inputs && self.random.u32(..5) > 0)
            .collect();
        self.random.shuffle(&mut reports);
        for (id, report) in &reports {
            engine.tick.reports.push(*id);
            engine.report("server", report.clone(), self.now);
        }
        engine.advance(self.now);
        for row in self.events.clone() {
            let is_waiting = !self.taken.contains(&row.id) && !engine.tick.taken.contains(&row.id);
            if has_inputs
                && is_waiting
                && engine.offer(self.incoming_event(&row.eventid), self.now) == Offer::NoRoom
            {
                break;
            }
        }
        engine.advance(self.now);
        let wanted = engine.wanted_keys();
        engine.settle_keys(wanted, self.tables.uniques.clone(), self.now);
        let tick = engine.finish_tick(self.now);
        let crash = self.random.u32(..if storm { 10 } else { 50 });
        if crash == 0 {
            trace!(self, "the tick is lost");
            return;
        }
        let (taken, tasks) = (tick.taken.clone(), tick.tasks.clone());
        trace!(self, "tick at {:?}: took {taken:?} and {} reports", self.now, reports.len());
        for part in &tick.parts {
            trace!(
                self,
                "  {} {:?} {:?} {:?}",
                part.eventid,
                part.scope,
                part.summary.as_ref().map(|it| (it.status, &it.message)),
                part.nodes
            );
        }
        self.tables.commit(tick, self.now);
        self.commands.drain(..commands);
        self.taken.extend(&taken);
        let lagging =
            self.tables.caught_up().map(|tables| std::mem::replace(&mut self.tables, tables));
        self.check_tick(&taken, accepted, &reports, &tasks);
        if let Some(tables) = lagging {
            self.tables = tables;
            self.replays += 1;
            for replayed in self.tables.unfinished_runs().0 {
                let run = engine.run(replayed.identity.id).expect("an unfinished run");
                assert_same(
                    &run.describe(),
                    &replayed.describe(),
                    "memory and the write-ahead log differ",
                );
            }
        } else if self.random.u32(..4) == 0 {
            self.compare_with_storage(&engine);
        }
        self.engine = (crash > 1).then_some(engine);
    }

    fn apply(&mut self, engine: &mut Engine, command: &Command) -> bool {
        let result = ParsedCommand::parse(command).and_then(|order| {
            let mut running: Vec<_> = self.servers.running.iter().map(Task::id).collect();
            running.sort_unstable();
            let context = CommandContext {
                running,
                current_plan: Some(Ok(self.plan(&"0".into()))),
                current_row: Some(self.incoming_event(&command.eventid)),
                ..CommandContext::default()
            };
            let subject = match self.tables.head(&command.eventid) {
                Some((head, _)) if engine.run(head.run).is_some() => {
                    CommandSubject::Unfinished(head.run)
                }
                Some((head, _)) => {
                    CommandSubject::Ended(Box::new(self.tables.load(head, &order.scopes())))
                }
                None => CommandSubject::Waiting(self.incoming_event(&command.eventid)),
            };
            engine.command(subject, &order, context, self.now)
        });
        // The restart of a rejected event takes today's definitions.
        let status = self.tables.head(&command.eventid).map(|(_, summary)| summary.status);
        if result.is_ok() && status == Some(EventStatus::Rejected) {
            self.audit.snapshot(&command.eventid.as_str().into(), 0, &self.maps);
        }
        trace!(self, "{} {} {}: {result:?}", command.command, command.eventid, command.target);
        result.is_ok()
    }

    fn check_tick(
        &mut self,
        taken: &[i64],
        accepted: Option<Command>,
        reports: &[(i64, Report)],
        tasks: &[Task],
    ) {
        accepted.iter().for_each(|command| self.losses.accepted(command));
        if self.weather == Weather::Destructive {
            return;
        }
        let refreshed = accepted.as_ref().filter(|it| it.command == Verb::Refresh.as_str());
        for row in &self.events {
            if taken.contains(&row.id) || refreshed.is_some_and(|it| it.eventid == row.eventid) {
                self.audit.snapshot(&row.eventid, 0, &self.maps);
            }
        }
        accepted.iter().for_each(|command| self.audit.accepted(command));
        reports.iter().for_each(|(_, report)| self.audit.reported(report));
        accepted.iter().for_each(|command| self.audit.decided(command));
        for task in tasks {
            trace!(self, "  issued {} {} {:?}", task.work.eventid, task.path(), task.spec);
            self.audit.issued(task, &self.tables);
        }
        for (head, summary) in self.tables.heads().filter(|(_, summary)| summary.status.has_ended())
        {
            if self.ended.insert((head.eventid.clone(), summary.execution))
                && summary.status != EventStatus::Abandoned
            {
                self.audit.ended(&head.eventid, &self.tables);
            }
        }
    }

    /// State rebuilt from the tables equals state in memory, and has nothing more to do.
    fn compare_with_storage(&self, engine: &Engine) {
        let mut weights = Vec::new();
        for (head, _) in self.tables.heads() {
            let mut rebuilt = self.tables.load(head, &[]);
            let stored = rebuilt.describe();
            rebuilt.advance(self.now);
            assert_same(&rebuilt.describe(), &stored, "a rebuilt run moves by itself");
            assert_eq!(engine.run(head.run).is_some(), !rebuilt.status.has_ended());
            if let Some(run) = engine.run(head.run) {
                assert_same(&run.describe(), &stored, "memory and storage differ");
                weights.extend(run.admitted.then_some(run.request.weight));
            }
        }
        assert!(
            weights.len() < 2 || weights.iter().sum::<u32>() <= self.capacity,
            "over the capacity"
        );
        assert!(
            self.maps.0[0].maxparallel.is_none_or(|most| weights.len() <= most as usize),
            "over maxparallel"
        );
    }

    fn claim(&mut self) {
        let halting = self.tables.reports.values().filter(|report| report.halts_event());
        let halted: Vec<_> = halting.map(|report| report.id.node.run).collect();
        let free = self.slots as usize - self.servers.running.len();
        let claimable = |task: &mut Task| !halted.contains(&task.work.node.run);
        for task in self
            .tables
            .ready
            .extract_if(.., claimable)
            .take(self.random.usize(..=free))
            .collect::<Vec<_>>()
        {
            trace!(self, "claimed {} {}", task.work.eventid, task.path());
            self.started.extend((self.weather == Weather::Calm).then(|| task.clone()));
            self.losses.claimed(&task);
            self.servers.running.push(task);
        }
    }

    fn report(&mut self, storm: bool) {
        let Some(position) = self.random.choice(0..self.servers.running.len()) else { return };
        let task = self.servers.running.swap_remove(position);
        let signal =
            self.tables.signals.values().flatten().find(|signal| signal.span.contains(&task.id()));
        let request = signal.map(|signal| signal.request).filter(|_| self.random.u32(..4) > 0);
        let report = match storm && self.random.u32(..6) == 0 {
            true => self.servers.lose(&task, self.random.bool(), self.now),
            false => self.servers.finish(&task, request, self.now),
        };
        trace!(
            self,
            "reported {} {}: {:?} {:?}",
            task.work.eventid,
            task.path(),
            report.outcome,
            report.effect
        );
        self.losses.reported(&task, &report);
        self.past_reports.extend(storm.then(|| report.clone()));
        self.tables.add_report(report);
    }

    fn repeat_a_report(&mut self) {
        if let Some(report) = self.random.choice(&self.past_reports) {
            self.tables.add_report(report.clone());
        }
    }

    fn give(&mut self, eventid: &str, verb: Verb, target: String) {
        let params = match verb {
            Verb::Restart if self.random.bool() => "made=m;n".to_owned(),
            Verb::Retry if self.random.bool() => format!("retried={target}"),
            _ => String::new(),
        };
        let (eventid, command) = (eventid.to_owned(), verb.to_string());
        self.commands.push(Command { eventid, command, target, params, ..Command::default() });
    }

    fn give_any_command(&mut self) {
        use Verb::{Abandon, Kill, Refresh, Restart, Resume, Retry, Skip, Stop, Suspend};
        let eventid = self.events[self.random.usize(..self.events.len())].eventid.clone();
        let head = self.tables.head(&eventid);
        let likely: &[Verb] = match head.map(|(_, summary)| summary.status) {
            _ if self.random.u32(..40) == 0 => Verb::ALL,
            Some(EventStatus::Suspended) => {
                &[Resume, Resume, Resume, Resume, Stop, Kill, Retry, Skip]
            }
            Some(EventStatus::Abandoned) => &[Abandon],
            Some(status) if status.has_ended() => &[Restart, Restart, Restart, Skip, Refresh],
            _ => &[Suspend, Stop, Kill, Kill, Kill, Retry, Retry, Retry, Retry, Skip, Skip],
        };
        let verb = likely[self.random.usize(..likely.len())];
        let mut paths: Vec<_> = head
            .into_iter()
            .flat_map(|(head, _)| self.tables.nodes(head.run, None).into_keys())
            .collect();
        paths.extend(self.random.choice(&self.maps.0[0].steps).map(|step| step.key.clone()));
        paths.extend(self.random.choice(&self.servers.running).map(Task::path));
        let path = paths.swap_remove(self.random.usize(..paths.len()));
        let path = path + ["", "", "", "", "[a]", "[3]"][self.random.usize(..6)];
        let targeted =
            matches!(verb, Kill | Skip) || (matches!(verb, Retry | Restart) && self.random.bool());
        if verb == Refresh && self.weather == Weather::Stormy && self.random.bool() {
            self.maps = self.maps.edited(&mut self.random);
            self.plans.clear();
        }
        self.give(&eventid, verb, if targeted { path } else { String::new() });
    }

    /// Does what an event may rightly wait for: resumes it, and decides about held and lost tasks.
    fn clear_the_way(&mut self) {
        let holder = self.tables.ended_holders().next().map(|(head, _)| head.eventid.clone());
        if let Some(eventid) =
            holder.filter(|_| self.commands.is_empty() && self.random.u32(..4) == 0)
        {
            return self.give(&eventid, Verb::Abandon, String::new());
        }
        let unfinished = self.tables.heads().filter(|(_, summary)| !summary.status.has_ended());
        let Some((head, summary)) = self.random.choice(unfinished.collect::<Vec<_>>()) else {
            return;
        };
        if !self.commands.is_empty() {
            return;
        }
        let eventid = head.eventid.clone();
        if summary.status == EventStatus::Suspended {
            return self.give(&eventid, Verb::Resume, String::new());
        }
        let mut held = self.tables.nodes(head.run, None);
        held.retain(|_, status| *status == NodeStatus::Held);
        if let Some(path) = self.random.choice(held.into_keys()) {
            let verb = if self.random.bool() { Verb::Retry } else { Verb::Skip };
            self.give(&eventid, verb, path);
        }
    }
}
