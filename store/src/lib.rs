//! All of Rowcall's own SQL, as whole operations on a [`Store`].
//!
//! `sql/` hides what differs between the databases; every other module is one group of operations,
//! written once. Nothing here knows what a map means or how a task runs.

pub mod backoff;
mod bookmarks;
mod catalog;
mod database;
mod definitions;
mod duties;
mod error;
mod events;
mod exchange;
mod formats;
mod history;
mod inspect;
mod jobs;
mod journal;
mod lease;
mod migrate;
mod operator;
mod outcomes;
mod packing;
mod purge;
mod queue;
mod ready;
mod relaying;
mod reports;
mod runs;
mod schedules;
mod servers;
pub mod source;
mod sql;
mod submit;
mod tally;
mod threads;
mod tick;
mod transport;
mod wake;

pub use bookmarks::{Bookmarks, Pending, Place};
pub use database::Database;
pub use duties::Duties;
pub use error::{Error, Result};
pub use events::{EventRow, Lane};
pub use exchange::Claimed;
pub use formats::Format;
pub use history::{Attempt, AttemptFilter, AttemptPlace, EventFilter, Found, Listed};
pub use inspect::{LogEntry, LogKey, LogText, MapTitle, PastCommand, Stuck};
pub use journal::{JournalChange, JournalRow};
pub use lease::{Lease, Term};
pub use outcomes::Outcome;
pub use packing::{pack, unpack};
pub use purge::{EventMarks, PurgeFilter};
pub use queue::{Backlog, QueuePlace, Queued, Wait};
pub use relaying::Relaying;
pub use reports::ReportBatch;
pub use rowcall_schema::Dialect;
pub use runs::{Keep, Part, Summary};
pub use schedules::{Entry, Firings, OwnEvent};
pub use servers::{ServerRow, hostname, new_server_id};
pub use source::chunk;
pub use sql::Store;
pub use submit::{Connection, NewEvent, SubmitError};
pub use threads::Threads;
pub use tick::{PackedTick, Tick};
pub use transport::{Answer, Answers, Call, Line, Transport, usual_patience};
pub use wake::{Topic, Waiter};
