//! Moving a run's timeouts and retry delays along with a step of the clock.
//!
//! They are lengths of time, although they are stored as instants. A deadline and a `runat` name
//! real instants, so they stay as they are.

use chrono::TimeDelta;
use rowcall_common::Timestamp;

use super::node::{Item, Phase};
use super::{Review, Run};

impl Run {
    /// The old timers stay, since one that goes off too soon only causes a review.
    pub fn follow_clock_step(&mut self, step: TimeDelta) {
        let micros = step.num_microseconds().unwrap_or(0);
        let moved = |time: Timestamp| Timestamp(time.0.saturating_add(micros));
        for id in self.scopes.ids() {
            if let Some(expiry) = self.scope(id).progress.expiry.map(moved) {
                self.edit_progress(id).expiry = Some(expiry);
                self.timers.insert((expiry, Review::Scope(id)));
            }
        }
        for (id, range, item) in self.open_items() {
            if let Phase::Delayed(due) = item.phase {
                let phase = Phase::Delayed(moved(due));
                self.edit(id).state.items.insert(range, Item { phase, ..item });
                self.list_for_review(id);
            }
        }
    }
}
