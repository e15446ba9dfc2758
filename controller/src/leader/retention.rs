//! Purging events that are older than the retention period.

use std::time::Duration;

use rowcall_common::retry::Outage;
use rowcall_store::{Database, PurgeFilter};

const SHORTEST_PERIOD: Duration = Duration::from_millis(500);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);

/// Any number of controllers may do this at once.
pub(super) async fn enforce(database: Database, retention: Duration, has_alerts: bool) {
    let mut store = database.store();
    let mut outage = Outage::of("purging old events");
    loop {
        let before = database.clock().now() - retention;
        let filter = PurgeFilter {
            ended_before: Some(before),
            eventid: None,
            failed_too: false,
            keeps_unalerted_losses: has_alerts,
        };
        match store.purge(&filter, false).await {
            Ok(events) => {
                outage.succeeded();
                if events > 0 {
                    tracing::info!(events, "purged what is older than the retention");
                }
            }
            Err(error) => outage.failed(&error),
        }
        tokio::time::sleep((retention / 10).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)).await;
    }
}
