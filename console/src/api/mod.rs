//! The REST API: its list of endpoints, and their router.

mod actions;
mod common;
mod endpoint;
mod event;
mod events;
mod forecasts;
mod logs;
mod maps;
mod openapi;
mod overview;
mod pace;
mod schedules;
mod triggers;

use std::sync::Arc;

use axum::extract::{Extension, Request};
use axum::http::{StatusCode, Uri, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::{Json, Router, routing};
use rowcall_client::Client;
use rowcall_common::text::quoted;
use tokio::sync::Semaphore;

use self::endpoint::{ApiState, Endpoint, ONLY_OK, Successes, get, get_text, post};
use crate::app::{App, retry_stale_connection};
use crate::extract::is_read;
use crate::guard::Access;
use crate::response::{ApiResult, Problem};

/// How many commands may wait for their results at once. Each has a connection of its own.
const MAX_COMMANDS: usize = 4;

/// Endpoints that share a path must be next to each other.
fn endpoints() -> Vec<Endpoint> {
    const SUBMITTED: Successes = &[
        (StatusCode::CREATED, "It is stored"),
        (StatusCode::OK, "The same event was submitted before, and nothing has changed"),
    ];
    const COMMANDED: Successes = &[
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
        get("/api/events/{eventid}/forecast", "When it is expected to end", forecasts::of_event),
        get("/api/events/{eventid}/logs", "What its tasks printed", logs::logs),
        get_text("/api/events/{eventid}/logs/whole", "All that one attempt printed", logs::whole),
        get("/api/events/{eventid}/skipped", "The bad records that it skipped", event::skipped)
            .unpaced(),
        get("/api/events/{eventid}/restart-preview", "What a restart would run", actions::preview),
        post(
            "/api/events/{eventid}/commands",
            "Give an operator's command",
            COMMANDED,
            actions::command,
        ),
        get("/api/maps", "The stored maps", maps::list),
        post("/api/maps", "Apply a map file or job XML", ONLY_OK, maps::apply),
        get("/api/maps/{nodemapid}", "A map's graph, or its faults", maps::map),
        get("/api/maps/{nodemapid}/file", "A map and its sub-maps as a file", maps::file),
        post(
            "/api/checks",
            "Validate a map file or job XML, and store nothing",
            ONLY_OK,
            maps::check,
        ),
        get("/api/schedules", "The schedules, each with its next firing", schedules::list),
        get(
            "/api/schedules/{scheduleid}",
            "A schedule with its next and its dropped firings",
            schedules::schedule,
        ),
        post(
            "/api/schedules/{scheduleid}/switch",
            "Enable or disable a schedule",
            ONLY_OK,
            schedules::switch,
        ),
        get("/api/calendar", "A month's firings, by business date", schedules::calendar),
        get(
            "/api/forecast",
            "When the running events and the coming firings are expected to end",
            forecasts::of_period,
        ),
        get("/api/triggers", "The triggers, each with its last look", triggers::list),
        get("/api/triggers/{triggerid}", "A trigger", triggers::trigger),
        post(
            "/api/triggers/{triggerid}/switch",
            "Enable or disable a trigger",
            ONLY_OK,
            triggers::switch,
        ),
    ]
}

pub fn router(app: &Arc<App>, client: &Arc<Client>) -> Router {
    let retry = from_fn_with_state(app.clone(), retry_stale_connection);
    let pace = from_fn_with_state(Arc::default(), pace::pace);
    let document = routing::get(async || Json(openapi::document(&endpoints())));
    let mut router = Router::new().route("/api/openapi.json", document.fallback(not_found));
    for same_path in endpoints().chunk_by(|one, other| one.path == other.path) {
        let allowed = same_path.iter().map(|it| it.method.as_str()).collect::<Vec<_>>().join(", ");
        let mut methods = routing::any(move || async move {
            let cause = format!("use {allowed} here");
            ([(header::ALLOW, allowed)], Problem::new(StatusCode::METHOD_NOT_ALLOWED, cause))
        });
        for Endpoint { route, is_paced, .. } in same_path {
            let route = route.clone().route_layer(retry.clone());
            methods =
                methods.merge(if *is_paced { route.route_layer(pace.clone()) } else { route });
        }
        router = router.route(same_path[0].path, methods);
    }
    let command_permits = Semaphore::new(MAX_COMMANDS);
    let state = ApiState { app: app.clone(), client: client.clone(), command_permits };
    router.fallback(not_found).layer(from_fn(authorize)).with_state(Arc::new(state))
}

async fn authorize(access: Extension<Access>, request: Request, next: Next) -> ApiResult<Response> {
    if *access == Access::Viewer && !is_read(request.method()) {
        return Err(Problem::forbidden(
            "the viewer's token may only look; acting needs console.token",
        ));
    }
    Ok(next.run(request).await)
}

async fn not_found(uri: Uri) -> Problem {
    Problem::not_found(format!("there is nothing at {}; see /api/openapi.json", quoted(uri.path())))
}
