//! Rowcall's controller. Each module imports only from those before it in this list.
//!
//! - [`plan`] turns rows or job XML into a validated plan.
//! - `run` walks one event through its plan.
//! - `engine` shares capacity among all runs.
//! - [`schedule`] fires events by the clock.
//! - [`trigger`] checks the rows of triggers.
//! - `lookup` loads events and runs from the database.
//! - [`search`] finds events by their parameters, and `awaited` those that tasks wait for.
//! - [`forecast`] says when events will end.
//! - `leader` feeds all of them from the database, and commits their effects.

mod awaited;
mod columns;
mod engine;
pub mod forecast;
pub mod inspect;
mod leader;
mod lookup;
pub mod plan;
mod run;
pub mod schedule;
pub mod search;
#[cfg(test)]
mod simulation;
pub mod trigger;

pub use leader::{Options, serve};
use rowcall_common::Timestamp;
use rowcall_common::definitions::{Definitions, Fault};

/// Every fault of these maps, schedules, triggers and calendars.
pub fn check(definitions: &Definitions) -> Vec<Fault> {
    let mut faults = plan::check(definitions);
    faults.extend(schedule::check(definitions, Timestamp::on_this_host()));
    faults.extend(trigger::check(definitions));
    faults
}

/// What may be a mistake in these maps and schedules, although they can run.
pub fn notes(definitions: &Definitions) -> Vec<String> {
    let schedules = schedule::notes(definitions, Timestamp::on_this_host());
    plan::notes(definitions).into_iter().chain(schedules).map(|it| format!("note: {it}")).collect()
}
