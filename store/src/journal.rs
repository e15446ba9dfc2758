//! `bt_journal`: under load, the heads of running events are written many to a row.
//!
//! Updating a row of `bt_runs` costs a database ten times what an entry of a packed row does, and a
//! short event would need it for each of its steps. So a large tick commits such heads to the
//! journal, and `bt_runs` gets them when the event ends, when the load does, or after a second. A
//! new leader begins by writing out what its predecessor left.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rowcall_common::{EventStatus, RunId};
use rustc_hash::FxHashMap;

use crate::packing::{self, pack, unpack};
use crate::sql::{Existing, Table, args};
use crate::{Part, Result, Store};

const TABLE: Table<2> = Table { name: "bt_journal", columns: ["id", "payload"], keys: 1 };

/// A tick with fewer parts writes them all to `bt_runs`.
const WORTH_PACKING: usize = 64;

/// How far `bt_runs` may lag behind.
const LONGEST_LAG: Duration = Duration::from_secs(1);

/// A run's newer head, or `None` once `bt_runs` has its newest.
type Entry<P> = (RunId, Option<P>);

/// The leader's copy of the journal.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// Each head, with the first row that has an entry for it.
    held: FxHashMap<RunId, (Part, i64)>,
    /// The same, oldest first, and perhaps some that have been written since.
    arrivals: VecDeque<(Instant, RunId, i64)>,
    /// The rows in the table.
    rows: std::ops::Range<i64>,
}

/// What a tick writes.
pub(crate) struct Routed {
    pub parts: Vec<Part>,
    new_rows: Vec<(i64, Vec<u8>)>,
    old_rows: std::ops::Range<i64>,
}

/// Nothing that anyone waits for is put off: neither an end nor a failure.
fn can_wait(part: &Part) -> bool {
    part.summary
        .as_ref()
        .is_some_and(|it| it.status == EventStatus::Running && it.message.is_none())
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Decides which of a tick's parts, grouped by run, go where. With `flush`, all go to `bt_runs`.
    pub fn route(&mut self, parts: Vec<Part>, flush: bool, now: Instant) -> Routed {
        let packs = !flush && parts.len() >= WORTH_PACKING;
        let first_new = self.rows.end;
        let (mut direct, mut changed) = (Vec::new(), Vec::new());
        let mut parts = parts.into_iter().peekable();
        let mut previous = None;
        while let Some(mut part) = parts.next() {
            let run = part.run;
            // A head that lagged behind its run's other parts would not match them.
            let alone = previous.replace(run) != Some(run)
                && parts.peek().is_none_or(|next| next.run != run);
            let earlier = if part.number == 0 { self.held.remove(&run) } else { None };
            part.stored &= earlier.as_ref().is_none_or(|(earlier, _)| earlier.stored);
            if packs && alone && can_wait(&part) {
                if earlier.is_none() {
                    self.arrivals.push_back((now, run, first_new));
                }
                self.held.insert(run, (part, earlier.map_or(first_new, |(_, row)| row)));
                changed.push(run);
            } else {
                changed.extend(earlier.map(|_| run));
                direct.push(part);
            }
        }
        while let Some(&(since, run, row)) = self.arrivals.front() {
            if self.held.get(&run).is_some_and(|(_, first)| *first == row) {
                if !flush && now - since < LONGEST_LAG {
                    break;
                }
                direct.extend(self.held.remove(&run).map(|(part, _)| part));
                changed.push(run);
            }
            self.arrivals.pop_front();
        }
        // Rows go oldest first, so none outlives the row that says that it is out of date.
        let kept = self.arrivals.front().map_or(first_new, |(.., row)| *row);
        let old_rows = std::mem::replace(&mut self.rows.start, kept)..kept;
        let new_rows = if self.held.is_empty() { Vec::new() } else { self.pack_rows(&changed) };
        Routed { parts: direct, new_rows, old_rows }
    }

    fn pack_rows(&mut self, runs: &[RunId]) -> Vec<(i64, Vec<u8>)> {
        let entries: Vec<Entry<&Part>> =
            runs.iter().map(|run| (*run, self.held.get(run).map(|it| &it.0))).collect();
        let bytes = |_: Option<&_>, (_, part): &Entry<&Part>| part.map_or(0, Part::bytes);
        let rows: Vec<_> =
            (self.rows.end..).zip(packing::rows(&entries, usize::MAX, bytes).map(pack)).collect();
        self.rows.end += rows.len() as i64;
        rows
    }

    fn replay(rows: impl IntoIterator<Item = (i64, Vec<u8>)>) -> Result<Self> {
        let mut journal = Self::default();
        for (id, payload) in rows {
            journal.rows = if journal.is_empty() { id } else { journal.rows.start }..id + 1;
            for (run, part) in unpack::<Vec<Entry<Part>>>(TABLE.name, &payload)? {
                match part {
                    Some(part) => journal.held.insert(run, (part, journal.rows.start)),
                    None => journal.held.remove(&run),
                };
            }
        }
        journal.arrivals =
            journal.held.keys().map(|run| (Instant::now(), *run, journal.rows.start)).collect();
        Ok(journal)
    }

    pub fn last_run(&self) -> Option<RunId> {
        self.held.keys().copied().max()
    }
}

impl Store {
    pub(crate) async fn read_journal(&mut self) -> Result<Journal> {
        let sql = "SELECT id, payload FROM bt_journal ORDER BY id";
        Journal::replay(self.read(sql, &[], |row| Ok((row.int(0)?, row.bytes(1)?.to_vec()))).await?)
    }

    /// The event's head, if the journal has a newer one than `bt_runs`.
    pub async fn journalled_head(&mut self, eventid: &str) -> Result<Option<Part>> {
        Ok(self
            .read_journal()
            .await?
            .held
            .into_values()
            .map(|(part, _)| part)
            .find(|part| part.eventid == eventid))
    }

    pub(crate) async fn write_routed(&mut self, routed: &Routed) -> Result<()> {
        self.write_parts(&routed.parts).await?;
        let rows: Vec<_> =
            routed.new_rows.iter().map(|(id, payload)| args![*id, payload]).collect();
        self.write_rows(&TABLE, Existing::Never, &rows).await?;
        self.delete_rows(TABLE.name, "id", &routed.old_rows.clone().collect::<Vec<_>>()).await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::Summary;

    #[derive(Clone, Default)]
    struct Tables {
        runs: BTreeMap<(RunId, i64), Part>,
        journal: BTreeMap<i64, Vec<u8>>,
    }

    impl Tables {
        fn commit(&mut self, routed: Routed) {
            for part in routed.parts {
                let stored = part.stored;
                assert_eq!(
                    self.runs
                        .insert((part.run, part.number), Part { stored: true, ..part })
                        .is_some(),
                    stored
                );
            }
            routed
                .new_rows
                .into_iter()
                .for_each(|(id, row)| assert!(self.journal.insert(id, row).is_none()));
            routed.old_rows.for_each(|id| assert!(self.journal.remove(&id).is_some()));
        }
    }

    /// Whenever a leader dies, its successor finds the newest version of every part.
    #[test]
    fn a_takeover_after_any_tick_loses_no_write() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut journal, mut tables, mut newest) =
                (Journal::default(), Tables::default(), BTreeMap::new());
            let mut now = Instant::now();
            let mut has_lagged = false;
            for tick in 0..40 {
                let mut parts = Vec::new();
                let share = random.u32(1..8);
                for run in 0..200 {
                    let status = if random.u32(..8) == 0 {
                        EventStatus::Failed
                    } else {
                        EventStatus::Running
                    };
                    let summary = Summary {
                        nodemapid: "m".into(),
                        status,
                        execution: tick,
                        end: None,
                        message: None,
                        outputs: None,
                    };
                    let numbers = if random.u32(..10) == 0 { -1..1 } else { 0..1 };
                    for number in numbers.filter(|_| (run as u32 + tick).is_multiple_of(share)) {
                        let summary = (number == 0).then(|| summary.clone());
                        let part = Part { run, number, stored: true, summary, ..Part::default() };
                        parts.push(Part {
                            stored: newest.insert((run, number), part.clone()).is_some(),
                            ..part
                        });
                    }
                }
                now += Duration::from_millis(random.u64(..400));
                tables.commit(journal.route(parts, random.u32(..15) == 0, now));
                has_lagged |= tables.runs != newest;

                let mut recovered = tables.clone();
                let mut successor = Journal::replay(tables.journal.clone()).unwrap();
                recovered.commit(successor.route(Vec::new(), true, now));
                assert!(
                    recovered.runs == newest && recovered.journal.is_empty(),
                    "seed {seed}, tick {tick}"
                );
            }
            assert!(has_lagged, "seed {seed} never used the journal");
        }
    }
}
