//! Reading one event.

use axum::http::StatusCode;
use rowcall_client::inspect::{self, event_head};
use rowcall_client::json::{Event, Time};
use rowcall_common::text::shorten;
use rowcall_common::{Text, Timestamp};
use rowcall_store::{AttemptFilter, AttemptOffset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{NoInput, page_size, parse_cursor, parse_path, search_deadline, to_cursor};
use super::endpoint::ApiCall;
use super::maps::Graph;
use crate::response::{ApiResult, Problem};

const BRIEF_BYTES: usize = 2000;
const BRIEF_VALUES: usize = 500;
const SOURCE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15);
const SKIPPED_RECORDS: usize = 25;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// A branch of a split sub-map, such as `departments[002]`, to list even if it has completed.
    branch: Option<String>,
    /// Keeps the first 500 parameters and outputs, cuts each to 2,000 bytes, and leaves out the steps' own.
    #[serde(default)]
    brief: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct EventDetail {
    #[serde(flatten)]
    event: Event,
    description: Option<Text>,
    /// It changes when the event's graph does.
    planid: Option<Text>,
    /// On the database's clock.
    now: Time,
}

pub async fn event(call: ApiCall, detail: EventQuery) -> ApiResult<EventDetail> {
    let mut store = call.store().await?;
    let branch = parse_path(detail.branch.as_deref())?;
    let view = inspect::event_in_detail(&mut store, &call.id, &branch, !detail.brief).await?;
    let mut event = inspect::describe(&mut store, view, Some(search_deadline())).await?;
    if detail.brief {
        let amended = event.view.amendments.iter_mut().map(|it| &mut it.params);
        for values in amended.chain([&mut event.view.params, &mut event.view.outputs]) {
            let first = values.iter().take(BRIEF_VALUES);
            *values =
                first.map(|(name, value)| (name.clone(), shorten(value, BRIEF_BYTES))).collect();
        }
        for command in &mut event.commands {
            command.params = shorten(&command.params, BRIEF_BYTES).into();
        }
    }
    let (description, planid) =
        (store.description(&call.id).await?, event.view.plan.as_ref().map(|it| it.id.clone()));
    Ok(EventDetail { event, description, planid, now: Time(store.database().clock().now()) })
}

pub async fn graph(call: ApiCall, _: NoInput) -> ApiResult<Graph> {
    let view = inspect::event(&mut *call.store().await?, &call.id, &[]).await?;
    Ok(view.plan.map(|plan| Graph::of(&plan)).unwrap_or_default())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AttemptQuery {
    /// Only those of this step, task or sub-map.
    target: Option<String>,
    /// Only those that did not complete.
    #[serde(default)]
    failed: bool,
    #[schemars(range(min = 1, max = 500))]
    limit: Option<usize>,
    /// The `next` of the answer before.
    cursor: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct AttemptPage {
    items: Vec<Attempt>,
    /// Where the search goes on. A page may be short, or empty, and still have one.
    next: Option<String>,
}

/// A row of `bt_tasksrunlog`.
#[derive(Serialize, JsonSchema)]
struct Attempt {
    target: String,
    name: Text,
    execution: u32,
    attempt: u32,
    status: &'static str,
    server: Text,
    starttime: Time,
    endtime: Time,
    message: Option<Text>,
}

pub async fn attempts(call: ApiCall, search: AttemptQuery) -> ApiResult<AttemptPage> {
    let filter =
        AttemptFilter { at: parse_path(search.target.as_deref())?, bad_only: search.failed };
    let from = parse_cursor::<(u32, u32)>(search.cursor.as_deref())?
        .map(|it| AttemptOffset(it.0.into(), it.1));
    let (limit, mut store) = (page_size(search.limit)?, call.store().await?);
    let Some(head) = event_head(&mut store, &call.id).await? else {
        return Ok(AttemptPage::default());
    };
    let found =
        store.find_attempts(head.run, &filter, from, limit, Some(search_deadline())).await?;
    let time = |offset| Time(Timestamp(head.start.0 + offset));
    let attempt = |it: rowcall_store::FinishedAttempt| Attempt {
        target: it.target(),
        name: it.name,
        execution: it.execution,
        attempt: it.attempt,
        status: it.status.as_str(),
        server: it.server,
        starttime: time(it.start),
        endtime: time(it.end),
        message: it.message,
    };
    let next = to_cursor(found.next.map(|it| (it.0, it.1)));
    Ok(AttemptPage { items: found.items.into_iter().map(attempt).collect(), next })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkippedQuery {
    /// The `next` of the answer before.
    cursor: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct SkippedPage {
    /// Up to 25.
    items: Vec<SkippedRecord>,
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SkippedRecord {
    target: String,
    /// Its file and line, or its number.
    place: String,
    cause: String,
    /// As it stood in its file, or else as JSON.
    record: String,
}

pub async fn skipped(call: ApiCall, search: SkippedQuery) -> ApiResult<SkippedPage> {
    let (from, mut store) =
        (parse_cursor(search.cursor.as_deref())?.unwrap_or_default(), call.store().await?);
    let Some(sources) = store.event_sources(&call.id).await? else {
        return Ok(event_head(&mut store, &call.id).await.map(|_| SkippedPage::default())?);
    };
    drop(store);
    let records = call.api.client.skipped_records(&sources);
    let failed = |cause| Problem::new(StatusCode::FAILED_DEPENDENCY, cause);
    let found = tokio::time::timeout(SOURCE_TIMEOUT, records.page(from, SKIPPED_RECORDS)).await;
    let found = found.map_err(|_| failed("a source gives no answer".to_owned()))?;
    let found = found.map_err(|error| failed(error.to_string()))?;
    let items = found.items.into_iter().map(|row| SkippedRecord {
        target: row.path,
        place: row.skipped.label(),
        cause: row.skipped.cause,
        record: row.skipped.record,
    });
    Ok(SkippedPage { items: items.collect(), next: to_cursor(found.next) })
}
