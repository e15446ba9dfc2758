//! The attempts that a server has been granted and has not reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::exchange::UnreportedTasks;

use crate::attempt::Attempt;

/// An attempt's position in [`Claims`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClaimIndex {
    pub exchange: u64,
    pub index: usize,
}

/// Attempts by the exchange that granted them, as the database keeps them.
#[derive(Default)]
pub(crate) struct Claims {
    grants: BTreeMap<u64, Vec<Option<Arc<Attempt>>>>,
    /// The grants that attempts have been removed from. It may hold duplicates.
    shrunk: Vec<u64>,
}

impl Claims {
    pub fn add(&mut self, exchange: u64, attempts: &[Arc<Attempt>]) {
        self.grants.insert(exchange, attempts.iter().cloned().map(Some).collect());
    }

    pub fn remove(&mut self, claim: ClaimIndex) {
        let Some(grant) = self.grants.get_mut(&claim.exchange) else { return };
        grant[claim.index] = None;
        if self.shrunk.last() != Some(&claim.exchange) {
            self.shrunk.push(claim.exchange);
        }
    }

    /// What is left of each grant that has shrunk since the last call.
    pub fn take_shrunk(&mut self) -> Vec<UnreportedTasks> {
        self.shrunk.sort_unstable();
        self.shrunk.dedup();
        let mut left = Vec::with_capacity(self.shrunk.len());
        for exchange in self.shrunk.drain(..) {
            let Some(grant) = self.grants.get(&exchange) else { continue };
            let tasks: Vec<_> = grant.iter().flatten().map(|it| it.as_claimed().clone()).collect();
            if tasks.is_empty() {
                self.grants.remove(&exchange);
            }
            left.push(UnreportedTasks { exchange, tasks });
        }
        left
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Arc<Attempt>> {
        self.grants.values().flatten().flatten()
    }
}
