//! The one page that needs no token. It loads no file, since those do.

use hyper::StatusCode;
use hyper::header::{self, HeaderMap};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rowcall_common::Timestamp;
use serde::Deserialize;

use crate::guard::{Guard, header_text};
use crate::reply::{HTML, Reply, reply, with_header};

const PAGE: &str = include_str!("../assets/login.html");

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    token: Option<String>,
    next: String,
}

/// The form, which leads on to `next`.
pub fn form(status: StatusCode, next: &str, notice: &'static str) -> Reply {
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let next = utf8_percent_encode(next, NON_ALPHANUMERIC).to_string();
    let page = PAGE.replace("{nonce}", &nonce).replace("{notice}", notice).replace("{next}", &next);
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; img-src data:; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'"
    );
    with_header(reply(status, HTML, page), header::CONTENT_SECURITY_POLICY, &policy)
}

/// Takes the token from the form or from a printed link, and leaves it out of the address bar.
pub fn log_in(
    guard: &Guard,
    headers: &HeaderMap,
    query: &str,
    body: &[u8],
    now: Timestamp,
) -> Reply {
    let link: Fields = serde_urlencoded::from_str(query).unwrap_or_default();
    let typed: Fields = serde_urlencoded::from_bytes(body).unwrap_or_default();
    let is_local = link.next.starts_with('/')
        && !link.next.starts_with("//")
        && link.next.chars().all(|c| c.is_ascii_graphic() && c != '\\');
    let next = if is_local { &link.next } else { "/" };
    let Some(token) = typed.token.or(link.token) else { return form(StatusCode::OK, next, "") };
    let is_secure = header_text(headers, "x-forwarded-proto") == Some("https");
    match guard.open_session(&token, is_secure, now) {
        Some(cookie) => redirect(next, &cookie),
        None => form(StatusCode::UNAUTHORIZED, next, "That is not one of this console’s tokens."),
    }
}

pub fn log_out(guard: &Guard) -> Reply {
    redirect("/login", &guard.close_session())
}

fn redirect(to: &str, cookie: &str) -> Reply {
    let moved = with_header(reply(StatusCode::SEE_OTHER, HTML, ""), header::LOCATION, to);
    with_header(moved, header::SET_COOKIE, cookie)
}
