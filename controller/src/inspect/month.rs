//! A month of firings by business date, for a calendar to show.

use chrono::{Datelike, NaiveDate, NaiveTime};
use rowcall_common::{Text, Timestamp, firing};
use rowcall_store::{Result, Store};

use super::schedules::word;
use crate::schedule::{Calendars, Schedule, is_enabled, no_such_schedule, parse_date};

/// The firings listed for one schedule and day, in a month of that schedule alone and in one of all.
const LISTED: (usize, usize) = (6, 2);
const SCHEDULES: usize = 40;

pub struct Day {
    pub date: NaiveDate,
    /// In a month of one schedule: what its calendar says.
    pub is_working: Option<bool>,
    pub description: Option<Text>,
    /// By time. Of those in the past, only the ones that have an event.
    pub firings: Vec<Firing>,
    /// Some schedule fires more often than is listed.
    pub has_more: bool,
}

pub struct Firing {
    pub scheduleid: Text,
    pub instant: Timestamp,
    pub eventid: Text,
    /// How its event stands, once there is one.
    pub status: Option<&'static str>,
}

/// The days of the month that begins with `first`, for one schedule or for the first few.
pub async fn month(
    store: &mut Store,
    first: NaiveDate,
    only: Option<&str>,
) -> Result<Result<Vec<Day>, String>> {
    let rows = store.all_schedules().await?;
    let chosen = rows.schedules.iter().filter(|row| only.is_none_or(|id| row.scheduleid == id));
    if let Some(id) = only.filter(|_| chosen.clone().next().is_none()) {
        return Ok(Err(no_such_schedule(id, &rows.schedules)));
    }
    let (calendars, now) = (Calendars::new(&rows.days, &mut Vec::new()), store.read_clock().await?);
    let blank = |date| Day {
        date,
        is_working: None,
        description: None,
        firings: Vec::new(),
        has_more: false,
    };
    let mut days: Vec<_> =
        first.iter_days().take_while(|it| it.month() == first.month()).map(blank).collect();
    let listed = if only.is_some() { LISTED.0 } else { LISTED.1 };
    for row in chosen.take(SCHEDULES) {
        let Ok(schedule) = Schedule::validate(row, &calendars, now) else { continue };
        for day in &mut days {
            add_firings(day, &schedule, listed, (!is_enabled(row)).then_some(now));
            day.is_working = only.map(|_| schedule.timetable.calendar.is_working(day.date));
        }
        for named in rows
            .days
            .iter()
            .filter(|it| only.is_some() && it.calendar.trim() == row.calendar.trim())
        {
            let date = parse_date(&named.day).ok();
            if let Some(day) = days.iter_mut().find(|day| Some(day.date) == date) {
                day.description = Some(named.description.clone()).filter(|it| !it.is_empty());
            }
        }
    }
    let past = days.iter().flat_map(|day| &day.firings).filter(|it| it.instant <= now);
    let standings = store.standings(&past.map(|it| it.eventid.clone()).collect::<Vec<_>>()).await?;
    for Day { firings, has_more, .. } in &mut days {
        firings.iter_mut().for_each(|it| {
            it.status = standings.get(&it.eventid).map(|status| word(Some(*status)))
        });
        firings.retain(|it| it.status.is_some() || it.instant > now);
        firings.sort_by_key(|it| it.instant);
        *has_more &= !firings.is_empty();
    }
    Ok(Ok(days))
}

fn add_firings(day: &mut Day, schedule: &Schedule, listed: usize, until: Option<Timestamp>) {
    let midnight = schedule.timetable.zone.instant(day.date.and_time(NaiveTime::MIN));
    let firings = schedule.timetable.starting_at(midnight).skip_while(|it| it.day < day.date);
    let mut firings =
        firings.take_while(|it| it.day == day.date && until.is_none_or(|end| it.instant <= end));
    day.firings.extend(firings.by_ref().take(listed).map(|it| Firing {
        scheduleid: schedule.id.clone(),
        instant: it.instant,
        eventid: firing::eventid(&schedule.id, it.instant),
        status: None,
    }));
    day.has_more |= firings.next().is_some();
}
