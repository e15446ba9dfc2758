//! `rowcall skipped`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use rowcall_common::text::quoted;
use rowcall_store::chunk::SkippedRow;
use rowcall_taskserver::Sources;

use crate::arguments::Skipped;
use crate::project::{Project, no_such_event};
use crate::terminal::{self, block, count, inline, note, print_line};

pub async fn skipped(project: &Project, options: &Skipped) -> Result<()> {
    let mut store = project.open().await?;
    let Some(marks) = store.marks_of(&options.eventid).await? else {
        return Err(no_such_event(&mut store, &options.eventid).await);
    };
    // A task tells which source it used only when it ends.
    let every_source = || project.settings.sources.keys().map(Into::into).collect();
    let names = if marks.has_ended { marks.sources } else { every_source() };
    let (sources, mut asked, mut total) = (Sources::new(&project.settings), BTreeSet::new(), 0);
    for name in names {
        let source = sources.get(&name)?;
        let is_new = asked.insert(source.database().to_string());
        let (mut session, mut last) = (source.session().await, None);
        while is_new && !terminal::reader_has_left() {
            let page = session.skipped(&marks.run_key, last.as_ref()).await;
            let mut page = page.with_context(|| format!("the source {}", quoted(&name)))?;
            for row in page.iter().filter(|row| is_at(&row.path, options.path.as_deref())) {
                total += 1;
                print_line(describe(row, options)?)?;
            }
            let Some(row) = page.pop() else { break };
            last = Some(row);
        }
    }
    note(format!("{} skipped.", count(total, "record")));
    Ok(())
}

/// Whether the task is the one wanted, or inside it.
fn is_at(path: &str, wanted: Option<&str>) -> bool {
    wanted.is_none_or(|it| {
        path.strip_prefix(it).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '[']))
    })
}

fn describe(row: &SkippedRow, options: &Skipped) -> Result<String> {
    let skipped = &row.skipped;
    Ok(if options.format.json {
        serde_json::to_string(row)?
    } else if options.records && std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        block(&skipped.record)
    } else if options.records {
        skipped.record.clone()
    } else {
        let heading = format!("{}: {}: {}", row.path, skipped.place(), skipped.cause);
        format!("{}\n  | {}", inline(&heading), inline(skipped.record.trim_end()))
    })
}
