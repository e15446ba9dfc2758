//! The table writer's `mode = "update"`, and upserts over several chunks.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{chunk, counts, failure};

on_every_database!(
    an_update_changes_the_given_columns_in_the_order_of_the_input,
    a_record_that_matches_no_row_is_bad,
    an_update_needs_a_unique_key_and_something_to_set,
    keys_that_the_database_takes_for_equal_are_updated_in_order,
    a_job_updates_a_table,
);
on_databases!([sqlite, postgres]: an_update_that_a_trigger_discards_is_filtered);
on_databases!([postgres]:
    each_type_is_updated_and_upserted_exactly,
    a_row_that_a_policy_hides_from_updates_is_not_matched,
);

/// Defines the task and map `name`, which write `in.csv` to `t` in chunks of three.
fn writer(p: &Project, name: &str, task_keys: &str, writer_keys: &str) {
    let reader = "reader = { kind = 'csv', path = 'in.csv' }";
    let writer = format!("writer = {{ kind = 'table', table = 't', {writer_keys} }}");
    chunk(p, name, &format!("commit_every = 3\n{task_keys}\n{reader}\n{writer}"));
}

fn accounts(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER CHECK (n < 100), \
         name VARCHAR(9) NOT NULL UNIQUE); \
         INSERT INTO t VALUES (1, 0, 'a'), (2, 0, 'b'), (3, 0, 'c'), (4, 0, 'd')",
    );
}

fn rows(p: &Project) -> String {
    p.rows("SELECT id, COALESCE(n, -1), name FROM t ORDER BY id").join(" ")
}

fn an_update_changes_the_given_columns_in_the_order_of_the_input(p: &Project) {
    accounts(p);
    writer(p, "by_id", "", "mode = 'update'");
    writer(p, "by_name", "", "mode = 'update', key = 'name'");
    p.serve();
    p.write("in.csv", "id,n\n1,5\n2,\n1,6\n3,7\n3,7\n3,8\n4,0\n");
    assert_eq!(p.run("e", "by_id", ""), "COMPLETED");
    assert_eq!(counts(p, "e"), "7 7 0 0 3");
    assert_eq!(rows(p), "1|6|a 2|-1|b 3|8|c 4|0|d");

    // To run it again adds no row, so a restart is accepted.
    p.sql("UPDATE t SET n = 0");
    p.obey("e", "RESTART", "a");
    p.wait_for("SELECT SUM(n) FROM t", "14");
    assert_eq!(p.ended("e"), "COMPLETED");

    p.write("in.csv", "n,name\n9,d\n");
    assert_eq!(p.run("f", "by_name", ""), "COMPLETED");
    assert_eq!(rows(p), "1|6|a 2|-1|b 3|8|c 4|9|d");
}

fn a_record_that_matches_no_row_is_bad(p: &Project) {
    accounts(p);
    writer(p, "strict", "", "mode = 'update'");
    writer(p, "lenient", "skip_limit = 9", "mode = 'update'");
    p.write("in.csv", "id,n\n1,1\n7,2\n2,3\n8,4\n3,100\n4,6\n9,7\n,8\n1,1.5\n");
    p.serve();
    assert_mentions(&failure(p, "e", "strict", ""), &["line 3", "no row of 't' has", "'7'"]);
    assert_eq!(rows(p), "1|0|a 2|0|b 3|0|c 4|0|d");

    assert_eq!(p.run("f", "lenient", ""), "COMPLETED");
    assert_eq!(counts(p, "f"), "9 3 0 6 4");
    assert_eq!(rows(p), "1|1|a 2|3|b 3|0|c 4|6|d");
    let unmatched = p.rows("SELECT line FROM bt_skips WHERE cause LIKE 'no row%' ORDER BY line");
    assert_eq!(unmatched, ["3", "5", "8"]);
}

fn an_update_needs_a_unique_key_and_something_to_set(p: &Project) {
    accounts(p);
    writer(p, "by_n", "", "mode = 'update', key = 'n'");
    writer(p, "by_id", "skip_limit = 9", "mode = 'update'");
    p.write("in.csv", "n,name\n0,x\n");
    p.serve();
    assert_mentions(&failure(p, "e", "by_n", ""), &["to update 't'", "unique index"]);
    assert_mentions(&failure(p, "f", "by_id", ""), &["no field gives the key column 'id'"]);
    p.write("in.csv", "id\n1\n");
    assert_mentions(&failure(p, "g", "by_id", ""), &["nothing to update"]);
    assert_eq!(rows(p), "1|0|a 2|0|b 3|0|c 4|0|d");
}

fn keys_that_the_database_takes_for_equal_are_updated_in_order(p: &Project) {
    let key = p.kind.pick("TEXT COLLATE NOCASE", "INTERVAL", "VARCHAR(9)");
    let [one, other] = p.kind.pick(["x", "X"], ["1 day", "24 hours"], ["x", "X"]);
    p.sql(&format!("CREATE TABLE t (k {key} PRIMARY KEY, n INTEGER)"));
    p.sql(&format!("INSERT INTO t VALUES ('{one}', 0)"));
    p.write("in.csv", format!("k,n\n{one},1\n{other},2\n"));
    writer(p, "update", "", "mode = 'update'");
    p.serve();
    assert_eq!(p.run("e", "update", ""), "COMPLETED");
    assert_eq!(counts(p, "e"), "2 2 0 0 1");
    assert_eq!(p.text("SELECT n FROM t"), "2");
}

fn a_job_updates_a_table(p: &Project) {
    accounts(p);
    p.tasks(
        "[readers.lines]\nkind = 'csv'\npath = 'in.csv'\n\
         [writers.rows]\nkind = 'table'\ntable = 't'\nmode = 'update'",
    );
    p.write(
        "job.xml",
        r#"<job id="job" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
             <step id="update"><chunk item-count="2"><reader ref="lines"/><writer ref="rows"/>
               <skippable-exception-classes><include class="rowcall.BadRecord"/>
               </skippable-exception-classes></chunk></step></job>"#,
    );
    p.write("in.csv", "id,n\n1,1\n2,2\n9,9\n3,3\n1,4\n");
    p.rowcall(&["apply", "job.xml"]).ok();
    p.serve();
    assert_eq!(p.run("e", "job", ""), "COMPLETED");
    assert_eq!(rows(p), "1|4|a 2|2|b 3|3|c 4|0|d");
    assert_eq!(p.rows("SELECT line FROM bt_skips"), ["4"]);
}

fn an_update_that_a_trigger_discards_is_filtered(p: &Project) {
    accounts(p);
    p.sql(p.kind.pick(
        "CREATE TRIGGER same BEFORE UPDATE ON t WHEN NEW.n = OLD.n BEGIN SELECT RAISE(IGNORE); END",
        "CREATE TRIGGER same BEFORE UPDATE ON t FOR EACH ROW \
         EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "",
    ));
    p.write("in.csv", "id,n\n1,0\n2,5\n9,5\n3,0\n4,1\n");
    writer(p, "update", "skip_limit = 1", "mode = 'update'");
    p.serve();
    assert_eq!(p.run("e", "update", ""), "COMPLETED");
    assert_eq!(counts(p, "e"), "5 2 2 1 2");
    assert_eq!(rows(p), "1|0|a 2|5|b 3|0|c 4|1|d");
}

/// The first chunk goes in binary. The second has values, and `more` a type, that go as literals.
fn each_type_is_updated_and_upserted_exactly(p: &Project) {
    p.sql("CREATE DOMAIN amount AS NUMERIC(9,2) CHECK (VALUE < 100)");
    let columns = "id BIGINT PRIMARY KEY, a SMALLINT, b REAL, c FLOAT8, d BOOLEAN, e amount, f DATE, \
        g TIMESTAMP(3), h TIMESTAMPTZ, i TEXT, j VARCHAR(3), k CHAR(3), l JSON, m JSONB, \
        n UUID, o TIMESTAMPTZ(0), more INTEGER[]";
    p.sql(&format!("CREATE TABLE t ({columns}); CREATE TABLE expected ({columns})"));
    p.sql(
        r#"INSERT INTO expected VALUES
           (1, -7, 0.1, 2.5e-90, true, -12.5, '1999-12-31', '2026-04-13 10:00:00.125',
            '2026-04-13 10:00:00+08', E'it''s \\ "é"', 'abc', 'a', '{"b": 1}', '[1.50]',
            'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '2000-01-01 00:00:00+00', '{1,NULL}');
           INSERT INTO expected (id) VALUES (2), (3);
           INSERT INTO expected (id, e, f, h) VALUES (4, 0, 'infinity', '-infinity')"#,
    );
    let binary = "id, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o";
    let cases = [("update", binary), ("upsert", binary), ("update", "*"), ("upsert", "*")];
    for (number, (mode, columns)) in cases.iter().enumerate() {
        let keys = format!(
            "commit_every = 3\n\
             reader = {{ kind = 'sql', sql = 'select {columns} from expected', key = 'id' }}\n\
             writer = {{ kind = 'table', table = 't', mode = '{mode}' }}"
        );
        chunk(p, &number.to_string(), &keys);
    }
    p.serve();
    for (number, (_, columns)) in cases.iter().enumerate() {
        p.sql("DELETE FROM t; INSERT INTO t (id, a, i) SELECT id, 1, 'old' FROM expected");
        assert_eq!(p.run(&number.to_string(), &number.to_string(), ""), "COMPLETED");
        let printed = |table| {
            p.rows(&format!("SELECT r::text FROM (SELECT {columns} FROM {table}) r ORDER BY 1"))
        };
        assert_eq!(printed("t"), printed("expected"));
    }
}

fn a_row_that_a_policy_hides_from_updates_is_not_matched(p: &Project) {
    accounts(p);
    p.settings(&format!("sources.limited = '{}'", p.create_user().url));
    p.sql(&format!(
        "GRANT ALL ON t, bt_marks, bt_skips TO {}; ALTER TABLE t ENABLE ROW LEVEL SECURITY; \
         CREATE POLICY see ON t FOR SELECT USING (true); \
         CREATE POLICY change ON t FOR UPDATE USING (id <> 2)",
        p.grantee()
    ));
    p.write("in.csv", "id,n\n1,1\n2,2\n");
    writer(p, "update", "skip_limit = 1", "source = 'limited', mode = 'update'");
    p.serve();
    assert_eq!(p.run("e", "update", ""), "COMPLETED");
    assert_eq!(counts(p, "e"), "2 1 0 1 1");
}
