//! Reading a reply: its body, its outputs and its `Retry-After`.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use chrono::{DateTime, Utc};
use flate2::read::MultiGzDecoder;
use reqwest::header::{CONTENT_ENCODING, DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use rowcall_common::params;
use rowcall_common::text::quoted;
use serde_json::value::RawValue;

/// An error reply that has a `Retry-After` header.
pub(super) struct RetryAfter {
    pub pause: Duration,
    /// Whether the server has surely done nothing. A gateway that sends a 503 may not know.
    pub is_unprocessed: bool,
}

impl RetryAfter {
    pub fn of(reply: &Response) -> Option<Self> {
        let status = reply.status();
        if !status.is_client_error() && !status.is_server_error() {
            return None;
        }
        let header = |name| reply.headers().get(name)?.to_str().ok().map(str::trim);
        let time = |name| Some(DateTime::parse_from_rfc2822(header(name)?).ok()?.timestamp());
        let seconds = match header(RETRY_AFTER)?.parse::<u32>() {
            Ok(seconds) => seconds.into(),
            // Counting from the server's `Date` cancels any difference between the two clocks.
            Err(_) => time(RETRY_AFTER)? - time(DATE).unwrap_or_else(|| Utc::now().timestamp()),
        };
        let pause = Duration::from_secs(seconds.try_into().unwrap_or(0));
        Some(Self { pause, is_unprocessed: status == StatusCode::TOO_MANY_REQUESTS })
    }
}

/// Undoes the body's `Content-Encoding`, and stops one byte after the `limit`.
pub(super) fn decompress(
    headers: &HeaderMap,
    body: Vec<u8>,
    limit: usize,
) -> Result<Vec<u8>, String> {
    let encoding = headers.get(CONTENT_ENCODING).and_then(|it| it.to_str().ok());
    let encoding = encoding.unwrap_or_default().trim().to_ascii_lowercase();
    if body.is_empty() || !matches!(&*encoding, "gzip" | "x-gzip") {
        return Ok(body);
    }
    let mut plain = Vec::new();
    match MultiGzDecoder::new(&body[..]).take(limit as u64 + 1).read_to_end(&mut plain) {
        Ok(_) => Ok(plain),
        Err(_) if body.len() > limit => Err(too_large(limit)),
        Err(error) => Err(format!("the reply is damaged gzip: {error}")),
    }
}

pub(super) fn too_large(limit: usize) -> String {
    format!("the reply is over the limit of {limit} bytes")
}

/// Where in a reply an output's value is.
pub(super) enum OutputSelector {
    Body,
    Header(String),
    /// The segments of a JSON pointer.
    Pointer(Vec<String>),
}

impl OutputSelector {
    pub fn new(text: &str) -> Result<Self, String> {
        let segment = |segment: &str| segment.replace("~1", "/").replace("~0", "~");
        match (text.strip_prefix('/'), text.strip_prefix("header:")) {
            _ if text == "body" => Ok(Self::Body),
            (Some(pointer), _) => Ok(Self::Pointer(pointer.split('/').map(segment).collect())),
            (_, Some(name)) => Ok(Self::Header(name.trim().to_owned())),
            _ => Err(format!(
                "{} must be a JSON pointer such as \"/data/id\", \"header:Name\" or \"body\"",
                quoted(text)
            )),
        }
    }

    /// A list becomes a `;` list, and a number keeps every digit.
    pub fn take(&self, name: &str, headers: &HeaderMap, body: &[u8]) -> Result<String, String> {
        let segments = match self {
            Self::Body => {
                return String::from_utf8(body.into()).map_err(|_| "the reply is not UTF-8".into());
            }
            Self::Header(header) => {
                let value =
                    headers.get(header).ok_or(format!("the reply has no header {header}"))?;
                return Ok(String::from_utf8_lossy(value.as_bytes()).into_owned());
            }
            Self::Pointer(segments) => segments,
        };
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let whole = serde_json::from_slice(body)
            .map_err(|error| format!("the reply is not JSON: {error}"))?;
        let found = segments.iter().try_fold(whole, |value, segment| member(value, segment));
        let found =
            found.ok_or_else(|| format!("the reply has nothing at /{}", segments.join("/")))?;
        let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(found.get()) else {
            return Ok(text(found));
        };
        Ok(params::list(name, items.into_iter().map(text)).map_err(|it| it.to_string())?.into())
    }
}

fn member<'a>(value: &'a RawValue, segment: &str) -> Option<&'a RawValue> {
    if let Ok(object) = serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()) {
        return object.get(segment).copied();
    }
    serde_json::from_str::<Vec<_>>(value.get()).ok()?.get(segment.parse::<usize>().ok()?).copied()
}

/// `null` is empty.
fn text(value: &RawValue) -> String {
    match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => text.unwrap_or_default(),
        Err(_) => value.get().to_owned(),
    }
}
