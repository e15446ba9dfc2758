//! From TOML to rows. The tree is walked by hand so that one pass finds every fault.

mod schedules;

use std::collections::HashMap;
use std::ops::Range;

use rowcall_common::Text;
use rowcall_common::definitions::{
    FinallyRow, LockRow, MapRow, MapType, NodeRow, RelationRow, RowKey,
};
use rowcall_common::text::{did_you_mean, quoted};
use toml::de::{DeTable, DeValue};

use super::columns::{self, Column, LAYER, MAP, NODE, TREE, Value, ValueType, expected};
use super::{MAP_FILE_KEYS, MapFiles, Origin, own_finally_id, own_node_id};
use crate::{Document, FileError};

pub(super) fn read(document: &Document, files: &mut MapFiles) -> Vec<FileError> {
    let root = match DeTable::parse(&document.text) {
        Ok(root) => root.into_inner(),
        Err(error) => return vec![document.toml_fault(&error)],
    };
    let mut reader = MapFileReader {
        line_ends: document.text.match_indices('\n').map(|(at, _)| at).collect(),
        nodes: files.definitions.nodes.iter().map(|it| (it.nodeid.clone(), it.clone())).collect(),
        faults: Vec::new(),
        document,
        files,
    };
    reader.file(&root);
    reader.faults
}

struct MapFileReader<'a> {
    document: &'a Document,
    line_ends: Vec<usize>,
    files: &'a mut MapFiles,
    /// Every node so far, since several steps may define the same one.
    nodes: HashMap<Text, NodeRow>,
    faults: Vec<FileError>,
}

fn keys<R>(columns: &[Column<R>]) -> impl Iterator<Item = &'static str> {
    columns.iter().map(|column| column.key)
}

impl MapFileReader<'_> {
    fn origin(&self, at: Range<usize>, subject: String) -> Origin {
        let line = 1 + self.line_ends.partition_point(|end| *end < at.start);
        Origin { file: self.document.file.clone(), line, subject }
    }

    fn fault(&mut self, owner: &Origin, at: Range<usize>, cause: &str) {
        self.faults.push(self.origin(at, owner.subject.clone()).fault(cause));
    }

    fn file(&mut self, root: &DeTable) {
        let is_about_maps =
            |key: &str| MAP_FILE_KEYS.contains(&key) || !did_you_mean(key, ["maps"]).is_empty();
        if !root.keys().any(|key| is_about_maps(key.get_ref())) {
            let cause = "it is no map file, which begins with [maps.NAME.steps]; settings and task \
                         definitions are not applied, but read by each process when it starts";
            return self.faults.push(self.document.fault(None, cause));
        }
        let top = self.origin(0..0, "at the top level".to_owned());
        self.refuse_other_keys(&top, root, MAP_FILE_KEYS);
        let count = self.section(&top, root, "schedule", Self::schedule)
            + self.section(&top, root, "trigger", Self::trigger)
            + self.section(&top, root, "calendar", Self::calendar)
            + self.locks(&top, root)
            + self.section(&top, root, "map", Self::map);
        if self.faults.is_empty() && count == 0 {
            let cause = "it holds no map; begin one with [maps.NAME.steps]";
            self.faults.push(self.document.fault(None, cause));
        }
    }

    /// Reads each `[NOUNs.NAME]` table with `read`, and returns how many there are.
    fn section(
        &mut self,
        top: &Origin,
        root: &DeTable,
        noun: &str,
        read: fn(&mut Self, Text, &DeTable, &Origin),
    ) -> usize {
        let (key, example) = (format!("{noun}s"), format!("[{noun}s.NAME]"));
        let all = root.get(key.as_str()).and_then(|it| self.table(top, it, &example));
        for (id, value) in all.into_iter().flatten() {
            let origin = self.origin(id.span(), format!("{noun} {}", quoted(id.get_ref())));
            match (columns::check_id(id.get_ref()), self.table(&origin, value, &example)) {
                (Ok(id), Some(table)) => read(self, id, table, &origin),
                (Err(cause), _) => self.faults.push(origin.fault(&cause)),
                (_, None) => {}
            }
        }
        all.map_or(0, DeTable::len)
    }

    /// Reads the table `[locks]`, and returns how many it names.
    fn locks(&mut self, top: &Origin, root: &DeTable) -> usize {
        let all =
            root.get("locks").and_then(|it| self.table(top, it, "[locks], with NAME = HOLDERS"));
        for (id, value) in all.into_iter().flatten() {
            let origin = self.origin(id.span(), format!("lock {}", quoted(id.get_ref())));
            let holders = ValueType::Integer.read(value, &self.document.text);
            match columns::check_id(id.get_ref())
                .and_then(|lockid| Ok(LockRow { lockid, holders: holders? }))
            {
                Ok(row) if self.define(RowKey::Lock { lockid: row.lockid.clone() }, &origin) => {
                    self.files.definitions.locks.push(row);
                }
                Ok(_) => {}
                Err(cause) => self.faults.push(origin.fault(&cause)),
            }
        }
        all.map_or(0, DeTable::len)
    }

    fn map(&mut self, nodemapid: Text, table: &DeTable, origin: &Origin) {
        if !self.define(RowKey::Map { nodemapid: nodemapid.clone() }, origin) {
            return;
        }
        let known: Vec<_> = keys(MAP).chain(["steps", "finally"]).collect();
        self.refuse_other_keys(origin, table, &known);
        let mut row = MapRow { nodemapid, ..self.row(origin, table, MAP) };
        let steps = table.get("steps").and_then(|it| self.table(origin, it, "[maps.NAME.steps]"));
        let steps = || steps.into_iter().flatten();
        let has_layer = |step: &Value| step.get_ref().get("layer").is_some();
        if !table.contains_key("type") && steps().any(|(_, step)| has_layer(step)) {
            row.kind = MapType::Layers.column();
        }
        for (id, step) in steps() {
            let origin = self.origin(id.span(), format!("step {}", quoted(id.get_ref())));
            match columns::check_id(id.get_ref()) {
                Ok(relaid) => self.step(&row, relaid, step, origin),
                Err(cause) => self.faults.push(origin.fault(&cause)),
            }
        }
        match table.get("finally").map(|finally| (finally, finally.get_ref())) {
            Some((_, DeValue::Array(entries))) => self.finally(&row.nodemapid, entries),
            Some((one, _)) => self.finally(&row.nodemapid, std::slice::from_ref(one)),
            None => {}
        }
        self.files.definitions.maps.push(row);
    }

    fn step(&mut self, map: &MapRow, relaid: Text, step: &Value, origin: Origin) {
        let empty = DeTable::new();
        let given = self.table(&origin, step, "a table such as { task = \"NAME\" }");
        let table = given.unwrap_or(&empty);
        let layered = MapType::of(&map.kind) == MapType::Layers;
        let nodemapid = map.nodemapid.clone();
        let key =
            RowKey::Relation { nodemapid: nodemapid.clone(), relaid: relaid.clone(), layered };
        if !self.define(key, &origin) {
            return;
        }
        let known: Vec<_> = keys(NODE).chain(keys(TREE)).chain(["layer", "map", "node"]).collect();
        self.refuse_other_keys(&origin, table, &known);
        if let Some(misplaced) = table.get(if layered { "after" } else { "layer" }) {
            let cause = "a map orders its steps either by 'after' or by 'layer', not by both";
            self.fault(&origin, misplaced.span(), cause);
        } else if layered && given.is_some() && !table.contains_key("layer") {
            self.faults.push(origin.fault("it needs a 'layer', as every step of a layer map does"));
        }
        let columns = if layered { LAYER } else { TREE };
        let mut row = RelationRow { nodemapid, relaid, ..self.row(&origin, table, columns) };
        if table.contains_key("map") {
            let why = "a step with 'map' runs that map, whose own steps take";
            self.refuse_node_keys(&origin, table, keys(NODE).chain(["node"]), why);
            row.kind = RelationRow::SUB_MAP.into();
            row.sourceid = self.cell(&origin, table, "map", ValueType::Id).unwrap_or_default();
        } else {
            row.kind = RelationRow::NODE.into();
            let own_id = own_node_id(&row.nodemapid, &row.relaid);
            if given.is_some() && !table.contains_key("task") && !table.contains_key("node") {
                self.faults.push(origin.fault("it needs a 'task' to run, or a 'map'"));
            }
            row.sourceid = self.node(&origin, table, own_id);
        }
        let definitions = &mut self.files.definitions;
        if layered { &mut definitions.layers } else { &mut definitions.tree }.push(row);
    }

    fn finally(&mut self, nodemapid: &Text, entries: &[Value]) {
        let mut order = 0_i64;
        for entry in entries {
            let origin = self.origin(entry.span(), format!("finally of map {}", quoted(nodemapid)));
            let mut named = DeTable::new();
            let table = entry.get_ref().as_table().unwrap_or_else(|| {
                named.insert(toml::Spanned::new(entry.span(), "task".into()), entry.clone());
                &named
            });
            let known: Vec<_> = keys(NODE).chain(["node", "order"]).collect();
            self.refuse_other_keys(&origin, table, &known);
            let given = self.cell(&origin, table, "order", ValueType::Integer);
            order = given.and_then(|it| it.parse().ok()).unwrap_or(order + 1);
            let ordercode = Text::from(order.to_string());
            let key =
                RowKey::Finally { nodemapid: nodemapid.clone(), ordercode: ordercode.clone() };
            if !table.contains_key("task") && !table.contains_key("node") {
                self.faults.push(origin.fault("it needs a 'task' to run"));
            } else if self.define(key, &origin) {
                let nodeid = self.node(&origin, table, own_finally_id(nodemapid, &ordercode));
                let row = FinallyRow { nodemapid: nodemapid.clone(), ordercode, nodeid };
                self.files.definitions.finally.push(row);
            }
        }
    }

    /// Adds the node that a step defines, if it defines one, and returns the id that it runs.
    fn node(&mut self, origin: &Origin, table: &DeTable, own_id: Text) -> Text {
        let named = self.cell(origin, table, "node", ValueType::Id);
        if let Some(id) = named.as_ref().filter(|_| !table.contains_key("task")) {
            let why = "'node' without 'task' refers to a node as it is; only its definition takes";
            self.refuse_node_keys(origin, table, keys(NODE), why);
            return id.clone();
        }
        let nodeid = named.unwrap_or(own_id);
        let row = NodeRow { nodeid: nodeid.clone(), ..self.row(origin, table, NODE) };
        let key = RowKey::Node { nodeid: nodeid.clone() };
        match (self.nodes.get(&nodeid), self.files.origins.get(&key)) {
            (Some(earlier), _) if *earlier == row => {}
            (_, Some(Origin { file, line, .. })) => {
                let (id, file) = (quoted(&nodeid), file.display());
                let cause = format!("node {id} is defined differently at {file}:{line}");
                self.faults.push(origin.fault(&cause));
            }
            _ => {
                self.files.origins.insert(key, origin.clone());
                self.nodes.insert(nodeid.clone(), row.clone());
                self.files.definitions.nodes.push(row);
            }
        }
        nodeid
    }

    /// Records where a row is defined. Returns false, with a fault, if it was defined before.
    fn define(&mut self, key: RowKey, origin: &Origin) -> bool {
        self.files.define(key, origin).map_err(|fault| self.faults.push(fault)).is_ok()
    }

    fn row<R: Default>(&mut self, owner: &Origin, table: &DeTable, columns: &[Column<R>]) -> R {
        let mut row = R::default();
        for column in columns {
            let cell = self.cell(owner, table, column.key, column.form);
            *(column.cell)(&mut row) = cell.unwrap_or_else(|| column.default.into());
        }
        row
    }

    fn cell(
        &mut self,
        owner: &Origin,
        table: &DeTable,
        key: &str,
        form: ValueType,
    ) -> Option<Text> {
        let value = table.get(key)?;
        form.read(value, &self.document.text)
            .map_err(|cause| self.fault(owner, value.span(), &format!("{key}: {cause}")))
            .ok()
    }

    fn table<'v, 'i>(
        &mut self,
        owner: &Origin,
        value: &'v Value<'i>,
        what: &str,
    ) -> Option<&'v DeTable<'i>> {
        let table = value.get_ref().as_table();
        if table.is_none() {
            self.fault(owner, value.span(), &expected(what, value));
        }
        table
    }

    fn refuse_other_keys(&mut self, owner: &Origin, table: &DeTable, known: &[&str]) {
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
        owner: &Origin,
        table: &DeTable,
        keys: impl Iterator<Item = &'static str>,
        why: &str,
    ) {
        for (key, value) in keys.filter_map(|key| Some((key, table.get(key)?))) {
            self.fault(owner, value.span(), &format!("{why} '{key}'"));
        }
    }
}
