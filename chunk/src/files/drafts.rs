//! The drafts of one written file, and the step that turns the last of them into the file.
//!
//! The drafts of a local file lie beside it. Those of a file on a server are written in a spool
//! folder, and each piece is sent to a draft on the server before its checkpoint commits. So another
//! host can go on.
//!
//! Before such a file is published, a marker on the server notes what has been staged. An attempt
//! that finds the marker publishes that and nothing else, so the file appears once.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::CrcReader;
use rowcall_location::{DRAFT_PREFIX, LocatedFile, SpoolFolder, Staged};

use super::writer::Destination;

pub(super) struct Drafts {
    file: LocatedFile,
    /// Begins the names of all of them.
    prefix: String,
    attempt: u32,
    spool: Option<SpoolFolder>,
    /// What the marker says, if an earlier attempt has left one.
    staged: Option<Staged>,
}

impl Drafts {
    pub fn new(to: &Destination) -> Self {
        let (file, prefix) = (to.file.clone(), format!("{DRAFT_PREFIX}{}-", to.key));
        Self { file, prefix, attempt: to.attempt, spool: None, staged: None }
    }

    fn name(&self, attempt: u32) -> String {
        format!("{}{attempt}.part", self.prefix)
    }

    /// An attempt's draft in the file's own folder.
    pub fn kept(&self, attempt: u32) -> LocatedFile {
        self.file.beside(&self.name(attempt))
    }

    fn marker(&self) -> LocatedFile {
        self.file.beside(&format!("{}staged", self.prefix))
    }

    fn folder(&self) -> &Path {
        let beside = self.file.path.parent().unwrap_or(Path::new("."));
        self.spool.as_ref().map_or(beside, SpoolFolder::path)
    }

    /// The local draft of this attempt.
    pub fn own(&self) -> PathBuf {
        self.folder().join(self.name(self.attempt))
    }

    /// Removes the drafts of the attempts that `is_obsolete` picks.
    fn remove(&self, is_obsolete: impl Fn(u32) -> bool) -> io::Result<()> {
        let attempt = |name: &str| name.strip_prefix(&self.prefix)?.split('.').next()?.parse().ok();
        self.file.remove_beside(|name| attempt(name).is_some_and(&is_obsolete))
    }

    /// A leftover does no harm, as long as the marker is the last to go.
    pub fn remove_all(&self) {
        if self.remove(|attempt| attempt <= self.attempt).is_ok() && self.spool.is_some() {
            let _ = self.marker().remove();
        }
    }

    /// Makes this attempt's draft from the attempt, length and checksum in a checkpoint. Returns
    /// `None` if the committed bytes are gone or changed, or have been staged.
    pub fn recover(&mut self, committed: Option<(u32, u64, u32)>) -> io::Result<Option<File>> {
        if !self.file.location.is_local() {
            self.spool = Some(SpoolFolder::new(&self.file.location)?);
            if committed.is_some() && self.marker().existing()?.is_some() {
                self.staged = Some(serde_json::from_reader(self.marker().open(0)?)?);
                return Ok(None);
            }
        }
        let (earlier, length, checksum) = committed.unwrap_or_default();
        if self.attempt > 1 {
            let _ = self.remove(|attempt| attempt < self.attempt && attempt != earlier);
        }
        fs::create_dir_all(self.folder())?;
        let source = self.folder().join(self.name(earlier));
        if self.spool.is_some() {
            if committed.is_some() && self.kept(earlier).existing()?.is_none() {
                return Ok(None);
            }
            self.kept(earlier).read_draft(length, &mut File::create(&source)?)?;
        }
        let bytes: Box<dyn Read> = match File::open(&source) {
            Ok(file) => Box::new(file),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if length > 0 => return Ok(None),
            Err(_) => Box::new(io::empty()),
        };
        // If the earlier draft is this attempt's own, the copy writes each byte onto itself.
        let mut draft =
            File::options().write(true).create(true).truncate(false).open(self.own())?;
        let mut bytes = CrcReader::new(bytes.take(length));
        let copied = io::copy(&mut bytes, &mut draft)?;
        draft.set_len(copied)?;
        if (copied, bytes.crc().sum()) != (length, checksum) {
            return Ok(None);
        }
        // Writing the server's draft anew would destroy it for a while, if the checkpoint names it.
        if self.spool.is_none() || earlier != self.attempt || length == 0 {
            self.save_whole(&draft)?;
        }
        Ok(Some(draft))
    }

    /// Makes all of the local draft durable.
    pub fn save_whole(&self, draft: &File) -> io::Result<()> {
        if self.spool.is_none() {
            return draft.sync_all().and_then(|()| File::open(self.folder())?.sync_all());
        }
        let length = draft.metadata()?.len();
        self.kept(self.attempt).write_draft(0, &mut File::open(self.own())?, length)
    }

    /// Adds bytes durably.
    pub fn append(&self, draft: &mut File, bytes: &[u8]) -> io::Result<()> {
        let offset = draft.stream_position()?;
        draft.write_all(bytes)?;
        match self.spool {
            None => draft.sync_data(),
            Some(_) if bytes.is_empty() => Ok(()),
            Some(_) => {
                self.kept(self.attempt).write_draft(offset, &mut &*bytes, bytes.len() as u64)
            }
        }
    }

    /// Publishes the local draft, or a file that was composed from it. Returns `false` if what was
    /// to be renamed is gone.
    pub fn publish(&self, whole: &Path) -> io::Result<bool> {
        if self.spool.is_none() {
            return LocatedFile::local(whole).move_to(&self.file).map(|()| true);
        }
        let (kept, length) = (self.kept(self.attempt), whole.metadata()?.len());
        // The server's draft may have more, which a try wrote behind its last checkpoint.
        let is_sent = self.file.has_whole_drafts() && whole == self.own();
        let staged = match is_sent && kept.version()?.length == length {
            true => Staged::Draft(self.name(self.attempt)),
            false => {
                let name = format!("{}{}.whole", self.prefix, self.attempt);
                self.file.stage(&mut File::open(whole)?, length, &name)?
            }
        };
        // If this attempt was frozen, a later one has staged the file or removed the drafts.
        if self.marker().existing()?.is_some() || kept.existing()?.is_none() {
            self.file.discard(&staged);
            return Err(io::Error::other("another attempt has taken it over"));
        }
        let note = serde_json::to_vec(&staged)?;
        self.marker().store(&mut &*note, note.len() as u64)?;
        self.file.publish(&staged)
    }

    /// Publishes what an earlier attempt has staged. Returns `false` if there is no such thing.
    pub fn resume_publishing(&self) -> io::Result<bool> {
        self.staged.as_ref().map_or(Ok(false), |staged| self.file.publish(staged))
    }
}
