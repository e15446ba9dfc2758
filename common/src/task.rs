//! Tasks on their way to a server, and reports on their way back.

mod packed;

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::load::LoadReport;
use crate::{EventStatus, Params, RunId, Text, Timestamp, path, pool, text};

/// The names under which SQL and templates find a task's event, path and key.
pub const EVENT_PARAM: &str = "rowcall_event";
pub const PATH_PARAM: &str = "rowcall_path";
pub const TASK_KEY_PARAM: &str = "rowcall_task_key";

/// The entry of [`Work::params`] with the step's [earlier loads](crate::load::EarlierLoad), as
/// JSON. No parameter can have this name.
pub const EARLIER_LOADS: &str = "=earlier";

/// Likewise, the entry with the step's pool.
pub const POOL: &str = "=pool";

/// One node in one execution of an event. Only the controller knows what the numbers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeRef {
    pub run: RunId,
    pub execution: u32,
    pub scope: u32,
    pub node: u32,
}

/// One attempt at one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptRef {
    pub node: NodeRef,
    /// The task's index in the node's split, or 0.
    pub item: u32,
    pub attempt: u32,
}

/// One attempt number at a range of a node's tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptRange {
    pub node: NodeRef,
    pub items: Range<u32>,
    pub attempt: u32,
}

impl AttemptRange {
    pub fn contains(&self, id: &AttemptRef) -> bool {
        self.node == id.node && self.attempt == id.attempt && self.items.contains(&id.item)
    }
}

/// What all tasks of a node have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub node: NodeRef,
    /// Random, so that no other event, even under the same id, has the same commit keys.
    pub salt: u64,
    pub eventid: Text,
    pub path: Text,
    /// The task definition to run.
    pub name: Text,
    pub priority: i32,
    /// It is 0 for an alert's tasks, which even a full server takes.
    pub weight: u32,
    pub timeout: Option<Duration>,
    /// All parameters but `splitby`'s.
    pub params: Params,
    pub splitby: Option<Text>,
    /// For a finally node: how the rest ended.
    pub event_status: Option<EventStatus>,
    /// For a task of job XML: its [`Call`](crate::job::Call), as JSON.
    pub job: Option<Arc<str>>,
}

impl Work {
    /// The name under which its tasks are claimed.
    pub fn queue_name(&self) -> Text {
        pool::queue_name(&self.name, self.params.get(POOL))
    }
}

/// How a server treats the commit record of an earlier attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Run the task. It is the first attempt, or `maxattempts` or an operator asked for another.
    Run,
    /// An earlier attempt ended unreported. Go on only if its commit record shows that this is safe.
    Resume,
    /// An earlier attempt ended unreported. Only fence it and report what its commit record shows.
    Settle,
}

/// What sets one task apart from the others of its node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "packed::AttemptSpec", into = "packed::AttemptSpec")]
pub struct AttemptSpec {
    pub item: u32,
    pub attempt: u32,
    /// Raised when the task is to run again as new work.
    pub generation: u32,
    pub splitkey: Option<Text>,
    pub mode: Mode,
    /// Whether a failure of this attempt halts the event.
    pub fatal: bool,
    /// If this attempt continues an interrupted one: when that began, in seconds since 1970.
    pub began: Option<NonZeroU32>,
    /// The commits that earlier attempts reported. The commit record must show at least as many.
    pub commits: u64,
}

/// One attempt for a server to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub work: Arc<Work>,
    pub spec: AttemptSpec,
}

impl Task {
    pub fn id(&self) -> AttemptRef {
        AttemptRef { node: self.work.node, item: self.spec.item, attempt: self.spec.attempt }
    }

    pub fn shares_work(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.work, &other.work)
    }

    /// Every parameter, with this task's own split value.
    pub fn params(&self) -> Params {
        let mut params = self.work.params.clone();
        params.remove(EARLIER_LOADS);
        params.remove(POOL);
        if let (Some(name), Some(value)) = (&self.work.splitby, &self.spec.splitkey) {
            params.set(name.clone(), value.clone());
        }
        params
    }

    /// The parameters for SQL and templates: the task's own, and its event, path and key.
    pub fn template_params(&self) -> Params {
        self.with_keys(self.params())
    }

    /// Adds the task's event, path and key. They win, so that no submitter can forge them.
    pub fn with_keys(&self, mut params: Params) -> Params {
        params.set(EVENT_PARAM, self.work.eventid.clone());
        params.set(PATH_PARAM, self.path());
        params.set(TASK_KEY_PARAM, self.key());
        params
    }

    /// The path by which an operator names this task.
    pub fn path(&self) -> String {
        path::of_task(&self.work.path, self.spec.splitkey.as_deref())
    }

    /// The prefix of the keys of all commit records of this task's event.
    pub fn run_key(&self) -> String {
        run_key(self.work.node.run, self.work.salt)
    }

    /// The idempotency key: the same over all attempts, and different for any other work.
    pub fn key(&self) -> String {
        let identity = format!("{}/{}/{}", self.run_key(), self.spec.generation, self.path());
        blake3::hash(identity.as_bytes()).to_hex()[..32].to_owned()
    }
}

/// For serde's `with`: writes what neighbouring tasks of one node share only once.
pub mod grouped {
    use serde::{Deserializer, Serializer};

    use super::{Arc, AttemptSpec, Deserialize, Serialize, Task, Work};

    pub fn serialize<S: Serializer>(tasks: &[Task], serializer: S) -> Result<S::Ok, S::Error> {
        let groups: Vec<(&Work, Vec<&AttemptSpec>)> = tasks
            .chunk_by(Task::shares_work)
            .map(|group| (&*group[0].work, group.iter().map(|task| &task.spec).collect()))
            .collect();
        groups.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Task>, D::Error> {
        let groups = Vec::<(Arc<Work>, Vec<AttemptSpec>)>::deserialize(deserializer)?;
        let tasks_of = |(work, specs): (Arc<Work>, Vec<AttemptSpec>)| {
            specs.into_iter().map(move |spec| Task { work: work.clone(), spec })
        };
        Ok(groups.into_iter().flat_map(tasks_of).collect())
    }
}

/// Identifies an event among all that ever left commit records in a source.
pub fn run_key(run: RunId, salt: u64) -> String {
    format!("{salt:016x}-{run}")
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Completed,
    Failed,
    /// It ran past its node's `timeout`.
    TimedOut,
    /// It was ended, by the controller's signal or by its server's shutdown. A task in
    /// [`Mode::Settle`] whose commit record is not `done` also ends this way.
    Stopped,
    /// It paused at a checkpoint, from which the next attempt goes on.
    Paused,
    /// Its server died, or it lost its connection during statements that commit by themselves.
    Lost,
    /// No server had claimed it when the controller took it back.
    Withdrawn,
}

/// What an attempt that did not complete has left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// Nothing that another attempt would repeat: it never began, rolled back, or is at a checkpoint.
    None,
    /// It may have had an effect, but the task is idempotent.
    Harmless,
    /// It may have had an effect that another attempt would repeat.
    Possible,
    /// Its commit record would tell, but no server has fenced the attempt and read it yet.
    Unsettled,
}

/// The output in which an attempt that did not complete reports its task's commits. No parameter
/// can have this name. A field of [`Report`] would change the format of every stored report.
const COMMITS: &str = "=commits";

/// Likewise, the output in which a load reports its rows.
const LOAD: &str = "=load";

/// Likewise, the output by which a failed attempt says that another would be of no use.
const FINAL: &str = "=final";

/// The end of one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub id: AttemptRef,
    pub outcome: Outcome,
    pub effect: Effect,
    /// Copied from [`AttemptSpec::fatal`].
    pub fatal: bool,
    pub start: Timestamp,
    pub end: Timestamp,
    pub message: Option<Text>,
    pub outputs: Params,
    /// The source in which the attempt may have left a commit record, which a purge deletes.
    pub source: Option<Text>,
}

impl Report {
    /// A report with no message, outputs or source.
    pub fn new(task: &Task, outcome: Outcome, effect: Effect, time: Range<Timestamp>) -> Self {
        Self {
            id: task.id(),
            outcome,
            effect,
            fatal: task.spec.fatal,
            start: time.start,
            end: time.end,
            message: None,
            outputs: Params::new(),
            source: None,
        }
    }

    pub fn with_message(self, message: &str) -> Self {
        Self { message: Some(text::message(message)), ..self }
    }

    /// Tells the controller how many commits the task is known to have made.
    pub fn set_commits(&mut self, commits: u64) {
        self.outputs.set(COMMITS, commits.to_string());
    }

    /// Takes out what [`Self::set_commits`] has put in, or gives 0.
    pub fn take_commits(&mut self) -> u64 {
        self.outputs.remove(COMMITS).and_then(|commits| commits.parse().ok()).unwrap_or(0)
    }

    /// Tells the controller not to try the task again by itself.
    pub fn set_final(&mut self) {
        self.outputs.set(FINAL, "");
    }

    /// Takes out what [`Self::set_final`] has put in.
    pub fn take_final(&mut self) -> bool {
        self.outputs.remove(FINAL).is_some()
    }

    pub fn set_load(&mut self, load: &LoadReport) {
        self.outputs.set(LOAD, serde_json::to_string(load).expect("a load is always JSON"));
    }

    /// Takes out what [`Self::set_load`] has put in.
    pub fn take_load(&mut self) -> Option<LoadReport> {
        serde_json::from_str(&self.outputs.remove(LOAD)?).ok()
    }

    /// Whether nothing more of the event may be claimed once this report is stored.
    pub fn halts_event(&self) -> bool {
        self.fatal
            && match self.outcome {
                Outcome::Failed | Outcome::TimedOut => true,
                Outcome::Lost | Outcome::Stopped => self.effect == Effect::Possible,
                Outcome::Completed | Outcome::Paused | Outcome::Withdrawn => false,
            }
    }
}

/// The controller's request to a server about attempts that it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal {
    pub span: AttemptRange,
    pub request: SignalKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SignalKind {
    /// Pause at the next checkpoint. A task without checkpoints keeps running.
    Pause,
    /// End now, with all child processes and SQL.
    End,
}
