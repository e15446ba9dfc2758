//! Tests of each [`Syntax`], which need no database.

use rowcall_record::DeclaredType;

use crate::backend::Backend;
use crate::script::{Script, ScriptError, Usage};
use crate::syntax::Syntax;
use crate::{mysql, postgres, sqlite};

const POSTGRES: &Syntax = postgres::Postgres::SYNTAX;
const MYSQL: &Syntax = mysql::MySql::SYNTAX;
const SQLITE: &Syntax = sqlite::Sqlite::SYNTAX;

fn parse(syntax: &'static Syntax, sql: &str) -> Result<Script, ScriptError> {
    let mut script = Script::new(syntax, true);
    script.add(sql, false).map(|()| script)
}

fn rendered(syntax: &'static Syntax, sql: &str) -> Vec<String> {
    let script = parse(syntax, sql).unwrap();
    script.statements.iter().map(|it| it.render(|_, it| format!("<{}>", it.name))).collect()
}

#[test]
fn a_semicolon_inside_anything_ends_no_statement() {
    for (syntax, first) in [
        (POSTGRES, "select ';''', \"a;b\", '\\' /* ; /* ; */ ; */ -- ;\n, E'\\';'"),
        (POSTGRES, "do $x$ begin perform $$;$$; commit; end $x$"),
        (
            POSTGRES,
            "create function f() returns int begin atomic select case when a then 1 end; end",
        ),
        (POSTGRES, "create rule r as on insert to t do (delete from a; delete from b)"),
        (MYSQL, "select '\\';', \"\\\";\", `a;b` # ;\n, 1--1"),
        (
            MYSQL,
            "create definer = a@b procedure p() l:begin if a then begin end; end if; case a when 1 then do 1; end case; end l",
        ),
        (MYSQL, "begin not atomic do 1; end"),
        (MYSQL, "/*!40101 set a = 1 */"),
        (
            SQLITE,
            "create trigger t after insert on a begin update b set [x;] = case when new.end then 1 end; end",
        ),
        (SQLITE, "create table event (begin int)"),
    ] {
        assert_eq!(rendered(syntax, &format!(";{first};; select 2; -- end")), [first, "select 2"]);
    }
}

#[test]
fn a_routine_fills_its_entry_of_a_list() {
    let mut script = Script::new(MYSQL, true);
    let trigger = "create trigger t before insert on a for each row if 1 then do 1; end if";
    script.add(trigger, true).unwrap();
    assert_eq!(script.statements.len(), 1);
}

#[test]
fn only_a_colon_before_a_name_is_a_parameter() {
    assert_eq!(
        rendered(POSTGRES, "select :a::int, b[1:n], ':c', f(x := :部门) -- :d"),
        ["select <a>::int, b[1:n], ':c', f(x := <部门>)"]
    );
    assert_eq!(
        rendered(POSTGRES, r#"select :"as-of"::"T", b[1:"n"], json_object('a' :"b"), :n-1"#),
        [r#"select <as-of>::"T", b[1:"n"], json_object('a' :"b"), <n>-1"#]
    );
}

#[test]
fn neighbours_tell_numbers_from_text() {
    let sql = "select b + :a from t where c = :b having sum(d) >= :c limit :d, :e";
    let script = parse(MYSQL, sql).unwrap();
    let usages: Vec<_> = script.statements[0].parameters.iter().map(|it| it.usage).collect();
    let expected = [Usage::Operand, Usage::Other, Usage::Threshold, Usage::Count, Usage::Count];
    assert_eq!(usages, expected);
}

#[test]
fn a_number_becomes_a_literal_only_where_one_is_needed() {
    for (syntax, sql, expected) in [
        (
            MYSQL,
            "select nullif(:a, '') * b, nullif(:a, '')",
            "select 7.0 * b, nullif( '07.0' , '')",
        ),
        (MYSQL, "select 1 where b = :a or :a like 7", "select 1 where b = '07.0' or '07.0' like 7"),
        (MYSQL, "select coalesce(:a, 0), b div :a", "select coalesce( '07.0' , 0), b div 7.0"),
        (
            SQLITE,
            "select 1 in (:a), b in (:a) limit :a",
            "select 1 in ( 7.0 ), b in ( '07.0' ) limit 7",
        ),
        (
            SQLITE,
            "with p as (select :a as n, :a as m) select b * 1 > p.n, q.m + 1 from p, q",
            "with p as (select 7.0 as n, '07.0' as m) select b * 1 > p.n, q.m + 1 from p, q",
        ),
    ] {
        let filled = parse(syntax, sql).unwrap().with_values(&[], |_| "07.0".into());
        assert_eq!(filled.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn faults_have_a_line_and_a_cause() {
    for (syntax, sql, line, cause) in [
        (POSTGRES, "select 1;\ncommit", 1, "take BEGIN"),
        (SQLITE, "Begin; select 1", 0, "take BEGIN"),
        (MYSQL, "start transaction", 0, "take BEGIN"),
        (MYSQL, "set @@autocommit = 1", 0, "take BEGIN"),
        (MYSQL, "select\n\n'a\\'", 2, "never closed"),
        (SQLITE, "select ?", 0, ":name"),
        (POSTGRES, "select $1", 0, ":name"),
        (POSTGRES, " -- nothing", 0, "no statement"),
    ] {
        let error = parse(syntax, sql).unwrap_err();
        assert!(error.line == line && error.cause.contains(cause), "{sql}: {error:?}");
    }
    assert!(parse(POSTGRES, "savepoint a; rollback to a; select '{}'::jsonb ? 'a'").is_ok());
}

#[test]
fn a_write_behind_with_is_no_query() {
    let only_queries = |sql| parse(SQLITE, sql).unwrap().only_queries();
    assert!(only_queries("with a as (select replace(x, 'a', 'b') from t) select * from a"));
    assert!(!only_queries("with a as (select 1) replace into t select * from a"));
    assert!(!only_queries("select 1; delete from t"));
}

#[test]
fn only_rows_that_cannot_see_each_other_share_a_statement() {
    let values_at = |sql| {
        let mut script = Script::new(SQLITE, true);
        script.add(sql, false).unwrap();
        script.values_offset()
    };
    assert_eq!(values_at("insert into t (a, b) values (:a, ')' || :b);"), Some(28));
    for sql in [
        "insert into t values (:a, (select count(*) from t))",
        "insert into t values (:a), (:b)",
        "insert into t values (:a) on conflict do nothing",
        "insert into t select :a union values (1)",
        "insert into t values (:a); delete from u",
    ] {
        assert_eq!(values_at(sql), None, "{sql}");
    }
}

#[test]
fn each_dialects_spelling_is_understood() {
    use rowcall_record::ColumnType::*;
    let money = |as_double| Decimal { size: Some((12, 2)), as_double };
    for (syntax, declared, holds) in [
        (POSTGRES, "timestamp(3) with time zone", Instant(3)),
        (POSTGRES, "timestamp without time zone", Timestamp(6)),
        (POSTGRES, "character varying(5)", Text { chars: Some(5) }),
        (POSTGRES, "numeric(12,2)[]", Other),
        (POSTGRES, "interval", Other),
        (MYSQL, "int(10) unsigned", Integer { min: 0, max: u32::MAX.into() }),
        (MYSQL, "datetime", Timestamp(0)),
        (MYSQL, "tinyint(1)", BoolOrInteger { min: -128, max: 127 }),
        (POSTGRES, "numeric(5,-2)", Decimal { size: Some((7, 0)), as_double: false }),
        (MYSQL, "double(12,2)", Float { single: false, size: Some((12, 2)) }),
        (SQLITE, "DECIMAL (12, 2)", money(true)),
        (SQLITE, "DECIMAL TEXT(12, 2)", money(false)),
        (SQLITE, "STRING", NumberOrText),
    ] {
        assert_eq!((syntax.column_type)(&DeclaredType::parse(declared)), holds, "{declared}");
    }
}
