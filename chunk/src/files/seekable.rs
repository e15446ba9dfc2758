//! A file that can be read at any offset, wherever it is kept.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Mutex, PoisonError};

use super::LocatedFile;
use super::input::unreadable;
use crate::Fault;

/// It has no buffer. A clone has an offset of its own.
pub(crate) struct SeekableFile {
    file: LocatedFile,
    length: u64,
    offset: u64,
    /// Stands at `offset`. The lock is never taken, and only makes the type `Sync`.
    stream: Mutex<Option<Box<dyn Read + Send>>>,
}

impl SeekableFile {
    pub fn new(file: &LocatedFile, length: u64) -> Self {
        Self { file: file.clone(), length, offset: 0, stream: Mutex::default() }
    }

    pub fn file(&self) -> &LocatedFile {
        &self.file
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// A clone that stands at this offset.
    pub fn at(&self, offset: u64) -> Self {
        Self { offset, ..Self::new(&self.file, self.length) }
    }

    /// Reads exactly these bytes. A damaged file may state any length, so that is checked first.
    pub fn read_range(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        if length as u64 > self.length.saturating_sub(offset) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; length];
        self.at(offset).read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn unreadable(&self, error: &io::Error) -> Fault {
        unreadable(&self.file, error)
    }

    fn stream(&mut self) -> &mut Option<Box<dyn Read + Send>> {
        self.stream.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clone for SeekableFile {
    fn clone(&self) -> Self {
        self.at(self.offset)
    }
}

impl Read for SeekableFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Not every location can open a file at its end.
        if self.offset >= self.length {
            return Ok(0);
        }
        let mut stream = self.stream().take().map_or_else(|| self.file.open(self.offset), Ok)?;
        let count = stream.read(buffer)?;
        self.offset += count as u64;
        *self.stream() = Some(stream);
        Ok(count)
    }
}

impl Seek for SeekableFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.length.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.offset.checked_add_signed(distance),
        };
        let offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        if offset != self.offset {
            (self.offset, *self.stream()) = (offset, None);
        }
        Ok(offset)
    }
}
