//! A database server, and projects on it whose work can be timed and checked.

use std::ops::Deref;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rowcall_testkit::{Database, Kind, Process, Project, Server};

use crate::usage;

/// The capacity of the task server wherever a case does not say otherwise.
pub const CAPACITY: usize = 4000;

pub const GRAPH_TASKS: usize = 6;

pub struct Rig {
    pub kind: Kind,
    pub peers: Option<PathBuf>,
    server: Option<Server>,
    scale: f64,
    profile: bool,
}

impl Rig {
    /// Commits are durable, as each server has them by default. None writes a replication log.
    pub fn new(kind: Kind, scale: f64, peers: Option<PathBuf>, profile: bool) -> Self {
        let (buffers, log) = ("--shared-buffers=1GB", "--max-wal-size=4GB");
        let pool = "--innodb-buffer-pool-size=1G";
        let options: &[&str] = match kind {
            Kind::Sqlite => &[],
            Kind::Postgres if profile => {
                &[buffers, log, "--shared-preload-libraries=pg_stat_statements"]
            }
            Kind::Postgres => &[buffers, log],
            Kind::MariaDb => &[pool, "--innodb-log-file-size=1G"],
            Kind::MySql => &[pool, "--innodb-redo-log-capacity=1G", "--skip-log-bin"],
        };
        let server = (kind != Kind::Sqlite).then(|| Server::start(kind, options));
        Self { kind, peers, server, scale, profile: profile && kind == Kind::Postgres }
    }

    pub fn scaled(&self, size: usize) -> usize {
        (size as f64 * self.scale).ceil() as usize
    }

    pub fn database(&self) -> Database {
        self.server.as_ref().map_or_else(|| Database::new(self.kind), Server::database)
    }

    /// A project with the maps `graph`, `one` and `split`, whose tasks do nothing.
    pub fn bench(&self, capacity: Option<usize>) -> Bench<'_> {
        let program =
            std::env::current_exe().expect("this program's path").with_file_name("rowcall");
        let project = Project::on(program, self.database());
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

    pub fn server_cpu_seconds(&self) -> f64 {
        let pid = self
            .server
            .as_ref()
            .and_then(|server| std::fs::read_to_string(server.path("pid")).ok());
        pid.and_then(|pid| pid.trim().parse().ok()).map_or(0.0, usage::cpu_seconds)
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

    /// Times the batch from the start of the controller, as the peers are from their workers'.
    pub fn time(&self, batch: &Batch) -> Timing {
        if self.kind == Kind::Postgres {
            self.sql("VACUUM ANALYZE");
        }
        if self.rig.profile {
            self.sql("CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()");
        }
        let server = self.ready_taskserver();
        let database_cpu = self.rig.server_cpu_seconds();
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
        eprintln!(
            "         the task server's memory: {:.0} MB",
            usage::peak_megabytes(server.pid())
        );
        for process in [server, controller] {
            process.terminate().ok();
        }
        if self.rig.profile {
            let top = "SELECT round(total_exec_time) || ' ms', calls || ' calls', rows || ' rows', left(query, 110) \
                       FROM pg_stat_statements ORDER BY total_exec_time DESC LIMIT 12";
            eprintln!("{}", self.text(top));
        }
        self.verify(batch);
        Timing { tasks_per_second: batch.tasks as f64 / seconds, controller_megabytes }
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
