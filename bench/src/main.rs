//! Times Rowcall's release binary, and other engines on the same PostgreSQL server.
//!
//! Every measurement has a fresh database, and checks afterwards that all work was done and logged.

mod bulk;
mod cases;
mod chart;
mod console;
mod extremes;
mod formats;
mod growth;
mod inserts;
mod load;
mod night;
mod peers;
mod prices;
mod rates;
mod relay;
mod report;
mod reports;
mod rig;
mod transfers;
mod usage;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rowcall_testkit::Kind;

use cases::Case;
use report::{Figure, Results};
use rig::{Distance, Options, Rig};

const ROUND_TRIP: Figure = Figure::new("SELECT 1", "ms");

/// Times Rowcall and its peers in turns, and prints the medians with their ratios.
#[derive(Parser)]
#[command(name = "bench/run")]
struct Arguments {
    /// Cases or groups, as `--list` shows them. With `-far` behind its name, a case has 1 ms more
    /// in every round trip to the database
    #[arg(default_value = "work")]
    cases: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "postgres,mariadb,mysql,sqlite")]
    databases: Vec<Kind>,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[command(flatten)]
    options: Options,
    /// Draws the comparison with the peers into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Lists the cases
    #[arg(long)]
    list: bool,
}

/// The cases that a name stands for, each with its distance.
fn named<'a>(name: &str, all: &'a [Case]) -> Vec<(&'a Case, Distance)> {
    let (name, distance) =
        name.strip_suffix("-far").map_or((name, Distance::Near), |name| (name, Distance::Far));
    let cases = all.iter().filter(|case| name == case.name || name == case.group);
    cases.map(|case| (case, distance)).collect()
}

fn main() -> ExitCode {
    if std::env::var_os(growth::AS_SLEEPER).is_some() {
        return growth::sleeper();
    }
    let arguments = Arguments::parse();
    let all = cases::all();
    let unknown = arguments.cases.iter().any(|name| named(name, &all).is_empty());
    if arguments.list || unknown {
        for case in &all {
            println!("{:8}{:17}{}", case.group, case.name, case.about);
        }
        return ExitCode::from(if unknown { 2 } else { 0 });
    }
    let chosen: Vec<_> = arguments.cases.iter().flat_map(|name| named(name, &all)).collect();
    let (mut results, mut failed) = (Results::default(), Vec::new());
    for &kind in &arguments.databases {
        let mut rig = Rig::new(kind, arguments.options.clone());
        for _ in 0..arguments.rounds {
            for &(case, distance) in &chosen {
                (rig.distance, results.distance) = (distance, distance);
                match rig.round_trip() {
                    Some(millis) => results.add(ROUND_TRIP, kind, millis),
                    // SQLite has no server to be far from.
                    None if distance == Distance::Far => continue,
                    None => {}
                }
                // One failure should not cost a long run its other figures.
                if catch_unwind(AssertUnwindSafe(|| (case.run)(&rig, &mut results))).is_err() {
                    failed.push(format!("{} on {}", case.name, kind.name()));
                }
            }
        }
    }
    print!("{}", results.tables(&arguments.databases));
    if !failed.is_empty() {
        println!("\nThese failed, so their figures do not count: {}", failed.join(", "));
        return ExitCode::FAILURE;
    }
    if let Some(file) = arguments.chart {
        let chart = chart::draw(&results.outcomes(&arguments.databases));
        std::fs::write(file, chart).expect("the chart's file can be written");
    }
    ExitCode::SUCCESS
}
