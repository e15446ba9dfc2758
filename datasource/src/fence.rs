//! Commit records and fences: what a task has done in a source, and which attempt may go on.
//!
//! A commit record is a row of `bt_marks`. An attempt commits its fence there, takes a lock that is
//! named after the fence, and then writes only under `WHERE fence = mine`. Whoever raises the fence
//! ends the connection that holds the previous fence's lock. So a stale attempt can neither block
//! its successor nor end it.

use std::sync::{Arc, Mutex};

use rowcall_common::task::Task;
use rowcall_common::{Params, Text};
use sqlx::{AssertSqlSafe, Database, Encode, Type};

/// The version of a commit record's payload. docs/stored-data.md says when to raise it.
pub(crate) const FORMAT: u32 = 1;

/// A fence's low bits count the tries within an attempt. The attempt's number lies above them.
pub(crate) const TRY_BITS: u32 = 24;

/// The key of a commit record. Both parts have only letters, digits and hyphens, so they can stand in SQL as they are.
#[derive(Clone, Debug)]
pub struct CommitKey {
    pub(crate) run: String,
    pub(crate) task: String,
}

impl CommitKey {
    pub fn of(task: &Task) -> Self {
        Self { run: task.run_key(), task: task.key() }
    }

    /// The key for something that only one task of the event may have, such as an output file.
    pub fn of_claim(task: &Task, what: &str) -> Self {
        Self::hashed(task.run_key(), what)
    }

    /// The key for a file that a task of this name loads once. It is no event's, so no purge deletes it.
    pub fn of_file(task: &str, identity: &str) -> Self {
        Self::hashed("files".to_owned(), &format!("{task}\0{identity}"))
    }

    /// The key for a note that a task of this name has begun to load a file, and not finished. The
    /// notes of one task name share their first part.
    pub fn of_unfinished_load(task: &str, what: &str) -> Self {
        Self::hashed(
            format!("loading-{:.32}", blake3::hash(task.as_bytes()).to_hex().as_str()),
            what,
        )
    }

    /// The key for the right to put a file at this address. It is no event's.
    pub fn of_address(purpose: &str, address: &str) -> Self {
        Self::hashed(purpose.to_owned(), address)
    }

    fn hashed(run: String, what: &str) -> Self {
        Self { run, task: blake3::hash(what.as_bytes()).to_hex()[..40].to_owned() }
    }

    pub(crate) fn condition(&self) -> String {
        format!("runkey = '{}' AND taskkey = '{}'", self.run, self.task)
    }
}

/// What a task has committed.
#[derive(Clone, Debug)]
pub struct CommitRecord {
    pub state: CommitState,
    /// A script's outputs, or a chunk task's checkpoint.
    pub payload: Option<String>,
}

impl CommitRecord {
    /// The outputs of a script that is done.
    pub fn outputs(&self) -> serde_json::Result<Params> {
        serde_json::from_str(self.payload.as_deref().unwrap_or("{}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitState {
    /// The payload accounts for everything that has committed.
    Open,
    /// Statements have committed by themselves, and nobody knows how many.
    Begun,
    Done,
}

impl CommitState {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Begun => "begun",
            Self::Done => "done",
        }
    }
}

/// One try's right to work on a task.
#[derive(Clone, Debug)]
pub struct Fence {
    pub(crate) key: CommitKey,
    pub(crate) value: i64,
    /// The server on which the fence's lock was last taken. Clones share it.
    pub(crate) server: Arc<Mutex<Option<Text>>>,
}

impl Fence {
    pub(crate) fn new(key: &CommitKey, value: i64) -> Self {
        Self { key: key.clone(), value, server: Arc::default() }
    }

    /// For an attempt without a commit record. It only names the lock by which its SQL is ended.
    pub fn without_record(key: &CommitKey, attempt: u32) -> Self {
        Self::new(key, i64::from(attempt) << TRY_BITS)
    }

    /// For the first try of a task's first attempt, if that commits no fence. It is below all
    /// fences that are raised.
    pub fn of_first_try(key: &CommitKey) -> Self {
        Self::new(key, 1)
    }

    /// Names the lock of an attempt's queries, which differs from the locks of all its tries.
    pub fn for_reading(key: &CommitKey, attempt: u32) -> Self {
        Self::new(key, -i64::from(attempt))
    }

    pub(crate) fn condition(&self) -> String {
        format!("{} AND fence = {}", self.key.condition(), self.value)
    }

    pub(crate) fn lock_name(&self) -> String {
        format!("rowcall {} {:x}", self.key.task, self.value)
    }
}

/// A change of a commit record's state. It matches no row if the fence has been raised.
pub(crate) struct StateChange<'a> {
    pub table: &'a str,
    pub fence: &'a Fence,
    pub from: CommitState,
    pub to: CommitState,
    pub payload: Option<&'a str>,
}

impl<'a> StateChange<'a> {
    /// The UPDATE, with these placeholders. It binds its values, as outputs may take megabytes.
    pub fn query<DB: Database>(
        &self,
        [to, payload, run, task, fence, from]: [&str; 6],
    ) -> sqlx::query::Query<'a, DB, DB::Arguments>
    where
        i64: Encode<'a, DB> + Type<DB>,
        Option<&'a str>: Encode<'a, DB> + Type<DB>,
    {
        let (table, key) = (self.table, &self.fence.key);
        let sql = format!(
            "UPDATE {table} SET format = {FORMAT}, state = {to}, payload = {payload} \
             WHERE runkey = {run} AND taskkey = {task} AND fence = {fence} AND state = {from}"
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(Some(self.to.as_str())).bind(self.payload);
        let query = query.bind(Some(key.run.as_str())).bind(Some(key.task.as_str()));
        query.bind(self.fence.value).bind(Some(self.from.as_str()))
    }
}
