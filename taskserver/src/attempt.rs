//! One attempt at a task, as the kind that runs it sees it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use rowcall_common::load::LoadReport;
use rowcall_common::progress::Progress;
use rowcall_common::task::{Effect, Mode, Outcome, SignalKind, Task};
use rowcall_common::{Params, Text};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::log::AttemptLog;
use crate::membership::Membership;
use crate::whole_log::LogFile;

pub(crate) struct Attempt {
    pub task: Task,
    /// The task as it was claimed, if its large parameters have been fetched into `task` since.
    pub claimed: Option<Box<Task>>,
    /// Why those parameters could not be fetched. The attempt must then not run.
    pub params_error: Option<Box<str>>,
    pub log: Mutex<AttemptLog>,
    pub log_file: Mutex<LogFile>,
    /// The attempt at a job's task that this one is part of, and whose log it shares.
    pub outer: Option<Arc<Self>>,
    /// Boxed, because few tasks have any.
    pub progress: Mutex<Option<Box<Progress>>>,
    /// What a load has found in its commit record.
    pub load: OnceLock<Box<LoadReport>>,
    pub membership: Arc<Membership>,
    /// The contexts of job XML, whose type only the module `job` knows.
    pub job: OnceLock<Arc<dyn std::any::Any + Send + Sync>>,
    /// Cancelled by a signal, the timeout, the server's shutdown or the revocation of its claims.
    pub end: CancellationToken,
    commits: AtomicU64,
    watches_end: AtomicBool,
    pause: AtomicBool,
    pause_asked: Notify,
}

impl Attempt {
    pub fn new(task: Task, membership: &Arc<Membership>) -> Self {
        Self {
            commits: AtomicU64::new(task.spec.commits),
            task,
            claimed: None,
            params_error: None,
            log: Mutex::default(),
            log_file: Mutex::default(),
            outer: None,
            progress: Mutex::default(),
            load: OnceLock::new(),
            membership: membership.clone(),
            job: OnceLock::new(),
            end: membership.end.child_token(),
            watches_end: AtomicBool::new(false),
            pause: AtomicBool::new(false),
            pause_asked: Notify::new(),
        }
    }

    pub fn as_claimed(&self) -> &Task {
        self.claimed.as_deref().unwrap_or(&self.task)
    }

    /// How many commits the task is known to have made, in this attempt and earlier ones.
    pub fn commits(&self) -> u64 {
        self.commits.load(Relaxed)
    }

    pub fn note_commits(&self, commits: u64) {
        self.commits.fetch_max(commits, Relaxed);
    }

    pub fn handle_request(&self, request: SignalKind) {
        match request {
            SignalKind::Pause => {
                self.pause.store(true, Relaxed);
                self.pause_asked.notify_one();
            }
            SignalKind::End => self.end.cancel(),
        }
    }

    /// Gives `end` to users' code. Code that asks for it is given a grace period to return in.
    pub fn watch_end(&self) -> &CancellationToken {
        self.watches_end.store(true, Relaxed);
        &self.end
    }

    pub fn watches_end(&self) -> bool {
        self.watches_end.load(Relaxed)
    }

    /// Whether the task should pause at its next checkpoint.
    pub fn should_pause(&self) -> bool {
        self.pause.load(Relaxed) || self.membership.drain.is_cancelled()
    }

    /// Returns once [`Self::should_pause`].
    pub async fn paused(&self) {
        self.membership.drain.run_until_cancelled(self.pause_asked.notified()).await;
    }

    /// Waits until the claim is known to be valid, so that a server that was frozen starts no task
    /// that another has taken over. Returns false if the attempt is ended first.
    pub async fn confirm_claim(&self) -> bool {
        if !self.membership.is_confirmed() {
            // Boxed, because this is rare and every task carries the future's size.
            Box::pin(self.end.run_until_cancelled(self.membership.confirmation())).await;
        }
        !self.end.is_cancelled()
    }

    /// Adds whole lines to the log, with their secrets masked.
    pub fn print(&self, text: &str) {
        self.append_to_log(&self.membership.mask.apply(text));
    }
}

/// How a kind says that an attempt ended.
#[derive(Debug)]
pub(crate) struct AttemptResult {
    pub outcome: Outcome,
    pub effect: Effect,
    pub message: Option<String>,
    pub outputs: Params,
    /// The source in which a commit record may exist.
    pub source: Option<Text>,
    /// Another attempt would fail in the same way.
    pub is_final: bool,
}

impl AttemptResult {
    pub fn new(outcome: Outcome, effect: Effect) -> Self {
        Self {
            outcome,
            effect,
            message: None,
            outputs: Params::new(),
            source: None,
            is_final: false,
        }
    }

    pub fn completed(outputs: Params) -> Self {
        Self { outputs, ..Self::new(Outcome::Completed, Effect::None) }
    }

    pub fn failed(effect: Effect, message: impl ToString) -> Self {
        Self::new(Outcome::Failed, effect).with_message(message)
    }

    /// For an attempt whose `end` was cancelled, whatever the reason.
    pub fn stopped(effect: Effect) -> Self {
        Self::new(Outcome::Stopped, effect)
    }

    pub fn with_message(self, message: impl ToString) -> Self {
        Self { message: Some(message.to_string()), ..self }
    }
}

/// Gives `Lost` if an earlier attempt may have had an effect, and nothing can tell whether it had.
pub(crate) fn unrepeatable(attempt: &Attempt, effect: Effect) -> Option<AttemptResult> {
    let is_unknowable = matches!(
        (attempt.task.spec.mode, effect),
        (Mode::Resume, Effect::Possible) | (Mode::Settle, Effect::Possible | Effect::Harmless)
    );
    is_unknowable.then(|| {
        let cause = "an earlier attempt ended unreported, and the task keeps no commit record that \
                     would tell how far it came";
        AttemptResult::new(Outcome::Lost, Effect::Possible).with_message(cause)
    })
}

pub(crate) fn panicked(effect: Effect, payload: &(dyn Any + Send)) -> AttemptResult {
    AttemptResult::failed(effect, panic_message(payload))
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> String {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    let words = owned.or_else(|| payload.downcast_ref::<&str>().copied());
    format!("the task panicked: {}", words.unwrap_or("with no message"))
}
