//! Works out which relation waits for which.

use std::collections::BTreeMap;

use rowcall_common::definitions::{Fault, RelationRow};
use rowcall_common::text::quoted;
use rustc_hash::FxHashMap;

use super::rows::{self, RowChecker};
use super::{Map, Relation};
use crate::columns;

/// Sets the parents of the map's relations. `rows` has the row of each relation, in the same order.
pub(super) fn connect(map: &mut Map, rows: &[&RelationRow], faults: &mut Vec<Fault>) {
    let mut positions = FxHashMap::default();
    for (position, row) in (0..).zip(rows) {
        if positions.insert(row.relaid.trim(), position).is_some() {
            RowChecker::relation(map, row, faults).fault("another step has this relaid too");
        }
    }
    if map.layered {
        return connect_layers(map, rows, faults);
    }
    for (position, row) in rows.iter().enumerate() {
        let mut parents = Vec::new();
        for parent in row.after.split([',', '，']).map(str::trim).filter(|id| !id.is_empty()) {
            match positions.get(parent) {
                Some(position) => parents.push(*position),
                None => {
                    let hint = rows::hint(parent, rows.iter().map(|row| row.relaid.trim()), faults);
                    let cause =
                        format!("its parent {} is no step of this map{hint}", quoted(parent));
                    RowChecker::relation(map, row, faults).fault(cause);
                }
            }
        }
        parents.sort_unstable();
        parents.dedup();
        map.relations[position].parents = parents;
    }
    if let Some(cycle) = find_cycle(&map.relations) {
        let ids: Vec<_> = cycle.iter().map(|position| rows[*position].relaid.trim()).collect();
        let cause =
            format!("it waits for itself, in the cycle {}; remove one parent", ids.join(" → "));
        RowChecker::relation(map, rows[cycle[0]], faults).fault(cause);
    }
}

fn connect_layers(map: &mut Map, rows: &[&RelationRow], faults: &mut Vec<Fault>) {
    let mut layers = BTreeMap::<i64, Vec<u32>>::new();
    for (position, row) in (0..).zip(rows) {
        let layer = columns::integer("layer", &row.after, i32::MIN.into()..=i32::MAX.into());
        let layer = RowChecker::relation(map, row, faults).value(layer).unwrap_or(0);
        layers.entry(layer).or_default().push(position);
    }
    let layers: Vec<_> = layers.into_values().collect();
    for [before, layer] in layers.array_windows() {
        let barrier = map.relations.len() as u32;
        map.relations.push(Relation { parents: before.clone(), ..Relation::default() });
        for position in layer {
            map.relations[*position as usize].parents = vec![barrier];
        }
    }
}

/// A cycle, in the order in which it would run, with its first position again at the end.
fn find_cycle(relations: &[Relation]) -> Option<Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        NotYet,
        OnPath,
        Done,
    }
    let mut visits = vec![Visit::NotYet; relations.len()];
    for start in 0..relations.len() {
        let mut path = vec![(start, relations[start].parents.iter())];
        while let Some((position, parents)) = path.last_mut() {
            visits[*position] = Visit::OnPath;
            let Some(parent) = parents.next().map(|parent| *parent as usize) else {
                visits[*position] = Visit::Done;
                path.pop();
                continue;
            };
            match visits[parent] {
                Visit::NotYet => path.push((parent, relations[parent].parents.iter())),
                Visit::Done => {}
                Visit::OnPath => {
                    let between =
                        path.iter().rev().map(|step| step.0).take_while(|it| *it != parent);
                    return Some([parent].into_iter().chain(between).chain([parent]).collect());
                }
            }
        }
    }
    None
}
