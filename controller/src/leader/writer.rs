//! Committing ticks. A large one commits on a connection and thread of its own, while the next is
//! being worked out.

use std::time::{Duration, Instant};

use rowcall_store::{Database, Error, PackedTick, Result, Store, Term, Threads, Tick};
use tokio::task::JoinHandle;

/// How often an idle leader shows that it lives. It is a quarter of the shortest lease.
const RENEWAL: Duration = Duration::from_millis(250);

/// Every method fails with [`Error::Deposed`] once another controller has taken over.
pub(super) struct Writer {
    /// Away while a tick is committing, and so is `spare`.
    term: Option<Term>,
    spare: Option<Store>,
    committing: Option<JoinHandle<Result<(Term, Store, PackedTick)>>>,
    /// On the leader's own runtime, the database's replies would go unheard while it computes.
    thread: Option<Threads>,
    last_write: Instant,
}

impl Writer {
    pub fn new(term: Term) -> Self {
        Self {
            term: Some(term),
            spare: None,
            committing: None,
            thread: None,
            last_write: Instant::now(),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.committing.is_some()
    }

    /// Waits until the last tick has committed.
    pub async fn settle(&mut self) -> Result<()> {
        self.take_committed().await.map(drop)
    }

    async fn take_committed(&mut self) -> Result<Option<PackedTick>> {
        let Some(committing) = self.committing.take() else { return Ok(None) };
        let joined =
            committing.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let (term, store, tick) = joined?;
        (self.term, self.spare) = (Some(term), Some(store));
        Ok(Some(tick))
    }

    async fn term(&mut self) -> Result<&mut Term> {
        self.settle().await?;
        self.last_write = Instant::now();
        self.term.as_mut().ok_or(Error::Deposed)
    }

    pub async fn commit(&mut self, store: &mut Store, tick: Tick) -> Result<()> {
        let tick = tick.into();
        store.apply_tick(self.term().await?, &tick).await
    }

    /// Starts the commit, after that of the tick before.
    pub async fn commit_behind(&mut self, database: &Database, tick: Tick) -> Result<()> {
        // The database is the narrowest place, so this thread packs the tick, and frees the last
        // one only once the next commit has begun.
        let tick = PackedTick::from(tick);
        let _committed = self.take_committed().await?;
        self.last_write = Instant::now();
        let mut term = self.term.take().ok_or(Error::Deposed)?;
        let mut store = self.spare.take().unwrap_or_else(|| database.store());
        let thread =
            self.thread.get_or_insert_with(|| Threads::start("rowcall-writer", Some(1), 0));
        self.committing = Some(thread.handle.spawn(async move {
            store.apply_tick(&mut term, &tick).await?;
            Ok((term, store, tick))
        }));
        Ok(())
    }

    /// What is due when there is no tick.
    pub async fn idle(&mut self, store: &mut Store) -> Result<()> {
        self.settle().await?;

        if self.last_write.elapsed() > RENEWAL {
            store.renew_lease(self.term().await?).await?;
            // An outage would go unnoticed on it, and fail the next large tick.
            self.spare = None;
        }
        Ok(())
    }
}
