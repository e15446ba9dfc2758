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
use rowcall_testkit::{Broker, Database, Kind, Project, Server};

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
    activemq: Option<(Server, Broker)>,
}

impl Site {
    fn new(program: &std::path::Path, kind: Kind) -> Self {
        let server = (kind != Kind::Sqlite).then(|| Server::start(kind, &[]));
        let database = || server.as_ref().map_or_else(|| Database::new(kind), Server::database);
        Self { project: Project::on(program, database()), bank: database(), server, activemq: None }
    }

    fn with_broker(self) -> Self {
        let server = Server::activemq(&[]);
        let broker = Broker::at(&server.url);
        Self { activemq: Some((server, broker)), ..self }
    }

    fn broker(&self) -> Option<&Broker> {
        self.activemq.as_ref().map(|(_, broker)| broker)
    }

    fn settings(&self, toml: &str) {
        let broker = self.broker().map_or_else(String::new, |it| {
            format!("{}broker.outcomes = '{}'\n", it.settings(), it.queue("outcomes"))
        });
        self.project.settings(&format!("sources.bank = '{}'\n{broker}{toml}", self.bank.url));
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
