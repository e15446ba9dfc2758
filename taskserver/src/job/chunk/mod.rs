//! A job's chunk step: it finds the parts that the call names, and gives them to the one loop.

mod faults;
mod hooks;
mod parts;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use faults::PartRules;
use hooks::JobHooks;
use parts::{Cache, Chain, WithListeners, obtain};
use rowcall_chunk::step::{
    Boundary, FaultPolicy, PartFactory, RETRY_LIMIT, Resources, StepParts, StepPlan,
};
use rowcall_chunk::{Maker, Processor, Reader, ReaderPlan, Writer, WriterPlan};
use rowcall_common::Params;
use rowcall_common::job::{self, Action, Stream};
use rowcall_common::text::quoted;
use rowcall_datasource::DataSource;
use rowcall_record::{Fault, Result, fail};
use streams::{Fanout, Feed, Iterations, OutputStream};

use super::artifacts::{Collector, Instance, JobStep, Listener, Streams};
use super::catalog::{Artifacts, undefined};
use super::classes::{self, Ancestry};
use super::context::Contexts;
use super::definitions::{Defined, DefinedParts, PartDefinitions};
use crate::attempt::Attempt;
use crate::kinds::chunk::{ChunkTask, LoadPlan};

/// A stream of the call, and the definition that it names.
struct BoundStream<P, T: ?Sized> {
    stream: Stream,
    defined: Defined<P>,
    cache: Cache<T>,
}

impl<P: Clone, T: ?Sized> BoundStream<P, T> {
    fn find(stream: &Stream, known: &DefinedParts<P>) -> Option<Self> {
        let defined = stream.names.iter().find_map(|name| known.get(name))?.clone();
        Some(Self { stream: stream.clone(), defined, cache: Cache::new() })
    }

    fn rules(&self, hooks: &JobHooks, is_user_code: bool, built_in: Ancestry) -> PartRules {
        let (declared, rules) =
            (self.defined.classes.clone(), hooks.rules(self.stream.skip.as_ref()));
        PartRules { is_user_code, declared, built_in, is_stream: true, ..rules }
    }
}

/// What the step does about its earlier rows. No one writer can speak for several that insert.
fn load_of<'a>(
    known: &PartDefinitions,
    writers: impl Iterator<Item = &'a Stream>,
) -> Option<LoadPlan> {
    let mut loads = writers.filter_map(|stream| {
        let name = stream.names.iter().find(|name| known.writers.contains_key(*name))?;
        Some(known.loads.get(name)?.clone().with_params(job::as_parameters(&stream.properties)))
    });
    let first = loads.next()?;
    Some(if loads.next().is_some() { LoadPlan::default() } else { first })
}

type BoundWriter = BoundStream<(Arc<WriterPlan>, Arc<DataSource>), dyn Writer>;

struct JobParts {
    hooks: Arc<JobHooks>,
    readers: Vec<BoundStream<Arc<ReaderPlan>, dyn Reader>>,
    /// The processor's `error_class`, and a cache for each member of its chain.
    processors: (Vec<String>, Vec<Cache<dyn Processor>>),
    writers: Vec<BoundWriter>,
    own_step: Option<(Maker<dyn JobStep>, Params)>,
    own_step_cache: Cache<dyn JobStep>,
}

/// The attempt's chunk step.
pub(super) fn plan(
    artifacts: &Artifacts,
    attempt: &Arc<Attempt>,
    listeners: Vec<Instance<dyn Listener>>,
    collector: Option<Instance<dyn Collector>>,
) -> Result<ChunkTask> {
    let (own, spec) = match &Contexts::of(attempt).call.action {
        Action::Chunk(spec) => (None, spec),
        Action::OwnStep(own, spec) => (Some(own), spec),
        _ => fail!("the call is for no chunk step"),
    };
    let (known, mut readers, mut writers) = (&artifacts.parts, Vec::new(), Vec::new());
    for stream in &spec.streams {
        let reader = BoundStream::find(stream, &known.readers);
        match (stream.writes(), reader, BoundStream::find(stream, &known.writers)) {
            (true, _, Some(writer)) => writers.push(writer),
            (false, Some(reader), _) => readers.push(reader),
            (false, None, Some(writer)) if own.is_some() => writers.push(writer),
            (true, Some(reader), None) if own.is_some() => readers.push(reader),
            (true, ..) => return Err(undefined("writer", &stream.names[0], known.writers.keys())),
            (false, ..) => return Err(undefined("reader", &stream.names[0], known.readers.keys())),
        }
    }
    one_source("read", readers.iter().filter_map(|it| it.defined.plan.source()))?;
    let targets = writers.iter().map(|it| &it.defined.plan).filter(|it| it.0.shares_transaction());
    let target = one_source("write", targets.map(|it| &it.1))?;
    let Some(source) = target.or(known.default_source.as_ref()).cloned() else {
        fail!("the source 'default', which keeps the checkpoint, is not usable");
    };
    let algorithm = spec.algorithm.as_ref().map(|it| artifacts.make(it, attempt)).transpose()?;
    let (processors, declared) = match spec.processor.as_ref().map(|it| &it.name) {
        Some(name) if let Some(it) = known.processors.get(name) => {
            (it.plan.clone(), it.classes.clone())
        }
        Some(name) => return Err(undefined("processor", name, known.processors.keys())),
        None => Default::default(),
    };
    let (spec, attempt, last_item, state) =
        ((**spec).clone(), attempt.clone(), 0.into(), Default::default());
    let hooks =
        Arc::new(JobHooks { spec, attempt, listeners, algorithm, collector, last_item, state });
    let load = load_of(known, writers.iter().map(|it| &it.stream));
    let parts = JobParts {
        hooks: hooks.clone(),
        readers,
        processors: (declared, processors.iter().map(|_| Cache::new()).collect()),
        writers,
        own_step: own
            .and_then(|it| Some((artifacts.maker(&it.name)?.clone(), it.properties.clone()))),
        own_step_cache: Cache::new(),
    };
    let readers = parts.readers.iter().map(|it| it.defined.plan.clone()).collect();
    let writers = parts.writers.iter().map(|it| it.defined.plan.0.clone()).collect();
    let factory = Arc::new(parts);
    let plan =
        StepPlan { readers, processors, writers, source, retry_limit: RETRY_LIMIT, hooks, factory };
    Ok(ChunkTask::new(plan).with_load(load))
}

fn one_source<'a>(
    verb: &str,
    mut sources: impl Iterator<Item = &'a Arc<DataSource>>,
) -> Result<Option<&'a Arc<DataSource>>> {
    let Some(first) = sources.next() else { return Ok(None) };
    if let Some(other) = sources.find(|other| other.name() != first.name()) {
        let (first, other) = (quoted(first.name()), quoted(other.name()));
        fail!(
            "its streams {verb} in the sources {first} and {other}, and one step can use only one"
        );
    }
    Ok(Some(first))
}

impl JobParts {
    fn parameters(&self, properties: &Params, is_user_code: bool) -> Params {
        let params = if is_user_code { properties.clone() } else { job::as_parameters(properties) };
        self.hooks.attempt.task.with_keys(params)
    }

    fn inputs(&self, writers: &[Arc<WriterPlan>], resources: &Resources) -> Result<Streams> {
        let (mut streams, target) = (Streams::default(), &resources.target);
        for bound @ BoundStream { stream, defined, cache } in &self.readers {
            let (plan, is_own) = (&*defined.plan, defined.plan.is_user_code());
            let params = self.parameters(&stream.properties, is_own);
            let make = || {
                plan.make(
                    &rowcall_chunk::Expect::default(),
                    target,
                    writers,
                    &params,
                    resources.reading.as_ref(),
                    None,
                )
            };
            let built_in =
                if matches!(plan, ReaderPlan::Files(_)) { classes::MALFORMED } else { &[] };
            let rules = bound.rules(&self.hooks, is_own, built_in);
            let reader =
                WithListeners::new(obtain(is_own.then_some(cache), make)?, &self.hooks, rules);
            streams.readers.push((stream.logical_name.clone(), reader));
        }
        Ok(streams)
    }

    fn processor(
        &self,
        plan: &StepPlan,
        resources: &mut Resources,
    ) -> Result<Option<Box<dyn Processor>>> {
        let Some(artifact) = &self.hooks.spec.processor else { return Ok(None) };
        let ((declared, caches), mut processors) = (&self.processors, Vec::new());
        for (plan, cache) in plan.processors.iter().zip(caches) {
            let params = self.parameters(&artifact.properties, plan.is_user_code());
            let make = || plan.make(&params, resources);
            processors.push(obtain(plan.is_user_code().then_some(cache), make)?);
        }
        let is_user_code = plan.processors.iter().any(|it| it.is_user_code());
        let is_item_by_item = is_user_code || !self.hooks.listeners.is_empty();
        let rules =
            PartRules { is_user_code, declared: declared.clone(), ..self.hooks.rules(None) };
        Ok(Some(WithListeners::new(Chain { processors, is_item_by_item }, &self.hooks, rules)))
    }

    fn outputs(&self, streams: &mut Streams, resources: &Resources) -> Result<Vec<OutputStream>> {
        let (mut outputs, hooks) = (Vec::new(), &self.hooks);
        for bound @ BoundStream { stream, defined, cache } in &self.writers {
            let (plan, name, mut mapping) = (&defined.plan.0, &stream.logical_name, None);
            let is_own = plan.is_user_code();
            let writer = obtain(is_own.then_some(cache), || {
                let params = self.parameters(&stream.properties, is_own);
                let (processor, writer) = plan.make(&params, &resources.target, stream.appends)?;
                if let Some(processor) = processor {
                    let processors = vec![obtain(None, || Ok(processor))?];
                    // The database would have rejected a value that does not fit its column.
                    let rules = bound.rules(hooks, false, classes::SQL_DATA);
                    let chain = Chain { processors, is_item_by_item: false };
                    mapping = Some(WithListeners::new(chain, hooks, rules) as _);
                }
                Ok(writer)
            })?;
            let buffer = (name.clone(), Arc::default());
            let feed = match &self.own_step {
                Some(_) => Feed::Buffer(streams.buffers.push_mut(buffer).1.clone()),
                None if name == job::ERROR_STREAM => Feed::Filtered,
                None => Feed::Kept,
            };
            let writer = WithListeners::new(writer, hooks, bound.rules(hooks, is_own, &[]));
            let session = plan.shares_transaction().then(|| resources.target.clone());
            outputs.push(OutputStream { feed, mapping, writer, session });
        }
        Ok(outputs)
    }
}

impl PartFactory for JobParts {
    fn make(&self, plan: &StepPlan, resources: &mut Resources) -> Result<StepParts> {
        let (hooks, spec) = (&self.hooks, &self.hooks.spec);
        let mut streams = self.inputs(&plan.writers, resources)?;
        let processor = self.processor(plan, resources)?;
        let mut outputs = self.outputs(&mut streams, resources)?;
        let reader = if let Some((maker, properties)) = &self.own_step {
            let make = || maker(properties, &resources.target.context);
            let step = obtain(Some(&self.own_step_cache), make)?;
            let reader = Iterations { step, streams, hooks: hooks.clone(), is_complete: false };
            let rules = PartRules { is_user_code: true, ..hooks.rules(None) };
            WithListeners::new(obtain::<dyn Reader>(None, || Ok(Box::new(reader)))?, hooks, rules)
        } else {
            streams.readers.pop().ok_or_else(|| Fault::fatal("the step has no reader"))?.1
        };
        let is_main = |it: &mut OutputStream| matches!(it.feed, Feed::Kept);
        let mapping = outputs.iter_mut().find_map(|it| is_main(it).then(|| it.mapping.take()));
        let has_one_output = outputs.len() == 1;
        Ok(StepParts {
            reader,
            processors: processor.into_iter().chain(mapping.flatten()).collect(),
            writer: match outputs.pop_if(|it| has_one_output && is_main(it)) {
                Some(only) => only.writer,
                None => Box::new(Fanout(outputs)),
            },
            boundary: Boundary::After {
                count: spec.item_count.map_or(usize::MAX, |count| count as usize),
                time: spec.seconds.map_or(Duration::MAX, Duration::from_secs),
            },
            // A bad record reaches the loop only after its part's policy has let it be skipped.
            policy: FaultPolicy::skipping(None),
            one_by_one: hooks.watches_items()
                || self.own_step.is_some()
                || plan.writers.iter().any(|it| it.is_user_code()),
            // A retry reads again what its own chunk had read, and no more.
            may_read_ahead: has_one_output && spec.retry.classes.include.is_empty(),
        })
    }
}
