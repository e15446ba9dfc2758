//! A request's address, with variables and parameters in it.

use std::borrow::Cow;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;

use crate::template::Template;

const IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A variable in the path may hold several of its steps.
const IN_PATH: &AsciiSet = &IN_VALUE.remove(b'/').remove(b':').remove(b'@');

pub(super) fn encode(value: &str) -> String {
    utf8_percent_encode(value, IN_VALUE).to_string()
}

/// What the header `Authorization: Basic` holds in a request for a URL that has a login.
pub(crate) fn basic_login(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()))?;
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (login != ":").then(|| BASE64_STANDARD.encode(Cow::from(percent_decode_str(&login))))
}

/// What stands between the scheme and the path.
fn authority(url: &str) -> Option<&str> {
    url.split_once("://")?.1.split(['/', '?']).next()
}

/// Spells a variable's value for its place in the URL, which is `written` so in the definition.
/// `before` is all that precedes the variable, with earlier variables filled in.
pub(super) fn encode_variable(written: &str, before: &str, value: &str) -> String {
    let Some(so_far) = authority(before) else { return value.to_owned() };
    if before.ends_with(['?', '&']) && value.trim_end_matches('=').contains('=') {
        // It is a ready-made query, such as a signed one.
        value.replace('#', "%23")
    } else if before.contains('?') {
        encode(value)
    } else if before.matches('/').count() > 2 {
        utf8_percent_encode(value, IN_PATH).to_string()
    } else if authority(written).is_some_and(|it| it.contains('@')) && !so_far.contains('@') {
        encode(value)
    } else {
        value.to_owned()
    }
}

/// Parameters come from rows, and so may not choose the host.
pub(super) fn check(url: &Template) -> Result<(), &'static str> {
    let after_scheme = url.prefix().split_once("://").map_or("", |(_, rest)| rest);
    if url.first_name().is_some() && !after_scheme.contains(['/', '?']) {
        return Err(
            "a parameter may stand only in the url's path or query; take a host from a ${VARIABLE}",
        );
    }
    if url.texts().any(|text| text.contains('#')) {
        return Err("the url has a #, and nothing behind that would be sent; write it as %23");
    }
    match Url::parse(url.prefix()) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(()),
        _ => Err("the url must begin with http:// or https:// and a host"),
    }
}

/// Whether the address is this host's own, which a proxy would take to mean itself.
pub(super) fn is_loopback(url: &str) -> bool {
    let Ok(url) = Url::parse(url) else { return false };
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// The address without its login and its query.
pub(super) fn without_secrets(url: &str) -> &str {
    let url = url.split('?').next().unwrap_or_default();
    url.rsplit_once('@').map_or(url, |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_host_is_loopback() {
        let is_own = |host: &str| is_loopback(&format!("https://{host}:8443/a"));
        for host in ["LocalHost", "a.localhost.", "127.1.2.3", "[::1]", "[::ffff:127.0.0.1]"] {
            assert!(is_own(host), "{host}");
        }
        for host in ["localhost.example.com", "127.0.0.1.example.com", "192.0.2.1"] {
            assert!(!is_own(host), "{host}");
        }
    }
}
