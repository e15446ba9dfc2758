//! Work that a release left in flight keeps the rules that it began under.
//!
//! `fixtures/VERSION/in-flight/` holds a half-written file, an xJCL job in its chunk step, and
//! journalled events with splits, conditions and amendments.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use std::fs;
use std::path::{Path, PathBuf};

use rowcall_testkit::{
    Kind, Project, assert_mentions, on_databases, on_every_database, wait_until,
};

use crate::chunk_support::{ids, ids_in};
use crate::stored_support::{self as fixtures, CROWD};

on_every_database!(work_in_flight_is_finished_by_the_rules_of_its_release);

on_databases!([sqlite]:
    a_refresh_brings_today_s_rules_and_repeats_nothing,
    what_a_restart_starts_anew_follows_today_s_rules,
);

const SET: &str = "in-flight";

/// Whether a folder of fixtures is of the release whose rules for maps were changed after it.
fn has_first_rules(folder: &Path) -> bool {
    folder.starts_with(fixtures::of_release("0.1.0"))
}

/// Where the draft of the half-written file is kept.
fn drafts(folder: &Path, kind: Kind) -> PathBuf {
    folder.join(format!("{}-out", kind.name()))
}

#[test]
#[ignore = "it writes this version's fixtures; see docs/stored-data.md"]
fn make_fixtures() {
    fixtures::make(SET, |p, folder| {
        work_until_killed(p, has_first_rules(folder));
        let _ = fs::remove_dir_all(drafts(folder, p.kind));
        fixtures::copy_files(&p.path("out"), &drafts(folder, p.kind));
    });
}

fn work_until_killed(p: &Project, first_rules: bool) {
    p.tasks(&p.read("in-flight-tasks.toml"));
    p.rowcall(&["apply", "maps.toml", "in-flight-maps.toml", "xjcl.xml"]).ok();
    let leader = || p.start(&["controller", "--name", "leader"]);
    let (controller, server) = (leader(), p.taskserver("old"));
    // Later rules fail the steps for which the first rules let these parameters pass.
    let (mixed, output_empty) = if first_rules { ("yes;no", "no") } else { ("no;no", "yes") };

    p.fail("halted/each:b");
    assert_eq!(p.run("halted", "halted", "item=a;b;test;c"), "FAILED");

    let [_fifth, reports] = ["fifth", "reports"].map(|it| p.hold(it));
    p.submit("export", "export", "");
    p.submit("xjcl", "xjcl", "word=last");
    p.submit("saved", "saved", &format!("what=a;b;c,output_empty={output_empty}"));
    p.submit("amended", "amended", "who=event");
    p.wait_for_node("amended", "check", "HELD");
    assert_eq!(p.order("amended", "RETRY", "check", "who=amended"), "OK");
    for label in ["saved/give:a", "saved/give:b", "saved/give:c", "amended/check"] {
        p.wait_for_start(label);
    }
    p.wait_for("SELECT COUNT(*) FROM invoices", "3");
    wait_until("the export's fifth record", || p.read("export.seen").contains('5'));
    let checkpoints = "bt_marks WHERE state = 'open' AND payload IS NOT NULL";
    p.wait_for(&format!("SELECT COUNT(*) FROM {checkpoints}"), "2");

    // Reports are journalled only in a large tick, so they are put aside until the crowd comes.
    controller.terminate().ok();
    reports.release();
    p.wait_for("SELECT COUNT(*) FROM bt_running", "2");
    p.sql("CREATE TABLE aside AS SELECT server, payload FROM bt_taskinfos");
    p.sql("DELETE FROM bt_taskinfos");
    let controller = leader();
    assert_eq!(p.run("settled", "idle", ""), "COMPLETED");
    fixtures::journal_a_crowd(
        p,
        &format!(
            "INSERT INTO bt_taskinfos (server, payload) SELECT server, payload FROM aside;
             INSERT INTO bt_events (eventid, nodemapid, params)
             VALUES ('unsaved', 'unsaved', 'what=east;test;west,mixed={mixed},alike=yes;yes');"
        ),
    );
    controller.kill();
    server.kill();

    let raced = "the controller took the reports in a tick of their own; make the fixtures again";
    assert_eq!(p.count("bt_taskinfos"), 0, "{raced}");
    assert_eq!(p.nodes("saved", "path, done"), ["give|0"], "{raced}");
    assert_eq!(p.nodes("amended", "path, done"), ["check|0"], "{raced}");
    assert_eq!(p.event("unsaved", "status"), "");
    assert_eq!(p.rows("SELECT path FROM bt_running ORDER BY path"), ["load", "write"]);
}

fn open(folder: &Path, kind: Kind) -> Project {
    let p = fixtures::open(folder, kind);
    p.tasks(&(p.read("in-flight-tasks.toml") + &p.read("in-flight-later.toml")));
    fixtures::copy_files(&drafts(folder, kind), &p.path("out"));
    p
}

fn work_in_flight_is_finished_by_the_rules_of_its_release(p: &Project) {
    for folder in fixtures::releases().map(|release| release.join(SET)) {
        finish(&open(&folder, p.kind), has_first_rules(&folder));
    }
}

fn finish(p: &Project, first_rules: bool) {
    p.serve();
    p.obey("halted", "RESTART", "");
    // The schedule fires again in any year after the fixture's.
    let completed = "bt_eventsrunlog WHERE status = 'COMPLETED' AND nodemapid <> 'idle'";
    p.wait_for(&format!("SELECT COUNT(*) FROM {completed}"), &(CROWD + 6).to_string());
    p.wait_until_idle();

    let mut notes = vec!["each|east", "each|west", "xjcl|code", "xjcl|last"];
    let mut started = vec!["halted/each:b", "halted/each:c"];
    if first_rules {
        notes.extend(["each|test", "alike|east;test;west", "1a;1c|a", "1a;1c|c"]);
        notes.extend(["amended|next", "amended|last"]);
        started.push("halted/each:test");
    } else {
        notes.extend(["1a;;1c|a", "event|next", "event|last"]);
    }
    let mut notes: Vec<_> = notes.into_iter().map(str::to_owned).collect();
    notes.extend((1..=CROWD).map(|n| format!("crowd|{n}")));
    let mut found = p.rows("SELECT who, what FROM notes");
    notes.sort();
    found.sort();
    assert_eq!(found, notes);
    assert_eq!(p.started(), started);

    assert_eq!(p.read("out/export.csv").replace('\r', ""), ids(7));
    assert_eq!(fs::read_dir(p.path("out")).unwrap().count(), 1, "a draft is left");
    assert_eq!(ids_in(p, "invoices"), "1 2 3 4 5 6 7");
    for file in ["export.seen", "invoices.seen"] {
        assert_eq!(p.read(file), "4\n5\n6\n7\n", "{file}");
    }
}

fn a_refresh_brings_today_s_rules_and_repeats_nothing(p: &Project) {
    let p = &open(&fixtures::of_release("0.1.0").join(SET), p.kind);
    p.serve();
    p.obey("halted", "REFRESH", "");
    assert_mentions(&p.order("halted", "RESTART", "", ""), &["item!=test", "SKIP each[test]"]);
    p.obey("halted", "SKIP", "each[test]");
    p.obey("halted", "RESTART", "");
    assert_eq!(p.ended("halted"), "COMPLETED");
    assert_eq!(p.started(), ["halted/each:b", "halted/each:c"]);
}

fn what_a_restart_starts_anew_follows_today_s_rules(p: &Project) {
    let p = &open(&fixtures::of_release("0.1.0").join(SET), p.kind);
    let [controller, _server] = p.serve();
    // The split that 0.1.0 began keeps its values, through any number of restarts.
    p.fail("halted/each:b");
    p.obey("halted", "RESTART", "");
    assert_eq!(p.ended("halted"), "FAILED");
    p.mend("halted/each:b");
    p.obey("halted", "RESTART", "");
    assert_eq!(p.ended("halted"), "COMPLETED");
    assert_eq!(p.nodes("halted", "path, total"), ["each|4"]);

    p.obey("halted", "RESTART", "each");
    assert_eq!(p.ended("halted"), "COMPLETED");
    assert_eq!(p.nodes("halted", "path, total"), ["each|3"]);

    // The change of rules is stored, so the next controller goes on with it.
    assert_eq!(p.ended("saved"), "COMPLETED");
    let gate = p.hold("reports");
    p.rowcall(&["restart", "saved", "give", "--write-again"]).ok();
    controller.terminate().ok();
    gate.release();
    p.controller();
    assert_eq!(p.ended("saved"), "FAILED");
    assert_mentions(&p.event("saved", "message"), &["output it empty"]);
}
