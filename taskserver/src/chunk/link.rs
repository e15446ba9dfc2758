//! A source's session, for the loop's threads; and the checkpoint that is kept through it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_store::chunk::{Owner, Skipped, Violation, is_transient};
use rowcall_store::source::{Fence, Mark, MarkKey, MarkState, Session, Source, with_notices};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard};

use super::step::{Checkpoint, Ledger};
use super::{Fault, Result, classes};
use crate::attempt::Attempt;
use crate::kinds::fencing;

/// How long a statement has to end by itself once its task is to end.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// SQLite has no queue of writers. After this long, a chunk task steps aside for a moment, in which
/// heartbeats and other processes can write.
const SQLITE_TURN: Duration = Duration::from_millis(100);
const SQLITE_BREAK: Duration = Duration::from_millis(4);

#[derive(Clone)]
pub(crate) struct Link {
    pub source: Arc<Source>,
    pub session: Arc<Mutex<Session>>,
    /// Names the lock that its statements hold.
    pub fence: Fence,
    pub attempt: Arc<Attempt>,
    pub runtime: Handle,
}

impl Link {
    /// A link whose lock is that of the attempt's queries.
    pub fn for_reading(source: &Arc<Source>, session: Session, attempt: &Arc<Attempt>) -> Self {
        Self {
            source: source.clone(),
            session: Arc::new(Mutex::new(session)),
            fence: Fence::for_reading(&MarkKey::of(&attempt.task), attempt.task.turn.attempt),
            attempt: attempt.clone(),
            runtime: Handle::current(),
        }
    }

    /// Ends a query that may still run on the server. If that fails, it only runs on unheard.
    pub async fn cancel(link: Option<&Self>) {
        if let Some(link) = link {
            let (mut session, lease) =
                (link.session.lock().await, link.attempt.membership.server.lease);
            let _ = tokio::time::timeout(lease, session.end_holder(&link.fence)).await;
        }
    }

    /// Blocks until the work is done, its connection turns out to be dead, or the attempt is ended.
    /// The inner error is the database's answer.
    pub fn ask<T>(
        &self,
        work: impl AsyncFnOnce(&mut Session) -> rowcall_store::Result<T>,
    ) -> Result<rowcall_store::Result<T>> {
        self.wait(async {
            let mut session = self.session.lock().await;
            let printer = self.attempt.clone();
            let work = with_notices(move |line| printer.print(line), work(&mut session));
            let answer = tokio::select! {
                biased;
                answer = work => answer,
                silence = fencing::desertion(&self.source, &self.fence, &self.attempt) => Err(silence),
            };
            session.park();
            answer
        })
    }

    pub fn call<T>(
        &self,
        work: impl AsyncFnOnce(&mut Session) -> rowcall_store::Result<T>,
    ) -> Result<T> {
        self.ask(work)?.map_err(database_fault)
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        wait(&self.runtime, &self.attempt, work)
    }
}

/// The classes that Java would give a row that a database has refused.
pub(crate) fn refusal_classes(error: &rowcall_store::Error) -> classes::Ancestry {
    match Violation::of(error) {
        Some(Violation::Constraint) => classes::SQL_CONSTRAINT,
        Some(Violation::Data) => classes::SQL_DATA,
        None => &[classes::BATCH_UPDATE, classes::SQL_EXCEPTION],
    }
}

/// Turns a database's error into a fault. Unlike `?`, it tells a transient error from a fatal one.
pub(crate) fn database_fault(error: rowcall_store::Error) -> Fault {
    let classes = match &error {
        _ if is_transient(&error) => return Fault::transient(error),
        rowcall_store::Error::Sql(_) if Violation::of(&error).is_some() => refusal_classes(&error),
        rowcall_store::Error::Sql(_) => &[classes::SQL_EXCEPTION],
        _ => &[],
    };
    Fault::fatal(error.with_details()).with_classes(classes)
}

/// Blocks until the work is done, or the attempt is ended.
pub(crate) fn wait<T>(
    runtime: &Handle,
    attempt: &Attempt,
    work: impl Future<Output = T>,
) -> Result<T> {
    let ended = async {
        attempt.end.cancelled().await;
        tokio::time::sleep(STOP_GRACE).await;
    };
    runtime.block_on(async {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = ended => Err(Fault::fatal("the task was ended")),
        }
    })
}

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
        let (owner, last_break) = (Owner::of(&link.attempt.task), Instant::now());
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
        self.link.attempt.note_commits(checkpoint.counts.commits);
        Ok(())
    }
}
