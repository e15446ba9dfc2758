//! One schedule's place in time, and how it moves on. It commits with the schedule's events.
//!
//! Of the past it needs little more than `next`: under the rows that held then, nothing was due
//! before it.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::NaiveDate;
use rowcall_common::firing::{self, Fate, Misfire, Overlap};
use rowcall_common::{Text, Timestamp, is_default};
use rowcall_store::{Duties, Entry, Firings, Result, Store};
use serde::{Deserialize, Serialize};

use super::Schedule;
use super::pauses::{News, Pauses};
use super::timetable::Firing;

/// What one tick takes on.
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
    /// The business date of the latest firing, and the last day that it stood for under `rule`.
    days: Option<(NaiveDate, NaiveDate)>,
    /// No later firing was to come on that business date.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_day_over: bool,
    rule: Text,
    /// The firing whose event the next one waits for.
    pub last: Option<Timestamp>,
    /// Other firings that may still be in the way: their events have been restarted, or were
    /// `unsettled` when `overlap` became `after_success`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub restarted: BTreeSet<Timestamp>,
    /// Firings that are not known to have succeeded, and that no success has followed. They are in
    /// nobody's way, unless `overlap` becomes `after_success`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unsettled: BTreeSet<Timestamp>,
    /// `last` was caught up on or backfilled, and so is no reason to skip one that is on time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_catching_up: bool,
    /// The one firing on time that waits behind such, although `overlap` is `skip`.
    #[serde(skip_serializing_if = "Option::is_none")]
    spared: Option<Timestamp>,
    /// The fault that has been told, and from when firings have been missed through faults.
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<(Text, Timestamp)>,
    /// The first of the firings that have been dropped in a row, how many they are, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropping: Option<(Timestamp, i64, Text)>,
    #[serde(skip_serializing_if = "is_default")]
    pauses: Pauses,
    /// When it was enabled, from reading that switch until reading its row.
    #[serde(skip)]
    enabled_at: Option<Timestamp>,
}

/// What stands between a firing and its start.
pub(super) struct Gate {
    /// No other event of the schedule is in the way.
    pub is_open: bool,
    pub has_queue: bool,
}

/// The tick that firings go into.
pub(super) struct Turn<'a> {
    pub duties: &'a mut Duties,
    pub now: Timestamp,
    /// A firing that is later than this has been missed.
    pub grace: Duration,
    pub drops: &'a mut usize,
}

impl Cursor {
    /// One that is damaged starts afresh.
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

    /// The firings whose events may be in the way of others.
    pub fn watched(&self) -> impl Iterator<Item = Timestamp> {
        self.restarted.iter().copied().chain(self.last)
    }

    /// The events of those, and of the unsettled firings.
    pub fn watched_events(&self, id: &str) -> impl Iterator<Item = Text> {
        let instants = self.watched().chain(self.unsettled.iter().copied());
        instants.map(|instant| firing::eventid(id, instant))
    }

    /// From when on the schedule itself will deal with instants.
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
        duties: &mut Duties,
    ) {
        let Some(from) = self.owns_from() else { return };
        let missed = schedule.timetable.starting_at(from).take_while(|it| it.instant <= until);
        for firing in missed.take(DROPS_PER_TICK) {
            let is_paused = self.pauses.end_of(firing.instant).is_some();
            let reason = if is_paused { PAUSED } else { DISABLED_SINCE };
            self.drop(&schedule.id, firing.instant, reason, duties);
        }
        self.dropping = None;
    }

    /// If it was last seen disabled and has been enabled since, it owns the instants from then on.
    /// Returns whether that is so.
    pub(super) fn note_enabling(&mut self, news: &News<'_>, now: Timestamp) -> bool {
        if self.owns_from().is_none() {
            let logged = news.switches.iter().find(|it| it.enabled).map(|it| it.time);
            self.enabled_at = logged.or(self.pauses.new_update(news)).map(|time| time.min(now));
            self.done = self.done.max(self.enabled_at.unwrap_or(self.done));
        }
        self.enabled_at.is_some()
    }

    /// Takes note of the pauses that hold instants which it has yet to deal with.
    pub(super) fn note_switches(&mut self, news: &News<'_>, was_unwatched: bool, now: Timestamp) {
        self.pauses.note(news, was_unwatched, now);
        self.pauses.forget_before(self.owns_from());
    }

    /// Stops it, and returns whether the fault is news.
    pub(super) fn note_fault(&mut self, fault: Text, now: Timestamp) -> bool {
        let since = self.owns_from().unwrap_or(now).min(now);
        (self.next, self.enabled_at) = (None, None);
        self.fault.replace((fault.clone(), since)).is_none_or(|(told, _)| told != fault)
    }

    /// Goes on under these rows, which may have been edited. Returns false if they never fire.
    pub(super) fn adopt(
        &mut self,
        schedule: &Schedule,
        duties: &mut Duties,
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
        lost.into_iter().for_each(|instant| self.drop(&schedule.id, instant, EDITED, duties));
        (self.next, self.fault, self.enabled_at) = (Some(next.instant), None, None);
        true
    }

    /// Lets the first queued firing go.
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

    /// Deals with the instants up to now, as far as the tick has room. Returns false if none is left.
    pub(super) fn fire(
        &mut self,
        schedule: &Schedule,
        gate: &mut Gate,
        turn: &mut Turn<'_>,
    ) -> bool {
        let (now, Some(first)) = (turn.now, self.next) else { return true };
        let mut firings = schedule.timetable.starting_at(first).peekable();
        while turn.duties.events.len() < EVENTS_PER_TICK
            && *turn.drops < DROPS_PER_TICK
            && let Some(firing) = firings.next_if(|it| it.instant <= now)
        {
            if self.pauses.end_of(firing.instant).is_some() {
                *turn.drops += 1;
                self.drop(&schedule.id, firing.instant, PAUSED, turn.duties);
                continue;
            }
            // A displaced firing and the one that has its instant must not cost each other their run.
            let following = firings.peek().and_then(|next| {
                if next.is_displaced {
                    schedule.timetable.first_after(next.instant)
                } else {
                    Some(*next)
                }
            });
            let is_superseded = following
                .and_then(|next| self.pauses.first_outside(&schedule.timetable, next.instant))
                .is_some_and(|next| next <= now);
            let is_late = is_superseded || now - firing.instant > turn.grace;
            let is_free = gate.is_open && !gate.has_queue;
            let must_skip =
                schedule.overlap == Overlap::Skip && !is_free && !is_late && !firing.is_displaced;
            let may_be_spared = (gate.has_queue || self.is_catching_up) && self.spared.is_none();
            let reason = match schedule.misfire {
                _ if self
                    .days
                    .is_some_and(|(day, last)| day < firing.day && firing.day <= last) =>
                {
                    Some(MOVED)
                }
                _ if self.is_day_over
                    && self.days.is_some_and(|(day, _)| firing.day <= day)
                    && schedule.timetable.is_first_of_its_day(firing) =>
                {
                    Some(REPEATED)
                }
                Misfire::Latest if is_superseded => Some(MISSED),
                Misfire::Skip if is_late => Some(MISSED),
                _ => (must_skip && !may_be_spared).then_some(OVERLAPPED),
            };
            if let Some(reason) = reason {
                *turn.drops += 1;
                self.drop(&schedule.id, firing.instant, reason, turn.duties);
                continue;
            }
            (self.done, self.dropping) = (firing.instant, None);
            self.days = Some((firing.day, schedule.timetable.stands_for(firing.day)));
            self.is_day_over = firings.peek().is_none_or(|next| next.day > firing.day);
            if is_free || schedule.overlap == Overlap::Allow {
                turn.duties.events.push(schedule.event(firing, Entry::Open));
                if !gate.has_queue {
                    self.set_last(firing.instant, schedule.overlap);
                    (self.is_catching_up, gate.is_open) = (is_late, false);
                }
            } else {
                turn.duties.events.push(schedule.event(firing, Entry::Behind));
                turn.duties.firings.push(Firings::one(Fate::Queued, &schedule.id, firing.instant));
                self.spared = self.spared.or(must_skip.then_some(firing.instant));
                gate.has_queue = true;
            }
        }
        self.next = firings.next().map(|firing| firing.instant);
        self.pauses.forget_before(self.next);
        self.next.is_some()
    }

    /// Records a firing as dropped, in one row with those just before it.
    fn drop(&mut self, id: &str, instant: Timestamp, reason: &str, duties: &mut Duties) {
        self.done = self.done.max(instant);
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
        duties.firings.pop_if(|last| {
            (last.fate, &last.scheduleid, last.first) == (row.fate, &row.scheduleid, row.first)
        });
        duties.firings.push(row);
    }
}
