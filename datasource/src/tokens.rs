//! Users' SQL as tokens: just enough to tell code from quotes and comments.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    /// White space or a comment.
    Blank,
    /// A keyword, a name or a number.
    Word,
    /// A string or a quoted name.
    Quoted,
    /// `:name`, or `:"any name"`.
    Parameter,
    /// A comment that the server runs as code, such as MySQL's `/*! … */`.
    ExecutableComment,
    Symbol,
}

#[derive(Clone, Debug)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub at: Range<usize>,
}

impl Token<'_> {
    /// Whether it is one of these keywords or symbols, which blanks separate.
    pub fn is(&self, words: &str) -> bool {
        words.split(' ').any(|word| word.eq_ignore_ascii_case(self.text))
    }
}

/// Gives the kind and length of the first token of `rest`, or `None` if that is never closed.
pub(crate) type Scanner = fn(before: &str, rest: &str) -> Option<(TokenKind, usize)>;

/// Leaves out blanks. Fails with the offset of a quote or comment that is never closed.
pub(crate) fn tokenize(sql: &str, scan: Scanner) -> Result<Vec<Token<'_>>, usize> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while start < sql.len() {
        let (kind, length) = scan(&sql[..start], &sql[start..]).ok_or(start)?;
        let at = start..start + length;
        start = at.end;
        if kind != TokenKind::Blank {
            tokens.push(Token { kind, text: &sql[at.clone()], at });
        }
    }
    Ok(tokens)
}

/// The [`Scanner`] for standard SQL, to which each database's own scanner falls back.
pub(crate) fn scan_standard(before: &str, rest: &str) -> Option<(TokenKind, usize)> {
    use TokenKind::{Blank, Parameter, Quoted, Symbol, Word};
    let first = rest.chars().next()?;
    let after = &rest[first.len_utf8()..];
    Some(match first {
        _ if first.is_whitespace() => (Blank, length_while(rest, char::is_whitespace)),
        '-' if after.starts_with('-') => (Blank, length_while(rest, |c| c != '\n')),
        '/' if after.starts_with('*') => (Blank, comment_length(rest, false)?),
        '\'' | '"' => (Quoted, quote_length(rest, false)?),
        ':' if after.starts_with(':') => (Symbol, 2),
        // Straight after a word, a colon belongs to a label or to a slice such as `a[1:n]`.
        ':' if after.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && !before.ends_with(in_word) =>
        {
            (Parameter, 1 + length_while(after, in_word))
        }
        // Behind a key, as in `json_object('a':"b")`, the quotes hold a column's name.
        ':' if after.starts_with('"')
            && !before.ends_with(|c| in_word(c) || matches!(c, ')' | ']'))
            && !before.trim_end().ends_with(['\'', '"']) =>
        {
            (Parameter, 1 + quote_length(after, false)?)
        }
        _ if in_word(first) => (Word, length_while(rest, |c| in_word(c) || c == '$')),
        _ => (Symbol, first.len_utf8()),
    })
}

pub(crate) fn in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(crate) fn length_while(text: &str, test: impl Fn(char) -> bool) -> usize {
    text.find(|c| !test(c)).unwrap_or(text.len())
}

pub(crate) fn quote_length(text: &str, backslash_escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = 1;
    loop {
        at += match *bytes.get(at)? {
            b'\\' if backslash_escapes => 2,
            byte if byte != bytes[0] => 1,
            _ if bytes.get(at + 1) == Some(&bytes[0]) => 2,
            _ => return Some(at + 1),
        };
    }
}

pub(crate) fn comment_length(text: &str, nests: bool) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match text.as_bytes().get(at..at + 2)? {
            b"*/" => (depth - 1, at + 2),
            b"/*" if nests => (depth + 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}
