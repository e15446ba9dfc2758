//! The table of a `chunk` task in a definition file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rowcall_chunk::config::{self, Command, Count, CountConfig, Names, PartTable, PlanContext};
use rowcall_chunk::config::{PathConfig, RustConfig, RustPart};
use rowcall_chunk::step::{
    Boundary, FaultPolicy, NoHooks, PartFactory, RETRY_LIMIT, Resources, StepParts, StepPlan,
};
use rowcall_chunk::{Expect, Parts, Policy, ProcessorConfig, ReaderPlan, RejectsPlan, WriterPlan};
use rowcall_common::limits;
use rowcall_config::{Document, FileError, Seconds};
use rowcall_datasource::DataSource;
use rowcall_location::Location;
use rowcall_record::{Fault, Result};
use serde::Deserialize;
use toml::Spanned;

use super::atomic;
use super::inputs::InputRules;
use super::once::OncePer;
use super::part_keys::PartKeys;
use super::partition::{self, PARTITION, Partitioner};
use super::peek::PeekSettings;
use super::task::ChunkTask;
use super::undo::UndoConfig;
use crate::definitions::Definition;
use crate::kinds::{PipedProgram, TaskKind};

const COMMIT_EVERY: u64 = 1000;

/// Nobody sees a file before its end, and each of its chunks waits for the disk twice.
const COMMIT_FILE_EVERY: u64 = 5000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChunkConfig {
    reader: Spanned<PartTable>,
    #[serde(default)]
    processors: Vec<Spanned<ProcessorConfig>>,
    writer: Spanned<PartTable>,
    expect: Option<Spanned<Names>>,
    commit_every: Option<Spanned<CountConfig>>,
    commit_interval: Option<Seconds>,
    commit_policy: Option<Spanned<PolicyConfig>>,
    skip_limit: Option<Spanned<CountConfig>>,
    rejects: Option<Spanned<PathConfig>>,
    retry_limit: Option<u32>,
    atomic: Option<Spanned<bool>>,
    partitions: Option<Spanned<CountConfig>>,
    once_per: Option<OncePer>,
    archive: Option<Spanned<PathConfig>>,
    root: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", expecting = "a table with a kind")]
enum PolicyConfig {
    Rust(RustConfig),
}

/// The settings that the task's parameters may fill in.
pub(super) struct ChunkSettings {
    is_partitioned: bool,
    pub(super) expect: Expect,
    commit_every: Option<Count>,
    commit_interval: Option<Duration>,
    policy: Option<RustPart<dyn Policy>>,
    pub skip_limit: Option<Count>,
}

impl config::Definition for Definition<'_> {
    fn document(&self) -> &Document {
        self.document
    }

    fn error(&self, at: Range<usize>, cause: &dyn Display) -> FileError {
        self.fault(at, cause)
    }

    fn source(&self, name: &str) -> Result<Arc<DataSource>> {
        self.sources.get(name).cloned().map_err(Fault::fatal)
    }

    fn location(&self, name: &str) -> Result<Location> {
        self.locations.get(name).map_err(Fault::fatal)
    }

    fn parts(&self) -> &Parts {
        self.parts
    }

    fn command(
        &self,
        at: Range<usize>,
        run: Vec<String>,
        env: BTreeMap<String, String>,
    ) -> Result<Command, FileError> {
        Ok(Box::new(PipedProgram::new(self, at, run, env)?))
    }
}

pub(crate) fn build(definition: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let mut definition = definition.clone();
    let (undo, definition) = (UndoConfig::take(&mut definition)?, &definition);
    let config: ChunkConfig = definition.parse()?;
    let root = &definition.root(config.root.as_deref())?;
    let context = |at| PlanContext::new(definition, at, root);
    let count = |key, config: Option<Spanned<CountConfig>>, range| {
        let parsed = config.map(|it| (context(it.span()), Count::new(key, it.into_inner(), range)));
        parsed.map(|(context, count)| count.map_err(|cause| context.error(cause))).transpose()
    };
    let is_partitioned = config.partitions.is_some();
    let rejects = config.rejects.map(|path| {
        let (context, parts) = (context(path.span()), [&config.reader, &config.writer]);
        let plan = RejectsPlan::new(path.get_ref(), parts.map(Spanned::get_ref), &context);
        match plan.map_err(|cause| context.error(cause))? {
            plan if is_partitioned && !plan.path.mentions(PARTITION) => {
                Err(context.error(partition::NEEDS_OWN_FILE))
            }
            plan => Ok(Arc::new(plan)),
        }
    });
    let rejects = rejects.transpose()?;
    let (reading, writing) = (context(config.reader.span()), context(config.writer.span()));
    let reader = Arc::new(ReaderPlan::new(config.reader.into_inner(), &reading)?);
    let keys = (config.once_per, config.archive);
    let inputs =
        InputRules::new(definition, keys, &reader, config.root.as_deref(), is_partitioned)?;
    let (writer, source) = WriterPlan::new(config.writer.into_inner(), &writing)?;
    let load = undo.plan(definition, &writer, &source)?;
    let keys = definition.parse::<PartKeys>()?;
    let processors = config.processors.into_iter().map(|it| {
        let context = context(it.span());
        it.into_inner().plan(&context).map(Arc::new)
    });
    let processors = processors.collect::<Result<_, _>>()?;
    let policy = config.commit_policy.map(|it| {
        let (context, PolicyConfig::Rust(it)) = (context(it.span()), it.into_inner());
        if config.commit_every.is_some() || config.commit_interval.is_some() {
            let cause = "commit_policy takes the place of commit_every and commit_interval";
            return Err(context.error(cause));
        }
        let maker = it.look_up("policy", &definition.parts.policies);
        Ok(it.with(maker.map_err(|cause| context.error(cause))?))
    });
    let atomic = config.atomic.filter(|it| *it.get_ref());
    let expect = config.expect.map(|it| {
        let (context, rules) = (context(it.span()), Vec::from(it.into_inner()));
        if !matches!(*reader, ReaderPlan::Files(_)) && atomic.is_none() && !rules.is_empty() {
            let cause = "expect needs atomic = true, since only files can be checked before they are loaded";
            return Err(context.error(cause));
        }
        Expect::new(&rules).map_err(|cause| context.error(cause))
    });
    let expect = expect.transpose()?.unwrap_or_default();
    let factory = Arc::new(ChunkSettings {
        expect: expect.clone(),
        is_partitioned,
        policy: policy.transpose()?,
        commit_every: count("commit_every", config.commit_every, 1..=limits::COUNT.into())?,
        commit_interval: config.commit_interval.map(|it| it.0),
        skip_limit: count("skip_limit", config.skip_limit, 0..=i64::MAX as u64)?,
    });
    let retry_limit = config.retry_limit.unwrap_or(RETRY_LIMIT);
    let partitioner =
        match (count("partitions", config.partitions, 1..=limits::PARTITIONS)?, &writer) {
            (None, _) => None,
            _ if reader.is_user_code() => {
                let mend = "split the node by a parameter that this one takes";
                return Err(reading
                    .error(format!("only a built-in reader can be cut into partitions; {mend}")));
            }
            (_, WriterPlan::File(path, _)) if !path.mentions(PARTITION) => {
                return Err(writing.error(partition::NEEDS_OWN_FILE));
            }
            (Some(count), _) => Some(Partitioner {
                reader: reader.clone(),
                expect,
                once_per: config.once_per,
                count: count.into(),
                retry_limit,
            }),
        };
    let partitions = partitioner.as_ref().map(|it| it.count.clone());
    let peek = Some(PeekSettings { settings: factory.clone(), partitions });
    let (readers, writers, hooks) = (vec![reader], vec![writer.into()], Arc::new(NoHooks));
    let plan = StepPlan { readers, processors, writers, source, retry_limit, hooks, factory };
    if let Some(key) = &atomic {
        let checked = atomic::check_plan(&plan, is_partitioned);
        checked.map_err(|cause| context(key.span()).error(cause))?;
    }
    // For a load, the controller refuses other values before the restart.
    let row_params = if load.is_none() { keys.row_params(&plan.source) } else { Vec::new() };
    let partitioner = partitioner.map(|it| (partition::SUFFIX, Arc::new(it) as _));
    Ok(Arc::new(ChunkTask {
        partitioner,
        is_atomic: atomic.is_some(),
        sends_rows_ahead: true,
        rejects,
        inputs,
        load,
        meanings: keys.meanings(),
        row_params,
        peek,
        ..ChunkTask::new(plan)
    }))
}

impl PartFactory for ChunkSettings {
    fn make(&self, plan: &StepPlan, resources: &mut Resources) -> Result<StepParts> {
        let (target, reading) = (&resources.target.clone(), resources.reading.clone());
        let (context, params) = (&target.context, &target.context.task().template_params());
        let get = |count: &Option<Count>| count.as_ref().map(|it| it.get(params)).transpose();
        let is_file = matches!(*plan.writers[0], WriterPlan::File(..));
        let default = if is_file { COMMIT_FILE_EVERY } else { COMMIT_EVERY };
        let boundary = match (&self.policy, get(&self.commit_every)?, self.commit_interval) {
            (Some(policy), ..) => Boundary::Custom(policy.make(context, params)?),
            (None, None, Some(time)) => Boundary::After { count: usize::MAX, time },
            (None, count, time) => Boundary::After {
                count: count.unwrap_or(default) as usize,
                time: time.unwrap_or(Duration::MAX),
            },
        };
        let part = self.is_partitioned.then(|| partition::own_part(context.task(), params));
        let (session, part) = (reading.as_ref(), part.transpose()?);
        let (reader, expect) = (&plan.readers[0], &self.expect);
        let reader = match &resources.inputs {
            Some(files) => reader.of_files(files, expect, params, context.end())?,
            None => reader.make(expect, target, &plan.writers, params, session, part.as_ref())?,
        };
        let processors = plan.processors.iter().map(|it| it.make(params, resources));
        let mut processors = processors.collect::<Result<Vec<_>>>()?;
        let (mapping, writer) = plan.writers[0].make(params, target, false)?;
        processors.extend(mapping);
        let policy = FaultPolicy::skipping(get(&self.skip_limit)?.or(Some(0)));
        let (one_by_one, may_read_ahead) = (false, true);
        Ok(StepParts { reader, processors, writer, boundary, policy, one_by_one, may_read_ahead })
    }
}
