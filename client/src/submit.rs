//! Submitting an event.

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_schema::Mismatch;
use rowcall_store::{Error as StoreError, NewEvent, Store};

use crate::definitions::no_such_map;
use crate::{Client, Error, Result};

pub enum SubmitOutcome {
    New,
    /// The same event was submitted before.
    Repeated,
    /// The event is stored, but will be rejected because its map is missing.
    WithoutMap(Error),
}

/// Inserts the event, and returns `false` if its id is taken.
pub async fn insert_event(store: &mut Store, event: &NewEvent) -> Result<bool> {
    let what = format!("event {}", quoted(&event.eventid));
    store.submit(event).await.map_err(|error| Error::of_write(error, &what))?.map_err(Error::Usage)
}

/// Returns the parameters of the stored event that has this one's id, if there is one and they can
/// be read. It is an error if that event runs another map.
pub(crate) async fn stored_params(store: &mut Store, event: &NewEvent) -> Result<Option<Params>> {
    match store.submitted(&event.eventid).await? {
        Some((map, _)) if map != event.nodemapid => {
            Err(id_is_taken(event, &format!("the map {}", quoted(&map))))
        }
        stored => Ok(stored.map(|(_, params)| params)),
    }
}

fn id_is_taken(event: &NewEvent, difference: &str) -> Error {
    let id = quoted(&event.eventid);
    Error::Refused(format!(
        "event {id} exists already, with {difference}; choose another --event-id"
    ))
}

impl Client {
    /// Submits an event. Unless the caller `will_read` the event, the right to INSERT is enough.
    pub async fn submit(&self, event: &NewEvent, will_read: bool) -> Result<SubmitOutcome> {
        // A user who may only INSERT can read neither the schema's version nor the maps.
        let schema_error = match self.database.verify_schema().await {
            Err(error @ (StoreError::Sql(_) | StoreError::Schema(Mismatch::Foreign(_))))
                if !will_read =>
            {
                Some(error)
            }
            verified => verified.map(|()| None)?,
        };
        let store = &mut self.database.store();
        let has_map = store.has_map(&event.nodemapid).await.unwrap_or(true);
        let inserted = insert_event(store, event).await.map_err(|error| match error {
            Error::Database(error) => schema_error.unwrap_or(error).into(),
            error => error,
        })?;
        if inserted && has_map {
            Ok(SubmitOutcome::New)
        } else if inserted {
            Ok(SubmitOutcome::WithoutMap(no_such_map(store, &event.nodemapid).await))
        } else if stored_params(store, event).await?.is_some_and(|it| it != event.params) {
            Err(id_is_taken(event, "other parameters"))
        } else {
            Ok(SubmitOutcome::Repeated)
        }
    }
}
