//! The JSON that both the API and the command line's `--json` give.

use std::collections::{BTreeMap, HashSet};

use rowcall_common::operator::Verb;
use rowcall_common::progress::TaskProgress;
pub use rowcall_common::submission::Time;
use rowcall_common::{Params, Text};
use rowcall_store::PastCommand;
use serde::{Deserialize, Serialize};

use crate::inspect::{self, Entry, EventView, NodeView, ScheduleView, ServerView};

pub type Values = BTreeMap<Text, Text>;

pub fn values(params: &Params) -> Values {
    params.iter().map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// An event, as a list shows it.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct EventLine {
    pub eventid: Text,
    pub nodemapid: Text,
    /// That of `bt_eventsrunlog`, or `WAITING` for an event that no controller has taken.
    pub status: &'static str,
    pub starttime: Option<Time>,
    pub endtime: Option<Time>,
    /// Why it ended badly, why it waits, or where it is.
    pub remark: String,
    /// In the overview, why an event that has not ended needs a person.
    pub concern: Option<&'static str>,
    /// In the overview, how much of an event under way is done, from 0 to 1.
    pub share_done: Option<f64>,
}

impl From<&Entry> for EventLine {
    fn from(Entry { view, remark, concern }: &Entry) -> Self {
        let share = |node: &NodeView| match node.status {
            Some(status) if status.ended_well() => 1.0,
            _ => f64::from(node.done) / f64::from(node.total.max(1)),
        };
        let steps = view.nodes.len() as f64;
        Self {
            eventid: view.eventid.clone(),
            nodemapid: view.nodemapid.clone(),
            status: view.word(),
            starttime: view.start.map(Time),
            endtime: view.end.map(Time),
            remark: remark.clone(),
            concern: *concern,
            share_done: (steps > 0.0).then(|| view.nodes.iter().map(share).sum::<f64>() / steps),
        }
    }
}

/// All that is known of one event.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Event {
    pub eventid: Text,
    pub nodemapid: Text,
    /// That of `bt_eventsrunlog`, or `WAITING` for an event that no controller has taken.
    pub status: &'static str,
    /// Why it needs a person although it has not ended: `HELD`, `UNSERVED` or `LATE`.
    pub concern: Option<&'static str>,
    pub execution: Option<u32>,
    /// Why it does not move.
    pub waiting: Option<String>,
    /// Why it failed, was stopped or was rejected.
    pub message: Option<Text>,
    pub starttime: Option<Time>,
    pub endtime: Option<Time>,
    /// By when it should have ended, if its map says so.
    pub deadline: Option<Time>,
    /// It had not.
    pub late: bool,
    /// Its own, as restarts have amended them. A job has those of its latest execution.
    pub params: Values,
    /// What operators gave with `RETRY` and `RESTART`, oldest first.
    pub amendments: Vec<Amendment>,
    pub outputs: Values,
    /// Each comes before those inside it. Of a split sub-map, up to 20 branches are listed.
    pub nodes: Vec<Node>,
    pub failures: Vec<Failure>,
    /// The audit trail, oldest first.
    pub commands: Vec<Command>,
    /// Its running chunk tasks.
    pub progress: Vec<Progress>,
    /// Commands that would get it moving.
    pub advice: Vec<Advice>,
    /// The commands that its status takes without a target.
    pub takes: Vec<&'static str>,
    /// Those that it takes with one.
    pub takes_with_target: Vec<&'static str>,
}

impl Event {
    pub fn new(
        view: &EventView,
        failures: &[inspect::Failure],
        commands: &[PastCommand],
        progress: &[TaskProgress],
    ) -> Self {
        let critical = view.critical_path();
        let takes = |aimed| {
            inspect::fitting_verbs(view.status, aimed).into_iter().map(Verb::as_str).collect()
        };
        let amendment = |it: &inspect::AmendmentView| Amendment {
            params: values(&it.params),
            reach: it.reach.clone(),
        };
        let advice = |it: inspect::Advice| Advice {
            command: it.verb.as_str(),
            target: it.target.map(Text::from),
            effect: it.effect,
        };
        Self {
            eventid: view.eventid.clone(),
            nodemapid: view.nodemapid.clone(),
            status: view.word(),
            concern: view.concern(),
            execution: view.execution,
            waiting: view.waiting.clone(),
            message: view.message.clone(),
            starttime: view.start.map(Time),
            endtime: view.end.map(Time),
            deadline: view.deadline.map(Time),
            late: view.late,
            params: values(&view.params),
            amendments: view.amendments.iter().map(amendment).collect(),
            outputs: values(&view.outputs),
            nodes: view.all_nodes().into_iter().map(|it| Node::new(it, &critical)).collect(),
            failures: failures.iter().map(Failure::from).collect(),
            commands: commands.iter().map(Command::from).collect(),
            progress: progress.iter().map(Progress::from).collect(),
            advice: inspect::advice(view).into_iter().map(advice).collect(),
            takes: takes(false),
            takes_with_target: takes(true),
        }
    }
}

/// Parameters that an operator gave for a part of an event.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Amendment {
    pub params: Values,
    /// The work that gets them, in words.
    reach: Text,
}

/// A step of an event.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Node {
    path: Text,
    /// The task's name, or the sub-map's id.
    name: Text,
    alias: Option<Text>,
    submap: bool,
    split: bool,
    /// That of `bt_nodesrunlog`, or `PENDING` for a step that has not started.
    status: &'static str,
    total: u32,
    done: u32,
    failed: u32,
    starttime: Option<Time>,
    endtime: Option<Time>,
    message: Option<Text>,
    /// Why it, or some of its tasks, do not run.
    waiting: Option<String>,
    /// It has tasks ready, and no live server has their name.
    unserved: bool,
    /// It is on the chain of steps that the event's end has waited for.
    critical: bool,
    /// How many of its tasks run.
    running: u32,
    /// Up to 20 of those.
    tasks: Vec<RunningTask>,
    /// The paths of those of its branches whose steps are listed, the ones in trouble first.
    branches: Vec<String>,
    /// The paths of its split's first 20 tasks or branches.
    first_targets: Vec<String>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
struct RunningTask {
    target: String,
    attempt: u32,
    server: Text,
    starttime: Time,
}

impl Node {
    fn new(node: &NodeView, critical: &HashSet<&str>) -> Self {
        let running = node.running.iter().map(|it| RunningTask {
            target: it.task.target.clone(),
            attempt: it.task.attempt,
            server: it.server.clone(),
            starttime: Time(it.start),
        });
        let target = |value: &Text| rowcall_common::path::of_task(&node.path, Some(value));
        Self {
            path: node.path.clone(),
            name: node.name.clone(),
            alias: node.alias.clone(),
            submap: node.is_map,
            split: node.is_split,
            status: node.word(),
            total: node.total,
            done: node.done,
            failed: node.failed,
            starttime: node.start.map(Time),
            endtime: node.end.map(Time),
            message: node.message.clone(),
            waiting: node.waiting.clone(),
            unserved: node.unserved,
            critical: critical.contains(&*node.path),
            running: node.running_count,
            tasks: running.collect(),
            branches: node.branches.iter().map(|it| it.target.clone()).collect(),
            first_targets: node.values.iter().map(target).collect(),
        }
    }
}

/// A task that has failed or is held, or a step that could not start one. Up to 20 for each step.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Failure {
    /// Its step's.
    path: Text,
    target: Text,
    attempt: Option<u32>,
    message: String,
    /// For the first three, the end of what the attempt printed.
    output: String,
    /// Its server died, so it may have taken effect.
    lost: bool,
}

impl From<&inspect::Failure<'_>> for Failure {
    fn from(it: &inspect::Failure) -> Self {
        Self {
            path: it.node.path.clone(),
            target: it.target().into(),
            attempt: it.task.map(|task| task.attempt),
            message: it.message.clone(),
            output: it.output.clone(),
            lost: it.is_lost,
        }
    }
}

/// A row of `bt_commands`.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Command {
    command: String,
    target: String,
    pub params: String,
    issuer: String,
    reason: String,
    createtime: Option<Time>,
    /// `OK` or why not, once a controller has taken it.
    result: Option<Text>,
}

impl From<&PastCommand> for Command {
    fn from(past: &PastCommand) -> Self {
        let rowcall_common::operator::Command { command, target, params, issuer, reason, .. } =
            past.command.clone();
        let (createtime, result) = (past.created.map(Time), past.result.clone());
        Self { command, target, params, issuer, reason, createtime, result }
    }
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Advice {
    command: &'static str,
    target: Option<Text>,
    effect: &'static str,
}

/// How far a running chunk task has come.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Progress {
    target: String,
    attempt: u32,
    /// Records read, written, filtered and skipped, and commits.
    counts: BTreeMap<&'static str, u64>,
    share_done: Option<f64>,
    records_per_second: f64,
    seconds_left: Option<f64>,
    seconds_reading: f64,
    seconds_processing: f64,
    seconds_writing: f64,
}

impl From<&TaskProgress> for Progress {
    fn from(TaskProgress { id, path, progress }: &TaskProgress) -> Self {
        Self {
            target: path.clone(),
            attempt: id.attempt,
            counts: progress.counts.named().into(),
            share_done: progress.share_done,
            records_per_second: progress.rate(),
            seconds_left: progress.time_left().map(|it| it.as_secs_f64()),
            seconds_reading: progress.reading.as_secs_f64(),
            seconds_processing: progress.processing.as_secs_f64(),
            seconds_writing: progress.writing.as_secs_f64(),
        }
    }
}

/// Work that a restart would do.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Rerun {
    path: Text,
    name: Text,
    /// The tasks or branches that are left, or null for a step that would run from its start.
    left: Option<u32>,
    /// How many stay finished.
    done: u32,
    /// The amended values that it would get, and which of its tasks would if not all.
    amended: Vec<String>,
}

impl From<inspect::Rerun> for Rerun {
    fn from(inspect::Rerun { path, name, left, done, amended }: inspect::Rerun) -> Self {
        Self { path, name, left, done, amended }
    }
}

/// A controller or a task server.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Server {
    name: Text,
    /// `controller` or `taskserver`.
    role: &'static str,
    /// `LIVE`, `DRAINING`, `SILENT` or `LOST`.
    state: &'static str,
    leader: bool,
    host: Text,
    pid: i64,
    capacity: u32,
    /// The sum of the weights of the tasks that it runs.
    load: u64,
    running: usize,
    only_event: Option<Text>,
    /// Its calls come through the broker.
    relayed: bool,
    /// The names that it serves.
    tasks: Vec<Text>,
    starttime: Time,
    heartbeat: Time,
}

impl From<ServerView> for Server {
    fn from(ServerView { row, state, leads, running, load, .. }: ServerView) -> Self {
        Self {
            name: row.server.name,
            role: row.server.role.as_str(),
            state,
            leader: leads,
            host: row.host,
            pid: row.pid,
            capacity: row.server.capacity,
            load,
            running,
            only_event: row.server.only_event,
            relayed: row.server.is_relayed,
            tasks: row.server.catalog.into_keys().collect(),
            starttime: Time(row.start),
            heartbeat: Time(row.last_heartbeat),
        }
    }
}

/// A row of `bt_schedules`, and how it stands.
#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Schedule {
    scheduleid: Text,
    nodemapid: Text,
    cron: Text,
    timezone: Text,
    calendar: Text,
    dayrule: Text,
    misfire: Text,
    overlap: Text,
    params: Text,
    enabled: bool,
    /// `ENABLED`, `DISABLED`, `BLOCKED` or `FAULTY`.
    state: &'static str,
    /// Why it cannot fire, or why its events would be rejected.
    fault: Option<String>,
    last: Option<LastFiring>,
    /// The firings whose events wait behind the last.
    queued: i64,
    /// Why those, or the next firing, cannot start.
    blocked: Option<String>,
    note: Option<String>,
    /// For each firing to come: `scheduled_at`, `bizdate`, `prev_bizdate` and `month_end`.
    next: Vec<Values>,
    /// The latest first. A list of schedules leaves them out.
    dropped: Vec<Dropped>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
struct LastFiring {
    eventid: Text,
    /// Its event's, or `PURGED`.
    status: &'static str,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
struct Dropped {
    first: String,
    last: String,
    count: i64,
    reason: Text,
}

impl From<&ScheduleView> for Schedule {
    fn from(view: &ScheduleView) -> Self {
        let row = view.row.clone();
        let dropped = view.dropped.iter().map(|it| Dropped {
            first: it.first.to_string(),
            last: it.last.to_string(),
            count: it.count,
            reason: it.reason.clone(),
        });
        Self {
            scheduleid: row.scheduleid,
            nodemapid: row.nodemapid,
            cron: row.cron,
            timezone: view.zone().into(),
            calendar: row.calendar,
            dayrule: row.dayrule,
            misfire: row.misfire,
            overlap: row.overlap,
            params: row.params,
            enabled: view.enabled,
            state: view.state(),
            fault: view.fault.clone(),
            last: view.last.clone().map(|(eventid, status)| LastFiring { eventid, status }),
            queued: view.queued,
            blocked: view.blocked.clone(),
            note: view.note.clone(),
            next: view.next.iter().map(|next| values(&next.dates)).collect(),
            dropped: dropped.collect(),
        }
    }
}

/// A place among an event's skipped records: after this record of this task, in its nth source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SkippedPlace {
    pub source: usize,
    pub task: String,
    pub number: u64,
}
