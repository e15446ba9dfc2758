//! What task files declare about undoing loads, for a controller, which builds no tasks.

use std::collections::BTreeMap;

use rowcall_common::Text;
use rowcall_common::load::{Undo, Undos};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Document, Settings};

#[derive(Default, Deserialize)]
#[serde(default)]
struct TaskFile {
    tasks: BTreeMap<String, Keys>,
    writers: BTreeMap<String, Keys>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    kind: String,
    undo: Option<IgnoredAny>,
    undone_by: Option<Text>,
    idempotent: bool,
}

impl Settings {
    /// What the chunk tasks and writers of the task files declare. This needs none of their
    /// variables or Rust parts, and passes over a file that it cannot read.
    pub fn declared_undos(&self) -> Undos {
        let documents = self.taskserver.task_files.iter().flat_map(|file| Document::read(file));
        let mut undos = Undos::new();
        for file in documents.flat_map(|it| toml::from_str::<TaskFile>(&it.text)) {
            let tasks = file.tasks.into_iter().filter(|(_, keys)| keys.kind == "chunk");
            let writers = file.writers.into_iter().map(|it| ("writers", it));
            for (section, (name, keys)) in tasks.map(|it| ("tasks", it)).chain(writers) {
                let undo = Undo::of(keys.undo.is_some(), keys.undone_by, keys.idempotent);
                undos.insert(format!("{section}.{name}").into(), undo);
            }
        }
        undos
    }
}
