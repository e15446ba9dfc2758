//! Purging old events beside live work.

use std::time::Duration;

use rowcall_store::{Database, PurgeFilter};

use super::Trouble;

const SHORTEST_PERIOD: Duration = Duration::from_millis(500);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);

/// Any number of controllers may do this at once.
pub(super) async fn enforce(database: Database, retention: Duration, has_alerts: bool) {
    let mut store = database.store();
    let mut trouble = Trouble::default();
    loop {
        let before = database.clock().now() - retention;
        let filter = PurgeFilter {
            ended_before: Some(before),
            eventid: None,
            failed_too: false,
            keeps_untold_losses: has_alerts,
        };
        match store.purge(&filter, false).await {
            Ok(events) => {
                trouble.clear("the retention works again");
                if events > 0 {
                    tracing::info!(events, "purged what is older than the retention");
                }
            }
            Err(error) => drop(trouble.note("the retention cannot purge", &error)),
        }
        tokio::time::sleep((retention / 10).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)).await;
    }
}
