//! The conditions by which a statement picks records, as far as a record's values decide them.

use std::cmp::Ordering;

use rowcall_record::Value;
use rowcall_record::convert::Number;

use super::name_of;
use crate::script::parts::{Tokens, after, before, find, inside, part_length, split};
use crate::tokens::TokenKind;

/// A test such as `:kind = 'C'` or `:kind not in (1, 2)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Condition {
    parameter: String,
    literals: Vec<String>,
    is_negated: bool,
}

impl Condition {
    /// `false` only if it fails whether or not the database ignores case and trailing blanks.
    pub fn may_hold<'a>(&self, value: impl Fn(&str) -> Value<'a>) -> bool {
        let value = value(&self.parameter);
        let is_number = |it: &str| Number::compare(it, value.text.trim()) == Some(Ordering::Equal);
        let is_alike =
            |it: &str| it.trim_end().to_lowercase() == value.text.trim_end().to_lowercase();
        let mut literals = self.literals.iter().filter(|_| !value.is_null());
        match self.is_negated {
            true => !literals.any(|it| it == value.text),
            false => literals.any(|it| is_number(it) || is_alike(it)),
        }
    }

    fn parse(tokens: Tokens<'_>) -> Option<Self> {
        let (tested, rest) = tokens.split_at_checked(1)?;
        let signs = rest.iter().take_while(|it| it.is("= ! < > NOT IN")).count();
        let operator: String = rest[..signs].iter().map(|it| it.text.to_lowercase()).collect();
        let rest = &rest[signs..];
        let list = match operator.as_str() {
            "=" | "<>" | "!=" => vec![rest],
            "in" | "notin" if part_length(rest) == rest.len() => split(inside(rest)?, ","),
            _ => return None,
        };
        Self::new(tested, &list, !matches!(operator.as_str(), "=" | "in"))
    }

    fn new(tested: Tokens<'_>, list: &[Tokens<'_>], is_negated: bool) -> Option<Self> {
        let [tested] = tested else { return None };
        let literals = list.iter().map(|it| literal(it)).collect::<Option<_>>()?;
        let is_parameter = tested.kind == TokenKind::Parameter;
        is_parameter.then(|| Self { parameter: name_of(tested), literals, is_negated })
    }

    fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}

/// The text of a number, or of a string without escapes.
fn literal(tokens: Tokens<'_>) -> Option<String> {
    let text: String = tokens.iter().map(|it| it.text).collect();
    let string = text.strip_prefix('\'').and_then(|it| it.strip_suffix('\''));
    match string {
        Some(string) => (!string.contains(['\'', '\\'])).then(|| string.to_owned()),
        None => Number::plain(&text).is_some().then(|| text.clone()),
    }
}

/// Those parts of a condition that must all hold.
fn conjuncts(tokens: Tokens<'_>) -> Vec<Condition> {
    let is_plain = find(tokens, "OR XOR | BETWEEN").is_none();
    split(tokens, "AND").into_iter().filter(|_| is_plain).filter_map(Condition::parse).collect()
}

/// The conditions of the WHERE that follows a value among a statement's clauses.
pub(super) fn of_where(clauses: Tokens<'_>, value: Tokens<'_>) -> Vec<Condition> {
    let end = value.last().map_or(usize::MAX, |it| it.at.end);
    let rest = &clauses[clauses.partition_point(|it| it.at.start < end)..];
    let condition = after(before(rest, "UNION CONFLICT DUPLICATE"), "WHERE").unwrap_or_default();
    conjuncts(before(condition, "ON RETURNING GROUP ORDER LIMIT"))
}

/// The conditions under which a CASE or a NULLIF gives its choice with this index.
pub(super) fn of_choice(term: Tokens<'_>, index: usize) -> Vec<Condition> {
    match term {
        [name, list @ ..] if name.is("NULLIF") => {
            let arguments = split(inside(list).unwrap_or_default(), ",");
            let condition = match index {
                0 => Condition::new(arguments[0], &arguments[1..], true),
                // The second argument is never the result.
                _ => arguments.get(index).and_then(|it| Condition::new(it, &[], false)),
            };
            condition.into_iter().collect()
        }
        [case, branches @ .., end] if case.is("CASE") && end.is("END") => {
            let parts = split(branches, "WHEN");
            let (tested, mut conditions) = (parts[0], Vec::new());
            for (at, branch) in parts[1..].iter().enumerate().take(index + 1) {
                let test = before(branch, "THEN");
                let whole = match tested {
                    [] => Condition::parse(test),
                    _ => Condition::new(tested, &[test], false),
                };
                match whole {
                    _ if at < index => conditions.extend(whole.map(Condition::negated)),
                    None if tested.is_empty() => conditions.extend(conjuncts(test)),
                    _ => conditions.extend(whole),
                }
            }
            conditions
        }
        _ => Vec::new(),
    }
}
