//! Real processes, with their output in files.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{eventually, wait_until};

/// A process that its project ends, if the test does not.
#[derive(Clone)]
pub struct Process {
    pub(crate) title: String,
    pid: u32,
    child: Arc<Mutex<Child>>,
    files: PathBuf,
}

/// What an ended process left.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or 128 plus the signal that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts the exit code, and returns stdout followed by stderr.
    #[track_caller]
    pub fn exits(self, code: i32) -> String {
        let printed = self.stdout + &self.stderr;
        assert_eq!(self.code, code, "{printed}");
        printed
    }
}

impl Process {
    pub(crate) fn spawn(command: &mut Command, files: &Path) -> Self {
        let create = |extension| File::create(files.with_extension(extension)).expect("a log");
        command.stdin(Stdio::null()).stdout(create("out")).stderr(create("err"));
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let (title, pid) = (words.join(" "), child.id());
        Self { title, pid, child: Arc::new(Mutex::new(child)), files: files.to_owned() }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends the signal, unless the process has ended and its id may be another's.
    ///
    /// After SIGSTOP it waits until all threads have stopped. The kernel tells only one of them, and
    /// the others run on until that one gets a processor.
    pub fn signal(&self, signal: Signal) {
        if self.is_running() {
            kill(Pid::from_raw(self.pid.cast_signed()), signal).expect("a signal to a child");
        }
        if signal == Signal::SIGSTOP {
            wait_until("a process to stop", || !self.is_running() || self.is_stopped());
        }
    }

    fn is_stopped(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten();
        threads.flatten().all(|thread| {
            let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            stat.rsplit_once(") ").is_none_or(|(_, state)| state.starts_with(['T', 'Z']))
        })
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
        wait_until("a killed process to end", || !self.is_running());
    }

    /// SIGTERM, and waits until it is gone.
    #[track_caller]
    pub fn terminate(&self) -> Output {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    pub fn is_running(&self) -> bool {
        self.code().is_none()
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn wait(&self) -> Output {
        let code = eventually(|| self.code().ok_or_else(|| format!("`{}` to end", self.title)));
        Output { code, stdout: self.stdout(), stderr: self.stderr() }
    }

    pub fn stdout(&self) -> String {
        self.printed("out")
    }

    pub fn stderr(&self) -> String {
        self.printed("err")
    }

    /// Waits until stderr holds the text.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("`{}` to log {text:?}", self.title), || self.stderr().contains(text));
    }

    fn printed(&self, extension: &str) -> String {
        let bytes = fs::read(self.files.with_extension(extension)).expect("a log");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn code(&self) -> Option<i32> {
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        let status = child.try_wait().expect("a child's status")?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }
}

/// Whether a process of this id exists and is no zombie.
pub fn is_alive(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim())).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, state)| !state.starts_with('Z'))
}
