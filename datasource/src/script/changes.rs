//! Finds the tables that some SQL changes and the routines that it calls. The SQL is a task's, or
//! the body of a trigger, a rule or a routine.
//!
//! A word that is mistaken for a name does no harm, since the catalog will not know it.

use std::collections::BTreeSet;

use super::Script;
use super::parts::{Name, Tokens, after, before, find, identifier, part_length, skip};
use super::queries::tables_read;
use crate::syntax::Syntax;
use crate::tokens::{Token, TokenKind, tokenize};

/// What may stand between a statement's first word and its table.
const MODIFIERS: &str =
    "OR ROLLBACK ABORT REPLACE FAIL IGNORE LOW_PRIORITY HIGH_PRIORITY DELAYED INTO ONLY";

/// The kind of a change, which decides the triggers that it fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

/// A table in a statement.
pub(crate) struct Target {
    pub table: Name,
    alias: Option<String>,
}

impl Target {
    /// The table that the tokens begin with, and the tokens after its name.
    fn parse(tokens: Tokens<'_>) -> Option<(Self, Tokens<'_>)> {
        let (table, rest) = Name::parse(tokens)?;
        Some((Self { table, alias: skip(rest, "AS").first().and_then(identifier) }, rest))
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.alias.iter().chain([&self.table.name]).any(|it| it.eq_ignore_ascii_case(name))
    }
}

/// One statement that changes rows.
pub(super) struct Change<'a> {
    pub verb: &'a Token<'a>,
    /// MySQL can change several tables at once.
    pub targets: Vec<Target>,
    /// The rest of the statement.
    pub clauses: Tokens<'a>,
    /// All that follows the verb.
    pub rest: Tokens<'a>,
}

impl<'a> Change<'a> {
    /// All changes in the tokens, at any depth.
    pub fn all(tokens: Tokens<'a>) -> impl Iterator<Item = Self> {
        let starts = (0..tokens.len()).filter(move |at| {
            tokens[*at].is("INSERT REPLACE MERGE UPDATE DELETE")
                && !tokens[..*at].last().is_some_and(|it| it.is("OR ON FOR ."))
        });
        starts.filter_map(move |at| Self::parse(&tokens[at], before(&tokens[at + 1..], "; )")))
    }

    fn parse(verb: &'a Token<'a>, rest: Tokens<'a>) -> Option<Self> {
        let rest = skip(rest, MODIFIERS);
        let (targets, clauses) = if verb.is("UPDATE") {
            let (list, clauses) = rest.split_at(find(rest, "SET")?);
            (listed_tables(list), clauses)
        } else if verb.is("DELETE") {
            let list = before(after(rest, "FROM")?, "USING WHERE RETURNING ORDER");
            (listed_tables(list), &rest[..0])
        } else {
            Target::parse(rest).map(|(target, clauses)| (vec![target], clauses))?
        };
        Some(Self { verb, targets, clauses, rest })
    }

    fn operations(&self) -> impl Iterator<Item = Operation> {
        let does = |word| self.verb.is(word) || find(self.clauses, word).is_some();
        let replaces = self.verb.is("REPLACE");
        let operations = [
            (does("INSERT") || replaces).then_some(Operation::Insert),
            does("UPDATE").then_some(Operation::Update),
            (does("DELETE") || replaces).then_some(Operation::Delete),
        ];
        operations.into_iter().flatten()
    }
}

/// The tables of a list with commas and joins, without those of its subqueries.
pub(super) fn listed_tables(tokens: Tokens<'_>) -> Vec<Target> {
    let (mut tables, mut at, mut is_due) = (Vec::new(), 0, true);
    while let [token, rest @ ..] = &tokens[at..] {
        if token.is("(") && rest.first().is_some_and(|it| it.is("SELECT WITH TABLE")) {
            (at, is_due) = (at + part_length(&tokens[at..]), false);
            continue;
        } else if !token.is("( ONLY") {
            tables.extend(Target::parse(&tokens[at..]).filter(|_| is_due).map(|it| it.0));
            is_due = token.is(", JOIN STRAIGHT_JOIN");
        }
        at += 1;
    }
    tables
}

/// The tables and routines through which some SQL can change or read rows.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub writes: BTreeSet<(Name, Operation)>,
    pub calls: BTreeSet<Name>,
    /// A table is here as often as it is named.
    pub reads: Vec<Name>,
    /// Whether there is SQL that cannot be known, such as that which a routine puts together.
    pub is_opaque: bool,
    /// See [`Reach::changes_session`](crate::Reach).
    pub changes_session: bool,
}

impl Effects {
    pub fn of(script: &Script) -> Self {
        let mut effects = Self::default();
        script.statements.iter().for_each(|it| effects.add(script.syntax, &it.text, None));
        effects
    }

    /// Adds what the SQL does. A name that has no schema gets `schema`.
    pub fn add(&mut self, syntax: &Syntax, sql: &str, schema: Option<&str>) {
        // A routine in another language may not pass for SQL.
        let tokens = tokenize(sql, syntax.scan).unwrap_or_default();
        let qualified = |Name { qualifier, name }| Name {
            qualifier: qualifier.or_else(|| schema.map(str::to_owned)),
            name,
        };
        self.reads.extend(tables_read(&tokens).into_iter().map(qualified));
        self.is_opaque |= tokens.iter().any(|it| it.is("EXECUTE"));
        self.changes_session |= changes_session(syntax, &tokens);
        for change in Change::all(&tokens) {
            for Target { table, .. } in &change.targets {
                self.writes.extend(change.operations().map(|it| (qualified(table.clone()), it)));
            }
        }
        for (at, token) in tokens.iter().enumerate() {
            let follows = |words| tokens[..at].last().is_some_and(|it| it.is(words));
            let is_formatted = follows("(") && at > 1 && tokens[at - 2].is("FORMAT");
            if let Some((name, rest)) = Name::parse(&tokens[at..]).filter(|_| !follows(".")) {
                if follows("CALL") || rest.first().is_some_and(|it| it.is("(")) {
                    self.calls.insert(qualified(name));
                }
            } else if (follows("DO PLPGSQL EXECUTE") || is_formatted)
                && let Some(code) = string(token)
            {
                self.add(syntax, &code, schema);
            }
        }
    }

    /// Adds a change of the table that has this name in SQL.
    pub fn add_write(&mut self, syntax: &Syntax, table: &str, operation: Operation) {
        let tokens = tokenize(table, syntax.scan).unwrap_or_default();
        self.writes.extend(Name::parse(&tokens).map(|(name, _)| (name, operation)));
    }

    /// Adds the tables that take a change of the view with this query.
    pub fn add_view(&mut self, syntax: &Syntax, query: &str, operation: Operation) {
        let tokens = tokenize(query, syntax.scan).unwrap_or_default();
        // The first may belong to `IS DISTINCT FROM`.
        for from in std::iter::successors(after(&tokens, "FROM"), |rest| after(rest, "FROM")) {
            let tables = listed_tables(before(from, "WHERE GROUP ORDER FROM"));
            self.writes.extend(tables.into_iter().map(|it| (it.table, operation)));
        }
    }
}

/// Whether the body of a MySQL trigger or routine may leave something in its session. It does if
/// it sets a name that is neither a column, as `NEW.total` is, nor one that it declares.
fn changes_session(syntax: &Syntax, tokens: Tokens<'_>) -> bool {
    let is_declared = |name: &Token<'_>| {
        let lists = (0..tokens.len()).filter(|at| tokens[*at].is("DECLARE"));
        let mut words = lists.flat_map(|at| before(&tokens[at..], "; HANDLER DEFAULT"));
        words.any(|it| it.text.eq_ignore_ascii_case(name.text))
    };
    let sets_setting = |at: usize| {
        let starts = tokens[..at].last().is_none_or(|it| it.is("; BEGIN THEN ELSE DO LOOP REPEAT"));
        matches!(&tokens[at..], [set, name, next, ..]
            if starts && set.is("SET") && !next.is(".") && !is_declared(name))
    };
    !syntax.session_variables.is_empty()
        && (tokens.iter().any(|it| it.is(syntax.session_variables) || it.is("TEMPORARY"))
            || (0..tokens.len()).any(sets_setting))
}

/// The text of a string in single quotes or between dollar tags.
pub(super) fn string(token: &Token<'_>) -> Option<String> {
    let text = Some(token.text).filter(|_| token.kind == TokenKind::Quoted)?;
    match text.strip_prefix('$') {
        Some(rest) => {
            let tag = rest.find('$')? + 2;
            text.get(tag..text.len() - tag).map(str::to_owned)
        }
        None => Some(text.strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Backend;
    use crate::{mysql::MySql, postgres::Postgres};

    fn writes(effects: &Effects) -> String {
        let writes = effects.writes.iter().map(|(it, operation)| {
            format!("{operation:?} {}.{}", it.qualifier.as_deref().unwrap_or(""), it.name)
        });
        writes.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn only_the_tables_that_change_are_found() {
        let (postgres, mysql) = (Postgres::SYNTAX, MySql::SYNTAX);
        for (syntax, sql, expected) in [
            (postgres, "insert into s.\"T\" select * from u", "Insert s.T"),
            (postgres, "select * from u for update of u", ""),
            (
                postgres,
                "insert into t values (1) on conflict (a) do update set a = 2",
                "Insert .t, Update .t",
            ),
            (
                postgres,
                "with d as (delete from only a using u) update b set n = 1 from u",
                "Delete .a, Update .b",
            ),
            (postgres, "do $x$ begin execute 'delete from t'; end $x$", "Delete .t"),
            (postgres, "select 'delete from t' -- delete from t", ""),
            (mysql, "if a then insert ignore t set a = replace(b, 1, 2); end if", "Insert .t"),
            (
                mysql,
                "update `a` x join b on x.id = b.id join (select 1 from u) s set n = 1",
                "Update .a, Update .b",
            ),
        ] {
            let mut effects = Effects::default();
            effects.add(syntax, sql, None);
            assert_eq!(writes(&effects), expected, "{sql}");
        }
    }

    #[test]
    fn only_what_outlasts_a_routine_changes_its_session() {
        for (sql, expected) in [
            ("set new.mail = 'a@b'", false),
            ("begin declare a, b int; set b = 1; update t set c = b; end", false),
            ("set @last = new.id", true),
            ("begin if a then set time_zone = '+08:00'; end if; end", true),
            ("begin create temporary table t (a int); end", true),
        ] {
            let mut effects = Effects::default();
            effects.add(MySql::SYNTAX, sql, None);
            assert_eq!(effects.changes_session, expected, "{sql}");
        }
    }

    #[test]
    fn a_view_is_not_written_through_its_subqueries() {
        let mut effects = Effects::default();
        let query = "select (select 1 from u) AS `n` from (`d`.`a` join `d`.`b` on((1 = 1))) \
                     where `id` in (select `id` from `d`.`u`)";
        effects.add_view(MySql::SYNTAX, query, Operation::Insert);
        assert_eq!(writes(&effects), "Insert d.a, Insert d.b");
    }
}
