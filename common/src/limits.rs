//! Every stated limit of size and nesting.

/// Characters in an id or a name: what fits an index on every database.
pub const ID_CHARS: usize = 200;

/// Bytes in one list of parameters, in all parameters of one task, and in all outputs of one node.
/// Each travels in one row, and MariaDB refuses rows above 16 MiB by default.
pub const PARAMS_BYTES: usize = 15_000_000;

/// A parameter above this size is stored once and shared. Up to it, copies in the tasks' rows cost
/// less than another row and its round trips.
pub const LARGE_PARAM_BYTES: usize = 32 << 10;

/// Values in one split.
pub const SPLIT_VALUES: u32 = 1_000_000_000;

/// Bytes in one value of a split.
pub const SPLIT_VALUE_BYTES: usize = 4096;

/// Relations and finally nodes in a map, with all its sub-maps.
pub const RELATIONS: usize = 50_000;

/// A map with this many relations is large. A new event of a large map waits while the running
/// ones have [`LARGE_MAP_RELATIONS`] relations together.
pub const LARGE_MAP: usize = 1000;
pub const LARGE_MAP_RELATIONS: usize = 100_000;

/// Levels of maps inside maps.
pub const NESTING: usize = 32;

/// The largest weight, capacity, `maxattempts` or `maxparallel`.
pub const COUNT: u32 = 1_000_000_000;

/// The longest timeout or delay: ten years.
pub const SECONDS: f64 = 315_360_000.0;

/// Bytes in a description, target, issuer or reason. MySQL's `TEXT` holds four times as much.
pub const NOTE_BYTES: usize = 16_000;

/// Bytes in a message on the broker's queue of events.
pub const BROKER_MESSAGE_BYTES: usize = 16 << 20;

/// Bytes of outputs in an outcome. An outcome that the broker refused would block all later ones.
pub const OUTCOME_BYTES: usize = 256 << 10;

/// Bytes kept of a message.
pub const MESSAGE_BYTES: usize = 2000;

/// Bytes kept from the start of what an attempt prints.
pub const LOG_HEAD_BYTES: usize = 32 * 1024;

/// Bytes kept from the end of what an attempt prints.
pub const LOG_TAIL_BYTES: usize = 96 * 1024;

/// How often a task moves to another server by itself before its loss counts as a failure.
pub const MOVES: u8 = 5;

/// Bytes in one record of a chunk step's input.
pub const RECORD_BYTES: usize = 16 << 20;

/// A chunk commits once its records take this much memory, however few they are.
pub const CHUNK_BYTES: usize = 32 << 20;

/// Bytes kept of a record that was skipped.
pub const SKIPPED_RECORD_BYTES: usize = 256 << 10;

/// Bytes in the footer of a Parquet file.
pub const PARQUET_FOOTER_BYTES: usize = 32 << 20;

/// Levels in the schema of a Parquet file.
pub const PARQUET_DEPTH: usize = 50;

/// The memory for the dictionaries of a Parquet row group, and one page of each of its columns.
pub const PARQUET_PAGES_BYTES: u64 = 512 << 20;

/// Partitions of one input.
pub const PARTITIONS: u64 = 500;

/// Characters in the id of a schedule or a trigger, which leaves room for the rest of its events' ids.
pub const SCHEDULE_ID_CHARS: usize = ID_CHARS - "@2030-01-31T22:00:00Z".len();

/// Firings in one backfill.
pub const BACKFILL: usize = 100_000;

/// Bytes in the list of causes that one alert has.
pub const ALERT_BYTES: usize = 60_000;

/// `wait` tasks of one name that are handed to each task server at once.
pub const WAITS: u32 = 100_000;

/// Bytes in a document of job XML, and in all that its substitutions give for one task.
pub const JOB_BYTES: usize = 2 << 20;

/// Levels of elements in job XML, and of substitutions inside substitutions. A stored plan takes
/// two levels of JSON for each, of which its reader allows 128.
pub const JOB_DEPTH: usize = 50;

/// Steps and decisions in a job.
pub const JOB_STEPS: usize = 1000;

/// Partitions of a job's step. The task that ends the step is given the results of all.
pub const JOB_PARTITIONS: u64 = 10_000;

/// Partitions of a step that run at once. Each tick looks at all of these, and stores them.
pub const JOB_THREADS: usize = 1000;

/// Bytes of JSON in the transient, persistent and collected data, the outputs and the partition plan
/// of one task.
pub const JOB_DATA_BYTES: usize = 1 << 20;

/// The entries of one folder on a server.
pub const FOLDER_ENTRIES: usize = 1_000_000;

/// How long a source or a location may be out of reach: enough for a restart or a failover.
pub fn outage_limit(lease: std::time::Duration) -> std::time::Duration {
    (lease * 6).max(std::time::Duration::from_secs(10))
}

/// Tasks or branches of one step that hold locks or wait for them at once.
pub const LOCK_HOLDERS: usize = 256;

/// Locks that one holder takes together.
pub const LOCKS: usize = 10_000;
