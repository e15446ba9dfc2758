//! Reads users' text, and prepares it for storage and for messages.

use std::borrow::Cow;

use crate::{Text, limits};

/// Text that every database can store: PostgreSQL refuses NUL.
pub fn clean(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

/// At most about `bytes` of the text: its start and its end, cut on character boundaries.
pub fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(bytes / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - bytes / 2)..];
    format!("{head} … {tail}").into()
}

/// A message as it is stored: cleaned and capped.
pub fn message(text: &str) -> Text {
    clean(&shorten(text, limits::MESSAGE_BYTES)).into()
}

/// A user's value, quoted and kept short for use inside a message.
pub fn quoted(value: &str) -> String {
    format!("'{}'", clean(&shorten(value, limits::ID_CHARS)))
}

/// Reads `true`, `t`, `yes`, `y`, `on`, `1` and their opposites, in any letter case.
pub fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_among(["true", "1", "t", "yes", "y", "on"]) {
        return Some(true);
    }
    is_among(["false", "0", "f", "no", "n", "off"]).then_some(false)
}

/// `"; did you mean 'x'?"` for the known word that is closest to a misspelt one, or nothing.
pub fn did_you_mean<S: AsRef<str>>(word: &str, known: impl IntoIterator<Item = S>) -> String {
    let word = shorten(word, limits::ID_CHARS).to_lowercase();
    let likeness =
        |other: &str| strsim::normalized_damerau_levenshtein(&word, &other.to_lowercase());
    known
        .into_iter()
        .map(|other| (likeness(other.as_ref()), other))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, other)| format!("; did you mean {}?", quoted(other.as_ref())))
        .unwrap_or_default()
}

/// How many bytes come before the first `wanted` one, or the end. It tests eight at a time, since
/// fields are too short for `memchr` to pay.
#[inline]
pub fn length_before(wanted: u8, bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(wanted));
        let zeros = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
        if zeros != 0 {
            return index * 8 + zeros.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|it| **it != wanted).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_keeps_both_ends_on_character_boundaries() {
        assert_eq!(shorten("年报表部门数据", 8), "年 … 据");
        assert_eq!(message("a\0b"), "a\u{fffd}b");
    }

    #[test]
    fn only_close_words_are_suggested() {
        assert_eq!(did_you_mean("Extarct", ["total", "extract"]), "; did you mean 'extract'?");
        assert_eq!(did_you_mean("zzz", ["total", "extract"]), "");
    }
}
