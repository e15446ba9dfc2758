//! At the end of a tick, each changed run is either saved or left to the write-ahead log.

use rowcall_common::{RunId, Timestamp};

use super::Engine;

/// Saving all overdue runs in one tick would double the memory that they take.
const OVERDUE_PER_TICK: usize = 1000;

/// A tick that would write fewer pages of nodes than this saves all its runs.
const MIN_PAGES_FOR_WAL: usize = 64;

impl Engine {
    pub(super) fn save_changes(&mut self, now: Timestamp) {
        let mut changed = std::mem::take(&mut self.changed);
        self.wanted_names.take_if(|_| !changed.is_empty());
        let most_overdue = if self.wal.must_flush { usize::MAX } else { OVERDUE_PER_TICK };
        let flushes =
            self.wal.is_idle(changed.len(), now) | std::mem::take(&mut self.wal.must_flush);
        let threshold = if self.wal.logs_every_tick { 1 } else { MIN_PAGES_FOR_WAL };
        let pages = |id| self.runs.get(id).map_or(0, |active| active.run.changed_pages().max(1));
        let pages: usize = changed.iter().take(threshold).map(pages).sum();
        let may_defer = !flushes && pages >= threshold;
        // Writing rows in key order touches the fewest of the table's pages.
        changed.sort_unstable();
        for id in changed {
            let Some(active) = self.runs.get_mut(&id) else { continue };
            active.changed = false;
            if !(may_defer && self.wal.defers(&active.run, &mut active.wal_state, now)) {
                self.save(id, now);
            }
        }
        for _ in 0..most_overdue {
            let state_of = |id| Some(&self.runs.get(&id)?.wal_state);
            let Some(id) = self.wal.next_overdue(state_of, flushes, now) else { break };
            self.save(id, now);
        }
        self.tick.wal = self.wal.finish_tick();
    }

    fn save(&mut self, id: RunId, now: Timestamp) {
        let Some(active) = self.runs.get_mut(&id) else { return };
        let run = &mut active.run;
        run.save(&mut self.tick);
        self.wal.note_saved(run, &mut active.wal_state);
        for (kind, message) in run.take_alerts() {
            self.alerts.raise_for_event(kind, &run.plan.root().id, &run.identity.eventid, &message);
        }
        if !run.status.has_ended() {
            return;
        }
        if !self.tick.reopened.contains(&id) {
            let (event, status) = (&run.identity.eventid, run.status);
            self.tick.counts.count_event(status, now - run.identity.start);
            match run.message() {
                Some(cause) => tracing::warn!(?event, %status, ?cause, "event ended"),
                None => tracing::debug!(?event, %status, "event ended"),
            }
        }
        if let Some(count) = self.plan_users.get_mut(&run.plan.id) {
            *count -= 1;
            if *count == 0 {
                self.plan_users.remove(&run.plan.id);
            }
        }
        self.runs.remove(&id);
    }
}
