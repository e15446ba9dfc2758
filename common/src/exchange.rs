//! The two calls that a task server makes: `exchange` and `heartbeat`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Text;
use crate::load::Undos;
use crate::progress::TaskProgress;
use crate::status::words;
use crate::task::{AttemptRef, Effect, Report, Signal, Task, grouped};

words! {
    /// Whether a process is a controller or a task server.
    Role {
        Controller = "controller",
        TaskServer = "taskserver",
    }
}

words! {
    /// The state of a process in `bt_servers`.
    ServerState {
        Live = "LIVE",
        Draining = "DRAINING",
        Lost = "LOST",
    }
}

/// What a process registers in `bt_servers` each time that it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// Differs at each start, even if the name stays the same.
    pub id: Text,
    pub name: Text,
    pub role: Role,
    pub capacity: u32,
    /// How long this process may go without a heartbeat before it counts as dead.
    pub lease: Duration,
    /// The [queue names](crate::pool) that it serves, each with what an attempt leaves behind if the process dies.
    pub catalog: BTreeMap<Text, Effect>,
    /// For `rowcall run`: the one event whose tasks it claims.
    pub only_event: Option<Text>,
    /// The names of the tasks that only wait, and so hold no capacity.
    pub weightless: BTreeSet<Text>,
    /// A task server whose calls come through the broker.
    pub is_relayed: bool,
    /// What its definitions declare about undoing their loads.
    #[serde(default)]
    pub undos: Undos,
}

impl Server {
    /// How much capacity the task takes. A task heavier than the whole capacity takes all of it.
    pub fn weight_of(&self, task: &Task) -> u32 {
        if self.weightless.contains(&task.work.name) {
            0
        } else {
            task.work.weight.min(self.capacity)
        }
    }
}

/// Hands in reports and asks for tasks, in one transaction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exchange {
    /// 1 for a server's first exchange, then one more after each reply. After an error, the very
    /// same exchange is sent again: if it had committed, the reply holds the same claims.
    pub number: u64,
    pub reports: Vec<Report>,
    /// What is left unreported of each earlier exchange that claimed one of the reported tasks.
    pub still_held: Vec<UnreportedTasks>,
    /// What the reported tasks printed, where they printed anything.
    pub logs: Vec<TaskLog>,
    /// The weight that the server can start now, or `None` if it is draining.
    pub free: Option<u32>,
}

/// The tasks that one exchange claimed and that have not been reported yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnreportedTasks {
    pub exchange: u64,
    #[serde(with = "grouped")]
    pub tasks: Vec<Task>,
}

/// The reply to an [`Exchange`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExchangeReply {
    /// The claimed tasks, which fit `free`. An idle server may get one task above its capacity.
    #[serde(with = "grouped")]
    pub tasks: Vec<Task>,
    /// The next task does not fit, so the server claims nothing until it has room for that task.
    pub blocked: bool,
    /// There may be more tasks that fit, so the next exchange should follow at once.
    pub has_more: bool,
}

/// Shows that a process is alive.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heartbeat {
    pub draining: bool,
    /// What running tasks have printed, where that grew since the last heartbeat.
    pub logs: Vec<TaskLog>,
    /// How far each running chunk task has come.
    pub progress: Vec<TaskProgress>,
}

/// The reply to a [`Heartbeat`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// The signals for all servers. Each is repeated until its attempts are reported.
    pub signals: Vec<Signal>,
}

/// The server was declared dead and its claims were revoked. It must end their tasks, forget their
/// reports, and go on under a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revoked;

/// What an attempt has printed so far: clean text, without its middle if it is long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskLog {
    pub id: AttemptRef,
    pub path: Text,
    pub splitkey: Option<Text>,
    /// Bytes of clean text in all. Of two versions of a log, the larger is kept.
    pub size: u64,
    /// The first bytes.
    pub head: String,
    /// The last bytes after `head`. Between the two, `size - head.len() - tail.len()` are left out.
    pub tail: String,
    pub whole: Option<WholeLog>,
}

/// The file that has all of a long log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WholeLog {
    pub name: String,
    /// The host that writes it, and its folder there.
    pub host: String,
    pub folder: String,
    /// The location to which it moves when its attempt has ended.
    pub location: Option<String>,
}

impl WholeLog {
    /// What `bt_purges` has as the `source` of logs in a location, or else on a host.
    pub fn place(location: Option<&str>, host: &str) -> String {
        let place =
            location.map_or_else(|| format!("=host {host}"), |it| format!("=location {it}"));
        place.chars().take(crate::limits::ID_CHARS).collect()
    }
}

impl std::fmt::Display for WholeLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, host, folder, location } = self;
        match location {
            Some(location) => write!(f, "{name} in the location {}", crate::text::quoted(location)),
            None => write!(f, "{folder}/{name} on {host}"),
        }
    }
}
