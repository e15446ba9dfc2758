//! What a reply holds: its body, outputs from that, and a request to come back later.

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

/// A refusal with a `Retry-After`.
pub(super) struct Busy {
    pub pause: Duration,
    /// Whether the server has surely done nothing. A 503 may come from a gateway that does not know.
    pub is_untouched: bool,
}

impl Busy {
    pub fn of(reply: &Response) -> Option<Self> {
        let status = reply.status();
        if !status.is_client_error() && !status.is_server_error() {
            return None;
        }
        let header = |name| reply.headers().get(name)?.to_str().ok().map(str::trim);
        let time = |name| Some(DateTime::parse_from_rfc2822(header(name)?).ok()?.timestamp());
        let seconds = match header(RETRY_AFTER)?.parse::<u32>() {
            Ok(seconds) => seconds.into(),
            // The server's own date keeps a difference between the two clocks out of it.
            Err(_) => time(RETRY_AFTER)? - time(DATE).unwrap_or_else(|| Utc::now().timestamp()),
        };
        let pause = Duration::from_secs(seconds.try_into().unwrap_or(0));
        Some(Self { pause, is_untouched: status == StatusCode::TOO_MANY_REQUESTS })
    }
}

/// The body without its `Content-Encoding`. One that is over `most` bytes is cut just past that.
pub(super) fn decompress(
    headers: &HeaderMap,
    body: Vec<u8>,
    most: usize,
) -> Result<Vec<u8>, String> {
    let encoding = headers.get(CONTENT_ENCODING).and_then(|it| it.to_str().ok());
    let encoding = encoding.unwrap_or_default().trim().to_ascii_lowercase();
    if body.is_empty() || !matches!(&*encoding, "gzip" | "x-gzip") {
        return Ok(body);
    }
    let mut plain = Vec::new();
    match MultiGzDecoder::new(&body[..]).take(most as u64 + 1).read_to_end(&mut plain) {
        Ok(_) => Ok(plain),
        Err(_) if body.len() > most => Err(format!("the reply is over the limit of {most} bytes")),
        Err(error) => Err(format!("the reply is damaged gzip: {error}")),
    }
}

/// Where in a reply an output's value is.
pub(super) enum Pick {
    Body,
    Header(String),
    /// The steps of a JSON pointer.
    Pointer(Vec<String>),
}

impl Pick {
    pub fn new(text: &str) -> Result<Self, String> {
        let step = |step: &str| step.replace("~1", "/").replace("~0", "~");
        match (text.strip_prefix('/'), text.strip_prefix("header:")) {
            _ if text == "body" => Ok(Self::Body),
            (Some(pointer), _) => Ok(Self::Pointer(pointer.split('/').map(step).collect())),
            (_, Some(name)) => Ok(Self::Header(name.trim().to_owned())),
            _ => Err(format!(
                "{} must be a JSON pointer such as \"/data/id\", \"header:Name\" or \"body\"",
                quoted(text)
            )),
        }
    }

    /// A list becomes a `;` list, and a number keeps every digit.
    pub fn take(&self, name: &str, headers: &HeaderMap, body: &[u8]) -> Result<String, String> {
        let steps = match self {
            Self::Body => {
                return str::from_utf8(body)
                    .map(str::to_owned)
                    .map_err(|_| "the reply is not UTF-8".into());
            }
            Self::Header(header) => {
                let value = headers
                    .get(header)
                    .ok_or_else(|| format!("the reply has no header {header}"))?;
                return Ok(String::from_utf8_lossy(value.as_bytes()).into_owned());
            }
            Self::Pointer(steps) => steps,
        };
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let whole = serde_json::from_slice(body)
            .map_err(|error| format!("the reply is not JSON: {error}"))?;
        let found = steps.iter().try_fold(whole, |value, step| member(value, step));
        let found =
            found.ok_or_else(|| format!("the reply has nothing at /{}", steps.join("/")))?;
        match serde_json::from_str::<Vec<&RawValue>>(found.get()) {
            Ok(items) => params::list(name, items.into_iter().map(text))
                .map(String::from)
                .map_err(|it| it.to_string()),
            Err(_) => Ok(text(found)),
        }
    }
}

fn member<'a>(value: &'a RawValue, step: &str) -> Option<&'a RawValue> {
    match serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()) {
        Ok(object) => object.get(step).copied(),
        Err(_) => serde_json::from_str::<Vec<_>>(value.get())
            .ok()?
            .get(step.parse::<usize>().ok()?)
            .copied(),
    }
}

/// `null` is empty.
fn text(value: &RawValue) -> String {
    match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => text.unwrap_or_default(),
        Err(_) => value.get().to_owned(),
    }
}
