//! `bt_tasks`: adding ready tasks, claiming them and taking them back.

use std::collections::{BTreeMap, HashSet};

use rowcall_common::exchange::{ExchangeReply, Server};
use rowcall_common::task::{AttemptRange, Task};
use rowcall_common::{RunId, Text};

use crate::packing::{self, pack_tasks, task_bytes, unpack_tasks};
use crate::sql::{Existing, Table, args, table};
use crate::{Result, Store};

const TABLE: Table<5> = table! { bt_tasks (place) name, firstrun, lastrun, payload };

/// A small claim reads and rewrites a whole row, so rows stay small.
pub(crate) const ROW_TASKS: usize = 128;

/// A claim takes no further task once it is this large, so that it fits one row.
const CLAIM_BYTES: usize = 1 << 20;

/// Each report of a task rewrites what is left of its claim, so long waits come in small claims.
const CLAIM_WEIGHTLESS: usize = 512;

/// A row's `place` is its priority, highest first, above a serial number of this many bits.
const SERIAL_BITS: u32 = 42;
const HIGHEST_PRIORITY: i32 = 1_000_000;

fn place(priority: i32, serial: i64) -> i64 {
    let rank = HIGHEST_PRIORITY - priority.clamp(-HIGHEST_PRIORITY, HIGHEST_PRIORITY);
    i64::from(rank) << SERIAL_BITS | serial
}

/// The lowest `place` that has the same priority as this one.
pub(crate) fn first_of_priority(place: i64) -> i64 {
    place >> SERIAL_BITS << SERIAL_BITS
}

/// Selects the rows that have one of these names and a `place` below `before`.
struct RowFilter<'a> {
    names: Vec<&'a str>,
    before: i64,
}

impl<'a> RowFilter<'a> {
    fn all(server: &'a Server) -> Self {
        Self { names: names(server), before: i64::MAX }
    }

    /// What a full server may still take: alerts, which have the highest priority, and waits.
    fn weightless(server: &'a Server) -> impl Iterator<Item = Self> {
        let alerts = Self { names: names(server), before: place(HIGHEST_PRIORITY - 1, 0) };
        let waits =
            Self { names: server.weightless.iter().map(Text::as_str).collect(), before: i64::MAX };
        [alerts, waits].into_iter().filter(|filter| !filter.names.is_empty())
    }
}

pub(crate) fn names(server: &Server) -> Vec<&str> {
    server.catalog.keys().map(Text::as_str).collect()
}

pub(crate) struct ReadyRow {
    priority: i32,
    name: Text,
    /// The lowest and the highest run id among the tasks.
    runs: (Option<RunId>, Option<RunId>),
    payload: Vec<u8>,
}

pub(crate) fn pack(tasks: Vec<Task>, max_tasks: Option<usize>) -> Vec<ReadyRow> {
    let mut queues = BTreeMap::<(Text, i32), Vec<Task>>::new();
    for task in tasks {
        queues.entry((task.work.queue_name(), task.work.priority)).or_default().push(task);
    }
    let max_tasks = max_tasks.unwrap_or(ROW_TASKS).clamp(1, ROW_TASKS);
    let mut rows = Vec::new();
    for ((name, priority), queue) in queues {
        for tasks in packing::rows(&queue, max_tasks, task_bytes) {
            let runs = tasks.iter().map(|task| task.work.node.run);
            let runs = (runs.clone().min(), runs.max());
            let (name, payload) = (name.clone(), pack_tasks(tasks));
            rows.push(ReadyRow { priority, name, runs, payload });
        }
    }
    rows
}

/// What remains of the locked rows that tasks were taken from.
#[derive(Default)]
struct Remainders {
    emptied: Vec<i64>,
    shortened: Vec<(i64, Vec<u8>)>,
}

impl Remainders {
    fn note(&mut self, place: i64, before: usize, left: &[Task]) {
        if left.is_empty() {
            self.emptied.push(place);
        } else if left.len() < before {
            self.shortened.push((place, pack_tasks(left)));
        }
    }

    async fn write(self, store: &mut Store) -> Result<()> {
        store.delete_rows(TABLE.name, "place", &self.emptied).await?;
        for (place, payload) in &self.shortened {
            let sql = "UPDATE bt_tasks SET payload = ? WHERE place = ?";
            store.write(sql, &args![payload, *place]).await?;
        }
        Ok(())
    }
}

/// One server's claim, as it grows.
pub(crate) struct Claim<'a> {
    server: &'a Server,
    halted: HashSet<RunId>,
    free: u32,
    bytes: usize,
    weightless: usize,
    /// The claim takes no more tasks.
    pub full: bool,
    pub granted: ExchangeReply,
}

impl<'a> Claim<'a> {
    pub fn new(server: &'a Server, free: u32, halted: HashSet<RunId>) -> Self {
        let (bytes, weightless, full, granted) = Default::default();
        Self { server, halted, free, bytes, weightless, full, granted }
    }

    /// Takes what it can of a row's tasks, and returns the others.
    pub fn take_from(&mut self, tasks: Vec<Task>) -> Vec<Task> {
        tasks.into_iter().filter_map(|task| self.offer(task)).collect()
    }

    /// Gives the task back if it is not taken.
    fn offer(&mut self, task: Task) -> Option<Task> {
        let is_other_event =
            self.server.only_event.as_ref().is_some_and(|only| *only != task.work.eventid);
        if self.full || is_other_event || self.halted.contains(&task.work.node.run) {
            return Some(task);
        }
        let weight = self.server.weight_of(&task);
        if weight > self.free {
            // No task with a weight may overtake one that does not fit, which would then starve.
            if std::mem::take(&mut self.free) > 0 {
                (self.granted.blocked, self.full) = (true, true);
            }
            return Some(task);
        }
        self.bytes += task_bytes(self.granted.tasks.last(), &task);
        if self.bytes > CLAIM_BYTES && !self.granted.tasks.is_empty() {
            self.full = true;
            return Some(task);
        }
        self.free -= weight;
        self.weightless += usize::from(weight == 0);
        self.full = if weight == 0 { self.weightless >= CLAIM_WEIGHTLESS } else { self.free == 0 };
        self.granted.tasks.push(task);
        None
    }
}

impl Store {
    /// Whether any ready task is one that the server could take with this much capacity free.
    /// It takes no lock.
    pub async fn has_tasks_for(&mut self, server: &Server, free: u32) -> Result<bool> {
        if free > 0 && !server.catalog.is_empty() {
            let query = self.queue_head.query(self.phrases, server);
            let rows = self.fetch(&query.sql, &query.args()).await?;
            let first = self.queue_head.read(&query, &rows)?;
            self.queue_head.remember(server, &first);
            return Ok(first.first_place().is_some());
        }
        for RowFilter { names, before } in RowFilter::weightless(server) {
            let sql =
                "SELECT place FROM bt_tasks WHERE name IN (?) AND place < ? ORDER BY place LIMIT 1";
            if self.number(sql, &args![&names[..], before]).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) async fn last_task_serial(&mut self) -> Result<i64> {
        let sql = format!("SELECT MAX(place % {}) FROM bt_tasks", 1_i64 << SERIAL_BITS);
        Ok(self.number(&sql, &[]).await?.unwrap_or(0))
    }

    /// Inserts the rows with the serial numbers after `serial`, and advances it.
    pub(crate) async fn add_tasks(&mut self, rows: &[ReadyRow], serial: &mut i64) -> Result<()> {
        let rows: Vec<_> = (*serial + 1..)
            .zip(rows)
            .map(|(serial, row)| {
                args![place(row.priority, serial), &row.name, row.runs.0, row.runs.1, &row.payload]
            })
            .collect();
        *serial += rows.len() as i64;
        self.write_rows(&TABLE, Existing::Never, &rows).await
    }

    /// Locks the first rows for the server, and takes out the tasks that it can start now.
    pub(crate) async fn claim_tasks(
        &mut self,
        server: &Server,
        free: u32,
    ) -> Result<ExchangeReply> {
        self.queue_head.forget();
        let query = self.queue_head.query(self.phrases, server);
        let rows = self.fetch_after_writes(&query.sql, &query.args()).await?;
        let head = self.queue_head.read(&query, &rows)?;
        let Some(first) = head.first_place() else { return Ok(ExchangeReply::default()) };
        let halted = if head.is_halting { self.halted_runs().await? } else { HashSet::new() };
        let mut claim = Claim::new(server, free, halted);
        if free > 0 {
            self.claim_within(&RowFilter::all(server), first, &mut claim).await?;
        }
        if free == 0 || claim.granted.blocked {
            claim.full = false;
            for filter in RowFilter::weightless(server) {
                self.claim_within(&filter, first, &mut claim).await?;
            }
        }
        Ok(claim.granted)
    }

    async fn claim_within(
        &mut self,
        filter: &RowFilter<'_>,
        first: i64,
        claim: &mut Claim<'_>,
    ) -> Result<()> {
        let mut remainders = Remainders::default();
        let sql = format!(
            "SELECT place, payload FROM bt_tasks WHERE name IN (?) AND place > ? AND place < ? \
             ORDER BY place LIMIT ? {}",
            self.phrases.skip_locked(true)
        );
        let mut after = first - 1;
        let mut limit = claim.free.div_ceil(ROW_TASKS as u32).min(64) + 1;
        while !claim.full && after < filter.before {
            let rows =
                self.fetch(&sql, &args![&filter.names[..], after, filter.before, limit]).await?;
            for row in &rows {
                if claim.full {
                    break;
                }
                after = row.int(0)?;
                // The leader sets a damaged row aside.
                let Ok(tasks) = unpack_tasks(TABLE.name, row.bytes(1)?) else { continue };
                let before = tasks.len();
                remainders.note(after, before, &claim.take_from(tasks));
            }
            if rows.len() < limit as usize {
                break;
            }
            limit = (limit * 4).min(256);
        }
        remainders.write(self).await
    }

    /// Removes those of the attempts that are still unclaimed, and returns them.
    pub(crate) async fn withdraw_tasks(&mut self, spans: &[AttemptRange]) -> Result<Vec<Task>> {
        let mut by_run = BTreeMap::<RunId, Vec<&AttemptRange>>::new();
        for span in spans {
            by_run.entry(span.node.run).or_default().push(span);
        }
        let sql = "SELECT place, firstrun, lastrun FROM bt_tasks";
        let rows = self.read(sql, &[], |row| Ok((row.int(0)?, row.int(1)?..=row.int(2)?))).await?;
        let places: Vec<i64> = rows
            .into_iter()
            .filter_map(|(place, runs)| by_run.range(runs).next().map(|_| place))
            .collect();
        let sql = format!(
            "SELECT place, payload FROM bt_tasks {} WHERE place IN (?) ORDER BY place {}",
            self.phrases.by_index("PRIMARY"),
            self.phrases.for_update
        );
        let wanted = |task: &Task| {
            let spans = by_run.get(&task.work.node.run);
            spans.is_some_and(|spans| spans.iter().any(|span| span.contains(&task.id())))
        };
        let mut withdrawn = Vec::new();
        let mut remainders = Remainders::default();
        for places in places.chunks(256) {
            for row in self.fetch(&sql, &args![places]).await? {
                let Ok(mut tasks) = unpack_tasks(TABLE.name, row.bytes(1)?) else { continue };
                let before = tasks.len();
                withdrawn.extend(tasks.extract_if(.., |task| wanted(task)));
                remainders.note(row.int(0)?, before, &tasks);
            }
        }
        remainders.write(self).await?;
        Ok(withdrawn)
    }
}
