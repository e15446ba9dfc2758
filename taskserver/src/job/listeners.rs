//! The listeners of a job or a step: Rust types, or tasks from a definition file.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rowcall_common::job::{self, Artifact};
use rowcall_common::task::{Mode, Outcome, Task, Turn, Work};
use rowcall_common::{Params, text};

use super::driver::{Driver, Shared};
use super::{Listener, make, undefined};
use crate::attempt::Attempt;
use crate::chunk::{Fault, Result};
use crate::kinds::Kind;

/// The calls that a task can hear too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callback {
    BeforeJob,
    AfterJob,
    BeforeStep,
    AfterStep,
}

impl Callback {
    fn name(self) -> &'static str {
        match self {
            Self::BeforeJob => "before_job",
            Self::AfterJob => "after_job",
            Self::BeforeStep => "before_step",
            Self::AfterStep => "after_step",
        }
    }

    fn call(self, listener: &mut dyn Listener) -> Result<()> {
        match self {
            Self::BeforeJob => listener.before_job(),
            Self::AfterJob => listener.after_job(),
            Self::BeforeStep => listener.before_step(),
            Self::AfterStep => listener.after_step(),
        }
    }
}

enum Member {
    Own(Shared<dyn Listener>),
    Task(Arc<dyn Kind>, Artifact),
}

/// In the document's order.
#[derive(Default)]
pub(super) struct Listeners(Vec<Member>);

impl Listeners {
    /// Those that hear of chunks and items.
    pub fn own(&self) -> Vec<Shared<dyn Listener>> {
        let own =
            |member: &Member| if let Member::Own(it) = member { Some(it.clone()) } else { None };
        self.0.iter().filter_map(own).collect()
    }
}

impl Driver<'_> {
    pub(super) async fn listeners(&self) -> Result<Listeners> {
        let (known, mut members) = (&self.launcher.artifacts.makers.listeners, Vec::new());
        for artifact in self.contexts.call.listeners.iter().cloned() {
            members.push(if known.contains_key(&*artifact.name) {
                let made = self.blocking(move |all, attempt| {
                    make("listener", &all.makers.listeners, &artifact, attempt)
                });
                Member::Own(Arc::new(Mutex::new(made.await?)))
            } else {
                let task = self.launcher.kinds.get(&artifact.name);
                Member::Task(
                    task.ok_or_else(|| undefined("listener", &artifact.name, known.keys()))?
                        .clone(),
                    artifact,
                )
            });
        }
        Ok(Listeners(members))
    }

    pub(super) async fn tell(&self, listeners: &Listeners, callback: Callback) -> Result<()> {
        for (index, member) in listeners.0.iter().enumerate() {
            let told = match member {
                Member::Own(listener) => {
                    let listener = listener.clone();
                    self.blocking(move |_, _| callback.call(&mut **crate::lock(&listener))).await
                }
                Member::Task(kind, artifact) => {
                    self.tell_task(&**kind, artifact, index, callback).await
                }
            };
            told.map_err(|fault| fault.at(callback.name()))?;
        }
        Ok(())
    }

    async fn tell_task(
        &self,
        kind: &dyn Kind,
        artifact: &Artifact,
        index: usize,
        callback: Callback,
    ) -> Result<()> {
        let is_for_job = matches!(callback, Callback::BeforeJob | Callback::AfterJob);
        let (call, mut params) = (&self.contexts.call, Params::new());
        let (status, exit_status) = {
            let state = self.contexts.state();
            let (status, slate) = if is_for_job {
                (call.job_status, &state.answer.job)
            } else {
                (state.status, &state.answer.step)
            };
            (status.as_str(), slate.exit_status.clone())
        };
        params.set("callback", callback.name());
        params.set("step", call.step_name.clone());
        params.set("batch_status", status);
        params.set(job::EXIT_STATUS, exit_status.unwrap_or(status.into()));
        params.overlay(&job::as_parameters(&artifact.properties));
        let outputs = self.run_inside(kind, &format!("{}/{index}", callback.name()), params).await;
        if let Some(exit_status) =
            outputs.map_err(|it| it.at(&artifact.name))?.get(job::EXIT_STATUS)
        {
            let answer = &mut self.contexts.state().answer;
            let slate = if is_for_job { &mut answer.job } else { &mut answer.step };
            slate.exit_status = Some(text::message(exit_status));
        }
        Ok(())
    }

    /// Runs a task as part of this attempt. Its key is its own, and new in each execution.
    pub(super) async fn run_inside(
        &self,
        kind: &dyn Kind,
        label: &str,
        params: Params,
    ) -> Result<Params> {
        let outer = self.attempt;
        let path = format!("{}/{label}", outer.task.work.path).into();
        let work = Work { path, params, job: None, ..Work::clone(&outer.task.work) };
        let turn = Turn {
            mode: Mode::Run,
            generation: work.node.execution,
            commits: 0,
            ..outer.task.turn.clone()
        };
        let mut inner = Attempt::new(Task { work: work.into(), turn }, &outer.membership);
        inner.job = outer.job.clone();
        // What hears of a stop must not be ended by it.
        if !outer.end.is_cancelled() {
            inner.end = outer.end.child_token();
        }
        let inner = Arc::new(inner);
        let ending = kind.run(&inner, &self.launcher.host).await;
        if let Some(log) = crate::lock(&inner.log).snapshot(&inner.task) {
            outer.print(&(log.head + &log.tail));
        }
        if ending.source.is_some() {
            *crate::lock(&self.source) = ending.source;
        }
        self.has_lost_task.fetch_or(ending.outcome == Outcome::Lost, Relaxed);
        match ending.outcome {
            Outcome::Completed => Ok(ending.outputs),
            _ => Err(Fault::Fatal(ending.message.unwrap_or_else(|| "it was ended".to_owned()))),
        }
    }
}
