//! A `chunk` definition, and the step that it gives for one attempt.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rowcall_chunk::Parts;
use rowcall_common::limits;
use rowcall_config::{Document, FileError, Seconds};
use rowcall_store::source::Source;
use serde::Deserialize;
use toml::Spanned;

use super::config::{self, Command, Count, CountConfig, PlanContext, RustConfig, RustPart};
use super::cut::{self, Cut, PARTITION};
use super::intake::{Boundary, Intake};
use super::link::Link;
use super::processors::Program;
use super::step::Step;
use super::task::{Blueprint, ChunkTask};
use super::{
    Fault, Policy, ProcessorConfig, ProcessorPlan, ReaderConfig, ReaderPlan, Result, WriterConfig,
    WriterPlan,
};
use crate::definitions::Definition;
use crate::kinds::{Kind, Piped};

const COMMIT_EVERY: u64 = 1000;
pub(super) const RETRY_LIMIT: u32 = 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    reader: Spanned<ReaderConfig>,
    #[serde(default)]
    processors: Vec<Spanned<ProcessorConfig>>,
    writer: Spanned<WriterConfig>,
    commit_every: Option<Spanned<CountConfig>>,
    commit_interval: Option<Seconds>,
    commit_policy: Option<Spanned<WrittenPolicy>>,
    skip_limit: Option<Spanned<CountConfig>>,
    retry_limit: Option<u32>,
    partitions: Option<Spanned<CountConfig>>,
    root: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", expecting = "a table with a kind")]
enum WrittenPolicy {
    Rust(RustConfig),
}

/// A definition that has been checked.
pub(super) struct Plan {
    pub reader: ReaderPlan,
    pub processors: Vec<ProcessorPlan>,
    pub writer: WriterPlan,
    /// Where the checkpoint is kept.
    pub source: Arc<Source>,
    pub partitions: Option<Count>,
    pub retry_limit: u32,
    commit_every: Option<Count>,
    commit_interval: Option<Duration>,
    policy: Option<RustPart<dyn Policy>>,
    skip_limit: Option<Count>,
}

impl config::Definition for Definition<'_> {
    fn document(&self) -> &Document {
        self.document
    }

    fn error(&self, at: Range<usize>, cause: &dyn Display) -> FileError {
        self.fault(at, cause)
    }

    fn source(&self, name: &str) -> Result<Arc<Source>> {
        self.sources.get(name).cloned().map_err(Fault::fatal)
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
        Ok(Box::new(Piped::new(self, at, run, env)?))
    }
}

pub(crate) fn build(definition: &Definition<'_>) -> Result<Arc<dyn Kind>, FileError> {
    let written: Written = definition.parse()?;
    let root = &definition.root(written.root.as_deref());
    let site = |at| PlanContext { definition, at, root };
    let count = |key, written: Option<Spanned<CountConfig>>, range| {
        let check = |it: Spanned<_>| {
            let site = site(it.span());
            Count::new(key, it.into_inner(), range).map_err(|cause| site.error(cause))
        };
        written.map(check).transpose()
    };
    let (reading, writing) = (site(written.reader.span()), site(written.writer.span()));
    let reader = written.reader.into_inner().plan(&reading)?;
    let (writer, source) = written.writer.into_inner().plan(&writing)?;
    let processor = |it: Spanned<ProcessorConfig>| {
        let site = site(it.span());
        it.into_inner().plan(&site)
    };
    let policy = |it: Spanned<WrittenPolicy>| {
        let (site, WrittenPolicy::Rust(it)) = (site(it.span()), it.into_inner());
        if written.commit_every.is_some() || written.commit_interval.is_some() {
            return Err(
                site.error("commit_policy takes the place of commit_every and commit_interval")
            );
        }
        Ok(it.with(it.look_up(&site, "policy", &definition.parts.policies)?))
    };
    let plan = Plan {
        processors: written.processors.into_iter().map(processor).collect::<Result<_, _>>()?,
        policy: written.commit_policy.map(policy).transpose()?,
        commit_every: count("commit_every", written.commit_every, 1..=limits::COUNT.into())?,
        commit_interval: written.commit_interval.map(|it| it.0),
        skip_limit: count("skip_limit", written.skip_limit, 0..=i64::MAX as u64)?,
        partitions: count("partitions", written.partitions, 1..=limits::PARTITIONS)?,
        retry_limit: written.retry_limit.unwrap_or(RETRY_LIMIT),
        reader,
        writer,
        source,
    };
    match (&plan.partitions, &plan.reader, &plan.writer) {
        (Some(_), ReaderPlan::Rust(_), _) => {
            Err(reading.error("only a built-in reader can be cut into partitions; split the node by a parameter that this one takes"))
        }
        (Some(_), _, WriterPlan::File(path, _)) if !path.mentions(PARTITION) => {
            Err(writing.error(format!("each partition writes a file of its own, so put {{{PARTITION}}} in the path")))
        }
        _ => Ok(Arc::new(ChunkTask(Arc::new(plan)))),
    }
}

impl Blueprint for Plan {
    fn source(&self) -> &Arc<Source> {
        &self.source
    }

    fn reading_source(&self) -> Option<&Arc<Source>> {
        self.reader.source()
    }

    fn processors(&self) -> &[ProcessorPlan] {
        &self.processors
    }

    fn rewinds(&self) -> bool {
        self.writer.rewinds()
    }

    fn shares_transaction(&self) -> bool {
        self.writer.shares_transaction()
    }

    fn retry_limit(&self) -> u32 {
        self.retry_limit
    }

    fn companion(self: Arc<Self>) -> Option<(&'static str, Arc<dyn Kind>)> {
        self.partitions.is_some().then(|| (cut::SUFFIX, Arc::new(Cut(self)) as _))
    }

    fn step(&self, link: &Link, reading: Option<&Link>, programs: Vec<Program>) -> Result<Step> {
        let attempt = &link.context;
        let params = &attempt.task().params();
        let get = |count: &Option<Count>| count.as_ref().map(|it| it.get(params)).transpose();
        let boundary = match (&self.policy, get(&self.commit_every)?, self.commit_interval) {
            (Some(policy), ..) => Boundary::Custom(policy.make(attempt, params)?),
            (None, None, Some(time)) => Boundary::After { count: usize::MAX, time },
            (None, count, time) => Boundary::After {
                count: count.unwrap_or(COMMIT_EVERY) as usize,
                time: time.unwrap_or(Duration::MAX),
            },
        };
        let part =
            self.partitions.as_ref().map(|_| cut::own_part(attempt.task(), params)).transpose()?;
        let mut intake =
            Intake::new(self.reader.make(attempt, params, reading, part.as_ref())?, boundary);
        let mut programs = programs.into_iter();
        for processor in &self.processors {
            intake.processors.push(processor.make(attempt, params, &mut programs)?);
        }
        let (fitting, writer) = self.writer.make(params, link, false)?;
        intake.processors.extend(fitting);
        intake.reader.expect(writer.names());

        intake.one_by_one = self.policy.is_some()
            || matches!(self.reader, ReaderPlan::Rust(_))
            || self.processors.iter().any(|it| matches!(it, ProcessorPlan::Rust(_)));
        let reads_ahead = intake.can_read_ahead(&self.processors, link, reading);
        Ok(Step { intake, writer, skip_limit: get(&self.skip_limit)?.unwrap_or(0), reads_ahead })
    }
}
