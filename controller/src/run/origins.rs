//! Where each parameter of a step has its value from, for people.

use std::collections::BTreeMap;

use rowcall_common::text::{quoted, shorten};
use rowcall_common::{Params, Text};
use serde::Serialize;

use super::params::Origin;
use super::target::Target;
use super::{NodeId, Run};

const LISTED_PARAMS: usize = 100;
const VALUE_BYTES: usize = 200;

/// The value that a step's parameter has, and its origin.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Parameter"))]
pub struct ParamView {
    /// A long one is cut, and ends in `…`.
    pub value: String,
    /// In words, such as `the event` or `the output of extract`.
    pub from: String,
}

impl Run {
    /// The node's first parameters, by name.
    pub(super) fn param_views(&self, id: NodeId) -> BTreeMap<Text, ParamView> {
        let mut origins = BTreeMap::new();
        let note =
            |origin, layer: &Params| origins.extend(layer.iter().map(|it| (it.0.clone(), origin)));
        let params = self.layered_params(Target::whole(id), note).0;
        let view = |(name, value): (&Text, &Text)| {
            let from = self.describe_origin(*origins.get(name)?, name);
            Some((name.clone(), ParamView { value: shorten(value, VALUE_BYTES).into(), from }))
        };
        params.iter().take(LISTED_PARAMS).filter_map(view).collect()
    }

    fn describe_origin(&self, origin: Origin, name: &str) -> String {
        match origin {
            Origin::Map(scope) => format!("the params of the map {}", quoted(&self.map(scope).id)),
            Origin::Node => "the step's params".to_owned(),
            Origin::Event => "the event".to_owned(),
            Origin::Outputs(id) => format!("the output of {}", self.givers(id, name).join(", ")),
            Origin::Failure => "the failure of a parent".to_owned(),
            Origin::With(id) => format!("the with of {}", self.path(id)),
            Origin::Amendment => "an operator's amendment".to_owned(),
            Origin::Split => "the split of a sub-map around it".to_owned(),
        }
    }

    /// The ancestors whose outputs of this name the node gets.
    fn givers(&self, id: NodeId, name: &str) -> Vec<Text> {
        let map = self.map(id.scope);
        let is_step = id.position < map.first_finally;
        let ancestors = map.reach(&[id.position], |it| &it.parents);
        let gives = |position: &u32| {
            let is_before =
                if is_step { ancestors[*position as usize] } else { *position < id.position };
            let node = self
                .node(NodeId { position: *position, ..id })
                .filter(|it| is_before && it.ended_well());
            node.is_some_and(|node| node.outputs().any(|it| it.0 == name))
        };
        let mut givers: Vec<_> = (0..map.relations.len() as u32).filter(gives).collect();
        let (replaced, last) = (map.reach(&givers, |it| &it.parents), givers.last().copied());
        // The output of a finally node replaces all others.
        match last.filter(|it| *it >= map.first_finally) {
            Some(last) => givers = vec![last],
            None => givers.retain(|it| !replaced[*it as usize]),
        }
        givers.into_iter().map(|position| self.path(NodeId { position, ..id })).collect()
    }
}
