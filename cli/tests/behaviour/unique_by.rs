//! A map's `unique_by` refuses a second event for the same work.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::night_support::{apply, json};

on_every_database!(
    one_of_many_racing_events_runs,
    the_values_outlast_a_purge_until_they_are_released
);
on_databases!([sqlite]:
    an_event_that_never_ran_a_task_frees_its_values,
    an_amendment_cannot_get_around_it,
    work_that_was_done_by_hand_keeps_its_values,
    a_refused_firing_does_not_block_its_schedule,
);

const MAP: &str = "[maps.m]\nunique_by = ['bizdate']\n[maps.m.steps]\na = { task = 'WORK' }\n";

fn one_of_many_racing_events_runs(p: &Project) {
    apply(p, MAP);
    p.serve();
    let spellings = ["2027-01-29", "2027/1/29", "20270129"];
    std::thread::scope(|scope| {
        for (sender, date) in spellings.into_iter().enumerate() {
            let connection = p.connect();
            scope.spawn(move || {
                for number in 0..5 {
                    connection.sql(&format!(
                        "INSERT INTO bt_events (eventid, nodemapid, params) VALUES ('e{sender}{number}', 'm', 'bizdate={date}')"
                    ));
                }
            });
        }
    });
    p.wait_for("SELECT COUNT(*) FROM bt_eventsrunlog WHERE status = 'REJECTED'", "14");
    p.wait_for_completed(1);
    let first = p.text("SELECT eventid FROM bt_eventsrunlog WHERE status = 'COMPLETED'");
    assert_eq!(
        p.count(&format!(
            "bt_eventsrunlog WHERE message LIKE 'the event ''{first}'' has bizdate=%'"
        )),
        14
    );
    assert_eq!(p.starts().len(), 1);
    assert_eq!(p.run("next", "m", "bizdate=2027-01-30"), "COMPLETED");
    assert_eq!(p.run("none", "m", ""), "REJECTED");
    assert_mentions(&p.event("none", "message"), &["'bizdate' is missing, and unique_by needs it"]);
}

fn the_values_outlast_a_purge_until_they_are_released(p: &Project) {
    apply(p, MAP);
    p.serve();
    let params = &format!("bizdate=2027-01-29,large={}", "x".repeat(5000));
    p.fail("first/a");
    assert_eq!(p.run("first", "m", params), "FAILED");
    p.obey("first", "ABANDON", "");
    assert_eq!(p.run("second", "m", params), "REJECTED");
    p.rowcall(&["abandon", "first", "--release"]).ok();
    p.obey("second", "RESTART", "");
    assert_eq!(p.ended("second"), "COMPLETED");

    p.rowcall(&["purge", "second"]).ok();
    assert_eq!(["second", "third"].map(|it| p.run(it, "m", params)), ["REJECTED"; 2]);
    p.rowcall(&["purge", "second"]).ok();
    p.rowcall(&["abandon", "second", "--release"]).ok();
    p.obey("third", "RESTART", "");
    assert_eq!(p.ended("third"), "COMPLETED");
    assert_eq!(p.starts(), ["first/a", "second/a", "third/a"]);
}

fn an_event_that_never_ran_a_task_frees_its_values(p: &Project) {
    apply(p, MAP);
    p.controller();
    p.submit("first", "m", "bizdate=1");
    p.wait_for_node("first", "a", "RUNNING");
    assert_eq!(p.run("early", "m", "bizdate=1"), "REJECTED");
    p.obey("first", "STOP", "");
    assert_eq!(p.ended("first"), "STOPPED");
    p.taskserver("one");
    assert_eq!(p.run("second", "m", "bizdate=1"), "COMPLETED");
    p.obey("first", "RESTART", "");
    assert_eq!(p.ended("first"), "REJECTED");
    assert_eq!(p.starts(), ["second/a"]);
}

fn an_amendment_cannot_get_around_it(p: &Project) {
    apply(p, &MAP.replace("'WORK'", "'WORK', rerun = 'hold'"));
    p.serve();
    assert_eq!(p.run("first", "m", "bizdate=1"), "COMPLETED");
    p.fail("second/a");
    p.submit("second", "m", "bizdate=2");
    p.wait_for_node("second", "a", "HELD");
    assert_mentions(&p.order("second", "RETRY", "", "bizdate=1"), &["unique by 'bizdate'"]);
    p.obey("second", "STOP", "");
    assert_eq!(p.ended("second"), "STOPPED");
    p.mend("second/a");
    assert_mentions(&p.order("second", "RESTART", "", "bizdate=3"), &["unique by 'bizdate'"]);
    for list in ["bizdate=4;5", "bizdate=1;", "bizdate=1..3"] {
        assert_eq!(p.run(list, "m", list), "REJECTED");
        assert_mentions(&p.event(list, "message"), &["is a list"]);
    }
    assert_eq!(p.order("bizdate=1;", "RESTART", "", "bizdate=1"), "OK");
    assert_eq!(p.ended("bizdate=1;"), "REJECTED");
    assert_mentions(&p.event("bizdate=1;", "message"), &["the event 'first' has bizdate=1"]);
    assert_eq!(p.starts(), ["first/a", "second/a"]);
}

fn work_that_was_done_by_hand_keeps_its_values(p: &Project) {
    apply(p, MAP);
    p.controller();
    p.submit("first", "m", "bizdate=1");
    p.wait_for_node("first", "a", "RUNNING");
    p.obey("first", "SKIP", "a");
    assert_eq!(p.ended("first"), "COMPLETED");
    assert_eq!(p.run("second", "m", "bizdate=1"), "REJECTED");
}

fn a_refused_firing_does_not_block_its_schedule(p: &Project) {
    apply(p, &format!("{MAP}[schedules.s]\nmap = 'm'\ncron = '0 12 * * *'\nenabled = false"));
    p.serve();
    assert_eq!(p.run("by-hand", "m", "bizdate=2026-03-03"), "COMPLETED");
    p.rowcall(&["backfill", "s", "--from", "2026-03-02", "--to", "2026-03-04"]).ok();
    let statuses = [2, 3, 4].map(|day| p.ended(&format!("s@2026-03-0{day}T12:00:00Z")));
    assert_eq!(statuses, ["COMPLETED", "REJECTED", "COMPLETED"]);
    assert!(json(p, &["schedules", "s"])["blocked"].is_null());
}
