//! Reading requests. Unlike axum's own extractors, these refuse NUL, which PostgreSQL cannot
//! store, and reject with a [`Problem`].

use std::error::Error;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, Query, Request};
use axum::http::header::{AsHeaderName, HeaderMap};
use axum::http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;

use crate::response::{ApiResult, Problem};

const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const NO_NUL: &str = "no text may hold a NUL character";

pub fn is_read(method: &Method) -> bool {
    method == Method::GET || method == Method::HEAD
}

pub fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// An endpoint's input: the query of a GET, or the JSON body of a POST, whatever its content type.
pub struct Input<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Input<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let malformed = |part, rejection: &dyn Error| {
            let cause = rejection.source().unwrap_or(rejection);
            Problem::bad_request(format!("the {part} is not right: {cause}"))
        };
        if is_read(request.method()) {
            if request.uri().query().is_some_and(|query| query.contains("%00")) {
                return Err(Problem::bad_request(NO_NUL));
            }
            let query = Query::try_from_uri(request.uri()).map_err(|it| malformed("query", &it))?;
            return Ok(Self(query.0));
        }
        let body = read_body(request.into_body(), MAX_BODY_BYTES).await?;
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(Problem::bad_request("the body is not right: it must be a JSON object"));
        }
        // In JSON a backslash always begins an escape, and NUL has only one spelling.
        let mut rest = &body[..];
        while let Some(at) = rest.iter().position(|byte| *byte == b'\\') {
            if rest[at..].starts_with(b"\\u0000") {
                return Err(Problem::bad_request(NO_NUL));
            }
            rest = rest.get(at + 2..).unwrap_or_default();
        }
        Ok(Self(Json::from_bytes(&body).map_err(|it| malformed("body", &it))?.0))
    }
}

/// A body over the limit is still read to its end, or its sender might never see the refusal.
pub async fn read_body(mut body: Body, limit: usize) -> ApiResult<Vec<u8>> {
    let (mut kept, mut size) = (Vec::new(), 0);
    let read = async {
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            size += data.len();
            if size <= limit {
                kept.extend_from_slice(&data);
            }
        }
        Ok::<_, axum::Error>(())
    };
    match tokio::time::timeout(BODY_TIMEOUT, read).await {
        _ if size > limit => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {limit} bytes; the command line takes more"),
        )),
        Ok(Ok(())) => Ok(kept),
        Ok(Err(error)) => Err(Problem::bad_request(format!("the body cannot be read: {error}"))),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
    }
}
