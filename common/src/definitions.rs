//! The rows that define maps, locks, schedules, triggers and calendars, as users wrote them.
//!
//! Every column is text and NULL is the empty text, because SQLite lets any column hold anything.
//! Only the controller validates them.

use crate::Text;

/// What a map is made of. The values are those of the column `bt_nodemap.type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapType {
    Tree = 0,
    Layers = 1,
    Jsl = 2,
    Xjcl = 3,
}

impl MapType {
    /// Reads the column. An empty or invalid value counts as a tree; the controller reports the latter.
    pub fn of(column: &str) -> Self {
        let types = [Self::Layers, Self::Jsl, Self::Xjcl];
        types.into_iter().find(|it| column.trim().parse() == Ok(*it as i64)).unwrap_or(Self::Tree)
    }

    /// The value of the column.
    pub fn column(self) -> Text {
        (self as u8).to_string().into()
    }

    /// Whether the map is a job XML document.
    pub fn is_job(self) -> bool {
        matches!(self, Self::Jsl | Self::Xjcl)
    }
}

/// A row of `bt_nodemap`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MapRow {
    pub nodemapid: Text,
    pub name: Text,
    pub params: Text,
    /// The column `type`, which [`MapType::of`] reads.
    pub kind: Text,
    pub maxparallel: Text,
    pub timeout: Text,
    pub deadline: Text,
    /// The XML of a job.
    pub document: Text,
    pub unique_by: Text,
    pub locks: Text,
    pub due: Text,
}

/// A row of `bt_nodes`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRow {
    pub nodeid: Text,
    pub name: Text,
    pub alias: Text,
    pub params: Text,
    pub weight: Text,
    pub rerun: Text,
    pub maxattempts: Text,
    pub retrydelay: Text,
    pub timeout: Text,
    pub maxparallel: Text,
    pub once: Text,
    pub pool: Text,
}

/// A row of `bt_treenodemaprela` or `bt_layernodemaprela`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RelationRow {
    pub nodemapid: Text,
    pub relaid: Text,
    /// The column `parentids` in a tree, and `layer` in a layer map.
    pub after: Text,
    /// The column `type`: 0 for a node, 1 for a sub-map.
    pub kind: Text,
    pub sourceid: Text,
    pub splitby: Text,
    pub runif: Text,
    pub run_when: Text,
    pub with_params: Text,
    pub locks: Text,
}

impl RelationRow {
    /// The `type` of a step that runs a node.
    pub const NODE: &str = "0";
    /// The `type` of a step that runs a sub-map.
    pub const SUB_MAP: &str = "1";

    pub fn is_sub_map(&self) -> bool {
        self.kind.trim().parse() == Ok(1)
    }
}

/// A row of `bt_finynoderela`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FinallyRow {
    pub nodemapid: Text,
    pub ordercode: Text,
    /// A node's id or name.
    pub nodeid: Text,
}

/// A row of `bt_schedules`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScheduleRow {
    pub scheduleid: Text,
    pub nodemapid: Text,
    pub cron: Text,
    pub timezone: Text,
    pub params: Text,
    pub calendar: Text,
    pub dayrule: Text,
    pub misfire: Text,
    pub overlap: Text,
    pub enabled: Text,
    pub day_starts: Text,
    pub from_date: Text,
    pub until_date: Text,
}

/// A row of `bt_locks`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockRow {
    pub lockid: Text,
    pub holders: Text,
}

/// The entries of a column that holds a list, such as `parentids` or `locks`.
pub fn entries(column: &str) -> impl Iterator<Item = &str> {
    column.split([',', '，']).map(str::trim).filter(|entry| !entry.is_empty())
}

/// A row of `bt_triggers`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TriggerRow {
    pub triggerid: Text,
    pub nodemapid: Text,
    /// The name of a file wait.
    pub watch: Text,
    pub params: Text,
    pub enabled: Text,
}

impl TriggerRow {
    pub fn is_enabled(&self) -> bool {
        self.enabled.trim() != "0"
    }
}

/// A row of `bt_calendars`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DayRow {
    pub calendar: Text,
    /// A date, or the name of a weekday.
    pub day: Text,
    pub working: Text,
    pub description: Text,
}

/// Some maps, schedules, triggers and calendars with all their rows, from the tables or from files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Definitions {
    pub maps: Vec<MapRow>,
    pub nodes: Vec<NodeRow>,
    pub tree: Vec<RelationRow>,
    pub layers: Vec<RelationRow>,
    pub finally: Vec<FinallyRow>,
    pub schedules: Vec<ScheduleRow>,
    pub triggers: Vec<TriggerRow>,
    pub days: Vec<DayRow>,
    pub locks: Vec<LockRow>,
}

impl Definitions {
    /// Sorts all rows by their keys.
    pub fn sort(&mut self) {
        self.maps.sort_by(|a, b| a.nodemapid.cmp(&b.nodemapid));
        self.nodes.sort_by(|a, b| a.nodeid.cmp(&b.nodeid));
        for relations in [&mut self.tree, &mut self.layers] {
            relations.sort_by(|a, b| (&a.nodemapid, &a.relaid).cmp(&(&b.nodemapid, &b.relaid)));
        }
        self.finally
            .sort_by(|a, b| (&a.nodemapid, &a.ordercode).cmp(&(&b.nodemapid, &b.ordercode)));
        self.schedules.sort_by(|a, b| a.scheduleid.cmp(&b.scheduleid));
        self.triggers.sort_by(|a, b| a.triggerid.cmp(&b.triggerid));
        self.locks.sort_by(|a, b| a.lockid.cmp(&b.lockid));
        self.days.sort_by(|a, b| (&a.calendar, &a.day).cmp(&(&b.calendar, &b.day)));
    }
}

/// A row of `bt_drafts`: something that `rowcall run` has stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DraftRow {
    /// `map`, `node`, `lock` or `calendar`.
    pub sort: Text,
    pub id: Text,
    /// A hash of what was stored. After an edit by SQL it no longer matches.
    pub fingerprint: Text,
}

/// All stored definitions, and which of them are drafts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub definitions: Definitions,
    pub drafts: Vec<DraftRow>,
}

/// Names one row, so that a fault in it can be traced to the line of a map file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RowKey {
    Map { nodemapid: Text },
    Node { nodeid: Text },
    Relation { nodemapid: Text, relaid: Text, layered: bool },
    Finally { nodemapid: Text, ordercode: Text },
    Schedule { scheduleid: Text },
    Trigger { triggerid: Text },
    Lock { lockid: Text },
    Calendar { calendar: Text },
    Day { calendar: Text, day: Text },
}

impl std::fmt::Display for RowKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use crate::text::quoted;
        match self {
            Self::Map { nodemapid } => write!(f, "bt_nodemap {}", quoted(nodemapid)),
            Self::Node { nodeid } => write!(f, "bt_nodes {}", quoted(nodeid)),
            Self::Schedule { scheduleid } => write!(f, "bt_schedules {}", quoted(scheduleid)),
            Self::Trigger { triggerid } => write!(f, "bt_triggers {}", quoted(triggerid)),
            Self::Lock { lockid } => write!(f, "bt_locks {}", quoted(lockid)),
            Self::Calendar { calendar } => write!(f, "bt_calendars {}", quoted(calendar)),
            Self::Day { calendar, day } => {
                write!(f, "bt_calendars {} of calendar {}", quoted(day), quoted(calendar))
            }
            Self::Relation { nodemapid, relaid, layered } => {
                let table = if *layered { "bt_layernodemaprela" } else { "bt_treenodemaprela" };
                write!(f, "{table} {} of map {}", quoted(relaid), quoted(nodemapid))
            }
            Self::Finally { nodemapid, ordercode } => {
                write!(f, "bt_finynoderela {} of map {}", quoted(ordercode), quoted(nodemapid))
            }
        }
    }
}

/// What is wrong with one row.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{row}: {cause}")]
pub struct Fault {
    pub row: RowKey,
    pub cause: String,
}

impl Fault {
    /// The fault of a map that is over [`RELATIONS`](crate::limits::RELATIONS).
    pub fn too_many_steps(nodemapid: &str) -> Self {
        let cause = format!(
            "with its sub-maps it has over {} steps; let a split stand for those that are alike",
            crate::limits::RELATIONS
        );
        Self { row: RowKey::Map { nodemapid: nodemapid.into() }, cause }
    }
}
