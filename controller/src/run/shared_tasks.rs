//! Finds the other steps that run a load's task, whose rows its `undo` must spare.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::Text;
use rowcall_common::load::EarlierLoad;

use super::earlier_loads::step_of;
use crate::plan::{Body, Map, Plan};

/// The values that each parameter has had in a step.
type Values = BTreeMap<Text, BTreeSet<Text>>;

/// What the steps have loaded with, by definition and step.
#[derive(Default)]
pub(super) struct SharedTasks(BTreeMap<Text, BTreeMap<Text, Values>>);

impl SharedTasks {
    pub fn of<'a>(loads: impl Iterator<Item = &'a EarlierLoad>) -> Self {
        let mut shared = Self::default();
        for load in loads {
            let Some(definition) = load.origin.definition.clone() else { continue };
            let steps = shared.0.entry(definition).or_default();
            let values = steps.entry(step_of(&load.path)).or_default();
            for (name, value) in load.origin.params.iter() {
                values.entry(name.clone()).or_default().insert(value.clone());
            }
            if let Some(name) = &load.splitby {
                values.entry(name.clone()).or_default().extend(load.values.iter().cloned());
            }
        }
        shared
    }

    /// The other steps of the load's definition, each with the parameters that tell the two apart.
    /// Those of the `plan` that have no rows yet count if they may write before the load is undone.
    pub fn others(&self, load: &EarlierLoad, plan: Option<&Plan>) -> BTreeMap<Text, Vec<Text>> {
        let (step, mut others) = (step_of(&load.path), BTreeMap::new());
        let Some(definition) = &load.origin.definition else { return others };
        let Some(steps) = self.0.get(definition) else { return others };
        let Some(own) = steps.get(&step) else { return others };
        let differing = |other: &Values| -> Vec<Text> {
            let differs =
                |name: &&Text| other.get(*name).is_some_and(|it| it.is_disjoint(&own[*name]));
            own.keys().filter(differs).cloned().collect()
        };
        if let (Some(plan), Some(task)) = (plan, definition.strip_prefix("tasks.")) {
            let mut found = Vec::new();
            find_steps(plan, plan.root(), "", (task, &step), &mut found);
            // What has overridden a step's own parameter may override the other step's too.
            let declared = found.iter().find(|it| it.0 == step).map(|it| &it.1);
            let holds = |name: &Text| declared.is_some_and(|it| it.get(name) == own.get(name));
            for (other, values) in &found {
                others.insert(other.clone(), differing(values).into_iter().filter(holds).collect());
            }
        }
        others.extend(steps.iter().map(|(step, values)| (step.clone(), differing(values))));
        others.remove(&step);
        others
    }
}

/// Lists the steps that run `task`, with their own parameters, except those that come after `step`.
fn find_steps(
    plan: &Plan,
    map: &Map,
    prefix: &str,
    (task, step): (&str, &str),
    found: &mut Vec<(Text, Values)>,
) {
    let rest = step.strip_prefix(prefix).map(|rest| format!("{rest}/")).unwrap_or_default();
    let own = map.relations.iter().position(|it| rest.starts_with(&format!("{}/", it.key)));
    let later = own.map(|own| (own, map.reach(&[own as u32], |relation| &relation.children)));
    for (at, relation) in map.relations.iter().enumerate() {
        let is_finally = at >= map.first_finally as usize;
        if later.as_ref().is_some_and(|(own, later)| later[at] || (is_finally && at > *own)) {
            continue;
        }
        match relation.body {
            Body::Task(node) if plan.name_of(relation) == task => {
                let params = plan.nodes[node as usize].params.iter();
                let values = params.map(|(name, it)| (name.clone(), BTreeSet::from([it.clone()])));
                found.push((format!("{prefix}{}", relation.key).into(), values.collect()));
            }
            Body::Map(inner) => {
                let prefix = format!("{prefix}{}/", relation.key);
                find_steps(plan, &plan.maps[inner as usize], &prefix, (task, step), found);
            }
            Body::Task(_) | Body::Barrier => {}
        }
    }
}
