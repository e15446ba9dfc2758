//! Rowcall's web console, REST API and metrics.
//!
//! The pages in `assets/` are scripts that draw what the API answers, so all that a person can see
//! or do, a program can too. Every request passes `guard` before it is routed.

mod api;
mod endpoint;
mod guard;
mod login;
mod metrics;
mod openapi;
mod pace;
mod pages;
mod reply;
mod routes;
mod server;
mod stores;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Text;
use rowcall_common::definitions::{Catalog, Definitions};
use rowcall_common::operator::Command;
use rowcall_config::Document;
use rowcall_controller::inspect::wire::{self, SkippedPlace};
use rowcall_store::chunk::SkippedRow;
use rowcall_store::{EventMarks, Found, Store, Transport};

pub use server::{Console, DEFAULT_ADDRESS};

/// What a process answers besides `/healthz`.
pub enum Service {
    /// The pages, the API and all metrics.
    Console(Box<dyn Host>),
    /// All metrics.
    Controller,
    /// The metrics that a task server's login may read, if it has one.
    TaskServer(Arc<dyn Transport>),
}

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// The database's error, or else a refusal with its cause.
pub type Verdict<T, Cause = String> = rowcall_store::Result<Result<T, Cause>>;

/// Why a file was not applied, or is not known to be.
pub enum Refusal {
    Faults(String),
    /// It is an edit of a version that has been replaced.
    Outdated,
    /// Someone else changed the same map while it was being applied.
    Overtaken(String),
    MayBeStored(String),
}

/// Gives a stored map as the file that would make it, without any password.
pub type Exporter<'a> = Box<dyn Fn(&str) -> Option<String> + 'a>;

/// What the console does just as the command line does, and so leaves to it.
pub trait Host: Send {
    /// Gives a command, after a `REFRESH` if that is asked for. Returns whether it has taken effect
    /// within `patience`; if not, it stays stored for a controller.
    fn operate(
        &self,
        command: Command,
        refresh: bool,
        patience: Duration,
    ) -> Pending<'_, Verdict<bool>>;

    /// The ids of a file's maps and what the tables would hold with it, or all its faults.
    fn review(
        &self,
        file: &Document,
        stored: &Definitions,
    ) -> Result<(Vec<Text>, Definitions), Vec<String>>;

    fn exporter<'a>(&self, stored: &'a Definitions) -> Exporter<'a>;

    /// Stores a file's maps in tables that held `seen`, and returns whether that changed anything.
    /// An edit that `is_outdated` passes only if it changes nothing, as when it is sent again.
    fn apply<'a>(
        &'a self,
        file: &'a Document,
        seen: Catalog,
        is_outdated: bool,
        store: &'a mut Store,
    ) -> Pending<'a, Verdict<bool, Refusal>>;

    /// The next of the records that an event's tasks skipped, or why their source cannot be read.
    fn skipped<'a>(
        &'a self,
        marks: &'a EventMarks,
        from: SkippedPlace,
        limit: usize,
    ) -> Pending<'a, Result<Found<SkippedRow, SkippedPlace>, String>>;
}
