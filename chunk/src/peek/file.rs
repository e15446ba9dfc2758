//! Works out how to load a file that no task reads yet.
//!
//! The file is read whole, to find its types, and then once more as the proposed task would read it.

use std::path::Path;

use rowcall_datasource::DataSource;
use rowcall_record::fail;

use super::columns::Columns;
use super::detect::Detector;
use super::keys::ReaderKeys;
use super::proposal::propose;
use super::run::Trial;
use super::{Peek, Sample, SampleField};
use crate::files::LocatedFile;
use crate::processors::converting;
use crate::step::StepZone;
use crate::{Processor, Result};

pub struct FileRequest<'a> {
    pub file: &'a Path,
    /// The folder at which the paths of task definitions start.
    pub root: &'a Path,
    /// Keys of the reader that the user has chosen.
    pub keys: &'a [(String, toml::Value)],
    /// Where the table is to be. It is not connected to.
    pub source: &'a DataSource,
    pub shown: usize,
}

impl FileRequest<'_> {
    pub fn peek(&self) -> Result<Peek> {
        let (mut keys, mut notes) = (ReaderKeys::default(), Vec::new());
        for (key, value) in self.keys.iter().rev() {
            keys.propose(key, value.clone());
        }
        keys.propose_path("path", self.file, self.root)?;
        let file = &LocatedFile::local(self.file);
        let mut detector = Detector { file, root: self.root, keys: &mut keys, notes: &mut notes };
        detector.detect()?;
        let (mut first, mut columns) = loop {
            let (mut columns, mut footers) = (Columns::new(detector.keys), 0);
            let peek = self.trial(detector.keys, None)?.run(|record, fault| {
                let is_footer = fault.is_some_and(|it| it.to_string().contains("skip_last"));
                footers = if is_footer || footers > 0 && fault.is_some() { footers + 1 } else { 0 };
                if fault.is_none() { columns.note(record) } else { Ok(()) }
            });
            if !follow_advice(&peek, footers, &mut detector)? {
                break (peek, columns);
            }
        };
        if first.failure.is_some() {
            return Ok(self.conclude(first, &keys, notes));
        }
        // With `decimal = ","` the reader would no longer find a comma by itself.
        if let Some((_, delimiter)) = first.detected.iter().find(|it| it.0 == "delimiter") {
            keys.propose("delimiter", delimiter.as_str());
        }
        columns.add_missing(first.records.fields.iter().map(|it| &it.name));
        let columns = columns.finish(&mut keys, &mut notes);
        if columns.is_empty() {
            first.failure = Some(format!("{} has no good record to take fields from", file.name));
            return Ok(self.conclude(first, &keys, notes));
        }
        let types = columns.iter().map(|it| (it.name.clone(), it.holds));
        // A database takes its own spelling of an infinity, which a conversion does not.
        let types = types.zip(&columns).filter(|it| !it.1.profile.has_special_values());
        let conversion = converting(types.map(|it| it.0).collect());
        let mut peek = self.trial(&keys, conversion)?.run(|_, _| Ok(()));
        peek.records = peek.processed.take().unwrap_or(peek.records);
        let Sample { fields, rows } = &mut peek.records;
        // A key of JSON Lines may first occur behind the records that are shown.
        for column in &columns {
            if !fields.iter().any(|it| it.name == column.name) {
                fields.push(SampleField { name: column.name.clone(), declaration: String::new() });
                rows.iter_mut().for_each(|row| row.values.push(None));
            }
        }
        for field in fields {
            let column = columns.iter().find(|it| it.name == field.name);
            field.declaration = column.map(|it| it.holds.declaration()).unwrap_or_default();
        }
        if peek.bad > 0 {
            notes.push("Mend the bad records, or give the task a skip_limit.".into());
        }
        if peek.failure.is_none() {
            peek.proposal = Some(propose(self.file, keys.clone(), &columns, self.source)?);
        }
        Ok(self.conclude(peek, &keys, notes))
    }

    fn trial(&self, keys: &ReaderKeys, last: Option<Box<dyn Processor>>) -> Result<Trial> {
        let (reader, processors) = (keys.reader(self.root)?, last.into_iter().collect());
        Ok(Trial {
            reader,
            processors,
            zone: StepZone::default(),
            shown: self.shown,
            is_whole: true,
        })
    }

    fn conclude(&self, mut peek: Peek, keys: &ReaderKeys, notes: Vec<String>) -> Peek {
        peek.detected.insert(0, ("kind", keys.text("kind").unwrap_or_default().to_owned()));
        if let Some(failure) = peek.failure.as_mut().filter(|it| it.contains("give the reader")) {
            *failure += ". To try a key, add --set KEY=VALUE";
        }
        Peek { notes, ..peek }
    }
}

/// Sets the keys that the reader's message asks for, where that is plain. `footers` counts the last
/// rows that are bad and look like a footer. Returns whether the file is to be read again.
fn follow_advice(peek: &Peek, footers: i64, detector: &mut Detector<'_>) -> Result<bool> {
    let failure = peek.failure.as_deref().unwrap_or_default();
    if failure.contains("looks like a record, not a header")
        && detector.keys.is_of(&["csv", "tsv"])
        && !detector.keys.has("header")
    {
        return detector.name_columns();
    }
    let advised =
        |key: &str| failure.split_once(&format!("give the reader {key} = ")).map(|it| it.1);
    if let Some(fields) = advised("fields").filter(|_| detector.keys.is_of(&["parquet"])) {
        let nested = failure.split_once("structs: ").and_then(|it| it.1.rsplit_once("; to read"));
        let nested = nested.unwrap_or_default().0;
        detector.notes.push(format!("These columns are nested, and are left out: {nested}."));
        let fields: toml::Value = fields.parse()?;
        if fields.as_array().is_some_and(Vec::is_empty) {
            fail!("{} has no flat column", peek.input);
        }
        return Ok(detector.keys.propose("fields", fields));
    }
    let totals = advised("skip_last").and_then(|it| it.split(' ').next()?.parse().ok());
    let count = if failure.is_empty() { footers } else { totals.unwrap_or(0) };
    let is_set = count > 0 && detector.keys.propose("skip_last", count);
    if is_set {
        detector.notes.push(format!(
            "The file ends with a total or a footer, which skip_last = {count} leaves out. If those \
             rows are records, give --set skip_last=0."
        ));
    }
    Ok(is_set)
}
