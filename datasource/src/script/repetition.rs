//! What a script does to the rows that an earlier run has inserted, as far as its text tells.

use std::collections::BTreeSet;

use rowcall_common::task::TASK_KEY_PARAM;

use super::Script;
use super::changes::{Change, string};
use super::parts::{Name, Tokens, after, before, find, identifier, skip, split};
use crate::syntax::Syntax;
use crate::tokens::{Token, tokenize};

impl Script {
    /// Whether a second run would insert the rows of the first again. It does not look into
    /// routines or triggers.
    pub fn may_insert_twice(&self) -> bool {
        let mut emptied = BTreeSet::new();
        self.statements.iter().any(|it| inserts_twice(self.syntax, &it.text, &mut emptied))
    }

    /// For each statement, the table that it deletes from, unless it names the task whose rows it
    /// means.
    pub fn unkeyed_deletes(&self) -> Vec<Option<String>> {
        let tables = self.statements.iter().map(|statement| {
            let tokens = statement.tokens();
            let is_keyed = statement.parameters.iter().any(|it| it.name == TASK_KEY_PARAM);
            let delete = Change::all(&tokens[find(&tokens, "DELETE")?..]).next()?;
            Some(delete.targets.first().filter(|_| !is_keyed)?.table.name.clone())
        });
        tables.collect()
    }

    /// The most rows that one run inserts into the table, or `None` if it inserts none there or a
    /// query decides how many.
    pub fn most_rows_inserted(&self, table: &str) -> Option<u64> {
        let mut rows = 0;
        for statement in &self.statements {
            let tokens = statement.tokens();
            for Change { verb, targets, clauses } in Change::all(&tokens) {
                let is_target = targets.iter().any(|it| it.table.name.eq_ignore_ascii_case(table));
                if !is_target || !verb.is("INSERT REPLACE") {
                    continue;
                }
                rows += match after(clauses, "VALUES VALUE") {
                    Some(values) => split(before(values, "ON RETURNING AS"), ",").len(),
                    None if clauses.iter().any(|it| it.is("FROM UNION TABLE")) => return None,
                    None => 1,
                };
            }
        }
        (rows > 0).then_some(rows as u64)
    }
}

/// `emptied` holds the tables that the statements so far have removed rows from, or made anew.
fn inserts_twice(syntax: &Syntax, sql: &str, emptied: &mut BTreeSet<String>) -> bool {
    let tokens = tokenize(sql, syntax.scan).unwrap_or_default();
    // The body of a routine or trigger does not run when it is defined.
    if tokens.first().is_none_or(|it| it.is("CREATE ALTER GRANT REVOKE EXPLAIN")) {
        emptied.extend(emptied_tables(&tokens));
        return false;
    }
    if tokens[0].is("DO") {
        return tokens.iter().filter_map(string).any(|body| inserts_twice(syntax, &body, emptied));
    }
    for statement in tokens.split(|it| it.is(";")) {
        emptied.extend(emptied_tables(statement));
        for Change { verb, targets, clauses } in Change::all(statement) {
            let mut tables = targets.iter().map(|it| it.table.name.to_lowercase());
            if verb.is("DELETE") {
                emptied.extend(tables);
            } else if verb.is("MERGE") {
                break;
            } else if verb.is("INSERT")
                && tables.any(|it| !emptied.contains(&it) && !avoids(statement, clauses, &it))
            {
                return true;
            }
        }
    }
    false
}

/// The tables that a statement truncates, drops or creates without condition.
fn emptied_tables(statement: Tokens<'_>) -> Vec<String> {
    let list = match statement {
        [create, rest @ ..] if create.is("CREATE") => {
            let head = before(rest, "( AS");
            let is_new = find(head, "TEMP TEMPORARY").is_some() || find(head, "EXISTS").is_none();
            after(head, "TABLE").filter(|_| is_new)
        }
        _ => after(statement, "TRUNCATE").or_else(|| after(after(statement, "DROP")?, "TABLE")),
    };
    let names = split(list.unwrap_or_default(), ",").into_iter();
    let names = names.filter_map(|it| Name::parse(skip(it, "TABLE ONLY IF NOT EXISTS")));
    names.map(|(it, _)| it.name.to_lowercase()).collect()
}

/// Whether an INSERT passes over or replaces the rows that its table has already.
fn avoids(statement: Tokens<'_>, clauses: Tokens<'_>, table: &str) -> bool {
    let has = |first: &str, second: &str| {
        statement.windows(2).any(|it| it[0].is(first) && it[1].is(second))
    };
    let is_table = |it: &&Token<'_>| identifier(it).is_some_and(|it| it.to_lowercase() == table);
    let reads_table = statement.iter().filter(is_table).count() > 1;
    let excludes = has("NOT", "EXISTS IN") || has("EXCEPT", "SELECT ALL (");
    clauses.windows(2).any(|it| it[0].is("ON") && it[1].is("CONFLICT DUPLICATE"))
        || has("INSERT OR LOW_PRIORITY HIGH_PRIORITY", "IGNORE REPLACE")
        || reads_table && (excludes || has("LEFT", "JOIN OUTER") && has("IS", "NULL"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Backend;
    use crate::postgres::Postgres;

    fn script(sql: &str) -> Script {
        let mut script = Script::new(Postgres::SYNTAX, true);
        script.add(sql, false).expect("SQL");
        script
    }

    #[test]
    fn an_insert_repeats_unless_the_script_sees_to_the_earlier_rows() {
        for sql in [
            "insert into t select * from u",
            "insert into t values (1); delete from t where a = 2",
            "delete from u; insert into t values (1)",
            "create table if not exists t (a int); insert into t values (1)",
            "with d as (delete from u returning a) insert into t select a from d",
            "insert into t select a from u where not exists (select 1 from v)",
            "insert into t values (1) on conflict do nothing; insert into u values (1)",
            "do $$ begin insert into t values (1); end $$",
        ] {
            assert!(script(sql).may_insert_twice(), "{sql}");
        }
        for sql in [
            "update t set a = 1; select 'insert into t'",
            "delete from s.T where a = :a; insert into t values (:a)",
            "truncate table u, t; insert into t values (1)",
            "drop table if exists t; create table if not exists t (a int); insert into t values (1)",
            "create temp table t (a int); insert into t values (1)",
            "insert into t values (1) on conflict (a) do update set b = 2",
            "insert into t values (1) on duplicate key update b = 2",
            "insert ignore into t values (1)",
            "insert or replace into t values (1)",
            "replace into t values (1)",
            "insert into t select a from u where not exists (select 1 from t where t.a = u.a)",
            "insert into t select u.a from u left join t on t.a = u.a where t.a is null",
            "merge into t using u on t.a = u.a when not matched then insert values (u.a)",
            "create trigger x after insert on u begin insert into t values (1); end",
            "do $$ begin truncate t; insert into t values (1); end $$",
        ] {
            assert!(!script(sql).may_insert_twice(), "{sql}");
        }
    }

    #[test]
    fn the_rows_of_one_run_are_counted() {
        let twice = script("insert into t (a, b) values (1, 2), (3, 4); insert into T select :a");
        assert_eq!([twice.most_rows_inserted("t"), twice.most_rows_inserted("u")], [Some(3), None]);
        assert_eq!(script("insert into t select a from u").most_rows_inserted("t"), None);
        let undo = script("delete from s.t; delete from t where k = :rowcall_task_key; select 1");
        assert_eq!(undo.unkeyed_deletes(), [Some("t".to_owned()), None, None]);
    }
}
