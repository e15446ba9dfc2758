//! Who may do what: tokens, browsers' sessions, and requests that come from another site.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::http::header::{self, HeaderMap};
use axum::http::uri::Authority;
use rowcall_common::Timestamp;
use rowcall_common::text::quoted;
use rowcall_config::ConsoleSettings;
use schemars::JsonSchema;
use serde::Serialize;

use crate::extract::header_text;
use crate::response::{ApiResult, Problem};

const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// A shorter token could be guessed over a network.
const SAFE_TOKEN_CHARS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Operator,
    Viewer,
}

pub struct Guard {
    settings: ConsoleSettings,
    /// The operator's token, if the settings have none.
    made: Option<String>,
    /// The host names, in lower case, under which the console may be reached.
    hosts: Vec<String>,
    address: SocketAddr,
}

/// The host of a `Host` header, of an origin or of a setting, in lower case and without brackets.
fn host_of(authority: &str) -> Option<String> {
    let authority: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(authority.host().trim_matches(['[', ']']).to_ascii_lowercase())
}

impl Guard {
    /// Also returns the token that it generated, if the settings have none.
    pub fn new(
        settings: &ConsoleSettings,
        listen: &str,
        address: SocketAddr,
    ) -> Result<(Self, Option<String>), String> {
        let [given, viewer] = settings.tokens()?;
        let made = given.is_none().then(|| uuid::Uuid::new_v4().simple().to_string());
        let is_short = [given, viewer].iter().flatten().any(|it| it.len() < SAFE_TOKEN_CHARS);
        if !address.ip().is_loopback() && is_short {
            tracing::warn!("a token under {SAFE_TOKEN_CHARS} characters can be guessed");
        }
        let own = (!address.ip().is_loopback()).then(rowcall_store::hostname);
        let names = settings.hosts.iter().map(String::as_str).chain(["localhost", listen]);
        let hosts = names.chain(own.as_deref()).filter_map(host_of).collect();
        Ok((Self { settings: settings.clone(), made: made.clone(), hosts, address }, made))
    }

    /// The tokens' hashes, which compare in constant time whatever the tokens' lengths. While a
    /// token's secret is unusable there are none, since removing its file is a way to revoke it.
    fn tokens(&self) -> impl Iterator<Item = (blake3::Hash, Access)> {
        let tokens = self.settings.tokens().inspect_err(|cause| tracing::warn!("{cause}"));
        let [given, viewer] = tokens.unwrap_or_default();
        [(given.or_else(|| self.made.clone()), Access::Operator), (viewer, Access::Viewer)]
            .into_iter()
            .filter_map(|(token, access)| Some((blake3::hash(token?.as_bytes()), access)))
    }

    /// Stops DNS rebinding: a site that points its name at this address still sends that name.
    pub fn check_host(&self, headers: &HeaderMap) -> ApiResult<()> {
        let given = header_text(headers, header::HOST).unwrap_or_default();
        let is_known = |host: String| match host.parse::<IpAddr>() {
            Ok(ip) if ip.is_loopback() || !self.address.ip().is_loopback() => true,
            _ => self.hosts.contains(&host),
        };
        if host_of(given).is_some_and(is_known) {
            return Ok(());
        }
        let advice = "if that name is right, add it to console.hosts in the settings";
        Err(Problem::forbidden(format!("this is not the host {}; {advice}", quoted(given))))
    }

    /// Stops cross-site request forgery: an action that another site has made a browser send.
    pub fn check_origin(&self, headers: &HeaderMap) -> ApiResult<()> {
        let host = header_text(headers, header::HOST);
        let is_own =
            match (header_text(headers, "sec-fetch-site"), header_text(headers, header::ORIGIN)) {
                (Some(site), _) => site == "same-origin",
                (None, Some(origin)) => origin.split_once("://").map(|(_, rest)| rest) == host,
                // This may be a program. It must not rely on a cookie, which browsers send unasked.
                (None, None) => {
                    headers.contains_key(header::AUTHORIZATION) || self.session(headers).is_none()
                }
            };
        if is_own {
            return Ok(());
        }
        Err(Problem::forbidden(
            "the request does not come from the console's own pages; a program sends \
             `Authorization: Bearer` and no `Origin`",
        ))
    }

    pub fn access(&self, headers: &HeaderMap, now: Timestamp) -> Option<Access> {
        match header_text(headers, header::AUTHORIZATION).and_then(|it| it.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                self.find(token).map(|(_, access)| access)
            }
            // Any other `Authorization` header may be meant for a proxy in front of the console.
            _ => {
                let (expiry, signature) = self.session(headers)?.split_once('.')?;
                let (expiry, signature) =
                    (expiry.parse().ok()?, blake3::Hash::from_hex(signature).ok()?);
                let signer =
                    self.tokens().find(|(token, _)| Self::sign(token, expiry) == signature);
                signer.filter(|_| now.0 < expiry).map(|(_, access)| access)
            }
        }
    }

    fn find(&self, token: &str) -> Option<(blake3::Hash, Access)> {
        let given = blake3::hash(token.trim().as_bytes());
        self.tokens().find(|(known, _)| *known == given)
    }

    fn sign(token: &blake3::Hash, expiry: i64) -> blake3::Hash {
        blake3::keyed_hash(token.as_bytes(), &expiry.to_be_bytes())
    }

    /// Browsers share cookies among a host's ports, so each console has a name of its own.
    fn cookie_name(&self) -> String {
        format!("rowcall{}=", self.address.port())
    }

    fn session<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let name = self.cookie_name();
        let lines = headers.get_all(header::COOKIE).into_iter();
        let cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        cookies
            .filter_map(|it| str::from_utf8(it).ok())
            .find_map(|it| it.trim().strip_prefix(&name))
    }

    /// The session cookie for a browser that knows this token. It is an expiry time signed with the
    /// token, so the console stores nothing, and changing the token ends the session.
    pub fn open_session(&self, token: &str, is_secure: bool, now: Timestamp) -> Option<String> {
        let expiry = (now + SESSION_LIFETIME).0;
        let signature = Self::sign(&self.find(token)?.0, expiry);
        let secure = if is_secure { "; Secure" } else { "" };
        Some(self.cookie(&format!("{expiry}.{signature}"), SESSION_LIFETIME) + secure)
    }

    pub fn close_session(&self) -> String {
        self.cookie("", Duration::ZERO)
    }

    fn cookie(&self, value: &str, life: Duration) -> String {
        let (name, seconds) = (self.cookie_name(), life.as_secs());
        format!("{name}{value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax")
    }
}
