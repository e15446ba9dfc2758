//! Proposes which element of an XML document is the record, and the paths of its fields.

use rowcall_record::fail;

use super::keys::ReaderKeys;
use super::proposal::distinct_names;
use crate::Result;
use crate::files::{Encoding, LocatedFile};
use crate::formats::Outline;

pub(super) fn propose(
    file: &LocatedFile,
    keys: &mut ReaderKeys,
    notes: &mut Vec<String>,
) -> Result<()> {
    if keys.has("fields") && keys.has("record") {
        return Ok(());
    }
    let outline = Outline::of(file, keys.text("encoding").and_then(Encoding::for_label))?;
    let elements = (1..outline.nodes.len()).filter(|it| !outline.nodes[*it].name.starts_with('@'));
    let record = match keys.text("record") {
        Some(path) => elements.clone().find(|it| outline.path(0, *it) == path.trim_matches('/')),
        None => elements.clone().max_by_key(|it| {
            let values = below(&outline, *it).values.into_iter();
            (values.map(|it| outline.nodes[it].count).sum::<u64>(), outline.nodes[*it].repeats)
        }),
    };
    let repeated = elements.filter(|it| outline.nodes[*it].repeats);
    let repeated: Vec<_> = repeated.map(|it| outline.path(0, it)).take(10).collect();
    let Some(record) = record else {
        fail!("{} has no such element; these repeat in it: {}", file.name, repeated.join(", "));
    };
    let Below { values, left_out, mixed } = below(&outline, record);
    if values.is_empty() {
        fail!("{} has no text or attribute to make a field of", file.name);
    }
    if keys.propose("record", outline.path(0, record)) && repeated.len() > 1 {
        notes.push(format!(
            "The record is a guess. To choose another, give --set record=PATH. These elements \
             repeat: {}.",
            repeated.join(", ")
        ));
    }
    for (nodes, from, why) in [
        (left_out, record, "repeat inside a record"),
        (mixed, record, "have text between their elements, which a field with join takes"),
        (outside(&outline, record), 0, "have values outside the records"),
    ] {
        let paths: Vec<_> = nodes.iter().map(|it| outline.path(from, *it)).collect();
        if !paths.is_empty() {
            notes.push(format!("These {why}, and are left out: {}.", paths.join(", ")));
        }
    }
    let paths: Vec<_> = values.iter().map(|it| outline.path(record, *it)).collect();
    let own = &*outline.nodes[record].name;
    let names = distinct_names(paths.iter().map(|it| if it == "." { own } else { it }));
    keys.propose_paths(names.into_iter().zip(paths).collect());
    Ok(())
}

#[derive(Default)]
struct Below {
    /// The nodes that give one record at most one value.
    values: Vec<usize>,
    left_out: Vec<usize>,
    /// The elements that have both text and elements.
    mixed: Vec<usize>,
}

fn below(outline: &Outline, record: usize) -> Below {
    let (mut found, mut stack) = (Below::default(), vec![record]);
    while let Some(index) = stack.pop() {
        let node = &outline.nodes[index];
        if node.repeats && index != record {
            found.left_out.push(index);
            continue;
        }
        let is_leaf = node.children.iter().all(|it| outline.nodes[*it].name.starts_with('@'));
        found.values.extend((node.has_text && is_leaf).then_some(index));
        found.mixed.extend((node.has_text && !is_leaf).then_some(index));
        stack.extend(node.children.iter().rev());
    }
    found
}

/// The nodes beside the record and beside its ancestors that hold any value.
fn outside(outline: &Outline, mut node: usize) -> Vec<usize> {
    let has_value = |top: &usize| {
        let mut stack = vec![*top];
        while let Some(node) = stack.pop().map(|it| &outline.nodes[it]) {
            if node.has_text {
                return true;
            }
            stack.extend(&node.children);
        }
        false
    };
    let mut found = Vec::new();
    while node != 0 {
        let parent = outline.nodes[node].parent;
        let others = outline.nodes[parent].children.iter().copied().filter(|it| *it != node);
        found.extend(others.filter(has_value));
        node = parent;
    }
    found
}
