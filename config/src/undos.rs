//! What task files declare about undoing loads, for a controller, which builds no tasks.

use std::collections::BTreeMap;

use rowcall_common::Text;
use rowcall_common::load::Undo;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Document, Settings};

#[derive(Default, Deserialize)]
#[serde(default)]
struct TaskFile {
    tasks: BTreeMap<String, UndoKeys>,
    writers: BTreeMap<String, UndoKeys>,
}

/// The keys of a task or a writer that matter to a restart.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UndoKeys {
    pub kind: String,
    pub source: Option<String>,
    sql: Option<Sql>,
    writer: WriterKeys,
    undo: Option<IgnoredAny>,
    undone_by: Option<Text>,
    idempotent: bool,
}

#[derive(Default, Deserialize)]
struct WriterKeys {
    table: Option<Text>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Sql {
    Text(String),
    List(Vec<String>),
}

impl UndoKeys {
    pub fn undo(&self) -> Undo {
        Undo::of(self.undo.is_some(), self.undone_by.clone(), self.idempotent)
    }

    pub fn table(&self) -> Option<Text> {
        self.writer.table.clone()
    }

    /// The texts of the key `sql`, and whether they are the entries of a list.
    pub fn sql(&self) -> (&[String], bool) {
        match &self.sql {
            None => (&[], false),
            Some(Sql::Text(text)) => (std::slice::from_ref(text), false),
            Some(Sql::List(list)) => (list, true),
        }
    }
}

impl Settings {
    /// The tasks and writers of the task files, by names such as `tasks.LOAD`. This needs none of
    /// their variables or Rust parts, and passes over a file that it cannot read.
    pub fn undo_keys(&self) -> Vec<(Text, UndoKeys)> {
        let documents = self.taskserver.task_files.iter().flat_map(|file| Document::read(file));
        let mut all = Vec::new();
        for file in documents.flat_map(|it| toml::from_str::<TaskFile>(&it.text)) {
            for (section, tables) in [("tasks", file.tasks), ("writers", file.writers)] {
                let named = |(name, keys)| (Text::from(format!("{section}.{name}")), keys);
                all.extend(tables.into_iter().map(named));
            }
        }
        all
    }
}
