//! Finds what the path of an earlier load leads to, after a restart or a refresh.

use rowcall_common::Text;
use rowcall_common::path::{self, Step};
use rustc_hash::FxHashMap;

use super::{NodeId, ROOT, Run, scope_paths};

/// The scopes in memory, by path.
pub(super) type ScopeIndex = FxHashMap<Text, u32>;

/// What a path leads to after a restart or a refresh.
pub(super) enum Place {
    /// A node that has started.
    Started(NodeId),
    /// A node that will start from nothing. It is this one, or lies inside it.
    Unstarted(NodeId),
    /// A branch of this node that will start from nothing.
    NewBranch(NodeId),
    /// A branch that stays finished, or a step that the map no longer has.
    Past,
}

impl Run {
    pub(super) fn scope_index(&self) -> ScopeIndex {
        self.scopes.values().map(|scope| (scope.path.clone(), scope.id)).collect()
    }

    /// The steps of a path, each with the scope that it is in if that is in memory.
    pub(super) fn steps_in_scopes(path: &str, scopes: &ScopeIndex) -> Vec<(Step, Option<u32>)> {
        let steps = path::parse(path).unwrap_or_default();
        let inner = scope_paths(&steps).into_iter().map(|it| scopes.get(it.as_str()).copied());
        steps.into_iter().zip([Some(ROOT)].into_iter().chain(inner)).collect()
    }

    pub(super) fn place(&self, path: &str, scopes: &ScopeIndex) -> Place {
        let steps = Self::steps_in_scopes(path, scopes);
        let known = steps.iter().map_while(|(step, scope)| Some((step, (*scope)?)));
        let Some((depth, (step, scope))) = known.enumerate().last() else { return Place::Past };
        let Some(position) = self.map(scope).position(&step.key) else { return Place::Past };
        let id = NodeId { scope, position };
        let Some(node) = self.node(id).filter(|node| node.status.is_some()) else {
            return Place::Unstarted(id);
        };
        if depth + 1 == steps.len() {
            return Place::Started(id);
        }
        let is_finished = || match (&step.splitkey, &node.cache.values) {
            (Some(value), Some(values)) => {
                values.position(value).is_some_and(|at| node.state.items.get(&at).is_none())
            }
            _ => false,
        };
        if node.state.items.is_empty() || is_finished() {
            Place::Past
        } else {
            Place::NewBranch(id)
        }
    }

    /// If all at this place is new work, the parameters of the splits around it that are not.
    pub(super) fn partial_splits(&self, place: &Place) -> Option<Vec<Text>> {
        match *place {
            Place::Unstarted(id) => Some(self.splits_around(self.parent_of(id))),
            Place::NewBranch(id) => Some(self.splits_around(Some(id))),
            Place::Started(_) | Place::Past => None,
        }
    }

    pub(super) fn parent_of(&self, id: NodeId) -> Option<NodeId> {
        self.scope(id.scope).parent.map(|parent| parent.node)
    }

    /// The parameters by which this node, and the sub-maps around it, are split into several values.
    pub(super) fn splits_around(&self, id: Option<NodeId>) -> Vec<Text> {
        let nodes = std::iter::successors(id, |id| self.parent_of(*id));
        let several = nodes.filter(|id| self.node(*id).is_some_and(|node| node.total > 1));
        several.filter_map(|id| self.relation(id).splitby.clone()).collect()
    }
}
