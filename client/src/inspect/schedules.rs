//! Each schedule's last firing, its next ones, and what blocks them.

use std::collections::{HashMap, HashSet};

use chrono::Datelike;
use rowcall_common::firing::{self, FiringState};
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, Timestamp};
use rowcall_controller::inspect::{NO_LEADER, blocking_reason, firing_status, has_leader};
use rowcall_controller::schedule::{self, Calendars, Cursor, Schedule, is_enabled, overlap_of};
use rowcall_store::{FiringRow, Store};

use crate::{Error, Result, json};

const DROPS_SHOWN: u32 = 10;

/// Lists all schedules or only one, each with up to `upcoming` firings.
pub async fn schedules(
    store: &mut Store,
    only: Option<&str>,
    upcoming: usize,
) -> Result<Vec<json::Schedule>> {
    let mut rows = store.all_schedules().await?;
    if let Some(id) = only {
        if !rows.schedules.iter().any(|row| row.scheduleid == id) {
            return Err(Error::NotFound(schedule::no_such_schedule(id, &rows.schedules)));
        }
        rows.schedules.retain(|row| row.scheduleid == id);
    }
    let calendars = Calendars::new(&rows.days, &mut Vec::new());
    let (has_leader, now) = (has_leader(store).await?, store.database().clock().now());
    let maps: HashSet<_> = store.map_ids().await?.into_iter().collect();
    let queues: HashMap<_, _> = store.queue_lengths().await?.into_iter().collect();
    let cursors = store.cursors(only).await?.into_iter();
    let cursors: HashMap<_, _> = cursors.map(|(id, state)| (id, Cursor::read(&state))).collect();
    let watched: Vec<_> = cursors.iter().flat_map(|(id, it)| it.watched_events(id)).collect();
    let (statuses, blocking) =
        (store.event_statuses(&watched).await?, store.blocking_statuses(&watched).await?);

    let mut views = Vec::new();
    for row in rows.schedules {
        let (id, enabled, overlap) = (&row.scheduleid, is_enabled(&row), overlap_of(Some(&row)));
        let cursor = cursors.get(id);
        let with_status = |instant| {
            let eventid = firing::eventid(id, instant);
            let status = statuses.get(&eventid).copied();
            (eventid, status)
        };
        let last = cursor.and_then(|cursor| cursor.last).map(with_status);
        let last =
            last.map(|(eventid, it)| json::LastFiring { eventid, status: firing_status(it) });
        let queued = queues.get(id).copied().unwrap_or(0);
        let blocked = (cursor.into_iter().flat_map(Cursor::watched).map(with_status))
            .filter(|(eventid, _)| blocking.contains_key(eventid))
            .filter(|(_, it)| {
                queued > 0 || (enabled && it.flatten().is_some_and(EventStatus::has_ended))
            })
            .find_map(|(eventid, status)| blocking_reason(overlap, &eventid, status))
            .or_else(|| (!has_leader && (enabled || queued > 0)).then(|| NO_LEADER.to_owned()));
        let schedule = Schedule::validate(&row, &calendars, now);
        let fault = match &schedule {
            Ok(_) if maps.contains(row.nodemapid.trim()) => None,
            Ok(_) => Some(schedule::no_such_map(&row, &maps)),
            Err(causes) => Some(causes.join("; ")),
        };
        let has_ended = schedule.as_ref().is_ok_and(|it| it.timetable.first_after(now).is_none());
        let dropped = match only {
            Some(id) => store.firings(id, FiringState::Dropped, DROPS_SHOWN).await?,
            None => Vec::new(),
        };
        let zone = Some(row.timezone.trim()).filter(|it| !it.is_empty());
        let mut view = json::Schedule {
            state: match (&fault, enabled, &blocked) {
                (Some(_), ..) => "FAULTY",
                (_, false, _) => "DISABLED",
                _ if has_ended && queued == 0 => "ENDED",
                (.., Some(_)) => "BLOCKED",
                _ => "ENABLED",
            },
            timezone: zone.unwrap_or("UTC").into(),
            has_timezone: zone.is_some(),
            scheduleid: row.scheduleid,
            nodemapid: row.nodemapid,
            cron: row.cron,
            calendar: row.calendar,
            dayrule: row.dayrule,
            day_starts: row.day_starts,
            from: row.from_date,
            until: row.until_date,
            misfire: row.misfire,
            overlap: row.overlap,
            params: row.params,
            enabled,
            fault,
            last,
            queued,
            blocked,
            dropped: dropped.into_iter().map(dropped_firings).collect(),
            ..Default::default()
        };
        schedule.iter().for_each(|it| add_upcoming(&mut view, it, now, upcoming));
        views.push(view);
    }
    Ok(views)
}

fn dropped_firings(FiringRow { first, last, count, reason, .. }: FiringRow) -> json::Dropped {
    json::Dropped { first: first.to_string(), last: last.to_string(), count, reason }
}

fn add_upcoming(view: &mut json::Schedule, schedule: &Schedule, now: Timestamp, count: usize) {
    let (timetable, calendar) = (&schedule.timetable, quoted(view.calendar.trim()));
    let last_year = timetable.calendar.last_year();
    for firing in timetable.starting_at(now).take(count) {
        let year = firing.day.year();
        if last_year.is_some_and(|last| last < year) {
            view.note.get_or_insert(format!("the calendar {calendar} lists no day of {year}"));
        }
        view.local_times.push(timetable.zone.local(firing.instant));
        view.next.push(schedule.dates(firing));
    }
}
