//! Deleting the history of ended events.

use std::time::Duration;

use rowcall_store::{Channel, PurgeFilter, Store};
use rowcall_taskserver::{SourceError, Sources};

use crate::{Client, Result};

impl Client {
    /// Purges the ended events that match, or only counts them in a dry run. Returns their number.
    pub async fn purge(
        &self,
        store: &mut Store,
        eventid: Option<&str>,
        older_than: Option<Duration>,
        failed_too: bool,
        dry_run: bool,
    ) -> Result<u64> {
        let now = store.read_clock().await?;
        let filter = PurgeFilter {
            ended_before: older_than.map(|age| now - age),
            eventid: eventid.map(Into::into),
            failed_too,
            keeps_unalerted_losses: self.settings.alerts.map_id().is_some(),
        };
        Ok(store.purge(&filter, dry_run).await?)
    }

    /// Deletes purged events' commit records from the sources. Task servers also do this.
    pub async fn clean_sources(&self, store: Store) -> Result<usize, SourceError> {
        Sources::new(&self.settings).delete_purged_records(&mut Channel::new(store)).await
    }
}
