//! JSON Lines: one object a line.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowcall_store::chunk::Row;

use super::files::Format;
use super::input::{Input, is_blank};
use crate::chunk::{Record, Result, json};
use rowcall_record::{Origin, Shape};

/// How much of a file's head shows which keys its objects have.
const SAMPLE_LINES: u64 = 1000;
const SAMPLE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct JsonLines {
    /// Keys that the head of a file need not show.
    optional: Vec<String>,
    /// That of the last record, which the next most likely has too.
    shape: Arc<Shape>,
}

impl JsonLines {
    pub fn new(optional: Vec<String>) -> Self {
        Self { optional, shape: Arc::default() }
    }
}

/// Files that were joined keep their byte order marks.
fn object(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim()
}

impl Format for JsonLines {
    fn survey(&mut self, head: &mut Input, mut origin: Origin) -> Result<(u64, u64)> {
        let start = (head.offset, head.line);
        let mut keys: BTreeSet<_> = self.optional.iter().cloned().collect();
        let (mut line, mut shape, mut row) = (String::new(), Arc::default(), Row::default());
        // The reader meets any fault when it gets there.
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

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }
}
