//! What a person or a program asks of Rowcall: submit, apply, operate and inspect.
//!
//! The command line, the console and the [`job::JobOperator`] all start from a [`Client`]. This
//! crate parses no arguments, prints nothing and serves no HTTP. A method that has remarks for a
//! person passes them to its `note` argument.

mod client;
mod definitions;
mod error;
pub mod job;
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
mod upgrade;

pub use client::{Client, load_settings};
pub use definitions::{DefinitionFiles, apply_edit, check_files, exporter};
pub use error::{Cause, Error, Result};
pub use logs::{AttemptId, LogSink};
pub use operate::{add_command, new_command, preview_restart};
pub use role::{RoleHandle, SHUTDOWN_TIMEOUT, process_name};
pub use rowcall_controller::inspect::wire::SkippedPlace as SkippedCursor; // TEMP
pub use rowcall_controller::inspect::{self, wire as json};
pub use run::{RunRequest, RunStep};
pub use schedules::{backfill, switch_schedule};
pub use skipped::SkippedRecords;
pub use submit::{Submitted, insert_event};

// TEMP
pub async fn has_leader(store: &mut rowcall_store::Store) -> rowcall_store::Result<bool> {
    let (leader, now) = (store.lease().await?.holder, store.database().clock().now());
    let servers = store.live_servers().await?;
    Ok(servers
        .iter()
        .any(|row| Some(&row.server.id) == leader.as_ref() && inspect::is_alive(row, now)))
}
