//! `rowcall purge`.

use anyhow::{Result, bail};
use rowcall_client::{Client, inspect};
use rowcall_common::EventStatus;
use rowcall_common::text::quoted;

use crate::arguments::Purge;
use crate::terminal::{count, note_inline, print_line, suggested_command};

pub async fn purge(client: &Client, options: &Purge) -> Result<()> {
    let (mut store, eventid) = (client.open().await?, options.eventid.as_deref());
    if let Some(eventid) = eventid {
        let status = store.event_status(eventid).await?;
        if status.is_none() && store.event(eventid).await?.is_none() {
            bail!(inspect::no_such_event(&mut store, eventid).await);
        } else if !status.is_some_and(EventStatus::has_ended) {
            let stop = suggested_command(&["stop", eventid]);
            bail!("event {} has not ended; end it first with: {stop}", quoted(eventid));
        }
    }
    let age = options.older_than.map(|it| it.0);
    let purged = client.purge(&mut store, eventid, age, options.failed, options.dry_run).await?;
    if options.dry_run {
        return print_line(format!("Would purge {}.", count(purged, "event")));
    }
    print_line(format!("Purged {}.", count(purged, "event")))?;
    if let Err(error) = client.clean_sources(store).await {
        note_inline(format!("note: commit records are left for a task server to delete: {error}"));
    }
    Ok(())
}
