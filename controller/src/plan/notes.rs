//! What may be a mistake in a map, although it can run.

use rowcall_common::Params;
use rowcall_common::definitions::Definitions;
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rustc_hash::FxHashSet;

use super::compile::compile_all;
use super::{Body, Map, Plan};

pub(crate) fn notes(definitions: &Definitions) -> Vec<String> {
    let steps = definitions.tree.iter().chain(&definitions.layers);
    let sub_maps: FxHashSet<_> =
        steps.filter(|it| it.is_sub_map()).map(|it| it.sourceid.trim()).collect();
    let mut notes = Vec::new();
    for plan in compile_all(definitions).filter(|plan| plan.root().job.is_none()) {
        let (map, mut own) = (plan.root(), Vec::new());
        own.extend(placeholder_in(&map.params));
        if !sub_maps.contains(map.id.as_str()) {
            own.extend(once_without_unique_by(&plan));
        } else if !map.unique_by.is_empty() {
            own.push(
                "its unique_by counts for its own events, and not where it is a sub-map".to_owned(),
            );
        }
        notes.extend(own.into_iter().map(|it| format!("map {}: {it}", quoted(&map.id))));
        notes.extend(of_steps(&plan, map));
    }
    notes
}

fn placeholder_in(params: &Params) -> Option<String> {
    params.iter().find_map(|(name, value)| {
        let placeholder = Template::new(value).first_name()?.clone();
        Some(format!(
            "{{{placeholder}}} stays text in the value of {name} under params; a step's `with` fills \
             placeholders in"
        ))
    })
}

fn once_without_unique_by(plan: &Plan) -> Option<String> {
    let node = plan.nodes.iter().find(|it| it.once).filter(|_| plan.root().unique_by.is_empty())?;
    Some(format!(
        "the task {} is `once`, which holds only within one event; to refuse a second event for the \
         same work, give the map unique_by, as in unique_by = [\"bizdate\"]",
        quoted(&node.name)
    ))
}

fn of_steps(plan: &Plan, map: &Map) -> Vec<String> {
    let mut notes = Vec::new();
    for relation in &map.relations {
        let params = if let Body::Task(node) = relation.body { Some(node) } else { None };
        let placeholder = params.and_then(|it| placeholder_in(&plan.nodes[it as usize].params));
        let inherited = (!relation.inherited.is_empty()).then(|| {
            format!(
                "it is skipped with its parents, since {}; when = \"success_or_skipped\" would run it \
                 even then",
                relation.inherited.join(" and ")
            )
        });
        let about =
            |note| format!("step {} of map {}: {note}", quoted(&relation.key), quoted(&map.id));
        notes.extend(placeholder.into_iter().chain(inherited).map(about));
    }
    notes
}
