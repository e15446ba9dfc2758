//! Rowcall's controller.
//!
//! [`plan`] turns rows into a validated plan. `run` walks one event through its plan and `engine`
//! shares capacity among all runs; neither does I/O. `leader` feeds them from the database and
//! commits their effects, and [`inspect`] reads the same state for people.

mod cells;
mod engine;
pub mod inspect;
mod leader;
pub mod plan;
mod run;
#[cfg(test)]
mod simulation;

pub use leader::{Options, serve};
