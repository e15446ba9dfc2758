//! Pacing and logging of retries.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_millis(2);

/// A lasting outage is logged again after this long.
const REMINDER: Duration = Duration::from_secs(60);

/// Keeps errors whose text changes each time from flooding the log.
const MAX_CAUSES: usize = 4;

/// Pauses that double up to a limit.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: SHORTEST, longest }
    }

    pub fn reset(&mut self) {
        self.next = SHORTEST;
    }

    /// Returns the next pause. It has jitter, so that processes that collided do not collide again.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        pause.mul_f32(0.5 + fastrand::f32() / 2.0)
    }
}

/// Logs each cause of a run of failures when it first occurs and then once a minute, and logs the
/// recovery.
pub struct Outage {
    activity: &'static str,
    /// The causes that were logged within the last minute, each with its time.
    logged: Vec<(String, Instant)>,
}

impl Outage {
    pub fn of(activity: &'static str) -> Self {
        Self { activity, logged: Vec::new() }
    }

    pub fn failed(&mut self, error: &dyn std::fmt::Display) {
        let cause = error.to_string();
        self.logged.retain(|(_, at)| at.elapsed() < REMINDER);
        if self.logged.len() < MAX_CAUSES && self.logged.iter().all(|(known, _)| *known != cause) {
            tracing::warn!("{} failed, and will be tried again: {cause}", self.activity);
            self.logged.push((cause, Instant::now()));
        }
    }

    pub fn succeeded(&mut self) {
        if !std::mem::take(&mut self.logged).is_empty() {
            tracing::info!("{} works again", self.activity);
        }
    }
}
