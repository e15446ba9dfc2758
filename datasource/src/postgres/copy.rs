//! Rows in the formats of PostgreSQL's COPY. The binary one spares the server a third of its work.

use rowcall_connection::{BINARY_COPY_HEADER, Request, copy_statement};
use rowcall_record::{Kind, Row};
use sqlx::PgConnection;

use super::binary::{self, BinaryType};
use crate::table::Insert;

const BINARY_TRAILER: [u8; 2] = (-1_i16).to_be_bytes();

/// The cost of setting up a COPY's buffer grows with the square of its rows. On PostgreSQL 15,
/// 1,000 rows take the server 0.55 ms in eight COPYs, 1.25 ms in one, and 0.7 ms without a buffer.
const ROWS_PER_PART: usize = 125;

/// All rows in one request. They go in several statements where nothing can tell.
pub(super) fn request(insert: Insert<'_>, rows: &[&Row]) -> Request {
    let (target, types) = (insert.target(), binary::types_of(insert));
    let encode = |rows: &[&Row]| {
        let mut data = Vec::with_capacity(rows.len() * insert.columns.len() * 16);
        data.extend(BINARY_COPY_HEADER);
        if types.as_ref().and_then(|types| push_binary(rows, types, &mut data)).is_none() {
            return (copy_statement(&target, "text", rows.len()), text(rows));
        }
        data.extend(BINARY_TRAILER);
        (copy_statement(&target, "binary", rows.len()), data)
    };
    let size = if insert.table.is_without_triggers { ROWS_PER_PART } else { usize::MAX };
    let (statements, data): (Vec<_>, Vec<_>) = rows.chunks(size).map(encode).unzip();
    let mut request = Request::query(&statements.join("; "));
    data.into_iter().for_each(|data| request.push_copy(&data));
    request
}

/// Sends the rows as they are encoded: in binary as far as the types and values allow, and the rest
/// as text. Returns how many the server has kept.
pub(super) async fn stream(
    connection: &mut PgConnection,
    insert: Insert<'_>,
    mut rows: &[&Row],
) -> sqlx::Result<u64> {
    let (target, count, mut kept) = (insert.target(), rows.len(), 0);
    let sql = |format| copy_statement(&target, format, count);
    if let Some(types) = binary::types_of(insert) {
        let mut copy = connection.copy_in_raw(&sql("binary")).await?;
        let mut data = BINARY_COPY_HEADER.to_vec();
        for some in rows.chunks(ROWS_PER_PART) {
            let before = data.len();
            if push_binary(some, &types, &mut data).is_none() {
                data.truncate(before);
                break;
            }
            rows = &rows[some.len()..];
            if !rows.is_empty() {
                copy.send(data.as_slice()).await?;
                data.clear();
            }
        }
        data.extend(BINARY_TRAILER);
        copy.send(data).await?;
        kept += copy.finish().await?;
    }
    if !rows.is_empty() {
        let mut copy = connection.copy_in_raw(&sql("text")).await?;
        copy.send(text(rows)).await?;
        kept += copy.finish().await?;
    }
    Ok(kept)
}

/// Gives `None` if a value does not fit the binary form, so that the server must parse its text.
fn push_binary(rows: &[&Row], types: &[BinaryType], out: &mut Vec<u8>) -> Option<()> {
    for row in rows {
        out.extend((types.len() as i16).to_be_bytes());
        for (value, binary) in row.iter().zip(types) {
            binary.push(value, out)?;
        }
    }
    Some(())
}

fn text(rows: &[&Row]) -> Vec<u8> {
    let mut out = Vec::new();
    for row in rows {
        for value in row.iter() {
            if value.kind == Kind::Null {
                out.extend(b"\\N");
            }
            for byte in value.text.bytes() {
                match byte {
                    b'\\' => out.extend(b"\\\\"),
                    b'\t' => out.extend(b"\\t"),
                    b'\n' => out.extend(b"\\n"),
                    b'\r' => out.extend(b"\\r"),
                    _ => out.push(byte),
                }
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    out
}
