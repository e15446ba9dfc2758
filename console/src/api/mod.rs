//! The REST API's operations, and what several of them read from a request.

mod actions;
mod event;
mod events;
mod maps;
mod overview;
pub mod schedules;

use std::time::{Duration, Instant};

use hyper::StatusCode;
use rowcall_common::path::{self, Step};
use rowcall_common::text::quoted;
use rowcall_controller::inspect;
use rowcall_store::Store;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::endpoint::{DONE, Endpoint, get, post};
use crate::reply::{Answer, Problem};

/// How long a search goes on before it answers with what it has.
const SEARCH_TIME: Duration = Duration::from_millis(30);

const PAGE_ITEMS: usize = 50;
const MOST_PAGE_ITEMS: usize = 500;

pub fn endpoints() -> Vec<Endpoint> {
    const SUBMITTED: &[(StatusCode, &str)] = &[
        (StatusCode::CREATED, "It is stored"),
        (StatusCode::OK, "The same event was submitted before, and nothing has changed"),
    ];
    const ORDERED: &[(StatusCode, &str)] = &[
        (StatusCode::OK, "It has taken effect"),
        (StatusCode::ACCEPTED, "It is stored, and no controller has answered yet"),
    ];
    vec![
        get("/api/session", "What this token may do", overview::session),
        get(
            "/api/overview",
            "What needs a person, what runs, and the throughput",
            overview::overview,
        ),
        get("/api/servers", "The controllers and task servers", overview::servers),
        get("/api/events", "Search the events, newest first", events::search),
        post("/api/events", "Submit an event", SUBMITTED, actions::submit),
        get(
            "/api/events/{eventid}",
            "An event with its steps, failures and audit trail",
            event::event,
        ),
        get("/api/events/{eventid}/graph", "The map as this event runs it", event::graph),
        get(
            "/api/events/{eventid}/attempts",
            "Its finished attempts, newest first",
            event::attempts,
        ),
        get("/api/events/{eventid}/logs", "What its tasks printed", event::logs),
        get("/api/events/{eventid}/skipped", "The bad records that it skipped", event::skipped)
            .asking_sources(),
        get("/api/events/{eventid}/restart-preview", "What a restart would run", actions::preview),
        post(
            "/api/events/{eventid}/commands",
            "Give an operator's command",
            ORDERED,
            actions::command,
        ),
        get("/api/maps", "The stored maps", maps::list),
        post("/api/maps", "Apply a map file or job XML", DONE, maps::apply),
        get("/api/maps/{nodemapid}", "A map's graph, or its faults", maps::map),
        get("/api/maps/{nodemapid}/file", "A map and its sub-maps as a file", maps::file),
        post("/api/checks", "Validate a map file or job XML, and store nothing", DONE, maps::check),
        get("/api/schedules", "The schedules, each with its next firing", schedules::list),
        get(
            "/api/schedules/{scheduleid}",
            "A schedule with its next and its dropped firings",
            schedules::schedule,
        ),
        post(
            "/api/schedules/{scheduleid}/switch",
            "Enable or disable a schedule",
            DONE,
            schedules::switch,
        ),
        get("/api/calendar", "A month's firings, by business date", schedules::calendar),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

fn deadline() -> Instant {
    Instant::now() + SEARCH_TIME
}

fn page_size(limit: Option<usize>) -> Answer<usize> {
    match limit.unwrap_or(PAGE_ITEMS) {
        limit @ 1..=MOST_PAGE_ITEMS => Ok(limit),
        _ => Err(Problem::bad(format!("the limit must be from 1 to {MOST_PAGE_ITEMS}"))),
    }
}

/// Reads a cursor, which is the JSON of a place.
fn place<T: serde::de::DeserializeOwned>(cursor: Option<&str>) -> Answer<Option<T>> {
    let read = |text: &str| {
        let fault =
            || Problem::bad(format!("{} is no cursor; pass on an answer's `next`", quoted(text)));
        // PostgreSQL takes no NUL.
        serde_json::from_str(text).ok().filter(|_| !text.contains("\\u0000")).ok_or_else(fault)
    };
    cursor.map(read).transpose()
}

fn cursor(place: Option<impl serde::Serialize>) -> Option<String> {
    place.and_then(|place| serde_json::to_string(&place).ok())
}

/// No path, or an empty one, has no steps.
fn steps(path: Option<&str>) -> Answer<Vec<Step>> {
    path.filter(|it| !it.is_empty()).map_or(Ok(Vec::new()), path::parse_typed).map_err(Problem::bad)
}

async fn no_such_event(store: &mut Store, eventid: &str) -> Problem {
    Problem::missing(inspect::no_such_event(store, eventid).await)
}

/// The head of the event, unless it has yet to be taken.
async fn head_of(store: &mut Store, eventid: &str) -> Answer<Option<rowcall_store::Part>> {
    match store.head(eventid).await? {
        None if store.event(eventid).await?.is_none() => Err(no_such_event(store, eventid).await),
        head => Ok(head),
    }
}
