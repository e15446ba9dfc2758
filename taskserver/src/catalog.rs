//! Loads the tasks that a server can run, from its task files and its program's registry.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowcall_chunk::Parts;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Text, limits};
use rowcall_config::{Document, FileError, Settings, Variables};
use rowcall_location::Locations;
use toml::de::{DeTable, DeValue};

use crate::definitions::{Definition, Environment};
use crate::job::{Artifacts, PartDefinitions};
use crate::kinds::{KINDS, TaskKind};
use crate::secrets::Secrets;
use crate::unfilled::Unfilled;
use crate::{Registry, Sources};

/// The tables of a file. All but the first are for job XML.
const SECTIONS: [&str; 4] = ["tasks", "readers", "processors", "writers"];

fn build_kind(mut definition: Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let known = || KINDS.iter().map(|(name, _)| *name);
    let choice = || known().collect::<Vec<_>>().join(", ");
    let DeValue::Table(table) = definition.table.get_mut() else {
        return Err(definition.fault(definition.span(), "expected a table, with a kind"));
    };
    let Some(kind) = table.remove("kind") else {
        return Err(
            definition.fault(definition.span(), format!("missing key 'kind' ({})", choice()))
        );
    };
    let word = kind.get_ref().as_str().unwrap_or_default();
    let Some((_, build)) = KINDS.iter().find(|(name, _)| *name == word) else {
        let (choice, suggestion) = (choice(), did_you_mean(word, known()));
        let cause = format!("the kind {} is not one of {choice}{suggestion}", quoted(word));
        return Err(definition.fault(kind.span(), cause));
    };
    let unfilled = Unfilled::find(definition.table.get_mut());
    Ok(unfilled.guard(build(&definition)?))
}

type Kinds = BTreeMap<Text, Arc<dyn TaskKind>>;

/// The tasks found so far, and the faults.
#[derive(Default)]
struct Catalog {
    kinds: Kinds,
    artifacts: Artifacts,
    origins: BTreeMap<(String, Text), String>,
    faults: Vec<FileError>,
}

impl Catalog {
    /// Checks that the name is valid and new. `location` gives the file and line for a fault.
    fn define(&mut self, noun: &str, name: &str, location: FileError) {
        let origin = location.to_string().trim_end_matches([':', ' ']).to_owned();
        let is_name = (1..=limits::ID_CHARS).contains(&name.chars().count())
            && name.trim() == name
            && !name.contains(char::is_control);
        if !is_name {
            let rule = format!("1 to {} characters, with no blank at either end", limits::ID_CHARS);
            let cause = format!("{} is no name for a {noun}: use {rule}", quoted(name));
            self.faults.push(FileError { cause, ..location });
        } else if let Some(first) = self.origins.insert((noun.to_owned(), name.into()), origin) {
            let cause = format!("{noun} {} is already defined in {first}", quoted(name));
            self.faults.push(FileError { cause, ..location });
        }
    }

    fn add(&mut self, name: &str, location: FileError, kind: Result<Arc<dyn TaskKind>, FileError>) {
        self.define("task", name, location);
        match kind {
            Ok(kind) => drop(self.kinds.insert(name.into(), kind)),
            Err(fault) => self.faults.push(fault),
        }
    }

    fn add_file(
        &mut self,
        document: &Document,
        environment: &RefCell<Environment>,
        (settings, sources, locations): (&Settings, &Sources, &Locations),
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
            // Lines are counted from the previous task, since a file may define thousands of tasks.
            let (mut line, mut counted) = (1, 0);
            for (name, table) in tasks {
                line += document.text[counted..name.span().start].matches('\n').count();
                counted = name.span().start;
                let location = FileError { line: Some(line), ..document.fault(None, "") };
                let (name, table) = (name.get_ref(), table.clone());
                let noun = section.trim_end_matches('s');
                let definition = Definition {
                    document,
                    settings,
                    sources,
                    locations,
                    parts,
                    environment,
                    noun,
                    name,
                    table,
                };
                if section != "tasks" {
                    self.define(noun, name, location);
                    self.faults.extend(self.artifacts.parts.add(section, name, definition).err());
                    continue;
                }
                let kind = build_kind(definition);
                if let Some((suffix, other)) = kind.as_ref().ok().and_then(|it| it.companion()) {
                    self.add(&format!("{name}{suffix}"), location.clone(), Ok(other));
                }
                self.add(name, location, kind);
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
    registry.check().map_err(|error| error.0)?;
    let parts = PartDefinitions::new(&registry.parts, sources);
    let artifacts = Artifacts { makers: std::mem::take(&mut registry.artifacts), parts };
    let mut catalog = Catalog { artifacts, ..Catalog::default() };
    for task in registry.take_tasks() {
        let (name, caller) = (task.name.clone(), task.caller);
        let line = Some(caller.line() as usize);
        let location = FileError { file: caller.file().into(), line, cause: String::new() };
        catalog.add(&name, location, Ok(Arc::new(task)));
    }
    let variables = Variables::from_environment().with_secrets(&settings.secrets);
    let environment = RefCell::new(Environment { variables, secrets: BTreeSet::new() });
    let locations = Locations::new(settings);
    let mut seen = BTreeSet::new();
    for file in settings.taskserver.task_files.iter().filter(|file| seen.insert(*file)) {
        let added = Document::read(file).and_then(|it| {
            catalog.add_file(&it, &environment, (settings, sources, &locations), &registry.parts)
        });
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
            "20: task 'g' is already defined in taskserver/src/catalog.rs:",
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
