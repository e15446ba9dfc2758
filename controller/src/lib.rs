//! Rowcall's controller.
//!
//! [`plan`] turns rows into a validated plan. `run` walks one event through its plan and `engine`
//! shares capacity among all runs, while [`schedule`] fires events by the clock. `leader` feeds
//! them from the database and commits their effects, and [`inspect`] reads the same state for people.

mod columns;
mod engine;
pub mod inspect;
mod leader;
mod lookup;
pub mod plan;
mod run;
pub mod schedule;
#[cfg(test)]
mod simulation;

pub use leader::{Options, serve};
use rowcall_common::Timestamp;
use rowcall_common::definitions::{Definitions, Fault};

/// Every fault of these maps, schedules and calendars.
pub fn check(definitions: &Definitions) -> Vec<Fault> {
    let mut faults = plan::check(definitions);
    faults.extend(schedule::check(definitions, Timestamp::on_this_host()));
    faults
}
