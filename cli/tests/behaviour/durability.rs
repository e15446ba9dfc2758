//! What has committed in a source survives its crash, or the task does not complete.

use rowcall_testkit::{Database, Kind, Project, Server, assert_mentions, on_databases};

use crate::chunk_support::{GATE, Gate, chunk, define, ids, ids_in};

on_databases!([sqlite]: a_task_cannot_keep_its_commit_from_the_disk);
on_databases!([postgres]:
    commits_are_durable_whatever_synchronous_commit_says,
    a_load_into_an_unlogged_table_notices_a_crash,
    a_split_notices_a_crash_between_its_tasks,
    a_reader_of_an_unlogged_table_notices_a_crash,
);

const READ: &str = "reader = { kind = 'csv', path = 'in.csv' }";

/// A database on the server, as the sources `direct` and, through `bouncer`, `pooled`.
fn sources(p: &Project, server: &Server, bouncer: &Server) -> Database {
    let erp = server.database();
    let pooled =
        format!("{}/{}?pgbouncer=true", bouncer.url.trim_end_matches("/postgres"), erp.name());
    p.settings(&format!("[sources]\ndirect = '{}'\npooled = '{pooled}'", erp.url));
    p.rowcall(&["migrate", "--source", "direct"]).ok();
    erp
}

fn crash(server: &Server, erp: &Database) {
    erp.disconnect();
    server.crash();
    server.restart();
}

fn a_task_cannot_keep_its_commit_from_the_disk(p: &Project) {
    p.sql(
        "CREATE TABLE levels (level INTEGER); \
         CREATE TRIGGER note AFTER UPDATE ON bt_marks WHEN new.state = 'done' \
         BEGIN INSERT INTO levels SELECT * FROM pragma_synchronous; END",
    );
    p.tasks("[tasks.FAST]\nkind = 'sql'\ntransaction = false\nsql = 'pragma synchronous = off'");
    p.tasks("[tasks.PLAIN]\nkind = 'sql'\nsql = 'delete from levels where 0'");
    let map = p.map("m");
    map.step("a", "FAST");
    map.step("b", "PLAIN");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT level FROM levels"), ["3", "3"]);
}

fn commits_are_durable_whatever_synchronous_commit_says(p: &Project) {
    let options = ["--synchronous-commit=off", "--wal-writer-delay=10s"];
    let server = Server::start(Kind::Postgres, &options);
    let bouncer = server.pgbouncer();
    let erp = sources(p, &server, &bouncer);
    erp.sql("CREATE TABLE t (id INTEGER); CHECKPOINT");
    p.write("in.csv", ids(1));
    chunk(
        p,
        "load",
        &format!("{READ}\nwriter = {{ kind = 'table', source = 'direct', table = 't' }}"),
    );
    for (name, keys) in
        [("pooled", "source = 'pooled'"), ("alone", "source = 'direct'\ntransaction = false")]
    {
        p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsql = 'insert into t values (1)'\n{keys}"));
        p.map(name).step("a", name);
    }
    p.serve();
    for (earlier, name) in ["pooled", "load", "alone"].into_iter().enumerate() {
        assert_eq!(p.run(name, name, ""), "COMPLETED");
        crash(&server, &erp);
        assert_eq!([erp.count("t"), erp.count("bt_marks WHERE state = 'done'")], [earlier + 1; 2]);
    }
}

fn a_load_into_an_unlogged_table_notices_a_crash(p: &Project) {
    let server = Server::start(Kind::Postgres, &[]);
    let bouncer = server.pgbouncer();
    let erp = sources(p, &server, &bouncer);
    erp.sql(
        "CREATE UNLOGGED TABLE plain (id INTEGER); CREATE TABLE logged (id INTEGER); \
         CREATE TABLE parted (id INTEGER) PARTITION BY RANGE (id); \
         CREATE UNLOGGED TABLE part PARTITION OF parted DEFAULT; \
         CREATE UNLOGGED TABLE behind (id INTEGER); CREATE VIEW v AS SELECT * FROM behind",
    );
    p.write("in.csv", ids(4));
    let loads = [
        ("plain", "kind = 'table', source = 'pooled', table = 'plain'"),
        ("part", "kind = 'table', source = 'direct', table = 'parted'"),
        ("behind", "kind = 'sql', source = 'direct', sql = 'insert into v values (:id)'"),
        ("logged", "kind = 'table', source = 'direct', table = 'logged'"),
    ];
    for (name, writer) in loads {
        let keys =
            format!("commit_every = 2\nprocessors = [{GATE}]\n{READ}\nwriter = {{ {writer} }}");
        chunk(p, name, &keys);
    }
    let gate = Gate::at(p, 3);
    p.serve();
    for (table, _) in loads {
        p.submit(table, table, "");
        erp.wait_for(&format!("SELECT count(*) FROM {table}"), "2");
    }
    crash(&server, &erp);
    gate.open();
    for (table, _) in &loads[..3] {
        assert_eq!(p.ended(table), "FAILED");
        let message = p.attempts(table, "message").concat();
        assert_mentions(&message, &[&format!("UNLOGGED table {table}"), "start over"]);
        assert_eq!(erp.count(table), 0);
    }
    assert_eq!((p.ended("logged"), ids_in(&erp, "logged")), ("COMPLETED".into(), "1 2 3 4".into()));

    erp.sql("ALTER TABLE behind SET LOGGED");
    p.obey("behind", "RESTART", "");
    assert_eq!(p.ended("behind"), "FAILED");
    assert_eq!((p.run("again", "part", ""), erp.count("part")), ("COMPLETED".into(), 4));
}

fn a_split_notices_a_crash_between_its_tasks(p: &Project) {
    let server = Server::start(Kind::Postgres, &[]);
    let erp = server.database();
    p.settings(&format!("sources.erp = '{}'", erp.url));
    p.rowcall(&["migrate", "--source", "erp"]).ok();
    erp.sql("CREATE UNLOGGED TABLE t (id INTEGER)");
    p.write("1.csv", ids(2));
    define(
        p,
        "LOAD",
        "reader = { kind = 'csv', path = '{n}.csv' }\n\
         writer = { kind = 'table', source = 'erp', table = 't' }",
    );
    p.map("m").step("a", "LOAD").splitby("n").set("maxparallel = 1");
    p.serve();
    assert_eq!((p.run("e", "m", "n=1;2"), erp.count("t")), ("FAILED".into(), 2));
    crash(&server, &erp);
    p.write("2.csv", ids(2));
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.attempts("e", "message").concat(), &["UNLOGGED table t"]);
}

fn a_reader_of_an_unlogged_table_notices_a_crash(p: &Project) {
    let server = Server::start(Kind::Postgres, &[]);
    let bouncer = server.pgbouncer();
    let erp = sources(p, &server, &bouncer);
    erp.sql(
        "CREATE TABLE parted (id INTEGER) PARTITION BY RANGE (id); \
         CREATE UNLOGGED TABLE part PARTITION OF parted DEFAULT; \
         CREATE VIEW v AS SELECT * FROM parted; INSERT INTO v SELECT generate_series(1, 9); \
         CREATE TABLE logged AS SELECT * FROM v; \
         CREATE FUNCTION f() RETURNS SETOF integer LANGUAGE plpgsql \
         AS 'BEGIN RETURN QUERY SELECT id FROM v; END'",
    );
    p.sql("CREATE TABLE t (id INTEGER)");
    // The first has no checkpoint yet when the server crashes.
    let loads = [
        ("early", "direct", "v", 99),
        ("inside", "direct", "f() AS id", 88),
        ("late", "pooled", "part", 2),
        ("safe", "direct", "logged", 2),
    ];
    for (name, source, table, count) in loads {
        let reader =
            format!("source = '{source}', sql = 'select id + {count}00 as id from {table}'");
        let keys = format!(
            "commit_every = {count}\nprocessors = [{GATE}]\nwriter = {{ kind = 'table', table = 't' }}\n\
             reader = {{ kind = 'sql', {reader}, key = 'id', page_size = 2 }}"
        );
        chunk(p, name, &keys);
    }
    let gates = [Gate::at(p, 9901), Gate::at(p, 8801), Gate::at(p, 203)];
    p.serve();
    for (name, ..) in loads {
        p.submit(name, name, "");
    }
    gates[0].reached();
    gates[1].reached();
    p.wait_for("SELECT count(*) FROM t", "4");
    crash(&server, &erp);
    gates.iter().for_each(Gate::open);
    for name in ["early", "inside", "late"] {
        assert_eq!(p.ended(name), "FAILED");
        assert_mentions(&p.attempts(name, "message").concat(), &["UNLOGGED table part"]);
    }
    assert_eq!(p.ended("safe"), "COMPLETED");
}
