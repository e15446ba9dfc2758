//! Limits how often a queue that is read from an offset is scanned from its start again.

use std::time::{Duration, Instant};

/// The pause after a scan is this many times as long as the scan took.
const PAUSE_FACTOR: u32 = 40;

/// No row stays hidden for longer than this, however slow the scans are.
const MAX_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rescan {
    last: Option<Instant>,
    /// How long the last two scans took. Dead rows slow down both, and a stall only one.
    costs: [Duration; 2],
}

impl Rescan {
    pub fn note(&mut self, start: Instant) {
        self.last = Some(Instant::now());
        self.costs = [self.costs[1], start.elapsed()];
    }

    pub fn expire(&mut self) {
        self.last = None;
    }

    pub fn is_due(&self, at_least: Duration) -> bool {
        let pause = (self.costs[0].min(self.costs[1]) * PAUSE_FACTOR).min(MAX_PAUSE);
        self.last.is_none_or(|last| last.elapsed() >= pause.max(at_least))
    }
}
