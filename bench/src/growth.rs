//! What happens to the rates as work, history and the number of servers grow.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rowcall_testkit::Process;

use crate::rates::{GRAPH, GRAPH_EVENTS, SPLIT, SPLIT_TASKS, TASKS, split, time_graph};
use crate::report::{Figure, Results};
use crate::rig::{Bench, CAPACITY, GRAPH_TASKS, Rig, Timing};
use crate::usage;

/// With this variable, the program is a `rowcall` that has the task `SLEEP`.
pub const AS_SLEEPER: &str = "BENCH_AS_SLEEPER";
const SLEEP: Duration = Duration::from_millis(100);

pub fn sleeper() -> ExitCode {
    #[derive(serde::Deserialize)]
    struct Nothing {}
    let mut registry = rowcall::Registry::default();
    registry.task("SLEEP", |_: Nothing, _| async {
        tokio::time::sleep(SLEEP).await;
        Ok(())
    });
    rowcall::main(registry)
}

fn add(rig: &Rig, results: &mut Results, name: &'static str, base: Figure, timing: Timing) {
    results.add(
        Figure::new(name, TASKS).against(base.name, 0.8),
        rig.kind,
        timing.tasks_per_second,
    );
    results.add_highest(
        Figure::new("Controller's memory, at most", "MB"),
        rig.kind,
        timing.controller_megabytes,
    );
}

fn graph_on(rig: &Rig, bench: &Bench, prefix: &str) -> Timing {
    bench.time(&bench.insert(prefix, "graph", (rig.scaled(GRAPH_EVENTS), GRAPH_TASKS), &[]))
}

pub fn millis(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

pub fn tenfold(rig: &Rig, results: &mut Results) {
    time_graph(rig, results);
    let bench = rig.bench(Some(CAPACITY));
    let timing =
        bench.time(&bench.insert("e", "graph", (rig.scaled(10 * GRAPH_EVENTS), GRAPH_TASKS), &[]));
    add(rig, results, "Graph, ten times the events", GRAPH, timing);
    split(rig, results);
    let bench = rig.bench(Some(CAPACITY));
    let timing = bench.time(&bench.insert_split("e", "split", rig.scaled(10 * SPLIT_TASKS)));
    add(rig, results, "Split of 10,000,000", SPLIT, timing);
}

/// The history is 500,000 graphs and seven splits of a million.
pub fn history(rig: &Rig, results: &mut Results) {
    time_graph(rig, results);
    let bench = rig.bench(Some(CAPACITY));
    bench.tasks("[tasks.SAY]\nkind = 'command'\nrun = ['echo', 'hello']");
    bench.map("say").step("A", "SAY");
    let processes = [bench.controller(), bench.ready_taskserver()];
    bench.await_batch(&bench.insert("said", "say", (1, 1), &[]));
    for number in 0..7 {
        bench.await_batch(&bench.insert_split(
            &format!("split{number}"),
            "split",
            rig.scaled(SPLIT_TASKS),
        ));
    }
    bench.await_batch(&bench.insert("old", "graph", (rig.scaled(500_000), GRAPH_TASKS), &[]));
    processes.iter().for_each(|process| drop(process.terminate()));
    add(rig, results, "Graph after 10,000,000 attempts", GRAPH, graph_on(rig, &bench, "e"));

    let logs = ["bt_eventsrunlog", "bt_nodesrunlog", "bt_tasksrunlog"];
    let look_up =
        |log| millis(|| assert!(bench.count(&format!("{log} WHERE eventid = 'old-7'")) > 0));
    results.add(
        Figure::new("Slowest look-up by eventid", "ms"),
        rig.kind,
        logs.map(look_up).into_iter().fold(0.0, f64::max),
    );
    let commands: [&[&str]; 4] =
        [&["status"], &["status", "old-7"], &["status", "split3-1"], &["logs", "said-1"]];
    let run =
        |args| millis(|| assert!(bench.command(args).output().expect("rowcall").status.success()));
    results.add(
        Figure::new("Slowest status or logs", "ms"),
        rig.kind,
        commands.map(run).into_iter().fold(0.0, f64::max),
    );
}

/// Half wait for their `runat`, and half behind an event that nobody serves.
pub fn backlog(rig: &Rig, results: &mut Results) {
    time_graph(rig, results);
    let bench = rig.bench(Some(CAPACITY));
    bench.map("single").set("maxparallel = 1").step("A", "UNSERVED");
    let half = (rig.scaled(500_000), 1);
    bench.insert("later", "one", half, &[("runat", "'2037-01-01 00:00:00'")]);
    bench.insert("behind", "single", half, &[]);
    let filing = bench.time(&bench.insert("last", "one", (1, 1), &[]));
    results.add(
        Figure::new("Filing 1,000,000 waiting events", "s"),
        rig.kind,
        1.0 / filing.tasks_per_second,
    );
    add(rig, results, "Graph beside 1,000,000 waiting events", GRAPH, graph_on(rig, &bench, "e"));
}

/// 100 ranks of 100 relations, each after two of the rank before.
pub fn wide(rig: &Rig, results: &mut Results) {
    const SIDE: usize = 100;
    time_graph(rig, results);
    let bench = rig.bench(Some(CAPACITY));
    bench.map("wide");
    let relation = |number: usize| {
        let (rank, place) = (number / SIDE, number % SIDE);
        let parents = rank
            .checked_sub(1)
            .map(|up| format!("{up:02}-{place:02},{up:02}-{:02}", (place + 1) % SIDE));
        format!("('wide', '{rank:02}-{place:02}', '{}', 'one.A')", parents.unwrap_or_default())
    };
    let rows: Vec<_> = (0..SIDE * SIDE).map(relation).collect();
    bench.sql(&format!(
        "INSERT INTO bt_treenodemaprela (nodemapid, relaid, parentids, sourceid) VALUES {}",
        rows.join(",")
    ));
    let timing = bench.time(&bench.insert("e", "wide", (rig.scaled(48), SIDE * SIDE), &[]));
    add(rig, results, "48 events of 10,000 relations", GRAPH, timing);
}

/// Batches follow one another for five minutes, and the figure is the last one's.
pub fn snapshot(rig: &Rig, results: &mut Results) {
    time_graph(rig, results);
    let bench = rig.bench(Some(CAPACITY));
    let holder = bench.connect();
    let snapshot = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
    holder.sql(rig.kind.pick("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ", snapshot));
    holder.count("bt_events");
    let _processes = [bench.controller(), bench.ready_taskserver()];
    let start = Instant::now();
    let mut rate = 0.0;
    for number in (0..).take_while(|_| start.elapsed().as_secs() < rig.scaled(300) as u64) {
        // In one transaction, so that the controller finds the whole batch at once.
        bench.sql("BEGIN");
        let batch = bench.insert(
            &format!("e{number}"),
            "graph",
            (rig.scaled(GRAPH_EVENTS), GRAPH_TASKS),
            &[],
        );
        bench.sql("COMMIT");
        rate = batch.tasks as f64 * 1000.0 / millis(|| bench.await_batch(&batch));
        bench.verify(&batch);
    }
    let figure =
        Figure::new("Graph with a snapshot held for five minutes", TASKS).against(GRAPH.name, 0.5);
    results.add(figure, rig.kind, rate);
}

pub fn fairness(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(Some(CAPACITY));
    let _processes = [bench.controller(), bench.ready_taskserver()];
    bench.insert_split("large", "split", 100 * SPLIT_TASKS);
    bench.wait_for(
        "SELECT COUNT(*) FROM bt_nodesrunlog WHERE eventid = 'large-1' AND done > 200000",
        "1",
    );
    let small = |number| {
        let eventid = format!("small-{number}");
        millis(|| {
            bench.submit(&eventid, "graph", "");
            bench.await_event(&eventid, Duration::from_millis(2));
        })
    };
    let slowest = (0..10).map(small).fold(0.0, f64::max);
    assert_eq!(bench.event("large-1", "status"), "RUNNING");
    results.add(Figure::new("Slowest of ten graphs during a split", "ms"), rig.kind, slowest);
}

/// Each server has the default capacity of 8, and the split has ten seconds of work for them all.
pub fn servers(rig: &Rig, results: &mut Results) {
    const SLOTS: usize = 8;
    let counts = [
        (1, "1 task server"),
        (4, "4 task servers"),
        (16, "16 task servers"),
        (64, "64 task servers"),
    ];
    for (count, name) in counts {
        let bench = rig.bench(None);
        bench.map("sleep").step("A", "SLEEP").splitby("n");
        let program = std::env::current_exe().expect("this program's path");
        let start = |_| bench.spawn(bench.program(&program, &["taskserver"]).env(AS_SLEEPER, "1"));
        let servers: Vec<Process> = (0..count).map(start).collect();
        servers.iter().for_each(|server| server.wait_for_log("ready"));
        bench.controller().wait_for_log("leading");
        let rounds = rig.scaled(100);
        let batch = bench.insert_split("e", "sleep", rounds * count * SLOTS);
        let took = millis(|| bench.await_batch(&batch));
        bench.verify(&batch);
        let ideal = (SLEEP * rounds as u32).as_secs_f64() * 1000.0;
        results.add(Figure::new(name, "% of the ideal rate"), rig.kind, 100.0 * ideal / took);
    }
}

pub fn idle(rig: &Rig, results: &mut Results) {
    const WATCHED: Duration = Duration::from_secs(10);
    let bench = rig.bench(None);
    let pids = [bench.controller(), bench.ready_taskserver()].map(|process| process.pid());
    bench.await_batch(&bench.insert("e", "graph", (1, GRAPH_TASKS), &[]));
    sleep(Duration::from_secs(2));
    let before = pids.map(usage::cpu_seconds);
    sleep(WATCHED);
    let used =
        f64::max(usage::cpu_seconds(pids[0]) - before[0], usage::cpu_seconds(pids[1]) - before[1]);
    results.add(
        Figure::new("CPU of the busier idle process", "% of a core"),
        rig.kind,
        100.0 * used / WATCHED.as_secs_f64(),
    );
    let megabytes = pids.map(usage::peak_megabytes).into_iter().fold(0.0, f64::max);
    results.add(Figure::new("Memory of the larger idle process", "MB"), rig.kind, megabytes);
}

/// From kill -9 of the leader until the standby has run a new event, less the lease.
pub fn takeover(rig: &Rig, results: &mut Results) {
    const LEASE_SECONDS: f64 = 10.0;
    let bench = rig.bench(None);
    bench.map("stuck").step("A", "UNSERVED");
    let (leader, _server) = (bench.controller(), bench.ready_taskserver());
    bench.insert("stuck", "stuck", (rig.scaled(9999), 1), &[]);
    bench.await_batch(&bench.insert("before", "one", (1, 1), &[]));
    bench.controller().wait_for_log("standing by");
    let took = millis(|| {
        leader.kill();
        bench.await_batch(&bench.insert("after", "one", (1, 1), &[]));
    });
    results.add(
        Figure::new("Takeover with 10,000 events, less the lease", "s"),
        rig.kind,
        took / 1000.0 - LEASE_SECONDS,
    );
}
