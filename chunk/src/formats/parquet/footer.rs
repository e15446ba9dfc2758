//! Reads the footer, which has a file's schema and tells where its row groups lie.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use rowcall_common::limits::{PARQUET_DEPTH, PARQUET_FOOTER_BYTES};
use rowcall_record::{Fault, Result, fail};

use super::thrift::Thrift;
use crate::files::SeekableFile;

/// A file begins with the magic number, and ends with its footer's length and the magic number.
const MAGIC: &[u8] = b"PAR1";
const MAGIC_IF_ENCRYPTED: &[u8] = b"PARE";
const TAIL_BYTES: u64 = 8;

/// The ids of Thrift fields.
const SCHEMA: i64 = 2;
const CHILDREN: i64 = 5;

pub(super) fn damaged(cause: impl Display) -> Fault {
    Fault::fatal(format!("the file is damaged ({cause}); have it sent or copied again"))
}

/// Calls the crate, which panics at some kinds of damage.
pub(super) fn decode<T>(work: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(work)).map_err(|_| damaged("it cannot be decoded"));
    result?.map_err(|error| match error {
        parquet::errors::ParquetError::External(cause) => match cause.downcast() {
            Ok(own) => Fault::Fatal(*own),
            Err(cause) => damaged(cause),
        },
        error => damaged(error),
    })
}

pub(super) fn read(file: &SeekableFile) -> Result<ParquetMetaData> {
    let (length, magic_bytes) = (file.length(), MAGIC.len() as u64);
    let head = file.read_range(0, length.min(magic_bytes) as usize)?;
    match &*head {
        MAGIC => {}
        MAGIC_IF_ENCRYPTED => fail!("the file is encrypted; have it written without encryption"),
        [] => fail!("the file is empty, and even a Parquet file without rows has a footer"),
        [0x1f, 0x8b, ..] => fail!("the file is gzipped; unpack it, with a command task"),
        _ => fail!("it is no Parquet file, since it does not begin with PAR1"),
    }
    let Some(end) = length.checked_sub(TAIL_BYTES).filter(|end| *end >= magic_bytes) else {
        return Err(cut_short());
    };
    let tail = file.read_range(end, TAIL_BYTES as usize)?;
    let Some((size, MAGIC)) = tail.split_first_chunk() else { return Err(cut_short()) };
    let size = u32::from_le_bytes(*size) as usize;
    let start = end.checked_sub(size as u64).ok_or_else(|| damaged("its footer has no start"))?;
    if size > PARQUET_FOOTER_BYTES {
        fail!(
            "its footer has {size} bytes, and the limit is {} MiB; have it written with larger \
             row groups, or as several files",
            PARQUET_FOOTER_BYTES >> 20
        );
    }
    let footer = file.read_range(start, size)?;
    if depth(&footer).map_err(damaged)? > PARQUET_DEPTH {
        fail!("its columns are nested more than {PARQUET_DEPTH} levels deep, which is the limit");
    }
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let metadata =
        decode(|| ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options)))?;
    let add = |sum: i64, rows: i64| sum.checked_add(rows).filter(|_| rows >= 0);
    let rows = metadata.row_groups().iter().map(|it| it.num_rows()).try_fold(0, add);
    if rows != Some(metadata.file_metadata().num_rows()) {
        return Err(damaged("its row groups do not add up to its number of rows"));
    }
    Ok(metadata)
}

fn cut_short() -> Fault {
    Fault::fatal("the file has no footer, so it is cut short or still being written")
}

/// How deeply the schema nests. It is a list in which each group is followed by its children.
fn depth(footer: &[u8]) -> Result<usize> {
    let mut deepest = 0;
    Thrift::new(footer).fields(|thrift, field| {
        if field.id != SCHEMA {
            return thrift.skip(field);
        }
        // For each open group, how many children have yet to come.
        let mut open: Vec<u64> = Vec::new();
        for _ in 0..thrift.list()?.0 {
            while open.pop_if(|left| *left == 0).is_some() {}
            deepest = deepest.max(open.len());
            open.last_mut().into_iter().for_each(|left| *left -= 1);
            let mut children = 0;
            thrift.fields(|thrift, field| match field.id {
                CHILDREN => thrift.size(field).map(|count| children = count),
                _ => thrift.skip(field),
            })?;
            open.push(children);
        }
        Ok(())
    })?;
    Ok(deepest)
}
