//! Loads whose definitions look right, and would complete with wrong rows.

use rowcall_testkit::{Project, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, failure, ids_in};
use crate::restart_loads::restart;

on_databases!([sqlite]:
    a_load_goes_on_only_with_the_settings_of_its_rows,
    an_undo_that_misses_its_rows_fails,
    an_order_that_pages_would_lose_is_refused,
    a_missing_key_is_null_beside_a_parameter_of_its_name,
);
on_databases!([postgres]:
    a_query_that_would_see_its_own_load_must_be_atomic,
    times_that_only_the_database_reads_must_be_plain,
);

fn edit(p: &Project, old: &str, new: &str) {
    p.write("taskdefine.toml", p.read("taskdefine.toml").replace(old, new));
}

fn a_load_goes_on_only_with_the_settings_of_its_rows(p: &Project) {
    p.sql("CREATE TABLE t (id DATE)");
    let load = LOAD.replace("'in.csv'", "'in.csv', date_order = 'mdy'");
    chunk(p, "LOAD", &format!("commit_every = 1\n{load}"));
    p.write("in.csv", "id\n03/04/2026\n13/04/2026\n");
    let [_, server] = p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "FAILED");
    server.terminate();
    edit(p, "mdy", "dmy");
    let server = p.taskserver("second");
    assert_eq!(restart(p, &[]), "FAILED");
    assert_mentions(&p.event("e", "message"), &["`date_order` has changed"]);

    // A key that the first rows did not need may be added.
    server.terminate();
    edit(p, "'dmy'", "'mdy', decimal = '.'");
    p.write("in.csv", "id\n03/04/2026\n04/13/2026\n");
    p.taskserver("third");
    assert_eq!(restart(p, &[]), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "2026-03-04 2026-04-13");
}

fn an_undo_that_misses_its_rows_fails(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, k TEXT)");
    chunk(p, "LOAD", &format!("undo = 'delete from t where k = :rowcall_task_key'\n{LOAD}"));
    p.write("in.csv", "id\n1\n2\n");
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!((restart(p, &["a"]), ids_in(p, "t")), ("FAILED".into(), "1 2".into()));
    assert_mentions(&p.event("e", "message"), &["none of the 2 rows", "--write-again"]);
    p.sql("DELETE FROM t");
    assert_eq!(restart(p, &["--write-again"]), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "1 2");
}

fn an_order_that_pages_would_lose_is_refused(p: &Project) {
    let reader = "reader = { kind = 'sql', sql = 'select * from s order by amount', key = 'id' }";
    chunk(p, "TOP", &format!("{reader}\nwriter = {{ kind = 'csv', path = 'out.csv' }}"));
    assert_mentions(&p.rowcall(&["check", "taskdefine.toml"]).exits(1), &["ORDER BY", "key"]);
    edit(p, "key = 'id'", "key = ['amount', 'id']");
    p.sql("CREATE TABLE s (id INTEGER, amount INTEGER); INSERT INTO s VALUES (1, 9), (2, 5)");
    p.rowcall(&["run", "TOP"]).ok();
    assert_eq!(p.read("out.csv"), "id,amount\n2,5\n1,9\n");
}

fn a_query_that_would_see_its_own_load_must_be_atomic(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER); CREATE TABLE s AS SELECT generate_series(1, 9) AS id");
    let sql = "select id from s where not exists (select from t)";
    let reader = format!("reader = {{ kind = 'sql', sql = '{sql}', key = 'id', page_size = 2 }}");
    let writer = "writer = { kind = 'table', table = 't' }";
    chunk(p, "LOAD", &format!("atomic = false\ncommit_every = 1\n{reader}\n{writer}"));
    assert_mentions(&p.rowcall(&["check", "taskdefine.toml"]).exits(1), &["'t'", "atomic = true"]);
    edit(p, "atomic = false", "atomic = true");
    p.rowcall(&["run", "LOAD"]).ok();
    assert_eq!(p.count("t"), 9);
}

fn a_missing_key_is_null_beside_a_parameter_of_its_name(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, amount INTEGER, day INTEGER)");
    let writer = "writer = { kind = 'sql', sql = 'insert into t values (:id, :amount, :day)' }";
    chunk(p, "LOAD", &format!("reader = {{ kind = 'jsonl', path = 'in.jsonl' }}\n{writer}"));
    p.write("in.jsonl", "{\"id\":1,\"amount\":5}\n{\"id\":2}\n");
    p.rowcall(&["run", "LOAD", "-p", "amount=99", "-p", "day=7"]).ok();
    assert_eq!(p.rows("SELECT * FROM t ORDER BY id"), ["1|5|7", "2|NULL|7"]);
}

fn times_that_only_the_database_reads_must_be_plain(p: &Project) {
    let cases = [
        ("date[]", "{03/04/2026}", "{2026-04-03}", "day and month"),
        ("daterange", "[03/04/2026,)", "[2026-04-03,)", "day and month"),
        ("date", "130426", "2026-04-13", "date_format"),
        ("timestamp", "2026-04-13T23:00:00-05:00", "2026-04-13T23:00:00Z", "offset"),
    ];
    for (at, (column, ..)) in cases.iter().enumerate() {
        p.sql(&format!("CREATE TABLE t{at} (v {column})"));
        let writer = match at {
            0 => "kind = 'table', table = 't0'".to_owned(),
            _ => format!("kind = 'sql', sql = 'insert into t{at} values (:v)'"),
        };
        let reader = "reader = { kind = 'csv', path = 'in.csv' }";
        chunk(p, &format!("T{at}"), &format!("{reader}\nwriter = {{ {writer} }}"));
    }
    p.serve();
    for (at, (_, doubtful, plain, cause)) in cases.into_iter().enumerate() {
        let name = format!("T{at}");
        p.write("in.csv", format!("v\n\"{doubtful}\"\n"));
        assert_mentions(&failure(p, &name, &name, ""), &[cause]);
        p.write("in.csv", format!("v\n\"{plain}\"\n"));
        assert_eq!(p.run(&format!("plain{at}"), &name, ""), "COMPLETED");
        assert_eq!(p.count(&format!("t{at}")), 1);
    }
}
