//! One start of a map: the event's own, a sub-map, or a branch of a split sub-map.

use rowcall_common::{EventStatus, Text, Timestamp};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::{NodeId, ROOT, is_default, is_one};
use crate::plan::Map;

/// The memory that a scope costs beside its relations, counted in relations.
pub(super) const SCOPE_OVERHEAD: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Scope {
    /// The number of the scope's first part in `bt_runs`.
    pub id: u32,
    /// The prefix of the paths of the scope's nodes.
    pub path: Text,
    /// A position in the plan's `maps`.
    pub map: u32,
    pub parent: Option<Parent>,
    /// The key of the parent's relation.
    pub key: Text,
    pub progress: Progress,
    /// The nodes, by the position of their relations.
    pub nodes: Vec<Option<Box<Node>>>,
    pub pages: Vec<Page>,

    /// For each relation of a graph, how many parents have yet to end well.
    pub blockers: Vec<u32>,
    /// How many relations of a graph, finally nodes aside, have yet to end well.
    pub remaining: u32,
    pub running: u32,
    pub held: u32,
    pub has_outputs: bool,
}

/// The node and the item of which a scope is the branch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parent {
    pub node: NodeId,
    pub item: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    /// How the scope's relations ended. Its finally nodes are told this.
    #[serde(skip_serializing_if = "is_default")]
    pub outcome: Option<EventStatus>,
    /// The scope's finally nodes have ended too.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: bool,
    /// When the map's `timeout` is up.
    #[serde(skip_serializing_if = "is_default")]
    pub expiry: Option<Timestamp>,
    /// An attempt number above all those of earlier scopes at this path.
    #[serde(skip_serializing_if = "is_one")]
    pub first_attempt: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<Timestamp>,
    /// The deadline has passed, and its alert has been raised.
    #[serde(skip_serializing_if = "is_default")]
    pub late: bool,
    /// The deadline was expected to be missed, and that alert has been raised.
    #[serde(skip_serializing_if = "is_default")]
    pub at_risk: bool,
}

impl Progress {
    /// The progress that carries over to the next execution.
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
            at_risk: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Page {
    /// This is `None` until the page is first written.
    pub part: Option<u32>,
    pub changed: bool,
}

impl Scope {
    pub fn root(map: &Map) -> Self {
        Self::new(ROOT, Text::default(), (0, map), None)
    }

    pub fn new(id: u32, path: Text, (position, map): (u32, &Map), parent: Option<Parent>) -> Self {
        let nodes = map.relations.iter().map(|_| None).collect();
        Self { id, path, map: position, parent, nodes, ..Self::default() }
    }

    pub fn node_id(&self, position: u32) -> NodeId {
        NodeId { scope: self.id, position }
    }

    pub fn node_mut(&mut self, position: u32) -> &mut Node {
        self.nodes[position as usize].get_or_insert_with(|| Box::new(Node::unstarted(1)))
    }

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> {
        (0..).zip(&self.nodes).filter_map(|(at, node)| node.as_ref().map(|_| self.node_id(at)))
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

    pub fn insert(&mut self, scope: Scope) {
        match scope.id {
            ROOT => self.root = Some(Box::new(scope)),
            id => drop(self.others.insert(id, Box::new(scope))),
        }
    }

    /// The root scope is never removed.
    pub fn remove(&mut self, id: &u32) -> Option<Scope> {
        self.others.remove(id).map(|scope| *scope)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Scope) -> bool) {
        self.others.retain(|_, scope| keep(scope));
    }

    /// The ids in rising order, so that a scope comes after the one around it.
    pub fn ids(&self) -> Vec<u32> {
        let mut ids: Vec<_> = self.values().map(|scope| scope.id).collect();
        ids.sort_unstable();
        ids
    }

    pub fn values(&self) -> impl Iterator<Item = &Scope> {
        self.root.iter().chain(self.others.values()).map(|it| &**it)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Scope> {
        self.root.iter_mut().chain(self.others.values_mut()).map(|it| &mut **it)
    }
}
