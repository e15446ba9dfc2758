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
    // An analyzer or a listener can give any exit status to a step that has lost a partition.
    let may_match = |transition| Job::is_divided(tag) || follows_failure(transition);
    let is_lost_step = tag.name == "step" && tag.transitions().any(may_match);
    // xJCL says in props what JSL says in elements.
    let prop = if tag.name == "prop" { tag.get("name") } else { "" };
    let class =
        if prop.contains(".exception.class.") { tag.get("value") } else { tag.get("class") };
    let retries =
        tag.name == "retryable-exception-classes" || prop == "com.ibm.batch.step.retry.count";
    let lacks_property = is_jsl && tag.values().any(|value| needs_standard_property(value));
    let count =
        if prop.ends_with(".parallel.jobs") { tag.get("value") } else { tag.get("partitions") };
    let is_mapper = tag.name == "mapper"
        || (prop.ends_with(".parallel.parameterizer")
            && !tag.get("value").contains("BuiltInParameterizer"));
    let may_be_empty = is_mapper || count.trim() == "0" || is_substituted(count);
    let changes = [
        (is_lost_step, Change::LostStep),
        (may_match_anew(class.trim()), Change::ExceptionClass),
        (retries, Change::Retry),
        (lacks_property, Change::SystemProperty),
        (may_be_empty, Change::NoPartitions),
    ];
    changes.into_iter().filter_map(|(applies, change)| applies.then_some(change))
}

/// Whether a class in a skip or retry list may match errors that it did not match before.
fn may_match_anew(class: &str) -> bool {
    const PACKAGES: [&str; 5] =
        ["java.io.", "java.nio.file.", "java.sql.", "java.text.", "java.time."];
    const CLASSES: [&str; 3] = [
        "java.lang.NumberFormatException",
        "java.lang.IllegalArgumentException",
        "java.lang.RuntimeException",
    ];
    is_substituted(class)
        || CLASSES.contains(&class)
        || PACKAGES.iter().any(|package| class.starts_with(package))
}

/// Whether the value reads a standard JVM property, and has no default for it.
fn needs_standard_property(value: &str) -> bool {
    let mut uses =
        value.split("#{systemProperties['").skip(1).filter_map(|it| it.split_once("']}"));
    uses.any(|(name, after)| is_standard_property(name) && !after.starts_with("?:"))
}
