//! Maps, schedules and calendars: reading them from files, and checking, storing and exporting them.

mod calendar_csv;
mod change;
mod check;
mod files;

use std::path::Path;

pub(crate) use change::{Change, Mode};
pub use check::check_files;
pub use files::{DefinitionFiles, choose_map};
use rowcall_common::Params;
use rowcall_common::definitions::{Catalog, Definitions, MapType};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::{Document, map_file};
use rowcall_controller::plan::{self, Plan};
use rowcall_store::Store;

use crate::upgrade::undone_rewrites;
use crate::{Client, Error, Result};

impl Client {
    /// Stores the files' definitions in one transaction, and returns whether that changed anything.
    pub async fn apply(&self, files: &DefinitionFiles, note: impl Fn(String)) -> Result<bool> {
        let mut store = self.open_or_create(&note).await?;
        let seen = store.catalog().await?;
        let notes =
            undone_rewrites(&files.definitions().schedules, Some(&seen.definitions.schedules));
        let changed = Change::new(files, Mode::Apply, seen)?.commit(&mut store).await?;
        notes.into_iter().for_each(note);
        Ok(changed)
    }

    /// Stores a file of job XML as a draft if its job accepts the parameters, and returns its name.
    pub(crate) async fn store_job(
        &self,
        store: &mut Store,
        file: &Path,
        params: &Params,
    ) -> Result<String> {
        let files = DefinitionFiles::read(&[file.to_owned()])?;
        let no_job = || Error::Usage(format!("{} is no job XML", file.display()));
        let name = files.jobs.first().ok_or_else(no_job)?.job.id().to_owned();
        let change = Change::new(&files, Mode::Draft { replace: false }, store.catalog().await?)?;
        change.check_job_params(params, &self.settings)?;
        params.validate().map_err(|error| Error::other("the parameters are faulty", error))?;
        change.commit(store).await.map(|_| name)
    }

    /// Compiles a map as it is stored now.
    pub async fn stored_plan(&self, store: &mut Store, map: &str) -> Result<Plan> {
        match plan::load(store, map).await? {
            Ok(plan) => Ok(plan),
            Err(faults) if store.has_map(map).await? => Err(Error::faults(faults)),
            Err(_) => Err(no_such_map(store, map).await),
        }
    }
}

/// Returns a stored map as the file that would make it.
pub async fn export(store: &mut Store, map: &str) -> Result<String> {
    let text = exporter(&store.all_definitions().await?)(map);
    match text {
        Some(text) => Ok(text),
        None => Err(no_such_map(store, map).await),
    }
}

pub async fn no_such_map(store: &mut Store, map: &str) -> Error {
    let suggestion = did_you_mean(map, store.map_ids().await.unwrap_or_default());
    let help =
        if suggestion.is_empty() { "; store one with `rowcall apply FILE`" } else { &suggestion };
    Error::NotFound(format!("there is no map {} in {}{help}", quoted(map), store.database()))
}

/// Stores an edited file in tables that held `seen`, and returns whether that changed anything. An
/// edit that `is_outdated` is accepted only if it changes nothing, as when it is sent again.
pub async fn apply_edit(
    store: &mut Store,
    file: &Document,
    seen: Catalog,
    is_outdated: bool,
) -> Result<bool> {
    let files = DefinitionFiles::of(file);
    let change = Change::new(&files, Mode::Edit, seen);
    if is_outdated && change.as_ref().ok().is_none_or(Change::is_edit) {
        return Err(Error::Outdated);
    }
    change?.commit(store).await
}

/// Returns a function that writes a stored map as the file that would make it, without passwords.
pub fn exporter(stored: &Definitions) -> impl Fn(&str) -> Option<String> {
    let exporter = map_file::Exporter::new(stored);
    move |map| {
        exporter.row(map).map(|row| match MapType::of(&row.kind) {
            MapType::Jsl | MapType::Xjcl => plan::job::Redacted::new(&row.document).text,
            MapType::Tree | MapType::Layers => exporter.file(row),
        })
    }
}
