//! Polling for something that another process does.

use std::time::{Duration, Instant};

use rowcall_common::retry::Outage;
use rowcall_store::{Store, Topic};
use tokio::sync::watch;

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

/// Sleeps for a twentieth of the time since the wait began, within limits, so that a short wait
/// ends promptly and a long one costs little.
pub async fn pause(since: Instant) {
    tokio::time::sleep(usual_pause(since)).await;
}

fn usual_pause(since: Instant) -> Duration {
    (since.elapsed() / 20).clamp(SHORTEST_PAUSE, Duration::from_millis(200))
}

/// Paces the polls for an event's end. That often follows a report, so they are more frequent for a
/// moment after a task server in this process has made one.
pub struct EndPacer {
    start: Instant,
    reports: watch::Receiver<()>,
    last_report: Instant,
}

impl EndPacer {
    pub fn new(store: &Store) -> Self {
        let (start, reports) = (Instant::now(), store.database().wakeups(Topic::Inputs));
        Self { start, reports, last_report: start }
    }

    pub async fn pause(&mut self) {
        let usual = usual_pause(self.start);
        // However many reports there are, it polls at most ten times as often as usual.
        let least = (usual / 10).max(SHORTEST_PAUSE);
        let rest = usual.min(self.last_report.elapsed()).saturating_sub(least);
        if let Ok(Ok(())) = tokio::time::timeout(rest, self.reports.changed()).await {
            self.last_report = Instant::now();
        }
        tokio::time::sleep(least).await;
    }
}

/// Logs a failed poll, and sleeps until the next may be made.
pub async fn pause_after_error(outage: &mut Outage, error: rowcall_store::Error) {
    outage.failed(&error);
    tokio::time::sleep(Duration::from_millis(500)).await;
}
