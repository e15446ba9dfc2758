//! The listeners of a job or a step: Rust types, or tasks from a definition file.

use std::sync::Arc;

use rowcall_common::job::{self, Artifact};
use rowcall_common::{Params, text};
use rowcall_record::Result;

use super::artifacts::{Instance, Listener};
use super::catalog::undefined;
use super::driver::Driver;
use crate::kinds::TaskKind;

/// The callbacks that a task can receive as well as a Rust listener.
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

pub(super) enum AnyListener {
    Rust(Instance<dyn Listener>),
    Task(Arc<dyn TaskKind>, Artifact),
}

impl AnyListener {
    /// Only Rust listeners are told about chunks and items.
    pub fn as_rust(&self) -> Option<Instance<dyn Listener>> {
        if let Self::Rust(it) = self { Some(it.clone()) } else { None }
    }
}

impl Driver<'_> {
    /// Makes the call's listeners, in the order of the document.
    pub async fn listeners(&self) -> Result<Vec<AnyListener>> {
        let (known, mut listeners) = (self.artifacts, Vec::new());
        for artifact @ Artifact { name, .. } in &self.contexts.call.listeners {
            if known.maker::<dyn Listener>(name).is_some() {
                listeners.extend(self.make(Some(artifact)).await?.map(AnyListener::Rust));
            } else if let Some(kind) = self.kinds.get(name) {
                listeners.push(AnyListener::Task(kind.clone(), artifact.clone()));
            } else {
                return Err(undefined("listener", name, known.names_of::<dyn Listener>()));
            }
        }
        Ok(listeners)
    }

    pub async fn notify(&self, listeners: &[AnyListener], callback: Callback) -> Result<()> {
        for (index, listener) in listeners.iter().enumerate() {
            let result = match listener {
                AnyListener::Rust(it) => self.call(it, move |it| callback.call(it)).await,
                AnyListener::Task(kind, it) => self.notify_task(&**kind, it, index, callback).await,
            };
            result.map_err(|fault| fault.at(callback.name()))?;
        }
        Ok(())
    }

    async fn notify_task(
        &self,
        kind: &dyn TaskKind,
        artifact: &Artifact,
        index: usize,
        callback: Callback,
    ) -> Result<()> {
        let is_for_job = matches!(callback, Callback::BeforeJob | Callback::AfterJob);
        let (call, mut params) = (&self.contexts.call, Params::new());
        let (status, exit_status) = {
            let state = self.contexts.state();
            let (status, data) = if is_for_job {
                (call.job_status, &state.answer.job)
            } else {
                (state.status, &state.answer.step)
            };
            (status.as_str(), data.exit_status.clone())
        };
        params.set("callback", callback.name());
        params.set("step", call.step_name.clone());
        params.set("batch_status", status);
        params.set(job::EXIT_STATUS, exit_status.unwrap_or(status.into()));
        params.overlay(&job::as_parameters(&artifact.properties));
        let outputs = self.run_inside(kind, &format!("{}/{index}", callback.name()), params).await;
        if let Some(status) = outputs.map_err(|it| it.at(&artifact.name))?.get(job::EXIT_STATUS) {
            let answer = &mut self.contexts.state().answer;
            let data = if is_for_job { &mut answer.job } else { &mut answer.step };
            data.exit_status = Some(text::message(status));
        }
        Ok(())
    }
}
