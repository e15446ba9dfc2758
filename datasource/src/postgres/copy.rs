//! Rows in the formats of PostgreSQL's COPY. The binary one spares the server a third of its work.

use rowcall_connection::BINARY_COPY_HEADER;
use rowcall_record::{Kind, Row};

use super::binary::BinaryType;

/// Returns the name of a format and the rows in it. That is binary if all types and values allow.
pub(super) fn encode(rows: &[&Row], types: Option<&[BinaryType]>) -> (&'static str, Vec<u8>) {
    match types.and_then(|types| binary(rows, types)) {
        Some(data) => ("binary", data),
        None => ("text", text(rows)),
    }
}

fn binary(rows: &[&Row], types: &[BinaryType]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(rows.len() * types.len() * 16);
    out.extend_from_slice(BINARY_COPY_HEADER);
    for row in rows {
        out.extend((types.len() as i16).to_be_bytes());
        for (value, binary) in row.iter().zip(types) {
            binary.push(value, &mut out)?;
        }
    }
    out.extend((-1_i16).to_be_bytes());
    Some(out)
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
