//! The loop that hands in reports and claims tasks.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowcall_common::exchange::{Exchange, ExchangeReply, Revoked, Server};
use rowcall_common::task::Task;
use rowcall_store::values::references;
use rowcall_store::{Channel, Error, Result, Transport, Waiter, new_server_id};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::attempt::Attempt;
use crate::claims::Claims;
use crate::launch::{EndedAttempt, Launcher};
use crate::membership::Membership;
use crate::values::ValueCache;
use crate::{heartbeat, lock};
use rowcall_common::retry::{Backoff, Outage};

/// The longest pause after claims that found only tasks which this server may not take.
const MAX_IDLE_PAUSE: Duration = Duration::from_millis(100);

/// While the server makes room for a heavy task, it checks this often whether another took it.
const BLOCKED_PAUSE: Duration = Duration::from_millis(250);

/// How often a full server looks for alerts and waits, which hold no capacity.
const FULL_PAUSE: Duration = Duration::from_millis(200);

/// An exchange rewrites the unreported tasks of a grant. If this many tasks of the latest grant
/// still run, waiting briefly for their reports costs less.
const MIN_TASKS_TO_GATHER: usize = 32;
const GATHERING_GAP: Duration = Duration::from_millis(1);
const MAX_GATHERING: Duration = Duration::from_millis(10);

/// The report of a task that took this long waits briefly, which adds little to its duration, so
/// that tasks which began with it can share its exchange.
const SLOW_TASK: Duration = Duration::from_millis(50);

/// A task is brief if it takes no longer than this many exchanges. Reports of brief tasks wait until
/// half the capacity is free. Smaller exchanges would cost more than their tasks, and during larger
/// ones nothing would run.
const EXCHANGES_PER_BRIEF_TASK: u32 = 8;

/// How long a server that is shutting down still waits for the reply to its `join`.
const JOIN_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct ExchangeLoop {
    pub transport: Arc<dyn Transport>,
    pub line: Channel,
    pub waiter: Waiter,
    pub launcher: Arc<Launcher>,
    pub finished: UnboundedReceiver<Vec<EndedAttempt>>,
    pub task_runtime: Handle,
    pub heartbeat_runtime: Handle,
    /// Also cancelled when `end` is.
    pub drain: CancellationToken,
    pub end: CancellationToken,
    pub outage: Outage,
    /// The total weight of the running tasks, including those whose claims were revoked.
    pub load: u32,
    /// The number of those tasks.
    pub running: usize,
}

/// The loop's state for one membership. A server that was declared dead starts a new one.
struct LoopState {
    membership: Arc<Membership>,
    claims: Arc<Mutex<Claims>>,
    next: Exchange,
    /// The last two grants, latest first.
    recent: [Grant; 2],
    /// How long the last exchange took.
    exchange_time: Duration,
    values: ValueCache,
}

#[derive(Clone, Copy)]
struct Grant {
    time: Instant,
    exchange: u64,
    running: usize,
}

impl Drop for LoopState {
    fn drop(&mut self) {
        // This also stops the heartbeat.
        self.membership.revoke();
    }
}

impl ExchangeLoop {
    /// Serves until it has drained, under a new id each time that it was declared dead.
    pub async fn run(mut self, profile: Server) -> Result<()> {
        while !self.drain.is_cancelled() {
            let server = Server { id: new_server_id(), ..profile.clone() };
            let host = &self.launcher.host;
            let (mask, logs) = (host.secrets.mask.clone(), host.logs.clone());
            let mut state = LoopState {
                membership: Arc::new(Membership::new(server, mask, logs, &self.drain, &self.end)),
                next: Exchange { number: 1, ..Exchange::default() },
                claims: Arc::default(),
                recent: [Grant { time: Instant::now(), exchange: 0, running: 0 }; 2],
                exchange_time: Duration::ZERO,
                values: ValueCache::default(),
            };
            let membership = state.membership.clone();
            if !self.join(&membership.server).await {
                break;
            }
            let line = self.transport.channel(profile.lease / 2);
            let beats = heartbeat::beat(line, membership.clone(), state.claims.clone());
            self.heartbeat_runtime
                .spawn(membership.revoked.clone().run_until_cancelled_owned(beats));
            match self.serve(&mut state).await? {
                Ok(()) => {
                    drop(state);
                    self.leave(&membership.server).await;
                }
                Err(Revoked) => tracing::warn!(
                    "this task server was declared dead; it ends its tasks and joins again"
                ),
            }
        }
        while self.running > 0 {
            let finished = self.finished.recv().await.unwrap_or_default();
            self.running -= finished.len();
            self.load -= finished.iter().map(|it| profile.weight_of(&it.attempt.task)).sum::<u32>();
        }
        Ok(())
    }

    /// Returns false if the server was told to drain first.
    async fn join(&mut self, server: &Server) -> bool {
        let mut backoff = Backoff::up_to(server.lease / 10);
        loop {
            // An abandoned join may still insert a row, which would later count as a lost server.
            let give_up = async {
                self.drain.cancelled().await;
                sleep(JOIN_GRACE).await;
            };
            let error = tokio::select! {
                joined = self.line.join(server) => match joined {
                    Ok(()) => break,
                    Err(error) => error,
                },
                () = give_up => return false,
            };
            self.outage.failed(&error);
            if self.drain.run_until_cancelled(sleep(backoff.pause())).await.is_none() {
                return false;
            }
        }
        self.outage.succeeded();
        tracing::info!(capacity = server.capacity, "the task server {} is ready", server.name);
        true
    }

    async fn leave(&mut self, server: &Server) {
        let left = timeout(server.lease, self.line.leave(&server.id)).await;
        if let Err(error) = left.unwrap_or(Err(Error::Timeout(server.lease))) {
            tracing::warn!("the task server could not sign off, and will count as lost: {error}");
        }
    }

    async fn serve(&mut self, state: &mut LoopState) -> Result<Result<(), Revoked>> {
        let membership = state.membership.clone();
        let server = &membership.server;
        let mut idle_backoff = Backoff::up_to(MAX_IDLE_PAUSE);
        let mut idle_pause = Duration::ZERO;
        let mut has_more = false;
        loop {
            self.gather(state).await;
            if membership.revoked.is_cancelled() {
                return Ok(Err(Revoked));
            }
            let draining = self.drain.is_cancelled();
            let free = server.capacity.saturating_sub(self.load);
            state.next.free = (!draining).then_some(free);
            if (!std::mem::take(&mut has_more) || draining) && state.next.reports.is_empty() {
                if draining && self.running == 0 {
                    return Ok(Ok(()));
                }
                state.values.forget_unused();
                let pause = if free == 0 { FULL_PAUSE } else { idle_pause };
                if !self.wait_to_poll(state, pause).await {
                    continue;
                }
                let ready = self.line.has_tasks_for(server, free);
                match self.drain.run_until_cancelled(ready).await {
                    Some(Ok(true)) => {}
                    Some(Err(error)) => {
                        self.outage.failed(&error);
                        idle_pause = idle_backoff.pause();
                        continue;
                    }
                    Some(Ok(false)) | None => {
                        self.outage.succeeded();
                        idle_backoff.reset();
                        idle_pause = Duration::ZERO;
                        continue;
                    }
                }
            }
            let sent = Instant::now();
            let Ok(granted) = self.exchange(state).await? else { return Ok(Err(Revoked)) };
            (state.exchange_time, has_more) = (sent.elapsed(), granted.has_more);
            idle_pause = if granted.blocked {
                BLOCKED_PAUSE
            } else if granted.tasks.is_empty() && state.next.reports.is_empty() {
                idle_backoff.pause()
            } else {
                idle_backoff.reset();
                self.waiter.found_work();
                Duration::ZERO
            };
            self.start(state, granted.tasks).await;
        }
    }

    /// Waits until it is time to look for tasks. Returns false if a task finished first, or the
    /// server was revoked or told to drain.
    async fn wait_to_poll(&mut self, state: &mut LoopState, idle_pause: Duration) -> bool {
        let pause = async {
            if idle_pause.is_zero() {
                self.waiter.wait().await;
            } else {
                sleep(idle_pause).await;
            }
        };
        let finished = tokio::select! {
            biased;
            Some(finished) = self.finished.recv() => finished,
            () = state.membership.revoked.cancelled() => return false,
            () = self.drain.cancelled(), if state.next.free.is_some() => return false,
            () = pause, if state.next.free.is_some() => return true,
        };
        self.add_reports(state, finished);
        false
    }

    /// Puts the finished reports into the next exchange, and waits briefly for more if that pays.
    async fn gather(&mut self, state: &mut LoopState) {
        let start = Instant::now();
        loop {
            while let Ok(finished) = self.finished.try_recv() {
                self.add_reports(state, finished);
            }
            let Grant { time, running, .. } = state.recent[0];
            let Some(first) = state.next.reports.first() else { return };
            let duration = first.end - first.start;
            let are_many = running >= MIN_TASKS_TO_GATHER && time.elapsed() < MAX_GATHERING;
            let is_slow =
                self.running > 0 && duration >= SLOW_TASK && start.elapsed() < GATHERING_GAP * 2;
            let brief = (state.exchange_time * EXCHANGES_PER_BRIEF_TASK).min(SLOW_TASK);
            let may_end_soon = |grant: &Grant| grant.running > 0 && grant.time.elapsed() < brief;
            let is_busy = self.load > state.membership.server.capacity / 2;
            let gap = if is_busy && duration < brief && state.recent.iter().any(may_end_soon) {
                GATHERING_GAP.max(brief / EXCHANGES_PER_BRIEF_TASK / 2)
            } else if are_many || is_slow {
                GATHERING_GAP
            } else {
                return;
            };
            let Ok(Some(finished)) = timeout(gap, self.finished.recv()).await else {
                return;
            };
            self.add_reports(state, finished);
        }
    }

    fn add_reports(&mut self, state: &mut LoopState, finished: Vec<EndedAttempt>) {
        let mut claims = lock(&state.claims);
        for EndedAttempt { attempt, claim, report, log } in finished {
            self.load -= state.membership.server.weight_of(&attempt.task);
            self.running -= 1;
            if Arc::ptr_eq(&attempt.membership, &state.membership) {
                claims.remove(claim);
                for grant in &mut state.recent {
                    grant.running -= usize::from(claim.exchange == grant.exchange);
                }
                state.next.reports.push(report);
                state.next.logs.extend(log.map(|log| *log));
            }
        }
    }

    /// Sends the next exchange until it is answered. It gives up only when the server is shutting
    /// down and the database has been away for a lease. The tasks are then recovered as lost.
    async fn exchange(&mut self, state: &mut LoopState) -> Result<Result<ExchangeReply, Revoked>> {
        let (membership, exchange) = (&state.membership, &mut state.next);
        let server = &membership.server;
        exchange.still_held = lock(&state.claims).take_shrunk();
        let has_nothing_to_lose = exchange.reports.is_empty() && self.running == 0;
        let stop = if has_nothing_to_lose { &self.drain } else { &self.end };
        let give_up = async {
            stop.cancelled().await;
            sleep(server.lease).await;
        };
        let send = async {
            let sent = Instant::now();
            let mut reply = self.line.exchange(server, exchange).await;
            // Only the first try confirms: a repeat of a committed exchange does not renew the lease.
            if matches!(reply, Ok(Ok(_))) {
                membership.confirm(sent);
            }
            let mut backoff = Backoff::up_to(server.lease / 10);
            loop {
                match reply {
                    Ok(reply) => return reply,
                    Err(error) => self.outage.failed(&error),
                }
                sleep(backoff.pause()).await;
                reply = self.line.exchange(server, exchange).await;
            }
        };
        let reply = tokio::select! {
            biased;
            () = membership.revoked.cancelled() => Err(Revoked),
            reply = send => reply,
            () = give_up => return Err(Error::Timeout(server.lease)),
        };
        self.outage.succeeded();
        Ok(reply)
    }

    /// Fetches the large parameters that the task refers to. It retries until the attempt is ended.
    async fn fetch_values(&mut self, state: &mut LoopState, attempt: &mut Attempt) {
        let mut backoff = Backoff::up_to(state.membership.server.lease / 10);
        let fetch = async {
            loop {
                match state.values.resolve(&mut self.line, &attempt.task).await {
                    Ok(task) => return task,
                    Err(error) => self.outage.failed(&error),
                }
                sleep(backoff.pause()).await;
            }
        };
        match attempt.end.run_until_cancelled(fetch).await {
            Some(Ok(task)) => {
                attempt.claimed = Some(Box::new(std::mem::replace(&mut attempt.task, task)))
            }
            Some(Err(cause)) => attempt.params_error = Some(cause.into()),
            None => {}
        }
    }

    /// Starts the granted tasks, and prepares the next exchange.
    async fn start(&mut self, state: &mut LoopState, tasks: Vec<Task>) {
        let (membership, number) = (state.membership.clone(), state.next.number);
        state.next.number += 1;
        state.next.reports.clear();
        state.next.logs.clear();
        if tasks.is_empty() {
            return;
        }
        self.load += tasks.iter().map(|task| membership.server.weight_of(task)).sum::<u32>();
        self.running += tasks.len();
        let grant = Grant { time: Instant::now(), exchange: number, running: tasks.len() };
        state.recent = [grant, state.recent[0]];
        let mut attempts = Vec::with_capacity(tasks.len());
        for task in tasks {
            let mut attempt = Attempt::new(task, &membership);
            if references(&attempt.task.work).next().is_some() {
                self.fetch_values(state, &mut attempt).await;
            }
            attempts.push(Arc::new(attempt));
        }
        lock(&state.claims).add(number, &attempts);
        self.task_runtime.spawn(self.launcher.clone().launch(number, attempts));
    }
}
