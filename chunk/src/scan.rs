//! Reads a whole input ahead of its task, to see how its numbers are written.

use rowcall_record::convert::{Conflicts, NumbersSeen};
use rowcall_record::fail;
use tokio_util::sync::CancellationToken;

use crate::{Fault, Reader, Record, Result};

/// Opens the reader, reads all records, and calls `each` after every one.
pub(crate) fn scan<R: Reader>(
    reader: &mut R,
    end: &CancellationToken,
    mut each: impl FnMut(&R),
) -> Result<Conflicts> {
    reader.open(None)?;
    let (mut record, mut numbers) = (Record::new(), NumbersSeen::default());
    while !end.is_cancelled() {
        record.row.clear();
        record.raw.clear();
        record.line += 1;
        match reader.read(&mut record) {
            Ok(false) => return Ok(numbers.conflicts()),
            Ok(true) => numbers.note(&record)?,
            Err(Fault::Bad(_)) => {}
            Err(fault) => return Err(fault),
        }
        each(reader);
    }
    fail!("the task was ended")
}
