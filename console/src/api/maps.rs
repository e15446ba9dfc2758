//! Maps: their graphs and files, and applying a file.

use axum::http::StatusCode;
use rowcall_client::{DefinitionFiles, Error, apply_edit, export, exporter, no_such_map};
use rowcall_common::definitions::MapType;
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text};
use rowcall_config::Document;
use rowcall_controller::plan::{self, Body, Map, Plan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::NoInput;
use super::endpoint::ApiCall;
use crate::response::{ApiResult, Problem};

/// How many of a checked file's maps are returned with their graphs.
const MAX_GRAPHS: usize = 20;

/// A map with its sub-maps.
#[derive(Default, Serialize, JsonSchema)]
pub struct Graph {
    /// The map itself is the first.
    maps: Vec<GraphMap>,
}

#[derive(Serialize, JsonSchema)]
struct GraphMap {
    nodemapid: Text,
    name: Text,
    params: Params,
    steps: Vec<GraphStep>,
}

#[derive(Serialize, JsonSchema)]
struct GraphStep {
    /// Its part of a path.
    key: Text,
    /// `task`, `map`, or `barrier` for the joint between two layers.
    kind: &'static str,
    /// The task's name, or the sub-map's id.
    name: Text,
    alias: Option<Text>,
    /// The sub-map's place in `maps`.
    map: Option<u32>,
    /// The places in `steps` of those that it follows.
    after: Vec<u32>,
    finally: bool,
    splitby: Option<Text>,
    /// Its split, condition, transitions and rules for failure, in words.
    traits: Vec<String>,
}

impl Graph {
    pub fn of(plan: &Plan) -> Self {
        Self { maps: plan.maps.iter().map(|map| GraphMap::of(plan, map)).collect() }
    }
}

impl GraphMap {
    fn of(plan: &Plan, map: &Map) -> Self {
        let after = map.predecessors();
        let transitions = map.job.as_ref().map(|job| job.edges(map).notes);
        let step = |(position, relation): (u32, &plan::Relation)| {
            let (kind, inner) = match relation.body {
                Body::Task(_) => ("task", None),
                Body::Map(inner) => ("map", Some(inner)),
                Body::Barrier => ("barrier", None),
            };
            GraphStep {
                key: relation.key.clone(),
                kind,
                name: plan.name_of(relation).into(),
                alias: plan.alias_of(relation).cloned(),
                map: inner,
                after: after[position as usize].clone(),
                finally: position >= map.first_finally,
                splitby: relation.splitby.clone(),
                traits: transitions.as_ref().map_or_else(
                    || plan.annotations(relation),
                    |all| all[position as usize].clone(),
                ),
            }
        };
        let steps = (0..).zip(&map.relations).map(step).collect();
        Self {
            nodemapid: map.id.clone(),
            name: map.name.clone(),
            params: map.params.clone(),
            steps,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct MapLine {
    nodemapid: Text,
    name: Text,
    /// `tree`, `layers`, `JSL` or `xJCL`.
    kind: &'static str,
}

pub async fn list(call: ApiCall, _: NoInput) -> ApiResult<Vec<MapLine>> {
    let line = |it: rowcall_store::MapTitle| {
        let kind = match MapType::of(&it.kind) {
            MapType::Layers => "layers",
            MapType::Jsl => "JSL",
            MapType::Xjcl => "xJCL",
            MapType::Tree => "tree",
        };
        MapLine { nodemapid: it.nodemapid, name: it.name, kind }
    };
    Ok(call.store().await?.map_titles().await?.into_iter().map(line).collect())
}

#[derive(Serialize, JsonSchema)]
pub struct MapDetail {
    /// It has no maps if there are faults.
    graph: Graph,
    /// Why its events would be rejected.
    faults: Vec<String>,
}

pub async fn map(call: ApiCall, _: NoInput) -> ApiResult<MapDetail> {
    let mut store = call.store().await?;
    if !store.has_map(&call.id).await? {
        return Err(no_such_map(&mut store, &call.id).await.into());
    }
    Ok(match plan::load(&mut store, &call.id).await? {
        Ok(plan) => MapDetail { graph: Graph::of(&plan), faults: Vec::new() },
        Err(faults) => MapDetail {
            graph: Graph::default(),
            faults: faults.iter().map(ToString::to_string).collect(),
        },
    })
}

/// A map file, or job XML.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// The file's name, for messages.
    name: Option<String>,
    text: String,
    /// With `version`, the map whose file was edited. Applying is refused if that has changed since.
    map: Option<String>,
    version: Option<String>,
}

fn version_of(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_string()
}

impl Upload {
    fn document(self) -> ApiResult<Document> {
        let text = self.text.trim_start_matches('\u{feff}').to_owned();
        let usual = if text.trim_start().starts_with('<') { "job.xml" } else { "maps.toml" };
        let name = self.name.filter(|it| !it.is_empty()).unwrap_or(usual.to_owned());
        if name.contains(['/', '\\']) {
            return Err(Problem::bad_request(format!(
                "{} is a path; give only the file's name",
                quoted(&name)
            )));
        }
        Ok(Document { file: name.into(), text })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct MapFile {
    text: String,
    /// Changes with the text.
    version: String,
}

pub async fn file(call: ApiCall, _: NoInput) -> ApiResult<MapFile> {
    let text = export(&mut *call.store().await?, &call.id).await?;
    Ok(MapFile { version: version_of(&text), text })
}

#[derive(Serialize, JsonSchema)]
pub struct Checked {
    /// With any, the file cannot be applied.
    faults: Vec<String>,
    maps: Vec<CheckedMap>,
}

#[derive(Serialize, JsonSchema)]
struct CheckedMap {
    nodemapid: Text,
    /// What applying the file would make of it: `new`, `changed` or `unchanged`.
    change: &'static str,
    /// Only the first 20 have one.
    graph: Option<Graph>,
}

pub async fn check(call: ApiCall, upload: Upload) -> ApiResult<(StatusCode, Checked)> {
    let (file, stored) = (upload.document()?, call.store().await?.all_definitions().await?);
    let files = DefinitionFiles::of(&file);
    let after = match files.applied_to(&stored) {
        Ok(after) => after,
        Err(error) => {
            return Ok((StatusCode::OK, Checked { faults: error.into_faults(), maps: Vec::new() }));
        }
    };
    let (old_file, new_file) = (exporter(&stored), exporter(&after));
    let map = |(index, nodemapid): (usize, Text)| {
        let change = match old_file(&nodemapid) {
            None => "new",
            before if before == new_file(&nodemapid) => "unchanged",
            _ => "changed",
        };
        let plan = (index < MAX_GRAPHS).then(|| plan::compile(&after, &nodemapid).ok()).flatten();
        CheckedMap { nodemapid, change, graph: plan.map(|plan| Graph::of(&plan)) }
    };
    let maps = files.map_ids().cloned().enumerate().map(map).collect();
    Ok((StatusCode::OK, Checked { faults: Vec::new(), maps }))
}

#[derive(Serialize, JsonSchema)]
pub struct Applied {
    /// It is false if the tables held all of the file already.
    changed: bool,
}

pub async fn apply(call: ApiCall, upload: Upload) -> ApiResult<(StatusCode, Applied)> {
    let mut store = call.store().await?;
    let seen = store.catalog().await?;
    let map = upload.map.clone().unwrap_or_default();
    if upload.version.is_some() && map.is_empty() {
        return Err(Problem::bad_request("a version needs the `map` that it belongs to"));
    }
    // `apply_edit` checks that the tables still hold `seen`, so no edit can slip in after this.
    let is_outdated = upload.version.as_ref().is_some_and(|version| {
        exporter(&seen.definitions)(&map).is_none_or(|text| version_of(&text) != *version)
    });
    let file = upload.document()?;
    let applied = apply_edit(&mut store, &file, seen, is_outdated).await;
    let changed = applied.map_err(|error| match error {
        Error::Outdated => Problem::conflict(format!(
            "{}, its schedules or their calendars have changed since it was opened; copy your edit, and reload",
            quoted(&map)
        )),
        error => error.into(),
    })?;
    if changed {
        tracing::info!(file = ?file.file, from = %call.peer, "a file was applied through the console");
    }
    Ok((StatusCode::OK, Applied { changed }))
}
