//! One event on its way through its plan: a state machine with no I/O, clock or async.
//!
//! An input changes nodes and leaves work on the agenda; [`Run::advance`] works that off. Whatever
//! is not stored can be rebuilt by `derive`, which loading, resuming and restarting all use.

mod advance;
mod alarms;
mod amendments;
mod clock_step;
mod commands;
mod conditions;
#[cfg(test)]
mod describe;
mod history;
mod issue;
mod items;
pub(crate) mod job;
mod kept;
mod loss;
mod node;
mod outputs;
mod params;
mod report;
mod restart;
mod scope;
mod scoping;
mod split;
mod storage;
mod target;
pub(crate) mod view;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use rowcall_common::task::{NodeRef, Span};
use rowcall_common::{EventStatus, Params, RunId, Text, Timestamp, is_default};

use serde::{Deserialize, Serialize};

pub(crate) use alarms::{AlertKind, missed_deadline};
pub(crate) use commands::ParsedCommand;
pub(crate) use issue::Queue;
pub(crate) use loss::SalvagedState;
pub(crate) use storage::StoredHead;
pub(crate) use target::scope_paths;

use crate::plan::{self, Body, Map, Plan, Relation};
use amendments::Amendment;
use history::History;
use kept::Kept;
use node::Node;
use params::required;
use scope::{Scope, Scopes};

const ROOT: u32 = 0;

/// A relation of one scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct NodeId {
    scope: u32,
    position: u32,
}

/// What an application asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    #[serde(skip_serializing_if = "is_default")]
    params: Kept<Params>,
    #[serde(skip_serializing_if = "is_one")]
    pub weight: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub runat: Option<Timestamp>,
    /// The row's `id`, while an event that a command has reached still waits for its turn.
    #[serde(skip_serializing_if = "is_default")]
    pub turn: Option<i64>,
    /// Such an event is a firing that its schedule has yet to release.
    #[serde(skip_serializing_if = "is_default")]
    pub behind: bool,
    /// An alert holds no capacity, so that it never waits behind what it reports.
    #[serde(skip_serializing_if = "is_default")]
    pub is_alert: bool,
}

fn is_one(number: &u32) -> bool {
    *number == 1
}

impl Request {
    pub fn new(params: Params, weight: u32, priority: i32, runat: Option<Timestamp>) -> Self {
        Self {
            params: Kept::new(params),
            weight,
            priority,
            runat,
            turn: None,
            behind: false,
            is_alert: false,
        }
    }

    pub fn params(&self) -> &Params {
        &self.params.value
    }

    pub fn into_params(self) -> Params {
        self.params.value
    }
}

impl Default for Request {
    fn default() -> Self {
        Self::new(Params::new(), 1, 0, None)
    }
}

/// What names a run.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub id: RunId,
    pub eventid: Text,
    pub salt: u64,
    pub start: Timestamp,
}

/// Why nothing more starts but finally nodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Halt {
    Failure,
    Stop,
}

impl Halt {
    fn status(self) -> EventStatus {
        match self {
            Self::Failure => EventStatus::Failed,
            Self::Stop => EventStatus::Stopped,
        }
    }
}

/// Work that an input has left for [`Run::advance`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    ReviewNode(NodeId),
    ReviewScope(u32),
}

#[derive(Debug)]
pub(crate) struct Run {
    pub identity: Identity,
    pub plan: Arc<Plan>,
    pub request: Request,
    pub status: EventStatus,
    pub execution: u32,
    /// It has its share of the controller's capacity and of its map's `maxparallel`. Only an event
    /// that a command has reached can be without.
    pub admitted: bool,
    /// Part of its history has been lost, so a `once` node may have run though it shows no attempt.
    lost_history: bool,
    /// Its plan is one of 0.1.0, but since a restart the nodes that start follow today's rules.
    upgraded: bool,
    halt: Option<Halt>,
    end: Option<Timestamp>,
    message: Option<Text>,
    /// Oldest first.
    amendments: Vec<Kept<Amendment>>,
    /// Where tasks may have left marks.
    sources: BTreeSet<Text>,
    /// Those that have not completed.
    scopes: Scopes,
    history: History,
    last_part: u32,
    /// For job XML.
    job: Option<Box<job::Journal>>,

    /// Nodes whose parents have all ended well.
    reached: VecDeque<NodeId>,
    agenda: VecDeque<Chore>,
    timers: BTreeSet<(Timestamp, Chore)>,
    /// By gate.
    pub queues: Vec<Queue>,
    /// The relations of all scopes in memory.
    open_relations: usize,
    large_lists: params::LargeLists,
    unsaved: storage::Unsaved,
}

impl Run {
    pub fn new(identity: Identity, plan: Arc<Plan>, request: Request) -> Self {
        let mut run = Self::without_scopes(identity, plan, request);
        if run.plan.root().job.is_some() {
            run.begin_execution(run.request.params.value.clone(), run.identity.start, None);
        }
        run.open_scope(Scope::root(run.plan.root()));
        run
    }

    pub fn rejected(identity: Identity, nodemapid: Text, cause: &str) -> Self {
        let mut run = Self::new(identity, Arc::new(Plan::empty(nodemapid)), Request::default());
        run.message = Some(rowcall_common::text::message(cause));
        run.finish(EventStatus::Rejected, run.identity.start);
        run
    }

    fn without_scopes(identity: Identity, plan: Arc<Plan>, request: Request) -> Self {
        Self {
            identity,
            plan,
            request,
            status: EventStatus::Running,
            execution: 1,
            admitted: false,
            lost_history: false,
            upgraded: false,
            halt: None,
            end: None,
            message: None,
            amendments: Vec::new(),
            sources: BTreeSet::new(),
            scopes: Scopes::default(),
            history: History::default(),
            last_part: 0,
            job: None,
            reached: VecDeque::new(),
            agenda: VecDeque::new(),
            timers: BTreeSet::new(),
            queues: Vec::new(),
            open_relations: 0,
            large_lists: Default::default(),
            unsaved: storage::Unsaved::default(),
        }
    }

    /// When [`Run::advance`] has something to do even without an input.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// How many parts it has had beside its head and its pages of attempts.
    pub fn part_count(&self) -> u32 {
        self.last_part
    }

    /// It has one scope and no job, so that the same inputs give the same state, in whatever order
    /// its nodes are reviewed.
    pub fn is_flat(&self) -> bool {
        self.plan.maps.len() == 1 && self.job.is_none()
    }

    /// Its schedule has come to it.
    pub fn release(&mut self) {
        self.request.behind = false;
        self.note_change(ROOT, 0);
    }

    pub fn message(&self) -> Option<&Text> {
        self.message.as_ref()
    }

    /// Whether anything at all may start.
    fn is_active(&self) -> bool {
        self.admitted && self.status == EventStatus::Running
    }

    fn scope(&self, id: u32) -> &Scope {
        self.scopes.get(&id).expect("only scopes in memory are named")
    }

    fn scope_mut(&mut self, id: u32) -> &mut Scope {
        self.scopes.get_mut(&id).expect("only scopes in memory are named")
    }

    fn map(&self, scope: u32) -> &Map {
        &self.plan.maps[self.scope(scope).map as usize]
    }

    fn relation(&self, id: NodeId) -> &Relation {
        &self.map(id.scope).relations[id.position as usize]
    }

    /// The node's row, unless the relation runs a sub-map.
    fn spec(&self, id: NodeId) -> Option<&plan::Node> {
        match self.relation(id).body {
            Body::Task(node) => Some(&self.plan.nodes[node as usize]),
            _ => None,
        }
    }

    /// Whether the node follows the rules of 0.1.0 for conditions and lists of outputs.
    fn has_first_rules(&self, id: NodeId) -> bool {
        self.plan.has_first_rules()
            && (!self.upgraded || self.node(id).is_some_and(|node| node.inner.first_rules))
    }

    fn is_finally(&self, id: NodeId) -> bool {
        id.position >= self.map(id.scope).first_finally
            || (self.job.is_some() && self.relation(id).closing)
    }

    /// Whether the node may start no more work in this execution.
    fn is_halted(&self, id: NodeId) -> bool {
        self.end.is_some() || (self.halt.is_some() && !self.is_finally(id))
    }

    fn path(&self, id: NodeId) -> Text {
        let key = &self.relation(id).key;
        match self.scope(id.scope).path.as_str() {
            "" => key.clone(),
            scope => format!("{scope}{key}").into(),
        }
    }

    fn node(&self, id: NodeId) -> Option<&Node> {
        self.scopes.get(&id.scope)?.nodes.get(id.position as usize)?.as_deref()
    }

    /// The node, for a change that is to be stored.
    fn edit(&mut self, id: NodeId) -> &mut Node {
        self.note_change(id.scope, id.position);
        self.scope_mut(id.scope).node_mut(id.position)
    }

    /// Every node that has any state, by scope and position.
    fn node_ids(&self) -> Vec<NodeId> {
        let mut ids: Vec<_> = self.scopes.values().flat_map(|scope| scope.node_ids()).collect();
        ids.sort_unstable();
        ids
    }

    fn node_ref(&self, id: NodeId) -> NodeRef {
        NodeRef {
            run: self.identity.id,
            execution: self.execution,
            scope: id.scope,
            node: id.position,
        }
    }

    fn span(&self, id: NodeId, items: std::ops::Range<u32>, attempt: u32) -> Span {
        Span { node: self.node_ref(id), items, attempt }
    }
}
