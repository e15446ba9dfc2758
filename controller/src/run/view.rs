//! A run as people see it: where it is, and why it waits.

use std::sync::Arc;

use rowcall_common::exchange::ServerState;
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, NodeStatus, Params, RunId, Text, Timestamp, path};
use rowcall_store::{ClaimRow, ServerRow};

use super::node::{Bypass, Doubt, Node, Phase};
use super::target::Target;
use super::{Halt, NodeId, ROOT, Run};
use crate::plan::{Body, Plan};

/// Lists of tasks and branches are cut after this many. The counts beside them are whole.
const LISTED: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct EventView {
    pub eventid: Text,
    pub nodemapid: Text,
    /// This, `run`, `execution` and `start` are `None` until a controller has taken the event.
    pub status: Option<EventStatus>,
    pub run: Option<RunId>,
    pub execution: Option<u32>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// Why the event failed, was stopped or was rejected.
    pub message: Option<Text>,
    /// Why the event as a whole does not move.
    pub waiting: Option<String>,
    /// When the event should have ended, if its map has a deadline.
    pub deadline: Option<Timestamp>,
    /// The event has missed its deadline.
    pub late: bool,
    /// Only the columns of the event's head can be read.
    pub is_unreadable: bool,
    /// The event waits for an operator, because some of its history or all of its state is lost.
    pub awaits_decision: bool,
    /// This is `None` unless the event runs job XML and has ended.
    pub job_end: Option<JobEnd>,
    /// The event's parameters as restarts have amended them, or those of a job's latest execution.
    pub params: Params,
    /// The oldest comes first.
    pub amendments: Vec<AmendmentView>,
    pub outputs: Params,
    /// The definitions that the event runs by, or would if it were taken now.
    pub plan: Option<Arc<Plan>>,
    /// Parents come before their children, and finally nodes last.
    pub nodes: Vec<NodeView>,
}

/// What an operator can do about a job that has ended.
#[derive(Clone, Debug)]
pub struct JobEnd {
    pub is_restartable: bool,
    /// The task that holds the job up, if a skip of it would be obeyed.
    pub task_to_skip: Option<String>,
}

/// The parameters that an operator gave with a command.
#[derive(Clone, Debug)]
pub struct AmendmentView {
    pub params: Params,
    /// The work that gets the parameters, in words.
    pub reach: Text,
}

#[derive(Clone, Debug, Default)]
pub struct NodeView {
    pub path: Text,
    /// The task's name, or the sub-map's id.
    pub name: Text,
    pub alias: Option<Text>,
    pub is_map: bool,
    pub is_split: bool,
    /// The node is `once` and may have taken effect. Only a command that names it runs it again.
    pub guarded: bool,
    /// Only some tasks have output the split's own parameter, so a plain restart is refused.
    pub lacks_outputs: bool,
    /// The node is a failed step of a job, whose task also runs the step's listeners.
    pub failed_with_listeners: bool,
    /// This is `None` until the node starts.
    pub status: Option<NodeStatus>,
    pub total: u32,
    pub done: u32,
    pub failed: u32,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// The node's first failure, or why it was skipped.
    pub message: Option<Text>,
    /// Why the node, or some of its tasks, do not run.
    pub waiting: Option<String>,
    /// The node has tasks ready, and no live server has a definition of their name.
    pub unserved: bool,
    pub running_count: u32,
    pub running: Vec<RunningTask>,
    /// The tasks that are failed or held.
    pub troubled: Vec<TaskView>,
    /// The unfinished branches of a sub-map, with the failed ones first. An unsplit one has one.
    pub branches: Vec<BranchView>,
    /// The first values of the node's split.
    pub values: Vec<Text>,
}

#[derive(Clone, Debug)]
pub struct TaskView {
    /// What names this task in a command.
    pub target: String,
    pub splitkey: Option<Text>,
    /// The number of the task's latest attempt.
    pub attempt: u32,
}

#[derive(Clone, Debug)]
pub struct RunningTask {
    pub task: TaskView,
    pub server: Text,
    pub start: Timestamp,
}

#[derive(Clone, Debug)]
pub struct BranchView {
    pub target: String,
    pub splitkey: Option<Text>,
    pub nodes: Vec<NodeView>,
}

/// Work that a restart would do.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkAhead {
    pub path: Text,
    pub name: Text,
    /// The tasks or branches that are left. `None` for a node that would run from its start.
    pub left: Option<u32>,
    /// How many stay finished.
    pub done: u32,
    /// The amended values that it would get, and which of its tasks would if not all.
    pub amended: Vec<String>,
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
            start: Some(self.identity.start),
            end: self.end,
            message: self.message.clone(),
            waiting: self.event_wait(around),
            deadline: self.scope(ROOT).progress.deadline.filter(|it| *it < Timestamp::NEVER),
            late: self.scope(ROOT).progress.late,
            awaits_decision: self.awaits_decision(),
            amendments: self.amendment_views(),
            outputs: self.sequencer.outputs(self),
            plan: Some(self.plan.clone()),
            nodes: self.scope_view(ROOT, around),
            ..EventView::default()
        };
        self.sequencer.complete_view(self, &mut view);
        view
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
            _ => return None,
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
            is_map: self.spec(id).is_none(),
            is_split: relation.splitby.is_some(),
            ..NodeView::default()
        };
        let Some(node) = self.node(id).filter(|node| node.status.is_some()) else {
            view.waiting = self.start_wait(id);
            return view;
        };
        (view.status, view.total, view.done, view.failed) =
            (node.status, node.total, node.done, node.failed);
        (view.start, view.end) = (Some(node.start), node.end);
        view.values = (0..node.total).take(LISTED).map_while(|it| node.splitkey(it)).collect();
        view.guarded = !view.is_map && node.state.once_effect.is_some();
        view.lacks_outputs = self.check_split_outputs(id).is_err();
        view.message = node.message.clone().or_else(|| {
            let runif = relation.runif.as_ref().map(|it| format!("runif {it}"));
            let why = runif.unwrap_or("its parents were skipped".into());
            (node.state.bypass == Some(Bypass::Condition)).then(|| why.into())
        });
        if view.is_map {
            view.branches = self.branch_views(id, around);
        } else {
            self.add_tasks(&mut view, id, node, around);
        }
        view
    }

    fn start_wait(&self, id: NodeId) -> Option<String> {
        if self.status.has_ended() || self.is_halted(id) {
            return None;
        }
        if self.is_finally(id) {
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
                splitkey: self.node(id).zip(item).and_then(|(node, item)| node.splitkey(item)),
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
        let mut troubled = node.select(None);
        troubled.retain(|(_, item)| matches!(item.phase, Phase::Failed | Phase::Held));
        let troubled = troubled
            .into_iter()
            .flat_map(|(items, item)| items.map(move |at| (at, item.attempt - 1)));
        view.troubled = troubled.take(LISTED).map(|(at, attempt)| task(at, attempt)).collect();
        if node.status != Some(NodeStatus::Running) {
            return;
        }
        let node_ref = self.node_ref(id);
        for claim in &around.claims {
            for running in claim.tasks.iter().filter(|task| task.work.node == node_ref) {
                view.running_count += 1;
                if view.running.len() < LISTED && running.spec.item < node.total {
                    let task = task(running.spec.item, running.spec.attempt);
                    let (server, start) = (claim.server.clone(), claim.start);
                    view.running.push(RunningTask { task, server, start });
                }
            }
        }
        let counts = node.counts();
        let unclaimed = counts.ready + counts.issued > view.running_count;
        let serves = |row: &ServerRow| {
            row.state == ServerState::Live
                && row.server.catalog.contains_key(&view.name)
                && row.server.only_event.as_ref().is_none_or(|only| *only == self.identity.eventid)
        };
        let may_start = self.is_active() && (!self.is_halted(id) || counts.in_doubt > 0);
        view.unserved = may_start && unclaimed && !around.servers.iter().any(serves);
        let is_live = |name: &Text| around.servers.iter().any(|row| row.server.name == *name);
        let silent = view.running.iter().find(|it| !is_live(&it.server));
        view.waiting = match (counts.first_due, self.spec(id).and_then(|spec| spec.maxparallel)) {
            _ if silent.is_some() => {
                silent.map(|it| format!("its server, {}, has stopped answering", it.server))
            }
            _ if node.state.items.iter().any(|(_, item)| item.doubt == Some(Doubt::Skipped)) => {
                let why = "it is skipped once a server has shut out its interrupted attempt";
                Some(format!("{why}; a second skip does not wait for that"))
            }
            _ if !may_start => None,
            _ if view.unserved => {
                Some(format!("no task server serves the name {}", quoted(&view.name)))
            }
            _ if unclaimed && counts.in_doubt > 0 => {
                Some("an interrupted attempt's commit record is yet to be read".to_owned())
            }
            (_, Some(most)) if counts.ready > 0 && counts.issued <= view.running_count => {
                Some(format!("its maxparallel of {most} is reached"))
            }
            _ if unclaimed && view.running_count == 0 => {
                Some("waits for a task server with free capacity".to_owned())
            }
            (Some(due), _) => Some(format!("will be tried again at {due}")),
            _ => None,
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
        if let Some(ahead) = self.sequencer.work_ahead(self) {
            return ahead;
        }
        let mut all = Vec::new();
        self.add_work_ahead(ROOT, &mut all);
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
            all.push(WorkAhead { path, name, left, done, amended });
            for branch in self.branches(Target::whole(id)) {
                self.add_work_ahead(branch, all);
            }
        }
    }
}
