//! The ZIP archive that a workbook is, and the XML parts in it.

use std::io::{self, BufReader, Read};

use crc32fast::Hasher;
use flate2::read::DeflateDecoder;
use rowcall_common::text::quoted;
use rowcall_record::{Fault, Result, fail};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::files::{Encoding, SeekableFile};
use crate::formats::markup::{Blocks, Markup, evident_encoding};

const BLOCK_BYTES: u64 = 64 << 10;

pub(super) const SAVE_AS_XLSX: &str = "open it in a spreadsheet, and save it as .xlsx";

pub(super) fn damaged(file: &str, cause: impl std::fmt::Display) -> Fault {
    Fault::fatal(format!("{file} is damaged: {cause}"))
}

pub(super) struct Archive {
    file: SeekableFile,
    zip: ZipArchive<BufReader<SeekableFile>>,
}

impl Archive {
    pub fn open(file: &SeekableFile) -> Result<Self> {
        let (name, length) = (file.name(), file.length().min(8) as usize);
        match &file.read_range(0, length).map_err(|error| file.unreadable(&error))?[..] {
            [b'P', b'K', ..] => {}
            [] => fail!("{name} is empty; has it arrived?"),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                fail!("{name} is an old .xls workbook, or has a password; {SAVE_AS_XLSX} with none")
            }
            [0x1f, 0x8b, ..] => fail!("{name} is gzipped; unpack it first"),
            _ => fail!(
                "{name} is not a workbook, whatever its name; if it is text, read it with \
                 kind = \"csv\" or \"xml\", or else {SAVE_AS_XLSX}"
            ),
        }
        match ZipArchive::new(BufReader::new(file.at(0))) {
            Ok(zip) => Ok(Self { file: file.at(0), zip }),
            Err(ZipError::Io(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Err(file.unreadable(&error))
            }
            Err(_) => fail!("{name} is cut short or damaged; has all of it arrived?"),
        }
    }

    pub fn name(&self) -> &str {
        self.file.name()
    }

    /// Programs differ in the case of a part's name, and in its slashes.
    fn index_of(&self, path: &str) -> Option<usize> {
        let is_same =
            |name: &str| name.replace('\\', "/").trim_start_matches('/').eq_ignore_ascii_case(path);
        let alike = || self.zip.file_names().position(|it| it.is_ok_and(|name| is_same(&name)));
        self.zip.index_for_name(path).or_else(alike)
    }

    pub fn has(&self, path: &str) -> bool {
        self.index_of(path).is_some()
    }

    /// Refuses a part that unpacks to more than `limit` bytes.
    pub fn part(&mut self, path: &str, limit: u64) -> Result<Part> {
        let name = self.file.name();
        let missing = || damaged(name, format!("it lacks its part {}", quoted(path)));
        let index = self.index_of(path).ok_or_else(missing)?;
        let entry = self.zip.by_index_raw(index).map_err(|error| damaged(name, error))?;
        let is_deflated = entry.compression() == CompressionMethod::Deflated;
        if entry.size() > limit {
            let (size, limit) = (entry.size().div_ceil(1 << 20), limit >> 20);
            fail!(
                "{name}: its part {path} unpacks to {size} MiB, over the limit of {limit} MiB; \
                 split the workbook, or have it sent as CSV"
            );
        } else if entry.encrypted()
            || !is_deflated && entry.compression() != CompressionMethod::Stored
        {
            fail!("{name} is encrypted or packed in an unusual way; {SAVE_AS_XLSX}");
        }
        Ok(Part {
            start: self.file.at(entry.data_start().ok_or_else(missing)?),
            path: path.to_owned(),
            is_deflated,
            packed_size: entry.compressed_size(),
            size: entry.size(),
            checksum: entry.crc32(),
        })
    }
}

/// One file in the archive. Unlike an entry of `zip`, it does not borrow the archive.
pub(super) struct Part {
    start: SeekableFile,
    path: String,
    is_deflated: bool,
    packed_size: u64,
    size: u64,
    checksum: u32,
}

impl Part {
    /// It fails as soon as the part is longer than the archive says, and at a wrong checksum.
    fn blocks(&self) -> Blocks {
        let packed = self.start.clone().take(self.packed_size);
        let mut stream: Box<dyn Read + Send> =
            if self.is_deflated { Box::new(DeflateDecoder::new(packed)) } else { Box::new(packed) };
        let (file, path) = (self.start.clone(), quoted(&self.path));
        let (mut left, checksum, mut hasher) = (self.size, self.checksum, Hasher::new());
        Box::new(move |block| {
            let unsound = || damaged(file.name(), format!("its part {path} does not unpack"));
            let start = block.len();
            let count = match (&mut stream).take(BLOCK_BYTES).read_to_end(block) {
                Ok(count) => count as u64,
                Err(error) if error.raw_os_error().is_some() => return Err(file.unreadable(&error)),
                Err(_) => return Err(unsound()),
            };
            hasher.update(&block[start..]);
            left = left.checked_sub(count).ok_or_else(unsound)?;
            if count < BLOCK_BYTES && (left > 0 || hasher.clone().finalize() != checksum) {
                return Err(unsound());
            }
            Ok(())
        })
    }

    pub fn markup(&self) -> Result<Markup> {
        let (mut blocks, mut head) = (self.blocks(), Vec::new());
        blocks(&mut head)?;
        let encoding = evident_encoding(&head).unwrap_or(Encoding::UTF_8);
        let all = move |block: &mut Vec<u8>| match head.is_empty() {
            true => blocks(block),
            false => {
                block.append(&mut head);
                Ok(())
            }
        };
        let name = format!("{} is damaged: its part {}", self.start.name(), quoted(&self.path));
        Ok(Markup::new(&name, Box::new(all), encoding))
    }

    /// Whether one of these ASCII texts may be in the part. That is much faster than parsing it.
    pub fn may_have(&self, texts: &[&str]) -> Result<bool> {
        let (mut blocks, mut window) = (self.blocks(), Vec::new());
        let overlap = texts.iter().map(|it| it.len()).max().unwrap_or(0);
        blocks(&mut window)?;
        if evident_encoding(&window).is_some_and(Encoding::is_utf16) {
            return Ok(true);
        }
        loop {
            if texts.iter().any(|it| memchr::memmem::find(&window, it.as_bytes()).is_some()) {
                return Ok(true);
            }
            window.drain(..window.len().saturating_sub(overlap));
            let kept = window.len();
            blocks(&mut window)?;
            if window.len() == kept {
                return Ok(false);
            }
        }
    }
}
