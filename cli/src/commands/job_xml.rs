//! Job XML on the command line: reading it, and listing what a job needs.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rowcall_common::definitions::{Definitions, MapRow};
use rowcall_common::text::quoted;
use rowcall_common::{Params, job};
use rowcall_config::{Document, FileError, Settings};
use rowcall_controller::plan::job::{self as xml, Blanked, Flaw, Job, Need, Sort, is_substituted};

use super::maps::Given;
use crate::project::Usage;
use crate::terminal::{columns, inline, note, print};

/// A job, and the file that it came from.
pub struct JobFile {
    pub file: PathBuf,
    pub job: Job,
    notes: Vec<Flaw>,
}

/// No TOML begins with a `<`.
pub fn is_xml(document: &Document) -> bool {
    has_xml_name(&document.file) || document.text.trim_start().starts_with('<')
}

pub fn has_xml_name(file: &Path) -> bool {
    file.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("xml") || it.eq_ignore_ascii_case("xjcl"))
}

fn at(file: &Path, flaw: Flaw) -> FileError {
    FileError { file: file.to_owned(), line: Some(flaw.line as usize), cause: flaw.cause }
}

impl JobFile {
    /// The job and the row that stores it, or every fault.
    pub fn read(document: &Document) -> Result<(Self, MapRow), Vec<FileError>> {
        let file = document.file.clone();
        let placed =
            |flaws: Vec<_>| flaws.into_iter().map(|flaw| at(&file, flaw)).collect::<Vec<_>>();
        let blanked = Blanked::new(&document.text);
        let job = Job::read_blanked(&blanked).map_err(placed)?;
        let row = MapRow {
            nodemapid: job.id().into(),
            kind: job.map_type().column(),
            document: blanked.text.into(),
            ..MapRow::default()
        };
        let mut notes = blanked.notes;
        notes.extend(job.notes());
        Ok((Self { file, job, notes }, row))
    }

    pub fn tell_notes(&self) {
        self.notes
            .iter()
            .cloned()
            .for_each(|it| note(inline(&format!("note: {}", at(&self.file, it)))));
    }
}

impl Given {
    /// Refuses parameters that an event would be rejected for, at the line of the file.
    pub fn check_params(
        &self,
        definitions: &Definitions,
        params: &Params,
        settings: &Settings,
    ) -> Result<()> {
        for JobFile { file, job, .. } in &self.jobs {
            let stored = definitions.maps.iter().find(|map| map.nodemapid == job.id());
            let mut all =
                stored.and_then(|map| map.params.parse::<Params>().ok()).unwrap_or_default();
            all.overlay(params);
            let job =
                job.clone().with_system_properties(settings.controller.system_properties.clone());
            job.check_params(&all).map_err(|flaw| at(file, flaw))?;
        }
        Ok(())
    }
}

/// The artifacts of a job that are not among the names, as far as its document tells.
pub fn undefined(job: &Job, names: &[&str]) -> Vec<String> {
    let is_known = |name: &str| is_substituted(name) || names.contains(&name);
    let mut needs = xml::needs([job]);
    needs.retain(|need| !is_known(&need.name) && !need.fallback.as_deref().is_some_and(is_known));
    needs.iter().map(|need| format!("the {} {}", noun(need.sort), quoted(&need.name))).collect()
}

fn noun(sort: Sort) -> String {
    format!("{sort:?}").to_lowercase()
}

/// Prints the artifacts that the files' jobs need: as a list, or as definitions to fill in.
pub fn print_needs(paths: &[PathBuf], as_skeleton: bool) -> Result<()> {
    let given = Given::read(paths);
    given.applied_to(&Default::default())?;
    if given.jobs.is_empty() {
        return Err(Usage("--artifacts and --skeleton are for a file of job XML".to_owned()).into());
    }
    let needs = xml::needs(given.jobs.iter().map(|it| &it.job));
    if as_skeleton {
        return print(&skeleton(&needs));
    }
    let row = |need: &Need| {
        let properties: Vec<_> = need.properties.iter().map(|(name, _)| name.as_str()).collect();
        [noun(need.sort), need.name.to_string(), properties.join(", ")]
            .map(|it| inline(&it).into_owned())
    };
    print(&(columns(&needs.iter().map(row).collect::<Vec<_>>()).join("\n") + "\n"))
}

/// Definitions that pass `check`, and fail when they run until someone has filled them in.
fn skeleton(needs: &[Need]) -> String {
    let (mut text, mut headers) = (String::new(), Vec::new());
    for need in needs {
        let about = format!("The {} {}", noun(need.sort), quoted(&need.name));
        let header = definition(need).map(|(section, keys)| {
            (format!("[{section}.{}]", serde_json::Value::from(need.name.as_str())), keys)
        });
        let mut comments = vec![match &header {
            _ if is_substituted(&need.name) => format!("{about} is named when the job runs."),
            None => format!("{about} must be registered by a Rust program."),
            Some((header, _)) if headers.contains(header) => format!("{about} is the task above."),
            Some(_) => format!("{about}."),
        }];
        let parameters = job::as_parameters(&need.properties);
        let plain = parameters
            .iter()
            .filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        let names: Vec<_> = plain.map(|(name, _)| name.as_str()).collect();
        comments
            .extend((!names.is_empty()).then(|| format!("Its parameters: {}.", names.join(", "))));
        comments.iter().for_each(|line| _ = writeln!(text, "# {}", inline(line)));
        if let Some((header, keys)) =
            header.filter(|it| !is_substituted(&need.name) && !headers.contains(&it.0))
        {
            let _ = writeln!(text, "{header}\n{keys}");
            headers.push(header);
        }
        text.push('\n');
    }
    text.trim_end().to_owned() + "\n"
}

/// The section and the keys, for a sort that a definition file can give.
fn definition(need: &Need) -> Option<(&'static str, String)> {
    let is_database = [Some(&need.name), need.fallback.as_ref()]
        .iter()
        .flatten()
        .any(|it| it.to_lowercase().contains("jdbc"));
    let path =
        if need.properties.get("FILENAME").is_some() { "{FILENAME}" } else { "FILL-IN/file.csv" };
    Some(match need.sort {
        Sort::Reader if is_database => {
            ("readers", "kind = \"sql\"\nsql = \"select * from FILL_IN\"\nkey = \"id\"".into())
        }
        Sort::Reader => ("readers", format!("kind = \"csv\"\npath = \"{path}\"")),
        Sort::Writer if is_database || path != "{FILENAME}" => {
            ("writers", "kind = \"table\"\ntable = \"FILL_IN\"".into())
        }
        Sort::Writer => ("writers", format!("kind = \"csv\"\npath = \"{path}\"")),
        Sort::Processor => ("processors", "kind = \"program\"\nrun = [\"./FILL-IN\"]".into()),
        Sort::Batchlet | Sort::Decider | Sort::Step | Sort::Listener | Sort::Mapper => {
            ("tasks", "kind = \"command\"\nrun = [\"./FILL-IN\"]".into())
        }
        Sort::Collector | Sort::Analyzer | Sort::Reducer | Sort::Algorithm => return None,
    })
}
