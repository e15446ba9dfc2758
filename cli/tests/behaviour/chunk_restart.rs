//! Chunk steps: each record once, through failures, crashes and operators' commands.

use rowcall_testkit::{
    Connection, Process, Project, Proxy, Server, Signal, assert_mentions, eventually, on_databases,
    on_every_database, wait_until,
};

use crate::chunk_support::{
    GATE, Gate, LOAD, chunk, counts, define, failure, ids, ids_in, trigger, workbook_cells,
};

on_every_database!(
    a_restart_goes_on_behind_the_last_commit,
    a_commit_that_fails_loses_nothing,
    rows_that_the_database_refuses_are_skipped_once,
    skipped_records_are_not_read_again,
    every_reader_and_writer_survives_a_kill_at_every_boundary,
    a_task_gives_way_at_a_checkpoint,
    only_the_failed_partition_runs_again,
    a_key_range_is_cut_into_partitions,
);
on_databases!([postgres, mariadb, mysql]:
    a_frozen_server_neither_blocks_nor_writes,
    lost_replies_to_commits_repeat_nothing,
    a_stop_cancels_the_statement,
    a_file_is_cut_back_to_its_checkpoint,
    a_deadlock_tries_the_chunk_again,
);
on_databases!([sqlite]: a_replaced_input_is_refused, a_query_with_other_values_is_refused, a_kill_before_the_rename_loses_nothing, a_chunk_ends_in_time);
on_databases!([postgres]: a_pooler_is_no_obstacle);

const TEN: &str = "1 2 3 4 5 6 7 8 9 10";

/// Ten records, in chunks of three, for a table that would take any of them twice.
fn ten_rows(p: &Project, keys: &str) {
    p.settings("lease = '2s'");
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(10));
    chunk(p, "LOAD", &format!("commit_every = 3\n{keys}\n{LOAD}"));
}

fn gated() -> String {
    format!("processors = [{GATE}]")
}

fn mend_and_restart(p: &Project) {
    p.sql("DELETE FROM faults");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
}

fn a_restart_goes_on_behind_the_last_commit(p: &Project) {
    ten_rows(p, "");
    trigger(p, "INSERT ON t", "NEW.id = 5");
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", ""), &["in.csv, line 6", "not tonight"]);
    assert_eq!(ids_in(p, "t"), "1 2 3");
    mend_and_restart(p);
    assert_eq!((ids_in(p, "t"), counts(p, "e")), (TEN.into(), "10 10 0 0 4".into()));

    p.rowcall(&["restart", "e", "a", "--write-again"]).ok();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.count("t"), 20);
}

/// The second checkpoint cannot be stored, after its rows have been written.
const SECOND_COMMIT: &str = "NEW.payload LIKE '%\"commits\":2%'";

fn a_commit_that_fails_loses_nothing(p: &Project) {
    ten_rows(p, "");
    trigger(p, "UPDATE ON bt_marks", SECOND_COMMIT);
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", ""), &["not tonight"]);
    assert_eq!(ids_in(p, "t"), "1 2 3");
    mend_and_restart(p);
    assert_eq!(ids_in(p, "t"), TEN);
}

fn rows_that_the_database_refuses_are_skipped_once(p: &Project) {
    ten_rows(p, "skip_limit = 2");
    p.write("in.csv", ids(4));
    trigger(p, "INSERT ON t", "NEW.id IN (2, 3)");
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!((ids_in(p, "t"), counts(p, "e")), ("1 4".into(), "4 2 0 2 2".into()));
    assert_eq!(p.rows("SELECT line, record FROM bt_skips ORDER BY line"), ["3|2", "4|3"]);
}

fn skipped_records_are_not_read_again(p: &Project) {
    ten_rows(p, &format!("skip_limit = 3\n{}", gated()));
    p.sql("CREATE UNIQUE INDEX once ON t (id); INSERT INTO t VALUES (1), (2), (3)");
    trigger(p, "UPDATE ON bt_marks", SECOND_COMMIT);
    p.serve();
    failure(p, "e", "LOAD", "");
    mend_and_restart(p);
    assert_eq!(p.read("seen").replace('\n', " "), "1 2 3 4 5 6 4 5 6 7 8 9 10 ");
    assert_eq!((ids_in(p, "t"), counts(p, "e")), (TEN.into(), "10 7 0 3 4".into()));
    assert_eq!(p.count("bt_skips"), 3);
}

fn a_replaced_input_is_refused(p: &Project) {
    ten_rows(p, "");
    p.write("in.csv", ids(10).replace('5', "five"));
    p.serve();
    failure(p, "e", "LOAD", "");
    p.write("in.csv", ids(10).replace('2', "7"));
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(
        &p.nodes("e", "message").concat(),
        &["in.csv has changed", "start over", "rowcall restart"],
    );
    p.write("in.csv", ids(10));
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("COMPLETED".into(), TEN.into()));
}

fn a_query_with_other_values_is_refused(p: &Project) {
    p.sql("CREATE TABLE s (id INTEGER, day TEXT); CREATE TABLE t (id INTEGER)");
    p.sql("INSERT INTO s VALUES (1, 'b'), (2, 'a'), (3, 'a'), (4, 'b')");
    trigger(p, "INSERT ON t", "NEW.id = 3");
    let reader = "{ kind = 'sql', sql = 'select id from s where day = :day', key = 'id' }";
    chunk(
        p,
        "COPY",
        &format!("commit_every = 1\nreader = {reader}\nwriter = {{ kind = 'table', table = 't' }}"),
    );
    p.serve();
    failure(p, "e", "COPY", "day=a");
    p.sql("DELETE FROM faults");
    assert_eq!(p.order("e", "RESTART", "", "day=b"), "OK");
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.nodes("e", "message").concat(), &["a parameter in it, has changed"]);
    assert_eq!(p.order("e", "RESTART", "", "day=a"), "OK");
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("COMPLETED".into(), "2 3".into()));
}

fn a_kill_before_the_rename_loses_nothing(p: &Project) {
    p.settings("lease = '2s'");
    p.write("in.csv", ids(3));
    let keys = LOAD.replace("'table', table = 't'", "'xlsx', path = 'out/a.xlsx'");
    chunk(p, "COPY", &format!("commit_every = 2\n{}\n{keys}", gated()));
    let gate = Gate::at(p, 3);
    let [_, server] = p.serve();
    p.submit("e", "COPY", "");
    gate.reached();
    // Opening a pipe that nobody reads holds the server between its last commit and the rename.
    let files = || std::fs::read_dir(p.path("out")).expect("a folder").flatten();
    let workbook = files().next().expect("a draft").path().with_extension("whole");
    assert!(p.program("mkfifo", &[]).arg(workbook).status().expect("mkfifo").success());
    gate.open();
    p.wait_for("SELECT COUNT(*) FROM bt_marks WHERE payload LIKE '%\"ended\":true%'", "1");
    server.kill();
    assert!(!p.path("out/a.xlsx").exists());
    p.taskserver("second");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!((workbook_cells(&p.path("out/a.xlsx")), files().count()), ("id 1 2 3".into(), 1));
    assert_eq!(p.read("seen"), "1\n2\n3\n");
}

/// Runs a task that copies a file at once. Each side is a kind and a path.
fn copy_file(p: &Project, (from, input): (&str, &str), (to, output): (&str, &str)) {
    let name = format!("TO_{}", output.replace(['/', '.'], "_"));
    let reader = format!("reader = {{ kind = '{from}', path = '{input}' }}");
    chunk(p, &name, &format!("{reader}\nwriter = {{ kind = '{to}', path = '{output}' }}"));
    p.rowcall(&["run", &name]).ok();
}

fn every_reader_and_writer_survives_a_kill_at_every_boundary(p: &Project) {
    const FIXED: &str =
        "kind = 'fixed', fields = [{ name = 'id', width = 3 }, { name = 'name', width = 4 }]";
    let pairs = [
        ("kind = 'csv', path = 'in/0'", "kind = 'table', table = 't'"),
        ("kind = 'tsv', path = 'in/1*'", "kind = 'table', table = 'counted', mode = 'upsert'"),
        (
            "kind = 'jsonl', path = 'in/2'",
            "kind = 'sql', sql = 'insert into t values (:id, :name)'",
        ),
        (&format!("{FIXED}, path = 'in/3', short_lines = true"), "kind = 'csv', path = 'out/csv'"),
        (
            &format!("{FIXED}, path = 'in/4', record_bytes = 7"),
            "kind = 'jsonl', path = 'out/jsonl'",
        ),
        (
            "kind = 'sql', sql = 'select * from s', key = 'id'",
            &format!("{FIXED}, path = 'out/fixed'"),
        ),
        ("kind = 'csv', path = 'in/6'", "kind = 'xlsx', path = 'out/xlsx'"),
        ("kind = 'parquet', path = 'in/7*'", "kind = 'parquet', path = 'out/parquet'"),
    ];
    // Task n has the records n1 to n6, behind a hundred.
    let id = |task: usize, record: usize| 100 + task * 10 + record;
    let text = |task, records: std::ops::RangeInclusive<usize>, line: &str| -> String {
        records.map(|record| line.replace('#', &id(task, record).to_string())).collect()
    };
    let all = |task, line| text(task, 1..=6, line);
    p.settings("lease = '2s'");
    p.sql("CREATE TABLE t (id INTEGER, name TEXT); CREATE TABLE s (id INTEGER, name TEXT)");
    p.sql("CREATE TABLE counted (id INTEGER PRIMARY KEY, name TEXT)");
    p.sql(&all(5, "INSERT INTO s VALUES (#, 'a');"));
    p.write("in/0", format!("\u{feff}\"id\",\"name\"\r\n{}", all(0, "#,\"a\r\nb\"\r\n")));
    p.write("in/1a", format!("id\tname\n{}", text(1, 1..=3, "#\ta\n")));
    p.write("in/1b", format!("id\tname\n{}", text(1, 4..=6, "#\ta\n")));
    p.write("in/2", all(2, "{\"id\": #, \"name\": \"a\\r\\nb\"}\n"));
    p.write("in/3", all(3, "#é中\n"));
    p.write("in/4", all(4, "#中 "));
    p.write("in/6", format!("id,name\n{}", all(6, "#,a\n")));
    for (path, records) in [("in/7a", 1..=3), ("in/7b", 4..=6)] {
        p.write("7.csv", format!("id,name\n{}", text(7, records, "#,a\n")));
        copy_file(p, ("csv", "7.csv"), ("parquet", path));
    }
    let map = p.map("m");
    for (task, (reader, writer)) in pairs.iter().enumerate() {
        let name = format!("T{task}");
        define(
            p,
            &name,
            &format!(
                "commit_every = 2\n{}\nreader = {{ {reader} }}\nwriter = {{ {writer} }}",
                gated()
            ),
        );
        map.step(&name, &name);
    }
    let gates = [1, 3, 5].map(|record| {
        (0..pairs.len()).map(|task| Gate::at(p, id(task, record))).collect::<Vec<_>>()
    });
    p.controller();
    p.submit("e", "m", "");
    for (round, gates) in gates.iter().enumerate() {
        let server = p.taskserver("doomed");
        gates.iter().for_each(|gate| _ = gate.reached());
        server.kill();
        assert_eq!(p.count("counted"), round * 2);
        assert!(!p.path("out/csv").exists());
        gates.iter().for_each(Gate::open);
    }
    p.taskserver("last");

    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(
        p.text("SELECT * FROM t ORDER BY id") + "\n",
        all(0, "#|a\r\nb\n") + &all(2, "#|a\r\nb\n")
    );
    assert_eq!(ids_in(p, "counted") + " ", all(1, "# "));
    assert_eq!(p.read("out/csv"), format!("id,name\n{}", all(3, "#,é中\n")));
    assert_eq!(p.read("out/jsonl"), all(4, "{\"id\":\"#\",\"name\":\"中\"}\n"));
    assert_eq!(p.read("out/fixed"), all(5, "#a   \n"));
    assert_eq!(workbook_cells(&p.path("out/xlsx")), format!("id name{}", all(6, " # a")));
    copy_file(p, ("parquet", "out/parquet"), ("csv", "7.csv"));
    assert_eq!(p.read("7.csv"), format!("id,name\n{}", all(7, "#,a\n")));
    let files = pairs.iter().filter(|(_, writer)| writer.contains("'out/")).count();
    assert_eq!(std::fs::read_dir(p.path("out")).expect("a folder").count(), files);
    assert!(counts(p, "e").starts_with(&format!("{0} {0} ", vec!["6"; pairs.len()].join(";"))));
}

fn a_task_gives_way_at_a_checkpoint(p: &Project) {
    ten_rows(p, &gated());
    // So long that every request arrives before its end.
    p.write("in.csv", ids(100_000));
    let gate = Gate::at(p, 5);
    let [_, first] = p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    let status = eventually(|| {
        Some(p.rowcall(&["status", "e"]).ok())
            .filter(|it| it.contains("read 3,"))
            .ok_or("a bar".into())
    });
    assert_mentions(
        &status,
        &["░", "records/s", " left", "written 3", "reading ", "processing ", "writing "],
    );
    gate.open();

    let is_whole = || {
        p.wait_for("SELECT COUNT(*) FROM bt_running", "0");
        let count = p.count("t");
        assert_eq!(p.text("SELECT COUNT(DISTINCT id), MAX(id) FROM t"), format!("{count}|{count}"));
        count
    };
    let goes_on = |from: usize| wait_until("more rows", || p.count("t") > from);
    p.obey("e", "SUSPEND", "");
    let suspended = is_whole();
    p.obey("e", "RESUME", "");
    goes_on(suspended);
    first.terminate().ok();
    let drained = is_whole();
    p.taskserver("second");
    goes_on(drained);
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    let stopped = is_whole();

    p.write("in.csv", ids(stopped + 4));
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), is_whole()), ("COMPLETED".into(), stopped + 4));
}

fn a_chunk_ends_in_time(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(3));
    chunk(p, "LOAD", &format!("commit_interval = '0s'\n{}\n{LOAD}", gated()));
    chunk(p, "LONG", &format!("commit_interval = '1h'\n{LOAD}"));
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert!(!counts(p, "e").ends_with(" 1"));
    p.write("in.csv", ids(2500));
    assert_eq!(p.run("f", "LONG", ""), "COMPLETED");
    assert_eq!(counts(p, "f"), "2500 2500 0 0 1");
}

/// Starts the load, and returns once it waits, inside its second transaction, for the row 5 of the
/// connection that is returned.
fn blocked_load(p: &Project) -> (Connection, Process) {
    ten_rows(p, "");
    p.sql("CREATE UNIQUE INDEX once ON t (id)");
    let other = p.connect();
    other.sql("BEGIN; INSERT INTO t VALUES (5)");
    let [_, server] = p.serve();
    p.submit("e", "LOAD", "");
    p.wait_for("SELECT COUNT(*) FROM t", "3");
    p.wait_for_statements(writing(p), 1);
    (other, server)
}

fn writing(p: &Project) -> &'static str {
    p.kind.pick("", "COPY t %", "INSERT INTO `t` %")
}

fn a_frozen_server_neither_blocks_nor_writes(p: &Project) {
    let (other, frozen) = blocked_load(p);
    frozen.signal(Signal::SIGSTOP);
    other.sql("ROLLBACK");
    p.taskserver("second");
    assert_eq!(p.ended("e"), "COMPLETED");
    p.sql(&format!("DROP INDEX once {}", p.kind.pick("", "", "ON t")));
    frozen.signal(Signal::SIGCONT);
    frozen.terminate();
    assert_eq!(ids_in(p, "t"), TEN);
    assert_eq!(p.attempts("e", "status"), ["COMPLETED", "LOST"]);
}

fn a_stop_cancels_the_statement(p: &Project) {
    let (_other, _) = blocked_load(p);
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    p.wait_for_statements(writing(p), 0);
    assert_eq!(ids_in(p, "t"), "1 2 3");
}

fn a_deadlock_tries_the_chunk_again(p: &Project) {
    let (blocker, _) = blocked_load(p);
    // PostgreSQL gives up the transaction that notices, and MySQL the smaller one.
    let other = p.connect();
    other.sql(p.kind.pick("", "BEGIN; SET deadlock_timeout = '1h'", "BEGIN"));
    other.sql("INSERT INTO t VALUES (6), (21), (22), (23), (24), (25), (26), (27), (28), (29)");
    std::thread::scope(|scope| {
        scope.spawn(|| other.sql("INSERT INTO t VALUES (4); ROLLBACK"));
        p.wait_for_statements("INSERT INTO t VALUES (4)%", 1);
        blocker.sql("ROLLBACK");
    });
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("COMPLETED".into(), TEN.into()));
    assert_eq!(p.attempts("e", "attempt"), ["1"]);
    assert_mentions(
        &p.rowcall(&["logs", "e"]).ok(),
        &["going back to the checkpoint after record 3", "eadlock"],
    );
}

fn lost_replies_to_commits_repeat_nothing(p: &Project) {
    let proxy = Proxy::before(p);
    p.settings(&format!("[sources]\nfar = '{}'", proxy.url));
    p.sql("CREATE TABLE s (id INTEGER); CREATE TABLE t (id INTEGER CHECK (id <> 11))");
    p.sql(&format!("INSERT INTO s VALUES ({}), (11)", TEN.replace(' ', "), (")));
    chunk(
        p,
        "COPY",
        "commit_every = 2\nskip_limit = 1\nwriter = { kind = 'table', source = 'far', table = 't' }\n\
         reader = { kind = 'sql', sql = 'select id from s', key = 'id' }",
    );
    proxy.lose_commit_replies(3);
    p.serve();
    assert_eq!(p.run("e", "COPY", ""), "COMPLETED");
    assert_eq!((ids_in(p, "t"), counts(p, "e")), (TEN.into(), "11 10 0 1 6".into()));
    assert!(proxy.lost_replies() >= 2 && p.count("bt_skips") == 1);
}

fn a_file_is_cut_back_to_its_checkpoint(p: &Project) {
    let text = "id,name\n1,é\n2,中\n3,é中\n4,é\n5,中\n";
    p.settings("lease = '2s'");
    p.write("in.csv", text);
    chunk(
        p,
        "COPY",
        &format!(
            "commit_every = 2\n{}\n{}",
            gated(),
            LOAD.replace("'table', table = 't'", "'csv', path = 'out/a.csv'")
        ),
    );
    let gate = Gate::at(p, 3);
    let [_, server] = p.serve();
    p.submit("e", "COPY", "");
    gate.reached();
    let other = p.connect();
    other.sql("BEGIN; SELECT * FROM bt_marks FOR UPDATE");
    gate.open();
    wait_until("the second chunk in the draft", || {
        let mut drafts = std::fs::read_dir(p.path("out")).expect("a folder").flatten();
        drafts.any(|it| std::fs::read_to_string(it.path()).is_ok_and(|it| it.contains("4,é")))
    });
    server.kill();
    other.sql("ROLLBACK");
    assert!(!p.path("out/a.csv").exists());
    p.taskserver("second");
    assert_eq!((p.ended("e"), p.read("out/a.csv")), ("COMPLETED".into(), text.into()));
}

fn partitioned(p: &Project, keys: &str) {
    define(p, "LOAD", &format!("partitions = 3\ncommit_every = 2\n{keys}"));
    let map = p.map("m");
    map.step("cut", "LOAD.cut");
    map.step("load", "LOAD").after("cut").splitby("partition").set("rerun = 3");
}

fn only_the_failed_partition_runs_again(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, note TEXT)");
    let rows: String = (11..=22).map(|id| format!("{id},\"a\n{id},b\n\"\n")).collect();
    p.write("in.csv", format!("id,note\n{rows}"));
    trigger(p, "INSERT ON t", "NEW.id = 22");
    partitioned(p, &format!("{}\n{LOAD}", gated()));
    p.map("unsplit").step("a", "LOAD");
    p.serve();
    p.taskserver("second");
    p.submit("e", "m", "");
    p.wait_for("SELECT done, failed FROM bt_nodesrunlog WHERE path = 'load'", "2|1");
    assert_mentions(&p.nodes("e", "message").concat(), &["in.csv, line 35"]);
    p.obey("e", "STOP", "");
    p.ended("e");
    p.write("seen", "");
    mend_and_restart(p);
    assert_eq!(p.read("seen"), "21\n22\n");
    assert_eq!(ids_in(p, "t"), "11 12 13 14 15 16 17 18 19 20 21 22");
    assert_mentions(&failure(p, "f", "unsplit", ""), &["splitby = \"partition\"", "LOAD.cut"]);
}

fn a_key_range_is_cut_into_partitions(p: &Project) {
    p.sql("CREATE TABLE s (id INTEGER PRIMARY KEY)");
    partitioned(
        p,
        "reader = { kind = 'sql', sql = 'select id from s', key = 'id' }\n\
         writer = { kind = 'csv', path = 'out/{partition}.csv', header = false }",
    );
    p.serve();
    assert_eq!(
        (p.run("none", "m", ""), counts(p, "none")),
        ("COMPLETED".into(), "0 0 0 0 1".into())
    );
    p.sql("INSERT INTO s VALUES (1), (2), (3), (50), (60), (700), (8000), (9000)");
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    let files = [1, 2, 3].map(|it| p.read(&format!("out/{it}.csv")));
    assert_eq!(files, ["1\n2\n3\n", "50\n60\n700\n", "8000\n9000\n"]);
}

fn a_pooler_is_no_obstacle(p: &Project) {
    let server = Server::start(p.kind, &[]);
    let (pooler, direct) = (server.pgbouncer(), Connection::new(p.kind, &server.url));
    p.settings(&format!("[sources]\npooled = '{}?pgbouncer=true'", pooler.url));
    p.rowcall(&["migrate", "--source", "pooled"]).ok();
    direct
        .sql("CREATE TABLE t (id INTEGER); CREATE TABLE s AS SELECT generate_series(1, 10) AS id");
    chunk(
        p,
        "COPY",
        "commit_every = 3\nwriter = { kind = 'table', source = 'pooled', table = 't' }\n\
         reader = { kind = 'sql', source = 'pooled', sql = 'select id from s', key = 'id', page_size = 2 }",
    );
    p.serve();
    assert_eq!((p.run("e", "COPY", ""), ids_in(&direct, "t")), ("COMPLETED".into(), TEN.into()));
}
