//! Local copies of remote files, for chunk steps. A reader goes over its files several times and
//! may jump about in them, and a writer may compose its file from a draft.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rowcall_common::lock;
use tempfile::TempDir;

use crate::local::BUFFER_BYTES;
use crate::waiting::changed;
use crate::{FileVersion, LocatedFile, Location};

const FOLDER_PREFIX: &str = "rowcall-spool.";

/// A folder that is younger may be one that its owner is just about to lock.
const YOUNGEST_LEFTOVER: Duration = Duration::from_secs(60);

/// The copies that somebody still holds, so that the readers of one process share them.
pub(crate) type Copies = Mutex<HashMap<PathBuf, Weak<SpooledFile>>>;

/// A temporary file that has no name, so it goes with its process. It holds all the files of one
/// input, which may be more than a process can have open.
struct Spool(Mutex<Option<Arc<File>>>);

pub(crate) struct SpooledFile {
    spool: Arc<Spool>,
    start: u64,
    version: FileVersion,
    is_complete: Mutex<bool>,
}

/// The same files, each of which is downloaded when it is first opened, and only then. They fail
/// to open if they are no longer of these versions. Local files stay as they are.
pub fn spooled(files: Vec<(LocatedFile, FileVersion)>) -> Vec<LocatedFile> {
    let (spool, mut length) = (Arc::new(Spool(Mutex::default())), 0_u64);
    if let Some((first, _)) = files.first() {
        lock(&first.location.shared.copies).retain(|_, it| it.strong_count() > 0);
    }
    let with_copy = |(mut file, version): (LocatedFile, FileVersion)| {
        if !file.location.is_local() {
            let mut copies = lock(&file.location.shared.copies);
            let known = copies.get(&file.path).and_then(Weak::upgrade);
            let copy = known.filter(|it| it.version == version).unwrap_or_else(|| {
                let (spool, start) = (spool.clone(), length);
                length = length.saturating_add(version.length);
                Arc::new(SpooledFile { spool, start, version, is_complete: Mutex::default() })
            });
            copies.insert(file.path.clone(), Arc::downgrade(&copy));
            file.spool = Some(copy);
        }
        file
    };
    files.into_iter().map(with_copy).collect()
}

fn no_room(folder: &Path, error: &io::Error) -> io::Error {
    let mend = "name another as the location's spool";
    io::Error::other(format!("the folder {} cannot hold a copy: {error}; {mend}", folder.display()))
}

impl SpooledFile {
    pub fn version(&self) -> FileVersion {
        self.version
    }

    pub fn open(
        self: &Arc<Self>,
        file: &LocatedFile,
        offset: u64,
    ) -> io::Result<Box<dyn Read + Send>> {
        let folder = &file.location.shared.spool;
        let bytes = match &mut *lock(&self.spool.0) {
            Some(bytes) => bytes.clone(),
            none => {
                let made = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
                none.insert(made.map_err(|error| no_room(folder, &error))?.into()).clone()
            }
        };
        let mut is_complete = lock(&self.is_complete);
        if !*is_complete {
            let (mut from, mut block) = (file.read(self.version, 0)?, vec![0; BUFFER_BYTES]);
            let mut done = 0;
            while let count @ 1.. = from.read(&mut block)? {
                let written = bytes.write_all_at(&block[..count], self.start.saturating_add(done));
                written.map_err(|error| no_room(folder, &error))?;
                done += count as u64;
            }
            *is_complete = if done == self.version.length { true } else { return Err(changed()) };
        }
        Ok(Box::new(CopyReader { copy: self.clone(), bytes, offset }))
    }
}

struct CopyReader {
    copy: Arc<SpooledFile>,
    bytes: Arc<File>,
    offset: u64,
}

impl Read for CopyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.copy.version.length.saturating_sub(self.offset);
        let count = left.min(buffer.len() as u64) as usize;
        self.bytes
            .read_exact_at(&mut buffer[..count], self.copy.start.saturating_add(self.offset))?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// A private local folder, which is removed with this value. Its lock tells it from one that a
/// killed process has left behind.
pub struct SpoolFolder {
    folder: TempDir,
    _lock: File,
}

impl SpoolFolder {
    pub fn new(location: &Location) -> io::Result<Self> {
        let parent = &location.shared.spool;
        let make = || {
            fs::create_dir_all(parent)?;
            let is_spool =
                |it: &fs::DirEntry| it.file_name().to_string_lossy().starts_with(FOLDER_PREFIX);
            for entry in parent.read_dir()?.flatten().filter(is_spool) {
                let _ = remove_if_left(&entry.path());
            }
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let folder = tempfile::Builder::new()
                .prefix(FOLDER_PREFIX)
                .permissions(private)
                .tempdir_in(parent)?;
            let lock = File::create(folder.path().join("lock"))?;
            lock.lock()?;
            Ok(Self { folder, _lock: lock })
        };
        make().map_err(|error| no_room(parent, &error))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_if_left(folder: &Path) -> io::Result<()> {
    let lock = File::options().read(true).write(true).open(folder.join("lock"))?;
    if lock.metadata()?.modified()?.elapsed().is_ok_and(|age| age > YOUNGEST_LEFTOVER) {
        lock.try_lock()?;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}
