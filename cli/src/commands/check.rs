//! `rowcall check`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rowcall_common::Text;
use rowcall_common::definitions::{DayRow, Definitions, Fault, MapRow, ScheduleRow};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::map_file::{self, MAP_FILE_KEYS};
use rowcall_config::{Document, FileError, Settings};

use rowcall_store::Database;
use rowcall_taskserver::{Registry, TaskServer};
use serde::de::IgnoredAny;

use super::calendar_csv;
use super::job_xml::{self, JobFile};
use super::maps::Given;
use crate::arguments::Global;
use crate::cron_upgrade::undone_rewrites;
use crate::project::{self, Faults, Project};
use crate::terminal::{count, inline, note, print_line};

/// Stands in for a URL that takes a secret which is not at hand, as in CI. Nothing connects to it.
const ANY_DATABASE: &str = "sqlite://unused.db";

/// How long a check of files waits for a database that it can do without.
const DATABASE_WAIT: Duration = Duration::from_secs(5);

/// Each takes a look at all names.
const SUGGESTIONS: usize = 50;

/// The top-level tables of a file of task definitions.
const DEFINITION_KEYS: &[&str] = &["tasks", "readers", "processors", "writers"];
const SETTINGS_KEYS: &[&str] = &[
    "database",
    "lease",
    "controller",
    "taskserver",
    "console",
    "log",
    "alerts",
    "broker",
    "sources",
];

/// Checks the settings, their task definitions, and every stored map.
pub async fn check_project(project: &Project, registry: Registry) -> Result<()> {
    let mut faults = Faults::default();
    let names = task_names(&project.settings, registry, &mut faults);
    if project.has_only_broker() {
        faults.check()?;
        return print_line(
            "The settings and task definitions are sound. With no database, no map was checked.",
        );
    }
    let stored = match stored_definitions(project).await {
        Ok(stored) => {
            faults.add(rowcall_controller::check(&stored));
            faults.add(missing_alert_map(&project.settings, &stored));
            stored
        }
        Err(error) => {
            match error.downcast::<Faults>() {
                Ok(found) => faults.0.extend(found.0),
                Err(error) => faults.add([error]),
            }
            Definitions::default()
        }
    };
    names.iter().for_each(|names| note_undefined(&stored, names));
    faults.check()?;
    let (tasks, maps) = (names.unwrap_or_default().len(), stored.maps.len());
    let (tasks, maps) = (count(tasks, "task definition"), count(maps, "stored map"));
    print_line(format!("No faults in the settings, {tasks} and {maps}."))
}

/// Reads nothing while a map is far too large, since its rows could take gigabytes.
async fn stored_definitions(project: &Project) -> Result<Definitions> {
    let mut store = project.open().await?;
    let oversized = store.oversized_maps().await?;
    Faults::of(oversized.iter().map(|map| Fault::too_many_steps(map))).check()?;
    Ok(store.all_definitions().await?)
}

fn missing_alert_map(settings: &Settings, stored: &Definitions) -> Option<String> {
    let map = settings.alerts.map_id()?;
    let maps = || stored.maps.iter().map(|map| &map.nodemapid);
    (!maps().any(|id| id == map)).then(|| {
        format!("alerts.map: there is no map {}{}", quoted(map), did_you_mean(map, maps()))
    })
}

/// Checks files of any of the three kinds, and needs no database.
pub async fn check_files(global: &Global, paths: &[PathBuf], registry: Registry) -> Result<()> {
    let (mut maps, mut task_files, mut faults) = (Given::default(), Vec::new(), Faults::default());
    let mut settings_file = None;
    for path in paths {
        if calendar_csv::is_csv(path) {
            maps.files.calendar_files.push(calendar_csv::by_itself(path));
            continue;
        }
        let read = Document::read(path).and_then(|it| Ok((top_level_keys(&it)?, it)));
        let has = |keys: &HashSet<String>, any: &[&str]| any.iter().any(|key| keys.contains(*key));
        match read {
            Err(fault) => faults.add([fault]),
            Ok((keys, document)) if has(&keys, MAP_FILE_KEYS) => maps.add(&document),
            Ok((keys, _)) if has(&keys, DEFINITION_KEYS) => task_files.push(path.clone()),
            Ok((keys, _)) if has(&keys, SETTINGS_KEYS) || path.ends_with("rowcall.toml") => {
                settings_file = Some(path.clone());
                faults.add(offline_settings(global, Some(path)).err());
            }
            Ok((_, document)) => maps.add(&document),
        }
    }
    maps.read_calendars();
    faults
        .0
        .extend(maps.applied_to(&stand_ins(&maps.files.definitions)).err().unwrap_or_default().0);

    maps.jobs.iter().for_each(JobFile::tell_notes);

    // Of files that were not named, only hints come.
    let mut unasked = Faults::default();
    let asked = settings_file.is_some() || !task_files.is_empty();
    match offline_settings(global, settings_file.as_deref()) {
        Ok(mut settings) => {
            if !task_files.is_empty() {
                settings.taskserver.task_files = task_files;
            }
            let faults = if asked { &mut faults } else { &mut unasked };
            let names = task_names(&settings, registry, faults);
            names.iter().for_each(|names| note_undefined(&maps.files.definitions, names));
        }
        Err(fault) if asked && settings_file.is_none() => faults.add([fault]),
        Err(_) => {}
    }
    faults.check()?;
    note_undone_rewrites(global, &maps.files.definitions.schedules).await;
    print_line(format!("No faults in {}.", count(paths.len(), "file")))
}

/// The database is asked only if a line's meaning has changed, and need not answer.
async fn note_undone_rewrites(global: &Global, given: &[ScheduleRow]) {
    if undone_rewrites(given, None).is_empty() {
        return;
    }
    let read = async {
        let project = Project::load(global)?;
        anyhow::Ok(project.open().await?.all_schedules().await?.schedules)
    };
    let stored = tokio::time::timeout(DATABASE_WAIT, read).await.ok().and_then(Result::ok);
    undone_rewrites(given, stored.as_deref()).into_iter().for_each(note);
}

/// Schedules that come without any map, or without any calendar, mean those that are stored.
fn stand_ins(given: &Definitions) -> Definitions {
    let named = |name: fn(&ScheduleRow) -> &Text| {
        given
            .schedules
            .iter()
            .map(name)
            .filter(|it| !it.is_empty())
            .cloned()
            .collect::<BTreeSet<_>>()
    };
    let mut stored = Definitions::default();
    if given.maps.is_empty() {
        let map = |nodemapid| MapRow { nodemapid, ..MapRow::default() };
        stored.maps.extend(named(|it| &it.nodemapid).into_iter().map(map));
    }
    if given.days.is_empty() {
        let day = |calendar, day: &str| DayRow {
            calendar,
            day: day.into(),
            working: "1".into(),
            ..DayRow::default()
        };
        stored.days.extend(
            named(|it| &it.calendar)
                .into_iter()
                .flat_map(|it| [day(it.clone(), "SAT"), day(it, "SUN")]),
        );
    }
    stored
}

fn top_level_keys(document: &Document) -> Result<HashSet<String>, FileError> {
    if job_xml::is_xml(document) {
        return Ok(HashSet::new());
    }
    map_file::check_size(document)?;
    Ok(document.parse::<std::collections::HashMap<String, IgnoredAny>>()?.into_keys().collect())
}

fn offline_settings(global: &Global, file: Option<&Path>) -> Result<Settings, FileError> {
    let config = file.map(Path::to_owned).or(global.config.clone());
    let global = Global { config, database: global.database.clone() };
    project::settings(&global)
        .or_else(|_| project::settings(&Global { database: Some(ANY_DATABASE.into()), ..global }))
}

fn task_names(settings: &Settings, registry: Registry, faults: &mut Faults) -> Option<Vec<Text>> {
    // A URL that takes a secret which is not at hand is no fault of the file.
    if !matches!(settings.broker.url(), Some(Err(_))) {
        faults.add(super::broker::transport(settings).err());
    }
    let server = Database::new(&settings.database, settings.lease.0)
        .map_err(|error| Faults::of([error]))
        .and_then(|database| {
            TaskServer::new(std::sync::Arc::new(database), settings, registry).map_err(Faults::of)
        });
    let server = server.map_err(|found| faults.0.extend(found.0)).ok()?;
    Some(server.names().map(Text::from).collect())
}

/// No fault, since another task server may define the name.
fn note_undefined(definitions: &Definitions, defined: &[Text]) {
    let used: BTreeSet<_> = definitions.nodes.iter().map(|node| node.name.trim()).collect();
    let known: BTreeSet<_> = defined.iter().map(Text::as_str).chain([""]).collect();
    for (index, name) in used.difference(&known).filter(|_| !defined.is_empty()).enumerate() {
        let suggestion =
            if index < SUGGESTIONS { did_you_mean(name, defined) } else { String::new() };
        note(inline(&format!("note: the task {} is not defined here{suggestion}", quoted(name))));
    }
}
