//! All running events together: who is let in, and whose tasks go out. Like `run`, it has no I/O.
//!
//! A tick gives the engine commands, then reports, then events, and takes their effects from
//! [`Engine::finish_tick`].

mod admission;
mod alerting;
mod alerts;
mod arrival;
mod clock_step;
mod firings;
mod gates;
mod journal;
mod reconcile;
mod saving;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use rowcall_common::operator::Verb;
use rowcall_common::task::{AttemptRef, Report};
use rowcall_common::{EventStatus, RunId, Text, Timestamp};
use rowcall_store::{Lane, Tick};
use rustc_hash::FxHashMap;

pub(crate) use alerting::Alerting;
pub(crate) use alerts::Alerts;
pub(crate) use arrival::{IncomingEvent, deadline_start};
pub(crate) use journal::WalReplay;
pub(crate) use reconcile::{LostEvents, NO_STATE};

use crate::plan::Plan;
use crate::run::{ParsedCommand, Run};
use admission::{Admission, Turn};
use gates::Gates;
use journal::{Account, Journal};

/// The event that a command is for.
pub(crate) enum Subject {
    /// The engine has it.
    Unfinished(RunId),
    Ended(Box<Run>),
    /// No controller has taken it yet.
    Waiting(IncomingEvent),
    /// It was taken, and no state of it is left.
    Stateless(IncomingEvent),
}

/// What some commands need to know from outside.
#[derive(Default)]
pub(crate) struct CommandContext {
    /// For `KILL`, `SKIP` and `ABANDON`: the attempts that servers have claimed, sorted.
    pub running: Vec<AttemptRef>,
    /// For `REFRESH`: the plan of today's definitions.
    pub today: Option<Result<Arc<Plan>, String>>,
    /// For the `RESTART` of a rejected event: its row as it is now.
    pub mended: Option<IncomingEvent>,
    /// For `RESTART`: the event is a firing that must wait until its schedule releases it.
    pub is_behind: bool,
    /// For `RESUME` and `RESTART`: an earlier command has amended the event's parameters.
    pub was_amended: bool,
}

/// Applies an order to a run. After a refusal, only a run that has not ended is still of use.
pub(crate) fn apply_command(
    run: &mut Run,
    order: &ParsedCommand,
    facts: CommandContext,
    now: Timestamp,
) -> Result<(), String> {
    if facts.was_amended && order.params.is_empty() && run.has_lost_amendments() {
        let mend =
            "see its earlier commands, and RESTART it with the parameters that it is to have";
        return Err(format!(
            "the event's parameters were amended, and that is lost with its state; {mend}"
        ));
    }
    if order.verb == Verb::Restart && run.status.has_ended() {
        run.request.behind = facts.is_behind;
    }
    match (order.verb, run.status) {
        (Verb::Refresh, status) => {
            order.check_status(status)?;
            run.refresh(facts.today.ok_or("the event's map is unknown")??)
        }
        (Verb::Restart, EventStatus::Rejected) => {
            order.check_status(EventStatus::Rejected)?;
            let arrival = facts.mended.ok_or("the event's row in bt_events is gone")?;
            let (plan, mut request) =
                arrival.validated.map_err(|cause| format!("it is still rejected: {cause}"))?;
            request.behind = facts.is_behind;
            *run = run.mended(plan, request, &order.params)?;
            Ok(())
        }
        _ => run.apply(order, &facts.running, now),
    }
}

/// What became of an event that was offered.
#[derive(Debug, PartialEq)]
pub(crate) enum Offer {
    Taken,
    Wait(Lane),
    /// The capacity is used up. Nothing behind it may be taken either, or it would starve.
    NoRoom,
}

fn turn_of(run: &Run) -> Turn {
    run.request.turn.map(|row| (Reverse(run.request.priority), row))
}

struct Entry {
    run: Run,
    /// Its weight counts in `load`.
    charged: bool,
    /// Where it stands in `timers`.
    timer: Option<Timestamp>,
    touched: bool,
    changed: bool,
    account: Account,
}

impl Entry {
    fn list(&mut self, touched: &mut Vec<RunId>) {
        if !std::mem::replace(&mut self.touched, true) {
            touched.push(self.run.identity.id);
        }
    }
}

pub(crate) struct Engine {
    capacity: u64,
    log_successes: bool,
    runs: FxHashMap<RunId, Box<Entry>>,
    last_run: RunId,
    /// The source of the runs' salts.
    random: fastrand::Rng,
    /// The weight of the runs that have been let in.
    load: u64,
    /// How many of those each map has.
    by_map: FxHashMap<Text, u32>,
    /// Runs that a command has reached and that are yet to be let in.
    queued: Admission,
    /// The first of them waits for capacity.
    queue_is_blocked: bool,
    timers: BTreeSet<(Timestamp, RunId)>,
    firings: firings::UnfinishedFirings,
    gates: Gates,
    /// Runs that have had an input since they last advanced.
    touched: Vec<RunId>,
    /// Runs that may have something to save.
    changed: Vec<RunId>,
    /// How many runs have each plan. One that none has is stored again with the next, since its row
    /// may have been deleted with the history.
    plan_users: FxHashMap<Text, usize>,
    /// No run was taken before this.
    oldest_start: Option<Timestamp>,
    journal: Journal,
    flushes: bool,
    /// The names that runs want may be others than when they were last listed in `wants`.
    has_changed_wants: bool,
    wants: alerting::Wants,
    pub alerting: Option<Alerting>,
    pub tick: Tick,
}

impl Engine {
    pub fn new(capacity: u32, log_successes: bool, last_run: RunId, seed: u64) -> Self {
        Self {
            capacity: capacity.into(),
            log_successes,
            runs: FxHashMap::default(),
            last_run,
            random: fastrand::Rng::with_seed(seed),
            load: 0,
            by_map: FxHashMap::default(),
            queued: Admission::default(),
            queue_is_blocked: false,
            timers: BTreeSet::new(),
            firings: Default::default(),
            gates: Gates::default(),
            touched: Vec::new(),
            changed: Vec::new(),
            plan_users: FxHashMap::default(),
            oldest_start: None,
            journal: Journal::default(),
            flushes: false,
            has_changed_wants: true,
            wants: Default::default(),
            alerting: None,
            tick: Tick::default(),
        }
    }

    pub fn has(&self, run: RunId) -> bool {
        self.runs.contains_key(&run)
    }

    #[cfg(test)]
    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).map(|entry| &entry.run)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The weight that is left for new events.
    pub fn room(&self) -> u64 {
        if self.queue_is_blocked { 0 } else { self.capacity.saturating_sub(self.load) }
    }

    pub fn running_events_of(&self, nodemapid: &str) -> u32 {
        self.by_map.get(nodemapid).copied().unwrap_or(0)
    }

    /// Whether any task waits at a gate, so that news of the servers could let it go.
    pub fn is_holding_back(&self) -> bool {
        self.gates.have_lines()
    }

    /// Sets how many tasks of each name the live servers can run at once.
    pub fn set_slots(&mut self, slots: FxHashMap<Text, u32>) {
        self.gates.slots = slots;
    }

    pub fn set_server_count(&mut self, servers: usize) {
        self.gates.servers = servers;
    }

    /// Takes over a run that was stored.
    pub fn adopt(&mut self, run: Run) {
        self.last_run = self.last_run.max(run.identity.id);
        self.insert(run);
    }

    #[cfg(test)]
    pub fn journal_every_tick(&mut self) {
        self.journal.threshold = 1;
    }

    fn insert(&mut self, run: Run) {
        self.insert_with(run, Account::default());
    }

    fn insert_with(&mut self, run: Run, account: Account) {
        let id = run.identity.id;
        self.firings.insert(&run.identity);
        let charged = run.admitted && !run.status.has_ended();
        if charged {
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
        let entry = Entry { run, charged, timer: None, touched: true, changed: false, account };
        self.runs.insert(id, Box::new(entry));
        self.touched.push(id);
    }

    /// The run, for an input that the journal has no entry for.
    fn touch(&mut self, id: RunId) -> Option<&mut Run> {
        let entry = self.runs.get_mut(&id)?;
        entry.list(&mut self.touched);
        entry.account.demand_save();
        Some(&mut entry.run)
    }

    fn begin(&mut self, arrival: IncomingEvent, now: Timestamp) -> Run {
        self.last_run += 1;
        arrival.begin(self.last_run, self.random.u64(..), now)
    }

    /// Where an event would have to wait.
    fn obstacle(
        &self,
        plan: &Plan,
        request: &crate::run::Request,
        now: Timestamp,
    ) -> Option<Offer> {
        let map = plan.root();
        if request.behind {
            Some(Offer::Wait(Lane::Schedule))
        } else if let Some(runat) = request.runat.filter(|runat| *runat > now) {
            Some(Offer::Wait(Lane::Until(runat)))
        } else if plan.maxparallel().is_some_and(|most| self.running_events_of(&map.id) >= most) {
            Some(Offer::Wait(Lane::Map(map.id.clone())))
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

    /// Takes or rejects an event, if it need not wait.
    pub fn offer(&mut self, arrival: IncomingEvent, now: Timestamp) -> Offer {
        if let Ok((_, request)) = &arrival.validated {
            self.admit_queued(Some((Reverse(request.priority), arrival.id)), now);
        }
        if let Ok((plan, request)) = &arrival.validated
            && let Some(obstacle) = self.obstacle(plan, request, now)
        {
            return obstacle;
        }
        self.tick.taken.push(arrival.id);
        let deadline = (arrival.since, arrival.is_late);
        let mut run = self.begin(arrival, now);
        let mut account = Account::default();
        if !run.status.has_ended() {
            run.admit(now);
            account = self.journal.note_beginning(&run, deadline);
        }
        self.insert_with(run, account);
        Offer::Taken
    }

    /// Applies a command. A tick may hold one for each event, before any report.
    pub fn command(
        &mut self,
        subject: Subject,
        order: &ParsedCommand,
        facts: CommandContext,
        now: Timestamp,
    ) -> Result<(), String> {
        let (mut run, row) = match subject {
            Subject::Unfinished(id) => {
                let run = self.touch(id).ok_or("the event's stored state cannot be read")?;
                run.advance(now);
                // A timeout may have ended it just now, and a restart needs it as it is stored.
                if run.status.has_ended() {
                    return Err(format!(
                        "the event has just ended {}; give the command again",
                        run.status
                    ));
                }
                return apply_command(run, order, facts, now);
            }
            Subject::Ended(run) => (*run, None),
            Subject::Stateless(arrival) => {
                let mut run = self.begin_after_loss(arrival, NO_STATE, now);
                // Whoever gives the command needs no alert.
                run.take_alerts();
                (run, None)
            }
            Subject::Waiting(arrival) => {
                let row = arrival.id;
                let mut run = self.begin(arrival, now);
                run.request.turn = Some(row);
                (run, Some(row))
            }
        };
        run.advance(now);
        apply_command(&mut run, order, facts, now)?;
        match row {
            Some(row) => self.tick.taken.push(row),
            None => self.tick.reopened.extend(run.is_stored().then_some(run.identity.id)),
        }
        self.insert(run);
        Ok(())
    }

    pub fn report(&mut self, server: &str, report: Report, now: Timestamp) {
        self.tick.tally.count_report(&report);
        if let Some(entry) = self.runs.get_mut(&report.id.node.run) {
            entry.list(&mut self.touched);
            self.journal.note_report(&mut entry.account, server, &report, self.log_successes, now);
            entry.run.report(server, report, self.log_successes, now);
        }
    }

    /// Draws the consequences of the inputs so far and of the time, which may free capacity.
    pub fn advance(&mut self, now: Timestamp) {
        while let Some(&(due, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.remove(&(due, id));
            self.runs.get_mut(&id).into_iter().for_each(|entry| entry.list(&mut self.touched));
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
        let Some(entry) = self.runs.get_mut(&id) else { return };
        entry.touched = false;
        if !std::mem::replace(&mut entry.changed, true) {
            self.changed.push(id);
        }
        let run = &mut entry.run;
        run.advance(now);
        self.journal.note_advance(id, &mut entry.account, now);
        let issued = self.tick.tasks.len();
        self.gates.visit(run, &mut self.tick.tasks);
        self.journal.note_issue(&mut entry.account, &self.tick.tasks[issued..]);
        if let Some(due) = std::mem::replace(&mut entry.timer, run.next_timer()) {
            self.timers.remove(&(due, id));
        }
        self.timers.extend(entry.timer.map(|due| (due, id)));
        // Whatever has happened to a run that waits may let it start, or the one behind it.
        if !run.admitted && !run.status.has_ended() {
            self.queued.file(id, turn_of(run), Lane::Open);
        }
        if run.status.has_ended() {
            self.queued.remove(id);
            self.queued.wake_map(&run.plan.root().id);
            self.firings.remove(&run.identity);
            if std::mem::take(&mut entry.charged) {
                self.load -= u64::from(run.request.weight);
                self.by_map.entry(run.plan.root().id.clone()).and_modify(|count| *count -= 1);
            }
        }
    }

    /// Lets in those queued runs that may start, up to this turn.
    fn admit_queued(&mut self, last: Turn, now: Timestamp) {
        self.queue_is_blocked = false;
        while let Some((turn, id)) = self.queued.next(last, now) {
            let run = &self.runs[&id].run;
            let map = run.plan.root().id.clone();
            let obstacle = match run.status {
                EventStatus::Running => self.obstacle(&run.plan, &run.request, now),
                _ => Some(Offer::Wait(Lane::Dismissed)),
            };
            match obstacle {
                Some(Offer::Wait(lane @ Lane::Map(_))) => {
                    self.queued.file(id, turn, lane);
                    continue;
                }
                Some(Offer::Wait(lane)) => self.queued.file(id, turn, lane),
                Some(_) => return self.queue_is_blocked = true,
                None => {
                    self.queued.remove(id);
                    let Some(entry) = self.runs.get_mut(&id) else { continue };
                    entry.run.admit(now);
                    entry.charged = true;
                    self.load += u64::from(entry.run.request.weight);
                    *self.by_map.entry(map.clone()).or_default() += 1;
                    self.touch(id);
                }
            }
            self.queued.wake_map(&map);
        }
    }

    /// All effects since the last tick. The engine now assumes that they commit.
    pub fn finish_tick(&mut self, now: Timestamp) -> Tick {
        self.advance(now);
        self.admit_queued(Some((Reverse(i32::MIN), i64::MAX)), now);
        self.advance(now);
        while let Some((id, pass)) = self.gates.next_pass(now) {
            let Some(entry) = self.runs.get_mut(&id) else { continue };
            let issued = self.tick.tasks.len();
            self.gates.let_through(&mut entry.run, pass, &mut self.tick.tasks);
            self.journal.note_issue(&mut entry.account, &self.tick.tasks[issued..]);
            if !std::mem::replace(&mut entry.changed, true) {
                self.changed.push(id);
            }
        }
        self.tick.is_urgent = std::mem::take(&mut self.gates.may_be_awaited);
        self.save_changes(now);
        self.tick.duties.alerts = self.alerting.as_mut().and_then(|it| it.alerts.save());
        self.tick.inventory = self.inventory();
        std::mem::take(&mut self.tick)
    }
}
