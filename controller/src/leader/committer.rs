//! Commits ticks. A large one commits on a second connection and thread, while the leader computes
//! the next.

use std::time::{Duration, Instant};

use rowcall_store::{BackgroundRuntime, Database, Error, PackedTick, Result, Store, Term, Tick};
use tokio::task::JoinHandle;

/// How often an idle leader renews the lease: a quarter of the shortest lease.
const RENEWAL: Duration = Duration::from_millis(250);

/// Every method fails with [`Error::Deposed`] once another controller has taken over.
pub(super) struct Committer {
    /// The background commit owns this and the `spare` connection while it runs.
    term: Option<Term>,
    spare: Option<Store>,
    committing: Option<JoinHandle<Result<(Term, Store, PackedTick)>>>,
    /// On the leader's thread, the database's replies would go unread while the leader computes.
    thread: Option<BackgroundRuntime>,
    last_write: Instant,
}

impl Committer {
    pub fn new(term: Term) -> Self {
        let last_write = Instant::now();
        Self { term: Some(term), spare: None, committing: None, thread: None, last_write }
    }

    pub fn is_busy(&self) -> bool {
        self.committing.is_some()
    }

    /// Waits until the last tick has committed.
    pub async fn wait(&mut self) -> Result<()> {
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
        self.wait().await?;
        self.last_write = Instant::now();
        self.term.as_mut().ok_or(Error::Deposed)
    }

    pub async fn commit(&mut self, store: &mut Store, tick: Tick) -> Result<()> {
        let tick = tick.into();
        store.apply_tick(self.term().await?, &tick).await
    }

    /// Waits for the previous commit, and starts this one in the background.
    pub async fn commit_in_background(&mut self, database: &Database, tick: Tick) -> Result<()> {
        // The database is the bottleneck, so this thread packs the tick, and frees the previous one
        // only after the next commit has begun.
        let tick = PackedTick::from(tick);
        let _committed = self.take_committed().await?;
        self.last_write = Instant::now();
        let mut term = self.term.take().ok_or(Error::Deposed)?;
        let mut store = self.spare.take().unwrap_or_else(|| database.store());
        let thread = self
            .thread
            .get_or_insert_with(|| BackgroundRuntime::start("rowcall-writer", Some(1), 0));
        self.committing = Some(thread.handle.spawn(async move {
            store.apply_tick(&mut term, &tick).await?;
            Ok((term, store, tick))
        }));
        Ok(())
    }

    /// Waits for the last commit, and renews the lease if no tick has done so lately.
    pub async fn idle(&mut self, store: &mut Store) -> Result<()> {
        self.wait().await?;
        if self.last_write.elapsed() > RENEWAL {
            store.renew_lease(self.term().await?).await?;
            // An idle connection could break unnoticed, and fail the next large tick.
            self.spare = None;
        }
        Ok(())
    }
}
