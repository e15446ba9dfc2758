//! One start of a map: the event's own, a sub-map, or a branch of a split sub-map.

use rowcall_common::{EventStatus, Text, Timestamp};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::{NodeId, ROOT, is_default, is_one};
use crate::plan::Map;

#[derive(Debug)]
pub(super) struct Scope {
    /// The number of its first part.
    pub id: u32,
    /// What its nodes' paths begin with.
    pub path: Text,
    /// A position in the plan's `maps`.
    pub map: u32,
    pub parent: Option<Parent>,
    /// The key of its parent's relation.
    pub key: Text,
    pub progress: Progress,
    /// By the position of their relations.
    pub nodes: Vec<Option<Box<Node>>>,
    /// The parts that its nodes are stored in.
    pub pages: Vec<Page>,

    /// For each relation, the parents that have yet to end well.
    pub blockers: Vec<u32>,
    /// The relations, finally nodes aside, that have yet to end well.
    pub remaining: u32,
    pub running: u32,
    pub held: u32,
    pub has_outputs: bool,
}

/// The branch that a scope is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parent {
    pub node: NodeId,
    pub item: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    /// How its relations ended, which is what its finally nodes are told.
    #[serde(skip_serializing_if = "is_default")]
    pub outcome: Option<EventStatus>,
    /// Its finally nodes have ended too.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: bool,
    /// When its map's `timeout` is up.
    #[serde(skip_serializing_if = "is_default")]
    pub expiry: Option<Timestamp>,
    /// Above all attempts of earlier scopes at this path.
    #[serde(skip_serializing_if = "is_one")]
    pub first_attempt: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<Timestamp>,
    /// That deadline has passed, which has been told.
    #[serde(skip_serializing_if = "is_default")]
    pub late: bool,
}

impl Progress {
    /// All that outlasts an execution.
    pub fn lasting(&self) -> Self {
        Self { outcome: None, ended: false, expiry: None, ..*self }
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            outcome: None,
            ended: false,
            expiry: None,
            first_attempt: 1,
            deadline: None,
            late: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Page {
    /// `None` until it is first written.
    pub part: Option<u32>,
    pub changed: bool,
}

impl Scope {
    pub fn root(map: &Map) -> Self {
        Self::new(ROOT, Text::default(), (0, map), None)
    }

    pub fn new(id: u32, path: Text, (position, map): (u32, &Map), parent: Option<Parent>) -> Self {
        Self {
            id,
            path,
            map: position,
            parent,
            key: Text::default(),
            progress: Progress::default(),
            nodes: map.relations.iter().map(|_| None).collect(),
            pages: Vec::new(),
            blockers: Vec::new(),
            remaining: 0,
            running: 0,
            held: 0,
            has_outputs: false,
        }
    }

    pub fn node_id(&self, position: u32) -> NodeId {
        NodeId { scope: self.id, position }
    }

    pub fn node_mut(&mut self, position: u32) -> &mut Node {
        self.nodes[position as usize].get_or_insert_with(|| Box::new(Node::unstarted(1)))
    }

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> {
        (0..)
            .zip(&self.nodes)
            .filter(|(_, node)| node.is_some())
            .map(|(position, _)| self.node_id(position))
    }

    pub fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().flatten().map(|node| &**node)
    }
}

/// A run's scopes by id. Most runs have only the root, which needs no table.
#[derive(Debug, Default)]
pub(super) struct Scopes {
    root: Option<Box<Scope>>,
    others: FxHashMap<u32, Box<Scope>>,
}

impl Scopes {
    pub fn get(&self, id: &u32) -> Option<&Scope> {
        if *id == ROOT { self.root.as_ref() } else { self.others.get(id) }.map(|it| &**it)
    }

    pub fn get_mut(&mut self, id: &u32) -> Option<&mut Scope> {
        if *id == ROOT { self.root.as_mut() } else { self.others.get_mut(id) }.map(|it| &mut **it)
    }

    pub fn contains_key(&self, id: &u32) -> bool {
        self.get(id).is_some()
    }

    pub fn insert(&mut self, scope: Scope) {
        match scope.id {
            ROOT => self.root = Some(Box::new(scope)),
            id => drop(self.others.insert(id, Box::new(scope))),
        }
    }

    /// The root always stays.
    pub fn remove(&mut self, id: &u32) -> Option<Scope> {
        self.others.remove(id).map(|scope| *scope)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Scope) -> bool) {
        self.others.retain(|_, scope| keep(scope));
    }

    pub fn keys(&self) -> impl Iterator<Item = &u32> {
        self.values().map(|scope| &scope.id)
    }

    pub fn values(&self) -> impl Iterator<Item = &Scope> {
        self.root.iter().chain(self.others.values()).map(|it| &**it)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Scope> {
        self.root.iter_mut().chain(self.others.values_mut()).map(|it| &mut **it)
    }
}
