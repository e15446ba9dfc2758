//! What the tables hold once some maps have been replaced.

use std::collections::{BTreeMap, HashMap, HashSet};

use rowcall_common::Text;
use rowcall_common::definitions::{Definitions, Fault, MapRow, NodeRow, RowKey};
use rowcall_common::text::quoted;

use super::calendars::replace_days;
use super::columns::{Column, MAP, SCHEDULE, TRIGGER, canonical, canonical_node};
use super::references::NodeIndex;

/// All definitions after `given` has replaced the stored maps of the same ids. Nodes that only the
/// old versions used are gone. A row whose meaning is unchanged keeps its stored spelling, so
/// applying a file again changes nothing.
///
/// A change to a node that some other map uses is a fault.
pub fn replace(stored: &Definitions, given: &Definitions) -> Result<Definitions, Vec<Fault>> {
    let replaced: HashSet<_> = given.maps.iter().map(|map| map.nodemapid.as_str()).collect();
    let stays = |nodemapid: &str| !replaced.contains(nodemapid.trim());
    let stored_nodes = NodeIndex::of(stored);
    let (others, own): (Vec<_>, Vec<_>) = stored_nodes.uses().partition(|(map, _)| stays(map));
    let other_users: HashMap<_, _> =
        others.iter().map(|(map, node)| (&node.nodeid, *map)).collect();

    let changes_others = |node: &NodeRow| {
        let map = quoted(other_users.get(&node.nodeid)?);
        let id = quoted(&node.nodeid);
        (canonical_node(stored_nodes.by_id(&node.nodeid)?) != *node).then(|| Fault {
            row: RowKey::Node { nodeid: node.nodeid.clone() },
            cause: format!(
                "it would change node {id}, which map {map} uses too; apply both maps together, \
                 or give this step a node of its own with another 'node'"
            ),
        })
    };
    let faults: Vec<_> = given.nodes.iter().filter_map(changes_others).collect();
    if !faults.is_empty() {
        return Err(faults);
    }

    let redefined: HashSet<_> = given.nodes.iter().map(|node| &node.nodeid).collect();
    let limited: HashSet<_> = given.locks.iter().map(|lock| &lock.lockid).collect();
    let mut after = Definitions {
        maps: merge(&stored.maps, &given.maps, |it| stays(&it.nodemapid)),
        nodes: merge(&stored.nodes, &given.nodes, |it| !redefined.contains(&it.nodeid)),
        tree: merge(&stored.tree, &given.tree, |it| stays(&it.nodemapid)),
        layers: merge(&stored.layers, &given.layers, |it| stays(&it.nodemapid)),
        finally: merge(&stored.finally, &given.finally, |it| stays(&it.nodemapid)),
        schedules: replace_switchable(
            [&stored.schedules, &given.schedules],
            SCHEDULE,
            |it| &it.scheduleid,
            |it| &mut it.enabled,
        ),
        triggers: replace_switchable(
            [&stored.triggers, &given.triggers],
            TRIGGER,
            |it| &it.triggerid,
            |it| &mut it.enabled,
        ),
        locks: merge(&stored.locks, &given.locks, |it| !limited.contains(&it.lockid)),
        days: replace_days(&stored.days, &given.days),
    };
    let mut orphans: HashSet<_> = own.iter().map(|(_, node)| &node.nodeid).collect();
    for (_, node) in NodeIndex::of(&after).uses() {
        orphans.remove(&node.nodeid);
    }
    after.nodes.retain(|node| !orphans.contains(&node.nodeid));
    let stored_maps: HashMap<_, _> = stored.maps.iter().map(|it| (&it.nodemapid, it)).collect();
    // Job XML cannot express the map's other columns, so they keep their stored values.
    for job in after.maps.iter_mut().filter(|map| !map.document.is_empty()) {
        if let Some(old) = stored_maps.get(&job.nodemapid).filter(|old| !old.document.is_empty()) {
            *job =
                MapRow { kind: job.kind.clone(), document: job.document.clone(), ..(*old).clone() };
        }
    }
    let stored_map = |map: &MapRow| stored_maps.get(&map.nodemapid).copied();
    keep_spelling(|map| canonical(MAP, map), &mut after.maps, stored_map);
    keep_spelling(canonical_node, &mut after.nodes, |node| stored_nodes.by_id(&node.nodeid));
    Ok(after)
}

/// Replaces schedules or triggers. Applying a file again does not undo what an operator has
/// switched off.
fn replace_switchable<R: Clone + Eq>(
    [stored, given]: [&[R]; 2],
    columns: &[Column<R>],
    id: fn(&R) -> &Text,
    enabled: fn(&mut R) -> &mut Text,
) -> Vec<R> {
    let mut all: BTreeMap<_, _> = stored.iter().map(|row| (id(row), row.clone())).collect();
    for row in given {
        let (mut old, mut new) = (all.remove(id(row)), row.clone());
        if enabled(&mut new).is_empty() {
            let kept = old.as_mut().map(enabled).filter(|it| !it.is_empty());
            *enabled(&mut new) = kept.cloned().unwrap_or("1".into());
        }
        let unchanged = old.filter(|old| canonical(columns, old) == new);
        all.insert(id(row), unchanged.unwrap_or(new));
    }
    all.into_values().collect()
}

fn merge<R: Clone>(stored: &[R], given: &[R], stays: impl Fn(&R) -> bool) -> Vec<R> {
    stored.iter().filter(|row| stays(row)).chain(given).cloned().collect()
}

fn keep_spelling<'a, R: Clone + Eq + 'a>(
    canonical: impl Fn(&R) -> R,
    rows: &mut [R],
    stored: impl Fn(&R) -> Option<&'a R>,
) {
    for row in rows {
        if let Some(old) = stored(row).filter(|old| *old != row && canonical(old) == *row) {
            row.clone_from(old);
        }
    }
}
