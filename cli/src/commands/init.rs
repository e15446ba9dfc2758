use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::terminal::{note, print_line, shell_word};

/// `example` is a link to examples/annual-report, which `cargo package` follows.
macro_rules! example {
    ($($file:literal),+ $(,)?) => {
        [$(($file, include_str!(concat!("../../example/", $file)))),+]
    };
}

const SETTINGS: &str = include_str!("../../example/rowcall.toml");

const FILES: &[(&str, &str)] = &example![
    "annual-report.toml",
    "taskdefine.toml",
    "sources/finance.csv",
    "sources/erp.csv",
    "sources/crm.csv",
];

pub fn init(folder: &Path) -> Result<()> {
    // The default settings end with an empty table of sources.
    let sources = SETTINGS.split_once("[sources]\n").unwrap_or_default().1;
    let settings = format!("{}{sources}", rowcall_config::DEFAULT_FILE);
    for (name, text) in [("rowcall.toml", settings.as_str())].iter().chain(FILES) {
        let file = folder.join(name);
        let shown = file.strip_prefix(".").unwrap_or(&file).display();
        let parent = file.parent().unwrap_or(folder);
        fs::create_dir_all(parent).with_context(|| format!("cannot make {}", parent.display()))?;
        match File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                print_line(format!("kept  {shown}, which exists already"))?;
            }
            written => {
                written.with_context(|| format!("cannot write {shown}"))?;
                print_line(format!("wrote {shown}"))?;
            }
        }
    }
    let enter = match folder.to_string_lossy().as_ref() {
        "." => String::new(),
        other => format!("cd {} && ", shell_word(other)),
    };
    note(format!("\nRun it:\n  {enter}rowcall run annual-report.toml"));
    Ok(())
}
