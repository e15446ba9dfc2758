//! The forecasts of the events that are under way, and of the firings that are to come.
//!
//! Each firing starts at its instant, or else when the events before it have made room: by its
//! schedule's `overlap`, its map's `maxparallel`, and its map's locks.

use std::sync::Arc;
use std::time::Duration;

use rowcall_common::firing::{self, Overlap};
use rowcall_common::{RunId, Text, Timestamp};
use rowcall_store::{LiveStatus, Result};
use rustc_hash::FxHashMap;

use super::{Forecast, Forecaster};
use crate::engine::IncomingEvent;
use crate::lookup;
use crate::run::{Request, Run};
use crate::schedule::{Calendars, Schedule, is_enabled, overlap_of};

/// A forecast lists this many events that are under way, and as many firings of each schedule.
const LISTED: usize = 50;

/// Something that only so many events can use at once.
#[derive(PartialEq, Eq, Hash)]
enum Resource {
    Schedule(Text),
    Map(Text),
    Lock(Text),
}

/// The expected ends of the events that use each resource, sorted.
#[derive(Default)]
struct Bookings(FxHashMap<Resource, Vec<Timestamp>>);

impl Bookings {
    fn first_free(&self, resource: &Resource, users: u32) -> Option<Timestamp> {
        let ends = self.0.get(resource)?;
        ends.get(ends.len().checked_sub(users as usize)?).copied()
    }

    fn add(&mut self, resources: Vec<(Resource, u32)>, forecast: &Forecast) {
        for ((resource, _), end) in
            resources.into_iter().filter_map(|it| Some((it, forecast.expected_end?)))
        {
            let ends = self.0.entry(resource).or_default();
            ends.insert(ends.partition_point(|it| *it <= end.0), end.0);
        }
    }
}

/// What the run uses from its start to its end, each with how many may use it at once.
fn resources(run: &Run, limits: &FxHashMap<Text, u32>) -> Vec<(Resource, u32)> {
    let schedule =
        firing::of_event(&run.identity.eventid).map(|(id, _)| (Resource::Schedule(id.into()), 1));
    let map = run.plan.maxparallel().map(|most| (Resource::Map(run.plan.root().id.clone()), most));
    let locks = run.own_lock_names().unwrap_or_default().into_iter();
    let locks =
        locks.map(|name| (Resource::Lock(name.clone()), limits.get(&name).copied().unwrap_or(1)));
    schedule.into_iter().chain(map).chain(locks).collect()
}

/// An unfinished event whose map has locks.
pub(super) struct LockUser {
    run: RunId,
    eventid: Text,
    names: Vec<Text>,
}

impl Forecaster<'_> {
    /// When the older events will have left room at the locks that the event's map waits for.
    pub(super) async fn turn_at_locks(&mut self, run: &Run) -> Result<Option<Timestamp>> {
        let Some(names) = run.awaited_own_locks() else { return Ok(None) };
        let (users, mut bookings) = (self.lock_users().await?, Bookings::default());
        let is_ahead = |it: &&LockUser| {
            it.run < run.identity.id && it.names.iter().any(|name| names.contains(name))
        };
        for user in users.iter().filter(is_ahead) {
            let used = user.names.iter().map(|name| (Resource::Lock(name.clone()), 1)).collect();
            if let Some(forecast) = self.of_event(&user.eventid).await? {
                bookings.add(used, &forecast);
            }
        }
        let first_free = |name: Text| {
            let holders = self.context.locks.limits.get(&name).copied().unwrap_or(1);
            bookings.first_free(&Resource::Lock(name), holders)
        };
        Ok(names.into_iter().filter_map(first_free).max())
    }

    async fn lock_users(&mut self) -> Result<Arc<[LockUser]>> {
        if let Some(users) = &self.lock_users {
            return Ok(users.clone());
        }
        let mut users = Vec::new();
        for head in self.store.live_heads(LiveStatus::Unfinished, LISTED as u32).await? {
            let run = lookup::taken_run(self.store, &mut self.plans, &head.eventid, &[]).await?;
            let names = run.and_then(|it| it.own_lock_names().ok()).filter(|it| !it.is_empty());
            users.extend(names.map(|names| LockUser {
                run: head.run,
                eventid: head.eventid,
                names,
            }));
        }
        users.sort_by_key(|it| it.run);
        Ok(self.lock_users.insert(users.into()).clone())
    }

    /// The events that are under way, oldest first, and then the firings of this period in order.
    pub async fn of_period(&mut self, period: Duration) -> Result<Vec<Forecast>> {
        let (now, limits) = (self.context.now, lookup::lock_limits(self.store).await?);
        let (mut all, mut bookings) = (Vec::new(), Bookings::default());
        let heads = self.store.live_heads(LiveStatus::Unfinished, LISTED as u32).await?;
        for head in heads.into_iter().rev() {
            let run = lookup::taken_run(self.store, &mut self.plans, &head.eventid, &[]).await?;
            if let Some((run, forecast)) = run.zip(self.of_event(&head.eventid).await?) {
                bookings.add(resources(&run, &limits), &forecast);
                all.push(forecast);
            }
        }
        let rows = self.store.all_schedules().await?;
        let (calendars, mut coming) = (Calendars::new(&rows.days, &mut Vec::new()), Vec::new());
        for row in rows.schedules.iter().filter(|row| is_enabled(row)) {
            let Ok(schedule) = Schedule::validate(row, &calendars, now) else { continue };
            let blocked = crate::inspect::blocked_schedule(self.store, row).await?;
            let firings =
                schedule.timetable.starting_at(now).take_while(|it| it.instant <= now + period);
            coming.extend(
                firings
                    .take(LISTED)
                    .map(|it| (it.instant, row, schedule.params_at(it), blocked.clone())),
            );
        }
        coming.sort_by_key(|(instant, row, ..)| (*instant, row.scheduleid.clone()));
        for (instant, row, params, blocked) in coming {
            let (eventid, map) =
                (firing::eventid(&row.scheduleid, instant), Text::from(row.nodemapid.trim()));
            let plan = self.plans.current(self.store, &map).await?;
            let request = plan.map(|plan| (plan, Request::new(params, 1, 0, None)));
            let run = IncomingEvent::without_row(eventid, map, request).begin(0, 0, instant);
            let mut used = resources(&run, &limits);
            if overlap_of(Some(row)) == Overlap::Allow {
                used.retain(|it| !matches!(it.0, Resource::Schedule(_)));
            }
            let free =
                used.iter().filter_map(|(resource, users)| bookings.first_free(resource, *users));
            let mut forecast = self.of_run(&run, Some(free.fold(instant, Timestamp::max))).await?;
            forecast.notes.extend(blocked.map(|why| format!("it will not start while {why}")));
            bookings.add(used, &forecast);
            all.push(forecast);
        }
        Ok(all)
    }
}
