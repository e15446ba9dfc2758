//! Writes parameters into statements as quoted values, where that means the same as binding them.
//!
//! The server gives such a value the type that it would infer for the parameter. So the statement
//! needs no description, which would take round trips or, if it were kept, could go stale.

use std::sync::atomic::Ordering::Relaxed;

use crate::backend::{Call, ScriptRun};
use crate::script::Statement;
use crate::tokens::{Token, TokenKind};

/// A longer value is bound, which keeps it out of the server's log of statements.
const LONGEST_VALUE: usize = 8192;

/// The script's statements, if all of them can take literals and none gives rows.
pub(super) fn statements(run: ScriptRun<'_>) -> Option<Vec<String>> {
    run.calls().map(|call| with_literals(&call)).collect()
}

fn with_literals(call: &Call<'_>) -> Option<String> {
    let statement = call.statement;
    // Without backslashes, no setting and no encoding changes where a string ends.
    let is_plain = |text: &str| text.len() <= LONGEST_VALUE && !text.contains(['\\', '\0']);
    let is_fit = !statement.needs_binding.load(Relaxed)
        && is_plain(&statement.text)
        && (0..statement.parameters.len()).all(|index| call.text(index).is_some_and(is_plain))
        && takes_literals(statement);
    is_fit.then(|| {
        statement.render(|index, _| format!("('{}')", call.value(index).text.replace('\'', "''")))
    })
}

/// Whether it only changes rows, and a column or a cast gives each parameter its type.
fn takes_literals(statement: &Statement) -> bool {
    let tokens = statement.tokens();
    let (mut depth, mut is_in_values) = (0, false);
    for (at, token) in tokens.iter().enumerate() {
        let (before, after) = (&tokens[..at], tokens.get(at + 1));
        match token.kind {
            TokenKind::Word if token.is("RETURNING") => return false,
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
    tokens.first().is_some_and(|it| it.is("INSERT UPDATE DELETE"))
}

/// Whether the tokens end in a name and an operator, as `amount >=` does.
fn follows_column(before: &[Token<'_>]) -> bool {
    let operators = before.iter().rev().take_while(|it| it.is("= < > ! + - * /")).count();
    let name = before.iter().rev().nth(operators).filter(|_| operators > 0);
    name.is_some_and(|it| it.text.starts_with(|c: char| c.is_alphabetic() || c == '_' || c == '"'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::syntax::SYNTAX;
    use crate::script::Script;

    fn takes(sql: &str) -> bool {
        let mut script = Script::new(&SYNTAX, true);
        script.add(sql, false).unwrap();
        takes_literals(&script.statements[0])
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
            "update t set a = :a + :b",
            "delete from t where :a = '' or a = :a",
            "select a from t where a = :a",
        ] {
            assert!(!takes(sql), "{sql}");
        }
    }
}
