//! Committing ticks, on a connection of its own, so that a large one can commit while the next is
//! being worked out.

use std::time::{Duration, Instant};

use rowcall_store::{Error, Result, Store, Term, Tick};
use tokio::task::JoinHandle;

/// How often an idle leader shows that it lives. It is a quarter of the shortest lease.
const RENEWAL: Duration = Duration::from_millis(250);

/// After this long without a tick, the load that filled the journal is over.
const LULL: Duration = Duration::from_millis(50);

struct Pen {
    store: Store,
    term: Term,
}

/// Every method fails with [`Error::Deposed`] once another controller has taken over.
pub(super) struct Writer {
    /// Away while a tick is committing.
    pen: Option<Box<Pen>>,
    committing: Option<JoinHandle<Result<Box<Pen>>>>,
    last_write: Instant,
}

impl Writer {
    pub fn new(store: Store, term: Term) -> Self {
        Self {
            pen: Some(Box::new(Pen { store, term })),
            committing: None,
            last_write: Instant::now(),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.committing.is_some()
    }

    /// Waits until the last tick has committed.
    pub async fn settle(&mut self) -> Result<()> {
        if let Some(committing) = self.committing.take() {
            let joined = committing
                .await
                .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            self.pen = Some(joined?);
        }
        Ok(())
    }

    async fn pen(&mut self) -> Result<Box<Pen>> {
        self.settle().await?;
        self.last_write = Instant::now();
        self.pen.take().ok_or(Error::Deposed)
    }

    pub async fn commit(&mut self, tick: Tick) -> Result<()> {
        self.pen = Some(self.pen().await?.apply(tick).await?);
        Ok(())
    }

    /// Starts the commit, after that of the tick before.
    pub async fn commit_behind(&mut self, tick: Tick) -> Result<()> {
        self.committing = Some(tokio::spawn(self.pen().await?.apply(tick)));
        Ok(())
    }

    /// Brings `bt_runs` up to date.
    pub async fn flush(&mut self) -> Result<()> {
        self.settle().await?;
        if self.pen.as_ref().is_some_and(|pen| pen.term.has_journal()) {
            self.commit(Tick { flush: true, ..Tick::default() }).await?;
        }
        Ok(())
    }

    /// What is due when there is no tick.
    pub async fn idle(&mut self) -> Result<()> {
        self.settle().await?;
        if self.last_write.elapsed() > LULL {
            self.flush().await?;
        }
        if self.last_write.elapsed() > RENEWAL {
            let mut pen = self.pen().await?;
            pen.store.renew_lease(&mut pen.term).await?;
            self.pen = Some(pen);
        }
        Ok(())
    }
}

impl Pen {
    async fn apply(mut self: Box<Self>, tick: Tick) -> Result<Box<Self>> {
        self.store.apply_tick(&mut self.term, tick).await?;
        Ok(self)
    }
}
