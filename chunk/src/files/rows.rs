//! What a format implements if its files are not streams of lines, so that no offset tells where a
//! record begins. [`RowReader`](super::RowReader) counts their records instead.

use std::collections::VecDeque;

use rowcall_common::limits;
use rowcall_record::{Origin, fail};

use super::seekable::SeekableFile;
use crate::{Record, Result};

/// The reading half of such a format, with its settings.
pub(crate) trait RowDecoder: Clone + Send + 'static {
    type Rows: Rows;

    /// Opens a file before its first record. All files are opened once before any record is read,
    /// so this is the place to compare their columns.
    fn open(&mut self, file: SeekableFile, origin: Origin) -> Result<Self::Rows>;

    /// See [`Reader::expect`](crate::Reader::expect).
    fn expect(&mut self, _names: Vec<String>) {}
}

/// The records of one open file.
pub(crate) trait Rows: Send + 'static {
    /// See [`Reader::read`](crate::Reader::read).
    fn read(&mut self, record: &mut Record) -> Result<bool>;

    /// Passes over the file's first records, good or bad. Returns `false` if it has fewer.
    fn skip(&mut self, count: u64) -> Result<bool> {
        let mut record = Record::new();
        for _ in 0..count {
            if read_any(&mut record, |record| self.read(record))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The number of records, if the file states it. Any other file is read through before its
    /// first record is used, so that whatever fails the task does so before anything commits.
    fn count(&self) -> Option<u64> {
        None
    }

    /// Whether a value may be text, which as a number or a date may be in doubt.
    fn has_text(&self) -> bool {
        true
    }

    /// Whether the file itself declares the row in this line a row of totals.
    fn is_total(&self, _line: u64) -> bool {
        false
    }

    fn fields(&self) -> Vec<String>;
}

/// Clears the record and reads into it. Returns `None` at the end, and else whether it is good.
pub(super) fn read_any(
    record: &mut Record,
    read: impl FnOnce(&mut Record) -> Result<bool>,
) -> Result<Option<Result<()>>> {
    record.row.clear();
    record.raw.clear();
    match read(record) {
        Err(fault) if fault.is_bad() => Ok(Some(Err(fault))),
        read => Ok(read?.then_some(Ok(()))),
    }
}

/// A file's records without those of `skip_last`.
pub(super) struct WithoutFooter<R> {
    pub rows: R,
    /// The rows that have been read ahead. Those that are left at the end are the footer.
    held: VecDeque<(Record, Result<()>)>,
}

impl<R: Rows> WithoutFooter<R> {
    pub fn new(mut rows: R, skip_last: u64, file: &str) -> Result<Self> {
        let (mut held, mut bytes) = (VecDeque::new(), 0);
        while (held.len() as u64) < skip_last {
            let mut record = Record::new();
            match (read_any(&mut record, |record| rows.read(record))?, held.len()) {
                (None, 0) => break,
                (None, found) => fail!(
                    "{file} ends after {found} of the {skip_last} rows of skip_last; is it whole?"
                ),
                (Some(verdict), _) => {
                    bytes += record.bytes();
                    held.push_back((record, verdict));
                }
            }
            if bytes > limits::CHUNK_BYTES / 2 {
                fail!("{file}: skip_last = {skip_last} covers more rows than fit in memory");
            }
        }
        Ok(Self { rows, held })
    }

    #[inline]
    pub fn read(&mut self, record: &mut Record) -> Result<Option<Result<()>>> {
        let Some(verdict) = read_any(record, |record| self.rows.read(record))? else {
            return Ok(None);
        };
        let Some((mut first, first_verdict)) = self.held.pop_front() else {
            return Ok(Some(verdict));
        };
        std::mem::swap(record, &mut first);
        self.held.push_back((first, verdict));
        Ok(Some(first_verdict))
    }
}
