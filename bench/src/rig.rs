//! A database server, and projects on it whose work can be timed and checked.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Args;
use clap::builder::PossibleValuesParser;
use rowcall_testkit::{Connection, Database, Kind, Process, Project, Server};
use tempfile::TempDir;
use url::Url;

use crate::peers::{DRIVERS, FILE_PROGRAMS, TOOLS};
use crate::relay;
use crate::report::median;
use crate::usage::{self, Cost};

/// The capacity of the task server wherever a case does not say otherwise.
pub const CAPACITY: usize = 4000;

pub const GRAPH_TASKS: usize = 6;

/// What the relay adds to a round trip.
const FAR: Duration = Duration::from_millis(1);

/// Whether all connections to the database go through the relay.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Distance {
    #[default]
    Near,
    Far,
}

#[derive(Args, Clone)]
pub struct Options {
    /// The peers to time. `tools` is psql, pgbench, mariadb and xargs, which are the quick ones;
    /// `goals` is those, and the others where Rowcall has a goal against them
    #[arg(long, value_delimiter = ',', default_value = "goals", value_parser = peer_names())]
    peers: Vec<String>,
    /// Peers to leave out
    #[arg(long, value_delimiter = ',', value_parser = peer_names(), hide_possible_values = true)]
    without: Vec<String>,
    /// Multiplies every size
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Shows the statements that took PostgreSQL longest, which slows it a little
    #[arg(long)]
    profile: bool,
    /// Another build of rowcall to time
    #[arg(long)]
    rowcall: Option<PathBuf>,
}

fn peer_names() -> PossibleValuesParser {
    let sets = ["none", "tools", "goals", "all"];
    PossibleValuesParser::new(sets.into_iter().chain(TOOLS).chain(FILE_PROGRAMS).chain(DRIVERS))
}

impl Options {
    pub fn wants(&self, peer: &str, has_goal: bool) -> bool {
        let names_it = |name: &String| match name.as_str() {
            "tools" => TOOLS.contains(&peer),
            "goals" => TOOLS.contains(&peer) || has_goal,
            name => name == "all" || name == peer,
        };
        self.peers.iter().any(names_it) && !self.without.iter().any(names_it)
    }
}

pub struct Rig {
    pub kind: Kind,
    pub options: Options,
    pub distance: Distance,
    /// With the administrator's URL by way of the relay. SQLite has neither.
    server: Option<(Server, String)>,
    inputs: TempDir,
}

/// A program that has run to its end.
pub struct Run {
    pub seconds: f64,
    pub stdout: String,
    pub cost: Cost,
}

fn with_relay(server: Server) -> (Server, String) {
    let mut url = Url::parse(&server.url).expect("a server's URL");
    let port = relay::start(url.port().expect("a port"), FAR).expect("a free port");
    url.set_port(Some(port)).expect("a URL with a host");
    (server, url.into())
}

impl Rig {
    /// Commits are durable, as each server has them by default. None writes a replication log.
    pub fn new(kind: Kind, mut options: Options) -> Self {
        options.profile &= kind == Kind::Postgres;
        let (buffers, log) = ("--shared-buffers=1GB", "--max-wal-size=4GB");
        let pool = "--innodb-buffer-pool-size=1G";
        let settings: &[&str] = match kind {
            Kind::Sqlite => &[],
            Kind::Postgres if options.profile => {
                &[buffers, log, "--shared-preload-libraries=pg_stat_statements"]
            }
            Kind::Postgres => &[buffers, log],
            Kind::MariaDb => &[pool, "--innodb-log-file-size=1G"],
            Kind::MySql => {
                &[pool, "--innodb-redo-log-capacity=1G", "--skip-log-bin", "--local-infile"]
            }
        };
        let server = (kind != Kind::Sqlite).then(|| with_relay(Server::start(kind, settings)));
        let inputs = TempDir::with_prefix("rowcall-inputs.").expect("a temporary folder");
        Self { kind, options, distance: Distance::Near, server, inputs }
    }

    pub fn scaled(&self, size: usize) -> usize {
        (size as f64 * self.options.scale).ceil() as usize
    }

    /// A folder for files that several measurements read.
    pub fn inputs(&self) -> &Path {
        self.inputs.path()
    }

    /// The administrator's URL at the present distance.
    fn server_url(&self) -> Option<&str> {
        let (server, relayed) = self.server.as_ref()?;
        Some(if self.distance == Distance::Far { relayed } else { &server.url })
    }

    pub fn database(&self) -> Database {
        let on_server = |url| Database::on_server(self.kind, url);
        self.server_url().map_or_else(|| Database::new(self.kind), on_server)
    }

    /// The median time of `SELECT 1`, in milliseconds.
    pub fn round_trip(&self) -> Option<f64> {
        let session = Connection::new(self.kind, self.server_url()?);
        let once = |_| {
            let start = Instant::now();
            session.sql("SELECT 1");
            start.elapsed().as_secs_f64() * 1000.0
        };
        median((0..100).map(once).collect())
    }

    /// Runs a program from its start to its exit, under GNU time for its CPU and memory.
    pub fn time_whole(&self, database: &Connection, program: &Command) -> Run {
        let mut timed = Command::new("time");
        timed.args(["-f", "\n%U %S %M"]).arg(program.get_program()).args(program.get_args());
        timed.current_dir(program.get_current_dir().unwrap_or(Path::new(".")));
        for (name, value) in program.get_envs() {
            match value {
                Some(value) => timed.env(name, value),
                None => timed.env_remove(name),
            };
        }
        self.prepare(database);
        let (database_cpu, relay_cpu) = (self.server_cpu_seconds(), usage::own_cpu_seconds());
        let start = Instant::now();
        let output = timed.output().expect("GNU time");
        let seconds = start.elapsed().as_secs_f64();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        assert!(output.status.success(), "{program:?} failed:\n{stdout}{stderr}");
        let used = stderr.lines().last().unwrap_or_default().split(' ');
        let used: Vec<f64> = used.map(|it| it.parse().expect("GNU time's figures")).collect();
        let cost = Cost {
            cpu_seconds: used[0] + used[1],
            database_cpu_seconds: self.server_cpu_seconds() - database_cpu,
            relay_cpu_seconds: usage::own_cpu_seconds() - relay_cpu,
            megabytes: used[2] * 1024.0 / 1e6,
        };
        self.show_profile(database);
        Run { seconds, stdout, cost }
    }

    /// No side should pay for writing out what the one before it has left in the cache.
    fn prepare(&self, database: &Connection) {
        if self.kind == Kind::Postgres {
            database.sql("CHECKPOINT");
        }
        if self.options.profile {
            database.sql(
                "CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()",
            );
        }
    }

    fn show_profile(&self, database: &Connection) {
        if self.options.profile {
            let top = "SELECT round(total_exec_time) || ' ms', calls || ' calls', rows || ' rows', left(query, 110) \
                       FROM pg_stat_statements ORDER BY total_exec_time DESC LIMIT 12";
            eprintln!("{}", database.text(top));
        }
    }

    /// A project with the maps `graph`, `one` and `split`, whose tasks do nothing.
    pub fn bench(&self, capacity: Option<usize>) -> Bench<'_> {
        let program = match &self.options.rowcall {
            Some(program) => std::path::absolute(program),
            None => std::env::current_exe().map(|own| own.with_file_name("rowcall")),
        };
        let project = Project::on(program.expect("rowcall's path"), self.database());
        project.settings(
            &capacity.map(|it| format!("[taskserver]\ncapacity = {it}")).unwrap_or_default(),
        );
        let graph = project.map("graph");
        for (step, parents) in
            [("A", ""), ("B", "A"), ("C", "B"), ("D", "B"), ("E", "D"), ("F", "C,E")]
        {
            graph.step(step, "NOOP").after(parents);
        }
        project.map("one").step("A", "NOOP");
        project.map("split").step("A", "NOOP").splitby("n");
        Bench { rig: self, project }
    }

    fn server_pid(&self) -> Option<u32> {
        let (server, _) = self.server.as_ref()?;
        std::fs::read_to_string(server.path("pid")).ok()?.trim().parse().ok()
    }

    pub fn server_cpu_seconds(&self) -> f64 {
        self.server_pid().map_or(0.0, usage::cpu_seconds)
    }
}

pub struct Bench<'a> {
    rig: &'a Rig,
    project: Project,
}

impl Deref for Bench<'_> {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// Events that were inserted together, as `PREFIX-1` and so on.
pub struct Batch {
    pub prefix: String,
    pub events: usize,
    pub tasks: usize,
}

/// How a batch went.
pub struct Timing {
    pub tasks_per_second: f64,
    pub controller_megabytes: f64,
    /// That of the controller and the task server.
    pub cost: Cost,
}

impl Bench<'_> {
    /// Inserts events of `tasks` tasks each. `more` is further columns and their values.
    pub fn insert(
        &self,
        prefix: &str,
        map: &str,
        (events, tasks): (usize, usize),
        more: &[(&str, &str)],
    ) -> Batch {
        let (columns, values): (String, String) = more
            .iter()
            .map(|(column, value)| (format!(", {column}"), format!(", {value}")))
            .unzip();
        for first in (1..=events).step_by(5000) {
            let rows: Vec<_> = (first..=events.min(first + 4999))
                .map(|n| format!("('{prefix}-{n}', '{map}'{values})"))
                .collect();
            self.sql(&format!(
                "INSERT INTO bt_events (eventid, nodemapid{columns}) VALUES {}",
                rows.join(",")
            ));
        }
        Batch { prefix: prefix.to_owned(), events, tasks: events * tasks }
    }

    pub fn insert_split(&self, prefix: &str, map: &str, tasks: usize) -> Batch {
        self.insert(prefix, map, (1, tasks), &[("params", &format!("'n=1..{tasks}'"))])
    }

    pub fn ready_taskserver(&self) -> Process {
        let server = self.taskserver("bench");
        // Behind a broker, it joins once a controller leads.
        if !self.read("rowcall.toml").contains("broker.url") {
            server.wait_for_log("ready");
        }
        server
    }

    /// The program that lies beside the server's. The one on Debian's PATH is a Perl script,
    /// whose start would count against it.
    pub fn postgres_tool(&self, name: &str, args: &[&str]) -> Command {
        let pid = self.rig.server_pid().expect("a server");
        let server = std::fs::read_link(format!("/proc/{pid}/exe")).expect("the server's program");
        self.program(server.with_file_name(name), args)
    }

    pub fn time_whole(&self, program: &Command) -> Run {
        self.rig.time_whole(self, program)
    }

    /// Times the batch from the start of the controller, as the peers are from their workers'.
    pub fn time(&self, batch: &Batch) -> Timing {
        if self.kind == Kind::Postgres {
            self.sql("VACUUM ANALYZE");
        }
        self.rig.prepare(self);
        let server = self.ready_taskserver();
        let (database_cpu, relay_cpu) = (self.rig.server_cpu_seconds(), usage::own_cpu_seconds());
        let start = Instant::now();
        let controller = self.controller();
        self.await_batch(batch);
        let seconds = start.elapsed().as_secs_f64();
        let used = [
            usage::cpu_seconds(controller.pid()),
            usage::cpu_seconds(server.pid()),
            self.rig.server_cpu_seconds() - database_cpu,
        ];
        let [controller_cpu, server_cpu, database_cpu] =
            used.map(|seconds| seconds * 1e6 / batch.tasks as f64);
        eprintln!(
            "         CPU µs a task: controller {controller_cpu:.1}, task server {server_cpu:.1}, database {database_cpu:.1}"
        );
        let controller_megabytes = usage::peak_megabytes(controller.pid());
        let cost = Cost {
            cpu_seconds: used[0] + used[1],
            database_cpu_seconds: used[2],
            relay_cpu_seconds: usage::own_cpu_seconds() - relay_cpu,
            megabytes: controller_megabytes.max(usage::peak_megabytes(server.pid())),
        };
        for process in [server, controller] {
            process.terminate().ok();
        }
        self.rig.show_profile(self);
        self.verify(batch);
        Timing { tasks_per_second: batch.tasks as f64 / seconds, controller_megabytes, cost }
    }

    /// Waits for the last event, and then for any that were overtaken.
    pub fn await_batch(&self, batch: &Batch) {
        const POLL: Duration = Duration::from_millis(5);
        self.await_event(&format!("{}-{}", batch.prefix, batch.events), POLL);
        let unfinished = format!(
            "SELECT 1 FROM bt_runs WHERE live = 1 AND eventid LIKE '{}-%' ORDER BY runid DESC LIMIT 1",
            batch.prefix
        );
        while !self.rows(&unfinished).is_empty() {
            sleep(POLL);
        }
    }

    pub fn await_event(&self, eventid: &str, poll: Duration) {
        loop {
            match self.event(eventid, "status").as_str() {
                "COMPLETED" => return,
                "" | "RUNNING" => sleep(poll),
                other => panic!("{eventid} is {other}"),
            }
        }
    }

    /// Every event has completed, and every task is in the log once.
    pub fn verify(&self, batch: &Batch) {
        let of_batch = format!("eventid > '{0}-' AND eventid < '{0}.'", batch.prefix);
        for (log, expected) in [("bt_eventsrunlog", batch.events), ("bt_tasksrunlog", batch.tasks)]
        {
            let sql =
                format!("SELECT status, COUNT(*) FROM {log} WHERE {of_batch} GROUP BY status");
            assert_eq!(self.text(&sql), format!("COMPLETED|{expected}"), "{log}");
        }
    }
}
