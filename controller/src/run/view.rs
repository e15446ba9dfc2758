//! A run as people see it: where it is, and why it waits.
//!
//! The views are also the JSON of the API and of `--json`. The comments on whatever is serialized
//! go into the OpenAPI document.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::event_wait::{EventWait, WaitAnswer};
use rowcall_common::exchange::ServerState;
use rowcall_common::load::describe_rows;
use rowcall_common::submission::Time;
use rowcall_common::{EventStatus, NodeStatus, Params, RunId, Text, Timestamp, path, pool};
use rowcall_store::{ClaimRow, ServerRow};
use serde::{Serialize, Serializer};

use super::node::{Bypass, Doubt, Node, Phase};
pub use super::origins::ParamView;
use super::target::Target;
use super::{Halt, LockHolders, NodeId, ROOT, Run};
use crate::plan::{Body, Plan, When};

/// Lists of tasks and branches are cut after this many. The counts beside them are whole.
const LISTED: usize = 20;

#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct EventView {
    pub eventid: Text,
    pub nodemapid: Text,
    /// The status in `bt_eventsrunlog`, or `WAITING` for an event that no controller has taken.
    #[serde(serialize_with = "event_status")]
    #[cfg_attr(feature = "schemars", schemars(with = "String"))]
    pub status: Option<EventStatus>,
    /// Why it needs a person although it has not ended: `HELD`, `UNSERVED` or `LATE`.
    pub concern: Option<&'static str>,
    pub execution: Option<u32>,
    /// Why it does not move.
    pub waiting: Option<String>,
    /// Why it failed, was stopped or was rejected.
    pub message: Option<Text>,
    pub starttime: Option<Time>,
    pub endtime: Option<Time>,
    /// By when it should have ended, if its map says so.
    pub deadline: Option<Time>,
    /// Whether it has missed its deadline.
    pub late: bool,
    /// Its parameters, as restarts have amended them. A job has those of its latest execution.
    pub params: Params,
    /// What operators gave with `RETRY` and `RESTART`, oldest first.
    pub amendments: Vec<AmendmentView>,
    pub outputs: Params,
    /// Each step comes before those inside it. Of a split sub-map, up to 20 branches are listed.
    #[serde(serialize_with = "with_inner_nodes")]
    pub nodes: Vec<NodeView>,
    /// This, `status`, `execution` and `starttime` are `None` until a controller takes the event.
    #[serde(skip)]
    pub run: Option<RunId>,
    /// Only the columns of the event's head can be read.
    #[serde(skip)]
    pub is_unreadable: bool,
    /// The event waits for an operator, because some of its history or all of its state is lost.
    #[serde(skip)]
    pub awaits_decision: bool,
    /// This is `None` unless the event runs job XML and has ended.
    #[serde(skip)]
    pub job_end: Option<JobEnd>,
    /// The definitions that the event runs by, or would if it were taken now.
    #[serde(skip)]
    pub plan: Option<Arc<Plan>>,
}

/// What an operator can do about a job that has ended.
#[derive(Clone, Debug)]
pub struct JobEnd {
    pub is_restartable: bool,
    /// The task that holds the job up, if a skip of it would be obeyed.
    pub task_to_skip: Option<String>,
}

/// Parameters that an operator gave for a part of an event.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Amendment"))]
pub struct AmendmentView {
    pub params: Params,
    /// The work that gets them, in words.
    pub reach: Text,
}

/// A step of an event.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Node"))]
pub struct NodeView {
    pub path: Text,
    /// The task's name, or the sub-map's id.
    pub name: Text,
    pub alias: Option<Text>,
    pub submap: bool,
    pub split: bool,
    /// The status in `bt_nodesrunlog`, or `PENDING` for a step that has not started.
    #[serde(serialize_with = "node_status")]
    #[cfg_attr(feature = "schemars", schemars(with = "String"))]
    pub status: Option<NodeStatus>,
    pub total: u32,
    pub done: u32,
    pub failed: u32,
    pub starttime: Option<Time>,
    pub endtime: Option<Time>,
    // The node's first failure, or why it was skipped.
    pub message: Option<Text>,
    /// Why it, or some of its tasks, do not run.
    pub waiting: Option<String>,
    /// Whether it has ready tasks that no live server defines.
    pub unserved: bool,
    /// Whether it is on the chain of steps that the event's end has waited for.
    pub critical: bool, // The client sets it, and only for the JSON.
    /// How many of its tasks run.
    pub running: u32,
    /// Up to 20 of its running tasks.
    pub tasks: Vec<RunningTask>,
    /// The paths of the branches whose steps are listed. Failed and held ones come first.
    pub branches: Vec<BranchView>,
    /// The paths of its split's first 20 tasks or branches.
    pub first_targets: Vec<String>,
    /// Its first 100 parameters. A brief answer has none, and neither has a map of over 2,000 steps.
    pub params: BTreeMap<Text, ParamView>,
    #[serde(skip)]
    pub failed_or_held: Vec<TaskView>,
    /// The node is `once` and may have taken effect. Only a command that names it runs it again.
    #[serde(skip)]
    pub guarded: bool,
    /// Only some tasks have output the split's own parameter, so a plain restart is refused.
    #[serde(skip)]
    pub lacks_outputs: bool,
    /// The node is a failed step of a job, whose task also runs the step's listeners.
    #[serde(skip)]
    pub failed_with_listeners: bool,
    /// Says how many rows its skipped or ignored tasks had committed. Its `message` does too.
    #[serde(skip)]
    pub left_rows: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TaskView {
    pub target: String,
    #[serde(skip)]
    pub splitkey: Option<Text>,
    pub attempt: u32,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct RunningTask {
    #[serde(flatten)]
    pub task: TaskView,
    pub server: Text,
    pub starttime: Time,
}

// A sub-map that is not split has one branch.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct BranchView {
    pub target: String,
    #[serde(skip)]
    pub nodes: Vec<NodeView>,
}

/// Work that a restart would do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Rerun"))]
pub struct WorkAhead {
    pub path: Text,
    pub name: Text,
    /// The tasks or branches that are left, or null for a step that would run from its start.
    pub left: Option<u32>,
    /// How many stay finished.
    pub done: u32,
    /// The amended values that it would get, and which of its tasks would if not all.
    pub amended: Vec<String>,
    /// What becomes of the rows that it has committed before.
    pub earlier_rows: Vec<String>,
}

fn event_status<S: Serializer>(status: &Option<EventStatus>, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(status.map_or("WAITING", EventStatus::as_str))
}

fn node_status<S: Serializer>(status: &Option<NodeStatus>, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(status.map_or("PENDING", NodeStatus::as_str))
}

fn with_inner_nodes<S: Serializer>(nodes: &[NodeView], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(depth_first(nodes))
}

fn depth_first(nodes: &[NodeView]) -> Vec<&NodeView> {
    let mut all = Vec::new();
    let mut stack: Vec<_> = nodes.iter().rev().collect();
    while let Some(node) = stack.pop() {
        all.push(node);
        stack.extend(node.branches.iter().flat_map(|branch| &branch.nodes).rev());
    }
    all
}

impl EventView {
    pub fn status_name(&self) -> &'static str {
        self.status.map_or("WAITING", EventStatus::as_str)
    }

    pub(crate) fn with_concern(self) -> Self {
        let nodes = self.all_nodes();
        let concerns = [
            (self.awaits_decision || nodes.iter().any(|node| node.is_held()), "HELD"),
            (nodes.iter().any(|node| node.unserved), "UNSERVED"),
            (self.late && self.endtime.is_none(), "LATE"),
        ];
        Self { concern: concerns.into_iter().find(|it| it.0).map(|it| it.1), ..self }
    }

    /// Lists every node, each before those inside it.
    pub fn all_nodes(&self) -> Vec<&NodeView> {
        depth_first(&self.nodes)
    }
}

impl NodeView {
    pub fn status_name(&self) -> &'static str {
        self.status.map_or("PENDING", NodeStatus::as_str)
    }

    /// Whether the node, or one of its tasks, waits for an operator.
    pub fn is_held(&self) -> bool {
        self.status == Some(NodeStatus::Held)
            || (self.status == Some(NodeStatus::Running) && !self.failed_or_held.is_empty())
    }

    /// Says how far a split has come, such as `3/10, 1 failed`.
    pub fn counts(&self) -> String {
        if !self.split || self.status.is_none() {
            return String::new();
        }
        let failed = (self.failed > 0).then(|| format!(", {} failed", self.failed));
        format!("{}/{}{}", self.done, self.total, failed.unwrap_or_default())
    }

    /// Returns the node's message without the path at its start.
    pub fn cause(&self) -> Option<&str> {
        let message = self.message.as_deref()?;
        let rest = message.strip_prefix(&*self.path).and_then(|it| it.strip_prefix(" failed: "));
        Some(rest.unwrap_or(message))
    }

    /// Returns the target of the node's first failed or held task, or else that of the node.
    pub fn first_target(&self) -> &str {
        self.failed_or_held.first().map_or(&self.path, |task| &task.target)
    }
}

/// What a view needs to know beside the run itself.
pub(crate) struct ViewContext {
    pub claims: Vec<ClaimRow>,
    /// The task servers that have sent a heartbeat within their lease.
    pub servers: Vec<ServerRow>,
    pub has_leader: bool,
    pub now: Timestamp,
    /// The paths of the scopes that are listed however many others there are.
    pub wanted: Vec<String>,
    pub locks: LockHolders,
    pub event_waits: Vec<(EventWait, Option<WaitAnswer>)>,
    pub lists_params: bool,
}

pub const NO_LEADER: &str =
    "no controller is running; start one with `rowcall controller` or `rowcall serve`";

impl Run {
    pub(crate) fn view(&self, around: &ViewContext) -> EventView {
        let mut view = EventView {
            eventid: self.identity.eventid.clone(),
            nodemapid: self.plan.root().id.clone(),
            status: Some(self.status),
            run: Some(self.identity.id),
            execution: Some(self.execution),
            starttime: Some(Time(self.identity.start)),
            endtime: self.end.map(Time),
            message: self.message.clone(),
            waiting: self.event_wait(around),
            deadline: self
                .scope(ROOT)
                .progress
                .deadline
                .filter(|it| *it < Timestamp::NEVER)
                .map(Time),
            late: self.scope(ROOT).progress.late,
            awaits_decision: self.awaits_decision(),
            amendments: self.amendment_views(),
            outputs: self.sequencer.outputs(self),
            plan: Some(self.plan.clone()),
            nodes: self.scope_view(ROOT, around),
            ..EventView::default()
        };
        self.sequencer.complete_view(self, &mut view);
        view.with_concern()
    }

    fn event_wait(&self, around: &ViewContext) -> Option<String> {
        Some(match self.request.runat {
            _ if self.status.has_ended() => return None,
            _ if self.status == EventStatus::Suspended => {
                "it is suspended; `rowcall resume` goes on".to_owned()
            }
            _ if !around.has_leader => NO_LEADER.to_owned(),
            Some(runat) if !self.admitted && runat > around.now => format!("its runat is {runat}"),
            _ if self.request.behind => "it waits for an earlier firing of its schedule".to_owned(),
            _ if !self.admitted => {
                "it waits for the controller's capacity, or its map's maxparallel".to_owned()
            }
            _ if self.halt == Some(Halt::Stop) => {
                "it is stopping: tasks end, then the finally nodes run".to_owned()
            }
            _ if self.halt.is_some() => {
                "it is failing: running tasks finish, then the finally nodes run".to_owned()
            }
            _ => return self.own_lock_wait(&around.locks),
        })
    }

    /// The scope's relations in an order in which they could run.
    fn in_order(&self, scope: u32) -> impl Iterator<Item = NodeId> {
        let order = self.map(scope).running_order().into_iter();
        let ids = order.map(move |it| NodeId { scope, position: it as u32 });
        ids.filter(|id| self.relation(*id).body != Body::Barrier)
    }

    fn scope_view(&self, scope: u32, around: &ViewContext) -> Vec<NodeView> {
        self.in_order(scope).map(|id| self.node_view(id, around)).collect()
    }

    fn node_view(&self, id: NodeId, around: &ViewContext) -> NodeView {
        let (relation, name) = (self.relation(id), self.sequencer.prepared_name(self, id, 0));
        let mut view = NodeView {
            path: self.path(id),
            name: name.unwrap_or_else(|| self.plan.name_of(relation).into()),
            alias: self.plan.alias_of(relation).cloned(),
            submap: self.spec(id).is_none(),
            split: relation.splitby.is_some(),
            params: if around.lists_params { self.param_views(id) } else { BTreeMap::new() },
            ..NodeView::default()
        };
        let Some(node) = self.node(id).filter(|node| node.status.is_some()) else {
            view.waiting = self.start_wait(id);
            return view;
        };
        (view.status, view.total, view.done, view.failed) =
            (node.status, node.total, node.done, node.failed);
        (view.starttime, view.endtime) = (Some(Time(node.start)), node.end.map(Time));
        let values = (0..node.total).take(LISTED).map_while(|it| node.splitkey(it));
        view.first_targets = values.map(|it| path::of_task(&view.path, Some(&it))).collect();
        view.guarded = !view.submap && node.state.once_effect.is_some();
        view.lacks_outputs = self.check_split_outputs(id).is_err();
        view.message = node.message.clone().or_else(|| {
            let why = || match &relation.runif {
                _ if relation.when == When::Failure && node.state.failures_before.is_none() => {
                    "no parent has failed in this execution".to_owned()
                }
                Some(runif) => format!("runif {runif}"),
                None => "its parents were skipped".to_owned(),
            };
            (node.state.bypass == Some(Bypass::Condition)).then(|| why().into())
        });
        view.left_rows =
            self.left_rows(id).map(|it| format!("leaves {} behind", describe_rows(it)));
        if let Some(left) = &view.left_rows {
            let earlier = view.message.map(|it| format!("{it}; ")).unwrap_or_default();
            view.message = Some(format!("{earlier}it {left}").into());
        }
        if view.submap {
            view.branches = self.branch_views(id, around);
            view.waiting = self.lock_wait(id, &around.locks).filter(|_| node.is_open());
        } else {
            self.add_tasks(&mut view, id, node, around);
        }
        view
    }

    fn start_wait(&self, id: NodeId) -> Option<String> {
        if self.status.has_ended() || self.is_halted(id) {
            return None;
        }
        if self.relation(id).on_failure {
            return Some("runs only after a failure".to_owned());
        } else if self.is_finally(id) {
            return Some("runs when all before it has ended".to_owned());
        }
        let map = self.map(id.scope);
        let unfinished = |position: &&u32| {
            !self.node(NodeId { position: **position, ..id }).is_some_and(Node::ended_well)
        };
        let parents = self.relation(id).parents.iter().filter(unfinished).take(4);
        let keys: Vec<_> = parents.map(|it| map.relations[*it as usize].key.as_str()).collect();
        match keys[..] {
            [] => None,
            _ if map.layered => Some("waits for the layer before".to_owned()),
            [a, b, c, _] => Some(format!("waits for {a}, {b}, {c} and more")),
            _ => Some(format!("waits for {}", keys.join(", "))),
        }
    }

    fn branch_views(&self, id: NodeId, around: &ViewContext) -> Vec<BranchView> {
        let mut scopes = self.branches(Target::whole(id));
        scopes.sort_by_key(|scope| {
            let scope = self.scope(*scope);
            let is_wanted = around.wanted.iter().any(|path| *path == scope.path);
            (!is_wanted, scope.all_nodes().all(|node| node.failed == 0 && !node.is_faulty()))
        });
        let view = |scope: u32| {
            let item = self.scope(scope).parent.map(|parent| parent.item);
            BranchView {
                target: self.target_path(Target { node: id, item }),
                nodes: self.scope_view(scope, around),
            }
        };
        scopes.into_iter().take(LISTED).map(view).collect()
    }

    fn add_tasks(&self, view: &mut NodeView, id: NodeId, node: &Node, around: &ViewContext) {
        let path = view.path.clone();
        let task = |item, attempt| {
            let splitkey = node.splitkey(item);
            TaskView { target: path::of_task(&path, splitkey.as_deref()), splitkey, attempt }
        };
        let mut items = node.select(None);
        items.retain(|(_, item)| matches!(item.phase, Phase::Failed | Phase::Held));
        let items =
            items.into_iter().flat_map(|(range, item)| range.map(move |at| (at, item.attempt - 1)));
        view.failed_or_held = items.take(LISTED).map(|(at, attempt)| task(at, attempt)).collect();
        if node.status != Some(NodeStatus::Running) {
            return;
        }
        let node_ref = self.node_ref(id);
        for claim in &around.claims {
            for running in claim.tasks.iter().filter(|task| task.work.node == node_ref) {
                view.running += 1;
                if view.tasks.len() < LISTED && running.spec.item < node.total {
                    let task = task(running.spec.item, running.spec.attempt);
                    let (server, starttime) = (claim.server.clone(), Time(claim.start));
                    view.tasks.push(RunningTask { task, server, starttime });
                }
            }
        }
        let counts = node.counts();
        let lock_wait = self.lock_wait(id, &around.locks);
        let ready = if lock_wait.is_some() { 0 } else { counts.ready };
        let unclaimed = ready + counts.issued > view.running;
        let queue_name =
            pool::queue_name(&view.name, self.spec(id).and_then(|it| it.pool.as_ref()));
        let serves = |row: &ServerRow| {
            row.state == ServerState::Live
                && row.server.catalog.contains_key(&queue_name)
                && row.server.only_event.as_ref().is_none_or(|only| *only == self.identity.eventid)
        };
        let may_start = self.is_active() && (!self.is_halted(id) || counts.in_doubt > 0);
        view.unserved = may_start && unclaimed && !around.servers.iter().any(serves);
        let is_live = |name: &Text| around.servers.iter().any(|row| row.server.name == *name);
        let silent = view.tasks.iter().find(|it| !is_live(&it.server));
        view.waiting = match (counts.first_due, self.spec(id).and_then(|spec| spec.maxparallel)) {
            _ if silent.is_some() => {
                silent.map(|it| format!("its server, {}, has stopped answering", it.server))
            }
            _ if node.state.items.iter().any(|(_, item)| item.doubt == Some(Doubt::Skipped)) => {
                let why = "it is skipped once a server has shut out its interrupted attempt";
                Some(format!("{why}; a second skip does not wait for that"))
            }
            _ if !may_start => None,
            _ if view.unserved => Some(pool::unserved(&queue_name)),
            _ if lock_wait.is_some() => lock_wait,
            _ if unclaimed && counts.in_doubt > 0 => {
                Some("an interrupted attempt's commit record is yet to be read".to_owned())
            }
            (_, Some(most)) if counts.ready > 0 && counts.issued <= view.running => {
                Some(format!("its maxparallel of {most} is reached"))
            }
            _ if unclaimed && view.running == 0 => {
                Some("waits for a task server with free capacity".to_owned())
            }
            (Some(due), _) => Some(format!("will be tried again at {due}")),
            _ => self.event_wait_of(id, &around.event_waits),
        };
    }

    /// The paths of the sub-maps that have completed and are not split, and that are not in memory.
    pub(crate) fn closed_sub_maps(&self) -> Vec<String> {
        let is_closed = |id: &NodeId| {
            let is_plain_map = self.spec(*id).is_none() && self.relation(*id).splitby.is_none();
            is_plain_map && self.node(*id).is_some_and(|node| node.done == 1)
        };
        let closed = self.node_ids().into_iter().filter(is_closed).map(Target::whole);
        let unloaded = closed.filter(|it| self.branches(*it).is_empty());
        unloaded.map(|it| self.target_path(it) + "/").collect()
    }

    /// The work that the run has yet to do.
    pub(crate) fn work_ahead(&self) -> Vec<WorkAhead> {
        let mut all = self.sequencer.work_ahead(self).unwrap_or_else(|| {
            let mut all = Vec::new();
            self.add_work_ahead(ROOT, &mut all);
            all
        });
        self.add_load_notes(&mut all);
        all
    }

    fn add_work_ahead(&self, scope: u32, all: &mut Vec<WorkAhead>) {
        for id in self.in_order(scope).filter(|id| !self.node(*id).is_some_and(Node::ended_well)) {
            let node = self.node(id).filter(|node| node.status.is_some());
            let left = node.map(|node| node.total - node.done - node.failed);
            if node.is_some_and(|node| node.state.items.is_empty()) {
                continue;
            }
            let (name, done) =
                (self.plan.name_of(self.relation(id)).into(), node.map_or(0, |node| node.done));
            let (path, amended) = (self.path(id), self.describe_amendments(id));
            all.push(WorkAhead { path, name, left, done, amended, earlier_rows: Vec::new() });
            for branch in self.branches(Target::whole(id)) {
                self.add_work_ahead(branch, all);
            }
        }
    }
}
