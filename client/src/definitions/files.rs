//! Reading map files, job XML and calendars, and checking them against the stored definitions.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rowcall_common::Text;
use rowcall_common::definitions::{Definitions, RowKey};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::map_file::{self, MapFiles};
use rowcall_config::{Document, FileError};
use rowcall_controller::plan::job::{ArtifactUse, needs};
use rowcall_controller::plan::{self, Plan};

use super::calendar_csv;
use crate::error::ensure_no_faults;
use crate::job::{JobFile, has_xml_name, is_xml};
use crate::{Error, Result};

/// The definitions in some files, as far as those could be read.
#[derive(Default)]
pub struct DefinitionFiles {
    pub(super) files: MapFiles,
    /// Those of the maps that are job XML.
    pub(super) jobs: Vec<JobFile>,
    faults: Vec<FileError>,
}

/// Returns the id of the map that a person means by an id or a file's name, and the definitions in
/// that file. `chosen` picks one of a file's maps.
pub fn choose_map(name: &str, chosen: Option<&str>) -> Result<(Text, Option<DefinitionFiles>)> {
    let file = Path::new(name);
    let is_toml = file.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
    if is_toml || has_xml_name(file) || (name.contains('/') && file.exists()) {
        let files = DefinitionFiles::read(&[file.to_owned()])?;
        Ok((files.main_map(file, chosen)?, Some(files)))
    } else if chosen.is_some() {
        Err(Error::Usage("--map chooses among the maps of a .toml file".to_owned()))
    } else {
        Ok((name.trim().into(), None))
    }
}

impl DefinitionFiles {
    /// Fails only if nothing could be read, so that a mistyped file name creates no database.
    /// [`Self::applied_to`] reports all other faults.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut read, mut seen) = (Self::default(), HashSet::new());
        for path in paths.iter().filter(|path| seen.insert(*path)) {
            match calendar_csv::standalone(path) {
                Some(calendar) => read.files.calendar_files.push(calendar),
                None => match Document::read(path) {
                    Ok(document) => read.add(&document),
                    Err(fault) => read.faults.push(fault),
                },
            }
        }
        read.read_calendars();
        if *read.definitions() == Definitions::default() {
            ensure_no_faults(&read.faults)?;
        }
        Ok(read)
    }

    /// Parses one document, and opens no file that it names.
    pub fn of(document: &Document) -> Self {
        let mut files = Self::default();
        files.add(document);
        files
    }

    pub fn definitions(&self) -> &Definitions {
        &self.files.definitions
    }

    pub fn map_ids(&self) -> impl Iterator<Item = &Text> {
        self.definitions().maps.iter().map(|map| &map.nodemapid)
    }

    pub(super) fn read_calendars(&mut self) {
        for file in std::mem::take(&mut self.files.calendar_files) {
            self.faults.extend(calendar_csv::read(&file, &mut self.files));
        }
    }

    pub(super) fn add(&mut self, document: &Document) {
        if !is_xml(document) {
            return self.faults.extend(self.files.add(document));
        }
        match JobFile::read(document) {
            Ok((file, row)) => {
                let line = file.job.root.line as usize;
                self.faults.extend(self.files.add_job(row, &file.file, line).err());
                self.jobs.push(file);
            }
            Err(faults) => self.faults.extend(faults),
        }
    }

    /// Returns what the tables would hold with these files applied, or every resulting fault.
    /// Faults that other stored maps already have are ignored.
    pub fn applied_to(&self, stored: &Definitions) -> Result<Definitions> {
        self.part_applied_to(&self.files.definitions, stored)
    }

    /// Compiles one of the files' maps, without any stored definition.
    pub fn plan(&self, map: &str) -> Result<Plan> {
        plan::compile(&self.applied_to(&Definitions::default())?, map).map_err(Error::faults)
    }

    /// Lists the artifacts that the files' jobs need.
    pub fn artifacts(&self) -> Result<Vec<ArtifactUse>> {
        self.applied_to(&Definitions::default())?;
        if self.jobs.is_empty() {
            let usage = "--artifacts and --skeleton are for a file of job XML";
            return Err(Error::Usage(usage.to_owned()));
        }
        Ok(needs(self.jobs.iter().map(|it| &it.job)))
    }

    /// Like [`Self::applied_to`], for a part of the files' definitions.
    pub(super) fn part_applied_to(
        &self,
        part: &Definitions,
        stored: &Definitions,
    ) -> Result<Definitions> {
        let (after, faults) = match map_file::replace(stored, part) {
            Ok(after) => {
                let faults = rowcall_controller::check(&after);
                (after, faults)
            }
            Err(faults) => (Definitions::default(), faults),
        };
        let mut in_files = self.faults.clone();
        in_files.extend(self.files.calendar_files.iter().map(|it| FileError {
            file: it.path.clone(),
            line: None,
            cause: "only `rowcall apply` reads a calendar's file".to_owned(),
        }));
        let mut elsewhere = Vec::new();
        for fault in faults {
            match self.files.locate(&fault) {
                Some(located) => in_files.push(located),
                None => elsewhere.push(fault),
            }
        }
        if !elsewhere.is_empty() {
            let known: HashSet<_> =
                rowcall_controller::check(stored).into_iter().map(|fault| fault.row).collect();
            elsewhere.retain(|fault| !known.contains(&fault.row));
        }
        in_files.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        let elsewhere = elsewhere.iter().map(|fault| match fault.row {
            RowKey::Schedule { .. } => format!("a stored schedule would break: {fault}"),
            RowKey::Trigger { .. } => format!("a stored trigger would break: {fault}"),
            _ => format!("a stored map would break: {fault}"),
        });
        ensure_no_faults(in_files.iter().map(ToString::to_string).chain(elsewhere))?;
        Ok(after)
    }

    /// Returns the map that a person means by naming this file, or the one `chosen` from it.
    fn main_map(&self, file: &Path, chosen: Option<&str>) -> Result<Text> {
        let Definitions { maps, tree, layers, .. } = self.definitions();
        let usage = |cause: String| Error::Usage(format!("{} {cause}", file.display()));
        if maps.is_empty() {
            return Err(usage("holds no map".to_owned()));
        }
        if let Some(chosen) = chosen {
            return self.map_ids().find(|id| *id == chosen).cloned().ok_or_else(|| {
                let suggestion = did_you_mean(chosen, self.map_ids());
                usage(format!("has no map {}{suggestion}", quoted(chosen)))
            });
        }
        let sub_maps = tree.iter().chain(layers).filter(|step| step.is_sub_map());
        let sub_maps: HashSet<_> = sub_maps.map(|step| &step.sourceid).collect();
        let outer: Vec<_> = self.map_ids().filter(|id| !sub_maps.contains(id)).collect();
        match (&outer[..], self.map_ids().find(|id| file.file_stem() == Some(id.as_str().as_ref())))
        {
            (&[map], _) | (_, Some(map)) => Ok(map.clone()),
            // Every map is inside another. Compiling any of them reports the cycle.
            ([], None) => Ok(maps[0].nodemapid.clone()),
            _ => {
                let outer = outer.iter().map(|id| quoted(id)).collect::<Vec<_>>().join(", ");
                Err(usage(format!("holds several maps ({outer}); choose one with --map")))
            }
        }
    }
}
