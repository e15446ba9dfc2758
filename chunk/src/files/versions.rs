//! Notices an input that is still being written, or that changes while it is read.

use std::time::Duration;

use rowcall_record::{Fault, Result, fail};

use super::input::unreadable;
use super::{FileVersion, LocatedFile};
use crate::START_OVER;

/// A process that is about to close a file is given 20 of these pauses.
const CLOSING_PAUSE: Duration = Duration::from_millis(50);
const CLOSING_PAUSES: u32 = 20;

const REMEDY: &str = "Restart the task when the file is complete; a `wait` task can wait for that";

/// The files of an input, as they were when the reading began.
#[derive(Clone)]
pub(super) struct Versions(Vec<(LocatedFile, FileVersion)>);

impl Versions {
    /// Refuses a file that is open for writing, since a whole load may fit between two writes.
    pub fn new(files: &[LocatedFile]) -> Result<Self> {
        let (mut versions, mut pauses) = (Vec::new(), 0);
        for file in files {
            while let Some(writer) = file.writer() {
                if pauses == CLOSING_PAUSES {
                    fail!("{} is still open for writing in {writer}. {REMEDY}", file.name);
                }
                pauses += 1;
                std::thread::sleep(CLOSING_PAUSE);
            }
            let version = file.version_read().map_err(|error| unreadable(file, &error))?;
            versions.push((file.clone(), version));
        }
        Ok(Self(versions))
    }

    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|(_, version)| version.length)
    }

    /// Fails if the file with this index is no longer as it was.
    pub fn check(&self, index: usize) -> Result<()> {
        let (file, before) = &self.0[index];
        let now = file.version().map_err(|error| unreadable(file, &error))?;
        if now == *before {
            return Ok(());
        }
        let change = match (before.length, now.length) {
            _ if now.id != before.id => "was replaced".to_owned(),
            (before, now) if now > before => format!("grew from {before} to {now} bytes"),
            _ => "was changed".to_owned(),
        };
        fail!("{} {change} while the task was reading. {REMEDY}", file.name)
    }

    /// The same before a checkpoint inside the file. A remote file is read from a copy, which does
    /// not change, so only its last record is in doubt and worth a request.
    pub fn check_midway(&self, index: usize, is_at_end: bool) -> Result<()> {
        if is_at_end || self.0[index].0.location.is_local() { self.check(index) } else { Ok(()) }
    }

    pub fn check_all(&self) -> Result<()> {
        (0..self.0.len()).try_for_each(|index| self.check(index))
    }
}

/// The fault of an input that no longer fits its checkpoint or its partition.
pub(super) fn changed(first: &str, files: usize, is_partition: bool) -> Fault {
    let others = if files > 1 { " or a file after it" } else { "" };
    let since = match is_partition {
        true => "since it was cut into partitions",
        false => "in the part that was already read",
    };
    Fault::fatal(format!(
        "{first}{others} has changed {since}. Put it back as it was, or {START_OVER}"
    ))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Write;
    use std::path::Path;

    use rowcall_common::Params;
    use tokio_util::sync::CancellationToken;

    use crate::files::LocatedFile;
    use crate::parts::PartitionedReader;
    use crate::tests::with_config;
    use crate::{ReaderPlan, Record, Result};

    fn reader(folder: &Path) -> Result<Box<dyn PartitionedReader>> {
        let plan = with_config(folder, "kind = 'csv', path = '*.csv'", ReaderPlan::new);
        let Ok(ReaderPlan::Files(plan)) = plan else { panic!("no plan") };
        plan.make(&Params::new(), &CancellationToken::new())
    }

    fn append(path: &Path) {
        File::options().append(true).open(path).unwrap().write_all(b"0\n").unwrap();
    }

    fn overwrite(path: &Path) {
        let version = || LocatedFile::local(path).version().unwrap();
        let before = version();
        // A file system's clock may advance only every few milliseconds.
        while version().revision == before.revision {
            fs::write(path, "id\n7\n8").unwrap();
            File::open(path).unwrap().set_modified(before.modified).unwrap();
        }
    }

    fn replace(path: &Path) {
        fs::copy(path, path.with_extension("new")).unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    }

    fn remove(path: &Path) {
        fs::remove_file(path).unwrap();
    }

    #[test]
    fn no_checkpoint_covers_a_changed_file() {
        let changes = [
            (append as fn(&Path), "a.csv grew from 6 to 8 bytes"),
            (overwrite, "a.csv was changed"),
            (replace, "a.csv was replaced"),
            (remove, "a.csv cannot be read"),
        ];
        // The reads before and after the change. The third goes on to `b.csv`, and the fourth ends.
        for (before, after) in [(0, 0), (2, 0), (2, 1), (3, 1), (4, 0)] {
            for (change, expected) in changes {
                let folder = tempfile::tempdir().unwrap();
                fs::write(folder.path().join("a.csv"), "id\n1\n2").unwrap();
                fs::write(folder.path().join("b.csv"), "id\n3\n").unwrap();
                let mut reader = reader(folder.path()).unwrap();
                reader.open(None).unwrap();
                let mut chunk = |reads| {
                    (0..reads).try_for_each(|_| reader.read(&mut Record::new()).map(drop))?;
                    reader.position()
                };
                chunk(before).unwrap();
                change(&folder.path().join("a.csv"));
                let fault = chunk(after).unwrap_err();
                assert!(!fault.is_bad() && fault.to_string().starts_with(expected), "{fault}");
            }
        }
    }

    #[test]
    fn a_changed_file_is_not_cut_into_partitions() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.csv"), "id\n1\n2").unwrap();
        let mut reader = reader(folder.path()).unwrap();
        append(&folder.path().join("a.csv"));
        assert!(reader.partition(2).unwrap_err().to_string().starts_with("a.csv grew"));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_file_that_is_open_for_writing_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let mut upload = File::create(folder.path().join("a.csv")).unwrap();
        upload.write_all(b"id\n1\n2").unwrap();
        let fault = reader(folder.path()).err().unwrap().to_string();
        assert!(fault.starts_with("a.csv is still open for writing in process"), "{fault}");
        drop(upload);
        assert!(reader(folder.path()).is_ok());
    }
}
