//! Deleting history, by command and by retention.

use rowcall_testkit::{Project, assert_mentions, on_every_database};

use crate::ledger::Bank;

on_every_database!(
    purge_deletes_only_what_has_ended,
    a_purged_id_is_new_work_in_every_source,
    retention_clears_history_and_marks_beside_live_work,
);

const EVENTS: &str = "SELECT eventid FROM bt_events ORDER BY eventid";

fn purge_deletes_only_what_has_ended(p: &Project) {
    p.map("m").step("a", "WORK");
    p.fail("failed/a");
    let hold = p.hold("running/a");
    p.serve();
    for id in ["done", "failed"] {
        p.run(id, "m", "");
    }
    p.order("done", "STOP", "", "");
    p.submit("running", "m", "");
    p.sql(
        "INSERT INTO bt_events (eventid, nodemapid, runat) VALUES ('waiting', 'm', '2037-01-01')",
    );
    p.wait_for_start("running/a");

    p.rowcall(&["purge", "--older-than", "1d", "--failed"]).ok();
    p.rowcall(&["purge", "--older-than", "0s", "--dry-run"]).ok();
    for id in ["running", "waiting"] {
        assert_mentions(&p.rowcall(&["purge", id]).exits(1), &[id]);
    }
    assert_eq!(p.rows(EVENTS), ["done", "failed", "running", "waiting"]);

    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    assert_eq!(p.rows(EVENTS), ["failed", "running", "waiting"]);
    p.rowcall(&["purge", "--older-than", "0s", "--failed"]).ok();
    assert_eq!(p.rows(EVENTS), ["running", "waiting"]);
    for table in ["bt_eventsrunlog", "bt_nodesrunlog", "bt_tasksrunlog", "bt_commands"] {
        p.wait_for(&format!("SELECT COUNT(*) FROM {table} WHERE eventid <> 'running'"), "0");
    }
    p.wait_for("SELECT COUNT(*) FROM bt_tasklogs", "0");
    hold.release();
    assert_eq!(p.ended("running"), "COMPLETED");
}

fn a_purged_id_is_new_work_in_every_source(p: &Project) {
    let bank = Bank::open(p);
    p.tasks(&Bank::post_and(""));
    p.map("m").step("a", "POST");
    for _ in 0..2 {
        p.rowcall(&["run", "m", "--event-id", "e", "-p", "entry=rent"]).ok();
        assert_eq!(p.attempts("e", "execution, attempt"), ["1|1"]);
        p.rowcall(&["purge", "e"]).ok();
    }
    assert_eq!(bank.entries(), ["rent", "rent"]);
}

fn retention_clears_history_and_marks_beside_live_work(p: &Project) {
    let bank = Bank::open(p);
    p.settings(&format!("sources.bank = '{}'\ncontroller.retention = '1s'", bank.0.url));
    p.tasks(&Bank::post_and(""));
    let map = p.map("m");
    map.step("post", "POST").splitby("entry");
    map.step("a", "WORK").after("post");
    p.fail("failed/a");
    let hold = p.hold("running/a");
    p.serve();
    p.submit("running", "m", "entry=r");
    p.wait_for_start("running/a");
    assert_eq!(p.run("failed", "m", "entry=f"), "FAILED");
    p.submit("done", "m", "entry=1..20");

    p.wait_for(EVENTS, "failed\nrunning");
    bank.0.wait_for("SELECT COUNT(*) FROM bt_marks", "2");
    assert_eq!(bank.entries().len(), 22);
    hold.release();
    p.wait_for(EVENTS, "failed");
    assert!(p.trace().contains(&"end running/a".to_owned()));
}
