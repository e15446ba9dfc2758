//! Writing for people and for pipes: results on stdout, everything else on stderr.

use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use console::{Style, measure_text_width};
use indicatif::MultiProgress;
use rowcall_client::json::Time;
use rowcall_client::text::escape_controls;
pub use rowcall_client::text::inline;
use rowcall_common::Timestamp;
use serde::Serialize;

/// The progress display on stderr. It must be suspended while anything else is written there.
pub static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static READER_LEFT: AtomicBool = AtomicBool::new(false);

/// The `--config` and `--database` that this process was given, quoted for a shell.
static SETTINGS_FLAGS: OnceLock<String> = OnceLock::new();

/// Writes to stdout. A closed pipe or terminal is no error: the command goes on, and keeps its exit code.
pub fn print(text: &str) -> Result<()> {
    print_bytes(text.as_bytes())
}

pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe || is_hangup(&error) => {
            READER_LEFT.store(true, Relaxed)
        }
        written => written.context("cannot write the output")?,
    }
    Ok(())
}

/// A terminal that has hung up fails every write with EIO, which on a file would be a real fault.
fn is_hangup(error: &std::io::Error) -> bool {
    const EIO: i32 = 5;
    let stdout = std::io::stdout().as_fd().try_clone_to_owned().map(std::fs::File::from);
    let is_device =
        stdout.and_then(|it| it.metadata()).is_ok_and(|it| it.file_type().is_char_device());
    is_device && error.raw_os_error() == Some(EIO)
}

pub fn print_line(text: impl std::fmt::Display) -> Result<()> {
    print(&format!("{text}\n"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_line(serde_json::to_string_pretty(value)?)
}

/// Whether nobody reads stdout any more.
pub fn reader_has_left() -> bool {
    READER_LEFT.load(Relaxed)
}

/// Writes a line to stderr, if it can.
pub fn note(text: impl std::fmt::Display) {
    let _ = PROGRESS.suspend(|| std::io::stderr().write_all(format!("{text}\n").as_bytes()));
}

/// Writes a line of the client's to stderr. It may hold users' text.
pub fn note_inline(text: String) {
    note(inline(&text));
}

/// Makes users' text safe to show. It keeps its line breaks and tabs, and loses its colours.
pub fn block(text: &str) -> String {
    let text = console::strip_ansi_codes(text).replace("\r\n", "\n");
    escape_controls(&text, |c| matches!(c, '\n' | '\t')).into_owned()
}

/// Quotes one word of a command that a person will paste into a shell.
pub fn shell_word(text: &str) -> String {
    inline(&shlex::try_quote(text).unwrap_or_default()).into_owned()
}

pub fn remember_settings(config: Option<&Path>, url: Option<&str>) {
    let config = config.map(|it| format!(" --config {}", shell_word(&it.to_string_lossy())));
    let url = url.map(|it| format!(" --database {}", shell_word(&without_passwords(it))));
    let _ = SETTINGS_FLAGS.set(config.into_iter().chain(url).collect());
}

/// Spells a command for a person to type next, which reaches the same database as this one.
pub fn suggested_command(words: &[&str]) -> String {
    // A program with its own tasks is not called `rowcall`.
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let on_path = |name| std::env::split_paths(&folders).any(|folder| folder.join(name) == called);
    let program = called.file_name().filter(|name| on_path(*name)).unwrap_or(called.as_os_str());
    let operands: String = words.iter().map(|word| format!(" {}", shell_word(word))).collect();
    shell_word(&program.to_string_lossy()) + &operands + SETTINGS_FLAGS.get().map_or("", |it| it)
}

/// Colours a status, if stdout takes colours.
pub fn status(word: &str) -> String {
    let style = match word {
        "COMPLETED" | "LIVE" | "ENABLED" => Style::new().green(),
        "RUNNING" => Style::new().cyan(),
        "FAILED" | "REJECTED" | "TIMEDOUT" | "LOST" | "FAULTY" => Style::new().red().bold(),
        "SKIPPED" | "ABANDONED" | "PENDING" | "DISABLED" => Style::new().dim(),
        _ => Style::new().yellow(),
    };
    style.apply_to(word).to_string()
}

/// Lines up the rows' columns. A column that is empty throughout takes no room.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widest = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).take(N - 1).filter(|(_, width)| *width > 0);
        let padded = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - measure_text_width(cell)))
        };
        (cells.map(padded).collect::<String>() + &row[N - 1]).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Lays out a title, its status and its facts. A fact may have any number of lines, or none.
pub fn fact_sheet(title: &str, word: &str, facts: &[(&str, Vec<String>)]) -> String {
    let mut rows = Vec::new();
    for (label, lines) in facts {
        let labels = std::iter::once(*label).chain(std::iter::repeat(""));
        let lines = labels.zip(lines.iter().filter(|line| !line.is_empty()));
        rows.extend(lines.map(|(label, line)| [format!("  {label}"), inline(line).into()]));
    }
    format!("{}  {}\n{}", inline(title), status(word), columns(&rows).join("\n"))
}

/// The line-drawing characters before one entry of a tree.
#[derive(Clone, Default)]
pub struct TreePrefix {
    own: String,
    below: String,
}

impl TreePrefix {
    /// Pairs each child of this entry with its own prefix.
    pub fn children<'a, T>(&'a self, children: &'a [T]) -> impl Iterator<Item = (&'a T, Self)> {
        children.iter().enumerate().map(move |(index, child)| {
            let (own, below) =
                if index + 1 < children.len() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
            (child, Self { own: self.below.clone() + own, below: self.below.clone() + below })
        })
    }

    pub fn label(&self, text: &str) -> String {
        format!("{}{text}", self.own)
    }
}

/// Formats a time in this host's zone.
pub fn local_time(Time(time): Time) -> String {
    time.to_utc().with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M:%S %z").to_string()
}

/// Formats a duration in its two largest units.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Formats the time from `start` until `end`, or until `now` if there is no end yet.
pub fn elapsed(start: Option<Time>, end: Option<Time>, now: Timestamp) -> String {
    start.map(|start| duration(end.map_or(now, |end| end.0) - start.0)).unwrap_or_default()
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(0) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Hides the password of any URL among the process's arguments. An error would otherwise repeat a
/// URL that was typed in the wrong place.
pub fn without_passwords(message: &str) -> String {
    let mut message = message.to_owned();
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        let Some((_, address)) = argument.split_once("://") else { continue };
        let login = address.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
        if let Some((_, password)) = login {
            message = message.replace(&format!(":{password}"), ":***");
        }
        if let Some((_, password)) = address.split_once("password=") {
            message = message.replace(&format!("={password}"), "=***");
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_cannot_steer_the_terminal() {
        assert_eq!(inline("a\x1b[2J\nb\u{9b}\u{202e}年"), r"a\u{1b}[2J\nb\u{9b}\u{202e}年");
        assert_eq!(block("\x1b[31mred\x1b[0m\r\n\tx\x07\r"), "red\n\tx\\u{7}\\r");
    }

    #[test]
    fn columns_line_up_by_width_on_screen() {
        let rows = [["年报", "", "a"], ["x", "", ""]].map(|row| row.map(String::from));
        assert_eq!(columns(&rows), ["年报  a", "x"]);
    }
}
