//! A `sql` reader gives the rows that one run of its query has, in its order, or it is refused.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{LOAD, chunk, define, failure, ids, ids_in, trigger};

on_every_database!(
    a_query_does_not_see_the_tasks_own_commits,
    a_snapshot_goes_on_only_with_the_same_rows,
    only_rows_that_are_independent_are_cut_into_partitions,
    numbered_rows_are_numbered_once,
    an_order_that_is_not_the_keys_is_refused,
);
on_databases!([sqlite]: partitions_upsert_only_distinct_keys);
on_databases!([postgres]: a_table_of_the_same_name_is_another_table);
on_databases!([mariadb, mysql]: a_query_gives_what_the_client_would_insert);

const TO_T: &str = "kind = 'table', table = 't'";
const ALL: &str = "1 2 3 4 5 6";

fn tables(p: &Project) {
    p.sql(
        "CREATE TABLE s (id INTEGER PRIMARY KEY, n INTEGER); CREATE TABLE t (id INTEGER, n INTEGER); \
         INSERT INTO s VALUES (1, 60), (2, 50), (3, 40), (4, 30), (5, 20), (6, 10)",
    );
}

/// The keys of a step that commits between any two pages.
fn step(query: &str, writer: &str) -> String {
    format!(
        "commit_every = 1\nwriter = {{ {writer} }}\n\
         reader = {{ kind = 'sql', sql = {query:?}, key = 'id', page_size = 1 }}"
    )
}

fn statement(sql: &str) -> String {
    format!("kind = 'sql', sql = {sql:?}")
}

fn partitioned(p: &Project, name: &str, keys: &str) {
    define(p, name, &format!("partitions = 2\n{keys}"));
    let map = p.map(name);
    map.step("cut", &format!("{name}.cut"));
    map.step("a", name).after("cut").splitby("partition");
}

fn a_query_does_not_see_the_tasks_own_commits(p: &Project) {
    tables(p);
    p.sql("CREATE VIEW mark AS SELECT COALESCE(MAX(n), 0) AS n FROM t");
    p.sql("CREATE TABLE front (id INTEGER, n INTEGER)");
    let (head, body) = (
        "CREATE TRIGGER pass AFTER INSERT ON front FOR EACH ROW",
        "INSERT INTO t VALUES (NEW.id, NEW.n)",
    );
    let function = "CREATE FUNCTION highest() RETURNS INTEGER";
    p.sql(&p.kind.pick(
        format!("{head} BEGIN {body}; END"),
        format!(
            "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; \
             END $$; {head} EXECUTE FUNCTION pass(); \
             {function} LANGUAGE sql AS 'SELECT n FROM mark'"
        ),
        format!("{head} {body}; {function} READS SQL DATA RETURN (SELECT n FROM mark)"),
    ));
    p.settings(&format!("[sources]\nother = '{}'", p.url));
    let newer = |mark: &str| format!("select * from s where n > {mark}");
    let direct = newer("(select coalesce(max(n), 0) from t)");
    let steps = [
        step(&direct, TO_T),
        step(&direct, TO_T).replace("key =", "source = 'other', key ="),
        step(&direct, "kind = 'table', table = 'front'"),
        step("select s.* from s, mark where s.n > mark.n", TO_T),
        step(&newer(p.kind.pick("(select n from mark)", "highest()", "highest()")), TO_T),
        step(&direct, &statement("insert into t values (:id, :n)")),
    ];
    steps.iter().enumerate().for_each(|(at, keys)| chunk(p, &format!("m{at}"), keys));
    let shares = "select id, sum(n) over () as total from s";
    chunk(p, "shares", &step(shares, &statement("update s set n = :total where id = :id")));
    p.serve();
    for (at, keys) in steps.iter().enumerate() {
        p.sql("DELETE FROM t");
        assert_eq!(p.run(&format!("e{at}"), &format!("m{at}"), ""), "COMPLETED", "{keys}");
        assert_eq!(ids_in(p, "t"), ALL, "{keys}");
    }
    assert_eq!(p.run("shares", "shares", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT DISTINCT n FROM s"), ["210"]);
}

fn a_snapshot_goes_on_only_with_the_same_rows(p: &Project) {
    tables(p);
    trigger(p, "INSERT ON t", "NEW.id = 4");
    let absent = |test| format!("select * from s where not exists (select 1 from t where {test})");
    chunk(p, "missing", &step(&absent("t.id = s.id"), TO_T));
    chunk(p, "newer", &step(&absent("t.n > s.n"), TO_T));
    p.serve();
    for (map, status, rows) in [("missing", "COMPLETED", ALL), ("newer", "FAILED", "1 2 3")] {
        p.sql("DELETE FROM t; INSERT INTO faults VALUES (1)");
        assert_mentions(&failure(p, map, map, ""), &["not tonight"]);
        p.sql("DELETE FROM faults");
        p.obey(map, "RESTART", "");
        assert_eq!((p.ended(map), ids_in(p, "t")), (status.into(), rows.into()));
    }
    assert_mentions(&p.nodes("newer", "message").concat(), &["snapshot", "atomic = true"]);
}

fn only_rows_that_are_independent_are_cut_into_partitions(p: &Project) {
    tables(p);
    let (next, update) =
        ("select id, n + 1 as n from s", "kind = 'table', table = 's', mode = 'update'");
    let missing = step("select * from s where id not in (select id from t)", TO_T);
    partitioned(p, "table", &step(next, update));
    partitioned(p, "sql", &step(next, &statement("update s set n = :n where id = :id")));
    partitioned(p, "other", &step(next, &statement("update s set n = :n where id = :id + 1")));
    partitioned(p, "twice", &step(&format!("{next} where n < (select max(n) from s)"), update));
    partitioned(p, "missing", &missing);
    partitioned(p, "declared", &missing.replace("key =", "snapshot = false, key ="));
    p.serve();
    for map in ["other", "twice", "missing"] {
        assert_mentions(&failure(p, map, map, ""), &["the writer changes", "snapshot = false"]);
    }
    for map in ["table", "sql", "declared"] {
        assert_eq!(p.run(map, map, ""), "COMPLETED");
    }
    assert_eq!(p.rows("SELECT n FROM t ORDER BY id").join(" "), "62 52 42 32 22 12");
}

fn a_table_of_the_same_name_is_another_table(p: &Project) {
    tables(p);
    p.sql("CREATE SCHEMA staged; CREATE TABLE staged.t AS TABLE s");
    partitioned(p, "m", &step("select * from staged.t", TO_T));
    p.serve();
    assert_eq!((p.run("e", "m", ""), ids_in(p, "t")), ("COMPLETED".into(), ALL.into()));
}

fn numbered_rows_are_numbered_once(p: &Project) {
    tables(p);
    let random = p.kind.pick("random()", "random()", "rand()");
    let query = format!("select row_number() over (order by {random}) as id, n from s");
    chunk(p, "m", &step(&query, TO_T));
    chunk(p, "repeated", &step("select row_number() over () * 0 as id, n from s", TO_T));
    p.serve();
    assert_mentions(&failure(p, "f", "repeated", ""), &["in several rows"]);
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT n FROM t ORDER BY n").join(" "), "10 20 30 40 50 60");
}

fn an_order_that_is_not_the_keys_is_refused(p: &Project) {
    tables(p);
    let file = "kind = 'csv', path = 'out.csv', header = false, fields = ['n', 'id']";
    chunk(p, "file", &step("select * from s order by n", file));
    chunk(p, "table", &step("select * from s order by n", TO_T));
    let numbered = "select row_number() over (order by n) as id, n from s order by id";
    chunk(p, "numbered", &step(numbered, file));
    p.serve();
    assert_mentions(&failure(p, "file", "file", ""), &["ORDER BY", "key ="]);
    assert_eq!((p.run("table", "table", ""), ids_in(p, "t")), ("COMPLETED".into(), ALL.into()));
    assert_eq!(p.run("numbered", "numbered", ""), "COMPLETED");
    assert_eq!(p.read("out.csv"), "10,1\n20,2\n30,3\n40,4\n50,5\n60,6\n");
}

fn partitions_upsert_only_distinct_keys(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    p.write("in.csv", ids(6));
    let upsert = LOAD.replace("'t'", "'t', mode = 'upsert'");
    partitioned(p, "open", &upsert);
    partitioned(p, "declared", &upsert.replace("mode", "distinct_keys = true, mode"));
    p.serve();
    assert_mentions(&failure(p, "f", "open", ""), &["distinct_keys = true"]);
    assert_eq!(p.count("t"), 0);
    assert_eq!((p.run("e", "declared", ""), ids_in(p, "t")), ("COMPLETED".into(), ALL.into()));
}

fn a_query_gives_what_the_client_would_insert(p: &Project) {
    p.sql(
        "CREATE TABLE s (id INTEGER, n FLOAT(10,2), f FLOAT, note VARCHAR(9)); \
         CREATE TABLE t (id INTEGER, n DECIMAL(10,2), f FLOAT(10,2)); \
         INSERT INTO s VALUES (1, 1234567.88, 1234.567, '12,50'), (2, 1234567.75, 0.5, '1')",
    );
    chunk(p, "floats", &step("select id, n, n as f from s", TO_T));
    chunk(p, "file", &step("select id, f from s", "kind = 'csv', path = 'out.csv'"));
    chunk(p, "cast", &step("select id, cast(note as decimal(9,2)) as n from s", TO_T));
    p.serve();
    assert_mentions(&failure(p, "cast", "cast", ""), &["misread", "12,50"]);
    assert_eq!(p.run("floats", "floats", ""), "COMPLETED");
    assert_eq!(
        p.client("SELECT n, f FROM t ORDER BY id"),
        p.client("SELECT n, n FROM s ORDER BY id")
    );
    assert_eq!(p.run("file", "file", ""), "COMPLETED");
    assert_eq!(p.read("out.csv"), "id,f\n1,1234.567\n2,0.5\n");
}
