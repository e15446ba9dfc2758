//! The attempts that a server has been granted and has not reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::exchange::Held;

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
    grants: BTreeMap<u64, Grant>,
    shrunk: Vec<u64>,
}

struct Grant {
    attempts: Vec<Option<Arc<Attempt>>>,
    has_shrunk: bool,
}

impl Claims {
    pub fn add(&mut self, exchange: u64, attempts: &[Arc<Attempt>]) {
        let attempts = attempts.iter().cloned().map(Some).collect();
        self.grants.insert(exchange, Grant { attempts, has_shrunk: false });
    }

    pub fn remove(&mut self, claim: ClaimIndex) {
        let Some(grant) = self.grants.get_mut(&claim.exchange) else { return };
        grant.attempts[claim.index] = None;
        if !std::mem::replace(&mut grant.has_shrunk, true) {
            self.shrunk.push(claim.exchange);
        }
    }

    /// What is left of each grant that has shrunk since the last call.
    pub fn take_shrunk(&mut self) -> Vec<Held> {
        let mut left = Vec::with_capacity(self.shrunk.len());
        for exchange in self.shrunk.drain(..) {
            let Some(grant) = self.grants.get_mut(&exchange) else { continue };
            grant.has_shrunk = false;
            let tasks: Vec<_> =
                grant.attempts.iter().flatten().map(|it| it.as_claimed().clone()).collect();
            if tasks.is_empty() {
                self.grants.remove(&exchange);
            }
            left.push(Held { exchange, tasks });
        }
        left
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Arc<Attempt>> {
        self.grants.values().flat_map(|grant| grant.attempts.iter().flatten())
    }
}
