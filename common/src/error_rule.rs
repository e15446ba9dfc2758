//! Which errors a chunk step skips or retries, and how many.

use serde::{Deserialize, Serialize};

use crate::Text;

/// The class that every error descends from.
pub const THROWABLE: &str = "java.lang.Throwable";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ErrorRule {
    pub classes: Classes,
    pub limit: Option<u64>,
}

impl ErrorRule {
    pub fn left(&self, used: u64) -> u64 {
        self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(used))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Classes {
    pub include: Vec<Text>,
    pub exclude: Vec<Text>,
}

impl Classes {
    /// Judges an error by the nearest of its classes that is listed.
    pub fn covers(&self, ancestry: &[&str]) -> bool {
        let has = |list: &[Text], class: &str| list.iter().any(|listed| listed == class);
        let mut ancestry = ancestry.iter().chain(&["java.lang.Exception", THROWABLE]);
        ancestry
            .find(|class| has(&self.include, class) || has(&self.exclude, class))
            .is_some_and(|class| !has(&self.exclude, class))
    }
}
