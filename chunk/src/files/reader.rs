//! Reads records from a list of files, in any format that is read from start to end. It provides
//! the checkpoints and the partitions.

use std::sync::Arc;

use rowcall_common::limits;
use rowcall_common::text::clean;
use rowcall_record::convert::{Conflicts, Doubts, Findings, Notation, Prescan};
use rowcall_record::{Category, FileForm, Origin, fail};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::LocatedFile;
use super::encoding::Encoding;
use super::input::Input;
use super::latest::LatestRecords;
use super::lookahead::Lookahead;
use super::record_types::RecordTypes;
use super::totals::with_footer_hint;
use super::versions::{Versions, changed};
use crate::parts::PartitionedReader;
use crate::{Fault, Position, Reader, Record, Result, START_OVER};

/// A bad record this near to a file's end may be its footer.
const FOOTER_BYTES: usize = 4 << 10;

/// The reading half of a format: it turns a file's bytes into records.
pub(crate) trait Decoder: Clone + Send + 'static {
    /// Inspects the start of a file. Returns the offset and the number of lines before the first
    /// record.
    fn begin(&mut self, head: &mut Input, origin: Origin) -> Result<(u64, u64)>;

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool>;

    /// Reads a row that need not be a record, or returns `None` at the end. The inner fault says why
    /// it is none, and the outer one that the row's end cannot be found.
    fn read_any_row(
        &mut self,
        input: &mut Input,
        record: &mut Record,
    ) -> Result<Option<Result<()>>> {
        match self.read(input, record) {
            Err(fault) if fault.is_bad() => Ok(Some(Err(fault))),
            read => Ok(read?.then_some(Ok(()))),
        }
    }

    /// Whether a comma outside quotes ends a value, in the file that was begun last.
    fn splits_at_commas(&self) -> bool {
        false
    }

    /// See [`Reader::fields`].
    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    /// See [`Reader::expect`].
    fn expect(&mut self, _names: Vec<String>) {}

    /// The length of each record, if records do not end at line breaks.
    fn block_bytes(&self) -> Option<usize> {
        None
    }

    /// A checksum of its copybook, and of the keys that say how to read that.
    fn layout(&self) -> Option<u32> {
        None
    }

    /// The types of its records, if it has several. It then reads the records of all of them.
    fn record_types(&self) -> Option<&Arc<RecordTypes>> {
        None
    }

    /// The type of the last record read, good or bad, unless that has no known type.
    fn record_type(&self) -> Option<usize> {
        None
    }
}

/// The settings that all such formats have.
#[derive(Clone)]
pub(crate) struct ReadOptions {
    pub encoding: Encoding,
    pub notation: Notation,
    pub skip_lines: u64,
    /// The rows at the end of each file that are no records. Unless it is 0, a total is refused.
    pub skip_last: Option<u64>,
}

impl ReadOptions {
    /// In a file with record types, a footer has a type, and so no total needs to be guessed.
    pub fn for_record_types(self) -> Result<Self> {
        if self.skip_last > Some(0) {
            fail!("skip_last does not go with record types; give the last rows a type");
        }
        Ok(Self { skip_last: Some(0), ..self })
    }
}

/// A point between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub file: usize,
    pub offset: u64,
    pub line: u64,
}

#[derive(Serialize, Deserialize)]
struct ReaderPosition {
    #[serde(rename = "place")]
    cursor: Cursor,
    /// The checksum of all bytes of all files before the cursor.
    checksum: u32,
    /// See [`Decoder::layout`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    layout: Option<u32>,
    /// The position of [`LatestRecords`].
    #[serde(default, skip_serializing_if = "Position::is_null")]
    latest: Position,
}

#[derive(Serialize, Deserialize)]
struct Partition {
    from: Cursor,
    to: Cursor,
    checksum: u32,
    /// See [`Decoder::layout`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    layout: Option<u32>,
    /// Its start and end among the stored bytes, and the total size of all files.
    disk: [u64; 3],
    /// The [`Findings`] of all partitions.
    #[serde(default, alias = "conflict", skip_serializing_if = "Conflicts::is_empty")]
    conflicts: Conflicts,
    #[serde(default, skip_serializing_if = "Doubts::is_empty")]
    doubts: Doubts,
    /// The position of [`LatestRecords`] at its start.
    #[serde(default, skip_serializing_if = "Position::is_null")]
    latest: Position,
}

pub(crate) struct FileReader<D> {
    pub(super) files: Vec<LocatedFile>,
    /// The stored bytes before each file, followed by the total.
    pub(super) sizes: Vec<u64>,
    versions: Versions,
    /// Whether the last record has been read.
    has_ended: bool,
    /// An I/O error from looking ahead. It belongs to the first read, since job XML's retry classes
    /// do not apply while a part opens.
    unreadable: Option<Fault>,
    pub(super) decoder: D,
    pub(super) options: ReadOptions,
    partition: Option<Partition>,
    /// Interrupts a scan of the whole input.
    pub(super) end: CancellationToken,
    index: usize,
    input: Input,
    lookahead: Lookahead,
    latest: Option<LatestRecords>,
}

impl<D: Decoder> FileReader<D> {
    pub fn new(
        files: Vec<LocatedFile>,
        decoder: D,
        options: ReadOptions,
        end: CancellationToken,
    ) -> Result<Self> {
        let has_types = decoder.record_types().is_some();
        let options = if has_types { options.for_record_types()? } else { options };
        Self::of_versions(Versions::new(&files)?, files, decoder, options, end)
    }

    fn of_versions(
        versions: Versions,
        files: Vec<LocatedFile>,
        decoder: D,
        options: ReadOptions,
        end: CancellationToken,
    ) -> Result<Self> {
        let mut sizes = vec![0];
        for size in versions.lengths() {
            sizes.push(sizes[sizes.len() - 1] + size);
        }
        let Some(first) = files.first() else { fail!("there is no file to read") };
        let input = Input::open(first, options.encoding, 0)?;
        Ok(Self {
            files,
            sizes,
            versions,
            has_ended: false,
            unreadable: None,
            decoder,
            options,
            partition: None,
            end,
            index: 0,
            input,
            lookahead: Lookahead::default(),
            latest: None,
        })
    }

    /// Another reader of the same files, which has yet to [`start`](Self::start).
    pub(super) fn second_reader(&self) -> Result<Self> {
        let Self { versions, files, decoder, options, end, .. } = self;
        Self::of_versions(
            versions.clone(),
            files.clone(),
            decoder.clone(),
            options.clone(),
            end.clone(),
        )
    }

    /// Goes to the first record, without looking ahead.
    pub(super) fn start(&mut self) -> Result<()> {
        self.enter(0, self.open_file(0, 0)?)
    }

    /// Finds the point to go on from, and fails if what was read before has changed.
    fn locate(&self, saved: Option<&ReaderPosition>) -> Result<(Cursor, Input)> {
        let earlier =
            self.partition.as_ref().map_or(saved.and_then(|it| it.layout), |it| it.layout);
        if earlier.is_some() && earlier != self.decoder.layout() {
            fail!(
                "the copybook or a key that says how to read it has changed since the load began, so \
                 the rest of the records would not fit those before. Put it back, or {START_OVER}"
            );
        }
        Ok(match (&self.partition, saved) {
            (Some(part), saved) => {
                if part.disk[2] != self.sizes[self.files.len()]
                    || self.read_between(part.from, part.to)?.checksum() != part.checksum
                {
                    return Err(self.changed());
                }
                let cursor = saved.map_or(part.from, |saved| saved.cursor);
                (cursor, self.read_between(cursor, cursor)?)
            }
            (None, Some(&ReaderPosition { cursor, checksum, .. })) => {
                let mut input = self.read_between(Cursor::default(), cursor)?;
                let has_lines = self.decoder.block_bytes().is_none() && cursor.line > 0;
                if input.checksum() != checksum || has_lines && input.is_inside_line()? {
                    return Err(self.changed());
                }
                (cursor, input)
            }
            (None, None) => (Cursor::default(), self.open_file(0, 0)?),
        })
    }

    #[inline]
    pub(super) fn cursor(&self) -> Cursor {
        let Input { offset, line, .. } = self.input;
        let (offset, line) =
            self.lookahead.point().map_or((offset, line), |it| (it.offset, it.line));
        Cursor { file: self.index, offset, line }
    }

    pub(super) fn skip_last(&self) -> u64 {
        self.options.skip_last.unwrap_or(0)
    }

    fn disk_offset(&self) -> u64 {
        self.sizes[self.index] + self.input.disk_offset()
    }

    fn open_file(&self, index: usize, checksum: u32) -> Result<Input> {
        let file = self.files.get(index).ok_or_else(|| self.changed())?;
        Input::open(file, self.options.encoding, checksum)
    }

    /// Returns an input that stands at `to`, with the checksum of the bytes since `from`.
    pub(super) fn read_between(&self, from: Cursor, to: Cursor) -> Result<Input> {
        let mut input = self.open_file(from.file, 0)?;
        input.seek(from.offset)?;
        for index in from.file + 1..=to.file {
            input.read_to(u64::MAX)?;
            input = self.open_file(index, input.checksum())?;
        }
        input.read_to(to.offset)?;
        input.line = to.line;
        if input.offset == to.offset { Ok(input) } else { Err(self.changed()) }
    }

    /// Shows the decoder the start of a file, and returns the point after any title and header.
    pub(super) fn begin(&mut self, index: usize) -> Result<Cursor> {
        let mut head = self.open_file(index, 0)?;
        head.check_encoding()?;
        head.skip_bom();
        let (encoding, has_blocks) = (head.encoding, self.decoder.block_bytes().is_some());
        let row = match self.decoder.block_bytes() {
            Some(width) => format!("{0:width$.width$}", FileForm::FOOTER_ROW),
            None => format!("{}\n", FileForm::FOOTER_ROW),
        };
        let foot = row.repeat(FileForm::footer_rows(self.skip_last()));
        let mut form =
            FileForm { head: String::new(), foot, encoding: encoding.name().into(), has_blocks };
        while head.line < self.options.skip_lines
            && let line @ [_, ..] = head.next_bytes()?
        {
            // Beyond the limit, a line's text is dropped and only its line break is kept.
            match form.head.len() + line.len() < limits::SKIPPED_RECORD_BYTES {
                true => form.head += &clean(&encoding.decode_lossy(line)),
                false => form.head.push('\n'),
            }
        }
        let (file, notation) = (head.file.name.clone(), self.options.notation.clone());
        let origin = Origin { file, notation, form, ..Origin::default() };
        let (offset, line) = self.decoder.begin(&mut head, origin)?;
        Ok(Cursor { file: index, offset, line })
    }

    /// Continues with `input`, which is file `index`, after skipping any title and header.
    fn enter(&mut self, index: usize, mut input: Input) -> Result<()> {
        let start = self.begin(index)?;
        if input.offset < start.offset {
            input.read_to(start.offset)?;
            input.line = start.line;
        }
        let (count, is_at_start) = (self.skip_last(), input.offset == start.offset);
        self.lookahead = Lookahead::new(&mut self.decoder, &mut input, count, is_at_start)?;
        (self.index, self.input) = (index, input);
        self.latest = self.decoder.record_types().map(LatestRecords::new);
        Ok(())
    }

    fn latest_position(&self) -> Result<Position> {
        self.latest.as_ref().map_or(Ok(Position::Null), LatestRecords::position)
    }

    /// Reads the next record of any type, as the decoder gives it.
    #[inline]
    fn read_in_any_file(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            if self.partition.as_ref().is_some_and(|part| self.cursor() >= part.to) {
                self.has_ended = true;
                return Ok(false);
            }
            if self.read_in_file(record)? {
                return Ok(true);
            }
            self.versions.check(self.index)?;
            self.latest.as_ref().map_or(Ok(()), |it| it.check_end(&self.input.file.name))?;
            if self.index + 1 == self.files.len() {
                self.has_ended = true;
                return Ok(false);
            }
            // The checksum covers a footer too.
            self.input.read_to(u64::MAX)?;
            let checksum = self.input.checksum();
            self.enter(self.index + 1, self.open_file(self.index + 1, checksum)?)?;
        }
    }

    /// Reads the current file's next record, or returns `false` at its footer or its end.
    #[inline]
    fn read_in_file(&mut self, record: &mut Record) -> Result<bool> {
        let above = self.input.line;
        match self.lookahead.read(&mut self.decoder, &mut self.input, record) {
            Err(fault @ Fault::Bad(_))
                if self.options.skip_last.is_none() && self.input.ends_within(FOOTER_BYTES)? =>
            {
                Err(with_footer_hint(fault, record, above))
            }
            read => read,
        }
    }

    fn changed(&self) -> Fault {
        changed(&self.files[0].name, self.files.len(), self.partition.is_some())
    }
}

impl<D: Decoder> Reader for FileReader<D> {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let saved = at.map(ReaderPosition::deserialize).transpose().map_err(|_| self.changed())?;
        let (cursor, input) = self.locate(saved.as_ref())?;
        self.options.notation.prescan = match &self.partition {
            // The task that cut the partitions has scanned the input, and looked for totals.
            Some(Partition { conflicts, doubts, .. }) => {
                Prescan::done(Findings { conflicts: conflicts.clone(), doubts: doubts.clone() })
            }
            None => match self.survey() {
                Err(fault) if matches!(fault.category(), Some(Category::Io(_))) => {
                    self.unreadable = Some(fault);
                    Prescan::default()
                }
                prescan => prescan?,
            },
        };
        self.enter(cursor.file, input)?;
        let stored = saved.as_ref().map(|it| &it.latest);
        match (&mut self.latest, stored.or(self.partition.as_ref().map(|it| &it.latest))) {
            (Some(latest), Some(at)) if cursor != Cursor::default() => latest.restore(at),
            _ => Ok(()),
        }
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if let Some(fault) = &self.unreadable {
            return Err(fault.clone());
        }
        loop {
            match (self.read_any_type(record), &self.latest) {
                ((Some(index), Ok(true)), Some(latest)) if !latest.types.is_emitted(index) => {
                    record.row.clear();
                    record.raw.clear();
                }
                ((_, read), _) => return read,
            }
        }
    }

    #[inline]
    fn read_any_type(&mut self, record: &mut Record) -> (Option<usize>, Result<bool>) {
        let read = self.read_in_any_file(record);
        let is_record = read.as_ref().map_or_else(Fault::is_bad, |has_read| *has_read);
        match (&mut self.latest, self.decoder.record_type()) {
            (Some(latest), Some(index)) if is_record => {
                (Some(index), latest.take(index, record, read.map(drop)).map(|()| true))
            }
            _ => (None, read),
        }
    }

    fn position(&mut self) -> Result<Position> {
        // The last record of a file that grows may be cut short, so it must not commit.
        match self.has_ended {
            true => self.versions.check_all()?,
            false => self.versions.check_midway(self.index, self.input.unread().len() < 4)?,
        }
        let checksum =
            self.lookahead.point().map_or_else(|| self.input.checksum(), |it| it.checksum);
        let (cursor, layout, latest) =
            (self.cursor(), self.decoder.layout(), self.latest_position()?);
        Ok(serde_json::to_value(ReaderPosition { cursor, checksum, layout, latest })?)
    }

    fn share_done(&self) -> Option<f64> {
        let total = self.sizes[self.files.len()];
        let [start, end, _] = self.partition.as_ref().map_or([0, total, total], |part| part.disk);
        let done = self.disk_offset().saturating_sub(start);
        (end > start).then(|| (done as f64 / (end - start) as f64).min(1.0))
    }

    fn expect(&mut self, names: Vec<String>) {
        self.decoder.expect(names);
    }

    fn name(&self) -> String {
        self.input.file.name.clone()
    }

    fn fields(&self) -> Vec<String> {
        let emitted = self.decoder.record_types().map(|it| it.emitted_fields.clone());
        emitted.unwrap_or_else(|| self.decoder.fields())
    }

    fn files(&self) -> Vec<String> {
        self.files.iter().map(|it| it.name.clone()).collect()
    }

    fn record_types(&self) -> Option<Arc<RecordTypes>> {
        self.decoder.record_types().cloned()
    }
}

impl<D: Decoder> PartitionedReader for FileReader<D> {
    /// Makes partitions of about the same size. It parses all records, since nothing less tells a
    /// record's end from a line break inside quotes.
    fn partition(&mut self, count: u64) -> Result<Vec<Position>> {
        let total = self.sizes[self.files.len()];
        let mut bounds = vec![(Cursor::default(), 0, Ok(Position::Null))];
        let samples = self.sample_files()?;
        let Findings { conflicts, doubts } = self.scan_files(&samples, |reader| {
            let (made, disk) = (bounds.len() as u64, reader.disk_offset());
            if made < count && disk * count >= total * made {
                bounds.push((reader.cursor(), disk, reader.latest_position()));
            }
        })?;
        bounds.resize(count as usize + 1, (self.cursor(), total, self.latest_position()));
        let describe = |pair: &[(Cursor, u64, Result<Position>)]| {
            let ((from, start, latest), (to, end, _)) = (pair[0].clone(), pair[1].clone());
            let checksum = self.read_between(from, to)?.checksum();
            let (disk, conflicts, doubts) =
                ([start, end, total], conflicts.clone(), doubts.clone());
            let (layout, latest) = (self.decoder.layout(), latest?);
            let part = Partition { from, to, checksum, layout, disk, conflicts, doubts, latest };
            Ok(serde_json::to_value(part)?)
        };
        let partitions = bounds.windows(2).map(describe).collect();
        self.versions.check_all().and(partitions)
    }

    fn restrict(&mut self, partition: &Position) -> Result<()> {
        self.partition = Some(Partition::deserialize(partition)?);
        Ok(())
    }
}
