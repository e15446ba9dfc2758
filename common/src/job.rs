//! What passes between the controller and a task server for job XML.
//!
//! Each task of a job carries a [`Call`], with every substitution made, and its report carries an
//! [`Answer`], however the attempt ended.

use serde::{Deserialize, Serialize};

pub use crate::error_rule::{Classes, ErrorRule, THROWABLE};
use crate::status::words;
use crate::{Params, Text, Timestamp, is_default};

/// Users' data, in any form that JSON can hold.
pub type Data = serde_json::Value;

/// The output that holds an [`Answer`], as JSON.
pub const ANSWER: &str = "answer";

/// The output by which a task gives its exit status.
pub const EXIT_STATUS: &str = "exit_status";

/// The output in which a command that fails inside a job leaves its exit code.
pub const EXIT_CODE: &str = "exit_code";

/// A parameter of `RESTART`, whose value is the execution to go on from. With it, the other
/// parameters replace the earlier ones instead of amending them.
pub const REPLACE: &str = "*";

/// Stands for IBM's stock streams in a task's name. Every server that has a writer serves it.
pub const STOCK_STREAM: &str = "stock-stream";

/// The name under which a chunk step goes to the servers that have its writer.
pub fn chunk_task(writer: &str) -> Text {
    format!("writer:{writer}").into()
}

/// Properties as a definition's parameters. `app.size` is also `app_size`, which a placeholder, a
/// SQL parameter and a shell can spell.
pub fn as_parameters(properties: &Params) -> Params {
    let aliases = properties.aliases(char::is_alphanumeric);
    let aliases = aliases.map(|(name, value)| (name.into(), value.clone()));
    let own = properties.iter().map(|(name, value)| (name.clone(), value.clone()));
    aliases
        .chain(own)
        .filter(|(name, _): &(Text, _)| crate::params::check_name(name).is_ok())
        .collect()
}

words! {
    /// The status of a job or a step, in the words of the specification.
    BatchStatus {
        /// No controller has started it yet.
        Starting = "STARTING",
        /// Under way, or suspended.
        Started = "STARTED",
        /// Told to stop.
        Stopping = "STOPPING",
        /// Ended by an operator or a `stop` element.
        Stopped = "STOPPED",
        /// Ended by an error or a `fail` element.
        Failed = "FAILED",
        /// Ended successfully.
        Completed = "COMPLETED",
        /// It can never be restarted.
        Abandoned = "ABANDONED",
    }
}

/// The counts of one step execution, summed over its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[deny(missing_docs)]
pub struct Metrics {
    /// Items that were read without an error, in chunks that committed.
    pub read: u64,
    /// Items that were written, in chunks that committed.
    pub write: u64,
    /// Items that the processor dropped.
    pub filter: u64,
    /// Chunks that committed.
    pub commit: u64,
    /// Chunks that were rolled back.
    pub rollback: u64,
    /// The reader's errors that were skipped.
    pub read_skip: u64,
    /// The processor's errors that were skipped.
    pub process_skip: u64,
    /// The writer's errors that were skipped, of which one may have cost a whole chunk.
    pub write_skip: u64,
}

#[deny(missing_docs)]
impl Metrics {
    /// Skipped errors of all three kinds.
    pub fn skips(&self) -> u64 {
        self.read_skip + self.process_skip + self.write_skip
    }
}

impl std::ops::Add for Metrics {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            read: self.read + other.read,
            write: self.write + other.write,
            filter: self.filter + other.filter,
            commit: self.commit + other.commit,
            rollback: self.rollback + other.rollback,
            read_skip: self.read_skip + other.read_skip,
            process_skip: self.process_skip + other.process_skip,
            write_skip: self.write_skip + other.write_skip,
        }
    }
}

/// Names one execution of an instance.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExecutionId {
    /// The event's `eventid`.
    pub instance: String,
    /// The first execution is 1, and each restart adds 1.
    pub number: u32,
}

impl std::fmt::Display for ExecutionId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "execution {} of {}", self.number, crate::text::quoted(&self.instance))
    }
}

/// An execution as it stood when it was read.
#[derive(Clone, Debug)]
pub struct JobExecution {
    /// Its instance and number.
    pub id: ExecutionId,
    /// The job's id, which is the event's `nodemapid`.
    pub job_name: String,
    /// An event that was rejected has `FAILED`.
    pub batch_status: BatchStatus,
    /// `None` until it has ended. In xJCL, it is the return code.
    pub exit_status: Option<String>,
    /// The parameters that the job's substitutions see.
    pub parameters: Params,
    /// `None` until a controller has taken the event.
    pub start: Option<Timestamp>,
    /// `None` until it has ended.
    pub end: Option<Timestamp>,
}

impl JobExecution {
    /// Whether it is starting, started or stopping.
    pub fn is_running(&self) -> bool {
        matches!(
            self.batch_status,
            BatchStatus::Starting | BatchStatus::Started | BatchStatus::Stopping
        )
    }
}

/// One start of a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[deny(missing_docs)]
pub struct StepExecution {
    /// Unique within its job instance.
    pub id: u32,
    /// The step's id in the job XML.
    pub step_name: Text,
    /// The number of the job execution that it belongs to.
    pub execution: u32,
    /// Its status.
    pub batch_status: BatchStatus,
    /// `None` while it runs.
    pub exit_status: Option<Text>,
    /// When it started.
    pub start: Timestamp,
    /// `None` while it runs.
    pub end: Option<Timestamp>,
    /// Its counts.
    pub metrics: Metrics,
    /// What its artifacts have kept for a restart.
    pub persistent_data: Data,
    /// The outputs of its command, query or chunk step.
    pub outputs: Params,
}

/// A name to look up in a task server's definitions, with its own properties.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: Text,
    pub properties: Params,
}

/// What artifacts can set in the context of a job or a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContextData {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<Text>,
    #[serde(skip_serializing_if = "Data::is_null")]
    pub transient: Data,
}

/// What a task is to do for its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub job_name: Text,
    pub job_properties: Params,
    pub job_status: BatchStatus,
    pub job: ContextData,
    /// Empty for a job's own listeners.
    pub step_name: Text,
    pub step_id: u32,
    pub step_properties: Params,
    pub step: ContextData,
    pub persistent: Data,
    /// The attempt that left `persistent`, or 0. A later attempt's checkpoint has newer data.
    pub persistent_attempt: u32,
    pub listeners: Vec<Artifact>,
    /// Set for one partition of a step, whose listeners have run elsewhere.
    pub is_partition: bool,
    pub collector: Option<Artifact>,
    pub action: Action,
}

impl Call {
    pub fn new(job_name: Text, action: Action) -> Self {
        Self {
            job_name,
            job_properties: Params::new(),
            job_status: BatchStatus::Started,
            job: ContextData::default(),
            step_name: Text::default(),
            step_id: 0,
            step_properties: Params::new(),
            step: ContextData::default(),
            persistent: Data::Null,
            persistent_attempt: 0,
            listeners: Vec::new(),
            is_partition: false,
            collector: None,
            action,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    BeforeJob,
    AfterJob,
    Batchlet(Artifact),
    /// An xJCL `exec`: a batchlet whose exit code is a return code, and no failure.
    Native(Artifact),
    Decide(Artifact, Vec<StepExecution>),
    Chunk(Box<ChunkSpec>),
    /// An xJCL step of the user's own class, and its streams.
    OwnStep(Artifact, Box<ChunkSpec>),
    Begin(Begin),
    End(End),
}

/// The start of a partitioned step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Begin {
    pub plan: PartitionPlan,
    /// If there is a mapper, it gives the plan.
    pub mapper: Option<Artifact>,
    pub reducer: Option<Artifact>,
    /// The partitions of an earlier execution that left work unfinished.
    pub earlier: Option<Vec<Params>>,
}

/// The end of a partitioned step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub analyzer: Option<Artifact>,
    pub reducer: Option<Artifact>,
    /// The combined status of the step's start and its partitions.
    pub status: BatchStatus,
    pub error: Option<Text>,
    pub partitions: Vec<Partition>,
}

/// The result of one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    pub batch_status: BatchStatus,
    pub exit_status: Text,
    pub metrics: Metrics,
    pub collected: Vec<Data>,
}

/// How a step is divided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[deny(missing_docs)]
pub struct PartitionPlan {
    /// The properties of each partition.
    pub partitions: Vec<Params>,
    /// How many run at once. 0 is all.
    pub threads: usize,
    /// On a restart, discard what earlier partitions have done, and use this count.
    pub overrides: bool,
}

/// A chunk step. An xJCL step of the user's own class may have any number of streams.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChunkSpec {
    pub streams: Vec<Stream>,
    pub processor: Option<Artifact>,
    pub item_count: Option<u64>,
    pub seconds: Option<u64>,
    pub algorithm: Option<Artifact>,
    /// Seconds that one chunk may take. 0 is no limit.
    pub timeout: u64,
    pub skip: ErrorRule,
    pub retry: ErrorRule,
    pub no_rollback: Classes,
    pub threshold: Option<Threshold>,
    /// xJCL skips before it retries, and does not retry item by item.
    pub is_xjcl: bool,
}

pub const INPUT_STREAM: &str = "inputStream";
pub const OUTPUT_STREAM: &str = "outputStream";
pub const ERROR_STREAM: &str = "errorStream";

/// A reader or a writer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stream {
    pub logical_name: Text,
    /// The server uses the first of these names that it knows.
    pub names: Vec<Text>,
    pub properties: Params,
    /// The stream's own skip rule, which replaces the step's.
    pub skip: Option<ErrorRule>,
    /// Whether a file writer appends to its file.
    pub appends: bool,
}

impl Stream {
    /// Whether it is an output, as far as its names tell.
    pub fn writes(&self) -> bool {
        match &*self.logical_name {
            INPUT_STREAM => false,
            OUTPUT_STREAM | ERROR_STREAM => true,
            _ => self.names.last().is_some_and(|it| it.contains("Writer") || it.contains("Output")),
        }
    }
}

/// How many records may go to the error stream before the step fails.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Threshold {
    Records(u64),
    Percent(u64),
}

/// What an attempt leaves for the rest of its job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    #[serde(skip_serializing_if = "is_default")]
    pub job: ContextData,
    #[serde(skip_serializing_if = "is_default")]
    pub step: ContextData,
    #[serde(skip_serializing_if = "is_default")]
    pub persistent: Data,
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: Metrics,
    #[serde(skip_serializing_if = "is_default")]
    pub collected: Vec<Data>,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Params,
    /// From [`Action::Begin`].
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Option<PartitionPlan>,
    /// Why the mapper has given no partitions, if its outputs do not say so outright.
    #[serde(skip_serializing_if = "is_default")]
    pub why_no_partitions: Option<Text>,
    /// The step's status, from [`Action::End`], which may succeed though its step has failed.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<BatchStatus>,
    /// Whether the server failed before it could assemble the step.
    #[serde(skip_serializing_if = "is_default")]
    pub uninitialised: bool,
}
