//! Taking events from their lanes in `bt_events`, reading no more of them than can start.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowcall_common::{Text, Timestamp};
use rowcall_store::{Bookmarks, EventRow, Lane, Place, Result, Store};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::columns;
use crate::engine::{Engine, IncomingEvent, Offer};
use crate::lookup;
use crate::plan::Plans;

const BATCH: u32 = 1000;

/// Reports go first: starting events faster than they end would only fill the memory.
const BATCH_BESIDE_REPORTS: u32 = 100;

/// A tick takes no further event once their parameters are this large.
const BATCH_BYTES: usize = 8 << 20;

/// How often a full controller looks for a newcomer that goes before the event that does not fit.
const FULL_PAUSE: Duration = Duration::from_millis(100);

/// How often a crowded map's `maxparallel`, and the `runat` of the next events, are read again:
/// users may edit both.
const REREAD_PAUSE: Duration = Duration::from_secs(1);

const WARY: Duration = Duration::from_secs(60);

/// What is known of the open lane.
pub(super) struct Open<'a> {
    pub has_events: bool,
    /// No tick is committing, and the lane is to be read from its start.
    pub from_start: bool,
    /// The controller has more reports than it can take in this tick.
    pub is_behind: bool,
    pub bookmarks: &'a mut Bookmarks,
}

pub(super) struct Intake {
    /// Maps with events in their lanes, and their `maxparallel` if it is known.
    crowded: BTreeMap<Text, Option<u32>>,
    limits_read: Instant,
    runats_read: Instant,
    /// No event that waits for its `runat` is due before this.
    next_due: Option<Timestamp>,
    /// The room that was too little, and when.
    full: Option<(u64, Instant)>,
    /// How many events the last batch filed, which needs no room.
    passed: u32,
    wary_until: Option<Instant>,
}

impl Intake {
    pub fn new(crowded: Vec<Text>, wary: bool) -> Self {
        Self {
            crowded: crowded.into_iter().map(|map| (map, None)).collect(),
            limits_read: Instant::now(),
            runats_read: Instant::now(),
            next_due: Some(Timestamp::default()),
            full: None,
            passed: 0,
            wary_until: wary.then(|| Instant::now() + WARY),
        }
    }

    /// Whether to pass over rows that others have locked.
    pub fn is_wary(&self) -> bool {
        self.wary_until.is_some_and(|until| Instant::now() < until)
    }

    /// Returns how many of the events that it took lie before the bookmark.
    pub async fn take(
        &mut self,
        store: &mut Store,
        engine: &mut Engine,
        plans: &mut Plans,
        open: Open<'_>,
    ) -> Result<usize> {
        if self.release_due(store, engine).await? {
            open.bookmarks.expire();
        }
        let room = engine.room();
        self.full.take_if(|(then, at)| room > *then || at.elapsed() > FULL_PAUSE);
        if self.full.is_some() {
            return Ok(0);
        }
        let rows = self.candidates(store, engine, &open).await?;
        let mut in_order = 0;
        let by_command: FxHashSet<i64> = engine.tick.taken.iter().copied().collect();
        let mut current = FxHashMap::default();
        let mut bytes = 0;
        self.passed = 0;
        for (lane, mut row) in rows.into_iter().filter(|(_, row)| !by_command.contains(&row.id)) {
            if bytes > BATCH_BYTES {
                break;
            }
            let (id, sortkey) = (row.id, row.sortkey);
            let offer = if row.has_rectime {
                Offer::Wait(Lane::Dismissed)
            } else {
                bytes += row.params_bytes;
                store.event_params(&mut row).await?;
                // Read after the events, so that an edit counts for every event inserted after it.
                let map = lookup::map_of(&row);
                if !current.contains_key(&map) {
                    current.insert(map.clone(), plans.current(store, &map).await?);
                }
                engine
                    .offer(IncomingEvent::new(row, &current[&map]), store.database().clock().now())
            };
            if lane == Lane::Open {
                let id = id.saturating_add((offer != Offer::NoRoom).into());
                open.bookmarks.event = Place { sortkey, id };
            }
            match offer {
                Offer::Taken => in_order += usize::from(lane == Lane::Open),
                Offer::NoRoom => {
                    self.full = Some((engine.room(), Instant::now()));
                    break;
                }
                Offer::Wait(new) if new == lane => {}
                Offer::Wait(new) => self.file(engine, id, new),
            }
        }
        for (map, plan) in current {
            if let Some(limit) = self.crowded.get_mut(&map) {
                *limit = plan.ok().and_then(|plan| plan.maxparallel()).or(Some(u32::MAX));
            }
        }
        Ok(in_order)
    }

    fn file(&mut self, engine: &mut Engine, id: i64, lane: Lane) {
        match &lane {
            Lane::Until(due) => {
                self.next_due = Some(self.next_due.map_or(*due, |next| next.min(*due)))
            }
            Lane::Map(map) => drop(self.crowded.entry(map.clone()).or_default()),
            Lane::Open | Lane::Schedule | Lane::Dismissed => {}
        }
        self.passed += 1;
        engine.tick.filed.push((id, lane));
    }

    /// Moves events whose time has come to the open lane, where they compete by priority. Returns
    /// whether there were any.
    async fn release_due(&mut self, store: &mut Store, engine: &mut Engine) -> Result<bool> {
        let now = store.database().clock().now();
        if self.next_due.is_some_and(|due| due <= now) {
            let due = store.due_events(now, BATCH, self.is_wary()).await?;
            if due.is_empty() {
                self.next_due = store.next_due_time().await?;
            }
            let taken = &engine.tick.taken;
            engine.tick.filed.extend(
                due.into_iter().filter(|id| !taken.contains(id)).map(|id| (id, Lane::Open)),
            );
        }
        if self.next_due.is_some_and(|due| due > now) && self.runats_read.elapsed() > REREAD_PAUSE {
            self.runats_read = Instant::now();
            let mut moved = store.timed_events(BATCH).await?;
            moved.retain(|(row, due)| {
                columns::timestamp("runat", &row.runat) != Ok(Some(*due))
                    && !engine.tick.taken.contains(&row.id)
            });
            for (row, _) in moved {
                if !store.is_event_locked(row.id).await? {
                    engine.tick.filed.push((row.id, Lane::Open));
                }
            }
        }
        Ok(!engine.tick.filed.is_empty())
    }

    /// The first events of every lane that may move, by priority and then by arrival.
    async fn candidates(
        &mut self,
        store: &mut Store,
        engine: &Engine,
        open: &Open<'_>,
    ) -> Result<Vec<(Lane, EventRow)>> {
        let batch = if open.is_behind { BATCH_BESIDE_REPORTS } else { BATCH };
        let most = (engine.room().min(batch.into()) as u32).max(self.passed * 4).clamp(1, BATCH);
        let mut lanes = Vec::from_iter(open.has_events.then_some((Lane::Open, most)));
        let reread = self.limits_read.elapsed() > REREAD_PAUSE;
        if reread {
            self.limits_read = Instant::now();
        }
        for (map, limit) in &self.crowded {
            let room = limit.map_or(1, |limit| limit.saturating_sub(engine.running_events_of(map)));
            if room > 0 || reread {
                lanes.push((Lane::Map(map.clone()), room.clamp(1, most)));
            }
        }
        let mut rows = Vec::new();
        for (lane, most) in &lanes {
            let from = (*lane == Lane::Open && !open.from_start).then_some(open.bookmarks.event);
            let events = store.waiting_events(lane, from, *most, self.is_wary()).await?;
            if let Lane::Map(map) = lane
                && events.is_empty()
                && store.waiting_events(lane, None, 1, false).await?.is_empty()
            {
                self.crowded.remove(map);
            }
            rows.extend(events.into_iter().map(|row| (lane.clone(), row)));
        }
        rows.sort_by_key(|(_, row)| (row.sortkey, row.id));
        Ok(rows)
    }
}
