//! Under load, a tick commits what happened to a run in place of the run's state.
//!
//! A row of `bt_runs` costs the controller and the database many times what a report does, and a
//! short event would need it anew for each of its steps. So a large tick only notes its inputs and
//! what it issued. The run is saved when it ends, when anything unusual happens to it, when the load
//! ends, or after a second. A new leader replays the entries on what was saved last.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::task::{Report, Task};
use rowcall_common::{Params, RunId, Text, Timestamp};
use rowcall_store::{Damage, JournalChange};
use serde::{Deserialize, Serialize};

use super::IncomingEvent;
use crate::plan::Plan;
use crate::run::{Identity, Request, Run};

/// A tick that would write fewer pages of nodes saves all its runs.
const WORTH_JOURNALLING: usize = 64;

/// How far `bt_runs` may lag behind.
const LONGEST_LAG: Duration = Duration::from_secs(1);

/// After this long without a change, the load is over.
const LULL: Duration = Duration::from_millis(50);

/// Beyond these, in one tick, a run's state is the cheaper to write, as that of a split is. Each
/// step of its map allows two entries more.
const MOST_ENTRIES: u32 = 64;
const MOST_VALUE_BYTES: usize = 1024;

/// A run that lags by more pages of nodes is saved, or large maps would all be at once.
const MOST_PAGES: usize = 24;

/// A stored format, with the rules by which a run answers to it: see docs/stored-data.md.
#[derive(Serialize, Deserialize)]
enum Entry<'a> {
    /// `bt_runs` has all that came before.
    Saved,
    Begun(Box<Beginning>),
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

/// An event that was taken and let in at once.
#[derive(Serialize, Deserialize)]
pub(crate) struct Beginning {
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

/// How one run stands to the journal.
#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    /// All that has happened to it in this tick is in the journal.
    is_complete: bool,
    /// Its entries in this tick, and how many it may have.
    entries: u32,
    most_entries: u32,
    /// The first row with entries that `bt_runs` lacks.
    first_row: Option<i64>,
}

impl Account {
    /// That of a run which lacks nothing so far.
    fn of(run: &Run) -> Self {
        let most_entries = MOST_ENTRIES + 2 * run.plan.root().relations.len() as u32;
        Self { is_complete: run.is_flat(), most_entries, ..Self::default() }
    }

    /// Something happens to the run that the journal has no entry for.
    pub fn demand_save(&mut self) {
        self.is_complete = false;
    }
}

pub(super) struct Journal {
    pub threshold: usize,
    /// This tick's entries.
    entries: Vec<u8>,
    /// The runs that lag, oldest first, and perhaps some that have been saved since.
    arrivals: VecDeque<(Timestamp, RunId, i64)>,
    /// The rows in the table.
    rows: Range<i64>,
    last_change: Timestamp,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            threshold: WORTH_JOURNALLING,
            entries: Vec::new(),
            arrivals: VecDeque::new(),
            rows: 0..0,
            last_change: Timestamp::default(),
        }
    }
}

/// A clock may be set back.
fn is_apart(a: Timestamp, b: Timestamp, time: Duration) -> bool {
    (a - b).max(b - a) >= time
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn rows(&self) -> Range<i64> {
        self.rows.clone()
    }

    /// Rows of an earlier leader, which go with the next tick.
    pub fn inherit(&mut self, rows: Range<i64>) {
        self.rows = rows;
    }

    fn write(&mut self, run: RunId, entry: &Entry<'_>) {
        let entries = std::mem::take(&mut self.entries);
        self.entries =
            postcard::to_extend(&(run, entry), entries).expect("writing to memory cannot fail");
    }

    fn note(&mut self, run: RunId, account: &mut Account, entry: &Entry<'_>) {
        account.is_complete &= account.entries < account.most_entries;
        if account.is_complete {
            account.entries += 1;
            self.write(run, entry);
        }
    }

    /// The account of a run that has just begun so.
    pub fn note_beginning(
        &mut self,
        run: &Run,
        (since, is_late): (Option<Timestamp>, bool),
    ) -> Account {
        let (Identity { id, eventid, salt, start }, request) = (&run.identity, &run.request);
        let mut account = Account::of(run);
        account.is_complete &= request.params().bytes() <= MOST_VALUE_BYTES;
        if account.is_complete {
            let beginning = Beginning {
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
            self.note(*id, &mut account, &Entry::Begun(Box::new(beginning)));
        }
        account
    }

    pub fn note_report(
        &mut self,
        account: &mut Account,
        server: &str,
        report: &Report,
        logs_success: bool,
        now: Timestamp,
    ) {
        account.is_complete &= report.outputs.bytes() <= MOST_VALUE_BYTES;
        let entry = Entry::Reported {
            server: server.into(),
            report: Cow::Borrowed(report),
            logs_success,
            now,
        };
        self.note(report.id.node.run, account, &entry);
    }

    pub fn note_advance(&mut self, run: RunId, account: &mut Account, now: Timestamp) {
        self.note(run, account, &Entry::Advanced(now));
    }

    pub fn note_issue(&mut self, account: &mut Account, tasks: &[Task]) {
        for alike in tasks.chunk_by(Task::shares_work) {
            let node = alike[0].work.node;
            self.note(
                node.run,
                account,
                &Entry::Issued { node: node.node, tasks: alike.len() as u32 },
            );
        }
    }

    /// Whether nothing has changed for so long that all should be saved.
    pub fn is_lull(&mut self, changed_runs: usize, now: Timestamp) -> bool {
        if changed_runs > 0 {
            self.last_change = now;
        }
        is_apart(now, self.last_change, LULL)
    }

    /// Decides whether a run that this tick has changed can do without being saved.
    pub fn defers(&mut self, run: &Run, account: &mut Account, now: Timestamp) -> bool {
        if !account.is_complete || !run.can_wait() || run.changed_pages() > MOST_PAGES {
            return false;
        }
        if account.first_row.is_none() && account.entries > 0 {
            account.first_row = Some(self.rows.end);
            self.arrivals.push_back((now, run.identity.id, self.rows.end));
        }
        account.entries = 0;
        true
    }

    pub fn note_saved(&mut self, run: &Run, account: &mut Account) {
        if account.entries > 0 || account.first_row.is_some() {
            self.write(run.identity.id, &Entry::Saved);
        }
        *account = Account::of(run);
    }

    /// The next run that has lagged too long or, with `all`, that lags at all.
    pub fn next_overdue<'a>(
        &mut self,
        account_of: impl Fn(RunId) -> Option<&'a Account>,
        all: bool,
        now: Timestamp,
    ) -> Option<RunId> {
        loop {
            let &(since, run, row) = self.arrivals.front()?;
            let lags = account_of(run).is_some_and(|it| it.first_row == Some(row));
            if lags && !all && !is_apart(now, since, LONGEST_LAG) {
                return None;
            }
            self.arrivals.pop_front();
            if lags {
                return Some(run);
            }
        }
    }

    /// Rows go oldest first, so no entry outlives the one that says that it is saved.
    pub fn finish_tick(&mut self) -> JournalChange {
        let kept = self.arrivals.front().map_or(self.rows.end, |(.., row)| *row);
        let old_rows = std::mem::replace(&mut self.rows.start, kept)..kept;
        let is_needed = !self.arrivals.is_empty() && !self.entries.is_empty();
        let new_row = is_needed.then(|| (self.rows.end, self.entries.clone()));
        self.rows.end += i64::from(is_needed);
        self.entries.clear();
        JournalChange { new_row, old_rows }
    }
}

/// What has happened to runs since they were saved.
#[derive(Default)]
pub(crate) struct WalReplay {
    pub rows: Range<i64>,
    runs: BTreeMap<RunId, Vec<Entry<'static>>>,
    /// The rows to set aside.
    pub damage: Vec<Damage>,
    /// The last row that is missing or damaged. Nothing before it can be replayed, since it may have
    /// said that a run was saved, and neither can what follows from it.
    pub gap: Option<Damage>,
    /// The runs that have begun or been saved after that row.
    after_gap: BTreeSet<RunId>,
}

fn read_entries(mut rest: &[u8]) -> postcard::Result<Vec<(RunId, Entry<'static>)>> {
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let entry;
        (entry, rest) = postcard::take_from_bytes(rest)?;
        entries.push(entry);
    }
    Ok(entries)
}

impl WalReplay {
    /// `expected` is the ids that the last leader left, if that is known.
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

    fn add(&mut self, run: RunId, entry: Entry<'static>) {
        if self.gap.is_some() && matches!(entry, Entry::Saved | Entry::Begun(_)) {
            self.after_gap.insert(run);
        }
        match entry {
            Entry::Saved => self.forget(run),
            entry if self.is_whole(run) => self.runs.entry(run).or_default().push(entry),
            _ => {}
        }
    }

    fn note_gap(&mut self, row: Damage) {
        self.runs.clear();
        self.after_gap.clear();
        // It is deleted with the other rows.
        self.damage.push(row.clone().in_place());
        self.gap = Some(row);
    }

    /// Whether all entries that the run has had since it was saved are here.
    pub fn is_whole(&self, run: RunId) -> bool {
        self.gap.is_none() || self.after_gap.contains(&run)
    }

    pub fn forget(&mut self, run: RunId) {
        self.runs.remove(&run);
    }

    pub fn has(&self, run: RunId) -> bool {
        self.runs.contains_key(&run)
    }

    /// The runs that have never been saved.
    pub fn unsaved_starts(&self) -> impl Iterator<Item = (RunId, &Beginning)> {
        self.runs.keys().filter_map(|run| Some((*run, self.beginning(*run).ok()?)))
    }

    pub fn beginning(&self, run: RunId) -> Result<&Beginning, String> {
        match self.runs.get(&run).and_then(|entries| entries.first()) {
            Some(Entry::Begun(beginning)) => Ok(beginning),
            _ => Err("the beginning of an event is missing".to_owned()),
        }
    }

    /// One of [`Self::unsaved_starts`], as it is now.
    pub fn unsaved_run(&mut self, id: RunId, plan: Arc<Plan>) -> Result<Run, String> {
        let it = self.beginning(id)?;
        let request = Request::new(it.params.clone(), it.weight, it.priority, it.runat);
        let arrival = IncomingEvent {
            id: 0,
            eventid: it.eventid.clone(),
            nodemapid: Text::default(),
            since: it.since,
            is_late: it.is_late,
            validated: Ok((plan, request)),
        };
        let mut run = arrival.begin(id, it.salt, it.start);
        run.admit(it.start);
        self.replay(run)
    }

    /// Brings a run that was loaded up to date.
    pub fn catch_up(&mut self, mut run: Run) -> Result<Run, String> {
        if !self.has(run.identity.id) {
            return Ok(run);
        }
        // Before any timer, so it only rebuilds what is not stored.
        run.advance(Timestamp(i64::MIN));
        self.replay(run)
    }

    fn replay(&mut self, mut run: Run) -> Result<Run, String> {
        for entry in self.runs.remove(&run.identity.id).unwrap_or_default() {
            match entry {
                Entry::Saved | Entry::Begun(_) => {}
                Entry::Reported { server, report, logs_success, now } => {
                    run.report(&server, report.into_owned(), logs_success, now)
                }
                Entry::Advanced(now) => run.advance(now),
                Entry::Issued { node, tasks } => run.issue_again(node, tasks)?,
            }
        }
        run.forget_queues();
        Ok(run)
    }
}
