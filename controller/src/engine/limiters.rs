//! Limiters bound how many tasks are in flight, and make events take turns.
//!
//! A node with `maxparallel` has a limiter of that size. All other tasks of one name share a
//! *window*, which is just large enough to keep their servers busy. A larger one would be unfair,
//! because every task in `bt_tasks` is ahead of all events that come later.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::task::Task;
use rowcall_common::{RunId, Text, Timestamp};
use rustc_hash::FxHashMap;

use crate::plan::{Node, Rerun};
use crate::run::Run;

/// A run may have this many tasks in flight even if the window is full. Holding so few back would
/// cost a second write of the run.
const UNLIMITED_TASKS: u32 = 4;

/// A window holds one task per slot, plus this many seconds of work at the recent rate.
const RESERVE_SECONDS: f64 = 0.1;
const RATE_SECONDS: f64 = 0.5;

/// Each server adds this much: claims come in waves, and slow the ticks that refill the window.
const RESERVE_SECONDS_PER_SERVER: f64 = 0.004;
const LONGEST_RESERVE_SECONDS: f64 = 0.4;

/// The most that a window holds beyond its slots, which bounds the controller's memory.
const RESERVE_TASKS: f64 = 10_000.0;

/// A larger `maxparallel` is capped at this, also to bound memory.
const MAX_PARALLEL: u32 = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum LimiterKey {
    /// The `maxparallel` of the node with this id.
    MaxParallel(Text),
    /// The window of the tasks with this queue name.
    Window(Text),
}

impl LimiterKey {
    fn of(node: &Node) -> Self {
        match node.maxparallel {
            Some(_) => Self::MaxParallel(node.id.clone()),
            None => Self::Window(node.queue_name.clone()),
        }
    }
}

#[derive(Default)]
struct Limiter {
    /// Tasks that are issued and not yet reported.
    in_flight: u32,
    /// The waiting runs, by priority and then by when they joined.
    waiters: BTreeMap<(Reverse<i32>, u64), Waiter>,
    /// A count of reports that decays exponentially, and the time up to which it has decayed.
    recent_reports: f64,
    decayed_at: Timestamp,
}

#[derive(Clone, Copy)]
struct Waiter {
    run: RunId,
    execution: u32,
    /// The limiter's number in the run's plan.
    limiter: u32,
    /// Each event keeps the `maxparallel` that it started with.
    maxparallel: Option<u32>,
}

/// A run's permission to issue tasks through a limiter.
pub(crate) struct Grant {
    waiter: Waiter,
    tasks: u32,
}

#[derive(Default)]
pub(crate) struct Limiters {
    /// How many tasks of each queue name the live servers can run at once.
    pub slots: FxHashMap<Text, u32>,
    pub servers: usize,
    /// Whether a task has been issued for which a server may be idle, and should be woken.
    pub should_wake_servers: bool,
    /// The shortest backlog among the limiters whose tasks were issued or reported since this was
    /// taken: the tasks that were in flight already, for each slot of their servers.
    pub backlog: Option<u32>,
    limiters: FxHashMap<LimiterKey, Limiter>,
    /// The limiters at which runs wait.
    contended: BTreeSet<LimiterKey>,
    /// The contended limiters that `next_grant` has yet to look at in this tick.
    to_serve: Option<Vec<LimiterKey>>,
    ticket: u64,
}

impl Limiters {
    pub fn has_waiting_runs(&self) -> bool {
        !self.contended.is_empty()
    }

    /// Counts the run's reports, issues the tasks that need not wait, and queues it for the rest.
    pub fn visit(&mut self, run: &mut Run, tasks: &mut Vec<Task>) {
        for queue in 0..run.queues.len() {
            let node = &run.plan.nodes[run.queues[queue].limiter as usize];
            let free = match node.maxparallel {
                // A job limits its partitions itself, and substitution may give them other names.
                _ if node.rerun == Rerun::Transition => u32::MAX,
                None => UNLIMITED_TASKS,
                Some(_) => 0,
            };
            self.issue(run, queue, free.saturating_sub(run.queues[queue].issued), tasks);
        }
        run.queues.retain(|queue| queue.issued > 0 || queue.is_waiting);
    }

    fn issue(&mut self, run: &mut Run, queue: usize, room: u32, tasks: &mut Vec<Task>) {
        let before = run.queues[queue].issued;
        let reported = run.queues[queue].counted.saturating_sub(before);
        run.issue(queue, room, tasks);
        let queue = &mut run.queues[queue];
        let joins = queue.has_tasks() && !queue.is_waiting;
        if !joins && reported == 0 && queue.counted == queue.issued {
            return;
        }
        let node = &run.plan.nodes[queue.limiter as usize];
        let limiter = self.limiters.entry(LimiterKey::of(node)).or_default();
        limiter.in_flight =
            limiter.in_flight + queue.issued - std::mem::replace(&mut queue.counted, queue.issued);
        limiter.recent_reports += f64::from(reported);
        let ahead = limiter.in_flight - (queue.issued - before);
        if self.backlog != Some(0) || !self.should_wake_servers {
            let backlog =
                self.slots.get(&node.queue_name).and_then(|slots| ahead.checked_div(*slots));
            let backlog = backlog.unwrap_or(0);
            self.backlog = Some(self.backlog.map_or(backlog, |shortest| shortest.min(backlog)));
            // Allow twice the slots, since some of the tasks ahead may have ended unreported.
            self.should_wake_servers |= queue.issued > before && backlog < 2;
        }
        if joins {
            queue.is_waiting = true;
            self.ticket += 1;
            let waiter = Waiter {
                run: run.identity.id,
                execution: run.execution,
                limiter: queue.limiter,
                maxparallel: node.maxparallel,
            };
            limiter.waiters.insert((Reverse(run.request.priority), self.ticket), waiter);
            self.contended.insert(LimiterKey::of(node));
        }
    }

    /// The next run that may issue tasks, until no limiter has both room and a waiting run.
    pub fn next_grant(&mut self, now: Timestamp) -> Option<(RunId, Grant)> {
        let seconds = RESERVE_SECONDS + RESERVE_SECONDS_PER_SERVER * self.servers as f64;
        let seconds = seconds.min(LONGEST_RESERVE_SECONDS);
        let to_serve =
            self.to_serve.get_or_insert_with(|| self.contended.iter().cloned().collect());
        while let Some(key) = to_serve.last() {
            let limiter = self.limiters.entry(key.clone()).or_default();
            let elapsed = now - std::mem::replace(&mut limiter.decayed_at, now);
            limiter.recent_reports *= (-elapsed.as_secs_f64() / RATE_SECONDS).exp();
            let waiting = limiter.waiters.len() as u32;
            if let Some(first) = limiter.waiters.first_entry() {
                let limit = match key {
                    LimiterKey::MaxParallel(_) => {
                        first.get().maxparallel.unwrap_or(0).min(MAX_PARALLEL)
                    }
                    LimiterKey::Window(name) => {
                        let reserve =
                            (limiter.recent_reports * seconds / RATE_SECONDS).min(RESERVE_TASKS);
                        let slots = self.slots.get(name);
                        slots.map_or(0, |slots| slots.saturating_add(reserve.ceil() as u32))
                    }
                };
                if limiter.in_flight < limit {
                    let waiter = first.remove();
                    let tasks = (limit - limiter.in_flight).div_ceil(waiting);
                    return Some((waiter.run, Grant { waiter, tasks }));
                }
            } else {
                self.contended.remove(key);
            }
            to_serve.pop();
        }
        self.to_serve = None;
        None
    }

    pub fn issue_granted(&mut self, run: &mut Run, grant: Grant, tasks: &mut Vec<Task>) {
        // A waiter can outlive its execution, and that execution's plan.
        if grant.waiter.execution == run.execution
            && let Ok(queue) =
                run.queues.binary_search_by_key(&grant.waiter.limiter, |it| it.limiter)
        {
            run.queues[queue].is_waiting = false;
            self.issue(run, queue, grant.tasks, tasks);
        }
    }
}
