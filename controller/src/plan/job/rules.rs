//! What differs between releases in the meaning of a job.

use rowcall_common::job::BatchStatus;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{Job, Language, Tag, is_substituted};
use crate::plan::Change;

/// The rules under which an execution began. It keeps them to its end, because its course is
/// worked out again from its log after every change of leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rules {
    /// The rules of 0.1.0, which stored none. A standard JVM property without a value is empty, a
    /// count of 0 partitions is an error, and transitions apply to a step even if one of its
    /// partitions has a faulty value.
    #[default]
    V1,
    V2,
}

impl Rules {
    pub const CURRENT: Self = Self::V2;

    pub(super) fn fewest_partitions(self) -> u64 {
        u64::from(self == Self::V1)
    }
}

/// Whether a JVM gives this system property a value by itself, so that a job's author had no reason
/// to write a default for it.
pub(super) fn is_standard_property(name: &str) -> bool {
    const FAMILIES: [&str; 5] =
        ["java.runtime.", "java.specification.", "java.vendor.", "java.version.", "java.vm."];
    const NAMES: &str = "java.class.path java.class.version java.ext.dirs java.home java.io.tmpdir
        java.library.path java.vendor java.version os.arch os.name os.version
        file.encoding native.encoding stderr.encoding stdout.encoding sun.jnu.encoding
        user.country user.dir user.home user.language user.name user.timezone";
    NAMES.split_whitespace().any(|it| it == name)
        || FAMILIES.iter().any(|family| name.starts_with(family))
}

/// The changes since 0.1.0 that may affect this element.
pub(crate) fn changes_of_tag(job: &Job, tag: &Tag) -> impl Iterator<Item = Change> {
    let is_jsl = job.language == Language::Jsl;
    let follows_failure = |transition: &Tag| {
        let on = transition.get("on");
        is_substituted(on) || WildMatch::new(on).matches(BatchStatus::Failed.as_str())
    };
    // An analyzer or a listener can give any exit status to a step that has lost a partition.
    let may_match = |transition| Job::is_partitioned(tag) || follows_failure(transition);
    let is_lost_step = tag.name == "step" && tag.transitions().any(may_match);
    // xJCL uses props where JSL uses elements.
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
