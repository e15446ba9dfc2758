//! The leader's loop: read the inputs, advance the engine, and commit the tick.

use std::time::{Duration, Instant};

use rowcall_common::exchange::{Role, ServerState};
use rowcall_common::{Text, Timestamp, limits};
use rowcall_store::{InputOffsets, PendingInputs, Result, Store, Tick, Waiter};
use rustc_hash::FxHashMap;
use tokio_util::sync::CancellationToken;

use super::Options;
use super::committer::Committer;
use super::event_poller::{EventPoller, OpenQueue};
use super::periodic::PeriodicWork;
use super::searches::Searches;
use super::wake_throttle::WakeThrottle;
use crate::engine::Engine;
use crate::plan::Plans;
use crate::{lookup, schedule};

/// A tick with this many parts and tasks commits while the next one is being computed.
const WORTH_OVERLAPPING: usize = 256;

/// How long overlapping ticks may keep the queues from being read from their start.
const LONGEST_OVERLAP: Duration = Duration::from_millis(400);

/// After a small tick whose tasks only joined a backlog, the leader lets reports collect this long.
const BATCHING_DELAY: Duration = Duration::from_millis(5);

/// It waits longer behind a long backlog, unless it is woken: this much for each task that a slot has
/// before it, which is about the least that an exchange takes. A tick costs as much as ten tasks.
const DELAY_PER_TASK_AHEAD: Duration = Duration::from_micros(500);
const LONGEST_DELAY: Duration = Duration::from_millis(20);

/// How often the task servers' rows are read while there is work.
const SERVER_POLL: Duration = Duration::from_millis(50);

/// How often `bt_locks` is read while any lock is held or asked for.
const LOCKS_POLL: Duration = Duration::from_millis(200);

/// The state of a controller while it holds the lease. Any error discards all of it.
pub(super) struct Leader<'a> {
    pub store: &'a mut Store,
    pub options: &'a Options,
    pub committer: Committer,
    pub offsets: InputOffsets,
    pub engine: Engine,
    pub plans: Plans,
    pub poller: EventPoller,
    pub periodic: PeriodicWork,
    pub throttle: WakeThrottle,
    pub servers_read: Option<Instant>,
    pub locks_read: Option<Instant>,
    pub searches: Searches,
    /// When the engine was last compared with the tables. `None` makes that due at once.
    pub reconciled: Option<Instant>,
}

struct TakenInputs {
    /// The offsets are past all of them, so the next can be read before this tick has committed.
    may_overlap: bool,
    /// More reports are waiting.
    is_behind: bool,
    /// There was nothing but reports, and all of them were taken.
    are_all: bool,
}

/// Pauses after a tick for which no task server waits.
async fn let_reports_collect(waiter: &mut Waiter, has_issued_tasks: bool, backlog: u32) {
    let mut delay = (DELAY_PER_TASK_AHEAD * backlog.saturating_sub(1)).min(LONGEST_DELAY);
    if has_issued_tasks {
        tokio::time::sleep(BATCHING_DELAY).await;
        delay = delay.saturating_sub(BATCHING_DELAY);
    }
    if !delay.is_zero() {
        waiter.wait_at_most(delay).await;
    }
}

impl Leader<'_> {
    pub fn now(&self) -> Timestamp {
        self.store.database().clock().now()
    }

    /// Commits what the engine has pending, without reading any input.
    pub async fn commit_now(&mut self) -> Result<()> {
        let tick = self.finish_tick();
        if !tick.is_empty() {
            self.committer.commit(self.store, tick).await?;
            self.offsets.expire();
        }
        Ok(())
    }

    /// Runs ticks until `shutdown` or an error. Calls `on_success` whenever all have committed.
    pub async fn lead(
        &mut self,
        waiter: &mut Waiter,
        shutdown: &CancellationToken,
        mut on_success: impl FnMut(),
    ) -> Result<()> {
        while !shutdown.is_cancelled() {
            if let Some(step) = self.store.follow_clock().await? {
                self.engine.follow_clock_step(step);
            }
            self.reconcile_if_due().await?;
            if !self.options.is_temporary && self.run_periodic_work().await? {
                self.commit_now().await?;
                waiter.found_work();
            }
            self.searches.exchange(self.store, &mut self.engine, self.options.is_temporary).await?;
            let TakenInputs { may_overlap, is_behind, are_all } = self.take_inputs().await?;
            let tick = self.finish_tick();
            let backlog = self.engine.limiters.backlog.take().filter(|_| !is_behind).unwrap_or(0);
            let was_busy = self.committer.is_busy();
            if tick.is_empty() {
                self.committer.idle(self.store).await?;
                if !was_busy {
                    shutdown.run_until_cancelled(waiter.wait()).await;
                }
            } else {
                waiter.found_work();
                if may_overlap && tick.parts.len() + tick.tasks.len() >= WORTH_OVERLAPPING {
                    self.committer.commit_in_background(self.store.database(), tick).await?;
                } else {
                    let (is_urgent, has_tasks) = (tick.is_urgent, !tick.tasks.is_empty());
                    self.committer.commit(self.store, tick).await?;
                    if !is_urgent {
                        let_reports_collect(waiter, has_tasks, backlog).await;
                    } else if are_all {
                        // A poll now would find nothing, and compete with the server's claim.
                        waiter.wait().await;
                    }
                }
            }
            if !self.committer.is_busy() {
                on_success();
            }
        }
        // A temporary leader exits right after a STOP, which needs a reconciliation to finish.
        if self.reconciled.is_none() {
            self.reconcile_if_due().await?;
        }
        self.flush().await
    }

    /// Brings `bt_runs` up to date with the write-ahead log, and waits for all commits.
    async fn flush(&mut self) -> Result<()> {
        if !self.engine.wal.rows.is_empty() {
            self.engine.wal.must_flush = true;
            let tick = self.finish_tick();
            self.committer.commit(self.store, tick).await?;
        }
        self.committer.wait().await
    }

    fn finish_tick(&mut self) -> Tick {
        let mut tick = self.engine.finish_tick(self.now());
        tick.publishes = self.options.publishes;
        self.throttle.apply(&mut tick);
        if !self.options.is_temporary {
            self.periodic.scheduler.note_tick(&tick);
        }
        tick
    }

    /// Finds out which inputs are pending, and whether the queues were read from their start.
    async fn pending_inputs(&mut self) -> Result<(PendingInputs, bool)> {
        let max_age = if self.committer.is_busy() { LONGEST_OVERLAP } else { Duration::ZERO };
        if self.offsets.are_fresh(max_age)
            && let Some(pending) = self.store.pending_after(&self.offsets).await?
        {
            return Ok((pending, false));
        }
        self.committer.wait().await?;
        Ok((self.store.pending(&mut self.offsets).await?, true))
    }

    /// Gives the engine the pending inputs.
    async fn take_inputs(&mut self) -> Result<TakenInputs> {
        let (pending, from_start) = self.pending_inputs().await?;
        if pending.commands {
            self.flush().await?;
            self.take_commands().await?;
        }
        let (has_reports, is_behind) =
            (!pending.reports.batches.is_empty(), pending.reports.has_more);
        self.reconciled.take_if(|_| pending.reports.has_damage);
        let now = self.now();
        for batch in pending.reports.batches {
            self.offsets.report = batch.id + 1;
            self.engine.tick.reports.push(batch.id);
            for report in batch.reports {
                self.engine.report(&batch.server, report, now);
            }
        }
        self.engine.advance(self.now());
        let mut in_order = 0;
        if !self.options.is_temporary {
            let open = OpenQueue {
                has_events: pending.events,
                from_start,
                is_behind,
                offsets: &mut self.offsets,
            };
            in_order =
                self.poller.poll(self.store, &mut self.engine, &mut self.plans, open).await?;
            self.engine.advance(self.now());
        }
        // A temporary leader with nothing to do yet is waiting for its own task server to join.
        let eager = self.options.is_temporary && pending.events && self.engine.is_empty();
        if (self.options.is_temporary || has_reports || self.engine.limiters.has_waiting_runs())
            && (eager || self.servers_read.is_none_or(|at| at.elapsed() > SERVER_POLL))
        {
            self.read_servers().await?;
        }
        self.claim_keys().await?;
        if self.engine.locks.is_in_use()
            && self.locks_read.is_none_or(|at| at.elapsed() > LOCKS_POLL)
        {
            self.read_locks().await?;
        }
        let tick = &self.engine.tick;
        let may_overlap =
            !pending.commands && tick.moved.is_empty() && tick.taken.len() == in_order;
        let are_all = !(pending.commands || pending.events || is_behind);
        Ok(TakenInputs { may_overlap, is_behind, are_all })
    }

    /// Looks up the values of `unique_by` for the events that are about to begin.
    async fn claim_keys(&mut self) -> Result<()> {
        self.engine.advance(self.now());
        let wanted = self.engine.wanted_keys();
        if !wanted.is_empty() {
            self.committer.wait().await?;
            let keys: Vec<_> = wanted.iter().flat_map(|it| &it.1).map(|row| &row.key).collect();
            let owners = self.store.unique_rows(&keys).await?;
            self.engine.settle_keys(wanted, owners, self.now());
            self.engine.advance(self.now());
        }
        Ok(())
    }

    async fn read_locks(&mut self) -> Result<()> {
        self.locks_read = Some(Instant::now());
        self.engine.locks.set_limits(lookup::lock_limits(self.store).await?);
        Ok(())
    }

    async fn read_servers(&mut self) -> Result<()> {
        self.servers_read = Some(Instant::now());
        let mut slots = FxHashMap::<Text, u32>::default();
        let mut capacities = Vec::new();
        let live = self.store.live_servers().await?;
        self.store.database().note_leading(&live, SERVER_POLL * 2);
        for row in live {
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
            if let Some(eventid) = row.server.only_event.filter(|_| self.options.is_temporary) {
                self.take_named_event(&eventid).await?;
                schedule::release_restart(self.store, &mut self.engine, &eventid).await?;
            }
        }
        (self.engine.limiters.slots, self.engine.limiters.servers) = (slots, capacities.len());
        self.throttle.set_capacities(&capacities);
        Ok(())
    }

    async fn take_named_event(&mut self, eventid: &str) -> Result<()> {
        let is_waiting = |row: &rowcall_store::EventRow| {
            row.waiting && !row.has_rectime && !self.engine.tick.taken.contains(&row.id)
        };
        if let Some(row) = self.store.event(eventid).await?.filter(is_waiting) {
            let event = lookup::incoming_event(self.store, &mut self.plans, row).await?;
            self.engine.offer(event, self.now());
        }
        Ok(())
    }
}
