//! Locks on steps and maps.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database, wait_until};

use crate::night_support::{apply, wait_for_status};

on_every_database!(
    a_lock_has_one_holder_over_all_maps_and_leaders,
    a_lost_holder_keeps_its_lock_until_an_operator_decides,
);
on_databases!([sqlite]:
    a_lock_may_have_several_holders,
    each_value_has_a_lock_of_its_own,
    locks_are_taken_together_and_in_turn,
    a_map_takes_the_locks_of_its_steps_at_its_start,
    a_lost_task_under_a_lock_is_not_ignored,
    a_lost_task_under_a_lock_is_not_tried_again,
    a_failure_step_does_not_wait_for_its_own_events_lock,
    a_lock_whose_name_is_not_known_is_a_fault,
);

const TWO_MAPS: &str = "[maps.post.steps]\na = { task = 'WORK', locks = ['ledger'] }\n\
                        [maps.close]\nlocks = ['ledger']\nfinally = ['WORK']\n\
                        [maps.close.steps]\na = { task = 'WORK' }\nb = { task = 'WORK', after = ['a'] }\n";

fn a_lock_has_one_holder_over_all_maps_and_leaders(p: &Project) {
    apply(p, TWO_MAPS);
    let (hold, [controller, _server]) = (p.hold("first/a"), p.serve());
    p.submit("first", "close", "");
    p.wait_for_start("first/a");
    for (eventid, map) in [("second", "post"), ("third", "close"), ("fourth", "close")] {
        p.submit(eventid, map, "");
        wait_for_status(p, eventid, "waits for the lock 'ledger', held by 'first'");
    }
    p.obey("fourth", "STOP", "");
    assert_eq!(p.ended("fourth"), "STOPPED");
    controller.terminate();
    p.controller();
    p.let_others_pass();
    assert_eq!(p.starts(), ["first/a"]);
    hold.release();
    assert_eq!(p.ended("third"), "COMPLETED");
    let order = [
        "first/a",
        "first/b",
        "first/finally/1",
        "second/a",
        "third/a",
        "third/b",
        "third/finally/1",
    ];
    assert_eq!((p.starts(), p.peak()), (order.map(String::from).to_vec(), 1));
}

fn a_lost_holder_keeps_its_lock_until_an_operator_decides(p: &Project) {
    p.settings("lease = 2");
    apply(p, TWO_MAPS);
    let (_hold, [controller, server]) = (p.hold("first/a"), p.serve());
    p.submit("first", "post", "");
    p.wait_for_start("first/a");
    server.kill();
    assert_eq!(p.ended("first"), "FAILED");
    controller.terminate();
    p.serve();
    p.submit("second", "close", "");
    wait_for_status(p, "second", "held by 'first' at a (LOST, until an operator decides)");
    assert_mentions(&p.rowcall(&["purge", "first"]).exits(1), &["keeps locks"]);
    p.let_others_pass();
    assert_eq!(p.starts(), ["first/a"]);
    p.obey("first", "SKIP", "a");
    assert_eq!(p.ended("second"), "COMPLETED");
}

fn a_lock_may_have_several_holders(p: &Project) {
    let file = "[locks]\nmainframe = 3\n[maps.m.steps]\na = { task = 'WORK', splitby = 'item', locks = ['mainframe'] }";
    apply(p, file);
    assert_mentions(
        &p.rowcall(&["export", "m"]).ok(),
        &["[locks]\nmainframe = 3", r#"locks = ["mainframe"]"#],
    );
    let holds = [p.hold("e/a"), p.hold("f/a")];
    p.serve();
    ["e", "f"].iter().for_each(|eventid| p.submit(eventid, "m", "item=1..6"));
    p.wait_for_starts(3);
    p.let_others_pass();
    assert_eq!(p.starts().len(), 3);
    drop(holds);
    assert_eq!(["e", "f"].map(|it| p.ended(it)), ["COMPLETED"; 2]);
    assert_eq!((p.starts().len(), p.peak()), (12, 3));

    p.write("draft.toml", "[locks]\nmainframe = 9\n[maps.other.steps]\na = { task = 'NOOP' }");
    assert_mentions(
        &p.rowcall(&["run", "draft.toml"]).exits(1),
        &["would change the stored lock 'mainframe'"],
    );
}

fn each_value_has_a_lock_of_its_own(p: &Project) {
    apply(p, "[maps.m.steps]\na = { task = 'WORK', splitby = 'item', locks = ['account-{item}'] }");
    let hold = p.hold("e/a:2");
    p.serve();
    p.submit("e", "m", "item=2");
    p.wait_for_start("e/a:2");
    p.submit("f", "m", "item=1..3");
    p.wait_for("SELECT done FROM bt_nodesrunlog WHERE eventid = 'f'", "2");
    wait_for_status(p, "f", "the lock 'account-2', held by 'e' at a[2]");
    hold.release();
    assert_eq!(p.ended("f"), "COMPLETED");
    p.assert_order("e/a:2", "f/a:2");
}

fn locks_are_taken_together_and_in_turn(p: &Project) {
    let map = |id, locks| format!("[maps.{id}.steps]\ns = {{ task = 'WORK', locks = {locks} }}\n");
    apply(p, &[map("a", "['a']"), map("b", "['b']"), map("ab", "['b', 'a']")].concat());
    let hold = p.hold("a/s");
    p.serve();
    p.submit("a", "a", "");
    p.wait_for_start("a/s");
    p.submit("ab", "ab", "");
    wait_for_status(p, "ab", "the lock 'a', held by 'a'");
    p.submit("b", "b", "");
    wait_for_status(p, "b", "waits behind an earlier request for the lock 'b'");
    hold.release();
    assert_eq!(p.ended("b"), "COMPLETED");
    assert_eq!(p.starts(), ["a/s", "ab/s", "b/s"]);
}

fn a_map_takes_the_locks_of_its_steps_at_its_start(p: &Project) {
    let map = |own, other| {
        format!(
            "[maps.{own}]\nlocks = ['{own}']\n[maps.{own}.steps]\nfirst = {{ task = 'WORK' }}\n\
             then = {{ task = 'WORK', after = ['first'], splitby = 'item', locks = ['{other}'] }}\n"
        )
    };
    apply(p, &(map("a", "b") + &map("b", "a")));
    let hold = p.hold("a/first");
    p.serve();
    ["a", "b"].iter().for_each(|it| p.submit(it, it, "item=1..4"));
    wait_for_status(p, "b", "it waits for the lock 'a', held by 'a'");
    hold.release();
    assert_eq!(["a", "b"].map(|it| p.ended(it)), ["COMPLETED"; 2]);
    assert_eq!((p.starts().len(), p.peak()), (10, 1));
}

fn a_lost_task_under_a_lock_is_not_ignored(p: &Project) {
    p.settings("lease = 2");
    apply(p, "[maps.m.steps]\na = { task = 'WORK', locks = ['ledger'], rerun = 'ignore' }");
    let (_hold, [_controller, server]) = (p.hold("e/a"), p.serve());
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    server.kill();
    p.wait_for_node("e", "a", "HELD");
    p.taskserver("next");
    p.submit("f", "m", "");
    wait_for_status(p, "f", "LOST");
    p.obey("e", "SKIP", "a");
    assert_eq!(["e", "f"].map(|it| p.ended(it)), ["COMPLETED"; 2]);
}

fn a_lost_task_under_a_lock_is_not_tried_again(p: &Project) {
    p.settings("lease = 2");
    p.tasks(
        "[tasks.SAFE]\nkind = 'command'\nidempotent = true\n\
         shell = 'echo once >> ran; flock --shared gates/all.hold true'",
    );
    apply(
        p,
        "[maps.retried.steps]\na = { task = 'WORK', locks = ['a'], maxattempts = 3, retrydelay = 0 }\n\
         [maps.moved.steps]\na = { task = 'SAFE', locks = ['b'] }",
    );
    let (_holds, [_controller, server]) = (["retried/a", "all"].map(|it| p.hold(it)), p.serve());
    ["retried", "moved"].iter().for_each(|map| p.submit(map, map, ""));
    p.wait_for_start("retried/a");
    wait_until("the idempotent task", || p.read("ran") == "once\n");
    p.taskserver("next");
    server.kill();
    assert_eq!(["retried", "moved"].map(|it| p.ended(it)), ["FAILED"; 2]);
    assert_eq!((p.starts().len(), p.read("ran")), (1, "once\n".to_owned()));
}

fn a_failure_step_does_not_wait_for_its_own_events_lock(p: &Project) {
    p.settings("lease = 2");
    apply(
        p,
        "[maps.m.steps]\na = { task = 'WORK', locks = ['ledger'] }\n\
         undo = { task = 'WORK', after = ['a'], when = 'failure', locks = ['ledger'] }",
    );
    let (_hold, [_controller, server]) = (p.hold("e/a"), p.serve());
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    server.kill();
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &["a keeps the lock 'ledger'"]);
}

fn a_lock_whose_name_is_not_known_is_a_fault(p: &Project) {
    p.tasks("[tasks.GIVE]\nkind = 'command'\nshell = 'echo account=2 >> $ROWCALL_OUTPUT'");
    apply(
        p,
        "[maps.step.steps]\na = { task = 'WORK', locks = ['account-{account}'] }\n\
         [maps.whole]\nlocks = ['ledger']\n[maps.whole.steps]\ngive = { task = 'GIVE' }\n\
         a = { task = 'WORK', after = ['give'], locks = ['account-{account}'] }",
    );
    p.serve();
    for (eventid, map, params, status, cause) in [
        ("missing", "step", "", "FAILED", "the parameter 'account' is missing"),
        ("list", "step", "account=1;2", "FAILED", "is a list"),
        ("later", "whole", "", "REJECTED", "takes those of its steps at its start"),
        ("changed", "whole", "account=1", "FAILED", "needs the lock 'account-2'"),
    ] {
        assert_eq!(p.run(eventid, map, params), status);
        assert_mentions(&p.event(eventid, "message"), &[cause]);
    }
    assert_eq!(p.starts(), [""; 0]);
    assert_eq!(p.order("later", "RESTART", "", "account=2"), "OK");
    assert_eq!(p.ended("later"), "COMPLETED");
}
