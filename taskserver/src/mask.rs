//! Replacing secrets and the passwords of URLs in text that is stored or shown.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use memchr::memmem;

use crate::kinds::url_spellings;

const MASKED: &str = "***";

/// What `text::shorten` puts in place of the middle of a long text.
const ELLIPSIS: &str = " … ";

/// The shortest part of a secret that is masked by itself: one of its lines, or what is left of it
/// beside an ellipsis.
const SHORTEST_PART: usize = 8;

/// A stream holds no more than this back while it waits for the end of a URL.
const URL_BYTES: usize = 8192;

#[derive(Default)]
pub(crate) struct Mask {
    /// Every spelling of every secret.
    secrets: Vec<String>,
}

/// Masks text that comes in pieces, any of which may end inside a secret.
#[derive(Default)]
pub(crate) struct MaskedStream {
    /// The end of the text so far, which may turn out to begin a secret.
    held: String,
    /// How much of `held` a `***` that has been given out already stands for.
    covered: usize,
}

fn ends_url(c: char) -> bool {
    c.is_whitespace() || matches!(c, '"' | '<' | '>')
}

/// Where each URL in the text stands, without its scheme.
fn urls(text: &str) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(text.as_bytes(), "://").map(|at| {
        let rest = &text[at + 3..text.floor_char_boundary(at + URL_BYTES)];
        at + 3..at + 3 + rest.find(ends_url).unwrap_or(rest.len())
    })
}

/// Where the passwords of the text's URLs stand: behind a user's name, or in the option `password`.
pub(crate) fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    const OPTION: &str = "password=";
    let passwords = urls(text).flat_map(|at| {
        let url = &text[at.clone()];
        let authority = &url[..url.find(['/', '?']).unwrap_or(url.len())];
        let login = authority.rfind('@').and_then(|end| Some(url[..end].find(':')? + 1..end));
        let options = url.match_indices(OPTION).map(move |(start, _)| {
            let start = start + OPTION.len();
            start..url[start..].find(['&', ';', '\'']).map_or(url.len(), |length| start + length)
        });
        login.into_iter().chain(options).map(move |it| at.start + it.start..at.start + it.end)
    });
    passwords.filter(|at| !at.is_empty())
}

/// The length of the longest end of `before` that `after` begins with.
fn overlap(before: &str, after: &str) -> usize {
    let earliest = before.len().saturating_sub(after.len());
    let mut ends = (earliest..before.len()).filter_map(|start| before.get(start..));
    ends.find(|end| after.starts_with(end)).map_or(0, str::len)
}

impl Mask {
    /// Programs also print a secret inside JSON or a URL, or one line of it at a time.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut spellings = BTreeSet::new();
        for secret in secrets.into_iter().map(str::trim).filter(|it| !it.is_empty()) {
            let json = serde_json::Value::from(secret).to_string();
            spellings.extend([secret, &json[1..json.len() - 1]].map(str::to_owned));
            spellings.extend(url_spellings(secret));
            let lines = secret.lines().map(str::trim).filter(|it| it.len() >= SHORTEST_PART);
            spellings.extend(lines.map(str::to_owned));
        }
        Self { secrets: spellings.into_iter().collect() }
    }

    /// Masks a whole text.
    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.find(text) {
            found if found.is_empty() => text.into(),
            found => replace(text, &found, 0, text.len()).0.into(),
        }
    }

    /// The places to mask, by their starts. They may overlap.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found: Vec<_> = url_passwords(text).collect();
        for secret in &self.secrets {
            let starts = memmem::find_iter(text.as_bytes(), secret);
            found.extend(starts.map(|start| start..start + secret.len()));
        }
        // A message may quote a value in short, and so cut a long secret in two.
        for start in memmem::find_iter(text.as_bytes(), ELLIPSIS) {
            let end = start + ELLIPSIS.len();
            let parts = self.secrets.iter().flat_map(|secret| {
                let (head, tail) = (overlap(&text[..start], secret), overlap(secret, &text[end..]));
                [start - head..start, end..end + tail]
            });
            found.extend(parts.filter(|part| part.len() >= SHORTEST_PART));
        }
        found.sort_by_key(|at| at.start);
        found
    }

    /// How much of the text's end cannot be judged before more of it has come.
    fn undecided(&self, text: &str) -> usize {
        let recent = &text[text.ceil_char_boundary(text.len().saturating_sub(URL_BYTES))..];
        let last_word = recent.rsplit(ends_url).next().unwrap_or_default();
        let url = last_word.find("://").map_or(overlap(text, "://"), |at| last_word.len() - at);
        self.secrets.iter().map(|secret| overlap(text, secret)).fold(url, usize::max)
    }
}

/// The text from `covered` to `end`, masked. Also returns where what it stands for ends, which is
/// past `end` if a secret reaches there.
fn replace(text: &str, found: &[Range<usize>], mut covered: usize, end: usize) -> (String, usize) {
    let mut masked = String::with_capacity(end);
    for at in found.iter().take_while(|at| at.start < end) {
        if at.start >= covered {
            masked.extend([&text[covered..at.start], MASKED]);
        }
        covered = covered.max(at.end);
    }
    masked.push_str(&text[covered.min(end)..end]);
    (masked, covered.max(end))
}

impl MaskedStream {
    /// Takes the next piece, and returns the text that is now safe to show.
    pub fn push(&mut self, mask: &Mask, piece: &str, is_last: bool) -> String {
        self.held.push_str(piece);
        let end = self.held.len() - if is_last { 0 } else { mask.undecided(&self.held) };
        let (masked, covered) = replace(&self.held, &mask.find(&self.held), self.covered, end);
        self.held.drain(..end);
        self.covered = covered - end;
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_wherever_the_text_is_cut() {
        let mask = Mask::new(["s3/cr\"et", "密码abcd", "abcdef", "first line\nsecond line\n"]);
        let text = "a s3/cr\"et b s3%2Fcr%22et {s3/cr\\\"et} 密码abcdef s3/c\r\nsecond line\r\n\
                    <pg://me:p@ss@db:5432/a?x=b@c> jdbc:x://db;password=pw;a=1 http://db:80/a@b";
        let masked = "a *** b *** {***} *** s3/c\r\n***\r\n\
                      <pg://me:***@db:5432/a?x=b@c> jdbc:x://db;password=***;a=1 http://db:80/a@b";
        assert_eq!(mask.apply(text), masked);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut stream, mut shown, mut rest) = (MaskedStream::default(), String::new(), text);
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(rest.ceil_char_boundary(random.usize(..12)));
                shown += &stream.push(&mask, piece, false);
            }
            assert_eq!(shown + &stream.push(&mask, "", true), masked);
        }
    }

    #[test]
    fn a_stream_holds_little_back() {
        let (mask, mut stream) = (Mask::new(["aaaa"]), MaskedStream::default());
        assert_eq!(stream.push(&mask, "10%...", false), "10%...");
        for piece in ["a", "x://"] {
            for _ in 0..4 {
                stream.push(&mask, &piece.repeat(1000), false);
                assert!(stream.held.len() <= URL_BYTES);
            }
        }
    }

    #[test]
    fn both_ends_of_a_shortened_secret_are_masked() {
        let secret: String = (0..200).map(|it| it.to_string()).collect();
        let message = rowcall_common::text::quoted(&format!("<{secret}>"));
        assert_eq!(Mask::new([secret.as_str()]).apply(&message), "'<*** … ***>'");
    }
}
