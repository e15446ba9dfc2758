//! The JSON of the API and of `--json`. The comments go into the OpenAPI document.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
pub use rowcall_common::submission::Time;
use rowcall_common::{EventStatus, Params, Text};
pub use rowcall_controller::forecast::Forecast;
use rowcall_controller::inspect::EventView;
pub use rowcall_controller::inspect::WorkAhead;
use rowcall_store::EventListing;
use serde::Serialize;

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct EventLists {
    /// On the database's clock.
    pub now: Time,
    pub attention: Vec<EventLine>,
    /// Running or waiting.
    pub active: Vec<EventLine>,
    /// Completed or abandoned.
    pub latest: Vec<EventLine>,
    /// Events that are running or suspended.
    pub running: i64,
    /// Events that no controller has taken.
    pub waiting: i64,
    /// Events that are failed, stopped or rejected.
    #[serde(rename = "troubled")]
    pub ended_badly: i64,
}

/// An event, as a list shows it.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct EventLine {
    pub eventid: Text,
    pub nodemapid: Text,
    /// The status in `bt_eventsrunlog`, or `WAITING` for an event that no controller has taken.
    pub status: &'static str,
    pub starttime: Option<Time>,
    pub endtime: Option<Time>,
    /// Why it ended badly, why it waits, or where it is.
    pub remark: String,
    /// In the overview, why an event that has not ended needs a person.
    pub concern: Option<&'static str>,
    /// In the overview, how much of an event under way is done, from 0 to 1.
    pub share_done: Option<f64>,
    #[serde(skip)]
    pub late: bool,
}

impl From<EventListing> for EventLine {
    fn from(
        EventListing { eventid, nodemapid, status, start, end, message, .. }: EventListing,
    ) -> Self {
        Self {
            eventid,
            nodemapid,
            status: status.map_or("WAITING", EventStatus::as_str),
            starttime: Some(Time(start)),
            endtime: end.map(Time),
            remark: message.unwrap_or_default().into(),
            ..Self::default()
        }
    }
}

/// All that is known of one event.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Event {
    #[serde(flatten)]
    pub view: EventView,
    pub failures: Vec<Failure>,
    /// The audit trail, oldest first.
    pub commands: Vec<AuditEntry>,
    /// Its running chunk tasks.
    pub progress: Vec<ChunkProgress>,
    /// Commands that would get it moving.
    pub advice: Vec<Advice>,
    /// The commands that it accepts now without a target.
    pub takes: Vec<&'static str>,
    /// The commands that it accepts now with a target.
    pub takes_with_target: Vec<&'static str>,
}

/// A task that has failed or is held, or a step that could not start one. Up to 20 for each step.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Failure {
    /// The path of its step.
    pub path: Text,
    pub target: Text,
    pub attempt: Option<u32>,
    pub message: String,
    /// For the first three failures, the end of what the attempt printed.
    pub output: String,
    /// Whether its server died, so that it may have taken effect.
    pub lost: bool,
    /// The name of the task or sub-map.
    #[serde(skip)]
    pub name: Text,
}

/// A row of `bt_commands`.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Command"))]
pub struct AuditEntry {
    pub command: String,
    pub target: String,
    pub params: String,
    pub issuer: String,
    pub reason: String,
    pub createtime: Option<Time>,
    /// Whether a `RESTART` let loads insert their committed rows again.
    pub write_again: bool,
    /// Whether an `ABANDON` freed the event's values of `unique_by`.
    pub release: bool,
    /// `OK` or why it was refused, once a controller has taken it.
    pub result: Option<Text>,
}

/// A command that would get an event moving.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Advice {
    pub command: &'static str,
    pub target: Option<Text>,
    /// What it does. Each text continues that of the advice before.
    pub effect: &'static str,
}

/// How far a running chunk task has come.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Progress"))]
pub struct ChunkProgress {
    pub target: String,
    pub attempt: u32,
    /// Records read, written, filtered and skipped, and commits.
    pub counts: BTreeMap<&'static str, u64>,
    pub share_done: Option<f64>,
    pub records_per_second: f64,
    pub seconds_left: Option<f64>,
    pub seconds_reading: f64,
    pub seconds_processing: f64,
    pub seconds_writing: f64,
}

/// A controller or a task server.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Server {
    pub name: Text,
    /// `controller` or `taskserver`.
    pub role: &'static str,
    /// `LIVE`, `DRAINING`, `SILENT` or `LOST`.
    pub state: &'static str,
    pub leader: bool,
    pub host: Text,
    pub pid: i64,
    pub capacity: u32,
    /// The sum of the weights of the tasks that it runs.
    pub load: u64,
    pub running: usize,
    pub only_event: Option<Text>,
    /// Whether its calls come through the broker.
    pub relayed: bool,
    /// The names that it serves.
    pub tasks: Vec<Text>,
    /// The pools that it is in.
    pub pools: Vec<Text>,
    pub starttime: Time,
    pub heartbeat: Time,
}

impl Server {
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, "SILENT" | "LOST")
    }
}

/// A row of `bt_schedules`, with its state.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Schedule {
    pub scheduleid: Text,
    pub nodemapid: Text,
    pub cron: Text,
    pub timezone: Text,
    pub calendar: Text,
    pub dayrule: Text,
    pub day_starts: Text,
    pub from: Text,
    pub until: Text,
    pub misfire: Text,
    pub overlap: Text,
    pub params: Text,
    pub enabled: bool,
    /// `ENABLED`, `DISABLED`, `BLOCKED`, `FAULTY`, or `ENDED` once its `until` has passed.
    pub state: &'static str,
    /// Why it cannot fire, or why its events would be rejected.
    pub fault: Option<String>,
    pub last: Option<LastFiring>,
    /// How many firings wait for the last one.
    pub queued: i64,
    /// Why the queued firings, or the next one, cannot start.
    pub blocked: Option<String>,
    /// A warning that its calendar lists no day in the year of a coming firing.
    pub note: Option<String>,
    /// For each firing to come: `scheduled_at`, `bizdate`, `prev_bizdate` and `month_end`.
    pub next: Vec<Params>,
    /// The dropped firings, the latest first. A list of schedules leaves them out.
    pub dropped: Vec<Dropped>,
    /// The times of the firings in `next`, in the schedule's zone.
    #[serde(skip)]
    pub local_times: Vec<NaiveDateTime>,
    /// Whether `timezone` is the row's own, and not the default.
    #[serde(skip)]
    pub has_timezone: bool,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct LastFiring {
    pub eventid: Text,
    /// The status of its event, or `PURGED`.
    pub status: &'static str,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Dropped {
    pub first: String,
    pub last: String,
    pub count: i64,
    pub reason: Text,
}

/// A day of the schedules' calendar.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Day {
    /// The business date, in each schedule's own zone.
    pub date: String,
    /// For one schedule: whether its calendar has this as a working day.
    pub working: Option<bool>,
    pub description: Option<Text>,
    /// The first firings of each schedule. Past ones are listed only if they have an event.
    pub firings: Vec<Firing>,
    /// Whether some schedule fires more often than is listed.
    pub more: bool,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Firing {
    pub scheduleid: Text,
    pub time: Time,
    pub eventid: Text,
    /// The status of its event, once there is one.
    pub status: Option<&'static str>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Trigger {
    pub triggerid: Text,
    pub nodemapid: Text,
    /// The name of the file wait.
    pub watch: Text,
    pub params: Text,
    pub enabled: bool,
    /// `ENABLED`, `DISABLED`, `BLOCKED` or `FAULTY`.
    pub state: &'static str,
    /// What is wrong with its row, or why its last look failed.
    pub fault: Option<String>,
    /// Why no file would start an event now.
    pub blocked: Option<String>,
    /// When a task server last looked for files.
    pub looked: Option<Time>,
    /// The name of that server.
    pub server: Option<Text>,
    /// Why a file that was there did not count yet.
    pub waiting: Option<Text>,
    pub last: Option<LastArrival>,
    /// How many files have arrived whose events are yet to start.
    pub queued: i64,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct LastArrival {
    pub file: Text,
    pub eventid: Text,
    /// The status of its event, or `PURGED`.
    pub status: &'static str,
}
