//! Takes tokens apart at their outermost level, where brackets and `CASE … END` are single parts.

use crate::tokens::{Token, TokenKind};

pub(super) type Tokens<'a> = &'a [Token<'a>];

/// A name of a table, a routine or a column, without its quotes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    /// What stands before the last dot: a schema, or a column's table.
    pub qualifier: Option<String>,
    pub name: String,
}

impl Name {
    /// The name that the tokens begin with, and the tokens after it.
    pub(super) fn parse(tokens: Tokens<'_>) -> Option<(Self, Tokens<'_>)> {
        let (first, mut rest) = tokens.split_first()?;
        let mut name = Self { qualifier: None, name: identifier(first)? };
        while let [dot, next, more @ ..] = rest
            && dot.is(".")
            && let Some(part) = identifier(next)
        {
            (name, rest) = (Self { qualifier: Some(name.name), name: part }, more);
        }
        Some((name, rest))
    }
}

pub(super) fn identifier(token: &Token<'_>) -> Option<String> {
    match (token.kind, token.text.get(..1)) {
        (TokenKind::Word, _) => Some(token.text.to_owned()),
        (TokenKind::Quoted, Some(quote @ ("\"" | "`" | "["))) => {
            Some(token.text[1..token.text.len() - 1].replace(&quote.repeat(2), quote))
        }
        _ => None,
    }
}

/// The number of tokens in the first part.
pub(super) fn part_length(tokens: Tokens<'_>) -> usize {
    let end = match tokens.first() {
        Some(first) if first.is("(") => ")",
        Some(first) if first.is("[") => "]",
        Some(first) if first.is("CASE") => "END",
        _ => return 1,
    };
    let mut at = 1;
    while at < tokens.len() && !tokens[at].is(end) {
        at += part_length(&tokens[at..]);
    }
    tokens.len().min(at + 1)
}

/// The index of the first part that begins with one of the words.
pub(super) fn find(tokens: Tokens<'_>, words: &str) -> Option<usize> {
    let mut at = 0;
    while !tokens.get(at)?.is(words) {
        at += part_length(&tokens[at..]);
    }
    Some(at)
}

/// The tokens up to the first of the words, or all of them.
pub(super) fn before<'a>(tokens: Tokens<'a>, words: &str) -> Tokens<'a> {
    &tokens[..find(tokens, words).unwrap_or(tokens.len())]
}

/// The tokens behind the first of the words.
pub(super) fn after<'a>(tokens: Tokens<'a>, words: &str) -> Option<Tokens<'a>> {
    find(tokens, words).map(|at| &tokens[at + 1..])
}

pub(super) fn split<'a>(tokens: Tokens<'a>, words: &str) -> Vec<Tokens<'a>> {
    let rests = std::iter::successors(Some(tokens), |rest| after(rest, words));
    rests.map(|rest| before(rest, words)).collect()
}

/// The tokens without any of these words at their start.
pub(super) fn skip<'a>(tokens: Tokens<'a>, words: &str) -> Tokens<'a> {
    &tokens[tokens.iter().take_while(|it| it.is(words)).count()..]
}

/// What the round brackets hold that the tokens begin with.
pub(super) fn inside(tokens: Tokens<'_>) -> Option<Tokens<'_>> {
    let (open, rest) = tokens.split_first()?;
    open.is("(").then(|| before(rest, ")"))
}
