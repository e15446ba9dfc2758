//! A steady load, under which nothing may grow.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rowcall_testkit::{Kind, Process, Project, wait_until};

use crate::cluster::Cluster;
use crate::{Site, workload};

#[derive(clap::Args)]
pub struct Options {
    database: Kind,
    #[arg(long, default_value_t = 15)]
    minutes: u64,
}

/// Something measured each second, and by how much its mean may rise besides a tenth.
struct Gauge {
    title: String,
    slack: f64,
    samples: Vec<f64>,
}

pub fn run(program: &Path, options: &Options) -> bool {
    let site = Site::new(program, options.database);
    let p = &site.project;
    site.settings("controller.retention = '30s'");
    workload::prepare(&site);
    // Commands, outputs, retries, an ignored failure and a sub-map, beside the statements.
    p.tasks(
        "[tasks.FLAKY]\nkind = 'command'\nshell = 'echo busy; echo n=1 > $ROWCALL_OUTPUT; false'",
    );
    p.map("inner").step("a", "NOOP").splitby("n");
    let mixed = p.map("mixed");
    mixed.step("a", "FLAKY").set("rerun = 1, maxattempts = 2, retrydelay = 0.1");
    mixed.submap("s", "inner").after("a").splitby("branch");
    let cluster = Cluster::start(&site, program, false);

    let mut gauges: Vec<Gauge> = Vec::new();
    let (start, mut batches) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(options.minutes * 60) {
        workload::submit(&site, batches..batches + 1);
        p.submit(&format!("mixed{batches}"), "mixed", "branch=1..5,n=1..20");
        batches += 1;
        sleep(
            (start + Duration::from_secs(batches as u64)).saturating_duration_since(Instant::now()),
        );
        for (index, (title, slack, value)) in measure(&cluster).into_iter().enumerate() {
            if index == gauges.len() {
                gauges.push(Gauge { title, slack, samples: Vec::new() });
            }
            gauges[index].samples.push(value);
        }
    }
    wait_until("the last events to complete", || {
        p.count("bt_events WHERE rectime IS NULL")
            + p.count("bt_eventsrunlog WHERE status <> 'COMPLETED'")
            == 0
    });

    let audit = workload::audit(&site, batches, 0, &[]);
    let mut text = format!(
        "soak on {}, {} minutes, {} events; {} effects expected: {} lost, {} twice\n{:<28}{:>14}{:>12}\n",
        options.database.name(),
        options.minutes,
        2 * batches,
        audit.expected,
        audit.lost,
        audit.repeated,
        "mean of",
        "second fifth",
        "last fifth",
    );
    let mut passed = audit.lost + audit.repeated == 0;
    for Gauge { title, slack, samples } in &gauges {
        let fifth = samples.len() / 5;
        let mean = |from: usize| samples[from..][..fifth].iter().sum::<f64>() / fifth as f64;
        let (early, late) = (mean(fifth), mean(samples.len() - fifth));
        let grew = late > early * 1.1 + slack;
        passed &= !grew;
        text +=
            &format!("{title:<28}{early:>14.1}{late:>12.1}{}\n", if grew { "  GREW" } else { "" });
    }
    println!("{text}");
    passed
}

fn measure(cluster: &Cluster) -> Vec<(String, f64, f64)> {
    let p: &Project = &cluster.site.project;
    let mut readings = Vec::new();
    for (index, member) in cluster.members.iter().enumerate() {
        let role = if index < crate::cluster::CONTROLLERS { "controller" } else { "task server" };
        let process = &member.process;
        assert!(process.is_running(), "a {role} has ended");
        let files =
            fs::read_dir(format!("/proc/{}/fd", process.pid())).expect("open files").count();
        readings.push((format!("{role} {index}, MB"), 2.0, resident_megabytes(process)));
        readings.push((format!("{role} {index}, open files"), 4.0, files as f64));
    }
    if p.kind != Kind::Sqlite {
        let sessions = p.kind.pick("", "pg_stat_activity", "information_schema.processlist");
        readings.push(("connections".to_owned(), 4.0, p.count(sessions) as f64));
    }
    readings.push(("events kept".to_owned(), 20.0, p.count("bt_events") as f64));
    readings.push(("marks kept".to_owned(), 500.0, cluster.site.bank.count("bt_marks") as f64));
    readings
}

fn resident_megabytes(process: &Process) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).expect("a status");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("VmRSS");
    line.trim_end_matches("kB").trim().parse::<f64>().expect("kilobytes") / 1024.0
}
