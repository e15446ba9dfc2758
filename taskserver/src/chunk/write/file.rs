//! A file that grows under a hidden name, and takes its own when it is complete.
//!
//! Each attempt writes a draft of its own, which begins as a copy of what earlier attempts
//! committed. So an attempt that was only frozen can harm nothing when it wakes, and nobody waits
//! for it to let go of a lock.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::write::GzEncoder;
use flate2::{Compression, CrcReader};
use rowcall_common::text::quoted;
use rowcall_store::chunk::{Row, Value};
use serde::{Deserialize, Serialize};

use crate::chunk::{Batch, Fault, Position, Result, START_OVER, Writer, classes};
use rowcall_record::{Shape, ShapeCache, names::find, names::hint};
use rowcall_record::{fail, refuse};

/// What sets one format of file apart from the others.
pub(crate) trait Format: Send {
    /// The columns, if the format's settings name them. Otherwise the first record does.
    fn columns(&self) -> Option<Vec<String>> {
        None
    }

    /// Whether all records go under the same columns.
    fn has_columns(&self) -> bool {
        true
    }

    fn header(&mut self, _columns: &[String], _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    fn record(&mut self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()>;

    /// Whether the real file is composed from the draft. Otherwise the draft is the file.
    fn is_composed(&self) -> bool {
        false
    }

    /// Makes the real file of the draft.
    fn compose(&mut self, _columns: &[String], _draft: &Path, _file: &Path) -> Result<()> {
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Bookmark {
    /// Whose draft it is.
    attempt: u32,
    /// When the first draft was made. Only version 0.1.0 set it, and it had no `replaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    begun: Option<SystemTime>,
    /// The length and time of the file that had the name before a composed one was begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    replaces: Option<(u64, SystemTime)>,
    length: u64,
    checksum: u32,
    /// Known once the header is written.
    columns: Option<Vec<String>>,
    /// The columns of a file that gets no record.
    expected: Vec<String>,
}

/// Where a file goes, and who writes it.
pub(crate) struct Destination {
    pub path: PathBuf,
    /// The task's key.
    pub key: String,
    pub attempt: u32,
}

impl Destination {
    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }

    fn prefix(&self) -> String {
        format!(".rowcall-{}-", self.key)
    }

    fn draft(&self, attempt: u32) -> PathBuf {
        self.folder().join(format!("{}{attempt}.part", self.prefix()))
    }

    /// Removes the drafts of the attempts that `is_spent` picks. One that stays does no harm.
    fn remove_drafts(&self, is_spent: impl Fn(u32) -> bool) {
        let prefix = self.prefix();
        for entry in fs::read_dir(self.folder()).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let attempt = || name.to_str()?.strip_prefix(&prefix)?.split('.').next()?.parse().ok();
            if attempt().is_some_and(&is_spent) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// The length and time of the file under the final name, if there is one.
    fn length_and_time(&self) -> Option<(u64, SystemTime)> {
        let file = self.path.metadata().ok()?;
        Some((file.len(), file.modified().ok()?))
    }

    fn sync_folder(&self) -> std::io::Result<()> {
        File::open(self.folder())?.sync_all()
    }

    fn unwritable(&self, error: std::io::Error) -> Fault {
        Fault::Fatal(format!("{} cannot be written: {error}", self.path.display()))
            .with_classes(classes::of_io_error(&error))
    }
}

pub(crate) struct FileWriter {
    to: Destination,
    format: Box<dyn Format>,
    /// None if an earlier attempt has given the file its name already.
    draft: Option<File>,
    at: Bookmark,
    order: ShapeCache<Vec<Option<usize>>>,
    pending: Vec<u8>,
    appends: bool,
}

impl FileWriter {
    pub(super) fn new(to: Destination, format: Box<dyn Format>) -> Self {
        let (draft, at, order, pending) = Default::default();
        Self { to, format, draft, at, order, pending, appends: false }
    }

    /// Has the new file begin with all that the old one holds.
    pub(super) fn appending(self, appends: bool) -> Self {
        Self { appends, ..self }
    }

    fn take_over_old_file(&mut self) -> std::io::Result<()> {
        let (Some(draft), true) = (&mut self.draft, self.to.path.exists()) else { return Ok(()) };
        if self.to.path.extension().is_some_and(|it| it == "xlsx") {
            return Err(std::io::Error::other("nothing can be appended to a workbook"));
        }
        let mut old = CrcReader::new(File::open(&self.to.path)?);
        self.at.length = std::io::copy(&mut old, draft)?;
        self.at.checksum = old.crc().sum();
        draft.sync_all()
    }

    /// This attempt's draft, with what has been committed in it, unless that is gone or changed.
    fn recover(&self) -> std::io::Result<Option<File>> {
        let (earlier, own) = (self.to.draft(self.at.attempt), self.to.draft(self.to.attempt));
        fs::create_dir_all(self.to.folder())?;
        let committed: Box<dyn Read> = match File::open(&earlier) {
            Ok(file) => Box::new(file),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if self.at.length > 0 => return Ok(None),
            Err(_) => Box::new(std::io::empty()),
        };
        // Over an attempt's own draft, this writes each byte where it already stands.
        let mut draft = File::options().write(true).create(true).truncate(false).open(own)?;
        let mut committed = CrcReader::new(committed.take(self.at.length));
        let length = std::io::copy(&mut committed, &mut draft)?;
        draft.set_len(length)?;
        draft.sync_all()?;
        self.to.sync_folder()?;
        Ok((length == self.at.length && committed.crc().sum() == self.at.checksum).then_some(draft))
    }

    /// Whether the file under the final name is the one that the vanished draft became, and not
    /// one of an earlier night. The order of file times cannot tell, since a clock may be set back.
    fn is_published(&self) -> std::io::Result<bool> {
        let Some((length, time)) = self.to.length_and_time() else { return Ok(false) };
        if self.format.is_composed() {
            let is_another = self.at.replaces != Some((length, time));
            return Ok(self.at.begun.map_or(is_another, |begun| time >= begun));
        }
        // A gzipped file to which no record is appended still gets an empty member at its end.
        if length < self.at.length || (length > self.at.length && self.at.columns.is_some()) {
            return Ok(false);
        }
        let mut file = CrcReader::new(File::open(&self.to.path)?.take(self.at.length));
        std::io::copy(&mut file, &mut std::io::sink())?;
        Ok(file.crc().sum() == self.at.checksum)
    }

    fn lost(&self) -> Fault {
        let (draft, file) = (self.to.draft(self.at.attempt), self.to.path.display());
        Fault::Fatal(format!(
            "{}, which holds what was written of {file}, is gone or has changed. \
             All servers of this task must share that folder. Put it back, or {START_OVER}",
            draft.display()
        ))
    }

    fn begin(&mut self, fields: &[String]) -> Result<()> {
        if self.at.columns.is_none() {
            let columns = self.format.columns().unwrap_or_else(|| fields.to_vec());
            self.format.header(&columns, &mut self.pending)?;
            if self.at.length > 0 {
                self.pending.clear();
            }
            self.at.expected.clear();
            self.at.columns = Some(if self.format.has_columns() { columns } else { Vec::new() });
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(draft) = &mut self.draft else { return Err(self.lost()) };
        let mut append = || {
            if self.to.path.extension().is_some_and(|it| it == "gz") {
                // Each chunk is a whole member, so the file can be cut back to any checkpoint.
                let mut member = GzEncoder::new(Vec::new(), Compression::fast());
                member.write_all(&self.pending)?;
                self.pending = member.finish()?;
            }
            draft.write_all(&self.pending)?;
            draft.sync_data()?;
            draft.stream_position()
        };
        self.at.length = append().map_err(|error| self.to.unwritable(error))?;
        let mut checksum = crc32fast::Hasher::new_with_initial(self.at.checksum);
        checksum.update(&self.pending);
        self.at.checksum = checksum.finalize();
        self.pending.clear();
        Ok(())
    }
}

impl Writer for FileWriter {
    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.at = at.map(Bookmark::deserialize).transpose()?.unwrap_or_default();
        if self.to.path.is_dir() {
            fail!("{} cannot be written: it is a folder", self.to.path.display());
        }
        self.to.remove_drafts(|attempt| attempt < self.to.attempt && attempt != self.at.attempt);
        self.draft = self.recover().map_err(|error| self.to.unwritable(error))?;
        if self.draft.is_some() {
            self.at.attempt = self.to.attempt;
        }
        if self.format.is_composed() && at.is_none() {
            self.at.replaces = self.to.length_and_time();
        }
        if self.appends && at.is_none() {
            self.take_over_old_file().map_err(|error| self.to.unwritable(error))?;
        }
        Ok(())
    }

    fn expect(&mut self, fields: Vec<String>) {
        if self.at.columns.is_none() && !fields.is_empty() {
            self.at.expected = fields;
        }
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut ordered = Row::default();
        batch.for_each(|record| {
            self.begin(&record.shape.names)?;
            let columns = self.at.columns.as_deref().unwrap_or_default();
            let start = self.pending.len();
            let written = if !self.format.has_columns() || columns == record.shape.names {
                self.format.record(&record.shape.names, &record.row, &mut self.pending)
            } else {
                ordered.clear();
                let order = |shape: &Shape| {
                    for name in self.format.columns().unwrap_or_default() {
                        shape.optional(&name).map_err(|it| it.at("the writer's fields"))?;
                    }
                    order(&shape.names, columns)
                };
                for index in self.order.get(&record.shape, order)? {
                    ordered.push(index.map_or(Value::NULL, |index| record.row.get(index)));
                }
                self.format.record(columns, &ordered, &mut self.pending)
            };
            written.inspect_err(|_| self.pending.truncate(start))
        })
    }

    fn names(&self) -> Vec<String> {
        self.format.columns().unwrap_or_default()
    }

    fn position(&mut self) -> Result<Position> {
        if !self.pending.is_empty() || self.draft.is_none() {
            self.flush()?;
        }
        Ok(serde_json::to_value(&self.at)?)
    }

    fn finish(&mut self) -> Result<()> {
        if self.draft.is_none() {
            let is_published = self.is_published().map_err(|error| self.to.unwritable(error))?;
            return if is_published { Ok(()) } else { Err(self.lost()) };
        }
        if self.at.columns.is_none() {
            self.begin(&self.at.expected.clone())?;
            self.flush()?;
        }
        let draft = self.to.draft(self.to.attempt);
        let composed = draft.with_extension("whole");
        let columns = self.at.columns.as_deref().unwrap_or_default();
        self.format.compose(columns, &draft, &composed)?;
        let whole = if self.format.is_composed() { composed } else { draft };
        let publish = || {
            File::open(&whole)?.sync_all()?;
            fs::rename(&whole, &self.to.path)?;
            self.to.sync_folder()
        };
        publish().map_err(|error| self.to.unwritable(error))?;
        self.to.remove_drafts(|attempt| attempt <= self.to.attempt);
        Ok(())
    }
}

/// For each column, the field that fills it.
fn order(fields: &[String], columns: &[String]) -> Result<Vec<Option<usize>>> {
    let order: Vec<_> = columns.iter().map(|name| find(fields, name)).collect();
    match fields.iter().enumerate().find(|(index, _)| !order.contains(&Some(*index))) {
        Some((_, name)) => refuse!(
            "the file has no column for the field {}{}; \
             list all columns in the writer's fields, or drop this one with a processor",
            quoted(name),
            hint(name, columns)
        ),
        None => Ok(order),
    }
}
