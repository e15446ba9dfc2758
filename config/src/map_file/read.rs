//! From TOML to rows. The tree is walked by hand so that one pass finds every fault.

use std::collections::HashMap;
use std::ops::Range;

use rowcall_common::Text;
use rowcall_common::definitions::{FinallyRow, MapRow, MapType, NodeRow, RelationRow, RowKey};
use rowcall_common::text::{did_you_mean, quoted};
use toml::de::{DeTable, DeValue};

use super::columns::{self, Column, Form, LAYER, MAP, NODE, TREE, Value, expected};
use super::{MAP_FILE_KEYS, MapFiles, Place, own_finally_id, own_node_id};
use crate::{Document, FileError};

pub(super) fn read(document: &Document, files: &mut MapFiles) -> Vec<FileError> {
    let root = match DeTable::parse(&document.text) {
        Ok(root) => root.into_inner(),
        Err(error) => return vec![document.toml_fault(&error)],
    };
    let mut reader = Reader {
        line_ends: document.text.match_indices('\n').map(|(at, _)| at).collect(),
        nodes: files.definitions.nodes.iter().map(|it| (it.nodeid.clone(), it.clone())).collect(),
        faults: Vec::new(),
        document,
        files,
    };
    reader.file(&root);
    reader.faults
}

pub(super) struct Reader<'a> {
    pub document: &'a Document,
    line_ends: Vec<usize>,
    pub files: &'a mut MapFiles,
    /// Every node so far, since several steps may define the same one.
    nodes: HashMap<Text, NodeRow>,
    pub faults: Vec<FileError>,
}

pub(super) fn keys<R>(columns: &[Column<R>]) -> impl Iterator<Item = &'static str> {
    columns.iter().map(|column| column.key)
}

impl Reader<'_> {
    pub fn place(&self, at: Range<usize>, subject: String) -> Place {
        let line = 1 + self.line_ends.partition_point(|end| *end < at.start);
        Place { file: self.document.file.clone(), line, subject }
    }

    pub fn fault(&mut self, owner: &Place, at: Range<usize>, cause: &str) {
        self.faults.push(self.place(at, owner.subject.clone()).fault(cause));
    }

    fn file(&mut self, root: &DeTable) {
        let is_about_maps =
            |key: &str| MAP_FILE_KEYS.contains(&key) || !did_you_mean(key, ["maps"]).is_empty();
        if !root.keys().any(|key| is_about_maps(key.get_ref())) {
            let cause = "it is no map file, which begins with [maps.NAME.steps]; settings and task \
                         definitions are not applied, but read by each process when it starts";
            return self.faults.push(self.document.fault(None, cause));
        }
        let whole = self.place(0..0, "at the top level".to_owned());
        self.refuse_other_keys(&whole, root, MAP_FILE_KEYS);
        let has_timing = self.timing(&whole, root);
        let maps = root.get("maps").and_then(|maps| self.table(&whole, maps, "[maps.NAME]"));
        for (id, map) in maps.into_iter().flatten() {
            let place = self.place(id.span(), format!("map {}", quoted(id.get_ref())));
            match (columns::check_id(id.get_ref()), self.table(&place, map, "[maps.NAME]")) {
                (Ok(id), Some(table)) => self.map(id, table, place),
                (Err(cause), _) => self.faults.push(place.fault(&cause)),
                (_, None) => {}
            }
        }
        if self.faults.is_empty() && !has_timing && maps.is_none_or(DeTable::is_empty) {
            let cause = "it holds no map; begin one with [maps.NAME.steps]";
            self.faults.push(self.document.fault(None, cause));
        }
    }

    fn map(&mut self, nodemapid: Text, table: &DeTable, place: Place) {
        if !self.claim(RowKey::Map { nodemapid: nodemapid.clone() }, &place) {
            return;
        }
        let known: Vec<_> = keys(MAP).chain(["steps", "finally"]).collect();
        self.refuse_other_keys(&place, table, &known);
        let mut row = MapRow { nodemapid, ..self.row(&place, table, MAP) };
        let steps = table.get("steps").and_then(|it| self.table(&place, it, "[maps.NAME.steps]"));
        let steps = || steps.into_iter().flatten();
        let has_layer = |step: &Value| step.get_ref().get("layer").is_some();
        if !table.contains_key("type") && steps().any(|(_, step)| has_layer(step)) {
            row.kind = MapType::Layers.column();
        }
        for (id, step) in steps() {
            let place = self.place(id.span(), format!("step {}", quoted(id.get_ref())));
            match columns::check_id(id.get_ref()) {
                Ok(relaid) => self.step(&row, relaid, step, place),
                Err(cause) => self.faults.push(place.fault(&cause)),
            }
        }
        match table.get("finally").map(|finally| (finally, finally.get_ref())) {
            Some((_, DeValue::Array(entries))) => self.finally(&row.nodemapid, entries),
            Some((one, _)) => self.finally(&row.nodemapid, std::slice::from_ref(one)),
            None => {}
        }
        self.files.definitions.maps.push(row);
    }

    fn step(&mut self, map: &MapRow, relaid: Text, step: &Value, place: Place) {
        let empty = DeTable::new();
        let given = self.table(&place, step, "a table such as { task = \"NAME\" }");
        let table = given.unwrap_or(&empty);
        let layered = MapType::of(&map.kind) == MapType::Layers;
        let nodemapid = map.nodemapid.clone();
        let key =
            RowKey::Relation { nodemapid: nodemapid.clone(), relaid: relaid.clone(), layered };
        if !self.claim(key, &place) {
            return;
        }
        let known: Vec<_> = keys(NODE).chain(keys(TREE)).chain(["layer", "map", "node"]).collect();
        self.refuse_other_keys(&place, table, &known);
        if let Some(misplaced) = table.get(if layered { "after" } else { "layer" }) {
            let cause = "a map orders its steps either by 'after' or by 'layer', not by both";
            self.fault(&place, misplaced.span(), cause);
        } else if layered && given.is_some() && !table.contains_key("layer") {
            self.faults.push(place.fault("it needs a 'layer', as every step of a layer map does"));
        }
        let columns = if layered { LAYER } else { TREE };
        let mut row = RelationRow { nodemapid, relaid, ..self.row(&place, table, columns) };
        if table.contains_key("map") {
            let why = "a step with 'map' runs that map, whose own steps take";
            self.refuse_node_keys(&place, table, keys(NODE).chain(["node"]), why);
            row.kind = RelationRow::SUB_MAP.into();
            row.sourceid = self.cell(&place, table, "map", Form::Id).unwrap_or_default();
        } else {
            row.kind = RelationRow::NODE.into();
            let own_id = own_node_id(&row.nodemapid, &row.relaid);
            if given.is_some() && !table.contains_key("task") && !table.contains_key("node") {
                self.faults.push(place.fault("it needs a 'task' to run, or a 'map'"));
            }
            row.sourceid = self.node(&place, table, own_id);
        }
        let definitions = &mut self.files.definitions;
        if layered { &mut definitions.layers } else { &mut definitions.tree }.push(row);
    }

    fn finally(&mut self, nodemapid: &Text, entries: &[Value]) {
        let mut order = 0_i64;
        for entry in entries {
            let place = self.place(entry.span(), format!("finally of map {}", quoted(nodemapid)));
            let mut named = DeTable::new();
            let table = entry.get_ref().as_table().unwrap_or_else(|| {
                named.insert(toml::Spanned::new(entry.span(), "task".into()), entry.clone());
                &named
            });
            let known: Vec<_> = keys(NODE).chain(["node", "order"]).collect();
            self.refuse_other_keys(&place, table, &known);
            let given = self.cell(&place, table, "order", Form::Whole);
            order = given.and_then(|it| it.parse().ok()).unwrap_or(order + 1);
            let ordercode = Text::from(order.to_string());
            let key =
                RowKey::Finally { nodemapid: nodemapid.clone(), ordercode: ordercode.clone() };
            if !table.contains_key("task") && !table.contains_key("node") {
                self.faults.push(place.fault("it needs a 'task' to run"));
            } else if self.claim(key, &place) {
                let nodeid = self.node(&place, table, own_finally_id(nodemapid, &ordercode));
                let row = FinallyRow { nodemapid: nodemapid.clone(), ordercode, nodeid };
                self.files.definitions.finally.push(row);
            }
        }
    }

    /// Adds the node that a step defines, if it defines one, and returns the id that it runs.
    fn node(&mut self, place: &Place, table: &DeTable, own_id: Text) -> Text {
        let named = self.cell(place, table, "node", Form::Id);
        if let Some(id) = named.as_ref().filter(|_| !table.contains_key("task")) {
            let why = "'node' without 'task' refers to a node as it is; only its definition takes";
            self.refuse_node_keys(place, table, keys(NODE), why);
            return id.clone();
        }
        let nodeid = named.unwrap_or(own_id);
        let row = NodeRow { nodeid: nodeid.clone(), ..self.row(place, table, NODE) };
        let key = RowKey::Node { nodeid: nodeid.clone() };
        match (self.nodes.get(&nodeid), self.files.places.get(&key)) {
            (Some(earlier), _) if *earlier == row => {}
            (_, Some(Place { file, line, .. })) => {
                let (id, file) = (quoted(&nodeid), file.display());
                let cause = format!("node {id} is defined differently at {file}:{line}");
                self.faults.push(place.fault(&cause));
            }
            _ => {
                self.files.places.insert(key, place.clone());
                self.nodes.insert(nodeid.clone(), row.clone());
                self.files.definitions.nodes.push(row);
            }
        }
        nodeid
    }

    /// Notes where a row is defined, unless it already is elsewhere.
    pub fn claim(&mut self, key: RowKey, place: &Place) -> bool {
        self.files.claim(key, place).map_err(|fault| self.faults.push(fault)).is_ok()
    }

    pub fn row<R: Default>(&mut self, owner: &Place, table: &DeTable, columns: &[Column<R>]) -> R {
        let mut row = R::default();
        for column in columns {
            let cell = self.cell(owner, table, column.key, column.form);
            *(column.cell)(&mut row) = cell.unwrap_or_else(|| column.default.into());
        }
        row
    }

    pub fn cell(&mut self, owner: &Place, table: &DeTable, key: &str, form: Form) -> Option<Text> {
        let value = table.get(key)?;
        form.read(value, &self.document.text)
            .map_err(|cause| self.fault(owner, value.span(), &format!("{key}: {cause}")))
            .ok()
    }

    pub fn table<'v, 'i>(
        &mut self,
        owner: &Place,
        value: &'v Value<'i>,
        what: &str,
    ) -> Option<&'v DeTable<'i>> {
        let table = value.get_ref().as_table();
        if table.is_none() {
            self.fault(owner, value.span(), &expected(what, value));
        }
        table
    }

    pub fn refuse_other_keys(&mut self, owner: &Place, table: &DeTable, known: &[&str]) {
        for key in table.keys().filter(|key| !known.contains(&key.get_ref().as_ref())) {
            let help = match did_you_mean(key.get_ref(), known) {
                none if none.is_empty() => format!("; known here: {}", known.join(", ")),
                suggestion => suggestion,
            };
            self.fault(owner, key.span(), &format!("unknown key {}{help}", quoted(key.get_ref())));
        }
    }

    fn refuse_node_keys(
        &mut self,
        owner: &Place,
        table: &DeTable,
        keys: impl Iterator<Item = &'static str>,
        why: &str,
    ) {
        for (key, value) in keys.filter_map(|key| Some((key, table.get(key)?))) {
            self.fault(owner, value.span(), &format!("{why} '{key}'"));
        }
    }
}
