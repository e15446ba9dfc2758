//! What Rowcall is compared with: the databases' own tools, and the drivers in `bench/peers`.

use std::process::Command;

use rowcall_testkit::Kind;
use url::Url;

use crate::report::{Figure, Goals, Results};
use crate::rig::{Bench, Rig, Run};
use crate::usage::Cost;

pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/run");

/// Programs that are quick, and need no installation of their own.
pub const TOOLS: [&str; 4] = ["psql", "pgbench", "mariadb", "xargs"];

/// Programs that convert or transfer a file, and need no database.
pub const FILE_PROGRAMS: [&str; 7] =
    ["gnucobol", "coboljsonifier", "openpyxl", "lxml", "duckdb", "sftp", "rclone"];

pub const DRIVERS: [&str; 10] = [
    "jdbc",
    "spring-batch",
    "jberet",
    "river",
    "graphile-rs",
    "graphile",
    "graphile-default",
    "pg-boss",
    "pgflow",
    "dbos",
];

/// A peer at one kind of work.
#[derive(Clone, Copy)]
pub struct Peer {
    /// One of [`TOOLS`], [`FILE_PROGRAMS`] or [`DRIVERS`].
    program: &'static str,
    figure: Figure,
    /// Rowcall's figure for the same work.
    pub work: Figure,
    goals: Goals,
}

impl Peer {
    pub fn new(program: &'static str, label: &'static str, work: Figure) -> Self {
        Self { program, figure: Figure::new(label, work.unit), work, goals: Goals::default() }
    }

    /// How many times as fast Rowcall should be.
    pub fn goal(self, speed: f64) -> Self {
        Self { goals: Goals { near: Some(speed), ..self.goals }, ..self }
    }

    /// The same behind the relay.
    pub fn far_goal(self, speed: f64) -> Self {
        Self { goals: Goals { far: Some(speed), ..self.goals }, ..self }
    }

    /// Whether it was asked for, and runs on the rig's database.
    pub fn is_wanted(&self, rig: &Rig) -> bool {
        let runs_there = match self.program {
            "xargs" => true,
            program if FILE_PROGRAMS.contains(&program) => true,
            "mariadb" => matches!(rig.kind, Kind::MariaDb | Kind::MySql),
            _ => rig.kind == Kind::Postgres,
        };
        runs_there && rig.options.wants(self.program, self.goals.at(rig.distance).is_some())
    }

    pub fn record(&self, results: &mut Results, kind: Kind, value: f64, cost: Cost) {
        results.add_with_cost(self.figure, kind, value, cost);
        results.compare(self.work, self.figure.name, self.goals);
    }

    /// Times the driver, if it is wanted, on a new database. It checks its own work.
    pub fn time(&self, rig: &Rig, results: &mut Results, workload: &str, size: usize) {
        if self.is_wanted(rig) {
            let (database, size) = (rig.database(), rig.scaled(size).to_string());
            let mut driver = Command::new(SCRIPT);
            driver.args([self.program, &database.url, workload, &size]);
            self.record_printed(results, rig.kind, &rig.time_whole(&database, &driver));
        }
    }

    /// Times the driver on the project's tables and files. The arguments start with the workload.
    pub fn time_in(&self, bench: &Bench, results: &mut Results, args: &[&str]) {
        let driver = bench.program(SCRIPT, &[&[self.program, bench.url.as_str()], args].concat());
        self.record_printed(results, bench.kind, &bench.time_whole(&driver));
    }

    /// A driver times itself, without its start and its warm-up, and prints a line of JSON.
    fn record_printed(&self, results: &mut Results, kind: Kind, run: &Run) {
        let line = run.stdout.lines().last().unwrap_or_default();
        let printed: serde_json::Value = serde_json::from_str(line).expect("a line of JSON");
        let field = if self.figure.unit == "ms" { "p50_ms" } else { "per_second" };
        let value = printed[field].as_f64().unwrap_or_else(|| panic!("no {field} in {line}"));
        self.record(results, kind, value, run.cost);
    }
}

/// psql, set to run these commands in one session.
pub fn psql(bench: &Bench, commands: &[&str]) -> Command {
    let mut psql = bench.postgres_tool("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &bench.url]);
    psql.args(commands.iter().flat_map(|command| ["-c", command]));
    psql
}

/// A shell script in which `"$@"` is MariaDB's client, which serves for MySQL too.
pub fn mariadb(bench: &Bench, script: &str) -> Command {
    let port = Url::parse(&bench.url).ok().and_then(|url| url.port()).expect("a port");
    let client = format!("mariadb --no-defaults -h 127.0.0.1 -P {port} -u root {}", bench.name());
    let mut shell = bench.program("sh", &["-c", script, "sh"]);
    shell.args(client.split(' '));
    shell
}
