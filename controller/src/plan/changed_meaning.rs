//! Finds the stored maps whose new events may run differently than they did in release 0.1.0.
//!
//! Parameters and outputs are known only when an event runs, so most findings are conditional.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::Text;
use rowcall_common::definitions::{Definitions, RelationRow};

use super::Condition;
use super::job::{Job, changes_of_tag};

/// A rule that has changed since 0.1.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    ConditionOnSplit,
    ConditionOnList,
    OutputsOfSplit,
    LostStep,
    ExceptionClass,
    Retry,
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
                "If the parameter of a runif is a list or a range, its entries are now tried too, \
                 and the step fails if they disagree"
            }
            Self::OutputsOfSplit => {
                "If a task of a split lacks an output, that list now has an empty entry, and the \
                 step fails if only some tasks output the split's own parameter"
            }
            Self::LostStep => "If a step is LOST, it no longer takes the transition for a failure",
            Self::ExceptionClass => {
                "Errors of I/O and of parsing now have their Java classes, and rows that the \
                 database refuses are a java.sql.SQLException"
            }
            Self::Retry => {
                "Errors of SQL and I/O in built-in parts can now be retried, and without a \
                 retry-limit such a part is retried 20 times in a row at most"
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
        if condition.name == splitby { Change::ConditionOnSplit } else { Change::ConditionOnList }
    });
    condition.into_iter().chain((!splitby.is_empty()).then_some(Change::OutputsOfSplit))
}
