//! Records from a list of files, in any format: checkpoints, and cuts into partitions.

use encoding_rs::Encoding;
use rowcall_common::limits;
use rowcall_common::text::clean;
use rowcall_store::chunk::FileForm;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::input::{Input, unreadable};
use crate::chunk::{Fault, Position, Reader, Record, Result, START_OVER};
use crate::paths::Found;
use rowcall_record::Origin;
use rowcall_record::convert::{Notation, Prescan, SeparatorsSeen};
use rowcall_record::fail;

/// What sets one format of file apart from the others.
pub(crate) trait Format: Send {
    /// Learns what it needs from the head of a file, and returns the offset and the number of
    /// lines before the first record.
    fn survey(&mut self, head: &mut Input, origin: Origin) -> Result<(u64, u64)>;

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool>;

    fn fields(&self) -> Vec<String>;

    /// See [`Reader::expect`].
    fn expect(&mut self, _names: Vec<String>) {}

    /// Whether records end at line breaks.
    fn has_lines(&self) -> bool {
        true
    }
}

/// A point between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Place {
    file: usize,
    offset: u64,
    line: u64,
}

/// A reader's position.
#[derive(Serialize, Deserialize)]
struct Bookmark {
    place: Place,
    /// Of all bytes of all files before it.
    checksum: u32,
}

/// The records of one partition.
#[derive(Clone, Serialize, Deserialize)]
struct Part {
    from: Place,
    to: Place,
    checksum: u32,
    /// Where it begins and ends among the bytes on disk, and how many all files have.
    disk: [u64; 3],
    /// That of the decimal marks of all parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    conflict: Option<String>,
}

pub(crate) struct FileReader {
    files: Vec<Found>,
    /// The bytes on disk before each file, and last those of all.
    sizes: Vec<u64>,
    format: Box<dyn Format>,
    encoding: &'static Encoding,
    notation: Notation,
    skip_lines: u64,
    part: Option<Part>,
    /// A second reader of the same files, and what ends its look ahead.
    scout: Option<(Box<Self>, CancellationToken)>,
    index: usize,
    input: Input,
}

impl FileReader {
    pub(super) fn new(
        files: Vec<Found>,
        format: Box<dyn Format>,
        encoding: &'static Encoding,
        notation: Notation,
        skip_lines: u64,
    ) -> Result<Self> {
        let mut sizes = vec![0];
        for file in &files {
            let size = file.path.metadata().map_err(|error| unreadable(&file.name, &error))?.len();
            sizes.push(sizes[sizes.len() - 1] + size);
        }
        let Some(first) = files.first() else { fail!("there is no file to read") };
        let input = Input::open(&first.path, &first.name, encoding, 0)?;
        Ok(Self {
            files,
            sizes,
            format,
            encoding,
            notation,
            skip_lines,
            part: None,
            scout: None,
            index: 0,
            input,
        })
    }

    /// Lets it look through the whole input, should a decimal mark be in doubt.
    pub fn with_scout(self, scout: Self, end: CancellationToken) -> Self {
        Self { scout: Some((Box::new(scout), end)), ..self }
    }

    /// Reads all records, with a call after each. Returns the conflict of their decimal marks.
    fn scan(&mut self, mut each: impl FnMut(&Self) -> Result<()>) -> Result<Option<String>> {
        self.open(None)?;
        let (mut record, mut marks) = (Record::new(), SeparatorsSeen::default());
        loop {
            record.row.clear();
            record.raw.clear();
            match self.read(&mut record) {
                Ok(false) => return Ok(marks.conflict()),
                Ok(true) => marks.note(&record),
                Err(Fault::Bad(_)) => {}
                Err(fault) => return Err(fault),
            }
            each(self)?;
        }
    }

    fn prescan(&mut self) -> Prescan {
        match (self.part.clone(), self.scout.take()) {
            (Some(part), _) => Prescan::new(|| Ok(part.conflict)),
            (None, Some((mut scout, end))) => Prescan::new(move || {
                scout
                    .scan(|_| if end.is_cancelled() { fail!("the task was ended") } else { Ok(()) })
            }),
            (None, None) => self.notation.prescan.clone(),
        }
    }

    /// Limits it to one of the parts that [`cut`](Self::cut) gave.
    pub fn within(self, part: Option<&Position>) -> Result<Self> {
        Ok(Self { part: part.map(Part::deserialize).transpose()?, ..self })
    }

    /// Divides the records into `count` parts of about the same size. It parses them all, since
    /// nothing less tells a record's end from a line break inside quotes.
    pub fn cut(mut self, count: u64, give_way: &dyn Fn() -> bool) -> Result<Vec<Position>> {
        let total = self.sizes[self.files.len()];
        let mut cuts = vec![(Place::default(), 0)];
        let conflict = self.scan(|reader| {
            let (made, disk) = (cuts.len() as u64, reader.disk_offset());
            if made < count && disk * count >= total * made {
                cuts.push((reader.place(), disk));
            }
            if give_way() { fail!("the cut was interrupted") } else { Ok(()) }
        })?;
        cuts.resize(count as usize + 1, (self.place(), total));
        let part = |pair: &[(Place, u64)]| {
            let ((from, start), (to, end)) = (pair[0], pair[1]);
            let checksum = self.pass(from, to)?.checksum();
            let (disk, conflict) = ([start, end, total], conflict.clone());
            Ok(serde_json::to_value(Part { from, to, checksum, disk, conflict })?)
        };
        cuts.windows(2).map(part).collect()
    }

    fn place(&self) -> Place {
        Place { file: self.index, offset: self.input.offset, line: self.input.line }
    }

    fn disk_offset(&self) -> u64 {
        self.sizes[self.index] + self.input.disk_offset()
    }

    fn open_file(&self, index: usize, checksum: u32) -> Result<Input> {
        let file = self.files.get(index).ok_or_else(|| self.changed())?;
        Input::open(&file.path, &file.name, self.encoding, checksum)
    }

    /// An input that stands at `to`, with the checksum of the bytes since `from`.
    fn pass(&self, from: Place, to: Place) -> Result<Input> {
        let mut input = self.open_file(from.file, 0)?;
        input.jump_to(from.offset)?;
        for index in from.file + 1..=to.file {
            input.pass_to(u64::MAX)?;
            input = self.open_file(index, input.checksum())?;
        }
        input.pass_to(to.offset)?;
        input.line = to.line;
        if input.offset == to.offset { Ok(input) } else { Err(self.changed()) }
    }

    /// Goes on in `input`, which is file `index`, but not before its first record.
    fn enter(&mut self, index: usize, mut input: Input) -> Result<()> {
        let mut head = self.open_file(index, 0)?;
        head.skip_mark();
        let (encoding, has_blocks) = (head.encoding, !self.format.has_lines());
        let mut form =
            FileForm { head: String::new(), encoding: encoding.name().into(), has_blocks };
        while head.line < self.skip_lines
            && let line @ [_, ..] = head.next_bytes()?
        {
            // Past the limit only the number of lines matters.
            match form.head.len() + line.len() < limits::SKIPPED_RECORD_BYTES {
                true => form.head += &clean(&encoding.decode_without_bom_handling(line).0),
                false => form.head.push('\n'),
            }
        }
        let origin = Origin { file: head.name.clone(), notation: self.notation.clone(), form };
        let (offset, line) = self.format.survey(&mut head, origin)?;
        if input.offset < offset {
            input.pass_to(offset)?;
            input.line = line;
        }
        (self.index, self.input) = (index, input);
        Ok(())
    }

    fn changed(&self) -> Fault {
        let first = &self.files[0].name;
        let others = if self.files.len() > 1 { " or a file after it" } else { "" };
        let part = match self.part {
            Some(_) => "since it was cut into partitions",
            None => "in the part that was already read",
        };
        Fault::Fatal(format!(
            "{first}{others} has changed {part}. Put it back as it was, or {START_OVER}"
        ))
    }
}

impl Reader for FileReader {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let bookmark = at.map(Bookmark::deserialize).transpose().map_err(|_| self.changed())?;
        let (place, input) = match (&self.part, bookmark) {
            (Some(part), bookmark) => {
                if part.disk[2] != self.sizes[self.files.len()]
                    || self.pass(part.from, part.to)?.checksum() != part.checksum
                {
                    return Err(self.changed());
                }
                let place = bookmark.map_or(part.from, |bookmark| bookmark.place);
                (place, self.pass(place, place)?)
            }
            (None, Some(Bookmark { place, checksum })) => {
                let mut input = self.pass(Place::default(), place)?;
                let has_lines = self.format.has_lines() && place.line > 0;
                if input.checksum() != checksum || has_lines && input.is_inside_line()? {
                    return Err(self.changed());
                }
                (place, input)
            }
            (None, None) => (Place::default(), self.open_file(0, 0)?),
        };
        self.notation.prescan = self.prescan();
        self.enter(place.file, input)
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            if self.part.as_ref().is_some_and(|part| self.place() >= part.to) {
                return Ok(false);
            }
            if self.format.read(&mut self.input, record)? {
                return Ok(true);
            }
            if self.index + 1 == self.files.len() {
                return Ok(false);
            }
            let checksum = self.input.checksum();
            self.enter(self.index + 1, self.open_file(self.index + 1, checksum)?)?;
        }
    }

    fn position(&mut self) -> Result<Position> {
        Ok(serde_json::to_value(Bookmark { place: self.place(), checksum: self.input.checksum() })?)
    }

    fn share_done(&self) -> Option<f64> {
        let total = self.sizes[self.files.len()];
        let [start, end, _] = self.part.as_ref().map_or([0, total, total], |part| part.disk);
        let done = self.disk_offset().saturating_sub(start);
        (end > start).then(|| (done as f64 / (end - start) as f64).min(1.0))
    }

    fn expect(&mut self, names: Vec<String>) {
        self.scout.iter_mut().for_each(|(scout, _)| scout.expect(names.clone()));
        self.format.expect(names);
    }

    fn name(&self) -> String {
        self.input.name.clone()
    }

    fn fields(&self) -> Vec<String> {
        self.format.fields()
    }
}
