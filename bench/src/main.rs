//! Times Rowcall's release binary, and other engines on the same PostgreSQL server.
//!
//! Every measurement has a fresh database, and checks afterwards that all work was done and logged.

mod cases;
mod console;
mod extremes;
mod growth;
mod load;
mod night;
mod peers;
mod rates;
mod report;
mod rig;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rowcall_testkit::Kind;

use report::Results;
use rig::Rig;

/// Times Rowcall and its peers in turns, and prints the medians with their ratios.
#[derive(Parser)]
#[command(name = "bench/run")]
struct Arguments {
    /// Cases, or the groups `rates`, `growth`, `chunks` and `console`
    #[arg(default_value = "rates")]
    cases: Vec<String>,
    /// The folder whose `run` script times the peers; without it, they are left out
    #[arg(long)]
    peers: Option<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "postgres,mariadb,mysql,sqlite")]
    databases: Vec<Kind>,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Multiplies every size, for a quick look
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Draws the comparison with the peers into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Shows the statements that took PostgreSQL longest, which slows it a little
    #[arg(long)]
    profile: bool,
    /// Lists the cases
    #[arg(long)]
    list: bool,
}

fn main() -> ExitCode {
    if std::env::var_os(growth::AS_SLEEPER).is_some() {
        return growth::sleeper();
    }
    let arguments = Arguments::parse();
    let all = cases::all();
    let asks_for = |name: &String, case: &cases::Case| name == case.name || name == case.group;
    let unknown = arguments.cases.iter().any(|name| !all.iter().any(|case| asks_for(name, case)));
    if arguments.list || unknown {
        for case in &all {
            println!("{:8}{:12}{}", case.group, case.name, case.about);
        }
        return ExitCode::from(if unknown { 2 } else { 0 });
    }
    let chosen: Vec<_> =
        all.iter().filter(|case| arguments.cases.iter().any(|name| asks_for(name, case))).collect();
    let mut results = Results::default();
    for kind in &arguments.databases {
        let rig = Rig::new(*kind, arguments.scale, arguments.peers.clone(), arguments.profile);
        for _ in 0..arguments.rounds {
            for case in &chosen {
                (case.run)(&rig, &mut results);
            }
        }
    }
    print!("{}", results.table(&arguments.databases));
    if let Some(file) = arguments.chart {
        std::fs::write(file, results.chart()).expect("the chart's file can be written");
    }
    ExitCode::SUCCESS
}
