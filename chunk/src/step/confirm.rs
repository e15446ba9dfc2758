//! Extends a full chunk until a program's answers are known to belong to their records.
//!
//! A program's `null` has no number, so one at a chunk's end may be a stray line, with the true
//! answer still to come. Only a later answer that has the right number rules that out.

use rowcall_common::limits;
use rowcall_record::{Result, fail};

use super::fill::{Chunk, Pipeline};
use super::hooks::{Hooks, Supervisor};
use crate::parts::ItemStatus;

/// The records that were filtered out behind a chunk's usual end. They are only counted, since
/// there may be any number of them.
#[derive(Default)]
pub(crate) struct Dropped {
    pub count: u64,
    /// The index of each item that stayed, and how many records were dropped before it.
    before: Vec<(usize, u64)>,
}

impl Dropped {
    /// How many records were dropped before the chunk's item with this index.
    pub fn before(&self, index: usize) -> u64 {
        let found = self.before.binary_search_by_key(&index, |it| it.0);
        found.map_or(0, |at| self.before[at].1)
    }
}

impl Pipeline {
    /// Reads on until all processors are confirmed. `bytes` is the memory that the chunk takes.
    pub(super) fn confirm(
        &mut self,
        chunk: &mut Chunk,
        mut bytes: usize,
        hooks: &dyn Hooks,
        task: &dyn Supervisor,
    ) -> Result<()> {
        while !self.is_confirmed() {
            if task.should_stop() {
                chunk.is_abandoned = true;
                return Ok(());
            } else if bytes >= 2 * limits::CHUNK_BYTES {
                return too_long(chunk);
            }
            // Single records end the chunk soonest. Strides are faster where few records are kept.
            let is_long = bytes < limits::CHUNK_BYTES && !self.one_by_one;
            let stride = if is_long { 1 + chunk.dropped.count as usize / 256 } else { 1 };
            let first = chunk.len;
            self.advance(chunk, stride.min(self.stride), limits::CHUNK_BYTES)?;
            for index in first..std::mem::replace(&mut chunk.len, first) {
                if chunk.items[index].status == ItemStatus::Filtered && !hooks.writes_filtered() {
                    chunk.dropped.count += 1;
                } else {
                    bytes += chunk.items[index].record.bytes();
                    chunk.dropped.before.push((chunk.len, chunk.dropped.count));
                    chunk.items.swap(index, chunk.len);
                    chunk.len += 1;
                }
            }
        }
        Ok(())
    }
}

fn too_long(chunk: &mut Chunk) -> Result<()> {
    let first_bad = chunk.items().iter().find_map(|item| match &item.status {
        ItemStatus::Bad(fault) => Some(format!("; {}: {fault}", item.record.label())),
        _ => None,
    });
    fail!(
        "the program has answered {} MiB of records with no object, so nothing shows that its \
         answers line up{}",
        limits::CHUNK_BYTES >> 20,
        first_bad.unwrap_or_default()
    )
}
