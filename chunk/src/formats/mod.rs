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
use crate::files::{Decoder, Encoder, FileReader, LocatedFile, PathTemplate, ReadOptions};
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

type Opened = Result<Box<dyn PartitionedReader>>;
type Open = dyn Fn(Vec<LocatedFile>, &Params, &CancellationToken) -> Opened + Send + Sync;

/// Makes a reader for a task with these parameters and this stop signal.
pub struct FileReaderPlan {
    pub path: PathTemplate,
    open: Box<Open>,
}

impl FileReaderPlan {
    fn new(
        path: PathTemplate,
        open: impl Fn(Vec<LocatedFile>, &Params, &CancellationToken) -> Opened + Send + Sync + 'static,
    ) -> Self {
        Self { path, open: Box::new(open) }
    }

    pub fn find(&self, params: &Params, end: &CancellationToken) -> Result<Vec<LocatedFile>> {
        self.path.until(end).find(params).map_err(Fault::fatal)
    }

    pub fn open(
        &self,
        files: Vec<LocatedFile>,
        params: &Params,
        end: &CancellationToken,
    ) -> Opened {
        (self.open)(files, params, end)
    }

    /// A reader of the files that match now.
    pub fn make(&self, params: &Params, end: &CancellationToken) -> Opened {
        self.open(self.find(params, end)?, params, end)
    }
}

fn decoding(
    path: PathTemplate,
    decoder: impl Decoder + Sync,
    options: ReadOptions,
) -> FileReaderPlan {
    FileReaderPlan::new(path, move |files, _, end| {
        Ok(Box::new(FileReader::new(files, decoder.clone(), options.clone(), end.clone())?))
    })
}

fn by_rows(
    path: PathTemplate,
    decoder: impl RowDecoder + Sync,
    options: RowOptions,
) -> FileReaderPlan {
    FileReaderPlan::new(path, move |files, _, end| {
        Ok(Box::new(RowReader::new(&files, decoder.clone(), options.clone(), end.clone())?))
    })
}
