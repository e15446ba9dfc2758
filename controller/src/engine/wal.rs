//! The write-ahead log, `bt_journal`: under load, a tick commits what happened to a run instead of
//! the run's state.
//!
//! A row of `bt_runs` costs many times what a report does, and a short event would rewrite it for
//! each of its steps. So a large tick only logs its inputs and the tasks that it issued. A run is
//! saved when it ends, when anything unusual happens to it, when the load ends, or after 1 second.
//! A new leader replays the log on top of the saved runs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::task::{Report, Task};
use rowcall_common::{Params, RunId, Text, Timestamp};
use rowcall_store::{Damage, WalChange};
use serde::{Deserialize, Serialize};

use super::IncomingEvent;
use crate::plan::Plan;
use crate::run::{Identity, Request, Run};

/// How far `bt_runs` may lag behind.
const LONGEST_LAG: Duration = Duration::from_secs(1);

/// After this long without a change, the load counts as over and all runs are saved.
const IDLE_TIME: Duration = Duration::from_millis(50);

/// A run that exceeds these in one tick, as a split does, is cheaper to save than to log. Each step
/// of its map allows 2 more entries.
const MAX_ENTRIES: u32 = 64;
const MAX_VALUE_BYTES: usize = 1024;

/// A run with more changed pages of nodes is saved, so that large maps do not all fall due at once.
const MAX_PAGES: usize = 24;

/// This is a stored format, and so is how a run reacts to each entry: see docs/stored-data.md.
#[derive(Serialize, Deserialize)]
enum WalEntry<'a> {
    /// `bt_runs` includes all earlier entries of this run.
    Saved,
    Started(Box<RunStart>),
    Reported {
        server: Cow<'a, str>,
        report: Cow<'a, Report>,
        logs_success: bool,
        now: Timestamp,
    },
    Advanced(Timestamp),
    Issued {
        node: u32,
        tasks: u32,
    },
}

/// The start of an event that was admitted as soon as it was taken.
#[derive(Serialize, Deserialize)]
pub(crate) struct RunStart {
    pub eventid: Text,
    pub planid: Text,
    salt: u64,
    start: Timestamp,
    params: Params,
    weight: u32,
    priority: i32,
    runat: Option<Timestamp>,
    since: Option<Timestamp>,
    is_late: bool,
}

/// What the log holds of one run.
#[derive(Clone, Copy, Default)]
pub(crate) struct WalState {
    /// Whether the log has everything that has happened to the run in this tick.
    is_complete: bool,
    /// The number of the run's entries in this tick.
    entries: u32,
    max_entries: u32,
    /// The first row with entries that `bt_runs` lacks.
    first_row: Option<i64>,
}

impl WalState {
    /// The state of a run that has no unsaved changes.
    fn of(run: &Run) -> Self {
        let max_entries = MAX_ENTRIES + 2 * run.plan.root().relations.len() as u32;
        Self { is_complete: run.is_flat(), max_entries, ..Self::default() }
    }

    /// Notes a change that the log cannot record.
    pub fn demand_save(&mut self) {
        self.is_complete = false;
    }
}

#[derive(Default)]
pub(crate) struct WalWriter {
    /// Makes the next tick save every run that lags.
    pub must_flush: bool,
    /// The simulation sets this, so that small ticks use the log too.
    pub logs_every_tick: bool,
    /// This tick's entries.
    entries: Vec<u8>,
    /// Each lagging run with its time and first row, oldest first. Some may have been saved since.
    lagging: VecDeque<(Timestamp, RunId, i64)>,
    /// The ids of the rows in the table. Those of an earlier leader are deleted by the next tick.
    pub rows: Range<i64>,
    last_change: Timestamp,
}

/// Compares in both directions, because a clock may be set back.
fn is_apart(a: Timestamp, b: Timestamp, time: Duration) -> bool {
    (a - b).max(b - a) >= time
}

impl WalWriter {
    fn write(&mut self, run: RunId, entry: &WalEntry<'_>) {
        let entries = std::mem::take(&mut self.entries);
        self.entries =
            postcard::to_extend(&(run, entry), entries).expect("writing to memory cannot fail");
    }

    fn note(&mut self, run: RunId, wal_state: &mut WalState, entry: &WalEntry<'_>) {
        wal_state.is_complete &= wal_state.entries < wal_state.max_entries;
        if wal_state.is_complete {
            wal_state.entries += 1;
            self.write(run, entry);
        }
    }

    /// Logs the start of a run, and returns its log state.
    pub fn note_start(
        &mut self,
        run: &Run,
        (since, is_late): (Option<Timestamp>, bool),
    ) -> WalState {
        let (Identity { id, eventid, salt, start }, request) = (&run.identity, &run.request);
        let mut wal_state = WalState::of(run);
        wal_state.is_complete &= request.params().bytes() <= MAX_VALUE_BYTES;
        if wal_state.is_complete {
            let run_start = RunStart {
                eventid: eventid.clone(),
                planid: run.plan.id.clone(),
                salt: *salt,
                start: *start,
                params: request.params().clone(),
                weight: request.weight,
                priority: request.priority,
                runat: request.runat,
                since,
                is_late,
            };
            self.note(*id, &mut wal_state, &WalEntry::Started(Box::new(run_start)));
        }
        wal_state
    }

    pub fn note_report(
        &mut self,
        wal_state: &mut WalState,
        server: &str,
        report: &Report,
        logs_success: bool,
        now: Timestamp,
    ) {
        wal_state.is_complete &= report.outputs.bytes() <= MAX_VALUE_BYTES;
        let entry = WalEntry::Reported {
            server: server.into(),
            report: Cow::Borrowed(report),
            logs_success,
            now,
        };
        self.note(report.id.node.run, wal_state, &entry);
    }

    pub fn note_advance(&mut self, run: RunId, wal_state: &mut WalState, now: Timestamp) {
        self.note(run, wal_state, &WalEntry::Advanced(now));
    }

    pub fn note_issue(&mut self, wal_state: &mut WalState, tasks: &[Task]) {
        for alike in tasks.chunk_by(Task::shares_work) {
            let node = alike[0].work.node;
            let entry = WalEntry::Issued { node: node.node, tasks: alike.len() as u32 };
            self.note(node.run, wal_state, &entry);
        }
    }

    /// Whether nothing has changed for so long that all runs should be saved.
    pub fn is_idle(&mut self, changed_runs: usize, now: Timestamp) -> bool {
        if changed_runs > 0 {
            self.last_change = now;
        }
        is_apart(now, self.last_change, IDLE_TIME)
    }

    /// Decides whether saving a run that this tick has changed can be put off.
    pub fn defers(&mut self, run: &Run, wal_state: &mut WalState, now: Timestamp) -> bool {
        if !wal_state.is_complete || !run.can_wait() || run.changed_pages() > MAX_PAGES {
            return false;
        }
        if wal_state.first_row.is_none() && wal_state.entries > 0 {
            wal_state.first_row = Some(self.rows.end);
            self.lagging.push_back((now, run.identity.id, self.rows.end));
        }
        wal_state.entries = 0;
        true
    }

    pub fn note_saved(&mut self, run: &Run, wal_state: &mut WalState) {
        if wal_state.entries > 0 || wal_state.first_row.is_some() {
            self.write(run.identity.id, &WalEntry::Saved);
        }
        *wal_state = WalState::of(run);
    }

    /// The next run that has lagged too long or, with `all`, that lags at all.
    pub fn next_overdue<'a>(
        &mut self,
        state_of: impl Fn(RunId) -> Option<&'a WalState>,
        all: bool,
        now: Timestamp,
    ) -> Option<RunId> {
        loop {
            let &(since, run, row) = self.lagging.front()?;
            let lags = state_of(run).is_some_and(|it| it.first_row == Some(row));
            if lags && !all && !is_apart(now, since, LONGEST_LAG) {
                return None;
            }
            self.lagging.pop_front();
            if lags {
                return Some(run);
            }
        }
    }

    /// Rows are deleted oldest first, so no entry outlives the `Saved` entry that covers it.
    pub fn finish_tick(&mut self) -> WalChange {
        let kept = self.lagging.front().map_or(self.rows.end, |(.., row)| *row);
        let old_rows = std::mem::replace(&mut self.rows.start, kept)..kept;
        let is_needed = !self.lagging.is_empty() && !self.entries.is_empty();
        let new_row = is_needed.then(|| (self.rows.end, self.entries.clone()));
        self.rows.end += i64::from(is_needed);
        self.entries.clear();
        WalChange { new_row, old_rows }
    }
}

/// The log as it is read back: what has happened to each run since it was saved.
#[derive(Default)]
pub(crate) struct WalReplay {
    pub rows: Range<i64>,
    runs: BTreeMap<RunId, Vec<WalEntry<'static>>>,
    /// The rows to set aside.
    pub damage: Vec<Damage>,
    /// The last row that is missing or damaged. It may have said that a run was saved, so neither
    /// earlier entries nor later ones that build on them can be replayed.
    pub gap: Option<Damage>,
    /// The runs that have started or been saved after the gap.
    after_gap: BTreeSet<RunId>,
}

fn read_entries(mut rest: &[u8]) -> postcard::Result<Vec<(RunId, WalEntry<'static>)>> {
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let entry;
        (entry, rest) = postcard::take_from_bytes(rest)?;
        entries.push(entry);
    }
    Ok(entries)
}

impl WalReplay {
    /// `expected` holds the ids of the rows that the last leader left, if they are known.
    pub fn read(rows: Vec<(i64, Result<Vec<u8>, Damage>)>, expected: Option<Range<i64>>) -> Self {
        let found = rows.first().zip(rows.last()).map(|(first, last)| first.0..last.0 + 1);
        let mut replay = Self { rows: expected.or(found).unwrap_or_default(), ..Self::default() };
        let damage = |id, cause: &str, bytes: &[u8]| {
            Damage::numbered("bt_journal", ("id", id), cause, bytes)
        };
        let mut next = replay.rows.start;
        for (id, entries) in rows {
            if !replay.rows.contains(&id) {
                let bytes = entries.unwrap_or_default();
                replay.damage.push(damage(id, "the last leader did not leave it there", &bytes));
                continue;
            }
            if std::mem::replace(&mut next, id + 1) < id {
                replay.note_gap(damage(id - 1, "it has been deleted", &[]));
            }
            let read = |bytes: Vec<u8>| {
                read_entries(&bytes).map_err(|it| damage(id, &it.to_string(), &bytes))
            };
            match entries.and_then(read) {
                Ok(entries) => entries.into_iter().for_each(|(run, entry)| replay.add(run, entry)),
                Err(damage) => replay.note_gap(damage),
            }
        }
        if next < replay.rows.end {
            replay.note_gap(damage(replay.rows.end - 1, "it has been deleted", &[]));
        }
        replay
    }

    fn add(&mut self, run: RunId, entry: WalEntry<'static>) {
        if self.gap.is_some() && matches!(entry, WalEntry::Saved | WalEntry::Started(_)) {
            self.after_gap.insert(run);
        }
        match entry {
            WalEntry::Saved => self.forget(run),
            entry if self.is_whole(run) => self.runs.entry(run).or_default().push(entry),
            _ => {}
        }
    }

    fn note_gap(&mut self, row: Damage) {
        self.runs.clear();
        self.after_gap.clear();
        // The row stays in place, because the next tick deletes it with the other rows.
        self.damage.push(row.clone().in_place());
        self.gap = Some(row);
    }

    /// Whether the log has all of the run's entries since it was last saved.
    pub fn is_whole(&self, run: RunId) -> bool {
        self.gap.is_none() || self.after_gap.contains(&run)
    }

    pub fn forget(&mut self, run: RunId) {
        self.runs.remove(&run);
    }

    /// The runs that have never been saved.
    pub fn unsaved_starts(&self) -> impl Iterator<Item = (RunId, &RunStart)> {
        self.runs.keys().filter_map(|run| Some((*run, self.run_start(*run).ok()?)))
    }

    pub fn run_start(&self, run: RunId) -> Result<&RunStart, String> {
        match self.runs.get(&run).and_then(|entries| entries.first()) {
            Some(WalEntry::Started(run_start)) => Ok(run_start),
            _ => Err("the beginning of an event is missing".to_owned()),
        }
    }

    /// Rebuilds one of the runs of [`Self::unsaved_starts`].
    pub fn unsaved_run(&mut self, id: RunId, plan: Arc<Plan>) -> Result<Run, String> {
        let it = self.run_start(id)?;
        let request = Request::new(it.params.clone(), it.weight, it.priority, it.runat);
        let event = IncomingEvent::without_row(it.eventid.clone(), "".into(), Ok((plan, request)));
        let event = IncomingEvent { since: it.since, is_late: it.is_late, ..event };
        let mut run = event.begin(id, it.salt, it.start);
        run.admit(it.start);
        self.replay(run)
    }

    /// Brings a run that was loaded up to date.
    pub fn catch_up(&mut self, mut run: Run) -> Result<Run, String> {
        if !self.runs.contains_key(&run.identity.id) {
            return Ok(run);
        }
        // No timer is due at this time, so advancing only rebuilds the state that is not stored.
        run.advance(Timestamp(i64::MIN));
        self.replay(run)
    }

    fn replay(&mut self, mut run: Run) -> Result<Run, String> {
        for entry in self.runs.remove(&run.identity.id).unwrap_or_default() {
            match entry {
                WalEntry::Saved | WalEntry::Started(_) => {}
                WalEntry::Reported { server, report, logs_success, now } => {
                    run.report(&server, report.into_owned(), logs_success, now)
                }
                WalEntry::Advanced(now) => run.advance(now),
                WalEntry::Issued { node, tasks } => run.issue_again(node, tasks)?,
            }
        }
        run.forget_queues();
        Ok(run)
    }
}
