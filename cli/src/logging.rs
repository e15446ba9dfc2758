//! The log, on stderr.

use std::io::Write;

use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, filter, fmt};

use crate::terminal;

/// The subscriber passes each record whole, in one write.
struct LogWriter {
    is_json: bool,
}

impl Write for LogWriter {
    fn write(&mut self, record: &[u8]) -> std::io::Result<usize> {
        let text = String::from_utf8_lossy(record);
        let line = text.trim_end();
        // JSON has escapes of its own, which others would break.
        terminal::note(if self.is_json { line.into() } else { terminal::inline(line) });
        Ok(record.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// `RUST_LOG` wins over the default. A program that has set up a subscriber of its own keeps it.
pub fn start(is_server: bool, is_json: bool) {
    // A command reports the end of its event by itself.
    let default = if is_server { "info" } else { "warn,rowcall_controller::engine=error" };
    let wanted = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|it| !it.is_empty());
    let wanted = EnvFilter::new(wanted.as_deref().unwrap_or(default));
    // sqlx logs lines of ~/.pgpass and options of URLs, with their passwords.
    let not_sqlx = filter::filter_fn(|record| !record.target().starts_with("sqlx"));
    let layer =
        fmt::layer().with_ansi(false).with_target(false).with_writer(move || LogWriter { is_json });
    let layer = if is_json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
    let subscriber = tracing_subscriber::registry().with(wanted).with(not_sqlx).with(layer);
    let _ = tracing::subscriber::set_global_default(subscriber);
}
