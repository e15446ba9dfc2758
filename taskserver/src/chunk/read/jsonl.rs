//! JSON Lines: one object a line.

use std::sync::Arc;

use super::files::Format;
use super::input::{Input, is_blank};
use crate::chunk::record::{Origin, Shape};
use crate::chunk::{Record, Result, json};

#[derive(Default)]
pub(super) struct JsonLines {
    /// That of the last record, which the next most likely has too.
    shape: Arc<Shape>,
}

impl Format for JsonLines {
    fn survey(&mut self, head: &mut Input, origin: Origin) -> Result<(u64, u64)> {
        self.shape = Shape::new(Vec::new(), Origin { sparse: true, ..origin });
        Ok((head.offset, head.line))
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        while is_blank(&record.raw) {
            record.raw.clear();
            if !input.next_line(&mut record.raw)? {
                return Ok(false);
            }
        }
        record.line = input.line;
        // Files that were joined keep their byte order marks.
        let text = record.raw.trim_start_matches('\u{feff}').trim();
        let result = json::read(text, &mut self.shape, &mut record.row);
        record.reshape(&self.shape);
        result.map(|()| true)
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }
}
