//! Reads records from a list of files, in any format that is read from start to end. It provides
//! the checkpoints and the partitions.

use rowcall_common::limits;
use rowcall_common::text::clean;
use rowcall_record::convert::{Conflicts, Notation, Prescan};
use rowcall_record::{FileForm, Origin, fail};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::encoding::Encoding;
use super::footer::{self, Lookahead};
use super::input::Input;
use super::location::LocatedFile;
use super::points::may_have_doubtful_point;
use super::versions::Versions;
use crate::parts::PartitionedReader;
use crate::scan::scan;
use crate::{Fault, Position, Reader, Record, Result, START_OVER};

/// The reading half of a format: it turns a file's bytes into records.
pub(crate) trait Decoder: Clone + Send + 'static {
    /// Inspects the start of a file. Returns the offset and the number of lines before the first
    /// record.
    fn begin(&mut self, head: &mut Input, origin: Origin) -> Result<(u64, u64)>;

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool>;

    /// Goes past the next row, which need not be a good record, or returns `false` at the end.
    fn pass_over(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        self.read(input, record).or_else(|fault| if fault.is_bad() { Ok(true) } else { Err(fault) })
    }

    /// Whether [`begin`](Self::begin) compares a file's header with those of the files before.
    fn has_header(&self) -> bool {
        false
    }

    /// See [`Reader::fields`].
    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    /// See [`Reader::expect`].
    fn expect(&mut self, _names: Vec<String>) {}

    /// Whether records end at line breaks.
    fn has_lines(&self) -> bool {
        true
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

/// A point between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Cursor {
    file: usize,
    offset: u64,
    line: u64,
}

#[derive(Serialize, Deserialize)]
struct ReaderPosition {
    #[serde(rename = "place")]
    cursor: Cursor,
    /// The checksum of all bytes of all files before the cursor.
    checksum: u32,
}

#[derive(Serialize, Deserialize)]
struct Partition {
    from: Cursor,
    to: Cursor,
    checksum: u32,
    /// Its start and end among the stored bytes, and the total size of all files.
    disk: [u64; 3],
    /// The result of the [`Prescan`] of all partitions.
    #[serde(default, skip_serializing_if = "Conflicts::is_empty")]
    conflicts: Conflicts,
    /// The same, as version 0.1.0 stored it.
    #[serde(default, skip_serializing)]
    conflict: Option<String>,
}

pub(crate) struct FileReader<D> {
    files: Vec<LocatedFile>,
    /// The stored bytes before each file, followed by the total.
    sizes: Vec<u64>,
    versions: Versions,
    /// Whether the last record has been read.
    has_ended: bool,
    decoder: D,
    options: ReadOptions,
    partition: Option<Partition>,
    /// Interrupts a scan of the whole input.
    end: CancellationToken,
    index: usize,
    input: Input,
    /// Set if `skip_last` leaves rows out.
    lookahead: Option<Lookahead<D>>,
    /// The point before the file's first record, until the file is known to end in no total.
    unchecked_from: Option<Cursor>,
}

impl<D: Decoder> FileReader<D> {
    pub fn new(
        files: Vec<LocatedFile>,
        decoder: D,
        options: ReadOptions,
        end: CancellationToken,
    ) -> Result<Self> {
        let (versions, mut sizes) = (Versions::new(&files)?, vec![0]);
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
            decoder,
            options,
            partition: None,
            end,
            index: 0,
            input,
            lookahead: None,
            unchecked_from: None,
        })
    }

    /// Unless partitioning has scanned the input already, a second reader does so on demand.
    fn prescan(&self) -> Prescan {
        if let Some(Partition { conflicts, conflict, .. }) = &self.partition {
            let found = conflict.clone().map_or_else(|| conflicts.clone(), Conflicts::somewhere);
            return Prescan::new(|| true, || Ok(found));
        }
        let (files, encoding, end) = (self.files.clone(), self.options.encoding, self.end.clone());
        let is_due = move || {
            let search = |file| may_have_doubtful_point(Input::open(file, encoding, 0)?, &end);
            files.iter().any(|file| search(file) == Ok(true))
        };
        let (files, decoder) = (self.files.clone(), self.decoder.clone());
        let (options, end) = (self.options.clone(), self.end.clone());
        let scan_all =
            move || scan(&mut Self::new(files, decoder, options, end.clone())?, &end, |_| ());
        Prescan::new(is_due, scan_all)
    }

    fn cursor(&self) -> Cursor {
        Cursor { file: self.index, offset: self.input.offset, line: self.input.line }
    }

    fn disk_offset(&self) -> u64 {
        self.sizes[self.index] + self.input.disk_offset()
    }

    fn open_file(&self, index: usize, checksum: u32) -> Result<Input> {
        let file = self.files.get(index).ok_or_else(|| self.changed())?;
        Input::open(file, self.options.encoding, checksum)
    }

    /// Returns an input that stands at `to`, with the checksum of the bytes since `from`.
    fn read_between(&self, from: Cursor, to: Cursor) -> Result<Input> {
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
    fn begin(&mut self, index: usize) -> Result<Cursor> {
        let mut head = self.open_file(index, 0)?;
        head.skip_bom();
        let (encoding, has_blocks) = (head.encoding, !self.decoder.has_lines());
        let mut form =
            FileForm { head: String::new(), encoding: encoding.name().into(), has_blocks };
        while head.line < self.options.skip_lines
            && let line @ [_, ..] = head.next_bytes()?
        {
            // Beyond the limit, a line's text is dropped and only its line break is kept.
            match form.head.len() + line.len() < limits::SKIPPED_RECORD_BYTES {
                true => form.head += &clean(&encoding.decode_lossy(line)),
                false => form.head.push('\n'),
            }
        }
        let origin =
            Origin { file: head.file.name.clone(), notation: self.options.notation.clone(), form };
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
        (self.index, self.input) = (index, input);
        self.lookahead = self.look_ahead(self.cursor(), start)?;
        // The task that cut the partitions has looked for totals already.
        let is_decided = self.options.skip_last == Some(0) || self.partition.is_some();
        self.unchecked_from = (!is_decided).then_some(start);
        Ok(())
    }

    /// `start` is the point before the file's first record.
    fn look_ahead(&self, at: Cursor, start: Cursor) -> Result<Option<Lookahead<D>>> {
        let Some(rows @ 1..) = self.options.skip_last else { return Ok(None) };
        let input = self.read_between(at, at)?;
        Lookahead::new(self.decoder.clone(), input, rows, at.offset == start.offset).map(Some)
    }

    /// Reads the current file's next record, or returns `false` at its footer or its end.
    fn read_in_file(&mut self, record: &mut Record) -> Result<bool> {
        if let Some(lookahead) = &mut self.lookahead
            && !lookahead.advance()?
        {
            return Ok(false);
        }
        let above = self.input.line;
        let read = self.decoder.read(&mut self.input, record);
        match (self.unchecked_from, read) {
            (Some(start), Ok(true)) if footer::may_be_total(record, above, &mut self.input)? => {
                self.unchecked_from = None;
                let input = self.read_between(start, start)?;
                let (decoder, lookahead) = (self.decoder.clone(), self.look_ahead(start, start)?);
                let skip_last = self.options.skip_last.unwrap_or(0);
                footer::refuse_total(decoder, input, lookahead, skip_last, &self.end).map(|()| true)
            }
            (Some(_), Err(fault @ Fault::Bad(_)))
                if self.lookahead.is_none()
                    && footer::may_be_total(record, above, &mut self.input)? =>
            {
                Err(fault.map_message(|it| {
                    format!("{it}; if it is a footer, give the reader skip_last")
                }))
            }
            (_, read) => read,
        }
    }

    fn changed(&self) -> Fault {
        let first = &self.files[0].name;
        let others = if self.files.len() > 1 { " or a file after it" } else { "" };
        let since = match self.partition {
            Some(_) => "since it was cut into partitions",
            None => "in the part that was already read",
        };
        Fault::fatal(format!(
            "{first}{others} has changed {since}. Put it back as it was, or {START_OVER}"
        ))
    }
}

impl<D: Decoder> Reader for FileReader<D> {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let saved = at.map(ReaderPosition::deserialize).transpose().map_err(|_| self.changed())?;
        let (cursor, input) = match (&self.partition, saved) {
            (Some(part), saved) => {
                if part.disk[2] != self.sizes[self.files.len()]
                    || self.read_between(part.from, part.to)?.checksum() != part.checksum
                {
                    return Err(self.changed());
                }
                let cursor = saved.map_or(part.from, |saved| saved.cursor);
                (cursor, self.read_between(cursor, cursor)?)
            }
            (None, Some(ReaderPosition { cursor, checksum })) => {
                let mut input = self.read_between(Cursor::default(), cursor)?;
                let has_lines = self.decoder.has_lines() && cursor.line > 0;
                if input.checksum() != checksum || has_lines && input.is_inside_line()? {
                    return Err(self.changed());
                }
                (cursor, input)
            }
            (None, None) => (Cursor::default(), self.open_file(0, 0)?),
        };
        self.options.notation.prescan = self.prescan();
        // A file with other columns is found now, before the records of the first have committed.
        if self.decoder.has_header() && self.partition.is_none() && self.files.len() > 1 {
            for index in 0..self.files.len() {
                if self.end.is_cancelled() {
                    fail!("the task was ended");
                }
                self.begin(index)?;
            }
        }
        self.enter(cursor.file, input)
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            if self.partition.as_ref().is_some_and(|part| self.cursor() >= part.to) {
                self.has_ended = true;
                return Ok(false);
            }
            if self.read_in_file(record)? {
                return Ok(true);
            }
            self.versions.check(self.index)?;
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

    fn position(&mut self) -> Result<Position> {
        // The last record of a file that grows may be cut short, so it must not commit.
        if self.has_ended { self.versions.check_all() } else { self.versions.check(self.index) }?;
        Ok(serde_json::to_value(ReaderPosition {
            cursor: self.cursor(),
            checksum: self.input.checksum(),
        })?)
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
        self.decoder.fields()
    }
}

impl<D: Decoder> PartitionedReader for FileReader<D> {
    /// Makes partitions of about the same size. It parses all records, since nothing less tells a
    /// record's end from a line break inside quotes.
    fn partition(&mut self, count: u64) -> Result<Vec<Position>> {
        let total = self.sizes[self.files.len()];
        let mut bounds = vec![(Cursor::default(), 0)];
        let end = self.end.clone();
        let conflicts = scan(self, &end, |reader| {
            let (made, disk) = (bounds.len() as u64, reader.disk_offset());
            if made < count && disk * count >= total * made {
                bounds.push((reader.cursor(), disk));
            }
        })?;
        bounds.resize(count as usize + 1, (self.cursor(), total));
        let describe = |pair: &[(Cursor, u64)]| {
            let ((from, start), (to, end)) = (pair[0], pair[1]);
            let checksum = self.read_between(from, to)?.checksum();
            let (disk, conflicts, conflict) = ([start, end, total], conflicts.clone(), None);
            Ok(serde_json::to_value(Partition { from, to, checksum, disk, conflicts, conflict })?)
        };
        let partitions = bounds.windows(2).map(describe).collect();
        self.versions.check_all().and(partitions)
    }

    fn restrict(&mut self, partition: &Position) -> Result<()> {
        self.partition = Some(Partition::deserialize(partition)?);
        Ok(())
    }
}
