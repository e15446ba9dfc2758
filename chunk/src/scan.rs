//! Reads a whole input ahead of its task, to see how its numbers and times are written.

use rowcall_record::convert::{Findings, ValuesSeen};
use tokio_util::sync::CancellationToken;

use crate::session::check_not_ended;
use crate::{Fault, Reader, Record, Result};

/// Reads all records of an open reader, and calls `each` with every one and whether it is good.
pub(crate) fn scan<R: Reader>(
    reader: &mut R,
    end: &CancellationToken,
    mut each: impl FnMut(&R, &Record, bool) -> Result<()>,
) -> Result<Findings> {
    let (mut record, mut values, mut count) = (Record::new(), ValuesSeen::default(), 0_u64);
    loop {
        // Asking for the end takes a lock.
        if count % 256 == 0 {
            check_not_ended(end)?;
        }
        count += 1;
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
}
