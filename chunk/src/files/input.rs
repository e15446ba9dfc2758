//! Reads one file in lines or blocks, with an exact offset and a checksum of all that was read.
//!
//! Lines are found in the bytes and decoded one by one, so that an offset counts the file's own
//! bytes in any encoding.

use std::io::{self, Read, Take};

use crc32fast::Hasher;
use encoding_rs::UTF_16LE;
use flate2::read::MultiGzDecoder;
use rowcall_common::limits;
use rowcall_record::{Category, Fault, Result, fail};
use tokio_util::sync::CancellationToken;

use super::LocatedFile;
use super::encoding::Encoding;
use crate::session::check_not_ended;

const BLOCK_BYTES: usize = 128 << 10;

enum Stream {
    Plain(Box<dyn Read + Send>),
    /// The `Take` only counts the compressed bytes.
    Gzip(Box<MultiGzDecoder<Take<Box<dyn Read + Send>>>>),
}

impl Stream {
    fn open(file: &LocatedFile) -> io::Result<Self> {
        let (mut bytes, mut magic) = (file.open(0)?, Vec::new());
        bytes.by_ref().take(3).read_to_end(&mut magic)?;
        let is_gzip = matches!(magic[..], [0x1f, 0x8b, 8] | [0x1f, 0x8b]);
        let bytes: Box<dyn Read + Send> = Box::new(io::Cursor::new(magic).chain(bytes));
        Ok(if is_gzip {
            Self::Gzip(MultiGzDecoder::new(bytes.take(u64::MAX)).into())
        } else {
            Self::Plain(bytes)
        })
    }
}

/// A hash of the file's bytes. Those of a gzipped file count as they were before, since gzip adds
/// a time and a name.
pub fn digest(file: &LocatedFile, end: &CancellationToken) -> Result<String> {
    const BYTES_BETWEEN_CHECKS: u64 = 16 << 20;
    let fault = |error| unreadable(file, &error);
    let mut bytes: Box<dyn Read> = match Stream::open(file).map_err(fault)? {
        Stream::Plain(bytes) => bytes,
        Stream::Gzip(decoder) => decoder,
    };
    let mut hasher = blake3::Hasher::new();
    loop {
        check_not_ended(end)?;
        let before = hasher.count();
        if hasher.update_reader(bytes.by_ref().take(BYTES_BETWEEN_CHECKS)).map_err(fault)?.count()
            == before
        {
            return Ok(hasher.finalize().to_hex().to_string());
        }
    }
}

pub(crate) struct Input {
    pub file: LocatedFile,
    pub encoding: Encoding,
    /// Bytes taken so far, counted after any decompression.
    pub offset: u64,
    /// Lines taken so far.
    pub line: u64,
    stream: Stream,
    buffer: Vec<u8>,
    /// How much of `buffer` has been taken, and how much of that is in `checksum`.
    taken: usize,
    summed: usize,
    checksum: Hasher,
}

impl Input {
    /// Opens the file at its first byte. Its checksum continues from `checksum`.
    pub fn open(file: &LocatedFile, encoding: Encoding, checksum: u32) -> Result<Self> {
        let mut input = Self {
            stream: Stream::open(file).map_err(|error| unreadable(file, &error))?,
            file: file.clone(),
            encoding,
            offset: 0,
            line: 0,
            buffer: Vec::new(),
            taken: 0,
            summed: 0,
            checksum: Hasher::new_with_initial(checksum),
        };
        input.refill()?;
        refuse_container(&input.buffer).map_err(|fault| fault.at(&file.name))?;
        input.encoding = Encoding::for_bom(&input.buffer).map_or(encoding, |it| it.0);
        Ok(input)
    }

    /// Skips a BOM at the start.
    pub fn skip_bom(&mut self) {
        self.take(Encoding::for_bom(&self.buffer).map_or(0, |(_, length)| length));
    }

    /// The checksum of all bytes taken.
    pub fn checksum(&mut self) -> u32 {
        self.checksum.update(&self.buffer[self.summed..self.taken]);
        self.summed = self.taken;
        self.checksum.clone().finalize()
    }

    /// About how many bytes of the stored file have been taken, before any decompression.
    pub fn disk_offset(&self) -> u64 {
        match &self.stream {
            Stream::Plain(_) => self.offset,
            Stream::Gzip(decoder) => u64::MAX - decoder.get_ref().limit(),
        }
    }

    /// Appends more to the buffer, or returns `false` at the end.
    fn refill(&mut self) -> Result<bool> {
        self.checksum();
        self.buffer.drain(..self.taken);
        (self.taken, self.summed) = (0, 0);
        let more = self.buffer.len().max(BLOCK_BYTES) as u64;
        let read = match &mut self.stream {
            Stream::Plain(file) => file.take(more).read_to_end(&mut self.buffer),
            Stream::Gzip(decoder) => decoder.take(more).read_to_end(&mut self.buffer),
        };
        let fault = |error: io::Error| match (&self.stream, error.kind()) {
            (Stream::Gzip(_), kind @ io::ErrorKind::UnexpectedEof) => {
                Fault::fatal("the gzip file is cut short; has all of it arrived?")
                    .at(&self.file.name)
                    .with_category(Category::Io(kind))
            }
            _ => unreadable(&self.file, &error),
        };
        Ok(read.map_err(fault)? > 0)
    }

    /// Whether at most `count` bytes are left.
    #[inline]
    pub fn ends_within(&mut self, count: usize) -> Result<bool> {
        while self.unread().len() <= count && self.refill()? {}
        Ok(self.unread().len() <= count)
    }

    /// Takes the next bytes that are not among the last `tail`, without adding them to the checksum.
    pub fn next_before_tail(&mut self, tail: usize) -> Result<&[u8]> {
        let count = if self.ends_within(tail)? { 0 } else { self.unread().len() - tail };
        self.summed = self.taken + count;
        Ok(self.take(count))
    }

    /// Whether [`seek`](Self::seek) is quick.
    pub fn can_seek(&self) -> bool {
        matches!(self.stream, Stream::Plain(_))
    }

    /// Fails if the file's start is UTF-8, which an encoding of single bytes would turn into `Ã¼`,
    /// and EBCDIC into something else altogether.
    pub fn check_encoding(&self) -> Result<()> {
        // The buffer may end inside a character.
        let is_utf8 =
            || str::from_utf8(&self.buffer).err().is_none_or(|it| it.error_len().is_none());
        let is_ascii_text = || {
            let is_text = |it: &u8| !it.is_ascii_control() || it.is_ascii_whitespace();
            self.buffer.len() >= 16
                && self.buffer.iter().all(is_text)
                && self.buffer.iter().any(u8::is_ascii_whitespace)
        };
        if self.encoding.is_ebcdic() && is_ascii_text() && is_utf8() {
            fail!(
                "{} is in ASCII or UTF-8, not in {}; give the reader encoding = \"utf-8\"",
                self.file.name,
                self.encoding.name()
            );
        } else if self.encoding.would_garble_utf8(&self.buffer) {
            fail!(
                "{} is in UTF-8, not in {}; give the reader encoding = \"utf-8\", or convert the file",
                self.file.name,
                self.encoding.name()
            );
        }
        Ok(())
    }

    /// What has been read ahead.
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    fn take(&mut self, count: usize) -> &[u8] {
        self.taken += count;
        self.offset += count as u64;
        &self.buffer[self.taken - count..self.taken]
    }

    /// Takes bytes up to an offset or the end. They count for the checksum, but not as lines.
    pub fn read_to(&mut self, offset: u64) -> Result<()> {
        while self.offset < offset && (!self.unread().is_empty() || self.refill()?) {
            self.take((offset - self.offset).min(self.unread().len() as u64) as usize);
        }
        Ok(())
    }

    /// Goes to an offset without reading if it can, and restarts the checksum there.
    pub fn seek(&mut self, offset: u64) -> Result<()> {
        if let Stream::Plain(file) = &mut self.stream {
            *file = self.file.open(offset)?;
            self.offset = offset;
            self.buffer.clear();
            self.taken = 0;
        }
        self.read_to(offset)?;
        (self.summed, self.checksum) = (self.taken, Hasher::new());
        Ok(())
    }

    /// Whether the last line taken had no line break, and more has been written onto it since.
    pub fn is_inside_line(&mut self) -> Result<bool> {
        let breaks = self.encoding.line_breaks();
        let around = |bytes: &[u8]| bytes.iter().any(|it| breaks.contains(it));
        let unit = self.encoding.ascii_width();
        let after_break = around(&self.buffer[self.taken.saturating_sub(unit)..self.taken]);
        if self.unread().len() < unit {
            self.refill()?;
        }
        Ok(!after_break && self.unread().get(..unit).is_some_and(|next| !around(next)))
    }

    /// The length of the next line with its LF, CRLF or CR, if the buffer holds all of it.
    fn line_length(&self) -> Option<usize> {
        let (bytes, unit) = (self.unread(), self.encoding.ascii_width());
        let character = |at: usize| match (unit, bytes.get(at..at + unit)?) {
            (2, &[low, high]) if self.encoding == Encoding::Standard(UTF_16LE) => {
                Some(u16::from_le_bytes([low, high]))
            }
            (2, &[high, low]) => Some(u16::from_be_bytes([high, low])),
            (_, &[0x15 | 0x25]) if self.encoding.is_ebcdic() => Some(0x0a),
            (_, bytes) => Some(bytes[0].into()),
        };
        let [one, two, three] = self.encoding.line_breaks();
        for found in memchr::memchr3_iter(one, two, three, bytes) {
            let at = found & !(unit - 1);
            match character(at)? {
                0x0d if character(at + unit)? == 0x0a => return Some(at + 2 * unit),
                0x0a | 0x0d => return Some(at + unit),
                _ => {}
            }
        }
        None
    }

    /// The next line with its line break. It is empty at the end.
    pub fn next_bytes(&mut self) -> Result<&[u8]> {
        let length = loop {
            let length = self.line_length();
            if length.unwrap_or(self.unread().len()) > limits::RECORD_BYTES {
                fail!(
                    "{}, line {}: the line is over the limit of {} MiB; is this the right kind of file?",
                    self.file.name,
                    self.line + 1,
                    limits::RECORD_BYTES >> 20
                );
            }
            match length {
                Some(length) => break length,
                None if !self.refill()? => break self.unread().len(),
                None => {}
            }
        };
        self.line += u64::from(length > 0);
        Ok(self.take(length))
    }

    /// The next `count` bytes, which count as a line. There are fewer at the end.
    pub fn next_block(&mut self, count: usize) -> Result<&[u8]> {
        while self.unread().len() < count && self.refill()? {}
        let count = count.min(self.unread().len());
        self.line += u64::from(count > 0);
        Ok(self.take(count))
    }

    /// Appends the next line with its line break, or returns `false` at the end.
    pub fn next_line(&mut self, text: &mut String) -> Result<bool> {
        let encoding = self.encoding;
        let bytes = self.next_bytes()?;
        match encoding.decode(bytes) {
            Some(line) => {
                text.push_str(&line);
                Ok(!line.is_empty())
            }
            None => Err(self.undecodable()),
        }
    }

    pub fn undecodable(&self) -> Fault {
        Fault::fatal(format!(
            "{}, line {}: it has bytes that are not {}; \
             name the file's encoding in the reader, as in encoding = \"gbk\" or \"windows-1252\"",
            self.file.name,
            self.line,
            self.encoding.name()
        ))
    }
}

/// Fails if these first bytes are those of a workbook or an archive, which some encodings decode.
fn refuse_container(head: &[u8]) -> Result<()> {
    let is_zip = head.starts_with(b"PK\x03\x04");
    let has = |part: &str| memchr::memmem::find(head, part.as_bytes()).is_some();
    if head.starts_with(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
        || is_zip && ["xl/work", "xl/_rels", "opendocument.spreadsheet"].into_iter().any(has)
    {
        fail!(
            "this is a workbook, not a text file; read it with kind = \"xlsx\", and if it is an \
             .xls or .ods file, first save it as .xlsx"
        );
    } else if is_zip {
        fail!("this is a ZIP archive, not a text file; unpack it first");
    }
    Ok(())
}

pub(super) fn unreadable(file: &LocatedFile, error: &io::Error) -> Fault {
    Fault::fatal(format!("{} cannot be read: {error}", file.name))
        .with_category(Category::Io(error.kind()))
}

/// Whether a line holds nothing but spacing, or DOS's end-of-file character.
pub(crate) fn is_blank(line: &str) -> bool {
    line.chars().all(|it| it.is_whitespace() || it == '\x1a')
}
