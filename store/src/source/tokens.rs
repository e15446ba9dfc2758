//! Users' SQL as tokens: just enough to tell code from quotes and comments.

use std::ops::Range;

use crate::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword, a name or a number.
    Word,
    /// A string or a quoted name.
    Quoted,
    /// `:name`, or `:"any name"`.
    Parameter,
    /// MySQL's `/*! … */`, which is code.
    Conditional,
    Symbol,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub at: Range<usize>,
}

impl Token<'_> {
    /// Whether it is one of these keywords or symbols, which blanks separate.
    pub fn is(&self, words: &str) -> bool {
        words.split(' ').any(|word| word.eq_ignore_ascii_case(self.text))
    }
}

fn in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn length_while(text: &str, test: impl Fn(char) -> bool) -> usize {
    text.find(|c| !test(c)).unwrap_or(text.len())
}

/// Fails with the place of a quote or comment that is never closed.
pub(super) fn tokenize(sql: &str, dialect: Dialect) -> Result<Vec<Token<'_>>, usize> {
    let mut tokens = Vec::new();
    let mut start = 0;
    while start < sql.len() {
        let (kind, length) = next(&sql[..start], &sql[start..], dialect).ok_or(start)?;
        let at = start..start + length;
        start = at.end;
        tokens.extend(kind.map(|kind| Token { kind, text: &sql[at.clone()], at }));
    }
    Ok(tokens)
}

/// The kind and length of what `rest` begins with. Blanks and comments have no kind.
fn next(before: &str, rest: &str, dialect: Dialect) -> Option<(Option<Kind>, usize)> {
    let (mysql, postgres) = (dialect == Dialect::MySql, dialect == Dialect::Postgres);
    let first = rest.chars().next()?;
    let after = &rest[first.len_utf8()..];
    let line = || Some((None, length_while(rest, |c| c != '\n')));
    let quoted = |length: Option<usize>| Some((Some(Kind::Quoted), length?));
    match first {
        _ if first.is_whitespace() => Some((None, length_while(rest, char::is_whitespace))),
        '#' if mysql => line(),
        // To MySQL, `1--1` is a subtraction.
        '-' if after.starts_with('-') && !(mysql && after[1..].starts_with(|c| c > ' ')) => line(),
        '/' if after.starts_with('*') => {
            let is_code = mysql && (after.starts_with("*!") || after.starts_with("*M!"));
            Some((is_code.then_some(Kind::Conditional), comment_length(rest, postgres)?))
        }
        '\'' | '"' => quoted(quote_length(rest, mysql)),
        '`' if !postgres => quoted(quote_length(rest, false)),
        '[' if dialect == Dialect::Sqlite => quoted(rest.find(']').map(|at| at + 1)),
        'e' | 'E' if postgres && after.starts_with('\'') => {
            quoted(quote_length(after, true).map(|length| length + 1))
        }
        '$' if postgres && after[length_while(after, in_word)..].starts_with('$') => {
            let (tag, body) = rest.split_at(length_while(after, in_word) + 2);
            quoted(body.find(tag).map(|at| at + 2 * tag.len()))
        }
        ':' if after.starts_with(':') => Some((Some(Kind::Symbol), 2)),
        // Straight after a word, it belongs to a label or to a slice such as `a[1:n]`.
        ':' if after.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && !before.ends_with(in_word) =>
        {
            Some((Some(Kind::Parameter), 1 + length_while(after, in_word)))
        }
        // Behind a key, as in `json_object('a':"b")`, the quotes hold a column's name.
        ':' if after.starts_with('"')
            && !before.ends_with(|c| in_word(c) || matches!(c, ')' | ']'))
            && !before.trim_end().ends_with(['\'', '"']) =>
        {
            Some((Some(Kind::Parameter), 1 + quote_length(after, false)?))
        }
        _ if in_word(first) => {
            Some((Some(Kind::Word), length_while(rest, |c| in_word(c) || c == '$')))
        }
        _ => Some((Some(Kind::Symbol), first.len_utf8())),
    }
}

fn quote_length(text: &str, backslash_escapes: bool) -> Option<usize> {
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

fn comment_length(text: &str, nests: bool) -> Option<usize> {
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
