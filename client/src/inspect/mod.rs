//! The state of events, servers and schedules, as people see it. Nothing here writes.

mod event;
mod failures;
mod month;
mod overview;
mod schedules;
mod servers;

pub use event::{
    describe, event, event_head, event_in_detail, forecast, forecasts, no_such_event, progress,
};
pub use failures::{FAILURES_WITH_OUTPUT, OUTPUT_LINES, advice, failures};
pub use month::month;
pub use overview::overview;
pub use rowcall_controller::inspect::{
    EventView, NodeView, find_event, has_leader, preview_restart,
};
pub use rowcall_controller::search::find_events;
pub use schedules::schedules;
pub(crate) use servers::is_alive;
pub use servers::servers;
