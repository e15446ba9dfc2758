//! `bt_marks`: what a task has done in a source, and which attempt may go on with it.
//!
//! An attempt commits its fence, takes a lock that is named after it, and then writes only under
//! `WHERE fence = mine`. Whoever raises the fence ends the holder of the one that it read, so a
//! stale attempt can neither block its successor nor end it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rowcall_common::Text;
use rowcall_common::task::Task;

use super::chunk::literal;
use super::failure::Failure;
use super::pool::{Connection, Session};
use crate::sql::{Driver, args};
use crate::{Dialect, Error, Format, Result};

/// A fence is the attempt's number above this many bits, which count the tries within it.
const TRY_BITS: u32 = 24;

/// The pause before looking again at a connection that was told to end.
const ENDING_PAUSE: Duration = Duration::from_millis(10);

/// Names a task's mark. Both parts are hexadecimal, so they can stand in SQL as they are.
#[derive(Clone, Debug)]
pub struct MarkKey {
    run: String,
    task: String,
}

impl MarkKey {
    pub fn of(task: &Task) -> Self {
        Self { run: task.run_key(), task: task.key() }
    }

    /// Names something that only one task of the event may have.
    pub fn of_claim(task: &Task, what: &str) -> Self {
        Self { run: task.run_key(), task: blake3::hash(what.as_bytes()).to_hex()[..40].to_owned() }
    }

    fn condition(&self) -> String {
        format!("runkey = '{}' AND taskkey = '{}'", self.run, self.task)
    }
}

/// One try's right to work on a task.
#[derive(Clone, Debug)]
pub struct Fence {
    key: MarkKey,
    value: i64,
    /// The server on which its lock was last taken. Clones share it.
    server: Arc<Mutex<Option<Text>>>,
}

/// How far a task has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkState {
    /// Nothing has committed that the payload does not account for.
    Open,
    /// Statements have committed by themselves, and nobody knows how many.
    Begun,
    Done,
}

impl MarkState {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Begun => "begun",
            Self::Done => "done",
        }
    }
}

/// What has committed of a task.
#[derive(Clone, Debug)]
pub struct Mark {
    pub state: MarkState,
    /// Outputs or a checkpoint.
    pub payload: Option<String>,
}

/// What came of raising a fence.
#[derive(Debug)]
pub enum Fencing {
    /// No earlier try can commit any more, and this is what they left.
    Raised(Fence, Mark),
    /// A later attempt has the task.
    Superseded,
    /// The task is known to have had a mark, which is gone. No new one has been made.
    Missing,
    /// The source has no table of marks, or this login may not write to it.
    Unavailable {
        /// Whether it is certain that the task has no mark.
        unmarked: bool,
    },
}

impl Fence {
    fn new(key: &MarkKey, value: i64) -> Self {
        Self { key: key.clone(), value, server: Arc::default() }
    }

    pub(super) fn server(&self) -> Option<Text> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn set_server(&self, server: Option<Text>) {
        *self.server.lock().unwrap_or_else(PoisonError::into_inner) = server;
    }

    /// For an attempt that keeps no mark: it only names the lock by which its SQL can be ended.
    pub fn without_mark(key: &MarkKey, attempt: u32) -> Self {
        Self::new(key, i64::from(attempt) << TRY_BITS)
    }

    /// Names the lock of an attempt's queries, which is none of its fences'.
    pub fn for_reading(key: &MarkKey, attempt: u32) -> Self {
        Self::new(key, -i64::from(attempt))
    }

    pub(super) fn condition(&self) -> String {
        format!("{} AND fence = {}", self.key.condition(), self.value)
    }

    /// MySQL's name for the lock.
    pub(super) fn lock_name(&self) -> String {
        format!("rowcall {} {:x}", self.key.task, self.value)
    }

    /// PostgreSQL's number for the lock.
    pub(super) fn lock_number(&self) -> u64 {
        let hash = blake3::hash(self.lock_name().as_bytes());
        hash.as_bytes()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte)) >> 1
    }

    /// Behind a pooler no lock outlasts a transaction, so a statement outside one begins with this.
    pub(super) fn label(&self) -> String {
        format!("/* {} */", self.lock_name())
    }

    pub(super) fn postgres_holders(&self, pooled: bool) -> String {
        let (high, low) = (self.lock_number() >> 32, self.lock_number() as u32);
        let mut sql = format!(
            "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted \
             AND classid = {high} AND objid = {low} AND objsubid = 1"
        );
        if pooled {
            sql += &format!(
                " UNION SELECT pid FROM pg_stat_activity \
                 WHERE state <> 'idle' AND starts_with(query, '{}')",
                self.label()
            );
        }
        sql
    }
}

impl Session {
    /// Shuts out every earlier try at the task, ends its SQL, and reads the mark. It serves to
    /// start, to cancel and to settle. A task without a mark gets one, unless it `had_mark`.
    pub async fn raise_fence(
        &mut self,
        key: &MarkKey,
        attempt: u32,
        had_mark: bool,
    ) -> Result<Fencing> {
        let source = self.source.clone();
        loop {
            self.connect().await?;
            match Self::briefly(&source, self.try_to_raise(key, attempt, had_mark)).await {
                Ok(Some(Fencing::Unavailable { unmarked: true })) if had_mark => {
                    return Ok(Fencing::Missing);
                }
                Ok(Some(fencing @ Fencing::Unavailable { .. })) => return Ok(fencing),
                Ok(Some(fencing)) => {
                    self.sound = true;
                    source.set_writable(true);
                    return Ok(fencing);
                }
                Ok(None) => {}
                // The holder took its lock after we looked, or is still rolling back.
                Err(error) if error.failure() == Failure::LockTimeout => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives `None` if the mark changed meanwhile.
    async fn try_to_raise(
        &mut self,
        key: &MarkKey,
        attempt: u32,
        had_mark: bool,
    ) -> Result<Option<Fencing>> {
        let unavailable = |unmarked| Ok(Some(Fencing::Unavailable { unmarked }));
        self.start().await?;
        self.provide_marks().await?;
        let Some(table) = self.find_marks().await? else {
            self.sound = true;
            return unavailable(true);
        };
        let found = match self.connection()?.read_mark(&table, key).await {
            Err(error) if error.failure() == Failure::NoTable => return unavailable(true),
            Err(error) if error.failure() == Failure::Denied => return unavailable(false),
            found => found?,
        };
        let mut fence = Fence::without_mark(key, attempt);
        let Some((earlier, mark)) = found else {
            if had_mark {
                // This changes no row. A standby, which may not have the mark yet, refuses it.
                let write = format!("UPDATE {table} SET fence = fence WHERE {}", fence.condition());
                self.connection()?.commit_at_once(&write).await?;
                return Ok(Some(Fencing::Missing));
            }
            return match self.connection()?.insert_mark(&table, &fence).await {
                Ok(()) => {
                    Ok(Some(Fencing::Raised(fence, Mark { state: MarkState::Open, payload: None })))
                }
                Err(error) if error.is_duplicate() => Ok(None),
                Err(error) if error.is_denied() => unavailable(true),
                Err(error) => Err(error),
            };
        };
        if earlier.value >> TRY_BITS > i64::from(attempt) {
            return Ok(Some(Fencing::Superseded));
        }
        fence.value = fence.value.max(earlier.value + 1);
        if mark.state == MarkState::Done {
            return Ok(Some(Fencing::Raised(fence, mark)));
        }
        self.signal_holder(&earlier).await?;
        let raise =
            format!("UPDATE {table} SET fence = {} WHERE {}", fence.value, earlier.condition());
        self.connection()?.commit_at_once(&raise).await?;
        match self.connection()?.read_mark(&table, key).await? {
            Some((now, mark)) if now.value == fence.value => {
                // Statements that commit by themselves hold no lock on the mark to wait for.
                while mark.state == MarkState::Begun && self.signal_holder(&earlier).await? {
                    tokio::time::sleep(ENDING_PAUSE).await;
                }
                Ok(Some(Fencing::Raised(fence, mark)))
            }
            _ => Ok(None),
        }
    }

    /// Gives a SQLite source its tables, unless it is read-only. Servers get theirs from `migrate`.
    async fn provide_marks(&mut self) -> Result<()> {
        if self.dialect() != Dialect::Sqlite || self.connection()?.marks_table.is_some() {
            return Ok(());
        }
        let create = rowcall_schema::source_script(Dialect::Sqlite);
        match self.connection()?.driver.run(&create).await.map_err(Error::from) {
            Err(error) if error.is_read_only() => Ok(()),
            created => created,
        }
    }

    /// The name of the table of marks. Looking changes nothing.
    pub(super) async fn find_marks(&mut self) -> Result<Option<String>> {
        if let Some(table) = &self.connection()?.marks_table {
            return Ok(Some(table.clone()));
        }
        let sql = match self.dialect() {
            Dialect::Postgres => {
                "SELECT relnamespace::regnamespace::text || '.bt_marks' FROM pg_class \
                 WHERE oid = to_regclass('bt_marks')"
            }
            Dialect::MySql => "SELECT CONCAT('`', REPLACE(DATABASE(), '`', '``'), '`.bt_marks')",
            Dialect::Sqlite => {
                "SELECT 'main.bt_marks' FROM main.sqlite_master WHERE name = 'bt_marks'"
            }
        };
        let connection = self.connection()?;
        let row = connection.driver.fetch_unprepared(sql).await?.pop();
        connection.marks_table = row.map_or(Ok(None), |row| row.unprepared_text(0))?;
        Ok(connection.marks_table.clone())
    }

    /// Gives the key to `owner` unless somebody has it already, and returns who has it.
    pub async fn claim(&mut self, key: &MarkKey, owner: &str) -> Result<String> {
        self.start().await?;
        let (table, MarkKey { run, task }) = (self.marks_table().await?, key);
        let mut sql = format!(
            "INSERT INTO {table} (runkey, taskkey, format, fence, state, payload) \
             VALUES ('{run}', '{task}', {}, 0, 'done', ",
            Format::MARK.version
        );
        literal::string(self.dialect(), owner, &mut sql);
        sql += if self.dialect() == Dialect::MySql {
            ") ON DUPLICATE KEY UPDATE fence = 0"
        } else {
            ") ON CONFLICT DO NOTHING"
        };
        self.connection()?.commit_at_once(&sql).await?;
        let found = self.connection()?.read_mark(&table, key).await?;
        self.sound = true;
        Ok(found.and_then(|(_, mark)| mark.payload).unwrap_or_default())
    }

    /// Forgets that an earlier attempt had begun, for one that was asked to run all the same.
    pub async fn reopen(&mut self, fence: &Fence) -> Result<()> {
        let source = self.source.clone();
        self.connect().await?;
        Self::briefly(&source, async {
            self.start().await?;
            let (table, mine) = (self.marks_table().await?, fence.condition());
            let sql = format!("UPDATE {table} SET state = 'open' WHERE {mine} AND state = 'begun'");
            self.connection()?.commit_at_once(&sql).await
        })
        .await?;
        self.sound = true;
        Ok(())
    }

    /// Moves the mark on within the work under way. Returns false, and the work must not commit,
    /// if the fence has been raised or the mark is not in the state `from`.
    pub(super) async fn advance_mark(
        &mut self,
        fence: &Fence,
        from: MarkState,
        to: &Mark,
    ) -> Result<bool> {
        let sql = format!(
            "UPDATE {} SET format = {}, state = ?, payload = ? \
             WHERE runkey = ? AND taskkey = ? AND fence = ? AND state = ?",
            self.marks_table().await?,
            Format::MARK.version
        );
        let (Fence { key, value, .. }, payload) = (fence, to.payload.as_deref());
        let args = args![to.state.as_str(), payload, &key.run, &key.task, *value, from.as_str()];
        Ok(self.connection()?.driver.execute(&sql, &args).await? == 1)
    }

    pub(super) async fn marks_table(&mut self) -> Result<String> {
        self.find_marks().await?.ok_or(Error::Conflict("the table bt_marks has been dropped"))
    }
}

impl Connection {
    async fn read_mark(&mut self, table: &str, key: &MarkKey) -> Result<Option<(Fence, Mark)>> {
        let sql =
            format!("SELECT fence, state, payload, format FROM {table} WHERE {}", key.condition());
        let Some(row) = self.driver.fetch_unprepared(&sql).await?.pop() else { return Ok(None) };
        Format::MARK.check(row.int(3)?)?;
        let word = row.unprepared_text(1)?.unwrap_or_default();
        let state = [MarkState::Open, MarkState::Begun, MarkState::Done]
            .into_iter()
            .find(|state| state.as_str() == word)
            .ok_or_else(|| Error::damaged("bt_marks", "its state is unknown"))?;
        let mark = Mark { state, payload: row.unprepared_text(2)? };
        Ok(Some((Fence::new(key, row.int(0)?), mark)))
    }

    async fn insert_mark(&mut self, table: &str, Fence { key, value, .. }: &Fence) -> Result<()> {
        self.commit_at_once(&format!(
            "INSERT INTO {table} (runkey, taskkey, format, fence, state) \
             VALUES ('{}', '{}', {}, {value}, 'open')",
            key.run,
            key.task,
            Format::MARK.version
        ))
        .await
    }

    /// Runs and commits a statement in one message, so that a process that freezes holds no lock.
    /// It waits a second at most for the locks of others.
    pub(super) async fn commit_at_once(&mut self, statement: &str) -> Result<()> {
        let sql = match self.driver {
            Driver::Postgres { .. } => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 1000; \
                 {statement}; COMMIT"
            ),
            Driver::MySql(_) => format!(
                "SET innodb_lock_wait_timeout = 1; {statement}; \
                 SET innodb_lock_wait_timeout = DEFAULT"
            ),
            Driver::Sqlite(_) => statement.to_owned(),
        };
        Ok(self.driver.run(&sql).await?)
    }
}
