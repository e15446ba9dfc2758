//! Where files are. Readers and writers reach their files only through a [`Location`].

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::{glob, processes};

/// A store of files, such as the local file system. Its methods may block.
pub trait Location: Send + Sync {
    /// The files and folders that match a glob, sorted. A relative pattern starts at `root`.
    fn list(&self, root: &Path, pattern: &str) -> io::Result<Vec<PathBuf>>;

    fn version(&self, path: &Path) -> io::Result<FileVersion>;

    /// Describes who has the file open for writing, if anybody is known to.
    fn writer(&self, path: &Path) -> Option<String>;

    fn open(&self, path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>>;

    /// The local folder in which drafts of this file are written.
    fn draft_folder(&self, path: &Path) -> PathBuf;

    /// Makes a complete draft appear under `path`, all at once and durably.
    fn publish(&self, draft: &Path, path: &Path) -> io::Result<()>;
}

/// What shows that a file has been changed or replaced, without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    /// Differs for another file under the same name, as an inode number does.
    pub id: u64,
    pub length: u64,
    pub modified: SystemTime,
    /// When it arrived or last changed in any way, in seconds and nanoseconds. Unlike `modified`,
    /// no `cp -p` can set this back.
    pub revision: (i64, i64),
    pub is_folder: bool,
}

/// A path in a location. The file need not exist.
#[derive(Clone)]
pub struct LocatedFile {
    pub location: Arc<dyn Location>,
    pub path: PathBuf,
    /// Its name in messages: relative to the task's root, if it lies there.
    pub name: String,
}

impl LocatedFile {
    pub fn version(&self) -> io::Result<FileVersion> {
        self.location.version(&self.path)
    }

    pub fn writer(&self) -> Option<String> {
        self.location.writer(&self.path)
    }

    pub fn open(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        self.location.open(&self.path, offset)
    }

    pub fn is_folder(&self) -> bool {
        self.version().is_ok_and(|it| it.is_folder)
    }

    /// The message for a folder where a file is expected.
    pub fn not_a_file(&self) -> String {
        let name = &self.name;
        format!("{name} is a folder; name a file in it, or all of them as {name}/*")
    }
}

pub(crate) struct LocalFiles;

impl Location for LocalFiles {
    fn list(&self, root: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
        glob::matches(root, pattern).map_err(io::Error::other)
    }

    fn version(&self, path: &Path) -> io::Result<FileVersion> {
        let file = path.metadata()?;
        let (id, length, modified) = (file.ino(), file.len(), file.modified()?);
        Ok(FileVersion {
            id,
            length,
            modified,
            revision: (file.ctime(), file.ctime_nsec()),
            is_folder: file.is_dir(),
        })
    }

    fn writer(&self, path: &Path) -> Option<String> {
        processes::writer_of(path)
    }

    fn open(&self, path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(file))
    }

    fn draft_folder(&self, path: &Path) -> PathBuf {
        path.parent().unwrap_or(Path::new(".")).to_owned()
    }

    fn publish(&self, draft: &Path, path: &Path) -> io::Result<()> {
        File::open(draft)?.sync_all()?;
        fs::rename(draft, path)?;
        File::open(self.draft_folder(path))?.sync_all()
    }
}
