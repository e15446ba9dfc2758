//! A schedule's cursor says how far it has fired. It commits together with the schedule's events.
//!
//! It needs little history beyond `next`: under the rows that were in force, nothing was due
//! earlier.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::NaiveDate;
use rowcall_common::firing::{self, FiringState, Misfire, Overlap};
use rowcall_common::{Text, Timestamp, is_default};
use rowcall_store::{FiringRow, InitialState, PeriodicWrites, Result, Store};
use serde::{Deserialize, Serialize};

use super::Schedule;
use super::pauses::{Pauses, ToggleHistory};
use super::timetable::Firing;

/// One tick creates and drops at most this many firings.
const EVENTS_PER_TICK: usize = 2000;
const DROPS_PER_TICK: usize = 50_000;

/// How many failures in a row are remembered for a switch to `after_success`.
const UNSETTLED: usize = 100;

/// How far back an edit is searched for days that it has left without a firing.
const LOOK_BACK: Duration = Duration::from_secs(62 * 86_400);

const MISSED: &str = "no controller was running";
const PAUSED: &str = "the schedule was disabled";
const DISABLED_SINCE: &str = "no controller was running, and then the schedule was disabled";
const OVERLAPPED: &str = "the firing before had not ended";
const EDITED: &str = "the schedule or its calendar was edited after its time";
const REPEATED: &str = "its business date had run, before its time was edited";
const MOVED: &str = "it had fired on another day, before the calendar was edited";

/// A row of `bt_cursors`. A purge reads its `last` and `restarted`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    /// `None` while the schedule is disabled or faulty.
    pub next: Option<Timestamp>,
    /// Nothing fires up to here, even if a clock is set back.
    done: Timestamp,
    /// The business date of the latest firing, and the last day that it covered under `rule`.
    days: Option<(NaiveDate, NaiveDate)>,
    /// Whether that firing was the last of its business date.
    #[serde(skip_serializing_if = "is_default")]
    is_day_over: bool,
    rule: Text,
    /// The firing whose event the next one waits for.
    pub last: Option<Timestamp>,
    /// Other firings that may still block the next: their events have been restarted, or were
    /// `unsettled` when `overlap` became `after_success`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub restarted: BTreeSet<Timestamp>,
    /// The firings since the last success. They block nothing unless `overlap` becomes
    /// `after_success`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unsettled: BTreeSet<Timestamp>,
    /// Whether `last` was late or backfilled. Then it is no reason to skip a firing that is on
    /// time.
    #[serde(skip_serializing_if = "is_default")]
    is_catching_up: bool,
    /// The one on-time firing that waits behind late ones, although `overlap` is `skip`.
    #[serde(skip_serializing_if = "Option::is_none")]
    spared: Option<Timestamp>,
    /// The fault that has been reported, and since when faults have made it miss firings.
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<(Text, Timestamp)>,
    /// The current series of dropped firings: its first instant, its length, and the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropping: Option<(Timestamp, i64, Text)>,
    #[serde(skip_serializing_if = "is_default")]
    pauses: Pauses,
    /// When the schedule was enabled. It is set only between reading the toggle and the row.
    #[serde(skip)]
    enabled_at: Option<Timestamp>,
}

/// What may keep a schedule's next firing from starting.
pub(super) struct Blockers {
    /// No other event of the schedule blocks it.
    pub is_open: bool,
    pub has_queue: bool,
}

/// The tick that firings go into.
pub(super) struct FiringTick<'a> {
    pub writes: &'a mut PeriodicWrites,
    pub now: Timestamp,
    /// A firing that is later than this has been missed.
    pub grace: Duration,
    pub drops: &'a mut usize,
}

impl Cursor {
    /// A damaged cursor starts afresh.
    pub fn read(state: &str) -> Self {
        serde_json::from_str(state).unwrap_or_default()
    }

    pub async fn load(store: &mut Store, id: &str) -> Result<Self> {
        let stored = store.cursors(Some(id)).await?.pop();
        Ok(stored.map(|(_, state)| Self::read(&state)).unwrap_or_default())
    }

    pub(super) fn state(&self) -> String {
        serde_json::to_string(self).expect("state is always JSON")
    }

    /// The firings whose events may block others.
    pub fn watched(&self) -> impl Iterator<Item = Timestamp> {
        self.restarted.iter().copied().chain(self.last)
    }

    /// The events of the watched and the unsettled firings.
    pub fn watched_events(&self, id: &str) -> impl Iterator<Item = Text> {
        let instants = self.watched().chain(self.unsettled.iter().copied());
        instants.map(|instant| firing::eventid(id, instant))
    }

    /// The time from which the scheduler will fire or drop instants, so that a backfill must not.
    pub(super) fn owns_from(&self) -> Option<Timestamp> {
        self.next.or(self.fault.as_ref().map(|(_, since)| *since)).or(self.enabled_at)
    }

    pub(super) fn disable(&mut self) {
        (self.next, self.fault, self.enabled_at) = (None, None, None);
        self.pauses.forget_before(None);
    }

    /// Records the firings that were missed before the schedule was disabled, for a backfill.
    pub(super) fn drop_missed(
        &mut self,
        schedule: &Schedule,
        until: Timestamp,
        writes: &mut PeriodicWrites,
    ) {
        let Some(from) = self.owns_from() else { return };
        let missed = schedule.timetable.starting_at(from).take_while(|it| it.instant <= until);
        for firing in missed.take(DROPS_PER_TICK) {
            let is_paused = self.pauses.end_of(firing.instant).is_some();
            let reason = if is_paused { PAUSED } else { DISABLED_SINCE };
            self.drop(&schedule.id, firing.instant, reason, writes);
        }
        self.dropping = None;
    }

    /// Returns whether the schedule was last seen disabled and has been enabled since. It then owns
    /// the instants from that time on.
    pub(super) fn note_enabling(&mut self, history: &ToggleHistory<'_>, now: Timestamp) -> bool {
        if self.owns_from().is_none() {
            let logged = history.switches.iter().find(|it| it.enabled).map(|it| it.time);
            self.enabled_at = logged.or(self.pauses.new_update(history)).map(|time| time.min(now));
            self.done = self.done.max(self.enabled_at.unwrap_or(self.done));
        }
        self.enabled_at.is_some()
    }

    /// Records the pauses that cover instants which are still to be fired or dropped.
    pub(super) fn note_toggles(
        &mut self,
        history: &ToggleHistory<'_>,
        was_unwatched: bool,
        now: Timestamp,
    ) {
        self.pauses.note(history, was_unwatched, now);
        self.pauses.forget_before(self.owns_from());
    }

    /// Stops the schedule, and returns whether the fault is a new one.
    pub(super) fn note_fault(&mut self, fault: Text, now: Timestamp) -> bool {
        let since = self.owns_from().unwrap_or(now).min(now);
        (self.next, self.enabled_at) = (None, None);
        self.fault.replace((fault.clone(), since)).is_none_or(|(known, _)| known != fault)
    }

    /// Continues with this schedule, which may have been edited. Returns false if it never fires.
    pub(super) fn adopt(
        &mut self,
        schedule: &Schedule,
        writes: &mut PeriodicWrites,
        now: Timestamp,
    ) -> bool {
        if self.owns_from().is_none() {
            self.done = self.done.max(now);
        }
        let overdue = self.owns_from().filter(|from| *from <= now);
        let from = overdue.map_or(now, |from| Timestamp(from.0 - 1)).max(self.done);
        let Some(next) = schedule.timetable.first_after(from) else { return false };
        if std::mem::replace(&mut self.rule, schedule.rule.clone()) != schedule.rule {
            self.days = self.days.map(|(day, _)| (day, day));
        }
        // Days that an edit leaves without their firing are recorded, for a backfill.
        let earliest = self.done.max(now - LOOK_BACK);
        let is_lost =
            |it: &Firing| it.day < next.day && self.days.is_none_or(|(_, last)| it.day > last);
        let passed =
            schedule.timetable.firsts_of_days(earliest).take_while(|it| it.instant <= from);
        let mut lost: Vec<_> = passed.filter(is_lost).map(|it| it.instant).collect();
        lost.extend(self.next.filter(|old| *old <= now && next.instant > now));
        self.dropping.take_if(|_| !lost.is_empty());
        lost.into_iter().for_each(|instant| self.drop(&schedule.id, instant, EDITED, writes));
        (self.next, self.fault, self.enabled_at) = (Some(next.instant), None, None);
        true
    }

    /// Notes that the first queued firing has been released.
    pub(super) fn release(&mut self, first: Timestamp, overlap: Overlap) {
        self.is_catching_up = self.spared.take_if(|spared| *spared == first).is_none();
        self.set_last(first, overlap);
    }

    fn set_last(&mut self, instant: Timestamp, overlap: Overlap) {
        let before = self.last.replace(instant);
        self.unsettled.extend(before.filter(|_| overlap != Overlap::AfterSuccess));
        while self.unsettled.len() > UNSETTLED {
            self.unsettled.pop_first();
        }
    }

    /// Fires or drops the instants up to now, as far as the tick has room. Returns false if the
    /// schedule will never fire again.
    pub(super) fn fire(
        &mut self,
        schedule: &Schedule,
        blockers: &mut Blockers,
        tick: &mut FiringTick<'_>,
    ) -> bool {
        let (now, Some(first)) = (tick.now, self.next) else { return true };
        let mut firings = schedule.timetable.starting_at(first).peekable();
        while tick.writes.events.len() < EVENTS_PER_TICK
            && *tick.drops < DROPS_PER_TICK
            && let Some(firing) = firings.next_if(|it| it.instant <= now)
        {
            if self.pauses.end_of(firing.instant).is_some() {
                *tick.drops += 1;
                self.drop(&schedule.id, firing.instant, PAUSED, tick.writes);
                continue;
            }
            // A displaced firing does not supersede the firing that took its instant.
            let following = firings.peek().and_then(|next| match next.is_displaced {
                true => schedule.timetable.first_after(next.instant),
                false => Some(*next),
            });
            let is_superseded = following
                .and_then(|next| self.pauses.first_outside(&schedule.timetable, next.instant))
                .is_some_and(|next| next <= now);
            let is_late = is_superseded || now - firing.instant > tick.grace;
            let is_free = blockers.is_open && !blockers.has_queue;
            let must_skip =
                schedule.overlap == Overlap::Skip && !is_free && !is_late && !firing.is_displaced;
            let may_be_spared =
                (blockers.has_queue || self.is_catching_up) && self.spared.is_none();
            let is_moved =
                self.days.is_some_and(|(day, last)| day < firing.day && firing.day <= last);
            let is_repeated = self.is_day_over
                && self.days.is_some_and(|(day, _)| firing.day <= day)
                && schedule.timetable.is_first_of_its_day(firing);
            let reason = match schedule.misfire {
                _ if is_moved => Some(MOVED),
                _ if is_repeated => Some(REPEATED),
                Misfire::Latest if is_superseded => Some(MISSED),
                Misfire::Skip if is_late => Some(MISSED),
                _ => (must_skip && !may_be_spared).then_some(OVERLAPPED),
            };
            if let Some(reason) = reason {
                *tick.drops += 1;
                self.drop(&schedule.id, firing.instant, reason, tick.writes);
                continue;
            }
            (self.done, self.dropping) = (firing.instant, None);
            self.days = Some((firing.day, schedule.timetable.stands_for(firing.day)));
            self.is_day_over = firings.peek().is_none_or(|next| next.day > firing.day);
            if is_free || schedule.overlap == Overlap::Allow {
                tick.writes.events.push(schedule.event(firing, InitialState::Open));
                if !blockers.has_queue {
                    self.set_last(firing.instant, schedule.overlap);
                    (self.is_catching_up, blockers.is_open) = (is_late, false);
                }
            } else {
                tick.writes.events.push(schedule.event(firing, InitialState::Queued));
                tick.writes.firings.push(FiringRow::one(
                    FiringState::Queued,
                    &schedule.id,
                    firing.instant,
                ));
                self.spared = self.spared.or(must_skip.then_some(firing.instant));
                blockers.has_queue = true;
            }
        }
        self.next = firings.next().map(|firing| firing.instant);
        self.pauses.forget_before(self.next);
        self.next.is_some()
    }

    /// Records a firing as dropped. Consecutive drops with one reason share a row.
    fn drop(&mut self, id: &str, instant: Timestamp, reason: &str, writes: &mut PeriodicWrites) {
        self.done = self.done.max(instant);
        self.dropping.take_if(|(.., earlier)| earlier != reason);
        let (first, count, reason) =
            self.dropping.get_or_insert_with(|| (instant, 0, reason.into()));
        *count += 1;
        let row = FiringRow {
            first: *first,
            count: *count,
            reason: reason.clone(),
            ..FiringRow::one(FiringState::Dropped, id, instant)
        };
        writes.firings.pop_if(|last| {
            (last.fate, &last.scheduleid, last.first) == (row.fate, &row.scheduleid, row.first)
        });
        writes.firings.push(row);
    }
}
