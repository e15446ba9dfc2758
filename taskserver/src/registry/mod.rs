//! A Rust program's own tasks.

#![deny(missing_docs)]

mod check;
mod context;
mod parts;
mod typed;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::panic::Location;
use std::sync::Arc;

pub use check::RegistryError;
pub use context::Context;
use futures_util::future::BoxFuture;
pub(crate) use parts::{maker, registrations};
use rowcall_chunk::Parts;
use rowcall_common::task::Effect;
use rowcall_common::{Params, Text, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use crate::attempt::{Attempt, AttemptResult, panicked};
use crate::kinds::{ServerContext, TaskKind, effect_without_commit_records};

/// The tasks that a Rust program offers, by the names that nodes call them.
///
/// A task is a function of its parameters and a [`Context`].
///
/// - **Parameters** are any type that serde can fill from named text values: a struct, [`Params`]
///   for all of them as they are, or `()` for none. A field may be text, a number, a `bool`
///   (`true`, `yes` or `1`; `false`, `no` or `0`), a date, an enum, an `Option` (`None` when the
///   value is missing or empty) or a `Vec` (a `;` list). A missing or unfit parameter fails the
///   attempt before the function is called.
/// - **Outputs** are `()`, [`Params`], or any struct or map that serde can write. A `Vec` becomes a
///   `;` list.
/// - An error or a panic fails the attempt, and its text is the attempt's message.
///
/// ```
/// use rowcall_taskserver::{Context, Registry};
///
/// #[derive(serde::Deserialize)]
/// struct Department {
///     dtpnum: String,
///     year: u16,
/// }
///
/// #[derive(serde::Serialize)]
/// struct Figures {
///     rows: usize,
/// }
///
/// fn count(Department { dtpnum, year }: Department, context: Context) -> anyhow::Result<Figures> {
///     let text = std::fs::read_to_string(format!("{year}/{dtpnum}.csv"))?;
///     context.log(format!("read {} bytes", text.len()));
///     Ok(Figures { rows: text.lines().count() })
/// }
///
/// let mut registry = Registry::default();
/// registry.splitter("DEPARTMENTS", "dtpnum", |(), _| async { Ok(["001", "002"]) });
/// registry.blocking("COUNT", count).idempotent();
/// registry.task("GREET", |(), context| async move {
///     context.log(format!("this is {}", context.event_id()));
///     Ok(())
/// });
/// ```
#[derive(Default)]
pub struct Registry {
    tasks: Vec<Registered>,
    pub(crate) parts: Parts,
    pub(crate) artifacts: ArtifactMakers,
    registrations: Vec<check::Registration>,
}

/// The `Maker` of each artifact for job XML, by its role and its name.
pub(crate) type ArtifactMakers = BTreeMap<(&'static str, Text), Box<dyn Any + Send + Sync>>;

/// A task in a [`Registry`].
pub struct Registered {
    pub(crate) name: Text,
    pub(crate) caller: &'static Location<'static>,
    idempotent: bool,
    spawn: Spawn,
}

type Spawn =
    Box<dyn Fn(Context, &ServerContext) -> JoinHandle<Result<Params, TaskError>> + Send + Sync>;

enum TaskError {
    /// The function was never called.
    Parameters(String),
    Task(anyhow::Error),
}

impl Registry {
    /// Adds an async task. It runs on a runtime that only such tasks share, or on the
    /// application's own if that has started the task server.
    ///
    /// To end it, Rowcall drops its future. A task that has asked its [`Context`] about
    /// cancellation first gets the server's `grace` to return by itself.
    #[track_caller]
    pub fn task<P, O, F, Fut>(&mut self, name: &str, task: F) -> &mut Registered
    where
        P: DeserializeOwned + Send,
        O: Serialize,
        F: Fn(P, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<O>> + Send + 'static,
    {
        let task = Arc::new(task);
        let spawn: Spawn = Box::new(move |context, host| {
            let task = task.clone();
            host.async_runtime.spawn(async move {
                let params = typed::read(&context.params()).map_err(TaskError::Parameters)?;
                task(params, context)
                    .await
                    .and_then(|it| typed::write(&it))
                    .map_err(TaskError::Task)
            })
        });
        self.add(name, spawn)
    }

    /// Adds a task that may block, which gets a thread to itself.
    ///
    /// Nothing can interrupt a thread, so a long task should look at [`Context::is_cancelled`].
    /// One that is being ended keeps its share of the capacity until it returns.
    #[track_caller]
    pub fn blocking<P, O, F>(&mut self, name: &str, task: F) -> &mut Registered
    where
        P: DeserializeOwned,
        O: Serialize,
        F: Fn(P, Context) -> anyhow::Result<O> + Send + Sync + 'static,
    {
        self.add_blocking(name, Context::params, move |it, context| {
            typed::write(&task(it, context)?)
        })
    }

    #[track_caller]
    pub(crate) fn add_blocking<P: DeserializeOwned>(
        &mut self,
        name: &str,
        params: fn(&Context) -> Params,
        task: impl Fn(P, Context) -> anyhow::Result<Params> + Send + Sync + 'static,
    ) -> &mut Registered {
        let task = Arc::new(task);
        let spawn: Spawn = Box::new(move |context, host| {
            let task = task.clone();
            host.user_runtime.spawn_blocking(move || {
                let params = typed::read(&params(&context)).map_err(TaskError::Parameters)?;
                task(params, context).map_err(TaskError::Task)
            })
        });
        self.add(name, spawn)
    }

    /// Adds an async task whose values become the `;` list `output`, for a later node's `splitby`.
    #[track_caller]
    pub fn splitter<P, L, F, Fut>(&mut self, name: &str, output: &str, split: F) -> &mut Registered
    where
        P: DeserializeOwned + Send,
        L: IntoIterator<Item: Display>,
        F: Fn(P, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<L>> + Send + 'static,
    {
        let output = Text::from(output);
        self.task(name, move |params, context| {
            let (values, output) = (split(params, context), output.clone());
            async move {
                let values = values.await?.into_iter().map(|value| value.to_string());
                let list = params::list(&output, values)?;
                Ok(Params::from_iter([(output, list)]))
            }
        })
    }

    #[track_caller]
    fn add(&mut self, name: &str, spawn: Spawn) -> &mut Registered {
        let caller = self.note("task", name);
        self.tasks.push_mut(Registered { name: name.into(), caller, idempotent: false, spawn })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.registrations.is_empty()
    }

    pub(crate) fn take_tasks(&mut self) -> Vec<Registered> {
        std::mem::take(&mut self.tasks)
    }
}

impl Registered {
    /// Declares that running the task twice does no harm. If its server dies, it then moves to
    /// another by itself; otherwise it is `LOST`.
    pub fn idempotent(&mut self) -> &mut Self {
        self.idempotent = true;
        self
    }
}

impl TaskKind for Registered {
    fn effect(&self) -> Effect {
        effect_without_commit_records(self.idempotent)
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            let effect = self.effect();
            let mut running = (self.spawn)(Context::new(attempt), host);
            let returned = tokio::select! {
                biased;
                // A task that returns early because it was told to has not done its work.
                () = attempt.end.cancelled() => {
                    let grace = if attempt.watches_end() { host.grace } else { Default::default() };
                    if grace.is_zero() || tokio::time::timeout(grace, &mut running).await.is_err() {
                        running.abort();
                        let _ = running.await;
                    }
                    return AttemptResult::stopped(effect);
                }
                returned = &mut running => returned,
            };
            match returned.map_err(|error| error.try_into_panic()) {
                Ok(_) if attempt.end.is_cancelled() => AttemptResult::stopped(effect),
                Ok(Ok(outputs)) => AttemptResult::completed(outputs),
                Ok(Err(TaskError::Parameters(message))) => {
                    AttemptResult::failed(Effect::None, message)
                }
                Ok(Err(TaskError::Task(error))) => {
                    AttemptResult::failed(effect, format!("{error:#}"))
                }
                Err(Ok(payload)) => panicked(effect, &*payload),
                Err(Err(_)) => AttemptResult::stopped(effect),
            }
        })
    }
}
