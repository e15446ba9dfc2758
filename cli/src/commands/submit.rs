//! `rowcall submit`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_schema::Mismatch;
use rowcall_store::{Error, NewEvent, Store};

use super::watch::Watch;
use crate::arguments::{EventOptions, Submit};
use crate::project::{MayBeStored, Project, Usage, no_such_map};
use crate::terminal::{inline, note, print_line, shell_word};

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

/// The parameters of the stored event of this id, if there is one and they can be read. It is an
/// error if that event runs another map.
pub async fn stored_params(store: &mut Store, event: &NewEvent) -> Result<Option<Params>> {
    let Some((map, params)) = store.submitted(&event.eventid).await? else { return Ok(None) };
    if map != event.nodemapid {
        let (id, map) = (quoted(&event.eventid), quoted(&map));
        bail!("event {id} exists already, with the map {map}; choose another --event-id");
    }
    Ok(Some(params))
}

/// The error of a submit, which says how to repeat one that may be stored.
pub fn not_submitted(event: &NewEvent, error: Error) -> anyhow::Error {
    let what = format!("event {}", quoted(&event.eventid));
    let advice = format!("it is harmless to repeat with --event-id {}", shell_word(&event.eventid));
    MayBeStored::or_failed(error, &what, &advice)
}

pub async fn submit(project: &Project, options: &Submit) -> Result<ExitCode> {
    let event = NewEvent { runat: options.runat, ..options.event.event(&options.map) };
    // A user who may only INSERT can read neither the schema's version nor the maps.
    let unverified = match project.database.verify_schema().await {
        Err(error @ (Error::Sql(_) | Error::Schema(Mismatch::Foreign(_)))) if !options.wait => {
            Some(error)
        }
        verified => verified.map(|()| None)?,
    };
    let mut store = project.database.store();
    let is_known = store.has_map(&event.nodemapid).await.unwrap_or(true);
    let inserted = store.submit(&event).await.map_err(|error| match error {
        Error::InDoubt(_) => not_submitted(&event, error),
        error => unverified.unwrap_or(error).into(),
    })?;
    if !inserted.map_err(Usage)? {
        let id = quoted(&event.eventid);
        if stored_params(&mut store, &event).await?.is_some_and(|params| params != event.params) {
            bail!("event {id} exists already, with other parameters; choose another --event-id");
        }
        note(inline(&format!("Event {id} exists already, and is not submitted again.")));
    } else if !is_known && !options.wait {
        let unknown = no_such_map(&mut store, &event.nodemapid).await;
        note(inline(&format!("warning: the event will be rejected: {unknown}")));
    }
    print_line(inline(&event.eventid))?;
    if !options.wait {
        return Ok(ExitCode::SUCCESS);
    }
    let mut watch = Watch::new(project, &event.eventid);
    watch.until_ended().await?;
    let (report, code) = watch.conclude(false).await?;
    note(report);
    Ok(code)
}
