//! The scheduler fires each instant of every schedule once. Like the engine, it has no I/O or
//! clock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use rowcall_common::definitions::{DayRow, Definitions, ScheduleRow};
use rowcall_common::firing;
use rowcall_common::text::{self, quoted};
use rowcall_common::{EventStatus, Text, Timestamp};
use rowcall_store::{ScheduleToggles, Tick};

use super::calendar::Calendars;
use super::cursor::{Blockers, Cursor, FiringTick};
use super::overlap::OverlapCheck;
use super::pauses::ToggleHistory;
use super::{Schedule, is_enabled, never_fires, overlap_of};
use crate::engine::Engine;
use crate::run::AlertKind;

const SCHEDULES_PER_TICK: usize = 1000;

/// A purge can unblock a schedule unnoticed, so each poll rechecks this many blocked schedules.
const RECHECKS: usize = 100;

/// What the tables say about the schedules that are due.
#[derive(Default)]
pub(crate) struct FiringStates {
    /// The status of each event, by eventid. A purged event is left out.
    pub statuses: HashMap<Text, Option<EventStatus>>,
    pub first_queued: HashMap<Text, Timestamp>,
    /// The earliest restarted event that waits.
    pub first_restart: HashMap<Text, Timestamp>,
    /// The schedules whose first queued event an application has locked.
    pub locked: HashSet<Text>,
}

#[derive(Default)]
struct ScheduleState {
    row: Option<ScheduleRow>,
    /// `None` unless the row is enabled and valid.
    schedule: Option<Schedule>,
    cursor: Cursor,
    /// The cursor as `bt_cursors` has it.
    stored: Option<Cursor>,
    /// When the schedule was disabled, in case this leader's first poll finds it disabled.
    disabled_at: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    /// A firing that is later than this has been missed.
    grace: Duration,
    states: BTreeMap<Text, Box<ScheduleState>>,
    days: Vec<DayRow>,
    calendars: Calendars,
    due: BTreeSet<(Timestamp, Text)>,
    /// The schedules that may have firings or restarts waiting.
    queued: BTreeSet<Text>,
    /// The schedules that may have been unblocked.
    to_check: BTreeSet<Text>,
    last_recheck: Text,
}

impl Scheduler {
    /// The scheduler does nothing until [`Self::define`] is called.
    pub fn new(cursors: Vec<(Text, String)>, grace: Duration) -> Self {
        let state = |(id, json): (Text, String)| {
            let cursor = Cursor::read(&json);
            (
                id,
                Box::new(ScheduleState {
                    stored: Some(cursor.clone()),
                    cursor,
                    ..ScheduleState::default()
                }),
            )
        };
        Self { grace, states: cursors.into_iter().map(state).collect(), ..Self::default() }
    }

    /// Applies the current rows of all schedules. `queued` lists those that have firings queued.
    pub fn define(
        &mut self,
        rows: Definitions,
        mut queued: BTreeSet<Text>,
        engine: &mut Engine,
        now: Timestamp,
    ) {
        queued.extend(engine.schedules_with_waiting_firings().cloned());
        self.to_check.extend(queued.difference(&self.queued).cloned());
        let onward = queued.range::<Text, _>((Excluded(&self.last_recheck), Unbounded));
        let rechecks: Vec<_> = onward.take(RECHECKS).cloned().collect();
        self.last_recheck = rechecks.get(RECHECKS - 1).cloned().unwrap_or_default();
        self.to_check.extend(rechecks);
        self.queued = queued;

        let has_new_days = rows.days != self.days;
        if has_new_days {
            self.calendars = Calendars::new(&rows.days, &mut Vec::new());
            self.days = rows.days;
        }
        let is_gone =
            |id: &&Text| rows.schedules.binary_search_by(|row| row.scheduleid.cmp(id)).is_err();
        let gone: Vec<_> =
            self.states.keys().chain(&self.queued).filter(is_gone).cloned().collect();
        for id in gone {
            self.redefine(&id, None, engine, now);
        }
        for row in rows.schedules {
            let known = self.states.get(&row.scheduleid).and_then(|state| state.row.as_ref());
            if known != Some(&row) || (has_new_days && !row.calendar.is_empty()) {
                self.redefine(&row.scheduleid.clone(), Some(row), engine, now);
            }
        }
    }

    /// Applies the toggles that were read just before the rows. [`Self::define`] must follow.
    pub fn note_toggles(&mut self, switches: ScheduleToggles, engine: &mut Engine, now: Timestamp) {
        let mut all = BTreeMap::<&Text, ToggleHistory<'_>>::new();
        for switch in &switches.log {
            all.entry(&switch.scheduleid).or_default().switches.push(switch);
        }
        for (id, update) in &switches.updates {
            all.entry(id).or_default().row = Some(*update);
        }
        for (id, history) in all {
            let state = self.states.entry(id.clone()).or_default();
            let was_unwatched = state.row.is_none();
            // A schedule that no controller has ever seen starts now, however old its row is.
            if state.stored.is_some() && state.cursor.note_enabling(&history, now) {
                // This makes `define` look at the row, even if it has been disabled again.
                state.row = None;
            }
            if was_unwatched {
                let logged = history.switches.last().filter(|it| !it.enabled).map(|it| it.time);
                state.disabled_at = logged.or(history.row.and_then(|row| row.updated));
            }
            state.cursor.note_toggles(&history, was_unwatched, now);
            state.save(id, engine);
        }
        engine.tick.periodic.toggles = switches.log.iter().map(|switch| switch.id).collect();
    }

    fn redefine(
        &mut self,
        id: &Text,
        row: Option<ScheduleRow>,
        engine: &mut Engine,
        now: Timestamp,
    ) {
        let state = self.states.entry(id.clone()).or_default();
        if let Some(next) = state.cursor.next {
            self.due.remove(&(next, id.clone()));
        }
        (state.row, state.schedule) = (row, None);
        if let Some(until) = state.disabled_at.take()
            && let Some(row) = state.row.as_ref().filter(|row| !is_enabled(row))
            && let Ok(schedule) = Schedule::new(row, &self.calendars)
        {
            state.cursor.drop_missed(&schedule, until.min(now), &mut engine.tick.periodic);
        }
        if !state.cursor.unsettled.is_empty() {
            self.to_check.insert(id.clone());
        }
        let enabled = state.row.as_ref().filter(|row| is_enabled(row));
        match enabled.map(|row| Schedule::new(row, &self.calendars)) {
            None => state.cursor.disable(),
            Some(Err(causes)) => state.report_fault(id, &causes, engine, now),
            Some(Ok(schedule)) if state.cursor.adopt(&schedule, &mut engine.tick.periodic, now) => {
                state.schedule = Some(schedule)
            }
            Some(Ok(schedule)) if schedule.timetable.has_last_day() => state.cursor.disable(),
            Some(Ok(_)) => state.report_exhausted(id, engine, now),
        }
        self.due.extend(state.cursor.next.map(|next| (next, id.clone())));
        if state.row.is_none() && !self.queued.contains(id) {
            self.states.remove(id);
            engine.tick.periodic.cursors.insert(id.clone(), None);
        } else {
            state.save(id, engine);
        }
    }

    /// Notes the firings that a tick ends or restarts, since either may let a schedule go on.
    pub fn note_tick(&mut self, tick: &Tick) {
        let has_waiting = |id: &str| {
            self.queued.contains(id)
                || self.states.get(id).is_some_and(|state| !state.cursor.unsettled.is_empty())
        };
        for part in &tick.parts {
            let has_ended = part.summary.as_ref().is_some_and(|it| it.end.is_some());
            let is_reopened = tick.reopened.contains(&part.run);
            if (has_ended || is_reopened)
                && let Some((id, _)) = firing::of_event(&part.eventid)
                && (is_reopened || has_waiting(id))
            {
                self.to_check.insert(id.into());
            }
        }
    }

    pub fn has_work(&self, now: Timestamp) -> bool {
        !self.to_check.is_empty() || self.due.first().is_some_and(|(next, _)| *next <= now)
    }

    /// The schedules that are due or may have been unblocked, sorted.
    pub fn due_schedules(&self, now: Timestamp) -> Vec<Text> {
        let due = self.due.iter().take_while(|(next, _)| *next <= now).map(|(_, id)| id);
        let ids = due.take(SCHEDULES_PER_TICK).chain(self.to_check.iter().take(SCHEDULES_PER_TICK));
        ids.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn rows<'a>(&'a self, ids: &'a [Text]) -> impl Iterator<Item = &'a ScheduleRow> {
        ids.iter().filter_map(|id| self.states.get(id)?.row.as_ref())
    }

    /// The names of these schedules' calendars.
    pub fn calendars_of<'a>(&'a self, ids: &'a [Text]) -> BTreeSet<&'a str> {
        self.rows(ids).map(|row| row.calendar.trim()).filter(|name| !name.is_empty()).collect()
    }

    /// Whether `rows`, just read for these schedules and their calendars, are unchanged.
    pub fn is_current(&self, ids: &[Text], rows: &Definitions) -> bool {
        let calendars = self.calendars_of(ids);
        let days = self.days.iter().filter(|day| calendars.contains(day.calendar.trim()));
        self.rows(ids).eq(&rows.schedules) && days.eq(&rows.days)
    }

    /// What [`Self::work`] needs: the events whose status to read, and the schedules whose queue.
    pub fn needed_rows(&self, ids: &[Text]) -> (Vec<Text>, Vec<Text>) {
        let cursors = ids.iter().filter_map(|id| Some((id, &self.states.get(id)?.cursor)));
        (
            cursors.flat_map(|(id, cursor)| cursor.watched_events(id)).collect(),
            ids.iter().filter(|id| self.queued.contains(*id)).cloned().collect(),
        )
    }

    /// Releases waiting events of these schedules, and fires the instants that are due.
    pub fn work(
        &mut self,
        ids: &[Text],
        firings: &FiringStates,
        engine: &mut Engine,
        now: Timestamp,
    ) {
        let mut drops = 0;
        for id in ids {
            self.to_check.remove(id);
            let Some(state) = self.states.get_mut(id) else { continue };
            let check = OverlapCheck {
                id,
                overlap: overlap_of(state.row.as_ref()),
                statuses: &firings.statuses,
            };
            check.review(&mut state.cursor);
            let (first_queued, first_restart) =
                (firings.first_queued.get(id), firings.first_restart.get(id));
            if first_restart.is_some_and(|at| check.try_restart(*at, &mut state.cursor, engine)) {
                self.to_check.insert(id.clone());
            }
            let mut blockers = Blockers {
                is_open: first_restart.is_none() && check.is_open(&state.cursor, engine),
                has_queue: first_queued.is_some(),
            };
            if let Some(first) =
                first_queued.filter(|_| blockers.is_open && !firings.locked.contains(id))
            {
                state.cursor.release(*first, check.overlap);
                blockers.is_open = false;
                engine.tick.periodic.released.push((id.clone(), *first));
                engine.release(id, *first);
                // An operator may have ended its event while it waited.
                self.to_check.insert(id.clone());
            }
            if let (Some(next), Some(schedule)) =
                (state.cursor.next.filter(|next| *next <= now), &state.schedule)
            {
                self.due.remove(&(next, id.clone()));
                let (writes, grace) = (&mut engine.tick.periodic, self.grace);
                let mut tick = FiringTick { writes, now, grace, drops: &mut drops };
                if !state.cursor.fire(schedule, &mut blockers, &mut tick)
                    && !schedule.timetable.has_last_day()
                {
                    state.report_exhausted(id, engine, now);
                }
                self.due.extend(state.cursor.next.map(|next| (next, id.clone())));
            }
            check.forget_up_to_success(&mut state.cursor);
            if blockers.has_queue || first_restart.is_some() {
                self.queued.insert(id.clone());
            } else {
                self.queued.remove(id);
            }
            state.save(id, engine);
        }
    }
}

impl ScheduleState {
    fn report_exhausted(&mut self, id: &str, engine: &mut Engine, now: Timestamp) {
        self.report_fault(id, &Vec::from_iter(self.row.as_ref().map(never_fires)), engine, now);
    }

    fn report_fault(&mut self, id: &str, causes: &[String], engine: &mut Engine, now: Timestamp) {
        // Compare causes without their hints, which change when other rows do.
        let gist: Vec<_> = causes.iter().filter_map(|cause| cause.split("; ").next()).collect();
        if self.cursor.note_fault(text::message(&gist.join("; ")), now) {
            let fault = text::message(&causes.join("; "));
            tracing::error!(schedule = ?id, cause = ?fault, "a schedule cannot fire");
            let message = format!("the schedule {} cannot fire: {fault}", quoted(id));
            engine.alerts.raise(AlertKind::Rejected, &text::clean(id), &message);
        }
    }

    fn save(&mut self, id: &Text, engine: &mut Engine) {
        if self.stored.as_ref() != Some(&self.cursor) {
            self.stored = Some(self.cursor.clone());
            engine.tick.periodic.cursors.insert(id.clone(), Some(self.cursor.state()));
        }
    }
}
