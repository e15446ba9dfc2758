//! `rowcall purge`.

use anyhow::{Result, bail};
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, Timestamp};
use rowcall_store::PurgeFilter;
use rowcall_taskserver::Sources;

use crate::arguments::Purge;
use crate::project::{Project, no_such_event};
use crate::terminal::{count, inline, note, print_line};

pub async fn purge(project: &Project, options: &Purge) -> Result<()> {
    let mut store = project.open().await?;
    if let Some(eventid) = &options.eventid {
        let status = store.event_status(eventid).await?;
        if status.is_none() && store.event(eventid).await?.is_none() {
            return Err(no_such_event(&mut store, eventid).await);
        } else if !status.is_some_and(EventStatus::has_ended) {
            let stop = project.command(&["stop", eventid]);
            bail!("event {} has not ended; end it first with: {stop}", quoted(eventid));
        }
    }
    let now = store.read_clock().await?;
    let filter = PurgeFilter {
        ended_before: options.older_than.map(|age| Timestamp(now.0 - age.0.as_micros() as i64)),
        eventid: options.eventid.as_deref().map(Into::into),
        failed_too: options.failed,
        keeps_untold_losses: project.settings.alerts.map_id().is_some(),
    };
    let events = count(store.purge(&filter, options.dry_run).await?, "event");
    if options.dry_run {
        return print_line(format!("Would purge {events}."));
    }
    print_line(format!("Purged {events}."))?;
    let cleaned =
        Sources::new(&project.settings).clean_marks(&mut rowcall_store::Line::new(store)).await;
    if let Err(error) = cleaned {
        note(inline(&format!("note: marks are left for a task server to delete: {error}")));
    }
    Ok(())
}
