//! How quickly the console answers beside a long history, and what open pages cost a batch.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use rowcall_testkit::{Console, Kind};

use crate::growth::millis;
use crate::rates::{GRAPH, GRAPH_EVENTS, SPLIT_TASKS, TASKS, time_graph};
use crate::report::{Figure, Results, median};
use crate::rig::{Bench, CAPACITY, GRAPH_TASKS, Rig};
use crate::usage;

const HISTORY: usize = 1_000_000;
const TRIES: usize = 5;
const MEMORY: Figure = Figure::new("Console's memory, at most", "MB");

const CALLS: &[&str] = &[
    "/",
    "/healthz",
    "/metrics",
    "/api/openapi.json",
    "/api/overview",
    "/api/servers",
    "/api/events",
    "/api/events?limit=500",
    "/api/events?status=FAILED",
    "/api/events?status=ABANDONED",
    "/api/events?status=WAITING&q=later-77",
    "/api/events?nodemapid=wide",
    "/api/events?q=nowhere",
    "/api/events?from=2020-01-01T00:00:00Z&until=2021-01-01T00:00:00Z",
    "/api/events/old-7",
    "/api/events/later-7",
    "/api/events/wide-1",
    "/api/events/wide-1/graph",
    "/api/events/split-1",
    "/api/events/split-1/graph",
    "/api/events/split-1/attempts",
    "/api/events/split-1/attempts?failed=true",
    "/api/events/split-1/attempts?target=A%5B7%5D",
    "/api/events/split-1/logs?target=A",
    "/api/events/split-1/skipped",
    "/api/events/split-1/restart-preview?target=A",
    "/api/events/held-1",
    "/api/maps",
    "/api/maps/wide",
    "/api/maps/wide/file",
    "/api/schedules",
    "/api/calendar",
];

/// 20 ranks of 25 steps, each after two of the rank before; a split that is held; and a schedule.
fn add_maps(bench: &Bench) {
    let step = |number: usize| {
        let (rank, place) = (number / 25, number % 25);
        let after = rank
            .checked_sub(1)
            .map(|up| format!("'s{up}-{place}', 's{up}-{}'", (place * 7 + 1) % 25));
        format!("s{rank}-{place} = {{ task = 'NOOP', after = [{}] }}\n", after.unwrap_or_default())
    };
    let others = "[maps.held.steps]\nA = { task = 'NOOP', splitby = 'n' }\nB = { task = 'WORK', rerun = 'hold' }\n\
                  [schedules.yearly]\nmap = 'one'\ncron = '0 0 1 1 *'";
    bench.write(
        "more.toml",
        format!("[maps.wide.steps]\n{}{others}", (0..500).map(step).collect::<String>()),
    );
    bench.rowcall(&["apply", "more.toml"]).ok();
}

/// The oldest events are the ones that are asked for, so each search has all of the history ahead.
pub fn answers(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(Some(CAPACITY));
    add_maps(&bench);
    bench.fail("held-1/B");
    let _processes = [bench.controller(), bench.ready_taskserver()];
    bench.await_batch(&bench.insert("wide", "wide", (1, 500), &[]));
    bench.await_batch(&bench.insert_split("split", "split", rig.scaled(SPLIT_TASKS)));
    bench.insert_split("held", "held", rig.scaled(SPLIT_TASKS));
    bench.wait_for_node("held-1", "A", "COMPLETED");
    bench.insert("failed", "split", (rig.scaled(20_000), 1), &[]);
    bench.insert("later", "one", (rig.scaled(20_000), 1), &[("runat", "'2037-01-01 00:00:00'")]);
    bench.await_batch(&bench.insert("old", "one", (rig.scaled(HISTORY), 1), &[]));
    if rig.kind == Kind::Postgres {
        bench.sql("VACUUM ANALYZE");
    }

    let console = bench.console();
    let mut slowest = 0.0_f64;
    let mut time = |name: &str, call: &dyn Fn(usize) -> u16| {
        let times = (0..TRIES).map(|number| millis(|| assert!(call(number) < 300, "{name}")));
        let time = median(times.collect()).unwrap_or_default();
        eprintln!("{:9}{time:6.1} ms  {name}", "");
        slowest = slowest.max(time);
    };
    CALLS.iter().for_each(|path| time(path, &|_| console.get(path).status));
    time("a submit", &|_| console.post("/api/events", r#"{"nodemapid": "one"}"#).status);
    time("a command", &|number| {
        let body = format!(r#"{{"command": "{}"}}"#, ["SUSPEND", "RESUME"][number % 2]);
        console.post("/api/events/held-1/commands", body).status
    });
    results.add(
        Figure::new("Console's slowest call, after 1,000,000 events", "ms"),
        rig.kind,
        slowest,
    );
    let search = millis(|| assert!(console.pages("/api/events?q=nowhere").count() > 0));
    results.add(
        Figure::new("A search through all of them, in many calls", "s"),
        rig.kind,
        search / 1000.0,
    );

    let times: Vec<f64> =
        serde_json::from_str(&bench.browse(&console, "time_drawing").wait().ok()).expect("times");
    results.add(
        Figure::new("Loading and drawing a map of 500 steps", "ms"),
        rig.kind,
        times.into_iter().fold(0.0, f64::max),
    );
    results.add_highest(MEMORY, rig.kind, usage::peak_megabytes(console.process.pid()));
}

/// Refreshes as a page does: each address again, so many seconds after its last answer.
fn refresh(console: &Console, path: &str, seconds: u64, is_done: &AtomicBool) {
    while !is_done.load(Relaxed) {
        let status =
            console.send("GET", path, &[&console.bearer(), "Rowcall-Refresh: 1"], "").status;
        assert_eq!(status, 200, "{path}");
        sleep(Duration::from_secs(seconds));
    }
}

/// Four pages show the overview, two the list of events, and four an event each.
pub fn watchers(rig: &Rig, results: &mut Results) {
    time_graph(rig, results);
    let (bench, events) = (rig.bench(Some(CAPACITY)), rig.scaled(GRAPH_EVENTS));
    let batch = bench.insert("e", "graph", (events, GRAPH_TASKS), &[]);
    let (console, is_done) = (bench.console(), AtomicBool::new(false));
    let overview = [("/api/overview", 2), ("/api/schedules", 5)].repeat(4);
    let lists = [("/api/events", 3), ("/api/events?status=WAITING&limit=5", 3)].repeat(2);
    let singles = [1, 2, 3, 4].map(|it| format!("/api/events/e-{}?brief=true", events * it / 4));
    let timing = scope(|scope| {
        for (path, seconds) in
            overview.into_iter().chain(lists).chain(singles.iter().map(|it| (&**it, 1)))
        {
            let (console, is_done) = (&console, &is_done);
            scope.spawn(move || refresh(console, path, seconds, is_done));
        }
        let timing = bench.time(&batch);
        is_done.store(true, Relaxed);
        timing
    });
    let figure = Figure::new("Graph beside ten open consoles", TASKS).against(GRAPH.name, 0.9);
    results.add(figure, rig.kind, timing.tasks_per_second);
    results.add_highest(MEMORY, rig.kind, usage::peak_megabytes(console.process.pid()));
}
