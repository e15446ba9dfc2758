//! A folder and a migrated database, and the processes that run on them.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use crate::broker::Detour;
use crate::{Database, Kind, Output, Process, eventually, work};

/// Lines of each log and table that a failed test prints.
const SHOWN_LINES: usize = 40;

/// It derefs to its database. Its `taskdefine.toml` starts with `NOOP` and `WORK`, the task that
/// [`Project::hold`], [`Project::fail`] and [`Project::trace`] steer and watch.
pub struct Project {
    program: PathBuf,
    processes: Mutex<Vec<Process>>,
    database: Database,
    folder: TempDir,
    logs: TempDir,
    detour: Option<Detour>,
    is_direct: AtomicBool,
}

impl Project {
    pub fn new(program: impl AsRef<Path>, kind: Kind) -> Self {
        Self::on(program, Database::new(kind))
    }

    pub fn on(program: impl AsRef<Path>, database: Database) -> Self {
        let temporary = |prefix| TempDir::with_prefix(prefix).expect("a temporary folder");
        let project = Self {
            program: program.as_ref().to_owned(),
            processes: Mutex::default(),
            database,
            folder: temporary("rowcall-project."),
            logs: temporary("rowcall-logs."),
            detour: Detour::from_environment(),
            is_direct: AtomicBool::new(false),
        };
        project.settings("");
        project.tasks(work::DEFINITIONS);
        project.rowcall(&["migrate"]).ok();
        project
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(file);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
        fs::write(path, contents).expect("a file");
    }

    /// A file's text, which is empty if there is no such file.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    /// Replaces `rowcall.toml` by the `database` and this text.
    pub fn settings(&self, toml: &str) {
        self.settings_at(&self.url, toml);
    }

    /// [`Project::settings`] with another way to the database: a proxy, a user or options.
    pub fn settings_at(&self, url: &str, toml: &str) {
        self.write("rowcall.toml", format!("database = '{url}'\n{toml}\n"));
    }

    /// Adds to `taskdefine.toml`.
    pub fn tasks(&self, toml: &str) {
        self.write("taskdefine.toml", self.read("taskdefine.toml") + toml + "\n");
    }

    /// Any program, set to run in the folder and without the caller's `ROWCALL_*` variables.
    pub fn program(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(args).current_dir(self.folder.path());
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("ROWCALL_")) {
            command.env_remove(name);
        }
        command
    }

    /// `rowcall`, to adjust and then [`Project::spawn`].
    pub fn command(&self, args: &[&str]) -> Command {
        self.program(&self.program, args)
    }

    /// Keeps `ROWCALL_TEST_TRANSPORT` from this test, which has a task server work while no
    /// controller does, is about its connections, or sets up a broker itself.
    pub fn choose_own_transport(&self) {
        self.is_direct.store(true, SeqCst);
    }

    /// What `ROWCALL_TEST_TRANSPORT` adds to the settings of the next process of this role.
    pub fn transport_variables(&self, role: &str) -> Vec<(&'static str, &str)> {
        let detour = self.detour.as_ref().filter(|_| !self.is_direct.load(SeqCst));
        detour.map(|it| it.variables(role)).unwrap_or_default()
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        let words: Vec<_> =
            command.get_args().map(|it| it.to_string_lossy().into_owned()).collect();
        command.envs(words.iter().flat_map(|word| self.transport_variables(word)));
        let mut processes = self.processes();
        let process = Process::spawn(command, &self.logs.path().join(processes.len().to_string()));
        processes.push(process.clone());
        process
    }

    /// Starts `rowcall` in the background.
    pub fn start(&self, args: &[&str]) -> Process {
        self.spawn(&mut self.command(args))
    }

    /// Runs `rowcall` to its end.
    #[track_caller]
    pub fn rowcall(&self, args: &[&str]) -> Output {
        self.start(args).wait()
    }

    pub fn controller(&self) -> Process {
        self.start(&["controller"])
    }

    pub fn taskserver(&self, name: &str) -> Process {
        self.start(&["taskserver", "--name", name])
    }

    /// Starts a task server that has only these definitions.
    pub fn taskserver_with(&self, name: &str, definitions: &str) -> Process {
        let file = format!("{name}.toml");
        self.write(&file, definitions);
        let mut command = self.command(&["taskserver", "--name", name]);
        self.spawn(command.env("ROWCALL_TASKSERVER_TASK_FILES", file))
    }

    /// Starts a controller and a task server.
    pub fn serve(&self) -> [Process; 2] {
        [self.controller(), self.taskserver("server")]
    }

    /// Inserts an event, as an application does.
    #[track_caller]
    pub fn submit(&self, eventid: &str, map: &str, params: &str) {
        let values = [eventid, map, params].map(|value| self.quote(value)).join(", ");
        self.sql(&format!("INSERT INTO bt_events (eventid, nodemapid, params) VALUES ({values})"));
    }

    /// Submits an event, waits for its end and returns its status.
    #[track_caller]
    pub fn run(&self, eventid: &str, map: &str, params: &str) -> String {
        self.submit(eventid, map, params);
        self.ended(eventid)
    }

    /// Waits until the event has ended, and returns its status.
    #[track_caller]
    pub fn ended(&self, eventid: &str) -> String {
        eventually(|| match self.event(eventid, "status") {
            status if ["", "RUNNING", "SUSPENDED"].contains(&status.as_str()) => {
                Err(format!("event {eventid} to end; it is {status:?}"))
            }
            status => Ok(status),
        })
    }

    /// These columns of the event's row in `bt_eventsrunlog`.
    #[track_caller]
    pub fn event(&self, eventid: &str, columns: &str) -> String {
        self.logged("bt_eventsrunlog", eventid, columns).concat()
    }

    /// These columns of the event's rows in `bt_nodesrunlog`, sorted.
    #[track_caller]
    pub fn nodes(&self, eventid: &str, columns: &str) -> Vec<String> {
        self.logged("bt_nodesrunlog", eventid, columns)
    }

    /// These columns of the event's rows in `bt_tasksrunlog`, sorted.
    #[track_caller]
    pub fn attempts(&self, eventid: &str, columns: &str) -> Vec<String> {
        self.logged("bt_tasksrunlog", eventid, columns)
    }

    /// Waits until the node has this status.
    #[track_caller]
    pub fn wait_for_node(&self, eventid: &str, path: &str, status: &str) {
        let node = format!("eventid = {} AND path = {}", self.quote(eventid), self.quote(path));
        self.wait_for(&format!("SELECT status FROM bt_nodesrunlog WHERE {node}"), status);
    }

    /// [`Project::order`] without parameters, whose result must be `OK`.
    #[track_caller]
    pub fn obey(&self, eventid: &str, command: &str, target: &str) {
        assert_eq!(self.order(eventid, command, target, ""), "OK", "{command} {eventid} {target}");
    }

    /// Waits until no task is ready or running and no report is unread.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        for table in ["bt_tasks", "bt_running", "bt_taskinfos"] {
            self.wait_for(&format!("SELECT COUNT(*) FROM {table}"), "0");
        }
    }

    /// Waits until this many events are `COMPLETED`.
    #[track_caller]
    pub fn wait_for_completed(&self, events: usize) {
        let completed = "SELECT COUNT(*) FROM bt_eventsrunlog WHERE status = 'COMPLETED'";
        self.wait_for(completed, &events.to_string());
    }

    /// Inserts a row in `bt_commands`, and waits for its `result`.
    #[track_caller]
    pub fn order(&self, eventid: &str, command: &str, target: &str, params: &str) -> String {
        let reason = format!("{:x}", fastrand::u64(..));
        let values = [eventid, command, target, params, &reason].map(|value| self.quote(value));
        self.sql(&format!(
            "INSERT INTO bt_commands (eventid, command, target, params, reason) VALUES ({})",
            values.join(", ")
        ));
        let answered = format!("reason = '{reason}' AND rectime IS NOT NULL");
        eventually(|| {
            let result = self.rows(&format!("SELECT result FROM bt_commands WHERE {answered}"));
            result.into_iter().next().ok_or_else(|| format!("the result of {command}"))
        })
    }

    #[track_caller]
    fn logged(&self, log: &str, eventid: &str, columns: &str) -> Vec<String> {
        let eventid = self.quote(eventid);
        let mut rows = self.rows(&format!("SELECT {columns} FROM {log} WHERE eventid = {eventid}"));
        rows.sort();
        rows
    }

    fn processes(&self) -> MutexGuard<'_, Vec<Process>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn print_evidence(&self) {
        for process in self.processes().iter() {
            let title = format!("{} (pid {})", process.title, process.pid());
            print_end(&title, &(process.stdout() + &process.stderr()));
        }
        print_end("trace", &self.read("trace"));
        let session = self.connect();
        for table in ["bt_eventsrunlog", "bt_nodesrunlog", "bt_tasksrunlog", "bt_running"] {
            let rows = session.try_rows(&format!("SELECT * FROM {table} LIMIT {SHOWN_LINES}"));
            print_end(table, &rows.map_or_else(|error| error, |rows| rows.join("\n")));
        }
    }
}

fn print_end(title: &str, text: &str) {
    let lines: Vec<_> = text.lines().collect();
    eprintln!("--- {title:.200}");
    for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
        eprintln!("{line:.400}");
    }
}

impl Deref for Project {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.database
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.processes().iter().for_each(Process::kill);
        if std::thread::panicking() {
            self.print_evidence();
        }
    }
}
