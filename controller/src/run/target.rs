//! Resolves the `target` of a command.

use rowcall_common::path::{self, Step};
use rowcall_common::text::quoted;

use super::node::Node;
use super::scope::Parent;
use super::{NodeId, ROOT, Result, Run};
use crate::plan::Body;

/// A node, or one task or branch of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub node: NodeId,
    pub item: Option<u32>,
}

impl Target {
    pub fn whole(node: NodeId) -> Self {
        Self { node, item: None }
    }
}

/// The path of the scope that each step would open.
pub(crate) fn scope_paths(steps: &[Step]) -> Vec<String> {
    let mut path = String::new();
    let extend = |step: &Step| {
        path = path::of_task(&format!("{path}{}", step.key), step.splitkey.as_deref()) + "/";
        path.clone()
    };
    steps.iter().map(extend).collect()
}

impl Run {
    pub(super) fn resolve(&self, steps: &[Step]) -> Result<Target> {
        let mut target = None;
        for step in steps {
            let scope = target.map_or(Ok(ROOT), |outer| self.scope_at(outer))?;
            let position = self.map(scope).find(&step.key)?;
            let node = NodeId { scope, position };
            let item = step.splitkey.as_deref().map(|key| self.item_at(node, key)).transpose()?;
            target = Some(Target { node, item });
        }
        target.ok_or_else(|| "the target is empty".to_owned())
    }

    fn item_at(&self, id: NodeId, splitkey: &str) -> Result<u32> {
        let path = self.path(id);
        match self.node(id).and_then(|node| node.cache.values.as_ref()) {
            Some(values) => values
                .position(splitkey)
                .ok_or_else(|| format!("{path} has no split value {}", quoted(splitkey))),
            None if self.relation(id).splitby.is_some() => {
                Err(format!("{path} has not been split yet"))
            }
            None => Err(format!("{path} is not split; leave out the brackets")),
        }
    }

    fn scope_at(&self, target: Target) -> Result<u32> {
        let (relation, path) = (self.relation(target.node), self.target_path(target));
        if !matches!(relation.body, Body::Map(_)) {
            return Err(format!("{path} is no sub-map"));
        }
        if relation.splitby.is_some() && target.item.is_none() {
            return Err(format!("{path} is split; name one branch, as in {path}[value]/…"));
        }
        self.branches(target).pop().ok_or_else(|| {
            let at = target.item.unwrap_or(0);
            let is_done =
                |node: &Node| node.status.is_some() && node.state.items.get(&at).is_none();
            let has_ended = self.node(target.node).is_some_and(is_done);
            format!("{path} has {}", if has_ended { "ended" } else { "not started" })
        })
    }

    pub(super) fn target_path(&self, target: Target) -> String {
        let key = target.item.and_then(|item| self.node(target.node)?.splitkey(item));
        path::of_task(&self.path(target.node), key.as_deref())
    }

    /// The scopes in memory that the target has opened itself.
    pub(super) fn branches(&self, target: Target) -> Vec<u32> {
        if self.spec(target.node).is_some() {
            return Vec::new();
        }
        let is_inside = |parent: Parent| {
            parent.node == target.node && target.item.is_none_or(|it| it == parent.item)
        };
        let inside = self.scopes.values().filter(|scope| scope.parent.is_some_and(is_inside));
        let mut ids: Vec<_> = inside.map(|scope| scope.id).collect();
        ids.sort_unstable();
        ids
    }

    /// The target and every node with any state inside it. Without a target, all of the event's.
    pub(super) fn within(&self, target: Option<Target>) -> Vec<Target> {
        let whole = Target::whole;
        let Some(target) = target else { return self.node_ids().into_iter().map(whole).collect() };
        let mut all = vec![target];
        let mut next = 0;
        while let Some(outer) = all.get(next) {
            for scope in self.branches(*outer) {
                all.extend(self.scope(scope).node_ids().map(whole));
            }
            next += 1;
        }
        all
    }
}
