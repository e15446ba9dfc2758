//! Reading all that an attempt has printed, from its file and its row.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use rowcall_location::LogFiles;
use rowcall_store::LogText;

use crate::{Client, Error, Result};

const PIECE_BYTES: u64 = 64 << 10;

/// Gives a log's text in pieces, and blocks. What the file lacks at its end, as that of a running
/// attempt does, comes from the row.
pub struct WholeLogText {
    file: Option<BufReader<Box<dyn Read + Send>>>,
    row: Option<LogText>,
    offset: u64,
}

impl Client {
    /// It blocks, and fails if the log has a file that cannot be read from here.
    pub fn whole_log(&self, row: LogText) -> Result<WholeLogText> {
        let open = |log| match LogFiles::new(&self.settings).open(log) {
            Ok(text) => Ok(BufReader::new(Box::new(text) as Box<dyn Read + Send>)),
            Err(error) => {
                Err(Error::NotFound(format!("the whole log, {log}, cannot be read: {error}")))
            }
        };
        Ok(WholeLogText {
            file: row.whole.as_ref().map(open).transpose()?,
            row: Some(row),
            offset: 0,
        })
    }
}

/// Reads a piece that ends between two characters.
fn read_piece(file: &mut impl BufRead, piece: &mut Vec<u8>) -> io::Result<()> {
    file.by_ref().take(PIECE_BYTES).read_to_end(piece)?;
    while let Some(&byte @ 0x80..0xc0) = file.fill_buf()?.first() {
        piece.push(byte);
        file.consume(1);
    }
    Ok(())
}

impl Iterator for WholeLogText {
    type Item = io::Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut piece = Vec::new();
        match self.file.as_mut().map_or(Ok(()), |file| read_piece(file, &mut piece)) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.file = None,
            Err(error) => {
                (self.file, self.row) = (None, None);
                return Some(Err(error));
            }
        }
        // The end of an unfinished file may lie inside a character.
        let Some(text) = piece.utf8_chunks().next().map(|it| it.valid()) else {
            self.file = None;
            return self.row.take().map(|row| Ok(row.text_from(self.offset)));
        };
        self.offset += text.len() as u64;
        Some(Ok(text.to_owned()))
    }
}
