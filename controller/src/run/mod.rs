//! One event on its way through its plan: a state machine with no I/O, clock or async.
//!
//! An input changes nodes and leaves reviews on the agenda, which [`Run::advance`] works off. The
//! run's [`Sequencer`] decides the order of its nodes. `rebuild` restores all that is not stored.

mod advance;
mod alerts;
mod amendments;
mod attempt_log;
mod awaited;
mod blobs;
mod clearing;
mod clock_step;
mod commands;
#[cfg(test)]
mod describe;
mod dispatch;
mod earlier_loads;
mod estimate;
mod going_on;
mod graph;
mod items;
pub(crate) mod job;
mod left_rows;
mod load_notes;
mod loads;
mod lock_names;
mod locks;
mod loss;
mod node;
mod origins;
mod outputs;
mod params;
mod places;
mod report;
mod restart;
mod scope;
mod scope_end;
mod sequencer;
mod shared_tasks;
mod split;
mod storage;
mod target;
mod unique;
pub(crate) mod view;
mod waits;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rowcall_common::task::{AttemptRange, AttemptRef, NodeRef};
use rowcall_common::{EventStatus, Params, RunId, Text, Timestamp, is_default};

use serde::{Deserialize, Serialize};

pub(crate) use alerts::{AlertKind, missed_deadline};
pub(crate) use commands::ParsedCommand;
pub(crate) use dispatch::Queue;
pub(crate) use estimate::{Estimate, History, Outlook};
pub(crate) use loads::Load;
pub(crate) use locks::{HeldLocks, Holder, LockSet};
pub(crate) use loss::SalvagedState;
pub(crate) use storage::StoredHead;
pub(crate) use target::scope_paths;
pub(crate) use waits::LockHolders;

use crate::plan::{self, Body, Map, Plan, Relation};
use amendments::Amendment;
use attempt_log::AttemptLog;
use blobs::Spilled;
use node::{Item, Node};
use scope::{Progress, Scope, Scopes};
use sequencer::Sequencer;

/// An error is a message for the operator.
type Result<T = (), E = String> = std::result::Result<T, E>;

const ROOT: u32 = 0;

/// A relation of one scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct NodeId {
    scope: u32,
    position: u32,
}

impl From<&AttemptRef> for NodeId {
    fn from(attempt: &AttemptRef) -> Self {
        Self { scope: attempt.node.scope, position: attempt.node.node }
    }
}

/// Neighbouring tasks or branches of one node that have the same state.
type Selection = (NodeId, Range<u32>, Item);

/// What an application asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    #[serde(skip_serializing_if = "is_default")]
    params: Spilled<Params>,
    #[serde(skip_serializing_if = "is_one")]
    pub weight: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub runat: Option<Timestamp>,
    /// The `id` in `bt_events`, while an event that got a command early still waits for its turn.
    #[serde(skip_serializing_if = "is_default")]
    pub turn: Option<i64>,
    /// The waiting event is a firing that its schedule has yet to release.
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
        let (params, turn, behind, is_alert) = (Spilled::new(params), None, false, false);
        Self { params, weight, priority, runat, turn, behind, is_alert }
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

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub id: RunId,
    pub eventid: Text,
    pub salt: u64,
    pub start: Timestamp,
}

/// Why a run starts no more nodes, except failure steps and finally nodes.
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

/// What [`Run::advance`] has to look at again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Review {
    Node(NodeId),
    Scope(u32),
}

#[derive(Debug)]
pub(crate) struct Run {
    pub identity: Identity,
    pub plan: Arc<Plan>,
    pub request: Request,
    pub status: EventStatus,
    pub execution: u32,
    /// The run has its share of the controller's capacity and of its map's `maxparallel`. Only an
    /// event that has received a command can be a run without being admitted.
    pub admitted: bool,
    /// Some history has been lost, so a `once` node may have run although it shows no attempt.
    lost_history: bool,
    /// The plan is from 0.1.0, but the nodes that start after a restart follow today's rules.
    upgraded: bool,
    uniqueness: unique::Uniqueness,
    /// The locks of the event's own map, once it has them.
    own_locks: Vec<Text>,
    /// The locks that the event, its branches and its tasks wait for.
    pub lock_requests: Vec<LockSet>,
    halt: Option<Halt>,
    end: Option<Timestamp>,
    message: Option<Text>,
    /// The oldest comes first.
    amendments: Vec<Spilled<Amendment>>,
    /// The data sources in which tasks may have left commit records.
    sources: BTreeSet<Text>,
    /// A node has, or had, an account of committed rows.
    has_loads: bool,
    /// For each step, the loads that its tasks are to undo, as the JSON that those are given.
    earlier_loads: BTreeMap<Text, Spilled<Text>>,
    /// What a restart that has just been applied does about earlier loads, by their paths.
    load_notes: Vec<(Text, String)>,
    /// The scopes that have not completed.
    scopes: Scopes,
    attempt_log: AttemptLog,
    last_part: u32,
    sequencer: &'static dyn Sequencer,
    /// Only a job has one.
    execution_log: Option<Box<job::ExecutionLog>>,

    /// Nodes whose parents have all ended well.
    reached: VecDeque<NodeId>,
    agenda: VecDeque<Review>,
    timers: BTreeSet<(Timestamp, Review)>,
    /// The queues are sorted by limiter.
    pub queues: Vec<Queue>,
    /// The number of relations in all scopes in memory.
    open_relations: usize,
    large_lists: params::LargeLists,
    unsaved: storage::Unsaved,
}

impl Run {
    pub fn new(identity: Identity, plan: Arc<Plan>, request: Request) -> Self {
        let mut run = Self::without_scopes(identity, plan, request);
        run.sequencer.begin(&mut run);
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
        let is_job = plan.root().job.is_some();
        Self {
            identity,
            plan,
            request,
            status: EventStatus::Running,
            execution: 1,
            admitted: false,
            lost_history: false,
            upgraded: false,
            uniqueness: Default::default(),
            own_locks: Vec::new(),
            lock_requests: Vec::new(),
            halt: None,
            end: None,
            message: None,
            amendments: Vec::new(),
            sources: BTreeSet::new(),
            has_loads: false,
            earlier_loads: BTreeMap::new(),
            load_notes: Vec::new(),
            scopes: Scopes::default(),
            attempt_log: AttemptLog::default(),
            last_part: 0,
            sequencer: if is_job { &job::JobSequencer } else { &graph::GraphSequencer },
            execution_log: None,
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

    /// How many parts the run has had beside its head and its pages of attempts.
    pub fn part_count(&self) -> u32 {
        self.last_part
    }

    /// Whether the same inputs give the same state, in whatever order the nodes are reviewed.
    pub fn is_flat(&self) -> bool {
        self.sequencer.is_order_independent(self)
    }

    /// Notes that the event's schedule has released it.
    pub fn release(&mut self) {
        self.request.behind = false;
        self.note_change(ROOT, 0);
    }

    pub fn message(&self) -> Option<&Text> {
        self.message.as_ref()
    }

    /// Whether anything at all may start.
    fn is_active(&self) -> bool {
        self.has_begun() && self.status == EventStatus::Running
    }

    /// Whether the event has all that it needs before its first step: its share of the capacity,
    /// its values of `unique_by`, and its map's locks.
    fn has_begun(&self) -> bool {
        self.admitted && !self.uniqueness.is_unclaimed && !self.lacks_own_locks()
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
    fn has_v1_rules(&self, id: NodeId) -> bool {
        self.plan.has_v1_rules()
            && (!self.upgraded || self.node(id).is_some_and(|node| node.state.first_rules))
    }

    /// Whether the node runs after a halt too: as a finally node, a failure step or a job's end.
    fn is_finally(&self, id: NodeId) -> bool {
        let map = self.map(id.scope);
        let relation = &map.relations[id.position as usize];
        id.position >= map.first_finally || relation.closing || relation.on_failure
    }

    fn is_once(&self, id: NodeId) -> bool {
        self.spec(id).is_some_and(|spec| spec.once)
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

    /// The scope's progress, for a change that is to be stored.
    fn edit_progress(&mut self, scope: u32) -> &mut Progress {
        self.note_change(scope, 0);
        &mut self.scope_mut(scope).progress
    }

    fn item(&self, id: NodeId, at: u32) -> Option<Item> {
        self.node(id)?.state.items.get(&at).copied()
    }

    fn items(&self, id: NodeId) -> Vec<(Range<u32>, Item)> {
        self.node(id).map(|node| node.select(None)).unwrap_or_default()
    }

    fn open_items(&self) -> Vec<Selection> {
        let of_node = |id| self.items(id).into_iter().map(move |(range, item)| (id, range, item));
        self.node_ids().into_iter().flat_map(of_node).collect()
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

    fn span(&self, id: NodeId, items: Range<u32>, attempt: u32) -> AttemptRange {
        AttemptRange { node: self.node_ref(id), items, attempt }
    }
}
