//! What a person or a program asks of Rowcall: submit, apply, operate and inspect.
//!
//! The command line, the console and the [`job::JobOperator`] all start from a [`Client`]. This
//! crate parses no arguments, prints nothing and serves no HTTP. A method that has remarks for a
//! person passes them to its `note` argument.

mod client;
mod definitions;
mod error;
pub mod inspect;
pub mod job;
pub mod json;
mod logs;
mod operate;
pub mod polling;
mod purge;
mod role;
mod run;
mod schedules;
mod skipped;
mod submit;
pub mod text;
mod triggers;
mod upgrade;
mod whole_log;

pub use client::{Client, load_settings};
pub use definitions::{
    DefinitionFiles, apply_edit, check_files, choose_map, export, exporter, no_such_map,
};
pub use error::{Cause, Error, Result};
pub use logs::{AttemptId, LogExtent, LogSink};
pub use operate::{add_command, new_command, refusal};
pub use role::{RoleHandle, SHUTDOWN_TIMEOUT, process_name};
pub use run::{RunRequest, RunStep};
pub use schedules::{backfill, switch_schedule};
pub use skipped::{SkippedCursor, SkippedRecords};
pub use submit::{SubmitOutcome, insert_event};
pub use triggers::{switch_trigger, triggers};
pub use whole_log::WholeLogText;
