//! What a Rust task knows of its attempt.

use std::fmt::Display;
use std::sync::Arc;

use rowcall_common::{EventStatus, Params};

use crate::attempt::Attempt;

/// The attempt that a task is running as. It is cheap to clone.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Attempt>);

impl Context {
    pub(crate) fn new(attempt: &Arc<Attempt>) -> Self {
        Self(attempt.clone())
    }

    /// The event's `eventid`.
    pub fn event_id(&self) -> &str {
        &self.0.task.work.eventid
    }

    /// The node's path in its event, such as `00002[001]/00001`.
    pub fn path(&self) -> &str {
        &self.0.task.work.path
    }

    /// This task's value, if its node is split.
    pub fn split_value(&self) -> Option<&str> {
        self.0.task.spec.splitkey.as_deref()
    }

    /// The attempt's number, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.task.spec.attempt
    }

    /// An idempotency key: the same over all attempts at this task, and different for any other
    /// work.
    pub fn task_key(&self) -> String {
        self.0.task.key()
    }

    /// For a finally node, how the rest of its map ended.
    pub fn event_status(&self) -> Option<EventStatus> {
        self.0.task.work.event_status
    }

    /// All the task's parameters, as text.
    pub fn params(&self) -> Params {
        self.0.task.params()
    }

    /// Adds a line to the attempt's log, which `rowcall logs` shows on any host.
    pub fn log(&self, line: impl Display) {
        self.0.print(&format!("{line}\n"));
    }

    /// Whether the attempt is to end: by an operator, its timeout or its server's shutdown. From
    /// then on it counts as not completed, whatever the task returns.
    pub fn is_cancelled(&self) -> bool {
        self.0.watch_end().is_cancelled()
    }

    /// Waits until [`Self::is_cancelled`].
    pub async fn cancelled(&self) {
        self.0.watch_end().cancelled().await;
    }
}
