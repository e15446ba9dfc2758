//! The database, in memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rowcall_common::task::{AttemptRef, Effect, Outcome, Report, Signal, Task};
use rowcall_common::{NodeStatus, RunId, Text, Timestamp};
use rowcall_store::{
    Damage, Inventory, LiveStatus, RunPart, RunSummary, TableContents, Tick, UniqueRow,
};

use super::servers::effect_of_loss;
use crate::engine::{Engine, IncomingEvent, WalReplay};
use crate::plan::Plan;
use crate::run::{HeldLocks, Run, SalvagedState, StoredHead};

#[derive(Clone, Default)]
pub struct Tables {
    pub wal: BTreeMap<i64, Vec<u8>>,
    inventory: Inventory,
    /// Rows of the queue that cannot be read, and are yet to be set aside.
    pub damage: Vec<Damage>,
    pub parts: BTreeMap<(RunId, i64), RunPart>,
    plans: BTreeMap<Text, Arc<Plan>>,
    pub ready: Vec<Task>,
    pub reports: BTreeMap<i64, Report>,
    last_report: i64,
    pub signals: BTreeMap<RunId, Vec<Signal>>,
    pub uniques: HashMap<Text, UniqueRow>,
}

impl Tables {
    pub fn add_report(&mut self, report: Report) {
        self.last_report += 1;
        self.reports.insert(self.last_report, report);
    }

    pub fn commit(&mut self, tick: Tick, now: Timestamp) {
        self.reports.retain(|id, _| !tick.reports.contains(id));
        self.inventory = tick.inventory;
        self.damage.retain(|row| !tick.damage.contains(row));
        for (id, document) in tick.plans {
            self.plans
                .entry(id)
                .or_insert_with(|| Arc::new(Plan::from_document(&document).unwrap()));
        }
        for (run, prefix) in tick.dropped_scopes {
            let inside = |part: &RunPart| {
                part.scope.as_ref().is_some_and(|scope| scope.starts_with(&prefix))
            };
            self.parts.retain(|_, part| part.run != run || part.number == 0 || !inside(part));
        }
        for part in tick.parts {
            let (key, stored) = ((part.run, part.number), part.stored);
            let old = self.parts.insert(key, RunPart { stored: true, ..part });
            assert_eq!(
                old.is_some(),
                stored,
                "part {key:?} is inserted twice, or updated and missing"
            );
        }
        for row in tick.uniques.claimed {
            assert!(self.uniques.insert(row.key.clone(), row).is_none(), "a key is claimed twice");
        }
        for (eventid, run_key) in tick.uniques.freed {
            let is_of_run = |row: &UniqueRow| run_key.as_ref().is_none_or(|it| *it == row.run_key);
            self.uniques.retain(|_, row| row.eventid != eventid || !is_of_run(row));
        }
        for key in tick.released {
            self.parts.get_mut(&key).unwrap().live = None;
        }
        let has_gap = tick.damage.iter().any(|row| row.table == "bt_journal");
        tick.wal.old_rows.for_each(|id| assert!(self.wal.remove(&id).is_some() || has_gap));
        tick.wal
            .new_row
            .into_iter()
            .for_each(|(id, row)| assert!(self.wal.insert(id, row).is_none()));
        self.signals.extend(tick.signals);
        self.signals.retain(|_, signals| !signals.is_empty());
        self.ready.extend(tick.tasks);
        let wanted =
            |task: &mut Task| tick.withdrawals.iter().any(|span| span.contains(&task.id()));
        for task in self.ready.extract_if(.., wanted).collect::<Vec<_>>() {
            self.add_report(Report::new(&task, Outcome::Withdrawn, Effect::None, now..now));
        }
    }

    pub fn heads(&self) -> impl Iterator<Item = (&RunPart, &RunSummary)> {
        self.parts.values().filter_map(|part| Some((part, part.summary.as_ref()?)))
    }

    pub fn head(&self, eventid: &str) -> Option<(&RunPart, &RunSummary)> {
        self.heads().find(|(head, _)| head.eventid == eventid)
    }

    fn parts_of(&self, run: RunId) -> impl Iterator<Item = &RunPart> {
        self.parts.range((run, 0)..(run + 1, i64::MIN)).map(|(_, part)| part)
    }

    /// What a leader finds in the queue, given the attempts that have a claim.
    pub fn contents(&self, claimed: impl Iterator<Item = AttemptRef>) -> TableContents {
        let ready: Vec<_> = self.ready.iter().map(Task::id).collect();
        let reported = self.reports.values().map(|report| report.id);
        let mut attempts: Vec<_> = ready.iter().copied().chain(claimed).chain(reported).collect();
        attempts.sort_unstable();
        let (signalled, damage) = (self.signals.keys().copied().collect(), self.damage.clone());
        let effects = ["sql", "idempotent"].map(|name| (name.into(), effect_of_loss(name))).into();
        TableContents { attempts, ready, signalled, effects, damage, ..TableContents::default() }
    }

    /// A new leader's engine, with every event that has not ended. No row may have been lost.
    pub fn engine(&self, capacity: u32, seed: u64) -> Engine {
        let (engine, has_lost_events) =
            self.recover(capacity, seed, &TableContents::default(), |eventid| {
                panic!("{eventid} is unreadable")
            });
        assert!(!has_lost_events);
        engine
    }

    /// A new leader's engine after any loss of rows, and whether some events have no state left.
    pub fn recover(
        &self,
        capacity: u32,
        seed: u64,
        contents: &TableContents,
        mut incoming_event: impl FnMut(&str) -> IncomingEvent,
    ) -> (Engine, bool) {
        let mut engine = Engine::new(capacity, true, self.inventory.last_run, seed);
        let (runs, replay) = self.load_unfinished(|head| {
            let pages = self.parts.range((head.run, i64::MIN)..(head.run, 0)).count() as u32;
            let execution = head.summary.as_ref().unwrap().execution;
            let remains = SalvagedState { execution, pages, attempts: head.attempts.clone() };
            let identity = (head.run, None, head.start);
            engine.replace_unreadable(
                incoming_event(&head.eventid),
                identity,
                remains,
                "it is damaged",
            )
        });
        let lost = engine.take_over(runs, replay, Some(&self.inventory), contents);
        for (head, held) in self.ended_holders() {
            engine.locks.update(head.run, HeldLocks::into_sets(held), &[]);
        }
        (engine, lost.is_some())
    }

    /// The events that have ended, and keep locks for their lost tasks.
    pub fn ended_holders(&self) -> impl Iterator<Item = (&RunPart, Vec<HeldLocks>)> {
        let ended = self.heads().filter(|(_, summary)| summary.status.has_ended());
        let held = ended.filter_map(|(head, _)| {
            Some((head, StoredHead::read(head.clone()).ok()?.into_held_locks()))
        });
        held.filter(|(_, locks)| !locks.is_empty())
    }

    pub fn unfinished_runs(&self) -> (Vec<Run>, WalReplay) {
        self.load_unfinished(|head| panic!("{} is unreadable", head.eventid))
    }

    fn load_unfinished(&self, mut replace: impl FnMut(&RunPart) -> Run) -> (Vec<Run>, WalReplay) {
        let rows = self.wal.iter().map(|(id, entries)| (*id, Ok(entries.clone()))).collect();
        let mut replay = WalReplay::read(rows, Some(self.inventory.wal.clone()));
        let mut runs = Vec::new();
        for (head, _) in self.heads().filter(|(_, summary)| !summary.status.has_ended()) {
            runs.push(match self.try_load(head, &[]) {
                Ok(run) => replay.catch_up(run).unwrap(),
                Err(_) => replace(head),
            });
        }
        let unsaved: Vec<_> = replay
            .unsaved_starts()
            .map(|(run, it)| (run, self.plans[&it.planid].clone()))
            .collect();
        runs.extend(unsaved.into_iter().map(|(run, plan)| replay.unsaved_run(run, plan).unwrap()));
        (runs, replay)
    }

    /// The tables once `bt_runs` has caught up with the write-ahead log, or `None` if it has.
    pub fn caught_up(&self) -> Option<Self> {
        if self.wal.is_empty() {
            return None;
        }
        let (mut tables, mut tick) = (self.clone(), Tick::default());
        self.unfinished_runs().0.iter_mut().for_each(|run| run.save(&mut tick));
        tables.wal.clear();
        tables.commit(tick, Timestamp::default());
        Some(tables)
    }

    pub fn load(&self, head: &RunPart, closed_scopes: &[String]) -> Run {
        self.try_load(head, closed_scopes).unwrap()
    }

    fn try_load(&self, head: &RunPart, closed_scopes: &[String]) -> Result<Run, String> {
        let asked_for =
            |part: &RunPart| closed_scopes.iter().any(|path| part.scope.as_deref() == Some(path));
        let wanted = |part: &&RunPart| {
            part.number > 0 && (part.live == Some(LiveStatus::Needed) || asked_for(part))
        };
        let parts = self.parts_of(head.run).filter(wanted).cloned().collect();
        let stored = StoredHead::read(head.clone())?;
        let plan = stored.planid().map(|id| self.plans[id].clone());
        stored.into_run(plan, parts)
    }

    /// What `bt_nodesrunlog` shows of the run, or of one of its scopes: path and status.
    pub fn nodes(&self, run: RunId, scope: Option<&str>) -> BTreeMap<String, NodeStatus> {
        let mut all = BTreeMap::new();
        for part in
            self.parts_of(run).filter(|part| scope.is_none() || part.scope.as_deref() == scope)
        {
            let records: Vec<serde_json::Value> =
                serde_json::from_str(part.nodes.as_deref().unwrap_or("[]")).unwrap();
            for record in records {
                let Some(status) = record[2].as_str().and_then(NodeStatus::parse) else { continue };
                let path =
                    format!("{}{}", part.scope.as_ref().unwrap(), record[0].as_str().unwrap());
                let [total, done, failed] = [3, 4, 5].map(|index| record[index].as_u64().unwrap());
                assert!(done + failed <= total, "{path} counts too many: {record}");
                assert!(
                    status != NodeStatus::Completed || done == total,
                    "{path} completed early: {record}"
                );
                assert!(all.insert(path, status).is_none(), "a node is shown twice: {record}");
            }
        }
        all
    }
}
