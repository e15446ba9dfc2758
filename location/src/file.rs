//! What can be done with one file, wherever it is.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rowcall_common::Params;
use rowcall_common::trigger::VERSION_PARAM;
use serde::{Deserialize, Serialize};

use crate::location::{Store, normalize};
use crate::spool::SpooledFile;
use crate::waiting::{Waiting, if_found};
use crate::{DRAFT_PREFIX, Location, local};

/// What shows that a file has been changed or replaced, without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    /// Differs for another file under the same name, as an inode number does. SFTP has none.
    pub id: u64,
    pub length: u64,
    pub modified: SystemTime,
    /// When it arrived or last changed in any way, in seconds and nanoseconds. For a local file,
    /// no `cp -p` can set this back. For any other it is `modified`.
    pub revision: (i64, i64),
    pub is_folder: bool,
}

impl FileVersion {
    pub(crate) fn remote(id: u64, length: u64, second: i64, is_folder: bool) -> Self {
        let modified = UNIX_EPOCH + std::time::Duration::from_secs(second.max(0) as u64);
        Self { id, length, modified, revision: (second, 0), is_folder }
    }
}

/// A complete file that nobody sees yet. Any process can publish it, but only once.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Staged {
    /// The name of a hidden file in the same folder.
    Draft(String),
    /// A multipart upload to S3 that has yet to be completed.
    Upload { id: String, parts: Vec<String> },
}

/// A path in a location. The file need not exist.
#[derive(Clone)]
pub struct LocatedFile {
    pub location: Location,
    pub path: PathBuf,
    /// Its name in messages: relative to the location's folder, if it lies there.
    pub name: String,
    pub(crate) spool: Option<Arc<SpooledFile>>,
}

impl LocatedFile {
    /// A file that the command line names.
    pub fn local(path: &Path) -> Self {
        let (location, name) = (Location::local(Path::new("")), path.display().to_string());
        Self { location, path: path.to_owned(), name, spool: None }
    }

    fn parts(&self) -> (&Store, &Waiting) {
        (&self.location.shared.store, &self.location.waiting)
    }

    /// The path as a server takes it. Settings, definitions and remote listings are all UTF-8.
    fn key(&self) -> String {
        self.path.to_string_lossy().trim_end_matches('/').to_owned()
    }

    /// The file of this name in the same folder.
    pub fn beside(&self, name: &str) -> Self {
        self.location.found(self.path.with_file_name(name))
    }

    /// The file at this relative path in this folder.
    pub fn below(&self, path: &Path) -> Self {
        self.location.found(self.path.join(path))
    }

    /// Fails unless its [`name`](Self::name), which is text, finds the file again.
    pub fn check_name(&self) -> Result<(), String> {
        let cause = || format!("the name of {} is not UTF-8; rename the file", self.name);
        self.path.to_str().map(drop).ok_or_else(cause)
    }

    /// Whether both are known to be one file, though their locations may have different names.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.location.shared.server == other.location.shared.server
            && (normalize(&self.path) == normalize(&other.path)
                || self.location.is_local() && local::are_same(&self.path, &other.path))
    }

    /// Its server and its whole path. This may hold a secret, so only a hash of it is kept.
    pub fn address(&self) -> String {
        let whole = self.location.is_local().then(|| std::path::absolute(&self.path).ok());
        let path = normalize(&whole.flatten().unwrap_or_else(|| self.path.clone()));
        format!("{}{}", self.location.shared.server, path.display())
    }

    /// Names both the file and one of its versions, for [`VERSION_PARAM`].
    pub fn version_label(&self, version: &FileVersion) -> String {
        format!("{}{}", self.label_prefix(), self.stamp(version))
    }

    fn label_prefix(&self) -> String {
        let hash = ring::digest::digest(&ring::digest::SHA256, self.address().as_bytes());
        format!("{:016x}-", hash.as_ref().first_chunk().map_or(0, |it| u64::from_be_bytes(*it)))
    }

    /// Refuses a file whose arrival has started the event, if another has taken its place since.
    pub fn check_is_what_arrived(&self, now: &FileVersion, params: &Params) -> Result<(), String> {
        let arrived =
            params.get(VERSION_PARAM).and_then(|it| it.strip_prefix(&self.label_prefix()));
        if arrived.is_none_or(|stamp| stamp == self.stamp(now)) {
            return Ok(());
        }
        Err(format!(
            "{} has been replaced or changed since its arrival started this event, and the new file \
             gets an event of its own. Ask for the earlier file again, and abandon this event; or, \
             to read what is there now, restart with the parameter {VERSION_PARAM}=any",
            self.name
        ))
    }

    /// Whether the file that is staged for `to` shows that `to` is this very file, under another
    /// name of its folder or its server.
    pub fn would_be_replaced_by(&self, to: &Self, staged: &Staged) -> io::Result<bool> {
        let [own, other] = [self, to].map(|it| it.path.file_name().unwrap_or_default());
        match staged {
            Staged::Draft(name) if own.eq_ignore_ascii_case(other) => {
                Ok(self.beside(name).existing()?.is_some())
            }
            _ => Ok(false),
        }
    }

    /// Lets nobody read a local copy who may not read its local original.
    pub fn restrict_as(&self, staged: &Staged, original: &Self) -> io::Result<()> {
        match staged {
            Staged::Draft(name) if self.location.is_local() && original.location.is_local() => {
                local::restrict_as(&self.beside(name).path, &original.path)
            }
            _ => Ok(()),
        }
    }

    pub fn version(&self) -> io::Result<FileVersion> {
        match self.parts() {
            (Store::Local, _) => local::version(&self.path),
            (Store::Sftp(it), waiting) => waiting.run(it.version(&self.key(), waiting)),
            (Store::S3(it), waiting) => waiting.run(it.version(&self.key(), waiting)),
        }
    }

    /// The version that [`open`](Self::open) reads, which for a [spooled](crate::spooled) file is
    /// that of its copy.
    pub fn version_read(&self) -> io::Result<FileVersion> {
        self.spool.as_ref().map_or_else(|| self.version(), |it| Ok(it.version()))
    }

    /// Its version, or `None` if it is known not to exist.
    pub fn existing(&self) -> io::Result<Option<FileVersion>> {
        if_found(self.version())
    }

    /// A text for one of its versions, which is the same on every host and after a rename.
    pub fn stamp(&self, version: &FileVersion) -> String {
        let id = if self.location.is_local() { 0 } else { version.id };
        let time = version.modified.duration_since(UNIX_EPOCH).unwrap_or_default();
        format!("{}-{}-{id:x}", version.length, time.as_nanos())
    }

    pub fn is_folder(&self) -> bool {
        self.version().is_ok_and(|it| it.is_folder)
    }

    /// The message for a folder where a file is expected.
    pub fn not_a_file(&self) -> String {
        let name = &self.name;
        format!("{name} is a folder; name a file in it, or all of them as {name}/*")
    }

    /// Describes who has the file open for writing, if anybody is known to.
    pub fn writer(&self) -> Option<String> {
        self.location.is_local().then(|| local::writer_of(&self.path))?
    }

    /// Reads from this offset. A download fails if the file changes before its end.
    pub fn open(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        match &self.spool {
            Some(spool) => spool.open(self, offset),
            None if self.location.is_local() => local::open(&self.path, offset),
            None => self.read(self.version()?, offset),
        }
    }

    /// Reads a version of the file that is known already, and makes no copy of it.
    pub fn read(&self, of: FileVersion, at: u64) -> io::Result<Box<dyn Read + Send>> {
        match self.parts() {
            _ if of.is_folder => Err(ErrorKind::IsADirectory.into()),
            (Store::Local, _) => local::open(&self.path, at),
            (Store::Sftp(it), waiting) => it.download(self.key(), of, at, waiting),
            (Store::S3(it), waiting) => Ok(it.download(self.key(), of, at, waiting)),
        }
    }

    /// Writes the file, which appears all at once. `length` may be a guess, and only sizes the
    /// parts of an upload.
    pub fn store(&self, from: &mut dyn Read, length: u64) -> io::Result<()> {
        if let (Store::S3(it), waiting) = self.parts() {
            return waiting.run(it.put(&self.key(), from, length, waiting));
        }
        let draft = format!("{DRAFT_PREFIX}{:016x}.part", fastrand::u64(..));
        let staged = self.stage(from, length, &draft)?;
        // The draft is gone too if the server's answer to the rename was lost.
        self.publish(&staged)
            .and_then(|is_new| if is_new { Ok(()) } else { self.version().map(drop) })
    }

    /// Writes the file durably, without showing it. `draft` is a name for it meanwhile.
    pub fn stage(&self, from: &mut dyn Read, length: u64, draft: &str) -> io::Result<Staged> {
        if let (Store::S3(it), waiting) = self.parts() {
            return waiting.run(it.upload(&self.key(), from, length, waiting));
        }
        let staged = Staged::Draft(draft.to_owned());
        self.beside(draft).write_draft(0, from, length).inspect_err(|_| self.discard(&staged))?;
        Ok(staged)
    }

    /// Makes a staged file appear under this name, in place of any other. Returns `false` if it is
    /// gone, as it is once it has been published.
    pub fn publish(&self, staged: &Staged) -> io::Result<bool> {
        let published = match (staged, self.parts()) {
            (Staged::Draft(name), _) => self.beside(name).move_to(self),
            (Staged::Upload { id, parts }, (Store::S3(it), waiting)) => {
                waiting.run(it.complete(&self.key(), id, parts, waiting))
            }
            _ => Err(io::Error::other("it was begun while its location had another url")),
        };
        Ok(if_found(published)?.is_some())
    }

    /// Removes a staged file, if that is possible at once.
    pub fn discard(&self, staged: &Staged) {
        let location = self.location.until(&Default::default()).without_waiting();
        let file = location.found(self.path.clone());
        let _ = match (staged, file.parts()) {
            (Staged::Draft(name), _) => file.beside(name).remove(),
            (Staged::Upload { id, .. }, (Store::S3(it), waiting)) => {
                waiting.run(it.abort(&file.key(), id, waiting))
            }
            _ => Ok(()),
        };
    }

    /// Whether a draft is one file, which can be published as it is. In S3, where nothing can be
    /// appended, each piece is an object whose name ends in its offset.
    pub fn has_whole_drafts(&self) -> bool {
        !matches!(self.parts().0, Store::S3(_))
    }

    fn piece(&self, offset: u64) -> Self {
        match offset > 0 && !self.has_whole_drafts() {
            true => self.location.found(format!("{}.{offset}", self.key()).into()),
            false => self.clone(),
        }
    }

    /// Durably writes a piece of a draft, which begins at 0 or where an earlier piece ended.
    pub fn write_draft(&self, offset: u64, from: &mut dyn Read, length: u64) -> io::Result<()> {
        match self.parts() {
            (Store::Local, _) => local::write(&self.path, offset, from),
            (Store::Sftp(it), waiting) => waiting.run(it.upload(self.key(), offset, from, waiting)),
            (Store::S3(_), _) => self.piece(offset).store(from, length),
        }
    }

    /// Copies the first bytes of a draft, or as many of them as are there.
    pub fn read_draft(&self, length: u64, to: &mut dyn io::Write) -> io::Result<()> {
        let mut offset = 0;
        while offset < length
            && let Some(piece) = if_found(self.piece(offset).open(0))?
        {
            let count = io::copy(&mut piece.take(length - offset), to)?;
            if count == 0 || self.has_whole_drafts() {
                break;
            }
            offset += count;
        }
        Ok(())
    }

    /// The names and versions of all that this folder holds. A missing folder holds nothing.
    pub(crate) fn entries(&self) -> io::Result<Vec<Entry>> {
        let entries = match self.parts() {
            (Store::Local, _) => local::entries(&self.path),
            (Store::Sftp(it), waiting) => waiting.run(it.entries(&self.key(), waiting)),
            (Store::S3(it), waiting) => waiting.run(it.entries(&self.key(), waiting)),
        };
        let mut entries = if_found(entries)?.unwrap_or_default();
        // A server may send any name, and one name twice.
        entries
            .retain(|it| !["", ".", ".."].contains(&&*it.name) && !it.name.contains(['/', '\0']));
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        entries.dedup_by(|one, other| one.name == other.name);
        Ok(entries)
    }

    /// Removes the files in the same folder whose names are picked.
    pub fn remove_beside(&self, picks: impl Fn(&str) -> bool) -> io::Result<()> {
        let folder = self.location.found(self.path.parent().unwrap_or(&self.path).to_owned());
        let entries = folder.entries()?;
        let mut files = entries.iter().filter(|it| picks(&it.name)).map(|it| self.beside(&it.name));
        match self.parts() {
            (Store::S3(it), waiting) => {
                waiting.run(it.remove(files.map(|file| file.key()).collect(), waiting))
            }
            _ => files.try_for_each(|file| file.remove()),
        }
    }

    /// A missing file is no error.
    pub fn remove(&self) -> io::Result<()> {
        let removed = match self.parts() {
            (Store::Local, _) => local::remove(&self.path),
            (Store::Sftp(it), waiting) => waiting.run(it.remove(&self.key(), waiting)),
            (Store::S3(it), waiting) => waiting.run(it.remove(vec![self.key()], waiting)),
        };
        if_found(removed).map(drop)
    }

    /// Replaces `to`, and makes its folders. Where no rename can do that, it copies and removes.
    pub fn move_to(&self, to: &Self) -> io::Result<()> {
        let is_near = Arc::ptr_eq(&self.location.shared, &to.location.shared);
        let renamed = match self.parts() {
            // A link that was moved would point elsewhere, or at nothing.
            (Store::Local, _) if to.location.is_local() && !self.path.is_symlink() => {
                local::rename(&self.path, &to.path)
            }
            (Store::Sftp(it), waiting) if is_near => {
                waiting.run(it.rename(&self.key(), &to.key(), waiting))
            }
            (Store::S3(it), waiting) if is_near => {
                waiting.run(it.rename(&self.key(), &to.key(), waiting))
            }
            _ => Err(ErrorKind::CrossesDevices.into()),
        };
        if !renamed.as_ref().is_err_and(|it| it.kind() == ErrorKind::CrossesDevices) {
            return renamed;
        }
        let version = self.version()?;
        to.store(&mut self.read(version, 0)?, version.length)?;
        self.remove()
    }
}

/// One name in a folder.
pub(crate) struct Entry {
    pub name: String,
    /// For a link, that of its target.
    pub version: FileVersion,
    pub is_link: bool,
}

pub(crate) fn too_many() -> io::Error {
    let limit = rowcall_common::limits::FOLDER_ENTRIES;
    io::Error::other(format!("the folder has more than {limit} entries; spread them over several"))
}
