//! Tells whether one statement passes over the rows that its table has already.

use super::changes::{Change, Target};
use super::parts::{
    Name, Tokens, after, before, find, identifier, inside, part_length, skip, split,
};

/// Whether this change of the statement would add the same rows again in a second run.
pub(super) fn adds_again(statement: Tokens<'_>, change: &Change<'_>) -> bool {
    let Change { verb, targets, clauses, .. } = change;
    let Some(target) = targets.first() else { return false };
    if verb.is("MERGE") {
        return !finds_its_inserts(target, clauses);
    }
    // An action of a MERGE names no table.
    let is_action =
        matches!(&*target.table.name.to_lowercase(), "values" | "default" | "overriding");
    verb.is("INSERT")
        && !is_action
        && !replaces_conflicts(clauses)
        && !has(statement, "INSERT OR LOW_PRIORITY HIGH_PRIORITY", "IGNORE REPLACE")
        && !excludes(statement, &target.table.name)
}

pub(super) fn replaces_conflicts(clauses: Tokens<'_>) -> bool {
    has(clauses, "ON", "CONFLICT DUPLICATE")
}

fn has(tokens: Tokens<'_>, first: &str, second: &str) -> bool {
    tokens.windows(2).any(|it| it[0].is(first) && it[1].is(second))
}

/// Whether the statement leaves out rows that it finds in the table, or in a WITH query on it.
fn excludes(statement: Tokens<'_>, table: &str) -> bool {
    let mut names = vec![table.to_lowercase()];
    (0..statement.len()).any(|at| {
        let mentions = |part: Tokens<'_>| {
            part.iter().filter_map(identifier).any(|it| names.contains(&it.to_lowercase()))
        };
        match &statement[at..] {
            [not, test, rest @ ..] if not.is("NOT") && test.is("EXISTS IN") => {
                mentions(&rest[..part_length(rest).min(rest.len())])
            }
            [except, rest @ ..] if except.is("EXCEPT") => mentions(before(rest, ")")),
            [left, join, rest @ ..] if left.is("LEFT") && join.is("JOIN OUTER") => {
                mentions(before(rest, "ON USING )")) && has(statement, "IS", "NULL")
            }
            [name, word, rest @ ..] if word.is("AS") => {
                let query = inside(skip(rest, "NOT MATERIALIZED")).unwrap_or_default();
                if query.first().is_some_and(|it| it.is("SELECT")) && mentions(query) {
                    names.extend(identifier(name).map(|it| it.to_lowercase()));
                }
                false
            }
            _ => false,
        }
    })
}

/// Whether the condition of a MERGE holds for each row that it inserts: each of its tests compares a
/// column of the table with the very value that the INSERT gives that column.
fn finds_its_inserts(target: &Target, clauses: Tokens<'_>) -> bool {
    let condition = before(after(clauses, "ON").unwrap_or_default(), "WHEN");
    let mut inserts = split(clauses, "WHEN").into_iter().filter_map(|it| after(it, "INSERT"));
    inserts.all(|insert| {
        let list = |tokens| inside(tokens).map(|it| split(it, ","));
        let columns = list(insert);
        let values = after(insert, "VALUES").and_then(list).unwrap_or_default();
        let stores = |column: Tokens<'_>, value: &[String]| {
            let Some((Name { qualifier, .. }, [])) = Name::parse(column) else { return false };
            // Without a list of columns, any value may be this column's.
            let is_at = |at: usize| {
                columns
                    .as_ref()
                    .is_none_or(|it| it.get(at).is_some_and(|it| words(it) == words(column)))
            };
            qualifier.is_none_or(|it| target.is_called(&it))
                && values.iter().enumerate().any(|(at, it)| is_at(at) && words(it) == value)
        };
        tests(condition).into_iter().all(|test| match find(test, "= IS") {
            Some(at) => {
                let (left, right) = (&test[..at], &test[at + 1..]);
                let right = after(right, "FROM").filter(|_| right[0].is("NOT")).unwrap_or(right);
                stores(left, &words(right)) || stores(right, &words(left))
            }
            None => stores(test, &["true".to_owned()]),
        })
    })
}

/// The parts of a condition that AND joins, without their brackets.
fn tests(condition: Tokens<'_>) -> Vec<Tokens<'_>> {
    let parts = split(condition, "AND").into_iter();
    let parts = parts.flat_map(|part| match inside(part) {
        Some(inner) if inner.len() + 2 == part.len() => tests(inner),
        _ => vec![part],
    });
    parts.collect()
}

/// An expression without its qualifiers and in lower case, for comparing it with another.
fn words(tokens: Tokens<'_>) -> Vec<String> {
    let is_dot = |at: usize| tokens.get(at).is_some_and(|it| it.is("."));
    let own = tokens.iter().enumerate().filter(|(at, _)| !is_dot(*at) && !is_dot(at + 1));
    own.map(|(_, it)| identifier(it).unwrap_or_else(|| it.text.to_owned()).to_lowercase()).collect()
}
