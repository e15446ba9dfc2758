//! Why a schedule's overlap rule holds an event back.

use std::collections::BTreeSet;

use rowcall_common::EventStatus;
use rowcall_common::definitions::ScheduleRow;
use rowcall_common::firing::{self, Overlap};
use rowcall_common::text::quoted;
use rowcall_store::{Error, Result, Store};

use crate::lookup;
use crate::plan::Plans;
use crate::run::view::NO_LEADER;
use crate::schedule::{Cursor, allows_next, overlap_of, rule_for_restart, stored_overlap};

/// Names the status of a firing's event. `None` is a purged event, and `Some(None)` an untaken one.
pub fn firing_status(status: Option<Option<EventStatus>>) -> &'static str {
    status.map_or("PURGED", |it| it.map_or("WAITING", EventStatus::as_str))
}

/// Says why the event `last` blocks the next firing, if it does.
pub fn blocking_reason(
    overlap: Overlap,
    last: &str,
    status: Option<Option<EventStatus>>,
) -> Option<String> {
    let has_ended = status.flatten().is_some_and(EventStatus::has_ended);
    let advice = if has_ended { "; restart it, or abandon it" } else { "" };
    (!allows_next(overlap, status)).then(|| format!("{last} is {}{advice}", firing_status(status)))
}

/// Says which event that has ended holds up the schedule's next firing, if one does.
pub(crate) async fn blocked_schedule(
    store: &mut Store,
    row: &ScheduleRow,
) -> Result<Option<String>> {
    let (id, cursor) = (&row.scheduleid, Cursor::load(store, &row.scheduleid).await?);
    let watched: Vec<_> = cursor.watched().map(|at| firing::eventid(id, at)).collect();
    let statuses = store.blocking_statuses(&watched).await?;
    Ok(watched.iter().find_map(|eventid| {
        let status = statuses.get(eventid).filter(|it| it.is_some_and(EventStatus::has_ended));
        blocking_reason(overlap_of(Some(row)), eventid, status.copied())
    }))
}

/// Says why a firing's event waits for its schedule.
pub(super) async fn why_behind(store: &mut Store, eventid: &str) -> Result<String> {
    let firing = firing::of_event(eventid);
    let id = firing.map_or(eventid, |(id, _)| id);
    let is_queued = store.is_queued(eventid).await?;
    let restart = firing.map(|(_, instant)| instant).filter(|_| !is_queued);
    let overlap = stored_overlap(store, id).await?.unwrap_or(overlap_of(None));
    let cursor = Cursor::load(store, id).await?;
    let statuses = store.blocking_statuses(&cursor.watched_events(id).collect::<Vec<_>>()).await?;

    let (mut blocker, mut goes_first) = (None, None);
    for at in cursor.watched().collect::<BTreeSet<_>>() {
        let other = firing::eventid(id, at);
        let rule = restart.map_or(overlap, |restart| rule_for_restart(overlap, restart, at));
        let why = blocking_reason(rule, &other, statuses.get(&other).copied());
        if other == eventid || why.is_none() {
            continue;
        }
        if !waits_for_its_turn(store, &other).await? {
            blocker = why;
            break;
        }
        if restart.is_none_or(|restart| at < restart) {
            goes_first.get_or_insert(format!("{other} waits too, and goes first"));
        }
    }
    let why = match blocker {
        None if !super::has_leader(store).await? => Some(NO_LEADER.to_owned()),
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
