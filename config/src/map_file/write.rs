//! From rows to TOML.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::fmt::Write;

use rowcall_common::Text;
use rowcall_common::definitions::{
    DayRow, Definitions, FinallyRow, LockRow, MapRow, MapType, NodeRow, RelationRow, ScheduleRow,
    TriggerRow,
};
use rowcall_common::template::Template;
use toml_writer::ToTomlKey;

use super::calendars::{DAY_LISTS, WEEKEND, weekday};
use super::columns::{
    LAYER, MAP, NODE, SCHEDULE, TREE, TRIGGER, canonical_node, ids, pairs, string,
};
use super::references::NodeIndex;
use super::{own_finally_id, own_node_id};

/// Writes stored maps as files. It indexes all rows once, so each export is quick.
pub struct Exporter<'a> {
    maps: BTreeMap<&'a str, &'a MapRow>,
    tree: Groups<'a, RelationRow>,
    layers: Groups<'a, RelationRow>,
    finally: Groups<'a, FinallyRow>,
    schedules: Groups<'a, ScheduleRow>,
    triggers: Groups<'a, TriggerRow>,
    days: Groups<'a, DayRow>,
    locks: &'a [LockRow],
    nodes: NodeIndex<'a>,
}

struct Groups<'a, R>(BTreeMap<&'a str, Vec<&'a R>>);

impl<'a, R> Groups<'a, R> {
    fn by(rows: &'a [R], key: impl Fn(&R) -> &str) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        rows.iter().for_each(|row| groups.entry(key(row).trim()).or_default().push(row));
        Self(groups)
    }

    fn get(&self, key: &str) -> &[&'a R] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Exporter<'a> {
    pub fn new(definitions: &'a Definitions) -> Self {
        Self {
            maps: definitions.maps.iter().map(|it| (&*it.nodemapid, it)).collect(),
            tree: Groups::by(&definitions.tree, |row| &row.nodemapid),
            layers: Groups::by(&definitions.layers, |row| &row.nodemapid),
            finally: Groups::by(&definitions.finally, |row| &row.nodemapid),
            schedules: Groups::by(&definitions.schedules, |row| &row.nodemapid),
            triggers: Groups::by(&definitions.triggers, |row| &row.nodemapid),
            days: Groups::by(&definitions.days, |row| &row.calendar),
            locks: &definitions.locks,
            nodes: NodeIndex::of(definitions),
        }
    }

    pub fn row(&self, nodemapid: &str) -> Option<&'a MapRow> {
        self.maps.get(nodemapid).copied()
    }

    /// A file of this map, its sub-maps, locks, schedules and triggers. Faulty rows are written as they are, so
    /// that they can be mended in the file.
    pub fn file(&self, root: &MapRow) -> String {
        let mut writer = self.writer();
        let (mut pending, mut seen) = (vec![root], HashSet::from([root.nodemapid.as_str()]));
        let mut locks = HashSet::new();
        while let Some(map) = pending.pop() {
            let steps = self.steps(map);
            locks.extend(
                steps.iter().map(|it| &it.locks).chain([&map.locks]).flat_map(|it| ids(it)),
            );
            writer.map(map, steps, self.finally.get(&map.nodemapid).to_vec());
            let sub_maps = steps.iter().filter(|step| step.is_sub_map());
            let sub_maps = sub_maps.map(|step| step.sourceid.trim()).filter(|id| seen.insert(id));
            pending.extend(sub_maps.filter_map(|id| self.row(id)));
        }
        write_locks(self.locks, &locks, &mut writer.text);
        write_triggers(self.triggers.get(&root.nodemapid), &mut writer.text);
        write_schedules(self.schedules.get(&root.nodemapid), &self.days, &mut writer.text);
        writer.text.trim_start().to_owned()
    }

    /// The text of one map without its sub-maps and schedules.
    pub(super) fn map_alone(&self, map: &MapRow) -> String {
        let mut writer = self.writer();
        writer.map(map, self.steps(map), self.finally.get(&map.nodemapid).to_vec());
        writer.text + &map.document
    }

    /// The text of a calendar.
    pub(super) fn calendar_alone(&self, calendar: &str) -> String {
        let user = ScheduleRow { calendar: calendar.into(), ..ScheduleRow::default() };
        let mut text = String::new();
        write_schedules(&[&user], &self.days, &mut text);
        text
    }

    fn steps(&self, map: &MapRow) -> &[&'a RelationRow] {
        if MapType::of(&map.kind) == MapType::Layers { &self.layers } else { &self.tree }
            .get(&map.nodemapid)
    }

    fn writer(&self) -> MapWriter<'_> {
        MapWriter { nodes: &self.nodes, defined: HashSet::new(), text: String::new() }
    }
}

/// Puts each step after its parents, as a person would write them. Those in a cycle come last.
fn in_running_order<'a>(steps: &[&'a RelationRow], layered: bool) -> Vec<&'a RelationRow> {
    let mut ordered = steps.to_vec();
    if layered {
        ordered.sort_by_key(|step| step.after.trim().parse().unwrap_or(0_i64));
        return ordered;
    }
    let mut children = BTreeMap::<_, Vec<_>>::new();
    let mut waits = BTreeMap::new();
    for step in steps {
        waits.insert(step.relaid.trim(), ids(&step.after).count());
        ids(&step.after).for_each(|id| children.entry(id).or_default().push(step.relaid.trim()));
    }
    let mut free: VecDeque<_> = waits.iter().filter(|it| *it.1 == 0).map(|it| *it.0).collect();
    let mut positions = BTreeMap::new();
    while let Some(id) = free.pop_front() {
        positions.insert(id, positions.len());
        for child in children.remove(id).unwrap_or_default() {
            let left = waits.entry(child).and_modify(|left| *left = left.saturating_sub(1));
            free.extend((*left.or_default() == 0).then_some(child));
        }
    }
    ordered.sort_by_key(|step| positions.get(step.relaid.trim()).unwrap_or(&usize::MAX));
    ordered
}

struct MapWriter<'a> {
    nodes: &'a NodeIndex<'a>,
    /// The nodes that the text defines so far. Later steps only refer to them.
    defined: HashSet<&'a str>,
    text: String,
}

impl<'a> MapWriter<'a> {
    fn map(&mut self, map: &MapRow, steps: &[&RelationRow], mut finally: Vec<&FinallyRow>) {
        let mut settings = pairs(MAP, map);
        if !finally.is_empty() {
            finally.sort_by_key(|row| row.ordercode.trim().parse::<i64>().ok());
            let mut last = 0;
            let entries: Vec<_> =
                finally.iter().map(|it| self.finally(map, it, &mut last)).collect();
            settings.push(format!("finally = [{}]", entries.join(", ")));
        }
        let table = format!("maps.{}", map.nodemapid.as_str().to_toml_key());
        if !settings.is_empty() {
            let _ = writeln!(self.text, "\n[{table}]\n{}", settings.join("\n"));
        }
        let _ = writeln!(self.text, "\n[{table}.steps]");
        let layered = MapType::of(&map.kind) == MapType::Layers;
        for step in in_running_order(steps, layered) {
            let (relaid, source) = (step.relaid.trim(), step.sourceid.trim());
            let mut keys = if step.is_sub_map() {
                vec![format!("map = {}", string(source))]
            } else {
                self.node(self.nodes.by_id(source), source, &own_node_id(&map.nodemapid, relaid))
            };
            keys.extend(pairs(if layered { LAYER } else { TREE }, step));
            if layered && step.after.trim().is_empty() {
                keys.push("layer = 0".to_owned());
            }
            let _ = writeln!(self.text, "{} = {{ {} }}", relaid.to_toml_key(), keys.join(", "));
        }
    }

    fn finally(&mut self, map: &MapRow, row: &FinallyRow, last_order: &mut i64) -> String {
        let order = row.ordercode.trim();
        let node = self.nodes.of_finally(&row.nodeid);
        let mut keys = self.node(node, row.nodeid.trim(), &own_finally_id(&map.nodemapid, order));
        match order.parse::<i64>() {
            Ok(number) if std::mem::replace(last_order, number) == number.saturating_sub(1) => {}
            Ok(number) => keys.push(format!("order = {number}")),
            Err(_) => keys.push(format!("order = {}", string(order))),
        }
        match keys.as_slice() {
            [only] if only.starts_with("task = ") => only["task = ".len()..].to_owned(),
            _ => format!("{{ {} }}", keys.join(", ")),
        }
    }

    /// The keys by which a step runs this node.
    fn node(&mut self, node: Option<&'a NodeRow>, reference: &str, own_id: &str) -> Vec<String> {
        let id = node.map_or(reference, |node| &node.nodeid);
        let first_use = node.filter(|node| self.defined.insert(&node.nodeid));
        let mut keys = first_use.map(|node| pairs(NODE, &canonical_node(node))).unwrap_or_default();
        if first_use.is_none() || id != own_id {
            keys.push(format!("node = {}", string(id)));
        }
        keys
    }
}

/// Writes the numbers of holders of the locks that some maps may take.
fn write_locks(rows: &[LockRow], taken: &HashSet<&str>, text: &mut String) {
    let templates: Vec<_> = taken.iter().map(|it| Template::new(it)).collect();
    let may_be_taken = |row: &&LockRow| {
        templates.iter().any(|it| match it.first_name() {
            Some(_) => row.lockid.starts_with(it.prefix()),
            None => row.lockid == it.prefix(),
        })
    };
    for (index, row) in rows.iter().filter(may_be_taken).enumerate() {
        let holders =
            row.holders.trim().parse::<i64>().map_or(string(&row.holders), |it| it.to_string());
        let head = if index == 0 { "\n[locks]\n" } else { "" };
        let _ = writeln!(text, "{head}{} = {holders}", row.lockid.as_str().to_toml_key());
    }
}

/// A file leaves the default out, so that applying it keeps what an operator switches.
fn unless_enabled(enabled: &Text) -> Text {
    if enabled.trim() == "1" { Text::default() } else { enabled.clone() }
}

fn write_triggers(triggers: &[&TriggerRow], text: &mut String) {
    for &row in triggers {
        let enabled = unless_enabled(&row.enabled);
        let settings = pairs(TRIGGER, &TriggerRow { enabled, ..row.clone() }).join("\n");
        let _ = writeln!(text, "\n[triggers.{}]\n{settings}", row.triggerid.as_str().to_toml_key());
    }
}

/// Writes the schedules of a map, and their calendars.
fn write_schedules(schedules: &[&ScheduleRow], days: &Groups<'_, DayRow>, text: &mut String) {
    let mut calendars = BTreeSet::new();
    for &row in schedules {
        let enabled = unless_enabled(&row.enabled);
        let settings = pairs(SCHEDULE, &ScheduleRow { enabled, ..row.clone() }).join("\n");
        let _ =
            writeln!(text, "\n[schedules.{}]\n{settings}", row.scheduleid.as_str().to_toml_key());
        calendars.insert(row.calendar.trim());
    }
    for calendar in calendars {
        let rows = days.get(calendar).iter().copied();
        let (weekdays, dates): (Vec<_>, Vec<_>) = rows.partition(|row| weekday(&row.day).is_some());
        if weekdays.is_empty() && dates.is_empty() {
            continue;
        }
        let works = |row: &DayRow| row.working.trim() == "1";
        let named = |working| {
            let rows = weekdays.iter().filter(move |row| works(row) == working);
            rows.filter_map(|row| weekday(&row.day))
        };
        let mut resting: Vec<_> = named(false).collect();
        if resting.is_empty() {
            resting.extend(WEEKEND.iter().filter(|day| !named(true).any(|it| it == **day)));
        }
        let resting: Vec<_> = resting.iter().map(|day| string(&day.to_lowercase())).collect();
        let table = format!("calendars.{}", calendar.to_toml_key());
        let _ = writeln!(text, "\n[{table}]\nrest_days = [{}]", resting.join(", "));
        for (key, working) in DAY_LISTS {
            let mut listed = dates.iter().filter(|row| works(row) == (working == "1")).peekable();
            if listed.peek().is_some() {
                let _ = writeln!(text, "\n[{table}.{key}]");
            }
            for row in listed {
                let day = row.day.as_str().to_toml_key();
                let _ = writeln!(text, "{day} = {}", string(&row.description));
            }
        }
    }
}
