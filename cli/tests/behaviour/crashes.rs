//! Controllers and task servers that are killed, frozen or told to leave.

use rowcall_testkit::{
    Project, Signal, assert_mentions, is_alive, on_databases, on_every_database, wait_until,
};

use crate::ledger::{Bank, LEASE};

on_every_database!(
    a_standby_takes_over_from_a_killed_controller,
    a_lost_command_is_not_started_again_unasked,
    an_idempotent_task_moves_a_bounded_number_of_times,
    a_sql_task_moves_and_takes_effect_once,
    a_server_killed_during_a_stop_leaves_nothing_running,
    finally_nodes_run_once_across_a_takeover,
    repeated_and_stale_reports_change_nothing,
    ending_a_task_ends_its_process_tree,
    ending_a_task_cancels_its_sql,
    sigterm_drains_and_a_second_signal_ends_the_tasks,
);
// On SQLite, a process frozen inside a write stalls everyone. `outages` has that case.
on_databases!(
    [postgres, mariadb, mysql]:
    a_frozen_controller_is_replaced_and_then_stands_by,
    a_frozen_servers_transaction_is_ended_and_its_report_refused,
    a_frozen_server_ends_its_revoked_command_when_it_wakes,
    a_skip_shuts_out_the_interrupted_attempt,
);
on_databases!([mariadb, mysql]: statements_that_committed_by_themselves_are_lost);

fn shorten_lease(p: &Project) {
    p.settings(&format!("lease = '{LEASE:?}'\ntaskserver.grace = '0.2s'"));
}

fn a_standby_takes_over_from_a_killed_controller(p: &Project) {
    shorten_lease(p);
    let map = p.map("m");
    map.step("a", "WORK").splitby("item");
    map.step("b", "WORK").after("a").splitby("item");
    let (early, late) = (p.hold("e/a:1"), p.hold("e/a:2"));
    let [leader, _] = p.serve();
    p.submit("e", "m", "item=1;2");
    p.wait_for_starts(2);
    p.controller();

    leader.kill();
    early.release();
    p.wait_for("SELECT done FROM bt_nodesrunlog", "1");
    late.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.started(), ["e/a:1", "e/a:2", "e/b:1", "e/b:2"]);
}

fn a_frozen_controller_is_replaced_and_then_stands_by(p: &Project) {
    shorten_lease(p);
    let map = p.map("m");
    map.step("a", "NOOP").splitby("n");
    map.step("b", "WORK").after("a");
    map.step("c", "WORK").after("b");
    let hold = p.hold("e/b");
    let [old, _] = p.serve();
    p.submit("e", "m", "n=1..300");
    p.wait_for("SELECT status FROM bt_eventsrunlog", "RUNNING");
    let new = p.controller();

    old.signal(Signal::SIGSTOP);
    p.wait_for_start("e/b");
    p.let_others_pass();
    old.signal(Signal::SIGCONT);
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/b", "e/c"]);
    assert_eq!(p.attempts("e", "COUNT(*), COUNT(DISTINCT splitkey)"), ["302|300"]);

    new.kill();
    p.let_others_pass();
}

fn a_lost_command_is_not_started_again_unasked(p: &Project) {
    shorten_lease(p);
    p.map("plain").step("a", "WORK");
    p.map("asked").step("a", "WORK").set("maxattempts = 2, retrydelay = 0");
    let holds = ["plain/a", "asked/a"].map(|label| p.hold(label));
    let [_, doomed] = p.serve();
    p.submit("plain", "plain", "");
    p.submit("asked", "asked", "");
    p.wait_for_starts(2);
    doomed.kill();
    p.taskserver("heir");
    assert_eq!(p.ended("plain"), "FAILED");
    drop(holds);
    assert_eq!(p.ended("asked"), "COMPLETED");
    assert_eq!(p.attempts("plain", "status, server"), ["LOST|server"]);
    assert_eq!(
        p.attempts("asked", "attempt, status, server"),
        ["1|LOST|server", "2|COMPLETED|heir"]
    );
    assert_eq!(p.started(), ["asked/a", "asked/a", "plain/a"]);
}

fn an_idempotent_task_moves_a_bounded_number_of_times(p: &Project) {
    p.settings("lease = '2s'");
    let poison = "[tasks.POISON]\nkind = 'command'\nidempotent = true\n\
                  shell = 'echo \"start $ROWCALL_TASK_KEY\" >> trace; flock --shared gates/all.hold true'";
    p.map("m").step("a", "POISON");
    let _forever = p.hold("all");
    p.controller();
    p.submit("e", "m", "");
    // It moves five times, and so takes six servers with it.
    for round in 1..=6 {
        let server = p.taskserver_with("server", poison);
        p.wait_for_starts(round);
        server.kill();
    }
    assert_eq!(p.ended("e"), "FAILED");
    let mut keys = p.starts();
    assert_eq!(keys.len(), 6);
    keys.dedup();
    assert_eq!(keys.len(), 1, "the task's key changed");
}

fn a_sql_task_moves_and_takes_effect_once(p: &Project) {
    let bank = Bank::open(p);
    let (stalling, gate) = bank.stalling_post();
    p.map("m").step("a", "POST").set("once = 1");
    p.controller();
    let doomed = p.taskserver_with("doomed", &stalling);
    p.submit("e", "m", "entry=rent");
    bank.wait_for_stall();
    doomed.kill();

    // The gate is still shut, so the dead server's statement lives on until someone ends it.
    p.taskserver_with("heir", &Bank::post_and(""));
    assert_eq!(p.ended("e"), "COMPLETED");
    wait_until("the old statement to end", || !bank.is_stalled());
    drop(gate);
    assert_eq!(bank.entries(), ["rent"]);
}

fn a_frozen_servers_transaction_is_ended_and_its_report_refused(p: &Project) {
    let bank = Bank::open(p);
    let (stalling, gate) = bank.stalling_post();
    p.map("m").step("a", "POST");
    p.controller();
    let frozen = p.taskserver_with("frozen", &stalling);
    p.submit("e", "m", "entry=rent");
    bank.wait_for_stall();
    frozen.signal(Signal::SIGSTOP);
    drop(gate);

    let heir = p.taskserver_with("heir", &stalling);
    assert_eq!(p.ended("e"), "COMPLETED");
    let attempts = p.attempts("e", "attempt, status, server");
    assert_eq!(attempts.last().map(String::as_str), Some("2|COMPLETED|heir"));

    heir.terminate().ok();
    frozen.signal(Signal::SIGCONT);
    assert_eq!(p.run("next", "m", "entry=wages"), "COMPLETED");
    assert_eq!(bank.entries(), ["rent", "wages"]);
    assert_eq!(p.attempts("e", "attempt, status, server"), attempts);
}

fn a_skip_shuts_out_the_interrupted_attempt(p: &Project) {
    let bank = Bank::open(p);
    let (stalling, _gate) = bank.stalling_post();
    p.map("m").step("a", "POST");
    p.controller();
    let lose_and_skip = |eventid| {
        let frozen = p.taskserver_with("frozen", &stalling);
        p.submit(eventid, "m", "entry=rent");
        bank.wait_for_stall();
        frozen.signal(Signal::SIGSTOP);
        p.wait_for(
            &format!("SELECT status FROM bt_tasksrunlog WHERE eventid = '{eventid}'"),
            "LOST",
        );
        p.obey(eventid, "SKIP", "a");
        wait_until("the advice", || p.rowcall(&["status", eventid]).ok().contains("a second skip"));
        frozen
    };
    lose_and_skip("patient");
    let heir = p.taskserver_with("heir", &stalling);
    assert_eq!(p.ended("patient"), "COMPLETED");
    wait_until("the old statement to end", || !bank.is_stalled());
    heir.terminate().ok();

    let frozen = lose_and_skip("hasty");
    p.obey("hasty", "SKIP", "a");
    assert_eq!(p.ended("hasty"), "COMPLETED");
    assert_eq!(p.rows("SELECT status FROM bt_nodesrunlog"), ["SKIPPED"; 2]);
    assert!(bank.entries().is_empty());
    // Its transaction would keep the bank from being dropped.
    frozen.kill();
}

fn statements_that_committed_by_themselves_are_lost(p: &Project) {
    let bank = Bank::open(p);
    bank.0.sql("CREATE TABLE scratch (n INTEGER)");
    let (_, gate) = bank.stalling_post();
    let more = "truncate table scratch; update gate set n = 2; insert into ledger values ('last')";
    p.map("m").step("a", "POST");
    p.controller();
    let doomed = p.taskserver_with("doomed", &Bank::post_and(more));
    p.submit("e", "m", "entry=first");
    bank.wait_for_stall();
    doomed.kill();
    drop(gate);

    p.taskserver_with("heir", &Bank::post_and(more));
    assert_eq!(p.ended("e"), "FAILED");
    let statuses = p.attempts("e", "status");
    assert!(!statuses.is_empty() && statuses.iter().all(|it| it == "LOST"), "{statuses:?}");
    assert_eq!(bank.entries(), ["first"]);
}

/// A shell that ignores TERM, with a child that does too. It lists both in the file `pids-EVENTID`.
const TREE: &str = r#"
[tasks.TREE]
kind = "command"
shell = '''
trap '' TERM
sleep 300 &
echo $$ $! > "new-$ROWCALL_EVENT_ID" && mv "new-$ROWCALL_EVENT_ID" "pids-$ROWCALL_EVENT_ID"
wait
'''
"#;

fn start_tree(p: &Project, eventid: &str) -> Vec<String> {
    p.submit(eventid, "m", "");
    let file = format!("pids-{eventid}");
    wait_until("the tree to grow", || p.path(&file).exists());
    p.read(&file).split_whitespace().map(str::to_owned).collect()
}

#[track_caller]
fn wait_until_gone(pids: &[String]) {
    wait_until("the tree to be gone", || !pids.iter().any(|pid| is_alive(pid)));
}

fn ending_a_task_ends_its_process_tree(p: &Project) {
    shorten_lease(p);
    p.tasks(TREE);
    let map = p.map("m");
    let step = map.step("a", "TREE");
    let [_, server] = p.serve();

    let pids = start_tree(p, "stopped");
    assert!(pids.len() == 2 && pids.iter().all(|pid| is_alive(pid)));
    p.obey("stopped", "STOP", "");
    assert_eq!(p.ended("stopped"), "STOPPED");
    wait_until_gone(&pids);

    step.set("timeout = 2");
    let pids = start_tree(p, "late");
    assert_eq!(p.ended("late"), "FAILED");
    wait_until_gone(&pids);

    step.set("timeout = NULL");
    let pids = start_tree(p, "orphaned");
    server.kill();
    wait_until_gone(&pids);
}

fn a_frozen_server_ends_its_revoked_command_when_it_wakes(p: &Project) {
    shorten_lease(p);
    p.tasks(TREE);
    p.map("m").step("a", "TREE");
    let [_, server] = p.serve();
    let pids = start_tree(p, "e");
    server.signal(Signal::SIGSTOP);
    assert_eq!(p.ended("e"), "FAILED");

    server.signal(Signal::SIGCONT);
    wait_until_gone(&pids);
    p.let_others_pass();
    assert_eq!(p.attempts("e", "attempt, status"), ["1|LOST"]);
}

fn ending_a_task_cancels_its_sql(p: &Project) {
    let bank = Bank::open(p);
    let (stalling, gate) = bank.stalling_post();
    let map = p.map("m");
    let step = map.step("a", "POST");
    p.controller();
    let server = p.taskserver_with("server", &stalling);
    let ends = |id: &str, status: &str| {
        assert_eq!(p.ended(id), status);
        wait_until("the statement to be cancelled", || !bank.is_stalled());
    };

    p.submit("stopped", "m", "entry=x");
    bank.wait_for_stall();
    p.obey("stopped", "STOP", "");
    ends("stopped", "STOPPED");

    step.set("timeout = 0.5");
    p.submit("late", "m", "entry=x");
    ends("late", "FAILED");
    assert_eq!(p.attempts("late", "status"), ["TIMEDOUT"]);

    step.set("timeout = NULL");
    p.submit("orphaned", "m", "entry=x");
    bank.wait_for_stall();
    server.kill();
    p.obey("orphaned", "STOP", "");
    p.taskserver_with("heir", &stalling);
    ends("orphaned", "STOPPED");

    drop(gate);
    assert!(bank.entries().is_empty());
}

fn a_server_killed_during_a_stop_leaves_nothing_running(p: &Project) {
    p.settings(&format!("lease = '{LEASE:?}'\ntaskserver.grace = '300s'"));
    p.tasks(TREE);
    let map = p.map("m");
    map.step("a", "TREE");
    map.finally(1, "WORK");
    let [_, server] = p.serve();
    start_tree(p, "e");
    p.obey("e", "STOP", "");
    server.kill();
    p.taskserver("server");
    assert_eq!(p.ended("e"), "STOPPED");
    assert_eq!(p.starts(), ["e/finally/1"]);
    assert_eq!(p.count("bt_nodesrunlog WHERE status = 'RUNNING'"), 0);
    p.wait_until_idle();
    wait_until_gone(&p.read("pids-e").split_whitespace().map(str::to_owned).collect::<Vec<_>>());
}

fn finally_nodes_run_once_across_a_takeover(p: &Project) {
    p.choose_own_transport();
    shorten_lease(p);
    for id in ["stopped", "late"] {
        let map = p.map(id);
        map.step("a", "NOBODY");
        map.finally(1, "WORK");
        map.finally(2, "WORK");
    }
    p.sql("UPDATE bt_nodemap SET timeout = 0.2 WHERE nodemapid = 'late'");
    let holds = ["stopped/finally/1", "late/finally/1"].map(|label| p.hold(label));
    let [controller, _] = p.serve();
    p.submit("late", "late", "");
    p.submit("stopped", "stopped", "");
    p.wait_for_node("stopped", "a", "RUNNING");
    p.obey("stopped", "STOP", "");
    p.wait_for_starts(2);

    controller.kill();
    drop(holds);
    p.wait_for("SELECT COUNT(*) FROM bt_running", "0");
    p.controller();
    assert_eq!([p.ended("stopped"), p.ended("late")], ["STOPPED", "FAILED"]);
    assert_eq!(p.starts().len(), 4);
    p.assert_order("stopped/finally/1", "stopped/finally/2");
    p.assert_order("late/finally/1", "late/finally/2");
}

fn repeated_and_stale_reports_change_nothing(p: &Project) {
    p.choose_own_transport();
    let map = p.map("m");
    map.step("a", "WORK").splitby("item").set("rerun = 2, retrydelay = 0");
    map.step("b", "NOOP").after("a");
    let (first, second) = (p.hold("e/a:1"), p.hold("e/a:2"));
    p.fail("e/a:2");
    let [controller, _] = p.serve();
    p.submit("e", "m", "item=1;2");
    p.wait_for_starts(2);
    controller.terminate().ok();
    for (hold, reports) in [(first, "1"), (second, "2")] {
        hold.release();
        p.wait_for("SELECT COUNT(*) FROM bt_taskinfos", reports);
    }
    p.sql("CREATE TABLE copies AS SELECT * FROM bt_taskinfos");
    let replay = "INSERT INTO bt_taskinfos (server, halts, payload)
                  SELECT server, halts, payload FROM copies ORDER BY id DESC";
    p.sql(replay);

    p.mend("e/a:2");
    let retry = p.hold("e/a:2");
    p.controller();
    p.wait_for_starts(3);
    p.sql(replay);
    p.wait_for("SELECT COUNT(*) FROM bt_taskinfos", "0");
    assert_eq!(p.nodes("e", "path, status, done"), ["a|RUNNING|1"]);
    retry.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    p.sql(replay);
    p.wait_until_idle();
    assert_eq!(
        p.attempts("e", "splitkey, attempt, status"),
        ["1|1|COMPLETED", "2|1|FAILED", "2|2|COMPLETED", "NULL|1|COMPLETED"]
    );
}

fn sigterm_drains_and_a_second_signal_ends_the_tasks(p: &Project) {
    p.map("m").step("a", "WORK");
    let (patient, _forever) = (p.hold("patient/a"), p.hold("cut/a"));
    let [_, first] = p.serve();
    p.submit("patient", "m", "");
    p.wait_for_start("patient/a");
    first.signal(Signal::SIGTERM);
    first.wait_for_log("drain");
    p.submit("cut", "m", "");
    p.wait_for_node("cut", "a", "RUNNING");
    patient.release();
    first.wait().ok();
    assert_eq!(p.ended("patient"), "COMPLETED");
    assert_eq!(p.starts(), ["patient/a"]);

    let second = p.taskserver("second");
    p.wait_for_start("cut/a");
    second.signal(Signal::SIGTERM);
    second.wait_for_log("drain");
    second.terminate();
    assert_eq!(p.ended("cut"), "FAILED");
    assert_mentions(&p.attempts("cut", "server").concat(), &["second"]);
    p.wait_until_idle();
}
