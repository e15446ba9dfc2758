//! Marks that are deleted, damaged or put back to an earlier state.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{GATE, Gate, LOAD, chunk, define, ids, ids_in};
use crate::job_support::jsl;

on_every_database!(
    a_chunk_task_whose_mark_is_deleted_under_it_writes_no_more,
    a_mark_that_is_lost_between_attempts_fails_the_next,
    a_task_that_has_committed_nothing_needs_no_mark,
    a_jobs_steps_and_partitions_notice_lost_marks,
    a_sql_task_whose_mark_vanishes_is_not_run_again,
    a_sql_step_that_has_committed_needs_its_mark,
);
on_databases!([postgres, mariadb, mysql]: a_sql_task_that_is_cut_off_without_its_mark_is_lost);

const DELETE: &str = "DELETE FROM bt_marks";

/// Six records that load, and one that does not.
const FAULTY: &str = "id\n1\n2\n3\n4\n5\n6\n7,7\n8\n";

#[track_caller]
fn assert_refused(p: &Project, eventid: &str, cause: &str) {
    assert_eq!(p.ended(eventid), "FAILED");
    let attempts = format!("bt_tasksrunlog WHERE eventid = '{eventid}'");
    let message = p.text(&format!("SELECT message FROM {attempts} ORDER BY attempt DESC LIMIT 1"));
    assert_mentions(&message, &["bt_marks", cause, "rowcall restart EVENTID PATH"]);
}

#[track_caller]
fn assert_restart_refused(p: &Project, eventid: &str, cause: &str) {
    p.obey(eventid, "RESTART", "");
    assert_refused(p, eventid, cause);
}

fn a_chunk_task_whose_mark_is_deleted_under_it_writes_no_more(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(8));
    let keys = format!("commit_every = 2\nprocessors = [{GATE}]\n{LOAD}");
    define(p, "table", &keys);
    p.map("table").step("a", "table").set("maxattempts = 2, retrydelay = 0");
    chunk(p, "file", &keys.replace("'table', table = 't'", "'csv', path = 'out.csv'"));
    p.serve();
    for name in ["table", "file"] {
        let gate = Gate::at(p, 5);
        p.submit(name, name, "");
        p.wait_for("SELECT COUNT(*) FROM bt_marks WHERE payload LIKE '%\"commits\":2%'", "1");
        p.sql(DELETE);
        gate.open();
        assert_refused(p, name, "is missing");
        assert_restart_refused(p, name, "is missing");
    }
    assert_eq!(ids_in(p, "t"), "1 2 3 4");
    assert!(!p.path("out.csv").exists());

    p.sql("DELETE FROM t");
    for name in ["table", "file"] {
        p.rowcall(&["restart", name, "a", "--write-again"]).ok();
        assert_eq!(p.ended(name), "COMPLETED");
    }
    assert_eq!(ids_in(p, "t"), "1 2 3 4 5 6 7 8");
    assert_eq!(p.read("out.csv").replace('\r', ""), ids(8));
}

fn a_mark_that_is_lost_between_attempts_fails_the_next(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    chunk(p, "load", &format!("commit_every = 2\n{LOAD}"));
    let [controller, _] = p.serve();
    p.write("in.csv", FAULTY.replace("3\n", "3,3\n"));
    assert_eq!(p.run("e", "load", ""), "FAILED");
    let earlier = p.quote(&p.text("SELECT payload FROM bt_marks"));
    p.write("in.csv", FAULTY);
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "FAILED");
    p.write("in.csv", ids(8));
    p.sql("CREATE TABLE saved AS SELECT * FROM bt_marks");
    // The next controller knows of the commits only from the tables.
    controller.terminate();
    p.controller();

    let set = |columns: &str| format!("UPDATE bt_marks SET {columns}");
    for (harm, cause) in [
        (DELETE.to_owned(), "is missing"),
        (set(&format!("payload = {earlier}")), "is behind (it shows 1 of 3 commits)"),
        (set("payload = NULL"), "is behind (it shows 0 of 3 commits)"),
        (set("payload = SUBSTR(payload, 1, 20)"), "is damaged"),
        (set("state = 'op'"), "is damaged"),
        (set("state = 'done'"), "is damaged"),
    ] {
        p.sql(&harm);
        assert_restart_refused(p, "e", cause);
        assert_eq!(ids_in(p, "t"), "1 2 3 4 5 6");
        p.sql(&format!("{DELETE}; INSERT INTO bt_marks SELECT * FROM saved"));
    }
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "1 2 3 4 5 6 7 8");
}

fn a_task_that_has_committed_nothing_needs_no_mark(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    chunk(p, "load", LOAD);
    p.tasks("[tasks.post]\nkind = 'sql'\nsql = 'INSERT INTO ledger VALUES (1)'");
    p.map("post").step("a", "post");
    p.serve();
    for name in ["load", "post"] {
        assert_eq!(p.run(name, name, ""), "FAILED");
    }
    p.write("in.csv", ids(2));
    p.sql(&format!("CREATE TABLE ledger (id INTEGER); {DELETE}"));
    for name in ["load", "post"] {
        p.obey(name, "RESTART", "");
        assert_eq!(p.ended(name), "COMPLETED");
    }
    assert_eq!([ids_in(p, "t"), ids_in(p, "ledger")], ["1 2", "1"]);
}

fn a_jobs_steps_and_partitions_notice_lost_marks(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.tasks(
        "[readers.in]\nkind = 'csv'\npath = 'in.csv'\n[writers.out]\nkind = 'table'\ntable = 't'",
    );
    let work = "<chunk item-count='2'><reader ref='in'/><writer ref='out'/></chunk>";
    let partitions = "<partition><plan partitions='2'/></partition>";
    p.serve();
    for (name, rest, tasks) in [("whole", "", 1), ("divided", partitions, 2)] {
        p.write("j.xml", jsl(name, &format!("<step id='a'>{work}{rest}</step>")));
        p.rowcall(&["apply", "j.xml"]).ok();
        p.write("in.csv", FAULTY);
        assert_eq!(p.run(name, name, ""), "FAILED");
        p.write("in.csv", ids(8));
        p.sql(DELETE);
        for _ in 0..2 {
            p.obey(name, "RESTART", "");
            assert_eq!(p.ended(name), "FAILED");
            assert_mentions(&p.event(name, "message"), &["bt_marks", "is missing"]);
            assert_eq!(p.count("t"), 6 * tasks);
        }
        p.sql("DELETE FROM t");
        p.rowcall(&["restart", name, "a", "--write-again"]).ok();
        assert_eq!(p.ended(name), "COMPLETED");
        assert_eq!(p.count("t"), 8 * tasks);
        p.sql("DELETE FROM t");
    }
}

fn define_post(p: &Project, statements: &str) {
    p.sql("CREATE TABLE ledger (id INTEGER)");
    p.tasks(&format!(
        "[tasks.post]\nkind = 'sql'\ntransaction = false\n\
         sql = ['INSERT INTO ledger VALUES (1)', '{statements}']"
    ));
    p.map("post").step("a", "post").set("maxattempts = 2, retrydelay = 0");
}

fn a_sql_task_whose_mark_vanishes_is_not_run_again(p: &Project) {
    define_post(p, DELETE);
    p.serve();
    p.submit("e", "post", "");
    assert_refused(p, "e", "is missing");
    assert_restart_refused(p, "e", "is missing");
    assert_eq!(ids_in(p, "ledger"), "1");
}

fn a_sql_task_that_is_cut_off_without_its_mark_is_lost(p: &Project) {
    let (stall, pattern) = p.kind.pick(
        ("", ""),
        ("SELECT pg_sleep(300)", "SELECT pg_sleep%"),
        ("DO SLEEP(300)", "DO SLEEP%"),
    );
    define_post(p, stall);
    p.serve();
    p.submit("e", "post", "");
    p.wait_for_statements(pattern, 1);
    p.sql(DELETE);
    let name = p.name();
    let session = p.text(&p.kind.pick(
        String::new(),
        format!("SELECT pid FROM pg_stat_activity WHERE datname = '{name}' AND query LIKE '{pattern}'"),
        format!("SELECT id FROM information_schema.processlist WHERE db = '{name}' AND info LIKE '{pattern}'"),
    ));
    p.sql(&p.kind.pick(
        String::new(),
        format!("SELECT pg_terminate_backend({session})"),
        format!("KILL {session}"),
    ));
    assert_refused(p, "e", "is missing");
    assert_eq!(p.attempts("e", "attempt, status"), ["1|LOST", "2|FAILED"]);
    assert_eq!(ids_in(p, "ledger"), "1");
}

/// Its listener fails it after its commit.
fn a_sql_step_that_has_committed_needs_its_mark(p: &Project) {
    p.sql("CREATE TABLE ledger (id INTEGER)");
    p.tasks(
        "[tasks.post]\nkind = 'sql'\nsql = 'INSERT INTO ledger VALUES (1)'\n\
         [tasks.check]\nkind = 'command'\nshell = 'test ! -e seen || test -e mended; touch seen'",
    );
    let listeners = "<listeners><listener ref='check'/></listeners>";
    p.write("j.xml", jsl("j", &format!("<step id='a'>{listeners}<batchlet ref='post'/></step>")));
    p.rowcall(&["apply", "j.xml"]).ok();
    p.serve();
    assert_eq!(p.run("e", "j", ""), "FAILED");
    p.write("mended", "");
    p.sql("UPDATE bt_marks SET state = 'open'");
    assert_restart_refused(p, "e", "is behind");
    p.sql(DELETE);
    assert_restart_refused(p, "e", "is missing");
    assert_eq!(ids_in(p, "ledger"), "1");
}
