//! `rowcall skipped`.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use rowcall_chunk::files::Encoding;
use rowcall_client::{Client, Error, SkippedCursor, inspect};
use rowcall_common::path;
use rowcall_datasource::{Skipped as SkippedRecord, SkippedRow};
use rowcall_record::FileForm;

use crate::arguments::SkippedArgs;
use crate::terminal::{self, block, count, inline, note, print_line};

const PAGE_ROWS: usize = 200;

pub async fn skipped(client: &Client, options: &SkippedArgs) -> Result<()> {
    let at =
        options.path.as_deref().map_or(Ok(Vec::new()), path::parse_typed).map_err(Error::Usage)?;
    let mut store = client.open().await?;
    let Some(sources) = store.event_sources(&options.eventid).await? else {
        bail!(inspect::no_such_event(&mut store, &options.eventid).await);
    };
    let records = client.skipped_records(&sources);
    let (mut cursor, mut total, mut form) = (Some(SkippedCursor::default()), 0, None);
    while let Some(from) = cursor.filter(|_| !terminal::reader_has_left()) {
        let found = records.page(from, PAGE_ROWS).await?;
        for row in found.items.iter().filter(|row| path::covers(&at, &row.path)) {
            total += 1;
            if options.records && !std::io::stdout().is_terminal() {
                terminal::print_bytes(&as_in_file(&row.skipped, &mut form))?;
            } else {
                print_line(describe(row, options)?)?;
            }
        }
        cursor = found.next;
    }
    form.map_or(Ok(()), |last| terminal::print_bytes(&encoded(last.foot.clone(), &last)))?;
    note(format!("{} skipped.", count(total, "record")));
    Ok(())
}

/// Returns the record's bytes. Unless the `last` file had the same form, that file's foot and this
/// one's head come first.
fn as_in_file(skipped: &SkippedRecord, last: &mut Option<FileForm>) -> Vec<u8> {
    let (form, mut bytes, mut text) = (&skipped.form, Vec::new(), String::new());
    if last.as_ref() != Some(form) {
        if let Some(before) = last.replace(form.clone()) {
            bytes = encoded(before.foot.clone(), &before);
            note(format!(
                "{} begins otherwise than the file before; split the output there.",
                skipped.file
            ));
        }
        // UTF-16 comes out as UTF-8, and a reader trusts a BOM more than its setting.
        text.extend(encoding(form).is_utf16().then_some('\u{feff}'));
        text += &form.head;
    }
    text += &skipped.record;
    text.extend((!form.has_blocks).then_some('\n'));
    bytes.extend(encoded(text, form));
    bytes
}

fn encoding(form: &FileForm) -> Encoding {
    Encoding::for_label(&form.encoding).unwrap_or(Encoding::UTF_8)
}

fn encoded(text: String, form: &FileForm) -> Vec<u8> {
    match form.encoding == FileForm::HEX {
        // A record that was cut to the limit stays as it was stored.
        true => hex::decode(&text).unwrap_or_else(|_| text.into_bytes()),
        false => encoding(form).encode_lossy(&text).into_owned(),
    }
}

fn describe(row: &SkippedRow, options: &SkippedArgs) -> Result<String> {
    let skipped = &row.skipped;
    Ok(if options.format.json {
        serde_json::to_string(row)?
    } else if options.records {
        block(&skipped.record)
    } else {
        let heading = format!("{}: {}: {}", row.path, skipped.label(), skipped.cause);
        format!("{}\n  | {}", inline(&heading), inline(skipped.record.trim_end()))
    })
}
