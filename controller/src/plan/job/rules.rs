//! What differs between releases in the meaning of a job.

use serde::{Deserialize, Serialize};

/// The rules under which an execution began. It keeps them to its end, because its course is
/// worked out again from its log after every change of leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rules {
    /// Those of 0.1.0, which stored no rules. A standard JVM property without a value is empty,
    /// a count of 0 partitions is an error, and transitions apply to a step one of whose
    /// partitions has a faulty value.
    #[default]
    V1,
    V2,
}

impl Rules {
    /// The rules of executions that begin now.
    pub const CURRENT: Self = Self::V2;

    pub(super) fn fewest_partitions(self) -> u64 {
        u64::from(self == Self::V1)
    }
}

/// Whether a JVM gives this system property a value by itself, so that a job's author had no reason
/// to write a default for it.
pub(crate) fn is_standard_property(name: &str) -> bool {
    const FAMILIES: [&str; 5] =
        ["java.runtime.", "java.specification.", "java.vendor.", "java.version.", "java.vm."];
    const NAMES: [&str; 22] = [
        "file.encoding",
        "java.class.path",
        "java.class.version",
        "java.ext.dirs",
        "java.home",
        "java.io.tmpdir",
        "java.library.path",
        "java.vendor",
        "java.version",
        "native.encoding",
        "os.arch",
        "os.name",
        "os.version",
        "stderr.encoding",
        "stdout.encoding",
        "sun.jnu.encoding",
        "user.country",
        "user.dir",
        "user.home",
        "user.language",
        "user.name",
        "user.timezone",
    ];
    NAMES.contains(&name) || FAMILIES.iter().any(|family| name.starts_with(family))
}
