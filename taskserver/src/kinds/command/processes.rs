//! Commands' process trees, and the guard process that ends them if the server dies.
//!
//! Each command leads a process group, and has a marker in its environment by which descendants
//! that leave the group are found. `trees.sh` does all the ending.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::lock;

const SCRIPT: &str = include_str!("trees.sh");
const MARKER: &str = "ROWCALL_TREE";

/// The width of a line in the guard's list of groups.
const SLOT_BYTES: usize = 12;

pub(crate) struct Processes {
    /// What the markers of this server's commands begin with.
    id: String,
    grace: Duration,
    orphans_grace: Duration,
    state: Mutex<ProcessTable>,
}

#[derive(Default)]
struct ProcessTable {
    /// Started with the first command.
    guard: Option<GuardProcess>,
    serial: u64,
    slots: usize,
    free_slots: Vec<usize>,
    /// Whether a tree was dropped while it may have been running.
    has_orphans: bool,
}

struct GuardProcess {
    process: std::process::Child,
    /// Holds the commands' files.
    folder: TempDir,
    /// The running commands' groups, a line each. The guard reads it only after the server's
    /// death, so starting a command wakes nobody. It is unlinked, so no cleaner of /tmp deletes it.
    groups: File,
}

/// Reserves a marker and a line in the guard's list for one command.
pub(super) struct Reservation<'a> {
    processes: &'a Processes,
    folder: PathBuf,
    /// A process group that no terminal sends signals to.
    pub guards_group: i32,
    serial: u64,
    slot: usize,
    is_running: bool,
}

/// A command with all its descendants.
pub(super) struct ProcessTree<'a> {
    reservation: Reservation<'a>,
    leader: Child,
    group: Pid,
}

fn script(action: &str, marker: &str, grace: Duration) -> std::process::Command {
    let mut command = std::process::Command::new(super::SHELL);
    command.args(["-c", SCRIPT, "rowcall-guard", action, &format!("{MARKER}={marker}")]);
    command.arg(format!("{:.3}", grace.as_secs_f64()));
    // The script has its own process group and no marker, so it outlives the server and any tree.
    command.process_group(0).env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
    command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Processes {
    pub fn new(grace: Duration, orphans_grace: Duration) -> Self {
        let id = format!("{}.", rowcall_store::new_server_id());
        Self { id, grace, orphans_grace, state: Mutex::default() }
    }

    pub(super) fn reserve(&self) -> io::Result<Reservation<'_>> {
        let mut state = lock(&self.state);
        let guard = self.ensure_guard(&mut state.guard)?;
        let (folder, guards_group) = (guard.folder.path().to_owned(), guard.process.id() as i32);
        let slot = state.free_slots.pop().unwrap_or(state.slots);
        state.slots = state.slots.max(slot + 1);
        state.serial += 1;
        let serial = state.serial;
        Ok(Reservation { processes: self, folder, guards_group, serial, slot, is_running: false })
    }

    /// Starts the guard, or restarts it if somebody has ended it or deleted its folder.
    fn ensure_guard<'g>(
        &self,
        guard: &'g mut Option<GuardProcess>,
    ) -> io::Result<&'g GuardProcess> {
        let new_folder = || {
            let private = std::fs::Permissions::from_mode(0o700);
            tempfile::Builder::new().prefix("rowcall-").permissions(private).tempdir()
        };
        let start = |folder: &TempDir, groups: &File| {
            let mut command = script("guard", &self.id, self.orphans_grace);
            command.arg(folder.path()).stdin(Stdio::piped()).stdout(groups.try_clone()?).spawn()
        };
        let guard = match guard {
            Some(guard) => guard,
            None => {
                let (folder, groups) = (new_folder()?, tempfile::tempfile()?);
                guard.insert(GuardProcess { process: start(&folder, &groups)?, folder, groups })
            }
        };
        if !guard.folder.path().exists() {
            guard.folder = new_folder()?;
            guard.process.kill()?;
            guard.process.wait()?;
        }
        if guard.process.try_wait()?.is_some() {
            guard.process = start(&guard.folder, &guard.groups)?;
        }
        Ok(guard)
    }
}

impl Drop for Processes {
    /// After an orderly end, the guard spares what completed commands have left running.
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        if let Some(mut guard) = state.guard.take().filter(|_| !state.has_orphans)
            && guard.process.stdin.take().is_some_and(|mut it| it.write_all(b"\n").is_ok())
        {
            let _ = guard.process.wait();
        }
    }
}

impl<'a> Reservation<'a> {
    /// A path, without an extension, for this command's files.
    pub fn file_stem(&self) -> PathBuf {
        self.folder.join(self.serial.to_string())
    }

    fn marker(&self) -> String {
        format!("{}{}.", self.processes.id, self.serial)
    }

    /// The command must make itself the leader of a process group.
    pub fn spawn(mut self, mut command: Command) -> io::Result<ProcessTree<'a>> {
        let leader = command.env(MARKER, self.marker()).spawn()?;
        let id = leader.id().expect("a child has its id until it is waited for");
        self.is_running = true;
        self.write_slot(&lock(&self.processes.state), &id.to_string());
        Ok(ProcessTree { reservation: self, leader, group: Pid::from_raw(id as i32) })
    }

    /// A failed write is ignored, since the guard can still find the command by its marker.
    fn write_slot(&self, state: &ProcessTable, group: &str) {
        let line = format!("{group:width$}\n", width = SLOT_BYTES - 1);
        if let Some(guard) = &state.guard {
            let _ = guard.groups.write_all_at(line.as_bytes(), (self.slot * SLOT_BYTES) as u64);
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.processes.state);
        if self.is_running {
            state.has_orphans = true;
        } else {
            self.write_slot(&state, "");
            state.free_slots.push(self.slot);
        }
    }
}

impl ProcessTree<'_> {
    /// Waits for the command itself.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.leader.wait().await
    }

    pub fn has_members(&self) -> bool {
        killpg(self.group, None).is_ok()
    }

    /// Leaves whatever still runs alone.
    pub fn release(mut self) {
        self.reservation.is_running = false;
    }

    /// Sends TERM, then KILL after the grace. Returns when nothing of the tree is left.
    pub async fn end(mut self) {
        let mut ending =
            script("end", &self.reservation.marker(), self.reservation.processes.grace);
        ending.arg(self.group.to_string());
        let ending = async {
            if !Command::from(ending).status().await.is_ok_and(|status| status.success()) {
                // The host may be too full of processes to start one more.
                let _ = killpg(self.group, Signal::SIGKILL);
            }
        };
        let _ = tokio::join!(ending, self.leader.wait());
        self.release();
    }
}
