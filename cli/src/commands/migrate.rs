//! `rowcall migrate`.

use anyhow::Result;
use rowcall_schema::VERSION;
use rowcall_taskserver::Sources;

use crate::arguments::Migrate;
use crate::project::Project;
use crate::terminal::{inline, print, print_line};

pub async fn migrate(project: &Project, options: &Migrate) -> Result<()> {
    let database = &project.database;
    match (&options.source, options.print) {
        (None, true) => print(&rowcall_schema::script(database.dialect(), 0)),
        (None, false) => print_line(match database.migrate().await? {
            0 => format!("Created Rowcall's tables in {database}."),
            VERSION => format!("The tables in {database} are up to date."),
            older => format!("Upgraded {database} from version {older} to {VERSION}."),
        }),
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
