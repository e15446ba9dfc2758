use std::process::ExitCode;

use anyhow::Result;
use rowcall_client::{Client, SubmitOutcome};
use rowcall_common::text::quoted;
use rowcall_store::NewEvent;

use super::watch::Watch;
use crate::arguments::{EventOptions, SubmitArgs};
use crate::terminal::{inline, note, note_inline, print_line, shell_word};

impl EventOptions {
    pub fn event(&self, map: &str) -> NewEvent {
        let event = NewEvent::of_map(map.trim().into());
        NewEvent {
            eventid: self.event_id.clone().unwrap_or(event.eventid),
            params: self.params.all(),
            description: self.description.clone(),
            weight: self.weight,
            priority: self.priority,
            ..event
        }
    }
}

/// Says how to repeat a request about this event that may have been stored.
pub fn repeat_advice(event: &NewEvent) -> String {
    format!("it is harmless to repeat with --event-id {}", shell_word(&event.eventid))
}

pub async fn submit(client: &Client, options: &SubmitArgs) -> Result<ExitCode> {
    let event = NewEvent { runat: options.runat, ..options.event.event(&options.map) };
    let (submitted, id) = (client.submit(&event, options.wait).await, quoted(&event.eventid));
    match submitted.map_err(|error| error.with_advice(&repeat_advice(&event)))? {
        SubmitOutcome::Repeated => {
            note_inline(format!("Event {id} exists already, and is not submitted again."))
        }
        SubmitOutcome::WithoutMap(cause) if !options.wait => {
            note_inline(format!("warning: the event will be rejected: {cause}"));
        }
        _ => {}
    }
    print_line(inline(&event.eventid))?;
    if !options.wait {
        return Ok(ExitCode::SUCCESS);
    }
    let mut watch = Watch::new(client, &event.eventid);
    watch.until_ended().await?;
    let (report, code) = watch.conclude(false).await?;
    note(report);
    Ok(code)
}
