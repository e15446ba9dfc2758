//! Looks at an input and writes nothing, for `rowcall peek`.
//!
//! `run` sends records through the same parts as a task does. For a bare file, `detect` chooses the
//! reader, `columns` finds the types, and `proposal` spells both as a definition and a table.

mod columns;
mod detect;
mod file;
mod keys;
mod proposal;
mod readings;
mod run;
mod task;
mod xml;

use serde::Serialize;

pub use self::file::FileRequest;
pub use self::task::TaskRequest;

/// What was found.
#[derive(Default, Serialize)]
pub struct Peek {
    /// The name of the first file, or else of the input.
    pub input: String,
    /// Facts such as the encoding and the delimiter, each with its name.
    pub detected: Vec<(&'static str, String)>,
    /// The first records.
    pub records: Sample,
    /// The same after the processors, as the writer would get them, if that differs.
    pub processed: Option<Sample>,
    /// Whether the counts are of the whole input.
    pub is_whole: bool,
    pub read: u64,
    pub filtered: u64,
    pub bad: u64,
    /// The first bad records, each with its place and cause.
    pub bad_records: Vec<String>,
    /// What is a guess, and what was not checked.
    pub notes: Vec<String>,
    pub proposal: Option<Proposal>,
    /// Why a task would fail.
    pub failure: Option<String>,
}

#[derive(Default, PartialEq, Serialize)]
pub struct Sample {
    pub fields: Vec<SampleField>,
    pub rows: Vec<SampleRow>,
}

#[derive(PartialEq, Serialize)]
pub struct SampleField {
    pub name: String,
    #[serde(rename = "type")]
    pub declaration: String,
}

#[derive(PartialEq, Serialize)]
pub struct SampleRow {
    pub line: u64,
    /// One for each field. `None` is NULL.
    pub values: Vec<Option<String>>,
}

/// What loads a file.
#[derive(Serialize)]
pub struct Proposal {
    /// A task's definition, in TOML.
    pub task: String,
    pub create_table: String,
}
