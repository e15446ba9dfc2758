//! Reads events from their wait queues in `bt_events`, and no more of them than can start.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowcall_common::{Text, Timestamp};
use rowcall_store::{EventOffset, EventRow, InputOffsets, Result, Store, WaitQueue};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::columns;
use crate::engine::{Engine, IncomingEvent, Offer};
use crate::lookup;
use crate::plan::Plans;

const BATCH: u32 = 1000;

/// The batch while reports are backed up: starting events faster than they end only fills memory.
const BATCH_BESIDE_REPORTS: u32 = 100;

/// A tick takes no further event once their parameters are this large.
const BATCH_BYTES: usize = 8 << 20;

/// How often a full controller looks for a new event that ranks before the one that does not fit.
const FULL_PAUSE: Duration = Duration::from_millis(100);

/// How often `maxparallel` and `runat` of waiting events are read again, since users may edit both.
const REREAD_PAUSE: Duration = Duration::from_secs(1);

/// How long locked rows are skipped after an error.
const SKIP_LOCKED_TIME: Duration = Duration::from_secs(60);

/// What the leader knows about the open queue in this tick.
pub(super) struct OpenQueue<'a> {
    pub has_events: bool,
    /// No tick is committing, and the queue is to be read from its start.
    pub from_start: bool,
    /// The controller has more reports than it can take in this tick.
    pub is_behind: bool,
    pub offsets: &'a mut InputOffsets,
}

pub(super) struct EventPoller {
    /// The maps that have events in their wait queues, each with its `maxparallel` if known.
    limited_maps: BTreeMap<Text, Option<u32>>,
    limits_read: Instant,
    runats_read: Instant,
    /// No event that waits for its `runat` is due before this.
    next_due: Option<Timestamp>,
    /// The free capacity that was too small for the next event, and when that was.
    full: Option<(u64, Instant)>,
    /// How many events the last batch moved to other queues, which takes no capacity.
    refiled: u32,
    skip_locked_until: Option<Instant>,
}

impl EventPoller {
    pub fn new(limited_maps: Vec<Text>, skips_locked: bool) -> Self {
        Self {
            limited_maps: limited_maps.into_iter().map(|map| (map, None)).collect(),
            limits_read: Instant::now(),
            runats_read: Instant::now(),
            next_due: Some(Timestamp::default()),
            full: None,
            refiled: 0,
            skip_locked_until: skips_locked.then(|| Instant::now() + SKIP_LOCKED_TIME),
        }
    }

    /// Whether to skip rows that other sessions have locked.
    pub fn skips_locked(&self) -> bool {
        self.skip_locked_until.is_some_and(|until| Instant::now() < until)
    }

    /// Offers events to the engine. Returns how many of those taken lie before the offset.
    pub async fn poll(
        &mut self,
        store: &mut Store,
        engine: &mut Engine,
        plans: &mut Plans,
        open: OpenQueue<'_>,
    ) -> Result<usize> {
        if self.release_due(store, engine).await? {
            open.offsets.expire();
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
        self.refiled = 0;
        for (queue, mut row) in rows.into_iter().filter(|(_, row)| !by_command.contains(&row.id)) {
            if bytes > BATCH_BYTES {
                break;
            }
            let (id, sortkey) = (row.id, row.sortkey);
            let offer = if row.has_rectime {
                Offer::Wait(WaitQueue::Dismissed)
            } else {
                bytes += row.params_bytes;
                store.event_params(&mut row).await?;
                // The map is read after the events, so an edit applies to all later events.
                let map = lookup::map_of(&row);
                if !current.contains_key(&map) {
                    current.insert(map.clone(), plans.current(store, &map).await?);
                }
                engine
                    .offer(IncomingEvent::new(row, &current[&map]), store.database().clock().now())
            };
            if queue == WaitQueue::Open {
                let id = id.saturating_add((offer != Offer::NoRoom).into());
                open.offsets.event = EventOffset { sortkey, id };
            }
            match offer {
                Offer::Taken => in_order += usize::from(queue == WaitQueue::Open),
                Offer::NoRoom => {
                    self.full = Some((engine.room(), Instant::now()));
                    break;
                }
                Offer::Wait(new) if new == queue => {}
                Offer::Wait(new) => self.file(engine, id, new),
            }
        }
        for (map, plan) in current {
            if let Some(limit) = self.limited_maps.get_mut(&map) {
                *limit = plan.ok().and_then(|plan| plan.maxparallel()).or(Some(u32::MAX));
            }
        }
        Ok(in_order)
    }

    fn file(&mut self, engine: &mut Engine, id: i64, queue: WaitQueue) {
        match &queue {
            WaitQueue::Until(due) => self.next_due = Some(self.next_due.unwrap_or(*due).min(*due)),
            WaitQueue::Map(map) => drop(self.limited_maps.entry(map.clone()).or_default()),
            WaitQueue::Open | WaitQueue::Schedule | WaitQueue::Dismissed => {}
        }
        self.refiled += 1;
        engine.tick.moved.push((id, queue));
    }

    /// Moves events whose `runat` has come to the open queue, where they compete by priority.
    /// Returns whether there were any.
    async fn release_due(&mut self, store: &mut Store, engine: &mut Engine) -> Result<bool> {
        let now = store.database().clock().now();
        if self.next_due.is_some_and(|due| due <= now) {
            let due = store.due_events(now, BATCH, self.skips_locked()).await?;
            if due.is_empty() {
                self.next_due = store.next_due_time().await?;
            }
            let due = due.into_iter().filter(|id| !engine.tick.taken.contains(id));
            engine.tick.moved.extend(due.map(|id| (id, WaitQueue::Open)));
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
                    engine.tick.moved.push((row.id, WaitQueue::Open));
                }
            }
        }
        Ok(!engine.tick.moved.is_empty())
    }

    /// The first events of each queue that may have room, by priority and then by id.
    async fn candidates(
        &mut self,
        store: &mut Store,
        engine: &Engine,
        open: &OpenQueue<'_>,
    ) -> Result<Vec<(WaitQueue, EventRow)>> {
        let batch = if open.is_behind { BATCH_BESIDE_REPORTS } else { BATCH };
        let count = (engine.room().min(batch.into()) as u32).max(self.refiled * 4).clamp(1, BATCH);
        let mut queues = Vec::from_iter(open.has_events.then_some((WaitQueue::Open, count)));
        let reread = self.limits_read.elapsed() > REREAD_PAUSE;
        if reread {
            self.limits_read = Instant::now();
        }
        for (map, limit) in &self.limited_maps {
            let room = limit.map_or(1, |limit| limit.saturating_sub(engine.running_events_of(map)));
            if room > 0 || reread {
                queues.push((WaitQueue::Map(map.clone()), room.clamp(1, count)));
            }
        }
        let mut rows = Vec::new();
        for (queue, count) in &queues {
            let from =
                (*queue == WaitQueue::Open && !open.from_start).then_some(open.offsets.event);
            let events = store.waiting_events(queue, from, *count, self.skips_locked()).await?;
            if let WaitQueue::Map(map) = queue
                && events.is_empty()
                && store.waiting_events(queue, None, 1, false).await?.is_empty()
            {
                self.limited_maps.remove(map);
            }
            rows.extend(events.into_iter().map(|row| (queue.clone(), row)));
        }
        rows.sort_by_key(|(_, row)| (row.sortkey, row.id));
        Ok(rows)
    }
}
