//! The built-in processors, and how a definition spells them.

mod fields;
mod filter;
mod program;
mod recipe;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_config::{FileError, Seconds};
use rowcall_store::chunk::{ColumnType, Kind, is_number};
use serde::Deserialize;

use self::fields::Change;
use self::filter::{Comparison, Filter};
pub(super) use self::program::{Manner, Program};
pub(super) use self::recipe::{Recipe, Recipes, Source, missing_value};
use super::settings::{Names, Rust, Site, WrittenRust, fill};
use super::{Processor, Result};
use crate::attempt::Attempt;
use crate::kinds::Piped;
use crate::template::Template;
use rowcall_record::Shape;

const PROGRAM_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "lowercase",
    deny_unknown_fields,
    expecting = "a table with a kind"
)]
pub(super) enum Written {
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
    Program {
        run: Vec<String>,
        #[serde(default)]
        env: BTreeMap<String, String>,
        timeout: Option<Seconds>,
        numbered: Option<bool>,
    },
    Rust(WrittenRust),
    Pass {},
}

/// A processor that is ready to be made for any attempt.
pub(super) enum Plan {
    Declared(Declared),
    Program(Piped, Manner),
    Rust(Rust<dyn Processor>),
}

/// One that the definition describes in full.
pub(super) enum Declared {
    Change(Change),
    Set(Vec<(String, Kind, Template)>),
    Filter(Comparison, Template),
    Pass,
}

/// Stands in for a processor that job XML names and that has nothing to do.
struct Pass;

impl Processor for Pass {
    fn process(&mut self, _: &mut super::Record) -> Result<bool> {
        Ok(true)
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok(given)
    }
}

impl Written {
    pub fn plan(self, site: &Site<'_>) -> Result<Plan, FileError> {
        Ok(Plan::Declared(match self {
            Self::Rename { fields } => {
                Declared::Change(Change::Rename(fields.into_iter().collect()))
            }
            Self::Pass {} => Declared::Pass,
            Self::Select { fields } => Declared::Change(Change::Select(fields.into())),
            Self::Drop { fields } => Declared::Change(Change::Drop(fields.into())),
            Self::Set { fields } => Declared::Set(
                fields.into_iter().map(|it| constant(site, it)).collect::<Result<_, _>>()?,
            ),
            Self::Convert { fields } => {
                let types =
                    fields.into_iter().map(|(name, to)| Ok((name, column_type(site, &to)?)));
                Declared::Change(Change::Convert(types.collect::<Result<_, _>>()?))
            }
            Self::Filter { keep } => {
                let (comparison, operand) =
                    Comparison::parse(&keep).map_err(|it| site.fault(it))?;
                Declared::Filter(comparison, Template::new(operand))
            }
            Self::Program { run, env, timeout, numbered } => {
                let program = Piped::new(site.definition, site.at.clone(), run, env)?;
                let patience = timeout.map_or(PROGRAM_TIMEOUT, |it| it.0);
                return Ok(Plan::Program(
                    program,
                    Manner { patience, is_numbered: numbered.unwrap_or(true) },
                ));
            }
            Self::Rust(it) => {
                let maker = it.look_up(site, "processor", &site.definition.parts.processors)?;
                return Ok(Plan::Rust(it.with(maker)));
            }
        }))
    }
}

fn constant(
    site: &Site<'_>,
    (name, value): (String, toml::Value),
) -> Result<(String, Kind, Template), FileError> {
    let text = value.to_string();
    Ok(match value {
        toml::Value::String(text) => (name, Kind::Text, Template::new(&text)),
        toml::Value::Boolean(_) => (name, Kind::Bool, Template::literal(&text)),
        toml::Value::Datetime(time) => (name, Kind::Text, Template::literal(&time.to_string())),
        _ if is_number(&text) => (name, Kind::Number, Template::literal(&text)),
        _ => {
            return Err(site
                .fault(format!("{} must be set to a text, a number or a boolean", quoted(&name))));
        }
    })
}

fn column_type(site: &Site<'_>, declared: &str) -> Result<ColumnType, FileError> {
    match ColumnType::standard(declared) {
        ColumnType::Other => Err(site.fault(format!(
            "{} is none of the types text, varchar(n), integer, bigint, decimal(p, s), double, \
             boolean, date, time, timestamp, timestamptz, json and blob",
            quoted(declared)
        ))),
        known => Ok(known),
    }
}

impl Declared {
    fn make(&self, params: &Params) -> Result<Box<dyn Processor>> {
        let change = match self {
            Self::Filter(comparison, operand) => {
                return Ok(Box::new(Filter::new(comparison.clone(), &fill(operand, params)?)));
            }
            Self::Pass => return Ok(Box::new(Pass)),
            Self::Change(change) => change.clone(),
            Self::Set(fields) => {
                let filled = fields
                    .iter()
                    .map(|(name, kind, it)| Ok((name.clone(), *kind, fill(it, params)?)));
                Change::Set(filled.collect::<Result<_>>()?)
            }
        };
        Ok(Box::new(Recipes::new(move |shape: &Shape| change.recipe(shape))))
    }
}

impl Plan {
    /// `programs` has one that has been started for each plan of that sort.
    pub fn make(
        &self,
        attempt: &Arc<Attempt>,
        params: &Params,
        programs: &mut impl Iterator<Item = Program>,
    ) -> Result<Box<dyn Processor>> {
        match self {
            Self::Declared(declared) => declared.make(params),
            Self::Program(..) => Ok(Box::new(programs.next().expect("each program was started"))),
            Self::Rust(rust) => rust.make(attempt, params),
        }
    }
}
