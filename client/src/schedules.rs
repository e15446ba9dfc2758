//! Switching and backfilling schedules.

use rowcall_controller::schedule::{self, Backfill, BackfillFiring};
use rowcall_store::Store;

use crate::{Error, Result};

pub(crate) const HARMLESS: &str = "it is harmless to repeat";

/// Enables or disables a schedule, and returns whether that changed it.
pub async fn switch_schedule(store: &mut Store, id: &str, enabled: bool) -> Result<bool> {
    let switched = store.switch_schedule(id, enabled).await;
    switched.map_err(|error| Error::of_write(error, "the switch").with_advice(HARMLESS))
}

/// Queues the instants of a period that have not run, and returns all instants of the period.
pub async fn backfill(store: &mut Store, request: &Backfill<'_>) -> Result<Vec<BackfillFiring>> {
    let in_doubt = |error| Error::of_write(error, "the backfill").with_advice(HARMLESS);
    schedule::backfill(store, request).await.map_err(in_doubt)?.map_err(Error::Refused)
}
