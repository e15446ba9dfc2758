//! MySQL and MariaDB compare a string with a column of numbers exactly under `=`, `<=` and `>=`, but
//! as doubles in `IN` and `BETWEEN`. A number's literal would do the same to a column of text. So a
//! statement has a second spelling with those signs, for values that a double would round.

use std::ops::Range;

use rowcall_record::{Kind, Value};

use super::comparison::pieces;
use super::numbers::decimal_parts;
use super::parts::{Name, Tokens, inside, part_length, split};
use super::{Parameter, Statement};
use crate::syntax::Syntax;
use crate::tokens::{TokenKind, tokenize};

/// A double tells all numbers of this many digits apart.
const DOUBLE_DIGITS: usize = 15;

/// A statement in its second spelling.
#[derive(Debug)]
pub(super) struct Exact {
    statement: Statement,
    /// For each of its parameters, the index of one with that name in the first spelling.
    origins: Vec<usize>,
}

impl Exact {
    /// `None` if the statement has nothing to spell otherwise.
    pub fn new(first: &Statement, syntax: &Syntax) -> Option<Box<Self>> {
        let (tokens, mut sql, mut done) = (first.tokens(), String::new(), 0);
        for at in 0..tokens.len() {
            if let Some((span, signs)) = with_signs(&first.text, &tokens, at) {
                sql.extend([first.text.get(done..tokens[span.start].at.start)?, &signs]);
                done = tokens[span.end - 1].at.end;
            }
        }
        if done == 0 {
            return None;
        }
        sql += &first.text[done..];
        let statement = Statement::new(&sql, &tokenize(&sql, syntax.scan).ok()?, false, syntax)?;
        let origin = |it: &Parameter| first.parameters.iter().position(|own| own.name == it.name);
        let origins = statement.parameters.iter().map(origin).collect::<Option<_>>()?;
        Some(Box::new(Self { statement, origins }))
    }
}

/// The tokens of the `IN` or `BETWEEN` at this index, and the same condition with signs. It must
/// have a parameter, and only names, parameters and literals, since operands are repeated.
fn with_signs(sql: &str, tokens: Tokens<'_>, at: usize) -> Option<(Range<usize>, String)> {
    if !tokens[at].is("IN BETWEEN") {
        return None;
    }
    let (all, is_negated) = (pieces(tokens, at), at > 0 && tokens[at - 1].is("NOT"));
    let index = all.iter().position(|it| it.end + usize::from(is_negated) == at)?;
    let text = |it: Tokens<'_>| {
        let is_simple = it.len() == 1 || matches!(Name::parse(it), Some((_, [])));
        is_simple.then(|| &sql[it[0].at.start..it[it.len() - 1].at.end])
    };
    let (start, tested) = (all[index].start, text(&tokens[all[index].clone()])?);
    let (end, condition) = if tokens[at].is("IN") {
        let items = split(inside(&tokens[at + 1..])?, ",").into_iter();
        let tests = items.map(|it| Some(format!("{tested} = {}", text(it)?)));
        (at + 1 + part_length(&tokens[at + 1..]), tests.collect::<Option<Vec<_>>>()?.join(" OR "))
    } else {
        let [low, high] = all.get(index + 1..index + 3)? else { return None };
        let (from, to) = (text(&tokens[low.clone()])?, text(&tokens[high.clone()])?);
        (high.end, format!("{tested} >= {from} AND {tested} <= {to}"))
    };
    let has_parameter = tokens[start..end].iter().any(|it| it.kind == TokenKind::Parameter);
    let not = if is_negated { "NOT " } else { "" };
    has_parameter.then(|| (start..end, format!("({not}({condition}))")))
}

/// Whether the value is a number with more digits than a double has.
pub(super) fn is_long_number(Value { kind, text }: Value<'_>) -> bool {
    text.len() > DOUBLE_DIGITS
        && matches!(kind, Kind::Text | Kind::Number)
        && decimal_parts(text).is_some_and(|(_, whole, fraction)| {
            whole.trim_start_matches('0').len() + fraction.trim_end_matches('0').len()
                > DOUBLE_DIGITS
        })
}

impl Statement {
    /// The spelling that compares these values exactly, and what turns the index of one of its
    /// parameters into an index for `value`.
    pub fn exact_for<'s, 'a, F: Fn(usize) -> Value<'a>>(
        &'s self,
        value: &F,
    ) -> (&'s Self, impl Fn(usize) -> usize + use<'s, 'a, F>) {
        let is_needed = || (0..self.parameters.len()).any(|at| is_long_number(value(at)));
        let exact = self.exact.as_deref().filter(|_| is_needed());
        (exact.map_or(self, |it| &it.statement), move |at| exact.map_or(at, |it| it.origins[at]))
    }
}

#[cfg(test)]
mod tests {
    use crate::backend::Backend;
    use crate::mysql::MySql;
    use crate::script::Script;

    #[test]
    fn lists_and_ranges_are_spelt_with_signs() {
        for (condition, expected) in [
            ("t.k in (:a, 5) and n in (1, 2)", "((t.k = :a OR t.k = 5)) and n in (1, 2)"),
            ("not :a not between lo and hi or n", "not (NOT (:a >= lo AND :a <= hi)) or n"),
            ("k + 1 in (:a) or k in (select :a)", "k + 1 in (:a) or k in (select :a)"),
        ] {
            let mut script = Script::new(MySql::SYNTAX, true);
            script.add(&format!("delete from t where {condition}"), false).unwrap();
            let (exact, _) = script.statements[0].exact_for(&|_| "6222021234567890123".into());
            assert_eq!(exact.text, format!("delete from t where {expected}"));
        }
    }
}
