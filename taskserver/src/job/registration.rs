//! How a Rust program adds its own artifacts for job XML to the registry.

use std::sync::Arc;

use anyhow::anyhow;
use rowcall_chunk::Maker;
use rowcall_common::Params;
use rowcall_common::job::{Action, EXIT_STATUS, StepExecution};
use rowcall_record::Result;
use serde::de::DeserializeOwned;

use super::artifacts::{
    Analyzer, Batchlet, CheckpointAlgorithm, Collector, JobStep, Listener, Mapper, Reducer,
};
use super::context::Contexts;
use crate::registry::{Context, Registered, Registry, maker, registrations};

/// The trait object of one kind of artifact.
pub(super) trait Role: Send + 'static {
    const NAME: &'static str;
}

macro_rules! roles {
    ($($(#[$doc:meta])* $method:ident($name:literal): $role:ident,)+) => {$(
        impl Role for dyn $role {
            const NAME: &'static str = $name;
        }

        impl Registry {
            registrations! {
                $(#[$doc])*
                /// Job XML refers to it by `name`, and `make` gets only that `ref`'s properties.
                $method: $role as $name =>
                    |it, name, maker| it.artifacts.insert(($name, name.into()), Box::new(maker));
            }
        }
    )+};
}

roles! {
    /// Adds a listener for jobs or steps.
    listener("listener"): Listener,
    /// Adds a checkpoint algorithm.
    checkpoint_algorithm("checkpoint algorithm"): CheckpointAlgorithm,
    /// Adds a partition mapper, or an xJCL parameterizer.
    mapper("mapper"): Mapper,
    /// Adds a partition collector.
    collector("collector"): Collector,
    /// Adds a partition analyzer.
    analyzer("analyzer"): Analyzer,
    /// Adds a partition reducer, or an xJCL synchronization.
    reducer("reducer"): Reducer,
    /// Adds an xJCL step that works on its streams by itself.
    job_step("xJCL step"): JobStep,
}

impl Registry {
    /// Adds a batchlet. It is a task too, and its properties are then the task's parameters.
    #[track_caller]
    pub fn batchlet<P: DeserializeOwned, B: Batchlet + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<B> + Send + Sync + 'static,
    ) -> &mut Registered {
        self.artifact_task(name, move |properties, context| {
            let batchlet = Arc::new(make(properties, context.clone())?);
            let (stoppable, watched) = (batchlet.clone(), context.clone());
            let watcher = tokio::spawn(async move {
                watched.cancelled().await;
                tokio::task::spawn_blocking(move || {
                    stoppable.stop().inspect_err(|fault| watched.log(format!("stop: {fault}")))
                });
            });
            let exit_status = batchlet.process();
            watcher.abort();
            // A task that is stopped gives no outputs, but a batchlet keeps its exit status.
            exit_status
                .inspect(|it| it.iter().for_each(|it| context.contexts().suggest_exit_status(it)))
        })
    }

    /// Adds a decider. It gets the execution of the step before it or, after a split, of each
    /// flow's last step, and returns the exit status to match.
    #[track_caller]
    pub fn decider<P: DeserializeOwned>(
        &mut self,
        name: &str,
        decide: impl Fn(P, &[StepExecution], Context) -> Result<String> + Send + Sync + 'static,
    ) -> &mut Registered {
        self.artifact_task(name, move |properties, context| {
            let steps = match &context.contexts().call.action {
                Action::Decide(_, steps) => &steps[..],
                _ => &[],
            };
            decide(properties, steps, context.clone()).map(Some)
        })
    }

    #[track_caller]
    fn artifact_task<P: DeserializeOwned>(
        &mut self,
        name: &str,
        work: impl Fn(P, Context) -> Result<Option<String>> + Send + Sync + 'static,
    ) -> &mut Registered {
        self.add_blocking(name, Context::own_properties, move |properties, context: Context| {
            let exit_status = work(properties, context.clone());
            let exit_status =
                exit_status.map_err(|it| anyhow!("{}", context.contexts().note_error(&it)))?;
            Ok(Params::from_iter(exit_status.map(|it| (EXIT_STATUS, it))))
        })
    }
}

impl Context {
    fn contexts(&self) -> &Contexts {
        Contexts::of(&self.0)
    }

    /// The artifact's properties, without the aliases that a task's parameters have.
    fn own_properties(&self) -> Params {
        match &self.contexts().call.action {
            Action::Batchlet(own) | Action::Decide(own, _) if self.0.task.work.job.is_some() => {
                own.properties.clone()
            }
            _ => self.params(),
        }
    }
}
