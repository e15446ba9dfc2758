//! Ticks that are large enough to use the journal and to overlap.

use rowcall_testkit::{Project, assert_mentions, on_every_database};

on_every_database!(
    a_takeover_under_load_loses_no_event_or_attempt,
    the_run_logs_catch_up_when_the_load_ends,
    an_event_that_only_the_journal_has_is_shown_and_goes_on,
);

pub fn insert(p: &Project, events: usize) {
    let rows: Vec<_> =
        (0..events).map(|number| format!("('e{number}', 'm', {})", number % 3)).collect();
    p.sql(&format!(
        "INSERT INTO bt_events (eventid, nodemapid, priority) VALUES {}",
        rows.join(",")
    ));
}

/// Makes the first write of an event of `m` to `bt_runs` fail, with the word "jam", so that the run
/// logs never catch up with the journal. Returns the statement that undoes this.
pub fn jam_run_logs(p: &Project) -> &'static str {
    let constraint = (
        "ALTER TABLE bt_runs ADD CONSTRAINT jam CHECK (nodemapid <> 'm')",
        "ALTER TABLE bt_runs DROP CONSTRAINT jam",
    );
    let trigger = (
        "CREATE TRIGGER jam BEFORE INSERT ON bt_runs WHEN NEW.nodemapid = 'm' \
         BEGIN SELECT RAISE(ABORT, 'jam'); END",
        "DROP TRIGGER jam",
    );
    let (create, drop) = p.kind.pick(trigger, constraint, constraint);
    p.sql(create);
    drop
}

fn a_takeover_under_load_loses_no_event_or_attempt(p: &Project) {
    const EVENTS: usize = 3000;
    p.settings("lease = '3s'\n[taskserver]\ncapacity = 1000");
    let map = p.map("m");
    for (step, parent) in [("a", ""), ("b", "a"), ("c", "b")] {
        map.step(step, "NOOP").after(parent);
    }
    insert(p, EVENTS);
    let [leader, _] = p.serve();
    p.wait_for("SELECT COUNT(*) FROM (SELECT 1 AS one FROM bt_events WHERE rectime IS NOT NULL LIMIT 1) taken", "1");
    leader.kill();
    p.controller();
    p.wait_for_completed(EVENTS);
    let attempts = "SELECT COUNT(*) FROM bt_tasksrunlog WHERE status = 'COMPLETED' GROUP BY path";
    assert_eq!(p.rows(attempts), vec![EVENTS.to_string(); 3]);
    p.wait_until_idle();
    p.wait_for("SELECT COUNT(*) FROM bt_journal", "0");
}

fn the_run_logs_catch_up_when_the_load_ends(p: &Project) {
    p.map("m").step("a", "UNSERVED");
    insert(p, 300);
    p.controller();
    p.wait_for("SELECT COUNT(*) FROM bt_nodesrunlog WHERE status = 'RUNNING'", "300");
    p.obey("e7", "STOP", "");
    assert_eq!(p.ended("e7"), "STOPPED");
}

fn an_event_that_only_the_journal_has_is_shown_and_goes_on(p: &Project) {
    p.settings("lease = '2s'");
    p.map("m").step("a", "NOOP");
    let drop = jam_run_logs(p);
    insert(p, 300);
    let leader = p.controller();
    leader.wait_for_log("jam");
    leader.kill();
    assert_eq!((p.count("bt_events WHERE rectime IS NULL"), p.count("bt_eventsrunlog")), (0, 0));
    assert_mentions(&p.rowcall(&["status", "e7"]).ok(), &["RUNNING", "no task server serves"]);

    p.sql(drop);
    // The map has not changed, so its plan can be made again.
    p.sql("DELETE FROM bt_plans");
    p.serve();
    p.wait_for_completed(300);
    assert_eq!(p.count("bt_tasksrunlog"), 300);
}
