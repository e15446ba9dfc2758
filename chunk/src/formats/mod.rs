//! The file formats. Each has its reading, its writing and their configs in one file or folder.
//!
//! A format whose files are streams of lines or blocks implements [`Decoder`], and gets checkpoints
//! and partitions from [`FileReader`]. Any other implements [`RowDecoder`], for [`RowReader`].

mod cobol;
mod csv;
mod decimal;
mod field_type;
mod fixed;
mod header;
mod jsonl;
mod layouts;
mod limits;
mod markup;
mod parquet;
#[cfg(test)]
mod tests;
mod text;
mod written_types;
mod xlsx;
mod xml;

use std::sync::Arc;

use rowcall_common::Params;
use tokio_util::sync::CancellationToken;

pub use self::csv::DateTable;
pub(crate) use self::xml::Outline;
use crate::config::{PartTable, PlanContext};
use crate::files::{Decoder, Encoder, FileReader, PathTemplate, ReadOptions};
use crate::files::{RowDecoder, RowOptions, RowReader};
use crate::parts::PartitionedReader;
use crate::{Fault, Result};

/// Each format's `kind`, and the functions that plan its reader and its writer.
pub(crate) const FORMATS: &[Format] = &[
    ("csv", Some(csv::reader), Some(csv::writer)),
    ("tsv", Some(csv::reader), Some(csv::writer)),
    ("fixed", Some(fixed::reader), Some(fixed::writer)),
    ("cobol", Some(cobol::reader), None),
    ("jsonl", Some(jsonl::reader), Some(jsonl::writer)),
    ("parquet", Some(parquet::reader), Some(parquet::writer)),
    ("xlsx", Some(xlsx::reader), Some(xlsx::writer)),
    ("xml", Some(xml::reader), None),
];

type Format = (&'static str, Option<Planner<FileReaderPlan>>, Option<Planner<FileWriterPlan>>);
type Planner<T> = fn(&PlanContext<'_>, PartTable) -> Result<T>;
type FileWriterPlan = (PathTemplate, Arc<dyn Encoder>);

/// Makes a reader for a task with these parameters and this stop signal.
pub type FileReaderPlan =
    Box<dyn Fn(&Params, &CancellationToken) -> Result<Box<dyn PartitionedReader>> + Send + Sync>;

fn decoding(
    path: PathTemplate,
    decoder: impl Decoder + Sync,
    options: ReadOptions,
) -> FileReaderPlan {
    Box::new(move |params, end| {
        let files = path.find(params).map_err(Fault::fatal)?;
        Ok(Box::new(FileReader::new(files, decoder.clone(), options.clone(), end.clone())?))
    })
}

fn by_rows(
    path: PathTemplate,
    decoder: impl RowDecoder + Sync,
    options: RowOptions,
) -> FileReaderPlan {
    Box::new(move |params, end| {
        let files = path.find(params).map_err(Fault::fatal)?;
        Ok(Box::new(RowReader::new(&files, decoder.clone(), options.clone(), end.clone())?))
    })
}
