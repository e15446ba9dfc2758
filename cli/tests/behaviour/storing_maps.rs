//! What `rowcall run` may store, and applies that meet each other.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use std::sync::Barrier;

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};
use serde_json::json;

on_every_database!(run_replaces_only_its_own_drafts, of_two_edits_at_once_one_is_refused);
on_databases!([sqlite]:
    run_leaves_schedules_and_what_they_use_alone,
    run_leaves_the_nodes_and_sub_maps_of_others_alone,
    a_refused_run_stores_nothing,
    run_does_not_replace_an_applied_job,
);
on_databases!([postgres, mariadb, mysql]: an_edit_that_the_command_line_overtakes_is_refused);

fn version(number: impl std::fmt::Display) -> String {
    format!(
        "[maps.m.steps]\na = {{ task = 'NOOP', timeout = 90.5, params = {{ v = '{number}' }} }}\n"
    )
}

fn definitions(p: &Project) -> [Vec<String>; 6] {
    ["nodemap", "nodes", "treenodemaprela", "finynoderela", "schedules", "calendars"]
        .map(|table| p.rows(&format!("SELECT * FROM bt_{table} ORDER BY 1, 2")))
}

#[track_caller]
fn run(p: &Project, text: &str, flags: &[&str]) {
    p.write("draft.toml", text);
    p.rowcall(&[&["run", "draft.toml"], flags].concat()).ok();
}

#[track_caller]
fn apply(p: &Project, text: &str) {
    p.write("applied.toml", text);
    p.rowcall(&["apply", "applied.toml"]).ok();
}

/// Asserts that running the file fails, and leaves every definition and event as it was.
#[track_caller]
fn refused(p: &Project, text: &str, flags: &[&str]) -> String {
    let before = (definitions(p), p.count("bt_events"));
    p.write("draft.toml", text);
    let output = p.rowcall(&[&["run", "draft.toml"], flags].concat());
    assert_ne!(output.code, 0, "{}", output.stderr);
    assert_eq!((definitions(p), p.count("bt_events")), before);
    output.stderr
}

#[track_caller]
fn assert_protected(p: &Project, text: &str, item: &str) {
    assert_mentions(&refused(p, text, &[]), &[item, "rowcall apply", "--replace"]);
}

fn run_replaces_only_its_own_drafts(p: &Project) {
    let stored = || p.text("SELECT params FROM bt_nodes");
    run(p, &version(1), &[]);
    run(p, &version(2), &[]);
    assert_eq!(stored(), "v=2");

    // Applying a draft makes it production's, though no row of it changes.
    apply(p, &version(2));
    run(p, &version(2), &[]);
    assert_protected(p, &version(3), "map 'm'");
    run(p, &version(3), &["--replace"]);
    assert_eq!(stored(), "v=3");

    p.sql("UPDATE bt_nodes SET weight = 2");
    assert_protected(p, &version(3), "map 'm'");
    assert_protected(p, "[maps.m.steps]\nb = { task = 'NOOP' }", "map 'm'");
}

fn run_leaves_schedules_and_what_they_use_alone(p: &Project) {
    let schedule = "[schedules.s]\nmap = 'm'\ncron = '0 0 1 1 *'\ncalendar = 'c'\n";
    let calendar = |day| format!("[calendars.c]\nrest_days = ['{day}']\n");
    run(p, &(version(1) + schedule + &calendar("sun")), &[]);
    run(p, &(version(2) + schedule + &calendar("sat")), &[]);
    assert_eq!(p.count("bt_schedules"), 0);

    apply(p, schedule);
    assert_protected(p, &(version(3) + &calendar("sat")), "map 'm'");
    assert_protected(p, &(version(2) + &calendar("fri")), "calendar 'c'");
    run(p, &(version(3) + &schedule.replace("1 1", "2 2") + &calendar("fri")), &["--replace"]);
    assert_eq!(p.text("SELECT cron FROM bt_schedules"), "0 0 1 1 *");
}

fn run_leaves_the_nodes_and_sub_maps_of_others_alone(p: &Project) {
    let map = p.map("by-sql");
    map.step("a", "NOOP");
    map.step("b", "NOOP");
    map.step("c", "NOOP").after("a, b");
    p.sql("INSERT INTO bt_nodes (nodeid, name) VALUES ('spare', 'NOOP')");
    let before = definitions(p);
    let exported = p.rowcall(&["export", "by-sql"]).ok();
    run(p, &exported, &[]);
    assert_eq!(definitions(p), before);
    assert_protected(p, &exported.replace("NOOP", "WORK"), "map 'by-sql'");

    let redefining = |node| format!("[maps.m.steps]\na = {{ node = '{node}', task = 'WORK' }}");
    assert_protected(p, &redefining("spare"), "node 'spare'");
    assert_mentions(&refused(p, &redefining("by-sql.a"), &["--replace"]), &["'by-sql' uses too"]);
    run(p, "[maps.m.steps]\na = { node = 'spare' }", &[]);
    run(p, &version(1), &[]);
    assert_eq!(p.count("bt_nodes WHERE nodeid = 'spare'"), 1);

    apply(p, "[maps.outer.steps]\ninner = { map = 'm' }");
    assert_protected(p, &version(2), "map 'm'");
}

fn a_refused_run_stores_nothing(p: &Project) {
    assert_mentions(&refused(p, &version(1).replace("NOOP", "NOPE"), &[]), &["nobody serves"]);
    assert_mentions(&refused(p, &version(1), &["--event-id", " e"]), &["no event id"]);
    p.submit("other", "another-map", "");
    assert_mentions(&refused(p, &version(1), &["--event-id", "other"]), &["exists already"]);
    run(p, &version(1), &["--event-id", "done"]);
    assert_mentions(&refused(p, &version(2), &["--event-id", "done", "-p", "x=1"]), &["COMPLETED"]);

    p.fail("failed/a");
    p.write("draft.toml", version(1).replace("NOOP", "WORK"));
    p.rowcall(&["run", "draft.toml", "--event-id", "failed"]).exits(1);
    let before = definitions(p);
    p.write("m.xml", job("NOOP"));
    let told = p.rowcall(&["run", "m.xml", "--event-id", "failed", "--refresh"]).exits(1);
    assert_mentions(&told, &["is refused"]);
    assert_eq!(definitions(p), before);
}

fn job(batchlet: &str) -> String {
    format!(
        r#"<job id="m" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
             <step id="a"><batchlet ref="{batchlet}"/></step></job>"#
    )
}

fn run_does_not_replace_an_applied_job(p: &Project) {
    p.write("applied.xml", job("NOOP"));
    p.write("draft.xml", job("WORK"));
    p.rowcall(&["apply", "applied.xml"]).ok();
    let before = definitions(p);
    assert_mentions(&p.rowcall(&["run", "draft.xml"]).exits(1), &["map 'm'", "--replace"]);
    let started = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let operator = rowcall::job::JobOperator::connect(&p.url).await.unwrap();
        operator.start_file(p.path("draft.xml"), &Default::default()).await
    });
    assert_mentions(&started.unwrap_err().to_string(), &["map 'm'", "rowcall apply"]);
    p.rowcall(&["run", "applied.xml"]).ok();
    assert_eq!(definitions(p), before);
}

fn of_two_edits_at_once_one_is_refused(p: &Project) {
    apply(p, &version(0));
    let (consoles, start) = ([p.console(), p.console()], Barrier::new(2));
    for round in 0..10 {
        let opened = consoles[0].read("/api/maps/m/file");
        let edit = |side: usize| {
            let text = version(format!("{round}-{side}"));
            json!({ "text": text, "map": "m", "version": opened["version"] })
        };
        // The two meet in one console in even rounds, and come through two in odd ones.
        let send = |side: usize| {
            start.wait();
            consoles[side * round % 2].post("/api/maps", edit(side)).status
        };
        let statuses = std::thread::scope(|threads| {
            [0, 1].map(|side| threads.spawn(move || send(side))).map(|it| it.join().unwrap())
        });
        assert!(matches!(statuses, [200, 409] | [409, 200]), "{statuses:?}");
        let winner = usize::from(statuses[1] == 200);
        assert_eq!(p.text("SELECT params FROM bt_nodes"), format!("v={round}-{winner}"));
        assert_eq!(consoles[0].post("/api/maps", edit(winner)).json(200)["changed"], false);
    }
}

fn an_edit_that_the_command_line_overtakes_is_refused(p: &Project) {
    p.settings("lease = 120");
    apply(p, &version(0));
    p.write("1.toml", version(1));
    p.write("other.toml", version(3).replace("maps.m", "maps.other"));
    let console = p.console();
    let opened = console.read("/api/maps/m/file");
    let edits = [
        json!({ "text": version(2), "map": "m", "version": opened["version"] }),
        json!({ "text": version(2) }),
    ];
    // The first apply waits for this row while it has the lock that the others wait for.
    let blocker = p.connect();
    blocker.sql("BEGIN; SELECT 1 FROM bt_nodes FOR UPDATE");
    let first = p.start(&["apply", "1.toml"]);
    p.wait_for_statements("DELETE FROM bt_nodes%", 1);
    let other = p.start(&["apply", "other.toml"]);
    std::thread::scope(|threads| {
        let posts = edits.map(|edit| threads.spawn(|| console.post("/api/maps", edit)));
        p.wait_for_statements(p.kind.pick("", "%advisory_xact_lock%", "%GET_LOCK%"), 3);
        blocker.sql("ROLLBACK");
        for post in posts {
            post.join().unwrap().refuses(409, "someone else has just changed the map 'm'");
        }
    });
    first.wait().ok();
    other.wait().ok();
    assert_eq!(p.rows("SELECT params FROM bt_nodes ORDER BY nodeid"), ["v=1", "v=3"]);
}
