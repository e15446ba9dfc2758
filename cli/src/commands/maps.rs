//! `rowcall apply` and `rowcall export`, and how other commands find a map in a file.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rowcall_common::Text;
use rowcall_common::definitions::{Definitions, MapType, RowKey};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::map_file::{self, MapFiles};
use rowcall_config::{Document, FileError};
use rowcall_controller::plan::{self, Plan};
use rowcall_store::Store;

use super::calendar_csv;
use super::job_xml::{self, JobFile};
use super::storing::{Change, Mode};
use crate::arguments::MapChoice;
use crate::cron_upgrade::undone_rewrites;
use crate::project::{Faults, Project, Usage, no_such_map};
use crate::terminal::{count, inline, note, print, print_line};

/// Some map files, as far as they could be read.
#[derive(Default)]
pub struct Given {
    pub files: MapFiles,
    /// Those of the maps that are job XML.
    pub jobs: Vec<JobFile>,
    faults: Vec<FileError>,
}

impl Given {
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut given = Self::default();
        let mut seen = HashSet::new();
        for path in paths.iter().filter(|path| seen.insert(*path)) {
            if calendar_csv::is_csv(path) {
                given.files.calendar_files.push(calendar_csv::by_itself(path));
                continue;
            }
            match Document::read(path) {
                Ok(document) => given.add(&document),
                Err(fault) => given.faults.push(fault),
            }
        }
        given.read_calendars();
        given
    }

    /// Reads the CSV files that have been named.
    pub fn read_calendars(&mut self) {
        for file in std::mem::take(&mut self.files.calendar_files) {
            self.faults.extend(calendar_csv::read(&file, &mut self.files));
        }
    }

    pub fn add(&mut self, document: &Document) {
        if !job_xml::is_xml(document) {
            return self.faults.extend(self.files.add(document));
        }
        match JobFile::read(document) {
            Ok((file, row)) => {
                let line = file.job.root.line as usize;
                self.faults.extend(self.files.add_job(row, &file.file, line).err());
                self.jobs.push(file);
            }
            Err(faults) => self.faults.extend(faults),
        }
    }

    /// What the tables would hold with these files applied, or every fault that this would bring.
    /// Faults that other stored maps already have do not stand in the way.
    pub fn applied_to(&self, stored: &Definitions) -> Result<Definitions, Faults> {
        self.part_applied_to(&self.files.definitions, stored)
    }

    /// The same for a part of the files' definitions.
    pub fn part_applied_to(
        &self,
        part: &Definitions,
        stored: &Definitions,
    ) -> Result<Definitions, Faults> {
        let (after, faults) = match map_file::replace(stored, part) {
            Ok(after) => {
                let faults = rowcall_controller::check(&after);
                (after, faults)
            }
            Err(faults) => (Definitions::default(), faults),
        };
        let mut in_files = self.faults.clone();
        in_files.extend(self.files.calendar_files.iter().map(|it| FileError {
            file: it.path.clone(),
            line: None,
            cause: "only `rowcall apply` reads a calendar's file".to_owned(),
        }));
        let mut elsewhere = Vec::new();
        for fault in faults {
            match self.files.locate(&fault) {
                Some(placed) => in_files.push(placed),
                None => elsewhere.push(fault),
            }
        }
        if !elsewhere.is_empty() {
            let known: HashSet<_> =
                rowcall_controller::check(stored).into_iter().map(|fault| fault.row).collect();
            elsewhere.retain(|fault| !known.contains(&fault.row));
        }
        in_files.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        let elsewhere = elsewhere.iter().map(|fault| match fault.row {
            RowKey::Schedule { .. } => format!("a stored schedule would break: {fault}"),
            _ => format!("a stored map would break: {fault}"),
        });
        Faults::of(in_files.iter().map(ToString::to_string).chain(elsewhere)).check()?;
        Ok(after)
    }

    /// Fails unless something could be read, so that a mistyped file name creates no database.
    pub fn check_readable(&self) -> Result<(), Faults> {
        if self.files.definitions == Definitions::default() {
            Faults::of(&self.faults).check()
        } else {
            Ok(())
        }
    }

    /// The map that a command means by naming this file.
    pub fn main_map(&self, file: &Path, chosen: Option<&str>) -> Result<Text, Usage> {
        let Definitions { maps, tree, layers, .. } = &self.files.definitions;
        let ids = || maps.iter().map(|map| &map.nodemapid);
        if maps.is_empty() {
            return Err(Usage(format!("{} holds no map", file.display())));
        }
        if let Some(chosen) = chosen {
            return ids().find(|id| *id == chosen).cloned().ok_or_else(|| {
                let suggestion = did_you_mean(chosen, ids());
                Usage(format!("{} has no map {}{suggestion}", file.display(), quoted(chosen)))
            });
        }
        let sub_maps = tree.iter().chain(layers).filter(|step| step.is_sub_map());
        let sub_maps: HashSet<_> = sub_maps.map(|step| &step.sourceid).collect();
        let outer: Vec<_> = ids().filter(|id| !sub_maps.contains(id)).collect();
        let namesake = ids().find(|id| file.file_stem().is_some_and(|stem| stem == id.as_str()));
        match (outer.as_slice(), namesake) {
            ([only], _) => Ok((*only).clone()),
            (_, Some(namesake)) => Ok(namesake.clone()),
            // Every map is inside another: a cycle, which is reported as the fault that it is.
            ([], None) => Ok(ids().next().cloned().unwrap_or_default()),
            _ => {
                let outer: Vec<_> = outer.iter().map(|id| quoted(id)).collect();
                let (file, outer) = (file.display(), outer.join(", "));
                Err(Usage(format!("{file} holds several maps ({outer}); choose one with --map")))
            }
        }
    }
}

/// Today's plan of a stored map.
pub async fn stored_plan(store: &mut Store, map: &str) -> Result<Plan> {
    match plan::load(store, map).await? {
        Ok(plan) => Ok(plan),
        Err(faults) if store.has_map(map).await? => Err(Faults::of(faults).into()),
        Err(_) => Err(no_such_map(store, map).await),
    }
}

impl MapChoice {
    /// The map's id and, if a file was named, that file's maps.
    pub fn resolve(&self) -> Result<(Text, Option<Given>)> {
        let file = Path::new(&self.map_or_file);
        let is_toml = file.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
        let is_path = self.map_or_file.contains('/') && file.exists();
        if !is_toml && !is_path && !job_xml::has_xml_name(file) {
            if self.map.is_some() {
                return Err(Usage("--map chooses among the maps of a .toml file".to_owned()).into());
            }
            return Ok((self.map_or_file.trim().into(), None));
        }
        let given = Given::read(&[file.to_owned()]);
        given.check_readable()?;
        Ok((given.main_map(file, self.map.as_deref())?, Some(given)))
    }
}

pub async fn apply(project: &Project, paths: &[PathBuf]) -> Result<()> {
    let given = Given::read(paths);
    given.check_readable()?;
    let mut store = project.open_or_create().await?;
    let seen = store.catalog().await?;
    let notes =
        undone_rewrites(&given.files.definitions.schedules, Some(&seen.definitions.schedules));
    let changed = Change::new(&given, Mode::Apply, seen)?.commit(&mut store).await?;
    notes.into_iter().for_each(note);
    let Definitions { maps, schedules, days, .. } = &given.files.definitions;
    let calendars: BTreeSet<_> = days.iter().map(|day| &day.calendar).collect();
    let sorts = [
        ("map", maps.iter().map(|map| &map.nodemapid).collect::<Vec<_>>()),
        ("schedule", schedules.iter().map(|schedule| &schedule.scheduleid).collect()),
        ("calendar", calendars.into_iter().collect()),
    ];
    let verb = if changed { "Applied" } else { "Nothing to change in" };
    for (noun, ids) in sorts.iter().filter(|(_, ids)| !ids.is_empty()) {
        let ids: Vec<_> = ids.iter().map(|id| inline(id)).collect();
        print_line(format!("{verb} {}: {}", count(ids.len(), noun), ids.join(", ")))?;
    }
    for calendar in &sorts[2].1 {
        let dates = days
            .iter()
            .filter(|it| it.calendar == **calendar && it.day.starts_with(char::is_numeric));
        let (working, off): (Vec<_>, Vec<_>) = dates.partition(|it| it.working == "1");
        print_line(inline(&format!(
            "  {calendar}: {} and {}",
            count(off.len(), "holiday"),
            count(working.len(), "make-up day")
        )))?;
    }
    Ok(())
}

/// Gives a stored map as the file that would make it.
pub fn exporter(stored: &Definitions) -> impl Fn(&str) -> Option<String> {
    let exporter = map_file::Exporter::new(stored);
    move |map| {
        exporter.row(map).map(|row| match MapType::of(&row.kind) {
            MapType::Jsl | MapType::Xjcl => plan::job::Blanked::new(&row.document).text,
            MapType::Tree | MapType::Layers => exporter.file(row),
        })
    }
}

pub async fn export(project: &Project, map: &str) -> Result<()> {
    let mut store = project.open().await?;
    let text = exporter(&store.all_definitions().await?)(map.trim());
    match text {
        Some(text) => print(&text),
        None => Err(no_such_map(&mut store, map).await),
    }
}
