//! Rates and latency, each beside the best peer at that work.

use std::process::Command;
use std::time::{Duration, Instant};

use rowcall_testkit::{Broker, Server};

use crate::peers;
use crate::report::{Figure, Results, median};
use crate::rig::{CAPACITY, GRAPH_TASKS, Rig};

pub const TASKS: &str = "tasks/s";
pub const GRAPH: Figure = Figure::new("Six-task graph", TASKS).against("graphile-rs", "2");
pub const SPLIT: Figure = Figure::new("One split of 1,000,000", TASKS).against("graphile-rs", "4");
const BROKER: Figure =
    Figure::new("The graph through the broker", TASKS).against(GRAPH.name, "0.5");
pub const GRAPH_EVENTS: usize = 80_000;
pub const SPLIT_TASKS: usize = 1_000_000;

fn peer_rate(rig: &Rig, results: &mut Results, peer: &'static str, jobs: usize) {
    peers::time(rig, results, Figure::new(peer, "jobs/s"), "single", jobs, "per_second");
}

pub fn time_graph(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(Some(CAPACITY));
    let timing =
        bench.time(&bench.insert("e", "graph", (rig.scaled(GRAPH_EVENTS), GRAPH_TASKS), &[]));
    results.add(GRAPH, rig.kind, timing.tasks_per_second);
    results.add(
        Figure::new("Controller's memory in the graph", "MB"),
        rig.kind,
        timing.controller_megabytes,
    );
}

pub fn graph(rig: &Rig, results: &mut Results) {
    time_graph(rig, results);
    peer_rate(rig, results, "graphile-rs", 200_000);
    peer_rate(rig, results, "graphile", 200_000);
}

/// The broker is new, and works off one batch first, for its JVM to compile.
pub fn graph_through_broker(rig: &Rig, results: &mut Results) {
    time_graph(rig, results);
    let activemq = Server::activemq(&[]);
    let broker = Broker::at(&activemq.url);
    for (events, figure) in [(GRAPH_EVENTS / 4, None), (GRAPH_EVENTS, Some(BROKER))] {
        let bench = rig.bench(None);
        bench.settings(&format!("taskserver.capacity = {CAPACITY}\n{}", broker.settings()));
        let timing =
            bench.time(&bench.insert("e", "graph", (rig.scaled(events), GRAPH_TASKS), &[]));
        let Some(figure) = figure else { continue };
        results.add(figure, rig.kind, timing.tasks_per_second);
        let memory = Figure::new("Controller's memory with the broker", "MB");
        results.add(memory, rig.kind, timing.controller_megabytes);
    }
}

pub fn split(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(Some(CAPACITY));
    let timing = bench.time(&bench.insert_split("e", "split", rig.scaled(SPLIT_TASKS)));
    results.add(SPLIT, rig.kind, timing.tasks_per_second);
    results.add(
        Figure::new("Controller's memory in the split", "MB"),
        rig.kind,
        timing.controller_megabytes,
    );
}

pub fn events(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(Some(CAPACITY));
    let timing = bench.time(&bench.insert("e", "one", (rig.scaled(200_000), 1), &[]));
    results.add(
        Figure::new("One-task events", TASKS).against("pg-boss", "2"),
        rig.kind,
        timing.tasks_per_second,
    );
    peer_rate(rig, results, "pg-boss", 200_000);
}

pub fn default_capacity(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(None);
    let timing = bench.time(&bench.insert("e", "graph", (rig.scaled(5000), GRAPH_TASKS), &[]));
    let figure =
        Figure::new("Graph at the default capacity", TASKS).against("graphile-default", "4");
    results.add(figure, rig.kind, timing.tasks_per_second);
    peer_rate(rig, results, "graphile-default", 10_000);
}

/// From before a plain INSERT until a query shows `COMPLETED`: back to back, as the peers are
/// timed, and after pauses long enough for every poll to have slowed down.
pub fn latency(rig: &Rig, results: &mut Results) {
    const WARM_UP: usize = 20;
    let bench = rig.bench(None);
    let _processes = (bench.controller(), bench.ready_taskserver());
    let back_to_back =
        Figure::new("One graph, INSERT to COMPLETED", "ms").against("pgflow", "0.5 at most");
    let after_pause = Figure::new("The same after a pause", "ms");
    for (prefix, figure, runs, pause) in [("a", back_to_back, 200, 0), ("b", after_pause, 20, 250)]
    {
        let runs = rig.scaled(runs) + if pause == 0 { WARM_UP } else { 0 };
        let mut millis = Vec::new();
        for run in 1..=runs {
            std::thread::sleep(Duration::from_millis(if pause > 0 {
                pause + run as u64
            } else {
                0
            }));
            let (eventid, start) = (format!("{prefix}-{run}"), Instant::now());
            bench.submit(&eventid, "graph", "");
            bench.await_event(&eventid, Duration::from_millis(1));
            millis.push(start.elapsed().as_secs_f64() * 1000.0);
        }
        bench.verify(&crate::rig::Batch {
            prefix: prefix.to_owned(),
            events: runs,
            tasks: runs * GRAPH_TASKS,
        });
        millis.drain(..if pause == 0 { WARM_UP } else { 0 });
        results.add(figure, rig.kind, median(millis).expect("a run"));
    }
    drop(bench);
    for peer in ["pgflow", "dbos"] {
        peers::time(rig, results, Figure::new(peer, "ms"), "dag-latency", 200, "p50_ms");
    }
}

pub fn command(rig: &Rig, results: &mut Results) {
    const SLOTS: usize = 8;
    let tasks = rig.scaled(10_000);
    let bench = rig.bench(Some(SLOTS));
    bench.tasks("[tasks.TRUE]\nkind = 'command'\nrun = ['true']");
    bench.map("true").step("A", "TRUE").splitby("n");
    let timing = bench.time(&bench.insert_split("e", "true", tasks));
    results.add(
        Figure::new("Commands that run true", TASKS).against("xargs", "0.7"),
        rig.kind,
        timing.tasks_per_second,
    );
    let start = Instant::now();
    let status = Command::new("sh")
        .args(["-c", &format!("seq {tasks} | xargs -n 1 -P {SLOTS} true")])
        .status();
    assert!(status.expect("a shell").success());
    results.add(
        Figure::new("xargs", TASKS),
        rig.kind,
        tasks as f64 / start.elapsed().as_secs_f64(),
    );
}
