//! What a script does to the rows that an earlier run has inserted, as far as its text tells.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::task::TASK_KEY_PARAM;

use super::Script;
use super::changes::{Change, Effects, Operation, string};
use super::existing_rows::{adds_again, replaces_conflicts};
use super::parts::{Name, Tokens, after, before, find, identifier, part_length, skip, split};
use crate::syntax::Syntax;
use crate::tokens::tokenize;

/// The SQL of the routines with each name, in lower case. It is `None` where it is hidden.
pub(crate) type Routines = BTreeMap<String, Vec<Option<String>>>;

impl Script {
    /// Whether a second run would insert the rows of the first again. It does not look into
    /// routines or triggers.
    pub fn may_insert_twice(&self) -> bool {
        self.may_insert_twice_with(&Routines::new())
    }

    /// The same, if it calls these routines.
    pub(crate) fn may_insert_twice_with(&self, routines: &Routines) -> bool {
        let (entered, emptied) = Default::default();
        let mut walk = Walk { syntax: self.syntax, routines, entered, emptied };
        self.statements.iter().any(|it| walk.inserts_twice(&it.tokens()))
    }

    /// Whether it has a name that only the catalog can tell from that of a routine.
    pub fn may_call_routine(&self) -> bool {
        self.syntax.is_server && !Effects::of(self).calls.is_empty()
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

    /// The tables that its statements change in this way.
    pub fn tables_with(&self, operation: Operation) -> Vec<String> {
        let writes = Effects::of(self).writes.into_iter();
        writes.filter(|it| it.1 == operation).map(|it| it.0.name).collect()
    }

    /// The most rows that one run inserts into the table, or `None` if it inserts none there or a
    /// query decides how many.
    pub fn most_rows_inserted(&self, table: &str) -> Option<u64> {
        let mut rows = 0;
        for statement in &self.statements {
            let tokens = statement.tokens();
            for Change { verb, targets, clauses, .. } in Change::all(&tokens) {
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

/// Goes through statements in their order, and into the routines that they call.
struct Walk<'a> {
    syntax: &'a Syntax,
    routines: &'a Routines,
    /// The routines that have been gone through.
    entered: BTreeSet<String>,
    /// The tables that the statements so far have removed rows from, or made anew.
    emptied: BTreeSet<String>,
}

impl Walk<'_> {
    /// For a statement of the script itself.
    fn inserts_twice(&mut self, tokens: Tokens<'_>) -> bool {
        let Some(first) = tokens.first() else { return false };
        let only_plans = first.is("EXPLAIN") && !tokens.iter().any(|it| it.is("ANALYZE ANALYSE"));
        // The body of a routine or trigger does not run when it is defined.
        if only_plans || first.is("CREATE ALTER DROP GRANT REVOKE COMMENT") {
            self.emptied.extend(emptied_tables(tokens));
            return false;
        }
        self.in_block(tokens, first.is("DO"))
    }

    /// `runs_strings` tells that any string in the text may be SQL that runs.
    fn in_text(&mut self, sql: &str, runs_strings: bool) -> bool {
        // A routine in another language may not pass for SQL.
        self.in_block(&tokenize(sql, self.syntax.scan).unwrap_or_default(), runs_strings)
    }

    fn in_block(&mut self, tokens: Tokens<'_>, runs_strings: bool) -> bool {
        let runs_strings = runs_strings || tokens.iter().any(|it| it.is("EXECUTE PREPARE"));
        tokens.split(|it| it.is(";")).any(|statement| {
            self.emptied.extend(emptied_tables(statement));
            let mut strings = statement.iter().filter_map(string).filter(|_| runs_strings);
            strings.any(|sql| self.in_text(&sql, false))
                || self.in_calls(statement)
                || self.in_changes(statement)
        })
    }

    fn in_calls(&mut self, statement: Tokens<'_>) -> bool {
        let routines = self.routines;
        (0..statement.len()).any(|at| {
            let Some((Name { name, .. }, rest)) = Name::parse(&statement[at..]) else {
                return false;
            };
            let follows = |words| statement[..at].last().is_some_and(|it| it.is(words));
            let is_call = follows("CALL") || rest.first().is_some_and(|it| it.is("("));
            let name = name.to_lowercase();
            let bodies = routines.get(&name).filter(|_| is_call && !follows(". INTO"));
            let bodies = bodies.filter(|_| self.entered.insert(name));
            let mut bodies = bodies.into_iter().flatten();
            bodies.any(|body| body.as_ref().is_none_or(|sql| self.in_text(sql, false)))
        })
    }

    fn in_changes(&mut self, statement: Tokens<'_>) -> bool {
        // The table of SQL that is put together as it runs is not known.
        if matches!(statement, [insert, into, rest @ ..]
            if insert.is("INSERT") && into.is("INTO") && Name::parse(rest).is_none())
        {
            return !replaces_conflicts(statement);
        }
        for change in Change::all(statement) {
            let mut tables = change.targets.iter().map(|it| full_name(&it.table));
            if change.verb.is("DELETE") {
                self.emptied.extend(deleted_tables(statement, &change));
            } else if tables.any(|it| !self.emptied.contains(&it) && adds_again(statement, &change))
            {
                return true;
            }
        }
        table_loaded_from_file(statement).is_some_and(|it| !self.emptied.contains(&it))
    }
}

/// A table's name in lower case, with its schema unless that is the usual one.
fn full_name(Name { qualifier, name }: &Name) -> String {
    match qualifier.as_ref().map(|it| it.to_lowercase()) {
        Some(schema) if schema != "public" && schema != "main" => format!("{schema}.{name}"),
        _ => name.clone(),
    }
    .to_lowercase()
}

/// MySQL's `DELETE a FROM a JOIN b` only reads the tables that it does not name first.
fn deleted_tables(statement: Tokens<'_>, delete: &Change<'_>) -> Vec<String> {
    let rest = &statement[statement.partition_point(|it| it.at.start <= delete.verb.at.start)..];
    let named = skip(before(rest, "FROM"), "LOW_PRIORITY QUICK IGNORE");
    let tables = delete.targets.iter().filter(|target| {
        named.is_empty() || named.iter().filter_map(identifier).any(|it| target.is_called(&it))
    });
    tables.map(|it| full_name(&it.table)).collect()
}

/// The table of a `COPY … FROM`, or of a `LOAD DATA` that does not pass over or replace its rows.
fn table_loaded_from_file(statement: Tokens<'_>) -> Option<String> {
    let (name, _) =
        match after(statement, "COPY").filter(|_| find(statement, "SELECT UPDATE").is_none()) {
            Some(rest) => Name::parse(rest).filter(|(_, rest)| {
                let has_columns = rest.first().is_some_and(|it| it.is("("));
                let next = rest.get(if has_columns { part_length(rest) } else { 0 });
                next.is_some_and(|it| it.is("FROM"))
            }),
            None => {
                let rest = after(after(statement, "LOAD")?, "INFILE")?;
                let is_plain = find(before(rest, "INTO"), "IGNORE REPLACE").is_none();
                Name::parse(after(rest, "TABLE")?).filter(|_| is_plain)
            }
        }?;
    Some(full_name(&name))
}

/// The tables that a statement truncates, drops or creates without condition.
fn emptied_tables(statement: Tokens<'_>) -> Vec<String> {
    let list = match after(statement, "CREATE") {
        Some(rest) => {
            let head = before(rest, "( AS");
            let is_new = find(head, "TEMP TEMPORARY").is_some() || find(head, "EXISTS").is_none();
            after(head, "TABLE").filter(|_| is_new)
        }
        None => after(statement, "TRUNCATE").or_else(|| after(after(statement, "DROP")?, "TABLE")),
    };
    let names = split(list.unwrap_or_default(), ",").into_iter();
    let names = names.filter_map(|it| Name::parse(skip(it, "TABLE ONLY IF NOT EXISTS")));
    names.map(|(it, _)| full_name(&it)).collect()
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
            "delete from staging.t; insert into t values (1)",
            "delete u from u join t on u.a = t.a; insert into t values (1)",
            "create table if not exists t (a int); insert into t values (1)",
            "with d as (delete from u returning a) insert into t select a from d",
            "insert into t select a from u where not exists (select 1 from v)",
            "insert into t values (1) on conflict do nothing; insert into u values (1)",
            "do $$ begin insert into t values (1); end $$",
            "do $$ begin execute format('insert into %I values (1)', 't'); end $$",
            "do $$ declare q text := 'insert into t values (1)'; begin execute q; end $$",
            "prepare q from 'insert into t values (1)'; execute q",
            "explain (analyze) insert into t values (1)",
            "insert into t select a + 10 from t where a not in (1, 2)",
            "with i as (insert into t select a from u returning a) select count(*) from i",
            "with i as (insert into t select a from u returning a) \
             delete from u where a not in (select a from i)",
            "with i as (insert into t select a from u returning a) \
             insert into v select a from t where not exists (select 1 from v)",
            "with m as (merge into t using u on t.a = u.a when matched then delete) \
             insert into v values (1)",
            "merge into t using u on false when not matched then insert values (u.a)",
            "merge into t using u on t.id = u.id when not matched then insert (a) values (u.a)",
            "merge into t x using u on x.a = u.a and x.day = :day \
             when not matched then insert (a, day) values (u.a, now())",
            "merge into t using u on t.a = u.a when not matched then insert default values",
            "copy t from '/in.csv' (format csv)",
            "copy s.t (a, b) from program 'cat in.csv'",
            "load data infile 'in.csv' into table t ignore 1 lines",
        ] {
            assert!(script(sql).may_insert_twice(), "{sql}");
        }
        for sql in [
            "update t set a = 1; select 'insert into t'",
            "delete from public.T where a = :a; insert into t values (:a)",
            "delete x from s.t x join u on x.a = u.a; insert into s.t values (1)",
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
            "do $$ begin create temp table t (a int); insert into t values (1); end $$",
            "do $$ begin if not exists (select from t) then insert into t values (1); end if; end $$",
            "explain insert into t values (1)",
            "insert into t select a from u except select a from t",
            "with have as (select a from t) \
             insert into t select a from u where a not in (select a from have)",
            "merge into t x using (select * from u join v on u.k = v.k) s \
             on (s.a = x.a and x.day is not distinct from :day and x.is_open) \
             when matched then update set b = s.b \
             when not matched then insert (day, a, b, is_open) values (:day, a, s.b, true)",
            "merge into t using u on t.a = u.a when matched then update set b = u.b",
            "delete from t; merge into t using u on false when not matched then insert values (1)",
            "copy t to '/out.csv'; copy (select a from t) to '/out.csv'; select copy a from t",
            "truncate t; copy t from '/in.csv'",
            "load data infile 'in.csv' replace into table t",
        ] {
            assert!(!script(sql).may_insert_twice(), "{sql}");
        }
    }

    #[test]
    fn routines_count_as_if_their_statements_stood_at_the_call() {
        let routines = [
            ("fill", Some("begin insert into t values (1); end")),
            ("clear", Some("begin delete from t; end")),
            ("outer", Some("begin perform outer(); perform s.fill(); end")),
            ("hidden", None),
        ];
        let routines = routines.map(|(name, sql)| (name.into(), vec![sql.map(str::to_owned)]));
        let repeats = |sql| script(sql).may_insert_twice_with(&routines.clone().into());
        for sql in ["call fill", "select OUTER()", "call fill(); call clear()", "call hidden()"] {
            assert!(repeats(sql), "{sql}");
        }
        for sql in ["call clear(); call outer()", "delete from t; call fill()", "select fill"] {
            assert!(!repeats(sql), "{sql}");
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
