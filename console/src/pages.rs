//! The files of the pages, which are built into the binary as they are written.

use hyper::StatusCode;

use crate::reply::{HTML, Reply, reply};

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

/// The first steps of the paths that `app.js` draws a page for.
const SECTIONS: &[&str] = &["", "events", "submit", "maps", "editor", "schedules"];

pub fn asset(path: &str) -> Option<Reply> {
    let (_, text) = ASSETS.iter().find(|(known, _)| *known == path)?;
    let content_type = match path.rsplit_once('.') {
        Some((_, "js")) => "text/javascript; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some(reply(StatusCode::OK, content_type, *text))
}

/// The frame of every page.
pub fn shell(path: &str) -> Reply {
    let is_known = path.split('/').nth(1).is_some_and(|section| SECTIONS.contains(&section));
    let status = if is_known { StatusCode::OK } else { StatusCode::NOT_FOUND };
    reply(status, HTML, include_str!("../assets/index.html"))
}
