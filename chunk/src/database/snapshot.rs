//! A query's rows as one statement gave them, kept in a file that has no name.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use rowcall_common::limits;
use rowcall_datasource::{Key, KeyRange, Page, Query};
use rowcall_record::{Kind, Row, Value};

use crate::session::BlockingSession;
use crate::{Fault, Result};

const PAGE_ROWS: usize = 5000;

pub(super) struct Snapshot {
    file: BufReader<File>,
    contents: Contents,
    /// How many rows have been taken from the file.
    taken: u64,
    /// The checksums of the last page's rows.
    pub checksums: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Contents {
    pub rows: u64,
    /// The sum of the rows' checksums.
    pub checksum: u64,
    pub last_key: Option<Key>,
    /// The first key that has a NULL, or that several rows have.
    pub bad_key: Option<Key>,
    /// The file gives a value's kind as an index into these.
    kinds: Vec<Kind>,
}

impl Snapshot {
    pub fn take(session: &BlockingSession, query: &Query, range: &KeyRange) -> Result<Self> {
        loop {
            let mut file = BufWriter::new(tempfile::tempfile().map_err(file_fault)?);
            let (mut contents, mut last, mut written) =
                (Contents::default(), Row::default(), Ok(()));
            let each = &mut |row: &Row| {
                let is_bad = query.key.iter().any(|at| row.get(*at).is_null())
                    || contents.rows > 0
                        && query.key.iter().all(|at| row.get(*at) == last.get(*at));
                if is_bad && contents.bad_key.is_none() {
                    contents.bad_key = Some(query.key_of(row));
                }
                last.copy_from(row);
                if written.is_ok() {
                    written = contents.write(row, &mut file);
                }
            };
            if !session.call(async |it| it.read_all(query, range, &session.fence, each).await)? {
                continue;
            }
            contents.last_key = (contents.rows > 0).then(|| query.key_of(&last));
            let rewound =
                written.and_then(|()| file.rewind()).and_then(|()| Ok(file.into_inner()?));
            let file = BufReader::new(rewound.map_err(file_fault)?);
            return Ok(Self { file, contents, taken: 0, checksums: Vec::new() });
        }
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// The next rows. `range` begins after the last page.
    pub fn page(
        &mut self,
        session: &BlockingSession,
        query: &Query,
        range: &KeyRange,
    ) -> Result<Page> {
        let (mut page, columns) = (Page::default(), query.names().len());
        self.checksums.clear();
        while self.taken < self.contents.rows
            && page.rows.len() < PAGE_ROWS
            && page.bytes < limits::CHUNK_BYTES / 4
        {
            let row = self.read(columns).map_err(file_fault)?;
            self.checksums.push(checksum(&row));
            (self.taken, page.bytes) = (self.taken + 1, page.bytes + row.bytes());
            page.rows.push(row);
        }
        page.more = self.taken < self.contents.rows;
        session
            .call(async |it| it.mend_rows(query, range, &mut page.rows, &session.fence).await)?;
        Ok(page)
    }

    fn read(&mut self, columns: usize) -> io::Result<Row> {
        let (mut row, mut text) = (Row::default(), Vec::new());
        for _ in 0..columns {
            let mut head = [0; 5];
            self.file.read_exact(&mut head)?;
            let [kind, length @ ..] = head;
            text.resize(u32::from_le_bytes(length) as usize, 0);
            self.file.read_exact(&mut text)?;
            let kind =
                self.contents.kinds.get(usize::from(kind)).ok_or(io::ErrorKind::InvalidData)?;
            row.push(Value::new(*kind, str::from_utf8(&text).map_err(io::Error::other)?));
        }
        Ok(row)
    }
}

impl Contents {
    fn write(&mut self, row: &Row, file: &mut impl Write) -> io::Result<()> {
        (self.rows, self.checksum) = (self.rows + 1, self.checksum.wrapping_add(checksum(row)));
        for Value { kind, text } in row.iter() {
            let index = self.kinds.iter().position(|it| *it == kind).unwrap_or_else(|| {
                self.kinds.push(kind);
                self.kinds.len() - 1
            });
            file.write_all(&[index as u8])?;
            file.write_all(&u32::try_from(text.len()).map_err(io::Error::other)?.to_le_bytes())?;
            file.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

/// A sum of these also counts the rows.
fn checksum(row: &Row) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    for value in row.iter() {
        hasher.update(value.text.as_bytes());
        hasher.update(&[u8::from(value.is_null())]);
    }
    (1 << 32) + u64::from(hasher.finalize())
}

fn file_fault(error: io::Error) -> Fault {
    Fault::fatal(format!(
        "cannot keep the snapshot of the reader's query in {}: {error}; make room there, or give \
         the task server another TMPDIR",
        std::env::temp_dir().display()
    ))
}
