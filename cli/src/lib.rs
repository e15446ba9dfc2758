//! Rowcall is a batch framework whose queue is your own database. An application inserts a row in
//! `bt_events`, a controller walks a map of nodes, and task servers on any number of hosts run the
//! tasks.
//!
//! This crate is the `rowcall` binary, and the library for three jobs.
//!
//! **Tasks in Rust.** Fill a [`Registry`] and hand it to [`main`]. The program then has the whole
//! command line (`run`, `taskserver`, `status` and the rest), with its own tasks beside the
//! built-in kinds.
//!
//! ```no_run
//! #[derive(serde::Deserialize)]
//! struct Greeting {
//!     name: String,
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let mut registry = rowcall::Registry::default();
//!     registry.task("GREET", |Greeting { name }, context| async move {
//!         context.log(format!("Hello, {name}"));
//!         Ok(())
//!     });
//!     rowcall::main(registry)
//! }
//! ```
//!
//! **Servers inside an application.** A [`Project`] starts a [`Controller`] and a [`TaskServer`] on
//! the application's own tokio runtime, and the application shuts them down.
//!
//! **Submitting.** An [`Event`] is inserted through the application's own [`sqlx`] transaction. A
//! program that only submits needs just the crate `rowcall-submit`.

#![deny(missing_docs)]

mod arguments;
pub mod chunk;
mod commands;
pub mod job;
mod logging;
mod project;
mod servers;
mod signals;
mod terminal;

use std::process::ExitCode;

pub use anyhow::{self, Result};
use clap::Parser;
pub use project::{Project, ProjectError};
use rowcall_client::{Error, load_settings};
pub use rowcall_common::{EventStatus, Params};
use rowcall_config::LogFormat;
pub use rowcall_submit::{Connection, Event, SubmitError};
pub use rowcall_taskserver::{Context, Registered, Registry, RegistryError};
pub use servers::{Controller, TaskServer};
pub use sqlx;

use crate::arguments::{Arguments, CliCommand};
use crate::terminal::{block, count, note, without_passwords};

const USAGE_ERROR: u8 = 2;

/// Runs the command that the process's arguments ask for, with these tasks, and returns its exit
/// code.
///
/// It starts its own async runtime, so call it from a plain `fn main`. It logs to stderr, unless
/// the program has set a `tracing` subscriber already.
pub fn main(registry: Registry) -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => {
            note(block(without_passwords(&error.render().to_string()).trim_end()));
            return ExitCode::from(USAGE_ERROR);
        }
        Err(help) => {
            let _ = help.print();
            return ExitCode::SUCCESS;
        }
    };
    let is_server = matches!(
        arguments.command,
        CliCommand::Controller { .. }
            | CliCommand::Taskserver { .. }
            | CliCommand::Serve { .. }
            | CliCommand::Console(_)
    );
    let (config, url) = (arguments.global.config.as_deref(), arguments.global.database.as_deref());
    let set_to_json =
        || load_settings(config, url).is_ok_and(|it| it.log.format == LogFormat::Json);
    let logs_json = arguments.log_json || (is_server && set_to_json());
    logging::start(is_server, logs_json);
    execute(arguments, registry).unwrap_or_else(|error| report(&error, logs_json))
}

fn execute(arguments: Arguments, registry: Registry) -> Result<ExitCode> {
    // One worker for each role. A task server starts the threads for its tasks by itself.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let code = runtime.block_on(commands::execute(arguments, registry));
    runtime.shutdown_background();
    code
}

fn report(error: &anyhow::Error, as_json: bool) -> ExitCode {
    let label = console::style("error:").for_stderr().red().bold();
    // The client's and the store's messages already include their causes.
    let is_complete = error.is::<Error>() || error.is::<rowcall_store::Error>();
    let text = if is_complete { error.to_string() } else { format!("{error:#}") };
    let text = block(&without_passwords(&text));
    match error.downcast_ref() {
        _ if as_json => tracing::error!("{text}"),
        Some(Error::Faults(faults)) if faults.len() > 1 => {
            note(format!("{text}\n{label} {}", count(faults.len(), "fault")));
        }
        _ => note(format!("{label} {text}")),
    }
    let is_usage = matches!(error.downcast_ref(), Some(Error::Usage(_)));
    if is_usage { ExitCode::from(USAGE_ERROR) } else { ExitCode::FAILURE }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../../docs/own-parts.md")]
struct OwnPartsPage;

#[cfg(doctest)]
#[doc = include_str!("../../docs/job-xml.md")]
struct JobXmlPage;
