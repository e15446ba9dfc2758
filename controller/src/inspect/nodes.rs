//! What can be derived from the fields of an event's and a node's view.

use rowcall_common::{EventStatus, NodeStatus};

use crate::run::view::{EventView, NodeView};

impl EventView {
    pub fn status_name(&self) -> &'static str {
        self.status.map_or("WAITING", EventStatus::as_str)
    }

    /// Says why the event needs a person although it has not ended: `HELD`, `UNSERVED` or `LATE`.
    pub fn concern(&self) -> Option<&'static str> {
        let nodes = self.all_nodes();
        let concerns = [
            (self.awaits_decision || nodes.iter().any(|node| node.is_held()), "HELD"),
            (nodes.iter().any(|node| node.unserved), "UNSERVED"),
            (self.late && self.end.is_none(), "LATE"),
        ];
        concerns.into_iter().find(|(holds, _)| *holds).map(|(_, word)| word)
    }

    /// Lists every node, each before those inside it.
    pub fn all_nodes(&self) -> Vec<&NodeView> {
        let mut all = Vec::new();
        let mut stack: Vec<_> = self.nodes.iter().rev().collect();
        while let Some(node) = stack.pop() {
            all.push(node);
            stack.extend(node.branches.iter().flat_map(|branch| &branch.nodes).rev());
        }
        all
    }
}

impl NodeView {
    pub fn status_name(&self) -> &'static str {
        self.status.map_or("PENDING", NodeStatus::as_str)
    }

    /// Whether the node, or one of its tasks, waits for an operator.
    pub fn is_held(&self) -> bool {
        self.status == Some(NodeStatus::Held)
            || (self.status == Some(NodeStatus::Running) && !self.troubled.is_empty())
    }

    /// Says how far a split has come, such as `3/10, 1 failed`.
    pub fn counts(&self) -> String {
        if !self.is_split || self.status.is_none() {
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
        self.troubled.first().map_or(&self.path, |task| &task.target)
    }
}
