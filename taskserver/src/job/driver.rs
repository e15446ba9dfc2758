//! Runs users' code and other tasks on behalf of one call.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rowcall_common::job::Artifact;
use rowcall_common::task::{AttemptSpec, Mode, Outcome, Task, Work};
use rowcall_common::{Params, Text};
use rowcall_record::{Fault, Result};

use super::artifacts::Instance;
use super::catalog::Artifacts;
use super::context::Contexts;
use super::registration::Role;
use crate::attempt::Attempt;
use crate::kinds::chunk::run_blocking;
use crate::kinds::{ServerContext, TaskKind};

pub(super) struct Driver<'a> {
    pub kinds: &'a BTreeMap<Text, Arc<dyn TaskKind>>,
    pub artifacts: &'a Arc<Artifacts>,
    pub host: &'a ServerContext,
    pub attempt: &'a Arc<Attempt>,
    pub contexts: &'a Contexts,
    /// The task that the call names.
    pub kind: &'a dyn TaskKind,
    /// The source in which a listener or a mapper has left a commit record.
    pub source: Mutex<Option<Text>>,
    /// Whether a listener or a mapper was cut off from work that commits by itself.
    pub has_lost_task: AtomicBool,
}

impl Driver<'_> {
    /// Runs users' code on a thread where it can block nothing of Rowcall's.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Artifacts, &Arc<Attempt>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (artifacts, attempt) = (self.artifacts.clone(), self.attempt.clone());
        run_blocking(&self.host.user_runtime, move || work(&artifacts, &attempt)).await
    }

    /// Makes an instance of the artifact, if there is one.
    pub async fn make<T: Role + ?Sized>(
        &self,
        artifact: Option<&Artifact>,
    ) -> Result<Option<Instance<T>>> {
        let Some(artifact) = artifact.cloned() else { return Ok(None) };
        self.blocking(move |all, attempt| all.make(&artifact, attempt).map(Some)).await
    }

    pub async fn call<T: Role + ?Sized, R: Send + 'static>(
        &self,
        instance: &Instance<T>,
        call: impl FnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let instance = instance.clone();
        self.blocking(move |_, _| call(&mut **crate::lock(&instance))).await
    }

    /// Runs a task as part of this attempt. It has a key of its own, which is new in each execution.
    pub async fn run_inside(
        &self,
        kind: &dyn TaskKind,
        label: &str,
        params: Params,
    ) -> Result<Params> {
        let outer = self.attempt;
        let path = format!("{}/{label}", outer.task.work.path).into();
        let work = Work { path, params, job: None, ..Work::clone(&outer.task.work) };
        let spec = AttemptSpec {
            mode: Mode::Run,
            generation: work.node.execution,
            commits: 0,
            ..outer.task.spec.clone()
        };
        let mut inner = Attempt::new(Task { work: work.into(), spec }, &outer.membership);
        (inner.job, inner.outer) = (outer.job.clone(), Some(outer.clone()));
        // A listener that is told of a stop must not be ended by that stop.
        if !outer.end.is_cancelled() {
            inner.end = outer.end.child_token();
        }
        let inner = Arc::new(inner);
        let ending = kind.run(&inner, self.host).await;
        if ending.source.is_some() {
            *crate::lock(&self.source) = ending.source;
        }
        self.has_lost_task.fetch_or(ending.outcome == Outcome::Lost, Relaxed);
        match ending.outcome {
            Outcome::Completed => Ok(ending.outputs),
            _ => Err(Fault::fatal(ending.message.as_deref().unwrap_or("it was ended"))),
        }
    }
}
