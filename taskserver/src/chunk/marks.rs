//! The checkpoint that is kept through a source's session.

use std::time::{Duration, Instant};

use rowcall_chunk::link::Link;
use rowcall_store::chunk::{Owner, Skipped};
use rowcall_store::source::{Mark, MarkState};
use tokio::sync::MutexGuard;

use super::step::{Checkpoint, Ledger};
use super::{Fault, Result};
use crate::attempt::Attempt;

/// SQLite has no queue of writers. After this long, a chunk task steps aside for a moment, in which
/// heartbeats and other processes can write.
const SQLITE_TURN: Duration = Duration::from_millis(100);
const SQLITE_BREAK: Duration = Duration::from_millis(4);

/// Keeps the checkpoint in the task's mark.
pub(crate) struct Marks<'a> {
    link: &'a Link,
    owner: Owner,
    /// Whether the writer works inside the mark's transaction.
    shared: bool,
    is_open: bool,
    turn: Option<MutexGuard<'a, ()>>,
    last_break: Instant,
    /// The last that committed, or is about to.
    payload: String,
}

impl<'a> Marks<'a> {
    pub fn new(link: &'a Link, shared: bool, payload: String) -> Self {
        let (owner, last_break) = (Owner::of(link.context.task()), Instant::now());
        Self { link, owner, shared, is_open: false, turn: None, last_break, payload }
    }

    fn open(&mut self) -> Result<()> {
        let link = self.link;
        if !std::mem::replace(&mut self.is_open, true) {
            self.turn = link.wait(link.source.turn_to_write())?;
            if !link.call(async |session| session.begin_chunk(&link.fence).await)? {
                return Err(Fault::transient("the task's mark was changed by somebody else"));
            }
        }
        Ok(())
    }

    fn close(&mut self, state: MarkState, skipped: &[Skipped]) -> Result<()> {
        self.open()?;
        let (link, mark) = (self.link, Mark { state, payload: Some(self.payload.clone()) });
        link.call(async |it| it.commit_chunk(&link.fence, &mark, &self.owner, skipped).await)?;
        self.is_open = false;
        if let Some(_turn) = self.turn.take().filter(|_| self.last_break.elapsed() > SQLITE_TURN) {
            std::thread::sleep(SQLITE_BREAK);
            self.last_break = Instant::now();
        }
        Ok(())
    }

    /// Marks the task as done.
    pub fn finish(&mut self) -> Result<()> {
        self.close(MarkState::Done, &[])
    }
}

impl Ledger for Marks<'_> {
    fn begin(&mut self) -> Result<()> {
        if self.shared { self.open() } else { Ok(()) }
    }

    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()> {
        self.payload = serde_json::to_string(checkpoint)?;
        self.close(MarkState::Open, skipped)?;
        Attempt::of(&self.link.context).note_commits(checkpoint.counts.commits);
        Ok(())
    }
}
