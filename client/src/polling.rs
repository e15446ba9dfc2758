//! Polling for something that another process does.

use std::time::{Duration, Instant};

use rowcall_common::retry::Outage;

/// Sleeps for a twentieth of the time since the wait began, within limits, so that a short wait
/// ends promptly and a long one costs little.
pub async fn pause(since: Instant) {
    let pause = (since.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(200));
    tokio::time::sleep(pause).await;
}

/// Logs a failed poll, and sleeps until the next may be made.
pub async fn pause_after_error(outage: &mut Outage, error: rowcall_store::Error) {
    outage.failed(&error);
    tokio::time::sleep(Duration::from_millis(500)).await;
}
