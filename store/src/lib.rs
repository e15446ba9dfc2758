//! The queue: all SQL on Rowcall's own tables, as whole operations on a [`Store`].
//!
//! `sql/` hides what differs between the databases; every other module is one group of operations,
//! written once. Nothing here knows what a map means or how a task runs.

mod backlog;
mod clock;
mod commands;
mod commit_retry;
mod contents;
mod counters;
mod cron_upgrade;
mod damage;
mod definitions;
mod error;
mod events;
mod exchange;
mod formats;
mod inputs;
mod inspect;
mod jobs;
mod lease;
mod liveness;
mod migrate;
mod outcomes;
mod packing;
mod periodic;
mod purge;
mod queue_head;
mod relay_state;
mod reports;
mod rescan;
mod runs;
mod runtime;
mod schedules;
mod search;
mod servers;
mod source_purges;
mod sql;
mod submit;
mod task_logs;
mod tasks;
mod tick;
mod toggles;
mod transport;
mod triggers;
pub mod values;
mod wake;
mod wal;

pub use backlog::{Backlog, QueueOffset, QueuedEvent, WaitReason};
pub use commands::PastCommand;
pub use commit_retry::CommitRetry;
pub use contents::{PeriodicState, TableContents};
pub use cron_upgrade::CronRewrite;
pub use damage::{Damage, KeyValue};
pub use error::{Error, Result};
pub use events::{EventOffset, EventRow, WaitQueue};
pub use exchange::ClaimRow;
pub use formats::StoredFormat;
pub use inputs::{InputOffsets, PendingInputs};
pub use inspect::{MapTitle, StuckEvent};
pub use lease::{Inventory, Lease, Term};
pub use outcomes::EventOutcome;
pub use packing::{pack, unpack};
pub use periodic::PeriodicWrites;
pub use purge::{EventSources, PurgeFilter};
pub use relay_state::RelayState;
pub use reports::{ReportBatch, Reports};
pub use rowcall_schema::Dialect;
pub use rowcall_submit::row::NewEvent;
pub use runs::{LiveStatus, RunPart, RunSummary};
pub use runtime::BackgroundRuntime;
pub use schedules::{FiringRow, GeneratedEvent, InitialState};
pub use search::{
    AttemptFilter, AttemptOffset, EventFilter, EventListing, FinishedAttempt, SearchPage,
};
pub use servers::{ServerRow, default_name, hostname, new_server_id};
pub use source_purges::Purge;
pub use sql::{Database, Store, default_timeout};
pub use task_logs::{LogKey, LogRow, LogText};
pub use tick::{PackedTick, Tick};
pub use toggles::{RowUpdate, ScheduleToggle, ScheduleToggles};
pub use transport::{CallHandler, Channel, StoreAnswer, StoreCall, Transport};
pub use triggers::TriggerActivity;
pub use wake::{Topic, Waiter};
pub use wal::{WalChange, WalRow};
