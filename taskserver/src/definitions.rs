//! Task definition files.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Text, limits};
use rowcall_config::{Document, FileError, Settings, Variables};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::job::Artifacts;
use crate::kinds::{KINDS, Kind};
use crate::registry::Parts;
use crate::secrets::Secrets;
use crate::unfilled::Unfilled;
use crate::{Registry, Sources, chunk};

/// The tables of a file. All but the first are for job XML.
const SECTIONS: [&str; 4] = ["tasks", "readers", "processors", "writers"];

/// One `[tasks.NAME]` table, with what its kind needs in order to read it.
#[derive(Clone)]
pub(crate) struct Definition<'a> {
    pub document: &'a Document,
    pub sources: &'a Sources,
    pub parts: &'a Parts,
    environment: &'a RefCell<Environment>,
    /// `task`, `reader`, `processor` or `writer`.
    noun: &'a str,
    name: &'a str,
    /// Without `kind`.
    table: Spanned<DeValue<'a>>,
}

/// The server's variables, and the secrets among the values that definitions have made of them.
struct Environment {
    variables: Variables,
    secrets: BTreeSet<String>,
}

impl Definition<'_> {
    /// Replaces each `${NAME}` by what `encode` makes of the text before it and of its value.
    pub fn expand(
        &self,
        text: &str,
        encode: impl Fn(&str, &str) -> String,
    ) -> Result<String, String> {
        self.environment.borrow_mut().variables.expand(text, encode)
    }

    /// Has a value treated as a secret, whatever the variable is called that it came from.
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

    /// One definition for each entry if it is a list, or else itself.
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

    /// The folder at which its paths start: the one `written`, or else its file's.
    pub fn root(&self, written: Option<&str>) -> PathBuf {
        self.document.folder().join(written.unwrap_or_default())
    }

    /// TOML's floats are doubles, which would change such a number without a word.
    fn refuse_rounded_floats(&self, value: &Spanned<DeValue<'_>>) -> Result<(), FileError> {
        match value.get_ref() {
            DeValue::Float(float) if !crate::chunk::prints_back(float.as_str()) => {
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

    fn build(mut self) -> Result<Arc<dyn Kind>, FileError> {
        let known = || KINDS.iter().map(|(name, _)| *name);
        let choice = || known().collect::<Vec<_>>().join(", ");
        let DeValue::Table(table) = self.table.get_mut() else {
            return Err(self.fault(self.span(), "expected a table, with a kind"));
        };
        let Some(kind) = table.remove("kind") else {
            return Err(self.fault(self.span(), format!("missing key 'kind' ({})", choice())));
        };
        let word = kind.get_ref().as_str().unwrap_or_default();
        let Some((_, build)) = KINDS.iter().find(|(name, _)| *name == word) else {
            let (choice, suggestion) = (choice(), did_you_mean(word, known()));
            let cause = format!("the kind {} is not one of {choice}{suggestion}", quoted(word));
            return Err(self.fault(kind.span(), cause));
        };
        let unfilled = Unfilled::find(self.table.get_mut());
        Ok(unfilled.guard(build(&self)?))
    }
}

type Kinds = BTreeMap<Text, Arc<dyn Kind>>;

/// The tasks found so far, and the faults.
#[derive(Default)]
struct Catalog {
    kinds: Kinds,
    artifacts: Artifacts,
    origins: BTreeMap<(String, Text), String>,
    faults: Vec<FileError>,
}

impl Catalog {
    /// `place` is where it is defined, as a fault without a cause.
    fn claim(&mut self, noun: &str, name: &str, place: FileError) {
        let origin = place.to_string().trim_end_matches([':', ' ']).to_owned();
        let is_name = (1..=limits::ID_CHARS).contains(&name.chars().count())
            && name.trim() == name
            && !name.contains(char::is_control);
        if !is_name {
            let rule = format!("1 to {} characters, with no blank at either end", limits::ID_CHARS);
            let cause = format!("{} is no name for a {noun}: use {rule}", quoted(name));
            self.faults.push(FileError { cause, ..place });
        } else if let Some(first) = self.origins.insert((noun.to_owned(), name.into()), origin) {
            let cause = format!("{noun} {} is already defined in {first}", quoted(name));
            self.faults.push(FileError { cause, ..place });
        }
    }

    fn add(&mut self, name: &str, place: FileError, kind: Result<Arc<dyn Kind>, FileError>) {
        self.claim("task", name, place);
        match kind {
            Ok(kind) => drop(self.kinds.insert(name.into(), kind)),
            Err(fault) => self.faults.push(fault),
        }
    }

    fn add_file(
        &mut self,
        document: &Document,
        environment: &RefCell<Environment>,
        sources: &Sources,
        parts: &Parts,
    ) -> Result<(), FileError> {
        let file = DeTable::parse(&document.text).map_err(|error| document.toml_fault(&error))?;
        for (key, value) in file.get_ref() {
            let section = SECTIONS.into_iter().find(|it| it == key.get_ref());
            let (Some(section), DeValue::Table(tasks)) = (section, value.get_ref()) else {
                let key_name = quoted(key.get_ref());
                let cause = format!("unknown key {key_name}; a task is a table [tasks.NAME]");
                self.faults.push(document.fault(Some(key.span()), cause));
                continue;
            };
            let mut tasks: Vec<_> = tasks.iter().collect();
            tasks.sort_by_key(|(name, _)| name.span().start);
            // Lines are counted on the way, since a file may define thousands of tasks.
            let (mut line, mut counted) = (1, 0);
            for (name, table) in tasks {
                line += document.text[counted..name.span().start].matches('\n').count();
                counted = name.span().start;
                let place = FileError { line: Some(line), ..document.fault(None, "") };
                let (name, table) = (name.get_ref(), table.clone());
                let noun = section.trim_end_matches('s');
                let definition =
                    Definition { document, sources, parts, environment, noun, name, table };
                if section != "tasks" {
                    self.claim(noun, name, place);
                    self.faults.extend(self.artifacts.parts.add(section, name, definition).err());
                    continue;
                }
                let kind = definition.build();
                if let Some((suffix, other)) = kind.as_ref().ok().and_then(|it| it.companion()) {
                    self.add(&format!("{name}{suffix}"), place.clone(), Ok(other));
                }
                self.add(name, place, kind);
            }
        }
        Ok(())
    }
}

/// The program's own tasks and those of the files, or every fault among them.
pub(crate) fn load(
    settings: &Settings,
    sources: &Sources,
    mut registry: Registry,
) -> Result<(Kinds, Artifacts, Secrets), Vec<FileError>> {
    let parts = chunk::job::Definitions::new(&registry.parts, sources);
    let artifacts = Artifacts { makers: std::mem::take(&mut registry.makers), parts };
    let mut catalog = Catalog { artifacts, ..Catalog::default() };
    for task in registry.take_tasks() {
        let (name, caller) = (task.name.clone(), task.caller);
        let line = Some(caller.line() as usize);
        let place = FileError { file: caller.file().into(), line, cause: String::new() };
        catalog.add(&name, place, Ok(Arc::new(task)));
    }
    let variables = Variables::from_environment();
    let environment = RefCell::new(Environment { variables, secrets: BTreeSet::new() });
    let mut seen = BTreeSet::new();
    for file in settings.taskserver.task_files.iter().filter(|file| seen.insert(*file)) {
        let added = Document::read(file)
            .and_then(|it| catalog.add_file(&it, &environment, sources, &registry.parts));
        catalog.faults.extend(added.err());
    }
    catalog.artifacts.announce(&mut catalog.kinds);
    if catalog.faults.is_empty() {
        let Environment { variables, secrets } = environment.into_inner();
        Ok((catalog.kinds, catalog.artifacts, Secrets::new(settings, &variables, &secrets)))
    } else {
        Err(catalog.faults)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(text: &str, registry: Registry) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("rowcall.toml");
        std::fs::write(&file, "[sources]\nerp = 'sqlite://erp.db'").unwrap();
        std::fs::write(folder.path().join("taskdefine.toml"), text).unwrap();
        let settings = Settings::load(Some(&file), Variables::default(), None).unwrap();
        let faults = load(&settings, &Sources::new(&settings), registry).err().unwrap_or_default();
        faults.iter().map(|it| format!("{}: {}", it.line.unwrap(), it.cause)).collect()
    }

    #[test]
    fn a_float_that_would_be_rounded_is_refused() {
        let http =
            |json| format!("[tasks.a]\nkind = 'http'\nurl = 'http://localhost'\njson = {json}");
        assert_eq!(faults(&http("[1.10, -1_000.5, 1e22, 0.0]"), Registry::default()), [""; 0]);
        for json in ["{ a = [12345678901234567.89] }", "[0.10000000000000001]", "[nan]"] {
            let faults = faults(&http(json), Registry::default()).concat();
            assert!(faults.starts_with("4: task 'a': a TOML float cannot hold"), "{faults}");
        }
    }

    #[test]
    fn every_fault_is_listed_with_its_line() {
        let text = "[tasks.a]\nkind = 'comand'\n\
                    [tasks.b]\nkind = 'command'\nshel = 'true'\n\
                    [tasks.c]\nkind = 'sql'\nsource = 'epr'\nsql = 'select 1'\n\
                    [tasks.d]\nkind = 'sql'\nsql = '''\nselect 1;\ncommit'''\n\
                    [tasks.e]\nkind = 'command'\nrun = ['sh', '-c', 'echo {x}']\n\
                    [tasks.f]\nkind = 'command'\n\
                    [tasks.g]\nkind = 'noop'\n\
                    [tasks.h]\nkind = 'sql'\nsql = ['select 1',\n'select ?']\n\
                    [tasks.i]\nkind = 'noop'\nrun = []";
        let mut registry = Registry::default();
        registry.blocking("g", |(), _| Ok(()));
        let expected = [
            "2: task 'a': the kind 'comand' is not one of",
            "5: task 'b': unknown key 'shel'; did you mean 'shell'?",
            "8: task 'c': the settings have no 'epr' under [sources]; did you mean 'erp'?",
            "14: task 'd': Rowcall begins and ends",
            "17: task 'e': {x} would become part of",
            "18: task 'f': give either run or shell",
            "20: task 'g' is already defined in taskserver/src/definitions.rs:",
            "25: task 'h': write a parameter as :name",
            "28: task 'i': unknown key 'run'",
        ];
        let faults = faults(text, registry);
        assert_eq!(faults.len(), expected.len(), "{faults:#?}");
        for (fault, start) in faults.iter().zip(expected) {
            assert!(fault.starts_with(start), "{fault}");
        }
    }
}
