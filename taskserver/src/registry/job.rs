//! A Rust program's own artifacts for job XML.

use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::job::{Action, EXIT_STATUS, StepExecution};
use serde::de::DeserializeOwned;

use super::parts::maker;
use super::{Context, Failure, Registered, Registry, Start, typed};
use crate::chunk::{Fault, Result};
use crate::job::{
    Analyzer, Batchlet, CheckpointAlgorithm, Collector, Contexts, JobStep, Listener, Mapper,
    Reducer,
};

macro_rules! registrations {
    ($($(#[$doc:meta])* $method:ident($makers:ident): $role:ident,)+) => {$(
        $(#[$doc])*
        pub fn $method<P: DeserializeOwned, T: $role + 'static>(
            &mut self,
            name: &str,
            make: impl Fn(P, Context) -> anyhow::Result<T> + Send + Sync + 'static,
        ) {
            self.makers.$makers.insert(name.to_owned(), maker(make, |it| Box::new(it)));
        }
    )+};
}

/// Each is known to job XML by its name. `make` gets the properties of that `ref`, and no others.
/// Readers, processors, writers and plain tasks are known to it too.
impl Registry {
    registrations! {
        /// Adds a listener for jobs or steps.
        listener(listeners): Listener,
        /// Adds a checkpoint algorithm.
        checkpoint_algorithm(algorithms): CheckpointAlgorithm,
        /// Adds a partition mapper, or an xJCL parameterizer.
        mapper(mappers): Mapper,
        /// Adds a partition collector.
        collector(collectors): Collector,
        /// Adds a partition analyzer.
        analyzer(analyzers): Analyzer,
        /// Adds a partition reducer, or an xJCL synchronization.
        reducer(reducers): Reducer,
        /// Adds an xJCL step that works on its streams by itself.
        job_step(steps): JobStep,
    }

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
        let work = Arc::new(work);
        let start: Start = Box::new(move |context, runtime| {
            let work = work.clone();
            runtime.spawn_blocking(move || {
                let properties =
                    typed::read(&context.own_properties()).map_err(Failure::Parameters)?;
                let exit_status = work(properties, context.clone()).map_err(|fault: Fault| {
                    let error = anyhow::anyhow!("{fault}");
                    context.contexts().state().error = Some(fault);
                    Failure::Task(error)
                })?;
                Ok(exit_status.map(|it| (EXIT_STATUS, it)).into_iter().collect())
            })
        });
        self.add(name, start)
    }
}

impl Context {
    fn contexts(&self) -> &Contexts {
        Contexts::of(&self.0)
    }

    /// Without the aliases that a task's parameters have.
    fn own_properties(&self) -> Params {
        match &self.contexts().call.action {
            Action::Batchlet(own) | Action::Decide(own, _) if self.0.task.work.job.is_some() => {
                own.properties.clone()
            }
            _ => self.params(),
        }
    }
}
