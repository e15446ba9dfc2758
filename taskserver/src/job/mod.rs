//! Job XML: batchlets, listeners, partitions and contexts.
//!
//! A job's task carries a call. `driver` makes the call's artifacts and runs the listeners around
//! the work, which is an ordinary task or the ordinary chunk loop.

#![deny(missing_docs)]

mod artifacts;
mod context;
mod driver;
mod listeners;
mod partitions;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use artifacts::{
    Analyzer, Batchlet, CheckpointAlgorithm, Collector, JobStep, Listener, Mapper, Next, Reducer,
};
pub(crate) use context::Contexts;
pub use context::{JobContext, StepContext};
pub(crate) use driver::{Shared, run};
use futures_util::future::BoxFuture;
use rowcall_common::Text;
use rowcall_common::job::{self, Artifact};
use rowcall_common::task::Effect;
use rowcall_common::text::{did_you_mean, quoted};

use crate::attempt::{Attempt, Ending};
pub use crate::chunk::Streams;
use crate::chunk::{Fault, Result, job::Definitions};
use crate::kinds::{Host, Kind};
use crate::registry::{Context, Maker};

/// The artifacts that only a Rust program can supply, by name.
#[derive(Default)]
pub(crate) struct Makers {
    pub listeners: BTreeMap<String, Maker<dyn Listener>>,
    pub algorithms: BTreeMap<String, Maker<dyn CheckpointAlgorithm>>,
    pub mappers: BTreeMap<String, Maker<dyn Mapper>>,
    pub collectors: BTreeMap<String, Maker<dyn Collector>>,
    pub analyzers: BTreeMap<String, Maker<dyn Analyzer>>,
    pub reducers: BTreeMap<String, Maker<dyn Reducer>>,
    pub steps: BTreeMap<String, Maker<dyn JobStep>>,
}

impl Makers {
    fn names(&self) -> impl Iterator<Item = &String> {
        let Self { listeners, algorithms, mappers, collectors, analyzers, reducers, steps } = self;
        let partitions =
            mappers.keys().chain(collectors.keys()).chain(analyzers.keys()).chain(reducers.keys());
        listeners.keys().chain(algorithms.keys()).chain(steps.keys()).chain(partitions)
    }

    pub fn is_empty(&self) -> bool {
        self.names().next().is_none()
    }
}

/// All that a server has for job XML beside its tasks.
#[derive(Default)]
pub(crate) struct Artifacts {
    pub makers: Makers,
    pub parts: Definitions,
}

impl Artifacts {
    /// Adds the names under which a job's tasks come for these artifacts.
    pub fn announce(&self, kinds: &mut BTreeMap<Text, Arc<dyn Kind>>) {
        let writers = self.parts.writer_names();
        let stock = self.parts.writer_names().next().map(|_| job::STOCK_STREAM);
        let chunks = writers.chain(stock).map(job::chunk_task);
        let keep_marks = chunks.chain(self.makers.steps.keys().map(Text::from));
        let listeners = self.makers.listeners.keys().map(|name| (name.into(), Effect::Harmless));
        for (name, effect) in keep_marks.map(|name| (name, Effect::Unsettled)).chain(listeners) {
            kinds.entry(name).or_insert_with(|| Arc::new(OnlyAName(effect)));
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.makers.names().map(String::as_str).chain(self.parts.names())
    }
}

/// Stands in the catalog for an artifact that is no task by itself.
struct OnlyAName(Effect);

impl Kind for OnlyAName {
    fn effect(&self) -> Effect {
        self.0
    }

    fn run<'a>(&'a self, attempt: &'a Arc<Attempt>, _: &'a Host) -> BoxFuture<'a, Ending> {
        let name = quoted(&attempt.task.work.name);
        let cause =
            format!("{name} is a listener, a writer or an xJCL step, and cannot run as a task");
        Box::pin(async { Ending::failed(Effect::None, cause) })
    }
}

/// What to say of an artifact that this server lacks.
pub(crate) fn undefined<S: AsRef<str>>(
    sort: &str,
    name: &str,
    known: impl IntoIterator<Item = S>,
) -> Fault {
    let help = match did_you_mean(name, known) {
        none if none.is_empty() => {
            "; `rowcall check --skeleton FILE` shows what to define".to_owned()
        }
        suggestion => suggestion,
    };
    Fault::Fatal(format!("this server has no {sort} {}{help}", quoted(name)))
}

/// Makes an instance of a registered artifact.
pub(crate) fn make<T: ?Sized>(
    sort: &str,
    makers: &BTreeMap<String, Maker<T>>,
    artifact: &Artifact,
    attempt: &Arc<Attempt>,
) -> Result<Box<T>> {
    let maker = makers
        .get(&*artifact.name)
        .ok_or_else(|| undefined(sort, &artifact.name, makers.keys()))?;
    maker(&artifact.properties, Context::new(attempt)).map_err(|it| it.at(&artifact.name))
}
