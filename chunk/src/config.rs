//! What the definitions of all parts share. A part's `Config` is its table as read from TOML. It is
//! checked once, which gives a `Plan`, and the plan makes the part anew for each try.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use chrono::format::StrftimeItems;
use rowcall_common::task::{EVENT_PARAM, PATH_PARAM, TASK_KEY_PARAM};
use rowcall_common::template::Template;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Params, Zone};
use rowcall_config::{Document, FileError};
use rowcall_datasource::DataSource;
use rowcall_record::convert::Notation;
use rowcall_record::fail;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error};
use toml::de::{DeTable, DeValue};

use crate::files::{Location, PathTemplate, refuse_url};
use crate::{Fault, Maker, Parts, Result, TaskContext};

/// A program with its arguments and environment. Only the task server knows its type and starts it.
pub type Command = Box<dyn Any + Send + Sync>;

/// The definition that a part belongs to, and what that can refer to.
pub trait Definition {
    fn document(&self) -> &Document;

    /// An error at these bytes of the document, which names the definition.
    fn error(&self, at: Range<usize>, cause: &dyn Display) -> FileError;

    fn source(&self, name: &str) -> Result<Arc<DataSource>>;

    fn location(&self, _name: &str) -> Result<Location> {
        fail!("only a task can have a location")
    }

    fn parts(&self) -> &Parts;

    fn command(
        &self,
        at: Range<usize>,
        run: Vec<String>,
        env: BTreeMap<String, String>,
    ) -> Result<Command, FileError>;
}

/// What is needed to turn a part's config into a plan.
pub struct PlanContext<'a> {
    pub definition: &'a dyn Definition,
    /// Where the part's table stands in the document.
    pub at: Range<usize>,
    /// The folder at which relative paths start.
    root: &'a Location,
    /// The task's own root, which is another if the part has a `location`.
    pub(crate) local: &'a Location,
}

impl<'a> PlanContext<'a> {
    pub fn new(definition: &'a dyn Definition, at: Range<usize>, root: &'a Location) -> Self {
        Self { definition, at, root, local: root }
    }

    pub fn error(&self, cause: impl Display) -> FileError {
        self.definition.error(self.at.clone(), &cause)
    }

    pub(crate) fn source(&self, name: Option<&str>) -> Result<Arc<DataSource>> {
        self.definition.source(name.unwrap_or("default"))
    }

    pub(crate) fn path(&self, text: &str) -> PathTemplate {
        PathTemplate::new(text, self.root)
    }

    /// Plans a part that reads or writes files, whose paths start at its `location` if it has one.
    pub(crate) fn with_files<T>(
        &self,
        mut table: PartTable,
        plan: impl FnOnce(&PlanContext<'_>, PartTable) -> Result<T>,
    ) -> Result<T> {
        table.path().map_or(Ok(()), refuse_url).map_err(Fault::fatal)?;
        let root = &match table.keys.remove("location") {
            None => self.root.clone(),
            Some(toml::Value::String(name)) => self.definition.location(&name)?,
            Some(_) => fail!("location must be the name of one of the settings' [locations]"),
        };
        table.path().map(|path| root.file(path)).transpose().map_err(Fault::fatal)?;
        plan(&PlanContext { at: self.at.clone(), root, ..*self }, table)
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, table: PartTable) -> Result<T> {
        table.keys.try_into().map_err(|error| self.toml_error(&error))
    }

    /// The entries of the part's table `key` as the document lists them. A parsed table is sorted.
    pub(crate) fn in_written_order(
        &self,
        key: &str,
        table: toml::Table,
    ) -> Vec<(String, toml::Value)> {
        let document = DeTable::parse(&self.definition.document().text).ok();
        let mut tables = Vec::from_iter(document.iter().map(|it| it.get_ref()));
        let mut found = Vec::new();
        while let Some(outer) = tables.pop() {
            for (name, value) in outer {
                let DeValue::Table(inner) = value.get_ref() else { continue };
                if name.get_ref() == key && table.keys().all(|it| inner.contains_key(it.as_str())) {
                    found.push((name.span().start, inner));
                }
                tables.push(inner);
            }
        }
        // The part's own is the first behind its start, unless the document has it out of turn.
        let own = found.into_iter().min_by_key(|(start, _)| (*start < self.at.start, *start));
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(name, _)| Some(own?.1.get_key_value(name.as_str())?.0.span().start));
        entries
    }

    pub(crate) fn unknown_kind(&self, table: &PartTable, known: &[&str]) -> Fault {
        let message =
            format!("unknown variant `{}`, expected `{}`", table.kind, known.join("`, `"));
        self.toml_error(&toml::de::Error::custom(message))
    }

    fn toml_error(&self, error: &toml::de::Error) -> Fault {
        Fault::fatal(self.definition.document().toml_fault(error).cause)
    }
}

/// The table of a reader or writer. Its kind decides how the other keys are parsed.
#[derive(Deserialize)]
#[serde(expecting = "a table with a kind")]
pub struct PartTable {
    pub kind: String,
    #[serde(flatten)]
    keys: toml::Table,
}

impl PartTable {
    /// The values of these keys as TOML, with a line for each key.
    pub(crate) fn values(&self, keys: &[&str]) -> String {
        let line =
            |key: &&str| self.keys.get(*key).map_or(String::new(), ToString::to_string) + "\n";
        keys.iter().map(line).collect()
    }

    /// The key `path`, which all parts that read or write files have.
    pub(crate) fn path(&self) -> Option<&str> {
        self.keys.get("path")?.as_str()
    }

    pub(crate) fn location(&self) -> Option<&str> {
        self.keys.get("location")?.as_str()
    }
}

/// A path from the task's root, or one in a location.
#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a path, or a table with a path and a location"
)]
pub enum PathConfig {
    Text(String),
    Table { path: String, location: Option<String> },
}

impl PathConfig {
    pub fn path(&self) -> &str {
        let (Self::Text(path) | Self::Table { path, .. }) = self;
        path
    }

    pub fn location(&self) -> Option<&str> {
        if let Self::Table { location, .. } = self { location.as_deref() } else { None }
    }
}

/// Declares a reader's config, and adds the keys that all readers have. Serde's `flatten` would
/// not do, because it cannot refuse an unknown key.
macro_rules! reader_config {
    ($name:ident { $($key:ident: $type:ty,)* }) => {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($key: $type,)*
            decimal: Option<rowcall_record::convert::DecimalSeparator>,
            exact_exponents: Option<bool>,
            date_order: Option<rowcall_record::convert::DateOrder>,
            date_format: Option<$crate::config::Names>,
            years_from: Option<u16>,
            timezone: Option<String>,
        }

        impl $name {
            fn notation(&self) -> $crate::Result<rowcall_record::convert::Notation> {
                let rest = $crate::config::time_notation(&self.date_format, &self.timezone)?;
                Ok(rowcall_record::convert::Notation {
                    decimal: self.decimal,
                    exact_exponents: self.exact_exponents.unwrap_or(false),
                    date_order: self.date_order,
                    years_from: $crate::config::first_year(self.years_from)?,
                    ..rest
                })
            }
        }
    };
}

pub(crate) use reader_config;

pub(crate) fn first_year(year: Option<u16>) -> Result<Option<u16>> {
    if year.is_some_and(|it| !(1000..=9900).contains(&it)) {
        fail!("years_from must be a year in full, such as 1930");
    }
    Ok(year)
}

pub(crate) fn time_notation(formats: &Option<Names>, zone: &Option<String>) -> Result<Notation> {
    let date_formats = formats.clone().map(Vec::from).unwrap_or_default();
    let is_valid =
        |format: &String| format.contains('%') && StrftimeItems::new(format).parse().is_ok();
    if !date_formats.iter().all(is_valid) {
        fail!("date_format must be in the manner of strftime, such as \"%d/%m/%y\"");
    }
    let zone = zone.as_deref().map(Zone::named).transpose().map_err(Fault::fatal)?;
    Ok(Notation { date_formats, zone, ..Notation::default() })
}

/// One name, or a list of them.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl From<Names> for Vec<String> {
    fn from(names: Names) -> Self {
        match names {
            Names::One(name) => vec![name],
            Names::Many(names) => names,
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number, or a parameter as in \"{name}\"")]
pub enum CountConfig {
    Number(u64),
    Text(String),
}

/// A whole number, which a parameter may give.
pub struct Count {
    key: &'static str,
    template: Template,
    range: RangeInclusive<u64>,
}

impl Count {
    pub fn new(key: &'static str, config: CountConfig, range: RangeInclusive<u64>) -> Result<Self> {
        let template = match config {
            CountConfig::Number(number) => Template::literal(&number.to_string()),
            CountConfig::Text(text) => Template::new(&text),
        };
        let count = Self { key, template, range };
        if count.template.first_name().is_none() {
            count.get(&Params::new())?;
        }
        Ok(count)
    }

    pub fn get(&self, params: &Params) -> Result<u64> {
        let text = fill(&self.template, params)?;
        let (key, min, max) = (self.key, self.range.start(), self.range.end());
        match text.trim().parse() {
            Ok(count) if self.range.contains(&count) => Ok(count),
            _ => fail!("{key} must be a whole number from {min} to {max}, not {}", quoted(&text)),
        }
    }
}

/// Fills a template that is not a path.
pub(crate) fn fill(template: &Template, params: &Params) -> Result<String> {
    template.fill_with(params, str::to_owned).map_err(Fault::fatal)
}

/// Names a part that the user's program has registered.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RustConfig {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) params: BTreeMap<String, toml::Value>,
}

/// The plan of a user's part.
pub struct RustPart<T: ?Sized> {
    maker: Maker<T>,
    params: Vec<(String, Template)>,
}

impl RustConfig {
    /// Finds what is registered under the name. `role` is for the error message.
    pub fn look_up<'a, T>(&self, role: &str, known: &'a BTreeMap<String, T>) -> Result<&'a T> {
        known.get(&self.name).ok_or_else(|| {
            let (name, suggestion) = (quoted(&self.name), did_you_mean(&self.name, known.keys()));
            Fault::fatal(format!("this program registers no {role} {name}{suggestion}"))
        })
    }

    pub fn with<T: ?Sized>(&self, maker: &Maker<T>) -> RustPart<T> {
        let template = |value: &toml::Value| match value {
            toml::Value::String(text) => Template::new(text),
            other => Template::literal(&other.to_string()),
        };
        let params = self.params.iter().map(|(name, value)| (name.clone(), template(value)));
        RustPart { maker: maker.clone(), params: params.collect() }
    }
}

impl<T: ?Sized> RustPart<T> {
    pub fn new(maker: &Maker<T>) -> Self {
        Self { maker: maker.clone(), params: Vec::new() }
    }

    pub fn make(&self, task: &Arc<dyn TaskContext>, given: &Params) -> Result<Box<T>> {
        let mut params = given.clone();
        // Users' code has these from its context, and may refuse parameters that it does not know.
        for name in [EVENT_PARAM, PATH_PARAM, TASK_KEY_PARAM] {
            params.remove(name);
        }
        for (name, template) in &self.params {
            params.set(name, fill(template, given)?);
        }
        (self.maker)(&params, task)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::tests::with_config;

    #[test]
    fn a_parts_own_parameters_keep_their_spelling() {
        let keys = "kind = 'rust', name = 'a', \
                    params = { a = 2026-04-03, b = 10:00:00, c = 1.5, d = true, e = '{x}' }";
        let of_reader = with_config(Path::new("."), keys, |table, it| it.parse(table).unwrap());
        let of_processor = with_config(Path::new("."), keys, |config, _| match config {
            crate::ProcessorConfig::Rust(config) => config,
            _ => unreachable!(),
        });
        let maker: Maker<()> = Arc::new(|_, _| Ok(Box::new(())));
        for config in [of_reader, of_processor] {
            let (params, given) = (RustConfig::with(&config, &maker).params, [("x", "y")]);
            let values = params.iter().map(|it| fill(&it.1, &given.into_iter().collect()).unwrap());
            assert_eq!(values.collect::<Vec<_>>(), ["2026-04-03", "10:00:00", "1.5", "true", "y"]);
        }
    }
}
