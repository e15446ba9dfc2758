//! Telling whether a map, node, lock, calendar, schedule or trigger has changed, however its rows are spelt.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rowcall_common::Text;
use rowcall_common::definitions::{Definitions, DraftRow, ScheduleRow, TriggerRow};
use rowcall_common::text::quoted;

use super::Exporter;
use super::columns::{NODE, SCHEDULE, TRIGGER, canonical_node, pairs};

/// Something that a file defines and replaces as a whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Map(Text),
    Calendar(Text),
    Schedule(Text),
    Trigger(Text),
    Node(Text),
    Lock(Text),
}

impl Item {
    fn noun_and_id(&self) -> (&'static str, &Text) {
        match self {
            Self::Map(id) => ("map", id),
            Self::Calendar(id) => ("calendar", id),
            Self::Schedule(id) => ("schedule", id),
            Self::Trigger(id) => ("trigger", id),
            Self::Node(id) => ("node", id),
            Self::Lock(id) => ("lock", id),
        }
    }

    pub(super) fn draft_row(&self, fingerprint: &Text) -> DraftRow {
        let (sort, id) = self.noun_and_id();
        DraftRow { sort: sort.into(), id: id.clone(), fingerprint: fingerprint.clone() }
    }

    pub(super) fn all_in(definitions: &Definitions) -> BTreeSet<Self> {
        let Definitions { maps, days, schedules, triggers, nodes, .. } = definitions;
        (maps.iter().map(|row| Self::Map(row.nodemapid.clone())))
            .chain(days.iter().map(|row| Self::Calendar(row.calendar.trim().into())))
            .chain(schedules.iter().map(|row| Self::Schedule(row.scheduleid.clone())))
            .chain(triggers.iter().map(|row| Self::Trigger(row.triggerid.clone())))
            .chain(nodes.iter().map(|row| Self::Node(row.nodeid.clone())))
            .chain(definitions.locks.iter().map(|row| Self::Lock(row.lockid.clone())))
            .collect()
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sort, id) = self.noun_and_id();
        write!(f, "{sort} {}", quoted(id))
    }
}

pub(super) type Fingerprints = BTreeMap<Item, Text>;

/// A hash of each item as `export` would write it. A map's hash covers the nodes that it uses.
/// The rows must be sorted.
pub(super) fn fingerprints(definitions: &Definitions) -> Fingerprints {
    let exporter = Exporter::new(definitions);
    let Definitions { maps, days, schedules, triggers, nodes, .. } = definitions;
    let calendars: BTreeSet<_> = days.iter().map(|row| row.calendar.trim()).collect();
    let calendars =
        calendars.into_iter().map(|id| (Item::Calendar(id.into()), exporter.calendar_alone(id)));
    let maps = maps.iter().map(|row| (Item::Map(row.nodemapid.clone()), exporter.map_alone(row)));
    let nodes = nodes
        .iter()
        .map(|row| (Item::Node(row.nodeid.clone()), pairs(NODE, &canonical_node(row)).join("\n")));
    let schedules = schedules.iter().map(|row| {
        // Switching a schedule is no edit, and applying a file does not undo it.
        let unswitched = ScheduleRow { enabled: Text::default(), ..row.clone() };
        (Item::Schedule(row.scheduleid.clone()), pairs(SCHEDULE, &unswitched).join("\n"))
    });
    let triggers = triggers.iter().map(|row| {
        let unswitched = TriggerRow { enabled: Text::default(), ..row.clone() };
        (Item::Trigger(row.triggerid.clone()), pairs(TRIGGER, &unswitched).join("\n"))
    });
    let locks = definitions.locks.iter();
    let locks = locks.map(|row| (Item::Lock(row.lockid.clone()), row.holders.trim().to_owned()));
    (maps.chain(calendars).chain(schedules).chain(triggers).chain(nodes).chain(locks))
        .map(|(item, text)| (item, blake3::hash(text.as_bytes()).to_hex().as_str().into()))
        .collect()
}

/// The first item of `given` that differs between two readings of the tables.
pub fn changed_between(
    earlier: &Definitions,
    later: &Definitions,
    given: &Definitions,
) -> Option<Item> {
    let (earlier, later) = (fingerprints(earlier), fingerprints(later));
    Item::all_in(given).into_iter().find(|item| earlier.get(item) != later.get(item))
}
