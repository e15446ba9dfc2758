//! A restart never inserts committed rows again unasked.

use rowcall::{Params, Registry};
use rowcall_testkit::{Process, Project, Signal, assert_mentions, on_databases, on_every_database};
use serde_json::json;

use crate::chunk_support::{GATE, Gate, LOAD, chunk, define, ids, ids_in};
use crate::job_support::{Jobs, jsl};

on_every_database!(
    a_half_done_load_is_not_written_again,
    an_undo_runs_once_with_the_earlier_keys_and_parameters,
    an_undo_covers_partitions_that_no_longer_exist,
    replaced_work_has_no_skipped_records,
);
on_databases!([sqlite]:
    every_interface_refuses_and_can_write_again,
    completed_loads_in_sub_maps_below_the_target_count,
    an_undo_that_is_added_later_counts_with_no_server_running,
    an_undo_that_fails_writes_nothing,
    an_undo_must_spare_the_rest_of_a_split,
    an_ancestor_undoes_only_if_it_runs,
    work_that_repeats_harmlessly_is_not_refused,
    a_finally_node_and_a_refresh_are_guarded_too,
    a_refresh_loses_no_count,
    a_jobs_chunk_step_is_guarded,
    a_jobs_writer_can_be_undone,
    faulty_declarations_are_refused,
    a_load_counts_as_cleared_only_once_the_step_has_run,
    each_branch_waits_for_its_own_clearing_step,
    an_undo_must_spare_other_steps_of_its_task,
    each_statement_must_spare_the_rest_of_a_split,
    an_event_fails_if_no_task_undoes_the_rows,
    write_again_holds_for_one_restart_and_forgets_no_rows,
);
on_databases!([postgres]: the_commit_record_tells_what_a_lost_attempt_wrote);

pub const SIX: &str = "1 2 3 4 5 6";
pub const BY_KEY: &str = "undo = 'delete from t where k = :rowcall_task_key'";

/// The keys that load `in.csv` two records at a time, and stamp each row.
pub fn stamped(keys: &str) -> String {
    let set = "{ kind = 'set', fields = { k = '{rowcall_task_key}', day = '{day}' } }";
    format!("{keys}\ncommit_every = 2\nprocessors = [{set}]\n{LOAD}")
}

/// Makes the table, and a file of six records whose fifth is bad.
pub fn prepare(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, k VARCHAR(40), day VARCHAR(10))");
    p.write("in.csv", ids(6).replace('5', "five"));
}

pub fn mend(p: &Project) {
    p.write("in.csv", ids(6));
}

#[track_caller]
pub fn restart(p: &Project, args: &[&str]) -> String {
    p.rowcall(&[&["restart", "e"], args].concat()).ok();
    p.ended("e")
}

#[track_caller]
fn dry_run(p: &Project, args: &[&str]) -> String {
    p.rowcall(&[&["restart", "e", "--dry-run"], args].concat()).ok()
}

fn a_half_done_load_is_not_written_again(p: &Project) {
    prepare(p);
    chunk(p, "LOAD", &stamped(""));
    p.serve();
    assert_eq!(p.run("e", "LOAD", "day=1"), "FAILED");
    mend(p);
    let refusal = p.order("e", "RESTART", "a", "");
    let ways = ["checkpoint", "[tasks.LOAD]", "`undo`", "`undone_by`", "--write-again"];
    assert_mentions(&refusal, &["a has committed 4 rows"]);
    assert_mentions(&refusal, &ways);
    assert_eq!(p.event("e", "status, execution"), "FAILED|1");

    assert_eq!((restart(p, &[]), ids_in(p, "t")), ("COMPLETED".into(), SIX.into()));
    let refusal = p.order("e", "RESTART", "a", "");
    assert!(refusal.contains("6 rows") && !refusal.contains("checkpoint"), "{refusal}");

    p.sql("INSERT INTO bt_commands (eventid, command, target, writeagain) VALUES ('e', 'RESTART', 'a', 1)");
    p.wait_for("SELECT status, execution FROM bt_eventsrunlog", "COMPLETED|3");
    assert_eq!(p.count("t"), 12);
    assert_mentions(&p.order("e", "RESTART", "a", ""), &["a has committed 6 rows"]);
}

fn every_interface_refuses_and_can_write_again(p: &Project) {
    prepare(p);
    mend(p);
    chunk(p, "LOAD", &stamped(""));
    p.serve();
    let (console, refusal) = (p.console(), "a has committed 6 rows");
    assert_eq!(p.run("e", "LOAD", "day=1"), "COMPLETED");
    assert_mentions(&p.rowcall(&["restart", "e", "a"]).exits(1), &[refusal]);
    assert_mentions(&p.rowcall(&["restart", "e", "a", "--dry-run"]).exits(1), &[refusal]);
    console.get("/api/events/e/restart-preview?target=a").refuses(409, refusal);
    let order = |command: &str, write_again: bool| {
        let order = json!({ "command": command, "target": "a", "write_again": write_again });
        console.post("/api/events/e/commands", order)
    };
    order("RESTART", false).refuses(409, refusal);
    order("SKIP", true).refuses(409, "only RESTART");
    assert_eq!(p.count("t"), 6);

    assert_mentions(&dry_run(p, &["a", "--write-again"]), &["writes 6 rows again"]);
    let preview = console.read("/api/events/e/restart-preview?target=a&write_again=true");
    assert_eq!(preview[0]["earlier_rows"], json!(["writes 6 rows again"]));
    order("RESTART", true).json(200);
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!((restart(p, &["a", "--write-again"]), p.count("t")), ("COMPLETED".into(), 18));
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &["RESTART a --write-again"]);
}

fn completed_loads_in_sub_maps_below_the_target_count(p: &Project) {
    prepare(p);
    mend(p);
    define(p, "LOAD", &stamped(""));
    let inner = p.map("inner");
    inner.step("load", "LOAD");
    inner.step("check", "NOOP").after("load");
    let map = p.map("m");
    map.step("first", "NOOP");
    map.submap("days", "inner").after("first").splitby("day");
    map.step("last", "NOOP").after("days");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1;2;3"), "COMPLETED");
    for (target, refusal) in [
        ("first", "days/load has committed 18 rows"),
        ("days[2]", "days[2]/load has committed 6 rows"),
        ("days[3]/load", "days[3]/load has committed 6 rows"),
    ] {
        assert_mentions(&p.order("e", "RESTART", target, ""), &[refusal]);
    }
    assert_eq!([restart(p, &["last"]), restart(p, &["days[1]/check"])], ["COMPLETED"; 2]);
    assert_mentions(&p.order("e", "RESTART", "days", ""), &["18 rows"]);
    assert_eq!(p.count("t"), 18);
}

fn an_undo_runs_once_with_the_earlier_keys_and_parameters(p: &Project) {
    prepare(p);
    p.sql("CREATE TABLE undone (ev VARCHAR(9), path VARCHAR(9), day VARCHAR(9))");
    let undo = "undo = '''delete from t where k = :rowcall_task_key and day = :day;\n\
                insert into undone values (:rowcall_event, :rowcall_path, :day)'''";
    define(p, "LOAD", &stamped(undo));
    p.map("m").step("a", "LOAD").set("maxattempts = 2, retrydelay = 0");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1"), "FAILED");
    assert_eq!(p.count("undone"), 0);
    assert_mentions(&dry_run(p, &["a"]), &["first undoes 4 rows"]);
    assert_eq!(restart(p, &["a", "-p", "day=2"]), "FAILED");
    mend(p);
    assert_eq!(restart(p, &["-p", "day=3", "--write-again"]), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM undone"), ["e|a|1"]);
    assert_eq!(p.rows("SELECT day FROM t ORDER BY id"), ["2", "2", "2", "2", "3", "3"]);

    assert_eq!(restart(p, &["a"]), "COMPLETED");
    assert_eq!(p.rows("SELECT day FROM undone ORDER BY day"), ["1", "2", "3"]);
    assert_eq!((ids_in(p, "t"), p.count("t WHERE day = '1'")), (SIX.into(), 6));
}

fn an_undo_covers_partitions_that_no_longer_exist(p: &Project) {
    prepare(p);
    p.sql("CREATE TABLE undone (id INTEGER)");
    p.write("in.csv", ids(40));
    let by_day = "undo = 'delete from t where day = :day; insert into undone values (1)'";
    for (name, undo) in [("key", BY_KEY), ("day", by_day)] {
        define(p, name, &stamped(&format!("partitions = '{{parts}}'\n{undo}")));
        let map = p.map(name);
        map.step("cut", &format!("{name}.cut"));
        map.step("load", name).after("cut").splitby("partition");
    }
    p.serve();
    for name in ["key", "day"] {
        assert_eq!(p.run(name, name, &format!("parts=4,day={name}")), "COMPLETED");
        assert_eq!(p.order(name, "RESTART", "cut", "parts=3"), "OK");
        assert_eq!(p.ended(name), "COMPLETED");
        let counts = format!("SELECT COUNT(*), COUNT(DISTINCT id) FROM t WHERE day = '{name}'");
        assert_eq!(p.text(&counts), "40|40");
    }
    assert_eq!(p.count("undone"), 1);
}

fn an_undo_that_is_added_later_counts_with_no_server_running(p: &Project) {
    prepare(p);
    chunk(p, "LOAD", &stamped(""));
    let run = || p.rowcall(&["run", "LOAD", "--event-id", "e", "-p", "day=1"]);
    run().exits(1);
    mend(p);
    assert_mentions(&p.rowcall(&["restart", "e", "a"]).exits(1), &["4 rows"]);
    p.tasks(BY_KEY);
    assert_mentions(&dry_run(p, &["a"]), &["first undoes 4 rows"]);
    p.rowcall(&["restart", "e", "a"]).ok();

    // A server that lacks the statement writes nothing.
    let with_undo = p.read("taskdefine.toml");
    p.write("taskdefine.toml", with_undo.replace(BY_KEY, ""));
    assert_mentions(&run().exits(1), &["has committed 4 rows", "--write-again"]);
    assert_eq!(ids_in(p, "t"), "1 2 3 4");
    p.write("taskdefine.toml", with_undo);
    run().ok();
    assert_eq!(ids_in(p, "t"), SIX);
}

fn an_undo_that_fails_writes_nothing(p: &Project) {
    prepare(p);
    mend(p);
    chunk(p, "LOAD", &stamped("undo = 'delete from t; insert into undone values (1)'"));
    p.serve();
    assert_eq!(p.run("e", "LOAD", "day=1"), "COMPLETED");
    assert_eq!((restart(p, &["a"]), ids_in(p, "t")), ("FAILED".into(), SIX.into()));
    assert_mentions(&p.event("e", "message"), &["undo: ", "undone"]);
    p.sql("CREATE TABLE undone (id INTEGER)");
    assert_eq!((restart(p, &["a"]), ids_in(p, "t")), ("COMPLETED".into(), SIX.into()));
    assert_eq!(p.count("undone"), 1);
}

fn an_undo_must_spare_the_rest_of_a_split(p: &Project) {
    prepare(p);
    mend(p);
    define(p, "ALL", &stamped("undo = 'delete from t'"));
    define(p, "DAY", &stamped("undo = 'delete from t where day = :day'"));
    p.map("all").step("a", "ALL").splitby("day");
    p.map("day").step("a", "DAY").splitby("day");
    p.serve();
    assert_eq!(p.run("e", "all", "day=1;2"), "COMPLETED");
    assert_eq!((restart(p, &["a[1]"]), p.count("t")), ("FAILED".into(), 12));
    assert_mentions(&p.event("e", "message"), &["only part of the split by day"]);
    assert_eq!((restart(p, &["a"]), p.count("t")), ("COMPLETED".into(), 12));

    assert_eq!(p.run("other", "day", "day=3;4"), "COMPLETED");
    p.obey("other", "RESTART", "a[4]");
    assert_eq!((p.ended("other"), p.count("t")), ("COMPLETED".into(), 24));
}

fn an_ancestor_undoes_only_if_it_runs(p: &Project) {
    prepare(p);
    mend(p);
    p.tasks("[tasks.CLEAR]\nkind = 'sql'\nsql = 'delete from t'");
    define(p, "LOAD", &stamped("undone_by = 'clear'"));
    p.map("inner").step("load", "LOAD");
    for (name, columns) in [("m", "rerun = 0"), ("careless", "rerun = 1")] {
        let map = p.map(name);
        map.step("clear", "CLEAR").set(columns);
        map.submap("sub", "inner").after("clear");
    }
    p.serve();
    assert_eq!(p.run("e", "m", "day=1"), "COMPLETED");
    assert_mentions(&p.order("e", "RESTART", "sub", ""), &["6 rows", "'clear', must be"]);
    assert_mentions(&dry_run(p, &["clear"]), &["sub/load: 6 rows undone by clear"]);
    assert_eq!((restart(p, &["clear"]), ids_in(p, "t")), ("COMPLETED".into(), SIX.into()));

    assert_eq!(p.run("careless", "careless", "day=1"), "COMPLETED");
    assert_mentions(&p.order("careless", "RESTART", "clear", ""), &["6 rows", "ignore"]);
}

fn work_that_repeats_harmlessly_is_not_refused(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    p.write("in.csv", ids(6));
    p.write("none.csv", ids(0));
    let by_sql = LOAD.replace("'table', table = 't'", "'sql', sql = 'replace into t values (:id)'");
    let cases = [
        ("upsert", LOAD.replace("'t'", "'t', mode = 'upsert'")),
        ("file", LOAD.replace("'table', table = 't'", "'csv', path = 'out.csv'")),
        ("empty", LOAD.replace("in.csv", "none.csv")),
        ("declared", format!("idempotent = true\n{by_sql}")),
        ("undeclared", by_sql),
    ];
    cases.iter().for_each(|(name, keys)| chunk(p, name, keys));
    p.serve();
    for (name, _) in cases {
        assert_eq!(p.run(name, name, ""), "COMPLETED");
        assert_eq!(p.order(name, "RESTART", "a", "") == "OK", name != "undeclared", "{name}");
        assert_eq!((p.ended(name), ids_in(p, "t")), ("COMPLETED".into(), SIX.into()));
    }
}

fn a_finally_node_and_a_refresh_are_guarded_too(p: &Project) {
    prepare(p);
    define(p, "LOAD", &stamped(""));
    let (map, closing) = (p.map("m"), p.map("closing"));
    let step = map.step("a", "LOAD");
    closing.step("a", "WORK");
    closing.finally(1, "LOAD");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1"), "FAILED");
    mend(p);
    step.splitby("day");
    assert_mentions(&p.rowcall(&["restart", "e", "--refresh"]).exits(1), &["committed 4 rows"]);
    p.obey("e", "REFRESH", "");
    assert_mentions(&p.order("e", "RESTART", "", ""), &["a has committed 4 rows"]);

    p.fail("f/a");
    assert_eq!(p.run("f", "closing", "day=1"), "FAILED");
    assert_mentions(&p.order("f", "RESTART", "", ""), &["finally/1 has committed 6 rows"]);
}

fn a_refresh_loses_no_count(p: &Project) {
    prepare(p);
    define(p, "LOAD", &stamped(BY_KEY));
    p.map("renamed").step("a", "LOAD");
    p.map("inner").step("a", "LOAD");
    let map = p.map("m");
    let (flat, nested) = (map.step("flat", "LOAD"), map.submap("nested", "inner"));
    flat.splitby("day");
    nested.splitby("day").after("flat");
    map.step("last", "WORK").after("nested");
    p.serve();
    assert_eq!(p.run("renamed", "renamed", "day=1"), "FAILED");
    p.sql("UPDATE bt_treenodemaprela SET relaid = 'b' WHERE nodemapid = 'renamed'; DELETE FROM t");
    let refusal = p.rowcall(&["restart", "renamed", "--refresh"]).exits(1);
    assert_mentions(&refusal, &["a has committed 4 rows", "--write-again"]);

    // Steps that have completed are split by something else from now on.
    mend(p);
    p.fail("e/last");
    assert_eq!((p.run("e", "m", "day=1;2,one=1"), p.count("t")), ("FAILED".into(), 24));
    p.mend("e/last");
    flat.splitby("one");
    nested.splitby("one");
    assert_eq!((restart(p, &["--refresh"]), p.count("t")), ("COMPLETED".into(), 24));
    assert_eq!((restart(p, &["flat"]), p.count("t")), ("COMPLETED".into(), 12));
}

/// Stops the server after it has committed four rows of the event, of which it has told nobody.
fn lose_after_four_rows(p: &Project, eventid: &str, lose: impl Fn(&Process)) {
    let (server, gate) = (p.taskserver(eventid), Gate::at(p, 5));
    p.submit(eventid, "LOAD", "");
    p.wait_for("SELECT COUNT(*) FROM t", "4");
    lose(&server);
    p.wait_for("SELECT COUNT(*) FROM bt_running", "0");
    gate.open();
}

fn the_commit_record_tells_what_a_lost_attempt_wrote(p: &Project) {
    p.choose_own_transport();
    p.settings("lease = '2s'");
    prepare(p);
    mend(p);
    chunk(p, "LOAD", &format!("commit_every = 2\nprocessors = [{GATE}]\n{LOAD}"));
    p.controller();
    lose_after_four_rows(p, "settled", Process::kill);
    p.obey("settled", "STOP", "");
    let server = p.taskserver("settler");
    assert_eq!(p.ended("settled"), "STOPPED");
    assert_mentions(&p.order("settled", "RESTART", "a", ""), &["a has committed 4 rows"]);
    server.terminate();

    // A second skip does not wait for the commit record, so the new task has to read it.
    p.sql("DELETE FROM t");
    lose_after_four_rows(p, "e", |server| server.signal(Signal::SIGSTOP));
    p.wait_for("SELECT COUNT(*) FROM bt_tasksrunlog WHERE eventid = 'e'", "1");
    while p.order("e", "SKIP", "a", "") == "OK" {}
    assert_eq!(p.ended("e"), "COMPLETED");
    p.taskserver("next");
    assert_eq!((restart(p, &["a"]), p.count("t")), ("FAILED".into(), 4));
    assert_mentions(&p.event("e", "message"), &["has committed 4 rows", "--write-again"]);
    assert_eq!((restart(p, &["--write-again"]), p.count("t")), ("COMPLETED".into(), 10));
}

/// A job whose step `load` runs in every execution, between `clear` and a step that fails as asked.
fn job(p: &Project, writer_keys: &str) -> String {
    prepare(p);
    mend(p);
    p.tasks(&format!(
        "[tasks.CLEAR]\nkind = 'sql'\nsql = 'delete from t where day is not null'\n\
         [readers.in]\nkind = 'csv'\npath = 'in.csv'\n\
         [processors.stamp]\nkind = 'set'\nfields = {{ k = '{{rowcall_task_key}}' }}\n\
         [writers.out]\nkind = 'table'\ntable = 't'\n{writer_keys}\n\
         [writers.cleared]\nkind = 'sql'\nundone_by = 'clear'\n\
         sql = \"insert into t values (:id, :k, 'cleared')\""
    ));
    let always = "allow-start-if-complete='true'";
    let chunk = "<chunk><reader ref='in'/><processor ref='stamp'/><writer ref='out'/></chunk>";
    format!(
        "<step id='clear' next='load' {always}><batchlet ref='CLEAR'/></step>\
         <step id='load' next='last' {always}>{chunk}</step>\
         <step id='last'><batchlet ref='WORK'/></step>"
    )
}

fn a_jobs_chunk_step_is_guarded(p: &Project) {
    let body = job(p, "");
    let jobs = Jobs::with(p, Registry::default());
    p.write("j.xml", jsl("j", &body));
    p.rowcall(&["apply", "j.xml"]).ok();
    p.fail("e/last");
    assert_eq!(p.run("e", "j", ""), "FAILED");
    let (rig, none) = (&jobs.rig, &Params::new());
    let id = &rowcall::job::ExecutionId { instance: "e".into(), number: 1 };
    let refusal = rig.ask(rig.operator.restart(id, none)).expect_err("a refusal").to_string();
    assert_mentions(&refusal, &["load has committed 6 rows", "[writers.out]"]);
    p.mend("e/last");
    rig.get(rig.operator.restart_writing_again(id, none));
    assert_eq!((p.ended("e"), p.count("t")), ("COMPLETED".into(), 12));
    assert_mentions(&p.order("e", "RESTART", "load", ""), &["load has committed 6 rows"]);
}

fn a_jobs_writer_can_be_undone(p: &Project) {
    let body = job(p, BY_KEY);
    p.serve();
    for (name, rows) in [("out", 6), ("cleared", 12)] {
        p.write("j.xml", jsl(name, &body.replace("'out'", &format!("'{name}'"))));
        p.rowcall(&["apply", "j.xml"]).ok();
        p.fail(&format!("{name}/last"));
        assert_eq!(p.run(name, name, ""), "FAILED");
        p.mend(&format!("{name}/last"));
        p.obey(name, "RESTART", "");
        assert_eq!((p.ended(name), p.count("t")), ("COMPLETED".into(), rows));
        assert_eq!(
            p.count(&format!("bt_tasksrunlog WHERE eventid = '{name}' AND path = 'load'")),
            2
        );
    }
}

fn faulty_declarations_are_refused(p: &Project) {
    define(p, "BOTH", &format!("{BY_KEY}\nundone_by = 'clear'\n{LOAD}"));
    define(p, "DDL", &format!("undo = 'drop table t'\n{LOAD}"));
    let to_file = LOAD.replace("'table', table = 't'", "'csv', path = 'out.csv'");
    define(p, "FILE", &format!("{BY_KEY}\n{to_file}"));
    let faults = p.rowcall(&["check", "taskdefine.toml"]).exits(1);
    assert_mentions(&faults, &["only one of undo", "undo takes only DELETE", "table or sql"]);
}

fn a_load_counts_as_cleared_only_once_the_step_has_run(p: &Project) {
    prepare(p);
    mend(p);
    p.sql("CREATE TABLE other (id INTEGER)");
    p.tasks("[tasks.CLEAR]\nkind = 'sql'\nsql = 'delete from t; delete from other'");
    define(p, "LOAD", &stamped("undone_by = 'clear'"));
    let map = p.map("m");
    map.step("first", "NOOP");
    map.step("clear", "CLEAR").after("first").splitby("part");
    map.step("a", "LOAD").after("clear");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1,part=x"), "COMPLETED");
    assert_mentions(&p.order("e", "RESTART", "clear", "part="), &["6 rows", "value of 'part'"]);

    // A step that has failed may go on, but not be skipped.
    p.sql("DROP TABLE other");
    assert_eq!(restart(p, &["clear", "-p", "part=x"]), "FAILED");
    p.sql("CREATE TABLE other (id INTEGER)");
    assert_eq!((restart(p, &[]), p.count("t")), ("COMPLETED".into(), 6));
    p.sql("DROP TABLE other");
    assert_eq!(restart(p, &["clear", "-p", "part=x"]), "FAILED");
    p.obey("e", "SKIP", "clear");
    assert_mentions(&p.order("e", "RESTART", "", ""), &["a has committed 6 rows"]);
}

fn each_branch_waits_for_its_own_clearing_step(p: &Project) {
    prepare(p);
    mend(p);
    p.tasks("[tasks.CLEAR]\nkind = 'sql'\nsql = 'delete from t where day = :day'");
    define(p, "LOAD", &stamped("undone_by = 'CLEAR'"));
    let inner = p.map("inner");
    inner.step("first", "WORK");
    inner.step("clear", "CLEAR").after("first");
    inner.step("load", "LOAD").after("clear");
    p.map("m").submap("days", "inner").splitby("day");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1;2;3"), "COMPLETED");
    for target in ["days", "days[2]", "days[3]/clear"] {
        assert_eq!((restart(p, &[target]), p.count("t")), ("COMPLETED".into(), 18));
    }
    let refusal = p.order("e", "RESTART", "days", "day=1;2");
    assert_mentions(&refusal, &["days[3]/load has committed 6 rows", "value of 'day'"]);
}

fn an_undo_must_spare_other_steps_of_its_task(p: &Project) {
    prepare(p);
    mend(p);
    define(p, "LOAD", &stamped("undo = 'delete from t where day = :day'"));
    for (name, day) in [("same", 1), ("different", 2)] {
        let map = p.map(name);
        map.step("a", "LOAD").set("params = 'day=1'");
        map.step("b", "LOAD").after("a").set(&format!("params = 'day={day}'"));
    }
    p.serve();
    assert_eq!(p.run("e", "same", ""), "COMPLETED");
    for (target, other) in [("b", "the step a loads"), ("a", "the step b loads")] {
        assert_eq!((restart(p, &[target]), p.count("t")), ("FAILED".into(), 12));
        assert_mentions(&p.event("e", "message"), &[other, ":rowcall_path"]);
    }
    p.sql("DELETE FROM t");
    assert_eq!(p.run("f", "different", ""), "COMPLETED");
    p.obey("f", "RESTART", "a");
    assert_eq!((p.ended("f"), p.count("t")), ("COMPLETED".into(), 12));
}

fn each_statement_must_spare_the_rest_of_a_split(p: &Project) {
    prepare(p);
    mend(p);
    define(p, "LOAD", &stamped("undo = 'delete from t; delete from t where day = :day'"));
    p.map("m").step("a", "LOAD").splitby("day");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1;2"), "COMPLETED");
    assert_eq!((restart(p, &["a[1]"]), p.count("t")), ("FAILED".into(), 12));
    assert_mentions(&p.event("e", "message"), &["have each statement use"]);
}

fn an_event_fails_if_no_task_undoes_the_rows(p: &Project) {
    prepare(p);
    mend(p);
    define(p, "LOAD", &stamped(BY_KEY));
    let map = p.map("m");
    map.step("first", "NOOP");
    map.step("a", "LOAD").after("first").splitby("day").runif("go=1");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1;2,go=1"), "COMPLETED");
    for args in [&["first", "-p", "day="][..], &["first", "-p", "go=0"], &[]] {
        assert_eq!(restart(p, args), "FAILED");
        assert_mentions(&p.event("e", "message"), &["a has committed 12 rows", "--write-again"]);
    }
    assert_eq!((restart(p, &["--write-again"]), p.count("t")), ("COMPLETED".into(), 12));
    assert_eq!((restart(p, &["first", "-p", "day=3"]), p.count("t")), ("COMPLETED".into(), 6));
}

fn write_again_holds_for_one_restart_and_forgets_no_rows(p: &Project) {
    prepare(p);
    mend(p);
    define(p, "LOAD", &stamped(""));
    let map = p.map("m");
    map.step("first", "WORK");
    map.step("a", "LOAD").after("first").splitby("day");
    let servers = p.serve();
    assert_eq!(p.run("e", "m", "day=1;2"), "COMPLETED");
    p.fail("e/first");
    assert_eq!(restart(p, &["first", "--write-again"]), "FAILED");
    p.mend("e/first");
    assert_mentions(&p.order("e", "RESTART", "first", ""), &["a has committed 12 rows"]);
    assert_eq!((restart(p, &["--write-again"]), p.count("t")), ("COMPLETED".into(), 24));

    for server in servers.iter().rev() {
        server.terminate();
    }
    let tasks = p.read("taskdefine.toml");
    p.write(
        "taskdefine.toml",
        tasks.replace("commit_every = 2", &format!("commit_every = 2\n{BY_KEY}")),
    );
    let run = |target| {
        p.rowcall(&["restart", "e", target]).ok();
        p.rowcall(&["run", "m", "--event-id", "e", "-p", "day=1;2"]).ok();
        p.count("t")
    };
    assert_eq!([run("a[1]"), run("a")], [18, 12]);
}

fn replaced_work_has_no_skipped_records(p: &Project) {
    prepare(p);
    chunk(p, "LOAD", &stamped("skip_limit = 1"));
    p.serve();
    let listed = || p.rowcall(&["skipped", "e", "--records"]).ok().matches("five").count();
    assert_eq!((p.run("e", "LOAD", "day=1"), listed()), ("COMPLETED".into(), 1));
    assert_eq!((restart(p, &["a", "--write-again"]), listed()), ("COMPLETED".into(), 1));
    mend(p);
    assert_eq!((restart(p, &["a", "--write-again"]), listed()), ("COMPLETED".into(), 0));
}
