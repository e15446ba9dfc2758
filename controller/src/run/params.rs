//! Which parameters a node sees.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, PoisonError};

use rowcall_common::limits::LARGE_PARAM_BYTES;
use rowcall_common::task::EVENT_PARAM;
use rowcall_common::template::Template;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Params, Text};

use super::blobs::Spilled;
use super::node::Node;
use super::split::SplitValues;
use super::target::Target;
use super::{NodeId, Result, Run, outputs};

/// A cache of the latest large lists that were joined from several nodes' outputs, each with its
/// inputs. It lets all descendants of those nodes share one copy.
#[derive(Debug, Default)]
pub(super) struct LargeLists(Mutex<VecDeque<(Vec<Text>, Params)>>);

impl LargeLists {
    const KEPT: usize = 8;

    fn join(&self, name: &Text, values: &[&Text]) -> Params {
        let join = || outputs::join(values.iter().map(|value| (name.as_str(), value.as_str())));
        if values.iter().map(|value| value.len()).sum::<usize>() < LARGE_PARAM_BYTES {
            return join();
        }
        let mut lists = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |(from, list): &&(Vec<Text>, Params)| {
            list.get(name).is_some() && from.iter().eq(values.iter().copied())
        };
        if let Some((_, list)) = lists.iter().find(is_same) {
            return list.clone();
        }
        let list = join();
        lists.push_front((values.iter().copied().cloned().collect(), list.clone()));
        lists.truncate(Self::KEPT);
        list
    }
}

pub(super) fn required<'a>(params: &'a Params, name: &str, column: &str) -> Result<&'a Text> {
    params.get(name).ok_or_else(|| {
        let hint = did_you_mean(name, params.iter().map(|(name, _)| name));
        format!("the parameter {} is missing, and {column} needs it{hint}", quoted(name))
    })
}

/// Where a layer of a node's parameters comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The map of this scope.
    Map(u32),
    Node,
    Event,
    /// The ancestors of this node.
    Outputs(NodeId),
    Failure,
    With(NodeId),
    Amendment,
    Split,
}

/// Fills in the placeholders of a `with`. A value that cannot be filled in is left out.
pub(super) fn fill_with(with: &Params, mut known: Params, eventid: &Text) -> (Params, Result) {
    known.set(EVENT_PARAM, eventid.clone());
    let (mut filled, mut result) = (Params::new(), Ok(()));
    for (name, value) in with.iter() {
        match Template::new(value).fill(&known) {
            Ok(value) => filled.set(name.clone(), value),
            Err(cause) => result = result.and(Err(format!("with {name}: {cause}"))),
        }
    }
    (filled, result)
}

impl Run {
    pub(super) fn params(&self, id: NodeId) -> Params {
        self.params_of(Target::whole(id))
    }

    pub(super) fn params_of(&self, target: Target) -> Params {
        self.checked_params(target).0
    }

    /// The parameters, and the fault of a `with` that they lack a value of.
    pub(super) fn checked_params(&self, target: Target) -> (Params, Result) {
        self.layered_params(target, |_, _| {})
    }

    /// The event's own parameters: its map's, those that it was given, and those of its restarts.
    pub(crate) fn event_params(&self) -> Params {
        let mut params = self.plan.root().params.clone();
        params.overlay(&self.restarted_params());
        params
    }

    /// Later wins: maps, node, event, then ancestors' outputs and `with` for each enclosing sub-map
    /// and for the step itself, amendments, enclosing splits' values. `note` sees each layer in turn.
    pub(super) fn layered_params(
        &self,
        target: Target,
        mut note: impl FnMut(Origin, &Params),
    ) -> (Params, Result) {
        let outer = |inner: &Target| {
            let parent = self.scope(inner.node.scope).parent?;
            Some(Target { node: parent.node, item: Some(parent.item) })
        };
        let mut branches: Vec<_> = std::iter::successors(outer(&target), outer).collect();
        branches.reverse();
        let levels = || branches.iter().chain([&target]);
        let (mut params, mut result) = (Params::new(), Ok(()));
        let mut add = |params: &mut Params, origin, layer: &Params| {
            note(origin, layer);
            params.overlay(layer);
        };
        for level in levels() {
            add(&mut params, Origin::Map(level.node.scope), &self.map(level.node.scope).params);
        }
        if let Some(spec) = self.spec(target.node) {
            add(&mut params, Origin::Node, &spec.params);
        }
        add(&mut params, Origin::Event, &self.request.params.value);
        let mut split_values = Params::new();
        for level in levels() {
            let (id, node) = (level.node, self.node(level.node));
            match node.and_then(|node| node.cache.inherited.as_ref()).filter(|_| id != target.node)
            {
                Some(inherited) => add(&mut params, Origin::Outputs(id), inherited),
                None => add(&mut params, Origin::Outputs(id), &self.outputs_before(id)),
            }
            if let Some(failures) = node.and_then(|node| node.state.failures_before.as_ref()) {
                add(&mut params, Origin::Failure, failures);
            }
            if !self.relation(id).with.is_empty() {
                let mut known = params.clone();
                self.amendments_of(target).for_each(|it| known.overlay(&it.params));
                known.overlay(&split_values);
                known.overlay(&self.split_value(*level));
                let (filled, fault) =
                    fill_with(&self.relation(id).with, known, &self.identity.eventid);
                filled.iter().for_each(|(name, _)| drop(split_values.remove(name)));
                add(&mut params, Origin::With(id), &filled);
                result = result.and(fault);
            }
            if id != target.node {
                split_values.overlay(&self.split_value(*level));
            }
        }
        for amendment in self.amendments_of(target) {
            add(&mut params, Origin::Amendment, &amendment.params);
        }
        add(&mut params, Origin::Split, &split_values);
        (params, result)
    }

    /// The parameter that sets a task or a branch apart from the others of its split.
    pub(super) fn split_value(&self, Target { node: id, item }: Target) -> Params {
        let name = self.relation(id).splitby.clone();
        name.zip(item.and_then(|item| self.node(id)?.splitkey(item))).into_iter().collect()
    }

    /// Refuses a split value with which `with` would lead out of a folder that it names.
    pub(super) fn check_with_of_each_value(&self, id: NodeId) -> Result {
        let Some(node) = self.node(id).filter(|_| self.relation(id).with_varies) else {
            return Ok(());
        };
        let is_list = |it: &Spilled<Text>| SplitValues::as_range(&it.value).is_none();
        let values =
            node.cache.values.as_ref().filter(|_| node.state.split.as_ref().is_some_and(is_list));
        let items =
            (0..values.map_or(0, |it| it.count())).map(|it| Target { node: id, item: Some(it) });
        let may_climb = |value: Text| value.split(['/', '?']).any(|it| matches!(it, "." | ".."));
        let mut dotted =
            items.filter(|it| it.item.and_then(|it| node.splitkey(it)).is_some_and(may_climb));
        dotted.try_for_each(|target| self.checked_params(target).1)
    }

    /// For a restart: a refresh may have given a started node a `with` that cannot be filled in.
    pub(super) fn check_with_of_open_nodes(&self) -> Result {
        for id in self.node_ids() {
            if !self.relation(id).with.is_empty()
                && self.node(id).is_some_and(|it| !it.state.items.is_empty())
            {
                let checked = self.checked_params(Target::whole(id)).1;
                checked
                    .and(self.check_with_of_each_value(id))
                    .map_err(|it| format!("{}: {it}", self.path(id)))?;
            }
        }
        Ok(())
    }

    pub(super) fn scope_outputs(&self, scope: u32) -> Params {
        self.outputs_before(NodeId { scope, position: self.map(scope).relations.len() as u32 })
    }

    /// The outputs of a node's ancestors in its own scope. A finally node descends from all before it.
    pub(super) fn outputs_before(&self, id: NodeId) -> Params {
        let scope = self.scope(id.scope);
        if !scope.has_outputs {
            return Params::new();
        }
        let map = self.map(id.scope);
        let outputs_of = |position: u32| {
            let node = self.node(scope.node_id(position)).filter(|node| node.ended_well());
            node.into_iter().flat_map(Node::outputs)
        };
        let ancestors =
            (id.position < map.first_finally).then(|| map.reach(&[id.position], |it| &it.parents));
        let is_ancestor =
            |position: &u32| ancestors.as_ref().is_none_or(|all| all[*position as usize]);
        let mut givers = BTreeMap::<&Text, (Vec<u32>, Vec<&Text>)>::new();
        for position in (0..map.first_finally).filter(is_ancestor) {
            for (name, value) in outputs_of(position) {
                let (positions, values) = givers.entry(name).or_default();
                positions.push(position);
                values.push(value);
            }
        }
        let mut params = Params::new();
        for (name, (positions, mut values)) in givers {
            if values.len() > 1 {
                let replaced = map.reach(&positions, |it| &it.parents);
                let mut positions = positions.iter();
                values.retain(|_| positions.next().is_some_and(|it| !replaced[*it as usize]));
            }
            match values[..] {
                [only] => params.set(name.clone(), only.clone()),
                _ => params.overlay(&self.large_lists.join(name, &values)),
            }
        }
        for position in map.first_finally..id.position {
            let outputs = outputs_of(position).map(|(name, value)| (name.clone(), value.clone()));
            params.overlay(&outputs.collect());
        }
        params
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_list_is_joined_once() {
        let (lists, name) = (LargeLists::default(), Text::from("x"));
        let [a, b] = ["a", "b"].map(|it| Text::from(it.repeat(LARGE_PARAM_BYTES)));
        let join = |values: &[&Text]| lists.join(&name, values).get("x").unwrap().clone();
        let (first, other, again) = (join(&[&a, &b]), join(&[&b, &a]), join(&[&a, &b]));
        assert_eq!((&*first, &*other), (&*format!("{a};{b}"), &*format!("{b};{a}")));
        assert_eq!(first.as_ptr(), again.as_ptr());
    }
}
