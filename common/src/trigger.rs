//! What task servers tell the queue about the files that triggers watch for.

use serde::{Deserialize, Serialize};

use crate::{Text, limits};

/// The parameter in which a trigger's event gets its file.
pub const FILE_PARAM: &str = "file";

/// The parameter that tells which version of that file has arrived.
pub const VERSION_PARAM: &str = "rowcall_file_version";

/// How much of an arrival's key is in its event's id.
const KEY_CHARS: usize = 12;

/// An enabled trigger, as a task server needs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub triggerid: Text,
    /// The name of the file wait.
    pub task: Text,
    /// The column `params`, as it is written.
    pub params: Text,
}

/// A complete file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arrival {
    /// A hash of its name and version, in hexadecimal. It is the same on every host.
    pub key: Text,
    pub file: Text,
    /// The value of [`VERSION_PARAM`].
    pub version: Text,
}

/// What a task server has found for a trigger. It is safe to store twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    pub triggerid: Text,
    pub server: Text,
    /// The files that this server has not told of yet, the oldest first.
    pub arrivals: Vec<Arrival>,
    /// Why a file that is there does not count yet.
    pub waiting: Option<Text>,
    /// Why the files could not be listed.
    pub fault: Option<Text>,
}

impl Arrival {
    /// The id of its event. That has as much of the file's name as fits, in signs that need no
    /// quotes in a shell, a URL or a list of parameters.
    pub fn eventid(&self, triggerid: &str) -> Text {
        let room = limits::ID_CHARS.saturating_sub(triggerid.chars().count() + KEY_CHARS + 2);
        let name = self.file.rsplit('/').next().unwrap_or_default().chars().take(room.min(60));
        let plain = |c: char| if c.is_alphanumeric() || ".-".contains(c) { c } else { '_' };
        let name: String = name.map(plain).collect();
        format!("{triggerid}@{name}@{:.KEY_CHARS$}", self.key.as_str()).into()
    }
}
