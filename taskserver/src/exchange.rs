//! The loop that hands in reports and claims tasks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rowcall_common::exchange::{Exchange, Granted, Revoked, Server};
use rowcall_common::task::Task;
use rowcall_store::values::references;
use rowcall_store::{Error, Line, Result, Transport, Waiter, new_server_id};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::attempt::Attempt;
use crate::backoff::{Backoff, Outage};
use crate::launch::{Finished, Launcher};
use crate::membership::Membership;
use crate::values::Values;
use crate::{heartbeat, lock};

/// The longest pause after claims that found only tasks which this server may not take.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// While the server drains for a heavy task, it looks this often whether another has taken it.
const BLOCKED_REST: Duration = Duration::from_millis(250);

/// How often a full server looks for alerts and waits, which hold no capacity.
const FULL_REST: Duration = Duration::from_millis(200);

/// An exchange rewrites what is left of a grant. With this many of a fresh grant still running,
/// that costs more than waiting a moment for them.
const WORTH_GATHERING: usize = 32;
const GATHERING_GAP: Duration = Duration::from_millis(1);
const LONGEST_GATHERING: Duration = Duration::from_millis(10);

/// After a task that took this long, a moment's wait costs little, and those that began with it
/// can share its exchange.
const UNHURRIED: Duration = Duration::from_millis(50);

/// How long a server that is to end still waits for the answer to its joining.
const LAST_JOIN: Duration = Duration::from_secs(2);

pub(crate) struct Loop {
    pub transport: Arc<dyn Transport>,
    pub line: Line,
    pub waiter: Waiter,
    pub launcher: Arc<Launcher>,
    pub finished: UnboundedReceiver<Vec<Finished>>,
    pub task_runtime: Handle,
    pub heartbeat_runtime: Handle,
    /// Also cancelled when `end` is.
    pub drain: CancellationToken,
    pub end: CancellationToken,
    pub outage: Outage,
    /// The weight of the tasks that run, also of those whose claims were revoked.
    pub load: u32,
    /// How many they are.
    pub running: usize,
}

/// What the loop knows under one id.
struct Term {
    membership: Arc<Membership>,
    next: Exchange,
    /// When the latest tasks were granted, by which exchange, and how many of them still run.
    fresh: (Instant, u64, usize),
    values: Values,
}

impl Drop for Term {
    fn drop(&mut self) {
        // Also stops the heartbeat. Attempts and their membership refer to each other.
        self.membership.revoke();
        drop(std::mem::take(&mut *lock(&self.membership.claims)));
    }
}

impl Loop {
    /// Serves until it has drained, under a new id each time that it was declared dead.
    pub async fn run(mut self, profile: Server) -> Result<()> {
        while !self.drain.is_cancelled() {
            let server = Server { id: new_server_id(), ..profile.clone() };
            let mask = self.launcher.host.secrets.mask.clone();
            let mut term = Term {
                membership: Arc::new(Membership::new(server, mask, &self.drain, &self.end)),
                next: Exchange { number: 1, ..Exchange::default() },
                fresh: (Instant::now(), 0, 0),
                values: Values::default(),
            };
            let membership = term.membership.clone();
            if !self.join(&membership.server).await {
                break;
            }
            let beats = heartbeat::beat(self.transport.line(profile.lease / 2), membership.clone());
            self.heartbeat_runtime
                .spawn(membership.revoked.clone().run_until_cancelled_owned(beats));
            match self.serve(&mut term).await? {
                Ok(()) => {
                    drop(term);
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
            // A join that is given up may yet leave a row, which would count as a lost server.
            let give_up = async {
                self.drain.cancelled().await;
                sleep(LAST_JOIN).await;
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
        if let Err(error) = left.unwrap_or(Err(Error::Silent(server.lease))) {
            tracing::warn!("the task server could not sign off, and will count as lost: {error}");
        }
    }

    async fn serve(&mut self, term: &mut Term) -> Result<Result<(), Revoked>> {
        let membership = term.membership.clone();
        let server = &membership.server;
        let mut fruitless = Backoff::up_to(LONGEST_REST);
        let mut rest = Duration::ZERO;
        // The last wake-up brought tasks, so the next is believed without a look.
        let mut trusts_wakeups = false;
        loop {
            self.gather(term).await;
            if membership.revoked.is_cancelled() {
                return Ok(Err(Revoked));
            }
            let draining = self.drain.is_cancelled();
            let free = server.capacity.saturating_sub(self.load);
            term.next.free = (!draining).then_some(free);
            let mut is_woken = false;
            if term.next.reports.is_empty() {
                if draining && self.running == 0 {
                    return Ok(Ok(()));
                }
                term.values.forget_unused();
                let pause = if free == 0 { FULL_REST } else { rest };
                let Some(woken) = self.wait_to_poll(term, pause).await else { continue };
                is_woken = woken;
                if !(is_woken && std::mem::take(&mut trusts_wakeups)) {
                    let ready = self.line.has_tasks_for(server, free);
                    match self.drain.run_until_cancelled(ready).await {
                        Some(Ok(true)) => {}
                        Some(Err(error)) => {
                            self.outage.failed(&error);
                            rest = fruitless.pause();
                            continue;
                        }
                        Some(Ok(false)) | None => {
                            self.outage.succeeded();
                            fruitless.reset();
                            rest = Duration::ZERO;
                            continue;
                        }
                    }
                }
            }
            let Ok(granted) = self.exchange(term).await? else { return Ok(Err(Revoked)) };
            trusts_wakeups |= is_woken && !granted.tasks.is_empty();
            rest = if granted.blocked {
                BLOCKED_REST
            } else if granted.tasks.is_empty() && term.next.reports.is_empty() {
                fruitless.pause()
            } else {
                fruitless.reset();
                self.waiter.found_work();
                Duration::ZERO
            };
            self.start(term, granted.tasks).await;
        }
    }

    /// Returns when it is time to look for tasks, with whether a wake-up says so; or `None` if
    /// something else happened first.
    async fn wait_to_poll(&mut self, term: &mut Term, rest: Duration) -> Option<bool> {
        let pause = async {
            if rest.is_zero() {
                self.waiter.wait().await
            } else {
                sleep(rest).map(|()| false).await
            }
        };
        let finished = tokio::select! {
            biased;
            Some(finished) = self.finished.recv() => finished,
            () = term.membership.revoked.cancelled() => return None,
            () = self.drain.cancelled(), if term.next.free.is_some() => return None,
            is_woken = pause, if term.next.free.is_some() => return Some(is_woken),
        };
        self.take_in(term, finished);
        None
    }

    /// Puts the reports that are there into the next exchange.
    async fn gather(&mut self, term: &mut Term) {
        let start = Instant::now();
        loop {
            while let Ok(finished) = self.finished.try_recv() {
                self.take_in(term, finished);
            }
            let (granted, _, running) = term.fresh;
            let Some(first) = term.next.reports.first() else { return };
            let are_many = running >= WORTH_GATHERING && granted.elapsed() < LONGEST_GATHERING;
            let is_unhurried = self.running > 0
                && first.end - first.start >= UNHURRIED
                && start.elapsed() < GATHERING_GAP * 2;
            if !are_many && !is_unhurried {
                return;
            }
            let Ok(Some(finished)) = timeout(GATHERING_GAP, self.finished.recv()).await else {
                return;
            };
            self.take_in(term, finished);
        }
    }

    fn take_in(&mut self, term: &mut Term, finished: Vec<Finished>) {
        let mut claims = lock(&term.membership.claims);
        for Finished { attempt, place, report, log } in finished {
            self.load -= term.membership.server.weight_of(&attempt.task);
            self.running -= 1;
            if Arc::ptr_eq(&attempt.membership, &term.membership) {
                claims.remove(place);
                term.fresh.2 -= usize::from(place.exchange == term.fresh.1);
                term.next.reports.push(report);
                term.next.logs.extend(log.map(|log| *log));
            }
        }
    }

    /// Sends the next exchange until it is answered. It gives up only when the server is to end
    /// and the database has been away for a lease: the tasks are then recovered as lost.
    async fn exchange(&mut self, term: &mut Term) -> Result<Result<Granted, Revoked>> {
        let (membership, exchange) = (&term.membership, &mut term.next);
        let server = &membership.server;
        exchange.still_held = lock(&membership.claims).take_shrunk();
        let has_nothing_to_lose = exchange.reports.is_empty() && self.running == 0;
        let stop = if has_nothing_to_lose { &self.drain } else { &self.end };
        let give_up = async {
            stop.cancelled().await;
            sleep(server.lease).await;
        };
        let send = async {
            let sent = Instant::now();
            let mut reply = self.line.exchange(server, exchange).await;
            // A repeated exchange is no sign of life if the first had committed.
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
            () = give_up => return Err(Error::Silent(server.lease)),
        };
        self.outage.succeeded();
        Ok(reply)
    }

    /// Puts in the large parameters that the task refers to, trying until it is ended.
    async fn fetch_values(&mut self, term: &mut Term, attempt: &mut Attempt) {
        let mut backoff = Backoff::up_to(term.membership.server.lease / 10);
        let fetch = async {
            loop {
                match term.values.complete(&mut self.line, &attempt.task).await {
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
            Some(Err(cause)) => attempt.incomplete = Some(cause.into()),
            None => {}
        }
    }

    /// Starts the granted tasks, and makes ready for the next exchange.
    async fn start(&mut self, term: &mut Term, tasks: Vec<Task>) {
        let (membership, number) = (term.membership.clone(), term.next.number);
        term.next.number += 1;
        term.next.reports.clear();
        term.next.logs.clear();
        if tasks.is_empty() {
            return;
        }
        self.load += tasks.iter().map(|task| membership.server.weight_of(task)).sum::<u32>();
        self.running += tasks.len();
        term.fresh = (Instant::now(), number, tasks.len());
        let mut attempts = Vec::with_capacity(tasks.len());
        for task in tasks {
            let mut attempt = Attempt::new(task, &membership);
            if references(&attempt.task.work).next().is_some() {
                self.fetch_values(term, &mut attempt).await;
            }
            attempts.push(Arc::new(attempt));
        }
        lock(&membership.claims).add(number, &attempts);
        self.task_runtime.spawn(self.launcher.clone().launch(number, attempts));
    }
}
