//! Rows are deleted and damaged, and the clock steps.
//!
//! The controller then knows less than has happened, so the checks here rest on what the task servers
//! really did: nothing that has completed runs again unasked, and nothing shows as completed that has not.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use fastrand::Rng;
use rowcall_common::operator::{Command, Verb};
use rowcall_common::task::{AttemptRef, Mode, Outcome, Report, Task};
use rowcall_common::{EventStatus, NodeStatus, RunId, Text, Timestamp};
use rowcall_store::{Damage, LiveStatus};

use super::maps::{Body, Maps};
use super::tables::Tables;
use crate::engine::Engine;

#[derive(Default)]
pub struct Losses {
    /// Running attempts whose row in `bt_claims` is gone.
    pub unclaimed: BTreeSet<AttemptRef>,
    /// How many rows have been deleted or damaged.
    pub count: u64,
    events: BTreeMap<RunId, Text>,
    /// Attempts that began after the last command for their event that may run work again.
    fresh: BTreeMap<AttemptRef, Text>,
    /// By event and path, the completed attempts that must not be repeated without such a command.
    protected: BTreeMap<(Text, String), AttemptRef>,
    /// By event and path, the nodes of which a task has ever completed.
    completed: BTreeSet<(Text, Text)>,
}

impl Losses {
    /// Deletes or damages one row, or steps the clock. Some of these need a takeover, and so drop
    /// the engine.
    pub fn inflict(
        &mut self,
        random: &mut Rng,
        tables: &mut Tables,
        running: &[Task],
        engine: &mut Option<Engine>,
        now: &mut Timestamp,
    ) {
        let damages = random.bool();
        let table = match random.u32(..8) {
            0 => random.choice(0..tables.ready.len()).map(|at| {
                tables.ready.remove(at);
                "bt_tasks"
            }),
            1 => random.choice(tables.reports.keys().copied().collect::<Vec<_>>()).map(|id| {
                let report = tables.reports.remove(&id).unwrap();
                // A task whose report is deleted is lost, and `maxattempts` may run it again.
                self.protected.retain(|_, attempt| damages || *attempt != report.id);
                "bt_taskinfos"
            }),
            2 => random.choice(running).map(|task| {
                self.unclaimed.insert(task.id());
                "bt_claims"
            }),
            3 => tables.signals.pop_first().map(|_| "bt_signals"),
            4 | 5 => {
                let rows: Vec<_> = tables.wal.keys().copied().collect();
                let Some(&row) = random.choice(&rows) else { return };
                match (damages, random.bool()) {
                    (true, _) => tables.wal.get_mut(&row).unwrap().push(0xff),
                    (false, true) => drop(tables.wal.remove(&row)),
                    (false, false) => tables.wal.clear(),
                }
                (*engine, self.count) = (None, self.count + 1);
                None
            }
            6 => {
                let unfinished = |run| {
                    tables
                        .parts
                        .get(&(run, 0))
                        .is_some_and(|it| it.live == Some(LiveStatus::Unfinished))
                };
                let open = tables
                    .parts
                    .iter()
                    .filter(|(key, part)| part.live.is_some() && unfinished(key.0));
                let Some((run, number)) =
                    random.choice(open.map(|(key, _)| *key).collect::<Vec<_>>())
                else {
                    return;
                };
                match (number, damages) {
                    (0, true) => {
                        tables.parts.get_mut(&(run, 0)).unwrap().state = Some("{".to_owned())
                    }
                    (0, false) => tables.parts.retain(|key, _| key.0 != run),
                    _ => drop(tables.parts.remove(&(run, number))),
                }
                (*engine, self.count) = (None, self.count + 1);
                None
            }
            _ => {
                let step = TimeDelta::seconds(random.i64(-300..300));
                *now = Timestamp(now.0 + step.num_seconds() * 1_000_000);
                engine.iter_mut().for_each(|engine| engine.follow_clock_step(step));
                None
            }
        };
        self.count += u64::from(table.is_some());
        let damage = |table| Damage::numbered(table, ("id", 0), "it is cut short", &[]);
        tables.damage.extend(table.filter(|_| damages).map(damage));
    }

    pub fn accepted(&mut self, command: &Command) {
        use Verb::{Restart, Resume, Retry, Stop};
        if matches!(Verb::parse(&command.command), Some(Restart | Resume | Retry | Stop)) {
            self.fresh.retain(|_, eventid| *eventid != command.eventid);
            self.protected.retain(|(eventid, _), _| *eventid != command.eventid);
        }
    }

    pub fn claimed(&mut self, task: &Task) {
        let (eventid, path) = (&task.work.eventid, task.path());
        let owner = self.events.entry(task.work.node.run).or_insert_with(|| eventid.clone());
        assert_eq!(owner, eventid, "two events have one run id");
        let repeats = self.protected.contains_key(&(eventid.clone(), path.clone()));
        assert!(
            !repeats || task.spec.mode == Mode::Settle,
            "{path} has completed, and runs again unasked"
        );
        self.fresh.insert(task.id(), eventid.clone());
    }

    pub fn reported(&mut self, task: &Task, report: &Report) {
        let (eventid, id) = (&task.work.eventid, task.id());
        let is_known = self.fresh.remove(&id).is_some() & !self.unclaimed.remove(&id);
        if report.outcome == Outcome::Completed {
            self.completed.insert((eventid.clone(), task.work.path.clone()));
            // Another attempt at a `sql` task only reads its commit record.
            if is_known && task.work.name != "sql" {
                self.protected.insert((eventid.clone(), task.path()), id);
            }
        }
    }

    /// Checks that every task which a completed event shows as completed has really completed.
    pub fn check(&self, tables: &Tables, maps: &Maps) {
        for (head, _) in tables.heads().filter(|(_, it)| it.status == EventStatus::Completed) {
            for (path, status) in tables.nodes(head.run, None) {
                let step = maps.at(0, &path).1;
                let is_single = matches!(step.body, Body::Task(_)) && step.splitby.is_none();
                let has_run =
                    self.completed.contains(&(head.eventid.clone(), path.as_str().into()));
                assert!(
                    has_run || !is_single || status != NodeStatus::Completed,
                    "{path} never ran"
                );
            }
        }
    }
}
