//! Going on with an event that has ended.

use rowcall_testkit::{Project, Signal, assert_mentions, on_every_database};

on_every_database!(
    finished_tasks_stay_finished,
    finished_branches_stay_finished,
    a_target_and_all_after_it_are_new_work,
    a_target_may_be_one_task_or_lie_in_one_branch,
    refresh_brings_todays_definitions,
    a_dry_run_tells_and_changes_nothing,
    run_goes_on_after_a_failure_an_interrupt_and_a_crash,
);

/// `extract`, `load` and `report` in a chain, after `aside`, which leaves no trace.
fn pipeline(p: &Project) {
    let map = p.map("m");
    map.step("aside", "NOOP");
    map.step("extract", "WORK").after("aside");
    map.step("load", "WORK").after("extract");
    map.step("report", "WORK").after("load");
}

fn finished_tasks_stay_finished(p: &Project) {
    p.map("m").step("a", "WORK").splitby("item");
    p.settings("taskserver.capacity = 1");
    p.fail("e/a:2");
    p.serve();
    assert_eq!(p.run("e", "m", "item=1..3"), "FAILED");
    let status = p.rowcall(&["status", "e"]).stdout;
    assert_mentions(&status, &["a[2]", "e/a:2 was told to fail", "rowcall restart e"]);
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "FAILED");

    p.mend("e/a:2");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.event("e", "execution"), "3");
    assert_eq!(p.nodes("e", "status, total, done, failed"), ["COMPLETED|3|3|0"]);
    assert_eq!(p.started(), ["e/a:1", "e/a:2", "e/a:2", "e/a:2", "e/a:3"]);
    assert_eq!(
        p.rows(
            "SELECT execution, attempt FROM bt_tasksrunlog WHERE splitkey = '2' ORDER BY attempt"
        ),
        ["1|1", "2|2", "3|3"]
    );
}

fn branches(p: &Project) {
    let inner = p.map("inner");
    inner.step("x", "WORK");
    inner.step("y", "WORK").after("x");
    let map = p.map("m");
    map.submap("s", "inner").splitby("n");
    map.step("t", "WORK").after("s").splitby("item");
    map.step("z", "WORK").after("t");
}

fn finished_branches_stay_finished(p: &Project) {
    branches(p);
    let hold = p.hold("e/s[2]/y");
    p.fail("e/s[2]/y");
    p.serve();
    p.submit("e", "m", "n=1;2,item=");
    p.wait_for_node("e", "s[1]/y", "COMPLETED");
    hold.release();
    assert_eq!(p.ended("e"), "FAILED");

    p.mend("e/s[2]/y");
    p.write("trace", "");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/s[2]/y", "e/z"]);
}

fn a_target_and_all_after_it_are_new_work(p: &Project) {
    p.sql("CREATE TABLE ledger (entry VARCHAR(20))");
    p.tasks(
        r#"
[tasks.POST]
kind = "sql"
sql = "insert into ledger values (:entry)"
idempotent = true

[tasks.KEY]
kind = "command"
shell = 'echo "$ROWCALL_TASK_KEY" >> keys; [ "$ROWCALL_ATTEMPT" != 1 ]'
"#,
    );
    let map = p.map("m");
    map.step("before", "WORK");
    map.step("post", "POST").after("before");
    map.step("key", "KEY").after("post");
    map.step("beside", "WORK").after("before");
    p.serve();
    assert_eq!(p.run("e", "m", "entry=first"), "FAILED");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.order("e", "RESTART", "post", "entry=second"), "OK");
    assert_eq!(p.ended("e"), "COMPLETED");

    assert_eq!(p.rows("SELECT entry FROM ledger ORDER BY entry"), ["first", "second"]);
    assert_eq!(p.started(), ["e/before", "e/beside"]);
    let keys = p.read("keys");
    let keys: Vec<_> = keys.lines().collect();
    assert!(keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

fn a_target_may_be_one_task_or_lie_in_one_branch(p: &Project) {
    branches(p);
    p.serve();
    assert_eq!(p.run("e", "m", "n=1;2,item=p;q"), "COMPLETED");
    for (target, again) in [
        ("t[q]", &["e/t:q", "e/z:p;q"][..]),
        ("s[2]/y", &["e/s[2]/y:p;q", "e/t:p", "e/t:q", "e/z:p;q"]),
    ] {
        p.write("trace", "");
        p.obey("e", "RESTART", target);
        assert_eq!(p.ended("e"), "COMPLETED");
        assert_eq!(p.started(), again);
    }
}

fn refresh_brings_todays_definitions(p: &Project) {
    pipeline(p);
    p.serve();
    for id in ["rows", "line"] {
        p.fail(&format!("{id}/load"));
        assert_eq!(p.run(id, "m", ""), "FAILED");
    }
    p.sql(
        "UPDATE bt_nodes SET name = 'NOOP' WHERE nodeid = 'm.load';
         INSERT INTO bt_treenodemaprela (nodemapid, relaid, parentids, sourceid)
         VALUES ('m', 'added', 'report', 'm.report')",
    );
    p.obey("rows", "RESTART", "");
    assert_eq!(p.ended("rows"), "FAILED");

    p.write("trace", "");
    p.obey("rows", "REFRESH", "");
    assert_eq!(p.event("rows", "status"), "FAILED");
    p.obey("rows", "RESTART", "");
    assert_eq!(p.ended("rows"), "COMPLETED");
    p.rowcall(&["restart", "line", "--refresh"]).ok();
    assert_eq!(p.ended("line"), "COMPLETED");
    assert_eq!(p.starts(), ["rows/report", "rows/added", "line/report", "line/added"]);
}

fn a_dry_run_tells_and_changes_nothing(p: &Project) {
    pipeline(p);
    p.fail("e/load");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    let plain = p.rowcall(&["restart", "e", "--dry-run"]).ok();
    assert!(
        plain.contains("load") && plain.contains("report") && !plain.contains("extract"),
        "{plain}"
    );
    let aimed = p.rowcall(&["restart", "e", "extract", "--dry-run"]).ok();
    assert!(
        aimed.contains("extract") && aimed.contains("report") && !aimed.contains("aside"),
        "{aimed}"
    );
    p.let_others_pass();
    assert_eq!(p.event("e", "status, execution"), "FAILED|1");
    assert_eq!(p.count("bt_commands"), 0);
}

fn run_goes_on_after_a_failure_an_interrupt_and_a_crash(p: &Project) {
    pipeline(p);
    p.settings("lease = '3s'");
    p.sql("UPDATE bt_nodes SET maxattempts = 2, retrydelay = 0 WHERE nodeid = 'm.report'");
    let run = || p.start(&["run", "m", "--event-id", "e"]);
    let (load, report) = (p.hold("e/load"), p.hold("e/report"));
    p.fail("e/extract");
    run().wait().exits(1);
    p.mend("e/extract");

    let interrupted = run();
    p.wait_for_start("e/load");
    interrupted.signal(Signal::SIGINT);
    assert_ne!(interrupted.wait().code, 0);
    assert_eq!(p.count("bt_running"), 0);
    load.release();

    let crashed = run();
    p.wait_for_start("e/report");
    crashed.kill();
    let last = run();
    p.wait_for_starts(6);
    report.release();
    last.wait().ok();
    assert_eq!(p.starts(), ["e/extract", "e/extract", "e/load", "e/load", "e/report", "e/report"]);
}
