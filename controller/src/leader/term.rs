//! One term as leader: rebuild from the tables, then tick.

use std::time::{Duration, Instant};

use rowcall_common::exchange::{Role, ServerState};
use rowcall_common::operator::{ACCEPTED, Command};
use rowcall_common::{Text, text};
use rowcall_store::{Error, Part, Result, Store, Term, Waiter};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio_util::sync::CancellationToken;

use super::intake::Intake;
use super::reading::{self, Found};
use super::{Options, Trouble};
use crate::engine::{Engine, Subject};
use crate::plan::Plans;
use crate::run::{Order, Stored};

/// How often an idle leader shows that it lives. It is a quarter of the shortest lease.
const RENEWAL: Duration = Duration::from_millis(250);

/// How often the servers are looked at, while that could let tasks or a guest's event go.
const SURVEY: Duration = Duration::from_millis(50);

const RUNS_PER_PAGE: u32 = 2000;

pub(super) struct Leader<'a> {
    store: &'a mut Store,
    term: Term,
    guest: bool,
    engine: Engine,
    plans: Plans,
    intake: Intake,
    renewed: Instant,
    surveyed: Option<Instant>,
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
        let mut leader = Self {
            engine: Engine::new(
                options.capacity,
                options.log_tasks,
                term.last_run,
                seed.0 ^ seed.1,
            ),
            intake: Intake::new(store.crowded_maps().await?, trouble),
            store,
            term,
            guest: options.guest,
            plans: Plans::default(),
            renewed: Instant::now(),
            surveyed: None,
        };
        let mut after = 0;
        let mut events = 0;
        loop {
            let heads = leader.store.unfinished_heads(after, RUNS_PER_PAGE).await?;
            let Some(last) = heads.last() else { break };
            after = last.run;
            events += heads.len();
            leader.adopt(heads).await?;
            if !leader.renew_if_due().await? {
                return Err(Error::Conflict("another controller took over during the rebuild"));
            }
        }
        if !options.guest && !trouble {
            tracing::info!(events, "leading");
        }
        Ok(leader)
    }

    async fn adopt(&mut self, heads: Vec<Part>) -> Result<()> {
        let large: Vec<_> =
            heads.iter().filter(|head| Stored::has_more_parts(head)).map(|head| head.run).collect();
        let mut parts = FxHashMap::<_, Vec<_>>::default();
        for part in self.store.needed_parts(&large).await? {
            parts.entry(part.run).or_default().push(part);
        }
        for head in heads {
            let parts = parts.remove(&head.run).unwrap_or_default();
            match reading::assemble(self.store, &mut self.plans, head, parts).await {
                Ok(run) => self.engine.adopt(run),
                Err(error @ Error::Damaged { .. }) => {
                    tracing::error!("an event cannot go on: {error}")
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn renew_if_due(&mut self) -> Result<bool> {
        if self.renewed.elapsed() < RENEWAL {
            return Ok(true);
        }
        self.renewed = Instant::now();
        self.store.renew_lease(&mut self.term).await
    }

    /// Ticks until another controller takes over or `shutdown`.
    pub async fn lead(
        &mut self,
        waiter: &mut Waiter,
        trouble: &mut Trouble,
        shutdown: &CancellationToken,
    ) -> Result<()> {
        while !shutdown.is_cancelled() {
            self.take_inputs().await?;
            let tick = self.engine.finish_tick(self.store.database().clock().now());
            let idle = tick.is_empty();
            let leads = if idle {
                self.renew_if_due().await?
            } else {
                self.renewed = Instant::now();
                self.store.apply_tick(&mut self.term, tick).await?
            };
            if !leads {
                if !self.guest {
                    tracing::warn!("another controller has taken over; standing by");
                }
                break;
            }
            trouble.clear("the controller works again");
            if idle {
                shutdown.run_until_cancelled(waiter.wait()).await;
            } else {
                waiter.found_work();
            }
        }
        Ok(())
    }

    async fn take_inputs(&mut self) -> Result<()> {
        let pending = self.store.pending().await?;
        let clock = self.store.database().clock().clone();
        if pending.commands {
            self.take_commands().await?;
        }
        if pending.reports {
            let batches = self.store.reports().await?;
            let now = clock.now();
            for batch in batches {
                self.engine.tick.reports.push(batch.id);
                batch
                    .reports
                    .into_iter()
                    .for_each(|report| self.engine.report(&batch.server, report, now));
            }
        }
        self.engine.advance(clock.now());
        if !self.guest {
            self.intake.take(self.store, &mut self.engine, &mut self.plans, pending.events).await?;
            self.engine.advance(clock.now());
        }
        // A guest that has nothing to do yet is waiting for its own task server to join.
        let eager = self.guest && pending.events && self.engine.is_empty();
        if (self.guest || self.engine.is_holding_back())
            && (eager || self.surveyed.is_none_or(|at| at.elapsed() > SURVEY))
        {
            self.survey_servers().await?;
        }
        Ok(())
    }

    async fn survey_servers(&mut self) -> Result<()> {
        self.surveyed = Some(Instant::now());
        let mut slots = FxHashMap::<Text, u32>::default();
        for row in self.store.live_servers().await? {
            if row.server.role != Role::TaskServer || row.state != ServerState::Live {
                continue;
            }
            for name in row.server.catalog.into_keys() {
                let slots = slots.entry(name).or_default();
                *slots = slots.saturating_add(row.server.capacity);
            }
            if let Some(eventid) = row.server.only_event.filter(|_| self.guest) {
                self.take_named_event(&eventid).await?;
            }
        }
        self.engine.set_slots(slots);
        Ok(())
    }

    async fn take_named_event(&mut self, eventid: &str) -> Result<()> {
        let is_waiting = |row: &rowcall_store::EventRow| {
            row.waiting && !row.has_rectime && !self.engine.tick.taken.contains(&row.id)
        };
        if let Some(row) = self.store.event(eventid).await?.filter(is_waiting) {
            let arrival = reading::arrival(self.store, &mut self.plans, row).await?;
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
                Err(error @ Error::Damaged { .. }) => Err(error.to_string()),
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
        let order = match Order::parse(command) {
            Ok(order) => order,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut found = reading::find(self.store, &command.eventid).await?;
        if found.is_none() {
            found = reading::find(self.store, command.eventid.trim()).await?;
        }
        let subject = match found {
            Some(Found::Taken(head)) if self.engine.has(head.run) => Subject::Unfinished(head.run),
            Some(Found::Taken(head)) => Subject::Ended(Box::new(
                reading::load_run(self.store, &mut self.plans, *head, &order.scopes()).await?,
            )),
            Some(Found::Waiting(row)) if row.waiting && !row.has_rectime => {
                Subject::Waiting(reading::arrival(self.store, &mut self.plans, row).await?)
            }
            _ => return Ok(Err(reading::unknown_event(&command.eventid))),
        };
        let ended = if let Subject::Ended(run) = &subject { Some(&**run) } else { None };
        let facts = reading::facts(self.store, &mut self.plans, &order, ended).await?;
        Ok(self.engine.command(subject, &order, facts, self.store.database().clock().now()))
    }
}
