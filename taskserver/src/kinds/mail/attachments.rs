//! The files that go with a mail.

use std::io::Read;

use lettre::message::header::{ContentTransferEncoding, ContentType};
use lettre::message::{Attachment, Body, SinglePart};
use rowcall_common::Params;
use rowcall_location::PathTemplate;

/// A mail is put together in memory, and few servers take a larger one.
const ATTACHED_BYTES: u64 = 25 << 20;

fn content_type(name: &str) -> ContentType {
    let extension = name.rsplit_once('.').map(|it| it.1.to_ascii_lowercase());
    let text = match extension.as_deref() {
        Some("csv") => "text/csv",
        Some("txt" | "log") => "text/plain",
        Some("json") => "application/json",
        Some("xml") => "application/xml",
        Some("pdf") => "application/pdf",
        Some("zip") => "application/zip",
        Some("gz") => "application/gzip",
        Some("xlsx") => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        _ => "application/octet-stream",
    };
    ContentType::parse(text).expect("a valid type")
}

/// Reads the files that the paths match. It blocks.
pub(super) fn read(paths: &[PathTemplate], params: &Params) -> Result<Vec<SinglePart>, String> {
    let (mut parts, mut room) = (Vec::new(), ATTACHED_BYTES);
    for path in paths {
        for file in path.find(params)? {
            let mut bytes = Vec::new();
            let read = file.open(0).and_then(|it| it.take(room + 1).read_to_end(&mut bytes));
            let length = read.map_err(|error| format!("{} cannot be read: {error}", file.name))?;
            room = room.checked_sub(length as u64).ok_or_else(|| {
                let (name, most) = (&file.name, ATTACHED_BYTES >> 20);
                format!("with {name}, the attachments are over {most} MiB; compress them, or send a link")
            })?;
            let name = file.name.rsplit('/').next().unwrap_or_default();
            let name = name.replace(char::is_control, "_");
            // Any other encoding lets a server change the line breaks.
            let body = Body::new_with_encoding(bytes, ContentTransferEncoding::Base64);
            let (body, kind) = (body.expect("Base64 takes any bytes"), content_type(&name));
            parts.push(Attachment::new(name).body(body, kind));
        }
    }
    Ok(parts)
}
