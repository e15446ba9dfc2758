//! Files on this host, or on a share that it has mounted.

mod glob;
mod processes;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

pub(crate) use self::glob::matches;
pub(crate) use self::processes::writer_of;
use crate::FileVersion;
use crate::file::Entry;

pub(crate) const BUFFER_BYTES: usize = 256 << 10;

pub(crate) fn version(path: &Path) -> io::Result<FileVersion> {
    let file = path.metadata()?;
    let (id, length, modified) = (file.ino(), file.len(), file.modified()?);
    let revision = (file.ctime(), file.ctime_nsec());
    Ok(FileVersion { id, length, modified, revision, is_folder: file.is_dir() })
}

pub(crate) fn entries(folder: &Path) -> io::Result<Vec<Entry>> {
    let entry = |it: fs::DirEntry| {
        let (name, version) = (it.file_name().into_string().ok()?, version(&it.path()).ok()?);
        Some(Entry { name, version, is_link: it.file_type().ok()?.is_symlink() })
    };
    Ok(Path::new(".").join(folder).read_dir()?.flatten().filter_map(entry).collect())
}

pub(crate) fn open(path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    Ok(Box::new(file))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

pub(crate) fn write(path: &Path, offset: u64, from: &mut dyn Read) -> io::Result<()> {
    fs::create_dir_all(folder_of(path))?;
    let is_new = offset == 0;
    let mut file = File::options().write(true).create(is_new).truncate(is_new).open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, &file);
    io::copy(from, &mut buffered)?;
    buffered.flush()?;
    file.sync_all()?;
    sync_folder_of(path)
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    File::open(from)?.sync_all()?;
    fs::create_dir_all(folder_of(to))?;
    fs::rename(from, to)?;
    sync_folder_of(to)?;
    if from.parent() == to.parent() { Ok(()) } else { sync_folder_of(from) }
}

/// Takes those rights of the group and of others from a file that the original does not give them.
pub(crate) fn restrict_as(path: &Path, original: &Path) -> io::Result<()> {
    let mode = path.metadata()?.mode() & 0o777;
    match mode & (original.metadata()?.mode() | 0o700) {
        same if same == mode => Ok(()),
        less => fs::set_permissions(path, fs::Permissions::from_mode(less)),
    }
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    sync_folder_of(path)
}

pub(crate) fn are_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}
