//! `rowcall skipped`.

use std::collections::BTreeSet;
use std::io::IsTerminal;

use anyhow::{Context, Result};
use encoding_rs::{Encoding, UTF_8};
use rowcall_common::path;
use rowcall_common::text::quoted;
use rowcall_controller::inspect::wire::SkippedPlace;
use rowcall_store::chunk::{self, FileForm, SkippedRow};
use rowcall_store::{EventMarks, Found};
use rowcall_taskserver::Sources;

use crate::arguments::Skipped;
use crate::project::{Project, Usage, no_such_event};
use crate::terminal::{self, block, count, inline, note, print_line};

const PAGE_ROWS: usize = 200;

pub async fn skipped(project: &Project, options: &Skipped) -> Result<()> {
    let at = options.path.as_deref().map(path::parse_typed).transpose().map_err(Usage)?;
    let mut store = project.open().await?;
    let Some(marks) = store.marks_of(&options.eventid).await? else {
        return Err(no_such_event(&mut store, &options.eventid).await);
    };
    let (sources, at) = (Sources::new(&project.settings), at.unwrap_or_default());
    let (mut place, mut total) = (Some(SkippedPlace::default()), 0);
    let mut form = None;
    while let Some(from) = place.filter(|_| !terminal::reader_has_left()) {
        let found = page(project, &sources, &marks, from, PAGE_ROWS).await?;
        for row in found.items.iter().filter(|row| path::covers(&at, &row.path)) {
            total += 1;
            if options.records && !std::io::stdout().is_terminal() {
                terminal::print_bytes(&as_in_file(&row.skipped, &mut form))?;
            } else {
                print_line(describe(row, options)?)?;
            }
        }
        place = found.next;
    }
    note(format!("{} skipped.", count(total, "record")));
    Ok(())
}

/// The next of the records that an event's tasks skipped, from one source.
pub async fn page(
    project: &Project,
    sources: &Sources,
    marks: &EventMarks,
    from: SkippedPlace,
    limit: usize,
) -> Result<Found<SkippedRow, SkippedPlace>> {
    // A task tells which source it used only when it ends.
    let every_source = || project.settings.sources.keys().map(Into::into).collect();
    let names = if marks.has_ended { marks.sources.clone() } else { every_source() };
    let mut asked = BTreeSet::new();
    for (index, name) in names.iter().enumerate() {
        let source = sources.get(name)?;
        if !asked.insert(source.database().to_string()) || index < from.source {
            continue;
        }
        let after = if index == from.source { (&*from.task, from.number) } else { ("", 0) };
        let rows = source.session().await.skipped(&marks.run_key, after, limit).await;
        let items = rows.with_context(|| format!("the source {}", quoted(name)))?;
        if let Some(last) = items.last() {
            let (task, number) = (last.taskkey.clone(), last.skipped.number);
            return Ok(Found { items, next: Some(SkippedPlace { source: index, task, number }) });
        }
    }
    Ok(Found { items: Vec::new(), next: None })
}

/// The record's bytes, behind its file's head unless that is the `last` one given.
fn as_in_file(skipped: &chunk::Skipped, last: &mut Option<FileForm>) -> Vec<u8> {
    let form = &skipped.form;
    let encoding = Encoding::for_label(form.encoding.as_bytes()).unwrap_or(UTF_8);
    let mut text = String::new();
    if last.as_ref() != Some(form) {
        if last.replace(form.clone()).is_some() {
            note(format!(
                "{} begins otherwise than the file before; split the output there.",
                skipped.file
            ));
        }
        // UTF-16 comes out as UTF-8, and a reader believes the mark more than its setting.
        text.extend((encoding.output_encoding() != encoding).then_some('\u{feff}'));
        text += &form.head;
    }
    text += &skipped.record;
    text.extend((!form.has_blocks).then_some('\n'));
    encoding.encode(&text).0.into_owned()
}

fn describe(row: &SkippedRow, options: &Skipped) -> Result<String> {
    let skipped = &row.skipped;
    Ok(if options.format.json {
        serde_json::to_string(row)?
    } else if options.records {
        block(&skipped.record)
    } else {
        let heading = format!("{}: {}: {}", row.path, skipped.place(), skipped.cause);
        format!("{}\n  | {}", inline(&heading), inline(skipped.record.trim_end()))
    })
}
