//! Decides whether an `undone_by` step removes a load's rows.
//!
//! It counts only if it runs whole, and with the values that the rows were written with. A restart
//! checks what it can foresee, and the step's completion checks again, when all outputs are known.

use rowcall_common::load::{EarlierLoad, Undo, Undos, digest};
use rowcall_common::params::underscored;
use rowcall_common::progress::Counts;
use rowcall_common::{Params, Text, path};
use rustc_hash::FxHashSet;

use super::blobs::Spilled;
use super::left_rows::has_run_whole;
use super::node::Node;
use super::places::ScopeIndex;
use super::split::SplitValues;
use super::view::WorkAhead;
use super::{NodeId, ROOT, Run, scope_paths};
use crate::plan::{Body, Relation, Rerun};

/// An `undone_by` step that has yet to run.
struct ClearingStep<'a> {
    scope_path: Text,
    relation: &'a Relation,
    /// This is `None` if its scope has yet to start.
    id: Option<NodeId>,
}

impl Run {
    /// Lets the load wait for its `undone_by` step, if that counts. If a parameter is in the way, it
    /// returns its name.
    pub(super) fn await_ancestor(
        &self,
        load: &mut EarlierLoad,
        scopes: &ScopeIndex,
        undos: &Undos,
        amendments: &Params,
    ) -> Option<Text> {
        // A step that an earlier restart has made new work may go on from where it was.
        let may_have_begun = load.cleared_in.take().is_some();
        let Undo::Step(name) = &load.origin.undo else { return None };
        let step = self.new_ancestor(&load.path, name, scopes, may_have_begun)?;
        load.clearing_params = self.params_used_by(step.relation, undos);
        let known = step.id.filter(|id| self.has_its_outputs(*id)).map(|id| self.params(id));
        let changed = self.changed_param(load, step.relation, known.as_ref().unwrap_or(amendments));
        load.cleared_in = changed.is_none().then_some(step.scope_path);
        changed
    }

    /// The same for a job. Any of its parameters may reach a step, through its properties.
    pub(super) fn await_job_step(
        &self,
        load: &mut EarlierLoad,
        ahead: &[WorkAhead],
    ) -> Option<Text> {
        let may_have_begun = load.cleared_in.take().is_some();
        let Undo::Step(name) = &load.origin.undo else { return None };
        ahead.iter().take_while(|it| it.path != load.path).find(|it| {
            (may_have_begun || it.left.is_none())
                && (it.path == path::escape(name).as_ref() || it.name == *name)
        })?;
        let changed = self.job_param_changed_since(load.generation);
        load.cleared_in = changed.is_none().then(Text::default);
        changed
    }

    /// Forgets the loads that this node, which has just completed, has removed.
    pub(super) fn forget_cleared_loads(&mut self, id: NodeId) {
        if self.earlier_loads.is_empty() || !self.node(id).is_some_and(has_run_whole) {
            return;
        }
        for key in self.keys_with_prefix(&format!("\n{}\n", self.scope(id.scope).path)) {
            let (name, relation) = (key.rsplit('\n').next().unwrap_or_default(), self.relation(id));
            if !self.is_named(relation, name) {
                continue;
            }
            let kept = serde_json::from_str::<Vec<EarlierLoad>>(&self.earlier_loads[&key].value);
            let (Ok(mut left), params) = (kept, self.params(id)) else { continue };
            let is_job = self.execution_log.is_some();
            left.retain(|load| !is_job && self.changed_param(load, relation, &params).is_some());
            if left.is_empty() {
                self.earlier_loads.remove(&key);
            } else {
                let json = serde_json::to_string(&left).expect("loads are always JSON");
                self.earlier_loads.insert(key, Spilled::new(json.into()));
            }
            self.note_change(ROOT, 0);
        }
    }

    fn is_named(&self, relation: &Relation, name: &str) -> bool {
        relation.key == path::escape(name).as_ref() || self.plan.name_of(relation) == name
    }

    /// The step or task of this name that has yet to run before the node at `path` can start.
    fn new_ancestor(
        &self,
        path: &str,
        name: &str,
        scopes: &ScopeIndex,
        may_have_begun: bool,
    ) -> Option<ClearingStep<'_>> {
        let is_certain = |relation: &Relation| {
            let may_fail = matches!(relation.body, Body::Task(node)
                if self.plan.nodes[node as usize].rerun == Rerun::Ignore);
            relation.runif.is_none() && !may_fail
        };
        let is_due = |node: &Node| node.status.is_none() || (may_have_begun && !node.ended_well());
        let mut map = self.plan.root();
        let paths = [String::new()].into_iter().chain(scope_paths(&path::parse(path)?));
        for ((step, scope), scope_path) in
            Self::steps_in_scopes(path, scopes).into_iter().zip(paths)
        {
            // A finally node runs whether or not the steps before it have.
            let position = map.position(&step.key).filter(|it| *it < map.first_finally)?;
            let is_ancestor = map.reach(&[position], |relation| &relation.parents);
            for ((at, relation), is_before) in (0..).zip(&map.relations).zip(is_ancestor) {
                let id = scope.map(|scope| NodeId { scope, position: at });
                if is_before
                    && self.is_named(relation, name)
                    && is_certain(relation)
                    && id.and_then(|id| self.node(id)).is_none_or(is_due)
                {
                    return Some(ClearingStep { scope_path: scope_path.into(), relation, id });
                }
            }
            let Body::Map(inner) = map.relations[position as usize].body else { break };
            map = &self.plan.maps[inner as usize];
        }
        None
    }

    /// Whether all steps before the node have ended, so that its parameters are known.
    fn has_its_outputs(&self, id: NodeId) -> bool {
        let map = self.map(id.scope);
        let mut all = (0..).zip(&map.relations).zip(map.reach(&[id.position], |it| &it.parents));
        all.all(|((position, relation), is_before)| {
            !is_before
                || relation.body == Body::Barrier
                || self.node(NodeId { position, ..id }).is_some_and(Node::ended_well)
        })
    }

    /// The parameters that decide what a step does, or `None` if any may.
    fn params_used_by(&self, relation: &Relation, undos: &Undos) -> Option<Vec<Text>> {
        let mut used = Vec::from_iter(relation.splitby.clone());
        match relation.body {
            Body::Task(_) => {
                let name = format!("tasks.{}", self.plan.name_of(relation));
                used.extend(undos.get(name.as_str())?.params.clone()?);
            }
            Body::Map(map) => {
                for inner in &self.plan.maps[map as usize].relations {
                    used.extend(self.params_used_by(inner, undos)?);
                }
            }
            Body::Barrier => {}
        }
        used.sort_unstable();
        used.dedup();
        Some(used)
    }

    /// A parameter that the clearing step uses, and by which it would miss rows of the load.
    fn changed_param(&self, load: &EarlierLoad, step: &Relation, now: &Params) -> Option<Text> {
        let is_used = |name: &Text| match &load.clearing_params {
            Some(used) => {
                used.iter().any(|it| it == name || *it == underscored(name, char::is_alphanumeric))
            }
            // Every chunk step outputs these, and they identify no rows.
            None => Counts::default().named().iter().all(|(count, _)| name != *count),
        };
        // The map gives the step this value, whatever the load has.
        let is_own = |name: &Text, value: &Text| {
            matches!(step.body, Body::Task(node)
                if self.plan.nodes[node as usize].params.get(name) == Some(value))
        };
        let mut used = now.iter().filter(|(name, value)| is_used(name) && !is_own(name, value));
        used.find(|(name, value)| !self.covers(load, name, value)).map(|(name, _)| name.clone())
    }

    /// Whether the value is the one that the load ran with or, for a split, has all of its values.
    fn covers(&self, load: &EarlierLoad, name: &Text, value: &Text) -> bool {
        if load.splitby.as_ref() == Some(name) {
            return has_all(value, load.values.iter().cloned());
        }
        let Some(earlier) = load.origin.params.get(name) else {
            return load.origin.digests.get(name).is_none_or(|it| *it == digest(value));
        };
        let mut relations = self.plan.maps.iter().flat_map(|map| &map.relations);
        let is_in_split = |earlier: SplitValues| {
            // A range has its other values between its ends.
            let is_range = SplitValues::as_range(value).is_some();
            let step = match earlier {
                SplitValues::Range { count, .. } if is_range => count.max(2) - 1,
                _ => 1,
            };
            has_all(value, (0..earlier.count()).step_by(step as usize).map(|at| earlier.get(at)))
        };
        earlier == value
            || relations.any(|it| it.splitby.as_ref() == Some(name))
                && SplitValues::read(earlier).is_ok_and(is_in_split)
    }
}

/// Whether a split by this text has all these values.
fn has_all(text: &Text, mut wanted: impl Iterator<Item = Text>) -> bool {
    match SplitValues::read(text) {
        Ok(range @ SplitValues::Range { .. }) => wanted.all(|it| range.position(&it).is_some()),
        Ok(list) => {
            let values: FxHashSet<_> = (0..list.count()).map(|at| list.get(at)).collect();
            wanted.all(|it| values.contains(&it))
        }
        Err(_) => false,
    }
}
