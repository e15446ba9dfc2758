//! Finding the passwords of URLs in text.

use std::ops::Range;

use memchr::memmem;

use super::overlap;

/// No URL is taken to be longer, so a stream holds no more back while it waits for the end of one.
pub(super) const URL_BYTES: usize = 8192;

/// What begins a URL's login, and what stands between the user and the password there.
const FORMS: [(&str, char); 2] = [("://", ':'), ("jdbc:oracle:", '/')];

/// Where each URL of this form stands, without the text that begins it.
fn urls<'a>(
    text: &'a str,
    (start, separator): (&'a str, char),
) -> impl Iterator<Item = Range<usize>> {
    // Oracle puts a password in double quotes if it has signs in it.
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

/// The password behind the user's name. People leave `/` and `@` in it unencoded.
fn login_password(url: &str, separator: char) -> Option<Range<usize>> {
    let step_end = |from: usize| url[from..].find(['/', '?']).map_or(url.len(), |it| from + it);
    let (first_step, at_sign) = (&url[..step_end(0)], url.find('@')?);
    if separator == ':' && at_sign > first_step.len() && is_host_and_port(first_step) {
        return None;
    }
    let end = url[..step_end(at_sign)].rfind('@')?;
    Some(url[..end].find(separator)? + 1..end)
}

/// Where the passwords of the text's URLs stand: behind a user's name, or in the option `password`.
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

/// Where a URL begins that may go on behind the text, or else the text's length.
pub(super) fn unfinished_url(text: &str) -> usize {
    let recent = &text[text.ceil_char_boundary(text.len().saturating_sub(URL_BYTES))..];
    let lengths = FORMS.map(|form| match urls(recent, form).find(|at| at.end == recent.len()) {
        Some(at) => form.0.len() + at.len(),
        None => overlap(recent, form.0),
    });
    text.len() - lengths.into_iter().fold(0, usize::max)
}
