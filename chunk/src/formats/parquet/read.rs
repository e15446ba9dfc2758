//! Reads Parquet, a batch of rows at a time.

use std::convert::Infallible;
use std::sync::Arc;

use parquet::file::metadata::ParquetMetaData;
use rowcall_common::text::quoted;
use rowcall_record::names::{find, hint};
use rowcall_record::{Fault, Kind, Origin, Record, Result, Shape, fail, field_and_value};

use super::columns::{self, Column, Meaning};
use super::footer;
use super::pages::{CheckedPages, PageMemory};
use crate::config::{Names, PartTable, PlanContext, reader_config};
use crate::files::{RowDecoder, RowOptions, Rows, SeekableFile};
use crate::formats::{FileReaderPlan, by_rows};

/// A batch has so many rows, or fewer if they would take more bytes. Its text keeps pages in memory.
const BATCH_ROWS: u64 = 1024;
const BATCH_BYTES: u64 = 1 << 20;

reader_config!(ParquetReaderConfig { path: String, fields: Option<Names>, });

pub(crate) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let config: ParquetReaderConfig = context.parse(table)?;
    let options = RowOptions { notation: config.notation()?, skip_last: Some(0) };
    let fields = config.fields.map(Vec::from);
    if fields.as_ref().is_some_and(Vec::is_empty) {
        fail!("fields must name at least one column");
    }
    Ok(by_rows(context.path(&config.path), ParquetDecoder { fields, first: None }, options))
}

#[derive(Clone)]
struct ParquetDecoder {
    fields: Option<Vec<String>>,
    /// The name and the columns of the first file that was opened.
    first: Option<(String, Vec<String>)>,
}

impl RowDecoder for ParquetDecoder {
    type Rows = ParquetRows;

    fn open(&mut self, file: SeekableFile, origin: Origin) -> Result<ParquetRows> {
        let name = file.name().to_owned();
        let rows = ParquetRows::new(file, self.fields.as_deref(), origin);
        let rows = rows.map_err(|fault| fault.at(&name))?;
        let own = (name, rows.fields());
        let first = self.first.get_or_insert_with(|| own.clone());
        for (one, other) in [(&own, &*first), (&*first, &own)] {
            if let Some(column) = one.1.iter().find(|it| find(&other.1, it).is_none()) {
                fail!(
                    "{} has no column {}, which {} has; list the columns that all files have in \
                     the reader's fields",
                    other.0,
                    quoted(column),
                    one.0
                );
            }
        }
        Ok(rows)
    }
}

struct ParquetRows {
    file: SeekableFile,
    metadata: ParquetMetaData,
    shape: Arc<Shape>,
    /// For each field, its index among the file's leaf columns, and its meaning.
    leaves: Vec<(usize, Meaning)>,
    /// The number of row groups that have been begun, and the columns of the last.
    groups: usize,
    columns: Vec<Box<dyn Column>>,
    /// The rows of that group that have yet to be decoded, and how many to decode at once.
    group_rows: u64,
    batch_size: u64,
    /// The rows of the batch that have yet to be read.
    batch: std::ops::Range<usize>,
    read: u64,
}

impl ParquetRows {
    fn new(file: SeekableFile, fields: Option<&[String]>, mut origin: Origin) -> Result<Self> {
        let metadata = footer::read(&file)?;
        let (about, groups) = (metadata.file_metadata(), metadata.row_groups());
        let schema = about.schema_descr();
        let roots = schema.root_schema().get_fields();
        let all: Vec<_> = roots.iter().map(|it| it.name().to_owned()).collect();
        let mut flat = vec![None; all.len()];
        for (leaf, column) in schema.columns().iter().enumerate() {
            let root = schema.get_column_root_idx(leaf);
            flat[root] =
                (roots[root].is_primitive() && column.max_rep_level() == 0).then_some(leaf);
        }
        let chosen = choose(&all, fields)?;
        refuse_nested(chosen.iter().map(|root| (&all[*root], flat[*root].is_some())))?;

        // Spark stores instants in the legacy type, and other programs store local times.
        let mut keys = about.key_value_metadata().into_iter().flatten();
        let is_sparks = keys.any(|it| it.key.starts_with("org.apache.spark."));
        let legacy_kind = if is_sparks { Kind::Instant } else { Kind::Timestamp };
        let with_meaning = |leaf: usize| {
            let column = schema.column(leaf);
            let meaning = Meaning::of(&column, legacy_kind);
            Ok((leaf, meaning.map_err(|it| it.at(format!("column {}", quoted(column.name()))))?))
        };
        let leaves = chosen.iter().filter_map(|root| flat[*root]).map(with_meaning);
        let leaves = leaves.collect::<Result<Vec<_>>>()?;

        origin.detected.push(("rows", about.num_rows().to_string()));
        origin.detected.push(("row groups", groups.len().to_string()));
        origin.detected.extend(about.created_by().map(|it| ("written by", it.to_owned())));
        let shape = Shape {
            names: chosen.iter().map(|root| all[*root].clone()).collect(),
            types: leaves.iter().map(|(_, meaning)| Some(meaning.column_type())).collect(),
            origin: Arc::new(origin),
            ..Shape::default()
        };
        let (groups, columns, group_rows, batch_size, batch, read) = Default::default();
        let shape = Arc::new(shape);
        Ok(Self {
            file,
            metadata,
            shape,
            leaves,
            groups,
            columns,
            group_rows,
            batch_size,
            batch,
            read,
        })
    }

    fn locate(&self, fault: Fault, field: usize) -> Fault {
        let (file, column) = (self.file.name(), quoted(&self.shape.names[field]));
        fault.at(format!("{file}, row group {}, column {column}", self.groups))
    }

    /// Returns `false` after the last row group.
    fn begin_group(&mut self) -> Result<bool> {
        self.columns.clear();
        let Some(group) = self.metadata.row_groups().get(self.groups) else { return Ok(false) };
        self.groups += 1;
        self.group_rows = group.num_rows().unsigned_abs();
        let (memory, mut bytes) = (PageMemory::default(), 0_u64);
        for (field, &(leaf, meaning)) in self.leaves.iter().enumerate() {
            let chunk = group.column(leaf);
            let pages = CheckedPages::new(&self.file, chunk, self.group_rows, &memory);
            let pages = pages.map_err(|fault| self.locate(fault, field))?;
            self.columns.push(columns::open(chunk.column_descr_ptr(), pages, meaning));
            bytes = bytes.saturating_add(chunk.uncompressed_size().unsigned_abs());
        }
        let row_bytes = (bytes / self.group_rows.max(1)).max(self.columns.len() as u64 * 8);
        self.batch_size = (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS);
        Ok(true)
    }

    /// Decodes up to `most` rows, or returns `false` at the file's end.
    fn next_batch(&mut self, most: u64) -> Result<bool> {
        while self.group_rows == 0 {
            if !self.begin_group()? {
                return Ok(false);
            }
        }
        let rows = self.group_rows.min(self.batch_size).min(most);
        for field in 0..self.columns.len() {
            self.columns[field].next_batch(rows as usize).map_err(|it| self.locate(it, field))?;
        }
        self.group_rows -= rows;
        self.batch = 0..rows as usize;
        Ok(true)
    }
}

/// The indexes of the columns to read.
fn choose(all: &[String], fields: Option<&[String]>) -> Result<Vec<usize>> {
    let index = |name: &String| match find(all, name) {
        Some(index) => Ok(index),
        None => fail!("there is no column {}{}", quoted(name), hint(name, all)),
    };
    let chosen = match fields {
        Some(fields) => fields.iter().map(index).collect::<Result<_>>()?,
        None if all.is_empty() => fail!("the file has no columns"),
        None => Vec::from_iter(0..all.len()),
    };
    let mut seen = std::collections::HashSet::new();
    match chosen.iter().find(|it| !seen.insert(&all[**it])) {
        Some(twice) => fail!("it would give two fields the name {}", quoted(&all[*twice])),
        None => Ok(chosen),
    }
}

/// Takes each column's name, and whether it is flat.
fn refuse_nested<'a>(columns: impl Iterator<Item = (&'a String, bool)>) -> Result<()> {
    let (flat, nested): (Vec<_>, Vec<_>) = columns.partition(|(_, is_flat)| *is_flat);
    if nested.is_empty() {
        return Ok(());
    }
    let nested: Vec<_> = nested.iter().map(|(name, _)| quoted(name)).collect();
    let flat = toml::Value::Array(flat.iter().map(|(name, _)| name.as_str().into()).collect());
    fail!(
        "only flat columns can be read, and these hold lists, maps or structs: {}; \
         to read the others, give the reader fields = {flat}",
        nested.join(", ")
    )
}

impl Rows for ParquetRows {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if self.batch.is_empty() && !self.next_batch(u64::MAX)? {
            return Ok(false);
        }
        let row = self.batch.start;
        self.batch.start += 1;
        self.read += 1;
        record.line = self.read;
        record.reshape(&self.shape);
        // A bad value stays in its record as text, and the other columns must go on too.
        let mut bad = None;
        for (field, column) in self.columns.iter_mut().enumerate() {
            let Ok(()) = record.row.push_with(|out| {
                Ok::<_, Infallible>(column.spell(row, out).unwrap_or_else(|fault| {
                    bad.get_or_insert((field, fault));
                    Kind::Text
                }))
            });
        }
        bad.map_or(Ok(true), |(field, fault)| {
            Err(fault.at(field_and_value(&self.shape.names[field], record.row.get(field).text)))
        })
    }

    fn skip(&mut self, count: u64) -> Result<bool> {
        let mut groups = self.metadata.row_groups().iter().map(|it| it.num_rows().unsigned_abs());
        while let Some(rows) = groups.next().filter(|rows| self.read + rows <= count) {
            self.groups += 1;
            self.read += rows;
        }
        while self.read < count && self.next_batch(count - self.read)? {
            self.read += std::mem::take(&mut self.batch).len() as u64;
        }
        Ok(self.read == count)
    }

    fn count(&self) -> Option<u64> {
        Some(self.metadata.file_metadata().num_rows().unsigned_abs())
    }

    fn has_text(&self) -> bool {
        self.leaves.iter().any(|(_, meaning)| *meaning == Meaning::Text)
    }

    fn fields(&self) -> Vec<String> {
        self.shape.names.clone()
    }
}
