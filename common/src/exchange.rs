//! The two calls that a task server makes: `exchange` and `heartbeat`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Text;
use crate::progress::TaskProgress;
use crate::status::words;
use crate::task::{AttemptRef, Effect, Report, Signal, Task, grouped};

words! {
    /// What a process is for.
    Role {
        Controller = "controller",
        TaskServer = "taskserver",
    }
}

words! {
    /// How a process stands in `bt_servers`.
    ServerState {
        Live = "LIVE",
        Draining = "DRAINING",
        Lost = "LOST",
    }
}

/// One start of a process, as it announces itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// New at each start, whatever the name.
    pub id: Text,
    pub name: Text,
    pub role: Role,
    pub capacity: u32,
    /// The silence after which this process counts as dead.
    pub lease: Duration,
    /// The task names that it serves, each with what an attempt leaves behind if the process dies.
    pub catalog: BTreeMap<Text, Effect>,
    /// For `rowcall run`: the one event whose tasks it claims.
    pub only_event: Option<Text>,
    /// The names of the tasks that only wait, and so hold no capacity.
    pub weightless: BTreeSet<Text>,
    /// A task server whose calls come through the broker.
    pub is_relayed: bool,
}

impl Server {
    /// What the task takes of the capacity. One that is heavier takes all.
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
    /// One for each earlier exchange that granted one of the reported tasks.
    pub still_held: Vec<Held>,
    /// What the reported tasks printed, where they printed anything.
    pub logs: Vec<TaskLog>,
    /// The weight that the server can start now. One that is draining starts nothing at all.
    pub free: Option<u32>,
}

/// Those of an exchange's tasks that are still unreported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub exchange: u64,
    #[serde(with = "grouped")]
    pub tasks: Vec<Task>,
}

/// The reply to an [`Exchange`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Granted {
    /// They fit `free`; or there is one, heavier than the capacity, and all capacity is free.
    #[serde(with = "grouped")]
    pub tasks: Vec<Task>,
    /// The next task does not fit, and the server drains for it.
    pub blocked: bool,
}

/// Shows that a process lives.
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
pub struct Pulse {
    /// Every signal in force, for all servers. One is repeated until its attempts are reported.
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
}
