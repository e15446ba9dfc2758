//! `rowcall apply`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use rowcall_client::{Client, DefinitionFiles};
use rowcall_common::Text;
use rowcall_common::definitions::Definitions;

use crate::terminal::{count, inline, note_inline, print_line};

pub async fn apply(client: &Client, paths: &[PathBuf]) -> Result<()> {
    let files = DefinitionFiles::read(paths)?;
    let changed = client.apply(&files, note_inline).await?;
    let verb = if changed { "Applied" } else { "Nothing to change in" };
    let Definitions { schedules, triggers, days, .. } = files.definitions();
    let calendars: BTreeSet<_> = days.iter().map(|day| day.calendar.as_str()).collect();
    let lists = [
        ("map", files.map_ids().map(Text::as_str).collect::<Vec<_>>()),
        ("schedule", schedules.iter().map(|it| it.scheduleid.as_str()).collect()),
        ("trigger", triggers.iter().map(|it| it.triggerid.as_str()).collect()),
        ("calendar", calendars.iter().copied().collect()),
    ];
    for (noun, ids) in lists.iter().filter(|(_, ids)| !ids.is_empty()) {
        print_line(format!("{verb} {}: {}", count(ids.len(), noun), inline(&ids.join(", "))))?;
    }
    for calendar in calendars {
        let dates = days
            .iter()
            .filter(|it| it.calendar == calendar && it.day.starts_with(char::is_numeric));
        let (working, off): (Vec<_>, Vec<_>) = dates.partition(|it| it.working == "1");
        let (off, working) = (count(off.len(), "holiday"), count(working.len(), "make-up day"));
        print_line(format!("  {}: {off} and {working}", inline(calendar)))?;
    }
    Ok(())
}
