//! The artifacts that a task server has for job XML, beside its tasks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use rowcall_chunk::Maker;
use rowcall_common::Text;
use rowcall_common::job::{self, Artifact};
use rowcall_common::task::Effect;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_record::{Fault, Result};

use super::artifacts::{Instance, JobStep, Listener};
use super::definitions::PartDefinitions;
use super::registration::Role;
use crate::attempt::{Attempt, AttemptResult};
use crate::kinds::{ServerContext, TaskKind};
use crate::registry::ArtifactMakers;

#[derive(Default)]
pub(crate) struct Artifacts {
    pub makers: ArtifactMakers,
    pub parts: PartDefinitions,
}

impl Artifacts {
    /// Adds the task names under which a job's calls arrive for these artifacts.
    pub fn announce(&self, kinds: &mut BTreeMap<Text, Arc<dyn TaskKind>>) {
        let writers = self.parts.writers.keys().map(Text::as_str);
        let stock = (!self.parts.writers.is_empty()).then_some(job::STOCK_STREAM);
        let chunks = writers.chain(stock).map(job::chunk_task);
        let steps = chunks.chain(self.names_of::<dyn JobStep>().map(Text::from));
        let listeners = self.names_of::<dyn Listener>().map(|it| (it.into(), Effect::Harmless));
        for (name, effect) in steps.map(|name| (name, Effect::Unsettled)).chain(listeners) {
            kinds.entry(name).or_insert_with(|| Arc::new(Placeholder(effect)));
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let PartDefinitions { readers, processors, writers, .. } = &self.parts;
        let parts = readers.keys().chain(processors.keys()).chain(writers.keys());
        self.makers.keys().map(|(_, name)| name).chain(parts).map(Text::as_str)
    }

    pub(super) fn names_of<T: Role + ?Sized>(&self) -> impl Iterator<Item = &str> {
        self.makers.keys().filter(|(role, _)| *role == T::NAME).map(|(_, name)| name.as_str())
    }

    pub(super) fn maker<T: Role + ?Sized>(&self, name: &Text) -> Option<&Maker<T>> {
        self.makers.get(&(T::NAME, name.clone()))?.downcast_ref()
    }

    pub(super) fn make<T: Role + ?Sized>(
        &self,
        Artifact { name, properties }: &Artifact,
        attempt: &Arc<Attempt>,
    ) -> Result<Instance<T>> {
        let maker =
            self.maker(name).ok_or_else(|| undefined(T::NAME, name, self.names_of::<T>()))?;
        let made = maker(properties, &(attempt.clone() as _)).map_err(|fault| fault.at(name))?;
        Ok(Arc::new(Mutex::new(made)))
    }
}

/// Stands among the server's tasks for an artifact that is not a task by itself.
struct Placeholder(Effect);

impl TaskKind for Placeholder {
    fn effect(&self) -> Effect {
        self.0
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        _: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        let name = quoted(&attempt.task.work.name);
        let cause =
            format!("{name} is a listener, a writer or an xJCL step, and cannot run as a task");
        Box::pin(async { AttemptResult::failed(Effect::None, cause) })
    }
}

/// The fault for an artifact that this server lacks.
pub(super) fn undefined(role: &str, name: &str, known: impl Iterator<Item: AsRef<str>>) -> Fault {
    const SKELETON: &str = "; `rowcall check --skeleton FILE` shows what to define";
    let suggestion = did_you_mean(name, known);
    let help = if suggestion.is_empty() { SKELETON } else { &suggestion };
    Fault::fatal(format!("this server has no {role} {}{help}", quoted(name)))
}
