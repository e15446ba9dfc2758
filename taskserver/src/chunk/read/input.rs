//! One file, as lines of text, with an exact offset and a checksum of all that was read.
//!
//! Lines are found in the bytes and decoded one by one, so that an offset is the file's own in any
//! encoding.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use crc32fast::Hasher;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use flate2::read::MultiGzDecoder;
use rowcall_common::limits;

use crate::chunk::{Fault, Result, classes};
use rowcall_record::fail;

const BLOCK_BYTES: usize = 128 << 10;

enum Bytes {
    Plain(File),
    Gzip(Box<MultiGzDecoder<File>>),
}

pub(crate) struct Input {
    pub name: String,
    pub encoding: &'static Encoding,
    /// Bytes taken so far, counted after any decompression.
    pub offset: u64,
    /// Lines taken so far.
    pub line: u64,
    bytes: Bytes,
    buffer: Vec<u8>,
    /// How much of `buffer` has been taken, and how much of that is in `checksum`.
    taken: usize,
    summed: usize,
    checksum: Hasher,
}

impl Input {
    /// Opens the file at its first byte. Its checksum goes on from `checksum`.
    pub fn open(
        path: &Path,
        name: &str,
        encoding: &'static Encoding,
        checksum: u32,
    ) -> Result<Self> {
        let open = || -> std::io::Result<_> {
            let (mut file, mut magic) = (File::open(path)?, Vec::new());
            file.by_ref().take(3).read_to_end(&mut magic)?;
            file.rewind()?;
            Ok(match magic.as_slice() {
                [0x1f, 0x8b, 8] => Bytes::Gzip(Box::new(MultiGzDecoder::new(file))),
                _ => Bytes::Plain(file),
            })
        };
        let mut input = Self {
            bytes: open().map_err(|error| unreadable(name, &error))?,
            name: name.to_owned(),
            encoding,
            offset: 0,
            line: 0,
            buffer: Vec::new(),
            taken: 0,
            summed: 0,
            checksum: Hasher::new_with_initial(checksum),
        };
        input.refill()?;
        input.encoding = Encoding::for_bom(&input.buffer).map_or(encoding, |(marked, _)| marked);
        Ok(input)
    }

    /// Passes over a byte order mark at the start.
    pub fn skip_mark(&mut self) {
        self.take(Encoding::for_bom(&self.buffer).map_or(0, |(_, length)| length));
    }

    /// The checksum of all bytes taken.
    pub fn checksum(&mut self) -> u32 {
        self.checksum.update(&self.buffer[self.summed..self.taken]);
        self.summed = self.taken;
        self.checksum.clone().finalize()
    }

    /// About how far into the file on disk the bytes taken reach.
    pub fn disk_offset(&self) -> u64 {
        match &self.bytes {
            Bytes::Plain(_) => self.offset,
            Bytes::Gzip(decoder) => decoder.get_ref().stream_position().unwrap_or(0),
        }
    }

    /// Reads more behind what is waiting, or returns `false` at the end.
    fn refill(&mut self) -> Result<bool> {
        self.checksum();
        self.buffer.drain(..self.taken);
        (self.taken, self.summed) = (0, 0);
        let more = self.buffer.len().max(BLOCK_BYTES) as u64;
        let read = match &mut self.bytes {
            Bytes::Plain(file) => file.take(more).read_to_end(&mut self.buffer),
            Bytes::Gzip(decoder) => decoder.take(more).read_to_end(&mut self.buffer),
        };
        Ok(read.map_err(|error| unreadable(&self.name, &error))? > 0)
    }

    fn waiting(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    fn take(&mut self, count: usize) -> &[u8] {
        self.taken += count;
        self.offset += count as u64;
        &self.buffer[self.taken - count..self.taken]
    }

    /// Takes bytes, without looking at them, up to an offset or the end.
    pub fn pass_to(&mut self, offset: u64) -> Result<()> {
        while self.offset < offset && (!self.waiting().is_empty() || self.refill()?) {
            self.take((offset - self.offset).min(self.waiting().len() as u64) as usize);
        }
        Ok(())
    }

    /// Goes to an offset by the quickest way, and begins the checksum anew there.
    pub fn jump_to(&mut self, offset: u64) -> Result<()> {
        if let Bytes::Plain(file) = &mut self.bytes {
            self.offset = file.seek(SeekFrom::Start(offset))?;
            self.buffer.clear();
            self.taken = 0;
        }
        self.pass_to(offset)?;
        (self.summed, self.checksum) = (self.taken, Hasher::new());
        Ok(())
    }

    /// Whether the last line taken had no line break, and more has been written onto it since.
    pub fn is_inside_line(&mut self) -> Result<bool> {
        let around = |bytes: &[u8]| bytes.iter().any(|it| matches!(it, b'\r' | b'\n'));
        let unit = unit_bytes(self.encoding);
        let after_break = around(&self.buffer[self.taken.saturating_sub(unit)..self.taken]);
        if self.waiting().len() < unit {
            self.refill()?;
        }
        Ok(!after_break && self.waiting().get(..unit).is_some_and(|next| !around(next)))
    }

    /// The length of the first waiting line with its LF, CRLF or CR, if that is certain.
    fn line_length(&self) -> Option<usize> {
        let (bytes, unit) = (self.waiting(), unit_bytes(self.encoding));
        let character = |at: usize| match (unit, bytes.get(at..at + unit)?) {
            (2, &[low, high]) if self.encoding == UTF_16LE => Some(u16::from_le_bytes([low, high])),
            (2, &[high, low]) => Some(u16::from_be_bytes([high, low])),
            (_, bytes) => Some(bytes[0].into()),
        };
        for found in memchr::memchr2_iter(b'\n', b'\r', bytes) {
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
            if length.unwrap_or(self.waiting().len()) > limits::RECORD_BYTES {
                fail!(
                    "{}, line {}: the line is over the limit of {} MiB; is this the right kind of file?",
                    self.name,
                    self.line + 1,
                    limits::RECORD_BYTES >> 20
                );
            }
            match length {
                Some(length) => break length,
                None if !self.refill()? => break self.waiting().len(),
                None => {}
            }
        };
        self.line += u64::from(length > 0);
        Ok(self.take(length))
    }

    /// The next `count` bytes, which count as a line. There are fewer at the end.
    pub fn next_block(&mut self, count: usize) -> Result<&[u8]> {
        while self.waiting().len() < count && self.refill()? {}
        let count = count.min(self.waiting().len());
        self.line += u64::from(count > 0);
        Ok(self.take(count))
    }

    /// Appends the next line with its line break, or returns `false` at the end.
    pub fn next_line(&mut self, text: &mut String) -> Result<bool> {
        let encoding = self.encoding;
        let bytes = self.next_bytes()?;
        match encoding.decode_without_bom_handling_and_without_replacement(bytes) {
            Some(line) => {
                text.push_str(&line);
                Ok(!line.is_empty())
            }
            None => Err(self.undecodable()),
        }
    }

    pub fn undecodable(&self) -> Fault {
        Fault::Fatal(format!(
            "{}, line {}: it has bytes that are not {}; \
             name the file's encoding in the reader, as in encoding = \"gbk\" or \"windows-1252\"",
            self.name,
            self.line,
            self.encoding.name()
        ))
    }
}

/// The bytes of one ASCII character.
pub(super) fn unit_bytes(encoding: &Encoding) -> usize {
    if encoding == UTF_16LE || encoding == UTF_16BE { 2 } else { 1 }
}

pub(super) fn unreadable(name: &str, error: &std::io::Error) -> Fault {
    Fault::Fatal(format!("{name} cannot be read: {error}"))
        .with_classes(classes::of_io_error(error))
}

/// Whether a line holds nothing but spacing, or the mark with which DOS ends a file.
pub(super) fn is_blank(line: &str) -> bool {
    line.chars().all(|it| it.is_whitespace() || it == '\x1a')
}
