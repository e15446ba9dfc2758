//! The vocabulary that all parts of Rowcall share. Nothing here does I/O, but for reading
//! the host's time zones.

mod clock;
pub mod counters;
pub mod cron;
pub mod definitions;
pub mod error_rule;
pub mod event_wait;
pub mod exchange;
pub mod firing;
pub mod job;
pub mod limits;
pub mod load;
pub mod operator;
pub mod params;
pub mod path;
pub mod pool;
pub mod progress;
mod reread;
pub mod retry;
pub mod status;
pub mod submission;
pub mod task;
pub mod template;
pub mod text;
pub mod time;
pub mod trigger;
mod zone;

pub use clock::Clock;
pub use params::Params;
pub use reread::{Reread, SecretText};
pub use status::{AttemptStatus, EventStatus, NodeStatus};
pub use time::Timestamp;
pub use zone::Zone;

/// Text that is cheap to clone: inline when short, shared when long.
pub type Text = smol_str::SmolStr;

/// The number that the controller gives an event when it takes it. It is never used again.
pub type RunId = i64;

/// For serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Locks data that stays whole even if a holder panics.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
