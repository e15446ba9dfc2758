//! From a job's call to its answer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rowcall_common::job::{self, Action, Answer, BatchStatus, Call};
use rowcall_common::task::{Effect, Mode, Outcome};
use rowcall_common::{Params, Text};

use super::listeners::{Callback, Listeners};
use super::{Artifacts, Collector, Contexts, make};
use crate::attempt::{Attempt, Ending};
use crate::chunk::{self, Fault, Result};
use crate::kinds::Kind;
use crate::launch::{Launcher, panic_message};

/// One instance of an artifact, which several threads call in turn.
pub(crate) type Shared<T> = Arc<Mutex<Box<T>>>;

pub(super) struct Driver<'a> {
    pub launcher: &'a Launcher,
    pub attempt: &'a Arc<Attempt>,
    pub contexts: &'a Arc<Contexts>,
    /// The task of the call's name.
    kind: &'a dyn Kind,
    /// Where a listener or mapper has left a mark.
    pub source: Mutex<Option<Text>>,
    /// A listener or mapper was cut off from work that commits by itself.
    pub has_lost_task: AtomicBool,
}

/// Runs one attempt at a job's task. However that ends, its outputs are the answer.
pub(crate) async fn run(
    launcher: &Launcher,
    kind: &dyn Kind,
    attempt: &Arc<Attempt>,
    call: &str,
) -> Ending {
    tokio::task::yield_now().await;
    let contexts = match serde_json::from_str::<Call>(call) {
        Ok(call) => attempt.job.get_or_init(|| Arc::new(Contexts::new(call))),
        Err(error) => {
            return Ending::failed(Effect::None, format!("its call cannot be read: {error}"));
        }
    };
    let (source, has_lost_task) = Default::default();
    let driver = Driver { launcher, attempt, contexts, kind, source, has_lost_task };
    let mut ending = driver.answer().await;
    // An attempt whose mark is unread has to be settled first, which `Possible` would prevent.
    if driver.has_lost_task.load(Relaxed)
        && ending.outcome == Outcome::Failed
        && ending.effect != Effect::Unsettled
    {
        (ending.outcome, ending.effect) = (Outcome::Lost, Effect::Possible);
    }
    ending.source = ending.source.or(crate::lock(&driver.source).take());
    let json = contexts.answer_json().unwrap_or_else(|cause| {
        if ending.outcome == Outcome::Completed {
            (ending.outcome, ending.message) = (Outcome::Failed, Some(cause));
        }
        let Call { job, persistent, .. } = contexts.call.clone();
        serde_json::to_string(&Answer { job, persistent, ..Answer::default() }).unwrap_or_default()
    });
    Ending { outputs: Params::from_iter([(job::ANSWER, json)]), ..ending }
}

impl Driver<'_> {
    async fn answer(&self) -> Ending {
        let is_settling = self.attempt.task.turn.mode == Mode::Settle;
        match &self.contexts.call.action {
            Action::Decide(..) => self.decide().await,
            Action::Batchlet(_) | Action::Native(_) | Action::Chunk(_) | Action::OwnStep(..) => {
                if is_settling {
                    self.work(&Listeners::default(), None).await
                } else {
                    self.step().await
                }
            }
            _ if is_settling => Ending::stopped(Effect::None),
            Action::BeforeJob => self.ending(self.tell_job(Callback::BeforeJob).await),
            Action::AfterJob => self.ending(self.tell_job(Callback::AfterJob).await),
            Action::Begin(begin) => self.ending(self.begin_partitions(begin).await),
            Action::End(end) => self.ending(self.end_partitions(end).await),
        }
    }

    fn ending(&self, result: Result<()>) -> Ending {
        match result {
            Ok(()) => Ending::completed(Params::new()),
            Err(_) if self.attempt.end.is_cancelled() => Ending::stopped(Effect::Harmless),
            Err(fault) => Ending::failed(Effect::Harmless, fault),
        }
    }

    /// Runs users' code where it can block nothing of Rowcall's.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Artifacts, &Arc<Attempt>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (artifacts, attempt) = (self.launcher.artifacts.clone(), self.attempt.clone());
        let thread =
            self.launcher.host.user_runtime.spawn_blocking(move || work(&artifacts, &attempt));
        match thread.await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(payload)) => Err(Fault::Fatal(panic_message(&*payload))),
            Err(Err(error)) => Err(Fault::fatal(error)),
        }
    }

    async fn tell_job(&self, callback: Callback) -> Result<()> {
        self.tell(&self.listeners().await?, callback).await
    }

    /// Has the step's context show a failure.
    pub fn note_failure(&self, fault: &Fault) {
        let mut state = self.contexts.state();
        (state.status, state.error) = (BatchStatus::Failed, Some(fault.clone()));
    }

    async fn decide(&self) -> Ending {
        let ending = self.kind.run(self.attempt, &self.launcher.host).await;
        match ending.outputs.get(job::EXIT_STATUS) {
            Some(decision) => {
                self.contexts.state().answer.step.exit_status =
                    Some(rowcall_common::text::message(decision))
            }
            None if ending.outcome == Outcome::Completed => {
                let cause = format!("a decider must give the output {}", job::EXIT_STATUS);
                return Ending { outcome: Outcome::Failed, ..ending }.saying(cause);
            }
            None => {}
        }
        ending
    }

    /// What an earlier attempt may have left, if this one does not get to its work.
    fn untouched(&self, fault: Fault) -> Ending {
        let is_first = self.attempt.task.turn.mode == Mode::Run;
        let effect = if is_first { Effect::None } else { self.kind.effect() };
        if self.attempt.end.is_cancelled() {
            Ending::stopped(effect)
        } else {
            Ending::failed(effect, fault)
        }
    }

    async fn step(&self) -> Ending {
        let call = &self.contexts.call;
        let collector = call.collector.clone();
        let collector = self.blocking(move |artifacts, attempt| {
            let made =
                collector.map(|it| make("collector", &artifacts.makers.collectors, &it, attempt));
            Ok(made.transpose()?.map(|it| Arc::new(Mutex::new(it))))
        });
        let (listeners, collector) = match (self.listeners().await, collector.await) {
            (Ok(listeners), Ok(collector)) => (listeners, collector),
            (Err(fault), _) | (_, Err(fault)) => return self.untouched(fault),
        };
        let before = if call.is_partition {
            Ok(())
        } else {
            self.tell(&listeners, Callback::BeforeStep).await
        };
        let ending = match before.inspect_err(|fault| self.note_failure(fault)) {
            Ok(()) => self.work(&listeners, collector.clone()).await,
            Err(fault) => self.untouched(fault),
        };
        let status = match ending.outcome {
            Outcome::Completed => BatchStatus::Completed,
            Outcome::Failed => BatchStatus::Failed,
            Outcome::Stopped if !self.attempt.membership.end.is_cancelled() => BatchStatus::Stopped,
            // The step goes on in another attempt, or its fate is not known here.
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
            None if call.is_partition => Ok(()),
            None => match self.tell(&listeners, Callback::AfterStep).await {
                // A stop has cut the listener short, which must not have finished work done again.
                Err(fault)
                    if status == BatchStatus::Completed && self.attempt.end.is_cancelled() =>
                {
                    self.attempt.print(&format!("{fault}\n"));
                    Ok(())
                }
                told => told,
            },
        };
        match after {
            Err(fault) if status != BatchStatus::Failed => {
                Ending { outcome: Outcome::Failed, ..ending }.saying(fault)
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
        listeners: &Listeners,
        collector: Option<Shared<dyn Collector>>,
    ) -> Ending {
        let (host, action) = (&self.launcher.host, &self.contexts.call.action);
        let is_chunk = match action {
            Action::OwnStep(own, _) => {
                self.launcher.artifacts.makers.steps.contains_key(&*own.name)
            }
            action => matches!(action, Action::Chunk(_)),
        };
        let mut ending = if is_chunk {
            let listeners = listeners.own();
            let assemble = |artifacts: &Artifacts, attempt: &Arc<Attempt>| {
                chunk::job::assemble(artifacts, attempt, listeners, collector)
            };
            match self.blocking(assemble).await {
                Ok(task) => task.run(self.attempt, host).await,
                // The checkpoint is out of reach, so reading it again would settle nothing.
                Err(fault) => {
                    self.contexts.state().answer.uninitialised = true;
                    Ending::failed(Effect::None, fault)
                }
            }
        } else {
            self.kind.run(self.attempt, host).await
        };
        if let (Action::Native(_), Some(code)) = (action, ending.outputs.remove(job::EXIT_CODE)) {
            ending = Ending { outcome: Outcome::Completed, ..ending };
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

impl Contexts {
    /// Keeps what the collector has to say, for the analyzer.
    pub fn collect(&self, collector: &Shared<dyn Collector>) -> Result<()> {
        let data = crate::lock(collector).collect().map_err(Fault::unskippable)?;
        self.state().answer.collected.extend((!data.is_null()).then_some(data));
        Ok(())
    }
}
