//! What an operator can ask for in `bt_commands`.

use crate::status::words;

words! {
    /// The `command` of a row in `bt_commands`.
    Verb {
        Suspend = "SUSPEND",
        Resume = "RESUME",
        Stop = "STOP",
        Kill = "KILL",
        Retry = "RETRY",
        Skip = "SKIP",
        Restart = "RESTART",
        Refresh = "REFRESH",
        Abandon = "ABANDON",
    }
}

/// The `result` of a command that took effect.
pub const ACCEPTED: &str = "OK";

/// A row of `bt_commands` as it was written. NULL is the empty text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    pub eventid: String,
    pub command: String,
    pub target: String,
    pub params: String,
    pub issuer: String,
    pub reason: String,
}
