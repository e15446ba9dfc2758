//! `[readers.*]`, `[processors.*]` and `[writers.*]`: the parts that job XML can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_chunk::config::{Names, PlanContext, RustPart};
use rowcall_chunk::{Parts, ProcessorConfig, ProcessorPlan, ReaderPlan, WriterPlan};
use rowcall_common::Text;
use rowcall_config::FileError;
use rowcall_datasource::DataSource;
use serde::de::DeserializeOwned;

use crate::Sources;
use crate::definitions::Definition;
use crate::kinds::chunk::{LoadPlan, UndoConfig};

/// A part, and the classes that its bad records have for `skippable-exception-classes`.
#[derive(Clone)]
pub(super) struct Defined<P> {
    pub plan: P,
    pub classes: Vec<String>,
}

pub(super) type DefinedParts<P> = BTreeMap<Text, Defined<P>>;

#[derive(Default)]
pub(crate) struct PartDefinitions {
    pub(super) readers: DefinedParts<Arc<ReaderPlan>>,
    /// Each name stands for a chain of processors.
    pub(super) processors: DefinedParts<Vec<Arc<ProcessorPlan>>>,
    /// Each writer comes with the source that keeps the checkpoint.
    pub(super) writers: DefinedParts<(Arc<WriterPlan>, Arc<DataSource>)>,
    /// The writers that may insert their rows twice, or have an `undo`.
    pub(super) loads: BTreeMap<Text, LoadPlan>,
    pub(super) default_source: Option<Arc<DataSource>>,
}

fn registered<P>(name: &str, plan: P) -> (Text, Defined<P>) {
    (name.into(), Defined { plan, classes: Vec::new() })
}

/// The plan of one table, and its `error_class`.
fn parse<C: DeserializeOwned, P>(
    mut table: Definition<'_>,
    plan: impl FnOnce(C, &PlanContext<'_>) -> Result<P, FileError>,
) -> Result<(P, Vec<String>), FileError> {
    let classes = table.take::<Names>("error_class")?.map(Into::into).unwrap_or_default();
    let root = table.take::<String>("root")?;
    let (at, root) = (table.span(), &table.root(root.as_deref())?);
    Ok((plan(table.parse()?, &PlanContext::new(&table, at, root))?, classes))
}

impl PartDefinitions {
    /// Starts with the parts that the program has registered, under their own names.
    pub fn new(parts: &Parts, sources: &Sources) -> Self {
        let default_source = sources.get("default").ok().cloned();
        let readers = parts.readers.iter();
        let readers = readers.map(|(name, maker)| {
            registered(name, ReaderPlan::Rust(RustPart::new(maker), Default::default()).into())
        });
        let processors = parts.processors.iter().map(|(name, maker)| {
            registered(name, vec![ProcessorPlan::Rust(RustPart::new(maker)).into()])
        });
        let writers = parts.writers.iter().filter_map(|(name, (maker, rewinds))| {
            let plan = WriterPlan::Rust { rust: RustPart::new(maker), rewinds: *rewinds };
            Some(registered(name, (plan.into(), default_source.clone()?)))
        });
        let writers = writers.collect();
        Self {
            readers: readers.collect(),
            processors: processors.collect(),
            writers,
            loads: BTreeMap::new(),
            default_source,
        }
    }

    /// Adds a table of the section `readers`, `processors` or `writers`.
    pub fn add(
        &mut self,
        section: &str,
        name: &str,
        mut it: Definition<'_>,
    ) -> Result<(), FileError> {
        if section == "readers" {
            let (plan, classes) = parse(it, ReaderPlan::new)?;
            self.readers.insert(name.into(), Defined { plan: plan.into(), classes });
        } else if section == "writers" {
            let undo = UndoConfig::take(&mut it)?;
            let ((plan, source), classes) = parse(it.clone(), WriterPlan::new)?;
            self.loads.extend(undo.plan(&it, &plan, &source)?.map(|load| (name.into(), load)));
            self.writers.insert(name.into(), Defined { plan: (plan.into(), source), classes });
        } else {
            let mut chain = Defined { plan: Vec::new(), classes: Vec::new() };
            for table in it.entries() {
                let (plan, classes) = parse(table, ProcessorConfig::plan)?;
                chain.plan.push(plan.into());
                chain.classes.extend(classes);
            }
            self.processors.insert(name.into(), chain);
        }
        Ok(())
    }
}
