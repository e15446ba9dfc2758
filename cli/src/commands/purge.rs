use anyhow::{Result, bail};
use rowcall_client::{Client, Error};

use crate::arguments::PurgeArgs;
use crate::terminal::{count, note_inline, print_line, suggested_command};

pub async fn purge(client: &Client, options: &PurgeArgs) -> Result<()> {
    let (mut store, eventid) = (client.open().await?, options.eventid.as_deref());
    let age = options.older_than.map(|it| it.0);
    let purged = client.purge(&mut store, eventid, age, options.failed, options.dry_run).await;
    if let Err(error @ Error::NotEnded(eventid)) = &purged {
        bail!("{error}; end it first with: {}", suggested_command(&["stop", eventid]));
    }
    let purged = purged?;
    if options.dry_run {
        return print_line(format!("Would purge {}.", count(purged, "event")));
    }
    print_line(format!("Purged {}.", count(purged, "event")))?;
    if let Err(error) = client.clean_up(store).await {
        note_inline(format!(
            "note: commit records or whole logs are left for a task server to delete: {error}"
        ));
    }
    Ok(())
}
