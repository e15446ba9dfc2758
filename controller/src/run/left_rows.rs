//! Holds on to an earlier load until its rows have really been removed.
//!
//! A restart only foresees that an `undone_by` step or an `undo` will run. The step may then be
//! skipped, left out, split over nothing or removed.

use rowcall_common::load::{EarlierLoad, Undo, describe_rows};
use rowcall_common::{Text, path};

use super::earlier_loads::step_of;
use super::node::{Bypass, Node};
use super::{NodeId, ROOT, Run};

/// The key under which a load is kept while it waits for its `undone_by` step. The scope of that
/// step comes first, so that one branch of a split finds its own loads only.
pub(super) fn awaiting_key(load: &EarlierLoad) -> Option<Text> {
    let (Some(scope), Undo::Step(name)) = (&load.cleared_in, &load.origin.undo) else {
        return None;
    };
    Some(format!("\n{scope}\n{}\n{name}", step_of(&load.path)).into())
}

/// Whether the node had tasks, which then failed or were skipped, or an operator skipped it whole.
pub(super) fn had_its_turn(node: &Node) -> bool {
    node.total > 0 || matches!(node.state.bypass, Some(Bypass::Operator(_)))
}

impl Run {
    fn keys_with_prefix(&self, prefix: &str) -> Vec<Text> {
        let keys = self.earlier_loads.range(Text::from(prefix)..).map(|(key, _)| key);
        keys.take_while(|key| key.starts_with(prefix)).cloned().collect()
    }

    /// The keys of the loads that are kept for this node.
    pub(super) fn keys_of_earlier_loads(&self, id: NodeId) -> Vec<Text> {
        if self.earlier_loads.is_empty() {
            return Vec::new();
        }
        let step = step_of(&self.path(id));
        let mut keys = Vec::new();
        for outer in std::iter::successors(Some(id), |id| self.parent_of(*id)) {
            let scope = &self.scope(outer.scope).path;
            keys.extend(self.keys_with_prefix(&format!("\n{scope}\n{step}\n")));
        }
        keys.extend(self.earlier_loads.contains_key(&step).then_some(step));
        keys
    }

    /// Forgets the loads that wait for this node, which has just completed, if all of it has run.
    pub(super) fn forget_cleared_loads(&mut self, id: NodeId) {
        let has_run = |node: &Node| node.total > 0 && node.state.skipped_items.is_empty();
        if self.earlier_loads.is_empty() || !self.node(id).is_some_and(has_run) {
            return;
        }
        for key in self.keys_with_prefix(&format!("\n{}\n", self.scope(id.scope).path)) {
            let (name, relation) = (key.rsplit('\n').next().unwrap_or_default(), self.relation(id));
            if relation.key == path::escape(name).as_ref() || self.plan.name_of(relation) == name {
                self.earlier_loads.remove(&key);
                self.note_change(ROOT, 0);
            }
        }
    }

    /// Fails the event, whose steps have all ended well, if rows that a restart was to remove are
    /// still there. The event's own finally nodes have yet to run.
    pub(super) fn fail_if_rows_are_left(&mut self) {
        let kept = self.earlier_loads.iter().filter(|(key, _)| !key.is_empty());
        let loads = kept.filter_map(|(_, it)| serde_json::from_str::<Vec<_>>(&it.value).ok());
        let (scopes, finally) = (self.scope_index(), format!("{}/", path::FINALLY));
        let is_left =
            |it: &EarlierLoad| !it.path.starts_with(finally.as_str()) && self.is_left(it, &scopes);
        let left: Vec<EarlierLoad> = loads.flatten().filter(is_left).collect();
        let Some(step) = left.first().map(|it| step_of(&it.path)) else { return };
        let rows = left.iter().filter(|it| step_of(&it.path) == step).map(|it| it.rows).sum();
        self.fail(&format!(
            "an earlier run of {step} has committed {}, and no task has run that would remove them. \
             To go forward: restart so that the step runs; or, if the rows are gone or are to stay, \
             restart with --write-again and no target",
            describe_rows(rows)
        ));
    }
}
