//! `atomic = true`: all of a chunk task's rows appear, or none.

use std::time::{SystemTime, UNIX_EPOCH};

use rowcall_testkit::{
    Connection, Database, Kind, Project, Proxy, Server, Signal, assert_mentions, on_databases,
    on_every_database, wait_until,
};

use crate::chunk_support::{GATE, Gate, LOAD, chunk, counts, define, failure, ids, ids_in};

on_every_database!(
    a_failed_atomic_load_leaves_nothing_and_a_corrected_file_loads,
    an_atomic_load_commits_its_skips_with_its_rows,
    an_atomic_load_that_is_killed_arrives_once,
    an_atomic_load_that_times_out_leaves_nothing,
    an_atomic_task_reads_the_source_that_it_writes,
    an_atomic_reload_keeps_the_old_rows_until_it_commits,
    an_atomic_split_is_undone_once,
    an_atomic_split_completes_only_once_each_part_is_loaded_again,
);
on_databases!([postgres, mariadb, mysql]:
    an_atomic_load_is_stopped_but_not_paused,
    a_frozen_atomic_load_is_taken_over,
    a_lost_reply_repeats_no_atomic_load,
);
on_databases!([postgres]: an_atomic_load_keeps_no_lock_for_each_chunk);
on_databases!(ignore = "needs PgBouncer: run scripts/test", [postgres]: an_atomic_reload_works_behind_a_pooler);
on_databases!([sqlite]:
    an_atomic_load_of_rowcalls_own_file_outlasts_the_lease,
    an_atomic_load_needs_no_memory_for_its_size,
    an_atomic_export_starts_over,
    an_atomic_task_does_not_wait_for_its_own_lock,
    a_commit_waits_for_the_readers_of_a_sqlite_file,
    what_cannot_be_atomic_is_refused,
);

const TEN: &str = "1 2 3 4 5 6 7 8 9 10";

/// Ten records, in chunks of three, for a table that would take any of them twice.
fn ten_rows(p: &Project, keys: &str) {
    p.settings("lease = '2s'");
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(10));
    chunk(p, "LOAD", &format!("atomic = true\ncommit_every = 3\n{keys}\n{LOAD}"));
}

/// The same, held at a record of the third chunk.
fn held_load(p: &Project) -> Gate<'_> {
    ten_rows(p, &format!("processors = [{GATE}]"));
    Gate::at(p, 8)
}

#[track_caller]
fn assert_loaded_once(p: &Project) {
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!((ids_in(p, "t"), counts(p, "e")), (TEN.into(), "10 10 0 0 1".into()));
}

fn a_failed_atomic_load_leaves_nothing_and_a_corrected_file_loads(p: &Project) {
    ten_rows(p, "skip_limit = 1");
    p.write("in.csv", ids(10).replace('2', "two").replace('8', "eight"));
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", ""), &["in.csv, line 9", "skip_limit is 1"]);
    assert_eq!((p.count("t"), p.count("bt_skips")), (0, 0));
    assert_mentions(&p.rowcall(&["logs", "e"]).ok(), &["written 0,", "commits 0"]);
    p.write("in.csv", ids(10));
    p.obey("e", "RESTART", "");
    assert_loaded_once(p);
}

fn an_atomic_load_commits_its_skips_with_its_rows(p: &Project) {
    ten_rows(p, "skip_limit = 4");
    p.sql("CREATE UNIQUE INDEX once ON t (id)");
    p.write("in.csv", "id\n1\n1\n2\n3\nfour\n2\n5\n6\n7\n7\n8\n");
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!((ids_in(p, "t"), counts(p, "e")), ("1 2 3 5 6 7 8".into(), "11 7 0 4 1".into()));
    assert_eq!(p.rows("SELECT line FROM bt_skips ORDER BY line"), ["3", "6", "7", "11"]);
}

fn an_atomic_load_that_is_killed_arrives_once(p: &Project) {
    let gate = held_load(p);
    let [_, server] = p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    assert_eq!(p.count("t"), 0);
    server.kill();
    gate.open();
    p.taskserver("second");
    assert_loaded_once(p);
}

fn an_atomic_load_that_times_out_leaves_nothing(p: &Project) {
    let _gate = held_load(p);
    p.map("bounded").step("a", "LOAD").set("timeout = 2");
    p.serve();
    assert_mentions(&failure(p, "e", "bounded", ""), &["timeout of 2s"]);
    assert_eq!(p.count("t"), 0);
}

fn an_atomic_load_is_stopped_but_not_paused(p: &Project) {
    let gate = held_load(p);
    let [_, server] = p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    p.obey("e", "STOP", "");
    assert_eq!((p.ended("e"), p.count("t")), ("STOPPED".into(), 0));

    std::fs::remove_file(p.path("at-8")).expect("the gate's sign");
    p.obey("e", "RESTART", "");
    gate.reached();
    server.signal(Signal::SIGTERM);
    server.wait_for_log("drain");
    gate.open();
    assert_loaded_once(p);
}

fn a_frozen_atomic_load_is_taken_over(p: &Project) {
    let gate = held_load(p);
    let [_, frozen] = p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    frozen.signal(Signal::SIGSTOP);
    gate.open();
    p.taskserver("second");
    assert_eq!(p.ended("e"), "COMPLETED");
    frozen.signal(Signal::SIGCONT);
    frozen.terminate();
    assert_loaded_once(p);
}

fn a_lost_reply_repeats_no_atomic_load(p: &Project) {
    let proxy = Proxy::before(p);
    p.settings(&format!("[sources]\nfar = '{}'", proxy.url));
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(10));
    let load = LOAD.replace("table = 't'", "table = 't', source = 'far'");
    chunk(p, "LOAD", &format!("atomic = true\ncommit_every = 3\nprocessors = [{GATE}]\n{load}"));
    let gate = Gate::at(p, 8);
    p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    proxy.lose_commit_replies(1);
    gate.open();
    wait_until("a lost reply", || proxy.lost_replies() > 0);
    proxy.heal();
    assert_loaded_once(p);
    assert_eq!(p.read("seen").lines().count(), 10);
}

fn an_atomic_task_reads_the_source_that_it_writes(p: &Project) {
    p.settings(&format!("[sources]\nnarrow = {{ url = '{}', max_connections = 2 }}", p.url));
    p.sql("CREATE TABLE s (id INTEGER); CREATE TABLE t (id INTEGER)");
    p.sql(&format!("INSERT INTO s VALUES ({})", TEN.replace(' ', "), (")));
    define(
        p,
        "COPY",
        "atomic = true\ncommit_every = 3\n\
         reader = { kind = 'sql', source = 'narrow', sql = 'select id from s', key = 'id', page_size = 2 }\n\
         writer = { kind = 'sql', source = 'narrow', sql = 'insert into t values (:id)' }",
    );
    p.map("m").step("a", "COPY").splitby("n");
    p.serve();
    assert_eq!(p.run("e", "m", "n=1..3"), "COMPLETED");
    assert_eq!(p.text("SELECT COUNT(*), SUM(id) FROM t"), "30|165");
}

fn an_atomic_load_keeps_no_lock_for_each_chunk(p: &Project) {
    ten_rows(p, &format!("skip_limit = 100\nprocessors = [{GATE}]"));
    p.sql("ALTER TABLE t ADD CHECK (id % 3 <> 0)");
    p.write("in.csv", ids(100));
    let gate = Gate::at(p, 100);
    p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    let locks = p.count(
        "pg_locks WHERE locktype = 'transactionid' AND pid IN (SELECT pid FROM pg_locks \
         WHERE relation = 't'::regclass \
         AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))",
    );
    assert_eq!(locks, 1);
    gate.open();
    assert_eq!((p.ended("e"), counts(p, "e")), ("COMPLETED".into(), "100 67 0 33 1".into()));
}

fn an_atomic_load_of_rowcalls_own_file_outlasts_the_lease(p: &Project) {
    let gate = held_load(p);
    let [controller, _] = p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    // This heartbeat gives up after a whole lease, in which the server's could not be stored either.
    controller.wait_for_log("the controller's heartbeat failed");
    wait_until("a heartbeat to be overdue", || {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a time").as_micros();
        p.count(&format!("bt_servers WHERE beattime > {}", now - 2_000_000)) == 0
    });
    let shown = p.rowcall(&["status", "e"]).ok() + &p.rowcall(&["servers"]).ok();
    let alarms = ["stopped answering", "no controller", "SILENT"];
    assert!(!alarms.iter().any(|it| shown.contains(it)), "{shown}");
    gate.open();
    assert_loaded_once(p);
    controller.wait_for_log("the controller's heartbeat works again");
    assert_eq!(p.attempts("e", "attempt, status"), ["1|COMPLETED"]);
    assert!(!controller.stderr().contains("counts as lost"));
}

fn an_atomic_load_needs_no_memory_for_its_size(p: &Project) {
    // A third of this must be well above what the allocator keeps back, which can be 30 MiB.
    const MEGABYTES: usize = 192;
    p.sql("CREATE TABLE t (id INTEGER CHECK (id % 2 = 0), note TEXT)");
    chunk(p, "LOAD", &format!("atomic = true\ncommit_every = 20\nskip_limit = 9999\n{LOAD}"));
    let [_, server] = p.serve();
    let peak_after = |eventid, rows: usize| -> usize {
        let note = "x".repeat(1 << 15);
        let lines: String = (0..rows).map(|id| format!("{id},{note}\n")).collect();
        p.write("in.csv", format!("id,note\n{lines}"));
        assert_eq!(p.run(eventid, "LOAD", ""), "COMPLETED");
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid()));
        let status = status.expect("the server's status");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("a peak");
        peak.trim_end_matches("kB").trim().parse::<usize>().expect("a number") >> 10
    };
    let (small, large) = (peak_after("small", 320), peak_after("large", MEGABYTES << 5));
    assert!(large < small + MEGABYTES / 3, "from {small} to {large} MiB");
    assert_eq!(counts(p, "large"), "6144 3072 0 3072 1");
}

fn an_atomic_export_starts_over(p: &Project) {
    p.write("in.csv", ids(10).replace('8', "eight"));
    let convert = "processors = [{ kind = 'convert', fields = { id = 'integer' } }]";
    let keys = LOAD.replace("'table', table = 't'", "'csv', path = 'out/a.csv'");
    chunk(p, "COPY", &format!("atomic = true\ncommit_every = 3\n{convert}\n{keys}"));
    p.serve();
    failure(p, "e", "COPY", "");
    let corrected = ids(10).replace('2', "22");
    p.write("in.csv", &corrected);
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), p.read("out/a.csv")), ("COMPLETED".into(), corrected));
    assert_eq!(std::fs::read_dir(p.path("out")).expect("a folder").count(), 1);
}

fn an_atomic_task_does_not_wait_for_its_own_lock(p: &Project) {
    let erp = Database::new(Kind::Sqlite);
    erp.sql(
        "PRAGMA journal_mode = DELETE; CREATE TABLE s (id INTEGER); CREATE TABLE t (id INTEGER)",
    );
    erp.sql("INSERT INTO s VALUES (1), (2)");
    p.settings(&format!("[sources]\nerp = '{}'", erp.url));
    chunk(
        p,
        "COPY",
        "atomic = true\nwriter = { kind = 'table', source = 'erp', table = 't' }\n\
         reader = { kind = 'sql', source = 'erp', sql = 'select id from s', key = 'id' }",
    );
    p.serve();
    assert_mentions(&failure(p, "e", "COPY", ""), &["'erp'", "journal_mode = WAL"]);
    erp.sql("PRAGMA journal_mode = WAL");
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), ids_in(&erp, "t")), ("COMPLETED".into(), "1 2".into()));
}

fn a_commit_waits_for_the_readers_of_a_sqlite_file(p: &Project) {
    let erp = Database::new(Kind::Sqlite);
    erp.sql("PRAGMA journal_mode = DELETE; CREATE TABLE t (id INTEGER)");
    p.settings(&format!("[sources]\nerp = '{}'", erp.url));
    p.write("in.csv", ids(10));
    let load = LOAD.replace("table = 't'", "table = 't', source = 'erp'");
    chunk(p, "LOAD", &format!("atomic = true\ncommit_every = 3\nprocessors = [{GATE}]\n{load}"));
    let gate = Gate::at(p, 8);
    p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    erp.sql("BEGIN; SELECT * FROM t");
    gate.open();
    // A commit that waits for a reader keeps new ones out.
    let read =
        "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('select * from t')";
    let mut reader = p.program("python3", &["-c", read, erp.url.trim_start_matches("sqlite://")]);
    wait_until("the commit", || !reader.output().expect("python3").status.success());
    erp.sql("COMMIT");
    assert_eq!((p.ended("e"), ids_in(&erp, "t")), ("COMPLETED".into(), TEN.into()));
}

fn what_cannot_be_atomic_is_refused(p: &Project) {
    p.settings("[sources]\none = { url = 'sqlite://one.db', max_connections = 1 }");
    let copy = "writer = { kind = 'table', source = 'one', table = 't' }\n\
                reader = { kind = 'sql', source = 'one', sql = 'select id from s', key = 'id' }";
    let head = "kind = 'chunk'\natomic = true";
    p.write(
        "a.toml",
        format!(
            "[tasks.A]\n{head}\npartitions = 2\n{LOAD}\n[tasks.B]\n{head}\n{copy}\n\
                 [tasks.C]\n{head}\nundo = 'delete from t'\n{}",
            copy.replace("from s", "from t")
        ),
    );
    assert_mentions(
        &p.rowcall(&["check", "a.toml"]).exits(1),
        &[
            "atomic does not go with partitions",
            "'one' a max_connections of 2",
            "would still see the rows",
        ],
    );
}

fn an_atomic_reload_keeps_the_old_rows_until_it_commits(p: &Project) {
    check_reload(p, p, "default");
}

fn an_atomic_reload_works_behind_a_pooler(p: &Project) {
    let server = Server::start(p.kind, &[]);
    let (pooler, direct) = (server.pgbouncer(), Connection::new(p.kind, &server.url));
    p.settings(&format!("[sources]\npooled = '{}?pgbouncer=true'", pooler.url));
    p.rowcall(&["migrate", "--source", "pooled"]).ok();
    check_reload(p, &direct, "pooled");
}

fn check_reload(p: &Project, database: &Connection, source: &str) {
    database.sql("CREATE TABLE t (id INTEGER CHECK (id <> 13))");
    let load = LOAD.replace("table = 't'", &format!("table = 't', source = '{source}'"));
    let keys = "atomic = true\ncommit_every = 3\nskip_limit = 1\nundo = 'delete from t'";
    chunk(p, "LOAD", &format!("{keys}\n{load}"));
    p.write("in.csv", "id\n1\n13\n2\n");
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    let reload = |target, input: &str| {
        p.write("in.csv", input);
        p.obey("e", "RESTART", target);
        let status = p.ended("e");
        format!("{status}: {}; {} skipped", ids_in(database, "t"), database.count("bt_skips"))
    };
    for target in ["a", "", "a"] {
        assert_eq!(reload(target, "id\n3\n4\n5\n6\nx\ny\n"), "FAILED: 1 2; 1 skipped");
    }
    // The search for the bad row rolls the first chunk back, but not the undo.
    assert_eq!(reload("", "id\n13\n3\n4\n5\n"), "COMPLETED: 3 4 5; 1 skipped");
    assert_eq!(reload("a", "id\n"), "COMPLETED: ; 0 skipped");
}

fn an_atomic_split_is_undone_once(p: &Project) {
    ten_rows(p, "undo = 'delete from t'");
    p.map("m").step("a", "LOAD").splitby("n");
    p.serve();
    assert_eq!(p.run("e", "m", "n=1..3"), "COMPLETED");
    p.obey("e", "RESTART", "a");
    assert_eq!((p.ended("e"), p.count("t")), ("COMPLETED".into(), 30));
}

fn an_atomic_split_completes_only_once_each_part_is_loaded_again(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    let load = LOAD.replace("in.csv", "in{n}.csv");
    chunk(p, "LOAD", &format!("atomic = true\nundo = 'delete from t'\n{load}"));
    p.map("m").step("a", "LOAD").splitby("n").set("maxparallel = 1");
    let write = |first: &str, second: &str| {
        p.write("in1.csv", format!("id\n{first}\n"));
        p.write("in2.csv", format!("id\n{second}\n"));
    };
    let reload = |target| {
        p.obey("e", "RESTART", target);
        format!("{}: {}", p.ended("e"), ids_in(p, "t"))
    };
    write("1", "2");
    p.serve();
    assert_eq!(p.run("e", "m", "n=1..2"), "COMPLETED");
    write("x", "4");
    assert_eq!(reload("a"), "FAILED: 1 2");
    write("3", "x");
    assert_eq!(reload(""), "FAILED: 3");
    write("3", "4");
    assert_eq!(reload(""), "COMPLETED: 3 4");
}
