//! A request's address, with variables and parameters in it.

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use rowcall_common::template::Template;
use rowcall_config::Variables;

use crate::mask::basic_login;

const IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A variable in the path may hold several segments.
const IN_PATH: &AsciiSet = &IN_VALUE.remove(b'/').remove(b':').remove(b'@');

pub(super) fn encode(value: &str) -> String {
    utf8_percent_encode(value, IN_VALUE).to_string()
}

/// What stands between the scheme and the path.
fn authority(url: &str) -> Option<&str> {
    url.split_once("://")?.1.split(['/', '?']).next()
}

/// Fills the variables and secrets into the URL of a definition, and checks it.
pub(super) fn expand(written: &str, variables: &mut Variables) -> Result<Template, String> {
    let mut earlier = String::new();
    let url = Template::new(written).map_text(|text| {
        let text = variables.expand(text, |before, value| {
            encode_variable(written, &format!("{earlier}{before}"), value)
        })?;
        // `x` stands for the parameter that follows, which begins no new part of the query.
        earlier += &format!("{text}x");
        Ok::<_, String>(text)
    })?;
    check(&url)?;
    if let Some(login) = basic_login(url.prefix()) {
        variables.secrets().remember(&login);
    }
    Ok(url)
}

/// Encodes a variable's value for its position in the URL. `template` is the URL in the definition,
/// and `before` is all that precedes the variable, with earlier variables filled in.
fn encode_variable(template: &str, before: &str, value: &str) -> String {
    let Some(so_far) = authority(before) else { return value.to_owned() };
    if before.ends_with(['?', '&']) && value.trim_end_matches('=').contains('=') {
        // It is a ready-made query, such as a signed one.
        value.replace('#', "%23")
    } else if before.contains('?') {
        encode(value)
    } else if before.matches('/').count() > 2 {
        utf8_percent_encode(value, IN_PATH).to_string()
    } else if authority(template).is_some_and(|it| it.contains('@')) && !so_far.contains('@') {
        encode(value)
    } else {
        value.to_owned()
    }
}

/// Whoever submits an event chooses its parameters, so a parameter may not choose the host.
fn check(url: &Template) -> Result<(), &'static str> {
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

/// Whether the address is this host's own. A proxy would take such an address to mean itself.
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
