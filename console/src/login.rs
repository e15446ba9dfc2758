//! The login page. It needs no token, and so loads no other file, since those need one.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::app::App;
use crate::extract::{header_text, read_body};
use crate::response::ApiResult;

const MAX_FORM_BYTES: usize = 4096;
const PAGE: &str = include_str!("../assets/login.html");

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoginForm {
    token: Option<String>,
    next: String,
}

/// The form, which redirects to `next` after a login.
pub fn form(status: StatusCode, next: &str, notice: &'static str) -> Response {
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let next = utf8_percent_encode(next, NON_ALPHANUMERIC).to_string();
    let page = PAGE.replace("{nonce}", &nonce).replace("{notice}", notice).replace("{next}", &next);
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; img-src data:; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'"
    );
    (status, [(header::CONTENT_SECURITY_POLICY, policy)], Html(page)).into_response()
}

/// Takes the token from the form or from a printed link, and redirects so that the address bar
/// does not keep it.
pub async fn log_in(
    app: State<Arc<App>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let body = read_body(body, MAX_FORM_BYTES).await?;
    let link: LoginForm =
        serde_urlencoded::from_str(&query.unwrap_or_default()).unwrap_or_default();
    let typed: LoginForm = serde_urlencoded::from_bytes(&body).unwrap_or_default();
    let is_local = link.next.starts_with('/')
        && !link.next.starts_with("//")
        && link.next.chars().all(|c| c.is_ascii_graphic() && c != '\\');
    let next = if is_local { &link.next } else { "/" };
    let Some(token) = typed.token.or(link.token) else { return Ok(form(StatusCode::OK, next, "")) };
    let is_secure = header_text(&headers, "x-forwarded-proto") == Some("https");
    Ok(match app.guard.open_session(&token, is_secure, app.pool.database.clock().now()) {
        Some(cookie) => ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response(),
        None => form(StatusCode::UNAUTHORIZED, next, "That is not one of this console’s tokens."),
    })
}

pub async fn log_out(app: State<Arc<App>>) -> impl IntoResponse {
    ([(header::SET_COOKIE, app.guard.close_session())], Redirect::to("/login"))
}
