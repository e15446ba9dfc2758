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

/// A row of `bt_commands` before it is validated. NULL is the empty text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    pub eventid: String,
    pub command: String,
    pub target: String,
    pub params: String,
    pub issuer: String,
    pub reason: String,
    /// Chosen by the sender. An event has at most one command with a given key.
    pub key: String,
    /// For `RESTART`: loads may write their committed rows again.
    pub write_again: bool,
    /// For `ABANDON`: another event may have this one's values of `unique_by`.
    pub release: bool,
}

/// Characters in a key, which leaves room in its column for the suffix of a `REFRESH`.
const KEY_CHARS: usize = 190;

/// Checks a key that a sender has chosen.
pub fn checked_key(key: &str) -> Result<String, String> {
    if key.trim().is_empty() || key.chars().count() > KEY_CHARS || key.contains(char::is_control) {
        return Err(format!("a command's key has 1 to {KEY_CHARS} printable characters"));
    }
    Ok(key.to_owned())
}
