//! A month of firings by business date, for a calendar to show.

use chrono::{Datelike, NaiveDate};
use rowcall_common::{Timestamp, firing};
use rowcall_controller::inspect::firing_status;
use rowcall_controller::schedule::{Calendars, Schedule, is_enabled, no_such_schedule, parse_date};
use rowcall_store::Store;

use crate::json::{Day, Firing, Time};
use crate::{Error, Result};

/// How many firings of one schedule and day are listed: if it is shown alone, and among others.
const LISTED: (usize, usize) = (6, 2);
const SCHEDULES: usize = 40;

/// Lists the days of the month that begins with `first`, for one schedule or for the first few.
pub async fn month(store: &mut Store, first: NaiveDate, only: Option<&str>) -> Result<Vec<Day>> {
    let rows = store.all_schedules().await?;
    let is_chosen = |id: &str| only.is_none_or(|only| id == only);
    let chosen: Vec<_> = rows.schedules.iter().filter(|row| is_chosen(&row.scheduleid)).collect();
    if let Some(id) = only.filter(|_| chosen.is_empty()) {
        return Err(Error::NotFound(no_such_schedule(id, &rows.schedules)));
    }
    let (calendars, now) = (Calendars::new(&rows.days, &mut Vec::new()), store.read_clock().await?);
    let dates: Vec<_> = first.iter_days().take_while(|it| it.month() == first.month()).collect();
    let mut days: Vec<_> =
        dates.iter().map(|it| Day { date: it.to_string(), ..Day::default() }).collect();
    let listed = if only.is_some() { LISTED.0 } else { LISTED.1 };
    for row in chosen.into_iter().take(SCHEDULES) {
        let Ok(schedule) = Schedule::validate(row, &calendars, now) else { continue };
        for (day, &date) in days.iter_mut().zip(&dates) {
            add_firings(day, date, &schedule, listed, (!is_enabled(row)).then_some(now));
            day.working = only.map(|_| schedule.timetable.calendar.is_working(date));
        }
        let is_own = |calendar: &str| only.is_some() && calendar.trim() == row.calendar.trim();
        for named in rows.days.iter().filter(|it| is_own(&it.calendar)) {
            let date = parse_date(&named.day).ok();
            if let Some(index) = dates.iter().position(|it| Some(*it) == date) {
                days[index].description =
                    Some(named.description.clone()).filter(|it| !it.is_empty());
            }
        }
    }
    let past = days.iter().flat_map(|day| &day.firings).filter(|it| it.time.0 <= now);
    let past: Vec<_> = past.map(|it| it.eventid.clone()).collect();
    let statuses = store.event_statuses(&past).await?;
    for Day { firings, more, .. } in &mut days {
        firings.retain_mut(|it| {
            it.status = statuses.get(&it.eventid).map(|status| firing_status(Some(*status)));
            it.status.is_some() || it.time.0 > now
        });
        firings.sort_by_key(|it| it.time.0);
        *more &= !firings.is_empty();
    }
    Ok(days)
}

fn add_firings(
    day: &mut Day,
    date: NaiveDate,
    schedule: &Schedule,
    listed: usize,
    until: Option<Timestamp>,
) {
    let firings = schedule.timetable.starting_on(date);
    let mut firings =
        firings.take_while(|it| it.day == date && until.is_none_or(|end| it.instant <= end));
    day.firings.extend(firings.by_ref().take(listed).map(|it| Firing {
        scheduleid: schedule.id.clone(),
        time: Time(it.instant),
        eventid: firing::eventid(&schedule.id, it.instant),
        status: None,
    }));
    day.more |= firings.next().is_some();
}
