//! The controller's one transaction.

use rowcall_common::task::{Effect, Outcome, Report, Signal, Span, Task};
use rowcall_common::{RunId, Text};

use crate::packing::pack;
use crate::sql::{Existing, Phrases, Table, args};
use crate::{Lane, Part, Result, Store, Term, Topic, operator};

const SIGNALS: Table<2> = Table { name: "bt_signals", columns: ["runid", "payload"], keys: 1 };

/// Which inputs there are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pending {
    pub events: bool,
    pub commands: bool,
    pub reports: bool,
}

/// The inputs that one tick consumes, and all their effects.
#[derive(Debug, Default)]
pub struct Tick {
    /// Ids in `bt_events`.
    pub taken: Vec<i64>,
    pub filed: Vec<(i64, Lane)>,
    /// Ids in `bt_commands`, with their results.
    pub results: Vec<(i64, Text)>,
    /// Ids in `bt_taskinfos`.
    pub reports: Vec<i64>,
    /// Plans that may be new, by id.
    pub plans: Vec<(Text, String)>,
    /// Events that had ended and that a command changes.
    pub reopened: Vec<RunId>,
    /// Sub-maps that are to run again, by the beginning of their paths. They go before `parts`.
    pub dropped_scopes: Vec<(RunId, String)>,
    pub parts: Vec<Part>,
    /// Large values of sub-maps that have completed, by run and part number.
    pub released: Vec<(RunId, i64)>,
    pub tasks: Vec<Task>,
    /// Those of these attempts that are unclaimed come back as [`Outcome::Withdrawn`] reports.
    pub withdrawals: Vec<Span>,
    /// All signals now in force for each of these runs.
    pub signals: Vec<(RunId, Vec<Signal>)>,
}

impl Tick {
    pub fn is_empty(&self) -> bool {
        let inputs = self.taken.len() + self.filed.len() + self.results.len() + self.reports.len();
        inputs + self.parts.len() == 0
    }
}

impl Store {
    /// One cheap look at all three queues.
    pub async fn pending(&mut self) -> Result<Pending> {
        let sql = format!(
            "SELECT (SELECT id FROM bt_events {} WHERE lane = '' AND due = 0 ORDER BY sortkey, id LIMIT 1), \
                    (SELECT id FROM bt_commands WHERE {} ORDER BY id LIMIT 1), \
                    (SELECT id FROM bt_taskinfos ORDER BY id LIMIT 1)",
            self.dialect.by_index("bt_events_waiting"),
            operator::is_waiting(self.dialect)
        );
        let rows = self.read(&sql, &[], |row| {
            let any = |index| row.optional_int(index).map(|id| id.is_some());
            Ok(Pending { events: any(0)?, commands: any(1)?, reports: any(2)? })
        });
        Ok(rows.await?.pop().unwrap_or_default())
    }

    /// Commits the tick, or returns `false` if another controller has taken over. After an error
    /// the term is void, since nobody knows whether it committed.
    pub async fn apply_tick(&mut self, term: &mut Term, tick: Tick) -> Result<bool> {
        let mut tx = self.begin().await?;
        if !tx.renew_lease(term).await? {
            tx.roll_back().await?;
            return Ok(false);
        }
        let mut topics = Vec::new();
        tx.lock_heads(&tick.reopened).await?;
        tx.take_events(&tick.taken).await?;
        tx.file_events(&tick.filed).await?;
        tx.answer_commands(&tick.results).await?;
        tx.delete_rows("bt_taskinfos", "id", &tick.reports).await?;
        tx.add_plans(&tick.plans).await?;
        for (run, prefix) in &tick.dropped_scopes {
            tx.drop_scopes(*run, prefix).await?;
        }
        tx.write_parts(&tick.parts).await?;
        tx.release_parts(&tick.released).await?;
        tx.write_signals(&tick.signals).await?;
        if !tick.tasks.is_empty() || !tick.withdrawals.is_empty() {
            topics.push(Topic::Tasks);
        }
        tx.add_tasks(tick.tasks, &mut term.task_serial).await?;
        if !tick.withdrawals.is_empty() {
            let now = tx.database.clock().now();
            let report = |task| Report::new(task, Outcome::Withdrawn, Effect::None, now..now);
            let tasks = tx.withdraw_tasks(&tick.withdrawals).await?;
            let reports: Vec<_> = tasks.iter().map(report).collect();
            tx.add_reports("", &reports).await?;
        }
        tx.commit(&topics).await?;
        Ok(true)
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
