//! The kinds of setting that several parts have.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::sync::Arc;

use encoding_rs::Encoding;
use rowcall_common::Params;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::FileError;
use rowcall_store::source::{Script, Source};
use serde::Deserialize;

use super::{Fault, Result};
use crate::attempt::Attempt;
use crate::definitions::Definition;
use crate::registry::{Context, Maker};
use crate::template::Template;

/// A part's place in its definition.
pub(super) struct Site<'a> {
    pub definition: &'a Definition<'a>,
    pub at: Range<usize>,
    /// Where paths start.
    pub root: &'a PathBuf,
}

impl Site<'_> {
    pub fn fault(&self, cause: impl std::fmt::Display) -> FileError {
        self.definition.fault(self.at.clone(), cause)
    }

    pub fn source(&self, name: Option<&str>) -> Result<Arc<Source>, FileError> {
        let source = self.definition.sources.get(name.unwrap_or("default"));
        source.cloned().map_err(|error| self.fault(error))
    }

    pub fn script(&self, source: &Source, sql: &str) -> Result<Arc<Script>, FileError> {
        let mut script = Script::new(source.database().dialect(), true);
        script.add(sql, false).map_err(|error| self.fault(error.cause))?;
        Ok(Arc::new(script))
    }

    pub fn encoding(&self, label: Option<&str>) -> Result<&'static Encoding, FileError> {
        let label = label.unwrap_or("utf-8");
        let spellings = [label.to_owned(), label.replace(['-', '_'], "")];
        let found =
            spellings.iter().find_map(|it| Encoding::for_label_no_replacement(it.as_bytes()));
        found.ok_or_else(|| {
            let some = "utf-8, utf-16le, gbk, gb18030, big5, shift_jis, euc-kr or windows-1252";
            self.fault(format!("{} is no known encoding, such as {some}", quoted(label)))
        })
    }

    /// A delimiter or a quote.
    pub fn mark(&self, key: &str, text: &str) -> Result<u8, FileError> {
        match text.as_bytes() {
            b"\\t" | b"tab" => Ok(b'\t'),
            [mark] if !mark.is_ascii_alphanumeric() && !b"\r\n".contains(mark) => Ok(*mark),
            _ => Err(self.fault(format!("{key} must be one ASCII mark, such as \";\" or \"\\t\""))),
        }
    }
}

/// One name, or a list of them.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
pub(super) enum Names {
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
pub(super) enum WrittenCount {
    Number(u64),
    Text(String),
}

/// A whole number, which a parameter may give.
pub(super) struct Count {
    key: &'static str,
    template: Template,
    range: RangeInclusive<u64>,
}

impl Count {
    pub fn new(
        key: &'static str,
        written: WrittenCount,
        range: RangeInclusive<u64>,
    ) -> Result<Self, String> {
        let template = match written {
            WrittenCount::Number(number) => Template::literal(&number.to_string()),
            WrittenCount::Text(text) => Template::new(&text),
        };
        let count = Self { key, template, range };
        if count.template.first_name().is_none() {
            count.get(&Params::new()).map_err(|fault| fault.to_string())?;
        }
        Ok(count)
    }

    pub fn get(&self, params: &Params) -> Result<u64> {
        let text = fill(&self.template, params)?;
        text.trim().parse().ok().filter(|it| self.range.contains(it)).ok_or_else(|| {
            let (key, least, most) = (self.key, self.range.start(), self.range.end());
            Fault::Fatal(format!(
                "{key} must be a whole number from {least} to {most}, not {}",
                quoted(&text)
            ))
        })
    }
}

/// Fills a template that is no path.
pub(super) fn fill(template: &Template, params: &Params) -> Result<String> {
    template.fill_with(params, str::to_owned).map_err(Fault::Fatal)
}

/// A part that the program has registered.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenRust {
    name: String,
    #[serde(default)]
    params: BTreeMap<String, toml::Value>,
}

pub(super) struct Rust<T: ?Sized> {
    maker: Maker<T>,
    params: Vec<(String, Template)>,
}

impl WrittenRust {
    /// What is registered under the name.
    pub fn look_up<'a, T>(
        &self,
        site: &Site<'_>,
        role: &str,
        known: &'a BTreeMap<String, T>,
    ) -> Result<&'a T, FileError> {
        known.get(&self.name).ok_or_else(|| {
            let (name, suggestion) = (quoted(&self.name), did_you_mean(&self.name, known.keys()));
            site.fault(format!("this program registers no {role} {name}{suggestion}"))
        })
    }

    pub fn with<T: ?Sized>(&self, maker: &Maker<T>) -> Rust<T> {
        let template = |value: &toml::Value| match value {
            toml::Value::String(text) => Template::new(text),
            other => Template::literal(&other.to_string()),
        };
        let params = self.params.iter().map(|(name, value)| (name.clone(), template(value)));
        Rust { maker: maker.clone(), params: params.collect() }
    }
}

impl<T: ?Sized> Rust<T> {
    pub fn new(maker: &Maker<T>) -> Self {
        Self { maker: maker.clone(), params: Vec::new() }
    }

    pub fn make(&self, attempt: &Arc<Attempt>, given: &Params) -> Result<Box<T>> {
        let mut params = given.clone();
        for (name, template) in &self.params {
            params.set(name, fill(template, given)?);
        }
        (self.maker)(&params, Context::new(attempt))
    }
}
