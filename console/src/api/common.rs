//! What several endpoints read from a request: pages, cursors and paths.

use std::time::{Duration, Instant};

use rowcall_common::path::{self, Step};
use rowcall_common::text::quoted;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::response::{ApiResult, Problem};

/// How long a search goes on before it answers with what it has.
const SEARCH_TIME: Duration = Duration::from_millis(30);

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoInput {}

pub fn search_deadline() -> Instant {
    Instant::now() + SEARCH_TIME
}

pub fn page_size(limit: Option<usize>) -> ApiResult<usize> {
    match limit.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ 1..=MAX_PAGE_SIZE => Ok(limit),
        _ => Err(Problem::bad_request(format!("the limit must be from 1 to {MAX_PAGE_SIZE}"))),
    }
}

/// A cursor is the JSON of the position at which a search goes on.
pub fn parse_cursor<T: serde::de::DeserializeOwned>(cursor: Option<&str>) -> ApiResult<Option<T>> {
    let Some(text) = cursor else { return Ok(None) };
    // PostgreSQL refuses NUL in text.
    let position = serde_json::from_str(text).ok().filter(|_| !text.contains("\\u0000"));
    let fault = || format!("{} is no cursor; pass on an answer's `next`", quoted(text));
    position.map(Some).ok_or_else(fault).map_err(Problem::bad_request)
}

pub fn to_cursor(position: Option<impl serde::Serialize>) -> Option<String> {
    position.and_then(|it| serde_json::to_string(&it).ok())
}

/// A missing or empty path has no steps.
pub fn parse_path(path: Option<&str>) -> ApiResult<Vec<Step>> {
    path.filter(|it| !it.is_empty())
        .map_or(Ok(Vec::new()), path::parse_typed)
        .map_err(Problem::bad_request)
}
