//! A plan: one map with its sub-maps and nodes, validated, as an event keeps it.

mod changed_meaning;
mod compile;
mod condition;
mod deadline;
mod dependencies;
mod drawing;
pub mod job;
mod load;
mod notes;
mod rows;
mod when;

use std::collections::BTreeSet;
use std::time::Duration;

use rowcall_common::template::Template;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Params, Text, is_default, limits, params, path, pool};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use changed_meaning::{Change, ChangedMaps, changed_maps};
pub use compile::{check, compile, summarize};
pub use condition::Condition;
pub use deadline::{Deadline, Due};
pub(crate) use load::Plans;
pub use load::load;
pub(crate) use notes::notes;
pub use when::When;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The hash of the stored form.
    #[serde(skip)]
    pub id: Text,
    format: u32,
    /// The event's own map is the first.
    pub maps: Vec<Map>,
    pub nodes: Vec<Node>,
    /// Whether any map or step takes locks.
    #[serde(skip)]
    pub(crate) has_locks: bool,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Map {
    pub id: Text,
    pub name: Text,
    pub params: Params,
    pub layered: bool,
    pub maxparallel: Option<u32>,
    pub timeout: Option<Duration>,
    pub deadline: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub due: Option<Due>,
    /// The names of parameters, sorted.
    #[serde(skip_serializing_if = "is_default")]
    pub unique_by: Vec<Text>,
    /// The names of locks, which may have placeholders.
    #[serde(skip_serializing_if = "is_default")]
    pub locks: Vec<Text>,
    /// The relations by path, then any barriers, then the finally nodes in their order.
    pub relations: Vec<Relation>,
    /// Where in `relations` the finally nodes begin.
    pub first_finally: u32,
    /// The job XML, if the map is a job. A job decides by itself when each relation starts.
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<Box<job::Job>>,
    #[serde(skip)]
    positions: FxHashMap<Text, u32>,
    /// The positions of the relations that are `on_failure`, in running order.
    #[serde(skip)]
    pub(crate) failure_steps: Vec<u32>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Relation {
    /// The relation's part of a path: the escaped relaid, or `finally/` and the `ordercode`.
    pub key: Text,
    pub body: Body,
    /// Positions in the map's `relations`.
    #[serde(skip_serializing_if = "is_default")]
    pub parents: Vec<u32>,
    #[serde(skip)]
    pub children: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub splitby: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub runif: Option<Condition>,
    /// The relation ends a job or a partitioned step. Like a finally node, it runs after a halt
    /// too.
    #[serde(skip_serializing_if = "is_default")]
    pub closing: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub when: When,
    /// The values may have placeholders.
    #[serde(skip_serializing_if = "is_default")]
    pub with: Params,
    /// The names of locks, which may have placeholders.
    #[serde(skip_serializing_if = "is_default")]
    pub locks: Vec<Text>,
    /// It is a failure step: its `when` is `failure`, or it follows only failure steps.
    #[serde(skip)]
    pub on_failure: bool,
    /// Why it may be skipped together with its parents, in words.
    #[serde(skip)]
    pub inherited: Vec<String>,
    /// Its `with` uses the parameter that it is split by, and so differs for each task.
    #[serde(skip)]
    pub(crate) with_varies: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    /// A position in the plan's `nodes`.
    Task(u32),
    /// A position in the plan's `maps`.
    Map(u32),
    /// Runs nothing. It stands between two layers, so that they need no edge for each pair.
    #[default]
    Barrier,
}

/// A row of `bt_nodes`, with its defaults filled in.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub id: Text,
    pub name: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub alias: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub params: Params,
    pub weight: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub rerun: Rerun,
    pub maxattempts: u32,
    pub retrydelay: Duration,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub maxparallel: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub once: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<Text>,
    /// The name under which its tasks are claimed.
    #[serde(skip)]
    pub queue_name: Text,
    /// The position of the first node in the plan whose tasks share this node's limiter.
    #[serde(skip)]
    pub(crate) limiter: u32,
}

/// What follows when a task has used up its attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rerun {
    /// `rerun` 0 and 2, which differ only in the default of `maxattempts`.
    #[default]
    Exit,
    Ignore,
    Hold,
    /// A job's transitions decide.
    Transition,
}

impl Plan {
    /// Stands in for the plan of an event that was rejected.
    pub(crate) fn empty(nodemapid: Text) -> Self {
        Self { maps: vec![Map { id: nodemapid, ..Map::default() }], ..Self::default() }
    }

    pub fn root(&self) -> &Map {
        &self.maps[0]
    }

    /// Whether release 0.1.0 stored the plan. Until a restart, its events keep that release's rules
    /// for conditions and outputs, because the write-ahead log must replay to the tasks that were
    /// issued.
    pub(crate) fn has_v1_rules(&self) -> bool {
        self.format == 1
    }

    /// Refuses a path that leads to no step. Split values are not looked at.
    pub fn check_path(&self, steps: &[path::Step]) -> Result<(), String> {
        let mut map = self.root();
        for step in steps.iter().filter(|step| step.key != path::FINALLY) {
            match map.relations[map.find(&step.key)? as usize].body {
                Body::Map(inner) => map = &self.maps[inner as usize],
                _ => break,
            }
        }
        Ok(())
    }

    /// How many events of the map may run at once. Too many of a very large map would fill the
    /// memory.
    pub fn maxparallel(&self) -> Option<u32> {
        let relations = self.root().relations.len();
        let by_size = (relations >= limits::LARGE_MAP)
            .then(|| (limits::LARGE_MAP_RELATIONS / relations) as u32);
        [self.root().maxparallel, by_size].into_iter().flatten().min()
    }

    /// The task's name or the sub-map's id.
    pub fn name_of(&self, relation: &Relation) -> &str {
        match relation.body {
            Body::Task(node) => &self.nodes[node as usize].name,
            Body::Map(map) => &self.maps[map as usize].id,
            Body::Barrier => "",
        }
    }

    /// Whether each task or branch of the relation takes locks.
    pub(crate) fn takes_locks(&self, relation: &Relation) -> bool {
        !relation.locks.is_empty()
            || matches!(relation.body, Body::Map(map) if !self.maps[map as usize].locks.is_empty())
    }

    /// What people call the relation, if it has such a name.
    pub fn alias_of(&self, relation: &Relation) -> Option<&Text> {
        let alias = match relation.body {
            Body::Task(node) => &self.nodes[node as usize].alias,
            Body::Map(map) => &self.maps[map as usize].name,
            Body::Barrier => return None,
        };
        (!alias.is_empty()).then_some(alias)
    }

    pub(crate) fn document(&self) -> String {
        serde_json::to_string(self).expect("a plan is always JSON")
    }

    pub(crate) fn from_document(document: &str) -> Result<Self, String> {
        let plan: Self = serde_json::from_str(document).map_err(|error| error.to_string())?;
        Ok(plan.linked(document))
    }

    /// Gives a job the controller's system properties, which its events then keep.
    pub(crate) fn with_system_properties(mut self, properties: &Params) -> Self {
        let Some(job) = &mut self.maps[0].job else { return self };
        job.system_properties = properties.clone();
        self.id = id_of(&self.document());
        self
    }

    /// Fills in the fields that the stored form leaves out.
    fn linked(mut self, document: &str) -> Self {
        self.id = id_of(document);
        for map in &mut self.maps {
            for position in 0..map.relations.len() as u32 {
                let relation = &map.relations[position as usize];
                map.positions.insert(relation.key.clone(), position);
                for parent in relation.parents.clone() {
                    map.relations[parent as usize].children.push(position);
                }
            }
            map.link_conditions();
            for relation in map.relations.iter_mut().filter(|it| !it.with.is_empty()) {
                let uses = |name: &Text| relation.with.iter().any(|it| mentions(it.1, name));
                relation.with_varies = relation.splitby.as_ref().is_some_and(uses);
            }
            self.has_locks |=
                !map.locks.is_empty() || map.relations.iter().any(|it| !it.locks.is_empty());
        }
        let mut windows = FxHashMap::default();
        for (position, node) in (0..).zip(&mut self.nodes) {
            node.queue_name = pool::queue_name(&node.name, node.pool.as_ref());
            node.limiter = match node.maxparallel {
                Some(_) => position,
                None => *windows.entry(node.queue_name.clone()).or_insert(position),
            };
        }
        self
    }
}

/// Whether the text has a placeholder for this parameter, in either of its spellings.
pub(crate) fn mentions(text: &str, parameter: &str) -> bool {
    let alias = params::underscored(parameter, char::is_alphanumeric);
    Template::new(text).names().any(|name| name == parameter || *name == alias)
}

fn id_of(document: &str) -> Text {
    blake3::hash(document.as_bytes()).to_hex()[..20].into()
}

impl Map {
    pub fn position(&self, key: &str) -> Option<u32> {
        self.positions.get(key).copied()
    }

    /// Like [`Self::position`], with an error message for whoever typed the key.
    pub fn find(&self, key: &str) -> Result<u32, String> {
        self.position(key).ok_or_else(|| {
            let hint = did_you_mean(key, self.relations.iter().map(|relation| &relation.key));
            format!("the map {} has no step {}{hint}", quoted(&self.id), quoted(key))
        })
    }

    /// The positions of the relations, each after its parents, and then the finally nodes'.
    pub fn running_order(&self) -> Vec<usize> {
        let mut blockers: Vec<_> = self.relations.iter().map(|it| it.parents.len()).collect();
        let mut free: BTreeSet<_> = (0..blockers.len()).filter(|it| blockers[*it] == 0).collect();
        let mut order = Vec::new();
        while let Some(position) = free.pop_first() {
            order.push(position);
            for child in self.relations[position].children.iter().map(|child| *child as usize) {
                blockers[child] -= 1;
                free.extend((blockers[child] == 0).then_some(child));
            }
        }
        order
    }

    /// Flags the relations that can be reached from `from` in one step or more.
    pub(crate) fn reach(&self, from: &[u32], next: impl Fn(&Relation) -> &[u32]) -> Vec<bool> {
        let mut reached = vec![false; self.relations.len()];
        let mut stack = from.to_vec();
        while let Some(position) = stack.pop() {
            for &other in next(&self.relations[position as usize]) {
                if !std::mem::replace(&mut reached[other as usize], true) {
                    stack.push(other);
                }
            }
        }
        reached
    }
}
