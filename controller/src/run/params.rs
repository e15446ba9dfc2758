//! Which parameters a node sees.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, PoisonError};

use rowcall_common::limits::LARGE_PARAM_BYTES;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Params, Text};

use super::node::Node;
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

impl Run {
    pub(super) fn params(&self, id: NodeId) -> Params {
        self.params_of(Target::whole(id))
    }

    /// Later wins: maps, node, event, ancestors' outputs, amendments, enclosing splits' values.
    pub(super) fn params_of(&self, target: Target) -> Params {
        let id = target.node;
        let parent = |id: &NodeId| self.scope(id.scope).parent;
        let mut branches: Vec<_> =
            std::iter::successors(parent(&id), |it| parent(&it.node)).collect();
        branches.reverse();
        let mut params = Params::new();
        for scope in branches.iter().map(|branch| branch.node.scope).chain([id.scope]) {
            params.overlay(&self.map(scope).params);
        }
        if let Some(spec) = self.spec(id) {
            params.overlay(&spec.params);
        }
        params.overlay(&self.request.params.value);
        for branch in &branches {
            match self.node(branch.node).and_then(|node| node.cache.inherited.as_ref()) {
                Some(inherited) => params.overlay(inherited),
                None => params.overlay(&self.outputs_before(branch.node)),
            }
        }
        params.overlay(&self.outputs_before(id));
        self.amendments_of(target).for_each(|amendment| params.overlay(&amendment.params));
        for branch in &branches {
            let value = self.node(branch.node).and_then(|node| node.splitkey(branch.item));
            if let (Some(name), Some(value)) = (&self.relation(branch.node).splitby, value) {
                params.set(name.clone(), value);
            }
        }
        params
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
