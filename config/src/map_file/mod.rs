//! Map files: the rows of maps, schedules, triggers and calendars as TOML, for people who keep them in git.
//!
//! This module only translates. The plan compiler checks whether the rows make a valid map.

mod calendars;
mod columns;
mod drafts;
mod fingerprints;
mod read;
mod references;
mod replace;
mod size;
mod write;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rowcall_common::definitions::{DayRow, Definitions, Fault, MapRow, RowKey};
use rowcall_common::text::quoted;
use rowcall_common::{Text, limits, path};

pub use calendars::CalendarFile;
pub use drafts::{as_applied, as_drafts};
pub use fingerprints::{Item, changed_between};
pub use replace::replace;
pub use size::check_size;
pub use write::Exporter;

use crate::{Document, FileError};

/// The top-level tables of a map file.
pub const MAP_FILE_KEYS: &[&str] = &["maps", "locks", "schedules", "triggers", "calendars"];

/// The rows of some map files, and the line that each came from.
#[derive(Debug, Default)]
pub struct MapFiles {
    pub definitions: Definitions,
    /// The CSV files that calendars name, which are yet to be read.
    pub calendar_files: Vec<CalendarFile>,
    origins: HashMap<RowKey, Origin>,
}

/// Where a row is defined.
#[derive(Clone, Debug)]
struct Origin {
    file: PathBuf,
    line: usize,
    /// The row in the file's own words, such as `step 'total'`.
    subject: String,
}

impl Origin {
    fn fault(&self, cause: &str) -> FileError {
        let cause = format!("{}: {cause}", self.subject);
        FileError { file: self.file.clone(), line: Some(self.line), cause }
    }
}

impl MapFiles {
    /// Adds a file's rows, and returns its faults. What is readable is added even then, so that
    /// the faults of the maps themselves can be found in the same pass.
    pub fn add(&mut self, document: &Document) -> Vec<FileError> {
        match check_size(document) {
            Ok(()) => read::read(document, self),
            Err(fault) => vec![fault],
        }
    }

    /// Adds job XML, which is a map that is stored whole in one row.
    pub fn add_job(&mut self, row: MapRow, file: &Path, line: usize) -> Result<(), FileError> {
        let subject = format!("job {}", quoted(&row.nodemapid));
        let origin = Origin { file: file.to_owned(), line, subject };
        self.define(RowKey::Map { nodemapid: row.nodemapid.clone() }, &origin)?;
        self.definitions.maps.push(row);
        Ok(())
    }

    /// Adds a day from this line of a file. A day may be given twice, unless the two disagree.
    pub fn add_day(&mut self, row: DayRow, file: &Path, line: usize) -> Result<(), FileError> {
        let subject = format!("calendar {}", quoted(&row.calendar));
        let origin = Origin { file: file.to_owned(), line, subject };
        let key = RowKey::Day { calendar: row.calendar.clone(), day: row.day.clone() };
        let Some(Origin { file, line, .. }) = self.origins.get(&key) else {
            self.origins.insert(key, origin);
            self.definitions.days.push(row);
            return Ok(());
        };
        let is_same_day = |it: &&DayRow| it.calendar == row.calendar && it.day == row.day;
        if self
            .definitions
            .days
            .iter()
            .rfind(is_same_day)
            .is_some_and(|it| it.working == row.working)
        {
            return Ok(());
        }
        Err(origin.fault(&format!("{}:{line} says the opposite of {}", file.display(), row.day)))
    }

    fn define(&mut self, key: RowKey, origin: &Origin) -> Result<(), FileError> {
        if let Some(Origin { file, line, .. }) = self.origins.get(&key) {
            return Err(
                origin.fault(&format!("it is already defined at {}:{line}", file.display()))
            );
        }
        self.origins.insert(key, origin.clone());
        Ok(())
    }

    /// The fault at its file and line, if its row came from one of these files.
    pub fn locate(&self, fault: &Fault) -> Option<FileError> {
        self.origins.get(&fault.row).map(|origin| origin.fault(&fault.cause))
    }
}

/// The id of the node that a step defines without naming it. It is unique to the map and the step.
fn own_node_id(map: &str, step: &str) -> Text {
    fit_id(format!("{}/{}", path::escape(map), path::escape(step)))
}

fn own_finally_id(map: &str, ordercode: &str) -> Text {
    fit_id(format!("{}/{}/{ordercode}", path::escape(map), path::FINALLY))
}

fn fit_id(id: String) -> Text {
    const HASH_CHARS: usize = 32;
    if id.chars().count() <= limits::ID_CHARS {
        return id.into();
    }
    let start: String = id.chars().take(limits::ID_CHARS - HASH_CHARS - 1).collect();
    format!("{start}/{}", &blake3::hash(id.as_bytes()).to_hex()[..HASH_CHARS]).into()
}

#[cfg(test)]
mod tests;
