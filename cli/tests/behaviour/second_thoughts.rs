//! Operators and applications that change their minds: edits, amendments and `once` nodes in the way.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

on_every_database!(
    an_earlier_runat_is_heeded,
    a_resumed_event_keeps_its_turn,
    purge_spares_an_id_that_was_inserted_again,
    a_wait_is_for_the_id_that_was_inserted_again,
);
on_databases!([sqlite]:
    a_refreshed_step_waits_for_its_new_parent,
    a_new_split_list_or_runif_is_not_ignored,
    the_refusal_names_the_one_task_of_a_once_split,
    once_nodes_do_not_block_each_other,
);
on_databases!([postgres, mariadb, mysql]: a_locked_event_stalls_no_other);
on_databases!([mariadb]: outputs_with_long_names_fit_their_rows);

fn a_refreshed_step_waits_for_its_new_parent(p: &Project) {
    p.map("inner").step("x", "WORK");
    let map = p.map("m");
    let (task, submap) = (map.step("task", "WORK"), map.submap("sub", "inner"));
    p.fail("e/task");
    let inner = p.hold("e/sub/x");
    let outer = p.hold("e/task");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_starts(2);
    outer.release();
    p.wait_for_node("e", "task", "FAILED");
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    inner.release();
    p.mend("e/task");

    map.step("new", "WORK");
    task.after("new");
    submap.after("new");
    let new = p.hold("e/new");
    p.obey("e", "REFRESH", "");
    p.obey("e", "RESTART", "");
    p.wait_for_start("e/new");
    p.let_others_pass();
    assert_eq!(p.started(), ["e/new", "e/sub/x", "e/task"]);
    new.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.started(), ["e/new", "e/sub/x", "e/sub/x", "e/task", "e/task"]);
}

fn a_new_split_list_or_runif_is_not_ignored(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK").splitby("item").runif("go=yes");
    p.fail("e/a:typo");
    p.serve();
    assert_eq!(p.run("e", "m", "item=typo,go=yes"), "FAILED");
    assert_mentions(&p.order("e", "RESTART", "", "item=2"), &["split already", "'a'"]);
    assert_mentions(&p.order("e", "RESTART", "", "go=no"), &["runif", "SKIP"]);
    assert_eq!(p.order("e", "RESTART", "a", "item=2"), "OK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a:typo", "e/a:2"]);
}

fn the_refusal_names_the_one_task_of_a_once_split(p: &Project) {
    p.map("m").step("post", "WORK").splitby("item").set("once = 1, maxparallel = 1");
    p.fail("e/post:2");
    p.serve();
    assert_eq!(p.run("e", "m", "item=1..3"), "FAILED");
    p.mend("e/post:2");
    assert_mentions(&p.order("e", "RESTART", "", ""), &["the target 'post[2]'"]);
    p.obey("e", "RESTART", "post[2]");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/post:1", "e/post:2", "e/post:2", "e/post:3"]);
}

fn once_nodes_do_not_block_each_other(p: &Project) {
    let map = p.map("m");
    map.step("first", "WORK").set("once = 1");
    map.step("second", "WORK").after("first").set("once = 1");
    map.finally(1, "WORK").set("once = 1");
    p.fail("e/second");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    p.mend("e/second");

    p.obey("e", "SKIP", "finally/1");
    p.obey("e", "RESTART", "first");
    p.wait_for_node("e", "second", "HELD");
    assert_mentions(&p.order("e", "RETRY", "", ""), &["second", "once"]);
    p.obey("e", "RETRY", "second");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/first", "e/second", "e/finally/1", "e/first", "e/second"]);
}

fn submit_for_later(p: &Project, eventid: &str) {
    p.sql(&format!(
        "INSERT INTO bt_events (eventid, nodemapid, runat) VALUES ('{eventid}', 'm', '2036-01-01 00:00:00')"
    ));
    p.wait_for(&format!("SELECT lane FROM bt_events WHERE eventid = '{eventid}'"), "@");
}

fn an_earlier_runat_is_heeded(p: &Project) {
    p.map("m").step("a", "NOOP");
    p.serve();
    submit_for_later(p, "e");
    p.sql("UPDATE bt_events SET runat = NULL");
    assert_eq!(p.ended("e"), "COMPLETED");
}

fn a_locked_event_stalls_no_other(p: &Project) {
    p.settings("lease = '4s'");
    p.map("m").step("a", "NOOP");
    let [controller, _] = p.serve();
    submit_for_later(p, "locked");
    controller.terminate().ok();
    // As if its time had come while nobody led.
    p.sql("UPDATE bt_events SET due = 1, runat = NULL");
    let editor = p.connect();
    editor.sql("BEGIN; UPDATE bt_events SET description = 'x' WHERE id = 1");
    p.controller();
    assert_eq!(p.run("other", "m", ""), "COMPLETED");
    assert_mentions(&p.order("locked", "SUSPEND", "", ""), &["locked the event's row"]);
    editor.sql("COMMIT");
    assert_eq!(p.ended("locked"), "COMPLETED");
}

fn a_resumed_event_keeps_its_turn(p: &Project) {
    p.map("m").set("maxparallel = 1").step("a", "WORK");
    let first = p.hold("1/a");
    p.serve();
    for eventid in ["1", "2", "3", "4"] {
        p.submit(eventid, "m", "");
    }
    p.wait_for_start("1/a");
    p.obey("3", "SUSPEND", "");
    p.obey("3", "RESUME", "");
    first.release();
    p.wait_for_completed(4);
    assert_eq!(p.starts(), ["1/a", "2/a", "3/a", "4/a"]);
}

fn purge_spares_an_id_that_was_inserted_again(p: &Project) {
    p.map("m").step("a", "WORK");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    let _held = p.hold("e/a");
    p.sql("DELETE FROM bt_events");
    p.submit("e", "m", "");
    p.wait_for_starts(2);
    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    assert_eq!(p.event("e", "status"), "RUNNING");
    assert_eq!(p.count("bt_events"), 1);
}

fn a_wait_is_for_the_id_that_was_inserted_again(p: &Project) {
    p.map("m").step("a", "WORK");
    p.fail("e/a");
    p.rowcall(&["run", "m", "--event-id", "e"]).exits(1);
    p.mend("e/a");
    p.sql("DELETE FROM bt_events");
    let waiting = p.start(&["submit", "m", "--event-id", "e", "--wait"]);
    p.wait_for("SELECT COUNT(*) FROM bt_events", "1");
    p.serve();
    waiting.wait().ok();
    assert_eq!(p.starts(), ["e/a", "e/a"]);
}

/// Together they are over MariaDB's packet limit, and they reach the controller in one tick.
fn outputs_with_long_names_fit_their_rows(p: &Project) {
    p.tasks("[tasks.MANY]\nkind = 'command'\nshell = \"flock --shared gates/many.hold seq -f '%0190g=1' 1 45000 > $ROWCALL_OUTPUT\"");
    p.map("m").step("a", "MANY").splitby("n");
    let gate = p.hold("many");
    let [controller, _] = p.serve();
    p.submit("e", "m", "n=1..2");
    p.wait_for("SELECT COUNT(*) FROM bt_running", "2");
    controller.terminate().ok();
    gate.release();
    p.wait_for("SELECT COUNT(*) FROM bt_running", "0");
    p.controller();
    assert_eq!(p.ended("e"), "COMPLETED");
}
