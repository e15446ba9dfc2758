//! Sparing many task servers each other.

use std::time::{Duration, Instant};

use rowcall_store::Tick;

/// So many servers can take turns at one row of `bt_tasks` without waiting for it.
const FEW: u32 = 4;

/// A wake-up rouses every server, and costs each about a tenth of this.
const PAUSE_PER_SERVER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Crowd {
    servers: u32,
    largest_capacity: u32,
    last_wake: Option<Instant>,
    owes_wake: bool,
}

impl Crowd {
    pub fn set_capacities(&mut self, capacities: &[u32]) {
        self.servers = capacities.len() as u32;
        self.largest_capacity = capacities.iter().copied().max().unwrap_or(0);
    }

    /// Gives each claim a row to itself, and puts off a wake-up that follows closely on another.
    pub fn spare(&mut self, tick: &mut Tick) {
        let others = self.servers.saturating_sub(FEW);
        tick.row_tasks = (others > 0).then_some(self.largest_capacity as usize);
        self.owes_wake |= tick.is_urgent;
        tick.is_urgent = self.owes_wake
            && self.last_wake.is_none_or(|at| at.elapsed() >= PAUSE_PER_SERVER * others);
        if tick.is_urgent {
            (self.last_wake, self.owes_wake) = (Some(Instant::now()), false);
        }
    }
}
