//! Finding every fault of some files, or of a whole project.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rowcall_common::Text;
use rowcall_common::definitions::{DayRow, Definitions, Fault, MapRow, ScheduleRow};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::map_file::{self, MAP_FILE_KEYS};
use rowcall_config::{Document, FileError, Settings};
use serde::de::IgnoredAny;

use super::calendar_csv;
use super::files::DefinitionFiles;
use crate::error::ensure_no_faults;
use crate::job::{JobFile, is_xml};
use crate::upgrade::undone_rewrites;
use crate::{Client, Error, Result, load_settings};

/// Replaces a URL that needs a secret which is not at hand, as in CI. Nothing connects to it.
const ANY_DATABASE: &str = "sqlite://unused.db";

/// How long a check of files waits for a database that it can do without.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);

/// Only this many undefined names get a suggestion, because each compares all defined names.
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
    "secrets",
    "locations",
    "mail",
    "sources",
];

impl Client {
    /// Checks every stored map, and returns their number. `tasks` has the names that this project's
    /// task server defines, and `faults` has what was found in making that server.
    pub async fn check_stored(
        &self,
        tasks: &[Text],
        mut faults: Vec<String>,
        note: impl Fn(String),
    ) -> Result<usize> {
        let stored = self.definitions_within_limits().await;
        if let Ok(stored) = &stored {
            faults.extend(rowcall_controller::check(stored).iter().map(Fault::to_string));
            faults.extend(missing_alert_map(&self.settings, stored));
            undefined_tasks(stored, tasks)
                .into_iter()
                .chain(rowcall_controller::notes(stored))
                .for_each(note);
        }
        let maps = stored.map_err(|error| faults.extend(error.into_faults()));
        ensure_no_faults(faults).map(|()| maps.map_or(0, |it| it.maps.len()))
    }

    /// Reads nothing if a map is far too large, since its rows could take gigabytes.
    async fn definitions_within_limits(&self) -> Result<Definitions> {
        let mut store = self.open().await?;
        ensure_no_faults(store.oversized_maps().await?.iter().map(|it| Fault::too_many_steps(it)))?;
        Ok(store.all_definitions().await?)
    }
}

fn missing_alert_map(settings: &Settings, stored: &Definitions) -> Option<String> {
    let map = settings.alerts.map_id()?;
    let maps = || stored.maps.iter().map(|map| &map.nodemapid);
    (!maps().any(|id| id == map)).then(|| {
        format!("alerts.map: there is no map {}{}", quoted(map), did_you_mean(map, maps()))
    })
}

/// Checks map files, task definitions and settings, and needs no database. `config` and `url` are
/// as in [`load_settings`]. `load_tasks` returns the names that a task server with some settings
/// defines, and its faults.
pub async fn check_files(
    config: Option<&Path>,
    url: Option<&str>,
    paths: &[PathBuf],
    load_tasks: impl FnOnce(&Settings) -> (Vec<Text>, Vec<String>),
    note: impl Fn(String),
) -> Result<()> {
    let offline_settings =
        |file| load_settings(file, url).or_else(|_| load_settings(file, Some(ANY_DATABASE)));
    let (mut maps, mut task_files) = (DefinitionFiles::default(), Vec::new());
    let (mut settings_file, mut faults) = (None, Vec::new());
    for path in paths {
        if let Some(calendar) = calendar_csv::standalone(path) {
            maps.files.calendar_files.push(calendar);
            continue;
        }
        let has = |keys: &HashSet<String>, any: &[&str]| any.iter().any(|key| keys.contains(*key));
        match Document::read(path).and_then(|it| Ok((top_level_keys(&it)?, it))) {
            Err(fault) => faults.push(fault.to_string()),
            Ok((keys, document)) if has(&keys, MAP_FILE_KEYS) => maps.add(&document),
            Ok((keys, _)) if has(&keys, DEFINITION_KEYS) => task_files.push(path.clone()),
            Ok((keys, _)) if has(&keys, SETTINGS_KEYS) || path.ends_with("rowcall.toml") => {
                settings_file = Some(path.as_path());
                faults.extend(offline_settings(settings_file).err().map(|it| it.to_string()));
            }
            Ok((_, document)) => maps.add(&document),
        }
    }
    maps.read_calendars();
    let applied = maps.applied_to(&placeholders(maps.definitions()));
    applied.iter().flat_map(rowcall_controller::notes).for_each(&note);
    faults.extend(applied.err().into_iter().flat_map(Error::into_faults));
    maps.jobs.iter().flat_map(JobFile::notes).for_each(&note);

    // Settings and task definitions that were not named give only notes, and no faults.
    let is_named = settings_file.is_some() || !task_files.is_empty();
    match offline_settings(settings_file.or(config)) {
        Ok(mut settings) => {
            if !task_files.is_empty() {
                settings.taskserver.task_files = task_files;
            }
            let (tasks, found) = load_tasks(&settings);
            faults.extend(found.into_iter().filter(|_| is_named));
            undefined_tasks(maps.definitions(), &tasks).into_iter().for_each(&note);
        }
        Err(fault) if is_named && settings_file.is_none() => faults.push(fault.to_string()),
        Err(_) => {}
    }
    ensure_no_faults(faults)?;

    // The database is asked only if a cron line's meaning has changed, and need not answer.
    let schedules = &maps.definitions().schedules;
    if !undone_rewrites(schedules, None).is_empty() {
        let read =
            async { Client::load(config, url).ok()?.open().await.ok()?.all_schedules().await.ok() };
        let stored = tokio::time::timeout(DATABASE_TIMEOUT, read).await.ok().flatten();
        undone_rewrites(schedules, stored.as_ref().map(|it| &*it.schedules))
            .into_iter()
            .for_each(note);
    }
    Ok(())
}

/// Schedules and triggers that come without any map, or without any calendar, refer to stored ones.
/// This makes placeholders for those.
fn placeholders(given: &Definitions) -> Definitions {
    let named = |name: fn(&ScheduleRow) -> &Text| {
        BTreeSet::from_iter(given.schedules.iter().map(name).filter(|it| !it.is_empty()).cloned())
    };
    let mut stored = Definitions::default();
    if given.maps.is_empty() {
        let map = |nodemapid| MapRow { nodemapid, ..MapRow::default() };
        let mut maps = named(|it| &it.nodemapid);
        maps.extend(given.triggers.iter().map(|it| it.nodemapid.clone()));
        stored.maps.extend(maps.into_iter().map(map));
    }
    if given.days.is_empty() {
        let day = |calendar, day: &str| DayRow {
            calendar,
            day: day.into(),
            working: "1".into(),
            ..DayRow::default()
        };
        let weekend = |calendar: Text| [day(calendar.clone(), "SAT"), day(calendar, "SUN")];
        stored.days.extend(named(|it| &it.calendar).into_iter().flat_map(weekend));
    }
    stored
}

fn top_level_keys(document: &Document) -> Result<HashSet<String>, FileError> {
    if is_xml(document) {
        return Ok(HashSet::new());
    }
    map_file::check_size(document)?;
    Ok(document.parse::<HashMap<String, IgnoredAny>>()?.into_keys().collect())
}

/// These are notes and not faults, since another task server may define the names.
fn undefined_tasks(definitions: &Definitions, defined: &[Text]) -> Vec<String> {
    let watches = definitions.triggers.iter().map(|it| it.watch.trim());
    let used: BTreeSet<_> =
        definitions.nodes.iter().map(|it| it.name.trim()).chain(watches).collect();
    let known: BTreeSet<_> = defined.iter().map(Text::as_str).chain([""]).collect();
    let note = |(index, name): (usize, &&str)| {
        let suggestion = did_you_mean(name, defined.iter().take_while(|_| index < SUGGESTIONS));
        format!("note: the task {} is not defined here{suggestion}", quoted(name))
    };
    used.difference(&known).filter(|_| !defined.is_empty()).enumerate().map(note).collect()
}
