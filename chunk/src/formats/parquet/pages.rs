//! Gives the crate a column's pages, after checking how much memory each would take.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use rowcall_common::limits::PARQUET_PAGES_BYTES;
use rowcall_record::{Result, fail};

use super::footer::{damaged, decode};
use super::thrift::Thrift;
use crate::files::SeekableFile;

/// Most headers of pages are shorter.
const HEADER_BYTES: usize = 256;

/// How many times its own size gzipped data can unpack to.
const GZIP_RATIO: u64 = 1032;

/// The memory that the open pages of all columns of a row group take.
pub(super) type PageMemory = Arc<AtomicU64>;

struct Chunks(SeekableFile);

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.length()
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<SeekableFile>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(BufReader::with_capacity(HEADER_BYTES, self.0.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        Ok(self.0.read_range(start, length)?.into())
    }
}

#[derive(Default)]
struct PageHeader {
    is_dictionary: bool,
    unpacked: u64,
    stored: u64,
    values: u64,
    /// The bytes before a page's compressed part.
    levels: u64,
    is_uncompressed: bool,
}

impl PageHeader {
    /// The numbers are the ids of `PageHeader` in Parquet's Thrift definition.
    fn read(thrift: &mut Thrift<impl Read>) -> Result<Self> {
        let mut header = Self::default();
        thrift.fields(|thrift, outer| match outer.id {
            1 => match thrift.size(outer)? {
                1 => fail!("a page is of a type that no program writes"),
                page_type => {
                    header.is_dictionary = page_type == 2;
                    Ok(())
                }
            },
            2 => thrift.size(outer).map(|size| header.unpacked = size),
            3 => thrift.size(outer).map(|size| header.stored = size),
            5 | 7 | 8 => thrift.fields(|thrift, inner| match (outer.id, inner.id) {
                (_, 1) => thrift.size(inner).map(|it| header.values = header.values.max(it)),
                (8, 5 | 6) => thrift.size(inner).map(|size| header.levels += size),
                (8, 7) => thrift.skip(inner).map(|()| header.is_uncompressed = inner.is_false()),
                _ => thrift.skip(inner),
            }),
            _ => thrift.skip(outer),
        })?;
        Ok(header)
    }
}

/// The pages of one column in one row group.
pub(super) struct CheckedPages {
    chunks: Arc<Chunks>,
    pages: SerializedPageReader<Chunks>,
    /// Where the next page begins, and the last one ends.
    next: u64,
    end: u64,
    /// The rows that the pages so far have left over.
    rows: u64,
    is_gzipped: bool,
    is_nullable: bool,
    /// Whether the footer says that all values are in the encoding `DELTA_BINARY_PACKED`.
    pub has_only_deltas: bool,
    /// What a value takes once it is decoded.
    value_bytes: u64,
    memory: PageMemory,
    /// What the last page of data counts for in `memory`.
    page_bytes: u64,
}

impl CheckedPages {
    pub fn new(
        file: &SeekableFile,
        column: &ColumnChunkMetaData,
        rows: u64,
        memory: &PageMemory,
    ) -> Result<Self> {
        if column.file_path().is_some_and(|it| !it.is_empty()) {
            fail!("its values are in another file; read the files of the data themselves");
        } else if matches!(column.compression(), Compression::BROTLI(_) | Compression::LZO) {
            fail!("it is compressed with Brotli or LZO; have it written with Snappy or Zstandard");
        }
        let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
        let (Ok(next), Ok(length)) =
            (u64::try_from(start), u64::try_from(column.compressed_size()))
        else {
            return Err(damaged("a column has a negative place or size"));
        };
        if u64::try_from(column.num_values()) != Ok(rows) {
            return Err(damaged("a column does not have one value for each row"));
        }
        let chunks = Arc::new(Chunks(file.clone()));
        let value_bytes = match column.column_type() {
            Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => size_of::<ByteArray>(),
            _ => size_of::<i128>(),
        };
        let mut encodings = column.encodings().filter(|it| *it != Encoding::RLE);
        Ok(Self {
            has_only_deltas: encodings.next() == Some(Encoding::DELTA_BINARY_PACKED)
                && encodings.next().is_none(),
            pages: decode(|| SerializedPageReader::new(chunks.clone(), column, 0, None))?,
            chunks,
            next,
            end: next + length,
            rows,
            is_gzipped: matches!(column.compression(), Compression::GZIP(_)),
            is_nullable: column.column_descr().max_def_level() > 0,
            value_bytes: value_bytes as u64,
            memory: memory.clone(),
            page_bytes: 0,
        })
    }

    fn reserve(&self, bytes: u64) -> Result<()> {
        if self.memory.fetch_add(bytes, Relaxed) + bytes > PARQUET_PAGES_BYTES {
            fail!(
                "the dictionaries and one page of each column take more than {} MiB, which is the \
                 limit; have the file written with smaller row groups, or list fewer fields",
                PARQUET_PAGES_BYTES >> 20
            );
        }
        Ok(())
    }

    fn next_page(&mut self) -> Result<Page> {
        let mut thrift = Thrift::new(self.chunks.get_read(self.next)?);
        let header = PageHeader::read(&mut thrift).map_err(damaged)?;
        let start = self.next + thrift.offset;
        self.next = start + header.stored;
        let rows = if header.is_dictionary { 0 } else { header.values };
        if self.next > self.end || rows > self.rows || header.levels > header.stored {
            return Err(damaged("a page is larger than its column"));
        }
        self.rows -= rows;
        let bytes = header.unpacked.max(header.stored);
        if header.is_dictionary {
            self.reserve(bytes + header.values * self.value_bytes)?;
        } else {
            self.memory.fetch_sub(std::mem::replace(&mut self.page_bytes, bytes), Relaxed);
            self.reserve(bytes)?;
        }
        // The crate unpacks gzip to its end, whatever size the header states.
        if self.is_gzipped
            && !header.is_uncompressed
            && header.stored * GZIP_RATIO > PARQUET_PAGES_BYTES
        {
            let packed =
                self.chunks.0.at(start + header.levels).take(header.stored - header.levels);
            let mut unpacked = MultiGzDecoder::new(packed).take(header.unpacked + 1);
            if io::copy(&mut unpacked, &mut io::sink()).map_err(damaged)? > header.unpacked {
                return Err(damaged("a page unpacks to more than its stated size"));
            }
        }
        let page = decode(|| self.pages.get_next_page())?;
        let page = page.ok_or_else(|| damaged("a page is missing"))?;
        if self.has_only_deltas && page.encoding() != Encoding::DELTA_BINARY_PACKED {
            return Err(damaged("a page has an encoding that the footer does not list"));
        }
        let lengths = self.count_lengths(&page).map_err(damaged)? * size_of::<i32>() as u64;
        self.page_bytes += lengths;
        self.reserve(lengths).map(|()| page)
    }

    /// The delta encodings of text begin with lists of lengths, which the crate decodes whole.
    fn count_lengths(&self, page: &Page) -> Result<u64> {
        let lists = match page.encoding() {
            _ if page.is_dictionary_page() => return Ok(0),
            Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
            Encoding::DELTA_BYTE_ARRAY => 2,
            _ => return Ok(0),
        };
        let mut data = Thrift::new(&page.buffer()[..]);
        let levels = match *page {
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                u64::from(def_levels_byte_len) + u64::from(rep_levels_byte_len)
            }
            _ if !self.is_nullable => 0,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                u32::from_le_bytes([data.byte()?, data.byte()?, data.byte()?, data.byte()?]).into()
            }
            _ => page.num_values().div_ceil(8).into(),
        };
        data.skip_bytes(levels)?;
        (0..lists).map(|_| skip_deltas(&mut data, page.num_values().into())).sum()
    }
}

/// Passes over a list in the encoding `DELTA_BINARY_PACKED`, and returns its length.
fn skip_deltas(data: &mut Thrift<&[u8]>, most: u64) -> Result<u64> {
    let (block, miniblocks, length) = (data.varint()?, data.varint()?, data.varint()?);
    let miniblock = block.checked_div(miniblocks).filter(|it| (1..=u32::MAX.into()).contains(it));
    let Some(miniblock) = miniblock.filter(|_| length <= most) else {
        fail!("a page has more lengths than values");
    };
    let (_first, mut left) = (data.varint()?, length.saturating_sub(1));
    while left > 0 {
        let (_least_delta, mut bytes) = (data.varint()?, 0);
        for _ in 0..miniblocks {
            let bits = u64::from(data.byte()?);
            bytes += if left > 0 { bits * miniblock / 8 } else { 0 };
            left = left.saturating_sub(miniblock);
        }
        data.skip_bytes(bytes)?;
    }
    Ok(length)
}

impl Iterator for CheckedPages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for CheckedPages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        while self.next < self.end {
            let page = self.next_page();
            let page = page.map_err(|it| ParquetError::External(it.cause().clone().into()))?;
            // The crate takes a page without values for the column's end.
            if page.is_dictionary_page() || page.num_values() > 0 {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    /// The crate looks ahead only in nested columns, and to skip records.
    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        Err(ParquetError::NYI("pages are read in order".into()))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.peek_next_page().map(drop)
    }
}
