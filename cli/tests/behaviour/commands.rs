//! An operator's commands to an event that has not ended, as rows and from the command line.

use rowcall_testkit::{Project, assert_mentions, on_every_database};

on_every_database!(
    suspend_starts_nothing_new_until_resume,
    stop_ends_running_tasks_and_runs_finally,
    kill_is_a_failed_attempt_of_its_target_alone,
    retry_runs_the_held_task_with_amended_parameters,
    skip_counts_a_waiting_node_as_done,
    commands_reach_an_event_that_is_not_yet_taken,
    a_misfit_gets_its_reason_and_changes_nothing,
    the_command_line_inserts_the_same_rows,
    with_no_controller_a_command_applies_itself,
);

fn chain(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "WORK").after("a");
    map.finally(1, "WORK");
}

fn suspend_starts_nothing_new_until_resume(p: &Project) {
    chain(p);
    p.sql("UPDATE bt_treenodemaprela SET splitby = 'n' WHERE relaid = 'a'");
    p.settings("taskserver.capacity = 1");
    let hold = p.hold("e/a");
    let [controller, _] = p.serve();
    p.submit("e", "m", "n=1..3");
    p.wait_for_starts(1);
    p.obey("e", "SUSPEND", "");
    assert_eq!(p.event("e", "status"), "SUSPENDED");
    hold.release();
    p.wait_for("SELECT status FROM bt_tasksrunlog", "COMPLETED");
    controller.terminate().ok();
    p.controller();
    p.let_others_pass();
    assert_eq!(p.starts(), ["e/a"]);

    p.obey("e", "RESUME", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/a", "e/a", "e/b", "e/finally/1"]);
}

fn stop_ends_running_tasks_and_runs_finally(p: &Project) {
    chain(p);
    let hold = p.hold("e/a");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    p.obey("e", "SUSPEND", "");
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    assert_eq!(p.nodes("e", "path, status"), ["a|STOPPED", "finally/1|COMPLETED"]);
    assert_eq!(p.attempts("e", "path, status"), ["a|STOPPED", "finally/1|COMPLETED"]);
    assert_eq!(p.trace(), ["start e/a", "start e/finally/1", "end e/finally/1"]);

    hold.release();
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts()[2..], ["e/a", "e/b", "e/finally/1"]);
}

fn kill_is_a_failed_attempt_of_its_target_alone(p: &Project) {
    p.map("m").step("a", "WORK").splitby("item").set("maxattempts = 2, retrydelay = 0, rerun = 3");
    let _forever = p.hold("e/a");
    p.serve();
    p.submit("e", "m", "item=216;217");
    p.wait_for_starts(2);
    p.obey("e", "KILL", "a[217]");
    p.wait_for("SELECT splitkey, attempt FROM bt_running ORDER BY splitkey", "216|1\n217|2");

    p.obey("e", "KILL", "a");
    p.wait_for("SELECT splitkey, attempt FROM bt_running", "216|2");
    p.wait_for("SELECT failed FROM bt_nodesrunlog", "1");
    assert_eq!(p.attempts("e", "splitkey, attempt"), ["216|1", "217|1", "217|2"]);
    assert_eq!(p.count("bt_tasksrunlog WHERE status = 'COMPLETED'"), 0);
}

fn retry_runs_the_held_task_with_amended_parameters(p: &Project) {
    p.tasks("[tasks.CHECK]\nkind = 'command'\nrun = ['test', '{n}', '-le', '{limit}']");
    p.map("m").step("a", "CHECK").splitby("n").set("rerun = 3");
    p.serve();
    p.submit("e", "m", "n=1..4,limit=1");
    p.wait_for("SELECT status, done, failed FROM bt_nodesrunlog", "HELD|1|3");

    assert_eq!(p.order("e", "RETRY", "a[3]", "limit=3"), "OK");
    p.wait_for("SELECT status, done, failed FROM bt_nodesrunlog", "HELD|2|2");
    p.obey("e", "SKIP", "a[4]");
    assert_eq!(p.order("e", "RETRY", "a", "limit=2"), "OK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(
        p.attempts("e", "splitkey, status"),
        ["1|COMPLETED", "2|COMPLETED", "2|FAILED", "3|COMPLETED", "3|FAILED", "4|FAILED"]
    );
}

fn skip_counts_a_waiting_node_as_done(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("unreached", "WORK").after("a");
    map.step("unserved", "NOBODY");
    map.step("z", "WORK").after("unreached,unserved");
    let hold = p.hold("e/a");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    p.obey("e", "SKIP", "unreached");
    p.obey("e", "SKIP", "unserved");
    p.let_others_pass();
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/z"]);
    p.assert_order("e/a", "e/z");
    assert_eq!(p.count("bt_nodesrunlog WHERE status = 'SKIPPED'"), 2);
    p.wait_until_idle();
}

fn commands_reach_an_event_that_is_not_yet_taken(p: &Project) {
    p.map("m").set("maxparallel = 1").step("a", "WORK");
    let hold = p.hold("first/a");
    for id in ["first", "stopped", "suspended", "last"] {
        p.submit(id, "m", "");
    }
    p.serve();
    p.wait_for_start("first/a");
    p.obey("stopped", "STOP", "");
    assert_eq!(p.ended("stopped"), "STOPPED");
    p.obey("suspended", "SUSPEND", "");
    hold.release();
    assert_eq!(p.ended("first"), "COMPLETED");
    p.let_others_pass();
    assert!(!p.starts().contains(&"suspended/a".to_owned()));

    p.obey("suspended", "RESUME", "");
    assert_eq!([p.ended("suspended"), p.ended("last")], ["COMPLETED"; 2]);
    assert_eq!(p.started(), ["first/a", "last/a", "suspended/a"]);
    assert_eq!(p.peak(), 1);
}

fn a_misfit_gets_its_reason_and_changes_nothing(p: &Project) {
    chain(p);
    p.fail("failed/a");
    p.fail("closed/a");
    let _forever = [p.hold("running/a"), p.hold("paused/a")];
    p.serve();
    for id in ["done", "failed", "closed"] {
        p.run(id, "m", "");
    }
    for id in ["running", "paused"] {
        p.submit(id, "m", "");
        p.wait_for_start(&format!("{id}/a"));
    }
    p.obey("closed", "ABANDON", "");
    p.obey("paused", "SUSPEND", "");
    let state = || {
        ["bt_eventsrunlog", "bt_nodesrunlog", "bt_tasksrunlog", "bt_running"].map(|table| {
            let mut rows = p.rows(&format!("SELECT * FROM {table}"));
            rows.sort();
            rows
        })
    };
    let before = state();

    for (eventid, command, target, params, reason) in [
        ("nobody", "STOP", "", "", "nobody"),
        ("running", "EXPLODE", "", "", "EXPLODE"),
        ("running", "", "", "", "command"),
        ("running", "RESUME", "", "", "RUNNING"),
        ("running", "RESTART", "", "", "RUNNING"),
        ("running", "REFRESH", "", "", "RUNNING"),
        ("running", "ABANDON", "", "", "RUNNING"),
        ("running", "RETRY", "", "", ""),
        ("running", "RETRY", "a", "", "a"),
        ("running", "KILL", "b", "", "b"),
        ("running", "KILL", "nowhere", "", "nowhere"),
        ("running", "KILL", "a[", "", "a["),
        ("running", "KILL", "a[1]", "", "a"),
        ("running", "SKIP", "", "", "target"),
        ("running", "SKIP", "a", "", "a"),
        ("running", "STOP", "a", "", "target"),
        ("paused", "SUSPEND", "", "", "SUSPENDED"),
        ("done", "STOP", "", "", "COMPLETED"),
        ("done", "SUSPEND", "", "", "COMPLETED"),
        ("done", "RESTART", "", "", "COMPLETED"),
        ("done", "SKIP", "a", "", "COMPLETED"),
        ("failed", "RETRY", "a", "", "FAILED"),
        ("failed", "RESTART", "nowhere", "", "nowhere"),
        ("failed", "RESTART", "", "oops", "oops"),
        ("closed", "RESTART", "", "", "ABANDONED"),
        ("closed", "RESTART", "a", "", "ABANDONED"),
        ("closed", "ABANDON", "", "", "ABANDONED"),
    ] {
        let result = p.order(eventid, command, target, params);
        assert!(result.len() > 10, "{command} {eventid} {target} gave {result:?}");
        assert_mentions(&result, &[reason]);
    }
    assert_eq!(state(), before);
}

fn the_command_line_inserts_the_same_rows(p: &Project) {
    chain(p);
    p.sql("UPDATE bt_nodes SET rerun = 3");
    let _forever = p.hold("e/a");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    let rowcall = |line: &str| p.rowcall(&line.split(' ').collect::<Vec<_>>());

    rowcall("suspend e").ok();
    assert_eq!(p.event("e", "status"), "SUSPENDED");
    assert_mentions(&rowcall("suspend e").exits(1), &["SUSPENDED"]);
    rowcall("resume e").ok();
    rowcall("kill e a").ok();
    p.wait_for_node("e", "a", "HELD");
    rowcall("retry e a -p item=again").ok();
    p.wait_for_start("e/a:again");
    rowcall("stop e").ok();
    assert_eq!(p.ended("e"), "STOPPED");
    rowcall("skip e a").ok();
    rowcall("restart e").ok();
    assert_eq!(p.ended("e"), "COMPLETED");
    rowcall("abandon e").ok();
    assert_eq!(p.event("e", "status"), "ABANDONED");
    assert_mentions(&rowcall("stop nobody").exits(1), &["nobody"]);

    assert_eq!(
        p.rows("SELECT command FROM bt_commands WHERE result = 'OK' AND issuer <> '' ORDER BY id"),
        ["SUSPEND", "RESUME", "KILL", "RETRY", "STOP", "SKIP", "RESTART", "ABANDON"]
    );
}

fn with_no_controller_a_command_applies_itself(p: &Project) {
    chain(p);
    p.fail("e/a");
    p.rowcall(&["run", "m", "--event-id", "e"]).exits(1);
    p.submit("bystander", "m", "");
    p.rowcall(&["skip", "e", "a"]).ok();
    assert_eq!(p.event("e", "status"), "FAILED");
    p.rowcall(&["restart", "e"]).ok();
    assert_eq!(p.event("e", "status, execution"), "RUNNING|2");
    assert_eq!(p.text("SELECT eventid FROM bt_events WHERE rectime IS NULL"), "bystander");

    p.serve();
    p.wait_for_completed(2);
    assert_eq!(p.attempts("e", "execution, path"), ["1|a", "1|finally/1", "2|b", "2|finally/1"]);
}
