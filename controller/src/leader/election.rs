//! Deciding when to take the lease. A mistake here costs a rebuild, never a wrong result.

use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_store::{Lease, Result, Store, Term};

const POLL: Duration = Duration::from_millis(50);

pub(super) struct Election {
    id: Text,
    is_temporary: bool,
    /// The lease as it was last read, and since when it has been unchanged.
    seen: Option<(Lease, Instant)>,
    is_first_poll: bool,
}

impl Election {
    pub fn new(id: Text, is_temporary: bool) -> Self {
        Self { id, is_temporary, seen: None, is_first_poll: true }
    }

    /// During an outage the leader cannot renew either, so the wait starts over.
    pub fn reset(&mut self) {
        self.seen = None;
    }

    /// Takes the lease if it is free. Otherwise returns `None` after a short pause.
    pub async fn poll(&mut self, store: &mut Store) -> Result<Option<Term>> {
        let asked = Instant::now();
        let lease = store.lease().await?;
        let (limit, now) = (store.database().lease(), store.database().clock().now());
        let since = match self.seen.take() {
            Some((seen, since)) if seen == lease && asked.elapsed() < limit / 4 => since,
            // A new process need not wait a full lease if the leader fell silent long ago.
            _ if self.is_first_poll => {
                asked.checked_sub((now - lease.renewed).min(limit)).unwrap_or(asked)
            }
            _ => asked,
        };
        let is_free = lease.holder.as_ref().is_none_or(|holder| *holder == self.id)
            || (lease.is_temporary && !self.is_temporary)
            || since.elapsed() >= limit;
        if is_free && let Some(term) = store.take_lease(&lease, &self.id, self.is_temporary).await?
        {
            self.is_first_poll = false;
            return Ok(Some(term));
        }
        if std::mem::take(&mut self.is_first_poll) && !self.is_temporary {
            tracing::info!("standing by: another controller leads");
        }
        self.seen = Some((lease, since));
        tokio::time::sleep(POLL).await;
        Ok(None)
    }
}
