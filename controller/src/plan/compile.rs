//! Compiles the rows of a map into a plan, or lists every fault that prevents it.

use rowcall_common::definitions::{
    Definitions, Fault, FinallyRow, MapRow, MapType, NodeRow, RelationRow, RowKey,
};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Text, limits, path};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rows::{self, RowChecker};
use super::{Body, Map, Plan, Relation, dependencies};
use crate::columns;

pub fn compile(definitions: &Definitions, nodemapid: &str) -> Result<Plan, Vec<Fault>> {
    RowIndex::new(definitions).compile(nodemapid)
}

/// The plans of the maps that have no faults.
pub(super) fn compile_all(definitions: &Definitions) -> impl Iterator<Item = Plan> {
    let index = RowIndex::new(definitions);
    definitions.maps.iter().filter_map(move |map| index.compile(&map.nodemapid).ok())
}

pub fn check(definitions: &Definitions) -> Vec<Fault> {
    let index = RowIndex::new(definitions);
    let mut faults = Vec::new();
    for map in &definitions.maps {
        faults.extend(index.compile(&map.nodemapid).err().into_iter().flatten());
    }
    for node in &definitions.nodes {
        rows::node(node, &mut faults);
    }
    definitions.locks.iter().for_each(|lock| rows::lock(lock, &mut faults));
    let mut check_map = |map: &Text, row| {
        if !index.maps.contains_key(map.trim()) {
            let hint = rows::hint(map, index.maps.keys().copied(), &faults);
            faults.push(Fault { row, cause: format!("its map is not in bt_nodemap{hint}") });
        }
    };
    for (rows, layered) in [(&definitions.tree, false), (&definitions.layers, true)] {
        for row in rows {
            let (nodemapid, relaid) = (row.nodemapid.clone(), row.relaid.clone());
            check_map(&row.nodemapid, RowKey::Relation { nodemapid, relaid, layered });
        }
    }
    definitions.finally.iter().for_each(|row| check_map(&row.nodemapid, finally_key(row)));
    let mut told = FxHashSet::default();
    faults.retain(|fault| told.insert((fault.row.clone(), fault.cause.clone())));
    faults
}

/// The first few faults as one message.
pub fn summarize(faults: &[Fault]) -> String {
    const SHOWN: usize = 3;
    let mut lines: Vec<_> = faults.iter().take(SHOWN).map(Fault::to_string).collect();
    if faults.len() > SHOWN {
        lines.push(format!("and {} more, which `rowcall check` lists", faults.len() - SHOWN));
    }
    lines.join("\n")
}

fn finally_key(row: &FinallyRow) -> RowKey {
    RowKey::Finally { nodemapid: row.nodemapid.trim().into(), ordercode: row.ordercode.clone() }
}

type Groups<'a, T> = FxHashMap<&'a str, Vec<&'a T>>;

fn group<'a, T>(rows: &'a [T], key: impl Fn(&T) -> &Text) -> Groups<'a, T> {
    let mut groups = Groups::default();
    for row in rows {
        groups.entry(key(row).trim()).or_default().push(row);
    }
    groups
}

struct RowIndex<'a> {
    maps: FxHashMap<&'a str, &'a MapRow>,
    nodes: FxHashMap<&'a str, &'a NodeRow>,
    nodes_by_name: Groups<'a, NodeRow>,
    tree: Groups<'a, RelationRow>,
    layers: Groups<'a, RelationRow>,
    finally: Groups<'a, FinallyRow>,
}

impl<'a> RowIndex<'a> {
    fn new(all: &'a Definitions) -> Self {
        Self {
            maps: all.maps.iter().map(|row| (row.nodemapid.as_str(), row)).collect(),
            nodes: all.nodes.iter().map(|row| (row.nodeid.as_str(), row)).collect(),
            nodes_by_name: group(&all.nodes, |row| &row.name),
            tree: group(&all.tree, |row| &row.nodemapid),
            layers: group(&all.layers, |row| &row.nodemapid),
            finally: group(&all.finally, |row| &row.nodemapid),
        }
    }

    fn compile(&self, nodemapid: &str) -> Result<Plan, Vec<Fault>> {
        let fault = |cause| vec![Fault { row: RowKey::Map { nodemapid: nodemapid.into() }, cause }];
        let Some(root) = self.maps.get(nodemapid) else {
            let hint = did_you_mean(nodemapid, self.maps.keys());
            return Err(fault(format!("there is no such map{hint}")));
        };
        let mut compiler = Compiler {
            index: self,
            plan: Plan { format: rowcall_store::StoredFormat::PLAN.version, ..Plan::default() },
            faults: Vec::new(),
            maps: FxHashMap::default(),
            nodes: FxHashMap::default(),
            nesting: Vec::new(),
        };
        let size = compiler.add_map(root).1;
        if !compiler.faults.is_empty() {
            return Err(compiler.faults);
        }
        if size.relations > limits::RELATIONS {
            return Err(vec![Fault::too_many_steps(nodemapid)]);
        }
        let document = compiler.plan.document();
        if document.len() > limits::PARAMS_BYTES {
            let cause = rowcall_common::params::too_large(document.len());
            return Err(fault(format!("with all its nodes and sub-maps, its {cause}")));
        }
        let plan = compiler.plan.linked(&document);
        let faults: Vec<_> =
            plan.maps.iter().flat_map(|map| self.faults_of_failure_steps(map)).collect();
        if faults.is_empty() { Ok(plan) } else { Err(faults) }
    }

    fn faults_of_failure_steps(&self, map: &Map) -> Vec<Fault> {
        let mut faults = Vec::new();
        for relation in map.failure_steps.iter().map(|it| &map.relations[*it as usize]) {
            let cause = match relation.body {
                Body::Map(_) => {
                    "it runs only after a failure, and so must be a task, as a finally node is; put \
                     the steps of its sub-map here, one after another"
                }
                _ if relation.parents.is_empty() => {
                    "its when is failure, but it comes after no step that could fail"
                }
                _ => continue,
            };
            let rows = if map.layered { &self.layers } else { &self.tree }.get(&*map.id);
            let is_own = |row: &&&RelationRow| path::escape(row.relaid.trim()) == *relation.key;
            if let Some(row) = rows.into_iter().flatten().find(is_own) {
                RowChecker::relation(map, row, &mut faults).fault(cause);
            }
        }
        faults
    }
}

/// The size of a map with its sub-maps, each of which counts once for every use.
#[derive(Clone, Copy, Default)]
struct Size {
    relations: usize,
    levels: usize,
}

struct Compiler<'a> {
    index: &'a RowIndex<'a>,
    plan: Plan,
    faults: Vec<Fault>,
    maps: FxHashMap<&'a str, (u32, Size)>,
    nodes: FxHashMap<&'a str, u32>,
    /// The maps that are being compiled, outermost first.
    nesting: Vec<&'a str>,
}

impl<'a> Compiler<'a> {
    fn add_map(&mut self, row: &'a MapRow) -> (u32, Size) {
        let id = row.nodemapid.as_str();
        if let Some(known) = self.maps.get(id) {
            return *known;
        }
        let position = self.plan.maps.len();
        self.plan.maps.push(Map::default());
        self.nesting.push(id);
        let mut map = rows::map(row, &mut self.faults);
        let is_job = MapType::of(&row.kind).is_job();
        let mut size = if is_job { self.add_job(&mut map) } else { self.add_relations(&mut map) };
        map.first_finally = map.relations.len() as u32;
        self.add_finally(&mut map);
        size.relations += map.relations.len() - map.first_finally as usize;
        self.nesting.pop();
        self.plan.maps[position] = map;
        self.maps.insert(id, (position as u32, size));
        (position as u32, size)
    }

    fn add_job(&mut self, map: &mut Map) -> Size {
        if self.index.tree.contains_key(&*map.id) || self.index.layers.contains_key(&*map.id) {
            let cause = "its document says what runs, so delete its steps";
            RowChecker::map(&map.id, &mut self.faults).fault(cause);
        }
        if let Some(job) = map.job.take() {
            job.add_relations(map, &mut self.plan.nodes);
            map.job = Some(job);
        }
        Size { relations: map.relations.len(), levels: 1 }
    }

    fn add_relations(&mut self, map: &mut Map) -> Size {
        let RowIndex { tree, layers, finally, .. } = self.index;
        let (own, other) = if map.layered { (layers, tree) } else { (tree, layers) };
        let mut rows = own.get(&*map.id).cloned().unwrap_or_default();
        if rows.is_empty() {
            let mut checker = RowChecker::map(&map.id, &mut self.faults);
            if other.contains_key(&*map.id) {
                let (table, kind) = if map.layered { ("tree", 0) } else { ("layer", 1) };
                let cause =
                    format!("its steps are in bt_{table}nodemaprela; set its type to {kind}");
                checker.fault(cause);
            } else if !finally.contains_key(&*map.id) {
                checker.fault("it has no steps; give it something to run");
            }
        }
        rows.sort_by_key(|row| row.relaid.trim());
        let mut size = Size { relations: rows.len(), levels: 1 };
        for row in &rows {
            let mut relation =
                rows::relation(row, &mut RowChecker::relation(map, row, &mut self.faults));
            let id = row.sourceid.trim();
            let body = if row.is_sub_map() { self.sub_map(id, &mut size) } else { self.node(id) };
            relation.body = RowChecker::relation(map, row, &mut self.faults).value(body);
            map.relations.push(relation);
        }
        dependencies::connect(map, &rows, &mut self.faults);
        size
    }

    fn sub_map(&mut self, id: &str, outer: &mut Size) -> Result<Body, String> {
        let Some(row) = self.index.maps.get(id) else {
            let hint = rows::hint(id, self.index.maps.keys().copied(), &self.faults);
            return Err(format!("there is no map {}{hint}", quoted(id)));
        };
        if MapType::of(&row.kind).is_job() {
            let id = quoted(id);
            return Err(format!("{id} is job XML, which runs only as an event's own map"));
        }
        if let Some(first) = self.nesting.iter().position(|outer| *outer == id) {
            let cycle = self.nesting[first..].join(" → ");
            return Err(format!(
                "a map contains itself, in the cycle {cycle} → {id}; remove one sub-map"
            ));
        }
        let levels = self.maps.get(id).map_or(1, |(_, size)| size.levels);
        if self.nesting.len() + levels > limits::NESTING {
            let most = limits::NESTING;
            return Err(format!("maps are nested deeper than the limit of {most} levels"));
        }
        let (position, size) = self.add_map(row);
        outer.relations = outer.relations.saturating_add(size.relations).min(limits::RELATIONS + 1);
        outer.levels = outer.levels.max(size.levels + 1);
        Ok(Body::Map(position))
    }

    fn node(&mut self, id: &str) -> Result<Body, String> {
        let Some(row) = self.index.nodes.get(id) else {
            let hint = rows::hint(id, self.index.nodes.keys().copied(), &self.faults);
            return Err(format!("there is no node {}{hint}", quoted(id)));
        };
        let position = self.nodes.entry(&row.nodeid).or_insert_with(|| {
            self.plan.nodes.push(rows::node(row, &mut self.faults));
            self.plan.nodes.len() as u32 - 1
        });
        Ok(Body::Task(*position))
    }

    fn add_finally(&mut self, map: &mut Map) {
        let mut relations = Vec::new();
        for row in self.index.finally.get(&*map.id).into_iter().flatten() {
            let body = self.finally_node(row.nodeid.trim());
            let mut checker = RowChecker { row: finally_key(row), faults: &mut self.faults };
            let order =
                columns::integer("ordercode", &row.ordercode, i32::MIN.into()..=i32::MAX.into());
            let order = checker.value(order).unwrap_or(0);
            if relations.iter().any(|(other, _)| *other == order) {
                checker.fault("another finally node has this ordercode too");
            }
            let key = format!("{}/{order}", path::FINALLY).into();
            let relation = Relation { key, body: checker.value(body), ..Relation::default() };
            relations.push((order, relation));
        }
        relations.sort_by_key(|(order, _)| *order);
        map.relations.extend(relations.into_iter().map(|(_, relation)| relation));
    }

    fn finally_node(&mut self, id_or_name: &str) -> Result<Body, String> {
        let named = self.index.nodes_by_name.get(id_or_name);
        let named = named.filter(|_| !self.index.nodes.contains_key(id_or_name));
        let mut named = named.cloned().unwrap_or_default();
        // The ids of a map file's own nodes contain a /. Applying that file must not break other
        // maps.
        if named.iter().any(|row| !row.nodeid.contains('/')) {
            named.retain(|row| !row.nodeid.contains('/'));
        }
        match &named[..] {
            [] => self.node(id_or_name),
            [only] => self.node(&only.nodeid),
            several => {
                let ids: Vec<_> = several.iter().take(5).map(|row| quoted(&row.nodeid)).collect();
                let (name, ids) = (quoted(id_or_name), ids.join(", "));
                Err(format!("several nodes are named {name} ({ids}); give the nodeid of one"))
            }
        }
    }
}
