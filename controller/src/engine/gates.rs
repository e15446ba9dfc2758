//! Gates limit how many tasks are out at once, and let events take turns.
//!
//! A node with `maxparallel` has a gate of that width. All other tasks of one name share a *window*,
//! wide enough to keep their servers busy and no wider: whatever is in `bt_tasks` is ahead of every
//! event that comes later.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::task::Task;
use rowcall_common::{RunId, Text, Timestamp};
use rustc_hash::FxHashMap;

use crate::plan::{Node, Rerun};
use crate::run::Run;

/// A run may have this many tasks out through a window however full it is. They are few, and
/// holding them back would cost a second write of the run.
const FREE_PASS: u32 = 4;

/// A window holds a task for each slot, and this many seconds of work at the recent rate.
const RESERVE_SECONDS: f64 = 0.1;
const RATE_SECONDS: f64 = 0.5;

/// And this much more for each server: their claims come in waves, and slow the ticks that refill it.
const RESERVE_SECONDS_PER_SERVER: f64 = 0.004;
const LONGEST_RESERVE_SECONDS: f64 = 0.4;

/// The most that a window holds beyond its slots, which bounds the controller's memory.
const RESERVE_TASKS: f64 = 10_000.0;

/// A larger `maxparallel` counts as this, for the same reason.
const MOST_PERMITS: u32 = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    /// A nodeid.
    Permits(Text),
    /// A task's name.
    Window(Text),
}

impl Key {
    fn of(node: &Node) -> Self {
        match node.maxparallel {
            Some(_) => Self::Permits(node.id.clone()),
            None => Self::Window(node.name.clone()),
        }
    }
}

#[derive(Default)]
struct Gate {
    /// Tasks that are issued and not yet reported.
    out: u32,
    /// By priority, then by when they joined.
    line: BTreeMap<(Reverse<i32>, u64), Waiter>,
    /// Reports, fading with age.
    recent: f64,
    faded: Timestamp,
}

#[derive(Clone, Copy)]
struct Waiter {
    run: RunId,
    execution: u32,
    /// The gate's number in the run's plan.
    gate: u32,
    /// Each event keeps the `maxparallel` that it started with.
    maxparallel: Option<u32>,
}

/// A run's turn at a gate.
pub(super) struct Pass {
    execution: u32,
    gate: u32,
    tasks: u32,
}

#[derive(Default)]
pub(super) struct Gates {
    /// How many tasks of each name the live servers can run at once.
    pub slots: FxHashMap<Text, u32>,
    pub servers: usize,
    /// A task has been issued for which a server may be standing idle.
    pub may_be_awaited: bool,
    gates: FxHashMap<Key, Gate>,
    /// The gates that have a line.
    crowded: BTreeSet<Key>,
    /// Those of them that may have room in this tick, once `next_pass` has been called.
    to_serve: Option<Vec<Key>>,
    ticket: u64,
}

impl Gates {
    pub fn have_lines(&self) -> bool {
        !self.crowded.is_empty()
    }

    /// Counts what a run has had reported, issues what passes freely, and puts it in line for the rest.
    pub fn visit(&mut self, run: &mut Run, tasks: &mut Vec<Task>) {
        for queue in 0..run.queues.len() {
            let node = &run.plan.nodes[run.queues[queue].limiter as usize];
            let free = match node.maxparallel {
                // A job limits its partitions itself, and substitution may give them other names.
                _ if node.rerun == Rerun::Transition => u32::MAX,
                None => FREE_PASS,
                Some(_) => 0,
            };
            self.issue(run, queue, free.saturating_sub(run.queues[queue].issued), tasks);
        }
        run.queues.retain(|queue| queue.issued > 0 || queue.is_waiting);
    }

    fn issue(&mut self, run: &mut Run, queue: usize, room: u32, tasks: &mut Vec<Task>) {
        let reported =
            run.queues[queue].counted - run.queues[queue].issued.min(run.queues[queue].counted);
        let before = run.queues[queue].issued;
        run.issue(queue, room, tasks);
        let queue = &mut run.queues[queue];
        let joins = queue.has_tasks() && !queue.is_waiting;
        if !joins && reported == 0 && queue.counted == queue.issued {
            return;
        }
        let node = &run.plan.nodes[queue.limiter as usize];
        let gate = self.gates.entry(Key::of(node)).or_default();
        gate.out = gate.out + queue.issued - std::mem::replace(&mut queue.counted, queue.issued);
        gate.recent += f64::from(reported);
        if queue.issued > before && !self.may_be_awaited {
            let ahead = gate.out - (queue.issued - before);
            // As many again as there are slots: some of those ahead may have ended unreported.
            self.may_be_awaited = self.slots.get(&node.name).is_none_or(|slots| ahead / 2 < *slots);
        }
        if joins {
            queue.is_waiting = true;
            self.ticket += 1;
            let waiter = Waiter {
                run: run.identity.id,
                execution: run.execution,
                gate: queue.limiter,
                maxparallel: node.maxparallel,
            };
            gate.line.insert((Reverse(run.request.priority), self.ticket), waiter);
            self.crowded.insert(Key::of(node));
        }
    }

    /// The next run to have its turn, until no gate has both room and a line.
    pub fn next_pass(&mut self, now: Timestamp) -> Option<(RunId, Pass)> {
        let seconds = RESERVE_SECONDS + RESERVE_SECONDS_PER_SERVER * self.servers as f64;
        let seconds = seconds.min(LONGEST_RESERVE_SECONDS);
        let to_serve = self.to_serve.get_or_insert_with(|| self.crowded.iter().cloned().collect());
        while let Some(key) = to_serve.last() {
            let gate = self.gates.entry(key.clone()).or_default();
            gate.recent *= (-(now - std::mem::replace(&mut gate.faded, now)).as_secs_f64()
                / RATE_SECONDS)
                .exp();
            let waiters = gate.line.len() as u32;
            if let Some(first) = gate.line.first_entry() {
                let width = match key {
                    Key::Permits(_) => first.get().maxparallel.unwrap_or(0).min(MOST_PERMITS),
                    Key::Window(name) => {
                        let reserve = (gate.recent * seconds / RATE_SECONDS).min(RESERVE_TASKS);
                        self.slots
                            .get(name)
                            .map_or(0, |slots| slots.saturating_add(reserve.ceil() as u32))
                    }
                };
                if gate.out < width {
                    let Waiter { run, execution, gate: number, .. } = first.remove();
                    return Some((
                        run,
                        Pass {
                            execution,
                            gate: number,
                            tasks: (width - gate.out).div_ceil(waiters),
                        },
                    ));
                }
            } else {
                self.crowded.remove(key);
            }
            to_serve.pop();
        }
        self.to_serve = None;
        None
    }

    pub fn let_through(&mut self, run: &mut Run, pass: Pass, tasks: &mut Vec<Task>) {
        // A place in line can outlive an execution, and its plan.
        if pass.execution == run.execution
            && let Ok(queue) = run.queues.binary_search_by_key(&pass.gate, |queue| queue.limiter)
        {
            run.queues[queue].is_waiting = false;
            self.issue(run, queue, pass.tasks, tasks);
        }
    }
}
