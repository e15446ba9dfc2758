//! A task's SQL, split into statements and parameters.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Instant;

use rowcall_common::Text;

use super::tokens::{Kind, Token, tokenize};
use super::usage::{Usage, is_matched, usage};
use crate::Dialect;

/// The statements of one `sql` task.
#[derive(Debug)]
pub struct Script {
    pub(super) dialect: Dialect,
    pub(super) statements: Vec<Statement>,
    /// Whether they run in one transaction.
    pub(super) transaction: bool,
    /// Every word that could name a table or schema, in lower case.
    pub(super) names: BTreeSet<String>,
    /// When MySQL was last asked if one of `names` is a table without transactions, and its answer.
    pub(super) engine_check: Mutex<Option<(Instant, bool)>>,
}

#[derive(Debug)]
pub(super) struct Statement {
    text: String,
    pub parameters: Vec<Parameter>,
    /// It only reads or changes rows, and so leaves nothing behind in its session.
    pub plain: bool,
    /// It changes nothing, unless a function that it calls does.
    pub query: bool,
    pub sets_session: bool,
}

#[derive(Debug)]
pub(super) struct Parameter {
    pub name: Text,
    at: Range<usize>,
    pub usage: Usage,
    /// Whether a condition asks if a column equals it.
    pub is_matched: bool,
}

/// What is wrong with a task's SQL.
#[derive(Debug, PartialEq, Eq)]
pub struct ScriptError {
    /// The line within the text, from 0.
    pub line: usize,
    pub cause: &'static str,
}

impl Script {
    /// A script without statements.
    pub fn new(dialect: Dialect, transaction: bool) -> Self {
        let (statements, names, engine_check) = Default::default();
        Self { dialect, statements, transaction, names, engine_check }
    }

    /// Adds the statements of a text. In an entry of a list, the definition of a routine or
    /// trigger reaches to the entry's end, whatever its body looks like.
    pub fn add(&mut self, sql: &str, is_list_entry: bool) -> Result<(), ScriptError> {
        let fault = |at: usize, cause| ScriptError { line: sql[..at].matches('\n').count(), cause };
        let tokens = tokenize(sql, self.dialect)
            .map_err(|at| fault(at, "a quote or comment in the SQL is never closed"))?;
        let before = self.statements.len();
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let has_body = has_body(rest, self.dialect);
            let length = match has_body && is_list_entry && self.dialect == Dialect::MySql {
                true => rest.len(),
                false => statement_length(rest, has_body),
            };
            let tokens = &rest[..length];
            rest = rest.get(length + 1..).unwrap_or_default();
            if let Some((token, cause)) = refusal(tokens, has_body, self.dialect) {
                return Err(fault(token.at.start, cause));
            }
            let names = tokens.iter().filter(|it| matches!(it.kind, Kind::Word | Kind::Quoted));
            let names = names.filter(|it| !it.text.starts_with('\''));
            self.names.extend(names.map(|it| it.text.trim_matches(['`', '"']).to_lowercase()));
            self.statements.extend(Statement::new(sql, tokens, has_body, self.dialect));
        }
        if self.statements.len() == before {
            return Err(fault(0, "the SQL holds no statement"));
        }
        Ok(())
    }

    /// The names of the parameters, as often as they occur.
    pub fn parameters(&self) -> impl Iterator<Item = &Text> {
        self.statements.iter().flat_map(|it| &it.parameters).map(|it| &it.name)
    }

    /// Whether every statement is a query.
    pub fn only_queries(&self) -> bool {
        self.statements.iter().all(|statement| statement.query)
    }

    /// Whether a statement changes a setting of its session, outside any transaction.
    pub fn needs_own_session(&self) -> bool {
        !self.transaction && self.statements.iter().any(|statement| statement.sets_session)
    }

    pub(super) fn is_plain(&self) -> bool {
        self.statements.iter().all(|statement| statement.plain)
    }
}

impl Statement {
    fn new(sql: &str, tokens: &[Token<'_>], has_body: bool, dialect: Dialect) -> Option<Self> {
        let (first, last) = (tokens.first()?, tokens.last()?);
        let start = first.at.start;
        let parameters = tokens.iter().enumerate();
        let parameters = parameters.filter(|(_, it)| it.kind == Kind::Parameter && !has_body);
        let parameters = parameters.map(|(index, token)| Parameter {
            name: token.text[1..].trim_matches('"').into(),
            at: token.at.start - start..token.at.end - start,
            usage: usage(&tokens[..index], &tokens[index + 1..]),
            is_matched: is_matched(&tokens[..index], &tokens[index + 1..]),
        });
        let keeps_state = |it: &Token<'_>| it.kind == Kind::Conditional || it.is("@");
        let writes =
            |pair: &[Token<'_>]| pair[0].is("INSERT UPDATE DELETE MERGE INTO") && !pair[1].is("(");
        Some(Self {
            text: sql[start..last.at.end].to_owned(),
            parameters: parameters.collect(),
            plain: first.is("( SELECT WITH VALUES TABLE INSERT UPDATE DELETE REPLACE MERGE")
                && !(dialect == Dialect::MySql && tokens.iter().any(keeps_state)),
            query: first.is("( SELECT WITH VALUES TABLE SHOW") && !tokens.windows(2).any(writes),
            sets_session: first.is("SET"),
        })
    }

    /// The text, with what `placeholder` makes of each parameter and its index.
    pub fn render(&self, mut placeholder: impl FnMut(usize, &Parameter) -> String) -> String {
        let mut sql = String::with_capacity(self.text.len());
        let mut done = 0;
        for (index, parameter) in self.parameters.iter().enumerate() {
            sql += &self.text[done..parameter.at.start];
            sql += &placeholder(index, parameter);
            done = parameter.at.end;
        }
        sql + &self.text[done..]
    }
}

/// Whether the statement that starts here may hold statements of its own.
fn has_body(tokens: &[Token<'_>], dialect: Dialect) -> bool {
    match tokens {
        [first, rest @ ..] if first.is("CREATE ALTER") => {
            let routines = "TRIGGER PROCEDURE FUNCTION EVENT";
            let others = "; TABLE VIEW INDEX SCHEMA DATABASE SEQUENCE TYPE AS ON";
            let object = rest.iter().find(|it| it.is(routines) || it.is(others));
            object.is_some_and(|it| it.is(routines))
        }
        [begin, not, ..] => dialect == Dialect::MySql && begin.is("BEGIN") && not.is("NOT"),
        _ => false,
    }
}

/// The number of tokens before the `;` that ends the first statement.
fn statement_length(tokens: &[Token<'_>], has_body: bool) -> usize {
    let (mut brackets, mut blocks) = (0, 0);
    for (index, token) in tokens.iter().enumerate() {
        let follows = |words| index > 0 && tokens[index - 1].is(words);
        let precedes = |words| tokens.get(index + 1).is_some_and(|it| it.is(words));
        match token.text {
            ";" if brackets <= 0 && blocks <= 0 => return index,
            "(" => brackets += 1,
            ")" => brackets -= 1,
            _ if !has_body || brackets > 0 || follows(". @ END") && !token.is("END") => {}
            _ if token.is("BEGIN CASE") => blocks += 1,
            _ if token.is("END") && !follows(". @") && !precedes("IF LOOP WHILE REPEAT FOR =") => {
                blocks -= 1;
            }
            _ => {}
        }
    }
    tokens.len()
}

fn refusal<'a>(
    tokens: &'a [Token<'a>],
    has_body: bool,
    dialect: Dialect,
) -> Option<(&'a Token<'a>, &'static str)> {
    let first = tokens.first().filter(|_| !has_body)?;
    let mentions = |words| tokens.iter().any(|it| it.is(words));
    let controls_transaction = first.is("BEGIN COMMIT END ABORT XA")
        || first.is("ROLLBACK") && !mentions("TO")
        || first.is("START PREPARE") && tokens.get(1).is_some_and(|it| it.is("TRANSACTION"))
        || first.is("SET") && mentions("autocommit");
    if controls_transaction {
        let cause = "Rowcall begins and ends the task's transaction; take BEGIN, COMMIT and \
                     ROLLBACK out, and set transaction = false if each statement is to commit";
        return Some((first, cause));
    }
    if first.is("DELIMITER") {
        return Some((first, "DELIMITER is not needed: end a routine with END and a plain ;"));
    }
    let foreign = match dialect {
        Dialect::Postgres if first.is("PREPARE") => return None,
        Dialect::Postgres => "$",
        Dialect::MySql => "?",
        Dialect::Sqlite => "? $ @",
    };
    let token = tokens.iter().find(|it| it.is(foreign))?;
    Some((token, "write a parameter as :name"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Dialect::{MySql, Postgres, Sqlite};

    fn parse(dialect: Dialect, sql: &str) -> Result<Script, ScriptError> {
        let mut script = Script::new(dialect, true);
        script.add(sql, false).map(|()| script)
    }

    fn rendered(dialect: Dialect, sql: &str) -> Vec<String> {
        let script = parse(dialect, sql).unwrap();
        script.statements.iter().map(|it| it.render(|_, it| format!("<{}>", it.name))).collect()
    }

    #[test]
    fn a_semicolon_inside_anything_ends_no_statement() {
        for (dialect, first) in [
            (Postgres, "select ';''', \"a;b\", '\\' /* ; /* ; */ ; */ -- ;\n, E'\\';'"),
            (Postgres, "do $x$ begin perform $$;$$; commit; end $x$"),
            (
                Postgres,
                "create function f() returns int begin atomic select case when a then 1 end; end",
            ),
            (Postgres, "create rule r as on insert to t do (delete from a; delete from b)"),
            (MySql, "select '\\';', \"\\\";\", `a;b` # ;\n, 1--1"),
            (
                MySql,
                "create definer = a@b procedure p() l:begin if a then begin end; end if; case a when 1 then do 1; end case; end l",
            ),
            (MySql, "begin not atomic do 1; end"),
            (MySql, "/*!40101 set a = 1 */"),
            (
                Sqlite,
                "create trigger t after insert on a begin update b set [x;] = case when new.end then 1 end; end",
            ),
            (Sqlite, "create table event (begin int)"),
        ] {
            assert_eq!(
                rendered(dialect, &format!(";{first};; select 2; -- end")),
                [first, "select 2"]
            );
        }
    }

    #[test]
    fn a_routine_fills_its_entry_of_a_list() {
        let mut script = Script::new(MySql, true);
        let trigger = "create trigger t before insert on a for each row if 1 then do 1; end if";
        script.add(trigger, true).unwrap();
        assert_eq!(script.statements.len(), 1);
    }

    #[test]
    fn only_a_colon_before_a_name_is_a_parameter() {
        assert_eq!(
            rendered(Postgres, "select :a::int, b[1:n], ':c', f(x := :部门) -- :d"),
            ["select <a>::int, b[1:n], ':c', f(x := <部门>)"]
        );
        assert_eq!(
            rendered(Postgres, r#"select :"as-of"::"T", b[1:"n"], json_object('a' :"b"), :n-1"#),
            [r#"select <as-of>::"T", b[1:"n"], json_object('a' :"b"), <n>-1"#]
        );
    }

    #[test]
    fn neighbours_tell_numbers_from_text() {
        let sql = "select b + :a from t where c = :b having sum(d) >= :c limit :d, :e";
        let script = parse(MySql, sql).unwrap();
        let usages: Vec<_> = script.statements[0].parameters.iter().map(|it| it.usage).collect();
        let expected = [Usage::Operand, Usage::Other, Usage::Threshold, Usage::Count, Usage::Count];
        assert_eq!(usages, expected);
    }

    #[test]
    fn faults_have_a_line_and_a_cause() {
        for (dialect, sql, line, cause) in [
            (Postgres, "select 1;\ncommit", 1, "take BEGIN"),
            (Sqlite, "Begin; select 1", 0, "take BEGIN"),
            (MySql, "start transaction", 0, "take BEGIN"),
            (MySql, "set @@autocommit = 1", 0, "take BEGIN"),
            (MySql, "select\n\n'a\\'", 2, "never closed"),
            (Sqlite, "select ?", 0, ":name"),
            (Postgres, "select $1", 0, ":name"),
            (Postgres, " -- nothing", 0, "no statement"),
        ] {
            let error = parse(dialect, sql).unwrap_err();
            assert!(error.line == line && error.cause.contains(cause), "{sql}: {error:?}");
        }
        assert!(parse(Postgres, "savepoint a; rollback to a; select '{}'::jsonb ? 'a'").is_ok());
    }

    #[test]
    fn a_write_behind_with_is_no_query() {
        let only_queries = |sql| parse(Sqlite, sql).unwrap().only_queries();
        assert!(only_queries("with a as (select replace(x, 'a', 'b') from t) select * from a"));
        assert!(!only_queries("with a as (select 1) replace into t select * from a"));
        assert!(!only_queries("select 1; delete from t"));
    }
}
