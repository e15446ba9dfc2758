//! Values and constraints that a database would take otherwise in Rowcall's statements than is meant.

use rowcall_testkit::{Kind, Project, Server, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{LOAD, chunk, failure, ids, ids_in};

on_every_database!(
    long_numbers_are_compared_exactly,
    a_list_is_not_taken_for_its_first_entry,
    dates_and_booleans_are_read_as_the_table_writer_does,
);
on_databases!([sqlite]: a_missing_key_is_not_the_parameter);
on_databases!([postgres]:
    each_record_is_a_statement_where_that_shows,
    a_check_that_reads_its_table_sees_the_records_before,
    deferred_constraints_wait_for_the_chunk_or_the_task,
    a_date_in_doubt_is_refused_inside_a_range,
);
on_databases!([mariadb, mysql]: what_a_trigger_sets_does_not_reach_the_next_task);
on_databases!([mariadb]: a_repeated_key_is_found_without_unique_checks);

const CARD: &str = "6222021234567890123";

fn writing(sql: &str) -> String {
    LOAD.replace("'table', table = 't'", &format!("'sql', sql = {sql:?}"))
}

fn sql_task(p: &Project, name: &str, sql: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsql = {sql:?}"));
    p.map(name).step("a", name);
}

fn long_numbers_are_compared_exactly(p: &Project) {
    p.sql("CREATE TABLE t (k DECIMAL(30,0), code VARCHAR(30), n INTEGER)");
    for card in ["6222021234567890122", CARD, "6222021234567890124"] {
        p.sql(&format!("INSERT INTO t VALUES ({card}, '{card}', 0)"));
    }
    let conditions = ["k in (:a, :b)", "code in (:a, :b)", "k between :a and :a"];
    for (at, condition) in conditions.iter().enumerate() {
        sql_task(p, &format!("m{at}"), &format!("update t set n = n + 1 where {condition}"));
    }
    p.write("in.csv", format!("card\n{CARD}\n"));
    chunk(p, "range", &writing("update t set n = n + 1 where :card between k and k"));
    sql_task(p, "chosen", "update t set n = n + 1 where k = coalesce(:a, k)");
    p.serve();
    let params = format!("a={CARD},b=5");
    for map in ["m0", "m1", "m2", "range"] {
        assert_eq!(p.run(map, map, &params), "COMPLETED");
    }
    if matches!(p.kind, Kind::MariaDb | Kind::MySql) {
        assert_mentions(&failure(p, "chosen", "chosen", &params), &["would round", "cast"]);
    }
    assert_eq!(p.rows("SELECT n FROM t ORDER BY code"), ["0", "4", "0"]);
}

fn a_list_is_not_taken_for_its_first_entry(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER, note VARCHAR(9)); INSERT INTO t VALUES (1, 'a;b'), (2, 'a')",
    );
    sql_task(p, "listed", "select sum(id) as total from t where id in (:a)");
    sql_task(p, "equal", "select sum(id) as total from t where id = :a");
    sql_task(p, "text", "delete from t where note = :a");
    p.serve();
    for map in ["listed", "equal"] {
        assert_mentions(&failure(p, map, map, "a=1;2"), &["the list '1;2'", "splitby"]);
    }
    assert_eq!((p.run("text", "text", "a=a;b"), ids_in(p, "t")), ("COMPLETED".into(), "2".into()));
}

fn dates_and_booleans_are_read_as_the_table_writer_does(p: &Project) {
    let (wall, instant) = p.kind.pick(
        ("TIMESTAMP", "TIMESTAMPTZ"),
        ("TIMESTAMP", "TIMESTAMPTZ"),
        ("DATETIME", "TIMESTAMP NULL"),
    );
    for table in ["t", "u"] {
        p.sql(&format!(
            "CREATE TABLE {table} (id INTEGER, day DATE, flag BOOLEAN, wall {wall}, at {instant})"
        ));
    }
    let late = "2026-04-13T23:00:00-05:00";
    p.write(
        "in.csv",
        format!(
            "id,day,flag,wall,at\n1,20260413,true,{late},{late}\n2,2026/4/13,N,2026-04-13 09:00:00,\n\
             3,130426,,,\n4,today,,,\n5,2026-02-30,,,\n6,,maybe,,\n"
        ),
    );
    chunk(p, "table", &format!("skip_limit = 4\n{LOAD}"));
    let insert = writing("insert into u values (:id, :day, :flag, :wall, :at)");
    chunk(p, "sql", &format!("skip_limit = 4\n{insert}"));
    p.serve();
    for map in ["table", "sql"] {
        assert_eq!(p.run(map, map, ""), "COMPLETED");
    }
    let rows = p.client("SELECT * FROM u ORDER BY id");
    assert_eq!((ids_in(p, "u"), &rows), ("1 2".into(), &p.client("SELECT * FROM t ORDER BY id")));
    assert_eq!(p.count("u WHERE day = '2026-04-13' AND wall = '2026-04-14 04:00:00'"), 1, "{rows}");
}

fn a_missing_key_is_not_the_parameter(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, amount INTEGER, day INTEGER)");
    p.write("in.csv", "{\"id\":1}\n{\"id\":2,\"amount\":5}\n");
    let insert = writing("insert into t values (:id, :amount, :day)");
    chunk(p, "m", &insert.replace("'csv'", "'jsonl'"));
    p.serve();
    assert_eq!(p.run("e", "m", "amount=99,day=7"), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t ORDER BY id"), ["1|NULL|7", "2|5|7"]);
}

fn each_record_is_a_statement_where_that_shows(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER, n INTEGER); CREATE TABLE u (id INTEGER, n INTEGER); \
         CREATE FUNCTION number() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         UPDATE t SET n = (SELECT count(*) FROM t) WHERE id = NEW.id; RETURN NEW; END $$; \
         CREATE TRIGGER number AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION number(); \
         CREATE FUNCTION next() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) + 1 FROM u'; \
         ALTER TABLE u ALTER n SET DEFAULT next()",
    );
    p.write("in.csv", ids(3));
    for table in ["t", "u"] {
        chunk(p, table, &writing(&format!("insert into {table} (id) values (:id)")));
    }
    p.serve();
    for table in ["t", "u"] {
        assert_eq!(p.run(table, table, ""), "COMPLETED");
        assert_eq!(p.rows(&format!("SELECT n FROM {table} ORDER BY id")), ["1", "2", "3"]);
    }
}

fn a_check_that_reads_its_table_sees_the_records_before(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER); \
         CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE sql \
         AS 'SELECT coalesce(sum(n), 0) FROM t'; \
         ALTER TABLE t ADD CHECK (total() + n <= 2)",
    );
    p.write("in.csv", "id,n\n1,1\n2,1\n3,1\n");
    let table = |mode| LOAD.replace("'t'", &format!("'t', mode = '{mode}'"));
    let tasks = [
        ("SQL", writing("insert into t values (:id, :n)")),
        ("UPSERT", table("upsert")),
        ("UPDATE", table("update")),
    ];
    tasks.iter().for_each(|(name, keys)| chunk(p, name, &format!("skip_limit = 1\n{keys}")));
    p.serve();
    for (name, _) in tasks {
        p.sql("DELETE FROM t");
        if name == "UPDATE" {
            p.sql("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)");
        }
        assert_eq!(p.run(name, name, ""), "COMPLETED");
        assert_eq!(ids_in(p, "t WHERE n = 1"), "1 2", "{name}");
    }
}

fn what_a_trigger_sets_does_not_reach_the_next_task(p: &Project) {
    p.settings("lease = '10m'\nsources.default = { max_connections = 1 }");
    p.sql("CREATE TABLE t (id INTEGER); CREATE TABLE seen (id INTEGER)");
    p.sql("CREATE TRIGGER note AFTER INSERT ON t FOR EACH ROW SET @last = NEW.id");
    p.write("in.csv", ids(1));
    chunk(p, "LOAD", LOAD);
    sql_task(p, "POST", "insert into t values (7)");
    sql_task(p, "LOOK", "insert into seen values (@last)");
    p.serve();
    // The second run of a task takes a shorter way.
    for (round, map) in ["POST", "POST", "LOAD"].iter().enumerate() {
        assert_eq!(p.run(&format!("set{round}"), map, ""), "COMPLETED");
        assert_eq!(p.run(&format!("look{round}"), "LOOK", ""), "COMPLETED");
    }
    assert_eq!(p.count("seen WHERE id IS NULL"), 3);
}

fn deferred_constraints_wait_for_the_chunk_or_the_task(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES t INITIALLY DEFERRED); \
         CREATE TABLE journal (id INTEGER); \
         CREATE FUNCTION balance() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         IF (SELECT sum(id) FROM journal) <> 0 THEN RAISE 'unbalanced'; END IF; RETURN NULL; END $$; \
         CREATE CONSTRAINT TRIGGER balance AFTER INSERT ON journal INITIALLY DEFERRED \
         FOR EACH ROW EXECUTE FUNCTION balance()",
    );
    let (journal, small) = (LOAD.replace("'t'", "'journal'"), "commit_every = 2");
    chunk(p, "keys", &format!("{small}\n{LOAD}"));
    chunk(p, "atomic_keys", &format!("{small}\natomic = true\nskip_limit = 9\n{LOAD}"));
    chunk(p, "lines", &format!("{small}\nskip_limit = 9\n{journal}"));
    chunk(p, "atomic_lines", &format!("{small}\natomic = true\n{journal}"));
    let pair = "insert into journal values (:id); insert into journal values (-:id::int)";
    chunk(p, "pairs", &format!("{small}\n{}", writing(pair)));
    p.serve();
    p.write("in.csv", "id,parent\n1,6\n2,\n3,\n4,\n5,\n");
    assert_mentions(&failure(p, "orphan", "atomic_keys", ""), &["foreign key"]);
    p.write("in.csv", "id,parent\n1,5\n2,\n3,\n4,\n5,\n");
    assert_mentions(&failure(p, "a", "keys", ""), &["line 2", "atomic = true"]);
    assert_eq!((p.run("b", "atomic_keys", ""), p.count("t")), ("COMPLETED".into(), 5));

    p.write("in.csv", "id\n1\n2\n-3\n");
    assert_mentions(&failure(p, "c", "lines", ""), &["unbalanced", "atomic = true"]);
    assert_eq!((p.run("d", "atomic_lines", ""), p.count("journal")), ("COMPLETED".into(), 3));
    assert_eq!((p.run("e", "pairs", ""), p.count("journal")), ("COMPLETED".into(), 9));
}

fn a_date_in_doubt_is_refused_inside_a_range(p: &Project) {
    p.sql("CREATE TABLE t (span DATERANGE, days DATE[])");
    let insert = writing("insert into t values (:span, :days)");
    for (map, keys) in [("table", LOAD), ("sql", &insert)] {
        chunk(p, map, &keys.replace("'csv'", "'csv', date_order = 'dmy'"));
    }
    p.serve();
    for map in ["table", "sql"] {
        for (at, row) in ["\"[03/04/2026,2026-06-06)\",", ",{03/04/2026}"].iter().enumerate() {
            p.write("in.csv", format!("span,days\n{row}\n"));
            assert_mentions(&failure(p, &format!("{map}{at}"), map, ""), &["an array or a range"]);
        }
        p.write("in.csv", "span,days\n\"[2026-04-03,infinity)\",\"{2026-04-03,NULL}\"\n");
        assert_eq!(p.run(map, map, ""), "COMPLETED");
    }
    assert_eq!(p.count("t"), 2);
}

fn a_repeated_key_is_found_without_unique_checks(p: &Project) {
    let server = Server::start(p.kind, &[]);
    let p = &Project::on(env!("CARGO_BIN_EXE_rowcall"), server.database());
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    p.sql("SET GLOBAL unique_checks = 0, GLOBAL foreign_key_checks = 0");
    p.write("in.csv", "id\n1\n1\n2\n");
    chunk(p, "m", LOAD);
    p.serve();
    assert_mentions(&failure(p, "e", "m", ""), &["line 3", "Duplicate"]);
}
