//! Starting a program without a controlling terminal, so that it cannot hang on a prompt.
//!
//! If the server has none, as under systemd or cron, a process group of its own is enough.
//! Otherwise the program needs a session of its own.
//!
//! The standard library can begin a session only in a hook before `exec`. Such a hook is unsafe
//! code, and makes each start fork the server, which took 2.4 ms more at 100 MB and 12 ms more at
//! 500 MB. Going through the program `setsid` takes 0.5 ms more, whatever the server's size. It
//! replaces itself by the program, so the process id and the exit status are the program's own.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::errno::Errno;
use rowcall_common::text::quoted;
use tokio::process::Command;

/// Where the C library looks for programs if `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// As much as Linux reads of a file to find out how to run it.
const HEAD_BYTES: u64 = 256;

static SERVERS_PATH: LazyLock<OsString> =
    LazyLock::new(|| std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into()));

/// `setsid`, if the server has a terminal. Every Linux system has it, from util-linux or BusyBox.
static SETSID: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    // Any other error, such as too many open files, does not show that there is no terminal.
    let error = File::open("/dev/tty").err().and_then(|it| it.raw_os_error());
    if matches!(error.map(Errno::from_raw), Some(Errno::ENXIO | Errno::ENOENT)) {
        return None;
    }
    let search = |path| search(Path::new("setsid"), path, Path::new("/"));
    search(DEFAULT_PATH.as_ref()).or_else(|| search(&SERVERS_PATH))
});

pub(super) fn uses_setsid() -> bool {
    SETSID.is_some()
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

fn search(program: &Path, path: &OsStr, folder: &Path) -> Option<PathBuf> {
    let mut candidates = std::env::split_paths(path).map(|it| folder.join(it).join(program));
    candidates.find(|file| is_executable(file))
}

/// A command for the program, which will lead a process group and, through `setsid`, a session.
///
/// `setsid` would fork if it led a group, and in the server's group a Ctrl-C could reach it. So
/// until it has begun the session, it is a member of `waiting_group`.
pub(super) fn command(program: &Path, waiting_group: i32) -> Command {
    let mut command = Command::new(SETSID.as_deref().unwrap_or(program));
    if SETSID.is_some() {
        command.arg("--").arg(program).process_group(waiting_group);
    } else {
        command.process_group(0);
    }
    command
}

/// Whether an exit with this last line is that of `setsid`, which could not start the program.
pub(super) fn is_failure_to_start(code: i32, last_line: &str) -> bool {
    uses_setsid() && matches!(code, 126 | 127) && last_line.starts_with("setsid: ")
}

/// Fails with the reason why the program cannot start in the folder. `path` is its own `PATH`.
///
/// `setsid` would report these faults only as an exit status, which the program might have chosen,
/// so they are looked for before it starts. A direct start is checked only once it has failed.
pub(super) fn check(program: &Path, path: Option<&OsStr>, folder: &Path) -> Result<(), String> {
    if let Err(error) = folder.metadata() {
        return Err(format!("its working folder {} is missing: {error}", folder.display()));
    }
    let file = if program.is_absolute() {
        program.metadata().map_err(|error| error.to_string())?;
        program.to_owned()
    } else {
        search(program, path.unwrap_or(&SERVERS_PATH), folder)
            .ok_or("no folder of PATH has such a program; write ./ before one in this folder")?
    };
    if !is_executable(&file) {
        return Err("it is no executable file; if it is a script, run chmod +x on it".to_owned());
    }
    // A program may be executable without being readable.
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    if File::open(&file).and_then(|it| it.take(HEAD_BYTES).read_to_end(&mut head)).is_err() {
        return Ok(());
    }
    match head.strip_prefix(b"#!") {
        Some(line) => check_interpreter(line, folder),
        None if head.contains(&0) => Ok(()),
        None => Err("it is a text without a #! line that names its interpreter".to_owned()),
    }
}

fn check_interpreter(line: &[u8], folder: &Path) -> Result<(), String> {
    let line = line.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let name = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty());
    let name = OsStr::from_bytes(name.unwrap_or_default());
    if is_executable(&folder.join(name)) {
        Ok(())
    } else if name.as_bytes().ends_with(b"\r") {
        Err("its #! line ends in CRLF; save it with LF".to_owned())
    } else {
        Err(format!(
            "the interpreter {} on its #! line is missing",
            quoted(&name.to_string_lossy())
        ))
    }
}
