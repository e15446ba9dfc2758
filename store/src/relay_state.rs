//! The state that a controller shares with its relay to the broker.

use std::time::{Duration, Instant};

use rowcall_common::Text;
use tokio::sync::watch;

/// Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct RelayState {
    /// The controller's id, while it leads.
    leader: watch::Sender<Option<Text>>,
    /// When the relay sent the latest loopback probe that came back on its current connection.
    last_probe: watch::Sender<Option<Instant>>,
}

impl RelayState {
    pub fn set_leader(&self, id: Option<&Text>) {
        self.leader.send_if_modified(|known| std::mem::replace(known, id.cloned()).as_ref() != id);
    }

    pub fn leads(&self) -> bool {
        self.leader.borrow().is_some()
    }

    /// Returns the controller's id.
    pub async fn until_leader(&self) -> Text {
        let mut leader = self.leader.subscribe();
        leader.wait_for(Option::is_some).await.ok().and_then(|id| id.clone()).unwrap_or_default()
    }

    pub async fn until_standby(&self) {
        let _ = self.leader.subscribe().wait_for(Option::is_none).await;
    }

    pub fn set_last_probe(&self, sent: Option<Instant>) {
        self.last_probe.send_replace(sent);
    }

    /// Whether a probe sent within `delay` has come back, which shows that calls get through.
    pub fn probe_returned_within(&self, delay: Duration) -> bool {
        self.last_probe.borrow().is_some_and(|sent| sent.elapsed() < delay)
    }
}
