//! What a step is made of, and the one place where its parts are put together.

use std::sync::Arc;

use rowcall_datasource::DataSource;
use rowcall_record::Result;

use super::fill::{Boundary, Pipeline};
use super::hooks::Hooks;
use super::policy::FaultPolicy;
use super::run::Step;
use super::zone::StepZone;
use crate::files::LocatedFile;
use crate::processors::Program;
use crate::{BlockingSession, Processor, ProcessorPlan, Reader, ReaderPlan, Writer, WriterPlan};

/// A step whose definition has been checked.
#[derive(Clone)]
pub struct StepPlan {
    pub readers: Vec<Arc<ReaderPlan>>,
    pub processors: Vec<Arc<ProcessorPlan>>,
    pub writers: Vec<Arc<WriterPlan>>,
    /// The source that keeps the checkpoint.
    pub source: Arc<DataSource>,
    /// How many transient faults in a row are retried.
    pub retry_limit: u32,
    pub hooks: Arc<dyn Hooks>,
    pub factory: Arc<dyn PartFactory>,
}

/// What the task provides for one try.
pub struct Resources {
    /// The session in the source that keeps the checkpoint.
    pub target: BlockingSession,
    /// The session in the readers' source.
    pub reading: Option<BlockingSession>,
    /// A session in each source that a lookup queries.
    pub lookups: Vec<BlockingSession>,
    /// Whether all chunks commit in one transaction.
    pub is_atomic: bool,
    /// A started program for each processor that is one, in their order.
    pub programs: std::vec::IntoIter<Program>,
    /// The files to read, if they have been found already. There are none after the last commit,
    /// when they may be gone.
    pub inputs: Option<Vec<LocatedFile>>,
}

impl Resources {
    /// For a try that is not atomic and has no programs. `querying` has a session in each of the
    /// plan's [queried sources](StepPlan::queried_sources).
    pub fn new(plan: &StepPlan, target: BlockingSession, querying: &[BlockingSession]) -> Self {
        let session_in = |source: &Arc<DataSource>| {
            querying.iter().find(|it| it.source.name() == source.name()).cloned()
        };
        let reading = plan.reading_source().and_then(session_in);
        let lookups = plan.lookup_sources().filter_map(session_in).collect();
        Self {
            target,
            reading,
            lookups,
            is_atomic: false,
            programs: Vec::new().into_iter(),
            inputs: None,
        }
    }
}

/// Makes the instances of a plan's parts, with their parameters, for one try.
pub trait PartFactory: Send + Sync {
    fn make(&self, plan: &StepPlan, resources: &mut Resources) -> Result<StepParts>;
}

pub struct StepParts {
    pub reader: Box<dyn Reader>,
    pub processors: Vec<Box<dyn Processor>>,
    pub writer: Box<dyn Writer>,
    pub boundary: Boundary,
    pub policy: FaultPolicy,
    /// Whether something besides the plan's readers and processors watches each record.
    pub one_by_one: bool,
    /// False if the hooks or the writer need a chunk to commit before the next is read.
    pub may_read_ahead: bool,
}

impl StepPlan {
    pub fn reading_source(&self) -> Option<&Arc<DataSource>> {
        self.readers.iter().find_map(|it| it.source())
    }

    pub fn lookup_sources(&self) -> impl Iterator<Item = &Arc<DataSource>> {
        self.processors.iter().filter_map(|it| it.source())
    }

    /// The sources that the readers and the lookups query.
    pub fn queried_sources(&self) -> impl Iterator<Item = &Arc<DataSource>> {
        self.reading_source().into_iter().chain(self.lookup_sources())
    }

    /// Whether nothing stays of what is written after a checkpoint.
    pub fn rewinds(&self) -> bool {
        self.writers.iter().all(|it| it.rewinds())
    }

    /// Whether a writer works inside the checkpoint's transaction.
    pub fn shares_transaction(&self) -> bool {
        self.writers.iter().any(|it| it.shares_transaction())
    }

    pub fn assemble(&self, mut resources: Resources) -> Result<Step> {
        let mut parts = self.factory.make(self, &mut resources)?;
        parts.reader.expect(parts.writer.names());
        let target = self.shares_transaction().then_some(&resources.target);
        let mut querying = resources.reading.iter().chain(&resources.lookups);
        let zone = StepZone::of(querying.clone().chain(target))?;
        let one_by_one = parts.one_by_one
            || matches!(parts.boundary, Boundary::Custom(_))
            || self.readers.iter().any(|it| it.is_user_code())
            || self.processors.iter().any(|it| it.is_user_code());
        let is_built_in = |it: &ProcessorPlan| {
            matches!(it, ProcessorPlan::Declared(_) | ProcessorPlan::Lookup(_))
        };
        let are_built_in = self.processors.iter().all(|it| is_built_in(it));
        // A program may look at what the last chunk wrote, and a connection does one thing at a time.
        let reads_ahead = parts.may_read_ahead
            && !one_by_one
            && are_built_in
            && querying.all(|it| !Arc::ptr_eq(&it.session, &resources.target.session));
        let mut filler =
            Pipeline::new(parts.reader, parts.processors, parts.boundary, one_by_one, zone);
        filler.has_long_strides = are_built_in && !resources.lookups.is_empty();
        let (writer, policy, hooks) = (parts.writer, parts.policy, self.hooks.clone());
        // A user's writer is promised that the last chunk has committed when it gets the next.
        let sends_ahead = reads_ahead && !self.writers.iter().any(|it| it.is_user_code());
        Ok(Step { filler, writer, policy, hooks, reads_ahead, sends_ahead })
    }
}
