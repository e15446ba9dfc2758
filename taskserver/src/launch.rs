//! Runs a claimed task and makes its report. This is the part that all kinds share.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rowcall_common::exchange::TaskLog;
use rowcall_common::task::{Effect, Mode, Outcome, Report};
use rowcall_common::{Text, Timestamp, text};
use rowcall_config::Seconds;
use tokio::sync::mpsc::UnboundedSender;

use crate::attempt::{Attempt, AttemptResult, panicked, unrepeatable};
use crate::claims::ClaimIndex;
use crate::job::{self, Artifacts};
use crate::kinds::{ServerContext, TaskKind};

pub(crate) struct EndedAttempt {
    pub attempt: Arc<Attempt>,
    pub claim: ClaimIndex,
    pub report: Report,
    pub log: Option<Box<TaskLog>>,
}

pub(crate) struct Launcher {
    pub kinds: BTreeMap<Text, Arc<dyn TaskKind>>,
    pub artifacts: Arc<Artifacts>,
    pub host: ServerContext,
    pub finished: UnboundedSender<Vec<EndedAttempt>>,
}

impl Launcher {
    /// Starts the attempts that one exchange granted. Those that end without waiting for anything
    /// are handed back together, and need no tokio task.
    pub async fn launch(self: Arc<Self>, exchange: u64, attempts: Vec<Arc<Attempt>>) {
        let mut finished = Vec::new();
        for (index, attempt) in attempts.into_iter().enumerate() {
            let mut running =
                Box::pin(self.clone().supervise(attempt, ClaimIndex { exchange, index }));
            match (&mut running).now_or_never() {
                Some(done) => finished.push(done),
                None => {
                    let sender = self.finished.clone();
                    tokio::spawn(running.map(move |done| drop(sender.send(vec![done]))));
                }
            }
        }
        if !finished.is_empty() {
            let _ = self.finished.send(finished);
        }
    }

    async fn supervise(self: Arc<Self>, attempt: Arc<Attempt>, claim: ClaimIndex) -> EndedAttempt {
        let task = &attempt.task;
        let start = self.host.clock.now();
        let result = match self.kinds.get(&task.work.name) {
            Some(kind) => self.run(&**kind, &attempt).await,
            None => AttemptResult::failed(Effect::None, "this server has no such task"),
        };
        let time = start..self.host.clock.now().max(start);
        let mut report = Report {
            message: result.message.map(|it| text::message(&self.host.secrets.mask.apply(&it))),
            outputs: result.outputs,
            source: result.source,
            ..Report::new(task, result.outcome, result.effect, time)
        };
        if report.outcome != Outcome::Completed && attempt.commits() > task.spec.commits {
            report.set_commits(attempt.commits());
        }
        if result.is_final {
            report.set_final();
        }
        if let Some(load) = attempt.load.get() {
            report.set_load(load);
        }
        attempt.finish_log().await;
        let log = crate::lock(&attempt.log).snapshot(task).map(Box::new);
        EndedAttempt { attempt, claim, report, log }
    }

    /// A wait's timeout counts from its first start, even if it has moved to another server.
    fn time_left(&self, kind: &dyn TaskKind, attempt: &Attempt, timeout: Duration) -> Duration {
        /// An overdue wait still checks once, since its file or row may have come in the meantime.
        const MIN_TIME_LEFT: Duration = Duration::from_secs(1);
        let Some(began) = attempt.task.spec.began.filter(|_| kind.only_waits()) else {
            return timeout;
        };
        let end = Timestamp::from_second(began.get().into()) + timeout;
        (end - self.host.clock.now()).max(MIN_TIME_LEFT).min(timeout)
    }

    async fn run(&self, kind: &dyn TaskKind, attempt: &Arc<Attempt>) -> AttemptResult {
        let (mode, effect) = (attempt.task.spec.mode, kind.effect());
        let unstarted =
            || AttemptResult::stopped(if mode == Mode::Run { Effect::None } else { effect });
        if !attempt.confirm_claim().await {
            return unstarted();
        }
        // The controller stores the parameters again with the next attempt.
        if let Some(cause) = &attempt.params_error {
            return unstarted().with_message(cause);
        }
        if let Some(lost) = unrepeatable(attempt, effect) {
            return lost;
        }
        let running = match &attempt.task.work.job {
            None => kind.run(attempt, &self.host),
            Some(call) => {
                Box::pin(job::run(&self.kinds, &self.artifacts, &self.host, kind, attempt, call))
            }
        };
        let running = AssertUnwindSafe(running).catch_unwind();
        let mut running = running.map(|result| result.unwrap_or_else(|it| panicked(effect, &*it)));
        let result = match attempt.task.work.timeout {
            None => running.await,
            Some(timeout) => {
                let left = self.time_left(kind, attempt, timeout);
                match Box::pin(tokio::time::timeout(left, &mut running)).await {
                    Ok(result) => result,
                    Err(_) if attempt.end.is_cancelled() => running.await,
                    Err(_) => {
                        attempt.end.cancel();
                        timed_out(running.await, Seconds(timeout))
                    }
                }
            }
        };
        match result.outputs.validate() {
            Ok(()) => result,
            Err(error) => AttemptResult {
                source: result.source,
                ..AttemptResult::failed(effect, format!("the outputs cannot be kept: {error}"))
            },
        }
    }
}

/// An attempt that completed or failed by itself as the timeout came keeps its outcome.
fn timed_out(result: AttemptResult, timeout: Seconds) -> AttemptResult {
    if !matches!(result.outcome, Outcome::Stopped | Outcome::Lost) {
        return result;
    }
    let more = result.message.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
    AttemptResult { outcome: Outcome::TimedOut, ..result }
        .with_message(format!("it ran past its timeout of {timeout}{more}"))
}
