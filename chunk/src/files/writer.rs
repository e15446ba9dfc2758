//! Writes a file as a hidden draft, which gets its final name when it is complete.
//!
//! Each attempt writes a draft of its own, which begins as a copy of what earlier attempts
//! committed. So an attempt that was only frozen can do no harm when it wakes, and no other attempt
//! has to wait for a lock. For a file on a server, each draft has a copy there.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use flate2::write::GzEncoder;
use flate2::{Compression, CrcReader};
use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_record::convert::Notation;
use rowcall_record::names::{find, hint};
use rowcall_record::{Category, ColumnType, Row, Shape, ShapeCache, Value, fail, refuse};
use serde::{Deserialize, Serialize};

use super::LocatedFile;
use super::controls::{ControlRecords, Controls, TotalsPosition};
use super::drafts::Drafts;
use crate::{Batch, Fault, Position, Record, Result, START_OVER, Writer};

/// The writing half of a format: it turns records into bytes.
pub trait Encoder: Send + Sync {
    /// The columns, if the format's settings name them. Otherwise the first record does.
    fn columns(&self) -> Option<Vec<String>> {
        None
    }

    /// The fields that must be converted before it gets them, with their types.
    fn column_types(&self) -> Vec<(String, ColumnType)> {
        Vec::new()
    }

    /// The records that stand before and behind all others.
    fn control_records(&self) -> ControlRecords {
        ControlRecords::default()
    }

    /// Whether all records go under the same columns.
    fn has_columns(&self) -> bool {
        true
    }

    fn header(&self, _columns: &[String], _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Called after [`header`](Self::header) with the shape of the first record, if there is one.
    fn first_shape(&self, _columns: &[String], _shape: &Shape, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Checks what only the whole record shows, before [`record`](Self::record) gets its values.
    fn check(&self, _record: &Record) -> Result<()> {
        Ok(())
    }

    fn record(&self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()>;

    /// Like [`record`](Self::record), for a format that needs the reader's settings.
    fn record_in(
        &self,
        _notation: &Notation,
        columns: &[String],
        row: &Row,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.record(columns, row, out)
    }

    /// Whether the final file is composed from the draft. Otherwise the draft is the file.
    fn is_composed(&self) -> bool {
        false
    }

    /// Makes the final file from the draft, for a format that cannot be appended to.
    fn compose(&self, _columns: &[String], _draft: &Path, _file: &Path) -> Result<()> {
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct WriterPosition {
    /// The attempt that wrote the draft.
    attempt: u32,
    /// When the first draft was made. Only version 0.1.0 set it, and it had no `replaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    begun: Option<SystemTime>,
    /// The length and time of any older file that a composed file will replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    replaces: Option<(u64, SystemTime)>,
    length: u64,
    checksum: u32,
    /// Known once the header is written.
    columns: Option<Vec<String>>,
    /// The columns to write if the file gets no record.
    expected: Vec<String>,
    #[serde(default, skip_serializing_if = "TotalsPosition::is_empty")]
    totals: TotalsPosition,
}

/// Where a file goes, and which attempt writes it.
pub(crate) struct Destination {
    pub file: LocatedFile,
    /// The task's key.
    pub key: String,
    pub attempt: u32,
    /// Whether the new file begins with the contents of the old one.
    pub appends: bool,
}

impl Destination {
    /// The length and time of the file under the final name, if there is one.
    fn length_and_time(&self) -> io::Result<Option<(u64, SystemTime)>> {
        Ok(self.file.existing()?.map(|file| (file.length, file.modified)))
    }

    /// The bytes as the file holds them. In a gzipped one they are a whole member, so that the file
    /// can be cut back to any checkpoint.
    fn pack(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        if self.file.path.extension().is_some_and(|it| it == "gz") {
            let mut member = GzEncoder::new(Vec::new(), Compression::fast());
            member.write_all(bytes)?;
            *bytes = member.finish()?;
        }
        Ok(())
    }

    fn unwritable(&self, error: io::Error) -> Fault {
        Fault::fatal(format!("{} cannot be written: {error}", self.file.path.display()))
            .with_category(Category::Io(error.kind()))
            .with_source(error)
    }
}

pub(crate) struct FileWriter {
    to: Destination,
    drafts: Drafts,
    encoder: Arc<dyn Encoder>,
    /// `None` if the committed draft is gone, as it is once an earlier attempt has published it.
    draft: Option<File>,
    at: WriterPosition,
    /// For each column, the field that fills it, unless the fields are in order.
    order: ShapeCache<Option<Vec<Option<usize>>>>,
    pending: Vec<u8>,
    /// Why the draft could not be written. It fails the commit, since a job may skip or retry a write.
    failure: Option<Fault>,
    controls: Controls,
}

impl FileWriter {
    pub fn new(to: Destination, encoder: Arc<dyn Encoder>) -> Self {
        let (draft, at, order, pending, controls) = Default::default();
        Self {
            drafts: Drafts::new(&to),
            to,
            encoder,
            draft,
            at,
            order,
            pending,
            failure: None,
            controls,
        }
    }

    /// Also writes the encoder's header and trailer records, with these parameters.
    pub fn with_controls(self, params: &Params) -> Result<Self> {
        let controls = Controls::new(self.encoder.control_records(), params)?;
        if self.to.appends && !controls.is_empty() {
            fail!("nothing can be appended to a file with a header or a trailer record");
        }
        Ok(Self { controls, ..self })
    }

    /// Removes the drafts of a file that no checkpoint refers to.
    pub fn discard(&mut self) {
        self.draft = None;
        self.drafts.remove_all();
    }

    fn copy_old_file(&mut self) -> io::Result<()> {
        let (Some(draft), true) = (&mut self.draft, self.to.file.existing()?.is_some()) else {
            return Ok(());
        };
        if self.encoder.is_composed() {
            return Err(io::Error::other("nothing can be appended to a workbook or to Parquet"));
        }
        let mut old = CrcReader::new(self.to.file.open(0)?);
        self.at.length = io::copy(&mut old, draft)?;
        self.at.checksum = old.crc().sum();
        self.drafts.save_whole(draft)
    }

    /// Whether the missing draft has become the file under the final name, which could also be an
    /// earlier night's. The order of file times cannot tell, since a clock may be set back.
    fn is_published(&self, [head, tail]: &[Vec<u8>; 2]) -> io::Result<bool> {
        let Some((length, time)) = self.to.length_and_time()? else { return Ok(false) };
        if self.encoder.is_composed() {
            let is_another = self.at.replaces != Some((length, time));
            return Ok(self.at.begun.map_or(is_another, |begun| time >= begun));
        }
        // A gzipped file to which no record is appended still gets an empty member at its end.
        let expected = self.at.length + (head.len() + tail.len()) as u64;
        if length < expected || (length > expected && self.at.columns.is_some()) {
            return Ok(false);
        }
        let mut file = CrcReader::new(self.to.file.open(head.len() as u64)?.take(self.at.length));
        io::copy(&mut file, &mut io::sink())?;
        Ok(file.crc().sum() == self.at.checksum)
    }

    fn lost(&self) -> Fault {
        let (draft, file) = (self.drafts.kept(self.at.attempt), self.to.file.path.display());
        let hint = match self.to.file.location.is_local() {
            true => "All servers of this task must share that folder",
            false => "The file may also have been delivered, and fetched since",
        };
        Fault::fatal(format!(
            "{}, which holds what was written of {file}, is gone or has changed. \
             {hint}. Put it back, or {START_OVER}",
            draft.path.display()
        ))
    }

    fn conclude(&self, is_published: io::Result<bool>) -> Result<()> {
        if !is_published.map_err(|error| self.to.unwritable(error))? {
            return Err(self.lost());
        }
        self.drafts.remove_all();
        Ok(())
    }

    /// All that stands before the first record: any BOM, the header record, and the columns' names.
    fn head(&mut self, columns: &[String]) -> Result<Vec<u8>> {
        let (mut head, bom) = (Vec::new(), "\u{feff}".as_bytes());
        self.encoder.header(columns, &mut head)?;
        let start = if head.starts_with(bom) { bom.len() } else { 0 };
        head.splice(start..start, self.controls.header()?);
        Ok(head)
    }

    /// What the file has before and behind the committed draft, since it depends on all records.
    fn ends(&mut self) -> Result<[Vec<u8>; 2]> {
        let columns = self.at.columns.clone().unwrap_or_default();
        let head = if self.controls.has_late_header() { self.head(&columns)? } else { Vec::new() };
        let mut ends = [head, self.controls.trailer()?];
        ends.iter_mut().filter(|it| !it.is_empty()).try_for_each(|it| self.to.pack(it))?;
        Ok(ends)
    }

    fn begin(&mut self, fields: &[String]) -> Result<()> {
        if self.at.columns.is_none() {
            let columns = self.encoder.columns().unwrap_or_else(|| fields.to_vec());
            if self.at.length == 0 && !self.controls.has_late_header() {
                self.pending = self.head(&columns)?;
            }
            self.at.expected.clear();
            self.at.columns = Some(if self.encoder.has_columns() { columns } else { Vec::new() });
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(draft) = &mut self.draft else { return Err(self.lost()) };
        let mut append = || {
            self.to.pack(&mut self.pending)?;
            self.drafts.append(draft, &self.pending)?;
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
        self.at = at.map(WriterPosition::deserialize).transpose()?.unwrap_or_default();
        self.controls.open(at.map(|_| &self.at.totals))?;
        if self
            .to
            .file
            .existing()
            .map_err(|it| self.to.unwritable(it))?
            .is_some_and(|it| it.is_folder)
        {
            fail!("{} cannot be written: it is a folder", self.to.file.path.display());
        }
        let committed = at.map(|_| (self.at.attempt, self.at.length, self.at.checksum));
        self.draft = self.drafts.recover(committed).map_err(|error| self.to.unwritable(error))?;
        if self.draft.is_some() {
            self.at.attempt = self.to.attempt;
        }
        if self.encoder.is_composed() && at.is_none() {
            self.at.replaces = self.to.length_and_time().map_err(|it| self.to.unwritable(it))?;
        }
        if self.to.appends && at.is_none() {
            self.copy_old_file().map_err(|error| self.to.unwritable(error))?;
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
            let is_first = self.at.columns.is_none();
            self.begin(&record.shape.names)?;
            let columns = self.at.columns.as_deref().unwrap_or_default();
            if is_first {
                self.encoder.first_shape(columns, &record.shape, &mut self.pending)?;
            }
            self.encoder.check(record)?;
            let (start, notation) = (self.pending.len(), &record.shape.origin.notation);
            let order = |shape: &Shape| {
                if !self.encoder.has_columns() || columns == shape.names {
                    return Ok(None);
                }
                for name in self.encoder.columns().unwrap_or_default() {
                    shape.optional(&name).map_err(|it| it.at("the writer's fields"))?;
                }
                order(&shape.names, columns).map(Some).map_err(|it| shape.blame(it))
            };
            let (names, row) = match self.order.get(&record.shape, order)? {
                None => (&*record.shape.names, &record.row),
                Some(order) => {
                    ordered.clear();
                    for index in order {
                        ordered.push(index.map_or(Value::NULL, |index| record.row.get(index)));
                    }
                    (columns, &ordered)
                }
            };
            let written = self.encoder.record_in(notation, names, row, &mut self.pending);
            written.inspect_err(|_| self.pending.truncate(start))?;
            self.controls.add(record).inspect_err(|fault| self.failure = Some(fault.clone()))
        })?;
        // The previous chunk's checkpoint may still be committing, so waiting for the disk is cheapest now.
        if !self.pending.is_empty() && self.failure.is_none() {
            self.failure = self.flush().err();
        }
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        self.encoder.columns().unwrap_or_default()
    }

    fn position(&mut self) -> Result<Position> {
        if let Some(fault) = &self.failure {
            return Err(fault.clone());
        } else if !self.pending.is_empty() || self.draft.is_none() {
            self.flush()?;
        }
        self.at.totals = self.controls.position()?;
        Ok(serde_json::to_value(&self.at)?)
    }

    fn finish(&mut self) -> Result<()> {
        if self.draft.is_none() {
            let ends = self.ends()?;
            let resumed = self.drafts.resume_publishing();
            return self
                .conclude(resumed.and_then(|is_new| Ok(is_new || self.is_published(&ends)?)));
        }
        if self.at.columns.is_none() {
            self.begin(&self.at.expected.clone())?;
            self.flush()?;
        }
        let [head, tail] = self.ends()?;
        // Readers and waits take a file that is open for writing to be incomplete.
        if let Some(mut draft) = self.draft.take().filter(|_| !tail.is_empty()) {
            // It lies behind the checkpoint, so a later attempt cuts it off and writes it again.
            let ended = self.drafts.append(&mut draft, &tail);
            ended.map_err(|error| self.to.unwritable(error))?;
        }
        let draft = self.drafts.own();
        let composed = draft.with_extension("whole");
        let columns = self.at.columns.as_deref().unwrap_or_default();
        self.encoder.compose(columns, &draft, &composed)?;
        if !head.is_empty() {
            prepend(&head, &draft, &composed).map_err(|error| self.to.unwritable(error))?;
        }
        let whole = if self.encoder.is_composed() || !head.is_empty() { composed } else { draft };
        let published = self.drafts.publish(&whole);
        // The draft is gone too if the server's answer to its rename was lost.
        self.conclude(published.and_then(|is_new| Ok(is_new || self.is_published(&[head, tail])?)))
    }
}

fn prepend(head: &[u8], draft: &Path, whole: &Path) -> io::Result<()> {
    let mut whole = File::create(whole)?;
    whole.write_all(head)?;
    io::copy(&mut File::open(draft)?, &mut whole)?;
    whole.sync_all()
}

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
