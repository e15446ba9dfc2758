//! The names of the locks that an event, a branch or a task takes.
//!
//! A map with locks takes those of all steps inside it too, when it starts. So nobody ever waits for
//! a lock of another event while holding one, and there can be no deadlock.

use std::collections::BTreeSet;

use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, limits};

use super::params::{Origin, fill_with};
use super::split::SplitValues;
use super::target::Target;
use super::{NodeId, Result, Run};
use crate::plan::{Body, Map, Plan, Relation};

/// The parameters at some place in a plan, in the layers that those of inner steps go between.
#[derive(Clone, Default)]
struct Layers {
    /// From maps and nodes.
    defaults: Params,
    given: Params,
}

impl Layers {
    fn all(&self) -> Params {
        let mut params = self.defaults.clone();
        params.overlay(&self.given);
        params
    }
}

struct Collector<'a> {
    plan: &'a Plan,
    eventid: &'a Text,
    names: BTreeSet<Text>,
    /// How many tasks and branches have been looked at.
    visits: usize,
}

impl Collector<'_> {
    fn add(&mut self, templates: &[Text], layers: &Layers) -> Result {
        let params = if templates.is_empty() { Params::new() } else { layers.all() };
        for template in templates {
            let fault = |cause| format!("the lock {}: {cause}", quoted(template));
            let name = Template::new(template)
                .fill_with(&params, |it| it.trim().to_owned())
                .map_err(fault)?;
            if name.contains(';') {
                let cause = "a parameter in it is a list; split the step by that parameter";
                return Err(fault(cause.to_owned()));
            } else if name.is_empty() || name.chars().count() > limits::ID_CHARS {
                return Err(fault(format!(
                    "its name must have 1 to {} characters",
                    limits::ID_CHARS
                )));
            }
            self.names.insert(name.into());
        }
        Ok(())
    }

    /// Adds the locks of a map and of all that is inside it.
    fn add_map(&mut self, map: &Map, mut layers: Layers) -> Result {
        layers.defaults.overlay(&map.params);
        self.add(&map.locks, &layers)?;
        for relation in map.relations.iter().filter(|it| has_locks_within(self.plan, it, &|_| true))
        {
            self.add_step(relation, layers.clone()).map_err(|cause| {
                format!(
                    "a map with locks takes those of its steps at its start, and for its step {} it \
                     cannot: {cause}",
                    relation.key
                )
            })?;
        }
        Ok(())
    }

    fn add_step(&mut self, relation: &Relation, mut layers: Layers) -> Result {
        if let Body::Task(node) = relation.body {
            layers.defaults.overlay(&self.plan.nodes[node as usize].params);
        }
        let with = |layers: &Layers| fill_with(&relation.with, layers.all(), self.eventid).0;
        let mut whole = layers.clone();
        whole.given.overlay(&with(&layers));
        let has_placeholder = |name: &Text| Template::new(name).first_name().is_some();
        let varies = has_locks_within(self.plan, relation, &has_placeholder);
        let list = relation
            .splitby
            .as_ref()
            .filter(|_| varies)
            .and_then(|it| Some((it, whole.all().get(it)?.clone())));
        let Some((name, list)) = list else { return self.add_body(relation, &whole) };
        let values = SplitValues::parse(&list)
            .map_err(|it| format!("the parameter {} {it}", quoted(name)))?;
        for item in 0..values.count() {
            self.visits += 1;
            if self.visits > limits::LOCKS {
                return Err(format!("its splits have over {} values", limits::LOCKS));
            }
            let mut one = layers.clone();
            one.given.set(name.clone(), values.get(item));
            one.given.overlay(&with(&one));
            one.given.set(name.clone(), values.get(item));
            self.add_body(relation, &one)?;
        }
        Ok(())
    }

    /// Adds the locks of one task or branch.
    fn add_body(&mut self, relation: &Relation, layers: &Layers) -> Result {
        self.add(&relation.locks, layers)?;
        match relation.body {
            Body::Map(map) => self.add_map(&self.plan.maps[map as usize], layers.clone()),
            _ => Ok(()),
        }
    }
}

/// Whether the relation, or anything inside it, names a lock that passes the test.
fn has_locks_within(plan: &Plan, relation: &Relation, test: &impl Fn(&Text) -> bool) -> bool {
    let in_map = |map: &Map| {
        map.locks.iter().any(test)
            || map.relations.iter().any(|it| has_locks_within(plan, it, test))
    };
    relation.locks.iter().any(test)
        || matches!(relation.body, Body::Map(map) if in_map(&plan.maps[map as usize]))
}

impl Run {
    fn collector(&self) -> Collector<'_> {
        Collector {
            plan: &self.plan,
            eventid: &self.identity.eventid,
            names: BTreeSet::new(),
            visits: 0,
        }
    }

    /// The locks that the event takes at its start, sorted.
    pub(crate) fn own_lock_names(&self) -> Result<Vec<Text>> {
        let mut collector = self.collector();
        if !self.plan.root().locks.is_empty() {
            let layers = Layers { defaults: Params::new(), given: self.restarted_params() };
            collector.add_map(self.plan.root(), layers)?;
        }
        Ok(collector.names.into_iter().collect())
    }

    /// The locks that one task or branch takes, sorted.
    pub(super) fn lock_names(&self, id: NodeId, item: u32) -> Result<Vec<Text>> {
        let (target, mut layers) = (Target { node: id, item: Some(item) }, Layers::default());
        let note = |origin, layer: &Params| match origin {
            Origin::Map(_) | Origin::Node => layers.defaults.overlay(layer),
            _ => layers.given.overlay(layer),
        };
        self.layered_params(target, note).1?;
        layers.given.overlay(&self.split_value(target));
        let mut collector = self.collector();
        collector.add_body(self.relation(id), &layers)?;
        let taken = self.enclosing_locks(id.scope).map(|it| it.1);
        match collector
            .names
            .iter()
            .find(|name| taken.is_some_and(|all| all.binary_search(name).is_err()))
        {
            None => Ok(collector.names.into_iter().collect()),
            Some(name) => Err(format!(
                "it needs the lock {}, which the map around it did not take at its start, since the \
                 parameters in that name had other values then; take the map's locks in its steps, \
                 or give the event those parameters",
                quoted(name)
            )),
        }
    }

    /// Finds a fault in the names of a node's locks as it starts, so that its `rerun` applies.
    pub(super) fn check_lock_names(&self, id: NodeId) -> Result {
        let is_empty =
            self.node(id).and_then(|it| it.cache.values.as_ref()).is_some_and(|it| it.count() == 0);
        if self.takes_locks(id) && !is_empty { self.lock_names(id, 0).map(drop) } else { Ok(()) }
    }
}
