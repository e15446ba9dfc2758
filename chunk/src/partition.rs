//! How a reader divides its input among several tasks.

use crate::{Position, Reader, Result};

/// A reader that can divide its input. Only the reader understands a partition, which may be a
/// range of bytes, of keys or of anything else.
pub trait PartitionedReader: Reader {
    /// Describes up to `count` partitions, so that each record lies in exactly one.
    fn partition(&mut self, count: u64) -> Result<Vec<Position>>;

    /// Limits the reader to one of those partitions, before it is opened.
    fn restrict(&mut self, partition: &Position) -> Result<()>;
}
