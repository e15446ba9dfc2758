//! The server sorts long values by their first `max_sort_length` bytes, but compares them whole. A
//! page by such a key could end beyond rows that it lacks.
//!
//! A key that fits that length is in its right place among all others. So a page is sound if its
//! own keys fit, and is otherwise read again with a greater length.

use std::sync::atomic::Ordering::Relaxed;

use rowcall_record::{Kind, Row};

use crate::error::{Error, Result};
use crate::query::Query;

/// The most that a collation makes of one byte of UTF-8.
const SORT_BYTES_PER_BYTE: usize = 16;

/// What the servers' default length covers, and what their greatest does.
const SHORT_KEY: usize = 1024 / SORT_BYTES_PER_BYTE;
const LONGEST_KEY: usize = (8 << 20) / SORT_BYTES_PER_BYTE;

pub(super) const RESTORE: &str = "SET max_sort_length = DEFAULT, sort_buffer_size = DEFAULT";

fn covered(query: &Query) -> usize {
    query.sorted_key_bytes.load(Relaxed).max(SHORT_KEY)
}

/// A statement after which the query's keys are sorted whole, as far as they are known.
pub(super) fn prepare(query: &Query) -> String {
    let length = covered(query) * SORT_BYTES_PER_BYTE;
    // The server refuses to sort in a buffer that holds fewer than 15 keys.
    let buffer = 20 * length * query.key.len();
    format!(
        "SET max_sort_length = CAST(GREATEST(@@max_sort_length, {length}) AS UNSIGNED), \
         sort_buffer_size = CAST(GREATEST(@@sort_buffer_size, {buffer}) AS UNSIGNED)"
    )
}

/// Whether the rows' keys were sorted whole. If not, they will be at the next read.
pub(super) fn was_whole(query: &Query, rows: &[Row]) -> Result<bool> {
    let keys = rows.iter().flat_map(|row| query.key.iter().map(|at| row.get(*at)));
    let longest = keys.filter(|it| it.kind != Kind::Number).map(|it| it.text.len()).max();
    match longest.unwrap_or(0) {
        longest if longest <= covered(query) => Ok(true),
        longest if longest > LONGEST_KEY => Err(Error::Unfit(format!(
            "a key has {longest} bytes, more than the server can sort; give the reader a shorter key"
        ))),
        longest => {
            query.sorted_key_bytes.store(longest.next_power_of_two(), Relaxed);
            Ok(false)
        }
    }
}
