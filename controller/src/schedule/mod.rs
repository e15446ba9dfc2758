//! Schedules: validating their rows, computing their instants, and firing each instant once.

mod backfill;
mod calendar;
#[cfg(test)]
mod cron_tests;
mod cursor;
mod overlap;
mod pauses;
mod scheduler;
#[cfg(test)]
mod tests;
mod timetable;

use std::collections::HashSet;

pub use backfill::{Backfill, BackfillFiring, Bound, backfill};
pub use calendar::{Calendar, Calendars, parse_date};
pub use cursor::Cursor;
pub use overlap::{allows_next, rule_for_restart, stored_overlap};
pub(crate) use overlap::{first_restart, release_restart, restart_must_wait};
use rowcall_common::definitions::{Definitions, Fault, RowKey, ScheduleRow};
use rowcall_common::firing::{self, DayRule, Misfire, Overlap};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Params, Text, Timestamp, Zone};
use rowcall_store::{GeneratedEvent, InitialState};
pub(crate) use scheduler::{FiringStates, Scheduler};
use timetable::BusinessDays;
pub use timetable::{Firing, Timetable};

use crate::columns::{self, keyword};

/// A valid row of `bt_schedules`.
pub struct Schedule {
    pub id: Text,
    nodemapid: Text,
    params: Params,
    /// The cron line and dayrule as text, which the cursor stores in order to detect edits.
    rule: Text,
    pub timetable: Timetable,
    misfire: Misfire,
    overlap: Overlap,
}

/// A schedule whose `enabled` is invalid counts as enabled, so that its fault is reported.
pub fn is_enabled(row: &ScheduleRow) -> bool {
    columns::integer("enabled", &row.enabled, 0..=1) != Ok(Some(0))
}

/// This also works for a schedule that is invalid, or that was deleted with firings queued.
pub fn overlap_of(row: Option<&ScheduleRow>) -> Overlap {
    row.and_then(|row| keyword("overlap", &row.overlap, Overlap::ALL).ok())
        .unwrap_or(Overlap::AfterSuccess)
}

fn never_fires(row: &ScheduleRow) -> String {
    let days = match row.calendar.trim() {
        "" => String::new(),
        calendar => format!(" that the calendar {} and the dayrule leave", quoted(calendar)),
    };
    format!("it can never fire: cron {} names no day to come{days}", quoted(&row.cron))
}

impl Schedule {
    fn new(row: &ScheduleRow, calendars: &Calendars) -> Result<Self, Vec<String>> {
        fn collect<T>(value: Result<T, String>, faults: &mut Vec<String>) -> Option<T> {
            value.map_err(|cause| faults.push(cause)).ok()
        }
        let faults = &mut Vec::new();
        collect(columns::id_prefix(&row.scheduleid), faults);
        collect(columns::id("nodemapid", &row.nodemapid), faults);
        collect(columns::integer("enabled", &row.enabled, 0..=1), faults);
        let cron = collect(timetable::parse_cron(&row.cron), faults);
        let zone = collect(Zone::named(&row.timezone), faults);
        let params = collect(columns::params(&row.params), faults);
        let calendar = collect(calendars.get(&row.calendar), faults);
        let dayrule = collect(keyword("dayrule", &row.dayrule, DayRule::ALL), faults);
        let misfire = collect(keyword("misfire", &row.misfire, Misfire::ALL), faults);
        let overlap = collect(keyword("overlap", &row.overlap, Overlap::ALL), faults);
        let starts = collect(columns::time_of_day("day_starts", &row.day_starts), faults);
        let from = collect(columns::date("from", &row.from_date), faults);
        let until = collect(columns::date("until", &row.until_date), faults);
        if let Some((from, until)) = from.flatten().zip(until.flatten()).filter(|it| it.0 > it.1) {
            faults.push(format!("until is {until}, which is before from, {from}"));
        }
        let build = || {
            let days =
                BusinessDays { starts: starts?.unwrap_or_default(), from: from?, until: until? };
            Some(Self {
                id: row.scheduleid.clone(),
                nodemapid: row.nodemapid.trim().into(),
                params: params?,
                rule: format!("{} {}", row.cron, dayrule?).into(),
                timetable: Timetable::new(&row.cron, cron?, zone?, calendar?, dayrule?, days),
                misfire: misfire?,
                overlap: overlap?,
            })
        };
        build().filter(|_| faults.is_empty()).ok_or_else(|| std::mem::take(faults))
    }

    /// Parses the row, and also rejects a schedule that never fires after `now`, unless its `until`
    /// says so.
    pub fn validate(
        row: &ScheduleRow,
        calendars: &Calendars,
        now: Timestamp,
    ) -> Result<Self, Vec<String>> {
        let schedule = Self::new(row, calendars)?;
        if !schedule.timetable.has_last_day() {
            schedule.timetable.first_after(now).ok_or_else(|| vec![never_fires(row)])?;
        }
        Ok(schedule)
    }

    /// The date parameters of a firing's event.
    pub fn dates(&self, firing: Firing) -> Params {
        let calendar = &self.timetable.calendar;
        let previous = calendar.working_beside(firing.day, false);
        let month_end = if calendar.is_at_edge(firing.day, true) { "yes" } else { "no" };
        [
            ("scheduled_at", firing.instant.to_string()),
            ("bizdate", firing.day.to_string()),
            ("prev_bizdate", previous.map(|day| day.to_string()).unwrap_or_default()),
            ("month_end", month_end.to_owned()),
        ]
        .into_iter()
        .collect()
    }

    /// All parameters of a firing's event.
    pub(crate) fn params_at(&self, firing: Firing) -> Params {
        let mut params = self.params.clone();
        params.overlay(&self.dates(firing));
        params
    }

    fn event(&self, firing: Firing, state: InitialState) -> GeneratedEvent {
        GeneratedEvent {
            eventid: firing::eventid(&self.id, firing.instant),
            nodemapid: self.nodemapid.clone(),
            params: self.params_at(firing).to_string(),
            since: firing.instant,
            state,
        }
    }
}

pub fn no_such_schedule(id: &str, rows: &[ScheduleRow]) -> String {
    format!(
        "there is no schedule {}{}",
        quoted(id),
        did_you_mean(id, rows.iter().map(|row| &row.scheduleid))
    )
}

pub fn no_such_map<'a>(row: &ScheduleRow, maps: impl IntoIterator<Item = &'a Text>) -> String {
    let map = row.nodemapid.trim();
    format!("there is no map {}{}", quoted(map), did_you_mean(map, maps))
}

/// What may be a mistake in a schedule, although it can fire.
pub(crate) fn notes(definitions: &Definitions, now: Timestamp) -> Vec<String> {
    let calendars = Calendars::new(&definitions.days, &mut Vec::new());
    let note = |row: &ScheduleRow| {
        let (timetable, id) =
            (Schedule::new(row, &calendars).ok()?.timetable, quoted(&row.scheduleid));
        if timetable.has_last_day() && timetable.first_after(now).is_none() {
            return Some(format!(
                "the schedule {id} has no firing left until {}",
                row.until_date.trim()
            ));
        }
        let is_unsaid = row.day_starts.trim().is_empty() && !row.calendar.trim().is_empty();
        (is_unsaid && timetable.fires_at_night()).then(|| {
            format!(
                "the schedule {id} fires before 06:00, so its bizdate is the day that has just \
                 begun, and its calendar judges that day; to close the day before, give it \
                 day_starts = \"06:00\", and otherwise \"00:00\""
            )
        })
    };
    definitions.schedules.iter().filter_map(note).collect()
}

/// Every fault of the schedules and calendars.
pub(crate) fn check(definitions: &Definitions, now: Timestamp) -> Vec<Fault> {
    let mut faults = Vec::new();
    let calendars = Calendars::new(&definitions.days, &mut faults);
    let maps: HashSet<_> = definitions.maps.iter().map(|map| &map.nodemapid).collect();
    for row in &definitions.schedules {
        let mut causes = Schedule::validate(row, &calendars, now).err().unwrap_or_default();
        if !row.nodemapid.is_empty() && !maps.contains(&Text::from(row.nodemapid.trim())) {
            causes.push(no_such_map(row, maps.iter().copied()));
        }
        let key = RowKey::Schedule { scheduleid: row.scheduleid.clone() };
        faults.extend(causes.into_iter().map(|cause| Fault { row: key.clone(), cause }));
    }
    faults
}
