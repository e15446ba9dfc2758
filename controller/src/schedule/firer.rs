//! Firing each instant of every schedule once. Like the engine, it has no I/O and no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use rowcall_common::definitions::{DayRow, Definitions, ScheduleRow};
use rowcall_common::firing;
use rowcall_common::text::{self, quoted};
use rowcall_common::{EventStatus, Text, Timestamp};
use rowcall_store::Switches;

use super::calendar::Calendars;
use super::cursor::{Cursor, Gate, Turn};
use super::overlap::Turns;
use super::pauses::News;
use super::{Schedule, is_enabled, never_fires, overlap_of};
use crate::engine::{Alerting, Engine};
use crate::run::AlertKind;

const SCHEDULES_PER_TICK: usize = 1000;

/// A purge tells nobody, so with each reading of the rows this many blocked schedules look again.
const SECOND_LOOKS: usize = 100;

/// What the tables say of the schedules on the agenda.
#[derive(Default)]
pub(crate) struct Past {
    /// By eventid. A purged event is left out.
    pub standings: HashMap<Text, Option<EventStatus>>,
    pub first_queued: HashMap<Text, Timestamp>,
    /// The earliest restarted event that waits.
    pub first_restart: HashMap<Text, Timestamp>,
    /// The schedules whose first queued event an application has locked.
    pub locked: HashSet<Text>,
}

#[derive(Default)]
struct Slot {
    row: Option<ScheduleRow>,
    /// `None` unless the row is enabled and sound.
    schedule: Option<Schedule>,
    cursor: Cursor,
    /// As `bt_cursors` has it.
    stored: Option<Cursor>,
    /// When it was disabled, if this leader finds it so at its first reading.
    disabled_at: Option<Timestamp>,
}

pub(crate) struct Firer {
    /// A firing that is later than this has been missed.
    grace: Duration,
    slots: BTreeMap<Text, Box<Slot>>,
    days: Vec<DayRow>,
    calendars: Calendars,
    due: BTreeSet<(Timestamp, Text)>,
    /// The schedules that may have firings or restarts waiting, and those of them that may be free
    /// to go on.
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
        mut queued: BTreeSet<Text>,
        engine: &mut Engine,
        now: Timestamp,
    ) {
        queued.extend(engine.schedules_with_waiting_firings().cloned());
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

    /// Takes the switches that were read just before the rows. [`Self::define`] must follow.
    pub fn note_switches(&mut self, switches: Switches, engine: &mut Engine, now: Timestamp) {
        let mut all = BTreeMap::<&Text, News<'_>>::new();
        for switch in &switches.log {
            all.entry(&switch.scheduleid).or_default().switches.push(switch);
        }
        for (id, update) in &switches.updates {
            all.entry(id).or_default().row = Some(*update);
        }
        for (id, news) in all {
            let slot = self.slots.entry(id.clone()).or_default();
            let was_unwatched = slot.row.is_none();
            // A schedule that no controller has ever seen starts now, however old its row is.
            if slot.stored.is_some() && slot.cursor.note_enabling(&news, now) {
                // This has the row looked at, even if it has been disabled again.
                slot.row = None;
            }
            if was_unwatched {
                let logged = news.switches.last().filter(|it| !it.enabled).map(|it| it.time);
                slot.disabled_at = logged.or(news.row.and_then(|row| row.updated));
            }
            slot.cursor.note_switches(&news, was_unwatched, now);
            slot.save(id, engine);
        }
        engine.tick.duties.switches = switches.log.iter().map(|switch| switch.id).collect();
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
        if let Some(until) = slot.disabled_at.take()
            && let Some(row) = slot.row.as_ref().filter(|row| !is_enabled(row))
            && let Ok(schedule) = Schedule::new(row, &self.calendars)
        {
            slot.cursor.drop_missed(&schedule, until.min(now), &mut engine.tick.duties);
        }
        if !slot.cursor.unsettled.is_empty() {
            self.hopeful.insert(id.clone());
        }
        match slot
            .row
            .as_ref()
            .filter(|row| is_enabled(row))
            .map(|row| Schedule::new(row, &self.calendars))
        {
            None => slot.cursor.disable(),
            Some(Err(causes)) => slot.tell(id, &causes, engine, now),
            Some(Ok(schedule)) if slot.cursor.adopt(&schedule, &mut engine.tick.duties, now) => {
                slot.schedule = Some(schedule)
            }
            Some(Ok(_)) => slot.tell_of_end(id, engine, now),
        }
        self.due.extend(slot.cursor.next.map(|next| (next, id.clone())));
        if slot.row.is_none() && !self.queued.contains(id) {
            self.slots.remove(id);
            engine.tick.duties.cursors.insert(id.clone(), None);
        } else {
            slot.save(id, engine);
        }
    }

    /// Notes that an event has ended, or has been abandoned.
    pub fn note_end(&mut self, eventid: &str) {
        if let Some((id, _)) = firing::of_event(eventid)
            && (self.queued.contains(id)
                || self.slots.get(id).is_some_and(|slot| !slot.cursor.unsettled.is_empty()))
        {
            self.hopeful.insert(id.into());
        }
    }

    /// Notes that a command has reached an event that had ended.
    pub fn note_restart(&mut self, eventid: &str) {
        if let Some((id, _)) = firing::of_event(eventid) {
            self.hopeful.insert(id.into());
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
        let cursors = ids.iter().filter_map(|id| Some((id, &self.slots.get(id)?.cursor)));
        (
            cursors.flat_map(|(id, cursor)| cursor.watched_events(id)).collect(),
            ids.iter().filter(|id| self.queued.contains(*id)).cloned().collect(),
        )
    }

    /// Releases and fires what it can of these schedules.
    pub fn work(&mut self, ids: &[Text], past: &Past, engine: &mut Engine, now: Timestamp) {
        let mut drops = 0;
        for id in ids {
            self.hopeful.remove(id);
            let Some(slot) = self.slots.get_mut(id) else { continue };
            let turns =
                Turns { id, overlap: overlap_of(slot.row.as_ref()), standings: &past.standings };
            turns.review(&mut slot.cursor);
            let (first_queued, first_restart) =
                (past.first_queued.get(id), past.first_restart.get(id));
            if first_restart.is_some_and(|at| turns.try_restart(*at, &mut slot.cursor, engine)) {
                self.hopeful.insert(id.clone());
            }
            let mut gate = Gate {
                is_open: first_restart.is_none() && turns.is_open(&slot.cursor, engine),
                has_queue: first_queued.is_some(),
            };
            if let Some(first) = first_queued.filter(|_| gate.is_open && !past.locked.contains(id))
            {
                slot.cursor.release(*first, turns.overlap);
                gate.is_open = false;
                engine.tick.duties.released.push((id.clone(), *first));
                engine.release(id, *first);
                // An operator may have ended its event while it waited.
                self.hopeful.insert(id.clone());
            }
            if let (Some(next), Some(schedule)) =
                (slot.cursor.next.filter(|next| *next <= now), &slot.schedule)
            {
                self.due.remove(&(next, id.clone()));
                let mut turn = Turn {
                    duties: &mut engine.tick.duties,
                    now,
                    grace: self.grace,
                    drops: &mut drops,
                };
                if !slot.cursor.fire(schedule, &mut gate, &mut turn) {
                    slot.tell_of_end(id, engine, now);
                }
                self.due.extend(slot.cursor.next.map(|next| (next, id.clone())));
            }
            turns.forget_up_to_success(&mut slot.cursor);
            if gate.has_queue || first_restart.is_some() {
                self.queued.insert(id.clone());
            } else {
                self.queued.remove(id);
            }
            slot.save(id, engine);
        }
    }
}

impl Slot {
    fn tell_of_end(&mut self, id: &str, engine: &mut Engine, now: Timestamp) {
        self.tell(id, &Vec::from_iter(self.row.as_ref().map(never_fires)), engine, now);
    }

    fn tell(&mut self, id: &str, causes: &[String], engine: &mut Engine, now: Timestamp) {
        // Without their hints, which change with other rows.
        let gist: Vec<_> = causes.iter().filter_map(|cause| cause.split("; ").next()).collect();
        if self.cursor.note_fault(text::message(&gist.join("; ")), now) {
            let fault = text::message(&causes.join("; "));
            tracing::error!(schedule = ?id, cause = ?fault, "a schedule cannot fire");
            let message = format!("the schedule {} cannot fire: {fault}", quoted(id));
            Alerting::tell(
                &mut engine.alerting,
                AlertKind::Rejected,
                ("", &text::clean(id)),
                &message,
            );
        }
    }

    fn save(&mut self, id: &Text, engine: &mut Engine) {
        if self.stored.as_ref() != Some(&self.cursor) {
            self.stored = Some(self.cursor.clone());
            engine.tick.duties.cursors.insert(id.clone(), Some(self.cursor.state()));
        }
    }
}
