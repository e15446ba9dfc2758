use anyhow::Result;
use rowcall_client::Client;
use rowcall_schema::VERSION;

use crate::arguments::MigrateArgs;
use crate::terminal::{inline, note_inline, print, print_line};

pub async fn migrate(client: &Client, options: &MigrateArgs) -> Result<()> {
    let database = &client.database;
    match (&options.source, options.print) {
        (None, true) => print(&client.migration_script(note_inline).await?),
        (None, false) => {
            // A broken stdout must not interrupt the upgrade. The next line reports it.
            let found = client.migrate(|line| _ = print_line(line)).await?;
            print_line(match found {
                0 => format!("Created Rowcall's tables in {database}."),
                VERSION => format!("The tables in {database} are up to date."),
                older => format!("Upgraded {database} from version {older} to {VERSION}."),
            })?;
            client.changed_maps(found).await?.into_iter().try_for_each(print_line)
        }
        (Some(source), true) => print(&client.source_migration_script(source)?),
        (Some(source), false) => {
            client.migrate_source(source).await?;
            print_line(format!(
                "The source {} has its tables bt_marks and bt_skips.",
                inline(source)
            ))
        }
    }
}
