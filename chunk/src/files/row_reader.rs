//! Reads records from a list of files, in any format that is not a stream of lines. It provides the
//! checkpoints and the partitions.
//!
//! Saving such a file anew may change all its bytes. So a checkpoint has a checksum of the values
//! that were read, and the rest of the file may still be mended.

use std::io::Read;

use crc32fast::Hasher;
use rowcall_record::convert::{Conflicts, Doubts, Findings, Notation, Prescan};
use rowcall_record::{Origin, fail};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::LocatedFile;
use super::rows::{RowDecoder, Rows, WithoutFooter, read_any};
use super::seekable::SeekableFile;
use super::totals::{FOOTER_ROWS, TotalFinder, with_footer_hint};
use super::versions::{Versions, changed};
use crate::parts::PartitionedReader;
use crate::scan::scan;
use crate::session::check_not_ended;
use crate::{Fault, Position, Reader, Record, Result};

/// The settings that all such formats have.
#[derive(Clone)]
pub(crate) struct RowOptions {
    pub notation: Notation,
    /// The rows at the end of each file that are no records. Unless it is 0, a total is refused.
    pub skip_last: Option<u64>,
}

/// A point between two records: a file, and how many of its records lie before the point.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Cursor {
    file: usize,
    row: u64,
}

#[derive(Serialize, Deserialize)]
struct RowPosition {
    #[serde(rename = "place")]
    cursor: Cursor,
    /// The records read since the start of the input or the partition, and their checksum.
    records: u64,
    checksum: u32,
}

#[derive(Serialize, Deserialize)]
struct Partition {
    from: Cursor,
    records: u64,
    last_file: usize,
    /// Covers the lengths of all files, and the bytes of the partition's own.
    checksum: u32,
    /// The [`Findings`] of all partitions.
    #[serde(default, skip_serializing_if = "Conflicts::is_empty")]
    conflicts: Conflicts,
    #[serde(default, skip_serializing_if = "Doubts::is_empty")]
    doubts: Doubts,
}

/// A checksum of records. It gathers their values, since summing short pieces is slow.
#[derive(Default)]
struct ValueChecksum {
    hasher: Hasher,
    gathered: Vec<u8>,
}

impl ValueChecksum {
    #[inline]
    fn add<'a>(&mut self, texts: impl Iterator<Item = &'a str>) {
        for text in texts {
            self.gathered.extend_from_slice(text.as_bytes());
            // No text has this byte.
            self.gathered.push(0xff);
        }
        if self.gathered.len() > 16 << 10 {
            self.value();
        }
    }

    fn value(&mut self) -> u32 {
        self.hasher.update(&self.gathered);
        self.gathered.clear();
        self.hasher.clone().finalize()
    }
}

pub(crate) struct RowReader<D: RowDecoder> {
    files: Vec<SeekableFile>,
    versions: Versions,
    decoder: D,
    options: RowOptions,
    partition: Option<Partition>,
    /// Interrupts a scan of the whole input.
    end: CancellationToken,
    cursor: Cursor,
    /// The file of the cursor, once the reader is open.
    current: Option<WithoutFooter<D::Rows>>,
    /// How many records have been read, and how many there are.
    records: u64,
    total: u64,
    /// The number of records in each file, unless it reads a partition or scans.
    counts: Vec<u64>,
    /// `None` if no checkpoint needs it.
    checksum: Option<ValueChecksum>,
    has_ended: bool,
}

impl<D: RowDecoder> RowReader<D> {
    pub fn new(
        files: &[LocatedFile],
        decoder: D,
        options: RowOptions,
        end: CancellationToken,
    ) -> Result<Self> {
        if files.is_empty() {
            fail!("there is no file to read");
        }
        let versions = Versions::new(files)?;
        let files = files.iter().zip(versions.lengths());
        let files = files.map(|(file, length)| SeekableFile::new(file, length)).collect();
        Ok(Self::of_versions(versions, files, decoder, options, end))
    }

    fn of_versions(
        versions: Versions,
        files: Vec<SeekableFile>,
        decoder: D,
        options: RowOptions,
        end: CancellationToken,
    ) -> Self {
        Self {
            files,
            versions,
            decoder,
            options,
            partition: None,
            end,
            cursor: Cursor::default(),
            current: None,
            records: 0,
            total: 0,
            counts: Vec::new(),
            checksum: None,
            has_ended: false,
        }
    }

    fn second_reader(&self) -> Self {
        let Self { versions, files, decoder, options, end, .. } = self;
        let (versions, files) = (versions.clone(), files.clone());
        Self::of_versions(versions, files, decoder.clone(), options.clone(), end.clone())
    }

    fn open_file(&mut self, index: usize) -> Result<D::Rows> {
        check_not_ended(&self.end)?;
        // Two open files may take twice the memory.
        self.current = None;
        let file = self.files.get(index).ok_or_else(|| self.changed())?.at(0);
        let (name, notation) = (file.name().to_owned(), self.options.notation.clone());
        let opened = self.decoder.open(file, Origin { file: name, notation, ..Origin::default() });
        opened.map_err(|fault| self.unless_changed(index, fault))
    }

    /// A file that changes while it is read looks damaged, which is not the cause to report.
    fn unless_changed(&self, index: usize, fault: Fault) -> Fault {
        self.versions.check(index).err().unwrap_or(fault)
    }

    fn go_to(&mut self, cursor: Cursor) -> Result<()> {
        let mut rows = self.open_file(cursor.file)?;
        if cursor.row > 0 && !rows.skip(cursor.row)? {
            return Err(self.changed());
        }
        let (skip_last, name) = (self.skip_last(), self.files[cursor.file].name());
        (self.cursor, self.current) = (cursor, Some(WithoutFooter::new(rows, skip_last, name)?));
        Ok(())
    }

    fn skip_last(&self) -> u64 {
        self.options.skip_last.unwrap_or(0)
    }

    /// Returns each file's number of records, and the scan for whoever reads text as numbers or
    /// times. That has run already if the files do not state their numbers, or may have totals.
    fn survey(&mut self) -> Result<(Vec<u64>, Survey<D>)> {
        let (mut counts, mut has_text) = (Vec::new(), false);
        while counts.len() < self.files.len() {
            let rows = self.open_file(counts.len())?;
            has_text |= rows.has_text();
            let Some(count) = rows.count().filter(|_| self.options.skip_last == Some(0)) else {
                drop(rows);
                let (counts, findings) = self.second_reader().scan_files()?;
                return Ok((counts, Survey::Done(findings)));
            };
            counts.push(count);
        }
        Ok(match has_text {
            true => (counts, Survey::Pending(self.second_reader().into())),
            false => (counts, Survey::Done(Findings::default())),
        })
    }

    /// Reads and counts all records. Fails at a total.
    fn scan_files(mut self) -> Result<(Vec<u64>, Findings)> {
        self.go_to(Cursor::default())?;
        let (end, skip_last) = (self.end.clone(), self.skip_last());
        let may_have_total = self.options.skip_last != Some(0);
        let (mut counts, mut finder) = (vec![0; self.files.len()], TotalFinder::default());
        let (mut file, mut line_above) = (0, None);
        let findings = scan(&mut self, &end, |reader, record, is_good| {
            if reader.cursor.file != file {
                std::mem::take(&mut finder).finish(reader.files[file].name(), skip_last)?;
                (file, line_above) = (reader.cursor.file, None);
            }
            counts[file] += 1;
            if may_have_total {
                if reader.current.as_ref().is_some_and(|it| it.rows.is_total(record.line)) {
                    fail!(
                        "{}: it is the total row of a table; give the reader skip_last, with the \
                         number of rows from here to the end, or 0 to read every row",
                        record.label()
                    );
                }
                finder.add(record, is_good, line_above.replace(record.line).unwrap_or(record.line));
            }
            Ok(())
        })?;
        finder.finish(self.files[file].name(), skip_last).map(|()| (counts, findings))
    }

    /// Reads the records before the position again, and fails if they have changed.
    fn replay(&mut self, saved: &RowPosition) -> Result<()> {
        let mut record = Record::new();
        while self.records < saved.records {
            if self.records.is_multiple_of(256) {
                check_not_ended(&self.end)?;
            }
            if read_any(&mut record, |record| self.read(record))?.is_none() {
                return Err(self.changed());
            }
        }
        match self.checksum.as_mut().map(ValueChecksum::value) == Some(saved.checksum) {
            true => Ok(()),
            false => Err(self.changed()),
        }
    }

    fn file_checksum(&self, file: &SeekableFile) -> Result<u32> {
        let (mut stream, mut hasher, mut block) = (file.at(0), Hasher::new(), vec![0; 128 << 10]);
        loop {
            check_not_ended(&self.end)?;
            match stream.read(&mut block).map_err(|error| file.unreadable(&error))? {
                0 => return Ok(hasher.finalize()),
                count => hasher.update(&block[..count]),
            }
        }
    }

    fn partition_checksum(&self, own_files: &[u32]) -> u32 {
        let mut hasher = Hasher::new();
        self.files.iter().for_each(|file| hasher.update(&file.length().to_le_bytes()));
        own_files.iter().for_each(|checksum| hasher.update(&checksum.to_le_bytes()));
        hasher.finalize()
    }

    fn check_partition(&self, part: &Partition) -> Result<()> {
        let own = self.files.get(part.from.file..=part.last_file).ok_or_else(|| self.changed())?;
        let own: Vec<_> = own.iter().map(|it| self.file_checksum(it)).collect::<Result<_>>()?;
        if self.partition_checksum(&own) == part.checksum { Ok(()) } else { Err(self.changed()) }
    }

    /// Adds to the fault of the record just read, if that may be a footer.
    fn explained(&self, fault: Fault, record: &Record) -> Fault {
        let Cursor { file, row } = self.cursor;
        let is_near_end = self.counts.get(file).is_some_and(|count| *count < row + FOOTER_ROWS);
        match is_near_end && self.options.skip_last.is_none() {
            true => with_footer_hint(fault, record, record.line),
            false => fault,
        }
    }

    fn changed(&self) -> Fault {
        changed(self.files[0].name(), self.files.len(), self.partition.is_some())
    }
}

enum Survey<D: RowDecoder> {
    Done(Findings),
    /// With the reader that is to scan.
    Pending(Box<RowReader<D>>),
}

impl<D: RowDecoder> Survey<D> {
    fn findings(self) -> Result<Findings> {
        match self {
            Self::Done(findings) => Ok(findings),
            Self::Pending(reader) => Ok(reader.scan_files()?.1),
        }
    }
}

impl<D: RowDecoder> Reader for RowReader<D> {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let saved = at.map(RowPosition::deserialize).transpose().map_err(|_| self.changed())?;
        (self.records, self.has_ended) = (0, false);
        // The task that cut the partitions has scanned the input, and looked for totals.
        if let Some(part) = &self.partition {
            self.check_partition(part)?;
            let (conflicts, doubts) = (part.conflicts.clone(), part.doubts.clone());
            self.options.notation.prescan = Prescan::done(Findings { conflicts, doubts });
            let (cursor, records) = saved.map_or((part.from, 0), |it| (it.cursor, it.records));
            (self.records, self.total) = (records, part.records);
            return self.go_to(cursor);
        }
        let (counts, survey) = self.survey()?;
        self.options.notation.prescan = Prescan::new(|| true, || survey.findings());
        self.total = counts.iter().fold(0, |sum, count| sum.saturating_add(*count));
        (self.counts, self.checksum) = (counts, Some(ValueChecksum::default()));
        self.go_to(Cursor::default())?;
        saved.map_or(Ok(()), |saved| self.replay(&saved))
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        while self.partition.as_ref().is_none_or(|part| self.records < part.records) {
            let file = self.cursor.file;
            let Some(current) = &mut self.current else { fail!("the reader is not open") };
            let read = current.read(record).map_err(|fault| self.unless_changed(file, fault));
            if let Some(verdict) = read? {
                if let Some(checksum) = &mut self.checksum {
                    if self.cursor.row == 0 {
                        checksum.add(record.shape.names.iter().map(String::as_str));
                    }
                    checksum.add(record.row.iter().map(|value| value.text));
                }
                self.cursor.row += 1;
                self.records += 1;
                return verdict.map(|()| true).map_err(|fault| self.explained(fault, record));
            }
            self.versions.check(file)?;
            if file + 1 == self.files.len() {
                break;
            }
            self.go_to(Cursor { file: file + 1, row: 0 })?;
        }
        // As when the reader is given another sheet.
        if self.partition.as_ref().is_some_and(|part| self.records < part.records) {
            return Err(self.changed());
        }
        self.has_ended = true;
        Ok(false)
    }

    fn position(&mut self) -> Result<Position> {
        let Self { cursor, records, ref versions, .. } = *self;
        if self.has_ended {
            versions.check_all()
        } else {
            versions.check_midway(cursor.file, false)
        }?;
        let checksum = self.checksum.as_mut().map_or(0, ValueChecksum::value);
        Ok(serde_json::to_value(RowPosition { cursor, records, checksum })?)
    }

    fn share_done(&self) -> Option<f64> {
        (self.total > 0).then(|| (self.records as f64 / self.total as f64).min(1.0))
    }

    fn expect(&mut self, names: Vec<String>) {
        self.decoder.expect(names);
    }

    fn name(&self) -> String {
        self.files[self.cursor.file].name().to_owned()
    }

    fn files(&self) -> Vec<String> {
        self.files.iter().map(|file| file.name().to_owned()).collect()
    }

    fn fields(&self) -> Vec<String> {
        self.current.as_ref().map(|it| it.rows.fields()).unwrap_or_default()
    }
}

impl<D: RowDecoder> PartitionedReader for RowReader<D> {
    /// Makes partitions with about the same number of records.
    fn partition(&mut self, count: u64) -> Result<Vec<Position>> {
        let (counts, survey) = self.survey()?;
        let Findings { conflicts, doubts } = survey.findings()?;
        let checksums = self.files.iter().map(|file| self.file_checksum(file));
        let checksums: Vec<_> = checksums.collect::<Result<_>>()?;
        let total = counts.iter().fold(0_u64, |sum, count| sum.saturating_add(*count));
        let bound =
            |part: u64| (u128::from(total) * u128::from(part)).div_ceil(count.into()) as u64;
        let before = |mut row: u64| {
            let mut file = 0;
            while file + 1 < counts.len() && row >= counts[file] {
                (file, row) = (file + 1, row - counts[file]);
            }
            Cursor { file, row }
        };
        let describe = |part: u64| {
            let (start, end) = (bound(part), bound(part + 1));
            let (from, records) = (before(start), end - start);
            let last_file = before(end.saturating_sub(1).max(start)).file;
            let checksum = self.partition_checksum(&checksums[from.file..=last_file]);
            let (conflicts, doubts) = (conflicts.clone(), doubts.clone());
            let partition = Partition { from, records, last_file, checksum, conflicts, doubts };
            Ok(serde_json::to_value(partition)?)
        };
        let partitions = (0..count).map(describe).collect();
        self.versions.check_all().and(partitions)
    }

    fn restrict(&mut self, partition: &Position) -> Result<()> {
        self.partition = Some(Partition::deserialize(partition)?);
        Ok(())
    }
}
