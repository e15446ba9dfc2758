//! The kinds of task that a definition can name.

pub(crate) mod chunk;
mod command;
mod copy;
pub(crate) mod fencing;
mod http;
mod inserts;
mod mail;
mod noop;
mod sql;
mod wait;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use command::{PipedProgram, Processes};
use futures_util::future::BoxFuture;
use rowcall_common::Clock;
use rowcall_common::task::Effect;
use rowcall_config::FileError;
use rowcall_location::LogFiles;
pub(crate) use wait::{Arrivals, FileWait};

use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;
use crate::secrets::Secrets;

type Build = fn(&Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError>;

pub(crate) const KINDS: &[(&str, Build)] = &[
    ("command", command::build),
    ("sql", inserts::build),
    ("chunk", chunk::build),
    ("copy", copy::build),
    ("mail", mail::build),
    ("http", http::build),
    ("wait", wait::build),
    ("noop", noop::build),
];

/// A task definition that is ready to run.
pub(crate) trait TaskKind: Send + Sync {
    /// What an attempt leaves behind if its server dies. `Unsettled` says that the kind keeps
    /// commit records, and so handles every `Mode` itself.
    fn effect(&self) -> Effect;

    /// Whether its tasks hold none of the server's capacity.
    fn only_waits(&self) -> bool {
        false
    }

    /// A second task that the definition defines, with the suffix that its name adds to this one's.
    fn companion(&self) -> Option<(&'static str, Arc<dyn TaskKind>)> {
        None
    }

    fn as_chunk(&self) -> Option<&chunk::ChunkTask> {
        None
    }

    fn as_file_wait(&self) -> Option<&FileWait> {
        None
    }

    /// Runs one attempt. The future is not dropped: it returns soon after `attempt.end` is
    /// cancelled, once its work has really ended. Its first poll is shared with the other tasks
    /// of its grant, so it yields before it does anything slow.
    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult>;
}

/// What a running server offers to all its tasks.
pub(crate) struct ServerContext {
    /// How long a task that is being ended has to clean up.
    pub grace: Duration,
    pub processes: Processes,
    pub secrets: Secrets,
    pub logs: Arc<LogFiles>,
    pub clock: Clock,
    /// The connection that all waits for other events share.
    pub queue: tokio::sync::Mutex<rowcall_store::Channel>,
    /// Waits poll files on this runtime, so that a stalled file system blocks nothing else.
    pub file_runtime: tokio::runtime::Handle,
    /// Users' code runs on this runtime, so that it cannot block Rowcall's own tasks.
    pub user_runtime: tokio::runtime::Handle,
    /// Users' async tasks run on this one: the application's own, or else `user_runtime`.
    pub async_runtime: tokio::runtime::Handle,
}

/// What an unfinished attempt at a task without commit records leaves behind.
pub(crate) fn effect_without_commit_records(idempotent: bool) -> Effect {
    if idempotent { Effect::Harmless } else { Effect::Possible }
}
