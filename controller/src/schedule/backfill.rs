//! Running a schedule's past instants.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::NaiveDate;
use rowcall_common::firing::{self, FiringState};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, Timestamp, limits};
use rowcall_store::{GeneratedEvent, InitialState, Result, Store};

use super::calendar::Calendars;
use super::timetable::Firing;
use super::{Cursor, Schedule, no_such_map, no_such_schedule};

/// One end of a period, inclusive.
#[derive(Clone, Copy, Debug)]
pub enum Bound {
    /// A business date.
    Day(NaiveDate),
    Instant(Timestamp),
}

pub struct Backfill<'a> {
    pub scheduleid: &'a str,
    pub from: Bound,
    pub to: Bound,
    pub dry_run: bool,
    /// Whether to include instants that may have run, and whose events may have been purged.
    pub purged_too: bool,
}

/// One instant of the period.
pub struct BackfillFiring {
    pub eventid: Text,
    pub dates: Params,
    /// Why it does not run.
    pub passed_over: Option<&'static str>,
}

/// Queues the instants of the period that have not run, to run one after another. Returns them all,
/// or why it cannot be done.
pub async fn backfill(
    store: &mut Store,
    request: &Backfill<'_>,
) -> Result<Result<Vec<BackfillFiring>, String>> {
    let (id, rows) = (request.scheduleid, store.all_schedules().await?);
    let Some(row) = rows.schedules.iter().find(|row| row.scheduleid == id) else {
        return Ok(Err(no_such_schedule(id, &rows.schedules)));
    };
    let schedule = match Schedule::new(row, &Calendars::new(&rows.days, &mut Vec::new())) {
        Ok(_) if !store.has_map(row.nodemapid.trim()).await? => {
            return Ok(Err(no_such_map(row, &store.map_ids().await?)));
        }
        Ok(schedule) => schedule,
        Err(causes) => {
            let causes = causes.join("; ");
            return Ok(Err(format!("the schedule {} cannot fire: {causes}", quoted(id))));
        }
    };
    let timetable = &schedule.timetable;
    let from = match request.from {
        Bound::Day(day) => timetable.start_of(day),
        Bound::Instant(instant) => instant,
    };
    let to = match request.to {
        Bound::Day(day) => Timestamp(timetable.start_of(day.succ_opt().unwrap_or(day)).0 - 1),
        Bound::Instant(instant) => instant,
    };
    // A change of the clocks can put a firing's instant outside the day that it belongs to.
    let is_early = |it: &Firing| matches!(request.from, Bound::Day(day) if it.day < day);
    let is_within = |it: &Firing| match request.to {
        Bound::Day(day) => it.day <= day,
        Bound::Instant(instant) => it.instant <= instant,
    };
    let firings = timetable.starting_at(from).skip_while(is_early).take_while(is_within);
    let firings: Vec<_> = firings.take(limits::BACKFILL + 1).collect();
    if to < from {
        return Ok(Err("the period ends before it begins".to_owned()));
    } else if firings.len() > limits::BACKFILL {
        let most = limits::BACKFILL;
        return Ok(Err(format!("the period has more than {most} firings; take it in parts")));
    }

    // In this order, so that an instant which is being fired or purged shows in one of them.
    let now = store.read_clock().await?;
    let next = Cursor::load(store, id).await?.owns_from();
    // Earlier versions of the schedule may have fired a day's work anywhere in its month.
    const MONTH: Duration = Duration::from_secs(32 * 86_400);
    let around = (from - MONTH, to.min(now) + MONTH);
    let fired: BTreeSet<_> =
        store.fired_between(id, around.0, around.1).await?.into_iter().collect();
    let mut purged = Vec::new();
    if !request.purged_too {
        purged = store.firings(id, FiringState::Purged, u32::MAX).await?;
    }
    let date = |at| timetable.firing_at(at).map_or_else(|| timetable.day_at(at), |it| it.day);
    let mut otherwise_run = BTreeSet::new();
    let mut asked = None;
    for at in &fired {
        let is_instant = timetable.firing_at(*at).is_some();
        if !is_instant && asked.replace(at.second() / 3600) != Some(at.second() / 3600) {
            otherwise_run.insert(bizdate(store, id, *at).await?.unwrap_or(date(*at)));
        }
    }

    let purged: Vec<_> = purged.iter().map(|span| (date(span.first), date(span.last))).collect();
    let is_among_purged = |(first, last): &(NaiveDate, NaiveDate), day: NaiveDate| {
        timetable.is_same_work(day.max(*first).min(*last), day)
    };
    let (mut steps, mut events) = (Vec::new(), Vec::new());
    for firing in firings {
        let at = firing.instant;
        let passed_over = match () {
            () if fired.contains(&at) => Some("it has an event already"),
            () if purged.iter().any(|span| is_among_purged(span, firing.day)) => Some(
                "it may have run, since events of that time have been purged; --purged-too runs it",
            ),
            () if otherwise_run.iter().any(|ran| timetable.is_same_work(*ran, firing.day)) => {
                Some("that day has run, at another time")
            }
            () if at > now => Some("it is yet to come"),
            () if next.is_some_and(|next| at >= next) => {
                Some("the schedule itself is about to deal with it")
            }
            () => None,
        };
        // A backfilled event is known to be late, so it gets no deadline.
        let event = GeneratedEvent {
            since: Timestamp::NEVER,
            ..schedule.event(firing, InitialState::Queued)
        };
        steps.push(BackfillFiring {
            eventid: event.eventid.clone(),
            dates: schedule.dates(firing),
            passed_over,
        });
        events.extend(passed_over.is_none().then_some((at, event)));
    }
    if !request.dry_run && !store.backfill(id, &events).await? {
        let cause = "another process has just submitted some of these";
        return Ok(Err(format!("{cause}; nothing was done, so try again")));
    }
    Ok(Ok(steps))
}

/// The business date that a firing's event was given.
async fn bizdate(store: &mut Store, id: &str, instant: Timestamp) -> Result<Option<NaiveDate>> {
    let Some(mut row) = store.event(&firing::eventid(id, instant)).await? else { return Ok(None) };
    store.event_params(&mut row).await?;
    let params = String::from_utf8_lossy(&row.params.unwrap_or_default()).parse::<Params>();
    Ok(params.ok().and_then(|params| params.get("bizdate")?.parse().ok()))
}
