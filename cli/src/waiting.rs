//! Polling for something that another process does.

use std::time::{Duration, Instant};

use rowcall_store::Error;

/// Keeps a wait alive while the database is away, and says so once.
#[derive(Default)]
pub struct Outage {
    told: bool,
}

impl Outage {
    pub async fn ride(&mut self, error: Error) {
        if !std::mem::replace(&mut self.told, true) {
            tracing::warn!("{error}; trying again");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }

    pub fn end(&mut self) {
        self.told = false;
    }
}

/// Sleeps for a small part of the time that the wait has taken, so that a short wait ends promptly
/// and a long one costs little.
pub async fn pause(since: Instant) {
    let pause = (since.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(200));
    tokio::time::sleep(pause).await;
}
