//! The files of the pages, which are built into the binary as they are written.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};

use crate::extract::is_read;

macro_rules! assets {
    ($($file:literal),+ $(,)?) => {
        &[$((concat!("/assets/", $file), include_str!(concat!("../assets/", $file)))),+]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "app.js",
    "calendar.js",
    "charts.js",
    "data.js",
    "dom.js",
    "format.js",
    "graph.js",
    "icon.svg",
    "layout.js",
    "parts.js",
    "event/commands.js",
    "event/logs.js",
    "event/page.js",
    "event/step.js",
    "event/tables.js",
    "event/timeline.js",
    "pages/editor.js",
    "pages/events.js",
    "pages/maps.js",
    "pages/overview.js",
    "pages/schedules.js",
    "pages/submit.js",
    "styles/base.css",
    "styles/drawings.css",
    "styles/forms.css",
    "styles/parts.css",
];

/// The first segments of the paths that `app.js` draws a page for.
const SECTIONS: &[&str] = &["", "events", "submit", "maps", "editor", "schedules"];

pub fn is_page(request: &Request) -> bool {
    let path = request.uri().path();
    is_read(request.method()) && !path.starts_with("/api/") && path != "/metrics"
}

/// Middleware that answers a request for a page: with an asset, or else with `index.html`.
pub async fn serve(request: Request, next: Next) -> Response {
    if !is_page(&request) {
        return next.run(request).await;
    }
    let path = request.uri().path();
    if let Some((_, text)) = ASSETS.iter().find(|(known, _)| *known == path) {
        let content_type = match path.rsplit_once('.') {
            Some((_, "js")) => "text/javascript; charset=utf-8",
            Some((_, "css")) => "text/css; charset=utf-8",
            _ => "image/svg+xml",
        };
        return ([(header::CONTENT_TYPE, content_type)], *text).into_response();
    }
    let is_known = path.split('/').nth(1).is_some_and(|section| SECTIONS.contains(&section));
    let status = if is_known { StatusCode::OK } else { StatusCode::NOT_FOUND };
    (status, Html(include_str!("../assets/index.html"))).into_response()
}
