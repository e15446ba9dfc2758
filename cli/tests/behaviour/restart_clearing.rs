//! What removes a load's rows removes all of them and no others, and rows that stay are counted.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{chunk, define, ids};
use crate::job_support::jsl;
use crate::restart_loads::{mend, prepare, restart, stamped};

on_every_database!(an_undo_deletes_no_rows_of_other_tasks);
on_databases!([sqlite]:
    a_clearing_step_needs_the_values_that_it_uses,
    a_clearing_step_needs_all_split_values,
    a_clearing_step_is_checked_when_its_outputs_are_known,
    a_clearing_sub_map_must_run_whole,
    a_jobs_clearing_step_needs_the_same_parameters,
    the_rows_of_a_skipped_or_ignored_load_are_counted,
    a_half_done_load_goes_on_only_with_the_values_of_its_rows,
    a_half_done_load_goes_on_only_in_its_table,
);

const BY_DAY: &str = "[tasks.CLEAR]\nkind = 'sql'\nsql = 'delete from t where day = :day'";

/// Defines `CLEAR`, and a `LOAD` of six records that the step `clear` undoes.
fn cleared_load(p: &Project) {
    prepare(p);
    mend(p);
    p.tasks(BY_DAY);
    define(p, "LOAD", &stamped("undone_by = 'clear'").replace("in.csv", "{file}.csv"));
}

#[track_caller]
fn assert_completes(p: &Project, args: &[&str], rows: &str) {
    assert_eq!(restart(p, args), "COMPLETED");
    assert_eq!(p.text("SELECT COUNT(*) FROM t"), rows);
}

fn a_clearing_step_needs_the_values_that_it_uses(p: &Project) {
    cleared_load(p);
    p.write("other.csv", ids(3));
    for (name, task) in [("m", "CLEAR"), ("opaque", "WORK")] {
        let map = p.map(name);
        map.step("clear", task);
        map.step("a", "LOAD").after("clear");
    }
    p.serve();
    assert_eq!(p.run("e", "m", "day=1,file=in"), "COMPLETED");
    let refusal = p.order("e", "RESTART", "clear", "day=2");
    assert_mentions(&refusal, &["a has committed 6 rows", "value of 'day'", "--write-again"]);
    assert_completes(p, &["clear", "-p", "file=other"], "3");

    // An amendment ends with the event, so the next restart would clear the wrong day.
    assert_completes(p, &["clear", "-p", "day=2", "--write-again"], "9");
    assert_mentions(&p.order("e", "RESTART", "clear", ""), &["6 rows", "value of 'day'"]);

    assert_eq!(p.run("f", "opaque", "day=3,file=in"), "COMPLETED");
    assert_mentions(&p.order("f", "RESTART", "clear", "file=other"), &["value of 'file'"]);
    assert_eq!(p.order("f", "RESTART", "clear", ""), "OK");
}

fn a_clearing_step_needs_all_split_values(p: &Project) {
    cleared_load(p);
    let map = p.map("m");
    map.step("clear", "CLEAR").splitby("day");
    map.step("a", "LOAD").after("clear").splitby("day");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1;2,file=in"), "COMPLETED");
    assert_mentions(&p.order("e", "RESTART", "clear", "day=1"), &["12 rows", "value of 'day'"]);
    assert_completes(p, &["clear", "-p", "day=1..3"], "18");
}

fn a_clearing_step_is_checked_when_its_outputs_are_known(p: &Project) {
    cleared_load(p);
    p.sql("CREATE TABLE today (day INTEGER); INSERT INTO today VALUES (1)");
    p.tasks("[tasks.TODAY]\nkind = 'sql'\nsql = 'select day from today'");
    let map = p.map("m");
    map.step("first", "TODAY");
    map.step("clear", "CLEAR").after("first");
    map.step("a", "LOAD").after("clear");
    p.serve();
    assert_eq!(p.run("e", "m", "day=0,file=in"), "COMPLETED");
    assert_completes(p, &["first"], "6");
    p.sql("UPDATE today SET day = 2");
    assert_eq!((restart(p, &["first"]), p.count("t")), ("FAILED".into(), 6));
    assert_mentions(&p.event("e", "message"), &["6 rows", "'clear', has not run", "--write-again"]);
    assert_completes(p, &["clear", "-p", "day=1"], "6");
}

fn a_clearing_sub_map_must_run_whole(p: &Project) {
    cleared_load(p);
    let (inner, outer, map) = (p.map("inner"), p.map("outer"), p.map("m"));
    inner.step("delete", "CLEAR").runif("go=1");
    outer.submap("nested", "inner");
    map.submap("clear", "outer");
    map.step("a", "LOAD").after("clear");
    p.serve();
    assert_eq!(p.run("e", "m", "day=1,file=in,go=1"), "COMPLETED");
    assert_eq!((restart(p, &["clear", "-p", "go=0"]), p.count("t")), ("FAILED".into(), 6));
    assert_mentions(&p.event("e", "message"), &["6 rows", "'clear', has not run whole"]);
    assert_completes(p, &["clear", "-p", "go=1"], "6");
}

fn a_jobs_clearing_step_needs_the_same_parameters(p: &Project) {
    prepare(p);
    mend(p);
    p.tasks(
        "[tasks.CLEAR]\nkind = 'sql'\nsql = 'delete from t'\n\
         [readers.in]\nkind = 'csv'\npath = 'in.csv'\n\
         [writers.out]\nkind = 'table'\ntable = 't'\nundone_by = 'clear'",
    );
    let steps = "<step id='clear' next='load'><batchlet ref='CLEAR'/></step>\
                 <step id='load'><chunk><reader ref='in'/><writer ref='out'/></chunk></step>";
    p.write("j.xml", jsl("j", steps));
    p.rowcall(&["apply", "j.xml"]).ok();
    p.serve();
    assert_eq!(p.run("e", "j", "day=1"), "COMPLETED");
    assert_mentions(&p.order("e", "RESTART", "clear", "day=2"), &["6 rows", "value of 'day'"]);
    assert_completes(p, &["clear"], "6");
}

fn an_undo_deletes_no_rows_of_other_tasks(p: &Project) {
    prepare(p);
    mend(p);
    define(p, "WIDE", &stamped("undo = 'delete from t where day = :day'"));
    let twice = "undo = 'delete from t where day is null'\nreader = { kind = 'csv', path = 'in.csv' }\n\
                 writer = { kind = 'sql', sql = 'insert into t (id) values (:id), (:id)' }";
    define(p, "NARROW", twice);
    define(p, "OTHER", &stamped(""));
    let map = p.map("m");
    for (step, task) in [("wide", "WIDE"), ("narrow", "NARROW"), ("other", "OTHER")] {
        map.step(step, task);
    }
    p.serve();
    assert_eq!(p.run("e", "m", "day=1"), "COMPLETED");
    assert_completes(p, &["narrow"], "24");
    assert_eq!((restart(p, &["wide"]), p.count("t")), ("FAILED".into(), 24));
    assert_mentions(&p.event("e", "message"), &["would delete 12 rows", "written only 6"]);
}

fn the_rows_of_a_skipped_or_ignored_load_are_counted(p: &Project) {
    prepare(p);
    chunk(p, "LOAD", &stamped(""));
    p.map("inner").step("a", "LOAD").set("rerun = 1");
    p.map("m").submap("days", "inner").splitby("day");
    p.serve();
    let status = |eventid| p.rowcall(&["status", eventid]).ok();
    assert_eq!(p.run("e", "LOAD", "day=1"), "FAILED");
    let left = "a is unfinished, and leaves 4 rows behind";
    assert!(!status("e").contains("behind"));
    assert_mentions(&p.rowcall(&["skip", "e", "a"]).ok(), &[left]);
    assert_eq!(restart(p, &[]), "COMPLETED");
    assert_mentions(&status("e"), &[left]);
    assert_mentions(&p.rowcall(&["status", "e", "--json"]).ok(), &["it leaves 4 rows behind"]);

    assert_eq!(p.run("f", "m", "day=1;2"), "COMPLETED");
    assert_mentions(&status("f"), &["days is unfinished, and leaves 8 rows behind"]);
}

fn a_half_done_load_goes_on_only_with_the_values_of_its_rows(p: &Project) {
    prepare(p);
    chunk(p, "LOAD", &stamped("skip_limit = '{skips}'"));
    p.map("held").step("a", "LOAD").set("rerun = 3");
    p.serve();
    let refused = ["a has committed 4 rows with another value of 'day'", "the target 'a'"];
    assert_eq!(p.run("e", "LOAD", "day=1,skips=0"), "FAILED");
    assert_mentions(&p.order("e", "RESTART", "", "day=2"), &refused);
    assert_completes(p, &["-p", "skips=1", "-p", "day=1"], "5");

    p.submit("f", "held", "day=1,skips=0");
    p.wait_for_node("f", "a", "HELD");
    assert_mentions(&p.order("f", "RETRY", "a", "day=2"), &refused);
    assert_eq!(p.order("f", "RETRY", "a", "skips=1"), "OK");
    assert_eq!((p.ended("f"), p.count("t WHERE day = '1'")), ("COMPLETED".into(), 10));
}

fn a_half_done_load_goes_on_only_in_its_table(p: &Project) {
    prepare(p);
    chunk(p, "LOAD", &stamped(""));
    let run = || p.rowcall(&["run", "LOAD", "--event-id", "e", "-p", "day=1"]);
    run().exits(1);
    mend(p);
    p.sql("ALTER TABLE t RENAME TO renamed");
    p.write("taskdefine.toml", p.read("taskdefine.toml").replace("'t'", "'renamed'"));
    assert_mentions(&run().exits(1), &["a has committed 4 rows with another value of `table`"]);
    p.rowcall(&["restart", "e", "--write-again"]).ok();
    run().ok();
    assert_eq!(p.count("renamed"), 6);
}
