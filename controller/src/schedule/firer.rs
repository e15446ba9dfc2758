//! Firing each instant once. Like the engine, it has no I/O and no clock.
//!
//! A schedule's cursor commits with its events. All that it needs to know of the past is `next`:
//! under the definition that held then, nothing was due before it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use rowcall_common::definitions::{DayRow, Definitions, ScheduleRow};
use rowcall_common::firing::{self, Fate, Misfire, Overlap};
use rowcall_common::text::{self, quoted};
use rowcall_common::{EventStatus, Text, Timestamp};
use rowcall_store::{Entry, Firings};
use serde::{Deserialize, Serialize};

use super::calendar::Calendars;
use super::timetable::Firing;
use super::{Schedule, is_enabled, never_fires, overlap_of};
use crate::engine::{Alerting, Engine, Trouble};

/// What one tick takes on.
const SCHEDULES_PER_TICK: usize = 1000;
const EVENTS_PER_TICK: usize = 2000;
const DROPS_PER_TICK: usize = 50_000;

/// A purge tells nobody, so with each reading of the rows this many blocked schedules look again.
const SECOND_LOOKS: usize = 100;

const MISSED: &str = "no controller was running";
const OVERLAPPED: &str = "the firing before had not ended";
const EDITED: &str = "the schedule or its calendar was edited when it was due";

/// A row of `bt_cursors`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cursor {
    /// `None` while the schedule is disabled.
    pub next: Option<Timestamp>,
    /// The latest instant that has been dealt with, lest a clock that is set back repeat it.
    done: Timestamp,
    /// The firing whose event the next one waits for.
    pub last: Option<Timestamp>,
    /// The fault that has been told.
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<Text>,
    /// The first of the firings that have been dropped in a row, how many they are, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropping: Option<(Timestamp, i64, Text)>,
}

impl Cursor {
    /// One that is damaged starts afresh.
    pub fn read(state: &str) -> Self {
        serde_json::from_str(state).unwrap_or_default()
    }
}

/// Whether a queued firing may follow an event that stands so. `None` is one that is purged.
pub(super) fn lets_pass(overlap: Overlap, standing: Option<Option<EventStatus>>) -> bool {
    match (standing, overlap) {
        (None, _) => true,
        (Some(status), Overlap::AfterSuccess) => {
            matches!(status, Some(EventStatus::Completed | EventStatus::Abandoned))
        }
        (Some(status), _) => status.is_some_and(EventStatus::has_ended),
    }
}

/// What the tables say of the schedules on the agenda.
#[derive(Default)]
pub(crate) struct Past {
    /// By eventid. A purged event is left out.
    pub standings: HashMap<Text, Option<EventStatus>>,
    pub first_queued: HashMap<Text, Timestamp>,
}

#[derive(Default)]
struct Slot {
    row: Option<ScheduleRow>,
    /// `None` unless the row is enabled and sound.
    schedule: Option<Schedule>,
    cursor: Cursor,
    /// As `bt_cursors` has it.
    stored: Option<Cursor>,
}

pub(crate) struct Firer {
    /// A firing that is later than this has been missed.
    grace: Duration,
    slots: BTreeMap<Text, Box<Slot>>,
    days: Vec<DayRow>,
    calendars: Calendars,
    due: BTreeSet<(Timestamp, Text)>,
    /// The schedules that may have firings queued, and those of them that may be free to go on.
    queued: BTreeSet<Text>,
    hopeful: BTreeSet<Text>,
    last_second_look: Text,
}

impl Firer {
    /// It does nothing until [`Self::define`].
    pub fn new(cursors: Vec<(Text, String)>, grace: Duration) -> Self {
        let slot = |(id, state): (Text, String)| {
            let cursor = Cursor::read(&state);
            (id, Box::new(Slot { stored: Some(cursor.clone()), cursor, ..Slot::default() }))
        };
        Self {
            grace,
            slots: cursors.into_iter().map(slot).collect(),
            days: Vec::new(),
            calendars: Calendars::default(),
            due: BTreeSet::new(),
            queued: BTreeSet::new(),
            hopeful: BTreeSet::new(),
            last_second_look: Text::default(),
        }
    }

    /// Takes all rows as they are now, and the schedules that have firings queued.
    pub fn define(
        &mut self,
        rows: Definitions,
        queued: BTreeSet<Text>,
        engine: &mut Engine,
        now: Timestamp,
    ) {
        self.hopeful.extend(queued.difference(&self.queued).cloned());
        let onward = queued.range::<Text, _>((Excluded(&self.last_second_look), Unbounded));
        let second_looks: Vec<_> = onward.take(SECOND_LOOKS).cloned().collect();
        self.last_second_look = second_looks.get(SECOND_LOOKS - 1).cloned().unwrap_or_default();
        self.hopeful.extend(second_looks);
        self.queued = queued;

        let has_new_days = rows.days != self.days;
        if has_new_days {
            self.calendars = Calendars::new(&rows.days, &mut Vec::new());
            self.days = rows.days;
        }
        let is_gone =
            |id: &&Text| rows.schedules.binary_search_by(|row| row.scheduleid.cmp(id)).is_err();
        let gone: Vec<_> = self.slots.keys().chain(&self.queued).filter(is_gone).cloned().collect();
        for id in gone {
            self.redefine(&id, None, engine, now);
        }
        for row in rows.schedules {
            let known = self.slots.get(&row.scheduleid).and_then(|slot| slot.row.as_ref());
            if known != Some(&row) || (has_new_days && !row.calendar.is_empty()) {
                self.redefine(&row.scheduleid.clone(), Some(row), engine, now);
            }
        }
    }

    fn redefine(
        &mut self,
        id: &Text,
        row: Option<ScheduleRow>,
        engine: &mut Engine,
        now: Timestamp,
    ) {
        let slot = self.slots.entry(id.clone()).or_default();
        if let Some(next) = slot.cursor.next {
            self.due.remove(&(next, id.clone()));
        }
        (slot.row, slot.schedule) = (row, None);
        match slot
            .row
            .as_ref()
            .filter(|row| is_enabled(row))
            .map(|row| Schedule::new(row, &self.calendars))
        {
            None => (slot.cursor.next, slot.cursor.fault) = (None, None),
            // It keeps its place, so that what it misses meanwhile goes by its `misfire`.
            Some(Err(causes)) => slot.tell(id, &causes.join("; "), engine),
            Some(Ok(schedule)) => {
                let overdue = slot.cursor.next.filter(|next| *next <= now);
                let from = overdue.map_or(now, |next| Timestamp(next.0 - 1)).max(slot.cursor.done);
                let next = schedule.timetable.first_after(from).map(|firing| firing.instant);
                if let Some(overdue) = overdue.filter(|_| overdue != next) {
                    slot.cursor.dropping = None;
                    slot.cursor.drop(id, overdue, EDITED, engine);
                }
                slot.schedule = Some(schedule);
                slot.go_on_to(id, next, engine);
                self.due.extend(next.map(|next| (next, id.clone())));
            }
        }
        if slot.row.is_none() && !self.queued.contains(id) {
            self.slots.remove(id);
            engine.tick.duties.cursors.push((id.clone(), None));
        } else {
            slot.save(id, engine);
        }
    }

    /// Notes that an event has ended, or has been abandoned.
    pub fn note_end(&mut self, eventid: &str) {
        if !self.queued.is_empty()
            && let Some((id, _)) = firing::of_event(eventid)
        {
            self.hopeful.extend(self.queued.get(id).cloned());
        }
    }

    pub fn has_work(&self, now: Timestamp) -> bool {
        !self.hopeful.is_empty() || self.due.first().is_some_and(|(next, _)| *next <= now)
    }

    /// The schedules to work on next, sorted.
    pub fn agenda(&self, now: Timestamp) -> Vec<Text> {
        let due = self.due.iter().take_while(|(next, _)| *next <= now).map(|(_, id)| id);
        let ids: BTreeSet<_> = due
            .take(SCHEDULES_PER_TICK)
            .chain(self.hopeful.iter().take(SCHEDULES_PER_TICK))
            .collect();
        ids.into_iter().cloned().collect()
    }

    fn rows<'a>(&'a self, ids: &'a [Text]) -> impl Iterator<Item = &'a ScheduleRow> {
        ids.iter().filter_map(|id| self.slots.get(id)?.row.as_ref())
    }

    /// The names of these schedules' calendars.
    pub fn calendars_of<'a>(&'a self, ids: &'a [Text]) -> BTreeSet<&'a str> {
        self.rows(ids).map(|row| row.calendar.trim()).filter(|name| !name.is_empty()).collect()
    }

    /// Whether `rows`, read just now for these schedules and their calendars, are as it knows them.
    pub fn is_current(&self, ids: &[Text], rows: &Definitions) -> bool {
        let calendars = self.calendars_of(ids);
        let days = self.days.iter().filter(|day| calendars.contains(day.calendar.trim()));
        self.rows(ids).eq(&rows.schedules) && days.eq(&rows.days)
    }

    /// The events whose standing [`Self::work`] needs, and the schedules whose first queued firing.
    pub fn questions(&self, ids: &[Text]) -> (Vec<Text>, Vec<Text>) {
        let last = |id: &Text| Some(firing::eventid(id, self.slots.get(id)?.cursor.last?));
        (
            ids.iter().filter_map(last).collect(),
            ids.iter().filter(|id| self.queued.contains(*id)).cloned().collect(),
        )
    }

    /// Releases and fires what it can of these schedules.
    pub fn work(&mut self, ids: &[Text], past: &Past, engine: &mut Engine, now: Timestamp) {
        let mut drops = 0;
        for id in ids {
            self.hopeful.remove(id);
            let Some(slot) = self.slots.get_mut(id) else { continue };
            let standing = slot
                .cursor
                .last
                .and_then(|last| past.standings.get(&firing::eventid(id, last)).copied());
            let first_queued = past.first_queued.get(id);
            let mut gate = Gate {
                is_open: lets_pass(overlap_of(slot.row.as_ref()), standing),
                has_queue: first_queued.is_some(),
            };
            if let Some(first) = first_queued.filter(|_| gate.is_open) {
                (slot.cursor.last, gate.is_open) = (Some(*first), false);
                engine.tick.duties.released.push((id.clone(), *first));
                engine.release(&firing::eventid(id, *first));
                // An operator may have ended its event while it waited.
                self.hopeful.insert(id.clone());
            }
            if let Some(next) =
                slot.cursor.next.filter(|next| *next <= now && slot.schedule.is_some())
            {
                self.due.remove(&(next, id.clone()));
                let next = slot.fire(next, &mut gate, engine, (now, self.grace), &mut drops);
                slot.go_on_to(id, next, engine);
                self.due.extend(next.map(|next| (next, id.clone())));
            }
            if gate.has_queue {
                self.queued.insert(id.clone());
            } else {
                self.queued.remove(id);
            }
            slot.save(id, engine);
        }
    }
}

/// What stands between a firing and its start.
struct Gate {
    /// The event of the firing before is out of the way.
    is_open: bool,
    has_queue: bool,
}

impl Slot {
    /// Deals with the instants from `first` up to now, as far as the tick has room. Returns the next.
    fn fire(
        &mut self,
        first: Timestamp,
        gate: &mut Gate,
        engine: &mut Engine,
        (now, grace): (Timestamp, Duration),
        drops: &mut usize,
    ) -> Option<Timestamp> {
        let (schedule, cursor) = (self.schedule.as_ref()?, &mut self.cursor);
        let mut firings = schedule.timetable.starting_at(first).peekable();
        while engine.tick.duties.events.len() < EVENTS_PER_TICK
            && *drops < DROPS_PER_TICK
            && let Some(firing) = firings.next_if(|it| it.instant <= now)
        {
            let Firing { instant, .. } = firing;
            cursor.done = instant;
            let is_superseded = firings.peek().is_some_and(|next| next.instant <= now);
            let is_missed = match schedule.misfire {
                Misfire::All => false,
                Misfire::Latest => is_superseded,
                Misfire::Skip => is_superseded || now - instant > grace,
            };
            let is_free = gate.is_open && !gate.has_queue;
            if is_missed || (!is_free && schedule.overlap == Overlap::Skip) {
                *drops += 1;
                cursor.drop(
                    &schedule.id,
                    instant,
                    if is_missed { MISSED } else { OVERLAPPED },
                    engine,
                );
                continue;
            }
            cursor.dropping = None;
            let duties = &mut engine.tick.duties;
            if is_free || schedule.overlap == Overlap::Allow {
                duties.events.push(schedule.event(firing, Entry::Open));
                if !gate.has_queue {
                    (cursor.last, gate.is_open) = (Some(instant), false);
                }
            } else {
                duties.events.push(schedule.event(firing, Entry::Behind));
                duties.firings.push(Firings::one(Fate::Queued, &schedule.id, instant));
                gate.has_queue = true;
            }
        }
        firings.next().map(|firing| firing.instant)
    }

    fn go_on_to(&mut self, id: &str, next: Option<Timestamp>, engine: &mut Engine) {
        self.cursor.next = next;
        match self.row.as_ref().filter(|_| next.is_none()).map(never_fires) {
            Some(fault) => self.tell(id, &fault, engine),
            None => self.cursor.fault = None,
        }
    }

    fn tell(&mut self, id: &str, fault: &str, engine: &mut Engine) {
        let fault = text::message(fault);
        if self.cursor.fault.replace(fault.clone()).as_ref() != Some(&fault) {
            tracing::error!(schedule = ?id, cause = ?fault, "a schedule cannot fire");
            let message = format!("the schedule {} cannot fire: {fault}", quoted(id));
            Alerting::tell(
                &mut engine.alerting,
                Trouble::Rejected,
                ("", &text::clean(id)),
                &message,
            );
        }
    }

    fn save(&mut self, id: &Text, engine: &mut Engine) {
        if self.stored.as_ref() != Some(&self.cursor) {
            self.stored = Some(self.cursor.clone());
            let state = serde_json::to_string(&self.cursor).expect("state is always JSON");
            engine.tick.duties.cursors.push((id.clone(), Some(state)));
        }
    }
}

impl Cursor {
    /// Records a firing as dropped, in one row with those just before it.
    fn drop(&mut self, id: &str, instant: Timestamp, reason: &str, engine: &mut Engine) {
        self.done = instant;
        self.dropping.take_if(|(.., earlier)| earlier != reason);
        let (first, count, reason) =
            self.dropping.get_or_insert_with(|| (instant, 0, reason.into()));
        *count += 1;
        let row = Firings {
            first: *first,
            count: *count,
            reason: reason.clone(),
            ..Firings::one(Fate::Dropped, id, instant)
        };
        let rows = &mut engine.tick.duties.firings;
        rows.pop_if(|last| {
            (last.fate, &last.scheduleid, last.first) == (row.fate, &row.scheduleid, row.first)
        });
        rows.push(row);
    }
}
