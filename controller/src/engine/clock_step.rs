//! What the engine does when the database's clock makes a step.

use chrono::TimeDelta;

use super::Engine;

impl Engine {
    /// Keeps the time that is left of every timeout and retry delay. It must be called before the
    /// engine is given a time from after the step.
    pub fn follow_clock_step(&mut self, step: TimeDelta) {
        tracing::warn!(
            seconds = step.num_seconds(),
            "the database's clock has made a step, or this host was suspended; \
             timeouts and retry delays keep the time that they had left"
        );
        for id in self.timers.iter().map(|(_, id)| *id).collect::<Vec<_>>() {
            if let Some(run) = self.touch(id) {
                run.follow_clock_step(step);
            }
        }
    }
}
