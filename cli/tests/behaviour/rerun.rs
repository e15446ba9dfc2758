//! What follows a failure: `rerun`, timeouts, finally nodes and `once`.

use rowcall_testkit::{Kind, Project, assert_mentions, on_every_database, wait_until};

on_every_database!(
    under_0_running_tasks_finish_and_nothing_else_starts,
    under_0_nothing_is_claimed_even_without_a_controller,
    under_1_the_flow_goes_on,
    under_2_only_the_failed_task_is_tried_again,
    retries_back_off,
    under_3_only_descendants_wait,
    under_3_one_branch_does_not_halt_the_others,
    a_timeout_is_a_failed_attempt,
    a_maps_timeout_ends_its_tasks_and_runs_finally,
    finally_nodes_run_in_order_and_are_told_the_outcome,
    a_failed_finally_node_counts_by_its_own_rerun,
    once_is_run_again_only_by_name,
    once_is_not_retried_unasked,
);

fn under_0_running_tasks_finish_and_nothing_else_starts(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK").splitby("item");
    map.step("b", "WORK").after("a");
    p.settings("taskserver.capacity = 2");
    let (first, second) = (p.hold("e/a:1"), p.hold("e/a:2"));
    p.fail("e/a:1");
    let [controller, _] = p.serve();
    p.submit("e", "m", "item=1..3");
    p.wait_for_starts(2);
    first.release();
    p.wait_for("SELECT splitkey, status FROM bt_tasksrunlog", "1|FAILED");

    controller.terminate().ok();
    p.controller();
    p.let_others_pass();
    assert_eq!(p.event("e", "status"), "RUNNING");
    second.release();
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.attempts("e", "splitkey, status"), ["1|FAILED", "2|COMPLETED"]);
    assert_eq!(p.nodes("e", "path, status, total, done, failed"), ["a|FAILED|3|1|1"]);
    p.wait_until_idle();
    assert_eq!(p.started(), ["e/a:1", "e/a:2"]);
}

fn under_0_nothing_is_claimed_even_without_a_controller(p: &Project) {
    p.choose_own_transport();
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "LATE");
    p.map("other").step("a", "LATE");
    let hold = p.hold("e/a");
    p.fail("e/a");
    let [controller, _] = p.serve();
    p.submit("e", "m", "");
    p.submit("bystander", "other", "");
    p.wait_for_start("e/a");
    p.wait_for_node("bystander", "a", "RUNNING");

    controller.terminate().ok();
    hold.release();
    p.wait_for("SELECT COUNT(*) FROM bt_taskinfos", "1");
    p.taskserver_with(
        "late",
        "[tasks.LATE]\nkind = 'command'\nshell = 'echo $ROWCALL_EVENT_ID >> late'",
    );
    wait_until("a claim by the late server", || !p.read("late").is_empty());
    p.controller();
    assert_eq!([p.ended("e"), p.ended("bystander")], ["FAILED", "COMPLETED"]);
    assert_eq!(p.read("late"), "bystander\n");
}

fn under_1_the_flow_goes_on(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK").splitby("item").set("rerun = 1");
    map.step("b", "NOOP").after("a");
    p.fail("e/a:2");
    p.serve();
    assert_eq!(p.run("e", "m", "item=1..3"), "COMPLETED");
    assert_eq!(p.nodes("e", "path, status, failed"), ["a|IGNORED|1", "b|COMPLETED|0"]);
    assert_eq!(p.started(), ["e/a:1", "e/a:2", "e/a:3"]);
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &["IGNORED"]);
}

fn under_2_only_the_failed_task_is_tried_again(p: &Project) {
    let map = p.map("m");
    let step = map.step("a", "WORK");
    step.splitby("item").set("rerun = 2, retrydelay = 0.01");
    p.serve();
    p.fail("e/a:2");
    assert_eq!(p.run("e", "m", "item=1;2"), "FAILED");
    assert_eq!(
        p.attempts("e", "splitkey, attempt, status"),
        ["1|1|COMPLETED", "2|1|FAILED", "2|2|FAILED", "2|3|FAILED"]
    );

    step.set("rerun = 1, maxattempts = 2");
    p.fail("twice/a:1");
    assert_eq!(p.run("twice", "m", "item=1"), "COMPLETED");
    assert_eq!(p.attempts("twice", "attempt, status"), ["1|FAILED", "2|FAILED"]);
}

fn retries_back_off(p: &Project) {
    p.map("m").step("a", "WORK").set("rerun = 2, maxattempts = 4, retrydelay = 0.25");
    p.fail("e/a");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    let pause = match p.kind {
        Kind::Sqlite => "(julianday(b.starttime) - julianday(a.endtime)) * 86400",
        Kind::Postgres => "EXTRACT(EPOCH FROM b.starttime - a.endtime)",
        _ => "TIMESTAMPDIFF(MICROSECOND, a.endtime, b.starttime) / 1e6",
    };
    let pauses = p.rows(&format!(
        "SELECT {pause} FROM bt_tasksrunlog a JOIN bt_tasksrunlog b ON b.attempt = a.attempt + 1
         ORDER BY a.attempt"
    ));
    assert_eq!(pauses.len(), 3);
    // Only lower bounds, with room for jitter: a slow machine cannot break them.
    for (pause, delay) in pauses.iter().zip([0.25, 0.5, 1.0]) {
        assert!(pause.parse::<f64>().expect("seconds") >= delay * 0.7, "{pauses:?}");
    }
}

fn under_3_only_descendants_wait(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK").set("rerun = 3");
    map.step("child", "WORK").after("a");
    map.step("other", "WORK");
    map.step("others_child", "WORK").after("other");
    map.finally(1, "WORK");
    let other = p.hold("e/other");
    p.fail("e/a");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_node("e", "a", "HELD");
    other.release();
    p.wait_for_node("e", "others_child", "COMPLETED");
    p.let_others_pass();
    assert_eq!(p.event("e", "status"), "RUNNING");
    assert_eq!(p.started(), ["e/a", "e/other", "e/others_child"]);

    p.mend("e/a");
    p.obey("e", "RETRY", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts()[3..], ["e/a", "e/child", "e/finally/1"]);
    assert_eq!(p.event("e", "execution"), "1");
}

fn under_3_one_branch_does_not_halt_the_others(p: &Project) {
    p.tasks("[tasks.NOT_7]\nkind = 'command'\nrun = ['test', '{n}', '!=', '7']");
    let inner = p.map("inner");
    inner.step("x", "NOT_7").set("rerun = 3");
    inner.step("y", "NOOP").after("x");
    p.map("m").submap("s", "inner").splitby("n");
    p.serve();
    p.submit("e", "m", "n=1..100");
    p.wait_for_node("e", "s[7]/x", "HELD");
    p.wait_for("SELECT done FROM bt_nodesrunlog WHERE path = 's'", "99");
    p.obey("e", "SKIP", "s[7]/x");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.count("bt_tasksrunlog WHERE name = 'NOOP'"), 100);
}

fn a_timeout_is_a_failed_attempt(p: &Project) {
    p.map("m").step("a", "WORK").set("timeout = 0.2, maxattempts = 2, retrydelay = 0");
    let _forever = p.hold("e/a");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    assert_eq!(p.attempts("e", "attempt, status"), ["1|TIMEDOUT", "2|TIMEDOUT"]);
}

const TELL: &str = r#"
[tasks.TELL]
kind = "command"
shell = 'echo "$ROWCALL_EVENT_ID $ROWCALL_NODE $ROWCALL_EVENT_STATUS" >> told'
"#;

fn a_maps_timeout_ends_its_tasks_and_runs_finally(p: &Project) {
    p.tasks(TELL);
    let map = p.map("m");
    map.set("timeout = 0.5");
    map.step("a", "WORK").set("rerun = 1");
    map.step("b", "WORK").after("a");
    map.finally(1, "TELL");
    let _forever = p.hold("e/a");
    p.serve();
    p.let_others_pass();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    assert_mentions(&p.event("e", "message"), &["time"]);
    assert_eq!(p.read("told"), "e finally/1 FAILED\n");
    assert_eq!(p.count("bt_nodesrunlog WHERE path = 'b'"), 0);
    p.wait_until_idle();
}

fn finally_nodes_run_in_order_and_are_told_the_outcome(p: &Project) {
    p.tasks(TELL);
    let map = p.map("m");
    map.step("a", "WORK");
    map.finally(10, "TELL");
    map.finally(9, "TELL");
    p.fail("bad/a");
    let _forever = p.hold("stopped/a");
    p.serve();
    assert_eq!(p.run("good", "m", ""), "COMPLETED");
    assert_eq!(p.run("bad", "m", ""), "FAILED");
    p.submit("stopped", "m", "");
    p.wait_for_start("stopped/a");
    p.obey("stopped", "STOP", "");
    assert_eq!(p.ended("stopped"), "STOPPED");
    p.mend("bad/a");
    p.obey("bad", "RESTART", "");
    assert_eq!(p.ended("bad"), "COMPLETED");

    let told =
        [("good", "COMPLETED"), ("bad", "FAILED"), ("stopped", "STOPPED"), ("bad", "COMPLETED")]
            .map(|(id, status)| format!("{id} finally/9 {status}\n{id} finally/10 {status}\n"));
    assert_eq!(p.read("told"), told.concat());
}

fn a_failed_finally_node_counts_by_its_own_rerun(p: &Project) {
    let map = p.map("m");
    map.step("a", "NOOP");
    let first = map.finally(1, "WORK");
    map.finally(2, "WORK");
    p.serve();
    for (id, rerun, attempts, status) in
        [("exit", 0, 1, "FAILED"), ("ignore", 1, 1, "COMPLETED"), ("retry", 2, 3, "FAILED")]
    {
        first.set(&format!("rerun = {rerun}, retrydelay = 0"));
        p.write("trace", "");
        p.fail(&format!("{id}/finally/1"));
        assert_eq!(p.run(id, "m", ""), status);
        let mut expected = vec![format!("{id}/finally/1"); attempts];
        expected.push(format!("{id}/finally/2"));
        assert_eq!(p.starts(), expected);
    }
}

fn once_is_run_again_only_by_name(p: &Project) {
    let map = p.map("m");
    map.step("prepare", "WORK");
    map.step("post", "WORK").after("prepare").set("once = 1");
    p.fail("e/post");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    p.mend("e/post");
    for target in ["", "prepare"] {
        assert_mentions(&p.order("e", "RESTART", target, ""), &["post", "once"]);
    }
    assert_eq!(p.event("e", "status, execution"), "FAILED|1");

    p.obey("e", "RESTART", "post");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_mentions(&p.order("e", "RESTART", "prepare", ""), &["post", "once"]);
    assert_eq!(p.starts(), ["e/prepare", "e/post", "e/post"]);
}

fn once_is_not_retried_unasked(p: &Project) {
    p.map("m").step("post", "WORK").set("once = 1, rerun = 3, maxattempts = 3, retrydelay = 0");
    p.fail("e/post");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_node("e", "post", "HELD");
    p.mend("e/post");
    assert_mentions(&p.order("e", "RETRY", "", ""), &["post", "once"]);
    p.let_others_pass();
    assert_eq!(p.starts(), ["e/post"]);

    p.obey("e", "RETRY", "post");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.attempts("e", "attempt, status"), ["1|FAILED", "2|COMPLETED"]);
}
