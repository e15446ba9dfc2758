//! Small pieces of work, each of which inserts its own number into `done`: the tasks of a split,
//! and the steps and partitions of a job.

use rowcall_testkit::Kind;

use crate::peers::{self, Peer};
use crate::rates::TASKS;
use crate::report::{Figure, Results};
use crate::rig::{Bench, Rig};

const SQL: Figure = Figure::new("A split of sql tasks, one INSERT each", TASKS);
const STEPS: Figure = Figure::new("A job of small steps", "steps/s");
const PARTITIONS: Figure = Figure::new("A job of small partitions", "partitions/s");

const INSERT: &str = "insert into done values (:n)";
const SQL_TASKS: usize = 20_000;
const JOB_PARTS: usize = 1000;

/// As many as a task server runs at once by default.
const CONNECTIONS: usize = 8;

fn project(rig: &Rig) -> Bench<'_> {
    let bench = rig.bench(None);
    bench.tasks(&format!("[tasks.INSERT]\nkind = 'sql'\nsql = '{INSERT}'"));
    bench
}

/// Gives the work a new table, and checks that it inserts each number from 1 to `rows` once.
fn turn(bench: &Bench, rows: usize, work: impl FnOnce()) {
    bench.sql("DROP TABLE IF EXISTS done; CREATE TABLE done (n BIGINT NOT NULL)");
    work();
    let found = bench.text("SELECT COUNT(*), COUNT(DISTINCT n), MIN(n), MAX(n) FROM done");
    assert_eq!(found, format!("{rows}|{rows}|1|{rows}"));
}

pub fn sql(rig: &Rig, results: &mut Results) {
    let (bench, tasks) = (project(rig), rig.scaled(SQL_TASKS).next_multiple_of(CONNECTIONS));
    bench.map("inserts").step("A", "INSERT").splitby("n");
    turn(&bench, tasks, || {
        let timing = bench.time(&bench.insert_split("e", "inserts", tasks));
        results.add_with_cost(SQL, rig.kind, timing.tasks_per_second, timing.cost);
    });

    let pgbench = Peer::new("pgbench", "pgbench -c 8", SQL).goal(0.4).far_goal(0.2);
    if pgbench.is_wanted(rig) {
        turn(&bench, tasks, || time_pgbench(&bench, results, pgbench, tasks));
    }
    let clients = Peer::new("mariadb", "The bare INSERT on 8 connections", SQL).goal(0.3);
    if clients.is_wanted(rig) {
        turn(&bench, tasks, || time_clients(&bench, results, clients, tasks));
    }
    let river = Peer::new("river", "River, one INSERT each", SQL).goal(2.0);
    if river.is_wanted(rig) {
        let generic = Peer::new("river", "River, with generic plans", SQL);
        for (peer, workload) in [(river, "insert"), (generic, "insert-generic")] {
            turn(&bench, tasks, || peer.time_in(&bench, results, &[workload, &tasks.to_string()]));
        }
    }
}

/// By pgbench's own account, which leaves out the time to connect.
fn time_pgbench(bench: &Bench, results: &mut Results, peer: Peer, rows: usize) {
    let number = format!("\\set n :i * {CONNECTIONS} + :client_id + 1\n\\set i :i + 1");
    bench.write("insert.sql", format!("{number}\n{INSERT}\n"));
    let options = format!("-n -f insert.sql -D i=0 -c {CONNECTIONS} -t {}", rows / CONNECTIONS);
    let args: Vec<_> = options.split(' ').chain([bench.url.as_str()]).collect();
    let run = bench.time_whole(&bench.postgres_tool("pgbench", &args));
    let rate = run.stdout.split("tps = ").nth(1).and_then(|it| it.split(' ').next()?.parse().ok());
    peer.record(results, Kind::Postgres, rate.expect("pgbench's rate"), run.cost);
}

fn time_clients(bench: &Bench, results: &mut Results, peer: Peer, rows: usize) {
    for client in 1..=CONNECTIONS {
        let numbers = (client..=rows).step_by(CONNECTIONS);
        let inserts: String =
            numbers.map(|n| INSERT.replace(":n", &n.to_string()) + ";\n").collect();
        bench.write(&format!("inserts/{client}.sql"), inserts);
    }
    let all_at_once = r#"for file in inserts/*; do "$@" <"$file" & done; wait"#;
    let run = bench.time_whole(&peers::mariadb(bench, all_at_once));
    peer.record(results, bench.kind, rows as f64 / run.seconds, run.cost);
}

fn batchlet(number: &str) -> String {
    format!(
        r#"<batchlet ref="INSERT"><properties><property name="n" value="{number}"/></properties></batchlet>"#
    )
}

/// Times a job as a whole `rowcall run`.
fn job(
    rig: &Rig,
    results: &mut Results,
    workload: &str,
    peers: [Peer; 2],
    parts: usize,
    steps: &str,
) {
    let bench = project(rig);
    let head = r#"id="job" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0""#;
    bench.write("job.xml", format!("<job {head}>{steps}</job>"));
    turn(&bench, parts, || {
        let run = bench.time_whole(&bench.command(&["run", "job.xml"]));
        results.add_with_cost(peers[0].work, rig.kind, parts as f64 / run.seconds, run.cost);
    });
    for peer in peers.into_iter().filter(|peer| peer.is_wanted(rig)) {
        turn(&bench, parts, || peer.time_in(&bench, results, &[workload, &parts.to_string()]));
    }
}

pub fn job_steps(rig: &Rig, results: &mut Results) {
    // A job may have no more steps.
    let last = rig.scaled(JOB_PARTS).min(JOB_PARTS);
    let step = |n: usize| {
        let next = if n < last { format!(r#" next="s{}""#, n + 1) } else { String::new() };
        format!("<step id=\"s{n}\"{next}>{}</step>\n", batchlet(&n.to_string()))
    };
    let peers = [
        Peer::new("spring-batch", "Spring Batch, steps", STEPS).goal(3.0),
        Peer::new("jberet", "JBeret, steps", STEPS).goal(3.0),
    ];
    job(rig, results, "steps", peers, last, &(1..=last).map(step).collect::<String>());
}

pub fn job_partitions(rig: &Rig, results: &mut Results) {
    let count = rig.scaled(JOB_PARTS);
    let properties = |place: usize| {
        let n = place + 1;
        format!(
            "<properties partition=\"{place}\"><property name=\"n\" value=\"{n}\"/></properties>\n"
        )
    };
    let step = format!(
        r#"<step id="s">{}<partition><plan partitions="{count}" threads="{CONNECTIONS}">{}</plan></partition></step>"#,
        batchlet("#{partitionPlan['n']}"),
        (0..count).map(properties).collect::<String>()
    );
    let peers = [
        Peer::new("spring-batch", "Spring Batch, partitions", PARTITIONS).goal(3.0),
        Peer::new("jberet", "JBeret, partitions", PARTITIONS).goal(3.0),
    ];
    job(rig, results, "partitions", peers, count, &step);
}
