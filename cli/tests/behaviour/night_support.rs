//! Helpers for tests that write their maps as files.

use rowcall_testkit::{Project, eventually};
use serde_json::Value;

pub fn apply(p: &Project, maps: &str) {
    p.write("maps.toml", maps);
    p.rowcall(&["apply", "maps.toml"]).ok();
}

pub fn json(p: &Project, args: &[&str]) -> Value {
    serde_json::from_str(&p.rowcall(&[args, &["--json"]].concat()).ok()).expect("JSON")
}

/// Waits until `rowcall status` says this about the event.
#[track_caller]
pub fn wait_for_status(p: &Project, eventid: &str, part: &str) {
    eventually(|| match p.rowcall(&["status", eventid]).ok() {
        text if text.contains(part) => Ok(()),
        text => Err(format!("{part} in {text}")),
    });
}

/// Defines a command that runs this shell script.
pub fn script(p: &Project, name: &str, shell: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'command'\nshell = '''\n{shell}'''"));
}
