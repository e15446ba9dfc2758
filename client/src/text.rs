//! Making users' text safe to show.

use std::borrow::Cow;

/// Escapes control characters and those that change the direction of text, except those to `keep`.
pub fn escape_controls(text: &str, keep: impl Fn(char) -> bool) -> Cow<'_, str> {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let harmful = |c: char| (c.is_control() || reorders(c)) && !keep(c);
    if !text.contains(harmful) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if harmful(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Puts users' text on one line, so that it can neither control a terminal nor forge another line.
pub fn inline(text: &str) -> Cow<'_, str> {
    escape_controls(text, |_| false)
}
