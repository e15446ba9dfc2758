//! Keeps open pages from slowing the batch that they watch, however many there are.
//!
//! A page adds a header to the requests by which it refreshes itself. Those requests run one at a
//! time, each followed by a pause, and those that wait for the same URI share one response.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Extension, Request, State};
use axum::http::{Response, StatusCode, Uri};
use axum::middleware::Next;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::guard::Access;

const HEADER: &str = "rowcall-refresh";

/// The next refresh begins this many times the last one's duration after that one began, so
/// refreshing takes at most 5% of the time.
const SLOWDOWN: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(10);
const MAX_SHARED_RESPONSES: usize = 16;

#[derive(Default)]
pub struct Pacer {
    paused_until: Option<Instant>,
    /// The latest responses, each with who asked for what, and the time at which work on it began.
    responses: Vec<((Access, Uri), Instant, Response<Bytes>)>,
}

/// Middleware that paces refreshes. A response is never older than its request.
pub async fn pace(
    pacer: State<Arc<Mutex<Pacer>>>,
    Extension(access): Extension<Access>,
    request: Request,
    next: Next,
) -> Response<Body> {
    if !request.headers().contains_key(HEADER) {
        return next.run(request).await;
    }
    let (asked, key) = (Instant::now(), (access, request.uri().clone()));
    let mut pacer = pacer.lock().await;
    // The lock is fair, so a response that is too old for this request is too old for later ones.
    pacer.responses.retain(|(_, begun, _)| *begun >= asked);
    // Finding out about an outage may take long, and the result is the same for every URI.
    let shared = pacer.responses.iter().find(|(known, _, response)| {
        *known == key || response.status() == StatusCode::SERVICE_UNAVAILABLE
    });
    if let Some((.., response)) = shared {
        return response.clone().map(Body::from);
    }
    tokio::time::sleep_until(pacer.paused_until.unwrap_or(asked)).await;
    let begun = Instant::now();
    let (head, body) = next.run(request).await.into_parts();
    let body = to_bytes(body, usize::MAX).await.expect("the API's responses are in memory");
    let pause =
        if head.status.is_server_error() { Duration::ZERO } else { begun.elapsed() * SLOWDOWN };
    pacer.paused_until = Some(begun + pause.min(MAX_PAUSE));
    let response = Response::from_parts(head, body);
    if pacer.responses.len() < MAX_SHARED_RESPONSES {
        pacer.responses.push((key, begun, response.clone()));
    }
    response.map(Body::from)
}
