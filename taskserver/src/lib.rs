//! Rowcall's task server: it claims tasks, runs them and reports back. It knows nothing of maps.
//!
//! `exchange` is the main loop, and `heartbeat` runs beside it. Each claimed task becomes an `attempt`,
//! which one of the `kinds` runs, or a function from the [`Registry`].

mod attempt;

mod catalog;
mod claims;
mod definitions;
mod exchange;
mod heartbeat;
pub mod job;
mod kinds;
mod launch;
mod log;
mod mask;
mod membership;
mod registry;
mod secrets;
mod server;
mod triggers;
mod unfilled;
mod values;
mod whole_log;

pub use registry::{Context, Registered, Registry, RegistryError};
use rowcall_common::lock;
use rowcall_datasource::Sources;
pub use server::TaskServer;
