//! Tells whether a parameter that is meant for a column gets there for every record.

use super::conditions::{self, Condition};
use crate::script::parts::{Tokens, after, find, inside, skip};
use crate::tokens::{Token, TokenKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    /// The statement sends only some records there, as in `CASE WHEN :kind = 'C' THEN :amount END`.
    Routed,
    /// It depends on the rows that are there, as in `WHERE id = :id`, or on another value.
    Unsure,
    Sure,
}

/// Parameters, how certainly each is stored, and some of the conditions for that.
pub(super) type Stored = Vec<(String, Certainty, Vec<Condition>)>;

/// Whether the clauses of a statement change a row for every record.
pub(super) fn of_clauses(clauses: Tokens<'_>) -> Certainty {
    const SIGNS: &str = "= < > ! ( IN IS NOT LIKE BETWEEN";
    let Some(conditions) = after(clauses, "FROM WHERE USING") else { return Certainty::Sure };
    let is_literal = |it: &Token<'_>| {
        it.is("NULL TRUE FALSE")
            || it.text.starts_with(|it: char| it == '\'' || it.is_ascii_digit())
    };
    let tests_record = |(at, token): (usize, &Token<'_>)| {
        token.kind == TokenKind::Parameter
            && skip(&conditions[at + 1..], SIGNS).first().is_some_and(is_literal)
    };
    if conditions.iter().enumerate().any(tests_record) {
        Certainty::Routed
    } else {
        Certainty::Unsure
    }
}

/// What a term stores, given what each of the expressions does that it chooses among.
pub(super) fn of_choices(term: Tokens<'_>, choices: &[Stored]) -> Stored {
    let [first, rest @ ..] = term else { return Stored::new() };
    let is_case = first.is("CASE") && term.last().is_some_and(|it| it.is("END"));
    let is_in_all = |name: &String| choices.iter().all(|it| it.iter().any(|it| it.0 == *name));
    // Only a value with decimals or a time of day is both dropped by NULLIF and at risk of rounding.
    let drops_fraction = || {
        let dropped = inside(rest).and_then(|it| after(it, ",")).unwrap_or_default();
        dropped.iter().any(|it| it.text.contains(['.', ':']))
    };
    // The CASE only tells a value from placeholders, as in `CASE :a WHEN 'n/a' THEN 0 ELSE :a END`.
    let tests_only_itself = || {
        let parameters: Vec<_> = term.iter().filter(|it| it.kind == TokenKind::Parameter).collect();
        parameters.len() > choices.iter().map(Vec::len).sum()
            && parameters.iter().all(|it| it.text == parameters[0].text)
            && !term.iter().any(|it| it.is("< > BETWEEN") || it.text.contains('.'))
    };
    let limit = |index: usize, name: &String| match index {
        _ if is_case && is_in_all(name) && find(rest, "ELSE").is_some() => Certainty::Sure,
        _ if is_case && tests_only_itself() => Certainty::Sure,
        _ if is_case => Certainty::Routed,
        _ if first.is("NULLIF") && (index > 0 || drops_fraction()) => Certainty::Routed,
        0 if !first.is("GREATEST LEAST") => Certainty::Sure,
        _ => Certainty::Unsure,
    };
    let mut stored = Stored::new();
    for (index, choice) in choices.iter().enumerate() {
        let outer = conditions::of_choice(term, index);
        stored.extend(choice.iter().map(|(name, certainty, inner)| {
            (name.clone(), limit(index, name).min(*certainty), [&inner[..], &outer[..]].concat())
        }));
    }
    stored
}
