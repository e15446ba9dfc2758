//! Whose turn it is at each lock.
//!
//! A request joins the queues of all its locks at once, and is granted when it is at the front of
//! them all. So locks are taken together, and no later request overtakes it for good. Nothing here is
//! stored: each run stores what it holds, and asks again after a takeover.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::{RunId, Text};
use rustc_hash::FxHashMap;

use crate::run::{Holder, LockSet};

/// A lock's name, after the holder that has taken it for the steps inside it, if there is one.
type LockId = (Option<(RunId, Holder)>, Text);

/// A request's place in the order of all requests.
type Ticket = u64;

#[derive(Default)]
struct Lock {
    holders: u32,
    queue: BTreeSet<Ticket>,
}

#[derive(Default)]
struct RunLocks {
    held: BTreeMap<Holder, LockSet>,
    requests: BTreeMap<Holder, Ticket>,
}

#[derive(Default)]
pub(crate) struct Locks {
    /// The rows of `bt_locks`. Any other lock has one holder.
    limits: FxHashMap<Text, u32>,
    locks: BTreeMap<LockId, Lock>,
    runs: FxHashMap<RunId, RunLocks>,
    requests: FxHashMap<Ticket, (RunId, LockSet)>,
    last_ticket: Ticket,
    /// The locks at which a request may have come to the front.
    changed: BTreeSet<LockId>,
}

fn ids(run: RunId, set: &LockSet) -> impl Iterator<Item = LockId> {
    set.names.iter().map(move |name| (set.within.map(|holder| (run, holder)), name.clone()))
}

impl Locks {
    /// Whether any lock is held or asked for.
    pub fn is_in_use(&self) -> bool {
        !self.runs.is_empty()
    }

    pub fn knows(&self, run: RunId) -> bool {
        self.is_in_use() && self.runs.contains_key(&run)
    }

    pub fn set_limits(&mut self, limits: FxHashMap<Text, u32>) {
        if std::mem::replace(&mut self.limits, limits) != self.limits {
            self.changed.extend(self.locks.keys().cloned());
        }
    }

    fn change(&mut self, run: RunId, set: &LockSet, change: impl Fn(&mut Lock)) {
        for id in ids(run, set) {
            let lock = self.locks.entry(id.clone()).or_default();
            change(lock);
            if !lock.queue.is_empty() {
                self.changed.insert(id);
            } else if lock.holders == 0 {
                self.locks.remove(&id);
            }
        }
    }

    /// Takes note of all that a run holds and asks for now. A request that stays keeps its place.
    pub fn update(&mut self, run: RunId, held: Vec<LockSet>, wanted: &[LockSet]) {
        let RunLocks { held: before, mut requests } = self.runs.remove(&run).unwrap_or_default();
        let held: BTreeMap<_, _> = held.into_iter().map(|set| (set.holder, set)).collect();
        for set in before.values().filter(|set| held.get(&set.holder) != Some(set)) {
            self.change(run, set, |lock| lock.holders -= 1);
        }
        for set in held.values().filter(|set| before.get(&set.holder) != Some(set)) {
            self.change(run, set, |lock| lock.holders += 1);
        }
        let mut kept = BTreeMap::new();
        for set in wanted {
            let ticket =
                requests.get(&set.holder).filter(|it| self.requests[it].1 == *set).copied();
            let ticket = ticket
                .inspect(|_| _ = requests.remove(&set.holder))
                .unwrap_or_else(|| self.enqueue(run, set));
            kept.insert(set.holder, ticket);
        }
        requests.into_values().for_each(|ticket| drop(self.dequeue(ticket)));
        if !held.is_empty() || !kept.is_empty() {
            self.runs.insert(run, RunLocks { held, requests: kept });
        }
    }

    fn enqueue(&mut self, run: RunId, set: &LockSet) -> Ticket {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        self.change(run, set, |lock| _ = lock.queue.insert(ticket));
        self.requests.insert(ticket, (run, set.clone()));
        ticket
    }

    fn dequeue(&mut self, ticket: Ticket) -> Option<(RunId, LockSet)> {
        let (run, set) = self.requests.remove(&ticket)?;
        self.change(run, &set, |lock| _ = lock.queue.remove(&ticket));
        Some((run, set))
    }

    /// The requests at the front of a lock's queue, as many as the lock has room for.
    fn front(&self, id: &LockId) -> impl Iterator<Item = Ticket> + use<'_> {
        let limit = if id.0.is_none() { self.limits.get(&id.1).copied() } else { None };
        let lock = self.locks.get(id);
        let room = limit.unwrap_or(1).saturating_sub(lock.map_or(0, |it| it.holders));
        lock.into_iter().flat_map(|it| &it.queue).take(room as usize).copied()
    }

    /// Grants one request whose turn it is.
    pub fn next_grant(&mut self) -> Option<(RunId, LockSet)> {
        while let Some(id) = self.changed.pop_first() {
            let is_due = |ticket: &Ticket| {
                let (run, set) = &self.requests[ticket];
                ids(*run, set).all(|id| self.front(&id).any(|it| it == *ticket))
            };
            let Some(ticket) = self.front(&id).find(is_due) else { continue };
            let (run, set) = self.dequeue(ticket)?;
            self.change(run, &set, |lock| lock.holders += 1);
            let of_run = self.runs.entry(run).or_default();
            of_run.requests.remove(&set.holder);
            of_run.held.insert(set.holder, set.clone());
            return Some((run, set));
        }
        None
    }
}
