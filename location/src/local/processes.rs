//! Finds a local process that has a file open for writing.
//!
//! Linux shows open files in `/proc`: those of all processes to root, and to any other user those of
//! that user's own. Where there is no `/proc`, no process is found.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use rowcall_common::lock;

/// A scan takes milliseconds, so the files and tasks that ask within this time share one.
const SCAN_LIFETIME: Duration = Duration::from_millis(250);

/// A file's times come from a coarse clock, which may be this far behind.
const CLOCK_TICK: Duration = Duration::from_millis(20);

static LAST_SCAN: Mutex<Option<Scan>> = Mutex::new(None);

struct Scan {
    began: SystemTime,
    ended: Instant,
    /// The links in `/proc/PID/fd`, by the names of their files. Only the links with the right name
    /// are ever followed, since any other might lead to a network share that hangs.
    links: HashMap<OsString, Vec<PathBuf>>,
}

impl Scan {
    fn new() -> Self {
        let (began, mut links) = (SystemTime::now(), HashMap::<_, Vec<_>>::new());
        let is_process = |it: &DirEntry| it.file_name().as_encoded_bytes()[0].is_ascii_digit();
        for process in entries(PathBuf::from("/proc")).filter(is_process) {
            for link in entries(process.path().join("fd")).map(|it| it.path()) {
                if let Ok(target) = link.read_link()
                    && let Some(name) = target.file_name().filter(|_| target.is_absolute())
                {
                    links.entry(name.to_owned()).or_default().push(link);
                }
            }
        }
        Self { began, ended: Instant::now(), links }
    }

    /// Whether it has seen whoever changed the file last, should that process still have it open.
    fn covers(&self, file: &Metadata) -> bool {
        let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        self.ended.elapsed() < SCAN_LIFETIME
            && self.began > SystemTime::UNIX_EPOCH + changed + CLOCK_TICK
    }
}

/// A process may end at any moment, and most belong to others, so errors are passed over.
fn entries(folder: PathBuf) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Describes such a process, as in `process 4711 (sftp-server)`.
pub(crate) fn writer_of(path: &Path) -> Option<String> {
    let (file, path) = (path.metadata().ok()?, path.canonicalize().ok()?);
    let links = {
        let mut last = lock(&LAST_SCAN);
        last.take_if(|scan| !scan.covers(&file));
        last.get_or_insert_with(Scan::new).links.get(path.file_name()?)?.clone()
    };
    // A link's own permissions tell how its file was opened.
    let writes = |link: &&PathBuf| {
        link.symlink_metadata().is_ok_and(|it| it.mode() & 0o200 != 0)
            && link.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()))
    };
    let process = links.iter().find(writes)?.parent()?.parent()?;
    let name = fs::read_to_string(process.join("comm")).unwrap_or_default();
    Some(format!("process {} ({})", process.file_name()?.display(), name.trim_end()))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn only_a_process_that_writes_this_very_file_is_found() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [written, read] = folders.each_ref().map(|it| it.path().join("a.csv"));
        let link = folders[1].path().join("link");
        std::os::unix::fs::symlink(&written, &link).unwrap();
        fs::write(&read, "").unwrap();
        let (writing, _reading) = (File::create(&written).unwrap(), File::open(&read).unwrap());
        for path in [&written, &link] {
            let found = writer_of(path).unwrap();
            assert!(found.starts_with(&format!("process {} (", std::process::id())), "{found}");
        }
        assert_eq!(writer_of(&read), None);
        drop(writing);
        assert_eq!(writer_of(&written), None);
    }
}
