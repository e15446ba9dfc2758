//! Searching the events.

use rowcall_client::inspect;
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, Params};
use rowcall_store::{EventFilter, QueuedEvent, WaitReason};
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
    /// Parameters that the event has, as in `customer=ACME,region=north`.
    params: Option<String>,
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
    let params =
        search.params.unwrap_or_default().parse::<Params>().map_err(Problem::bad_request)?;
    let (nodemapid, text) = (search.nodemapid, search.q);
    let filter = EventFilter { status, nodemapid, text, from, until, params, after: 0 };
    let (limit, after) = (page_size(search.limit)?, search.cursor.as_deref());
    let mut store = call.store().await?;
    match search.status.filter(|_| status.is_none()) {
        None => {
            let found = inspect::find_events(
                &mut store,
                &filter,
                parse_cursor(after)?,
                limit,
                search_deadline(),
            )
            .await?;
            let items = found.items.into_iter().map(EventLine::from).collect();
            Ok(EventPage { items, next: to_cursor(found.next) })
        }
        Some(word)
            if word.eq_ignore_ascii_case(WAITING)
                && (from.or(until).is_some() || !filter.params.is_empty()) =>
        {
            Err(Problem::bad_request(
                "waiting events have not started; leave out `from`, `until` and `params`",
            ))
        }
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

fn queued(QueuedEvent { eventid, nodemapid, wait, .. }: QueuedEvent) -> EventLine {
    let remark = match wait {
        WaitReason::Controller => "waits for a controller to take it",
        WaitReason::Schedule => "waits for an earlier firing of its schedule",
        WaitReason::Runat => "waits for its runat",
        WaitReason::Maxparallel => "waits for room under its map's maxparallel",
    };
    EventLine { eventid, nodemapid, status: WAITING, remark: remark.into(), ..EventLine::default() }
}
