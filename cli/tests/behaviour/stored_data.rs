//! What a release has stored, every later one finishes; what a later one has stored is refused.
//!
//! `fixtures/VERSION/` holds a database of each kind as that release left it when its processes
//! were killed, and `fixtures/project/` the files that they worked with.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use rowcall_testkit::{Kind, Project, assert_mentions, on_every_database, wait_until};

use crate::chunk_support::ids_in;
use crate::stored_support::{self as fixtures, CROWD};

on_every_database!(
    the_work_of_every_release_is_finished,
    a_controller_does_not_lead_over_newer_data,
    a_newer_mark_is_left_as_it_is,
);

/// Too long for its event's head.
const LONG_PARAMETER: usize = 1100;

const BACKFILL: &[&str] = &["backfill", "yearly", "--from", "2020-01-01", "--to", "2020-12-31"];
const FIRING: &str = "yearly@2020-01-02T00:00:00Z";

#[test]
#[ignore = "it writes this version's fixtures; see docs/stored-data.md"]
fn make_fixtures() {
    fixtures::make("", |p, _| work_until_killed(p));
}

fn work_until_killed(p: &Project) {
    p.rowcall(&["apply", "maps.toml", "job.xml"]).ok();
    let (controller, server) = (p.start(&["controller", "--name", "leader"]), p.taskserver("old"));

    p.fail("failed/work");
    assert_eq!(p.run("done", "short", "who=done"), "COMPLETED");
    assert_eq!(p.run("failed", "short", "who=failed"), "FAILED");
    p.rowcall(BACKFILL).ok();
    assert_eq!(p.ended(FIRING), "COMPLETED");

    p.fail("night/held");
    let [_claimed, _fifth, reported] =
        ["night/claimed", "fifth", "night/reported"].map(|it| p.hold(it));
    p.submit("night", "night", &format!("long={}", "x".repeat(LONG_PARAMETER)));
    p.submit("job", "job", "word=last");
    p.wait_for_node("night", "held", "HELD");
    for path in ["parts", "branches[north]/open", "branches[south]/open"] {
        p.wait_for_node("night", path, "COMPLETED");
    }
    p.wait_for_start("night/claimed");
    p.wait_for_start("night/reported");
    p.wait_for("SELECT (SELECT COUNT(*) FROM payments), (SELECT COUNT(*) FROM invoices)", "2|3");

    fixtures::journal_a_crowd(p, "");
    controller.kill();

    reported.release();
    p.wait_for("SELECT COUNT(*) FROM bt_taskinfos", "1");
    server.kill();
    p.submit("waiting", "short", "who=waiting");
    p.sql("INSERT INTO bt_commands (eventid, command) VALUES ('failed', 'RESTART')");
    assert_eq!(p.rows("SELECT path FROM bt_running ORDER BY path"), ["claimed", "load", "load"]);
}

fn open_first_release(kind: Kind) -> Project {
    fixtures::open(&fixtures::of_release("0.1.0"), kind)
}

fn the_work_of_every_release_is_finished(p: &Project) {
    for release in fixtures::releases() {
        finish(&fixtures::open(&release, p.kind));
    }
}

fn finish(p: &Project) {
    p.rowcall(&["check"]).ok();
    assert_mentions(&p.rowcall(&["logs", "failed"]).ok(), &["failed/work was told to fail"]);
    assert_mentions(&p.rowcall(&["status", "night"]).ok(), &["HELD"]);
    assert_mentions(&p.rowcall(&["schedules", "yearly"]).ok(), &[FIRING, "bank"]);
    assert_eq!(p.rows("SELECT eventid FROM bt_eventsrunlog WHERE status = 'FAILED'"), ["failed"]);
    assert_eq!(p.rows("SELECT path FROM bt_nodesrunlog WHERE status = 'HELD'"), ["held"]);
    let failures = "SELECT path FROM bt_tasksrunlog WHERE status = 'FAILED' ORDER BY eventstart";
    assert_eq!(p.rows(failures), ["work", "held"]);
    p.serve();

    // The claimed command may have taken effect, so it waits for a person.
    p.wait_for_node("night", "claimed", "HELD");
    assert!(p.attempts("night", "path, status").contains(&"claimed|LOST".to_owned()));
    p.obey("night", "SKIP", "claimed");
    p.obey("night", "RETRY", "held");
    p.rowcall(BACKFILL).ok();
    // The schedule fires again in any year after the fixture's.
    let completed = "bt_eventsrunlog WHERE status = 'COMPLETED' AND nodemapid <> 'idle'";
    p.wait_for(&format!("SELECT COUNT(*) FROM {completed}"), &(CROWD + 5).to_string());
    p.wait_until_idle();

    assert_eq!(p.started(), ["failed/work", "night/finally/1", "night/held", "waiting/work"]);
    let mut notes: Vec<_> = (1..=CROWD).map(|n| format!("crowd|{n}")).collect();
    notes.extend((1..=3).map(|n| format!("ready|{n}")));
    for who in ["done", "failed", "waiting", "job"] {
        notes.extend(["first", "last"].map(|what| format!("{who}|{what}")));
    }
    for who in ["open", "close"] {
        notes.extend(["north", "south"].map(|what| format!("{who}|{what}")));
    }
    let mut found = p.rows("SELECT who, what FROM notes");
    notes.sort();
    found.sort();
    assert_eq!(found, notes);

    assert_eq!([ids_in(p, "payments"), ids_in(p, "invoices")], ["1 3 4 5 6 7", "1 2 3 4 5 6 7"]);
    for file in ["payments.seen", "invoices.seen"] {
        assert_eq!(p.read(file), "4\n5\n6\n7\n", "{file}");
    }
    assert_eq!(p.rowcall(&["skipped", "night", "--records"]).ok(), "id\nbad\n");
    assert_eq!(
        p.read("total"),
        format!("{:0600};{:0600} {} 6\n", 1, 2, "x".repeat(LONG_PARAMETER))
    );
    assert_eq!(p.attempts("done", "path"), ["first", "last", "work"]);
    assert_eq!(p.attempts(FIRING, "path"), ["only"]);
}

fn a_controller_does_not_lead_over_newer_data(p: &Project) {
    let p = &open_first_release(p.kind);
    let change = |table: &str, column: &str, [from, to]: [&str; 2]| {
        let [from, to] = [from, to].map(|start| format!("'{{\"format\":{start}'"));
        p.sql(&format!("UPDATE {table} SET {column} = REPLACE({column}, {from}, {to})"));
    };
    // A later format may have any shape.
    let (newer, back) =
        (["1,", "99,\"plan\":[],\"maps\":0,"], ["99,\"plan\":[],\"maps\":0,", "1,"]);
    for (table, column) in [("bt_runs", "state"), ("bt_plans", "document")] {
        let told = format!("a row of {table} has format 99, newer than this Rowcall's");
        change(table, column, newer);
        assert_mentions(&p.rowcall(&["status", "night"]).exits(1), &[&told]);
        let controller = p.controller();
        controller.wait_for_log(&told);
        controller.terminate().ok();
        assert_eq!(p.count("bt_taskinfos WHERE server = 'old'"), 1, "the report is still there");
        change(table, column, back);
    }

    // A standby that was left running while a later release migrated.
    let leader = p.controller();
    leader.wait_for_log("leading");
    let standby = p.controller();
    standby.wait_for_log("standing by");
    p.sql("INSERT INTO bt_migrations (version) VALUES (99)");
    leader.terminate().ok();
    standby.wait_for_log("the database's schema is version 99, newer");
    assert_eq!(p.text("SELECT holder FROM bt_lease"), "NULL");
}

fn a_newer_mark_is_left_as_it_is(p: &Project) {
    let p = &open_first_release(p.kind);
    p.sql("UPDATE bt_marks SET format = 99 WHERE state = 'open'");
    let marks = || p.rows("SELECT fence, payload FROM bt_marks WHERE format = 99 ORDER BY taskkey");
    let before = marks();
    p.serve();
    wait_until("the load to fail", || {
        p.attempts("night", "message").concat().contains("bt_marks has format 99, newer")
    });
    assert_eq!((marks(), ids_in(p, "payments")), (before, "1 3".to_owned()));
}
