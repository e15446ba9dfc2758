//! Finding the passwords of URLs in text.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::overlap;

/// The longest URL that is recognised. A stream holds back at most this much of an unfinished one.
pub(super) const URL_BYTES: usize = 8192;

/// For each form of URL: the text before its login, and the separator of user and password.
const FORMS: [(&str, char); 2] = [("://", ':'), ("jdbc:oracle:", '/')];

/// The range of each URL of this form, from its login on.
fn urls<'a>(
    text: &'a str,
    (start, separator): (&'a str, char),
) -> impl Iterator<Item = Range<usize>> {
    // Oracle puts a password in double quotes if it holds punctuation.
    let ends_url = move |c: char| c.is_whitespace() || (separator == ':' && "\"<>".contains(c));
    memmem::find_iter(text.as_bytes(), start).map(move |at| {
        let rest = &text[at + start.len()..text.floor_char_boundary(at + URL_BYTES)];
        at + start.len()..at + start.len() + rest.find(ends_url).unwrap_or(rest.len())
    })
}

fn is_host_and_port(text: &str) -> bool {
    let is_port = |it: &str| it.parse::<u16>().is_ok();
    text.starts_with('[') || text.rsplit_once(':').is_none_or(|(_, port)| is_port(port))
}

/// The password after the user's name. People leave `/` and `@` in it unencoded.
fn login_password(url: &str, separator: char) -> Option<Range<usize>> {
    let segment_end = |from: usize| url[from..].find(['/', '?']).map_or(url.len(), |it| from + it);
    let (first_segment, at_sign) = (&url[..segment_end(0)], url.find('@')?);
    if separator == ':' && at_sign > first_segment.len() && is_host_and_port(first_segment) {
        return None;
    }
    let end = url[..segment_end(at_sign)].rfind('@')?;
    Some(url[..end].find(separator)? + 1..end)
}

/// The ranges of the passwords in URLs: after a user's name, or in the option `password`.
pub(crate) fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    const OPTION: &str = "password=";
    let urls = FORMS.into_iter().flat_map(|form| urls(text, form).map(move |at| (at, form.1)));
    let passwords = urls.flat_map(|(at, separator)| {
        let url = &text[at.clone()];
        let options = url.match_indices(OPTION).map(move |(start, _)| {
            let start = start + OPTION.len();
            start..url[start..].find(['&', ';', '\'']).map_or(url.len(), |length| start + length)
        });
        let passwords = login_password(url, separator).into_iter().chain(options);
        passwords.map(move |it| at.start + it.start..at.start + it.end)
    });
    passwords.filter(|at| !at.is_empty())
}

/// The start of a URL that may continue after the text's end, or else the text's length.
pub(super) fn unfinished_url(text: &str) -> usize {
    let recent = &text[text.ceil_char_boundary(text.len().saturating_sub(URL_BYTES))..];
    let lengths = FORMS.map(|form| match urls(recent, form).find(|at| at.end == recent.len()) {
        Some(at) => form.0.len() + at.len(),
        None => overlap(recent, form.0),
    });
    text.len() - lengths.into_iter().fold(0, usize::max)
}

/// What the header `Authorization: Basic` holds in a request for a URL that has a login.
pub(crate) fn basic_login(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()))?;
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (login != ":").then(|| BASE64_STANDARD.encode(Cow::from(percent_decode_str(&login))))
}
