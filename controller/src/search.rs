//! Finds events by their parameters. The database narrows the search down, and each event that it
//! leaves is then loaded and compared.

use std::time::Instant;

use rowcall_common::{EventStatus, Params, RunId};
use rowcall_store::{EventFilter, EventListing, Result, SearchPage, Store};

use crate::lookup;
use crate::plan::Plans;

/// Like [`Store::find_events`], but every event has exactly the filter's values of its parameters:
/// from its map, from its submitter or from a restart.
pub async fn find_events(
    store: &mut Store,
    filter: &EventFilter,
    mut before: Option<RunId>,
    limit: usize,
    deadline: Instant,
) -> Result<SearchPage<EventListing, RunId>> {
    if filter.params.is_empty() {
        return store.find_events(filter, before, limit, deadline).await;
    }
    let (mut plans, mut narrow, mut items) = (Plans::default(), filter.clone(), Vec::new());
    if let Some(map) = &filter.nodemapid
        && let Ok(plan) = plans.current(store, map).await?
    {
        // An event that leaves a parameter at its map's value does not show it.
        for (name, value) in plan.root().params.iter() {
            if filter.params.get(name) == Some(value) {
                narrow.params.remove(name);
            }
        }
    }
    loop {
        let page = store.find_events(&narrow, before, limit - items.len(), deadline).await?;
        for event in page.items {
            let own = params_of(store, &mut plans, &event).await?;
            if filter.params.iter().all(|(name, value)| own.get(name) == Some(value)) {
                items.push(event);
            }
        }
        before = page.next;
        if before.is_none() || items.len() == limit || Instant::now() > deadline {
            return Ok(SearchPage { items, next: before });
        }
    }
}

async fn params_of(store: &mut Store, plans: &mut Plans, event: &EventListing) -> Result<Params> {
    let run = lookup::taken_run(store, plans, &event.eventid, &[]).await?;
    let params = run
        .filter(|it| it.identity.id == event.run)
        .map(|it| it.event_params())
        .unwrap_or_default();
    if params.is_empty() && event.status == Some(EventStatus::Rejected) {
        return Ok(store.submitted(&event.eventid).await?.unwrap_or_default().1);
    }
    Ok(params)
}
