//! What views of events and nodes tell beyond their fields.

use std::collections::{HashMap, HashSet};

use rowcall_common::{EventStatus, NodeStatus, Timestamp};

use super::{EventView, NodeView};
use crate::plan::{Body, Map, Plan};

impl EventView {
    pub fn word(&self) -> &'static str {
        self.status.map_or("WAITING", EventStatus::as_str)
    }

    /// Why it needs a person although it has not ended: `HELD`, `UNSERVED` or `LATE`.
    pub fn concern(&self) -> Option<&'static str> {
        let nodes = self.all_nodes();
        let concerns = [
            (self.awaits_decision || nodes.iter().any(|node| node.is_held()), "HELD"),
            (nodes.iter().any(|node| node.unserved), "UNSERVED"),
            (self.late && self.end.is_none(), "LATE"),
        ];
        concerns.into_iter().find(|(holds, _)| *holds).map(|(_, word)| word)
    }

    /// Every node, each before those inside it.
    pub fn all_nodes(&self) -> Vec<&NodeView> {
        let mut all = Vec::new();
        let mut stack: Vec<_> = self.nodes.iter().rev().collect();
        while let Some(node) = stack.pop() {
            all.push(node);
            stack.extend(node.branches.iter().flat_map(|branch| &branch.nodes).rev());
        }
        all
    }

    /// The paths of the nodes that the event's end has waited for: the one that ended last, the
    /// last of those that it came after, and so on back to the start.
    pub fn critical_path(&self) -> HashSet<&str> {
        let mut path = HashSet::new();
        if let Some(plan) = &self.plan {
            add_critical(plan, plan.root(), ("", &self.nodes), &mut path);
        }
        path
    }
}

/// Orders nodes that have started by their ends. Those that are under way end last.
fn lateness(node: &NodeView) -> Option<(Timestamp, Timestamp)> {
    node.start.map(|start| (node.end.unwrap_or(Timestamp(i64::MAX)), start))
}

fn add_critical<'a>(
    plan: &Plan,
    map: &Map,
    (scope, nodes): (&str, &'a [NodeView]),
    path: &mut HashSet<&'a str>,
) {
    let place = |node: &'a NodeView| Some((map.position(node.path.strip_prefix(scope)?)?, node));
    let mut started: HashMap<_, _> =
        nodes.iter().filter(|it| it.start.is_some()).filter_map(place).collect();
    let mut candidates: Vec<_> = started.keys().copied().collect();
    let predecessors = map.predecessors();
    loop {
        let ends = candidates.iter().filter_map(|it| Some((lateness(started.get(it)?), *it)));
        let Some((position, node)) = ends.max().and_then(|(_, it)| started.remove_entry(&it))
        else {
            return;
        };
        path.insert(&node.path);
        let relation = &map.relations[position as usize];
        let last_branch = node.branches.iter().max_by_key(|it| it.nodes.iter().map(lateness).max());
        if let (Body::Map(inner), Some(branch)) = (relation.body, last_branch) {
            let scope = format!("{}/", branch.target);
            add_critical(plan, &plan.maps[inner as usize], (&scope, &branch.nodes), path);
        }
        let behind_barrier = |parent: &u32| match &map.relations[*parent as usize] {
            barrier if barrier.body == Body::Barrier => barrier.parents.clone(),
            _ => vec![*parent],
        };
        candidates = if position >= map.first_finally {
            (0..position).collect()
        } else {
            predecessors[position as usize].iter().flat_map(behind_barrier).collect()
        };
    }
}

impl NodeView {
    pub fn word(&self) -> &'static str {
        self.status.map_or("PENDING", NodeStatus::as_str)
    }

    /// It, or some task of it, waits for an operator.
    pub fn is_held(&self) -> bool {
        self.status == Some(NodeStatus::Held)
            || (self.status == Some(NodeStatus::Running) && !self.troubled.is_empty())
    }

    /// How far a split has come.
    pub fn tally(&self) -> String {
        if !self.is_split || self.status.is_none() {
            return String::new();
        }
        let failed = (self.failed > 0).then(|| format!(", {} failed", self.failed));
        format!("{}/{}{}", self.done, self.total, failed.unwrap_or_default())
    }

    /// Its message, without its own path before it.
    pub fn cause(&self) -> Option<&str> {
        let message = self.message.as_deref()?;
        let rest = message.strip_prefix(&*self.path).and_then(|it| it.strip_prefix(" failed: "));
        Some(rest.unwrap_or(message))
    }

    /// What names its first task in trouble, or else itself, in a command.
    pub fn first_target(&self) -> &str {
        self.troubled.first().map_or(&self.path, |task| &task.target)
    }
}
