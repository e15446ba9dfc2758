//! The chaos run and the soak. `scripts/stress` builds and starts this.

mod chaos;
mod cluster;
mod faults;
mod network;
mod soak;
mod ticker;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use rowcall_testkit::{Database, Kind, Project, Server};

#[derive(Parser)]
struct Arguments {
    /// The `rowcall` binary to try.
    #[arg(long)]
    program: PathBuf,
    #[command(subcommand)]
    trial: Trial,
}

#[derive(Subcommand)]
enum Trial {
    /// Runs tasks under faults, and counts their effects.
    Chaos(chaos::Options),
    /// Runs a steady load, and watches memory, files and connections.
    Soak(soak::Options),
}

/// A project, and a second database for its source `bank`, on a server of their own.
struct Site {
    project: Project,
    bank: Database,
    server: Option<Server>,
}

impl Site {
    fn new(program: &std::path::Path, kind: Kind) -> Self {
        let server = (kind != Kind::Sqlite).then(|| Server::start(kind, &[]));
        let database = || server.as_ref().map_or_else(|| Database::new(kind), Server::database);
        Self { project: Project::on(program, database()), bank: database(), server }
    }

    fn settings(&self, toml: &str) {
        self.project.settings(&format!("sources.bank = '{}'\n{toml}", self.bank.url));
    }
}

fn main() -> ExitCode {
    let Arguments { program, trial } = Arguments::parse();
    let passed = match trial {
        Trial::Chaos(options) => chaos::run(&program, &options),
        Trial::Soak(options) => soak::run(&program, &options),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
