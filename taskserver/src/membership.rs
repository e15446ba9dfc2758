//! A task server under one id, from joining until it leaves or is declared dead.

use std::sync::Arc;
use std::time::Instant;

use rowcall_common::exchange::Server;
use rowcall_location::LogFiles;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::secrets::ServerMask;

pub(crate) struct Membership {
    pub server: Server,
    /// Hides the server's secrets in what its attempts print.
    pub mask: Arc<ServerMask>,
    pub logs: Arc<LogFiles>,
    /// Asks running tasks to pause at their next checkpoint.
    pub drain: CancellationToken,
    /// The parent of every attempt's token.
    pub end: CancellationToken,
    pub revoked: CancellationToken,
    /// When the latest call that the database accepted was sent.
    confirmed: watch::Sender<Option<Instant>>,
}

impl Membership {
    pub fn new(
        server: Server,
        mask: Arc<ServerMask>,
        logs: Arc<LogFiles>,
        drain: &CancellationToken,
        end: &CancellationToken,
    ) -> Self {
        Self {
            server,
            mask,
            logs,
            drain: drain.clone(),
            end: end.child_token(),
            revoked: CancellationToken::new(),
            confirmed: watch::Sender::new(None),
        }
    }

    /// Records that the database accepted a heartbeat or an exchange that was sent at this time.
    pub fn confirm(&self, sent: Instant) {
        self.confirmed.send_modify(|latest| *latest = Some(sent).max(*latest));
    }

    /// Whether such a call was sent within the lease, so nobody can have declared the server dead.
    pub fn is_confirmed(&self) -> bool {
        self.is_recent(*self.confirmed.borrow())
    }

    /// Waits until [`Self::is_confirmed`].
    pub async fn confirmation(&self) {
        let _ = self.confirmed.subscribe().wait_for(|sent| self.is_recent(*sent)).await;
    }

    fn is_recent(&self, sent: Option<Instant>) -> bool {
        sent.is_some_and(|sent| sent.elapsed() < self.server.lease)
    }

    /// Ends all tasks. Their reports no longer count.
    pub fn revoke(&self) {
        self.revoked.cancel();
        self.end.cancel();
    }
}
