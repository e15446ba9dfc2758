//! Rows of Rowcall's own tables that are deleted, damaged or restored.

use rowcall_testkit::{
    Process, Project, assert_mentions, on_databases, on_every_database, wait_until,
};

use crate::under_load::{insert, jam_run_logs};

on_every_database!(
    an_emptied_journal_completes_no_other_event,
    a_deleted_task_is_lost,
    a_damaged_report_holds_its_task_and_no_other,
    a_damaged_ready_task_is_held,
    an_unreadable_event_is_suspended_and_can_be_ended,
    deleting_a_running_events_state_suspends_it,
    work_goes_on_after_the_history_is_truncated,
    damage_in_any_other_table_is_set_aside,
    the_run_logs_refuse_writes,
);
on_databases!([sqlite, postgres]:
    a_damaged_journal_suspends_what_it_may_have_touched,
    a_deleted_sql_task_runs_once,
    a_deleted_page_of_steps_runs_none_again,
    a_restored_event_does_not_go_on_unasked,
    an_event_that_cannot_stop_is_abandoned,
    a_schedule_goes_on_after_the_history_is_truncated,
    a_task_that_outlives_its_events_state_is_awaited_or_ended,
    lost_amendments_must_be_given_again,
    firings_whose_rows_are_deleted_still_run,
);

const LEASE: &str = "lease = '2s'";

/// Alerts become rows of the table `told`.
fn alerting(p: &Project) {
    p.settings(&format!("{LEASE}\nalerts.map = 'page'"));
    p.sql("CREATE TABLE told (alert VARCHAR(20), message TEXT)");
    p.tasks("[tasks.PAGE]\nkind = 'sql'\nsql = 'insert into told values (:alert, :message)'");
    p.map("page").step("a", "PAGE").set("maxattempts = 5, retrydelay = 0");
}

fn wait_for_alert(p: &Project, alert: &str, words: &str) {
    let told = format!(
        "SELECT DISTINCT alert FROM told WHERE message LIKE '%{words}%' AND alert = '{alert}'"
    );
    p.wait_for(&told, alert);
}

fn wait_for_status(p: &Project, eventid: &str, status: &str) {
    p.wait_for(&format!("SELECT status FROM bt_eventsrunlog WHERE eventid = '{eventid}'"), status);
}

fn cut_short(p: &Project, table: &str, column: &str) {
    p.sql(&format!("UPDATE {table} SET {column} = SUBSTR({column}, 1, 7)"));
}

/// `a`, `b` and `c` in turn, with the event `e` at `b`, which is held until the gate is dropped.
fn start_chain(p: &Project) -> ([Process; 2], rowcall_testkit::Hold) {
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "WORK").after("a").set("rerun = 2, retrydelay = 0");
    map.step("c", "WORK").after("b");
    let (processes, gate) = (p.serve(), p.hold("e/b"));
    p.submit("e", "m", "");
    p.wait_for_start("e/b");
    (processes, gate)
}

/// Leaves the events `e0` to `e99` of the map `m` in the journal alone, with no leader.
fn journal_events(p: &Project) {
    let unjam = jam_run_logs(p);
    insert(p, 100);
    let leader = p.controller();
    leader.wait_for_log("jam");
    leader.kill();
    p.sql(unjam);
    assert_eq!(
        (p.count("bt_events WHERE rectime IS NULL"), p.count("bt_runs WHERE nodemapid = 'm'")),
        (0, 0)
    );
}

fn an_emptied_journal_completes_no_other_event(p: &Project) {
    p.settings(LEASE);
    p.tasks("[tasks.CHECK]\nkind = 'command'\nrun = ['false']");
    p.map("m").step("a", "NOOP").set("once = 1");
    let map = p.map("new");
    map.step("check", "CHECK");
    map.step("post", "WORK").after("check");
    journal_events(p);
    // Their reports wait in the queue, for whichever runs have their ids.
    p.choose_own_transport();
    p.taskserver("server");
    p.wait_for("SELECT COUNT(*) FROM bt_tasks", "0");
    p.sql("DELETE FROM bt_journal");

    let rows: Vec<_> = (0..100).map(|number| format!("('new{number}', 'new')")).collect();
    p.sql(&format!("INSERT INTO bt_events (eventid, nodemapid) VALUES {}", rows.join(",")));
    p.controller();
    let statuses = "SELECT nodemapid, status, COUNT(*) FROM bt_eventsrunlog GROUP BY nodemapid, status ORDER BY 1";
    p.wait_for(statuses, "m|SUSPENDED|100\nnew|FAILED|100");
    assert_eq!(p.starts(), [""; 0]);
    assert_mentions(&p.rowcall(&["status"]).ok(), &["Needs a person", "e99", "bt_journal"]);
    assert_mentions(
        &p.rowcall(&["status", "e1"]).ok(),
        &["may have run", "resume e1", "abandon e1"],
    );

    p.rowcall(&["abandon", "e1"]).ok();
    assert_eq!(p.ended("e1"), "ABANDONED");
    p.rowcall(&["restart", "e2"]).ok();
    p.wait_for_node("e2", "a", "HELD");
    p.obey("e2", "RETRY", "a");
    assert_eq!(p.ended("e2"), "COMPLETED");
}

fn a_damaged_journal_suspends_what_it_may_have_touched(p: &Project) {
    alerting(p);
    p.map("m").step("a", "NOOP");
    p.map("waits").step("a", "WORK");
    let leader = p.controller();
    p.submit("untouched", "waits", "");
    p.wait_for_node("untouched", "a", "RUNNING");
    leader.terminate().ok();
    journal_events(p);
    cut_short(p, "bt_journal", "payload");

    p.serve();
    assert_eq!(p.ended("untouched"), "COMPLETED");
    p.wait_for("SELECT COUNT(*) FROM bt_eventsrunlog WHERE status = 'SUSPENDED'", "100");
    wait_for_alert(p, "damaged", "bt_journal with id = ");
    assert_eq!(p.text("SELECT DISTINCT tablename FROM bt_damage"), "bt_journal");
    p.obey("e5", "RESUME", "");
    assert_eq!(p.ended("e5"), "COMPLETED");
    assert_eq!(p.event("e5", "message"), "NULL");
}

fn a_deleted_task_is_lost(p: &Project) {
    p.settings(LEASE);
    p.map("m").step("a", "WORK");
    p.controller();
    for eventid in ["left", "stopped"] {
        p.submit(eventid, "m", "");
        p.wait_for_node(eventid, "a", "RUNNING");
    }
    p.obey("stopped", "SUSPEND", "");
    p.obey("stopped", "RESUME", "");
    p.wait_for("SELECT COUNT(*) FROM bt_tasks", "2");
    p.sql("DELETE FROM bt_tasks");
    // It may have failed by now.
    p.order("stopped", "STOP", "", "");
    assert_ne!(p.ended("stopped"), "COMPLETED");
    assert_eq!(p.ended("left"), "FAILED");
    assert_mentions(&p.attempts("left", "status, message").concat(), &["LOST", "bt_tasks"]);

    p.taskserver("server");
    p.obey("left", "RESTART", "");
    wait_for_status(p, "left", "COMPLETED");
    assert_eq!(p.starts(), ["left/a"]);
}

fn a_deleted_sql_task_runs_once(p: &Project) {
    p.settings(LEASE);
    p.choose_own_transport();
    p.sql("CREATE TABLE posted (id INTEGER)");
    p.tasks("[tasks.POST]\nkind = 'sql'\nsql = 'insert into posted values (1)'");
    p.map("m").step("a", "POST");
    let leader = p.controller();
    p.submit("e", "m", "");
    p.wait_for_node("e", "a", "RUNNING");
    leader.terminate().ok();
    p.taskserver("server");
    p.wait_for("SELECT COUNT(*) FROM bt_taskinfos", "1");
    p.sql("DELETE FROM bt_taskinfos");
    p.controller();
    assert_eq!((p.ended("e").as_str(), p.count("posted")), ("COMPLETED", 1));
}

fn a_damaged_report_holds_its_task_and_no_other(p: &Project) {
    alerting(p);
    p.choose_own_transport();
    let ([leader, _], gate) = start_chain(p);
    leader.terminate().ok();
    gate.release();
    p.wait_for("SELECT COUNT(*) FROM bt_taskinfos", "1");
    let id = p.text("SELECT id FROM bt_taskinfos");
    cut_short(p, "bt_taskinfos", "payload");

    let leader = p.controller();
    assert_eq!(p.run("other", "m", ""), "COMPLETED");
    p.wait_for_node("e", "b", "HELD");
    let row = format!("bt_taskinfos with id = {id} ");
    leader.wait_for_log(&row);
    wait_for_alert(p, "damaged", &row);
    let aside = p.text("SELECT tablename, rowkey, LENGTH(content) FROM bt_damage");
    assert_eq!(aside, format!("bt_taskinfos|id = {id}|7"));
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &[&row, "LOST"]);

    p.obey("e", "SKIP", "b");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.started(), ["e/a", "e/b", "e/c", "other/a", "other/b", "other/c"]);
}

fn a_damaged_ready_task_is_held(p: &Project) {
    p.settings(LEASE);
    p.map("m").step("a", "WORK").set("rerun = 1");
    p.controller();
    p.submit("e", "m", "");
    p.wait_for("SELECT COUNT(*) FROM bt_tasks", "1");
    cut_short(p, "bt_tasks", "payload");
    p.taskserver("server");
    assert_eq!(p.run("other", "m", ""), "COMPLETED");
    p.wait_for_node("e", "a", "HELD");
    p.obey("e", "RETRY", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.started(), ["e/a", "other/a"]);
}

fn an_unreadable_event_is_suspended_and_can_be_ended(p: &Project) {
    alerting(p);
    let ([leader, _], _gate) = start_chain(p);
    p.fail("failed/a");
    assert_eq!(p.run("failed", "m", ""), "FAILED");
    leader.terminate().ok();
    p.sql("UPDATE bt_runs SET state = '{' WHERE nodemapid = 'm'");
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &["RUNNING", "bt_runs cannot be read"]);

    p.controller();
    wait_for_status(p, "e", "SUSPENDED");
    wait_for_alert(p, "damaged", "bt_runs with runid = ");
    assert_eq!(p.attempts("e", "path, status"), ["a|COMPLETED"]);
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");

    let advice = p.rowcall(&["status", "failed"]).ok();
    assert!(advice.contains("abandon failed") && !advice.contains("restart failed"), "{advice}");
    assert_mentions(&p.order("failed", "RESTART", "", ""), &["cannot be read", "ABANDON"]);
    p.rowcall(&["abandon", "failed"]).ok();
    assert_eq!(p.event("failed", "status"), "ABANDONED");
    assert_eq!(p.started(), ["e/a", "e/b", "failed/a"]);
}

fn deleting_a_running_events_state_suspends_it(p: &Project) {
    p.settings(LEASE);
    let (_processes, gate) = start_chain(p);
    p.sql("DELETE FROM bt_runs");
    wait_for_status(p, "e", "SUSPENDED");
    gate.release();
    p.wait_until_idle();
    for step in ["a", "b"] {
        p.obey("e", "SKIP", step);
    }
    p.obey("e", "RESUME", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/b", "e/c"]);
}

fn a_deleted_page_of_steps_runs_none_again(p: &Project) {
    p.settings(LEASE);
    p.map("inner").step("a", "WORK");
    p.map("m").submap("sub", "inner");
    let ([leader, _], _gate) = (p.serve(), p.hold("e/sub/a"));
    p.submit("e", "m", "");
    p.wait_for_start("e/sub/a");
    leader.terminate().ok();
    p.sql("DELETE FROM bt_runs WHERE part > 0");
    p.controller();
    wait_for_status(p, "e", "SUSPENDED");
    assert_mentions(&p.event("e", "message"), &["one of its parts is missing"]);
}

fn a_restored_event_does_not_go_on_unasked(p: &Project) {
    p.settings(LEASE);
    let (_processes, gate) = start_chain(p);
    p.sql("CREATE TABLE backup AS SELECT * FROM bt_runs");
    gate.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    p.sql("BEGIN; DELETE FROM bt_runs; INSERT INTO bt_runs SELECT * FROM backup; COMMIT");
    wait_for_status(p, "e", "SUSPENDED");
    assert_eq!(p.starts(), ["e/a", "e/b", "e/c"]);
}

fn an_event_that_cannot_stop_is_abandoned(p: &Project) {
    let map = p.map("m");
    map.step("a", "UNSERVED");
    map.finally(1, "UNSERVED");
    p.controller();
    p.submit("e", "m", "");
    p.wait_for_node("e", "a", "RUNNING");
    assert_mentions(&p.order("e", "ABANDON", "", ""), &["STOP it first"]);
    p.obey("e", "STOP", "");
    p.wait_for_node("e", "finally/1", "RUNNING");
    p.obey("e", "ABANDON", "");
    assert_eq!(p.ended("e"), "ABANDONED");
    p.wait_until_idle();
}

fn truncate_history(p: &Project) {
    let delete = p.kind.pick("DELETE FROM", "TRUNCATE", "TRUNCATE");
    for table in ["bt_runs", "bt_plans", "bt_tasklogs"] {
        p.sql(&format!("{delete} {table}"));
    }
}

fn work_goes_on_after_the_history_is_truncated(p: &Project) {
    p.map("m").step("a", "WORK");
    let [leader, _] = p.serve();
    assert_eq!(p.run("old", "m", ""), "COMPLETED");
    truncate_history(p);
    assert_eq!(p.run("new", "m", ""), "COMPLETED");
    // No other plan could stand in for the one that it started with.
    p.sql("UPDATE bt_nodes SET weight = 2");
    assert_mentions(&p.rowcall(&["status", "new"]).ok(), &["WORK"]);

    leader.terminate().ok();
    p.controller().wait_for_log("leading");
    assert_eq!(p.rows("SELECT eventid FROM bt_eventsrunlog"), ["new"]);
    assert_mentions(&p.rowcall(&["status", "old"]).ok(), &["bt_runs have been deleted"]);
    wait_until("it to be listed", || p.rowcall(&["status"]).ok().contains("have been deleted"));
    p.rowcall(&["restart", "old"]).ok();
    assert_eq!(p.ended("old"), "COMPLETED");
    assert_eq!(p.starts(), ["old/a", "new/a", "old/a"]);
}

fn a_schedule_goes_on_after_the_history_is_truncated(p: &Project) {
    p.settings(LEASE);
    p.map("m").step("a", "NOOP");
    p.sql(
        "INSERT INTO bt_schedules (scheduleid, nodemapid, cron) VALUES ('s', 'm', '* * * * * *')",
    );
    p.serve();
    let any_completed = "SELECT DISTINCT status FROM bt_eventsrunlog WHERE status = 'COMPLETED'";
    p.wait_for(any_completed, "COMPLETED");
    p.sql("UPDATE bt_schedules SET cron = '0 0 1 1 *'");
    wait_until("the schedule to rest", || {
        p.let_others_pass();
        p.count("bt_events WHERE rectime IS NULL") + p.count("bt_runs WHERE endtime IS NULL") == 0
    });
    truncate_history(p);
    p.sql("UPDATE bt_schedules SET cron = '* * * * * *'");
    p.wait_for(any_completed, "COMPLETED");
}

fn damage_in_any_other_table_is_set_aside(p: &Project) {
    p.settings(LEASE);
    let ([leader, _], _gate) = start_chain(p);
    p.wait_for("SELECT COUNT(*) FROM bt_tallies WHERE total > 0 AND minute = (SELECT MIN(minute) FROM bt_tallies)", "1");
    leader.terminate().ok();
    let bytes = p.kind.pick("x'07'", "'\\x07'", "x'07'");
    p.sql(&format!("INSERT INTO bt_signals VALUES (1, {bytes})"));
    p.sql(&format!("INSERT INTO bt_outcomes (payload) VALUES ({bytes})"));
    p.sql("INSERT INTO bt_cursors (scheduleid, state) VALUES ('s', '{'); INSERT INTO bt_alerts VALUES (1, '{')");
    p.sql("INSERT INTO bt_firings VALUES ('QUEUED', 's', 'soon', 'soon', 1, NULL)");
    for (table, column) in [
        ("bt_servers", "profile"),
        ("bt_claims", "payload"),
        ("bt_plans", "document"),
        ("bt_tallies", "counts"),
        ("bt_runs", "attempts"),
    ] {
        cut_short(p, table, column);
    }
    p.rowcall(&["status", "e"]).ok();
    p.rowcall(&["servers"]).ok();

    p.controller();
    assert_eq!(p.run("other", "m", ""), "COMPLETED");
    p.wait_for_node("e", "b", "HELD");
    let mut tables = p.rows("SELECT DISTINCT tablename FROM bt_damage");
    tables.sort();
    let expected = "alerts claims cursors firings outcomes plans runs servers signals tallies";
    assert_eq!(tables.join(" ").replace("bt_", ""), expected);
    assert_eq!(p.attempts("e", "path, status"), ["b|LOST"]);
}

fn the_run_logs_refuse_writes(p: &Project) {
    let _running = start_chain(p);
    let views = ["bt_eventsrunlog", "bt_nodesrunlog", "bt_tasksrunlog", "bt_running"];
    for view in views.into_iter().flat_map(|view| [view.to_owned(), view.to_uppercase()]) {
        for write in [
            format!("DELETE FROM {view}"),
            format!("UPDATE {view} SET eventid = 'other'"),
            format!("INSERT INTO {view} (eventid) VALUES ('other')"),
        ] {
            assert!(p.try_rows(&write).is_err(), "{write}");
        }
        assert!(p.count(&format!("{view} WHERE eventid = 'e'")) > 0, "{view}");
    }
    assert!(p.try_rows("UPDATE bt_running SET server = 'other'").is_err());
}

fn a_task_that_outlives_its_events_state_is_awaited_or_ended(p: &Project) {
    p.settings(LEASE);
    let _running = start_chain(p);
    p.sql("DELETE FROM bt_runs");
    wait_for_status(p, "e", "SUSPENDED");
    for command in ["RESUME", "RESTART", "ABANDON"] {
        assert_mentions(&p.order("e", command, "", ""), &["b is still running on server"]);
    }
    p.obey("e", "STOP", "");
    p.wait_until_idle();
    assert_eq!(p.trace(), ["start e/a", "end e/a", "start e/b"]);
    p.obey("e", "ABANDON", "");
    p.wait_for("SELECT COUNT(*) FROM bt_signals", "0");
}

fn lost_amendments_must_be_given_again(p: &Project) {
    p.settings(LEASE);
    p.map("m").step("a", "WORK").set("rerun = 3");
    p.fail("e/a");
    p.serve();
    p.submit("e", "m", "item=wrong");
    p.wait_for_node("e", "a", "HELD");
    assert_eq!(p.order("e", "RETRY", "a", "item=right"), "OK");
    p.wait_for_starts(2);
    p.wait_for_node("e", "a", "HELD");
    p.sql("DELETE FROM bt_runs");
    wait_for_status(p, "e", "SUSPENDED");
    p.mend("e/a");
    assert_mentions(&p.order("e", "RESUME", "", ""), &["were amended", "RESTART it with"]);
    assert_eq!(p.order("e", "RESTART", "", "item=right"), "OK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a:wrong", "e/a:right", "e/a:right"]);
}

fn firings_whose_rows_are_deleted_still_run(p: &Project) {
    p.settings(LEASE);
    p.map("m").step("a", "NOOP");
    p.sql("INSERT INTO bt_schedules (scheduleid, nodemapid, cron) VALUES ('s', 'm', '0 0 1 1 *')");
    p.rowcall(&["backfill", "s", "--from", "2020-01-01", "--to", "2022-12-31"]).ok();
    p.sql("DELETE FROM bt_firings");
    p.serve();
    let backfilled = "bt_eventsrunlog WHERE status = 'COMPLETED' AND eventid < 's@2023'";
    p.wait_for(&format!("SELECT COUNT(*) FROM {backfilled}"), "3");
}
