//! Reading a file of job XML.

use std::path::{Path, PathBuf};

use rowcall_common::Params;
use rowcall_common::definitions::{Definitions, MapRow};
use rowcall_config::{Document, FileError, Settings};
use rowcall_controller::plan::job::{Job, Redacted, XmlError};

pub struct JobFile {
    pub file: PathBuf,
    pub job: Job,
    notes: Vec<XmlError>,
}

pub fn is_xml(document: &Document) -> bool {
    // No TOML begins with a `<`.
    has_xml_name(&document.file) || document.text.trim_start().starts_with('<')
}

pub fn has_xml_name(file: &Path) -> bool {
    file.extension().is_some_and(|it| ["xml", "xjcl"].iter().any(|x| it.eq_ignore_ascii_case(x)))
}

fn in_file(file: &Path, fault: &XmlError) -> FileError {
    FileError { file: file.to_owned(), line: Some(fault.line as usize), cause: fault.cause.clone() }
}

/// Refuses parameters for which an event would be rejected. `given` overrides the map's `defaults`.
pub(super) fn check_params(
    job: &Job,
    mut defaults: Params,
    given: &Params,
    settings: &Settings,
) -> Result<(), XmlError> {
    defaults.overlay(given);
    let properties = settings.controller.system_properties.clone();
    job.clone().with_system_properties(properties).check_params(&defaults)
}

impl JobFile {
    /// Returns the job and the row that stores it, or every fault.
    pub(crate) fn read(document: &Document) -> Result<(Self, MapRow), Vec<FileError>> {
        let (file, blanked) = (document.file.clone(), Redacted::new(&document.text));
        let job = Job::read_redacted(&blanked)
            .map_err(|faults| faults.iter().map(|it| in_file(&file, it)).collect::<Vec<_>>())?;
        let row = MapRow {
            nodemapid: job.id().into(),
            kind: job.map_type().column(),
            document: blanked.text.into(),
            ..MapRow::default()
        };
        let notes = [blanked.notes, job.notes()].concat();
        Ok((Self { file, job, notes }, row))
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        self.notes.iter().map(|it| format!("note: {}", in_file(&self.file, it)))
    }

    pub(crate) fn check_params(
        &self,
        definitions: &Definitions,
        params: &Params,
        settings: &Settings,
    ) -> Result<(), FileError> {
        let row = definitions.maps.iter().find(|map| map.nodemapid == self.job.id());
        let defaults = row.and_then(|map| map.params.parse().ok()).unwrap_or_default();
        check_params(&self.job, defaults, params, settings).map_err(|it| in_file(&self.file, &it))
    }
}
