//! The stored maps whose new events may run differently than they did in release 0.1.0.
//!
//! Parameters and outputs are known only when an event runs, so most findings are conditional.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::Text;
use rowcall_common::definitions::{Definitions, RelationRow};
use rowcall_common::job::BatchStatus;
use wildmatch::WildMatch;

use super::Condition;
use super::job::{Job, Language, Tag, is_standard_property, is_substituted};

/// A rule that has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    ConditionOnSplit,
    ConditionOnList,
    OutputsOfSplit,
    LostStep,
    SqlException,
    SystemProperty,
    NoPartitions,
}

impl Change {
    pub fn describe(self) -> &'static str {
        match self {
            Self::ConditionOnSplit => {
                "A runif on the parameter that its step is split by is now decided for each value"
            }
            Self::ConditionOnList => {
                "If the parameter of a runif is a list, its entries are now tried too, and the \
                 step fails if they disagree"
            }
            Self::OutputsOfSplit => {
                "If a task of a split lacks an output, that list now has an empty entry, and the \
                 step fails if only some tasks output the split's own parameter"
            }
            Self::LostStep => "If a step is LOST, it no longer takes the transition for a failure",
            Self::SqlException => {
                "Rows that the database refuses now have the class java.sql.SQLException"
            }
            Self::SystemProperty => {
                "A standard JVM property now fails the execution unless the setting \
                 controller.system_properties has it"
            }
            Self::NoPartitions => {
                "An empty list of a mapper, or a count of 0, now gives no partitions"
            }
        }
    }
}

/// For each change, the maps that it touches, with the steps or the lines of job XML.
pub type ChangedMaps = BTreeMap<Change, BTreeMap<Text, Vec<String>>>;

/// Rows that are faulty are passed over, since their events are rejected under any rules.
pub fn changed_maps(definitions: &Definitions) -> ChangedMaps {
    let mut all = ChangedMaps::new();
    let mut add = |change, map: &str, place: String| {
        all.entry(change).or_default().entry(map.trim().into()).or_default().push(place);
    };
    for row in definitions.tree.iter().chain(&definitions.layers) {
        for change in changes_of_step(row) {
            add(change, &row.nodemapid, row.relaid.trim().to_owned());
        }
    }
    for row in definitions.maps.iter().filter(|row| !row.document.is_empty()) {
        let Ok(job) = Job::read(&row.document) else { continue };
        let changes = |tag| changes_of_tag(&job, tag).map(move |change| (change, tag.line));
        for (change, line) in job.root.descendants().flat_map(changes).collect::<BTreeSet<_>>() {
            add(change, &row.nodemapid, format!("line {line}"));
        }
    }
    all
}

fn changes_of_step(row: &RelationRow) -> impl Iterator<Item = Change> {
    let splitby = row.splitby.trim();
    let condition = Condition::parse(row.runif.trim()).ok().map(|condition| {
        if condition.name() == splitby { Change::ConditionOnSplit } else { Change::ConditionOnList }
    });
    condition.into_iter().chain((!splitby.is_empty()).then_some(Change::OutputsOfSplit))
}

fn changes_of_tag(job: &Job, tag: &Tag) -> impl Iterator<Item = Change> {
    let is_jsl = job.language == Language::Jsl;
    let follows_failure = |transition: &Tag| {
        let on = transition.get("on");
        is_substituted(on) || WildMatch::new(on).matches(BatchStatus::Failed.as_str())
    };
    let is_lost_step = is_jsl && tag.name != "decision" && tag.transitions().any(follows_failure);
    let names_sql = tag.values().any(|value| value.contains("java.sql.SQL"));
    let lacks_property = is_jsl && tag.values().any(|value| needs_standard_property(value));
    let count = tag.get("partitions").trim();
    let may_be_empty = tag.name == "mapper" || count == "0" || is_substituted(count);
    let changes = [
        (is_lost_step, Change::LostStep),
        (names_sql, Change::SqlException),
        (lacks_property, Change::SystemProperty),
        (may_be_empty, Change::NoPartitions),
    ];
    changes.into_iter().filter_map(|(applies, change)| applies.then_some(change))
}

/// Whether the value reads a standard JVM property, and has no default for it.
fn needs_standard_property(value: &str) -> bool {
    let mut uses =
        value.split("#{systemProperties['").skip(1).filter_map(|it| it.split_once("']}"));
    uses.any(|(name, after)| is_standard_property(name) && !after.starts_with("?:"))
}
