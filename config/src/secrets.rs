//! The table `[secrets]`: files that hold one secret each, and are read whenever it is needed.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rowcall_common::lock;
use rowcall_common::text::{did_you_mean, quoted};
use serde::Deserialize;

const SECRET_BYTES: usize = 64 * 1024;

/// How many values are remembered, so that they stay masked after their files have changed.
const REMEMBERED_VALUES: usize = 1000;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { file = \"/run/secrets/NAME\" }")]
struct SecretFile {
    file: PathBuf,
}

/// Clones share what they remember. There is no `Debug`.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct SecretFiles {
    files: BTreeMap<String, SecretFile>,
    #[serde(skip)]
    remembered: Arc<Mutex<Arc<VecDeque<String>>>>,
}

impl SecretFiles {
    /// Makes relative paths start at the folder.
    pub(crate) fn resolve(&mut self, folder: &Path) {
        self.files.values_mut().for_each(|it| it.file = folder.join(&it.file));
    }

    /// What the secret's file holds now, without the line break at its end.
    pub(crate) fn read(&self, name: &str) -> Result<String, String> {
        let Some(SecretFile { file }) = self.files.get(name) else {
            let suggestion = did_you_mean(name, self.files.keys());
            return Err(format!(
                "the settings have no {} under [secrets]{suggestion}",
                quoted(name)
            ));
        };
        let value = read_value(file).map_err(|cause| {
            format!("the secret {} cannot be read from {}: {cause}", quoted(name), file.display())
        })?;
        self.remember(&value);
        Ok(value)
    }

    /// Adds a text that gives a secret away, such as a login in Base64, to [`Self::values`].
    /// Returns whether it is new.
    pub fn remember(&self, value: &str) -> bool {
        let mut remembered = lock(&self.remembered);
        let is_new = !remembered.iter().any(|it| it == value);
        if is_new {
            let values = Arc::make_mut(&mut remembered);
            values.push_front(value.to_owned());
            values.truncate(REMEMBERED_VALUES + self.files.len());
        }
        is_new
    }

    /// What the files hold now, and what they have held before. While a caller keeps the result, it
    /// gets the same `Arc` again only if nothing has been added.
    pub fn values(&self) -> Arc<VecDeque<String>> {
        let current: Vec<_> = self.files.keys().flat_map(|name| self.read(name)).collect();
        // A new value may have pushed out one that is old, but still in its file.
        while current.iter().any(|value| self.remember(value)) {}
        lock(&self.remembered).clone()
    }
}

fn read_value(file: &Path) -> Result<String, String> {
    // Opening a pipe would block.
    if !file.metadata().map_err(|error| error.to_string())?.is_file() {
        return Err("it is no file".to_owned());
    }
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|it| it.take(SECRET_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > SECRET_BYTES {
        return Err(format!("it is larger than {} KiB", SECRET_BYTES / 1024));
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err("it is empty".to_owned()),
        value => Ok(value.to_owned()),
    }
}
