//! Deleting the history of ended events.

use std::sync::Arc;
use std::time::Duration;

use rowcall_common::EventStatus;
use rowcall_datasource::Sources;
use rowcall_location::LogFiles;
use rowcall_store::{Channel, PurgeFilter, Store, hostname};

use crate::{Client, Error, Result, inspect};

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
        if let Some(eventid) = eventid {
            let status = store.event_status(eventid).await?;
            if status.is_none() && store.event(eventid).await?.is_none() {
                return Err(inspect::no_such_event(store, eventid).await);
            } else if !status.is_some_and(EventStatus::has_ended) {
                return Err(Error::NotEnded(eventid.to_owned()));
            } else if store.event_sources(eventid).await?.is_some_and(|it| it.holds_locks) {
                let why =
                    "the event keeps locks for a task that was LOST; restart or abandon it first";
                return Err(Error::Refused(why.to_owned()));
            }
        }
        let now = store.read_clock().await?;
        let filter = PurgeFilter {
            ended_before: older_than.map(|age| now - age),
            eventid: eventid.map(Into::into),
            failed_too,
            keeps_unalerted_losses: self.settings.alerts.map_id().is_some(),
        };
        Ok(store.purge(&filter, dry_run).await?)
    }

    /// Deletes purged events' commit records from the sources, and those of their whole logs that are
    /// in the location or on this host. Task servers also do this.
    pub async fn clean_up(&self, store: Store) -> Result<(), String> {
        let (sources, queue) = (Sources::new(&self.settings), &mut Channel::new(store));
        let deleted = sources.delete_purged_records(
            queue,
            |queue, source, done| Box::pin(queue.next_purges(source, done)),
            |purge| &purge.runkey,
        );
        let deleted = deleted.await.map_err(|error| error.to_string());
        let (logs, host) = (Arc::new(LogFiles::new(&self.settings)), hostname());
        let of_logs = logs.delete_purged(
            queue,
            &host,
            |queue, source, done| Box::pin(queue.next_purges(source, done)),
            |purge| &purge.runkey,
        );
        deleted.and(of_logs.await)
    }
}
