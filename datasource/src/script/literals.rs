//! Writes a task's parameters into its statements, where that means the same as binding them.
//!
//! The server gives a quoted value the type that it would infer for the parameter. So the statement
//! needs no description, which would take round trips or, if it were kept, could go stale.

use std::sync::atomic::Ordering::Relaxed;

use rowcall_common::Params;
use rowcall_record::Value;

use super::{Parameter, Script, Statement};
use crate::tokens::{Token, TokenKind};

/// A longer value is bound, which keeps it out of the server's log of statements.
const LONGEST_VALUE: usize = 8192;

impl Script {
    /// The statements, if all of them can take these values as literals and none gives rows.
    pub(crate) fn with_literals(&self, params: &Params) -> Option<Vec<String>> {
        let literal = |parameter: &Parameter| {
            let text: &str = params.look_up(&parameter.name)?;
            let value: Value<'_> = parameter.given(text.into());
            if value.is_null() || text.len() > LONGEST_VALUE || !is_plain(text) {
                return None;
            }
            let number = parameter.number(self.syntax, value).filter(|_| !self.syntax.infers_types);
            Some(number.unwrap_or_else(|| format!("('{}')", text.replace('\'', "''"))))
        };
        let statements = self.statements.iter().map(|statement| {
            if statement.needs_binding.load(Relaxed) || statement.looks_back {
                return None;
            }
            let (statement, _) =
                statement.exact_for(&|at| statement.parameters[at].value_in(params));
            let literals = statement.parameters.iter().map(literal);
            let mut literals = literals.collect::<Option<Vec<_>>>()?;
            Some(statement.render(|index, _| std::mem::take(&mut literals[index])))
        });
        statements.collect()
    }
}

impl Statement {
    /// Has its values bound from now on.
    pub fn refuse_literals(&self) {
        self.needs_binding.store(true, Relaxed);
    }
}

/// Without backslashes, no setting and no encoding changes where a string ends.
fn is_plain(text: &str) -> bool {
    !text.contains(['\\', '\0'])
}

/// Whether a statement only changes rows, and a column or a cast gives each parameter its type.
pub(super) fn takes_literals(tokens: &[Token<'_>]) -> bool {
    let (mut depth, mut is_in_values) = (0, false);
    for (at, token) in tokens.iter().enumerate() {
        let (before, after) = (&tokens[..at], tokens.get(at + 1));
        match token.kind {
            _ if token.is("RETURNING") || !is_plain(token.text) => return false,
            TokenKind::Word if depth == 0 => is_in_values = token.is("VALUES"),
            TokenKind::Symbol => depth += i32::from(token.is("(")) - i32::from(token.is(")")),
            TokenKind::Parameter => {
                let is_stored = is_in_values
                    && depth == 1
                    && before.last().is_some_and(|it| it.is("( ,"))
                    && after.is_some_and(|it| it.is(", )"));
                let is_cast = after.is_some_and(|it| it.is("::"))
                    || matches!(before, [.., cast, _] if cast.is("CAST"));
                if !is_stored && !is_cast && !follows_column(before) {
                    return false;
                }
            }
            _ => {}
        }
    }
    tokens.first().is_some_and(|it| it.is("INSERT UPDATE DELETE REPLACE"))
}

/// Whether the tokens end in a name and an operator, as `amount >=` does.
fn follows_column(before: &[Token<'_>]) -> bool {
    let operators = before.iter().rev().take_while(|it| it.is("= < > ! + - * /")).count();
    let name = before.iter().rev().nth(operators).filter(|_| operators > 0);
    name.is_some_and(|it| it.text.starts_with(|c: char| c.is_alphabetic() || "_\"`".contains(c)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokens::{scan_standard, tokenize};

    fn takes(sql: &str) -> bool {
        takes_literals(&tokenize(sql, scan_standard).unwrap())
    }

    #[test]
    fn only_parameters_that_a_column_or_a_cast_types_become_literals() {
        for sql in [
            "insert into t (a, b) values (:a, :b), (1, :c) on conflict (a) do update set b = :b",
            "update t set a = a + :a, b = cast(:b as date) where \"c\" >= :c and d = :d::int",
            "delete from t",
        ] {
            assert!(takes(sql), "{sql}");
        }
        for sql in [
            "insert into t values (:a) returning a",
            "insert into t values (round(:a))",
            "insert into t select :a",
            "insert into t values ('a\\', :a)",
            "update t set a = :a + :b",
            "delete from t where :a = '' or a = :a",
            "select a from t where a = :a",
        ] {
            assert!(!takes(sql), "{sql}");
        }
    }
}
