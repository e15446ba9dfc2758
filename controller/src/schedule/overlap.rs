//! Which event of a schedule may start: a restarted one, or the next firing.
//!
//! Unless `overlap` is `allow`, a restarted event waits in the engine until it is released here.
//! Restarts go before queued firings, which may be waiting for them to succeed.

use std::collections::HashMap;

use rowcall_common::firing::{self, Overlap};
use rowcall_common::{EventStatus, Text, Timestamp};
use rowcall_store::{Result, Store};

use super::{Cursor, overlap_of};
use crate::engine::Engine;

/// Whether a firing may follow an event with this status. The outer `None` means that the event was
/// purged or is a duplicate, and the inner that it has not been taken.
pub fn allows_next(overlap: Overlap, event_status: Option<Option<EventStatus>>) -> bool {
    match (event_status, overlap) {
        (None, _) => true,
        (Some(status), Overlap::AfterSuccess) => {
            matches!(status, Some(EventStatus::Completed | EventStatus::Abandoned))
        }
        (Some(status), _) => status.is_some_and(EventStatus::has_ended),
    }
}

/// The rule by which another firing blocks a restarted one. A later firing may have failed only
/// because the restarted one did, so it need only end, not succeed.
pub fn rule_for_restart(overlap: Overlap, restart: Timestamp, other: Timestamp) -> Overlap {
    if other < restart { overlap } else { Overlap::Queue }
}

/// One schedule's `overlap`, with the statuses of the events that its cursor names.
pub(super) struct OverlapCheck<'a> {
    pub id: &'a str,
    pub overlap: Overlap,
    pub statuses: &'a HashMap<Text, Option<EventStatus>>,
}

impl OverlapCheck<'_> {
    fn passes(&self, overlap: Overlap, instant: Timestamp) -> bool {
        allows_next(overlap, self.statuses.get(&firing::eventid(self.id, instant)).copied())
    }

    fn is_busy(&self, engine: &Engine) -> bool {
        self.overlap != Overlap::Allow && engine.has_active_firing(self.id)
    }

    /// Whether a firing that has not run yet may start, if no restart waits.
    pub fn is_open(&self, cursor: &Cursor, engine: &Engine) -> bool {
        !self.is_busy(engine) && cursor.watched().all(|at| self.passes(self.overlap, at))
    }

    /// Updates which firings the cursor watches. After a switch to `after_success`, these include
    /// the failures since the last success, but no older ones.
    pub fn review(&self, cursor: &mut Cursor) {
        let passed = cursor.restarted.extract_if(.., |at| self.passes(self.overlap, *at));
        cursor.unsettled.extend(passed);
        self.forget_up_to_success(cursor);
        cursor.unsettled.retain(|at| !self.passes(Overlap::AfterSuccess, *at));
        if self.overlap == Overlap::AfterSuccess {
            cursor.restarted.append(&mut cursor.unsettled);
        }
    }

    /// Forgets the unsettled firings that have completed, or that a completed one has followed.
    pub fn forget_up_to_success(&self, cursor: &mut Cursor) {
        let has_completed = |at: &Timestamp| {
            self.statuses.get(&firing::eventid(self.id, *at)) == Some(&Some(EventStatus::Completed))
        };
        let success =
            cursor.unsettled.iter().copied().chain(cursor.last).filter(has_completed).max();
        cursor.unsettled.retain(|at| Some(*at) > success);
    }

    /// Releases the restarted event of this instant, unless another firing blocks it.
    pub fn try_restart(
        &self,
        instant: Timestamp,
        cursor: &mut Cursor,
        engine: &mut Engine,
    ) -> bool {
        if self.overlap != Overlap::Allow {
            let blocks = |at: Timestamp| {
                let rule = rule_for_restart(self.overlap, instant, at);
                !self.passes(rule, at) && engine.waiting_firings(self.id).all(|waits| waits != at)
            };
            if self.is_busy(engine) || cursor.watched().any(blocks) {
                return false;
            }
            if cursor.last != Some(instant) {
                cursor.restarted.insert(instant);
            }
        }
        engine.release(self.id, instant);
        true
    }
}

/// The `overlap` of the schedule, if there is one of this id.
pub async fn stored_overlap(store: &mut Store, id: &str) -> Result<Option<Overlap>> {
    let rows = store.some_schedules(&[id], &[""]).await?;
    Ok(rows.schedules.iter().find(|row| row.scheduleid == id).map(|row| overlap_of(Some(row))))
}

/// Whether this event, if it is restarted now, has to wait until a schedule releases it.
pub(crate) async fn restart_must_wait(store: &mut Store, eventid: &str) -> Result<bool> {
    let Some((id, _)) = firing::of_event(eventid) else { return Ok(false) };
    let overlap = stored_overlap(store, id).await?;
    Ok(overlap.is_some_and(|it| it != Overlap::Allow) || store.is_queued(eventid).await?)
}

/// The earliest of the schedule's restarted events that wait.
pub(crate) async fn first_restart(
    store: &mut Store,
    engine: &Engine,
    id: &str,
) -> Result<Option<Timestamp>> {
    for instant in engine.waiting_firings(id).collect::<Vec<_>>() {
        if !store.is_queued(&firing::eventid(id, instant)).await? {
            return Ok(Some(instant));
        }
    }
    Ok(None)
}

/// Lets `rowcall run` go on with a restarted firing while no controller is there to release it.
pub(crate) async fn release_restart(
    store: &mut Store,
    engine: &mut Engine,
    eventid: &str,
) -> Result<()> {
    let Some((id, instant)) = firing::of_event(eventid) else { return Ok(()) };
    if engine.waiting_firings(id).all(|at| at != instant) || store.is_queued(eventid).await? {
        return Ok(());
    }
    let overlap = stored_overlap(store, id).await?.unwrap_or(Overlap::Allow);
    let mut cursor = Cursor::load(store, id).await?;
    let statuses = store.blocking_statuses(&cursor.watched_events(id).collect::<Vec<_>>()).await?;
    let check = OverlapCheck { id, overlap, statuses: &statuses };
    check.review(&mut cursor);
    if check.try_restart(instant, &mut cursor, engine) {
        engine.tick.periodic.cursors.insert(id.into(), Some(cursor.state()));
    }
    Ok(())
}
