//! The built-in processors, and their definitions.

mod compute;
mod extension;
mod fields;
mod filter;
mod lookup;
mod program;
mod projection;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Params;
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_config::{FileError, Seconds};
use rowcall_datasource::DataSource;
use rowcall_expression::Expression;
use rowcall_record::{ColumnType, DeclaredType, Kind, Shape, fail, is_number};
use serde::Deserialize;

use self::compute::ComputePlan;
use self::fields::FieldEdit;
use self::filter::{Filter, Otherwise};
use self::lookup::{LookupConfig, LookupPlan};
pub use self::program::{Pipes, Program};
pub(crate) use self::projection::{FieldSource, Projection, Projector, missing_value};
use crate::config::{Command, Names, PlanContext, RustConfig, RustPart, fill};
use crate::step::Resources;
use crate::{Fault, Processor, Record, Result};

const PROGRAM_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "lowercase",
    deny_unknown_fields,
    expecting = "a table with a kind"
)]
pub enum ProcessorConfig {
    Rename {
        fields: BTreeMap<String, String>,
    },
    Select {
        fields: Names,
    },
    Drop {
        fields: Names,
    },
    Set {
        fields: BTreeMap<String, toml::Value>,
    },
    Convert {
        fields: BTreeMap<String, String>,
    },
    Filter {
        keep: String,
    },
    Validate {
        rule: String,
    },
    Compute {
        fields: BTreeMap<String, String>,
    },
    Lookup(LookupConfig),
    Program {
        run: Vec<String>,
        #[serde(default)]
        env: BTreeMap<String, String>,
        timeout: Option<Seconds>,
        /// Read only to explain that `false` is no longer supported.
        numbered: Option<bool>,
    },
    Rust(RustConfig),
    Pass {},
}

/// A processor that has been checked, and can be made for any attempt.
pub enum ProcessorPlan {
    /// A processor that its definition describes in full.
    Declared(MakeProcessor),
    Lookup(Box<LookupPlan>),
    /// A program, and how long it may be silent.
    Program(Command, Duration),
    Rust(RustPart<dyn Processor>),
}

type MakeProcessor = Box<dyn Fn(&Params) -> Result<Box<dyn Processor>> + Send + Sync>;

/// Leaves records as they are, for a step that must name a processor but needs none.
struct Pass;

impl Processor for Pass {
    fn process(&mut self, _: &mut Record) -> Result<bool> {
        Ok(true)
    }

    fn is_projection(&self) -> bool {
        true
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok(given)
    }
}

impl ProcessorConfig {
    pub fn plan(self, context: &PlanContext<'_>) -> Result<ProcessorPlan, FileError> {
        let plan = match self {
            Self::Rename { fields } => Ok(editing(FieldEdit::Rename(fields.into_iter().collect()))),
            Self::Select { fields } => Ok(editing(FieldEdit::Select(fields.into()))),
            Self::Drop { fields } => Ok(editing(FieldEdit::Drop(fields.into()))),
            Self::Convert { fields } => {
                let types = fields.into_iter().map(|(name, to)| Ok((name, column_type(&to)?)));
                types.collect::<Result<_>>().map(|types| editing(FieldEdit::Convert(types)))
            }
            Self::Set { fields } => setting(fields),
            Self::Filter { keep } => filtering(&keep, Otherwise::Filtered),
            Self::Validate { rule } => filtering(&rule, Otherwise::Bad),
            Self::Compute { fields } => {
                ComputePlan::new(fields).map(|plan| declared(move |params| plan.make(params)))
            }
            Self::Lookup(config) => {
                LookupPlan::new(context, config).map(|it| ProcessorPlan::Lookup(it.into()))
            }
            Self::Pass {} => Ok(declared(|_| Ok(Pass))),
            Self::Program { numbered: Some(false), .. } => Err(Fault::fatal(
                "numbered = false is no longer supported, because a stray line could shift the \
                 answers; remove it, and have the program copy the key '_rowcall' into each answer",
            )),
            Self::Program { run, env, timeout, .. } => {
                let command = context.definition.command(context.at.clone(), run, env)?;
                Ok(ProcessorPlan::Program(command, timeout.map_or(PROGRAM_TIMEOUT, |it| it.0)))
            }
            Self::Rust(rust) => {
                let maker = rust.look_up("processor", &context.definition.parts().processors);
                maker.map(|maker| ProcessorPlan::Rust(rust.with(maker)))
            }
        };
        plan.map_err(|cause| context.error(cause))
    }
}

fn declared<P: Processor + 'static>(
    make: impl Fn(&Params) -> Result<P> + Send + Sync + 'static,
) -> ProcessorPlan {
    ProcessorPlan::Declared(Box::new(move |params| Ok(Box::new(make(params)?))))
}

fn projector(edit: FieldEdit) -> impl Processor {
    Projector::new(move |shape: &Shape| edit.projection(shape))
}

fn editing(edit: FieldEdit) -> ProcessorPlan {
    declared(move |_| Ok(projector(edit.clone())))
}

fn filtering(condition: &str, otherwise: Otherwise) -> Result<ProcessorPlan> {
    let condition = Expression::parse(condition)?.condition()?;
    Ok(declared(move |params| Ok(Filter(condition.evaluator(params)?, otherwise))))
}

fn setting(fields: BTreeMap<String, toml::Value>) -> Result<ProcessorPlan> {
    let constants: Vec<_> = fields.into_iter().map(constant).collect::<Result<_>>()?;
    Ok(declared(move |params| {
        let filled =
            constants.iter().map(|(name, kind, it)| Ok((name.clone(), *kind, fill(it, params)?)));
        Ok(projector(FieldEdit::Set(filled.collect::<Result<_>>()?)))
    }))
}

fn constant((name, value): (String, toml::Value)) -> Result<(String, Kind, Template)> {
    let text = value.to_string();
    Ok(match value {
        toml::Value::String(text) => (name, Kind::Text, Template::new(&text)),
        toml::Value::Boolean(_) => (name, Kind::Bool, Template::literal(&text)),
        toml::Value::Datetime(time) => (name, Kind::Text, Template::literal(&time.to_string())),
        _ if is_number(&text) => (name, Kind::Number, Template::literal(&text)),
        _ => fail!("{} must be set to a text, a number or a boolean", quoted(&name)),
    })
}

/// Gives fields the types that a writer needs, if there are any.
pub(crate) fn converting(types: Vec<(String, ColumnType)>) -> Option<Box<dyn Processor>> {
    (!types.is_empty()).then(|| Box::new(projector(FieldEdit::Convert(types))) as _)
}

pub(crate) fn column_type(declared: &str) -> Result<ColumnType> {
    match DeclaredType::parse(declared).standard() {
        ColumnType::Other => fail!(
            "{} is none of the types text, varchar(n), integer, bigint, decimal(p, s), double, \
             boolean, date, time, timestamp, timestamptz, json and blob",
            quoted(declared)
        ),
        known => Ok(known),
    }
}

impl ProcessorPlan {
    pub fn is_user_code(&self) -> bool {
        matches!(self, Self::Rust(_))
    }

    /// The source that it queries.
    pub fn source(&self) -> Option<&Arc<DataSource>> {
        let Self::Lookup(lookup) = self else { return None };
        Some(&lookup.source)
    }

    pub fn make(&self, params: &Params, resources: &mut Resources) -> Result<Box<dyn Processor>> {
        let Resources { target, lookups, is_atomic, programs, .. } = resources;
        match self {
            Self::Declared(make) => make(params),
            Self::Lookup(plan) => {
                let session = lookups.iter().find(|it| it.source.name() == plan.source.name());
                let session = session.expect("each lookup's source has a session");
                let is_in_transaction =
                    *is_atomic && plan.source.address() == target.source.address();
                Ok(Box::new(plan.make(session, params, is_in_transaction)?))
            }
            Self::Program(..) => Ok(Box::new(programs.next().expect("each program was started"))),
            Self::Rust(rust) => rust.make(&target.context, params),
        }
    }
}
