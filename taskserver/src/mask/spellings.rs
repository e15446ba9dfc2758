//! Finding a secret in text, however each of its characters is spelt.
//!
//! Encoders disagree on which characters they escape: PHP's JSON has `\/`, Go's has `\u0026`, and
//! JavaScript leaves `!` in a URL as it is. So each character may have any of its spellings.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

static ASCII: LazyLock<Vec<Vec<String>>> =
    LazyLock::new(|| (0..128u8).map(|it| spellings(it.into())).collect());

/// The character itself, and then its escapes in URLs, JSON, HTML, shells and quoted strings.
fn spellings(c: char) -> Vec<String> {
    let (itself, code) = (c.to_string(), u32::from(c));
    let each_byte = |spell: fn(u8) -> String| itself.bytes().map(spell).collect();
    let mut all = vec![
        itself.clone(),
        each_byte(|it| format!("%{it:02x}")),
        each_byte(|it| format!("\\x{it:02x}")),
        each_byte(|it| format!("\\{it:03o}")),
        c.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")).collect(),
        format!("&#{code};"),
        format!("&#x{code:x};"),
    ];
    if c.is_ascii_punctuation() || c == ' ' {
        all.push(format!("\\{c}"));
    }
    let others: &[&str] = match c {
        ' ' => &["+"],
        '\'' => &[r"'\''", r#"'"'"'"#, "''", "&apos;", "&#039;"],
        '"' => &["\"\"", "&quot;"],
        '&' => &["&amp;"],
        '<' => &["&lt;"],
        '>' => &["&gt;"],
        '\n' => &["\\n", "\r\n"],
        '\r' => &["\\r"],
        '\t' => &["\\t"],
        _ => &[],
    };
    all.extend(others.iter().map(|it| (*it).to_owned()));
    all
}

/// For each character of a secret, its spellings.
type Pattern = Vec<Cow<'static, [String]>>;

#[derive(Default)]
pub(super) struct SecretFinder {
    patterns: Vec<Pattern>,
    /// For each byte, the patterns that may begin with it.
    by_first_byte: Vec<Vec<usize>>,
}

impl SecretFinder {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Self {
        let spelt = |c: char| match ASCII.get(c as usize) {
            Some(known) => Cow::Borrowed(known.as_slice()),
            None => Cow::Owned(spellings(c)),
        };
        let patterns: Vec<Pattern> = secrets.map(|it| it.chars().map(spelt).collect()).collect();
        let mut by_first_byte = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            by_first_byte.resize(256, Vec::new());
            for spelling in pattern.iter().take(1).flat_map(|it| it.iter()) {
                let listed = &mut by_first_byte[usize::from(spelling.as_bytes()[0])];
                if listed.last() != Some(&index) {
                    listed.push(index);
                }
            }
        }
        Self { patterns, by_first_byte }
    }

    /// Adds the secrets' ranges to `found`. Returns the start of the first secret that the end of
    /// the text may have cut off, or else the text's length.
    pub fn find(&self, text: &str, found: &mut Vec<Range<usize>>) -> usize {
        let (text, mut unfinished) = (text.as_bytes(), text.len());
        if self.patterns.is_empty() {
            return unfinished;
        }
        // A text may be read in several ways, since `\` and `%` also stand for themselves.
        let (mut ends, mut next) = (Vec::new(), Vec::new());
        for (start, byte) in text.iter().enumerate() {
            for index in &self.by_first_byte[usize::from(*byte)] {
                ends.clear();
                ends.push(start);
                for spellings in &self.patterns[*index] {
                    for end in ends.drain(..) {
                        if advance(text, end, spellings, &mut next) {
                            unfinished = unfinished.min(start);
                        }
                    }
                    std::mem::swap(&mut ends, &mut next);
                    if ends.is_empty() {
                        break;
                    }
                }
                found.extend(ends.iter().max().map(|end| start..*end));
            }
        }
        unfinished
    }
}

/// Adds to `ends` the end of each spelling that matches at `at`. Returns whether the text ends in
/// the middle of a match.
fn advance(text: &[u8], at: usize, spellings: &[String], ends: &mut Vec<usize>) -> bool {
    let Some(first) = text.get(at) else { return true };
    let mut is_cut = false;
    for spelling in spellings.iter().map(String::as_bytes).filter(|it| it[0] == *first) {
        let shared = spelling.len().min(text.len() - at);
        // After its first byte, an escape may be in either case.
        if text[at..at + shared].eq_ignore_ascii_case(&spelling[..shared]) {
            if shared < spelling.len() {
                is_cut = true;
            } else if !ends.contains(&(at + shared)) {
                ends.push(at + shared);
            }
        }
    }
    is_cut
}
