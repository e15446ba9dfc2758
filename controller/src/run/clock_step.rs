//! Moving a run's timeouts and retry delays along with a step of the clock.
//!
//! They are lengths of time, although they are stored as instants. A deadline and a `runat` name
//! real instants, so they stay as they are.

use chrono::TimeDelta;
use rowcall_common::Timestamp;

use super::node::{Item, Phase};
use super::{Chore, Run};

impl Run {
    /// The old timers stay, since one that goes off too soon only causes a review.
    pub fn follow_clock_step(&mut self, step: TimeDelta) {
        let micros = step.num_microseconds().unwrap_or(0);
        let moved = |time: Timestamp| Timestamp(time.0.saturating_add(micros));
        for id in self.scopes.keys().copied().collect::<Vec<_>>() {
            if let Some(expiry) = self.scope(id).progress.expiry.map(moved) {
                self.scope_mut(id).progress.expiry = Some(expiry);
                self.timers.insert((expiry, Chore::ReviewScope(id)));
                self.note_change(id, 0);
            }
        }
        for id in self.node_ids() {
            let items = self.node(id).into_iter().flat_map(|node| node.inner.items.iter());
            let delayed: Vec<_> = items
                .filter_map(|(range, item)| match item.phase {
                    Phase::Delayed(due) => {
                        Some((range.clone(), Item { phase: Phase::Delayed(moved(due)), ..*item }))
                    }
                    _ => None,
                })
                .collect();
            for (range, item) in delayed {
                self.edit(id).inner.items.insert(range, item);
                self.list_for_review(id);
            }
        }
    }
}
