//! JSON Lines: one object a line.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowcall_record::{Origin, Record, Result, Row, Shape, json};

use super::text::text_reader_config;
use super::{FileReaderPlan, FileWriterPlan, decoding};
use crate::config::{Names, PartTable, PlanContext};
use crate::files::{Decoder, Encoder, Input, is_blank};

/// How much of a file is sampled to learn which keys its objects have.
const SAMPLE_LINES: u64 = 1000;
const SAMPLE_BYTES: u64 = 4 << 20;

text_reader_config!(JsonReaderConfig { optional: Option<Names>, });

pub(super) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let config: JsonReaderConfig = context.parse(table)?;
    let (options, optional) = (config.options()?, config.optional.map_or(Vec::new(), Into::into));
    let decoder = JsonDecoder { optional, shape: Arc::default() };
    Ok(decoding(context.path(&config.path), decoder, options))
}

#[derive(Clone)]
struct JsonDecoder {
    /// Keys that the sample need not have.
    optional: Vec<String>,
    /// The shape of the last record, which the next most likely has too.
    shape: Arc<Shape>,
}

/// Trims a line. It may start with a BOM, if files were concatenated.
fn object(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim()
}

impl Decoder for JsonDecoder {
    fn begin(&mut self, head: &mut Input, mut origin: Origin) -> Result<(u64, u64)> {
        let start = (head.offset, head.line);
        let mut keys: BTreeSet<_> = self.optional.iter().cloned().collect();
        let (mut line, mut shape, mut row) = (String::new(), Arc::default(), Row::default());
        // Any fault is reported when the reader gets there.
        while head.line < start.1 + SAMPLE_LINES
            && head.offset < start.0 + SAMPLE_BYTES
            && head.next_line(&mut line) == Ok(true)
        {
            if json::read(object(&line), &mut shape, &mut row).is_ok() {
                keys.extend(shape.names.iter().cloned());
            }
            line.clear();
        }
        origin.notation.is_json = true;
        self.shape = Shape::sparse(keys.into_iter().collect(), Arc::new(origin));
        Ok(start)
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        while is_blank(&record.raw) {
            record.raw.clear();
            if !input.next_line(&mut record.raw)? {
                return Ok(false);
            }
        }
        record.line = input.line;
        let result = json::read(object(&record.raw), &mut self.shape, &mut record.row);
        record.reshape(&self.shape);
        result.map(|()| true)
    }
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonEncoder {
    path: String,
}

pub(super) fn writer(context: &PlanContext<'_>, table: PartTable) -> Result<FileWriterPlan> {
    let encoder: JsonEncoder = context.parse(table)?;
    Ok((context.path(&encoder.path), Arc::new(encoder)))
}

impl Encoder for JsonEncoder {
    fn has_columns(&self) -> bool {
        false
    }

    fn record(&self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        json::write(columns, row, out);
        out.push(b'\n');
        Ok(())
    }
}
