//! `[readers.*]`, `[processors.*]` and `[writers.*]`: the parts that job XML can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::Text;
use rowcall_config::FileError;
use rowcall_store::source::Source;
use serde::de::DeserializeOwned;

use crate::Sources;
use crate::chunk::config::{Names, PlanContext, RustPart};
use crate::chunk::{
    ProcessorConfig, ProcessorPlan, ReaderConfig, ReaderPlan, WriterConfig, WriterPlan,
};
use crate::definitions::Definition;
use crate::registry::Parts;

/// A part, and the classes that its bad records have for `skippable-exception-classes`.
pub(super) struct Defined<P> {
    pub plan: P,
    pub classes: Vec<String>,
}

pub(super) type Table<P> = BTreeMap<Text, Arc<Defined<P>>>;

#[derive(Default)]
pub(crate) struct Definitions {
    pub(super) readers: Table<ReaderPlan>,
    /// Each is a chain.
    pub(super) processors: Table<Vec<ProcessorPlan>>,
    /// Each with the source that keeps the checkpoint.
    pub(super) writers: Table<(WriterPlan, Arc<Source>)>,
    pub(super) default_source: Option<Arc<Source>>,
}

fn plain<P>(name: &str, plan: P) -> (Text, Arc<Defined<P>>) {
    (name.into(), Arc::new(Defined { plan, classes: Vec::new() }))
}

fn define<W: DeserializeOwned, P>(
    mut definition: Definition<'_>,
    plan: impl FnOnce(W, &PlanContext<'_>) -> Result<P, FileError>,
) -> Result<Defined<P>, FileError> {
    let classes = definition.take::<Names>("error_class")?.map(Into::into).unwrap_or_default();
    let root = definition.take::<String>("root")?;
    let site = PlanContext {
        definition: &definition,
        at: definition.span(),
        root: &definition.root(root.as_deref()),
    };
    Ok(Defined { plan: plan(definition.parse()?, &site)?, classes })
}

impl Definitions {
    /// The parts that the program has registered, under their own names.
    pub fn new(parts: &Parts, sources: &Sources) -> Self {
        let default_source = sources.get("default").ok().cloned();
        let reader =
            |(name, maker): (&String, _)| plain(name, ReaderPlan::Rust(RustPart::new(maker)));
        let processor = |(name, maker): (&String, _)| {
            plain(name, vec![ProcessorPlan::Rust(RustPart::new(maker))])
        };
        let writers = parts.writers.iter().filter_map(|(name, (maker, rewinds))| {
            let plan = WriterPlan::Rust { rust: RustPart::new(maker), rewinds: *rewinds };
            Some(plain(name, (plan, default_source.clone()?)))
        });
        Self {
            readers: parts.readers.iter().map(reader).collect(),
            processors: parts.processors.iter().map(processor).collect(),
            writers: writers.collect(),
            default_source,
        }
    }

    /// Adds a table of the section `readers`, `processors` or `writers`.
    pub fn add(
        &mut self,
        section: &str,
        name: &str,
        definition: Definition<'_>,
    ) -> Result<(), FileError> {
        let name = name.into();
        match section {
            "readers" => {
                drop(self.readers.insert(name, define(definition, ReaderConfig::plan)?.into()))
            }
            "writers" => {
                drop(self.writers.insert(name, define(definition, WriterConfig::plan)?.into()))
            }
            _ => {
                let mut chain = Defined { plan: Vec::new(), classes: Vec::new() };
                for link in definition.entries() {
                    let link = define(link, ProcessorConfig::plan)?;
                    chain.plan.push(link.plan);
                    chain.classes.extend(link.classes);
                }
                self.processors.insert(name, chain.into());
            }
        }
        Ok(())
    }

    pub fn writer_names(&self) -> impl Iterator<Item = &str> {
        self.writers.keys().map(Text::as_str)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.readers
            .keys()
            .chain(self.processors.keys())
            .map(Text::as_str)
            .chain(self.writer_names())
    }
}
