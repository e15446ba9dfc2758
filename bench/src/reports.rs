//! How quickly the reports of `docs/tables.md` and the search of `status` answer beside a long history.

use rowcall_testkit::Kind;

use crate::growth::millis;
use crate::report::{Figure, Results, median};
use crate::rig::{Bench, Rig};

const HISTORY: usize = 1_000_000;
const DAYS: usize = 100;
const DAY_MICROS: usize = 86_400_000_000;

/// One event in this many has failed, and this many of the latest are held.
const FAILING: usize = 100;
const HELD: usize = 10;

const EVENTS_PER_STATEMENT: usize = 10_000;
const TRIES: usize = 5;
const GOAL_MS: f64 = 200.0;
const SEARCH_GOAL_MS: f64 = 1000.0;

/// Runs two events that complete, one that fails and one that is held, each of six steps.
fn run_samples(bench: &Bench) {
    bench.tasks("[tasks.FAIL]\nkind = 'command'\nshell = 'echo the ledger is closed >&2; exit 1'");
    for (name, rerun) in [("failing", "rerun = 0"), ("holding", "rerun = 3")] {
        let map = bench.map(name);
        for (step, parents) in [("A", ""), ("B", "A"), ("C", "B"), ("D", "B"), ("E", "D")] {
            map.step(step, "NOOP").after(parents);
        }
        map.step("F", "FAIL").after("C,E").set(rerun);
    }
    let processes = bench.serve();
    assert_eq!(bench.run("completed", "graph", "customer=OTHER,region=north"), "COMPLETED");
    assert_eq!(bench.run("sought", "graph", "customer=ACME,region=north"), "COMPLETED");
    assert_eq!(bench.run("failed", "failing", ""), "FAILED");
    bench.submit("held", "holding", "");
    bench.wait_for_node("held", "F", "HELD");
    for process in processes {
        process.terminate().ok();
    }
}

/// Replaces the samples by copies of them, evenly spread over the days until now.
fn fill_history(bench: &Bench, events: usize) {
    bench.sql(
        "CREATE TABLE samples AS SELECT runid, eventid, starttime, scope, live, nodemapid, status, \
         execution, endtime, message, outputs, state, nodes, attempts, unusual FROM bt_runs",
    );
    bench.sql("DELETE FROM bt_runs; CREATE TABLE numbers (n BIGINT PRIMARY KEY)");
    let numbers: Vec<_> = (0..EVENTS_PER_STATEMENT).map(|n| format!("({n})")).collect();
    bench.sql(&format!("INSERT INTO numbers VALUES {}", numbers.join(",")));
    let now = (rowcall_testkit::now() * 1e6) as usize;
    let (gap, id) = (DAYS * DAY_MICROS / events, "CONCAT('old-', i)");
    let id = bench.kind.pick("'old-' || i", id, id);
    for first in (1..=events).step_by(EVENTS_PER_STATEMENT) {
        let start = format!("{now} - ({events} - i) * {gap}");
        bench.sql(&format!(
            "INSERT INTO bt_runs (runid, part, eventid, starttime, endtime, scope, live, nodemapid, \
             status, execution, message, outputs, state, nodes, attempts, unusual) \
             SELECT i, 0, {id}, {start}, {start} + (endtime - starttime), scope, live, nodemapid, \
             status, execution, message, outputs, state, nodes, attempts, unusual \
             FROM (SELECT n + {first} AS i FROM numbers) copies JOIN samples ON eventid = \
             CASE WHEN i = 1 THEN 'sought' WHEN i > {events} - {HELD} THEN 'held' \
             WHEN i % {FAILING} = 0 THEN 'failed' ELSE 'completed' END \
             WHERE i <= {events} ORDER BY i"
        ));
    }
    // A server gathers statistics by itself, given the days that this history stands for.
    match bench.kind {
        Kind::Postgres => bench.sql("VACUUM ANALYZE bt_runs"),
        Kind::MariaDb | Kind::MySql => bench.sql("ANALYZE TABLE bt_runs"),
        Kind::Sqlite => {}
    }
}

pub fn reports(rig: &Rig, results: &mut Results) {
    let (bench, events) = (rig.bench(None), rig.scaled(HISTORY));
    run_samples(&bench);
    fill_history(&bench, events);
    let yesterday = rig.kind.pick(
        "datetime('now', '-1 day')",
        "now() - interval '1 day'",
        "NOW() - INTERVAL 1 DAY",
    );
    let duration = rig.kind.pick(
        "(julianday(endtime) - julianday(starttime)) * 86400",
        "endtime - starttime",
        "TIMESTAMPDIFF(MICROSECOND, starttime, endtime) / 1e6",
    );
    let failures = events / DAYS / FAILING;
    let queries = [
        (
            "Report: the latest events",
            "SELECT eventid, nodemapid, status, starttime FROM bt_eventsrunlog \
             ORDER BY starttime DESC LIMIT 20"
                .to_owned(),
            20,
        ),
        (
            "Report: the day's failed events",
            format!(
                "SELECT eventid, endtime, message FROM bt_eventsrunlog \
                 WHERE status = 'FAILED' AND endtime >= {yesterday}"
            ),
            failures,
        ),
        (
            "Report: the day's failed attempts",
            format!(
                "SELECT eventid, path, attempt, endtime, message FROM bt_tasksrunlog \
                 WHERE status = 'FAILED' AND endtime >= {yesterday}"
            ),
            failures + HELD,
        ),
        (
            "Report: the held steps",
            "SELECT eventid, path, message FROM bt_nodesrunlog WHERE status = 'HELD'".to_owned(),
            HELD,
        ),
        (
            "Report: the day's slowest steps",
            format!(
                "SELECT eventid, path, {duration} AS took FROM bt_nodesrunlog \
                 WHERE eventstart >= {yesterday} AND status = 'COMPLETED' ORDER BY took DESC LIMIT 10"
            ),
            10,
        ),
    ];
    for (name, sql, expected) in queries {
        let once = |_| {
            let mut rows = 0;
            let took = millis(|| rows = bench.rows(&sql).len());
            // The day moves on while this runs, and one of the held events would have failed.
            assert!(rows.abs_diff(expected) <= 2, "{name}: {rows} rows instead of {expected}");
            took
        };
        let took = median((0..TRIES).map(once).collect()).expect("a try");
        results.add(Figure::new(name, "ms").at_most(GOAL_MS), rig.kind, took);
    }
    search(&bench, rig, results);
}

/// The event that is sought is the oldest, so a search without a day has all of the history ahead.
fn search(bench: &Bench, rig: &Rig, results: &mut Results) {
    let shown = bench.rowcall(&["status", "old-1"]).ok();
    let day = shown.split_whitespace().skip_while(|it| *it != "started").nth(1).expect("a start");
    let status = ["status", "--map", "graph", "--param", "customer=ACME"];
    for (name, on) in [
        ("Search: a map, a parameter and a day", &["--on", day][..]),
        ("Search: a map and a parameter", &[]),
    ] {
        let arguments = [&status, on].concat();
        let once = |_| millis(|| assert!(bench.rowcall(&arguments).ok().contains("old-1 ")));
        let took = median((0..TRIES).map(once).collect()).expect("a try");
        results.add(Figure::new(name, "ms").at_most(SEARCH_GOAL_MS), rig.kind, took);
    }
}
