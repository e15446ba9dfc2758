//! One term as leader: rebuild from the tables, then tick.

use std::time::{Duration, Instant};

use rowcall_common::exchange::{Role, ServerState};
use rowcall_common::operator::{ACCEPTED, Command, Verb};
use rowcall_common::{Text, limits, text};
use rowcall_store::{Bookmarks, Error, Pending, Result, Store, Term, Tick, Waiter};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio_util::sync::CancellationToken;

use super::crowd::Crowd;
use super::duties::Duties;
use super::intake::{Intake, Open};
use super::recovery::Recovery;
use super::writer::Writer;
use super::{Options, Trouble};
use crate::engine::{Alerting, Engine, Subject};
use crate::lookup::{self, FoundEvent};
use crate::plan::Plans;
use crate::run::ParsedCommand;

/// A tick with this many parts and tasks commits while the next is being worked out.
const WORTH_OVERLAPPING: usize = 256;

/// How long overlapping ticks may keep the queues from being read from their start.
const LONGEST_OVERLAP: Duration = Duration::from_millis(400);

/// After a small tick whose tasks only joined a backlog, reports are left to gather this long.
const GATHERING: Duration = Duration::from_millis(5);

/// How often the servers are looked at, while there is work.
const SURVEY: Duration = Duration::from_millis(50);

pub(super) struct Leader<'a> {
    store: &'a mut Store,
    writer: Writer,
    bookmarks: Bookmarks,
    guest: bool,
    publishes: bool,
    engine: Engine,
    plans: Plans,
    intake: Intake,
    /// A guest has none.
    duties: Option<Duties>,
    surveyed: Option<Instant>,
    crowd: Crowd,
    /// When the engine was last compared with the tables, unless that is due now.
    reconciled: Option<Instant>,
}

impl<'a> Leader<'a> {
    /// After `trouble`, rows that others have locked are passed over for a while: an application
    /// that holds one would otherwise stall every tick.
    pub async fn rebuild(
        store: &'a mut Store,
        term: Term,
        options: &Options,
        trouble: bool,
    ) -> Result<Self> {
        let seed = uuid::Uuid::new_v4().as_u64_pair();
        let expected = term.inventory.clone();
        let mut leader = Self {
            engine: Engine::new(
                options.capacity,
                options.log_tasks,
                term.last_run,
                seed.0 ^ seed.1,
            ),
            intake: Intake::new(store.crowded_maps().await?, trouble),
            duties: if options.guest { None } else { Some(Duties::new(store).await?) },
            writer: Writer::new(term),
            bookmarks: Bookmarks::default(),
            store,
            guest: options.guest,
            publishes: options.publishes,
            plans: Plans::new(options.system_properties.clone()),
            surveyed: None,
            crowd: Crowd::default(),
            reconciled: Some(Instant::now()),
        };
        if let Some(map) = options.alerts_map.clone() {
            let stored =
                leader.store.alerts().await?.and_then(|state| serde_json::from_str(&state).ok());
            leader.engine.alerting = Some(Alerting { map, alerts: stored.unwrap_or_default() });
        }
        let events = leader.recovery().load(expected.as_ref()).await?;
        leader.commit_now().await?;
        if !options.guest && !trouble {
            tracing::info!(events, "leading");
        }
        Ok(leader)
    }

    fn recovery(&mut self) -> Recovery<'_> {
        let Self { store, writer, engine, plans, .. } = self;
        Recovery { store, writer, engine, plans }
    }

    /// Once a lease, looks for tasks and rows that are missing or damaged.
    async fn reconcile(&mut self) -> Result<()> {
        if self.reconciled.is_some_and(|at| at.elapsed() < self.store.database().lease()) {
            return Ok(());
        }
        self.writer.settle().await?;
        let contents = self.store.contents().await?;
        if contents.unfinished != self.engine.saved_runs() {
            // The next term finds out which.
            return Err(Error::Conflict(
                "rows of an unfinished event have been deleted or restored",
            ));
        }
        self.store.requeue_firings().await?;
        self.engine.reconcile(contents, self.store.database().clock().now());
        self.reconciled = Some(Instant::now());
        self.commit_now().await
    }

    /// Commits whatever the engine has, with no input.
    async fn commit_now(&mut self) -> Result<()> {
        let tick = self.finish_tick();
        if !tick.is_empty() {
            self.writer.commit(self.store, tick).await?;
            self.bookmarks.expire();
        }
        Ok(())
    }

    /// Ticks until `shutdown`, or an error.
    pub async fn lead(
        &mut self,
        waiter: &mut Waiter,
        trouble: &mut Trouble,
        shutdown: &CancellationToken,
    ) -> Result<()> {
        while !shutdown.is_cancelled() {
            if let Some(step) = self.store.follow_clock().await? {
                self.engine.follow_clock_step(step);
            }
            self.reconcile().await?;
            let is_wary = self.intake.is_wary();
            if let Some(duties) = &mut self.duties
                && duties
                    .work(self.store, &mut self.writer, &mut self.engine, &mut self.plans, is_wary)
                    .await?
            {
                self.commit_now().await?;
                waiter.found_work();
            }
            let may_overlap = self.take_inputs().await?;
            let tick = self.finish_tick();
            let was_busy = self.writer.is_busy();
            if tick.is_empty() {
                self.writer.idle(self.store).await?;
                if !was_busy {
                    shutdown.run_until_cancelled(waiter.wait()).await;
                }
            } else {
                waiter.found_work();
                if may_overlap && tick.parts.len() + tick.tasks.len() >= WORTH_OVERLAPPING {
                    self.writer.commit_behind(self.store.database(), tick).await?;
                } else {
                    let may_rest = !tick.is_urgent && !tick.tasks.is_empty();
                    self.writer.commit(self.store, tick).await?;
                    if may_rest {
                        tokio::time::sleep(GATHERING).await;
                    }
                }
            }
            if !self.writer.is_busy() {
                trouble.clear("the controller works again");
            }
        }
        // A guest that has applied a STOP leaves at once.
        if self.reconciled.is_none() {
            self.reconcile().await?;
        }
        self.flush().await
    }

    /// Commits all, and brings `bt_runs` up to date.
    async fn flush(&mut self) -> Result<()> {
        if self.engine.has_journal() {
            self.engine.flush();
            let tick = self.finish_tick();
            self.writer.commit(self.store, tick).await?;
        }
        self.writer.settle().await
    }

    fn finish_tick(&mut self) -> Tick {
        let mut tick = self.engine.finish_tick(self.store.database().clock().now());
        tick.publishes = self.publishes;
        self.crowd.spare(&mut tick);
        self.duties.iter_mut().for_each(|duties| duties.note_ends(&tick));
        tick
    }

    /// Which inputs there are, and whether they were looked for from the queues' start.
    async fn look(&mut self) -> Result<(Pending, bool)> {
        let patience = if self.writer.is_busy() { LONGEST_OVERLAP } else { Duration::ZERO };
        if self.bookmarks.are_fresh(patience)
            && let Some(pending) = self.store.pending_after(&self.bookmarks).await?
        {
            return Ok((pending, false));
        }
        self.writer.settle().await?;
        Ok((self.store.pending(&mut self.bookmarks).await?, true))
    }

    /// Returns whether the bookmarks lie behind all that was consumed, so that the next inputs can
    /// be read before this tick has committed.
    async fn take_inputs(&mut self) -> Result<bool> {
        let (pending, from_start) = self.look().await?;
        let clock = self.store.database().clock().clone();
        if pending.commands {
            self.flush().await?;
            self.take_commands().await?;
        }
        let mut is_behind = false;
        if pending.reports {
            let reports = self.store.reports(self.bookmarks.report).await?;
            is_behind = reports.has_more;
            self.reconciled.take_if(|_| reports.has_damage);
            let now = clock.now();
            for batch in reports.batches {
                self.bookmarks.report = batch.id + 1;
                self.engine.tick.reports.push(batch.id);
                for report in batch.reports {
                    self.engine.report(&batch.server, report, now);
                }
            }
        }
        self.engine.advance(clock.now());
        let mut in_order = 0;
        if !self.guest {
            let open = Open {
                has_events: pending.events,
                from_start,
                is_behind,
                bookmarks: &mut self.bookmarks,
            };
            in_order =
                self.intake.take(self.store, &mut self.engine, &mut self.plans, open).await?;
            self.engine.advance(clock.now());
        }
        // A guest that has nothing to do yet is waiting for its own task server to join.
        let eager = self.guest && pending.events && self.engine.is_empty();
        if (self.guest || pending.reports || self.engine.is_holding_back())
            && (eager || self.surveyed.is_none_or(|at| at.elapsed() > SURVEY))
        {
            self.survey_servers().await?;
        }
        let tick = &self.engine.tick;
        Ok(!pending.commands && tick.filed.is_empty() && tick.taken.len() == in_order)
    }

    async fn survey_servers(&mut self) -> Result<()> {
        self.surveyed = Some(Instant::now());
        let mut slots = FxHashMap::<Text, u32>::default();
        let mut capacities = Vec::new();
        for row in self.store.live_servers().await? {
            if row.server.role != Role::TaskServer || row.state != ServerState::Live {
                continue;
            }
            capacities.push(row.server.capacity);
            for name in row.server.catalog.into_keys() {
                let waits = row.server.weightless.contains(&name);
                let slots = slots.entry(name).or_default();
                *slots =
                    slots.saturating_add(if waits { limits::WAITS } else { row.server.capacity });
            }
            if let Some(eventid) = row.server.only_event.filter(|_| self.guest) {
                self.take_named_event(&eventid).await?;
                crate::schedule::release_as_guest(self.store, &mut self.engine, &eventid).await?;
            }
        }
        self.engine.set_slots(slots);
        self.engine.set_server_count(capacities.len());
        self.crowd.set_capacities(&capacities);
        Ok(())
    }

    async fn take_named_event(&mut self, eventid: &str) -> Result<()> {
        let is_waiting = |row: &rowcall_store::EventRow| {
            row.waiting && !row.has_rectime && !self.engine.tick.taken.contains(&row.id)
        };
        if let Some(row) = self.store.event(eventid).await?.filter(is_waiting) {
            let arrival = lookup::incoming_event(self.store, &mut self.plans, row).await?;
            self.engine.offer(arrival, self.store.database().clock().now());
        }
        Ok(())
    }

    async fn take_commands(&mut self) -> Result<()> {
        let mut events = FxHashSet::default();
        for (id, command) in self.store.waiting_commands(self.intake.is_wary()).await? {
            // The next command for an event must find this one's effects in the tables.
            if !events.insert(command.eventid.trim().to_owned()) {
                continue;
            }
            let result = match self.apply(&command).await {
                Ok(result) => result,
                Err(error) if error.is_unreadable() => Err(error.to_string()),
                Err(error) => return Err(error),
            };
            let result =
                result.map_or_else(|refusal| text::message(&refusal), |()| ACCEPTED.into());
            if !self.guest {
                let Command { eventid, command, target, issuer, .. } = &command;
                tracing::info!(event = ?eventid, ?command, ?target, ?issuer, ?result, "an operator's command");
            }
            self.engine.tick.results.push((id, result));
        }
        Ok(())
    }

    async fn apply(&mut self, command: &Command) -> Result<Result<(), String>> {
        let order = match ParsedCommand::parse(command) {
            Ok(order) => order,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if let Some(refusal) = self.recovery().refusal(command.eventid.trim(), &order).await? {
            return Ok(Err(refusal));
        }
        let mut found = lookup::find(self.store, &command.eventid).await?;
        if found.is_none() {
            found = lookup::find(self.store, command.eventid.trim()).await?;
        }
        let subject = match found {
            Some(FoundEvent::Taken(head)) if self.engine.has(head.run) => {
                Subject::Unfinished(head.run)
            }
            Some(FoundEvent::Taken(head)) => {
                let id = head.run;
                match lookup::load_run(self.store, &mut self.plans, *head, &order.scopes()).await {
                    Err(error @ Error::Damaged { .. }) if order.verb == Verb::Abandon => {
                        let run = self.recovery().replace_unreadable(id, &error).await?;
                        Subject::Ended(Box::new(run.ok_or(error)?))
                    }
                    Err(error @ Error::Damaged { .. }) => {
                        return Ok(Err(format!("{error}; ABANDON the event, and submit it anew")));
                    }
                    run => Subject::Ended(Box::new(run?)),
                }
            }
            Some(FoundEvent::Waiting(row)) if row.was_taken => {
                Subject::Stateless(lookup::incoming_event(self.store, &mut self.plans, row).await?)
            }
            Some(FoundEvent::Waiting(row)) if row.waiting && !row.has_rectime => {
                if self.store.is_event_locked(row.id).await? {
                    return Ok(Err("another session has locked the event's row in bt_events; end its transaction first".to_owned()));
                }
                Subject::Waiting(lookup::incoming_event(self.store, &mut self.plans, row).await?)
            }
            _ => return Ok(Err(lookup::unknown_event(&command.eventid))),
        };
        // An event can stop only once all its tasks are accounted for.
        self.reconciled.take_if(|_| order.verb == Verb::Stop);
        let ended = if let Subject::Ended(run) = &subject { Some(&**run) } else { None };
        let mut facts = lookup::command_context(self.store, &mut self.plans, &order, ended).await?;
        if matches!(order.verb, Verb::Resume | Verb::Restart) {
            let past = self.store.commands_of(command.eventid.trim()).await?;
            facts.was_amended =
                past.iter().any(|it| it.was_accepted() && !it.command.params.trim().is_empty());
        }
        Ok(self.engine.command(subject, &order, facts, self.store.database().clock().now()))
    }
}
