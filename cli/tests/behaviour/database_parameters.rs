//! A statement gives what the database's client would give for the same values, or fails.

use rowcall_testkit::{Kind, Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{chunk, counts, failure};

on_every_database!(amounts_are_ordered_as_numbers_or_refused);
on_databases!([postgres, mariadb, mysql]: functions_get_exact_numbers, junk_deletes_no_row);
on_databases!([postgres]: typed_numbers_stay_numbers, a_readers_timezone_is_never_ignored);

const FILE: &str = "reader = { kind = 'csv', path = 'in.csv' }";
const QUERY: &str = "reader = { kind = 'sql', sql = 'select * from s', key = 'id' }";

fn writer(p: &Project, name: &str, keys: &str, sql: &str) {
    chunk(p, name, &format!("{keys}\nwriter = {{ kind = 'sql', sql = {sql:?} }}"));
}

fn task(p: &Project, name: &str, sql: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsql = {sql:?}"));
    p.map(name).step("a", name);
}

fn functions_get_exact_numbers(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, a DECIMAL(22,2), b DECIMAL(22,2), c DECIMAL(22,2))");
    p.write("in.csv", "id,a,b,c\n1,1.0050,1.15,-1234567890123456.78\n2,002.6650,1.15,2.50\n");
    let cut = p.kind.pick("", "trunc(:b, 2)", "truncate(coalesce(:b, 0), 2)");
    let insert = format!("insert into t values (:id, round(:a, 2), {cut}, abs(:c))");
    writer(p, "WRITE", FILE, &insert);
    task(p, "TASK", &insert);
    task(p, "EMPTY", "insert into t (a) values (round(nullif(:a, ''), 2))");
    p.serve();
    assert_eq!(p.run("e", "WRITE", ""), "COMPLETED");
    assert_eq!(p.run("f", "TASK", "id=3,a=0.125,b=1.15,c=-1234567890123456.78"), "COMPLETED");
    let large = "b = 1.15 AND c = 1234567890123456.78";
    assert_eq!(p.count(&format!("t WHERE id = 1 AND a = 1.01 AND {large}")), 1);
    assert_eq!(p.count("t WHERE id = 2 AND a = 2.67"), 1);
    assert_eq!(p.count(&format!("t WHERE id = 3 AND a = 0.13 AND {large}")), 1);
    assert_mentions(&failure(p, "g", "EMPTY", "a=1.005"), &["cast"]);
}

fn amounts_are_ordered_as_numbers_or_refused(p: &Project) {
    p.sql("CREATE TABLE t (a DECIMAL(9,2), code VARCHAR(9))");
    p.write("in.csv", "a,b\n1000,007\n60,007\n");
    let least = p.kind.pick("min", "least", "least");
    let capped = format!("insert into t values ({least}(:a, 500), coalesce(:b, 'none'))");
    writer(p, "CAP", FILE, &capped);
    let compare = "insert into t (a) values (case when :a > :b then 1 else 0 end)";
    writer(p, "TEXT", FILE, compare);
    let convert = "processors = [{ kind = 'convert', fields = { a = 'decimal', b = 'decimal' } }]";
    writer(p, "TYPED", &format!("{FILE}\n{convert}"), compare);
    task(p, "TASK", compare);
    task(p, "COLUMN", &format!("update t set a = {least}(a, :cap)"));
    p.serve();
    assert_eq!(p.run("e", "CAP", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE a IN (500, 60) AND code = '007'"), 2);
    assert_mentions(&failure(p, "f", "TEXT", ""), &[":a is '1000'", "cast", "convert"]);
    assert_mentions(&failure(p, "g", "TASK", "a=9.00,b=10.00"), &["as text or as a number"]);
    assert_eq!(p.run("h", "TYPED", ""), "COMPLETED");
    assert_eq!(p.run("i", "TASK", "a=20260413,b=20260412"), "COMPLETED");
    assert_eq!(p.count("t WHERE a = 1"), 3);
    if matches!(p.kind, Kind::Postgres) {
        assert_eq!(p.run("j", "COLUMN", "cap=9.00"), "COMPLETED");
        assert_eq!(p.count("t WHERE a = 9"), 2);
    } else {
        assert_mentions(&failure(p, "j", "COLUMN", "cap=9.00"), &[":cap", "cast"]);
    }
}

fn typed_numbers_stay_numbers(p: &Project) {
    p.sql(
        "CREATE TABLE s (id INTEGER, a NUMERIC(9,2), b NUMERIC(9,2), cents NUMERIC(12));
         INSERT INTO s VALUES (1, 9, 10, 1250); CREATE TABLE t (id INTEGER, a NUMERIC, b NUMERIC)",
    );
    let insert = "insert into t select :id, :a / 100, CENTS / 100 where :a < :b";
    writer(p, "WHOLE", QUERY, &insert.replace("CENTS", "coalesce(:cents, 0)"));
    writer(p, "CAST", QUERY, &insert.replace("CENTS", ":cents::numeric"));
    p.serve();
    assert_mentions(&failure(p, "e", "WHOLE", ""), &[":cents is '1250'", "::numeric"]);
    assert_eq!(p.run("f", "CAST", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE a = 0.09 AND b = 12.5"), 1);
}

fn a_readers_timezone_is_never_ignored(p: &Project) {
    p.sql(
        "CREATE TABLE s (id INTEGER, at TIMESTAMP); INSERT INTO s VALUES (1, '2026-06-01 12:00');
         CREATE TABLE t (id INTEGER, at TIMESTAMPTZ)",
    );
    let reader = QUERY.replace("key", "timezone = 'Asia/Tokyo', key");
    let convert = "processors = [{ kind = 'convert', fields = { at = 'timestamptz' } }]";
    writer(p, "PLAIN", &reader, "insert into t values (:id, :at)");
    writer(p, "TYPED", &format!("{reader}\n{convert}"), "insert into t values (:id, :at)");
    p.serve();
    assert_mentions(&failure(p, "e", "PLAIN", ""), &["without a zone", "convert"]);
    assert_eq!(p.run("f", "TYPED", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE at = '2026-06-01 03:00+00'"), 1);
}

fn junk_deletes_no_row(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (0), (5), (12)");
    p.write("in.csv", "id\nabc\n5\n12x\n6\n");
    writer(p, "WRITE", &format!("skip_limit = 2\n{FILE}"), "delete from t where id = :id");
    task(p, "TASK", "delete from t where id = :id");
    p.serve();
    assert_eq!(p.run("e", "WRITE", ""), "COMPLETED");
    assert_eq!(counts(p, "e"), "4 1 1 2 1");
    assert_mentions(&failure(p, "f", "TASK", "id=12x"), &["12x"]);
    assert_eq!(p.rows("SELECT id FROM t ORDER BY id"), ["0", "12"]);
}
