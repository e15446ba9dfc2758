//! Searching the events.

use rowcall_common::EventStatus;
use rowcall_common::text::quoted;
use rowcall_store::{EventFilter, EventListing, QueuedEvent, WaitReason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{page_size, parse_cursor, search_deadline, to_cursor};
use super::endpoint::ApiCall;
use crate::response::{ApiResult, Problem};
use rowcall_client::json::{EventLine, Time};

const WAITING: &str = "WAITING";

fn statuses() -> Vec<&'static str> {
    EventStatus::ALL.iter().map(|it| it.as_str()).chain([WAITING]).collect()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchQuery {
    /// Events that no controller has taken are listed only under `WAITING`, first in line first.
    #[schemars(extend("enum" = statuses()))]
    status: Option<String>,
    nodemapid: Option<String>,
    /// Part of the event's id, or of its map's.
    q: Option<String>,
    /// Started at or after this time.
    from: Option<Time>,
    /// Started before this time.
    until: Option<Time>,
    #[schemars(range(min = 1, max = 500))]
    limit: Option<usize>,
    /// The `next` of the answer before.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct EventPage {
    items: Vec<EventLine>,
    /// Where the search goes on. A page may be short, or empty, and still have one.
    next: Option<String>,
}

pub async fn search(call: ApiCall, search: SearchQuery) -> ApiResult<EventPage> {
    let status = search.status.as_deref().and_then(EventStatus::parse);
    let (from, until) = (search.from.map(|it| it.0), search.until.map(|it| it.0));
    let filter = EventFilter { status, nodemapid: search.nodemapid, text: search.q, from, until };
    let (limit, after) = (page_size(search.limit)?, search.cursor.as_deref());
    let mut store = call.store().await?;
    match search.status.filter(|_| status.is_none()) {
        None => {
            let found =
                store.find_events(&filter, parse_cursor(after)?, limit, search_deadline()).await?;
            let items = found.items.into_iter().map(taken).collect();
            Ok(EventPage { items, next: to_cursor(found.next) })
        }
        Some(word) if word.eq_ignore_ascii_case(WAITING) && from.or(until).is_some() => Err(
            Problem::bad_request("waiting events have not started; leave out `from` and `until`"),
        ),
        Some(word) if word.eq_ignore_ascii_case(WAITING) => {
            let found = store.find_queued(&filter, parse_cursor(after)?, limit).await?;
            let items = found.items.into_iter().map(queued).collect();
            Ok(EventPage { items, next: to_cursor(found.next) })
        }
        Some(word) => {
            let known = statuses().join(", ");
            Err(Problem::bad_request(format!(
                "there is no status {}; use one of {known}",
                quoted(&word)
            )))
        }
    }
}

fn taken(
    EventListing { eventid, nodemapid, status, start, end, message, .. }: EventListing,
) -> EventLine {
    EventLine {
        eventid,
        nodemapid,
        status: status.map_or(WAITING, EventStatus::as_str),
        starttime: Some(Time(start)),
        endtime: end.map(Time),
        remark: message.unwrap_or_default().into(),
        ..EventLine::default()
    }
}

fn queued(QueuedEvent { eventid, nodemapid, wait, .. }: QueuedEvent) -> EventLine {
    let remark = match wait {
        WaitReason::Controller => "waits for a controller to take it",
        WaitReason::Schedule => "waits for an earlier firing of its schedule",
        WaitReason::Runat => "waits for its runat",
        WaitReason::Maxparallel => "waits for room under its map's maxparallel",
    };
    EventLine { eventid, nodemapid, status: WAITING, remark: remark.into(), ..EventLine::default() }
}
