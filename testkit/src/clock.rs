//! A wall clock that only some processes see, through libfaketime.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::Project;

/// The clock of an imagined host. The monotonic clock and the machine's own are left alone.
pub struct HostClock {
    file: PathBuf,
}

impl HostClock {
    /// A clock that is this many seconds ahead of the machine's.
    pub fn new(project: &Project, seconds_ahead: i64) -> Self {
        let clock = Self { file: project.path(&format!("clock-{:x}", fastrand::u32(..))) };
        clock.set(seconds_ahead);
        clock
    }

    /// Steps the clock, at once for all its processes.
    pub fn set(&self, seconds_ahead: i64) {
        let draft = self.file.with_extension("draft");
        fs::write(&draft, format!("{seconds_ahead:+}\n")).expect("a file");
        fs::rename(draft, &self.file).expect("a renamed file");
    }

    /// Has the command run on this clock.
    pub fn apply_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("LD_PRELOAD", library())
            .env("FAKETIME_TIMESTAMP_FILE", &self.file)
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("NO_FAKE_STAT", "1")
    }
}

fn library() -> PathBuf {
    let folders = fs::read_dir("/usr/lib").expect("/usr/lib").flatten().map(|entry| entry.path());
    folders
        .map(|folder| folder.join("faketime/libfaketimeMT.so.1"))
        .find(|file| file.exists())
        .expect("libfaketime, which scripts/install-tools installs")
}
