//! What an upgrade says about the stored maps whose meaning it changes.

use anyhow::{Context, Result};
use rowcall_controller::plan::changed_maps;
use rowcall_store::Database;

use crate::terminal::inline;

/// The schema of the release whose rules have changed since.
const FIRST_VERSION: usize = 1;

/// Of each map, this many steps or lines are named.
const PLACES: usize = 10;

/// The lines to show with an upgrade from this version of the schema. Often there are none.
pub async fn report(database: &Database, from: usize) -> Result<Vec<String>> {
    if from != FIRST_VERSION {
        return Ok(Vec::new());
    }
    let unread = "the maps cannot be read, to list those whose meaning the upgrade changes";
    let changes = changed_maps(&database.store().all_definitions().await.context(unread)?);
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let mut lines = vec![
        "New events of these maps, and of any that use them as sub-maps, may run differently."
            .to_owned(),
    ];
    for (change, maps) in changes {
        lines.push(format!("  {}:", change.describe()));
        for (map, places) in maps {
            let (named, more) = places.split_at(places.len().min(PLACES));
            let more = (!more.is_empty()).then(|| format!(" and {} more", more.len()));
            let line = format!("{map}: {}{}", named.join(", "), more.unwrap_or_default());
            lines.push(format!("    {}", inline(&line)));
        }
    }
    Ok(lines)
}
