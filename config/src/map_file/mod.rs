//! Map files: the rows of maps, schedules and calendars as TOML, for people who keep them in git.
//!
//! This module only translates. Whether the rows make a sound map is the plan compiler's to say.

mod change;
mod columns;
mod drafts;
mod fingerprints;
mod read;
mod references;
mod size;
mod timing;
mod write;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rowcall_common::definitions::{Definitions, Fault, MapRow, RowKey};
use rowcall_common::text::quoted;
use rowcall_common::{Text, limits, path};

pub use change::replace;
pub use drafts::{as_applied, as_drafts};
pub use fingerprints::{Item, changed_between};
pub use size::check_size;
pub use timing::{CalendarFile, MAP_FILE_KEYS};
pub use write::Exporter;

use crate::{Document, FileError};

/// The rows of some map files, and the line that each came from.
#[derive(Debug, Default)]
pub struct MapFiles {
    pub definitions: Definitions,
    /// The CSV files that calendars name, which are yet to be read.
    pub calendar_files: Vec<CalendarFile>,
    places: HashMap<RowKey, Place>,
}

#[derive(Clone, Debug)]
struct Place {
    file: PathBuf,
    line: usize,
    /// The row in the file's own words, such as `step 'total'`.
    subject: String,
}

impl Place {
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

    /// Adds a map whose row holds all of it, as job XML does.
    pub fn add_job(&mut self, row: MapRow, file: &Path, line: usize) -> Result<(), FileError> {
        let place = Place {
            file: file.to_owned(),
            line,
            subject: format!("job {}", quoted(&row.nodemapid)),
        };
        self.claim(RowKey::Map { nodemapid: row.nodemapid.clone() }, &place)?;
        self.definitions.maps.push(row);
        Ok(())
    }

    fn claim(&mut self, key: RowKey, place: &Place) -> Result<(), FileError> {
        if let Some(Place { file, line, .. }) = self.places.get(&key) {
            return Err(place.fault(&format!("it is already defined at {}:{line}", file.display())));
        }
        self.places.insert(key, place.clone());
        Ok(())
    }

    /// The fault at its file and line, if its row came from one of these files.
    pub fn locate(&self, fault: &Fault) -> Option<FileError> {
        self.places.get(&fault.row).map(|place| place.fault(&fault.cause))
    }
}

/// The id of the node that a step has to itself. No other map and step spell the same id.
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
