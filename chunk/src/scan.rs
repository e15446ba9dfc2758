//! Reads a whole input ahead of its task, to see how its numbers and times are written.

use rowcall_record::convert::{Findings, ValuesSeen};
use rowcall_record::fail;
use tokio_util::sync::CancellationToken;

use crate::{Fault, Reader, Record, Result};

/// Reads all records of an open reader, and calls `each` with every one and whether it is good.
pub(crate) fn scan<R: Reader>(
    reader: &mut R,
    end: &CancellationToken,
    mut each: impl FnMut(&R, &Record, bool) -> Result<()>,
) -> Result<Findings> {
    let (mut record, mut values) = (Record::new(), ValuesSeen::default());
    // Asking for the end takes a lock.
    for _ in (0_u64..).take_while(|count| count % 256 > 0 || !end.is_cancelled()) {
        record.row.clear();
        record.raw.clear();
        record.line += 1;
        match reader.read(&mut record) {
            Ok(false) => return Ok(values.findings()),
            Ok(true) => values.note(&record).and_then(|()| each(reader, &record, true))?,
            Err(Fault::Bad(_)) => each(reader, &record, false)?,
            Err(fault) => return Err(fault),
        }
    }
    fail!("the task was ended")
}
