//! The checkpoint, and its place in the task's commit record.

use std::time::{Duration, Instant};

use rowcall_common::progress::Counts;
use rowcall_datasource::{CommitRecord, CommitState, Error, Skipped};
use rowcall_record::{Fault, Result, fail};
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;

use crate::{BlockingSession, Position, START_OVER};

/// SQLite has no queue of writers. After this long, a chunk task steps aside for a moment, in which
/// heartbeats and other processes can write.
const SQLITE_TURN: Duration = Duration::from_millis(100);
const SQLITE_BREAK: Duration = Duration::from_millis(4);

/// A task that sends its chunks ahead still waits for a commit this often. Only then is its
/// connection free for others, should the database allow no more.
const LONGEST_HOLD: Duration = Duration::from_millis(100);

/// All that a later attempt needs in order to go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub reader: Position,
    pub processors: Vec<Position>,
    pub writer: Position,
    pub counts: Counts,
    /// Whether the last chunk has committed, so that only the writer's `finish` is left.
    pub ended: bool,
    #[serde(rename = "job", default, skip_serializing_if = "Position::is_null")]
    pub hook_data: Position,
}

/// The payload of a commit record.
#[derive(Serialize)]
struct Payload<'a> {
    #[serde(flatten)]
    checkpoint: &'a Checkpoint,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    meanings: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    inputs: Option<&'a Position>,
}

/// Keeps the checkpoint. A writer that shares its transaction commits with it.
pub trait CheckpointStore {
    /// Whether only the last chunk really commits, and takes all the others with it.
    fn is_atomic(&self) -> bool {
        false
    }

    /// From now on, `begin` and `commit` may return before their answers, but for the last commit.
    /// The loop calls `confirm` between any two commits.
    fn send_ahead(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether all that has been sent is known to have succeeded.
    fn is_confirmed(&self) -> bool {
        true
    }

    /// Waits until the last commit has succeeded.
    fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    /// Waits until all that has been sent of the open chunk has succeeded too.
    fn confirm_all(&mut self) -> Result<()> {
        self.confirm()
    }

    /// Called before the writer is given a chunk.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()>;

    /// Ends a chunk that has written nothing, and leaves the checkpoint where it is.
    fn pass(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Keeps the checkpoint in the task's commit record.
pub struct CommitRecordStore<'a> {
    target: &'a BlockingSession,
    /// Whether the writer works inside the commit record's transaction.
    is_shared: bool,
    is_atomic: bool,
    /// The record as it last committed, or is about to.
    record: CommitRecord,
    meanings: Vec<String>,
    /// What the last checkpoint notes about the input files.
    inputs: Option<Position>,
    first_commit: Option<Box<dyn FnOnce() -> Result<()> + 'a>>,
    is_open: bool,
    sends_ahead: bool,
    sends_rows_ahead: bool,
    is_confirmed: bool,
    /// When it last waited for a commit although it sends ahead.
    last_wait: Option<Instant>,
    turn: Option<MutexGuard<'a, ()>>,
    last_break: Instant,
}

impl<'a> CommitRecordStore<'a> {
    pub fn new(target: &'a BlockingSession, is_shared: bool, record: CommitRecord) -> Self {
        Self {
            target,
            is_shared,
            is_atomic: false,
            record,
            meanings: Vec::new(),
            inputs: None,
            first_commit: None,
            is_open: false,
            sends_ahead: false,
            sends_rows_ahead: false,
            is_confirmed: true,
            last_wait: None,
            turn: None,
            last_break: Instant::now(),
        }
    }

    /// With `is_atomic`, one transaction stays open from the first chunk to the last.
    pub fn atomic(self, is_atomic: bool) -> Self {
        Self { is_atomic, ..self }
    }

    /// With `sends_rows_ahead`, a writer need not wait for the database to take a chunk's rows. If
    /// it does not take them, the try ends in a fault that [`is_refused_ahead`].
    pub fn sending_rows_ahead(self, sends_rows_ahead: bool) -> Self {
        Self { sends_rows_ahead, ..self }
    }

    /// Stores these settings with each checkpoint, and fails if the last had one that is now gone:
    /// the rest of the records would not fit those that have committed. Each begins with its key.
    pub fn with_meanings(self, meanings: Vec<String>) -> Result<Self> {
        let stored: Position =
            serde_json::from_str(self.record.payload.as_deref().unwrap_or("{}"))?;
        let earlier = stored["meanings"].as_array().into_iter().flatten();
        let gone =
            earlier.filter_map(Position::as_str).find(|it| !meanings.iter().any(|now| now == it));
        if let Some((key, _)) =
            gone.filter(|_| stored["ended"] != true).and_then(|it| it.rsplit_once(' '))
        {
            fail!(
                "`{key}` has changed since the checkpoint, so the rest of the records would not fit \
                 those that have committed. Put it back, or {START_OVER}"
            );
        }
        Ok(Self { meanings, ..self })
    }

    /// Stores this with the last checkpoint, under the key `inputs`.
    pub fn note_inputs(&mut self, inputs: Position) {
        self.inputs = Some(inputs);
    }

    /// Does this work at the end of the first transaction that commits.
    pub fn with_first_commit(&mut self, work: impl FnOnce() -> Result<()> + 'a) {
        self.first_commit = Some(Box::new(work));
    }

    pub fn record(&self) -> &CommitRecord {
        &self.record
    }

    fn open(&mut self) -> Result<()> {
        let target = self.target;
        if !std::mem::replace(&mut self.is_open, true) {
            self.turn = target.wait(target.source.write_turn())?;
            let follows_commit = !std::mem::replace(&mut self.is_confirmed, !self.sends_ahead);
            check_fence(target.call(async |session| match self.sends_ahead {
                true => {
                    session.send_begin(&target.fence, follows_commit, self.sends_rows_ahead).await
                }
                false => session.begin_chunk(&target.fence).await,
            })?)?;
            if self.is_atomic {
                target.call(async |session| session.expect_more_chunks().await)?;
            }
        }
        Ok(())
    }

    /// Commits. With `may_defer`, the answer may be left to [`CheckpointStore::confirm`].
    fn close(&mut self, skipped: &[Skipped], may_defer: bool) -> Result<()> {
        self.open()?;
        if !skipped.is_empty() || self.first_commit.is_some() {
            // Otherwise their INSERT could fail for a beginning that has failed, and hide its cause.
            self.confirm_all()?;
        }
        self.first_commit.take().map_or(Ok(()), |work| work())?;
        let (target, task) = (self.target, self.target.context.task());
        let (fence, record) = (&target.fence, &self.record);
        let is_pending = target.call(async |session| match self.sends_ahead {
            true => session.send_commit(fence, record, task, skipped).await,
            false => session.commit_chunk(fence, record, task, skipped).await.map(|()| false),
        })?;
        (self.is_open, self.is_confirmed) = (false, !is_pending);
        if is_pending && (!may_defer || self.last_wait.is_none_or(|at| at.elapsed() > LONGEST_HOLD))
        {
            self.confirm()?;
            self.last_wait = Some(Instant::now());
        }
        if let Some(_turn) = self.turn.take().filter(|_| self.last_break.elapsed() > SQLITE_TURN) {
            std::thread::sleep(SQLITE_BREAK);
            self.last_break = Instant::now();
        }
        Ok(())
    }

    /// Ends a chunk, and leaves the transaction open.
    fn keep(&mut self, skipped: &[Skipped]) -> Result<()> {
        if !self.is_open && skipped.is_empty() {
            return Ok(());
        }
        self.open()?;
        let task = self.target.context.task();
        self.target.call(async |session| session.keep_chunk(task, skipped).await)
    }

    /// Records that the task is done.
    pub fn finish(&mut self) -> Result<()> {
        self.record.state = CommitState::Done;
        self.close(&[], false)
    }
}

/// Whether the try must be made again without sending rows ahead, to learn what is wrong with them.
pub fn is_refused_ahead(fault: &Fault) -> bool {
    matches!(fault.source().and_then(|it| it.downcast_ref()), Some(Error::RefusedAhead))
}

fn check_fence(is_own: bool) -> Result<()> {
    let changed = || Fault::transient("the task's commit record was changed by somebody else");
    is_own.then_some(()).ok_or_else(changed)
}

impl CheckpointStore for CommitRecordStore<'_> {
    fn is_atomic(&self) -> bool {
        self.is_atomic
    }

    fn send_ahead(&mut self) -> Result<()> {
        // An atomic task begins and commits only once, but its rows gain from the pipeline too.
        self.sends_ahead = !self.is_atomic;
        self.target.call(async |session| session.prefer_pipeline().await)
    }

    fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    fn confirm(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_confirmed, true) {
            return Ok(());
        }
        check_fence(self.target.call(async |session| session.confirm(self.is_open).await)?)?;
        self.is_confirmed = !self.is_open;
        Ok(())
    }

    fn confirm_all(&mut self) -> Result<()> {
        self.confirm()?;
        if std::mem::replace(&mut self.is_confirmed, true) {
            return Ok(());
        }
        check_fence(self.target.call(async |session| session.confirm_open_chunk().await)?)
    }

    fn begin(&mut self) -> Result<()> {
        if self.is_shared { self.open() } else { Ok(()) }
    }

    fn pass(&mut self) -> Result<()> {
        if self.is_atomic || !self.is_open {
            return self.keep(&[]);
        }
        self.confirm_all()?;
        self.target.call(async |session| session.pass_chunk().await)?;
        (self.is_open, self.turn) = (false, None);
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()> {
        if self.is_atomic && !checkpoint.ended {
            return self.keep(skipped);
        }
        let inputs = self.inputs.as_ref().filter(|_| checkpoint.ended);
        let payload = Payload { checkpoint, meanings: &self.meanings, inputs };
        self.record.payload = Some(serde_json::to_string(&payload)?);
        self.close(skipped, !checkpoint.ended)
    }
}
