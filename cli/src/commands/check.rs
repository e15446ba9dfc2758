use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rowcall_client::job::{artifact_kind, skeleton};
use rowcall_client::{Client, DefinitionFiles, Error};
use rowcall_common::Text;
use rowcall_config::Settings;
use rowcall_controller::plan::job::ArtifactUse;
use rowcall_store::Database;
use rowcall_taskserver::{Registry, TaskServer};

use crate::arguments::Global;
use crate::terminal::{columns, count, inline, note_inline, print, print_line};

pub async fn check_project(client: &Client, registry: Registry) -> Result<()> {
    let (tasks, faults) = load_tasks(&client.settings, registry);
    if client.has_only_broker() {
        ensure!(faults.is_empty(), Error::faults(faults));
        return print_line(
            "The settings and task definitions are sound. With no database, no map was checked.",
        );
    }
    let maps = client.check_stored(&tasks, faults, note_inline).await?;
    let (tasks, maps) = (count(tasks.len(), "task definition"), count(maps, "stored map"));
    print_line(format!("No faults in the settings, {tasks} and {maps}."))
}

pub async fn check_files(global: &Global, paths: &[PathBuf], registry: Registry) -> Result<()> {
    let (config, url) = (global.config.as_deref(), global.database.as_deref());
    rowcall_client::check_files(config, url, paths, |it| load_tasks(it, registry), note_inline)
        .await?;
    print_line(format!("No faults in {}.", count(paths.len(), "file")))
}

/// Returns the names that a task server with these settings defines, and its faults.
fn load_tasks(settings: &Settings, registry: Registry) -> (Vec<Text>, Vec<String>) {
    let mut faults = Vec::new();
    // It is no fault of the file if the broker's URL needs a secret that is not at hand.
    if settings.broker.url().is_none_or(|url| url.read().is_ok()) {
        faults.extend(crate::servers::broker::transport(settings).err().map(|it| it.to_string()));
    }
    let server = Database::new(&settings.database, settings.lease.0)
        .map_err(Error::from)
        .and_then(|it| TaskServer::new(Arc::new(it), settings, registry).map_err(Error::faults))
        .map_err(|error| faults.extend(error.into_faults()));
    (server.iter().flat_map(|it| it.names()).map(Text::from).collect(), faults)
}

/// Prints the artifacts that the files' jobs need: as a list, or as definitions to fill in.
pub fn print_artifacts(paths: &[PathBuf], as_skeleton: bool) -> Result<()> {
    let needs = DefinitionFiles::read(paths)?.artifacts()?;
    if as_skeleton {
        return print(&skeleton(&needs));
    }
    let row = |need: &ArtifactUse| {
        let properties: Vec<_> = need.properties.iter().map(|(name, _)| name.as_str()).collect();
        [&*artifact_kind(need), &need.name, &properties.join(", ")].map(|it| inline(it).into())
    };
    print_line(columns(&needs.iter().map(row).collect::<Vec<_>>()).join("\n"))
}
