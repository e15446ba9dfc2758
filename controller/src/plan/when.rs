//! A step's `when`, and what follows from it and from `runif` for the steps after it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Body, Map};

/// How many inherited conditions of a step are kept, for people to see.
const NAMED_CONDITIONS: usize = 3;

/// How a step's parents must have ended for it to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    #[default]
    Success,
    SuccessOrSkipped,
    Failure,
}

impl When {
    pub(super) const ALL: &[Self] = &[Self::Success, Self::SuccessOrSkipped, Self::Failure];
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Success => "success",
            Self::SuccessOrSkipped => "success_or_skipped",
            Self::Failure => "failure",
        })
    }
}

impl Map {
    /// The steps that this one directly follows. In a layer map, they are the layer before.
    pub fn parent_steps(&self, position: u32) -> &[u32] {
        match &self.relations[position as usize].parents[..] {
            [only] if self.relations[*only as usize].body == Body::Barrier => {
                &self.relations[*only as usize].parents
            }
            parents => parents,
        }
    }

    /// Finds the failure steps, and the conditions that each step inherits.
    pub(super) fn link_conditions(&mut self) {
        if !self.relations.iter().any(|it| it.runif.is_some() || it.when == When::Failure) {
            return;
        }
        for position in self.running_order() {
            let relation = &self.relations[position];
            let parents = relation.parents.iter().map(|it| &self.relations[*it as usize]);
            let follows = relation.when == When::Success
                && relation.body != Body::Barrier
                && !relation.parents.is_empty();
            let on_failure = relation.when == When::Failure
                || (follows && parents.clone().all(|it| it.on_failure));
            let mut inherited = Vec::new();
            let may_be_skipped = |it: &super::Relation| {
                it.runif.is_some() || it.on_failure || !it.inherited.is_empty()
            };
            let inherits = follows && parents.clone().all(may_be_skipped);
            for parent in parents.filter(|_| inherits) {
                let own = parent.runif.iter().map(|it| format!("{} runs only if {it}", parent.key));
                let failure = (parent.when == When::Failure)
                    .then(|| format!("{} runs only after a failure", parent.key));
                for condition in own.chain(failure).chain(parent.inherited.clone()) {
                    if inherited.len() < NAMED_CONDITIONS && !inherited.contains(&condition) {
                        inherited.push(condition);
                    }
                }
            }
            self.failure_steps.extend(on_failure.then_some(position as u32));
            let relation = &mut self.relations[position];
            (relation.on_failure, relation.inherited) = (on_failure, inherited);
        }
    }
}
