//! Schedules as people see them: how the last firing went, what comes next, and what is in the way.

use std::collections::{BTreeSet, HashMap, HashSet};

use chrono::{Datelike, NaiveDateTime};
use rowcall_common::definitions::ScheduleRow;
use rowcall_common::firing::{self, Fate, Overlap};
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, Params, Text, Timestamp};
use rowcall_store::{Error, Firings, Result, Store};

use super::has_leader;
use crate::lookup;
use crate::plan::Plans;
use crate::run::view::NO_LEADER;
use crate::schedule::{
    Calendars, Cursor, Schedule, allows_next, is_enabled, no_such_map, no_such_schedule,
    overlap_of, rule_for_restart, stored_overlap,
};

const DROPS_SHOWN: u32 = 10;

pub struct ScheduleView {
    pub row: ScheduleRow,
    pub enabled: bool,
    /// Why it cannot fire, or why its events would be rejected.
    pub fault: Option<String>,
    /// The event of the latest firing that had its turn, and how it stands: `WAITING`, `PURGED` or
    /// its status.
    pub last: Option<(Text, &'static str)>,
    /// The firings whose events wait behind that one.
    pub queued: i64,
    /// Why those, or the next firing, cannot start.
    pub blocked: Option<String>,
    pub next: Vec<Upcoming>,
    /// Its calendar lists no holidays for the year of a firing in `next`.
    pub note: Option<String>,
    /// The latest first. Only the view of a single schedule has them.
    pub dropped: Vec<Firings>,
}

impl ScheduleView {
    pub fn state(&self) -> &'static str {
        match self {
            Self { fault: Some(_), .. } => "FAULTY",
            Self { enabled: false, .. } => "DISABLED",
            Self { blocked: Some(_), .. } => "BLOCKED",
            _ => "ENABLED",
        }
    }

    pub fn zone(&self) -> &str {
        Some(self.row.timezone.trim()).filter(|it| !it.is_empty()).unwrap_or("UTC")
    }
}

pub struct Upcoming {
    pub instant: Timestamp,
    /// On the clocks of the schedule's zone.
    pub local: NaiveDateTime,
    /// `scheduled_at`, `bizdate`, `prev_bizdate` and `month_end`.
    pub dates: Params,
}

pub(super) fn word(standing: Option<Option<EventStatus>>) -> &'static str {
    standing.map_or("PURGED", |status| status.map_or("WAITING", EventStatus::as_str))
}

/// What is in the way, if this event is.
fn obstacle(overlap: Overlap, last: &str, standing: Option<Option<EventStatus>>) -> Option<String> {
    let has_ended = standing.flatten().is_some_and(EventStatus::has_ended);
    let mend = if has_ended { "; restart it, or abandon it" } else { "" };
    (!allows_next(overlap, standing)).then(|| format!("{last} is {}{mend}", word(standing)))
}

/// All schedules or only one, each with up to `upcoming` firings. An unknown id is an error.
pub async fn schedules(
    store: &mut Store,
    only: Option<&str>,
    upcoming: usize,
) -> Result<Result<Vec<ScheduleView>, String>> {
    let mut rows = store.all_schedules().await?;
    if let Some(id) = only {
        if !rows.schedules.iter().any(|row| row.scheduleid == id) {
            return Ok(Err(no_such_schedule(id, &rows.schedules)));
        }
        rows.schedules.retain(|row| row.scheduleid == id);
    }
    let calendars = Calendars::new(&rows.days, &mut Vec::new());
    let (has_leader, now) = (has_leader(store).await?, store.database().clock().now());
    let maps: HashSet<_> = store.map_ids().await?.into_iter().collect();
    let queues: HashMap<_, _> = store.queue_lengths().await?.into_iter().collect();
    let cursors = store.cursors(only).await?.into_iter();
    let cursors: HashMap<_, _> = cursors.map(|(id, state)| (id, Cursor::read(&state))).collect();
    let watched = cursors.iter().flat_map(|(id, cursor)| cursor.watched_events(id));
    let standings = store.standings(&watched.collect::<Vec<_>>()).await?;

    let mut views = Vec::new();
    for row in rows.schedules {
        let (id, enabled, overlap) = (&row.scheduleid, is_enabled(&row), overlap_of(Some(&row)));
        let cursor = cursors.get(id);
        let with_standing = |instant| {
            let eventid = firing::eventid(id, instant);
            let standing = standings.get(&eventid).copied();
            (eventid, standing)
        };
        let last = cursor.and_then(|cursor| cursor.last).map(with_standing);
        let queued = queues.get(id).copied().unwrap_or(0);
        let stays_in_the_way = |standing: Option<Option<EventStatus>>| {
            enabled && standing.flatten().is_some_and(EventStatus::has_ended)
        };
        let blocked = (cursor.into_iter().flat_map(Cursor::watched).map(with_standing))
            .filter(|(_, standing)| queued > 0 || stays_in_the_way(*standing))
            .find_map(|(eventid, standing)| obstacle(overlap, &eventid, standing));
        let mut view = ScheduleView {
            enabled,
            fault: (!maps.contains(row.nodemapid.trim())).then(|| no_such_map(&row, &maps)),
            last: last.map(|(last, standing)| (last, word(standing))),
            queued,
            blocked: blocked
                .or_else(|| (!has_leader && (enabled || queued > 0)).then(|| NO_LEADER.to_owned())),
            next: Vec::new(),
            note: None,
            dropped: if only.is_some() {
                store.firings(id, Fate::Dropped, DROPS_SHOWN).await?
            } else {
                Vec::new()
            },
            row,
        };
        match Schedule::validate(&view.row, &calendars, now) {
            Ok(schedule) => add_upcoming(&mut view, &schedule, now, upcoming),
            Err(causes) => view.fault = Some(causes.join("; ")),
        }
        views.push(view);
    }
    Ok(Ok(views))
}

fn add_upcoming(view: &mut ScheduleView, schedule: &Schedule, now: Timestamp, count: usize) {
    let timetable = &schedule.timetable;
    let last_year = timetable.calendar.last_year();
    for firing in timetable.starting_at(now).take(count) {
        if last_year.is_some_and(|last| last < firing.day.year()) && view.note.is_none() {
            let calendar = quoted(view.row.calendar.trim());
            view.note =
                Some(format!("the calendar {calendar} lists no day of {}", firing.day.year()));
        }
        let (instant, dates) = (firing.instant, schedule.dates(firing));
        view.next.push(Upcoming { instant, local: timetable.zone.local(instant), dates });
    }
}

/// Why a firing's event waits for its schedule.
pub(crate) async fn why_behind(store: &mut Store, eventid: &str) -> Result<String> {
    let firing = firing::of_event(eventid);
    let id = firing.map_or(eventid, |(id, _)| id);
    let is_queued = store.is_queued(eventid).await?;
    let restart = firing.map(|(_, instant)| instant).filter(|_| !is_queued);
    let overlap = stored_overlap(store, id).await?.unwrap_or(overlap_of(None));
    let cursor = Cursor::load(store, id).await?;
    let standings = store.standings(&cursor.watched_events(id).collect::<Vec<_>>()).await?;

    let (mut in_the_way, mut goes_first) = (None, None);
    for at in cursor.watched().collect::<BTreeSet<_>>() {
        let other = firing::eventid(id, at);
        let rule = restart.map_or(overlap, |restart| rule_for_restart(overlap, restart, at));
        let why = obstacle(rule, &other, standings.get(&other).copied());
        if other == eventid || why.is_none() {
            continue;
        }
        if !waits_for_its_turn(store, &other).await? {
            in_the_way = why;
            break;
        }
        if restart.is_none_or(|restart| at < restart) {
            goes_first.get_or_insert(format!("{other} waits too, and goes first"));
        }
    }
    let why = match in_the_way {
        None if !has_leader(store).await? => Some(NO_LEADER.to_owned()),
        why => why.or(goes_first),
    };
    let why = why.map(|why| format!(": {why}")).unwrap_or_default();
    Ok(format!("it waits for its turn in the schedule {}{why}", quoted(id)))
}

/// Whether the event has been taken, and runs nothing until its schedule releases it.
async fn waits_for_its_turn(store: &mut Store, eventid: &str) -> Result<bool> {
    let Some(head) = store.head(eventid).await? else { return Ok(false) };
    match lookup::load_run(store, &mut Plans::default(), head, &[]).await {
        Err(Error::Damaged { .. }) => Ok(false),
        run => run.map(|run| run.request.behind && run.status == EventStatus::Running),
    }
}
