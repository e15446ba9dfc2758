//! One table of a task file, as the kind that it names reads it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;

use rowcall_chunk::Parts;
use rowcall_chunk::config::PathConfig;
use rowcall_common::Reread;
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_config::{Document, FileError, Settings, Variables};
use rowcall_location::{Location, Locations, PathTemplate, refuse_url};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use crate::Sources;

/// One `[tasks.NAME]` table, with what its kind needs in order to read it.
#[derive(Clone)]
pub(crate) struct Definition<'a> {
    pub document: &'a Document,
    pub settings: &'a Settings,
    pub sources: &'a Sources,
    pub locations: &'a Locations,
    pub parts: &'a Parts,
    pub environment: &'a RefCell<Environment>,
    /// `task`, `reader`, `processor` or `writer`.
    pub noun: &'a str,
    pub name: &'a str,
    /// The key `kind` is removed before the kind reads this.
    pub table: Spanned<DeValue<'a>>,
}

/// The server's variables, and the values that definitions have declared to be secrets.
pub(crate) struct Environment {
    pub variables: Variables,
    pub secrets: BTreeSet<String>,
}

impl Definition<'_> {
    /// Makes a value from the server's variables, now and, if it uses a secret, at each reading.
    pub fn reread<T: Clone + Send + Sync + 'static>(
        &self,
        at: Range<usize>,
        make: impl Fn(&mut Variables) -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<(T, Reread<T>), FileError> {
        let value = self.environment.borrow_mut().variables.reread(make);
        Ok((value.read().map_err(|cause| self.fault(at, cause))?, value))
    }

    /// Replaces each `${NAME}` and `${secrets.NAME}` around the template's placeholders. The first
    /// result is the template as it is now.
    pub fn expand(
        &self,
        at: Range<usize>,
        template: Template,
    ) -> Result<(Template, Reread<Template>), FileError> {
        self.reread(at, move |variables| {
            template.clone().map_text(|text| variables.expand(text, |_, it| it.to_owned()))
        })
    }

    /// The values of the variables and secrets that a text names.
    pub fn values_in(&self, text: &str) -> Vec<String> {
        let values = RefCell::new(Vec::new());
        let _ = self.environment.borrow_mut().variables.expand(text, |_, value| {
            values.borrow_mut().push(value.to_owned());
            String::new()
        });
        values.into_inner()
    }

    /// Declares a value to be a secret, whatever the name of the variable that it came from.
    pub fn add_secret(&self, value: &str) {
        self.environment.borrow_mut().secrets.insert(value.to_owned());
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        self.read(self.table.clone())
    }

    /// Takes a key out, so that the rest can be parsed without it.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, FileError> {
        let DeValue::Table(table) = self.table.get_mut() else { return Ok(None) };
        table.remove(key).map(|value| self.read(value)).transpose()
    }

    /// Gives one definition for each entry of a list. Anything else is its own only entry.
    pub fn entries(self) -> Vec<Self> {
        let DeValue::Array(list) = self.table.get_ref() else { return vec![self] };
        list.iter().map(|table| Self { table: table.clone(), ..self }).collect()
    }

    fn read<T: DeserializeOwned>(&self, value: Spanned<DeValue<'_>>) -> Result<T, FileError> {
        self.refuse_rounded_floats(&value)?;
        T::deserialize(ValueDeserializer::from(value)).map_err(|error| {
            self.fault(error.span().unwrap_or(self.span()), self.document.toml_fault(&error).cause)
        })
    }

    /// The folder at which the task's paths start: its key `root`, or else its file's folder.
    pub fn root(&self, root: Option<&str>) -> Result<Location, FileError> {
        let root = root.unwrap_or_default();
        refuse_url(root).map_err(|cause| self.fault(self.span(), cause))?;
        Ok(Location::local(&self.document.folder().join(root)))
    }

    /// One of the task's own paths, which starts at a location or else at its key `root`.
    pub fn path(
        &self,
        path: &str,
        root: Option<&str>,
        location: Option<&str>,
    ) -> Result<PathTemplate, FileError> {
        let fault = |cause| self.fault(self.span(), cause);
        let location = match location {
            Some(name) => self.locations.get(name).map_err(fault)?,
            None => self.root(root)?,
        };
        refuse_url(path).and_then(|()| location.file(path)).map_err(fault)?;
        Ok(PathTemplate::new(path, &location))
    }

    /// The same for a key that takes a path, or a table with a path and a location.
    pub fn located(&self, at: &PathConfig, root: Option<&str>) -> Result<PathTemplate, FileError> {
        self.path(at.path(), root, at.location())
    }

    /// TOML's floats are doubles, so a number with more digits would be rounded silently.
    fn refuse_rounded_floats(&self, value: &Spanned<DeValue<'_>>) -> Result<(), FileError> {
        match value.get_ref() {
            DeValue::Float(float) if !rowcall_record::convert::prints_back(float.as_str()) => {
                let cause = format!(
                    "a TOML float cannot hold {float} exactly; put it in quotes, or give it as a parameter"
                );
                Err(self.fault(value.span(), cause))
            }
            DeValue::Array(items) => items.iter().try_for_each(|it| self.refuse_rounded_floats(it)),
            DeValue::Table(table) => {
                table.values().try_for_each(|it| self.refuse_rounded_floats(it))
            }
            _ => Ok(()),
        }
    }

    /// Where the table stands in the file.
    pub fn span(&self) -> Range<usize> {
        self.table.span()
    }

    pub fn fault(&self, at: Range<usize>, cause: impl std::fmt::Display) -> FileError {
        self.document.fault(Some(at), format!("{} {}: {cause}", self.noun, quoted(self.name)))
    }
}
