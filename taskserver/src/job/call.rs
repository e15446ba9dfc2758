//! From a job's call to its answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rowcall_common::job::{self, Action, Answer, BatchStatus, Call};
use rowcall_common::task::{Effect, Mode, Outcome};
use rowcall_common::{Params, Text, text};
use rowcall_record::{Fault, Result};

use super::artifacts::{Collector, Instance, JobStep};
use super::catalog::Artifacts;
use super::chunk;
use super::context::Contexts;
use super::driver::Driver;
use super::listeners::{AnyListener, Callback};
use crate::attempt::{Attempt, AttemptResult, unrepeatable};
use crate::kinds::{ServerContext, TaskKind};

/// Runs one attempt at a job's task. However that ends, its outputs are the answer.
pub(crate) async fn run(
    kinds: &BTreeMap<Text, Arc<dyn TaskKind>>,
    artifacts: &Arc<Artifacts>,
    host: &ServerContext,
    kind: &dyn TaskKind,
    attempt: &Arc<Attempt>,
    call: &str,
) -> AttemptResult {
    tokio::task::yield_now().await;
    let contexts = match serde_json::from_str::<Call>(call) {
        Ok(call) => Contexts::attach(attempt, || call),
        Err(error) => {
            return AttemptResult::failed(
                Effect::None,
                format!("its call cannot be read: {error}"),
            );
        }
    };
    let (source, has_lost_task) = Default::default();
    let driver = Driver { kinds, artifacts, host, attempt, contexts, kind, source, has_lost_task };
    let mut ending = driver.answer().await;
    // An attempt whose commit record is unread has to be settled first, which `Possible` would prevent.
    if driver.has_lost_task.load(Relaxed)
        && ending.outcome == Outcome::Failed
        && ending.effect != Effect::Unsettled
    {
        (ending.outcome, ending.effect) = (Outcome::Lost, Effect::Possible);
    }
    ending.source = ending.source.or(crate::lock(&driver.source).take());
    let json = contexts.answer_json().unwrap_or_else(|cause| {
        if ending.outcome == Outcome::Completed {
            (ending.outcome, ending.message) = (Outcome::Failed, Some(cause.to_string()));
        }
        let Call { job, persistent, .. } = contexts.call.clone();
        serde_json::to_string(&Answer { job, persistent, ..Answer::default() }).unwrap_or_default()
    });
    AttemptResult { outputs: Params::from_iter([(job::ANSWER, json)]), ..ending }
}

impl Driver<'_> {
    async fn answer(&self) -> AttemptResult {
        let is_settling = self.attempt.task.spec.mode == Mode::Settle;
        let result = match &self.contexts.call.action {
            Action::Decide(..) => return self.decide().await,
            Action::Batchlet(_) | Action::Native(_) | Action::Chunk(_) | Action::OwnStep(..) => {
                return if is_settling { self.work(&[], None).await } else { self.step().await };
            }
            _ if is_settling => return AttemptResult::stopped(Effect::None),
            Action::BeforeJob => self.notify_job(Callback::BeforeJob).await,
            Action::AfterJob => self.notify_job(Callback::AfterJob).await,
            Action::Begin(begin) => self.begin_partitions(begin).await,
            Action::End(end) => self.end_partitions(end).await,
        };
        result.map_or_else(
            |it| self.failed(Effect::Harmless, it),
            |()| AttemptResult::completed(Params::new()),
        )
    }

    fn failed(&self, effect: Effect, fault: Fault) -> AttemptResult {
        let is_ended = self.attempt.end.is_cancelled();
        if is_ended { AttemptResult::stopped(effect) } else { AttemptResult::failed(effect, fault) }
    }

    async fn notify_job(&self, callback: Callback) -> Result<()> {
        self.notify(&self.listeners().await?, callback).await
    }

    async fn decide(&self) -> AttemptResult {
        let ending = self.kind.run(self.attempt, self.host).await;
        match ending.outputs.get(job::EXIT_STATUS) {
            Some(decision) => {
                self.contexts.state().answer.step.exit_status = Some(text::message(decision));
            }
            None if ending.outcome == Outcome::Completed => {
                let cause = format!("a decider must give the output {}", job::EXIT_STATUS);
                return AttemptResult { outcome: Outcome::Failed, ..ending }.with_message(cause);
            }
            None => {}
        }
        ending
    }

    async fn step(&self) -> AttemptResult {
        let call = &self.contexts.call;
        // An attempt that does not get to its work reports what an earlier one may have left.
        let is_first = self.attempt.task.spec.mode == Mode::Run;
        let earlier = if is_first { Effect::None } else { self.kind.effect() };
        let (listeners, collector) =
            match (self.listeners().await, self.make(call.collector.as_ref()).await) {
                (Ok(listeners), Ok(collector)) => (listeners, collector),
                (Err(fault), _) | (_, Err(fault)) => return self.failed(earlier, fault),
            };
        // The tasks around a step's partitions make the callbacks before and after the step.
        let around = if call.is_partition { &[] } else { &listeners[..] };
        let before = self.notify(around, Callback::BeforeStep).await;
        let ending = match before.inspect_err(|fault| self.contexts.note_failure(fault)) {
            Ok(()) => self.work(&listeners, collector.clone()).await,
            Err(fault) => self.failed(earlier, fault),
        };
        let status = match ending.outcome {
            Outcome::Completed => BatchStatus::Completed,
            Outcome::Failed => BatchStatus::Failed,
            Outcome::Stopped if !self.attempt.membership.end.is_cancelled() => BatchStatus::Stopped,
            // The step goes on in another attempt, or this server does not know how it ended.
            _ => return ending,
        };
        self.contexts.state().status = status;
        if let Some(message) = ending.message.as_ref().filter(|_| status == BatchStatus::Failed) {
            self.contexts.state().error.get_or_insert_with(|| Fault::fatal(message));
        }
        let is_failed_chunk =
            status == BatchStatus::Failed && matches!(call.action, Action::Chunk(_));
        let after = match collector.filter(|_| !is_failed_chunk) {
            Some(collector) => {
                self.blocking(move |_, attempt| Contexts::of(attempt).collect(&collector)).await
            }
            None => match self.notify(around, Callback::AfterStep).await {
                // A stop has cut the listener short. Failing would run the finished step again.
                Err(fault)
                    if status == BatchStatus::Completed && self.attempt.end.is_cancelled() =>
                {
                    self.attempt.print(&format!("{fault}\n"));
                    Ok(())
                }
                result => result,
            },
        };
        match after {
            Err(fault) if status != BatchStatus::Failed => {
                AttemptResult { outcome: Outcome::Failed, ..ending }.with_message(fault)
            }
            Err(fault) => {
                self.attempt.print(&format!("after the failure: {fault}\n"));
                ending
            }
            Ok(()) => ending,
        }
    }

    async fn work(
        &self,
        listeners: &[AnyListener],
        collector: Option<Instance<dyn Collector>>,
    ) -> AttemptResult {
        let (Self { host, artifacts, .. }, action) = (self, &self.contexts.call.action);
        let is_chunk = match action {
            Action::OwnStep(own, _) => artifacts.maker::<dyn JobStep>(&own.name).is_some(),
            action => matches!(action, Action::Chunk(_)),
        };
        let mut ending = if is_chunk {
            let listeners = listeners.iter().filter_map(AnyListener::as_rust).collect();
            let plan =
                self.blocking(|all, attempt| chunk::plan(all, attempt, listeners, collector));
            match plan.await {
                // The server has announced that every chunk step can move, not knowing its writer.
                Ok(task) if let Some(lost) = unrepeatable(self.attempt, task.effect()) => lost,
                Ok(task) => task.run(self.attempt, host).await,
                // The checkpoint is out of reach, so reading it again would settle nothing.
                Err(fault) => {
                    self.contexts.state().answer.uninitialised = true;
                    AttemptResult::failed(Effect::None, fault)
                }
            }
        } else {
            self.kind.run(self.attempt, host).await
        };
        if let (Action::Native(_), Some(code)) = (action, ending.outputs.remove(job::EXIT_CODE)) {
            ending = AttemptResult { outcome: Outcome::Completed, ..ending };
            ending.outputs.set(job::EXIT_STATUS, code);
        }
        if ending.outcome == Outcome::Completed {
            let mut outputs = std::mem::take(&mut ending.outputs);
            outputs.remove(job::EXIT_STATUS).inspect(|it| self.contexts.suggest_exit_status(it));
            self.contexts.state().answer.outputs = outputs;
        }
        ending
    }
}
