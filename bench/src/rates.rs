//! Rates and latency, each beside the best peer at that work.

use std::time::{Duration, Instant};

use rowcall_testkit::{Broker, Server};

use crate::peers::Peer;
use crate::report::{Figure, Results, median};
use crate::rig::{CAPACITY, GRAPH_TASKS, Rig};

pub const TASKS: &str = "tasks/s";
pub const GRAPH: Figure = Figure::new("Six-task graphs that do nothing", TASKS);
pub const SPLIT: Figure =
    Figure::new("A split of tasks that do nothing", TASKS).against("graphile-rs", 4.0);
const BROKER: Figure = Figure::new("The graph through the broker", TASKS).against(GRAPH.name, 0.5);
pub const GRAPH_EVENTS: usize = 80_000;
pub const SPLIT_TASKS: usize = 1_000_000;

pub fn time_graph(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(Some(CAPACITY));
    let timing =
        bench.time(&bench.insert("e", "graph", (rig.scaled(GRAPH_EVENTS), GRAPH_TASKS), &[]));
    results.add_with_cost(GRAPH, rig.kind, timing.tasks_per_second, timing.cost);
    results.add(
        Figure::new("Controller's memory in the graph", "MB"),
        rig.kind,
        timing.controller_megabytes,
    );
}

pub fn graph(rig: &Rig, results: &mut Results) {
    time_graph(rig, results);
    Peer::new("graphile-rs", "graphile-rs", GRAPH).goal(2.0).time(rig, results, "single", 200_000);
    Peer::new("graphile", "graphile", GRAPH).time(rig, results, "single", 200_000);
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
    results.add_with_cost(SPLIT, rig.kind, timing.tasks_per_second, timing.cost);
    results.add(
        Figure::new("Controller's memory in the split", "MB"),
        rig.kind,
        timing.controller_megabytes,
    );
}

pub fn events(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(Some(CAPACITY));
    let timing = bench.time(&bench.insert("e", "one", (rig.scaled(200_000), 1), &[]));
    let figure = Figure::new("One-task events that do nothing", TASKS);
    results.add_with_cost(figure, rig.kind, timing.tasks_per_second, timing.cost);
    drop(bench);
    for (program, label) in [("pg-boss", "pg-boss"), ("river", "River")] {
        Peer::new(program, label, figure).goal(2.0).time(rig, results, "single", 200_000);
    }
}

pub fn default_capacity(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(None);
    let timing = bench.time(&bench.insert("e", "graph", (rig.scaled(5000), GRAPH_TASKS), &[]));
    let figure = Figure::new("Graphs that do nothing, at the default capacity", TASKS);
    results.add_with_cost(figure, rig.kind, timing.tasks_per_second, timing.cost);
    let peer = Peer::new("graphile-default", "graphile-default", figure).goal(4.0);
    peer.time(rig, results, "single", 10_000);
}

/// From before a plain INSERT until a query shows `COMPLETED`: back to back, as the peers are
/// timed, and after pauses long enough for every poll to have slowed down.
pub fn latency(rig: &Rig, results: &mut Results) {
    const WARM_UP: usize = 20;
    let bench = rig.bench(None);
    let _processes = (bench.controller(), bench.ready_taskserver());
    let back_to_back = Figure::new("One graph of tasks that do nothing, INSERT to COMPLETED", "ms");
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
    let pgflow = Peer::new("pgflow", "pgflow", back_to_back).goal(2.0).far_goal(2.0);
    for peer in [pgflow, Peer::new("dbos", "DBOS", back_to_back)] {
        peer.time(rig, results, "dag-latency", 200);
    }
}

pub fn command(rig: &Rig, results: &mut Results) {
    const SLOTS: usize = 8;
    let tasks = rig.scaled(10_000);
    let bench = rig.bench(Some(SLOTS));
    bench.tasks("[tasks.TRUE]\nkind = 'command'\nrun = ['true']");
    bench.map("true").step("A", "TRUE").splitby("n");
    let timing = bench.time(&bench.insert_split("e", "true", tasks));
    let figure = Figure::new("Commands that do nothing", TASKS);
    results.add_with_cost(figure, rig.kind, timing.tasks_per_second, timing.cost);
    let xargs = Peer::new("xargs", "xargs", figure).goal(0.7);
    if xargs.is_wanted(rig) {
        let script = format!("seq {tasks} | xargs -n 1 -P {SLOTS} true");
        let run = bench.time_whole(&bench.program("sh", &["-c", &script]));
        xargs.record(results, rig.kind, tasks as f64 / run.seconds, run.cost);
    }
}
