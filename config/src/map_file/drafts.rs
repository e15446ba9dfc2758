//! Drafts: the maps, nodes, locks and calendars that `rowcall run` has stored, and so may replace.
//!
//! An item is no longer a draft once it has been applied or edited by SQL, and does not count as
//! one while a schedule, a trigger or a map that is no draft depends on it.

use std::collections::{BTreeSet, HashMap, HashSet};

use rowcall_common::Text;
use rowcall_common::definitions::{Catalog, Definitions, entries};

use super::fingerprints::{Fingerprints, Item, fingerprints};
use super::references::relations;

/// The drafts that nobody has edited since `rowcall run` stored them.
fn unedited(stored: &Catalog, hashes: &Fingerprints) -> BTreeSet<Item> {
    let is_listed =
        |(item, hash): &(&Item, &Text)| stored.drafts.binary_search(&item.draft_row(hash)).is_ok();
    hashes.iter().filter(is_listed).map(|(item, _)| item.clone()).collect()
}

/// Leaves out the drafts that a schedule, a trigger or another map depends on, directly or through sub-maps.
fn unused(mut drafts: BTreeSet<Item>, stored: &Definitions) -> BTreeSet<Item> {
    for schedule in &stored.schedules {
        drafts.remove(&Item::Map(schedule.nodemapid.trim().into()));
        drafts.remove(&Item::Calendar(schedule.calendar.trim().into()));
    }
    for trigger in &stored.triggers {
        drafts.remove(&Item::Map(trigger.nodemapid.trim().into()));
    }
    let mut sub_maps = HashMap::<_, Vec<_>>::new();
    for step in relations(stored).filter(|step| step.is_sub_map()) {
        sub_maps.entry(step.nodemapid.trim()).or_default().push(step.sourceid.trim());
    }
    let maps = stored.maps.iter().map(|map| map.nodemapid.as_str());
    let mut users: Vec<_> = maps.filter(|id| !drafts.contains(&Item::Map((*id).into()))).collect();
    while let Some(user) = users.pop() {
        let used = sub_maps.remove(user).unwrap_or_default().into_iter();
        users.extend(used.filter(|id| drafts.remove(&Item::Map((*id).into()))));
    }
    drafts
}

/// The catalog once `rowcall apply` has stored `given`. `after` is the result of
/// [`replace`](super::replace()). Nothing in `given` is a draft any more, even if it is unchanged.
pub fn as_applied(stored: &Catalog, given: &Definitions, mut after: Definitions) -> Catalog {
    after.sort();
    let mut drafts = Vec::new();
    if !stored.drafts.is_empty() {
        let (applied, hashes) = (Item::all_in(given), fingerprints(&after));
        let others = hashes.iter().filter(|(item, _)| !applied.contains(item));
        drafts.extend(others.map(|(item, hash)| item.draft_row(hash)));
        drafts.retain(|row| stored.drafts.binary_search(row).is_ok());
        drafts.sort();
    }
    Catalog { definitions: after, drafts }
}

/// The catalog once `rowcall run` has stored a file, and the stored items that this would change
/// although they are not drafts. `after` is the result of [`replace`](super::replace()).
pub fn as_drafts(stored: &Catalog, mut after: Definitions) -> (Catalog, Vec<Item>) {
    let before = &stored.definitions;
    let old = fingerprints(before);
    let unedited = unedited(stored, &old);
    let replaceable = unused(unedited.clone(), before);

    // A node that `run` has not stored stays, even if the map that used it no longer does.
    let remaining: HashSet<_> = after.nodes.iter().map(|node| node.nodeid.clone()).collect();
    let is_kept =
        |id: &Text| !remaining.contains(id) && !unedited.contains(&Item::Node(id.clone()));
    after.nodes.extend(before.nodes.iter().filter(|node| is_kept(&node.nodeid)).cloned());
    after.sort();

    let new = fingerprints(&after);
    let changed: BTreeSet<_> = new.keys().filter(|item| old.get(item) != new.get(item)).collect();
    // A lock without a row has one holder, and the maps that take it rely on that.
    let of_maps = before.maps.iter().map(|it| (&it.nodemapid, &it.locks));
    let of_steps = relations(before).map(|it| (&it.nodemapid, &it.locks));
    let taken: HashSet<_> = (of_maps.chain(of_steps))
        .filter(|(map, _)| !replaceable.contains(&Item::Map(map.trim().into())))
        .flat_map(|(_, locks)| entries(locks))
        .collect();
    let is_taken = |item: &Item| matches!(item, Item::Lock(id) if taken.contains(id.as_str()));
    let mut protected: Vec<_> = (changed.iter().copied())
        .filter(|item| (old.contains_key(item) && !replaceable.contains(item)) || is_taken(item))
        .cloned()
        .collect();
    // A map's changed nodes are part of the map's change, and would only lengthen the list.
    if protected.iter().any(|item| matches!(item, Item::Map(_))) {
        protected.retain(|item| !matches!(item, Item::Node(_)));
    }

    // An item whose meaning is unchanged keeps its stored rows.
    let map_changes = |id: &Text| changed.contains(&Item::Map(id.trim().into()));
    restore(&mut after.maps, &before.maps, |row| map_changes(&row.nodemapid));
    restore(&mut after.tree, &before.tree, |row| map_changes(&row.nodemapid));
    restore(&mut after.layers, &before.layers, |row| map_changes(&row.nodemapid));
    restore(&mut after.finally, &before.finally, |row| map_changes(&row.nodemapid));
    restore(&mut after.days, &before.days, |row| {
        changed.contains(&Item::Calendar(row.calendar.trim().into()))
    });
    after.sort();

    let own = new.iter().filter(|(item, _)| changed.contains(item) || unedited.contains(item));
    let mut drafts: Vec<_> = own.map(|(item, hash)| item.draft_row(hash)).collect();
    drafts.sort();
    (Catalog { definitions: after, drafts }, protected)
}

/// Puts the stored rows back, except those that belong to something that changes.
fn restore<R: Clone>(rows: &mut Vec<R>, stored: &[R], changes: impl Fn(&R) -> bool) {
    rows.retain(&changes);
    rows.extend(stored.iter().filter(|row| !changes(row)).cloned());
}
