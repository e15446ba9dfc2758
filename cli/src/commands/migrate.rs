//! `rowcall migrate`.

use anyhow::Result;
use rowcall_schema::VERSION;
use rowcall_store::Database;
use rowcall_taskserver::Sources;

use crate::arguments::Migrate;
use crate::project::Project;
use crate::terminal::{inline, note, print, print_line};
use crate::{changed_maps, cron_upgrade};

pub async fn migrate(project: &Project, options: &Migrate) -> Result<()> {
    let database = &project.database;
    if options.source.is_none() && !options.print {
        cron_upgrade::report(&database.rewrite_cron_lines().await?)
            .into_iter()
            .try_for_each(print_line)?;
    }
    match (&options.source, options.print) {
        (None, true) => print(&script(database).await?),
        (None, false) => {
            let found = database.migrate().await?;
            print_line(match found {
                0 => format!("Created Rowcall's tables in {database}."),
                VERSION => format!("The tables in {database} are up to date."),
                older => format!("Upgraded {database} from version {older} to {VERSION}."),
            })?;
            changed_maps::report(database, found).await?.into_iter().try_for_each(print_line)
        }
        (Some(source), true) => {
            print(&rowcall_schema::source_script(Sources::new(&project.settings).dialect(source)?))
        }
        (Some(source), false) => {
            Sources::new(&project.settings).migrate(source).await?;
            print_line(format!(
                "The source {} has its tables bt_marks and bt_skips.",
                inline(source)
            ))
        }
    }
}

/// The SQL that upgrades this database if it has older tables, and otherwise that for an empty one.
async fn script(database: &Database) -> Result<String> {
    let older = database.older_schema().await.unwrap_or_else(|error| {
        note(inline(&format!(
            "This SQL is for an empty database, and upgrades none, since {database} cannot be read: {error}"
        )));
        None
    });
    let rewrites = if older.is_some() { database.cron_rewrites().await? } else { Vec::new() };
    changed_maps::report(database, older.unwrap_or(0)).await?.into_iter().for_each(note);
    let tables = rowcall_schema::script(database.dialect(), older.unwrap_or(0));
    Ok(cron_upgrade::script(&rewrites) + &tables)
}
