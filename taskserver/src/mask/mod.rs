//! Replacing secrets and the passwords of URLs in text that is stored or shown.

mod spellings;
mod urls;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use console::AnsiCodeIterator;
use memchr::memmem;

use self::spellings::SecretFinder;
pub(crate) use self::urls::{basic_login, url_passwords};

const MASKED: &str = "***";

/// What `text::shorten` puts in place of the middle of a long text.
const ELLIPSIS: &str = " … ";

/// The shortest part of a secret that is masked by itself: one of its lines, or what is left of it
/// beside an ellipsis.
const SHORTEST_PART: usize = 8;

/// A limit on what a stream holds back. It is needed because any number of colour codes may
/// follow a secret's start.
const HELD_BYTES: usize = 256 * 1024;

/// The characters that begin an ANSI escape code, such as a colour.
const CODE_STARTS: [char; 2] = ['\x1b', '\u{9b}'];

#[derive(Default)]
pub(crate) struct Mask {
    secrets: BTreeSet<String>,
    finder: SecretFinder,
}

/// What is to be masked in a text.
struct Matches {
    /// They are sorted by their starts, and may overlap.
    ranges: Vec<Range<usize>>,
    /// The offset from which the text may be the start of a secret that is cut off.
    undecided: usize,
}

/// Masks text that comes in pieces, any of which may end inside a secret.
#[derive(Default)]
pub(crate) struct MaskedStream {
    /// The end of the text so far, which may turn out to begin a secret.
    held: String,
    /// How many bytes of `held` belong to a secret whose `***` has already been returned.
    covered: usize,
}

/// The text without an ANSI escape code that is cut off at its end.
fn without_unfinished_code(text: &str) -> &str {
    let before = text.trim_end_matches(|c: char| c.is_ascii_digit() || "[()#;?".contains(c));
    before.strip_suffix(CODE_STARTS).unwrap_or(text)
}

/// The length of the longest suffix of `before` that is a prefix of `after`.
fn overlap(before: &str, after: &str) -> usize {
    let earliest = before.len().saturating_sub(after.len());
    let mut ends = (earliest..before.len()).filter_map(|start| before.get(start..));
    ends.find(|end| after.starts_with(end)).map_or(0, str::len)
}

impl Mask {
    /// Each line of a secret is masked by itself too, since programs may print one at a time.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut all = BTreeSet::new();
        for secret in secrets.into_iter().map(str::trim).filter(|it| !it.is_empty()) {
            let lines = secret.lines().map(str::trim).filter(|it| it.len() >= SHORTEST_PART);
            all.extend(lines.chain([secret]).map(str::to_owned));
        }
        Self { finder: SecretFinder::new(all.iter().map(String::as_str)), secrets: all }
    }

    /// Masks a whole text.
    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.find(text).ranges {
            ranges if ranges.is_empty() => text.into(),
            ranges => replace(text, &ranges, 0, text.len()).0.into(),
        }
    }

    /// Searches the text as it is, and also as a terminal or `rowcall logs` shows it.
    fn find(&self, text: &str) -> Matches {
        let mut found = self.find_verbatim(text);
        if CODE_STARTS.iter().any(|it| text.contains(*it)) {
            let finished = without_unfinished_code(text);
            // Where each run of visible text begins, in `visible` and in `text`.
            let (mut visible, mut runs, mut at) = (String::new(), Vec::new(), 0);
            for (run, is_code) in AnsiCodeIterator::new(finished) {
                if !is_code {
                    runs.push((visible.len(), at));
                    visible.push_str(run);
                }
                at += run.len();
            }
            runs.push((visible.len(), finished.len()));
            let in_text = |at: usize| {
                let (in_visible, in_text) = runs[runs.partition_point(|run| run.0 <= at) - 1];
                in_text + at - in_visible
            };
            let Matches { ranges, undecided } = self.find_verbatim(&visible);
            found.ranges.extend(ranges.iter().map(|at| in_text(at.start)..in_text(at.end - 1) + 1));
            found.undecided = found.undecided.min(in_text(undecided));
        }
        found.ranges.sort_by_key(|at| at.start);
        found
    }

    fn find_verbatim(&self, text: &str) -> Matches {
        let mut ranges: Vec<_> = url_passwords(text).collect();
        let undecided = self.finder.find(text, &mut ranges).min(urls::unfinished_url(text));
        // A message may shorten a value, and so cut a long secret in two.
        for start in memmem::find_iter(text.as_bytes(), ELLIPSIS) {
            let end = start + ELLIPSIS.len();
            let parts = self.secrets.iter().flat_map(|secret| {
                let (head, tail) = (overlap(&text[..start], secret), overlap(secret, &text[end..]));
                [start - head..start, end..end + tail]
            });
            ranges.extend(parts.filter(|part| part.len() >= SHORTEST_PART));
        }
        Matches { ranges, undecided }
    }
}

/// Masks the text from `covered` to `end`. Also returns the offset up to which the result covers
/// the text, which is past `end` if a secret continues there.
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
        let Matches { ranges, undecided } = mask.find(&self.held);
        let earliest = self.held.ceil_char_boundary(self.held.len().saturating_sub(HELD_BYTES));
        let end = if is_last { self.held.len() } else { undecided.max(earliest) };
        let (masked, covered) = replace(&self.held, &ranges, self.covered, end);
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
        assert_masks(&mask, text, masked);
    }

    #[test]
    fn each_character_may_have_any_of_its_spellings() {
        let mask = Mask::new(["/ü+&' 😀\\%z"]);
        for text in [
            r"\/\u00fc\u002B\u0026' \ud83d\uDE00\\%z",
            "%2f%C3%bc%2B%26'+%F0%9F%98%80%5C%25z",
            r"/\303\274+&'\'' \xf0\x9f\x98\x80\%z",
            r"/&#252;+&amp;&#x27;\ 😀\%z",
            "/ü\x1b[01;31m\x1b[K+&' 😀\x1b[m\\%\x1b[0m25z",
        ] {
            assert_masks(&mask, &format!("\x1b[1m({text}) /ü+"), "\x1b[1m(***) /ü+");
        }
    }

    #[test]
    fn a_login_may_hold_signs_that_are_not_encoded() {
        for (text, masked) in [
            ("pg://me:a/b?c@d@db/x?u=e@f", "pg://me:***@db/x?u=e@f"),
            ("jdbc:oracle:thin:me/a@//db:1521/x", "jdbc:oracle:thin:me/***@//db:1521/x"),
            ("jdbc:oracle:oci:me/\"a@b\"@db", "jdbc:oracle:oci:me/***@db"),
            ("pg:\x1b[1m//me\x1b[m:a@db", "pg:\x1b[1m//me\x1b[m:***@db"),
        ] {
            assert_masks(&Mask::default(), text, masked);
        }
        let harmless = "jdbc:oracle:thin:@//db:1521/x http://[::1]/@a https://h/@b:c@d";
        assert_masks(&Mask::default(), harmless, harmless);
    }

    /// The text is masked so, both whole and in any pieces.
    #[track_caller]
    fn assert_masks(mask: &Mask, text: &str, masked: &str) {
        assert_eq!(mask.apply(text), masked);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut stream, mut shown, mut rest) = (MaskedStream::default(), String::new(), text);
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(rest.ceil_char_boundary(random.usize(..12)));
                shown += &stream.push(mask, piece, false);
            }
            assert_eq!(shown + &stream.push(mask, "", true), masked);
        }
    }

    #[test]
    fn a_stream_holds_little_back() {
        let (mask, mut stream) = (Mask::new(["aaaa"]), MaskedStream::default());
        assert_eq!(stream.push(&mask, "10%...", false), "10%...");
        for piece in ["a", "x://"] {
            for _ in 0..4 {
                stream.push(&mask, &piece.repeat(1000), false);
                assert!(stream.held.len() <= urls::URL_BYTES);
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
