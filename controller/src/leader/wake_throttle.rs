//! Limits how often many task servers wake up, and how much they compete for one row.

use std::time::{Duration, Instant};

use rowcall_store::Tick;

/// This many servers can share a row of `bt_tasks` without waiting for its lock.
const FEW_SERVERS: u32 = 4;

/// A notification wakes every server, and costs each about a tenth of this time.
const PAUSE_PER_SERVER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct WakeThrottle {
    servers: u32,
    largest_capacity: u32,
    last_wake: Option<Instant>,
    is_wake_pending: bool,
}

impl WakeThrottle {
    pub fn set_capacities(&mut self, capacities: &[u32]) {
        self.servers = capacities.len() as u32;
        self.largest_capacity = capacities.iter().copied().max().unwrap_or(0);
    }

    /// With many servers, sizes rows for one claim each, and delays a wake-up that closely follows
    /// another.
    pub fn apply(&mut self, tick: &mut Tick) {
        let others = self.servers.saturating_sub(FEW_SERVERS);
        tick.row_tasks = (others > 0).then_some(self.largest_capacity as usize);
        self.is_wake_pending |= tick.is_urgent;
        tick.is_urgent = self.is_wake_pending
            && self.last_wake.is_none_or(|at| at.elapsed() >= PAUSE_PER_SERVER * others);
        if tick.is_urgent {
            (self.last_wake, self.is_wake_pending) = (Some(Instant::now()), false);
        }
    }
}
