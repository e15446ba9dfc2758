//! Writes Parquet. Such a file cannot be appended to, and a column's type depends on all its values.
//! So the draft holds the rows, and the file is made from it at the end.
//!
//! The draft is a series of frames, each with its length before it. The first has the types that the
//! input declares for the columns, and each other one the values of a row.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use parquet::basic::Compression;
use rowcall_common::text::quoted;
use rowcall_record::names::{find, hint};
use rowcall_record::profile::{ColumnProfile, LONG_DECIMAL};
use rowcall_record::{ColumnType, DeclaredType, Kind, Result, Row, Shape, Value, fail};
use serde::Deserialize;

use super::compose::ParquetFile;
use crate::config::{PartTable, PlanContext};
use crate::files::Encoder;
use crate::formats::FileWriterPlan;
use crate::processors::column_type;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ParquetWriterConfig {
    path: String,
    fields: Option<Vec<String>>,
    #[serde(default)]
    types: BTreeMap<String, String>,
    #[serde(default)]
    compression: Codec,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Codec {
    #[default]
    Snappy,
    Zstd,
    Gzip,
    None,
}

struct ParquetEncoder {
    fields: Option<Vec<String>>,
    types: Vec<(String, ColumnType)>,
    compression: Compression,
}

pub(crate) fn writer(context: &PlanContext<'_>, table: PartTable) -> Result<FileWriterPlan> {
    let ParquetWriterConfig { path, fields, types, compression } = context.parse(table)?;
    if path.ends_with(".gz") {
        fail!("a Parquet file is compressed inside; take .gz off its name");
    }
    let typed = |(name, declared): (String, String)| match column_type(&declared)? {
        ColumnType::Decimal { size, .. }
            if size.is_none_or(|it| !(it.1.max(1)..=LONG_DECIMAL).contains(&it.0)) =>
        {
            fail!(
                "give {} a size of up to {LONG_DECIMAL} digits, as in decimal(18,2)",
                quoted(&name)
            )
        }
        _ if let Some(fields) = fields.as_ref().filter(|it| find(it, &name).is_none()) => {
            fail!("types has {}, which is not in fields{}", quoted(&name), hint(&name, fields))
        }
        to => Ok((name, to)),
    };
    let types = types.into_iter().map(typed).collect::<Result<_>>()?;
    let compression = match compression {
        Codec::Snappy => Compression::SNAPPY,
        Codec::Zstd => Compression::ZSTD(Default::default()),
        Codec::Gzip => Compression::GZIP(Default::default()),
        Codec::None => Compression::UNCOMPRESSED,
    };
    Ok((context.path(&path), Arc::new(ParquetEncoder { fields, types, compression })))
}

/// Appends the frame whose contents `write` appends.
fn frame(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.extend([0; 4]);
    write(out)?;
    let length = u32::try_from(out.len() - start - 4)?;
    out[start..][..4].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

struct Draft {
    input: BufReader<File>,
    frame: Vec<u8>,
}

impl Draft {
    /// Also returns the declared types. A draft without rows has none.
    fn open(path: &Path) -> Result<(Self, Vec<Option<String>>)> {
        let mut draft = Self { input: BufReader::new(File::open(path)?), frame: Vec::new() };
        let types = if draft.next_frame()? { postcard::from_bytes(&draft.frame)? } else { vec![] };
        Ok((draft, types))
    }

    fn next_frame(&mut self) -> Result<bool> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut length = [0; 4];
        self.input.read_exact(&mut length)?;
        self.frame.resize(u32::from_le_bytes(length) as usize, 0);
        self.input.read_exact(&mut self.frame)?;
        Ok(true)
    }

    /// Gives each value of the next row to `each`, with its column. Returns `false` at the end.
    fn next_row(&mut self, mut each: impl FnMut(usize, Value<'_>) -> Result<()>) -> Result<bool> {
        if !self.next_frame()? {
            return Ok(false);
        }
        let (mut rest, mut column) = (&self.frame[..], 0);
        while !rest.is_empty() {
            let (kind, text): (Kind, &str);
            ((kind, text), rest) = postcard::take_from_bytes(rest)?;
            each(column, Value::new(kind, text))?;
            column += 1;
        }
        Ok(true)
    }
}

impl Encoder for ParquetEncoder {
    fn columns(&self) -> Option<Vec<String>> {
        self.fields.clone()
    }

    fn column_types(&self) -> Vec<(String, ColumnType)> {
        self.types.clone()
    }

    fn first_shape(&self, columns: &[String], shape: &Shape, out: &mut Vec<u8>) -> Result<()> {
        let declared = |name: &String| {
            find(&shape.names, name).and_then(|it| shape.declared(it)).map(ColumnType::declaration)
        };
        let types: Vec<_> = columns.iter().map(declared).collect();
        frame(out, |out| Ok(postcard::to_io(&types, out).map(drop)?))
    }

    fn record(&self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        frame(out, |out| {
            for value in (0..columns.len()).map(|column| row.get(column)) {
                postcard::to_io(&(value.kind, value.text), &mut *out)?;
            }
            Ok(())
        })
    }

    fn is_composed(&self) -> bool {
        true
    }

    fn compose(&self, columns: &[String], draft: &Path, file: &Path) -> Result<()> {
        let stated: Vec<_> = self.types.iter().map(|(name, _)| name.clone()).collect();
        let columns = if columns.is_empty() { &stated } else { columns };
        if columns.is_empty() {
            fail!("there is no record to take the columns from; list them in the writer's fields");
        }
        let mut profiles = vec![ColumnProfile::default(); columns.len()];
        let (mut rows, declared) = Draft::open(draft)?;
        while rows.next_row(|column, value| {
            profiles[column].note(value);
            Ok(())
        })? {}
        let typed = |(column, name): (usize, &String)| {
            let declared = declared.get(column).and_then(Option::as_ref);
            let declared = declared.map(|it| DeclaredType::parse(it).standard());
            let stated = self.types.iter().find(|it| find(columns, &it.0) == Some(column));
            (name.clone(), profiles[column].column_type(stated.map(|it| it.1).or(declared)))
        };
        let columns = columns.iter().enumerate().map(typed).collect();
        let mut file = ParquetFile::new(File::create(file)?, columns, self.compression)?;
        let (mut rows, _) = Draft::open(draft)?;
        while rows.next_row(|column, value| file.push(column, value))? {
            file.end_row()?;
        }
        file.finish()
    }
}
