//! A tick: the transaction in which the leader commits a batch of its work.

use rowcall_common::counters::Counters;
use rowcall_common::task::{AttemptRange, Effect, Outcome, Report, Signal, Task};
use rowcall_common::{RunId, Text};

use crate::packing::pack;
use crate::sql::{Existing, Table, args, table};
use crate::values::Values;
use crate::{
    Damage, Inventory, PeriodicWrites, Result, RunPart, Store, Term, Topic, UniqueWrites,
    WaitQueue, WalChange,
};
use crate::{outcomes, tasks};

const SIGNALS: Table<2> = table! { bt_signals (runid) payload };

/// The inputs that one tick consumes, and all their effects.
#[derive(Debug, Default)]
pub struct Tick {
    /// The ids of the rows of `bt_events` that the tick takes.
    pub taken: Vec<i64>,
    /// The ids of events that move to another wait queue.
    pub moved: Vec<(i64, WaitQueue)>,
    /// Ids in `bt_commands`, with their results.
    pub results: Vec<(i64, Text)>,
    /// Ids in `bt_taskinfos`.
    pub reports: Vec<i64>,
    /// Plans that may be new, by id.
    pub plans: Vec<(Text, String)>,
    /// Events that had ended and that a command changes.
    pub reopened: Vec<RunId>,
    /// The path prefixes of sub-maps that will run again. They are deleted before `parts` is
    /// written.
    pub dropped_scopes: Vec<(RunId, String)>,
    /// The parts of one run must be adjacent.
    pub parts: Vec<RunPart>,
    pub wal: WalChange,
    /// Whether to keep the outcomes of ended events for the broker.
    pub publishes: bool,
    /// Large values of sub-maps that have completed, by run and part number.
    pub released: Vec<(RunId, i64)>,
    pub tasks: Vec<Task>,
    /// Whether to wake the task servers, since one may be idle. A busy server polls by itself.
    pub is_urgent: bool,
    /// The most tasks that a row should hold, if that is less than a row can.
    pub row_tasks: Option<usize>,
    /// Those of these attempts that are unclaimed come back as [`Outcome::Withdrawn`] reports.
    pub withdrawals: Vec<AttemptRange>,
    /// All signals now in force for each of these runs.
    pub signals: Vec<(RunId, Vec<Signal>)>,
    pub periodic: PeriodicWrites,
    pub uniques: UniqueWrites,
    /// Damaged rows, which are set aside before anything else is written.
    pub damage: Vec<Damage>,
    /// Runs that have ended, and still have rows in `bt_values`.
    pub unused_values: Vec<RunId>,
    pub inventory: Inventory,
    /// The counts of what has ended, which [`Store::write_counters`] writes later.
    pub counts: Counters,
}

impl Tick {
    pub fn is_empty(&self) -> bool {
        let inputs = self.taken.len() + self.moved.len() + self.results.len() + self.reports.len();
        let repairs =
            self.damage.len() + self.withdrawals.len() + self.signals.len() + self.plans.len();
        inputs + repairs + self.parts.len() + self.unused_values.len() == 0
            && self.wal.is_empty()
            && self.periodic.is_empty()
            && !self.is_urgent
    }
}

/// A tick whose rows are serialized already, so that no transaction waits for that.
pub struct PackedTick {
    tick: Tick,
    ready: Vec<tasks::ReadyRow>,
    values: Values,
    ended: Vec<Vec<u8>>,
}

impl From<Tick> for PackedTick {
    fn from(mut tick: Tick) -> Self {
        let ended = if tick.publishes { outcomes::rows_of(&tick.parts) } else { Vec::new() };
        tick.wal = std::mem::take(&mut tick.wal).packed();
        let values = Values::extract(&mut tick.tasks);
        let ready = tasks::pack(std::mem::take(&mut tick.tasks), tick.row_tasks);
        Self { tick, ready, values, ended }
    }
}

impl Store {
    /// Commits the tick. After an error the term is void, since nobody knows whether it committed.
    pub async fn apply_tick(&mut self, term: &mut Term, packed: &PackedTick) -> Result<()> {
        let PackedTick { tick, ready, values, ended } = packed;
        term.inventory = Some(tick.inventory.clone());
        let mut tx = self.begin().await?;
        tx.renew_lease(term).await?;
        let mut topics = Vec::new();
        tx.set_damage_aside(&tick.damage).await?;
        tx.lock_heads(&tick.reopened).await?;
        tx.take_events(&tick.taken).await?;
        tx.move_events(&tick.moved).await?;
        tx.answer_commands(&tick.results).await?;
        tx.write_periodic(&tick.periodic).await?;
        tx.delete_rows("bt_taskinfos", "id", &tick.reports).await?;
        tx.add_plans(&tick.plans).await?;
        for (run, prefix) in &tick.dropped_scopes {
            tx.drop_scopes(*run, prefix).await?;
        }
        tx.write_parts(&tick.parts).await?;
        tx.write_uniques(&tick.uniques).await?;
        tx.write_wal(&tick.wal).await?;
        tx.release_parts(&tick.released).await?;
        tx.write_signals(&tick.signals).await?;
        if tick.is_urgent || !tick.withdrawals.is_empty() {
            topics.push(Topic::Tasks);
        }
        tx.delete_values(&tick.unused_values).await?;
        tx.add_values(values).await?;
        tx.add_tasks(ready, &mut term.task_serial).await?;
        tx.add_outcomes(ended).await?;
        if !tick.withdrawals.is_empty() {
            let now = tx.database.clock().now();
            let report = |task| Report::new(task, Outcome::Withdrawn, Effect::None, now..now);
            let tasks = tx.withdraw_tasks(&tick.withdrawals).await?;
            let reports: Vec<_> = tasks.iter().map(report).collect();
            tx.add_reports("", &reports).await?;
        }
        tx.commit(&topics).await?;
        if !ended.is_empty() {
            self.database.wakeups.wake(Topic::Outcomes);
        }
        self.database.unwritten_counts().add(&tick.counts);
        Ok(())
    }

    async fn write_signals(&mut self, signals: &[(RunId, Vec<Signal>)]) -> Result<()> {
        let (cleared, raised): (Vec<_>, Vec<_>) =
            signals.iter().partition(|(_, all)| all.is_empty());
        let cleared: Vec<_> = cleared.iter().map(|(run, _)| *run).collect();
        self.delete_rows(SIGNALS.name, "runid", &cleared).await?;
        let packed: Vec<_> = raised.iter().map(|(run, all)| (*run, pack(all))).collect();
        let rows: Vec<_> = packed.iter().map(|(run, payload)| args![*run, payload]).collect();
        self.write_rows(&SIGNALS, Existing::Replace, &rows).await
    }
}
