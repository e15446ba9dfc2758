//! From rows to a plan, or to every fault that stands in its way.

use rowcall_common::definitions::{
    Definitions, Fault, FinallyRow, MapRow, MapType, NodeRow, RelationRow, RowKey,
};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Text, limits, path};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rows::{self, Judge};
use super::{Body, Map, Plan, Relation, order};
use crate::columns;

/// Compiles the map of this id, with its sub-maps.
pub fn compile(definitions: &Definitions, nodemapid: &str) -> Result<Plan, Vec<Fault>> {
    Index::new(definitions).compile(nodemapid)
}

/// Every fault in every map and node.
pub fn check(definitions: &Definitions) -> Vec<Fault> {
    let index = Index::new(definitions);
    let mut faults = Vec::new();
    for map in &definitions.maps {
        faults.extend(index.compile(&map.nodemapid).err().into_iter().flatten());
    }
    for node in &definitions.nodes {
        rows::node(node, &mut faults);
    }
    let relations = [(&definitions.tree, false), (&definitions.layers, true)].into_iter();
    let keys = relations.flat_map(|(rows, layered)| {
        rows.iter().map(move |RelationRow { nodemapid, relaid, .. }| {
            (
                nodemapid,
                RowKey::Relation { nodemapid: nodemapid.clone(), relaid: relaid.clone(), layered },
            )
        })
    });
    for (map, row) in
        keys.chain(definitions.finally.iter().map(|row| (&row.nodemapid, finally_key(row))))
    {
        if !index.maps.contains_key(map.trim()) {
            let hint = suggestion(map, index.maps.keys().copied(), &faults);
            faults.push(Fault { row, cause: format!("its map is not in bt_nodemap{hint}") });
        }
    }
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

/// Each suggestion reads all known ids, so a map with thousands of faults gets only the first.
pub(super) fn suggestion<'a>(
    id: &str,
    known: impl Iterator<Item = &'a str>,
    faults: &[Fault],
) -> String {
    if faults.len() < 20 { did_you_mean(id, known) } else { String::new() }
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

struct Index<'a> {
    maps: FxHashMap<&'a str, &'a MapRow>,
    nodes: FxHashMap<&'a str, &'a NodeRow>,
    nodes_by_name: Groups<'a, NodeRow>,
    tree: Groups<'a, RelationRow>,
    layers: Groups<'a, RelationRow>,
    finally: Groups<'a, FinallyRow>,
}

impl<'a> Index<'a> {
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
            plan: Plan { format: rowcall_store::Format::PLAN.version, ..Plan::default() },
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
        Ok(compiler.plan.linked(&document))
    }
}

/// A map with all its sub-maps, each counted wherever it is used.
#[derive(Clone, Copy, Default)]
struct Size {
    relations: usize,
    levels: usize,
}

struct Compiler<'a> {
    index: &'a Index<'a>,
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
        let mut size = if MapType::of(&row.kind).is_job() {
            self.add_job(&mut map)
        } else {
            self.add_relations(&mut map)
        };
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
            let cause = "its document says what runs, so delete its steps".to_owned();
            self.faults.push(Fault { row: RowKey::Map { nodemapid: map.id.clone() }, cause });
        }
        if let Some(job) = map.job.take() {
            job.add_relations(map, &mut self.plan.nodes);
            map.job = Some(job);
        }
        Size { relations: map.relations.len(), levels: 1 }
    }

    fn add_relations(&mut self, map: &mut Map) -> Size {
        let Index { tree, layers, finally, .. } = self.index;
        let (own, other) = if map.layered { (layers, tree) } else { (tree, layers) };
        let mut rows = own.get(&*map.id).cloned().unwrap_or_default();
        if rows.is_empty() {
            let mut judge =
                Judge { row: RowKey::Map { nodemapid: map.id.clone() }, faults: &mut self.faults };
            if other.contains_key(&*map.id) {
                let (table, kind) = if map.layered { ("tree", 0) } else { ("layer", 1) };
                judge.fault(format!(
                    "its steps are in bt_{table}nodemaprela; set its type to {kind}"
                ));
            } else if !finally.contains_key(&*map.id) {
                judge.fault("it has no steps; give it something to run".to_owned());
            }
        }
        rows.sort_by_key(|row| row.relaid.trim());
        let mut size = Size { relations: rows.len(), levels: 1 };
        for row in &rows {
            let (mut relation, is_map) =
                rows::relation(row, &mut order::judge(map, row, &mut self.faults));
            let source = row.sourceid.trim();
            let body = if is_map { self.sub_map(source, &mut size) } else { self.node(source) };
            relation.body = order::judge(map, row, &mut self.faults).value(body);
            map.relations.push(relation);
        }
        order::connect(map, &rows, &mut self.faults);
        size
    }

    fn sub_map(&mut self, id: &str, outer: &mut Size) -> Result<Body, String> {
        let Some(row) = self.index.maps.get(id) else {
            let hint = suggestion(id, self.index.maps.keys().copied(), &self.faults);
            return Err(format!("there is no map {}{hint}", quoted(id)));
        };
        if MapType::of(&row.kind).is_job() {
            return Err(format!(
                "{} is job XML, which runs only as an event's own map",
                quoted(id)
            ));
        }
        if let Some(first) = self.nesting.iter().position(|outer| *outer == id) {
            let cycle = self.nesting[first..].join(" → ");
            return Err(format!(
                "a map contains itself, in the cycle {cycle} → {id}; remove one sub-map"
            ));
        }
        let levels = self.maps.get(id).map_or(1, |(_, size)| size.levels);
        if self.nesting.len() + levels > limits::NESTING {
            return Err(format!(
                "maps are nested deeper than the limit of {} levels",
                limits::NESTING
            ));
        }
        let (position, size) = self.add_map(row);
        outer.relations = outer.relations.saturating_add(size.relations).min(limits::RELATIONS + 1);
        outer.levels = outer.levels.max(size.levels + 1);
        Ok(Body::Map(position))
    }

    fn node(&mut self, id: &str) -> Result<Body, String> {
        let Some(row) = self.index.nodes.get(id) else {
            let hint = suggestion(id, self.index.nodes.keys().copied(), &self.faults);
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
            let mut judge = Judge { row: finally_key(row), faults: &mut self.faults };
            let order =
                columns::integer("ordercode", &row.ordercode, i32::MIN.into()..=i32::MAX.into());
            let order = judge.value(order).unwrap_or(0);
            if relations.iter().any(|(other, _)| *other == order) {
                judge.fault("another finally node has this ordercode too".to_owned());
            }
            let key = format!("{}/{order}", path::FINALLY).into();
            relations
                .push((order, Relation { key, body: judge.value(body), ..Relation::default() }));
        }
        relations.sort_by_key(|(order, _)| *order);
        map.relations.extend(relations.into_iter().map(|(_, relation)| relation));
    }

    fn finally_node(&mut self, id_or_name: &str) -> Result<Body, String> {
        let named = self.index.nodes_by_name.get(id_or_name);
        let mut named = named
            .filter(|_| !self.index.nodes.contains_key(id_or_name))
            .cloned()
            .unwrap_or_default();
        // A map file's own nodes have a / in their ids. Applying one must not break other maps.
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
