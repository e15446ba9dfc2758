//! A job's chunk step, put together from the parts that it names, for the one loop.

mod definitions;
mod ruled;
mod rules;
mod streams;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use definitions::Definitions;
use definitions::{Defined, Table};
use rowcall_common::Params;
use rowcall_common::job::{self, Action, Artifact, Stream};
use rowcall_common::task::Effect;
use rowcall_common::text::quoted;
use rowcall_store::source::Source;
use ruled::{Chain, Home, Lent, Ruled};
use rules::Traits;
pub(super) use rules::{Rules, Skips};
pub use streams::Streams;
use streams::{Buffer, Fanout, Feed, Iterations, Outlet};

use super::classes::{self, Ancestry};
use super::definition::RETRY_LIMIT;
use super::intake::{Boundary, Intake};
use super::link::Link;
use super::processors::Program;
use super::step::Step;
use super::task::{Blueprint, ChunkTask};
use super::{Processor, ProcessorPlan, Reader, ReaderPlan, Result, Writer, WriterPlan};
use crate::attempt::Attempt;
use crate::job::{Artifacts, Collector, Contexts, JobStep, Listener, Shared, make, undefined};
use crate::kinds::Kind;
use crate::registry::{Context, Maker};
use rowcall_record::fail;

/// A stream, and the definition that it has found.
struct Bound<P, T: ?Sized> {
    stream: Stream,
    defined: Arc<Defined<P>>,
    home: Home<Box<T>>,
}

impl<P, T: ?Sized> Bound<P, T> {
    fn find(stream: &Stream, table: &Table<P>) -> Option<Self> {
        let defined = stream.names.iter().find_map(|name| table.get(name))?.clone();
        Some(Self { stream: stream.clone(), defined, home: Home::default() })
    }

    fn traits(&self, is_own: bool, built_in: Ancestry) -> Traits {
        let (classes, skip) = (self.defined.classes.clone(), self.stream.skip.clone());
        Traits { is_own, classes, built_in, skip, is_stream: true }
    }

    fn ruled(
        &self,
        rules: &Arc<Rules>,
        is_own: bool,
        built_in: Ancestry,
        make: impl FnOnce(&Params) -> Result<Box<T>>,
    ) -> Result<Ruled<Box<T>>> {
        let part = Lent::from(is_own.then_some(&self.home), || {
            make(&parameters(&self.stream.properties, is_own))
        })?;
        Ok(Ruled::new(part, rules, self.traits(is_own, built_in)))
    }
}

fn parameters(properties: &Params, is_own: bool) -> Params {
    if is_own { properties.clone() } else { job::as_parameters(properties) }
}

struct Processors {
    properties: Params,
    defined: Arc<Defined<Vec<ProcessorPlan>>>,
    homes: Vec<Home<Box<dyn Processor>>>,
}

struct OwnStep {
    maker: Maker<dyn JobStep>,
    properties: Params,
    home: Home<Box<dyn JobStep>>,
}

struct Assembly {
    rules: Arc<Rules>,
    readers: Vec<Bound<ReaderPlan, dyn Reader>>,
    processors: Option<Processors>,
    writers: Vec<Bound<(WriterPlan, Arc<Source>), dyn Writer>>,
    own_step: Option<OwnStep>,
    source: Arc<Source>,
}

/// The task that runs the attempt's chunk step.
pub(crate) fn assemble(
    artifacts: &Artifacts,
    attempt: &Arc<Attempt>,
    listeners: Vec<Shared<dyn Listener>>,
    collector: Option<Shared<dyn Collector>>,
) -> Result<Box<dyn Kind>> {
    let (parts, makers) = (&artifacts.parts, &artifacts.makers);
    let (own, spec) = match &Contexts::of(attempt).call.action {
        Action::Chunk(spec) => (None, spec),
        Action::OwnStep(own, spec) => (Some(own), spec),
        _ => fail!("the call is for no chunk step"),
    };
    let (mut readers, mut writers) = (Vec::new(), Vec::new());
    for stream in &spec.streams {
        let (reader, writer) =
            (Bound::find(stream, &parts.readers), Bound::find(stream, &parts.writers));
        match (stream.writes(), reader, writer) {
            (true, _, Some(writer)) => writers.push(writer),
            (false, Some(reader), _) => readers.push(reader),
            (false, None, Some(writer)) if own.is_some() => writers.push(writer),
            (true, Some(reader), None) if own.is_some() => readers.push(reader),
            (true, ..) => return Err(undefined("writer", &stream.names[0], parts.writers.keys())),
            (false, ..) => return Err(undefined("reader", &stream.names[0], parts.readers.keys())),
        }
    }
    let processors = spec.processor.as_ref().map(|Artifact { name, properties }| {
        let defined = parts
            .processors
            .get(name)
            .ok_or_else(|| undefined("processor", name, parts.processors.keys()))?;
        let homes = defined.plan.iter().map(|_| Home::default()).collect();
        Ok::<_, super::Fault>(Processors {
            properties: properties.clone(),
            defined: defined.clone(),
            homes,
        })
    });
    let own_step = own.and_then(|Artifact { name, properties }| {
        Some(OwnStep {
            maker: makers.steps.get(&**name)?.clone(),
            properties: properties.clone(),
            home: Home::default(),
        })
    });
    let algorithm = spec
        .algorithm
        .as_ref()
        .map(|it| make("checkpoint algorithm", &makers.algorithms, it, attempt));
    one_source("read", readers.iter().filter_map(|it| it.defined.plan.source()))?;
    let targets =
        writers.iter().map(|it| &it.defined.plan).filter(|(plan, _)| plan.shares_transaction());
    let Some(source) =
        one_source("write", targets.map(|(_, source)| source))?.or(parts.default_source.clone())
    else {
        fail!("the source 'default', which keeps the checkpoint, is not usable");
    };
    let rules = Arc::new(Rules::new(
        (**spec).clone(),
        attempt,
        listeners,
        algorithm.transpose()?,
        collector,
    ));
    let assembly =
        Assembly { rules, readers, processors: processors.transpose()?, writers, own_step, source };
    Ok(Box::new(JobChunk(ChunkTask(Arc::new(assembly)))))
}

fn one_source<'a>(
    verb: &str,
    mut sources: impl Iterator<Item = &'a Arc<Source>>,
) -> Result<Option<Arc<Source>>> {
    let Some(first) = sources.next() else { return Ok(None) };
    if let Some(other) = sources.find(|other| other.name() != first.name()) {
        let (first, other) = (quoted(first.name()), quoted(other.name()));
        fail!(
            "its streams {verb} in the sources {first} and {other}, and one step can use only one"
        );
    }
    Ok(Some(first.clone()))
}

/// The catalog cannot know a job's writer, so it says that every chunk step can move.
struct JobChunk(ChunkTask);

impl Kind for JobChunk {
    fn effect(&self) -> Effect {
        self.0.effect()
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a crate::kinds::Host,
    ) -> futures_util::future::BoxFuture<'a, crate::attempt::Ending> {
        match crate::launch::unrepeatable(attempt, self.effect()) {
            Some(lost) => Box::pin(async { lost }),
            None => self.0.run(attempt, host),
        }
    }
}

impl Assembly {
    fn reader(
        &self,
        bound: &Bound<ReaderPlan, dyn Reader>,
        link: &Link,
        reading: Option<&Link>,
    ) -> Result<Box<dyn Reader>> {
        let plan = &bound.defined.plan;
        let make = |params: &Params| plan.make(&link.context, params, reading, None);
        let built_in = if matches!(plan, ReaderPlan::Files(_)) { classes::MALFORMED } else { &[] };
        Ok(Box::new(bound.ruled(
            &self.rules,
            matches!(plan, ReaderPlan::Rust(_)),
            built_in,
            make,
        )?))
    }

    fn chain(
        &self,
        links: Vec<Lent<Box<dyn Processor>>>,
        is_heard: bool,
        traits: Traits,
    ) -> Result<Box<dyn Processor>> {
        Ok(Box::new(Ruled::new(
            Lent::from(None, || Ok(Chain { links, is_heard }))?,
            &self.rules,
            traits,
        )))
    }

    fn processor(
        &self,
        of: &Processors,
        link: &Link,
        programs: Vec<Program>,
    ) -> Result<Box<dyn Processor>> {
        let (mut links, mut programs, mut any_own) = (Vec::new(), programs.into_iter(), false);
        for (plan, home) in of.defined.plan.iter().zip(&of.homes) {
            let is_own = matches!(plan, ProcessorPlan::Rust(_));
            let make =
                || plan.make(&link.context, &parameters(&of.properties, is_own), &mut programs);
            links.push(Lent::from(is_own.then_some(home), make)?);
            any_own |= is_own;
        }
        self.chain(
            links,
            true,
            Traits { is_own: any_own, classes: of.defined.classes.clone(), ..Traits::default() },
        )
    }

    fn outlet(
        &self,
        bound: &Bound<(WriterPlan, Arc<Source>), dyn Writer>,
        feed: Feed,
        link: &Link,
    ) -> Result<Outlet> {
        let (plan, mut fitting) = (&bound.defined.plan.0, None);
        let writer =
            bound.ruled(&self.rules, matches!(plan, WriterPlan::Rust { .. }), &[], |params| {
                let made = plan.make(params, link, bound.stream.appends)?;
                fitting = made.0;
                Ok(made.1)
            })?;
        // A value that is found not to fit its column is one that the database would have refused.
        let unfit = if plan.shares_transaction() { classes::SQL_DATA } else { &[] };
        let fitting = fitting.map(|it| {
            self.chain(vec![Lent::from(None, || Ok(it))?], false, bound.traits(false, unfit))
        });
        let link = plan.shares_transaction().then(|| link.clone());
        Ok(Outlet { feed, fitting: fitting.transpose()?, writer: Box::new(writer), link })
    }

    fn iterations(&self, own: &OwnStep, streams: Streams, link: &Link) -> Result<Box<dyn Reader>> {
        let step = Lent::from(Some(&own.home), || {
            (own.maker)(&own.properties, Context::new(&Attempt::of(&link.context)))
        })?;
        let iterations =
            Iterations { step, streams, rules: self.rules.clone(), is_complete: false };
        let reader = Lent::from(None, || Ok(Box::new(iterations) as Box<dyn Reader>))?;
        Ok(Box::new(Ruled::new(reader, &self.rules, Traits { is_own: true, ..Traits::default() })))
    }

    fn has_own_parts(&self) -> bool {
        self.own_step.is_some()
            || self.readers.iter().any(|it| matches!(it.defined.plan, ReaderPlan::Rust(_)))
            || self.processors().iter().any(|it| matches!(it, ProcessorPlan::Rust(_)))
            || self.writers.iter().any(|it| matches!(it.defined.plan.0, WriterPlan::Rust { .. }))
    }
}

impl Blueprint for Assembly {
    fn source(&self) -> &Arc<Source> {
        &self.source
    }

    fn reading_source(&self) -> Option<&Arc<Source>> {
        self.readers.iter().find_map(|it| it.defined.plan.source())
    }

    fn processors(&self) -> &[ProcessorPlan] {
        self.processors.as_ref().map_or(&[], |it| &it.defined.plan)
    }

    fn rewinds(&self) -> bool {
        self.writers.iter().all(|it| it.defined.plan.0.rewinds())
    }

    fn shares_transaction(&self) -> bool {
        self.writers.iter().any(|it| it.defined.plan.0.shares_transaction())
    }

    fn retry_limit(&self) -> u32 {
        RETRY_LIMIT
    }

    fn rules(&self) -> Option<&Rules> {
        Some(&self.rules)
    }

    fn step(&self, link: &Link, reading: Option<&Link>, programs: Vec<Program>) -> Result<Step> {
        let (mut streams, mut outlets) = (Streams::default(), Vec::new());
        for bound in &self.readers {
            streams
                .readers
                .push((bound.stream.logical_name.clone(), self.reader(bound, link, reading)?));
        }
        let processor =
            self.processors.as_ref().map(|it| self.processor(it, link, programs)).transpose()?;
        for bound in &self.writers {
            let name = &bound.stream.logical_name;
            let feed = match &self.own_step {
                Some(_) => Feed::Buffer(
                    streams.buffers.push_mut((name.clone(), Buffer::default())).1.clone(),
                ),
                None if name == job::ERROR_STREAM => Feed::Filtered,
                None => Feed::Kept,
            };
            outlets.push(self.outlet(bound, feed, link)?);
        }
        let reader = match &self.own_step {
            Some(own) => self.iterations(own, streams, link)?,
            None => {
                streams
                    .readers
                    .pop()
                    .ok_or_else(|| super::Fault::fatal("the step has no reader"))?
                    .1
            }
        };
        let spec = &self.rules.spec;
        let count = spec.item_count.map_or(usize::MAX, |count| count as usize);
        let time = spec.seconds.map_or(Duration::MAX, Duration::from_secs);
        let mut intake = Intake::new(reader, Boundary::After { count, time });
        let main = outlets.iter_mut().find(|it| matches!(it.feed, Feed::Kept));
        intake.reader.expect(main.as_ref().map(|it| it.writer.names()).unwrap_or_default());
        intake
            .processors
            .extend(processor.into_iter().chain(main.and_then(|it| it.fitting.take())));
        intake.one_by_one = self.has_own_parts() || self.rules.watches_items();
        intake.rules = Some(self.rules.clone());
        // A retry reads again what its own chunk had read, and no more.
        let reads_ahead = spec.retry.classes.include.is_empty()
            && outlets.len() == 1
            && intake.can_read_ahead(self.processors(), link, reading);
        let writer = match outlets
            .pop_if(|only| matches!(only.feed, Feed::Kept) && self.writers.len() == 1)
        {
            Some(only) => only.writer,
            None => Box::new(Fanout(outlets)),
        };
        Ok(Step { intake, writer, skip_limit: u64::MAX, reads_ahead })
    }
}
