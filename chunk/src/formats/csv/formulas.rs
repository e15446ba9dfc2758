//! Text that a spreadsheet would run as a formula when it opens a CSV file.

use serde::Deserialize;

/// What a writer does with such text.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Formulas {
    /// Puts an apostrophe before it.
    Escape,
    Keep,
}

/// After `+`, `-` or `@`, only a function call or a link to another program can do harm. So
/// `-REFUND` and `+49 (30) 123` are no formulas.
#[inline]
pub(super) fn is_formula(text: &str) -> bool {
    let ends_in_name = |before: &str| {
        let mut name =
            before.chars().rev().take_while(|it| it.is_alphanumeric() || "._".contains(*it));
        name.any(char::is_alphabetic)
    };
    match text.trim_ascii_start().as_bytes().first() {
        Some(b'=') => true,
        Some(b'+' | b'-' | b'@') => {
            text.contains('|') || text.match_indices('(').any(|(at, _)| ends_in_name(&text[..at]))
        }
        _ => false,
    }
}
