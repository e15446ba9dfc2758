//! The end of a tick: each run that has changed is saved, or left to the journal.

use rowcall_common::{RunId, Timestamp};

use super::{Alerting, Engine};

/// Saving all that lag in one tick would take as much memory again as they do.
const OVERDUE_PER_TICK: usize = 1000;

impl Engine {
    /// Whether `bt_runs` lags behind.
    pub fn has_journal(&self) -> bool {
        !self.journal.is_empty()
    }

    /// Has the next tick save all runs that lag.
    pub fn flush(&mut self) {
        self.flushes = true;
    }

    pub(super) fn save_changes(&mut self, now: Timestamp) {
        let mut changed = std::mem::take(&mut self.changed);
        self.has_changed_wants |= !changed.is_empty();
        let most_overdue = if self.flushes { usize::MAX } else { OVERDUE_PER_TICK };
        let flushes = self.journal.is_lull(changed.len(), now) | std::mem::take(&mut self.flushes);
        let pages = |id| self.runs.get(id).map_or(0, |entry| entry.run.changed_pages().max(1));
        let pages: usize = changed.iter().take(self.journal.threshold).map(pages).sum();
        let may_defer = !flushes && pages >= self.journal.threshold;
        // In the order of their keys, which is kindest to the table's pages.
        changed.sort_unstable();
        for id in changed {
            let Some(entry) = self.runs.get_mut(&id) else { continue };
            entry.changed = false;
            if !(may_defer && self.journal.defers(&entry.run, &mut entry.account, now)) {
                self.save(id, now);
            }
        }
        for _ in 0..most_overdue {
            let account_of = |id| Some(&self.runs.get(&id)?.account);
            let Some(id) = self.journal.next_overdue(account_of, flushes, now) else { break };
            self.save(id, now);
        }
        self.tick.journal = self.journal.finish_tick();
    }

    fn save(&mut self, id: RunId, now: Timestamp) {
        let Some(entry) = self.runs.get_mut(&id) else { return };
        let run = &mut entry.run;
        run.save(&mut self.tick);
        self.journal.note_saved(run, &mut entry.account);
        for (trouble, message) in run.take_alerts() {
            let source = (&*run.plan.root().id, &*run.identity.eventid);
            Alerting::tell(&mut self.alerting, trouble, source, &message);
        }
        if !run.status.has_ended() {
            return;
        }
        if !self.tick.reopened.contains(&id) {
            let (event, status) = (&run.identity.eventid, run.status);
            self.tick.tally.count_event(status, now - run.identity.start);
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
